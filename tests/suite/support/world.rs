use std::collections::HashMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use agnap::proof::PrivateKey;
use agnap::protocol::Timestamp;
use agnap::server::{Cleanup, Clock, Config, Server, StartError};
use http::Method;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::TempDir;
use time::{Duration, OffsetDateTime};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::database::{Database, Scratch};
use super::wire::{Draft, Reply, new_key};

/// Of both owners.
pub const PASSWORD: &str = "correct horse battery";

/// A server on loopback, with its files in a folder of their own.
///
/// A configuration names its files freely: each `NAME.pub.jwk` in it is made on the spot, beside `NAME.jwk`, and
/// [`World::key`] gives that key.
pub struct World {
    /// The public URL.
    pub url: String,
    pub address: SocketAddr,
    folder: TempDir,
    keys: Mutex<HashMap<String, PrivateKey>>,
    socket: std::net::TcpListener,
    skew_millis: Arc<AtomicI64>,
    instances: Mutex<Vec<Instance>>,
    postgres: Option<Scratch>,
}

struct Instance {
    stop: oneshot::Sender<()>,
    served: JoinHandle<std::io::Result<()>>,
    cleanup: Cleanup,
    setup_link: Option<String>,
}

impl World {
    /// `alice` and `bob` own; `tools` reserves and serves both; `photos` serves `alice` and does not reserve.
    pub const PARTIES: &str = r#"
        [[owner]]
        name = "alice"
        key = "alice.pub.jwk"

        [[owner]]
        name = "bob"
        key = "bob.pub.jwk"

        [[resource_server]]
        id = "tools"
        key = "tools.pub.jwk"
        owners = ["alice", "bob"]
        reserves = true
        operations = ["issues.*", "payment.*", "files.*"]
        rights = ["read", "write"]

        [[resource_server]]
        id = "photos"
        key = "photos.pub.jwk"
        owners = ["alice"]
        operations = ["photos.*"]
        rights = ["photo-api"]
    "#;

    /// [`Self::PARTIES`] with a password for each owner, which takes a moment to hash.
    pub fn parties_with_passwords() -> String {
        ["alice", "bob"].iter().fold(Self::PARTIES.to_owned(), |text, name| {
            text.replacen(&format!("name = \"{name}\""), &format!("name = \"{name}\"\npassword_file = \"password\""), 1)
        })
    }

    /// A rule of `alice` named `bot`, for the key `bot`, that delegates automatically. More of its settings may follow.
    pub fn rule(access: &Value) -> String {
        let access = toml::Value::try_from(Plain(access)).unwrap();
        format!(
            "\n[[rule]]\nname = \"bot\"\nowner = \"alice\"\nclient = \"bot.pub.jwk\"\naccess = {access}\n\
             delegation = {{ mode = \"automatic\", max_depth = 32 }}\n"
        )
    }

    /// The usual parties, and no rule.
    pub async fn new(database: Database) -> Self {
        Self::with_config(database, Self::PARTIES).await
    }

    /// The usual parties, and [`Self::rule`].
    pub async fn with_rule(database: Database, access: &Value) -> Self {
        Self::with_config(database, &format!("{}{}", Self::PARTIES, Self::rule(access))).await
    }

    /// Any `agnap.toml` but for `listen` and `database`. `{port}` in it stands for the server's.
    pub async fn with_config(database: Database, config: &str) -> Self {
        let mut world = Self::stopped(database).await;
        world.write_config(config);
        world.start().await.unwrap();
        world
    }

    /// With no configuration yet, and no server running.
    pub async fn stopped(database: Database) -> Self {
        let socket = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        socket.set_nonblocking(true).unwrap();
        let address = socket.local_addr().unwrap();
        let world = Self {
            url: String::new(),
            address,
            folder: TempDir::new().unwrap(),
            keys: Mutex::default(),
            socket,
            skew_millis: Arc::default(),
            instances: Mutex::default(),
            postgres: if database == Database::Postgres { Some(Scratch::create().await) } else { None },
        };
        world.write("password", &format!("{PASSWORD}\n"));
        world
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.folder().join(name);
        std::fs::write(&path, text).unwrap();
        path
    }

    pub fn postgres_url(&self) -> Option<&str> {
        self.postgres.as_ref().map(|scratch| scratch.url.as_str())
    }

    /// The key in `NAME.jwk`, made on first use.
    pub fn key(&self, name: &str) -> PrivateKey {
        let known = self.keys.lock().get(name).cloned();
        known.unwrap_or_else(|| self.keep_key(name, new_key()))
    }

