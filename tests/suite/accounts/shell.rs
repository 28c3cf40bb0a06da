//! `agnap accounts` and `agnap owner accounts`, in a process beside the server's.

use agnap::server::{Clock, Config, Server};
use serde_json::Value;

use super::{add_key, is_signed_in, join, parties, set_disabled, try_password};
use crate::support::{Database, FormBrowser, PASSWORD, World, on_both};

async fn run(world: &World, line: &str) -> Result<String, String> {
    let mut command = tokio::process::Command::new(env!("CARGO_BIN_EXE_agnap"));
    command.args(line.split(' ')).current_dir(world.folder()).env_clear().env("AGNAP_SERVER", &world.url);
    let output = command.output().await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

async fn link(world: &World, line: &str) -> String {
    let invitation: Value = serde_json::from_str(&run(world, &format!("{line} --json")).await.unwrap()).unwrap();
    invitation["link"].as_str().unwrap().to_owned()
}

on_both! {
    async fn the_operator_creates_and_recovers_owners_while_the_server_runs(database) {
        let mut world = World::with_config(database, &parties()).await;
        // An edit of the file waits for the server's next start.
        world.write_config("");
        let mut carol = join(&world, &link(&world, "accounts --config agnap.toml invite carol --admin").await).await;
        assert_eq!(carol.open("/owner/admin/owners").await.reply.status, 200);
        set_disabled(&world, "alice", true).await;

        let new_link = link(&world, "accounts recover carol --config agnap.toml").await;
        assert!(!is_signed_in(&mut carol).await);
        join(&world, &new_link).await;
        run(&world, "accounts --config agnap.toml enable alice").await.unwrap();
        let mut alice = FormBrowser::signed_in(&world, "alice").await;
        assert!(run(&world, "accounts --config agnap.toml recover alice").await.unwrap().contains("password_file"));
        assert!(!is_signed_in(&mut alice).await);
        assert!(run(&world, "accounts --config agnap.toml recover nobody").await.unwrap_err().contains("no owner"));
    }

    async fn the_operator_can_come_before_the_first_start(database) {
        let mut world = World::stopped(database).await;
        world.write_config(&parties());
        let invitation = link(&world, "accounts --config agnap.toml invite carol").await;
        world.start().await.unwrap();
        assert_eq!(join(&world, &invitation).await.open("/owner/admin/owners").await.reply.status, 403);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_administrator_works_from_a_shell() {
    let world = World::with_config(Database::Sqlite, &parties()).await;
    let admin = async |line: &str| run(&world, &format!("owner --key bob.jwk {line}")).await.unwrap();
    join(&world, &link(&world, "owner --key bob.jwk accounts invite carol").await).await;
    world.key("notes");
    admin("servers set notes --public-key notes.pub.jwk --owner bob --operation notes.* --reserves --ceilings {\"notes.add\":{\"calls\":5}}").await;
    assert!(admin("servers owners notes carol group:staff").await.contains("carol, group:staff"));
    admin("accounts set carol --email carol@example.com --admin true").await;
    let list = admin("accounts list").await;
    let row: Vec<_> = list.lines().last().unwrap().split_whitespace().collect();
    assert_eq!(row, ["carol", "administrator", "active", "added", "carol@example.com", "notes"]);
    admin("accounts disable carol").await;
    assert_eq!(try_password(&world, "carol", PASSWORD).await, 403);
    admin("accounts remove carol").await;
    assert!(!admin("servers list").await.contains("carol"));
    admin("servers remove notes").await;
    assert!(run(&world, "owner --key alice.jwk accounts list").await.unwrap_err().contains("only an administrator"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn local_serves_the_first_owner_and_whoever_is_added() {
    let mut world = World::stopped(Database::Sqlite).await;
    let data = world.folder().join("agnap-data");
    let start = async |world: &mut World| {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        world.address = listener.local_addr().unwrap();
        world.url = format!("http://{}", world.address);
        let mut config = Config::local(&data);
        config.public_url = Some(world.url.parse().unwrap());
        let server = Server::open(config, listener, Clock::system()).await.unwrap();
        let link = server.setup_link().map(str::to_owned);
        tokio::spawn(server.run(std::future::pending()));
        link
    };
    let setup = start(&mut world).await.unwrap();
    let mut browser = FormBrowser::new(&world);
    let page = browser.open(&setup).await;
    browser.submit(&page, &[("username", "first"), ("password", PASSWORD)]).await;
    add_key(&world, &mut browser, "owner").await;
    run(&world, "accounts invite second").await.unwrap();
    let served = async |world: &World| {
        let list: Value = serde_json::from_str(&run(world, "owner accounts list --json").await.unwrap()).unwrap();
        [0, 1].map(|index| list["owners"][index]["resource_servers"][0] == "local")
    };
    assert_eq!(served(&world).await, [true, false]);
    run(&world, "owner servers owners local first second").await.unwrap();
    assert!(run(&world, "owner servers remove local").await.unwrap_err().contains("built in"));
    start(&mut world).await;
    assert_eq!(served(&world).await, [true, true]);
}

#[tokio::test]
async fn accounts_finds_the_configuration_in_its_folder() {
    let world = World::with_config(Database::Sqlite, &parties()).await;
    assert!(run(&world, "accounts list").await.unwrap().contains("alice"));

    // The data of a server that runs without a file comes first.
    let data = world.folder().join("agnap-data");
    std::fs::create_dir(&data).unwrap();
    assert!(run(&world, "accounts list").await.unwrap_err().contains("Using ./agnap-data"));

    std::fs::remove_dir_all(data).unwrap();
    std::fs::remove_file(world.folder().join("agnap.toml")).unwrap();
    assert!(run(&world, "accounts list").await.unwrap_err().contains("--config"));
}
