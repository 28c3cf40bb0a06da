//! The consent form without JavaScript.

use rand::prelude::*;
use serde_json::json;

use super::*;

const ALL_BOXES: [&str; 8] = ["boxes", "effects", "reads", "a0", "a1", "a2", "a0.argument.1.0", "a0.argument.1.1"];

fn form<'a>(unticked: &[&str], typed: &[(&'a str, &'a str)]) -> Vec<(&'a str, &'a str)> {
    let ticked = ALL_BOXES.into_iter().filter(|name| !unticked.contains(name)).map(|name| (name, "on"));
    [("decision", "approve")].into_iter().chain(ticked).chain(typed.iter().copied()).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bare_post_and_an_untouched_form_approve_exactly_the_request() {
    let world = world(Database::Sqlite, "").await;
    let mut browser = FormBrowser::signed_in(&world, "alice").await;
    for fields in [vec![("decision", "approve")], form(&[], &[("lifetime", ""), ("delegation", "manual")])] {
        let mut agent = unknown_client(&world, "Helper", &errand()).await;
        let page = browser.open(&link(&agent)).await;
        assert_eq!(browser.submit(&page, &fields).await.reply.status, 200);
        assert_eq!(agent.poll(&world).await.ok()["access_token"]["access"], errand());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_form_that_cannot_be_approved_comes_back_as_it_was_filled_in() {
    let world = world(Database::Sqlite, "").await;
    let mut browser = FormBrowser::signed_in(&world, "alice").await;
    let agent = unknown_client(&world, "Helper", &errand()).await;
    let page = browser.open(&link(&agent)).await;
    for (fields, words) in [
        (form(&["a0", "a1", "a2", "effects", "reads"], &[]), "Nothing is ticked"),
        (form(&["a0.argument.1.0", "a0.argument.1.1"], &[]), "leave at least one"),
        (form(&[], &[("a0.calls.all", "6")]), "can only be lowered"),
        (form(&[], &[("a0.calls.all", "0")]), "1 or more"),
        (form(&[], &[("a2.argument.0", "100.01")]), "value=\"100.01\""),
        (form(&[], &[("a2.argument.0", "9,50")]), "type a number"),
        (form(&[], &[("a2.total.0.all", "-1")]), "0 or more"),
        (form(&[], &[("lifetime", "0")]), "whole number"),
    ] {
        let reply = browser.submit(&page, &fields).await.reply;
        assert!(reply.status == 400 && reply.text.contains(words), "{words}: {}", reply.text);
        assert_eq!(world.view(agent.id()).await["state"], "pending");
    }
    assert_eq!(browser.submit(&page, &[("decision", "deny"), ("a0.calls.all", "x")]).await.reply.status, 200);
    assert_eq!(world.view(agent.id()).await["state"], "denied");
}

#[tokio::test(flavor = "multi_thread")]
async fn no_filling_of_the_form_gives_more_than_the_request_or_keeps_what_is_unticked() {
    let world = world(Database::Sqlite, "").await;
    let mut browser = FormBrowser::signed_in(&world, "alice").await;
    let requested = agnap::authority::parse_access(&errand()).unwrap().remove(0);
    let (mut random, mut approved) = (StdRng::seed_from_u64(7), 0);
    for _ in 0..25 {
        let unticked: Vec<_> = ALL_BOXES[1..].iter().copied().filter(|_| random.random_bool(0.2)).collect();
        let controls = ["a0.argument.0", "a0.calls.all", "a1.calls.all", "a2.argument.0", "a2.total.0.all"];
        let typed = controls.map(|name| (name, *["", "", "", "1", "3", "50", "1000"].choose(&mut random).unwrap()));
        let mut agent = unknown_client(&world, "Helper", &errand()).await;
        let page = browser.open(&link(&agent)).await;
        if browser.submit(&page, &form(&unticked, &typed)).await.reply.status == 200 {
            approved += 1;
            let given =
                agnap::authority::parse_access(&agent.poll(&world).await.ok()["access_token"]["access"]).unwrap();
            assert!(given.iter().all(|right| requested.contains(right).is_ok()), "{given:?}");
            for (name, boxes) in [("issues.comment", ["a0", "effects"]), ("issues.list", ["a1", "reads"])] {
                assert_eq!(given[0].names_operation(name), boxes.iter().all(|name| !unticked.contains(name)));
            }
        }
        world.advance(10);
    }
    assert!(approved >= 5, "{approved}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shorter_time_also_binds_a_right_that_has_no_validity() {
    let world = world(Database::Sqlite, "").await;
    let mut browser = FormBrowser::signed_in(&world, "alice").await;
    let mut agent = unknown_client(&world, "Helper", &json!(["read"])).await;
    let page = browser.open(&link(&agent)).await;
    browser.submit(&page, &[("decision", "approve"), ("lifetime", "60")]).await;
    agent.poll(&world).await.ok();
    assert!(world.is_active(agent.token()).await);
    world.advance(61);
    assert!(!world.is_active(agent.token()).await);
    assert_eq!(world.view(agent.id()).await["state"], "expired");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_modification_that_drops_a_ceiling_is_shown_as_wider() {
    let world = world(Database::Sqlite, "").await;
    let mut browser = FormBrowser::signed_in(&world, "alice").await;
    let mut agent = unknown_client(&world, "Helper", &listing(Some(2))).await;
    approve_by_link(&world, &mut browser, &mut agent).await;
    agent.modify(&world, &errand()).await.ok();
    let text = browser.open(&format!("/owner/grants/{}", agent.id())).await.reply.text;
    assert_eq!((text.matches(">new<").count(), text.matches("more than now").count()), (2, 1), "{text}");
    assert!(text.contains("at most 2 calls in all") && !text.contains("has this"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_risky_request_is_approved_once_its_challenge_is_answered() {
    let world = world(Database::Sqlite, "").await;
    send(&world, Method::PUT, "/threshold", json!({"operations": ["payment.*"]})).await.ok();
    let mut browser = FormBrowser::signed_in(&world, "alice").await;
    let agent = unknown_client(&world, "Helper", &errand()).await;
    let page = browser.open(&link(&agent)).await;
    assert!(page.reply.text.contains("name=\"challenge_response\""));
    let again = browser.submit(&page, &[("decision", "approve")]).await;
    assert_eq!(world.view(agent.id()).await["state"], "pending");
    browser.submit(&again, &[("decision", "approve"), ("challenge_response", "merchant:acme")]).await;
    assert_eq!(world.view(agent.id()).await["state"], "approved");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_delegation_mode_that_was_approved_outlasts_an_edit_of_the_rule() {
    let world = world(Database::Sqlite, "").await;
    let rule = json!({"name": "bot", "key": world.key("bot").public(), "access": listing(None), "delegation": {"mode": "none"}});
    send(&world, Method::POST, "/rules", rule).await.ok();
    let agent = world.request(&world.key("bot"), &errand(), json!({})).await;
    let mut browser = FormBrowser::signed_in(&world, "alice").await;
    let page = browser.open(&format!("/owner/grants/{}", agent.id())).await;
    assert_eq!(browser.submit(&page, &form(&[], &[("delegation", "none")])).await.reply.status, 200);
    send(&world, Method::PATCH, "/rules/bot", json!({"delegation": {"mode": "automatic"}})).await.ok();
    assert_eq!(world.view(agent.id()).await["delegation"]["mode"], "none");
}