    /// Makes this the key in `NAME.jwk`, unless there is one, and gives the one that is there.
    pub fn keep_key(&self, name: &str, key: PrivateKey) -> PrivateKey {
        let write = || {
            self.write(&format!("{name}.jwk"), &key.to_jwk().to_string());
            self.write(&format!("{name}.pub.jwk"), &json!(key.public()).to_string());
            key
        };
        self.keys.lock().entry(name.to_owned()).or_insert_with(write).clone()
    }

    pub fn write_config(&mut self, config: &str) -> PathBuf {
        let config = config.replace("{port}", &self.address.port().to_string());
        for name in config.split('"').filter_map(|text| text.strip_suffix(".pub.jwk")) {
            self.key(name);
        }
        let declared =
            config.parse::<toml::Table>().ok().and_then(|table| Some(table.get("public_url")?.as_str()?.to_owned()));
        self.url = declared.clone().unwrap_or_else(|| format!("http://{}", self.address));
        let public_url = declared.map_or(format!("public_url = \"{}\"\n", self.url), |_| String::new());
        let database = self.postgres_url().map_or(String::new(), |url| format!("database = \"{url}\"\n"));
        self.write("agnap.toml", &format!("listen = \"{}\"\n{public_url}{database}{config}", self.address))
    }

    pub async fn start(&self) -> Result<(), StartError> {
        self.serve_on(tokio::net::TcpListener::from_std(self.socket.try_clone().unwrap()).unwrap()).await
    }

    /// One more server in this process, on the same database and with the same public URL.
    pub async fn add_instance(&self) -> SocketAddr {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        self.serve_on(listener).await.unwrap();
        address
    }

    async fn serve_on(&self, listener: tokio::net::TcpListener) -> Result<(), StartError> {
        let skew = self.skew_millis.clone();
        let clock = Clock::new(move || {
            Timestamp::from(OffsetDateTime::now_utc()) + Duration::milliseconds(skew.load(Ordering::SeqCst))
        });
        let server = Server::open(Config::load(&self.folder().join("agnap.toml"))?, listener, clock).await?;
        let (stop, stopped) = oneshot::channel();
        let cleanup = server.cleanup();
        let setup_link = server.setup_link().map(str::to_owned);
        let served = tokio::spawn(server.run(async move { drop(stopped.await) }));
        self.instances.lock().push(Instance { stop, served, cleanup, setup_link });
        Ok(())
    }

    /// Stops every instance. The port stays ours, so a request then waits and is not refused.
    pub async fn stop(&self) {
        let instances = std::mem::take(&mut *self.instances.lock());
        for Instance { stop, served, .. } in instances {
            drop(stop);
            served.await.unwrap().unwrap();
        }
    }

    pub async fn restart(&self) {
        self.stop().await;
        self.start().await.unwrap();
    }

    pub async fn reconfigure(&mut self, config: &str) {
        self.write_config(config);
        self.restart().await;
    }

    /// The servers' time, which requests are also signed with.
    pub fn now(&self) -> OffsetDateTime {
        OffsetDateTime::now_utc() + Duration::milliseconds(self.skew_millis.load(Ordering::SeqCst))
    }

    pub fn advance(&self, seconds: i64) {
        self.skew_millis.fetch_add(seconds * 1000, Ordering::SeqCst);
    }

    pub fn setup_link(&self) -> Option<String> {
        self.instances.lock()[0].setup_link.clone()
    }

    pub async fn clean_up(&self) {
        let cleanup = self.instances.lock()[0].cleanup.clone();
        cleanup.run_once().await.unwrap();
    }

    pub fn grant_endpoint(&self) -> String {
        format!("{}/gnap", self.url)
    }

    /// To a whole URL, or to a route below the public URL.
    pub fn draft(&self, method: Method, target: &str) -> Draft {
        let url = if target.starts_with('/') { format!("{}{target}", self.url) } else { target.to_owned() };
        Draft { method, url, headers: Default::default(), body: Vec::new(), address: self.address, now: self.now() }
    }

    /// A resource server's signed call to `introspect`, `reserve`, `settle` or `operations`.
    pub fn as_server(&self, id: &str, endpoint: &str, mut body: Value) -> Draft {
        body["resource_server"] = id.into();
        self.draft(Method::POST, &format!("/gnap/{endpoint}")).json(&body).signed(&self.key(id))
    }

