//! The closed loop, on one thread: each connection sends its next request as soon as it has an answer.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use futures_util::stream::FuturesUnordered;
use serde::de::DeserializeOwned;

use crate::connection::Connection;
use crate::request::{Request, Script};

/// A request's signature is stale after two minutes, so nothing that takes longer can succeed.
pub const PATIENCE: Duration = Duration::from_secs(120);
const SET_UP_CONNECTIONS: usize = 64;

#[derive(Default)]
pub struct Tally {
    /// One for each counted request that got a correct answer.
    pub latencies: Vec<Duration>,
    pub wrong: usize,
    pub first_wrong: Option<String>,
    pub scripts: usize,
    pub elapsed: Duration,
}

impl Tally {
    /// Sends each script at most once, and starts none once the tally holds `duration`.
    pub async fn add(
        &mut self,
        address: SocketAddr,
        connections: usize,
        scripts: &[Script],
        duration: Duration,
    ) -> Result<()> {
        let connections = open(address, connections).await?;
        let start = Instant::now();
        let deadline = start + duration.saturating_sub(self.elapsed);
        let tally = RefCell::new(self);
        let due = scripts.iter().take_while(|_| Instant::now() < deadline);
        share(connections, due, async |connection, script| {
            for request in script {
                let sent = Instant::now();
                let answer = connection.send(request).await?;
                let mut tally = tally.borrow_mut();
                if !request.expected.accepts(&answer) {
                    tally.wrong += 1;
                    tally.first_wrong.get_or_insert_with(|| answer.to_string());
                } else if request.counted {
                    tally.latencies.push(sent.elapsed());
                }
            }
            tally.borrow_mut().scripts += 1;
            Ok(())
        })
        .await?;
        tally.borrow_mut().elapsed += start.elapsed();
        Ok(())
    }
}

/// For set-up: the answers in the order of their requests. All must be correct.
pub async fn fetch_all<T: DeserializeOwned>(address: SocketAddr, requests: &[Request]) -> Result<Vec<T>> {
    let connections = open(address, SET_UP_CONNECTIONS.min(requests.len())).await?;
    let answers = RefCell::new(Vec::new());
    share(connections, requests.iter().enumerate(), async |connection, (position, request)| {
        let answer: T = serde_json::from_str(connection.demand(request).await?)?;
        answers.borrow_mut().push((position, answer));
        Ok(())
    })
    .await?;
    let mut answers = answers.into_inner();
    answers.sort_by_key(|(position, _)| *position);
    Ok(answers.into_iter().map(|(_, answer)| answer).collect())
}

async fn open(address: SocketAddr, count: usize) -> Result<Vec<Connection>> {
    let opening: FuturesUnordered<_> = (0..count).map(|_| Connection::open(address)).collect();
    opening.try_collect().await
}

/// Gives each job to the next connection that is free.
async fn share<Job>(
    connections: Vec<Connection>,
    jobs: impl Iterator<Item = Job>,
    work: impl AsyncFn(&mut Connection, Job) -> Result<()>,
) -> Result<()> {
    let jobs = RefCell::new(jobs);
    let next = || jobs.borrow_mut().next();
    let workers: FuturesUnordered<_> = connections
        .into_iter()
        .map(async |mut connection| {
            while let Some(job) = next() {
                work(&mut connection, job).await?;
            }
            Ok(())
        })
        .collect();
    tokio::time::timeout(PATIENCE, workers.try_collect()).await.context("the server stopped answering")?
}
