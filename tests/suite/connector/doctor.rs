//! `agnap config check`, `agnap doctor` and `agnap completions`.

use std::fs;
use std::path::Path;

use serde_json::Value;

use super::shell::{gateway_config, run};
use crate::gateway::rig::{HeldPort, ISSUES, Rig, agnap, remark};

/// Each failed check, as `check: cause; mend`.
async fn failures(folder: &Path, verb: &[&str]) -> Vec<String> {
    let ran = run(folder, &[verb, &["--json"]].concat()).await;
    let report: Value = serde_json::from_str(&ran.stdout).unwrap();
    let failed = report["findings"].as_array().unwrap().iter().filter(|finding| finding["status"] == "error");
    let failed: Vec<_> =
        failed.map(|it| format!("{}: {}; {}", it["check"], it["detail"], it["mend"]).replace('"', "")).collect();
    assert_eq!((ran.succeeded, &report["ok"]), (failed.is_empty(), &Value::Bool(failed.is_empty())));
    failed
}

#[tokio::test]
async fn each_common_fault_gets_its_cause_and_its_mend() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let ports = [HeldPort::new(), HeldPort::new(), HeldPort::new()];
    let [port, gateway_port, closed] = [0, 1, 2].map(|n| ports[n].address().port().to_string());
    run(folder, &["config", "check"]).await.failed("agnap init");
    run(folder, &["init", "--port", &port, "--gateway-port", &gateway_port]).await.ok();
    run(folder, &["key", "new", "other"]).await.ok();
    assert_eq!(failures(folder, &["config", "check"]).await, [""; 0]);
    assert!(failures(folder, &["doctor"]).await.concat().contains("start it with `agnap serve"));
    assert!(!folder.join("data").exists());

    let mut serving = agnap(folder, &["serve", "--config", "agnap.toml", "--gateway", "gateway.toml"]).spawn().unwrap();
    remark(&mut serving, "The gateway").await;
    assert_eq!(failures(folder, &["doctor"]).await, [""; 0]);

    let service = format!(
        "[[http]]\nbase_url = 'http://localhost:{closed}'\noperations.get = {{ method = 'GET', path = '/' }}\n"
    );
    let (check, doctor, end) = (&["config", "check"][..], &["doctor"][..], "# One [[http]]");
    for (verb, file, old, new, expected) in [
        (check, "agnap.toml", "data_dir", "data_folder".to_owned(), "line 4"),
        (
            check,
            "agnap.toml",
            "tools.pub.jwk",
            "other.pub.jwk".into(),
            "pairing: the server knows `tools` by another key",
        ),
        (check, "agnap.toml", "reserves = true", String::new(), "add `reserves = true`"),
        (check, "gateway.toml", "/gnap", "/as/gnap".into(), "public URL: the gateway's grant_endpoint"),
        (
            check,
            "gateway.toml",
            end,
            format!("{service}credential.env = 'NO_TOKEN'\n#"),
            "NO_TOKEN is not set; set that",
        ),
        (check, "gateway.toml", end, format!("{service}credential.file = 'no-token'\n#"), "create that file"),
        (check, "gateway.toml", end, "[[mcp]]\nname = 'a'\ncommand = ['no-such-program']\n#".into(), "no program"),
        (doctor, "gateway.toml", "tools.jwk", "other.jwk".into(), "public key, and restart it"),
        (
            doctor,
            "gateway.toml",
            &format!("localhost:{port}"),
            format!("127.0.0.1:{port}"),
            "the server's grant endpoint is",
        ),
        (
            doctor,
            "gateway.toml",
            &format!("localhost:{gateway_port}"),
            format!("localhost:{closed}"),
            "public URL: something listens",
        ),
        (doctor, "gateway.toml", end, format!("{service}#"), "cannot be reached"),
        (
            doctor,
            "gateway.toml",
            end,
            "[[mcp]]\nname = 'a'\ncommand = ['sh', '-c', 'echo no licence >&2']\n#".into(),
            "no licence",
        ),
        (
            doctor,
            "agnap.toml",
            "data_dir",
            format!("database = 'postgres://a:hunter2@127.0.0.1:{closed}/a'\ndata_dir"),
            "database: PostgreSQL",
        ),
    ] {
        let sound = fs::read_to_string(folder.join(file)).unwrap();
        fs::write(folder.join(file), sound.replacen(old, &new, 1)).unwrap();
        let said = failures(folder, verb).await.join("\n");
        assert!(said.contains(expected) && !said.contains("hunter2"), "{new}: {said}");
        fs::write(folder.join(file), sound).unwrap();
    }
}

#[tokio::test]
async fn a_skewed_clock_is_named() {
    let rig = Rig::sqlite().await;
    let _gateway = rig.gateway(ISSUES).await;
    fs::create_dir(rig.path("apart")).unwrap();
    let config = gateway_config(rig.world.folder());
    for name in [&config, "tools.jwk", "credential"] {
        fs::copy(rig.path(name), rig.path("apart").join(name)).unwrap();
    }
    assert_eq!(failures(&rig.path("apart"), &["doctor", "--gateway", &config]).await, [""; 0]);
    rig.world.advance(600);
    let said = failures(&rig.path("apart"), &["doctor", "--gateway", &config]).await.concat();
    assert!(said.starts_with("clock:") && said.contains("NTP"), "{said}");
}

#[tokio::test]
async fn completions_know_the_verbs() {
    for shell in ["bash", "zsh", "fish"] {
        assert!(run(&std::env::temp_dir(), &["completions", shell]).await.ok().contains("doctor"));
    }
}
