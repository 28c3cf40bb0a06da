//! A whole governed call through `agnap gateway`, and the same call made directly.

use std::net::SocketAddr;

use anyhow::Result;
use serde_json::json;

use crate::bare::{self, SERVICE_ANSWER, SERVICE_PATH};
use crate::deployment::{Deployment, RESOURCE_SERVER, agnap};
use crate::grants::{CLIENTS, OPERATION, arguments, capped_access, round_robin};
use crate::measure::{Measurement, Target};
use crate::options::Load;
use crate::process::{Process, READY_PATH, free_address};
use crate::request::{Endpoint, Expected, content_type};

pub async fn measure_direct(load: Load) -> Result<Measurement> {
    let service = bare::start().await?;
    let (endpoint, headers) = (Endpoint::post(service.address, SERVICE_PATH), content_type("application/json"));
    let call =
        || Ok(vec![endpoint.request(&headers, arguments().to_string().as_bytes(), Expected::once(SERVICE_ANSWER))?]);
    Target::alone(&service).measure(load, call).await
}

pub async fn measure_governed(deployment: &Deployment, load: Load) -> Result<Measurement> {
    let service = bare::start().await?;
    let gateway = start(deployment, service.address).await?;
    let grants = deployment.roots(CLIENTS, &capped_access()).await?;

    let endpoint = Endpoint::post(gateway.address, &format!("/operations/{OPERATION}"));
    let mut next_grant = round_robin(&grants);
    let call = || {
        let (grant, body) = (next_grant()?, json!({"arguments": arguments()}));
        Ok(vec![endpoint.signed(&grant.key, Some(&grant.token), Some(&body), Expected::once(SERVICE_ANSWER))?])
    };
    let behind = [service.id(), deployment.server.id()].into_iter().chain(deployment.postgres_process).collect();
    Target { front: &gateway, behind }.measure(load, call).await
}

async fn start(deployment: &Deployment, service: SocketAddr) -> Result<Process> {
    let connector = format!(
        r#"
        [[http]]
        base_url = "http://{service}"
        credential = {{ header = "Authorization", prefix = "Bearer ", env = "SERVICE_TOKEN" }}

        [http.operations."{OPERATION}"]
        method = "POST"
        path = "{SERVICE_PATH}"
        body = ["repository", "issue", "body"]
        schema = {{ type = "object", required = ["repository", "issue", "body"] }}
        "#
    );
    start_with(deployment, &connector).await
}

pub async fn start_with(deployment: &Deployment, connector: &str) -> Result<Process> {
    let (folder, address, grant_endpoint) = (deployment.folder.path(), free_address()?, deployment.grant.url());
    agnap::files::write_private(&folder.join("tools.jwk"), deployment.resource_server.to_jwk().to_string().as_bytes())?;
    let config = format!(
        r#"
        listen = "{address}"
        public_url = "http://{address}"

        [authorization_server]
        grant_endpoint = "{grant_endpoint}"
        id = "{RESOURCE_SERVER}"
        key = "tools.jwk"

        {connector}
        "#
    );
    let mut command = agnap("gateway", folder, &config)?;
    Process::start(command.env("SERVICE_TOKEN", agnap::random::id()), address, READY_PATH).await
}
