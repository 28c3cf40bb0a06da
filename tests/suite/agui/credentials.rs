//! What speaks for an owner at the AG-UI endpoint, and what does not.

use super::*;
use crate::support::{FormBrowser, PASSWORD, on_both};

fn bearer(draft: Draft, token: &str) -> Draft {
    draft.header("authorization", &format!("Bearer {token}"))
}

on_both! {
    async fn nothing_that_an_agent_holds_is_a_credential(database) {
        let world = world(database).await;
        let (agent, waiting) = (world.bot_grant(&list_issues()).await, pending(&world, &comment()).await);
        let interrupt = run(&world, waiting.id(), json!({})).await.interrupt(ACAP, "confirmation");
        let approval = draft(&world, waiting.id(), consent(&interrupt, "accepted"));
        let mut attempts = vec![approval.clone(), approval.clone().signed(&agent.key), approval.clone().signed(&world.key("tools"))];
        let held = ["/access_token/value", "/access_token/manage/access_token/value", "/continue/access_token/value", "/delegation_ref"];
        for secret in held.map(|place| agent.response.pointer(place).unwrap().as_str().unwrap()) {
            attempts.push(bearer(approval.clone(), secret));
            attempts.push(approval.clone().token(secret).signed(&agent.key));
            attempts.push(approval.clone().header("cookie", &format!("agnap={secret}")).header("agnap-csrf", secret));
        }
        for attempt in attempts {
            attempt.send().await.refused("invalid_owner");
        }
        let signed = draft(&world, waiting.id(), json!({})).signed(&world.key("alice"));
        Run::of(&signed.send().await).interrupt(ACAP, "confirmation");
        signed.send().await.refused("invalid_owner");
        assert_eq!(world.view(waiting.id()).await["state"], "pending");
    }

    async fn a_front_end_token_is_for_one_endpoint_until_it_is_revoked_or_expires(database) {
        let world = world(database).await;
        let (first, second, other) = (new_token(&world, "alice").await, new_token(&world, "alice").await, world.add_instance().await);
        let inbox = async |token: &str| bearer(draft(&world, "inbox", json!({})), token).to(other).send().await;
        assert_eq!(Run::of(&inbox(&first).await).state()["agnap"]["owner"], "alice");
        for route in ["/owner/api/grants", "/owner/api/front-ends", "/owner/api/threshold"] {
            bearer(world.draft(Method::GET, route), &first).send().await.refused("invalid_owner");
        }
        inbox(&first.replace(&agnap::proof::base64url(b"alice"), &agnap::proof::base64url(b"bob"))).await.refused("invalid_owner");
        let secret = first.rsplit('.').next().unwrap().as_bytes();
        for file in std::fs::read_dir(world.folder().join("data")).unwrap() {
            assert!(!std::fs::read(file.unwrap().path()).unwrap().windows(secret.len()).any(|bytes| bytes == secret));
        }

        let list = world.as_owner("alice", Method::GET, "/front-ends", None).await.ok();
        let route = format!("/front-ends/{}", list["front_ends"][0]["id"].as_str().unwrap());
        world.as_owner("bob", Method::DELETE, &route, None).await.refused("not_found");
        world.as_owner("alice", Method::DELETE, &route, None).await.ok();
        inbox(&first).await.refused("invalid_owner");
        Run::of(&inbox(&second).await).succeeded();
        world.advance(30 * 86_400);
        inbox(&second).await.refused("invalid_owner");
        for bad in [json!({"name": " "}), json!({"name": "a\nb"}), json!({"name": "a", "days": 366})] {
            world.as_owner("alice", Method::POST, "/front-ends", Some(bad)).await.refused("invalid_request");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_session_needs_both_its_secrets_and_only_a_token_crosses_origins() {
    let world = world_with_passwords().await;
    let mut browser = FormBrowser::new(&world);
    let page = browser.open("/sign-in").await;
    browser.submit(&page, &[("username", "alice"), ("password", PASSWORD), ("origin_key", "kept")]).await;
    let page = browser.open("/owner/front-ends").await;
    let csrf = page.form("name=\"days\"").1.into_iter().find(|(name, _)| name == "csrf").unwrap().1;
    let cookie = draft(&world, "inbox", json!({})).header("cookie", browser.cookie.as_ref().unwrap());
    let whole = cookie.clone().header("agnap-csrf", &csrf).header("agnap-origin-key", "kept");
    let reply = whole.send().await;
    assert_eq!(Run::of(&reply).state()["agnap"]["owner"], "alice");
    assert_eq!(reply.header("access-control-allow-origin"), None);
    for attempt in [
        cookie.clone(),
        cookie.header("agnap-csrf", &csrf),
        whole.clone().header("agnap-csrf", "stale"),
        whole.clone().header("agnap-origin-key", "another"),
        whole.clone().header("origin", "http://localhost:9"),
        whole.clone().header("sec-fetch-site", "same-site"),
        bearer(whole, "wrong"),
    ] {
        attempt.send().await.refused("invalid_owner");
    }

    let preflight = world.draft(Method::OPTIONS, "/owner/agui").header("origin", "http://localhost:9").send().await;
    assert_eq!(preflight.header("access-control-allow-headers"), Some("authorization, content-type"));
    let page = browser.submit(&page, &[("days", "1"), ("name", "<b>desk"), ("origin_key", "kept")]).await;
    let token = page.reply.text.split("id=\"token\">").nth(1).unwrap().split('<').next().unwrap();
    let by_token = bearer(draft(&world, "inbox", json!({})), token);
    for reply in [preflight, by_token.send().await] {
        let allowed = (reply.header("access-control-allow-origin"), reply.header("access-control-allow-credentials"));
        assert_eq!((reply.status / 100, allowed), (2, (Some("*"), None)));
    }
    let page = browser.open("/owner/front-ends").await;
    assert!(!page.reply.text.contains(token) && !page.reply.text.contains("<b>"));
    let id = page.reply.text.split("name=\"revoke\" value=\"").nth(1).unwrap().split('"').next().unwrap();
    world.advance(601);
    assert_eq!(
        browser.submit(&page, &[("days", "1"), ("name", "late"), ("origin_key", "kept")]).await.reply.status,
        403
    );
    browser.submit(&page, &[("revoke", id), ("origin_key", "kept")]).await;
    by_token.send().await.refused("invalid_owner");
}

#[tokio::test(flavor = "multi_thread")]
async fn disabling_an_owner_ends_their_tokens_and_keeps_their_threshold() {
    let config = World::PARTIES.replacen("name = \"bob\"", "name = \"bob\"\nadmin = true", 1);
    let world = World::with_config(Database::Sqlite, &config).await;
    let token = new_token(&world, "alice").await;
    let threshold = json!({"operations": ["issues.comment"], "amounts": {}});
    let set = world.as_owner("alice", Method::PUT, "/threshold", Some(threshold)).await.ok();
    for disabled in [true, false] {
        world.as_owner("bob", Method::PATCH, "/admin/owners/alice", Some(json!({"disabled": disabled}))).await.ok();
    }
    bearer(draft(&world, "inbox", json!({})), &token).send().await.refused("invalid_owner");
    assert_eq!(world.as_owner("alice", Method::GET, "/threshold", None).await.ok(), set);
    let rule = json!({"name": "bot", "key": world.key("bot").public(), "access": list_issues()});
    world.as_owner("alice", Method::POST, "/rules", Some(rule)).await.ok();
    let waiting = pending(&world, &comment()).await;
    world.decide(waiting.id(), json!({"decision": "approve"})).await.refused("challenge_required");
}
