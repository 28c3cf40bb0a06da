//! The official TypeScript client, on both revisions.

use serde_json::json;

use super::stage::*;
use crate::gateway::rig::remark;

#[tokio::test]
#[ignore = "needs npm's MCP client; run tests/run"]
async fn without_elicitation_the_result_carries_the_link() {
    let stage = Stage::start().await;
    for revision in [MODERN, LEGACY] {
        let mut mcp = stage.official(&stage.options("attestor", Some(&may_list("acme/docs"))), revision, None).await;
        let tools = mcp.tools().await;
        assert!(tools.iter().any(|tool| tool["name"] == "issues_list" && tool["annotations"]["readOnlyHint"] == true));
        let grant = mcp.call("issues_list", &issues_of("acme/docs")).await.grant();
        mcp.call("issues_comment", &comment("hi")).await.pending();
        let retry = mcp.begin("issues_comment", &comment("hi")).await;
        stage.approve_next().await;
        assert_eq!(mcp.finish(retry).await.data(), json!({"ok": true}));
        mcp.hang_up().await;
        assert_eq!(stage.state_of(&grant).await, "cancelled");
    }
}

#[tokio::test]
#[ignore = "needs npm's MCP client; run tests/run"]
async fn with_elicitation_one_call_waits_for_the_owner() {
    let stage = Stage::start().await;
    let options = stage.options("attestor", Some(&may_list("acme/docs")));
    for (done, revision) in [MODERN, LEGACY].into_iter().enumerate() {
        let mut declining = stage.official(&options, revision, Some("decline")).await;
        declining.call("issues_comment", &comment("hi")).await.pending();
        declining.hang_up().await;

        let mut mcp = stage.official(&options, revision, Some("accept")).await;
        let call = mcp.begin("issues_comment", &comment("hi")).await;
        let prompt = mcp.next(|message| message["method"] == "elicitation/create").await["params"].take();
        // The client has accepted, which approves nothing.
        assert_eq!(mcp.call("agnap_status", &json!({})).await.data()["pending"][0]["approval_uri"], prompt["url"]);
        assert_eq!((prompt["mode"].as_str(), stage.rig.service.count()), (Some("url"), done));
        stage.approve_next().await;
        mcp.finish(call).await.allowed();
        mcp.hang_up().await;
    }
}

#[tokio::test]
#[ignore = "needs npm's MCP client; run tests/run"]
async fn an_undecided_call_is_answered_before_the_client_gives_up() {
    let stage = Stage::start().await;
    let options = stage.options("attestor", Some(&may_list("acme/docs")));
    let undecided = async |revision| {
        stage.official(&options, revision, Some("accept")).await.call("issues_comment", &comment("hi")).await.pending()
    };
    tokio::join!(undecided(MODERN), undecided(LEGACY));
}

#[tokio::test]
#[ignore = "needs npm's MCP client; run tests/run"]
async fn the_tools_appear_once_the_gateway_starts() {
    let mut stage = Stage::start().await;
    let config = format!("--config=gateway-{}.toml", stage.gateway_url.rsplit_once(':').unwrap().1);
    for revision in [MODERN, LEGACY] {
        stage.gateway.kill().await.unwrap();
        let _port = tokio::net::TcpSocket::new_v4().inspect(|socket| {
            socket.set_reuseaddr(true).unwrap();
            socket.bind(stage.gateway_url["http://".len()..].parse().unwrap()).unwrap();
        });
        let mut mcp = stage.official(&stage.options("attestor", None), revision, None).await;
        assert_eq!(mcp.tools().await.len(), 3);
        stage.gateway =
            stage.agnap(stage.rig.world.folder(), "gateway", std::slice::from_ref(&config)).spawn().unwrap();
        remark(&mut stage.gateway, "The gateway serves").await;
        mcp.next(|message| message["method"] == "notifications/tools/list_changed").await;
        assert_eq!(mcp.tools().await.len(), 6);
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
#[ignore = "needs npm's MCP client and Linux 6.12; run tests/run"]
async fn a_confined_client_reaches_its_session_by_stdio_and_by_http() {
    let stage = Stage::start().await;
    for revision in [MODERN, LEGACY] {
        // This client passes on few variables, and not the session's.
        for mut settings in
            [json!({"command": AGNAP, "args": ["mcp", "--gateway", stage.gateway_url]}), json!({"url": "/mcp"})]
        {
            (settings["revision"], settings["elicits"]) = (revision.into(), "accept".into());
            let mut run =
                stage.agnap(stage.home.path(), "run", &stage.options("attestor", Some(&may_list("acme/docs"))));
            run.args(["--", "node"]).arg(peer("mcp-client.js")).arg(settings.to_string());
            let mut mcp = Mcp::start(&mut run, revision).await;
            let grant = mcp.call("issues_list", &issues_of("acme/docs")).await.grant();
            let call = mcp.begin("issues_comment", &comment("hi")).await;
            assert_eq!(stage.approve_next().await["parent"], grant);
            mcp.finish(call).await.allowed();
            mcp.hang_up().await;
            assert_eq!(stage.state_of(&grant).await, "cancelled");
        }
    }
}
