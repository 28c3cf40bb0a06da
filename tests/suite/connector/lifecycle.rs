//! Child processes, servers that are down, and faults in `[[mcp]]`.

use std::fs;

use agnap::gateway::Gateway;
use serde_json::{Value, json};

use super::peers::{Python, STDIO, Wire, all_tools};
use crate::gateway::rig::{Rig, until};

/// An orphan that nobody has reaped yet has ended too.
fn is_running(pid: &Value) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

#[tokio::test]
#[cfg(target_os = "linux")]
#[ignore = "needs Python peers; run tests/run"]
async fn nothing_that_a_tool_started_outlives_a_killed_gateway() {
    let rig = Rig::sqlite().await;
    let python = Python::start(&rig, STDIO).await;
    let (mut process, gateway) = rig.gateway_process(&python.connector("")).await;
    let agent = rig.session(all_tools()).await;
    gateway.wait_for_operations(&agent).await;
    gateway.call(&agent, "py.spawn", json!({})).await.ok();
    let call = python.last();
    let started = [&call["pid"], &call["arguments"]["pid"]];
    assert!(started.into_iter().all(is_running));
    process.kill().await.unwrap();
    until(async || !started.into_iter().any(is_running)).await;
}

#[tokio::test]
#[ignore = "needs Python peers; run tests/run"]
async fn a_server_that_starts_after_the_gateway_is_pinned_then() {
    let rig = Rig::sqlite().await;
    let mut python = Python::stopped(&rig, Wire { http: true, legacy: false });
    let gateway = rig.gateway(&python.connector("")).await;
    let agent = rig.session(all_tools()).await;
    gateway.call(&agent, "py.echo", json!({"text": "early"})).await.refused(404, "unknown_operation");
    python.restart().await;
    until(async || gateway.call(&agent, "py.echo", json!({"text": "late"})).await.status == 200).await;
    assert_eq!(python.calls().len(), 1);
}

#[tokio::test]
async fn a_fault_in_the_configuration_is_named() {
    let rig = Rig::sqlite().await;
    rig.world.key("tools");
    rig.write("gateway.pins.json", r#"{"pinned": {"get": {"inputSchema": {"type": "object"}}}}"#);
    for (text, cause) in [
        ("name = 'a.b'\ncommand = ['x']", "letters, digits"),
        ("name = 'a'", "one of `command` and `url`"),
        ("name = 'a'\ncommand = []", "`command` is empty"),
        ("name = 'a'\ncommand = ['x']\nenv.KEY = { file = 'missing' }", "env.KEY"),
        ("name = 'a'\ncommand = ['x']\nenv.KEY = { env = 'AGNAP_NEVER_SET' }", "AGNAP_NEVER_SET is not set"),
        ("name = 'a'\ncommand = ['x']\nenv.PORT = 1", "a string, { file"),
        ("name = 'a'\ncommand = ['x']\ncredential.file = 'credential'", "through `env`"),
        ("name = 'a'\nurl = 'http://localhost:1'\nheaders.Authorization = 'Bearer x'", "removed from answers"),
        ("name = 'a'\ncommand = ['x']\n[[mcp]]\nname = 'a'\ncommand = ['y']", "two [[mcp]]"),
        ("name = 'pinned'\ncommand = ['x']\n[policy.'pinned.gte']\nenabled = false", "no such operation"),
    ] {
        let head = "public_url = 'http://localhost:1'\n\
            authorization_server = { grant_endpoint = 'http://localhost:1/gnap', id = 'tools', key = 'tools.jwk' }";
        let file = rig.world.write("gateway.toml", &format!("{head}\n[[mcp]]\n{text}"));
        let error = Gateway::load(&file).err().unwrap().to_string();
        assert!(error.contains(cause), "{text}: {error}");
    }
}
