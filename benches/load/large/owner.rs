//! What an owner waits for, by each interface.

use std::fs::File;
use std::process::Command;
use std::time::{Duration, Instant};

use agnap::proof::BoundKey;
use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use http::Method;
use serde_json::{Value, json};

use super::{Bench, item_of};
use crate::connection::Connection;
use crate::deployment::Deployment;
use crate::generator::fetch_all;
use crate::grants::{Grant, access};
use crate::request::{Endpoint, Expected, Request};

impl Bench {
    pub async fn views(&mut self, input: &str, size: usize, grant: &str) -> Result<()> {
        let (address, cookie) = (self.server.server.address, self.cookie.clone());
        let page = Endpoint::new(Method::GET, address, &format!("/owner/grants/{grant}"));
        let run = |server: &Deployment| {
            let input = json!({"threadId": grant, "runId": agnap::random::id(), "messages": []});
            Endpoint::post(address, "/owner/agui").signed(
                &server.owner,
                None,
                Some(&input),
                Expected::once("RUN_FINISHED"),
            )
        };
        self.time(&format!("{input}: owner API"), size, |server| as_owner(server, Method::GET, grant, None)).await?;
        self.time(&format!("{input}: page"), size, |_| page.request(&cookie, b"", Expected::SUCCESS)).await?;
        self.time(&format!("{input}: AG-UI run"), size, run).await?;
        self.command(&format!("{input}: owner show"), size, &["owner", "show", grant], "shown")
    }

    pub async fn consent(&mut self, operations: usize, asker: &Grant) -> Result<()> {
        let request = ask(&self.server, asker, &item_of(operations))?;
        let answers: Vec<Value> = fetch_all(request.address, &[request]).await?;
        self.views("operations to approve", operations, id_of(answers.first().context("there is no ask")?)?).await
    }

    /// From the first approval until every waiting agent has its token.
    pub async fn long_polls(&mut self, count: usize) -> Result<()> {
        let (server, roots) = (&self.server, self.server.roots(count, &access()).await?);
        let ask = |root: &Grant| ask(server, root, &access());
        let asks: Vec<Value> =
            fetch_all(server.server.address, &roots.iter().map(ask).collect::<Result<Vec<_>>>()?).await?;
        let (mut polls, mut approvals) = (Vec::new(), Vec::new());
        for (root, ask) in roots.iter().zip(&asks) {
            let id = id_of(ask)?;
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
        self.record("long polls: approve and deliver all", count, start.elapsed());
        Ok(())
    }

    pub async fn audit(&mut self, entries: usize) -> Result<()> {
        let (root, server) = (self.root().await?, &self.server);
        for _ in 0..entries / 2000 {
            let ids: Vec<_> = (0..1000).map(|_| agnap::random::reservation_id()).collect();
            let reservations = ids.iter().map(|id| server.reserve(&root, id)).collect::<Result<Vec<_>>>()?;
            fetch_all::<Value>(server.server.address, &reservations).await?;
            fetch_all::<Value>(server.server.address, &[server.settle(&ids)?]).await?;
        }
        self.views("audit entries", entries, &root.id).await?;
        self.command("audit entries: export", entries, &["owner", "audit", &root.id], "log.jsonl")?;
        self.command("audit entries: verify", entries, &["audit", "verify", "log.jsonl"], "verdict")
    }

    fn command(&mut self, work: &str, size: usize, arguments: &[&str], output: &str) -> Result<()> {
        let (folder, url) = (self.server.folder.path(), format!("http://{}", self.server.server.address));
        let mut command = Command::new(env!("CARGO_BIN_EXE_agnap"));
        command.args(arguments).current_dir(folder).env("AGNAP_SERVER", url).stdout(File::create(folder.join(output))?);
        let start = Instant::now();
        ensure!(command.status()?.success(), "{work} failed");
        self.record(work, size, start.elapsed());
        Ok(())
    }
}

fn ask(server: &Deployment, asker: &Grant, access: &Value) -> Result<Request> {
    let client = json!({"key": BoundKey::httpsig(asker.key.public().clone())});
    let body = json!({"client": client, "access_token": {"access": access}, "ask": {"grant_ref": asker.id}});
    server.grant.signed(&asker.key, None, Some(&body), Expected::SUCCESS)
}

fn id_of(ask: &Value) -> Result<&str> {
    ask["continue"]["uri"].as_str().and_then(|uri| uri.rsplit('/').next()).context("an ask has no URI")
}

fn as_owner(server: &Deployment, method: Method, route: &str, body: Option<Value>) -> Result<Request> {
    let endpoint = Endpoint::new(method, server.server.address, &format!("/owner/api/grants/{route}"));
    endpoint.signed(&server.owner, None, body.as_ref(), Expected::SUCCESS)
}
