//! Standing rules and the stop, by API and from a shell.

use super::*;
use crate::support::on_both;

on_both! {
    async fn a_rule_is_made_edited_suspended_and_removed(database) {
        let (world, key) = (world(database, "").await, new_key());
        let new = json!({"name": "reader", "key": key.public(), "access": listing(Some(3))});
        let made = send(&world, Method::POST, "/rules", new.clone()).await.ok();
        let first = world.request(&key, &listing(None), json!({})).await;
        assert!(allows(&world, &first, "issues.list", docs()).await);

        for (member, value, code) in [
            ("key", json!(world.key("tools").public()), "conflict"),
            ("key", new_key().to_jwk(), "invalid_request"),
            ("name", json!(".."), "invalid_request"),
            ("access", json!(["photo-api"]), "invalid_request"),
        ] {
            let mut bobs = json!({"name": "other", "key": new_key().public(), "access": ["read"]});
            bobs[member] = value;
            world.as_owner("bob", Method::POST, "/rules", Some(bobs)).await.refused(code);
        }
        send(&world, Method::POST, "/rules", new.clone()).await.refused("conflict");

        let change = json!({"revision": made["revision"], "access": listing(Some(1))});
        assert_eq!(send(&world, Method::PATCH, "/rules/reader", change.clone()).await.ok()["usage"][0]["used"], "1");
        send(&world, Method::PATCH, "/rules/reader", change).await.refused("conflict");
        assert!(!allows(&world, &first, "issues.list", docs()).await);

        send(&world, Method::PATCH, "/rules/reader", json!({"suspended": true})).await.ok();
        assert!(!world.request(&key, &listing(None), json!({})).await.is_issued() && world.is_active(first.token()).await);
        send(&world, Method::PATCH, "/rules/reader", json!({"suspended": false})).await.ok();
        world.restart().await;
        assert!(world.request(&key, &listing(None), json!({})).await.is_issued());

        send(&world, Method::DELETE, "/rules/reader", Value::Null).await.ok();
        assert_eq!(send(&world, Method::POST, "/rules", new).await.ok()["usage"][0]["used"], "0");
        assert!(!world.is_active(first.token()).await);
    }

    async fn a_stop_ends_all_of_one_owner_on_every_instance_and_outlasts_a_restart(database) {
        let world = world(database, &World::rule(&listing(None))).await;
        let (other, bobs_key) = (world.add_instance().await, new_key());
        let bobs_rule = json!({"name": "bobs", "key": bobs_key.public(), "access": ["read"]});
        world.as_owner("bob", Method::POST, "/rules", Some(bobs_rule)).await.ok();
        let bobs = world.request(&bobs_key, &json!(["read"]), json!({})).await;
        let root = world.bot_grant(&listing(None)).await;
        let (helper, waiting) = (root.delegate(&world, &listing(None)).await, root.ask(&world, &errand()).await);
        let mut unclaimed = unknown_client(&world, "Later", &listing(None)).await;
        let elsewhere = || world.as_server("tools", "introspect", json!({"access_token": helper.token()})).to(other);
        assert_eq!(elsewhere().send().await.ok()["active"], true);

        assert_eq!(send(&world, Method::POST, "/stop", Value::Null).await.ok(), json!({"suspended_rules": ["bot"]}));
        assert_eq!(elsewhere().send().await.ok()["active"], false);
        assert_eq!(world.view(waiting.id()).await["state"], "revoked");
        world.restart().await;
        assert!(!allows(&world, &root, "issues.list", docs()).await && world.is_active(bobs.token()).await);
        assert!(!world.request(&world.key("bot"), &listing(None), json!({})).await.is_issued());

        send(&world, Method::PATCH, "/rules/bot", json!({"otherwise": "deny"})).await.refused("conflict");
        send(&world, Method::DELETE, "/rules/bot", Value::Null).await.refused("conflict");
        send(&world, Method::PATCH, "/rules/bot", json!({"suspended": false})).await.ok();
        let fresh = world.request(&world.key("bot"), &listing(None), json!({})).await;
        approve_by_link(&world, &mut FormBrowser::signed_in(&world, "alice").await, &mut unclaimed).await;
        world.clean_up().await;
        assert!(world.is_active(fresh.token()).await && world.is_active(unclaimed.token()).await);
        assert!(!world.is_active(root.token()).await);
        assert_eq!(get(&world, "/grants?state=revoked").await["grants"].as_array().unwrap().len(), 3);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_shell_does_what_the_pages_do() {
    let world = world(Database::Sqlite, "").await;
    let (key, _) = (world.key("bot"), world.write("list.json", &listing(Some(2)).to_string()));
    let owner = |line: &str| {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_agnap"));
        command.args(["owner", "--key", "alice.jwk", "--server", &world.url]).args(line.split(' '));
        let output = tokio::task::block_in_place(|| command.current_dir(world.folder()).output().unwrap());
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    owner("rule add bot --client bot.pub.jwk --access list.json");
    let bot = world.request(&key, &listing(None), json!({})).await;
    assert!(allows(&world, &bot, "issues.list", docs()).await);
    assert!(owner("rule edit bot --delegation none").contains("1 of 2 used"));

    let ask = ask_for(&world, &bot, "files.write", json!({"path": "/srv/a.md"})).await;
    assert!(owner(&format!("approve {} --scope always --lifetime 600", ask.id())).contains("under “/srv”"));
    assert!(owner("rule show bot").contains("files.write") && !owner("list --tasks").contains(ask.id()));
    assert!(owner(&format!("timeline {}", bot.id())).contains("denial: insufficient_access  files.write"));
    assert!(owner("stop").contains("rule resume bot") && owner("rule list").contains("suspended"));
    assert!(owner("rule resume bot").contains("active") && owner("rule suspend bot").contains("suspended"));
    owner("rule remove bot");
    assert_eq!(owner("rule list"), "No standing rules.\n");
}
