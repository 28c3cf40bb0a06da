//! Confinement where Landlock is older or missing: ABI 4 is Ubuntu 24.04's, 2 is Debian 12's and 1 is Ubuntu 22.04's.

use std::fs;
use std::path::Path;
use std::process::Stdio;

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

use super::run::Shell;
use super::sandbox::{every_secret_is_hidden, ordinary_work_succeeds, stage};
use super::stage::*;
use super::tools::{PROBE, file_server};
use crate::gateway::rig::HeldPort;

/// Where the secrets can be hidden, as `old_kernel.py` takes them.
const SUFFICIENT: [&str; 6] = ["4", "4 --no-namespaces", "2", "2 --no-namespaces", "1", "0 --not-root"];

fn insufficient() -> impl Iterator<Item = &'static str> {
    ["0 --not-root --no-namespaces"].into_iter().chain(rustix::process::geteuid().is_root().then_some("0"))
}

fn agnap_on(kernel: &str, stage: &Stage, folder: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new("python3");
    command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers/old_kernel.py")).args(kernel.split(' '));
    command.arg(AGNAP).args(arguments).current_dir(folder).kill_on_drop(true).stdout(Stdio::piped());
    command.env_clear().env("HOME", stage.home.path()).env("PATH", std::env::var_os("PATH").unwrap());
    command
}

fn run_on(kernel: &str, stage: &Stage, folder: &Path) -> Command {
    let mut run = agnap_on(kernel, stage, folder, &["run"]);
    // A process in a user namespace cannot look into the gateway's to find this.
    run.args(stage.options("attestor", None)).arg("--config").arg(stage.rig.path("agnap.toml"));
    run
}

#[tokio::test]
#[ignore = "needs Linux 6.12, user namespaces, curl, git, node and python; run tests/run"]
async fn a_command_runs_and_reaches_no_secret() {
    let stage = stage().await;
    for kernel in SUFFICIENT {
        eprintln!("On {kernel}:");
        let work = TempDir::new().unwrap();
        let mut shell = Shell::start(&mut run_on(kernel, &stage, work.path()));
        every_secret_is_hidden(&stage, &mut shell).await;
        ordinary_work_succeeds(&mut shell).await;

        let secret = stage.rig.path("credential");
        for way in ["os.truncate(file, 0)", "os.open(file, os.O_TRUNC)", "os.open(file, os.O_TRUNC | 3)"] {
            shell.fails(&format!("python3 -c 'import os; file = {secret:?}; {way}'")).await;
        }
        assert_eq!(fs::read_to_string(secret).unwrap().trim(), CREDENTIAL);

        let mut outside = Command::new("sleep").arg("600").kill_on_drop(true).spawn().unwrap();
        let id = outside.id().unwrap();
        for way in ["os.kill(id, 10)", "os.kill(id, 6)", "signal.pidfd_send_signal(os.pidfd_open(id), 10)"] {
            let (_, said) = shell.run(&format!("python3 -c 'import os, signal; id = {id}; {way}'")).await;
            assert!(said.contains("Operation not permitted"), "{way}: {said}");
        }
        assert!(outside.try_wait().unwrap().is_none());
    }
}

#[tokio::test]
#[ignore = "needs Linux 6.12, user namespaces and python; run tests/run"]
async fn a_command_that_could_reach_a_secret_starts_only_if_told_to() {
    let stage = stage().await;
    for kernel in insufficient() {
        let run = || run_on(kernel, &stage, stage.home.path());
        let refused = run().args(["--", "echo", "ran"]).output().await.unwrap();
        let said = String::from_utf8_lossy(&refused.stderr);
        assert!(refused.stdout.is_empty() && said.contains("no Landlock") && said.contains("--unconfined"), "{said}");
        assert_eq!(run().args(["--unconfined", "--", "echo", "ran"]).output().await.unwrap().stdout, b"ran\n");
    }
}

