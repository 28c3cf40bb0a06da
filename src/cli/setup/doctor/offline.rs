//! What the files alone show.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::Path;

use super::Findings;
use crate::domain::ResourceServer;
use crate::gateway::Gateway;
use crate::public_url::{PublicUrl, is_loopback};
use crate::server::{Config, StartError};
use crate::store::Location;

/// What a server's configuration comes to.
pub struct ServerSetup {
    pub listen: SocketAddr,
    pub public_url: PublicUrl,
    resource_servers: BTreeMap<String, ResourceServer>,
    pub database: Location,
}

fn read_server(path: &Path) -> Result<ServerSetup, StartError> {
    let config = Config::load(path)?.with_environment()?;
    let (public_url, resource_servers, database) = config.outline()?;
    Ok(ServerSetup { listen: config.listen, public_url, resource_servers, database })
}

/// The parts whose configuration loads.
pub struct Setup {
    pub server: Option<ServerSetup>,
    pub gateway: Option<Gateway>,
}

impl Setup {
    pub(super) fn check(server: Option<&Path>, gateway: Option<&Path>, findings: &mut Findings) -> Self {
        let server = server.and_then(|path| loaded("server configuration", path, read_server(path), findings));
        let gateway = gateway.and_then(|path| loaded("gateway configuration", path, Gateway::load(path), findings));
        if let Some(server) = &server {
            check_port("server", &server.public_url, server.listen, findings);
        }
        if let Some(gateway) = &gateway {
            check_port("gateway", gateway.public_url(), gateway.listen_address(), findings);
            for server in gateway.mcp_servers() {
                if let Err(cause) = server.find_program() {
                    findings.fail("tools", format!("`{}`: {cause}", server.name()), "correct its `command`");
                }
            }
        }
        if let Some((server, gateway)) = server.as_ref().zip(gateway.as_ref()) {
            check_pair(server, gateway, findings);
        }
        Self { server, gateway }
    }
}

fn loaded<T>(check: &'static str, path: &Path, result: Result<T, impl ToString>, findings: &mut Findings) -> Option<T> {
    let cause = match result {
        Ok(part) => {
            findings.pass(check, format_args!("{} and the files that it names can be used", path.display()));
            return Some(part);
        }
        Err(error) => error.to_string(),
    };
    let advice = match &cause {
        _ if !path.exists() => "correct the path, or run `agnap init`",
        cause if cause.contains("is not set") => "set that variable where it runs, or keep the secret in a `file`",
        cause if cause.contains("the secret is empty") => "put the secret there",
        cause if cause.contains("(os error 2)") => "create that file, or correct its path; `agnap key new` makes keys",
        cause if cause.contains("(os error 13)") => "run this as the user that agnap runs as",
        _ => "correct that setting",
    };
    findings.fail(check, cause.trim_end(), advice);
    None
}

fn check_port(part: &str, public_url: &PublicUrl, listen: SocketAddr, findings: &mut Findings) {
    let Ok(url) = public_url.origin().parse::<url::Url>() else { return };
    // Only a warning, since a proxy or a container may map one port to the other.
    if is_loopback(&url) && url.port_or_known_default() != Some(listen.port()) {
        let cause = format!("the {part} listens on port {}, but its public_url is {public_url}", listen.port());
        findings.warn("public URL", cause, "give both the same port, unless a proxy stands between them");
    }
}

fn check_pair(server: &ServerSetup, gateway: &Gateway, findings: &mut Findings) {
    let (client, endpoint) = (gateway.authorization_server(), server.public_url.join("/gnap"));
    if client.grant_endpoint().as_str() != endpoint {
        let cause =
            format!("the gateway's grant_endpoint is {}, but the server's is {endpoint}", client.grant_endpoint());
        findings.fail("public URL", cause, "make grant_endpoint the server's public_url followed by /gnap");
    }
    let id = client.id();
    let Some(entry) = server.resource_servers.get(id) else {
        let advice = format!("add a [[resource_server]] with id = {id:?} and the gateway's public key");
        return findings.warn("pairing", format!("the server's configuration has no resource server `{id}`"), advice);
    };
    let unserved: Vec<_> = gateway.operations().filter(|name| !entry.operations.matches(name)).take(5).collect();
    if entry.key != *client.signer().key().public() {
        let advice = "name the public half of the gateway's key in that [[resource_server]]";
        findings.fail("pairing", format!("the server knows `{id}` by another key than the gateway's"), advice);
    } else if !entry.reserves {
        let advice = "add `reserves = true` to its [[resource_server]]";
        findings.fail("pairing", format!("`{id}` may not reserve calls"), advice);
    } else if !unserved.is_empty() {
        let cause = format!("no grant can reach operations such as {}", unserved.join(", "));
        findings.warn("pairing", cause, format!("add them to `operations` of the resource server `{id}`"));
    } else {
        findings.pass("pairing", format_args!("the server's configuration has the gateway as `{id}`"));
    }
}
