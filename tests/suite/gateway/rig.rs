//! A real server, gateways, and a recording service behind them.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use agnap::client::{Owner, ResourceServer};
use agnap::gateway::Gateway;
use agnap::proof::{PrivateKey, sign_request};
use axum::http::{HeaderMap, HeaderName, Method};
use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::TestRunner;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::{TcpListener, TcpSocket};
use tokio::process::{Child, Command};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::recorder::Recorder;
pub use super::relay::Loss;
use super::relay::Relay;
use crate::support::{Database, World, operation};
pub use crate::support::{Held, new_key};

/// Stands for the recording service's URL in a connector.
pub const SERVICE: &str = "{service}";
pub const CREDENTIAL: &str = "s3cr3t/Tok+en\"=0123456789";
pub const ISSUES: &str = "
[[http]]
base_url = '{service}'
credential = { file = 'credential' }

[http.operations]
'issues.list' = { method = 'GET', path = '/repos/{+repository}/issues', query = ['state', 'label'], schema.properties.label.type = ['string', 'array'] }
'issues.delete' = { method = 'DELETE', path = '/repos/{+repository}/issues/{issue}' }

[http.operations.'issues.comment']
title = 'Post a comment'
method = 'POST'
path = '/repos/{+repository}/issues/{issue}/comments'
body = ['body']
schema = { required = ['body'], properties = { issue.type = 'integer', body.type = 'string' } }
";

/// Short enough that a clock moved past it still takes our signatures.
const RESERVATION_SECONDS: i64 = 60;
const PARTIES: &str = r#"
poll_wait_seconds = 1
owner = [{ name = "alice", key = "alice.pub.jwk" }, { name = "bob", key = "bob.pub.jwk" }]
resource_server = [{ id = "tools", key = "tools.pub.jwk", owners = ["*"], reserves = true, operations = ["*"], rights = ["none"] }]
rule = [
    { name = "bot", owner = "alice", client = "bot.pub.jwk", access = ["none"], delegation.mode = "automatic" },
    { name = "bobs-bot", owner = "bob", client = "bobs-bot.pub.jwk", access = ["none"], delegation.mode = "automatic" },
]
"#;

/// Makes tests, for each database, of functions that take a [`Rig`].
macro_rules! on_both_databases {
    ($($name:ident),* $(,)?) => {
        mod on_both {
            $crate::support::on_both! {$(
                async fn $name(database) { super::$name(super::Rig::start(database).await).await }
            )*}
        }
    };
}
pub(crate) use on_both_databases;

pub fn access(operations: Value) -> Value {
    json!([{"type": "agent_operation", "operations": operations}])
}

/// Anything in acme/docs.
pub fn docs_access() -> Value {
    let (docs, any) = (json!({"exact": "acme/docs"}), json!({"wildcard": true}));
    access(json!({
        "issues.list": {"repository": docs, "state": any, "label": any},
        "issues.comment": {"repository": docs, "issue": any, "body": any},
        "issues.delete": {"repository": docs, "issue": any},
    }))
}

pub fn capped_comments(calls: u32) -> Value {
    json!([operation("issues.comment", docs_access()[0]["operations"]["issues.comment"].clone(), Some(calls))])
}

pub fn comment(text: &str) -> Value {
    json!({"repository": "acme/docs", "issue": 7, "body": text})
}

/// Generated inputs, the same in every run.
pub fn samples<S: Strategy>(count: usize, strategy: S) -> Vec<S::Value> {
    let mut runner = TestRunner::deterministic();
    (0..count).map(|_| strategy.new_tree(&mut runner).unwrap().current()).collect()
}

/// The same token, in the hands of another key.
pub fn with_key(held: &Held, key: PrivateKey) -> Held {
    Held { key, ..held.clone() }
}

/// Waits for something that happens in the background. The limit only keeps a failure from hanging.
pub async fn until(mut condition: impl AsyncFnMut() -> bool) {
    let waiting = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), waiting).await.expect("it never happened");
}

/// A loopback port for another process. While this lives, the system gives the port to nobody else.
pub struct HeldPort(TcpSocket);

impl HeldPort {
    pub fn new() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        Self(socket)
    }

    pub fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap()
    }
}

