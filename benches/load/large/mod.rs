//! Single requests on large inputs, each beside one about a tenth of the size, to show how cost grows.

mod owner;

use std::path::Path;
use std::time::{Duration, Instant};

use agnap::proof::{PrivateKey, ProofMethod};
use anyhow::{Context, Result};
use http::{HeaderMap, Method};
use serde_json::{Map, Value, json};

use crate::connection::Connection;
use crate::deployment::{Database, Deployment};
use crate::generator::fetch_all;
use crate::grants::{Grant, capped_access, new_key};
use crate::request::{Endpoint, Expected, Request};
use crate::{bare, gateway, mcp, pages};

const REPEATS: usize = 9;
const ALLOWED: Expected = Expected::once(r#""decision":"allow""#);

pub struct Timing {
    pub work: String,
    pub size: usize,
    pub took: Duration,
}

struct Bench {
    server: Deployment,
    client: PrivateKey,
    cookie: HeaderMap,
    timings: Vec<Timing>,
}

fn constraints() -> Value {
    json!({"name": {"regex": "[a-z]+"}, "count": {"range": {"max": 9}}, "text": {"wildcard": true}})
}

fn item_of(operations: usize) -> Value {
    let operations: Map<_, _> = (0..operations).map(|number| (format!("large.{number}"), constraints())).collect();
    json!([{"type": "agent_operation", "operations": operations}])
}

pub async fn measure(database: Database, audit_entries: usize) -> Result<Vec<Timing>> {
    let client = new_key()?;
    let rule = |folder: &Path| {
        std::fs::write(folder.join("large.pub.jwk"), serde_json::to_vec(client.public())?)?;
        std::fs::write(folder.join("large.json"), item_of(500).to_string())?;
        let rule = "[[rule]]\nname = 'large'\nowner = 'owner'\nclient = 'large.pub.jwk'\naccess_file = 'large.json'";
        Ok(format!("{}\n{rule}", pages::give_password(folder)?))
    };
    let server = Deployment::with(database, ProofMethod::HttpSig, rule).await?;
    agnap::files::write_private(&server.folder.path().join("owner.jwk"), server.owner.to_jwk().to_string().as_bytes())?;
    let mut bench = Bench { cookie: pages::sign_in(&server).await?, server, client, timings: Vec::new() };
    for (operations, kibibytes, depth, children, polls, entries) in
        [(50, 100, 3, 1000, 200, audit_entries / 10), (500, 1000, 32, 10_000, 2000, audit_entries)]
    {
        bench.operations(operations).await?;
        bench.items(operations).await?;
        bench.arguments(kibibytes).await?;
        bench.depth(depth).await?;
        bench.children(children).await?;
        bench.long_polls(polls).await?;
        bench.open_api(2 * operations).await?;
        bench.audit(entries).await?;
    }
    Ok(bench.timings)
}

impl Bench {
    /// The median.
    async fn time(&mut self, work: &str, size: usize, request: impl Fn(&Deployment) -> Result<Request>) -> Result<()> {
        let mut times = Vec::new();
        for _ in 0..REPEATS {
            let request = request(&self.server)?;
            let mut connection = Connection::open(request.address).await?;
            let start = Instant::now();
            connection.demand(&request).await.context(work.to_owned())?;
            times.push(start.elapsed());
        }
        self.record(work, size, *times.select_nth_unstable(REPEATS / 2).1);
        Ok(())
    }

    fn record(&mut self, work: &str, size: usize, took: Duration) {
        self.timings.push(Timing { work: work.to_owned(), size, took });
    }

    async fn grant_of(&self, access: &Value) -> Result<Grant> {
        let request = |key: &PrivateKey| Ok((key.clone(), self.server.root_request(key, access)?));
        self.server.obtain(&[&self.client], request).await?.pop().context("there is no grant")
    }

    async fn root(&self) -> Result<Grant> {
        self.server.roots(1, &capped_access()).await?.pop().context("there is no root")
    }

    async fn operations(&mut self, count: usize) -> Result<()> {
        let (grant, client) = (self.grant_of(&item_of(count)).await?, self.client.clone());
        self.time("operations: grant", count, |server| server.root_request(&client, &item_of(count))).await?;
        let introspection = json!({"access_token": grant.token});
        let introspect = |server: &Deployment| {
            server.as_resource_server(&server.introspection, introspection.clone(), Expected::ACTIVE)
        };
        self.time("operations: introspect", count, introspect).await?;
        self.time("operations: reserve", count, |server| reserve(server, &grant, 0, "")).await?;
        self.views("operations", count, &grant.id).await?;
        self.consent(count, &grant).await
    }

    /// One for each operation. The last is called once all the others have counters.
    async fn items(&mut self, count: usize) -> Result<()> {
        let item =
            |number| json!({"type": "agent_operation", "operations": {format!("large.{number}"): constraints()}});
        let (access, client): (Value, _) = ((0..count).rev().map(item).collect(), self.client.clone());
        self.time("items: grant", count, |server| server.root_request(&client, &access)).await?;
        let grant = self.grant_of(&access).await?;
        let calls = (0..count).map(|number| reserve(&self.server, &grant, number, "")).collect::<Result<Vec<_>>>()?;
        fetch_all::<Value>(self.server.server.address, &calls).await?;
        self.time("items, all used: reserve", count, |server| reserve(server, &grant, 0, "")).await?;
        self.views("items, all used", count, &grant.id).await
    }

    async fn arguments(&mut self, kibibytes: usize) -> Result<()> {
        let (grant, text) = (self.grant_of(&item_of(1)).await?, "x".repeat(kibibytes << 10));
        self.time("KiB of arguments: reserve", kibibytes, |server| reserve(server, &grant, 0, &text)).await?;
        let service = bare::start().await?;
        let connector = format!(
            "[[http]]\nbase_url = 'http://{}'\noperations.'large.0' = {{ method = 'POST', path = '{}', body = ['name', 'count', 'text'] }}",
            service.address,
            bare::SERVICE_PATH
        );
        let gateway = gateway::start_with(&self.server, &connector).await?;
        let (endpoint, body) =
            (Endpoint::post(gateway.address, "/operations/large.0"), json!({"arguments": arguments(&text)}));
        let call = |_: &Deployment| {
            endpoint.signed(&grant.key, Some(&grant.token), Some(&body), Expected::once(bare::SERVICE_ANSWER))
        };
        self.time("KiB of arguments: gateway call", kibibytes, call).await?;
        self.record("KiB of arguments: MCP call", kibibytes, mcp::time_call_with(&self.server, &text).await?);
        Ok(())
    }

    async fn depth(&mut self, depth: usize) -> Result<()> {
        let mut grant = self.root().await?;
        for _ in 0..depth {
            grant = self.server.children(&[&grant]).await?.pop().context("there is no child")?;
        }
        self.time("depth: reserve", depth, |server| server.reserve(&grant, &agnap::random::id())).await?;
        self.views("depth", depth, &grant.id).await
    }

    async fn children(&mut self, count: usize) -> Result<()> {
        let root = self.root().await?;
        let child = self.server.children(&vec![&root; count]).await?.pop().context("there is no child")?;
        self.time("children: reserve", count, |server| server.reserve(&child, &agnap::random::id())).await?;
        self.views("children", count, &root.id).await
    }

    async fn open_api(&mut self, count: usize) -> Result<()> {
        let body = json!({"content": {"application/json": {"schema": {"$ref": "#/components/schemas/Note"}}}});
        let parameters = json!([{"name": "id", "in": "path", "required": true, "schema": {"type": "integer"}}]);
        let operation =
            |n| json!({"post": {"operationId": format!("{n}"), "parameters": parameters, "requestBody": body}});
        let paths: Map<_, _> = (0..count).map(|n| (format!("/notes{n}/{{id}}"), operation(n))).collect();
        let note = json!({"type": "object", "properties": {"text": {"type": "string", "pattern": "^[a-z]+$"}}});
        let document = json!({"openapi": "3.1.0", "paths": paths, "components": {"schemas": {"Note": note}}});
        std::fs::write(self.server.folder.path().join("api.json"), document.to_string())?;
        let connector = "[[http]]\nbase_url = 'http://127.0.0.1'\nopenapi = { file = 'api.json', allow = ['*'], prefix = 'large.' }";
        let gateway = gateway::start_with(&self.server, connector).await?;
        self.record("OpenAPI operations: gateway start", count, gateway.start_to_ready);
        let grant = self.grant_of(&item_of(count / 2)).await?;
        let (endpoint, listed) = (
            Endpoint::new(Method::GET, gateway.address, "/operations"),
            Expected { fragment: r#""large."#, times: count / 2 },
        );
        self.time("OpenAPI operations: list the granted half", count, |_| {
            endpoint.signed(&grant.key, Some(&grant.token), None, listed)
        })
        .await
    }
}

fn arguments(text: &str) -> Value {
    json!({"name": "abc", "count": 1, "text": text})
}

fn reserve(server: &Deployment, grant: &Grant, operation: usize, text: &str) -> Result<Request> {
    let (reservation, proof_id) = (agnap::random::id(), agnap::random::id());
    let body = json!({"access_token": grant.token, "reservation": reservation, "proof_id": proof_id, "operation": format!("large.{operation}"), "arguments": arguments(text)});
    server.as_resource_server(&server.reservation, body, ALLOWED)
}
