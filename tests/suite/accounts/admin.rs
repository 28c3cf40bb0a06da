//! What an administrator can do, and that nobody else can.

use agnap::client::Owner;
use agnap::protocol::{Editable, ErrorCode, NewOwner, OwnerChange, ResourceServerSettings};
use http::Method;
use serde_json::{Value, json};

use super::{add_key, as_admin, invite, is_signed_in, join, parties, post, set_disabled, try_password};
use crate::support::{Database, FormBrowser, PASSWORD, World, new_key, on_both};

fn server(world: &World, owners: Value) -> Value {
    json!({"key": world.key("notes").public(), "owners": owners, "rights": ["notes"]})
}

async fn listing(world: &World) -> [Value; 2] {
    [
        as_admin(world, Method::GET, "/owners", None).await.ok(),
        as_admin(world, Method::GET, "/resource-servers", None).await.ok(),
    ]
}

on_both! {
    async fn a_leavers_authority_ends_at_once_and_for_good(database) {
        let mut world = World::with_config(database, &parties()).await;
        let (read, write) = (json!(["read"]), json!(["write"]));
        let by_rule = world.bot_grant(&read).await;
        let child = by_rule.delegate(&world, &read).await;
        let by_hand = world.bot_grant(&write).await;
        let cookie = FormBrowser::signed_in(&world, "alice").await.cookie;

        set_disabled(&world, "alice", true).await;
        assert!(!world.is_active(child.token()).await);
        assert_eq!(try_password(&world, "alice", PASSWORD).await, 403);
        world.as_owner("alice", Method::GET, "/grants", None).await.refused("invalid_owner");
        world.restart().await;
        assert_eq!(try_password(&world, "alice", PASSWORD).await, 403);

        set_disabled(&world, "alice", false).await;
        for _ in 0..2 {
            for grant in [&by_rule, &child, &by_hand] {
                assert!(!world.is_active(grant.token()).await);
            }
            let mut old = FormBrowser::new(&world);
            old.cookie.clone_from(&cookie);
            assert!(!is_signed_in(&mut old).await);
            world.grant_request(&world.key("bot"), &read, json!({})).send().await.refused("invalid_interaction");
            assert_eq!(try_password(&world, "alice", PASSWORD).await, 200);
            world.restart().await;
        }

        world.reconfigure(&parties().replace("name = \"bot\"", "name = \"renewed\"")).await;
        assert!(world.is_active(world.request(&world.key("bot"), &read, json!({})).await.token()).await);
    }

    async fn only_an_administrator_reaches_an_admin_route(database) {
        let world = World::with_config(database, &parties()).await;
        invite(&world, json!({"name": "carol"})).await;
        as_admin(&world, Method::PUT, "/resource-servers/notes", Some(server(&world, json!(["bob"])))).await.ok();
        let (before, agent) = (listing(&world).await, world.bot_grant(&json!(["read"])).await);
        let calls = [
            (Method::GET, "/owners", None),
            (Method::POST, "/owners", Some(json!({"name": "eve", "admin": true}))),
            (Method::GET, "/owners/carol", None),
            (Method::PATCH, "/owners/carol", Some(json!({"admin": true}))),
            (Method::POST, "/owners/carol/recovery", None),
            (Method::DELETE, "/owners/carol", None),
            (Method::GET, "/resource-servers", None),
            (Method::GET, "/resource-servers/notes", None),
            (Method::PUT, "/resource-servers/notes", Some(server(&world, json!(["*"])))),
            (Method::PUT, "/resource-servers/notes/owners", Some(json!({"owners": ["*"]}))),
            (Method::DELETE, "/resource-servers/notes", None),
        ];
        let admin_cookie = FormBrowser::signed_in(&world, "bob").await.cookie.unwrap();
        for (method, route, body) in &calls {
            let draft = world.draft(method.clone(), &format!("/owner/api/admin{route}"));
            let draft = body.as_ref().map_or(draft.clone(), |body| draft.json(body));
            draft.clone().signed(&world.key("alice")).send().await.refused("request_denied");
            for outsider in [
                draft.clone().header("cookie", &admin_cookie),
                draft.clone().signed(&agent.key),
                draft.clone().token(agent.token()).signed(&agent.key),
                draft.clone().signed(&world.key("tools")),
                draft.clone().signed(&new_key()),
            ] {
                outsider.send().await.refused("invalid_owner");
            }
        }

        let key = json!(new_key().public()).to_string();
        let fields = [("name", "eve"), ("id", "other"), ("jwk", &key), ("owners", "*"), ("change", "disable")];
        for (mut browser, status) in [(FormBrowser::signed_in(&world, "alice").await, 403), (FormBrowser::new(&world), 303)] {
            for page in ["owners", "owners/carol", "servers", "servers/notes", "new-server"] {
                let route = format!("/owner/admin/{page}");
                assert_eq!(browser.fetch(&route, None).await.reply.status, status, "{route}");
                if page != "servers" {
                    assert_eq!(post(&mut browser, &route, &fields).await.reply.status, status, "{route}");
                }
            }
        }
        assert_eq!(listing(&world).await, before);
        for (method, route, body) in calls {
            as_admin(&world, method, route, body).await.ok();
        }
    }

    async fn the_last_administrator_stays(database) {
        let world = World::with_config(database, &parties()).await;
        let mut carol = join(&world, &invite(&world, json!({"name": "carol", "admin": true})).await).await;
        add_key(&world, &mut carol, "carol").await;
        for (method, route, body) in [
            (Method::PATCH, "/admin/owners/carol", Some(json!({"disabled": true}))),
            (Method::PATCH, "/admin/owners/carol", Some(json!({"admin": false}))),
            (Method::POST, "/admin/owners/carol/recovery", None),
            (Method::DELETE, "/admin/owners/carol", None),
        ] {
            world.as_owner("carol", method, route, body).await.refused("conflict");
        }
        let other_instance = world.add_instance().await;
        let disable = |by: &str, whom: &str| {
            let draft = world.draft(Method::PATCH, &format!("/owner/api/admin/owners/{whom}"));
            draft.json(&json!({"disabled": true})).signed(&world.key(by))
        };
        let (first, second) = (disable("bob", "carol"), disable("carol", "bob").to(other_instance));
        let (first, second) = tokio::join!(first.send(), second.send());
        assert!((first.status == 200) != (second.status == 200), "{first:?} {second:?}");
    }

    async fn an_invitation_works_once_and_a_recovery_replaces_every_credential(database) {
        let world = World::with_config(database, &parties()).await;
        let recover = async || as_admin(&world, Method::POST, "/owners/carol/recovery", None).await.ok()["link"].as_str().unwrap().to_owned();
        let status = async |link: &str| FormBrowser::new(&world).open(link).await.reply.status;
        let replaced = invite(&world, json!({"name": "carol"})).await;
        let expired = recover().await;
        assert_eq!((status(&replaced).await, status(&expired).await), (404, 200));
        world.advance(3 * 86_400);
        assert_eq!(status(&expired).await, 404);

        let link = recover().await;
        assert_eq!(post(&mut FormBrowser::new(&world), &link, &[("username", ""), ("password", "short")]).await.reply.status, 400);
        let mut carol = join(&world, &link).await;
        assert_eq!(status(&link).await, 404);
        add_key(&world, &mut carol, "carol").await;
        world.as_owner("carol", Method::GET, "/grants", None).await.ok();

        let link = recover().await;
        assert!(!is_signed_in(&mut carol).await);
        assert_eq!(try_password(&world, "carol", PASSWORD).await, 401);
        world.as_owner("carol", Method::GET, "/grants", None).await.refused("invalid_owner");
        as_admin(&world, Method::DELETE, "/owners/carol", None).await.ok();
        invite(&world, json!({"name": "carol"})).await;
        assert_eq!(status(&link).await, 404);
    }

    async fn resource_servers_are_managed_at_run_time(database) {
        let world = World::with_config(database, &parties()).await;
        let admin = Owner::new(world.url.parse().unwrap(), world.key("bob"));
        let settings: ResourceServerSettings = serde_json::from_value(server(&world, json!(["alice"]))).unwrap();
        assert_eq!(admin.put_resource_server("notes", &settings).await.unwrap().editable, Editable::All);
        world.restart().await;
        let grant = world.bot_grant(&json!(["notes"])).await;
        assert_eq!(world.introspect("notes", grant.token()).await["active"], true);

        admin.set_served_owners("notes", vec!["bob".into()]).await.unwrap();
        admin.set_served_owners("notes", vec!["alice".into()]).await.unwrap();
        assert_eq!(world.introspect("notes", grant.token()).await["active"], false);
        let typo = admin.set_served_owners("notes", vec!["alcie".into()]).await.unwrap_err();
        assert_eq!(typo.code(), Some(ErrorCode::InvalidRequest));
        admin.remove_resource_server("notes").await.unwrap();
        assert_eq!(admin.resource_servers().await.unwrap().resource_servers.len(), 2);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_files_entries_are_read_only_and_bad_input_changes_nothing() {
    let world = World::with_config(Database::Sqlite, &parties()).await;
    let (admin, before) = (Owner::new(world.url.parse().unwrap(), world.key("bob")), listing(&world).await);
    let mut settings: ResourceServerSettings = serde_json::from_value(server(&world, json!(["alice"]))).unwrap();
    for error in [
        admin.change_owner("alice", &OwnerChange { admin: Some(true), ..Default::default() }).await.err(),
        admin.recover_owner("alice").await.err(),
        admin.remove_owner("alice").await.err(),
        admin.invite_owner(&NewOwner { name: "alice".into(), ..Default::default() }).await.err(),
        admin.put_resource_server("tools", &settings).await.err(),
        admin.set_served_owners("tools", vec![]).await.err(),
        admin.remove_resource_server("tools").await.err(),
    ] {
        assert_eq!(error.unwrap().code(), Some(ErrorCode::Conflict));
    }
    for (name, email) in
        [("..", None), ("group:x", None), ("a b", None), ("carol", Some("c@example.com\r\nBcc: e@example.com"))]
    {
        let new = NewOwner { name: name.into(), email: email.map(Into::into), admin: false };
        assert_eq!(admin.invite_owner(&new).await.unwrap_err().code(), Some(ErrorCode::InvalidRequest), "{name}");
    }
    settings.key = world.key("bot").public().clone();
    assert!(admin.put_resource_server("notes", &settings).await.unwrap_err().to_string().contains("same key"));
    assert_eq!(listing(&world).await, before);
}
