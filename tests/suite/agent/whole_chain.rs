//! The official client, `agnap mcp`, the gateway and official servers, with the owner in Chromium.

use std::fs;

use serde_json::json;

use super::stage::*;
use crate::support::Chromium;

#[cfg(unix)]
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs npm's MCP client and filesystem server, and Chromium; run tests/run"]
async fn files_are_read_inside_the_folder_and_written_after_approval() {
    let served = tempfile::TempDir::new().unwrap();
    let at = |name: &str| served.path().canonicalize().unwrap().join(name);
    fs::create_dir(at("notes")).unwrap();
    fs::write(at("notes/plan.txt"), "the plan").unwrap();
    fs::write(at("private.txt"), "private words").unwrap();
    std::os::unix::fs::symlink("../private.txt", at("notes/link")).unwrap();
    let node = std::process::Command::new("node").args(["-p", "process.execPath"]).output().unwrap().stdout;
    let server = peer("node_modules/@modelcontextprotocol/server-filesystem/dist/index.js");
    let command = json!([str::from_utf8(&node).unwrap().trim(), server, served.path()]);
    let reading = access(json!({"files.read_text_file": {"path": {"path_in": [at("notes")]}}}));
    let stage = Stage::with(&format!("[[mcp]]\nname = 'files'\ncommand = {command}"), &reading).await;
    let browser = Chromium::signed_in(&stage.rig.world, "alice").await;

    for (revision, elicits) in [(MODERN, Some("accept")), (LEGACY, None)] {
        let mut mcp = stage.official(&stage.options("attestor", None), revision, None).await;
        until(async || mcp.tools().await.iter().any(|tool| tool["name"] == "files_write_file")).await;
        let read = mcp.call("files_read_text_file", &json!({"path": at("notes/plan.txt")})).await.allowed();
        assert_eq!(read.text(), "the plan");
        let missing = mcp.call("files_read_text_file", &json!({"path": at("notes/none.txt")})).await;
        assert!(missing.stopped("operation_failed").text().starts_with("ENOENT"));
        for outside in ["private.txt", "notes/link", "notes/../private.txt"] {
            mcp.call("files_read_text_file", &json!({"path": at(outside)})).await.pending();
        }
        for ask in stage.grants("pending").await {
            assert_eq!(
                ask["access"][0]["operations"]["files.read_text_file"]["path"]["exact"],
                json!(at("private.txt"))
            );
        }
        mcp.hang_up().await;

        let mut mcp = stage.official(&stage.options("attestor", None), revision, elicits).await;
        let file = at(&format!("notes/{revision}.txt"));
        let arguments = json!({"path": file, "content": "written"});
        let mut write = mcp.begin("files_write_file", &arguments).await;
        let link = match elicits {
            Some(_) => {
                mcp.next(|it| it["method"] == "elicitation/create").await["params"]["url"].as_str().unwrap().into()
            }
            None => mcp.finish(write).await.pending(),
        };
        browser.open(&link).await;
        browser.wait_for_text(&format!("{revision}.txt")).await;
        assert!(!file.exists());
        browser.submit("[value=approve]").await;
        if elicits.is_none() {
            write = mcp.begin("files_write_file", &arguments).await;
        }
        mcp.finish(write).await.allowed();
        assert_eq!(fs::read_to_string(&file).unwrap(), "written");

        let grant = mcp.call("files_read_text_file", &json!({"path": file})).await.grant();
        stage.rig.world.revoke(&grant).await;
        mcp.call("files_read_text_file", &json!({"path": file})).await.stopped("grant_ended");
        mcp.hang_up().await;
    }
}

#[tokio::test]
#[ignore = "needs npm's MCP client and PyPI's mcp; run tests/run"]
async fn a_python_servers_results_and_errors_arrive_as_they_are() {
    let python = std::env::var("AGNAP_TEST_PYTHON").expect("tests/run sets AGNAP_TEST_PYTHON");
    let command = json!([python, concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers/mcp_notes.py")]);
    let weighing =
        access(json!({"notes.weigh": {"topic": {"one_of": ["tea", "missing"]}, "factor": {"wildcard": true}}}));
    let stage = Stage::with(&format!("[[mcp]]\nname = 'notes'\ncommand = {command}"), &weighing).await;
    for revision in [MODERN, LEGACY] {
        let mut mcp = stage.official(&stage.options("attestor", None), revision, None).await;
        until(async || mcp.tools().await.iter().any(|tool| tool["name"] == "notes_weigh")).await;
        let weighed = mcp.call("notes_weigh", &json!({"topic": "tea", "factor": 1.5})).await;
        assert_eq!(weighed.0["content"], json!([{"type": "text", "text": "tea", "annotations": {"priority": 0.75}}]));
        assert_eq!(weighed.0["structuredContent"], json!({"weight": 3.75}));
        let failed = mcp.call("notes_weigh", &json!({"topic": "missing"})).await.stopped("operation_failed");
        assert_eq!(failed.text(), "Error executing tool weigh: there is no such note");

        mcp.call("notes_weigh", &json!({"topic": "pay"})).await.pending();
        stage.approve_next().await;
        assert_eq!(mcp.call("notes_weigh", &json!({"topic": "pay"})).await.allowed().text(), "pay");
        stage.rig.world.revoke(&weighed.grant()).await;
        mcp.call("notes_weigh", &json!({"topic": "tea"})).await.stopped("grant_ended");
        mcp.hang_up().await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Chromium; run tests/run"]
async fn a_session_without_a_rule_can_delegate() {
    let stage = Stage::start().await;
    let mut mcp = stage.mcp("unknown", Some(&docs_access())).await;
    let link = mcp.call("issues_list", &issues_of("acme/docs")).await.pending();
    let browser = Chromium::signed_in(&stage.rig.world, "alice").await;
    browser.open(&link).await;
    browser.submit("[value=approve]").await;
    let root = mcp.call("issues_list", &issues_of("acme/docs")).await.grant();

    let given = mcp.call("agnap_delegate", &json!({"access": may_list("acme/docs")})).await.data();
    let mut command = stage.agnap(stage.home.path(), "mcp", &[]);
    let mut sub = Mcp::start(command.env("AGNAP_SESSION", given["endpoint"].as_str().unwrap()), LEGACY).await;
    assert_eq!(sub.call("issues_list", &issues_of("acme/docs")).await.pending(), given["approval_uri"]);
    assert_eq!(stage.approve_next().await["parent"], root);
    sub.call("issues_list", &issues_of("acme/docs")).await.allowed();
}
