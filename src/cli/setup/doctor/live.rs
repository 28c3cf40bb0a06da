//! Trying the database, the server, the gateway and the tools.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::Result;
use http::Method;
use time::OffsetDateTime;
use time::format_description::well_known::Rfc2822;
use tokio::net::TcpStream;
use tokio::time::timeout;
use url::Url;

use super::Findings;
use super::offline::Setup;
use crate::cli::options::grant_endpoint;
use crate::client::call::PublicCatalog;
use crate::client::{ClientError, ResourceServer};
use crate::clock;
use crate::gateway::Gateway;
use crate::gateway::connectors::mcp::Server;
use crate::proof::{Algorithm, PrivateKey};
use crate::store::Location;

const CHECK_TIMEOUT: Duration = Duration::from_secs(10);
/// The difference between clocks that is reported. Signatures fail at 120 s by default.
const WORRYING_SKEW_SECONDS: i64 = 30;
const SET_CLOCKS: &str = "set the clock of both machines, by NTP";
const CERTIFICATE_ADVICE: &str = "serve a current certificate for that host, with its chain; \
                                trust a private authority by `ca` in the gateway's file, or by SSL_CERT_FILE";

pub(super) async fn check(setup: &Setup, findings: &mut Findings) -> Result<()> {
    if let Some(server) = &setup.server {
        check_database(&server.database, findings).await;
    }
    let listen = setup.server.as_ref().map(|server| server.listen);
    match (&setup.gateway, &setup.server) {
        (Some(gateway), _) => {
            if check_server(gateway.authorization_server(), listen, findings).await? {
                check_pairing(gateway.authorization_server(), findings).await;
            }
            check_gateway(gateway, findings).await;
            for server in gateway.mcp_servers().filter(|server| server.find_program().is_ok()) {
                check_tools(server, findings).await;
            }
            for service in gateway.services() {
                check_service(service, findings).await;
            }
        }
        (None, Some(server)) => {
            let key = PrivateKey::generate(Algorithm::Ed25519)?;
            let unknown_client = ResourceServer::new(grant_endpoint(&server.public_url)?, String::new(), key);
            check_server(&unknown_client, listen, findings).await?;
        }
        (None, None) => {}
    }
    Ok(())
}

async fn check_database(database: &Location, findings: &mut Findings) {
    let (name, advice) = match database {
        Location::Sqlite(path) => (path.display().to_string(), "check `data_dir`, and run this as the server's user"),
        Location::Postgres(_) => {
            ("PostgreSQL".into(), "start it, and check the host, port, user and password in `database`")
        }
    };
    match timeout(CHECK_TIMEOUT, database.probe()).await {
        Ok(Ok(())) => findings.pass("database", format_args!("{name} can be used")),
        Ok(Err(error)) => findings.fail("database", format!("{name} cannot be used: {error}"), advice),
        Err(_) => findings.fail("database", format!("{name} does not answer"), advice),
    }
}

async fn is_listening(mut address: SocketAddr) -> bool {
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    matches!(timeout(CHECK_TIMEOUT, TcpStream::connect(address)).await, Ok(Ok(_)))
}

/// Whether a certificate was refused. It goes by rustls's words, since that error is buried in those of I/O.
fn is_about_certificate(error: &impl ToString) -> bool {
    error.to_string().contains("invalid peer certificate")
}

/// Returns whether the server answers as the server that was meant.
async fn check_server(client: &ResourceServer, listen: Option<SocketAddr>, findings: &mut Findings) -> Result<bool> {
    let endpoint = client.grant_endpoint();
    let request = client.signer().request(Method::GET, endpoint.join("/health/ready")?).timeout(CHECK_TIMEOUT);
    let health = match request.send().await {
        Ok(health) => health,
        Err(error) => {
            match listen {
                _ if is_about_certificate(&error) => findings.fail("TLS", error, CERTIFICATE_ADVICE),
                Some(listen) if is_listening(listen).await => {
                    let advice = "make the server's public_url, and grant_endpoint, the address at which it is reached";
                    let cause = format!("the server listens on {listen}, but there is {error}");
                    findings.fail("public URL", cause, advice);
                }
                _ => {
                    findings.fail("server", error, "start it with `agnap serve --config FILE`, or correct its address")
                }
            }
            return Ok(false);
        }
    };
    let date = health.headers.get(http::header::DATE);
    let date = date.and_then(|date| OffsetDateTime::parse(date.to_str().ok()?, &Rfc2822).ok());
    match date.map(|date| (date - clock::now()).whole_seconds()) {
        Some(skew) if skew.abs() > WORRYING_SKEW_SECONDS => {
            let way = if skew > 0 { "ahead of" } else { "behind" };
            findings.fail("clock", format!("the server's clock is {} s {way} this machine's", skew.abs()), SET_CLOCKS);
        }
        Some(_) => findings.pass("clock", "the server's clock agrees with this machine's"),
        None => {}
    }
    if let Err(error) = client.discover().await {
        let advice =
            "make grant_endpoint the running server's public_url followed by /gnap; a proxy must pass /.well-known/";
        findings.fail("public URL", error, advice);
        return Ok(false);
    }
    match health.status.is_server_error() {
        true => findings.fail("server", format!("{endpoint} is not ready"), "its log says why; check its database"),
        false => findings.pass("server", format_args!("it answers at {endpoint}")),
    }
    Ok(true)
}

