//! `subject` and `user`.

use agnap::proof::PrivateKey;
use http::Method;
use serde_json::{Value, json};

use super::{callback_of, decide_by_link, finish, hold, jwks, part, parties, redeem, request_of};
use crate::interop::node;
use crate::support::{Database, FormBrowser, World, new_key, on_both};

const TOLD: &str = "this client is told who you are";

fn everything() -> Value {
    json!({"sub_id_formats": ["opaque", "iss_sub", "email", "did"], "assertion_formats": ["id_token", "saml2"]})
}

fn by_link(mut members: Value) -> Value {
    members["interact"] = json!({"start": ["redirect"]});
    members
}

/// The `subject` that a subject-only grant gives this key.
async fn subject_for(world: &World, browser: &mut FormBrowser<'_>, key: &PrivateKey, asked: Value) -> Value {
    let mut grant = hold(world, key, by_link(json!({"subject": asked}))).await;
    decide_by_link(browser, &grant, "approve").await;
    grant.poll(world).await.ok()["subject"].take()
}

async fn opaque_id(world: &World, browser: &mut FormBrowser<'_>, key: &PrivateKey) -> Value {
    subject_for(world, browser, key, json!({"sub_id_formats": ["opaque"]})).await["sub_ids"][0]["id"].take()
}

