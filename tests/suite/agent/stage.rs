//! A server, a gateway process and a recording service, with an MCP client in front.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use http::Method;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

pub use crate::gateway::rig::{CREDENTIAL, ISSUES, access, capped_comments, comment, docs_access, until};
use crate::gateway::rig::{Rig, agnap};

pub const AGNAP: &str = env!("CARGO_BIN_EXE_agnap");
pub const MODERN: &str = "2026-07-28";
pub const LEGACY: &str = "2025-11-25";

/// The attestor's rule allows anything in acme/docs. A key named `unknown` has no rule.
const PARTIES: &str = r#"
poll_wait_seconds = 1
owner = [{ name = "alice", key = "alice.pub.jwk", password_file = "password" }]
resource_server = [{ id = "tools", key = "tools.pub.jwk", owners = ["*"], reserves = true, operations = ["*"] }]
[[rule]]
name = "laptop"
owner = "alice"
attestor = "attestor.pub.jwk"
access_file = "standing.json"
delegation.mode = "automatic"
"#;

pub struct Stage {
    pub rig: Rig,
    pub gateway: Child,
    pub gateway_url: String,
    pub home: TempDir,
}

impl Stage {
    pub async fn start() -> Self {
        Self::with(ISSUES, &docs_access()).await
    }

    pub async fn with(connectors: &str, standing: &Value) -> Self {
        let mut rig = Rig::sqlite().await;
        rig.write("standing.json", &standing.to_string());
        rig.world.reconfigure(PARTIES).await;
        let (gateway, reached) = rig.gateway_process(connectors).await;
        Self { rig, gateway, gateway_url: reached.origin, home: TempDir::new().unwrap() }
    }

    /// The options of a session whose attestor is `attestor` or `unknown`.
    pub fn options(&self, attestor: &str, task: Option<&Value>) -> Vec<String> {
        let key = self.rig.path(&format!("{attestor}.jwk"));
        let mut options = vec![format!("--gateway={}", self.gateway_url), format!("--attestor={}", key.display())];
        options.extend(task.map(|task| format!("--access={}", self.access_file(task).display())));
        options
    }

    pub fn access_file(&self, access: &Value) -> PathBuf {
        let path = self.home.path().join(format!("task{}.json", agnap::random::id()));
        std::fs::write(&path, access.to_string()).unwrap();
        path
    }

    pub fn agnap(&self, folder: &Path, verb: &str, options: &[String]) -> Command {
        let mut command = agnap(folder, &[verb]);
        command.env("AGNAP_GATEWAY_URL", &self.gateway_url);
        command.args(options).env("HOME", self.home.path()).env("PATH", std::env::var_os("PATH").unwrap());
        command
    }

    /// `agnap mcp`, spoken to directly.
    pub async fn mcp(&self, attestor: &str, task: Option<&Value>) -> Mcp {
        Mcp::start(&mut self.agnap(self.home.path(), "mcp", &self.options(attestor, task)), LEGACY).await
    }

    /// `agnap mcp`, behind the official client. `elicits` is that client's answer to a URL elicitation.
    pub async fn official(&self, options: &[String], revision: &str, elicits: Option<&str>) -> Mcp {
        let args = [&["mcp".to_owned()], options].concat();
        let settings = json!({"command": AGNAP, "args": args, "revision": revision, "elicits": elicits});
        let mut node = Command::new("node");
        Mcp::start(node.arg(peer("mcp-client.js")).arg(settings.to_string()).env("HOME", self.home.path()), revision)
            .await
    }

    pub async fn grants(&self, state: &str) -> Vec<Value> {
        let route = format!("/grants?state={state}");
        self.rig.world.as_owner("alice", Method::GET, &route, None).await.ok()["grants"].as_array().unwrap().clone()
    }

    pub async fn state_of(&self, grant: &str) -> Value {
        self.rig.world.view(grant).await["state"].take()
    }

    pub async fn approve_next(&self) -> Value {
        self.rig.decide_next(json!({"decision": "approve"})).await
    }
}

pub fn peer(name: &str) -> PathBuf {
    Path::new(&std::env::var("AGNAP_TEST_PEERS").expect("tests/run sets AGNAP_TEST_PEERS")).join(name)
}

