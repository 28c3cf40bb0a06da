//! Nobody keeps an owner from stopping their agents by mistyping passwords.

use serde_json::json;

use super::{is_signed_in, parties, post, try_password};
use crate::support::{Database, FormBrowser, PASSWORD, World, on_both};

async fn sign_in(browser: &mut FormBrowser<'_>, name: &str, password: &str, origin_key: &str) -> u16 {
    post(browser, "/sign-in", &[("username", name), ("password", password), ("origin_key", origin_key)])
        .await
        .reply
        .status
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_browser_that_signed_in_before_has_a_limit_of_its_own() {
    let world = World::with_config(Database::Sqlite, &parties()).await;
    let (mut alices, mut bobs) = (FormBrowser::new(&world), FormBrowser::signed_in(&world, "bob").await);
    assert_eq!(sign_in(&mut alices, "alice", PASSWORD, "origin").await, 303);
    world.advance(13 * 3600);
    assert!(!is_signed_in(&mut alices).await);
    while try_password(&world, "alice", "wrong").await != 429 {}

    // Neither another owner's browser nor a program that got the cookie through another port escapes the limit.
    let mut thief = FormBrowser::new(&world);
    thief.known_as = alices.known_as.clone();
    assert_eq!(sign_in(&mut thief, "alice", PASSWORD, "guess").await, 429);
    assert_eq!(sign_in(&mut bobs, "alice", PASSWORD, "").await, 429);
    assert_eq!(sign_in(&mut alices, "alice", PASSWORD, "origin").await, 303);

    let mut wrong = 0;
    while sign_in(&mut alices, "alice", "wrong", "origin").await == 401 {
        wrong += 1;
    }
    assert!((8..12).contains(&wrong), "{wrong} guesses");
}

on_both! {
    /// Promise 7.
    async fn the_servers_shell_stops_an_owners_tasks(database) {
        let world = World::with_config(database, &parties()).await;
        let agent = world.bot_grant(&json!(["read"])).await;
        let run = async |line: &str| {
            let output = world.agnap().args(line.split(' ')).env("AGNAP_SERVER", &world.url).output().await.unwrap();
            assert!(output.status.success(), "{output:?}");
            String::from_utf8(output.stdout).unwrap()
        };
        assert!(run("accounts --config agnap.toml stop alice").await.contains("suspended: 1"));
        assert!(!world.is_active(agent.token()).await);
        assert!(!world.request(&world.key("bot"), &json!(["read"]), json!({})).await.is_issued());

        let export = run("accounts --config agnap.toml changes").await;
        assert!(export.contains(r#""actor":"operator","detail":{"what":"owner_stopped","reason":"owner alice"}"#), "{export}");
        world.write("changes.jsonl", &export);
        assert!(run("audit verify changes.jsonl").await.contains("of the log of changes"));
    }
}
