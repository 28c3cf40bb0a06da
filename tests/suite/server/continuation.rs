use std::collections::HashSet;

use futures_util::future::join_all;
use http::Method;
use serde_json::json;

use super::{read, stranger};
use crate::support::{Draft, World, on_both};

on_both! {
    /// 9635-1.5-b 9635-1.6.4-a 9635-3.1-a 9635-3.1-c 9635-3.1-d 9635-3.1-g 9635-3.1-h 9635-3.2-a 9635-5-h 9635-5-i 9635-5-j
    /// 9635-5.2-a 9635-5.2-c 9635-5.2-d 9635-5.2-e
    async fn a_poll_waits_its_turn_and_then_brings_the_token(database) {
        let world = World::with_rule(database, &read()).await;
        let mut agent = world.request(&world.key("bot"), &json!(["write"]), json!({})).await;
        let first = agent.clone();
        assert_eq!(agent.response["continue"]["wait"], 5);
        assert_eq!(agent.response["continue"]["access_token"].as_object().unwrap().len(), 1);
        assert!(!agent.is_issued() && agent.response["delegation_ref"].is_null());

        let early = agent.poll(&world).await;
        early.refused("too_fast");
        assert_eq!(early.json["continue"], first.response["continue"]);
        world.advance(5);
        let waiting = agent.poll(&world).await.ok();
        assert!(waiting["access_token"].is_null());
        assert_ne!(waiting["continue"]["access_token"], first.response["continue"]["access_token"]);

        world.approve(agent.id()).await;
        let approved = agent.poll(&world).await.ok();
        assert_eq!((&approved["delegation_ref"], &approved["continue"]["wait"]), (&json!(agent.id()), &json!(5)));
        assert!(approved["interact"].is_null() && world.is_active(agent.token()).await);
        world.advance(5);
        first.clone().poll(&world).await.refused("invalid_continuation");
    }

    /// 9635-11.33-a
    async fn a_lost_answer_is_given_again(database) {
        let world = World::with_rule(database, &read()).await;
        let agent = world.request(&world.key("bot"), &json!(["write"]), json!({})).await;
        world.approve(agent.id()).await;
        let lost = agent.clone().poll(&world).await.ok();
        world.restart().await;
        world.advance(5);
        let mut retried = agent.clone();
        let again = retried.poll(&world).await.ok();
        assert_eq!((&again["access_token"]["value"], &again["continue"]), (&lost["access_token"]["value"], &lost["continue"]));
        retried.rotate(&world).await.ok();
    }

    async fn parallel_uses_of_a_continuation_token_have_one_effect(database) {
        let world = World::with_rule(database, &read()).await;
        let mut agent = world.request(&world.key("bot"), &json!(["write"]), json!({})).await;
        world.approve(agent.id()).await;
        let polls: Vec<_> = (0..50).map(|_| agent.continuation(&world, Method::POST).signed(&agent.key)).collect();
        let mut issued: Vec<_> = join_all(polls.iter().map(Draft::send)).await.into_iter().filter(|reply| reply.status == 200).collect();
        agent.response = issued.pop().unwrap().json;
        assert!(issued.iter().all(|reply| reply.json["access_token"]["value"] == agent.token()));

        let modification = agent.continuation(&world, Method::PATCH).json(&json!({"access_token": {"access": ["read"]}}));
        let copies: Vec<_> = (0..50).map(|_| modification.clone().signed(&agent.key)).collect();
        let replies = join_all(copies.iter().map(Draft::send)).await;
        let tokens: HashSet<_> = replies.into_iter().map(|reply| reply.ok()["access_token"]["value"].to_string()).collect();
        assert_eq!((tokens.len(), &world.view(agent.id()).await["revision"]), (1, &json!(2)));
    }

    /// 9635-5-n
    async fn a_long_poll_is_answered_by_the_decision(database) {
        let world = World::with_rule(database, &read()).await;
        for address in [world.address, world.add_instance().await] {
            let agent = world.request(&world.key("bot"), &json!(["write"]), json!({})).await;
            let poll = agent.continuation(&world, Method::POST).header("prefer", "respond-async, wait=60").signed(&agent.key).to(address);
            let (reply, ()) = tokio::join!(poll.send(), world.approve(agent.id()));
            assert!(world.is_active(reply.ok()["access_token"]["value"].as_str().unwrap()).await);
        }
    }

    /// Promise 5. 9635-5.3-a 9635-5.3-b 9635-5.3-c 9635-5.3-i 9635-3.6-e 9635-3.6-g
    async fn more_access_needs_a_new_decision(database) {
        let world = World::with_rule(database, &read()).await;
        let mut agent = world.bot_grant(&read()).await;
        let first = agent.token().to_owned();
        assert!(agent.modify(&world, &json!(["read", "write"])).await.ok()["access_token"].is_null());
        let view = world.view(agent.id()).await;
        assert_eq!((&view["state"], &view["revision"], &view["approved_access"]), (&json!("pending"), &json!(2), &read()));
        assert_eq!(world.introspect("tools", &first).await["access"], read());
        assert_eq!(agent.clone().rotate(&world).await.ok()["access_token"]["access"], read());

        world.decide(agent.id(), json!({"decision": "deny"})).await.ok();
        let refusal = agent.poll(&world).await;
        refusal.refused("user_denied");
        assert!(refusal.json["continue"].is_object());
        assert_eq!(agent.modify(&world, &read()).await.ok()["access_token"]["access"], read());

        let earlier = agent.token().to_owned();
        agent.modify(&world, &json!(["read", "write"])).await.ok();
        world.approve(agent.id()).await;
        agent.poll(&world).await.ok();
        assert_eq!(world.introspect("tools", agent.token()).await["access"], json!(["read", "write"]));
        assert_eq!(world.introspect("tools", &earlier).await["access"], read());

        let wide = agent.token().to_owned();
        agent.modify(&world, &read()).await.ok();
        assert!(!world.is_active(&wide).await && world.is_active(&earlier).await);
        assert!(agent.modify(&world, &json!(["write"])).await.ok()["access_token"].is_null());
    }

    /// 9635-2.3-b 9635-5.3-g 9635-5.3-h 9635-5-m
    async fn members_of_a_first_request_do_not_belong_in_a_continuation(database) {
        let world = World::with_rule(database, &read()).await;
        let mut agent = world.bot_grant(&read()).await;
        let client = json!({"key": {"proof": "httpsig", "jwk": agent.key.public()}});
        for (method, body) in [
            (Method::PATCH, json!({"client": client})),
            (Method::PATCH, json!({"interact_ref": "x"})),
            (Method::PATCH, json!([])),
            (Method::POST, json!({"client": client})),
            (Method::POST, json!({"access_token": {"access": ["write"]}})),
        ] {
            agent.send(agent.continuation(&world, method).json(&body)).await.refused("invalid_request");
        }
        assert_eq!(world.view(agent.id()).await["revision"], 1);
    }

    /// 9635-1.5-e 9635-5-f 9635-5-l 9635-5.4-a 9635-5.4-b 9635-5.4-c 9635-5.4-d 9635-5.4-e
    async fn a_cancelled_grant_is_over(database) {
        let world = World::with_rule(database, &read()).await;
        let mut agent = world.bot_grant(&read()).await;
        let cancelled = agent.cancel(&world).await;
        assert_eq!((cancelled.status, cancelled.text.as_str()), (204, ""));
        world.advance(5);
        agent.poll(&world).await.refused("invalid_continuation");
        agent.modify(&world, &read()).await.refused("invalid_continuation");
        agent.cancel(&world).await.refused("invalid_continuation");
        agent.rotate(&world).await.refused("invalid_rotation");
        assert!(!world.is_active(agent.token()).await);
        assert_eq!(world.view(agent.id()).await["state"], "cancelled");
    }

    /// 9635-5-c 9635-5-d 9635-5-e 9635-6-c 9767-2.1.14-a 9767-2.1.14-d 9767-2.1.14-e
    async fn no_kind_of_token_stands_in_for_another(database) {
        let world = World::with_rule(database, &read()).await;
        let (agent, other) = (world.bot_grant(&read()).await, world.bot_grant(&read()).await);
        world.advance(5);
        let value = |held: &crate::support::Held, pointer| held.response.pointer(pointer).unwrap().as_str().unwrap().to_owned();
        let (continuing, managing) = ("/continue/access_token/value", "/access_token/manage/access_token/value");
        for token in [agent.token().to_owned(), value(&agent, managing), value(&other, continuing)] {
            agent.continuation(&world, Method::POST).token(&token).signed(&agent.key).send().await.refused("invalid_continuation");
        }
        for token in [agent.token().to_owned(), value(&agent, continuing), value(&other, managing)] {
            agent.management(&world, Method::POST).token(&token).signed(&agent.key).send().await.refused("invalid_rotation");
            agent.management(&world, Method::DELETE).token(&token).signed(&agent.key).send().await.refused("invalid_request");
        }
        for token in [value(&agent, continuing), value(&agent, managing)] {
            assert_eq!(world.introspect("tools", &token).await, json!({"active": false}));
            assert_eq!(world.reserve(&token, "issues.list", json!({})).await["code"], "invalid_token");
        }
        assert!(world.is_active(agent.token()).await);
    }

    async fn a_request_waits_an_hour_and_a_grant_lasts_a_day(database) {
        let world = World::with_rule(database, &read()).await;
        let mut unanswered = stranger(&world, json!({"interact": {"start": ["redirect"]}})).await;
        let mut modified = world.bot_grant(&read()).await;
        modified.modify(&world, &json!(["write"])).await.ok();
        world.advance(3590);
        unanswered.poll(&world).await.ok();
        world.advance(10);
        unanswered.poll(&world).await.refused("invalid_continuation");
        assert_eq!(world.decide(modified.id(), json!({"decision": "approve"})).await.status, 409);
        assert!(modified.poll(&world).await.refused("request_denied").contains("in time"));

        world.advance(86_400 - 3600 - 30);
        assert!(modified.rotate(&world).await.ok()["access_token"]["expires_in"].as_i64().unwrap() <= 30);
        world.advance(30);
        assert!(!world.is_active(modified.token()).await);
        modified.rotate(&world).await.refused("invalid_rotation");
        assert_eq!(world.view(modified.id()).await["state"], "expired");
    }

    /// 9635-5.2-g 9635-3.6-e
    async fn a_denial_ends_a_first_request(database) {
        let world = World::with_rule(database, &read()).await;
        let mut agent = world.request(&world.key("bot"), &json!(["write"]), json!({})).await;
        world.decide(agent.id(), json!({"decision": "deny"})).await.ok();
        let refusal = agent.poll(&world).await;
        refusal.refused("user_denied");
        assert!(refusal.json["continue"].is_null());
        agent.modify(&world, &read()).await.refused("invalid_continuation");
    }
}