/// JSON-RPC lines to and from a process.
pub struct Mcp {
    pub process: Child,
    lines: Lines<BufReader<ChildStdout>>,
    unread: Vec<Value>,
    last_id: u64,
}

impl Mcp {
    pub async fn start(command: &mut Command, revision: &str) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::inherit()).kill_on_drop(true);
        let mut process = command.spawn().unwrap();
        let lines = BufReader::new(process.stdout.take().unwrap()).lines();
        let mut client = Self { process, lines, unread: Vec::new(), last_id: 0 };
        let hello =
            json!({"protocolVersion": revision, "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}});
        assert_eq!(client.request("initialize", hello).await["result"]["protocolVersion"], revision);
        client.write(&json!({"jsonrpc": "2.0", "method": "notifications/initialized"})).await;
        client
    }

    pub async fn write(&mut self, message: &Value) {
        self.process.stdin.as_mut().unwrap().write_all(format!("{message}\n").as_bytes()).await.unwrap();
    }

    pub async fn send(&mut self, method: &str, params: Value) -> u64 {
        self.last_id += 1;
        self.write(&json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params})).await;
        self.last_id
    }

    pub async fn next(&mut self, is_wanted: impl Fn(&Value) -> bool) -> Value {
        loop {
            if let Some(position) = self.unread.iter().position(&is_wanted) {
                return self.unread.remove(position);
            }
            let line = tokio::time::timeout(Duration::from_secs(120), self.lines.next_line()).await;
            self.unread.push(serde_json::from_str(&line.unwrap().unwrap().expect("it hung up")).unwrap());
        }
    }

    pub async fn request(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params).await;
        self.next(|message| message["id"] == id).await
    }

    pub async fn tools(&mut self) -> Vec<Value> {
        self.request("tools/list", json!({})).await["result"]["tools"].as_array().unwrap().clone()
    }

    pub async fn begin(&mut self, tool: &str, arguments: &Value) -> u64 {
        self.send("tools/call", json!({"name": tool, "arguments": arguments})).await
    }

    pub async fn finish(&mut self, id: u64) -> ToolResult {
        let mut answer = self.next(|message| message["id"] == id).await;
        assert!(answer["result"].is_object(), "{answer}");
        ToolResult(answer["result"].take())
    }

    pub async fn call(&mut self, tool: &str, arguments: &Value) -> ToolResult {
        let id = self.begin(tool, arguments).await;
        self.finish(id).await
    }

    pub async fn hang_up(mut self) {
        drop(self.process.stdin.take());
        assert!(self.process.wait().await.unwrap().success());
    }
}

pub struct ToolResult(pub Value);

impl ToolResult {
    pub fn text(&self) -> &str {
        self.0["content"][0]["text"].as_str().unwrap()
    }

    pub fn governance(&self) -> &Value {
        &self.0["_meta"]["agnap/governance"]
    }

    #[track_caller]
    pub fn allowed(self) -> Self {
        assert!(self.governance()["code"] == "allowed" && self.0["isError"] != true, "{}", self.0);
        self
    }

    /// The grant that allowed it.
    #[track_caller]
    pub fn grant(self) -> String {
        self.allowed().governance()["grant"].as_str().unwrap().to_owned()
    }

    #[track_caller]
    pub fn data(self) -> Value {
        self.allowed().0["structuredContent"].take()
    }

    #[track_caller]
    pub fn stopped(self, code: &str) -> Self {
        assert!(self.governance()["code"] == code && self.0["isError"] == true, "{}", self.0);
        self
    }

    /// The link, which the model can read too.
    #[track_caller]
    pub fn pending(self) -> String {
        let result = self.stopped("approval_pending");
        let link = result.governance()["approval_uri"].as_str().unwrap();
        assert!(result.text().contains(link));
        link.to_owned()
    }
}

pub fn issues_of(repository: &str) -> Value {
    json!({"repository": repository})
}

pub fn may_list(repository: &str) -> Value {
    access(json!({"issues.list": {"repository": {"exact": repository}, "state": {"wildcard": true}}}))
}
