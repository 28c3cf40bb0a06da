use agnap::proof::digest;
use futures_util::future::join_all;
use http::Method;
use serde_json::json;

use super::{
    CALLBACK, CLIENT_NONCE, callback_member, decide_in_browser, link, read, stranger, with_finish, world_with_passwords,
};
use crate::support::{Draft, FormBrowser, PASSWORD, World, new_key, on_both};

fn by_link() -> serde_json::Value {
    json!({"interact": {"start": ["redirect"]}})
}

on_both! {
    /// 9635-2.5-d
    async fn a_stranger_must_offer_a_way_to_reach_an_owner(database) {
        let world = World::new(database).await;
        let before = world.dump().await;
        for more in [json!({}), json!({"interact": {"start": []}}), json!({"interact": {"start": ["carrier-pigeon"]}})] {
            assert!(world.grant_request(&new_key(), &read(), more).send().await.refused("invalid_interaction").contains("interact.start"));
        }
        assert_eq!(world.dump().await, before);
    }

    /// 9635-2.5.2-g 9635-2.5.2-h 9635-2.5.2-e 9635-3.3-b 9635-3.3.1-a 9635-3.3.5-a 9635-4.1.1-c 9635-4.2-c 9635-4.2-f 9635-4.2.1-a
    /// 9635-4.2.3-a 9635-4.2.3-b 9635-4.2.3-c 9635-5.1-e 9635-11.19-a
    async fn a_finish_redirect_carries_a_hash_of_the_endpoint_as_it_was_called(database) {
        let world = World::with_config(database, &format!("public_url = \"http://localhost:{{port}}/t1\"\n{}", World::parties_with_passwords())).await;
        let mut agent = stranger(&world, with_finish()).await;
        let mut browser = FormBrowser::new(&world);
        let sign_in = browser.open(link(&agent)).await;
        let (action, mut form) = sign_in.form("password");
        form.extend([("username".into(), "alice".into()), ("password".into(), PASSWORD.into())]);
        let signed_in = browser.fetch(&action, Some(&form)).await;
        assert_eq!((signed_in.reply.status, signed_in.reply.header("location")), (303, Some(link(&agent))));
        let consent = browser.open(link(&agent)).await;
        assert!(consent.reply.text.contains("client.example"));

        let finished = browser.submit(&consent, &[("decision", "approve")]).await;
        assert_eq!((finished.reply.status, finished.reply.header("referrer-policy")), (303, Some("no-referrer")));
        assert!(finished.reply.header("location").unwrap().starts_with(&format!("{CALLBACK}&")));
        let interact_ref = callback_member(&finished, "interact_ref");
        let server_nonce = agent.response["interact"]["finish"].as_str().unwrap();
        let base = format!("{CLIENT_NONCE}\n{server_nonce}\n{interact_ref}\nhttp://localhost:{}/t1/gnap", world.address.port());
        assert_eq!(callback_member(&finished, "hash"), digest(base.as_bytes()));
        assert!(agent.redeem(&world, &interact_ref).await.ok()["interact"].is_null());
        assert!(world.is_active(agent.token()).await);
    }

    /// 9635-1.5-c 9635-4.2-a
    async fn a_denial_finishes_too(database) {
        let world = world_with_passwords(database).await;
        let mut agent = stranger(&world, with_finish()).await;
        let finished = decide_in_browser(&world, &agent, "deny").await;
        assert!(!callback_member(&finished, "hash").is_empty());
        assert_eq!(world.view(agent.id()).await["state"], "denied");
        agent.redeem(&world, &callback_member(&finished, "interact_ref")).await.refused("user_denied");
        agent.poll(&world).await.refused("invalid_continuation");
    }

    /// Whoever started the grant cannot use a victim's approval, which went to the victim's browser.
    /// 9635-2.5.2-h 9635-3.6-d 9635-5.1-f 9635-11.25-a
    async fn an_approval_is_worth_nothing_without_its_interact_ref(database) {
        let world = world_with_passwords(database).await;
        let (mut agent, other) = (stranger(&world, with_finish()).await, stranger(&world, with_finish()).await);
        let own_ref = callback_member(&decide_in_browser(&world, &agent, "approve").await, "interact_ref");
        let other_ref = callback_member(&decide_in_browser(&world, &other, "approve").await, "interact_ref");
        world.advance(5);
        assert!(agent.poll(&world).await.ok()["access_token"].is_null());
        agent.redeem(&world, &other_ref).await.refused("invalid_interaction");
        let child = new_key();
        let delegation = agent.delegation(&agent.assertion_claims(&world, &child, &read()));
        world.grant_request(&child, &read(), delegation).send().await.refused("request_denied");
        assert!(agent.modify(&world, &read()).await.ok()["access_token"].is_null());
        agent.redeem(&world, &own_ref).await.refused("invalid_interaction");
        assert_eq!(world.decide(agent.id(), json!({"decision": "approve"})).await.status, 409);
    }

    /// 9635-4.2-e 9635-5.1-b 9635-5.1-c
    async fn an_interact_ref_works_once(database) {
        let world = world_with_passwords(database).await;
        let mut agent = stranger(&world, with_finish()).await;
        let interact_ref = callback_member(&decide_in_browser(&world, &agent, "approve").await, "interact_ref");
        let redemption = agent.continuation(&world, Method::POST).json(&json!({"interact_ref": interact_ref}));
        let copies: Vec<_> = (0..50).map(|_| redemption.clone().signed(&agent.key)).collect();
        let (mut issued, refused): (Vec<_>, Vec<_>) = join_all(copies.iter().map(Draft::send)).await.into_iter().partition(|reply| reply.status == 200);
        assert_eq!(issued.len(), 1);
        refused.iter().for_each(|reply| _ = reply.refused("too_many_attempts"));

        agent.response = issued.remove(0).json;
        assert!(world.is_active(agent.token()).await);
        agent.redeem(&world, &interact_ref).await.refused("too_many_attempts");
        assert!(!world.is_active(agent.token()).await);
    }

    /// Promise 4. 9635-4-b 9635-4.2-b
    async fn one_decision_stands(database) {
        let world = world_with_passwords(database).await;
        let mut agent = stranger(&world, by_link()).await;
        let (mut first, mut second) = (FormBrowser::signed_in(&world, "alice").await, FormBrowser::signed_in(&world, "alice").await);
        let (page, same_page) = (first.open(link(&agent)).await, second.open(link(&agent)).await);
        let (denied, approved) = tokio::join!(first.submit(&page, &[("decision", "deny")]), second.submit(&same_page, &[("decision", "approve")]));
        assert!(matches!((denied.reply.status, approved.reply.status), (200, 404) | (404, 200)));
        assert!([&denied, &approved].iter().any(|page| page.reply.text.contains("return to")));
        assert_eq!(first.open(link(&agent)).await.reply.status, 404);
        assert_eq!(second.submit(&same_page, &[("decision", "approve")]).await.reply.status, 404);
        assert_eq!(agent.poll(&world).await.status == 200, approved.reply.status == 200);
    }

    /// Promise 4.
    async fn a_page_that_shows_an_older_request_approves_nothing(database) {
        let world = world_with_passwords(database).await;
        let mut agent = stranger(&world, by_link()).await;
        let mut browser = FormBrowser::signed_in(&world, "alice").await;
        let (by_link, in_inbox) = (browser.open(link(&agent)).await, browser.open(&format!("/owner/grants/{}", agent.id())).await);
        agent.modify(&world, &json!(["read", "write"])).await.ok();
        for (page, status) in [(by_link, 404), (in_inbox, 409)] {
            assert_eq!(browser.submit(&page, &[("decision", "approve")]).await.reply.status, status);
        }
        assert_eq!(world.view(agent.id()).await["state"], "pending");
        assert!(browser.open(link(&agent)).await.reply.text.contains("write"));
    }

    /// 9635-4-c 9635-4.1-a 9635-4.1.1-a 9635-4.1.1-b 9635-4.2-h 9635-4.2-i
    async fn a_dead_link_shows_an_error_and_never_redirects(database) {
        let world = world_with_passwords(database).await;
        let (slow, mut cancelled) = (stranger(&world, with_finish()).await, stranger(&world, with_finish()).await);
        let mut browser = FormBrowser::signed_in(&world, "alice").await;
        let pages = [browser.open(link(&cancelled)).await, browser.open(link(&slow)).await];
        let forged = browser.fetch(&format!("{}x", link(&slow)), None).await;
        cancelled.cancel(&world).await;
        let mut answers = vec![forged, browser.submit(&pages[0], &[("decision", "approve")]).await];
        world.advance(3600);
        answers.push(browser.submit(&pages[1], &[("decision", "approve")]).await);
        for agent in [&slow, &cancelled] {
            answers.extend([browser.fetch(link(agent), None).await, FormBrowser::new(&world).fetch(link(agent), None).await]);
        }
        for page in answers {
            assert_eq!((page.reply.status, page.reply.header("location")), (404, None), "{page:?}");
        }
    }

    /// 9635-2.5.1-a 9635-3.3-a 9635-3.3-d 9635-3.3-e 9635-3.3.3-a 9635-3.3.3-b 9635-3.3.3-e 9635-3.3.3-f 9635-3.3.3-g 9635-3.3.4-a
    /// 9635-3.3.4-b 9635-3.3.4-c 9635-3.3.4-e 9635-4.1-b 9635-4.1.2-a 9635-4.1.2-b 9635-4.1.2-c 9635-4.1.2-d 9635-4.1.2-f
    /// 9635-4.1.2-g 9635-4.1.3-a 9635-4.1.3-b 9635-4.1.3-d 9635-4.1.3-e
    async fn a_user_code_forgives_typing_and_ends_the_other_modes(database) {
        let world = world_with_passwords(database).await;
        let only_code = stranger(&world, json!({"interact": {"start": [{"mode": "user_code"}, "carrier-pigeon"]}})).await;
        let code = only_code.response["interact"]["user_code"].as_str().unwrap();
        assert_eq!(only_code.response["interact"], json!({"user_code": code, "expires_in": 600}));

        let mut agent = stranger(&world, json!({"interact": {"start": ["redirect", "user_code", "user_code_uri"]}})).await;
        let interact = agent.response["interact"].clone();
        let (code, uri) = (interact["user_code"].as_str().unwrap(), interact["user_code_uri"]["uri"].as_str().unwrap());
        assert_eq!((interact["user_code_uri"]["code"].as_str(), uri), (Some(code), format!("{}/code", world.url).as_str()));
        assert!(code.len() == 8 && code.chars().all(|c| c.is_ascii_alphanumeric() && !"01IO".contains(c)));

        let mut browser = FormBrowser::new(&world);
        let sign_in = browser.open(uri).await;
        let entry = browser.submit(&sign_in, &[("username", "alice"), ("password", PASSWORD)]).await;
        let consent = browser.submit(&entry, &[("code", &format!(" {}-{} ", code[..4].to_lowercase(), &code[4..]))]).await;
        assert_eq!(browser.open(link(&agent)).await.reply.status, 404);
        assert_eq!(browser.submit(&entry, &[("code", code)]).await.reply.status, 404);
        browser.submit(&consent, &[("decision", "approve")]).await;
        agent.poll(&world).await.ok();
        assert!(world.is_active(agent.token()).await);

        let linked = stranger(&world, json!({"interact": {"start": ["redirect", "user_code"]}})).await;
        browser.open(link(&linked)).await;
        assert_eq!(browser.submit(&entry, &[("code", linked.response["interact"]["user_code"].as_str().unwrap())]).await.reply.status, 404);
    }

    /// 9635-3.3.3-c 9635-3.3.3-d 9635-4.1.2-h 9635-4.1.2-i 9635-4.1.2-j 9635-4.1.3-f 9635-4.1.3-g
    async fn user_codes_expire_and_cannot_be_guessed_at_speed(database) {
        let world = world_with_passwords(database).await;
        let agent = stranger(&world, json!({"interact": {"start": ["user_code"]}})).await;
        let mut browser = FormBrowser::signed_in(&world, "alice").await;
        let entry = browser.open("/code").await;
        world.advance(600);
        let late = browser.submit(&entry, &[("code", agent.response["interact"]["user_code"].as_str().unwrap())]).await;
        assert_eq!((late.reply.status, late.reply.header("location")), (404, None));
        for _ in 0..7 {
            assert_eq!(browser.submit(&entry, &[("code", "AAAAAAAA")]).await.reply.status, 404);
        }
        let throttled = browser.submit(&entry, &[("code", "AAAAAAAA")]).await.reply;
        assert!(throttled.status == 429 && throttled.text.contains("Too many"));
    }

    async fn once_a_grant_has_an_owner_nobody_else_decides_it(database) {
        let world = world_with_passwords(database).await;
        let (mut alice, mut bob) = (FormBrowser::signed_in(&world, "alice").await, FormBrowser::signed_in(&world, "bob").await);
        let (claimed, of_a_rule) = (stranger(&world, by_link()).await, world.request(&world.key("bot"), &json!(["write"]), by_link()).await);
        alice.open(link(&claimed)).await;
        let bobs_own = stranger(&world, by_link()).await;
        let (_, mut form) = bob.open(link(&bobs_own)).await.form("name=\"decision\"");
        form.push(("decision".into(), "approve".into()));
        for agent in [&claimed, &of_a_rule] {
            for target in [link(agent), &format!("/owner/grants/{}", agent.id())] {
                assert_eq!(bob.open(target).await.reply.status, 404);
                assert_eq!(bob.fetch(target, Some(&form)).await.reply.status, 404);
            }
            assert_eq!(world.view(agent.id()).await["state"], "pending");
        }
    }

    /// 9635-2.3-d 9635-2.3.2-d 9635-2.3.2-e 9635-11.15-a
    async fn a_clients_text_is_unverified_and_stays_text(database) {
        let world = world_with_passwords(database).await;
        let (key, markup) = (new_key(), "<img src=x onerror=alert(1)>\"'\u{202e}");
        let client = json!({"key": {"proof": "httpsig", "jwk": key.public()}, "display": {"name": markup, "uri": "javascript:alert(1)"}});
        let access = json!([crate::support::operation("issues.list", json!({markup: {"exact": markup}}), None), {"type": "read", "identifier": markup}]);
        let agent = world.request(&key, &access, json!({"client": client, "interact": {"start": ["redirect"]}})).await;
        let mut browser = FormBrowser::signed_in(&world, "alice").await;
        for target in [link(&agent), "/owner"] {
            let page = browser.open(target).await.reply;
            assert!(page.text.contains("img src=x") && page.text.contains("U+202E") && page.text.contains("nverified"), "{}", page.text);
            assert!(!page.text.contains("<img src=x") && !page.text.contains('\u{202e}') && !page.text.contains("href=\"javascript"));
            assert!(page.header("content-security-policy").unwrap().contains("frame-ancestors 'none'"));
        }
    }

    /// An approval is weighed again when it is collected, in each way of collecting it.
    async fn an_owner_who_has_left_gives_no_token(database) {
        let mut world = world_with_passwords(database).await;
        let (mut polling, mut finishing) = (stranger(&world, by_link()).await, stranger(&world, with_finish()).await);
        decide_in_browser(&world, &polling, "approve").await;
        let interact_ref = callback_member(&decide_in_browser(&world, &finishing, "approve").await, "interact_ref");
        world.reconfigure(&World::PARTIES.replace("alice", "carol")).await;
        polling.poll(&world).await.refused("invalid_continuation");
        finishing.redeem(&world, &interact_ref).await.refused("invalid_continuation");
    }

    /// 9635-2.5.2-d
    async fn a_registered_finish_uri_matches_to_the_letter_even_in_a_session(database) {
        let config = format!("{}{}finish_uris = [\"https://client.example/cb\"]", World::parties_with_passwords(), World::rule(&read()));
        let world = World::with_config(database, &config).await;
        FormBrowser::signed_in(&world, "alice").await;
        let request = |uri: &str| {
            let mut more = with_finish();
            more["interact"]["finish"]["uri"] = uri.into();
            world.grant_request(&world.key("bot"), &json!(["write"]), more)
        };
        request("https://client.example/cb").send().await.ok();
        for uri in ["https://clientXexample/cb", "https://client.example./cb", "https://client.example/CB", "https://client.example/cb2", "https://client.example.evil.example/cb", "https://client.example@evil.example/cb", "javascript:1"] {
            request(uri).send().await.refused("invalid_request");
        }
    }
}
