//! An instance that cannot keep its promises says so, and changes nothing.

use std::sync::Arc;
use std::sync::atomic::{AtomicIsize, Ordering};

use agnap::server::{Clock, Config, Server};
use http::Method;
use serde_json::json;
use tokio::process::Command;

use super::ground::Ground;
use crate::gateway::rig::{HeldPort, until};
use crate::support::{Database, World};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs user namespaces; run tests/run"]
async fn a_full_disk_is_not_ready() {
    let (mut ground, port, mut world) =
        (Ground::small_disk().await, HeldPort::new(), World::stopped(Database::Sqlite).await);
    world.address = port.address();
    let config = world.write_config(&format!("{}\n{}", ground.setting(), World::PARTIES));
    let _server = super::spawn(ground.server(&config));
    let probe = world.draft(Method::GET, "/health/ready");
    let readiness_is =
        async |status| until(async || probe.try_send().await.is_ok_and(|reply| reply.status == status)).await;
    readiness_is(200).await;
    ground.fail(readiness_is(503)).await;
    readiness_is(200).await;
}

/// `agnap`, with a clock that libfaketime sets. The dates of files stay the system's.
fn with_clock(world: &World, setting: (&str, &str)) -> Command {
    let library =
        std::process::Command::new("faketime").args(["now", "printenv", "LD_PRELOAD"]).output().unwrap().stdout;
    let mut command = world.agnap();
    command.env("LD_PRELOAD", String::from_utf8(library).unwrap().trim()).env(setting.0, setting.1);
    command.envs(["FAKETIME_NO_CACHE", "FAKETIME_DONT_FAKE_MONOTONIC", "NO_FAKE_STAT"].map(|name| (name, "1")));
    command
}

async fn an_instance_with_a_wrong_clock_does_not_start(database: Database) {
    let world = World::with_rule(database, &json!(["read"])).await;
    let agent = world.bot_grant(&json!(["read"])).await;
    let before = world.dump().await;
    for (offset, complaint) in [("+2h", "ahead of"), ("+2d", "ahead of"), ("-2h", "behind")] {
        let mut command = with_clock(&world, ("FAKETIME", offset));
        let refused = command.args(["serve", "--config", "agnap.toml"]).env("AGNAP_LISTEN", "127.0.0.1:0").output();
        let output =
            tokio::time::timeout(std::time::Duration::from_secs(60), refused).await.expect("it started").unwrap();
        assert!(String::from_utf8_lossy(&output.stderr).contains(&format!("{complaint} the database's")), "{output:?}");
    }
    assert_eq!(world.dump().await, before);
    assert!(world.is_active(agent.token()).await);
}

/// Promise 2.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL and faketime; run tests/run"]
async fn a_wrong_clock_keeps_an_instance_from_starting() {
    an_instance_with_a_wrong_clock_does_not_start(Database::Sqlite).await;
    an_instance_with_a_wrong_clock_does_not_start(Database::Postgres).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL and faketime; run tests/run"]
async fn an_instance_whose_clock_jumps_changes_nothing_until_it_is_right() {
    let world = World::with_rule(Database::Postgres, &json!(["read"])).await;
    let (agent, file) = (world.bot_grant(&json!(["read"])).await, world.write("clock", "+0"));
    let server = world.spawn_server_with(with_clock(&world, ("FAKETIME_TIMESTAMP_FILE", file.to_str().unwrap()))).await;
    let (before, probe) = (world.dump().await, world.draft(Method::GET, "/health/ready").to(server.address));
    std::fs::rename(world.write("next", "+2d"), &file).unwrap();
    for _ in 0..3 {
        until(async || probe.send().await.text.contains("ahead of the database's")).await;
        // Cleanup has a round each second.
        tokio::time::sleep(std::time::Duration::from_millis(700)).await;
    }
    std::fs::rename(world.write("next", "+0"), &file).unwrap();
    until(async || probe.send().await.status == 200).await;
    assert_eq!(world.dump().await, before);
    assert!(world.is_active(agent.token()).await);
}

/// Promise 2: the record of a used signature would be the first to go.
#[tokio::test]
async fn one_wrong_reading_of_the_clock_deletes_nothing() {
    let world = World::with_rule(Database::Sqlite, &json!(["read"])).await;
    world.bot_grant(&json!(["read"])).await;
    let right_readings = Arc::new(AtomicIsize::new(-1));
    let left = right_readings.clone();
    let clock = Clock::new(move || {
        Clock::system().now() + time::Duration::days(if left.fetch_sub(1, Ordering::SeqCst) == 0 { 2 } else { 0 })
    });
    let config = Config::load(&world.folder().join("agnap.toml")).unwrap();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let server = Server::open(config, listener, clock).await.unwrap();
    let before = world.dump().await;
    for wrong in 0..10 {
        right_readings.store(wrong, Ordering::SeqCst);
        server.cleanup().run_once().await.unwrap();
        assert_eq!(world.dump().await, before, "reading {wrong}");
    }
}
