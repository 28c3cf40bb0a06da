use http::Method;
use serde_json::{Value, json};

use super::{link, read, stranger, with_finish, world_with_passwords};
use crate::support::{FormBrowser, World, on_both, operation};

async fn listed(world: &World, query: &str) -> Value {
    world.as_owner("alice", Method::GET, &format!("/grants?{query}"), None).await.ok()
}

fn ids(list: &Value) -> Vec<&str> {
    list["grants"].as_array().unwrap().iter().map(|grant| grant["id"].as_str().unwrap()).collect()
}

on_both! {
    async fn the_inbox_lists_what_waits_a_page_at_a_time(database) {
        let world = World::with_rule(database, &read()).await;
        let (bot, approved) = (world.key("bot"), world.bot_grant(&read()).await);
        stranger(&world, with_finish()).await;
        let client = json!({"client": {"key": {"proof": "httpsig", "jwk": bot.public()}, "display": {"name": "Docs bot"}}});
        let mut waiting = Vec::new();
        for _ in 0..5 {
            world.advance(1);
            waiting.insert(0, world.request(&bot, &json!(["write"]), client.clone()).await.id().to_owned());
        }
        let first = listed(&world, "state=pending&limit=3").await;
        let second = listed(&world, &format!("state=pending&limit=3&after={}", first["next"].as_str().unwrap())).await;
        assert_eq!([ids(&first), ids(&second)].concat(), waiting);
        assert!(second["next"].is_null());
        let grant = &first["grants"][0];
        assert_eq!(grant["client"], json!({"thumbprint": bot.public().thumbprint(), "name": "Docs bot"}));
        assert_eq!((&grant["state"], &grant["revision"], &grant["access"]), (&json!("pending"), &json!(1), &json!(["write"])));
        assert_eq!(ids(&listed(&world, "state=approved").await), [approved.id()]);
        assert_eq!(ids(&listed(&world, "").await).len(), 6);
        assert_eq!(world.as_owner("bob", Method::GET, "/grants", None).await.ok(), json!({"grants": []}));
        for query in ["state=bogus", "after=%00", "limit=-1"] {
            world.as_owner("alice", Method::GET, &format!("/grants?{query}"), None).await.refused("invalid_request");
        }
    }

    /// Promise 4. 9635-4-e 9635-3.2.1-d
    async fn an_owner_may_give_less_but_not_more_and_only_once(database) {
        let world = World::with_rule(database, &read()).await;
        let item = |repository, calls| operation("issues.list", json!({"repository": repository}), calls);
        let (any, docs) = (json!({"wildcard": true}), json!({"exact": "acme/docs"}));
        let mut agent = world.request(&world.key("bot"), &json!([item(any.clone(), Some(5)), "write"]), json!({})).await;
        for wider in [json!([item(any, Some(6))]), json!(["read"]), json!([operation("issues.close", json!({}), None)])] {
            let reply = world.decide(agent.id(), json!({"decision": "approve", "access": wider})).await;
            assert!(reply.refused("invalid_request").contains("wider"));
        }
        assert_eq!(world.decide(agent.id(), json!({"decision": "approve", "revision": 2})).await.status, 409);
        world.decide(agent.id(), json!({"decision": "approve", "access": [item(docs.clone(), None)]})).await.ok();
        assert_eq!(world.decide(agent.id(), json!({"decision": "deny"})).await.status, 409);
        assert_eq!(agent.poll(&world).await.ok()["access_token"]["access"], json!([item(docs, Some(5))]));
    }

    async fn only_its_owner_sees_or_changes_a_grant(database) {
        let world = World::with_rule(database, &read()).await;
        let root = world.bot_grant(&read()).await;
        let child = root.delegate(&world, &read()).await;
        let ask = root.ask(&world, &json!(["write"])).await;
        let before = world.dump().await;
        for id in [root.id(), child.id(), ask.id(), "nonsense"] {
            let decision = json!({"decision": "approve", "revision": 1});
            for (method, route, body) in [(Method::GET, "", None), (Method::GET, "/audit", None), (Method::DELETE, "", None), (Method::POST, "/decision", Some(decision))] {
                let route = format!("/grants/{id}{route}");
                assert_eq!(world.as_owner("bob", method.clone(), &route, body.clone()).await.status, 404, "{route}");
                for key in [&root.key, &child.key, &world.key("tools")] {
                    let draft = world.draft(method.clone(), &format!("/owner/api{route}"));
                    assert_eq!(body.as_ref().map_or(draft.clone(), |body| draft.json(body)).signed(key).send().await.status, 401);
                }
            }
        }
        assert_eq!(world.dump().await, before);
    }

    async fn an_owners_signed_request_works_once(database) {
        let world = World::with_rule(database, &read()).await;
        let route = format!("/owner/api/grants/{}", world.bot_grant(&read()).await.id());
        for method in [Method::GET, Method::DELETE] {
            let draft = world.draft(method, &route).signed(&world.key("alice"));
            draft.send().await.ok();
            draft.send().await.refused("invalid_owner");
        }
    }

    async fn what_no_server_of_the_owner_serves_cannot_be_approved(database) {
        let world = world_with_passwords(database).await;
        let agent = world.request(&crate::support::new_key(), &json!(["read", "photo-api"]), json!({"interact": {"start": ["redirect"]}})).await;
        let page = FormBrowser::signed_in(&world, "bob").await.open(link(&agent)).await;
        assert!(page.reply.text.contains("cannot be approved"), "{}", page.reply.text);
        let route = format!("/grants/{}/decision", agent.id());
        let whole = world.as_owner("bob", Method::POST, &route, Some(json!({"decision": "approve", "revision": 1}))).await;
        assert!(whole.refused("invalid_request").contains("photo-api"));
        world.as_owner("bob", Method::POST, &route, Some(json!({"decision": "approve", "revision": 1, "access": ["read"]}))).await.ok();
    }
}