/// Has `doctor` start the probe as a tool. Gives the probe's report if it ran, and the findings as `status check: detail`.
async fn probe_on(kernel: &str, stage: &Stage, setting: &str) -> (Option<String>, Vec<String>) {
    let (out, port) = (TempDir::new().unwrap(), HeldPort::new());
    let at = |name: &str| out.path().join(name);
    // Not beside the report: without mounts, no file can be made beside a protected one.
    stage.rig.write("probe.sh", PROBE);
    fs::write(at("notes.db"), "").unwrap();
    let config = format!(
        "listen = '{address}'\npublic_url = 'http://{address}'\n\
         authorization_server = {{ grant_endpoint = '{}', id = 'tools', key = 'tools.jwk' }}\n\
         [[mcp]]\nname = 'probe'\ncommand = {}\n{setting}\ninherit_env = ['PATH']\n\
         env = {{ NODE = 'node', SERVER = '{}', ACCOUNT = '/dev/null', TOKEN.file = 'credential' }}\n",
        stage.rig.world.grant_endpoint(),
        json!(["sh", stage.rig.path("probe.sh"), at("report"), at("notes.db")]),
        file_server(),
        address = port.address(),
    );
    stage.rig.write("gateway.toml", &config);
    let doctor = agnap_on(kernel, stage, stage.rig.world.folder(), &["doctor", "--json"]).output().await.unwrap();
    let report: Value = serde_json::from_slice(&doctor.stdout).unwrap_or_else(|_| panic!("{doctor:?}"));
    let line = |it: &Value| format!("{} {}: {}", it["status"], it["check"], it["detail"]).replace('"', "");
    (fs::read_to_string(at("report")).ok(), report["findings"].as_array().unwrap().iter().map(line).collect())
}

#[track_caller]
fn assert_found(findings: &[String], start: &str, words: &str) {
    assert!(findings.iter().any(|it| it.starts_with(start) && it.contains(words)), "{findings:#?}");
}

#[tokio::test]
#[ignore = "needs Linux 6.12, user namespaces, python and npm peers; run tests/run"]
async fn a_tool_is_confined_and_doctor_says_what_is_left() {
    let stage = Stage::start().await;
    for kernel in SUFFICIENT {
        let (report, findings) = probe_on(kernel, &stage, "").await;
        assert_eq!(report.as_deref(), Some("wrote notes.db\nown \n"), "{kernel}: {findings:#?}");
        assert_found(&findings, "ok tools", "`probe` has");
        assert_found(&findings, "warning confinement", "can stop or kill");
    }
}

#[tokio::test]
#[ignore = "needs Linux 6.12, user namespaces, python and npm peers; run tests/run"]
async fn a_tool_that_could_reach_a_secret_starts_only_if_told_to() {
    let stage = Stage::start().await;
    for kernel in insufficient() {
        let (report, findings) = probe_on(kernel, &stage, "").await;
        assert_eq!(report, None);
        assert_found(&findings, "error tools", "`confine = false`");

        let (report, findings) = probe_on(kernel, &stage, "confine = false").await;
        assert!(report.unwrap().starts_with("read tools.jwk"));
        assert_found(&findings, "warning confinement", "`probe` has `confine = false`");
    }
}

#[tokio::test]
#[ignore = "needs Linux 6.12, user namespaces, python and npm peers; run tests/run"]
async fn init_imports_a_command_unconfined_only_if_told_to() {
    let stage = Stage::start().await;
    for (options, starts) in [(&[][..], false), (&["--unconfined"], true)] {
        let work = TempDir::new().unwrap();
        let servers = json!({"mcpServers": {"files": {"command": "node", "args": [file_server(), work.path()]}}});
        fs::write(work.path().join("mcp.json"), servers.to_string()).unwrap();
        let mut init = agnap_on("0 --no-namespaces", &stage, work.path(), &["init", "setup", "--from", "mcp.json"]);
        let report: Value =
            serde_json::from_slice(&init.arg("--json").args(options).output().await.unwrap().stdout).unwrap();
        let server = &report["import"]["servers"][0];
        assert_eq!((server["tools"] != 0, server["problem"].is_null()), (starts, starts), "{report}");
    }
}
