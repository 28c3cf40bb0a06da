//! The `push` finish method. Which address ranges are private is tested on the classifier, in `src/net/outbound`.

use http::StatusCode;
use serde_json::{Value, json};

use super::{Receiver, decide_by_link, finish, parties, redeem};
use crate::support::{Database, FormBrowser, Held, World, new_key, on_both};

fn pushing(start: Value, uri: &str) -> Value {
    json!({"interact": {"start": start, "finish": finish("push", uri)}})
}

fn ruled() -> String {
    format!("{}{}", World::PARTIES, World::rule(&json!(["read"])))
}

async fn ruled_world(database: Database, receiver: &Receiver) -> World {
    World::with_config(database, &[receiver.allowed(), ruled()].concat()).await
}

/// A request in alice's inbox, with no start mode.
async fn waiting(world: &World, receiver: &Receiver) -> Held {
    world.request(&world.key("bot"), &json!(["write"]), pushing(json!([]), &receiver.uri())).await
}

/// Has a later push delivered, by when any earlier one that was due has been started.
async fn assert_next_push_is_a_new_one(world: &World, receiver: &mut Receiver) {
    let mut later = waiting(world, receiver).await;
    world.approve(later.id()).await;
    redeem(world, &mut later, &receiver.next().await).await.ok();
    assert!(receiver.pushes.is_empty());
}

on_both! {
    /// 9635-2.5.2.2-a 9635-2.5.2-e 9635-2.5.2-g 9635-2.5.2-h 9635-3.3-b 9635-3.3.5-a 9635-4.2-a 9635-4.2-f 9635-4.2.2-a
    async fn an_approval_and_a_denial_are_both_pushed(database) {
        let mut receiver = Receiver::start().await;
        let world = World::with_config(database, &[receiver.allowed(), parties()].concat()).await;
        let mut browser = FormBrowser::signed_in(&world, "alice").await;
        for decision in ["approve", "deny"] {
            let interact = pushing(json!(["redirect"]), &receiver.uri());
            let mut grant = world.request(&new_key(), &json!(["read"]), interact).await;
            let (consent, after) = decide_by_link(&mut browser, &grant, decision).await;
            assert!(consent.reply.text.contains(&receiver.address.to_string()));
            assert_eq!(after.reply.status, 200, "the browser stays here");
            let push = receiver.next().await;
            assert_eq!(push.as_object().unwrap().len(), 2);

            world.advance(5);
            assert!(grant.poll(&world).await.ok().get("access_token").is_none());
            let answer = redeem(&world, &mut grant, &push).await;
            match decision {
                "approve" => assert!(world.is_active(grant.token()).await),
                _ => drop(answer.refused("user_denied")),
            }
        }
    }

    /// 9635-2.5-a 9635-2.5-d 9635-3.3.5-a
    async fn a_decision_from_the_inbox_or_the_api_is_pushed(database) {
        let mut receiver = Receiver::start().await;
        let config = [receiver.allowed(), parties(), World::rule(&json!(["read"]))].concat();
        let world = World::with_config(database, &config).await;
        let mut by_api = waiting(&world, &receiver).await;
        world.approve(by_api.id()).await;
        redeem(&world, &mut by_api, &receiver.next().await).await.ok();
        assert!(world.is_active(by_api.token()).await);

        let mut by_inbox = waiting(&world, &receiver).await;
        let mut browser = FormBrowser::signed_in(&world, "alice").await;
        let page = browser.open(by_inbox.response["approval_uri"].as_str().unwrap()).await;
        browser.submit(&page, &[("decision", "approve")]).await;
        redeem(&world, &mut by_inbox, &receiver.next().await).await.ok();
        assert!(world.is_active(by_inbox.token()).await);

        let unknown_client = world.grant_request(&new_key(), &json!(["read"]), pushing(json!([]), &receiver.uri()));
        unknown_client.send().await.refused("invalid_interaction");
    }

    /// 9635-3.3.5-a 9635-4.2-a
    async fn a_failed_push_is_repeated_after_a_restart_until_it_is_taken(database) {
        let mut receiver = Receiver::start().await;
        receiver.answers.lock().extend([(StatusCode::SERVICE_UNAVAILABLE, String::new())]);
        let world = ruled_world(database, &receiver).await;
        let mut grant = waiting(&world, &receiver).await;
        world.approve(grant.id()).await;
        let first = receiver.next().await;
        world.stop().await;
        world.advance(60);
        world.start().await.unwrap();
        world.add_instance().await;

        assert_eq!(receiver.next().await, first);
        redeem(&world, &mut grant, &first).await.ok();
        world.advance(600);
        assert_next_push_is_a_new_one(&world, &mut receiver).await;
    }

    /// 9635-4.2-i
    async fn nothing_more_is_pushed_for_a_grant_that_has_ended(database) {
        let mut receiver = Receiver::start().await;
        receiver.answers.lock().extend([(StatusCode::INTERNAL_SERVER_ERROR, String::new())]);
        let world = ruled_world(database, &receiver).await;
        let mut grant = waiting(&world, &receiver).await;
        world.approve(grant.id()).await;
        receiver.next().await;
        grant.cancel(&world).await.ok();
        world.restart().await;
        // A retry that left before the cancellation is no fault.
        while receiver.pushes.try_recv().is_ok() {}
        world.advance(600);
        assert_next_push_is_a_new_one(&world, &mut receiver).await;
    }

    /// 9635-4.2.2-b 9635-4.2-g 9635-11.34-a
    async fn a_private_address_that_is_not_listed_gets_no_call(database) {
        let (mut listed, unlisted) = (Receiver::start().await, Receiver::start().await);
        let world = ruled_world(database, &listed).await;
        let port = unlisted.address.port();
        for uri in [unlisted.uri(), format!("https://localhost:{port}/"), format!("https://2130706433:{port}/")] {
            let request = world.grant_request(&world.key("bot"), &json!(["write"]), pushing(json!([]), &uri));
            assert!(request.send().await.refused("invalid_request").contains("outbound_allow"), "{uri}");
        }
        let own_scheme = pushing(json!([]), "com.example.app:/done");
        world.grant_request(&world.key("bot"), &json!(["write"]), own_scheme).send().await.refused("invalid_request");

        listed.answers.lock().push_back((StatusCode::TEMPORARY_REDIRECT, unlisted.uri()));
        world.approve(waiting(&world, &listed).await.id()).await;
        let redirected = listed.next().await;
        assert_eq!(listed.next().await, redirected, "a redirect is a failure, and is not followed");
        assert!(unlisted.pushes.is_empty());
    }

    /// 9635-4.2-g
    async fn an_address_that_is_taken_off_the_list_gets_no_call(database) {
        let (before, mut after) = (Receiver::start().await, Receiver::start().await);
        let mut world = ruled_world(database, &before).await;
        let grant = waiting(&world, &before).await;
        world.reconfigure(&[after.allowed(), ruled()].concat()).await;
        world.approve(grant.id()).await;
        assert_next_push_is_a_new_one(&world, &mut after).await;
        assert!(before.pushes.is_empty());
    }
}
