//! Limits, logs, metrics, traces and shutdown.

mod inbox;
mod metrics;
mod overload;
mod shutdown;
mod slow_peers;
mod telemetry;

use std::net::SocketAddr;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use http::Method;
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::{TcpListener, TcpSocket};
use tokio::process::{Child, Command};
use tokio::task::JoinHandle;

use crate::support::{Database, Draft, Held, World, operation};

const METRICS: &str = "metrics_listen = \"127.0.0.1:0\"\n";
const NO_TIME_OUTS: &str = "timeouts = { header_seconds = 3600, body_seconds = 3600, idle_seconds = 3600 }\n";
const CREDENTIAL: &str = "the-credential-of-the-service";

fn listing() -> Value {
    json!([operation("issues.list", json!({}), None)])
}

/// What the rule for [`listing`] leaves to the owner.
fn commenting() -> Value {
    json!([operation("issues.comment", json!({}), None)])
}

fn config(settings: &str) -> String {
    format!("{settings}\n{}{}", World::parties_with_passwords(), World::rule(&listing()))
}

async fn until<T>(mut look: impl AsyncFnMut() -> Option<T>) -> T {
    let looking = async {
        loop {
            match look().await {
                Some(found) => return found,
                None => tokio::time::sleep(Duration::from_millis(20)).await,
            }
        }
    };
    tokio::time::timeout(Duration::from_secs(60), looking).await.expect("it never happened")
}

async fn mock(router: Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, router).into_future());
    url
}

/// A world whose server is a [`Process`] at the public URL. The socket keeps the port for it.
async fn world_for_process(database: Database) -> (World, TcpSocket) {
    let (mut world, port) = (World::stopped(database).await, TcpSocket::new_v4().unwrap());
    port.set_reuseaddr(true).unwrap();
    port.bind(([127, 0, 0, 1], 0).into()).unwrap();
    world.address = port.local_addr().unwrap();
    (world, port)
}

/// The real binary, with its log in JSON. It is killed when it is dropped.
struct Process {
    child: Child,
    log: Arc<Mutex<Vec<Value>>>,
    reading: JoinHandle<()>,
    address: SocketAddr,
    metrics: SocketAddr,
}

impl Process {
    /// On the world's `agnap.toml`, which must hold [`METRICS`], but on a port of its own.
    async fn server(world: &World, environment: &[(&str, &str)]) -> Self {
        let environment = [environment, &[("AGNAP_LISTEN", "127.0.0.1:0")]].concat();
        Self::start(world, &["serve", "--config", "agnap.toml"], &environment).await
    }

    /// With one operation, `issues.list`.
    async fn gateway(world: &World, service: &str, settings: &str, environment: &[(&str, &str)]) -> Self {
        let config = format!(
            "listen = '127.0.0.1:0'\npublic_url = 'http://localhost'\n{METRICS}{settings}\n\
             [authorization_server]\ngrant_endpoint = '{}'\nid = 'tools'\nkey = 'tools.jwk'\n\
             [[http]]\nbase_url = '{service}'\ncredential = {{ env = 'SERVICE_TOKEN' }}\n\
             [http.operations.'issues.list']\nmethod = 'POST'\npath = '/issues'\n",
            world.grant_endpoint()
        );
        world.write("gateway.toml", &config);
        Self::start(world, &["gateway"], &[environment, &[("SERVICE_TOKEN", CREDENTIAL)]].concat()).await
    }

    async fn start(world: &World, arguments: &[&str], environment: &[(&str, &str)]) -> Self {
        Self::of(Command::new(env!("CARGO_BIN_EXE_agnap")).args(arguments), world, environment).await
    }

    async fn of(command: &mut Command, world: &World, environment: &[(&str, &str)]) -> Self {
        let mut child = (command.current_dir(world.folder()))
            .env_clear()
            .envs([("AGNAP_LOG_FORMAT", "json"), ("RUST_LOG", "agnap=debug")])
            .envs(environment.iter().copied())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let (log, mut lines) =
            (Arc::<Mutex<Vec<Value>>>::default(), BufReader::new(child.stderr.take().unwrap()).lines());
        let kept = log.clone();
        let reading = tokio::spawn(async move {
            while let Some(line) = lines.next_line().await.unwrap() {
                kept.lock().push(serde_json::from_str(&line).unwrap_or_else(|_| panic!("not JSON: {line}")));
            }
        });
        let address_in = |message: &str| {
            assert!(!reading.is_finished(), "{:?}", log.lock());
            log.lock().iter().find(|line| line["message"] == message)?["address"].as_str()?.parse().ok()
        };
        let (address, metrics) = until(async || address_in("listening").zip(address_in("serving metrics"))).await;
        Self { child, log, reading, address, metrics }
    }

    async fn metrics(&self, world: &World) -> String {
        world.draft(Method::GET, "http://localhost/metrics").to(self.metrics).send().await.text
    }

    async fn until_metric(&self, world: &World, is_line: impl Fn(&str) -> bool) {
        until(async || self.metrics(world).await.lines().any(&is_line).then_some(())).await;
    }

    async fn until_gauge(&self, world: &World, name: &str, value: usize) {
        self.until_metric(world, |line| line == format!("agnap_{name} {value}")).await;
    }

    fn call(&self, world: &World, agent: &Held) -> Draft {
        let draft = world.draft(Method::POST, "http://localhost/operations/issues.list").to(self.address);
        draft.token(agent.token()).json(&json!({"arguments": {}})).signed(&agent.key)
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.child.id().unwrap().cast_signed()).unwrap(), signal).unwrap();
    }

    /// Sends SIGTERM, and gives the whole log once the process has ended well.
    async fn stop(mut self) -> Vec<Value> {
        self.signal(Signal::TERM);
        assert!(self.child.wait().await.unwrap().success(), "{:?}", self.log.lock());
        self.reading.await.unwrap();
        self.log.lock().clone()
    }
}

fn long_poll(world: &World, held: &Held, server: &Process) -> Draft {
    held.continuation(world, Method::POST).header("prefer", "wait=60").signed(&held.key).to(server.address)
}

async fn limited(limits: &str) -> (World, Process) {
    let world = World::with_config(
        Database::Sqlite,
        &config(&format!("{METRICS}poll_wait_seconds = 600\n{NO_TIME_OUTS}limits = {{ {limits} }}")),
    )
    .await;
    let server = Process::server(&world, &[]).await;
    (world, server)
}
