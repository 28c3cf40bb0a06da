//! Promises 6, 7 and 8, on what a release stored: in place, and from its backups.

use std::path::{Path, PathBuf};

use agnap::proof::PrivateKey;
use agnap::protocol::audit::Verifier;
use http::Method;
use serde_json::{Value, json};
use tokio::process::Command;

use super::{authenticator_options, config, listing, payments};
use crate::support::{Chromium, Database, FormBrowser, Held, PASSWORD, World, new_key, on_both};

fn released(database: Database) -> PathBuf {
    let name = if database == Database::Sqlite { "sqlite" } else { "postgres" };
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats/1").join(name)
}

/// A server on a fixture's data, with what its clients hold.
pub struct Opened {
    world: World,
    held: Value,
}

async fn succeed(command: &mut Command) {
    let output = command.output().await.unwrap();
    assert!(output.status.success(), "{output:?}");
}

/// With the fixture's keys and data folder, at the time when it was recorded, and no server running.
async fn prepare(folder: &Path, database: Database) -> Opened {
    let mut world = World::stopped(database).await;
    let text = std::fs::read_to_string(folder.join("held.json")).unwrap();
    let recorded: Value = serde_json::from_str(&text).unwrap();
    for (name, jwk) in recorded["keys"].as_object().unwrap() {
        world.keep_key(name, PrivateKey::from_jwk(jwk).unwrap());
    }
    world.write_config(&config());
    world.advance(recorded["recorded_at"].as_i64().unwrap() + 5 - world.now().unix_timestamp());
    succeed(Command::new("cp").arg("-r").arg(folder.join("data")).arg(world.folder())).await;
    let held = serde_json::from_str(&text.replace(recorded["url"].as_str().unwrap(), &world.url)).unwrap();
    Opened { world, held }
}

async fn load(folder: &Path, database: Database) -> Opened {
    let opened = prepare(folder, database).await;
    if let Some(url) = opened.world.postgres_url() {
        succeed(Command::new("psql").args(["--set=ON_ERROR_STOP=1", url, "--file"]).arg(folder.join("dump.sql"))).await;
    }
    opened
}

pub async fn open_in_place(folder: &Path, database: Database) -> Opened {
    let opened = load(folder, database).await;
    opened.world.start().await.unwrap();
    opened
}

async fn restore(folder: &Path, database: Database, options: &[&str]) -> Opened {
    let opened = prepare(folder, database).await;
    let _ = std::fs::remove_file(opened.world.folder().join("data/agnap.sqlite"));
    let mut command = opened.world.agnap();
    succeed(command.args(["restore", "--config", "agnap.toml"]).arg(folder.join("backup.jsonl")).args(options)).await;
    opened.world.start().await.unwrap();
    opened
}

impl Opened {
    fn grant(&self, name: &str, key: &str) -> Held {
        Held { key: self.world.key(key), response: self.held["grants"][name].clone() }
    }

    fn call(&self, name: &str) -> Value {
        json!({"reservation": self.held["calls"][name]})
    }

    async fn get(&self, owner: &str, route: &str) -> Value {
        self.world.as_owner(owner, Method::GET, route, None).await.ok()
    }

    async fn assert_grants_are_kept(&self) {
        let world = &self.world;
        let live = [("bot", true), ("child", true), ("kept", true), ("payer", true), ("visitor", true)];
        for (name, is_live) in live.into_iter().chain(["revoked", "narrowed", "stopped"].map(|name| (name, false))) {
            assert_eq!(world.is_active(self.grant(name, "bot").token()).await, is_live, "{name}");
        }
        let mut ask = self.grant("ask", "bot");
        let run = json!({"threadId": ask.id(), "runId": "2", "messages": []});
        let token = format!("Bearer {}", self.held["front_end"].as_str().unwrap());
        let events = world.draft(Method::POST, "/owner/agui").json(&run).header("authorization", &token).send().await;
        assert!(events.text.contains("RUN_STARTED"), "{}", events.text);
        ask.approve_if_pending(world).await;
        assert!(world.is_active(ask.token()).await);

        let mut visitor = self.grant("visitor", "visitor");
        visitor.rotate(world).await.ok();
        let more =
            json!({"user": visitor.response["subject"]["sub_ids"][0]["id"], "interact": {"start": ["redirect"]}});
        world.request(&visitor.key, &json!([self.held["set"]]), more.clone()).await;
        world.grant_request(&new_key(), &json!(["read"]), more).send().await.refused("unknown_user");
    }