async fn check_pairing(client: &ResourceServer, findings: &mut Findings) {
    match client.introspect(&crate::random::id(), None).await {
        Ok(_) => findings.pass("pairing", "the running server accepts the gateway's key"),
        Err(ClientError::Gnap { error, .. }) if error.description.contains("clock") => {
            let cause = format!("the server refuses the gateway's signature: {}", error.description);
            findings.fail("clock", cause, SET_CLOCKS);
        }
        Err(error) => {
            let advice = format!(
                "give the server a [[resource_server]] with id = {:?} and the gateway's public key, and restart it",
                client.id()
            );
            findings.fail("pairing", error, advice);
        }
    }
}

async fn check_gateway(gateway: &Gateway, findings: &mut Findings) {
    let (url, listen, client) = (gateway.public_url(), gateway.listen_address(), gateway.authorization_server());
    let cause = match timeout(CHECK_TIMEOUT, PublicCatalog::fetch(url, client.signer())).await {
        Ok(Ok(catalog)) if catalog.grant_endpoint == *client.grant_endpoint() => {
            return findings.pass("gateway", format_args!("it answers at {url}"));
        }
        Ok(Ok(catalog)) => {
            let cause = format!("the gateway at {url} uses the server {}", catalog.grant_endpoint);
            return findings.fail("gateway", cause, "restart it with this configuration, or correct public_url");
        }
        Ok(Err(error)) if is_about_certificate(&error) => return findings.fail("TLS", error, CERTIFICATE_ADVICE),
        Ok(Err(error)) => error.to_string(),
        Err(_) => format!("{url} does not answer"),
    };
    if is_listening(listen).await {
        let advice = "make the gateway's public_url the address at which agents reach it";
        let cause = format!("something listens on {listen}, but no gateway is at {url}: {cause}");
        findings.fail("public URL", cause, advice);
    } else {
        findings.fail("gateway", cause, "start it with `agnap gateway`, or add `--gateway FILE` to `agnap serve`");
    }
}

async fn check_tools(server: &Server, findings: &mut Findings) {
    let name = server.name();
    match (server.fetch_tools().await, server.pinned()) {
        (Err(cause), _) => {
            let advice = "check its `command` and `env`, or its `url` and credential, in the gateway's configuration";
            findings.fail("tools", format!("the MCP server `{name}` cannot be used: {cause}"), advice);
        }
        (Ok(offered), Some(pinned)) if *offered != pinned => {
            let cause = format!("tools of `{name}` differ from their pins, and are refused");
            let advice = format!("read `agnap tools diff {name}`, then run `agnap tools accept {name}`");
            findings.fail("tools", cause, advice);
        }
        (Ok(offered), _) => findings.pass("tools", format_args!("the MCP server `{name}` has {} tools", offered.len())),
    }
}

/// Connects to a service, and sends no request, which could have an effect.
async fn check_service(url: &Url, findings: &mut Findings) {
    let address = format!("{}:{}", url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or_default());
    let cause = match timeout(CHECK_TIMEOUT, TcpStream::connect(&address)).await {
        Ok(Ok(_)) => return findings.pass("service", format_args!("{address} takes connections")),
        Ok(Err(error)) => format!("{address} cannot be reached: {error}"),
        Err(_) => format!("{address} does not answer"),
    };
    let advice = "start the service, or correct its base_url";
    let has_proxy = ["HTTPS_PROXY", "https_proxy", "ALL_PROXY"].iter().any(|name| std::env::var_os(name).is_some());
    match has_proxy && url.scheme() == "https" && !crate::public_url::is_loopback(url) {
        true => findings.warn("service", format!("{cause}; the proxy was not tried"), advice),
        false => findings.fail("service", cause, advice),
    }
}
