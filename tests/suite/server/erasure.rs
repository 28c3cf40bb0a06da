//! What is past retention, or was a removed owner's, is gone.

use http::Method;
use serde_json::{Value, json};

use super::link;
use crate::support::{Database, FormBrowser, Held, PASSWORD, World, new_key, on_both, operation};

fn access() -> Value {
    json!([operation(
        "issues.list",
        json!({"page": {"wildcard": true, "optional": true}, "note": {"wildcard": true, "optional": true}}),
        None
    )])
}

/// The bytes of SQLite's files.
fn files(world: &World) -> Vec<u8> {
    let read = |name| std::fs::read(world.folder().join("data").join(name)).unwrap_or_default();
    ["agnap.sqlite", "agnap.sqlite-wal"].map(read).concat()
}

async fn holds(world: &World, text: &str) -> bool {
    world.dump().await.iter().any(|row| row.contains(text)) || String::from_utf8_lossy(&files(world)).contains(text)
}

async fn pass_retention(world: &World) {
    for _ in 0..3 {
        world.advance(31 * 86_400);
        world.clean_up().await;
    }
}

async fn admin(world: &World, method: Method, route: &str, body: Option<Value>) -> Value {
    world.as_owner("bob", method, &format!("/admin{route}"), body).await.ok()
}

/// With an invited `carol`, and a grant of hers whose client knows her address.
async fn world_with_carol(database: Database) -> (World, Held) {
    let parties = World::PARTIES.replacen("name = \"bob\"", "name = \"bob\"\nadmin = true", 1);
    let world = World::with_config(database, &parties.replacen(r#"["alice", "bob"]"#, r#"["*"]"#, 1)).await;
    let invitation =
        admin(&world, Method::POST, "/owners", Some(json!({"name": "carol", "email": "c.private@example.com"}))).await;
    let mut browser = FormBrowser::new(&world);
    let page = browser.open(invitation["link"].as_str().unwrap()).await;
    browser.submit(&page, &[("username", ""), ("password", PASSWORD)]).await;
    let more = json!({"interact": {"start": ["redirect"]}, "subject": {"sub_id_formats": ["opaque", "email"]}});
    let mut agent = world.request(&new_key(), &access(), more).await;
    let consent = browser.open(link(&agent)).await;
    browser.submit(&consent, &[("decision", "approve")]).await;
    agent.poll(&world).await.ok();
    (world, agent)
}

async fn set_disabled(world: &World, disabled: bool) {
    admin(world, Method::PATCH, "/owners/carol", Some(json!({"disabled": disabled}))).await;
}

on_both! {
    async fn a_removed_owners_address_is_gone(database) {
        let (world, _) = world_with_carol(database).await;
        set_disabled(&world, true).await;
        set_disabled(&world, false).await;
        assert!(holds(&world, "c.private").await);
        admin(&world, Method::DELETE, "/owners/carol", None).await;
        world.clean_up().await;
        assert!(!holds(&world, "c.private").await);
    }

    /// Promise 8.
    async fn an_unknown_call_outlasts_a_spell_of_being_disabled_and_not_retention(database) {
        let (world, agent) = world_with_carol(database).await;
        for page in [1, 2] {
            world.settle(&world.reserve(agent.token(), "issues.list", json!({"page": page})).await, "unknown").await;
        }
        set_disabled(&world, true).await;
        world.advance(86_400);
        world.clean_up().await;
        set_disabled(&world, false).await;
        let mut browser = FormBrowser::signed_in(&world, "carol").await;
        let outcomes = browser.open("/owner/outcomes").await;
        let left = browser.submit(&outcomes, &[("outcome", "released")]).await;
        assert_eq!(left.reply.text.matches("It happened").count(), 1, "{left:?}");

        set_disabled(&world, true).await;
        pass_retention(&world).await;
        assert_eq!(world.sql("SELECT id FROM reservations UNION SELECT id FROM grants UNION SELECT id FROM marks").await, [""; 0]);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn sqlite_overwrites_what_is_past_retention_and_gives_the_space_back() {
    let world = World::with_rule(Database::Sqlite, &access()).await;
    let agent = world.bot_grant(&access()).await;
    for _ in 0..10 {
        let one = |_| {
            let mut one = World::reservation(agent.token(), "issues.list", json!({"note": "confidential ".repeat(35)}));
            (one["resource_server"], one["effect"]) = ("tools".into(), "read".into());
            one
        };
        let calls: Vec<_> = (0..64).map(one).collect();
        let settlements =
            Vec::from_iter(calls.iter().map(|call| json!({"reservation": call["reservation"], "outcome": "used"})));
        world.as_server("tools", "reserve-many", json!({"reservations": calls})).send().await.ok();
        world.as_server("tools", "settle", json!({"settlements": settlements})).send().await.ok();
    }
    world.clean_up().await;
    let full = files(&world).len();
    assert!(holds(&world, "confidential").await);
    pass_retention(&world).await;
    assert!(!holds(&world, "confidential").await);
    assert!(files(&world).len() < full / 5, "{} of {full} bytes are left", files(&world).len());
}
