use serde_json::json;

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
            world.keep_house().await;
            for _ in 0..room {
                root().await.ok();
            }
            root().await.refused("too_many_attempts");
            world.advance(3601);
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn strangers_lock_out_no_known_client() {
    let registered = "\n[[client]]\nid = \"app\"\nkey = \"app.pub.jwk\"\n";
    let world = World::with_config(Database::Sqlite, &(config("") + registered)).await;
    let interact = json!({"interact": {"start": ["redirect"]}});
    let mut app = world.request(&world.key("app"), &commenting(), interact.clone()).await;
    let mut large = interact;
    large["padding"] = "x".repeat(60 << 10).into();
    let stranger = async || world.grant_request(&new_key(), &listing(), large.clone()).send().await;

    let refusal = super::until(async || Some(stranger().await).filter(|reply| reply.status != 200)).await;
    assert!(refusal.refused("too_many_attempts").contains("unknown keys"));
    assert!(world.bot_grant(&listing()).await.is_issued());
    large["access_token"] = json!({"access": listing()});
    app.send(app.continuation(&world, http::Method::PATCH).json(&large)).await.ok();
}
