//! One tool call at a time over stdio: straight to an MCP server, and through `agnap mcp`, the gateway and the server.

use std::env;
use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::deployment::Deployment;
use crate::gateway;
use crate::grants::{OPERATION, arguments, capped_access};
use crate::measure::Measurement;
use crate::options::Load;
use crate::process::Process;
use crate::usage;

const SERVE_TOOL: &str = "--serve-mcp";
const GOVERNED_TOOL: &str = "issues_comment";
const REVISION: &str = "2025-11-25";
const ANSWER: &str = "posted";
const WARM_UP: Duration = Duration::from_secs(1);

/// The tool, which is this executable run again. It does next to nothing, so that all else is agnap's cost.
pub fn serve() -> Result<()> {
    for line in io::stdin().lines() {
        let request: Value = serde_json::from_str(&line?)?;
        let Some(id) = request.get("id") else { continue };
        let (member, value) = match request["method"].as_str() {
            Some("initialize") => {
                let server = json!({"name": "bare", "version": "1"});
                ("result", json!({"protocolVersion": REVISION, "capabilities": {"tools": {}}, "serverInfo": server}))
            }
            Some("tools/list") => {
                let schema = json!({"type": "object", "properties": {"repository": {}, "issue": {}, "body": {}}});
                ("result", json!({"tools": [{"name": "comment", "inputSchema": schema}]}))
            }
            Some("tools/call") => ("result", json!({"content": [{"type": "text", "text": ANSWER}]})),
            _ => ("error", json!({"code": -32601, "message": "method not found"})),
        };
        io::stdout().write_all(format!("{}\n", json!({"jsonrpc": "2.0", "id": id, member: value})).as_bytes())?;
    }
    Ok(())
}

pub fn measure_direct(load: Load) -> Result<Measurement> {
    Client::start(Command::new(env::current_exe()?).arg(SERVE_TOOL))?.measure("comment", &[], load)
}

pub async fn measure_governed(deployment: &Deployment, load: Load) -> Result<Measurement> {
    let (gateway, client) = start_governed(deployment, &capped_access()).await?;
    let behind: Vec<_> =
        [gateway.id(), deployment.server.id()].into_iter().chain(deployment.postgres_process).collect();
    client.measure(GOVERNED_TOOL, &behind, load)
}

/// The median of calls that have `text` as an argument.
pub async fn time_call_with(deployment: &Deployment, text: &str) -> Result<Duration> {
    let (_gateway, mut client) = start_governed(deployment, &session_access()).await?;
    let mut latencies =
        client.calls(GOVERNED_TOOL, &json!({"repository": "acme/docs", "issue": 42, "body": text}), WARM_UP)?;
    let middle = latencies.len() / 2;
    Ok(*latencies.select_nth_unstable(middle).1)
}

/// What the rule for sessions allows.
pub fn session_access() -> Value {
    let any = json!({"wildcard": true});
    json!([{"type": "agent_operation", "operations": {OPERATION: {"repository": any, "issue": any, "body": any}}}])
}

async fn start_governed(deployment: &Deployment, access: &Value) -> Result<(Process, Client)> {
    let connector = format!("[[mcp]]\nname = 'issues'\ncommand = {}", json!([env::current_exe()?, SERVE_TOOL]));
    let gateway = gateway::start_with(deployment, &connector).await?;
    let folder = deployment.folder.path();
    std::fs::write(folder.join("task.json"), access.to_string())?;
    let mut command = Command::new(env!("CARGO_BIN_EXE_agnap"));
    command.current_dir(folder).env_clear().args(["mcp", "--attestor=attestor.jwk", "--access=task.json"]);
    let client = Client::start(command.arg(format!("--gateway=http://{}", gateway.address)))?;
    Ok((gateway, client))
}

struct Client {
    process: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    last_id: u64,
    start_to_ready: Duration,
}

impl Client {
    fn start(command: &mut Command) -> Result<Self> {
        let start = Instant::now();
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let (input, output) = process.stdin.take().zip(process.stdout.take()).context("it has no pipes")?;
        let mut client =
            Self { process, input, output: BufReader::new(output), last_id: 0, start_to_ready: Duration::ZERO };
        let us = json!({"name": "load", "version": "1"});
        client.request("initialize", &json!({"protocolVersion": REVISION, "capabilities": {}, "clientInfo": us}))?;
        writeln!(client.input, "{}", json!({"jsonrpc": "2.0", "method": "notifications/initialized"}))?;
        client.start_to_ready = start.elapsed();
        Ok(client)
    }

    /// The answer, and how long it took.
    fn request(&mut self, method: &str, params: &Value) -> Result<(Value, Duration)> {
        self.last_id += 1;
        let request =
            format!("{}\n", json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params}));
        let sent = Instant::now();
        self.input.write_all(request.as_bytes())?;
        loop {
            let mut line = String::new();
            ensure!(self.output.read_line(&mut line)? > 0, "the MCP server hung up");
            let (latency, answer): (_, Value) = (sent.elapsed(), serde_json::from_str(&line)?);
            if answer["id"] == self.last_id {
                return Ok((answer, latency));
            }
        }
    }

    fn calls(&mut self, tool: &str, arguments: &Value, duration: Duration) -> Result<Vec<Duration>> {
        let (params, start) = (json!({"name": tool, "arguments": arguments}), Instant::now());
        let mut latencies = Vec::new();
        while start.elapsed() < duration {
            let (answer, latency) = self.request("tools/call", &params)?;
            ensure!(answer["result"]["content"][0]["text"] == ANSWER, "wrong answer: {answer}");
            latencies.push(latency);
        }
        Ok(latencies)
    }

    fn measure(mut self, tool: &str, behind: &[u32], load: Load) -> Result<Measurement> {
        let id = self.process.id();
        let (idle_kib, processes) = (usage::resident_kib(id)?, [&[id], behind].concat());
        self.calls(tool, &arguments(), WARM_UP)?;
        let (cpu, own_cpu, start) = (usage::tree_cpu(&processes)?, usage::own_cpu()?, Instant::now());
        let mut latencies = self.calls(tool, &arguments(), load.duration)?;
        let (elapsed, count) = (start.elapsed(), u32::try_from(latencies.len())?);
        latencies.sort_unstable();
        let percentile = |percent| latencies.get(latencies.len() * percent / 100).copied().unwrap_or_default();
        Ok(Measurement {
            connections: 1,
            rate: f64::from(count) / elapsed.as_secs_f64(),
            p50: percentile(50),
            p99: percentile(99),
            cpu_per_request: usage::tree_cpu(&processes)?.saturating_sub(cpu) / count,
            generator_cpu_per_request: (usage::own_cpu()? - own_cpu) / count,
            wrong: 0,
            idle_kib,
            peak_kib: usage::peak_resident_kib(id)?,
            start_to_ready: self.start_to_ready,
        })
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        if let Err(error) = self.process.kill().and_then(|()| self.process.wait()) {
            eprintln!("Could not stop process {}: {error}", self.process.id());
        }
    }
}
