//! The baseline: npm's `oidc-provider`, in memory, with `private_key_jwt` clients. It runs `benches/peer/server.js`.

use std::collections::BTreeMap;
use std::process::Command;
use std::{env, fs};

use agnap::proof::{PrivateKey, jws};
use anyhow::Result;
use serde::Deserialize;
use serde_json::json;
use tempfile::NamedTempFile;
use time::OffsetDateTime;

use crate::generator::fetch_all;
use crate::grants::{CLIENTS, TOKENS, new_key, round_robin};
use crate::measure::{Measurement, Target};
use crate::options::Load;
use crate::process::{Process, free_address};
use crate::request::{Endpoint, Expected, Request, content_type};

/// Set by `benches/run`: where the peer is installed.
pub const FOLDER_VARIABLE: &str = "AGNAP_BENCH_PEER";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PeerWork {
    Token,
    Introspection,
}

impl PeerWork {
    pub fn name(self) -> &'static str {
        match self {
            Self::Token => "token",
            Self::Introspection => "introspection",
        }
    }
}

struct Client {
    id: String,
    key: PrivateKey,
}

impl Client {
    fn new(id: String) -> Result<Self> {
        Ok(Self { id, key: new_key()? })
    }

    /// A form, authenticated by an assertion with a fresh `jti` (RFC 7523 §2.2).
    fn request(&self, endpoint: &Endpoint, fields: &[(&str, &str)], expected: Expected) -> Result<Request> {
        let now = OffsetDateTime::now_utc().unix_timestamp();
        let claims = json!({
            "iss": self.id, "sub": self.id, "aud": endpoint.url(), "jti": agnap::random::id(), "iat": now, "exp": now + 120,
        });
        let form = url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs(fields)
            .append_pair("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer")
            .append_pair("client_assertion", &jws::sign(&self.key, "JWT", &claims)?)
            .finish();
        endpoint.request(&content_type("application/x-www-form-urlencoded"), form.as_bytes(), expected)
    }
}

#[derive(Deserialize)]
struct Issued {
    access_token: String,
}

pub async fn measure(work: PeerWork, load: Load) -> Result<Measurement> {
    let resource_server = Client::new("tools".to_owned())?;
    let clients = (0..CLIENTS).map(|number| Client::new(format!("client-{number}"))).collect::<Result<Vec<_>>>()?;
    let peer = start(clients.iter().chain([&resource_server])).await?;

    let token_endpoint = Endpoint::post(peer.address, "/token");
    let mut next_client = round_robin(&clients);
    let fields = [("grant_type", "client_credentials"), ("scope", "read")];
    let mut token_request = || next_client()?.request(&token_endpoint, &fields, Expected::TOKEN);
    if work == PeerWork::Token {
        return Target::alone(&peer).measure(load, || Ok(vec![token_request()?])).await;
    }

    let requests = (0..TOKENS).map(|_| token_request()).collect::<Result<Vec<_>>>()?;
    let tokens: Vec<Issued> = fetch_all(peer.address, &requests).await?;
    let mut next_token = round_robin(&tokens);
    let endpoint = Endpoint::post(peer.address, "/token/introspection");
    let introspection =
        || Ok(vec![resource_server.request(&endpoint, &[("token", &next_token()?.access_token)], Expected::ACTIVE)?]);
    Target::alone(&peer).measure(load, introspection).await
}

async fn start(clients: impl Iterator<Item = &Client>) -> Result<Process> {
    let keys: BTreeMap<_, _> = clients.map(|client| (&client.id, client.key.public())).collect();
    let keys_file = NamedTempFile::new()?;
    fs::write(&keys_file, serde_json::to_vec(&keys)?)?;

    let address = free_address()?;
    let mut node = Command::new("node");
    node.current_dir(env::var(FOLDER_VARIABLE)?).env("NODE_ENV", "production");
    node.arg("server.js").arg(address.port().to_string()).arg(keys_file.path());
    Process::start(&mut node, address, "/.well-known/openid-configuration").await
}