    pub async fn assert_spending_is_kept(&self) {
        let (world, docs) = (&self.world, || json!({"repository": "acme/docs"}));
        let fresh = world.bot_grant(&payments()).await;
        let pay = async |amount: &str| {
            world
                .reserve_with(fresh.token(), "payment.create", json!({"amount": amount}), json!({"effect": "write"}))
                .await
        };
        assert_eq!(pay("1").await["code"], "ceiling_reached");
        assert_eq!(pay("10.0").await["state"], "unknown");
        assert_eq!(self.get("alice", "/reservations").await["reservations"][0]["id"], self.held["calls"]["unknown"]);
        assert_eq!(world.settle(&self.call("running"), "released").await, "released");
        assert_eq!(pay("31").await["code"], "ceiling_reached");
        assert_eq!(world.settle(&self.call("unknown"), "released").await, "released");
        assert_eq!(pay("40").await["decision"], "allow");

        // The release of a call under the removed rule of `bob` gives nothing to the rule of `alice` with its name.
        assert_eq!(world.settle(&self.call("former"), "released").await, "released");
        let payer = world.request(&world.key("payer"), &listing(1), json!({})).await;
        assert_eq!(world.reserve(payer.token(), "issues.list", docs()).await["code"], "ceiling_reached");
    }

    async fn assert_directory_is_kept(&self) {
        let names = |list: &Value| {
            Vec::from_iter(list.as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap().to_owned()))
        };
        assert_eq!(names(&self.get("alice", "/rules").await["rules"]), ["bot", "helper", "payer"]);
        assert_eq!(self.get("bob", "/rules/stopped").await["suspended"], true);
        assert_eq!(names(&self.get("bob", "/admin/owners").await["owners"]), ["alice", "bob", "carol", "dave"]);
        assert_eq!(self.get("alice", "/threshold").await["owner"]["operations"], json!(["files.delete"]));
        assert!(self.world.dump().await.iter().all(|row| !row.contains("erin@example.com")));

        let enable = Some(json!({"disabled": false}));
        self.world.as_owner("bob", Method::PATCH, "/admin/owners/dave", enable).await.ok();
        let outcomes = FormBrowser::signed_in(&self.world, "dave").await.open("/owner/outcomes").await.reply.text;
        assert!(outcomes.contains(self.held["calls"]["sleeper"].as_str().unwrap()), "{outcomes}");
        assert!(outcomes.contains("List the issues"));
    }

    async fn assert_logs_are_kept(&self) {
        let keys = serde_json::from_value(self.world.draft(Method::GET, "/gnap/jwks").send().await.ok()).unwrap();
        let verify = |export: &str, earlier| {
            let mut verifier = Verifier::new(&keys, earlier);
            export.lines().for_each(|line| verifier.push(line).unwrap());
            verifier.finish().unwrap()
        };
        let earlier = verify(self.held["audit"].as_str().unwrap(), None);
        let route = format!("/grants/{}/audit", self.grant("bot", "bot").id());
        let now = verify(&self.world.as_owner("alice", Method::GET, &route, None).await.text, Some(earlier.clone()));
        assert!(now.entries > earlier.entries);
    }

    /// The README's main job.
    async fn assert_an_unknown_client_is_approved_and_revoked(&self) {
        let world = &self.world;
        let mut agent = world.request(&new_key(), &json!(["read"]), json!({"interact": {"start": ["redirect"]}})).await;
        let mut browser = FormBrowser::new(world);
        let sign_in = browser.open(agent.response["interact"]["redirect"].as_str().unwrap()).await;
        let consent = browser.submit(&sign_in, &[("username", "alice"), ("password", PASSWORD)]).await;
        browser.submit(&consent, &[("decision", "approve")]).await;
        agent.poll(world).await.ok();
        assert!(world.is_active(agent.token()).await);
        world.revoke(agent.id()).await;
        assert!(!world.is_active(agent.token()).await);
    }

    async fn assert_all_is_kept(&self) {
        self.world.clean_up().await;
        self.assert_grants_are_kept().await;
        self.assert_spending_is_kept().await;
        self.assert_directory_is_kept().await;
        self.assert_logs_are_kept().await;
        self.assert_an_unknown_client_is_approved_and_revoked().await;
    }
}

