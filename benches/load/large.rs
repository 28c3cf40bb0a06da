//! Single requests on large inputs, each beside one about a tenth of the size, to show how cost grows.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use agnap::proof::{BoundKey, PrivateKey, ProofMethod};
use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use http::Method;
use serde_json::{Map, Value, json};

use crate::connection::Connection;
use crate::deployment::{Database, Deployment};
use crate::generator::fetch_all;
use crate::grants::{Grant, access, capped_access, new_key};
use crate::request::{Endpoint, Expected, Request};
use crate::{bare, gateway};

const REPEATS: usize = 9;
const ALLOWED: Expected = Expected::once(r#""decision":"allow""#);

pub struct Timing {
    pub work: &'static str,
    pub size: usize,
    pub took: Duration,
}

struct Bench {
    server: Deployment,
    client: PrivateKey,
    timings: Vec<Timing>,
}

fn item_of(operations: usize) -> Value {
    let arguments = json!({"name": {"regex": "[a-z]+"}, "count": {"range": {"max": 9}}, "text": {"wildcard": true}});
    let operations: Map<_, _> = (0..operations).map(|number| (format!("large.{number}"), arguments.clone())).collect();
    json!([{"type": "agent_operation", "operations": operations}])
}

pub async fn measure(database: Database, audit_entries: usize) -> Result<Vec<Timing>> {
    let client = new_key()?;
    let rule = |folder: &Path| {
        std::fs::write(folder.join("large.pub.jwk"), serde_json::to_vec(client.public())?)?;
        std::fs::write(folder.join("large.json"), item_of(500).to_string())?;
        Ok("[[rule]]\nname = 'large'\nowner = 'owner'\nclient = 'large.pub.jwk'\naccess_file = 'large.json'".to_owned())
    };
    let server = Deployment::with(database, ProofMethod::HttpSig, rule).await?;
    let mut bench = Bench { server, client, timings: Vec::new() };
    for (operations, kibibytes, depth, children, polls, entries) in
        [(50, 100, 3, 1000, 200, audit_entries / 10), (500, 1000, 32, 10_000, 2000, audit_entries)]
    {
        bench.operations(operations).await?;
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
    async fn time(
        &mut self,
        work: &'static str,
        size: usize,
        request: impl Fn(&Deployment) -> Result<Request>,
    ) -> Result<()> {
        let mut times = Vec::new();
        for _ in 0..REPEATS {
            let request = request(&self.server)?;
            let mut connection = Connection::open(request.address).await?;
            let start = Instant::now();
            connection.demand(&request).await.context(work)?;
            times.push(start.elapsed());
        }
        self.timings.push(Timing { work, size, took: *times.select_nth_unstable(REPEATS / 2).1 });
        Ok(())
    }

    async fn large_grant(&self, operations: usize) -> Result<Grant> {
        let request = |key: &PrivateKey| Ok((key.clone(), self.server.root_request(key, &item_of(operations))?));
        self.server.obtain(&[&self.client], request).await?.pop().context("there is no grant")
    }

    async fn root(&self) -> Result<Grant> {
        self.server.roots(1, &capped_access()).await?.pop().context("there is no root")
    }

    async fn operations(&mut self, count: usize) -> Result<()> {
        let (grant, client) = (self.large_grant(count).await?, self.client.clone());
        self.time("operations: grant", count, |server| server.root_request(&client, &item_of(count))).await?;
        let introspection = json!({"access_token": grant.token});
        let introspect = |server: &Deployment| {
            server.as_resource_server(&server.introspection, introspection.clone(), Expected::ACTIVE)
        };
        self.time("operations: introspect", count, introspect).await?;
        self.time("operations: reserve", count, |server| reserve(server, &grant, "")).await?;
        self.time("operations: owner's view", count, |server| as_owner(server, Method::GET, &grant.id, None)).await
    }

    async fn arguments(&mut self, kibibytes: usize) -> Result<()> {
        let (grant, text) = (self.large_grant(1).await?, "x".repeat(kibibytes << 10));
        self.time("KiB of arguments: reserve", kibibytes, |server| reserve(server, &grant, &text)).await?;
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
        self.time("KiB of arguments: gateway call", kibibytes, call).await
    }

    async fn depth(&mut self, depth: usize) -> Result<()> {
        let mut grant = self.root().await?;
        for _ in 0..depth {
            grant = self.server.children(&[&grant]).await?.pop().context("there is no child")?;
        }
        self.time("depth: reserve", depth, |server| server.reserve(&grant, &agnap::random::id())).await
    }

    async fn children(&mut self, count: usize) -> Result<()> {
        let root = self.root().await?;
        let child = self.server.children(&vec![&root; count]).await?.pop().context("there is no child")?;
        self.time("children: reserve", count, |server| server.reserve(&child, &agnap::random::id())).await?;
        self.time("children: owner's view", count, |server| as_owner(server, Method::GET, &root.id, None)).await
    }

    /// From the first approval until every waiting agent has its token.
    async fn long_polls(&mut self, count: usize) -> Result<()> {
        let (server, roots) = (&self.server, self.server.roots(count, &access()).await?);
        let ask = |root: &Grant| {
            let client = json!({"key": BoundKey::httpsig(root.key.public().clone())});
            let body = json!({"client": client, "access_token": {"access": access()}, "ask": {"grant_ref": root.id}});
            server.grant.signed(&root.key, None, Some(&body), Expected::SUCCESS)
        };
        let asks: Vec<Value> =
            fetch_all(server.server.address, &roots.iter().map(ask).collect::<Result<Vec<_>>>()?).await?;
        let (mut polls, mut approvals) = (Vec::new(), Vec::new());
        for (root, ask) in roots.iter().zip(&asks) {
            let id =
                ask["continue"]["uri"].as_str().and_then(|uri| uri.rsplit('/').next()).context("an ask has no URI")?;
            let endpoint = Endpoint::post(server.server.address, &format!("/gnap/continue/{id}"));
            let mut poll =
                endpoint.signed(&root.key, ask["continue"]["access_token"]["value"].as_str(), None, Expected::TOKEN)?;
            poll.bytes.splice(poll.bytes.len() - 2.., *b"prefer: wait=60\r\n\r\n");
            polls.push((Connection::open(server.server.address).await?, poll));
            approvals.push(as_owner(
                server,
                Method::POST,
                &format!("{id}/decision"),
                Some(json!({"decision": "approve", "revision": 1})),
            )?);
        }
        let waiting =
            try_join_all(polls.iter_mut().map(async |(connection, poll)| connection.demand(poll).await.map(drop)));
        let approving = async {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let start = Instant::now();
            fetch_all::<Value>(server.server.address, &approvals).await.map(|_| start)
        };
        let (_, start) = tokio::try_join!(waiting, approving)?;
        self.timings.push(Timing { work: "long polls: approve and deliver all", size: count, took: start.elapsed() });
        Ok(())
    }

    async fn open_api(&mut self, count: usize) -> Result<()> {
        let body = json!({"content": {"application/json": {"schema": {"$ref": "#/components/schemas/Note"}}}});
        let parameters = json!([{"name": "id", "in": "path", "required": true, "schema": {"type": "integer"}}]);
        let operation =
            |n| json!({"post": {"operationId": format!("op{n}"), "parameters": parameters, "requestBody": body}});
        let paths: Map<_, _> = (0..count).map(|n| (format!("/notes{n}/{{id}}"), operation(n))).collect();
        let note = json!({"type": "object", "properties": {"text": {"type": "string", "pattern": "^[a-z]+$"}}});
        let document = json!({"openapi": "3.1.0", "paths": paths, "components": {"schemas": {"Note": note}}});
        std::fs::write(self.server.folder.path().join("api.json"), document.to_string())?;
        let connector = "[[http]]\nbase_url = 'http://127.0.0.1'\nopenapi = { file = 'api.json', allow = ['*'], prefix = 'large.' }";
        let took = gateway::start_with(&self.server, connector).await?.start_to_ready;
        self.timings.push(Timing { work: "OpenAPI operations: gateway start", size: count, took });
        Ok(())
    }

    /// Through the command line.
    async fn audit(&mut self, entries: usize) -> Result<()> {
        let (root, server) = (self.root().await?, &self.server);
        for _ in 0..entries / 2000 {
            let ids: Vec<_> = (0..1000).map(|_| agnap::random::id()).collect();
            let reservations = ids.iter().map(|id| server.reserve(&root, id)).collect::<Result<Vec<_>>>()?;
            fetch_all::<Value>(server.server.address, &reservations).await?;
            fetch_all::<Value>(server.server.address, &[server.settle(&ids)?]).await?;
        }
        let folder = server.folder.path();
        agnap::files::write_private(&folder.join("owner.jwk"), server.owner.to_jwk().to_string().as_bytes())?;
        for (work, arguments, output) in [
            ("audit entries: export", ["owner", "audit", &root.id], "log.jsonl"),
            ("audit entries: verify", ["audit", "verify", "log.jsonl"], "verdict"),
        ] {
            let mut command = Command::new(env!("CARGO_BIN_EXE_agnap"));
            command
                .args(arguments)
                .current_dir(folder)
                .env("AGNAP_SERVER", format!("http://{}", server.server.address));
            let start = Instant::now();
            ensure!(command.stdout(std::fs::File::create(folder.join(output))?).status()?.success(), "{work} failed");
            self.timings.push(Timing { work, size: entries, took: start.elapsed() });
        }
        Ok(())
    }
}

fn arguments(text: &str) -> Value {
    json!({"name": "abc", "count": 1, "text": text})
}

fn reserve(server: &Deployment, grant: &Grant, text: &str) -> Result<Request> {
    let (reservation, proof_id) = (agnap::random::id(), agnap::random::id());
    let body = json!({"access_token": grant.token, "reservation": reservation, "proof_id": proof_id, "operation": "large.0", "arguments": arguments(text)});
    server.as_resource_server(&server.reservation, body, ALLOWED)
}

fn as_owner(server: &Deployment, method: Method, route: &str, body: Option<Value>) -> Result<Request> {
    let endpoint = Endpoint::new(method, server.server.address, &format!("/owner/api/grants/{route}"));
    endpoint.signed(&server.owner, None, body.as_ref(), Expected::SUCCESS)
}
