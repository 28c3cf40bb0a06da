//! Promise 10: changes to owners, accounts, rules and resource servers enter an audit chain.

use http::Method;
use serde_json::json;

use super::{add_key, as_admin, invite, join, parties, post, set_disabled};
use crate::support::{World, new_key, on_both};

on_both! {
    async fn each_change_is_logged_with_who_made_it(database) {
        let world = World::with_config(database, &parties()).await;
        super::try_password(&world, "alice", "wrong, but it waits for the file's passwords").await;
        let at_start = world.verified_log("bob", "/admin/changes").await;
        assert!(at_start.iter().all(|entry| entry["actor"] == "operator" && entry["event"] == "change"));
        assert_eq!(at_start.iter().filter(|entry| entry["detail"]["what"] == "resource_server_added").count(), 2);
        world.restart().await;

        let mut carol = join(&world, &invite(&world, json!({"name": "carol", "email": "c@example.com"})).await).await;
        add_key(&world, &mut carol, "carol").await;
        post(&mut carol, "/owner/account/password", &[("new_password", "another long password")]).await;
        let server = json!({"key": new_key().public(), "owners": ["carol"], "rights": ["mail"]});
        as_admin(&world, Method::PUT, "/resource-servers/mail", Some(server)).await.ok();
        world.add_rule("carol", "mailer", "mailer", &json!(["mail"])).await.ok();
        for change in [json!({"otherwise": "deny"}), json!({"otherwise": "deny"}), json!({"suspended": true})] {
            world.as_owner("carol", Method::PATCH, "/rules/mailer", Some(change)).await.ok();
        }
        world.as_owner("carol", Method::GET, "/admin/changes", None).await.refused("request_denied");
        set_disabled(&world, "carol", true).await;
        as_admin(&world, Method::DELETE, "/owners/carol", None).await.ok();

        let log = world.verified_log("bob", "/admin/changes").await;
        let told = log[at_start.len()..].iter().map(|it| format!("{} {}", it["actor"], it["detail"]["what"]).replace('"', ""));
        assert_eq!(Vec::from_iter(told), [
            "owner:bob owner_added", "owner:carol password_set", "owner:carol owner_changed", "owner:carol password_set",
            "owner:bob resource_server_added", "owner:carol rule_added", "owner:carol rule_changed",
            "owner:carol rule_suspended", "owner:bob rule_removed", "owner:bob owner_changed", "owner:bob owner_removed",
            "owner:bob resource_server_changed",
        ]);
        assert!(!json!(log).to_string().contains("c@example.com"));
    }

    async fn a_change_whose_entry_cannot_be_stored_is_not_made(database) {
        let world = World::with_config(database, &parties()).await;
        world.fail_writes("audit", "NEW.line LIKE '%rule_added%'").await;
        assert_eq!(world.add_rule("alice", "second", "second", &json!(["read"])).await.status, 503);
        world.as_owner("alice", Method::GET, "/rules/second", None).await.refused("not_found");
    }
}