on_both! {
    async fn a_command_beside_the_server_upgrades_nothing(database) {
        let Opened { world, .. } = load(&released(database), database).await;
        let config = agnap::server::Config::load(&world.folder().join("agnap.toml")).unwrap();
        let backing_up = agnap::server::back_up(&config, &mut Vec::new()).await.err();
        for error in [backing_up, agnap::server::Operator::open(&config).await.err()] {
            assert!(error.unwrap().to_string().contains("earlier release"));
        }
    }

    async fn a_released_database_opens_whole(database) {
        let opened = open_in_place(&released(database), database).await;
        opened.world.restart().await;
        opened.assert_all_is_kept().await;
    }

    async fn a_released_backup_of_the_other_database_restores_whole(database) {
        let other = if database == Database::Sqlite { Database::Postgres } else { Database::Sqlite };
        restore(&released(other), database, &["--nothing-lost"]).await.assert_all_is_kept().await;
    }

    async fn a_released_backup_that_may_be_stale_ends_its_grants(database) {
        let opened = restore(&released(database), database, &[]).await;
        assert!(!opened.world.is_active(opened.grant("kept", "helper").token()).await);
        assert_eq!(opened.get("alice", "/rules/helper").await["suspended"], true);
        opened.assert_an_unknown_client_is_approved_and_revoked().await;
    }

    async fn a_row_that_a_release_left_unreadable_holds_up_no_upgrade(database) {
        let opened = load(&released(database), database).await;
        opened.world.sql(&format!("UPDATE reservations SET doc = '{{' WHERE id = 'tools/{}'", opened.held["calls"]["former"].as_str().unwrap())).await;
        opened.world.start().await.unwrap();
        opened.assert_grants_are_kept().await;
        assert_eq!(opened.world.sql("SELECT doc FROM reservations WHERE length(doc) = 1").await, ["{"]);
    }
}

#[cfg(feature = "passkeys")]
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Chromium and PostgreSQL; run tests/run"]
async fn a_released_passkey_signs_in() {
    for database in [Database::Sqlite, Database::Postgres] {
        let (Opened { world, held }, browser) =
            (open_in_place(&released(database), database).await, Chromium::start().await);
        browser.devtools("WebAuthn.enable", json!({})).await;
        let mut device = browser.devtools("WebAuthn.addVirtualAuthenticator", authenticator_options()).await;
        device["credential"] = held["passkey"].clone();
        browser.devtools("WebAuthn.addCredential", device).await;
        browser.open(&format!("{}/sign-in?next=/owner/sessions", world.url)).await;
        browser.click("[value=passkey]").await;
        browser.wait_for_text("Passkey, from").await;
    }
}

#[test]
fn released_migrations_are_as_they_were() {
    let applied = rusqlite::Connection::open_with_flags(
        format!("file:{}?immutable=1", released(Database::Sqlite).join("data/agnap.sqlite").display()),
        rusqlite::OpenFlags::SQLITE_OPEN_READ_ONLY | rusqlite::OpenFlags::SQLITE_OPEN_URI,
    );
    let sqlite: String =
        applied.unwrap().query_row("SELECT lower(hex(checksum)) FROM _sqlx_migrations", [], |row| row.get(0)).unwrap();
    let postgres = std::fs::read_to_string(released(Database::Postgres).join("dump.sql")).unwrap();
    for (database, stored) in [("sqlite", sqlite), ("postgres", postgres)] {
        let text = std::fs::read(format!("migrations/{database}/0001_initial.sql")).unwrap();
        let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA384, &text);
        assert!(
            stored.contains(&digest.as_ref().iter().map(|byte| format!("{byte:02x}")).collect::<String>()),
            "{database}"
        );
    }
}