    pub async fn introspect(&self, id: &str, token: &str) -> Value {
        self.as_server(id, "introspect", json!({"access_token": token})).send().await.ok()
    }

    /// Whether `tools` is told that the token is active.
    pub async fn is_active(&self, token: &str) -> bool {
        self.introspect("tools", token).await["active"].as_bool().unwrap()
    }

    /// The body of a reserve request, with fresh ids.
    pub fn reservation(token: &str, operation: &str, arguments: Value) -> Value {
        let (reservation, proof_id) = (agnap::random::id(), agnap::random::id());
        json!({"access_token": token, "reservation": reservation, "proof_id": proof_id, "operation": operation, "arguments": arguments})
    }

    /// The decision that `tools` gets, with the `reservation` id added.
    pub async fn reserve(&self, token: &str, operation: &str, arguments: Value) -> Value {
        self.reserve_with(token, operation, arguments, json!({})).await
    }

    /// As [`Self::reserve`], with more members in the request.
    pub async fn reserve_with(&self, token: &str, operation: &str, arguments: Value, more: Value) -> Value {
        let mut body = Self::reservation(token, operation, arguments);
        body.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap());
        let mut decision = self.as_server("tools", "reserve", body.clone()).send().await.ok();
        decision["reservation"] = body["reservation"].clone();
        decision
    }

    /// Settles as `tools`, and gives the state.
    pub async fn settle(&self, decision: &Value, outcome: &str) -> String {
        let body = json!({"settlements": [{"reservation": decision["reservation"], "outcome": outcome}]});
        self.as_server("tools", "settle", body).send().await.ok()["settlements"][0]["state"]
            .as_str()
            .unwrap()
            .to_owned()
    }

    /// An owner's signed call to a route below `/owner/api`.
    pub async fn as_owner(&self, name: &str, method: Method, route: &str, body: Option<Value>) -> Reply {
        let draft = self.draft(method, &format!("/owner/api{route}"));
        body.map_or(draft.clone(), |body| draft.json(&body)).signed(&self.key(name)).send().await
    }

    /// Adds a standing rule of this owner, for the key in `KEY.jwk`.
    pub async fn add_rule(&self, owner: &str, name: &str, key: &str, access: &Value) -> Reply {
        let rule = json!({"name": name, "key": self.key(key).public(), "access": access});
        self.as_owner(owner, Method::POST, "/rules", Some(rule)).await
    }

    /// The entries of an export that an owner gets from this route, once it has verified.
    pub async fn verified_log(&self, owner: &str, route: &str) -> Vec<Value> {
        let keys = serde_json::from_value(self.draft(Method::GET, "/gnap/jwks").send().await.ok()).unwrap();
        let export = self.as_owner(owner, Method::GET, route, None).await.text;
        let mut verifier = agnap::protocol::audit::Verifier::new(&keys, None);
        export.lines().for_each(|line| verifier.push(line).unwrap());
        let entries = verifier.finish().unwrap().entries as usize;
        export.lines().take(entries).map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The grant as `alice` sees it.
    pub async fn view(&self, id: &str) -> Value {
        self.as_owner("alice", Method::GET, &format!("/grants/{id}"), None).await.ok()
    }

    /// Decides as `alice`, on the current revision unless the decision names one.
    pub async fn decide(&self, id: &str, mut decision: Value) -> Reply {
        if decision["revision"].is_null() {
            decision["revision"] = self.view(id).await["revision"].clone();
        }
        self.as_owner("alice", Method::POST, &format!("/grants/{id}/decision"), Some(decision)).await
    }

    pub async fn approve(&self, id: &str) {
        self.decide(id, json!({"decision": "approve"})).await.ok();
    }

    pub async fn revoke(&self, id: &str) {
        assert_eq!(self.as_owner("alice", Method::DELETE, &format!("/grants/{id}"), None).await.status, 204);
    }
}

/// Serializes numbers as numbers, which `serde_json`'s exact ones do only into JSON.
struct Plain<'a>(&'a Value);

impl serde::Serialize for Plain<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Number(number) => match number.as_i64() {
                Some(integer) => serializer.serialize_i64(integer),
                None => serializer.serialize_f64(number.as_f64().unwrap()),
            },
            Value::Array(elements) => serializer.collect_seq(elements.iter().map(Plain)),
            Value::Object(members) => serializer.collect_map(members.iter().map(|(name, value)| (name, Plain(value)))),
            scalar => scalar.serialize(serializer),
        }
    }
}
