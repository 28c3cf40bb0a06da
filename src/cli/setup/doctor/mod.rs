//! `agnap config check`, which reads files, and `agnap doctor`, which also tries what they name.

mod live;
mod offline;
mod secrets;

use std::fmt::Display;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use serde::Serialize;
use serde_json::json;

use crate::cli::terminal::{Format, name_of};
use crate::defaults::{GATEWAY_CONFIG, SERVER_CONFIG};
use offline::Setup;

#[derive(clap::Subcommand)]
pub enum ConfigVerb {
    /// Check the server's and the gateway's configuration, and that they fit each other
    Check(Options),
}

#[derive(clap::Args)]
pub struct Options {
    /// The server's configuration [default: agnap.toml, if it is there]
    #[arg(long, env = "AGNAP_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// The gateway's configuration [default: gateway.toml, if it is there]
    #[arg(long, env = "AGNAP_GATEWAY_CONFIG", value_name = "FILE")]
    gateway: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ok,
    Warning,
    Error,
}

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    status: Status,
    detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    mend: Option<String>,
}

#[derive(Default)]
struct Findings(Vec<Finding>);

impl Findings {
    fn pass(&mut self, check: &'static str, detail: impl Display) {
        self.add(check, Status::Ok, detail, None);
    }

    fn warn(&mut self, check: &'static str, cause: impl Display, advice: impl Display) {
        self.add(check, Status::Warning, cause, Some(advice.to_string()));
    }

    fn fail(&mut self, check: &'static str, cause: impl Display, advice: impl Display) {
        self.add(check, Status::Error, cause, Some(advice.to_string()));
    }

    fn add(&mut self, check: &'static str, status: Status, detail: impl Display, mend: Option<String>) {
        self.0.push(Finding { check, status, detail: detail.to_string(), mend });
    }

    fn print(self, format: Format) -> Result<()> {
        let mut lines = Vec::new();
        for finding in &self.0 {
            let status = name_of(finding.status);
            let text = format!("{}: {}", finding.check, finding.detail);
            let labels = std::iter::once(status.as_str()).chain(std::iter::repeat(""));
            lines.extend(labels.zip(text.lines()).map(|(label, line)| format!("{label:<9}{line}")));
            lines.extend(finding.mend.iter().map(|mend| format!("{:<9}To mend it: {mend}", "")));
        }
        let failed = self.0.iter().filter(|finding| finding.status == Status::Error).count();
        format.print(&json!({"ok": failed == 0, "findings": self.0}), lines)?;
        ensure!(failed == 0, "{failed} of {} checks failed", self.0.len());
        Ok(())
    }
}

impl Options {
    pub fn check_config(self) -> Result<()> {
        let ((server, gateway), mut findings) = (self.files(), Findings::default());
        if server.is_none() && gateway.is_none() {
            bail!("there is no agnap.toml or gateway.toml here; give --config or --gateway, or run `agnap init`");
        }
        Setup::check(server.as_deref(), gateway.as_deref(), &mut findings);
        findings.print(self.format)
    }

    /// The server's file and the gateway's. One that is not given is looked for beside the other.
    fn files(&self) -> (Option<PathBuf>, Option<PathBuf>) {
        // `agnap gateway` calls its own file --config.
        let is_gateway = |path: &&PathBuf| {
            crate::files::read_toml::<toml::Table>(path).is_ok_and(|table| table.contains_key("authorization_server"))
        };
        let server = self.config.as_ref().filter(|path| !is_gateway(path));
        let gateway = self.gateway.as_ref().or(self.config.as_ref().filter(is_gateway));
        let folder = server.or(gateway).and_then(|path| path.parent()).unwrap_or(Path::new(""));
        let beside = |name| Some(folder.join(name)).filter(|path| path.exists());
        (server.cloned().or_else(|| beside(SERVER_CONFIG)), gateway.cloned().or_else(|| beside(GATEWAY_CONFIG)))
    }

    pub async fn doctor(self) -> Result<()> {
        let ((server, gateway), mut findings) = (self.files(), Findings::default());
        if server.is_none() && gateway.is_none() {
            let mend = "give --config or --gateway, or run `agnap init`";
            findings.warn("configuration", "there is no agnap.toml or gateway.toml here", mend);
        }
        let setup = Setup::check(server.as_deref(), gateway.as_deref(), &mut findings);
        if let Some((config, loaded)) = gateway.as_deref().zip(setup.gateway.as_ref())
            && let Err(cause) = crate::cli::gateway::launcher::confine(config, loaded.mcp_servers())
        {
            findings.fail("tools", format_args!("they cannot be confined: {cause:#}"), "correct that file");
            return findings.print(self.format);
        }
        live::check(&setup, &mut findings).await?;
        secrets::check_confinement(gateway.as_deref(), &mut findings);
        secrets::check(server.as_deref(), gateway.as_deref(), &mut findings);
        findings.print(self.format)
    }
}
