//! `agnap serve` on an empty database, with one owner, one resource server and a standing rule for each client key.

use std::fmt::Write;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use agnap::proof::{PrivateKey, ProofMethod};
use agnap::protocol::{RESOURCE_DISCOVERY_PATH, ResourceDiscovery};
use anyhow::Result;
use http::{HeaderMap, Method};
use sqlx::{Connection as _, PgConnection};
use tempfile::TempDir;
use url::Url;

use crate::connection::Connection;
use crate::grants::{self, CLIENTS, OPERATION, new_key};
use crate::measure::Target;
use crate::process::{Process, READY_PATH, free_address};
use crate::request::{Endpoint, Expected};

pub const RESOURCE_SERVER: &str = "tools";

#[derive(Clone, Copy)]
pub enum Database {
    Sqlite,
    Postgres,
}

pub struct Deployment {
    pub server: Process,
    pub owner: PrivateKey,
    pub resource_server: PrivateKey,
    pub clients: Vec<PrivateKey>,
    /// Of the clients and the resource server.
    pub proof: ProofMethod,
    pub grant: Endpoint,
    pub introspection: Endpoint,
    pub reservation: Endpoint,
    pub settlement: Endpoint,
    pub postgres_process: Option<u32>,
    pub folder: TempDir,
}

impl Deployment {
    pub async fn start(database: Database) -> Result<Self> {
        Self::proving(database, ProofMethod::HttpSig).await
    }

    pub async fn proving(database: Database, proof: ProofMethod) -> Result<Self> {
        Self::with(database, proof, |_| Ok(String::new())).await
    }

    /// `more` writes any files into the folder, and gives what follows the owner's table in the configuration.
    pub async fn with(
        database: Database,
        proof: ProofMethod,
        more: impl FnOnce(&Path) -> Result<String>,
    ) -> Result<Self> {
        let settings = match proof {
            ProofMethod::Mtls => "trusted_proxies = ['127.0.0.1']\nclient_cert_header = true",
            _ => "",
        };
        Self::configured(database, proof, settings, more).await
    }

    /// Each grant is over after a second, so housekeeping ends as many as the load makes.
    pub async fn short_lived(database: Database) -> Result<Self> {
        Self::configured(database, ProofMethod::HttpSig, "grant_lifetime_seconds = 1", |_| Ok(String::new())).await
    }

    async fn configured(
        database: Database,
        proof: ProofMethod,
        settings: &str,
        more: impl FnOnce(&Path) -> Result<String>,
    ) -> Result<Self> {
        let (folder, address) = (TempDir::new()?, free_address()?);
        let (owner, resource_server) = (new_key()?, new_key()?);
        let clients = (0..CLIENTS).map(|_| new_key()).collect::<Result<Vec<_>>>()?;
        let (database_line, postgres_process) = match database {
            Database::Sqlite => (String::new(), None),
            Database::Postgres => (
                format!(r#"database = "{}""#, empty_postgres_database().await?),
                Some(env::var("AGNAP_BENCH_POSTGRES_PID")?.parse()?),
            ),
        };

        let write_key = |name: &str, key: &PrivateKey| {
            fs::write(folder.path().join(format!("{name}.pub.jwk")), serde_json::to_vec(key.public())?)
        };
        let attestor = new_key()?;
        fs::write(folder.path().join("attestor.jwk"), attestor.to_jwk().to_string())?;
        write_key("attestor", &attestor)?;
        write_key("owner", &owner)?;
        write_key("tools", &resource_server)?;
        fs::write(folder.path().join("access.json"), grants::access().to_string())?;
        fs::write(folder.path().join("sessions.json"), crate::mcp::session_access().to_string())?;
        let mut config = format!(
            r#"
            listen = "{address}"
            public_url = "http://{address}"
            data_dir = "data"
            token_lifetime_seconds = 3600
            {database_line}
            {settings}

            [[resource_server]]
            id = "{RESOURCE_SERVER}"
            key = "tools.pub.jwk"
            proof = "{proof}"
            owners = ["owner"]
            reserves = true
            operations = ["{OPERATION}", "large.*"]

            [[rule]]
            name = "sessions"
            owner = "owner"
            attestor = "attestor.pub.jwk"
            access_file = "sessions.json"
            "#
        );
        for (number, client) in clients.iter().enumerate() {
            write_key(&format!("client-{number}"), client)?;
            write!(
                config,
                r#"
                [[rule]]
                name = "rule-{number}"
                owner = "owner"
                client = "client-{number}.pub.jwk"
                access_file = "access.json"
                otherwise = "deny"
                delegation = {{ mode = "automatic", max_depth = 32 }}
                "#
            )?;
        }
        config.push_str("\n[[owner]]\nname = 'owner'\nkey = 'owner.pub.jwk'\n");
        config.push_str(&more(folder.path())?);
        let server = Process::start(&mut agnap("serve", folder.path(), &config)?, address, READY_PATH).await?;

        let discovery = Endpoint::new(Method::GET, address, RESOURCE_DISCOVERY_PATH);
        let discovery = discovery.request(&HeaderMap::new(), b"", Expected::SUCCESS)?;
        let urls: ResourceDiscovery = serde_json::from_str(Connection::open(address).await?.demand(&discovery).await?)?;
        let endpoint = |url: &str| Url::parse(url).map(|url| Endpoint::post(address, url.path()).proving(proof));
        Ok(Self {
            grant: endpoint(&urls.grant_request_endpoint)?,
            introspection: endpoint(&urls.introspection_endpoint)?,
            reservation: endpoint(&urls.reservation_endpoint)?,
            settlement: endpoint(&urls.settlement_endpoint)?,
            server,
            owner,
            resource_server,
            clients,
            proof,
            postgres_process,
            folder,
        })
    }

    pub fn target(&self) -> Target<'_> {
        Target { front: &self.server, behind: self.postgres_process.into_iter().collect() }
    }
}

/// Writes the configuration into `folder`, and gives the command that runs with it.
pub fn agnap(verb: &str, folder: &Path, config: &str) -> Result<Command> {
    let file = folder.join(verb).with_extension("toml");
    fs::write(&file, config)?;
    let mut command = Command::new(env!("CARGO_BIN_EXE_agnap"));
    command.arg(verb).arg("--config").arg(file);
    Ok(command)
}

/// In the throwaway server that `benches/run` started.
async fn empty_postgres_database() -> Result<Url> {
    let mut url = Url::parse(&env::var("AGNAP_BENCH_POSTGRES")?)?;
    let mut connection = PgConnection::connect(url.as_str()).await?;
    for statement in ["DROP DATABASE IF EXISTS agnap_load WITH (FORCE)", "CREATE DATABASE agnap_load", "CHECKPOINT"] {
        sqlx::raw_sql(statement).execute(&mut connection).await?;
    }
    connection.close().await?;
    url.set_path("agnap_load");
    Ok(url)
}
