//! Records a fixture with a release's own binary:
//!
//! ```sh
//! AGNAP_RECORD_WITH=path/to/agnap AGNAP_RECORD_TO=tests/formats/N tests/run formats::record
//! ```

use std::path::Path;
use std::process::Stdio;

use http::Method;
use serde_json::{Map, Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use super::open::open_in_place;
use super::{KEYS, authenticator_options, config, listing, payments};
use crate::support::{Chromium, Database, FormBrowser, Held, PASSWORD, World};

async fn call(world: &World, owner: &str, method: Method, route: &str, body: Value) -> Value {
    world.as_owner(owner, method, route, Some(body).filter(|body| !body.is_null())).await.ok()
}

async fn add_rule(world: &World, owner: &str, name: &str, key: &str, access: Value) {
    let rule = json!({"name": name, "key": world.key(key).public(), "access": access, "requests_per_minute": 1000});
    call(world, owner, Method::POST, "/rules", rule).await;
}

async fn spend(world: &World, held: &Held, operation: &str, arguments: Value, outcome: &str) -> Value {
    let decision = world.reserve(held.token(), operation, arguments).await;
    assert_eq!(world.settle(&decision, outcome).await, outcome, "{decision}");
    decision["reservation"].clone()
}

async fn join<'a>(world: &'a World, name: &str) -> FormBrowser<'a> {
    let new = json!({"name": name, "email": format!("{name}@example.com")});
    let invitation = call(world, "bob", Method::POST, "/admin/owners", new).await;
    let mut browser = FormBrowser::new(world);
    let page = browser.open(invitation["link"].as_str().unwrap()).await;
    browser.submit(&page, &[("username", ""), ("password", PASSWORD)]).await;
    browser
}

/// A grant that the browser's owner approves through its link, and that tells the client who they are.
async fn approved_by_link(world: &World, browser: &mut FormBrowser<'_>, key: &str) -> Held {
    let more = json!({"interact": {"start": ["redirect"]}, "subject": {"sub_id_formats": ["opaque", "email"]}});
    let mut held = world.request(&world.key(key), &listing(2), more).await;
    let consent = browser.open(held.response["interact"]["redirect"].as_str().unwrap()).await;
    browser.submit(&consent, &[("decision", "approve")]).await;
    held.poll(world).await.ok();
    held
}

/// Gives the private half of the passkey that `carol` adds.
async fn add_passkey(world: &World) -> Value {
    join(world, "carol").await;
    let browser = Chromium::signed_in(world, "carol").await;
    browser.devtools("WebAuthn.enable", json!({})).await;
    let device = browser.devtools("WebAuthn.addVirtualAuthenticator", authenticator_options()).await;
    browser.open(&format!("{}/owner/account", world.url)).await;
    browser.fill("#label", "Laptop").await;
    browser.click("#add-passkey").await;
    browser.wait_for_text("Your passkey is added").await;
    browser.devtools("WebAuthn.getCredentials", device).await["credentials"][0].take()
}

