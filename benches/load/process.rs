//! A server in a process of its own, which ends when this is dropped.

use std::fs::{self, File};
use std::net::{SocketAddr, TcpListener};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, io};

use anyhow::{Context, Result, ensure};
use http::{HeaderMap, Method};
use tempfile::NamedTempFile;

use crate::connection::Connection;
use crate::generator::PATIENCE;
use crate::request::{Endpoint, Expected};
use crate::usage;

pub const READY_PATH: &str = "/health/ready";
/// Lets what a server does just after it is ready count towards its idle memory.
const SETTLING_TIME: Duration = Duration::from_millis(200);

pub struct Process {
    child: Child,
    pub address: SocketAddr,
    pub start_to_ready: Duration,
    pub idle_kib: u64,
}

pub fn free_address() -> io::Result<SocketAddr> {
    TcpListener::bind("127.0.0.1:0")?.local_addr()
}

impl Process {
    /// Returns once a GET of `ready_path` succeeds.
    pub async fn start(command: &mut Command, address: SocketAddr, ready_path: &str) -> Result<Self> {
        // These would override the configuration under test.
        for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"AGNAP_")) {
            command.env_remove(name);
        }
        let log = NamedTempFile::new()?;
        let output = File::options().append(true).open(&log)?;
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        let probe =
            Endpoint::new(Method::GET, address, ready_path).request(&HeaderMap::new(), b"", Expected::SUCCESS)?;

        let start = Instant::now();
        let child = command.spawn().with_context(|| format!("could not start {command:?}"))?;
        let mut process = Self { child, address, start_to_ready: Duration::ZERO, idle_kib: 0 };
        while async { Connection::open(address).await?.demand(&probe).await.map(drop) }.await.is_err() {
            let starting = process.child.try_wait()?.is_none() && start.elapsed() < PATIENCE;
            ensure!(starting, "{command:?} did not become ready:\n{}", fs::read_to_string(&log)?);
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        process.start_to_ready = start.elapsed();

        tokio::time::sleep(SETTLING_TIME).await;
        process.idle_kib = usage::resident_kib(process.id())?;
        Ok(process)
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Err(error) = self.child.kill().and_then(|()| self.child.wait()) {
            eprintln!("Could not stop process {}: {error}", self.id());
        }
    }
}
