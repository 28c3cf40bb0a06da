//! `docker-compose.yml`, validated by Compose, and its commands and settings run as plain processes.

use std::path::Path;
use std::process::Stdio;

use http::Method;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::gateway::recorder::Recorder;
use crate::gateway::rig::{HeldPort, TestGateway, until};
use crate::support::{Database, FormBrowser, PASSWORD, World, new_key, operation};

fn command_of(service: &Value, folder: &Path) -> Command {
    let words: Vec<_> = service["command"].as_array().unwrap().iter().map(|word| word.as_str().unwrap()).collect();
    let programs = Path::new(env!("CARGO_BIN_EXE_agnap")).parent().unwrap();
    let mut command = Command::new(words[0]);
    command.args(&words[1..]).current_dir(folder).env("PATH", format!("{}:/usr/bin:/bin", programs.display()));
    command.envs(
        service["environment"].as_object().into_iter().flatten().map(|(name, value)| (name, value.as_str().unwrap())),
    );
    command.stdout(Stdio::piped()).kill_on_drop(true);
    command
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs docker-compose and PostgreSQL; run tests/run"]
async fn the_compose_files_commands_serve_a_governed_call() {
    let variables = [("POSTGRES_PASSWORD", "chosen"), ("GITHUB_TOKEN", "the-credential")];
    let validated = Command::new("docker-compose").arg("config").envs(variables).output().await.unwrap();
    assert!(validated.status.success(), "{validated:?}");

    // Only the addresses differ from a container's.
    let (server_port, gateway_port, service) = (HeldPort::new(), HeldPort::new(), Recorder::start().await);
    let mut world = World::stopped(Database::Postgres).await;
    (world.address, world.url) = (server_port.address(), format!("http://localhost:{}", server_port.address().port()));
    let relocated = |text: &str| {
        (text.replace("0.0.0.0", "127.0.0.1").replace("https://api.github.com", "{service}"))
            .replace(":4400\"", &format!(":{}\"", server_port.address().port()))
            .replace(":4400/", &format!(":{}/", server_port.address().port()))
            .replace(":4401\"", &format!(":{}\"", gateway_port.address().port()))
            .replace("{service}", &service.url)
            .replace("postgres://agnap:chosen@postgres/agnap", world.postgres_url().unwrap())
    };
    let compose: Value = serde_saphyr::from_str(&relocated(&String::from_utf8(validated.stdout).unwrap())).unwrap();
    for folder in ["config", "keys", "data"] {
        std::fs::create_dir(world.folder().join(folder)).unwrap();
    }
    for file in ["agnap.toml", "gateway.toml"] {
        world.write(
            &format!("config/{file}"),
            &relocated(&std::fs::read_to_string(Path::new("examples/compose").join(file)).unwrap()),
        );
    }

    let command = |name: &str| command_of(&compose["services"][name], world.folder());
    for _ in 0..2 {
        assert!(command("keys").output().await.unwrap().status.success());
    }
    let (mut server, _gateway) = (command("server").spawn().unwrap(), command("gateway").spawn().unwrap());
    let mut output = BufReader::new(server.stdout.as_mut().unwrap()).lines();
    let setup_link = loop {
        if let Some(link) = output.next_line().await.unwrap().unwrap().split(' ').find(|word| word.contains("/setup/"))
        {
            break link.to_owned();
        }
    };
    let mut browser = FormBrowser::new(&world);
    let page = browser.open(&setup_link).await;
    browser.submit(&page, &[("username", "first"), ("password", PASSWORD)]).await;

    let access =
        json!([operation("issues.list", json!({"owner": {"exact": "acme"}, "repo": {"exact": "docs"}}), None)]);
    let mut agent = world.request(&new_key(), &access, json!({"interact": {"start": ["redirect"]}})).await;
    let consent = browser.open(agent.response["interact"]["redirect"].as_str().unwrap()).await;
    browser.submit(&consent, &[("decision", "approve")]).await;
    agent.poll(&world).await.ok();
    let ready = world.draft(Method::GET, "/health/ready").to(gateway_port.address());
    until(async || ready.try_send().await.is_ok()).await;
    let mut gateway = TestGateway::at(gateway_port.address());
    gateway.origin = format!("http://localhost:{}", gateway_port.address().port());
    gateway.call(&agent, "issues.list", json!({"owner": "acme", "repo": "docs"})).await.ok();
    assert_eq!(service.last().header("authorization"), Some("Bearer the-credential"));
    assert_eq!(world.sql("SELECT state FROM grants").await, ["approved"]);
}
