//! PyPI's `shujaapay-kiota-gnap-auth` at the strict routes (tests/peers/kiota_gnap.py).

use std::process::Stdio;

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use super::approve_at;
use crate::support::{Database, World};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PyPI peers; run tests/run"]
async fn the_pypi_client_requests_continues_rotates_revokes_and_cancels() {
    let world = World::with_config(Database::Sqlite, &World::parties_with_passwords()).await;
    let mut python = tokio::process::Command::new(std::env::var("AGNAP_TEST_PYTHON").unwrap())
        .args([concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers/kiota_gnap.py"), &world.grant_endpoint()])
        .env("no_proxy", "*")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let (mut input, mut lines) = (python.stdin.take().unwrap(), BufReader::new(python.stdout.take().unwrap()).lines());
    let (mut tokens, mut seen) = (Vec::new(), Vec::new());
    while let Some(line) = lines.next_line().await.unwrap() {
        let event: Value = serde_json::from_str(&line).unwrap();
        let (name, value) = event.as_object().unwrap().iter().next().unwrap();
        let (mut answer, mut told) = (String::new(), name.clone());
        match name.as_str() {
            "redirect" => answer = approve_at(&world, value.as_str().unwrap()).await["interact_ref"].clone(),
            "issued" | "rotated" => tokens.push(value.as_str().unwrap().to_owned()),
            _ => told = format!("{name} {value}"),
        }
        let mut active = Vec::new();
        for token in &tokens {
            active.push(world.introspect("photos", token).await["active"] == true);
        }
        seen.push(format!("{told} {active:?}"));
        input.write_all(format!("{answer}\n").as_bytes()).await.unwrap();
    }
    assert!(python.wait().await.unwrap().success());
    let expected = [
        "redirect []",
        "issued [true]",
        "refused \"invalid_rotation\" [true]",
        "rotated [false, true]",
        "revoked 204 [false, false]",
        "redirect [false, false]",
        "issued [false, false, true]",
        "cancelled 204 [false, false, false]",
    ];
    assert_eq!(seen, expected);
}
