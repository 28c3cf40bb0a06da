//! No restore revives a revoked grant or a spent budget.

use std::path::Path;
use std::process::Output;

use http::Method;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::support::{Database, FormBrowser, Held, World, on_both, operation};

fn access() -> Value {
    json!([operation("issues.list", json!({}), Some(3))])
}

fn config() -> String {
    format!("{}{}", World::parties_with_passwords(), World::rule(&access()))
}

async fn agnap(world: &World, verb: &str, file: &Path, more: &[&str]) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_agnap"));
    command
        .args([verb, "--config", "agnap.toml"])
        .arg(file)
        .args(more)
        .current_dir(world.folder())
        .output()
        .await
        .unwrap()
}

async fn succeeds(world: &World, verb: &str, file: &Path, more: &[&str]) {
    let output = agnap(world, verb, file, more).await;
    assert!(output.status.success(), "{output:?}");
}

async fn call(world: &World, held: &Held) -> Value {
    world.reserve(held.token(), "issues.list", json!({})).await
}

async fn assert_the_worst_is_assumed(world: &World, earlier: &Held) {
    assert!(!world.is_active(earlier.token()).await);
    assert!(!world.request(&world.key("bot"), &access(), json!({})).await.is_issued());
    world.as_owner("alice", Method::PATCH, "/rules/bot", Some(json!({"suspended": false}))).await.ok();
    let fresh = world.bot_grant(&access()).await;
    assert_eq!(call(world, &fresh).await["code"], "ceiling_reached");
}

async fn empty(world: &World) {
    world.stop().await;
    for table in ["grants", "tallies", "reservations", "marks", "registry", "audit"] {
        world.sql(&format!("DELETE FROM {table}")).await;
    }
}

on_both! {
    async fn a_restore_ends_what_may_have_been_revoked_or_spent(database) {
        let world = World::with_config(database, &config()).await;
        let (agent, file) = (world.bot_grant(&access()).await, world.folder().join("backup.jsonl"));
        let mut browser = FormBrowser::signed_in(&world, "alice").await;
        succeeds(&world, "backup", &file, &[]).await;
        assert_eq!(std::os::unix::fs::PermissionsExt::mode(&file.metadata().unwrap().permissions()) & 0o077, 0);
        for (verb, expected) in [("backup", "File exists"), ("restore", "not empty")] {
            let output = agnap(&world, verb, &file, &[]).await;
            assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains(expected), "{output:?}");
        }
        call(&world, &agent).await;
        world.revoke(agent.id()).await;

        empty(&world).await;
        succeeds(&world, "restore", &file, &[]).await;
        world.start().await.unwrap();
        assert_eq!(world.view(agent.id()).await["state"], "revoked");
        assert_eq!(browser.fetch("/owner", None).await.reply.status, 303);
        assert_the_worst_is_assumed(&world, &agent).await;
    }

    async fn a_stopped_server_moves_to_another_database_whole(database) {
        let old = World::with_config(Database::Sqlite, &config()).await;
        let (agent, file) = (old.bot_grant(&access()).await, old.folder().join("backup.jsonl"));
        for _ in 0..300 {
            call(&old, &agent).await;
        }
        old.stop().await;
        succeeds(&old, "backup", &file, &[]).await;

        let mut new = World::stopped(database).await;
        new.write_config(&config());
        let whole = std::fs::read_to_string(&file).unwrap();
        for damaged in [&whole[..whole.len() / 2], &whole.replacen("issues.list", "issues.lisp", 1), ""] {
            let output = agnap(&new, "restore", &new.write("damaged.jsonl", damaged), &[]).await;
            assert!(String::from_utf8_lossy(&output.stderr).contains("not a whole agnap backup"), "{output:?}");
        }
        succeeds(&new, "restore", &file, &["--nothing-lost"]).await;
        let sorted = |mut rows: Vec<String>| {
            rows.sort();
            rows
        };
        assert_eq!(sorted(new.dump().await), sorted(old.dump().await));
        std::fs::copy(old.folder().join("bot.pub.jwk"), new.folder().join("kept.jwk")).unwrap();
        new.reconfigure(&config().replace("bot.pub.jwk", "kept.jwk")).await;
        assert_eq!(new.introspect("tools", agent.token()).await["remaining"][0]["used"], "3");
    }
}

#[tokio::test]
async fn a_database_file_that_is_copied_back_is_noticed() {
    let world = World::with_config(Database::Sqlite, &config()).await;
    let agent = world.bot_grant(&access()).await;
    let (file, copy) = (world.folder().join("data/agnap.sqlite"), world.folder().join("copy.sqlite"));
    world.sql(&format!("VACUUM INTO '{}'", copy.display())).await;
    world.revoke(agent.id()).await;
    world.stop().await;
    std::fs::copy(copy, file).unwrap();
    world.start().await.unwrap();
    assert_the_worst_is_assumed(&world, &agent).await;
}

#[tokio::test]
async fn a_stop_from_the_shell_outlasts_a_file_that_is_copied_back() {
    let world = World::with_config(Database::Sqlite, &config()).await;
    let agent = world.bot_grant(&access()).await;
    world.stop().await;
    let file = world.folder().join("data/agnap.sqlite");
    let copy = std::fs::read(&file).unwrap();
    let config = agnap::server::Config::load(&world.folder().join("agnap.toml")).unwrap();
    let operator = agnap::server::Operator::open(&config).await.unwrap();
    operator.stop("alice").await.unwrap();
    operator.close().await;
    std::fs::write(&file, &copy).unwrap();
    world.start().await.unwrap();
    assert_the_worst_is_assumed(&world, &agent).await;
}

#[tokio::test]
async fn a_database_file_is_noticed_each_time_that_it_is_copied_back() {
    let world = World::with_config(Database::Sqlite, &config()).await;
    let agent = world.bot_grant(&access()).await;
    world.stop().await;
    let file = world.folder().join("data/agnap.sqlite");
    let copy = std::fs::read(&file).unwrap();
    world.start().await.unwrap();
    for _ in 0..3 {
        world.stop().await;
        std::fs::write(&file, &copy).unwrap();
        world.start().await.unwrap();
        assert_the_worst_is_assumed(&world, &agent).await;
    }
    let later = world.bot_grant(&access()).await;
    world.restart().await;
    assert!(world.is_active(later.token()).await);
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run tests/run"]
async fn the_file_that_a_move_left_behind_is_noticed() {
    let mut world = World::with_config(Database::Sqlite, &config()).await;
    let (agent, file) = (world.bot_grant(&access()).await, world.folder().join("backup.jsonl"));
    world.stop().await;
    succeeds(&world, "backup", &file, &[]).await;
    let postgres = World::stopped(Database::Postgres).await;
    world.write_config(&format!("database = '{}'\n{}", postgres.postgres_url().unwrap(), config()));
    succeeds(&world, "restore", &file, &["--nothing-lost"]).await;
    world.start().await.unwrap();
    assert_eq!(call(&world, &agent).await["decision"], "allow");
    world.revoke(agent.id()).await;
    world.reconfigure(&config()).await;
    assert_the_worst_is_assumed(&world, &agent).await;
}