/// Uses the server, and gives what its owners and clients are left with.
async fn use_server(world: &World) -> Value {
    let (pay, docs) = (|amount: &str| json!({"amount": amount}), || json!({"repository": "acme/docs"}));
    let mut grants = Map::new();
    let mut keep = |name: &str, held: &Held| drop(grants.insert(name.to_owned(), held.response.clone()));

    let bot = world.bot_grant(&payments()).await;
    let child = bot.delegate(world, &payments()).await;
    spend(world, &child, "payment.create", pay("60.00"), "used").await;
    let unknown = spend(world, &bot, "payment.create", pay("10.00"), "unknown").await;
    let running = world.reserve(bot.token(), "payment.create", pay("5.00")).await["reservation"].take();
    assert_eq!(world.reserve(bot.token(), "payment.create", pay("1")).await["code"], "ceiling_reached");
    let ask = bot.ask(world, &listing(1)).await;
    let revoked = world.bot_grant(&payments()).await;
    world.revoke(revoked.id()).await;

    // A rule that took something away and gave it back.
    add_rule(world, "alice", "helper", "helper", json!(["read", "write"])).await;
    let narrowed = world.request(&world.key("helper"), &json!(["write"]), json!({})).await;
    let kept = world.request(&world.key("helper"), &json!(["read"]), json!({})).await;
    for access in [json!(["read"]), json!(["read", "write"])] {
        call(world, "alice", Method::PATCH, "/rules/helper", json!({"access": access})).await;
    }

    // One name, first of a rule of `bob` with a call in doubt, and then of a spent rule of `alice`.
    add_rule(world, "bob", "payer", "former", listing(1)).await;
    let former = world.request(&world.key("former"), &listing(1), json!({})).await;
    let former_call = spend(world, &former, "issues.list", docs(), "unknown").await;
    call(world, "bob", Method::DELETE, "/rules/payer", Value::Null).await;
    add_rule(world, "alice", "payer", "payer", listing(1)).await;
    let payer = world.request(&world.key("payer"), &listing(1), json!({})).await;
    spend(world, &payer, "issues.list", docs(), "used").await;

    add_rule(world, "bob", "stopped", "former", json!(["read"])).await;
    let stopped = world.request(&world.key("former"), &json!(["read"]), json!({})).await;
    call(world, "bob", Method::POST, "/stop", Value::Null).await;

    let visitor = approved_by_link(world, &mut FormBrowser::signed_in(world, "alice").await, "visitor").await;
    let sleeper = approved_by_link(world, &mut join(world, "dave").await, "sleeper").await;
    let sleepers_call = spend(world, &sleeper, "issues.list", docs(), "unknown").await;
    call(world, "bob", Method::PATCH, "/admin/owners/dave", json!({"disabled": true})).await;
    approved_by_link(world, &mut join(world, "erin").await, "sleeper").await;
    call(world, "bob", Method::DELETE, "/admin/owners/erin", Value::Null).await;

    let operations = json!([{"name": "issues.list", "title": "List the issues", "read_only": true}]);
    world.as_server("tools", "operations", json!({"operations": operations})).send().await.ok();
    let set = world.as_server("photos", "register", json!({"access": ["photo-api"]})).send().await.ok();
    call(world, "alice", Method::PUT, "/threshold", json!({"operations": ["files.delete"]})).await;
    let front_end = call(world, "alice", Method::POST, "/front-ends", json!({"name": "desk"})).await;
    let run = json!({"threadId": ask.id(), "runId": "1", "messages": []});
    world.draft(Method::POST, "/owner/agui").json(&run).signed(&world.key("alice")).send().await.ok();

    let all = [
        ("bot", &bot),
        ("child", &child),
        ("ask", &ask),
        ("revoked", &revoked),
        ("narrowed", &narrowed),
        ("kept", &kept),
        ("payer", &payer),
        ("stopped", &stopped),
        ("visitor", &visitor),
    ];
    all.into_iter().for_each(|(name, held)| keep(name, held));
    json!({
        "grants": grants,
        "calls": {"unknown": unknown, "running": running, "former": former_call, "sleeper": sleepers_call},
        "set": set["resource_reference"],
        "front_end": front_end["token"],
        "passkey": add_passkey(world).await,
        "audit": world.as_owner("alice", Method::GET, &format!("/grants/{}/audit", bot.id()), None).await.text,
        "keys": Map::from_iter(KEYS.map(|name| (name.to_owned(), world.key(name).to_jwk()))),
        "url": world.url,
        "recorded_at": world.now().unix_timestamp(),
    })
}

async fn succeed(command: &mut Command) -> Vec<u8> {
    let output = command.output().await.unwrap();
    assert!(output.status.success(), "{output:?}");
    output.stdout
}

/// Leaves the data folder, a backup, what the clients hold and, of PostgreSQL, a dump.
pub async fn record(database: Database, binary: &Path, folder: &Path) {
    let mut world = World::stopped(database).await;
    world.address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let file = world.write_config(&config());
    let agnap = |verb: &str| {
        let mut command = Command::new(binary);
        command.args([verb, "--config"]).arg(&file).kill_on_drop(true);
        command
    };
    let mut server = agnap("serve").stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(server.stdout.as_mut().unwrap()).read_line(&mut String::new()).await.unwrap();
    let held = use_server(&world).await;
    succeed(Command::new("kill").arg(server.id().unwrap().to_string())).await;
    assert!(server.wait().await.unwrap().success());

    std::fs::create_dir_all(folder).unwrap();
    std::fs::write(folder.join("held.json"), format!("{held:#}\n")).unwrap();
    succeed(agnap("backup").arg(folder.join("backup.jsonl"))).await;
    succeed(Command::new("cp").arg("-r").arg(world.folder().join("data")).arg(folder)).await;
    if let Some(url) = world.postgres_url() {
        std::fs::write(folder.join("dump.sql"), succeed(Command::new("pg_dump").args(["--no-owner", url])).await)
            .unwrap();
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Chromium and PostgreSQL; run tests/run"]
async fn a_fixture_is_recorded_and_opens() {
    let scratch = tempfile::TempDir::new().unwrap();
    let binary = std::env::var_os("AGNAP_RECORD_WITH").unwrap_or(env!("CARGO_BIN_EXE_agnap").into());
    let target = std::env::var_os("AGNAP_RECORD_TO").unwrap_or(scratch.path().into());
    for (database, name) in [(Database::Sqlite, "sqlite"), (Database::Postgres, "postgres")] {
        let folder = Path::new(&target).join(name);
        record(database, binary.as_ref(), &folder).await;
        open_in_place(&folder, database).await.assert_spending_is_kept().await;
    }
}
