use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use agnap::protocol::Timestamp;
use agnap::server::{Clock, Config, Server};
use http::Method;
use serde_json::json;
use tokio::net::TcpListener;

use super::{commenting, config, listing};
use crate::support::{Database, World, new_key, on_both};

on_both! {
    async fn undecided_requests_are_bounded_for_a_task_and_a_rule(database) {
        let world = World::with_config(database, &config("undecided_per_task = 2\nundecided_per_rule = 3")).await;
        let (task, wanted) = (world.bot_grant(&listing()).await, commenting());
        let ask = async || world.grant_request(&task.key, &wanted, json!({"ask": {"grant_ref": task.id()}})).send().await;
        let root = async || world.grant_request(&task.key, &wanted, json!({})).send().await;

        let (first, mut second) = (task.ask(&world, &wanted).await, task.ask(&world, &wanted).await);
        let refusal = ask().await;
        assert!(refusal.refused("too_many_attempts").contains("this task has 2 requests"));
        assert_eq!((refusal.status, refusal.header("retry-after")), (429, Some("1")));
        let mut third = world.request(&task.key, &wanted, json!({})).await;
        assert!(root().await.refused("too_many_attempts").contains("standing rule has 3 requests"));
        task.clone().modify(&world, &wanted).await.refused("too_many_attempts");

        // What needs no owner goes on, and so does a change to a request that already waits.
        assert!(world.request(&task.key, &listing(), json!({})).await.is_issued());
        third.modify(&world, &wanted).await.ok();

        // An answer, a cancellation, a revocation above and the passing of time each make room.
        world.approve(first.id()).await;
        ask().await.ok();
        second.cancel(&world).await.ok();
        ask().await.ok();
        ask().await.refused("too_many_attempts");
        world.revoke(task.id()).await;
        for room in [2, 3] {
            world.clean_up().await;
            for _ in 0..room {
                root().await.ok();
            }
            root().await.refused("too_many_attempts");
            world.advance(3601);
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn unknown_clients_lock_out_no_known_client() {
    let registered = "\n[[client]]\nid = \"app\"\nkey = \"app.pub.jwk\"\n";
    let world = World::with_config(Database::Sqlite, &(config("") + registered)).await;
    let interact = json!({"interact": {"start": ["redirect"]}});
    let mut app = world.request(&world.key("app"), &commenting(), interact.clone()).await;
    let mut large = interact;
    large["padding"] = "x".repeat(60 << 10).into();
    let unknown_client = async || world.grant_request(&new_key(), &listing(), large.clone()).send().await;

    let refusal = super::until(async || Some(unknown_client().await).filter(|reply| reply.status != 200)).await;
    assert!(refusal.refused("too_many_attempts").contains("unknown keys"));
    assert!(world.bot_grant(&listing()).await.is_issued());
    large["access_token"] = json!({"access": listing()});
    app.send(app.continuation(&world, Method::PATCH).json(&large)).await.ok();
}

/// On a clock that stands still, so that the bucket does not fill again meanwhile.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_polls_of_unknown_keys_are_rate_limited() {
    let (mut world, listener) =
        (World::stopped(Database::Sqlite).await, TcpListener::bind("127.0.0.1:0").await.unwrap());
    world.address = listener.local_addr().unwrap();
    let settings = Config::load(&world.write_config(&config("clock_skew_seconds = 3600"))).unwrap();
    let millis = Arc::new(AtomicI64::new(Timestamp::from(world.now()).millis()));
    let shown = millis.clone();
    let clock = Clock::new(move || Timestamp::from_millis(shown.load(Ordering::SeqCst)));
    tokio::spawn(Server::open(settings, listener, clock).await.unwrap().run(std::future::pending()));

    let interact = json!({"interact": {"start": ["redirect"]}});
    let mut unknown_client = world.request(&new_key(), &listing(), interact.clone()).await;
    // A poll counts before its signature is checked.
    let unsigned = unknown_client.continuation(&world, Method::POST);
    for _ in 0..3000 {
        unsigned.send().await.refused("invalid_client");
    }
    for reply in [unknown_client.poll(&world).await, unknown_client.cancel(&world).await] {
        assert!(reply.refused("too_many_attempts").contains("polls by unknown keys from your address"));
        assert!(reply.status == 429 && reply.header("retry-after").is_some());
    }

    world.request(&new_key(), &listing(), interact).await;
    assert_eq!(world.bot_grant(&listing()).await.cancel(&world).await.status, 204);
    millis.fetch_add(5, Ordering::SeqCst);
    unsigned.send().await.refused("invalid_client");
    unsigned.send().await.refused("too_many_attempts");
}
