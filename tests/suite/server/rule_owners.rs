//! Promise 6: a rule's name and counters are its owner's, and naming a key in a rule does not make it one's own.

use http::Method;
use serde_json::{Value, json};

use super::{link, read};
use crate::support::{FormBrowser, Held, World, on_both, operation};

async fn request(world: &World, access: &Value) -> Held {
    world.request(&world.key("agent"), access, json!({"interact": {"start": ["redirect"]}})).await
}

async fn approve_by_link(world: &World, owner: &str, agent: &mut Held) {
    let mut browser = FormBrowser::signed_in(world, owner).await;
    let consent = browser.open(link(agent)).await;
    browser.submit(&consent, &[("decision", "approve")]).await;
    agent.poll(world).await.ok();
}

async fn owner_of(world: &World, agent: &Held) -> Value {
    world.introspect("tools", agent.token()).await["sub"].take()
}

async fn is_contested(world: &World, owner: &str) -> bool {
    world.as_owner(owner, Method::GET, "/rules/mine", None).await.ok()["contested"] == true
}

on_both! {
    async fn a_release_refills_no_other_rule_of_the_same_name(database) {
        let (world, once) = (World::new(database).await, json!([operation("issues.list", json!({}), Some(1))]));
        let call = async |key: &str| {
            let agent = world.request(&world.key(key), &once, json!({})).await;
            world.reserve(agent.token(), "issues.list", json!({})).await
        };
        for (owner, key) in [("bob", "first"), ("alice", "second")] {
            world.add_rule(owner, "mine", key, &once).await.ok();
        }
        let (bobs, alices) = (call("first").await, call("second").await);
        assert_eq!([&bobs["decision"], &alices["decision"]], ["allow", "allow"]);
        world.as_owner("bob", Method::DELETE, "/rules/mine", None).await.ok();
        world.add_rule("bob", "mine", "third", &once).await.ok();
        assert_eq!(call("third").await["decision"], "allow");

        assert_eq!(world.settle(&bobs, "released").await, "released");
        for key in ["second", "third"] {
            assert_eq!(call(key).await["code"], "ceiling_reached", "{key}");
        }
        assert_eq!(world.sql("SELECT id FROM tallies WHERE id LIKE 'rule:%'").await.len(), 2);
    }

    async fn a_rule_that_was_away_during_the_upgrade_returns_with_what_it_spent(database) {
        let once = json!([crate::support::operation("issues.list", json!({}), Some(1))]);
        let mut world = World::with_rule(database, &once).await;
        let call = async |world: &World| world.reserve(world.bot_grant(&once).await.token(), "issues.list", json!({})).await;
        assert_eq!(call(&world).await["decision"], "allow");
        world.reconfigure(World::PARTIES).await;
        assert_eq!(world.sql("UPDATE tallies SET id = 'rule:bot' WHERE id LIKE 'rule:%' RETURNING id").await, ["rule:bot"]);
        world.reconfigure(&format!("{}{}", World::PARTIES, World::rule(&once))).await;
        assert_eq!(call(&world).await["code"], "ceiling_reached");
    }

    async fn of_two_rules_for_a_new_key_the_agents_link_chooses(database) {
        let world = World::with_config(database, &World::parties_with_passwords()).await;
        for owner in ["bob", "alice"] {
            world.add_rule(owner, "mine", "agent", &read()).await.ok();
        }
        assert!(is_contested(&world, "alice").await && is_contested(&world, "bob").await);
        let mut agent = request(&world, &read()).await;
        assert!(!agent.is_issued());
        approve_by_link(&world, "alice", &mut agent).await;
        assert_eq!(owner_of(&world, &request(&world, &read()).await).await, "alice");
        assert!(!is_contested(&world, "alice").await && is_contested(&world, "bob").await);
    }

    async fn a_key_that_met_its_owner_cannot_be_claimed(database) {
        let world = World::with_config(database, &World::parties_with_passwords()).await;
        approve_by_link(&world, "alice", &mut request(&world, &read()).await).await;
        assert!(world.add_rule("bob", "mine", "agent", &read()).await.refused("conflict").contains("another owner's agent"));
        world.add_rule("alice", "mine", "agent", &read()).await.ok();
        assert_eq!(owner_of(&world, &request(&world, &read()).await).await, "alice");
    }

    async fn a_later_rule_takes_a_key_only_with_the_agents_link(database) {
        let world = World::with_config(database, &World::parties_with_passwords()).await;
        world.add_rule("bob", "mine", "agent", &read()).await.ok();
        let mut waiting = request(&world, &json!(["read", "write"])).await;
        let refusal = FormBrowser::signed_in(&world, "alice").await.open(link(&waiting)).await.reply;
        assert!(refusal.status == 404 && refusal.text.contains("add a standing rule"), "{}", refusal.text);

        world.add_rule("alice", "mine", "agent", &read()).await.ok();
        assert_eq!(owner_of(&world, &request(&world, &read()).await).await, "bob");
        approve_by_link(&world, "alice", &mut waiting).await;
        let token = world.introspect("tools", waiting.token()).await;
        assert_eq!((&token["sub"], &token["access"]), (&json!("alice"), &json!(["read", "write"])));
        assert_eq!(owner_of(&world, &request(&world, &read()).await).await, "alice");
        let next = request(&world, &json!(["write"])).await;
        assert_eq!(FormBrowser::signed_in(&world, "bob").await.open(link(&next)).await.reply.status, 404);
    }

    async fn the_operators_rule_comes_before_an_earlier_claim(database) {
        let mut world = World::new(database).await;
        world.add_rule("bob", "mine", "bot", &read()).await.ok();
        world.reconfigure(&format!("{}{}", World::PARTIES, World::rule(&read()))).await;
        assert_eq!(owner_of(&world, &world.bot_grant(&read()).await).await, "alice");
    }

    async fn an_edit_of_a_rule_rewrites_nothing_of_other_owners(database) {
        let world = World::with_rule(database, &read()).await;
        let alices = world.bot_grant(&read()).await;
        let stamps = async || {
            let rows = format!("SELECT id || stamp FROM registry WHERE id = 'directory' OR id LIKE '%/alice%' \
                                UNION ALL SELECT id || stamp FROM grants WHERE id = '{}' ORDER BY 1", alices.id());
            world.sql(&rows).await
        };
        let before = stamps().await;
        world.add_rule("bob", "mine", "agent", &json!(["read", "write"])).await.ok();
        world.as_owner("bob", Method::PATCH, "/rules/mine", Some(json!({"access": ["read"]}))).await.ok();
        world.as_owner("bob", Method::POST, "/stop", None).await.ok();
        world.clean_up().await;
        assert_eq!(before.len(), 4);
        assert_eq!(stamps().await, before);
    }
}
