//! Promise 1: a row that cannot be read whole denies what depends on it, stays as it is, and harms nothing else.

use http::Method;
use serde_json::{Value, json};

use crate::gateway::rig::until;
use crate::support::{Database, Held, World, on_both, operation};

fn access() -> Value {
    json!([operation("issues.list", json!({"page": {"wildcard": true, "optional": true}}), Some(100))])
}

/// With a grant of `alice` and one of `bob`.
async fn world(database: Database) -> (World, Held, Held) {
    let world = World::with_rule(database, &access()).await;
    world.add_rule("bob", "other", "other", &access()).await.ok();
    let (alices, bobs) =
        (world.bot_grant(&access()).await, world.request(&world.key("other"), &access(), json!({})).await);
    (world, alices, bobs)
}

/// Sets a row's document to an SQL expression, and gives the result.
async fn rewrite(world: &World, table: &str, id: &str, doc: &str) -> Vec<String> {
    let rewritten =
        world.sql(&format!("UPDATE {table} SET doc = {doc}, stamp = stamp / 2 WHERE id = '{id}' RETURNING doc")).await;
    assert_eq!(rewritten.len(), 1, "{table} has no {id}");
    rewritten
}

async fn status_of_call(world: &World, held: &Held) -> u16 {
    world.as_server("tools", "reserve", World::reservation(held.token(), "issues.list", json!({}))).send().await.status
}

on_both! {
    async fn an_unreadable_reservation_holds_up_no_other(database) {
        let (world, alices, bobs) = world(database).await;
        let damaged = world.reserve(alices.token(), "issues.list", json!({"page": 1})).await;
        let overdue = world.reserve(bobs.token(), "issues.list", json!({"page": 2})).await;
        rewrite(&world, "reservations", &format!("tools/{}", damaged["reservation"].as_str().unwrap()), "'{'").await;
        world.advance(200);
        let later = world.reserve(bobs.token(), "issues.list", json!({})).await;
        assert_eq!(later["decision"], "allow");
        world.clean_up().await;
        let unknown = world.as_owner("bob", Method::GET, "/reservations", None).await.ok();
        assert_eq!(unknown["reservations"][0]["id"], overdue["reservation"]);

        let release = |call: &Value| json!({"reservation": call["reservation"], "outcome": "released"});
        let settled = world.as_server("tools", "settle", json!({"settlements": [release(&damaged), release(&later)]})).send().await.ok();
        assert_eq!([&settled["settlements"][0]["state"], &settled["settlements"][1]["state"]], ["unknown", "released"]);
        assert_eq!(world.introspect("tools", alices.token()).await["remaining"][0]["used"], "1");

        world.settle(&overdue, "used").await;
        for _ in 0..2 {
            world.advance(31 * 86_400);
            world.clean_up().await;
        }
        assert_eq!(world.sql("SELECT doc FROM reservations UNION ALL SELECT id FROM grants").await, ["{"]);
    }

    async fn a_record_with_a_member_of_a_later_release_is_not_written(database) {
        let (world, alices, bobs) = world(database).await;
        let id = alices.id();
        for (table, id) in [("grants", id), ("tallies", id), ("registry", "rule/alice/bot"), ("registry", "owner/alice")] {
            let later = rewrite(&world, table, id, r#"'{"later":1,' || substr(doc, 2)"#).await;
            assert_eq!((status_of_call(&world, &alices).await, status_of_call(&world, &bobs).await), (503, 200), "{id}");
            let revocation = world.as_owner("alice", Method::DELETE, &format!("/grants/{}", alices.id()), None).await;
            // An owner whose record is unreadable is not found by their key.
            assert_eq!(revocation.status, if id == "owner/alice" { 401 } else { 503 }, "{id}");
            world.restart().await;
            world.clean_up().await;
            assert_eq!(world.sql(&format!("SELECT doc FROM {table} WHERE id = '{id}'")).await, later);
            rewrite(&world, table, id, "'{' || substr(doc, 12)").await;
            assert_eq!(status_of_call(&world, &alices).await, 200, "{id}");
        }
    }

    async fn an_owner_lists_stops_and_removes_around_unreadable_records(database) {
        let (world, _, bobs) = world(database).await;
        world.add_rule("bob", "sound", "sound", &access()).await.ok();
        let sound = world.request(&world.key("sound"), &access(), json!({})).await;
        rewrite(&world, "grants", bobs.id(), "''").await;
        rewrite(&world, "registry", "rule/bob/other", "'[]'").await;
        let bob = async |method, route| world.as_owner("bob", method, route, None).await.ok();
        assert_eq!(bob(Method::GET, "/grants").await["grants"][0]["id"], sound.id());
        assert_eq!(bob(Method::GET, "/rules").await["rules"][0]["name"], "sound");
        assert_eq!(bob(Method::POST, "/stop").await["suspended_rules"], json!(["other", "sound"]));
        assert!(!world.is_active(sound.token()).await);
        bob(Method::DELETE, "/rules/other").await;
        world.add_rule("bob", "other", "other", &access()).await.ok();
        world.clean_up().await;
    }

    async fn a_stored_right_is_not_held_to_the_limits_on_input(database) {
        let access = json!([operation("issues.list", json!({"name": {"regex": "a|short"}}), None)]);
        let world = World::with_rule(database, &json!(["read"])).await;
        let agent = world.bot_grant(&access).await;
        let long = "b".repeat(agnap::authority::limits::MAX_PATTERN_LENGTH);
        rewrite(&world, "grants", agent.id(), &format!("replace(doc, 'short', '{long}')")).await;
        assert_eq!(world.reserve(agent.token(), "issues.list", json!({"name": "a"})).await["decision"], "allow");
    }

    async fn a_running_instance_stops_when_a_newer_release_upgrades_the_database(database) {
        let (world, alices, _) = world(database).await;
        world.sql("INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time) \
                   SELECT 9999, description, success, checksum, execution_time FROM _sqlx_migrations LIMIT 1").await;
        let before = world.dump().await;
        let reply = world.as_server("tools", "reserve", World::reservation(alices.token(), "issues.list", json!({}))).send().await;
        assert!(reply.status == 503 && reply.text.contains("newer release"), "{}", reply.text);
        until(async || world.draft(Method::GET, "/health/ready").send().await.status == 503).await;
        world.advance(40 * 86_400);
        world.stop().await;
        assert_eq!(world.dump().await, before);
    }
}
