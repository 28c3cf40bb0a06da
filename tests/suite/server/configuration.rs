use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use super::read;
use crate::support::{Database, FormBrowser, World};

#[tokio::test]
async fn a_wrong_configuration_names_its_cause() {
    let (parties, rule) = (World::PARTIES, World::rule(&read()));
    let cases = [
        (format!("pol_wait_seconds = 5\n{parties}"), "line 3"),
        (parties.replace("reserves =", "reserve ="), "line 16"),
        (format!("{parties}[oidc]\nissuer = \"http://id.example\"\nclient_id = \"a\""), "`issuer` takes an https://"),
        (format!("{parties}[[webhook]]\nurl = \"https://a.example\"\nsecret_file = \"lost\""), "lost"),
        (format!("poll_wait_seconds = 0\n{parties}"), "nonzero"),
        (format!("public_url = \"http://as.example\"\n{parties}"), "https://"),
        (format!("database = \"mysql://db\"\n{parties}"), "postgres://"),
        (parties.replace("\"bob\"\n", "\"alice\"\n"), "both named `alice`"),
        (parties.replace("alice.pub.jwk", "missing.jwk"), "missing.jwk"),
        (parties.replace("photos.*", "issues.get"), "both serve `issues.get` for `alice`"),
        (parties.replace("photos.*", "*.list"), "may only come last"),
        (format!("{parties}ceilings = {{ \"photos.list\" = {{ calls = 1 }} }}"), "reserves = true"),
        (parties.to_owned() + rule.replace("\"alice\"", "\"carol\"").as_str(), "`carol`, who is not an owner"),
        (parties.to_owned() + rule.as_str() + rule.replacen("\"bot\"", "\"twin\"", 1).as_str(), "have the same key"),
        (parties.to_owned() + rule.replace("bot.pub", "alice.pub").as_str(), "have the same key"),
        (parties.to_owned() + rule.as_str() + "access_file = \"a.json\"", "one of `access` and `access_file`"),
        (parties.to_owned() + rule.replace("32", "33").as_str(), "32 at most"),
        (
            parties.to_owned()
                + World::rule(&json!([{"type": "agent_operation", "operations": {"a": {"b": {"equals": 1}}}}]))
                    .as_str(),
            "equals",
        ),
    ];
    let mut world = World::stopped(Database::Sqlite).await;
    for (config, hint) in cases {
        world.write_config(&config);
        let error = world.start().await.expect_err(hint).to_string();
        assert!(error.contains(hint), "{hint}: {error}");

        // An owner who is not in the file may have been invited, which only a start can tell.
        let mut check = Command::new(env!("CARGO_BIN_EXE_agnap"));
        let check = check.args(["config", "check", "--config", "agnap.toml"]).current_dir(world.folder());
        let output = check.output().await.unwrap();
        let is_refused = output.status.code() == Some(1) && String::from_utf8_lossy(&output.stdout).contains(hint);
        assert_eq!(is_refused, !hint.contains("not an owner"), "{hint}: {output:?}");
    }
}

/// The first run that the README describes, with the real binary in an empty folder.
#[tokio::test]
async fn without_a_configuration_a_link_makes_the_first_owner() {
    let folder = tempfile::tempdir().unwrap();
    let agnap = |arguments: &[&str]| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_agnap"));
        command.args(arguments).current_dir(folder.path()).kill_on_drop(true);
        command
    };
    let mut server = agnap(&["serve"]).env("AGNAP_LISTEN", "127.0.0.1:0").stdout(Stdio::piped()).spawn().unwrap();
    let mut output = BufReader::new(server.stdout.as_mut().unwrap()).lines();
    let mut world = World::stopped(Database::Sqlite).await;
    world.address = output.next_line().await.unwrap().unwrap().rsplit(' ').next().unwrap().parse().unwrap();
    world.url = format!("http://localhost:{}", world.address.port());
    let setup_link = loop {
        let line = output.next_line().await.unwrap().expect("a set-up link is printed");
        if line.contains("/setup/") {
            break line.trim().to_owned();
        }
    };

    let mut browser = FormBrowser::new(&world);
    assert_eq!(browser.open(&format!("{setup_link}x")).await.reply.status, 404);
    let page = browser.open(&setup_link).await;
    assert_eq!(browser.submit(&page, &[("username", "first"), ("password", "short")]).await.reply.status, 400);
    assert!(
        browser
            .submit(&page, &[("username", "first"), ("password", "a long enough password")])
            .await
            .url
            .ends_with("/owner")
    );
    assert_eq!(FormBrowser::new(&world).open(&setup_link).await.reply.status, 404);

    let run = async |arguments: &[&str]| {
        let output = agnap(arguments).env("AGNAP_SERVER", &world.url).output().await.unwrap();
        assert!(output.status.success(), "{output:?}");
        serde_json::from_slice::<serde_json::Value>(&output.stdout).unwrap()
    };
    let pending = run(&["agent", "request", "--right", "read", "--no-wait", "--json"]).await;
    let consent = browser.open(pending["link"].as_str().unwrap()).await;
    browser.submit(&consent, &[("decision", "approve")]).await;
    run(&["agent", "wait", "--json"]).await;
    let token = run(&["introspect", "--json"]).await;
    assert_eq!((&token["active"], &token["sub"]), (&json!(true), &json!("first")));
    let (action, form) =
        browser.open(&format!("/owner/grants/{}", token["root_grant"].as_str().unwrap())).await.form("/revoke");
    browser.fetch(&action, Some(&form)).await;
    assert_eq!(run(&["introspect", "--json"]).await, json!({"active": false}));

    for file in std::fs::read_dir(folder.path().join("agnap-data")).unwrap().map(Result::unwrap) {
        let name = file.file_name().into_string().unwrap();
        assert!(
            name.starts_with("agnap.sqlite") || ["local.jwk", "pulse.json", "signing.jwk"].contains(&name.as_str()),
            "{name}"
        );
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o077, 0, "{name}");
    }
}