pub fn agnap(folder: &std::path::Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_agnap"));
    command.current_dir(folder).args(arguments).env_clear().kill_on_drop(true);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// Reads the process's remarks up to the first that holds `words`, and goes on draining them.
pub async fn remark(process: &mut Child, words: &str) -> String {
    let (mut lines, mut earlier) = (BufReader::new(process.stderr.take().unwrap()).lines(), String::new());
    while let Some(line) = lines.next_line().await.unwrap() {
        if line.contains(words) {
            tokio::spawn(async move { while let Ok(Some(_)) = lines.next_line().await {} });
            return line;
        }
        earlier += &line;
    }
    panic!("it never said {words:?}: {earlier}");
}

pub struct Rig {
    pub world: World,
    pub service: Recorder,
    pub alice: Owner,
}

impl Rig {
    pub async fn start(database: Database) -> Self {
        Self::with_parties(database, PARTIES).await
    }

    /// Alice can also sign in.
    pub async fn with_password() -> Self {
        let parties = PARTIES.replace(r#"name = "alice","#, r#"name = "alice", password_file = "password","#);
        Self::with_parties(Database::Sqlite, &parties).await
    }

    /// With these keys at the top of the server's configuration.
    pub async fn with_settings(settings: &str) -> Self {
        Self::with_parties(Database::Sqlite, &format!("\n{settings}{PARTIES}")).await
    }

    async fn with_parties(database: Database, parties: &str) -> Self {
        let config = format!("reservation_timeout_seconds = {RESERVATION_SECONDS}{parties}");
        let world = World::with_config(database, &config).await;
        world.write("credential", CREDENTIAL);
        let alice = Owner::new(world.url.parse().unwrap(), world.key("alice"));
        Self { world, service: Recorder::start().await, alice }
    }

    pub async fn sqlite() -> Self {
        Self::start(Database::Sqlite).await
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.world.folder().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        self.world.write(name, text);
    }

    pub fn resource_server(&self) -> ResourceServer {
        ResourceServer::new(self.world.grant_endpoint().parse().unwrap(), "tools".to_owned(), self.world.key("tools"))
    }

    pub async fn pass_reservation_deadline(&self) {
        self.world.advance(RESERVATION_SECONDS + 1);
        self.world.clean_up().await;
    }

    /// A grant that alice has approved.
    pub async fn session(&self, access: Value) -> Held {
        self.world.bot_grant(&access).await
    }

    pub async fn session_of_bob(&self, access: Value) -> Held {
        let mut held = self.world.request(&self.world.key("bobs-bot"), &access, json!({})).await;
        Owner::new(self.world.url.parse().unwrap(), self.world.key("bob")).approve(held.id(), 1).await.unwrap();
        held.poll(&self.world).await.ok();
        held
    }

    /// Waits for a request in alice's inbox, and decides it.
    pub async fn decide_next(&self, decision: Value) -> Value {
        let pending = async || self.world.as_owner("alice", Method::GET, "/grants?state=pending", None).await.ok();
        until(async || !pending().await["grants"][0].is_null()).await;
        let request = pending().await["grants"][0].take();
        self.world.decide(request["id"].as_str().unwrap(), decision).await.ok();
        request
    }

    pub async fn gateway(&self, connectors: &str) -> TestGateway {
        self.launch(&self.world.grant_endpoint(), "", connectors).await
    }

    pub async fn gateway_at_path(&self, path: &str, connectors: &str) -> TestGateway {
        self.launch(&self.world.grant_endpoint(), path, connectors).await
    }

    pub async fn relay(&self) -> Relay {
        Relay::start(self.world.grant_endpoint().parse().unwrap(), self.world.key("tools")).await
    }

    pub async fn gateway_through(&self, relay: &Relay, connectors: &str) -> TestGateway {
        self.launch(&relay.grant_endpoint, "", connectors).await
    }

    pub async fn relayed_gateway(&self, connectors: &str) -> (TestGateway, Relay) {
        let relay = self.relay().await;
        (self.gateway_through(&relay, connectors).await, relay)
    }

    /// Another gateway with the same configuration and public URL, as behind a load balancer.
    pub async fn replica(&self, of: &TestGateway) -> TestGateway {
        serve(of.config.clone(), of.path.clone(), of.origin.clone(), TcpListener::bind("127.0.0.1:0").await.unwrap())
    }

    /// `agnap gateway`, as a process of its own.
    pub async fn gateway_process(&self, connectors: &str) -> (Child, TestGateway) {
        let port = HeldPort::new();
        let config = self.configure(&self.world.grant_endpoint(), port.address(), "", connectors);
        let mut command = agnap(self.world.folder(), &["gateway", "--config", config.to_str().unwrap()]);
        let mut process = command.env("GITHUB_TOKEN", CREDENTIAL).spawn().unwrap();
        // With an MCP server that is slow to start, it may have no operations yet.
        remark(&mut process, "The gateway ").await;
        (process, TestGateway { config, ..TestGateway::at(port.address()) })
    }

    /// As [`Self::gateway_process`], with more variables, and with its remarks left to read.
    pub async fn watched_gateway(&self, connectors: &str, env: &[(&str, &str)]) -> (Child, TestGateway) {
        let port = HeldPort::new();
        let config = self.configure(&self.world.grant_endpoint(), port.address(), "", connectors);
        let mut command = agnap(self.world.folder(), &["gateway", "--config", config.to_str().unwrap()]);
        let process = command.envs(env.iter().copied()).spawn().unwrap();
        until(async || tokio::net::TcpStream::connect(port.address()).await.is_ok()).await;
        (process, TestGateway { config, ..TestGateway::at(port.address()) })
    }

    async fn launch(&self, grant_endpoint: &str, path: &str, connectors: &str) -> TestGateway {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let config = self.configure(grant_endpoint, address, path, connectors);
        serve(config, path.to_owned(), format!("http://{address}"), listener)
    }

    fn configure(&self, grant_endpoint: &str, address: SocketAddr, path: &str, connectors: &str) -> PathBuf {
        let text = format!(
            "listen = '{address}'\npublic_url = 'http://{address}{path}'\n\
             authorization_server = {{ grant_endpoint = '{grant_endpoint}', id = 'tools', key = 'tools.jwk' }}\n{}",
            connectors.replace(SERVICE, &self.service.url)
        );
        self.world.write(&format!("gateway-{}.toml", address.port()), &text)
    }
}

fn serve(config: PathBuf, path: String, origin: String, listener: TcpListener) -> TestGateway {
    let reached = TestGateway::at(listener.local_addr().unwrap());
    let (stop, stopped) = oneshot::channel();
    let served = tokio::spawn(Gateway::load(&config).unwrap().serve(listener, async { drop(stopped.await) }));
    TestGateway { config, path, origin, running: Some((stop, served)), ..reached }
}

/// A gateway, or another service that takes calls as one does.
pub struct TestGateway {
    pub origin: String,
    path: String,
    address: SocketAddr,
    config: PathBuf,
    client: reqwest::Client,
    running: Option<(oneshot::Sender<()>, JoinHandle<std::io::Result<()>>)>,
}

/// A signed request, to send as often as a test likes.
#[derive(Clone)]
pub struct Signed {
    pub method: Method,
    pub route: String,
    pub headers: HeaderMap,
    pub body: String,
}

impl TestGateway {
    pub fn at(address: SocketAddr) -> Self {
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let origin = format!("http://{address}");
        Self { origin, path: String::new(), address, config: PathBuf::new(), client, running: None }
    }

    pub async fn stop(self) {
        let (stop, served) = self.running.unwrap();
        drop(stop);
        served.await.unwrap().unwrap();
    }

    pub fn sign(&self, agent: &Held, operation: &str, arguments: Value) -> Signed {
        let body = json!({"arguments": arguments}).to_string();
        self.sign_raw(agent, Method::POST, &format!("/operations/{operation}"), &body, &[])
    }

    pub fn sign_raw(
        &self,
        agent: &Held,
        method: Method,
        route: &str,
        body: &str,
        more: &[(&'static str, &str)],
    ) -> Signed {
        let token = format!("GNAP {}", agent.token());
        let headers = more.iter().copied().chain([("authorization", token.as_str())]);
        let mut headers =
            headers.map(|(name, value)| (HeaderName::from_static(name), value.parse().unwrap())).collect();
        let (target, now) = (format!("{}{}{route}", self.origin, self.path), time::OffsetDateTime::now_utc());
        sign_request(&agent.key, &method, &target, &mut headers, body.as_bytes(), now, Some(&agnap::random::id()))
            .unwrap();
        Signed { method, route: route.to_owned(), headers, body: body.to_owned() }
    }

    /// Sends a request, and leaves the body of its answer to be read.
    pub async fn start(&self, signed: &Signed) -> reqwest::Result<reqwest::Response> {
        let url = format!("http://{}{}{}", self.address, self.path, signed.route);
        let request = self.client.request(signed.method.clone(), url).headers(signed.headers.clone());
        request.body(signed.body.clone()).send().await
    }

    pub async fn try_send(&self, signed: &Signed) -> reqwest::Result<Answer> {
        let response = self.start(signed).await?;
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Ok(Answer { status, headers, body: response.json().await.unwrap_or_default() })
    }

    pub async fn send(&self, signed: &Signed) -> Answer {
        self.try_send(signed).await.unwrap()
    }

    pub async fn call(&self, agent: &Held, operation: &str, arguments: Value) -> Answer {
        self.send(&self.sign(agent, operation, arguments)).await
    }

    /// A gateway serves before a slow MCP server has listed its tools.
    pub async fn wait_for_operations(&self, agent: &Held) {
        until(async || self.list(agent).await.ok()["operations"][0].is_object()).await;
    }

    pub async fn list(&self, agent: &Held) -> Answer {
        self.send(&self.sign_raw(agent, Method::GET, "/operations", "", &[])).await
    }
}

pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Value,
}

impl Answer {
    #[track_caller]
    pub fn ok(&self) -> &Value {
        assert_eq!(self.status, 200, "{}", self.body);
        &self.body
    }

    #[track_caller]
    pub fn result(&self) -> &Value {
        self.ok().get("result").unwrap()
    }

    /// The `error` member.
    #[track_caller]
    pub fn refused(&self, status: u16, code: &str) -> &Value {
        assert_eq!((self.status, self.body["error"]["code"].as_str()), (status, Some(code)), "{}", self.body);
        &self.body["error"]
    }
}