on_both! {
    /// 9635-2.2-a 9635-2.2-d 9635-1.5-b 9635-3.4-b 9635-3.4-c 9635-3.4-e 9635-3.4-h 9635-3.4-i 9635-3.4.1-a 9635-5.1-d
    /// 9635-5.2-e 9635-12.1.2-a
    async fn the_client_is_told_what_the_consent_page_said(database) {
        let world = World::with_config(database, &parties()).await;
        let interact = json!({"start": ["redirect"], "finish": finish("redirect", "https://client.example/done")});
        let more = json!({"subject": everything(), "interact": interact});
        let mut grant = world.request(&new_key(), &json!(["read"]), more).await;
        let mut browser = FormBrowser::signed_in(&world, "alice").await;
        let (consent, after) = decide_by_link(&mut browser, &grant, "approve").await;
        assert!(consent.reply.text.contains(TOLD) && consent.reply.text.contains("alice@example.com"));
        world.advance(5);
        grant.poll(&world).await.ok();
        assert!(grant.response.get("subject").is_none(), "not before the reference is redeemed");

        let subject = redeem(&world, &mut grant, &callback_of(&after)).await.ok()["subject"].take();
        let (id, issuer) = (&subject["sub_ids"][0]["id"], world.grant_endpoint());
        assert_eq!(subject["sub_ids"], json!([
            {"format": "opaque", "id": id},
            {"format": "iss_sub", "iss": issuer, "sub": id},
            {"format": "email", "email": "alice@example.com"},
        ]));
        let [assertion] = &subject["assertions"].as_array().unwrap()[..] else { panic!("{subject}") };
        let claims = part(assertion["value"].as_str().unwrap(), 1);
        assert_eq!((&assertion["format"], &claims["sub"], &claims["iss"]), (&json!("id_token"), id, &json!(issuer)));
        assert_eq!(claims["aud"], grant.key.public().thumbprint());
        let updated_at = subject["updated_at"].as_str().unwrap();
        time::OffsetDateTime::parse(updated_at, &time::format_description::well_known::Rfc3339).unwrap();
        assert!(world.is_active(grant.token()).await);
    }

    /// 9635-3.4-d 9635-3.4-f 9635-12.4.1-a
    async fn an_identifier_belongs_to_one_owner_and_one_key(database) {
        let mut world = World::with_config(database, &parties()).await;
        let key = new_key();
        let mut alice = FormBrowser::signed_in(&world, "alice").await;
        let first = opaque_id(&world, &mut alice, &key).await;
        world.restart().await;
        assert_eq!(opaque_id(&world, &mut alice, &key).await, first);
        assert_ne!(opaque_id(&world, &mut alice, &new_key()).await, first);
        assert_ne!(opaque_id(&world, &mut FormBrowser::signed_in(&world, "bob").await, &key).await, first);

        world.reconfigure(&parties().replace("name = \"alice\"", "name = \"carol\"")).await;
        world.reconfigure(&parties()).await;
        assert_ne!(opaque_id(&world, &mut FormBrowser::signed_in(&world, "alice").await, &key).await, first);
    }

    /// 9635-3.4-c
    async fn an_address_is_told_only_if_asked_and_its_change_moves_updated_at(database) {
        let mut world = World::with_config(database, &parties()).await;
        let (key, email) = (new_key(), json!({"sub_id_formats": ["email"]}));
        let mut alice = FormBrowser::signed_in(&world, "alice").await;
        let without = subject_for(&world, &mut alice, &key, json!({"assertion_formats": ["id_token"]})).await;
        assert!(part(without["assertions"][0]["value"].as_str().unwrap(), 1).get("email").is_none());
        assert!(without.get("sub_ids").is_none());
        world.advance(60);
        assert_eq!(subject_for(&world, &mut alice, &key, email.clone()).await["updated_at"], without["updated_at"]);

        world.reconfigure(&parties().replace("alice@example.com", "alice@example.org")).await;
        let changed = subject_for(&world, &mut FormBrowser::signed_in(&world, "alice").await, &key, email).await;
        assert_eq!(changed["sub_ids"], json!([{"format": "email", "email": "alice@example.org"}]));
        assert_ne!(changed["updated_at"], without["updated_at"]);
    }

    /// 9635-11.6-a
    async fn an_id_token_is_still_known_after_its_key_is_rotated(database) {
        let world = World::with_config(database, &parties()).await;
        let (key, mut alice) = (new_key(), FormBrowser::signed_in(&world, "alice").await);
        let before = subject_for(&world, &mut alice, &key, everything()).await;
        assert_eq!(agnap::server::rotate_signing_keys(&world.folder().join("data")).unwrap().len(), 2);
        let after = subject_for(&world, &mut alice, &key, everything()).await;
        let kid = |subject: &Value| part(subject["assertions"][0]["value"].as_str().unwrap(), 0)["kid"].take();
        assert!(kid(&before) != kid(&after) && before["sub_ids"] == after["sub_ids"]);
        for subject in [before, after] {
            world.request(&key, &json!(["read"]), by_link(json!({"user": {"assertions": subject["assertions"]}}))).await;
        }
    }

    /// 9635-1.6.7-a 9635-2.2-e 9635-5.3-a
    async fn a_subject_only_grant_has_no_token_until_it_is_modified(database) {
        let world = World::with_config(database, &parties()).await;
        let asked = json!({"subject": {"sub_id_formats": ["opaque"]}});
        request_of(&world, &new_key(), asked.clone()).send().await.refused("invalid_interaction");
        let unknown_format = by_link(json!({"subject": {"assertion_formats": ["saml2"]}}));
        request_of(&world, &new_key(), unknown_format).send().await.refused("invalid_request");

        let mut browser = FormBrowser::signed_in(&world, "alice").await;
        let mut denied = hold(&world, &new_key(), by_link(asked.clone())).await;
        decide_by_link(&mut browser, &denied, "deny").await;
        denied.poll(&world).await.refused("user_denied");

        let mut grant = hold(&world, &new_key(), by_link(asked.clone())).await;
        assert!(decide_by_link(&mut browser, &grant, "approve").await.0.reply.text.contains(TOLD));
        let answer = grant.poll(&world).await.ok();
        assert!(answer["subject"]["sub_ids"][0]["id"].is_string() && answer.get("access_token").is_none());
        assert!(grant.modify(&world, &json!(["read"])).await.ok().get("subject").is_none());
        grant.approve_if_pending(&world).await;
        assert!(world.is_active(grant.token()).await);

        let mut left = hold(&world, &new_key(), by_link(asked)).await;
        decide_by_link(&mut browser, &left, "approve").await;
        world.advance(601);
        left.poll(&world).await.refused("invalid_continuation");
        assert!(grant.poll(&world).await.ok().get("subject").is_none());
    }

    /// 9635-3.4-a 9635-2.2-e 9767-2.1.9-a
    async fn nothing_is_told_unless_the_owner_came_from_the_client(database) {
        let world = World::with_config(database, &[parties(), World::rule(&json!(["read"]))].concat()).await;
        let (bot, read, asked) = (world.key("bot"), json!(["read"]), json!({"subject": {"sub_id_formats": ["email"]}}));
        let mut under_rule = world.request(&bot, &read, asked.clone()).await;
        assert!(under_rule.is_issued() && !under_rule.response.to_string().contains("alice"));

        let mut browser = FormBrowser::signed_in(&world, "alice").await;
        let mut by_inbox = world.request(&bot, &read, by_link(asked.clone())).await;
        let page = browser.open(by_inbox.response["approval_uri"].as_str().unwrap()).await;
        assert!(!page.reply.text.contains(TOLD));
        browser.submit(&page, &[("decision", "approve")]).await;
        by_inbox.poll(&world).await.ok();
        assert!(by_inbox.is_issued() && by_inbox.response.get("subject").is_none());

        let only = hold(&world, &bot, by_link(asked.clone())).await;
        assert_eq!(world.decide(only.id(), json!({"decision": "approve"})).await.status, 409);

        // A page that did not say so cannot approve a request that has since begun to ask.
        let mut late = world.request(&new_key(), &read, by_link(json!({}))).await;
        let silent = browser.open(late.response["interact"]["redirect"].as_str().unwrap()).await;
        assert!(!silent.reply.text.contains(TOLD));
        late.send(late.continuation(&world, Method::PATCH).json(&asked)).await.ok();
        assert_eq!(browser.submit(&silent, &[("decision", "approve")]).await.reply.status, 404);

        under_rule.send(under_rule.continuation(&world, Method::PATCH).json(&by_link(asked))).await.ok();
        decide_by_link(&mut browser, &under_rule, "approve").await;
        assert_eq!(under_rule.poll(&world).await.ok()["subject"]["sub_ids"][0]["email"], "alice@example.com");
    }

    /// 9635-2.4-a 9635-2.4-b 9635-2.4-d 9635-2.4.1-a 9635-2.2-c
    async fn another_owner_than_the_named_one_is_unknown_user(database) {
        let world = World::with_config(database, &parties()).await;
        let key = new_key();
        let mut alice = FormBrowser::signed_in(&world, "alice").await;
        let mut bob = FormBrowser::signed_in(&world, "bob").await;
        let known = subject_for(&world, &mut alice, &key, everything()).await;
        for named in [
            json!({"user": known["sub_ids"][0]["id"]}),
            json!({"user": {"sub_ids": [known["sub_ids"][1]]}}),
            json!({"user": {"sub_ids": [{"format": "email", "email": "Alice@example.com"}]}}),
            json!({"user": {"assertions": known["assertions"]}}),
            json!({"subject": {"sub_id_formats": ["opaque"], "sub_ids": [known["sub_ids"][0]]}}),
        ] {
            let unattended = world.grant_request(&key, &json!(["read"]), named.clone());
            unattended.send().await.refused("invalid_interaction");

            let mut wrong = world.request(&key, &json!(["read"]), by_link(named.clone())).await;
            let (consent, after) = decide_by_link(&mut bob, &wrong, "approve").await;
            assert!(consent.reply.text.contains("expects somebody else") && after.reply.status == 400, "{named}");
            wrong.poll(&world).await.refused("unknown_user");

            let mut right = world.request(&key, &json!(["read"]), by_link(named)).await;
            decide_by_link(&mut alice, &right, "approve").await;
            right.poll(&world).await.ok();
            assert!(world.is_active(right.token()).await);
        }

        let interact = json!({"start": ["redirect"], "finish": finish("redirect", "https://client.example/done")});
        let more = json!({"user": known["sub_ids"][0]["id"], "interact": interact});
        let mut finished = world.request(&key, &json!(["read"]), more).await;
        let callback = callback_of(&decide_by_link(&mut bob, &finished, "deny").await.1);
        redeem(&world, &mut finished, &callback).await.refused("unknown_user");
    }

    /// 9635-2.4.1-b 9635-2.4-c 9635-5.3-f 9635-11.13-b
    async fn a_reference_or_id_token_is_known_only_from_the_key_that_got_it(database) {
        let world = World::with_config(database, &[parties(), World::rule(&json!(["read"]))].concat()).await;
        let (key, read) = (new_key(), json!(["read"]));
        let known = subject_for(&world, &mut FormBrowser::signed_in(&world, "alice").await, &key, everything()).await;
        let id_token = known["assertions"][0]["value"].as_str().unwrap();
        let forged = agnap::proof::jws::sign(&key, "JWT", &part(id_token, 1)).unwrap();
        let asserting = |value: &str| json!({"assertions": [{"format": "id_token", "value": value}]});
        let send = async |key: &PrivateKey, user: Value| {
            world.grant_request(key, &read, by_link(json!({"user": user}))).send().await
        };
        send(&key, json!("XUT2MFM1XBIKJKSDU8QM")).await.refused("unknown_user");
        send(&new_key(), known["sub_ids"][0]["id"].clone()).await.refused("unknown_user");
        send(&new_key(), asserting(id_token)).await.refused("unknown_user");
        send(&key, asserting(&forged)).await.refused("unknown_user");
        send(&key, json!({"sub_ids": [{"format": "phone_number", "phone_number": "+12065550100"}]})).await.ok();
        world.advance(3600);
        send(&key, asserting(id_token)).await.ok();
        world.advance(86_400);
        send(&key, asserting(id_token)).await.refused("unknown_user");

        let mut grant = world.bot_grant(&read).await;
        let change = |id: Value| json!({"user": {"sub_ids": [id]}});
        let other = grant.continuation(&world, Method::PATCH).json(&change(known["sub_ids"][0].clone()));
        grant.send(other).await.refused("unknown_user");
        // No guess at an address is answered without an owner.
        let guess = change(json!({"format": "email", "email": "eve@example.com"}));
        grant.send(grant.continuation(&world, Method::PATCH).json(&guess)).await.ok();
    }
}

/// 9635-3.4.1-a
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs npm's jose; run tests/run"]
async fn jose_verifies_an_id_token() {
    let world = World::with_config(Database::Sqlite, &parties()).await;
    let key = new_key();
    let subject = subject_for(&world, &mut FormBrowser::signed_in(&world, "alice").await, &key, everything()).await;
    let options =
        json!({"issuer": world.grant_endpoint(), "audience": key.public().thumbprint(), "algorithms": ["PS256"]});
    let input = json!({"token": subject["assertions"][0]["value"], "jwks": jwks(&world).await, "options": options});
    let claims = node("jose.js", "verify", &input)["payload"].take();
    assert_eq!((&claims["sub"], &claims["email"]), (&subject["sub_ids"][0]["id"], &json!("alice@example.com")));
}
