//! `agnap tools`: what a gateway's MCP servers offer, against what is pinned.

use std::collections::BTreeSet;

use anyhow::{Result, anyhow, bail, ensure};
use serde::Serialize;
use similar::TextDiff;

use crate::cli::options::GatewayConfigOption;
use crate::cli::terminal::{self, Format, name_of, remark};
use crate::gateway::admin::read_mcp_servers;
use crate::gateway::connectors::mcp::{Definition, Server};

#[derive(clap::Args)]
pub struct Command {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    config: GatewayConfigOption,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// List each tool, and whether it is as pinned
    List(Selection),
    /// Show how tools differ from their pinned definitions
    Diff(Selection),
    /// Pin tools as they are now; a running gateway follows at once
    Accept(Selection),
}

#[derive(clap::Args)]
struct Selection {
    /// Servers, such as `files`, or tools, such as `files.read_file` [default: all]
    names: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum State {
    Pinned,
    New,
    Changed,
    Removed,
}

#[derive(Serialize)]
struct Tool<'a> {
    #[serde(skip)]
    server: &'a Server,
    #[serde(skip)]
    name: String,
    operation: String,
    state: State,
    read_only: bool,
    pinned: Option<Definition>,
    offered: Option<Definition>,
}

impl Command {
    pub async fn run(self) -> Result<()> {
        let servers = read_mcp_servers(&self.config.path)?;
        super::launcher::confine(&self.config.path, &servers)?;
        let (Verb::List(selection) | Verb::Diff(selection) | Verb::Accept(selection)) = &self.verb;
        let (mut tools, unreached) = selection.compare(&servers).await?;
        if !matches!(self.verb, Verb::List(_)) {
            tools.retain(|tool| tool.state != State::Pinned);
        }
        let lines = match self.verb {
            Verb::List(_) => terminal::table(["OPERATION", "STATE", "READ-ONLY"], tools.iter().map(Tool::row)),
            _ if tools.is_empty() && unreached.is_empty() => vec!["Every tool is as pinned.".to_owned()],
            _ => tools.iter().flat_map(Tool::difference).collect(),
        };
        self.format.print(&tools, lines)?;
        if matches!(self.verb, Verb::Accept(_)) && !tools.is_empty() {
            ensure!(terminal::ask("Accept these definitions?")?.unwrap_or(true), "nothing was accepted");
            for same_server in tools.chunk_by(|one, other| one.server.name() == other.server.name()) {
                let changes = same_server.iter().map(|tool| (tool.name.clone(), tool.offered.clone()));
                same_server.first().map(|tool| tool.server.accept(changes)).transpose()?;
            }
            remark("Accepted.");
        }
        ensure!(unreached.is_empty(), "{}", unreached.join("\n"));
        Ok(())
    }
}

impl Selection {
    /// The selected tools, and why any server could not be asked.
    async fn compare<'a>(&self, servers: &'a [Server]) -> Result<(Vec<Tool<'a>>, Vec<String>)> {
        let selects =
            |is_meant: &dyn Fn(&str) -> bool| self.names.is_empty() || self.names.iter().any(|name| is_meant(name));
        let (mut tools, mut unreached) = (Vec::new(), Vec::new());
        for server in servers.iter().filter(|server| selects(&|name| name.split('.').next() == Some(server.name()))) {
            let offered = match server.fetch_tools().await {
                Ok(offered) => offered,
                Err(cause) => {
                    unreached.push(format!("the MCP server `{}` cannot be used: {cause}", server.name()));
                    continue;
                }
            };
            let pinned = server.pinned().unwrap_or_default();
            for name in pinned.keys().chain(offered.keys()).collect::<BTreeSet<_>>() {
                let (pinned, offered) = (pinned.get(name).cloned(), offered.get(name).cloned());
                let state = match (&pinned, &offered) {
                    (None, _) => State::New,
                    (_, None) => State::Removed,
                    _ if pinned == offered => State::Pinned,
                    _ => State::Changed,
                };
                let (operation, read_only) = (format!("{}.{name}", server.name()), server.is_read_only(name));
                if selects(&|selected| selected == operation || selected == server.name()) {
                    tools.push(Tool { server, name: name.clone(), operation, state, read_only, pinned, offered });
                }
            }
        }
        let is_known = |name: &&String| {
            servers.iter().any(|server| server.name() == *name) || tools.iter().any(|tool| tool.operation == **name)
        };
        match self.names.iter().find(|name| !is_known(name)) {
            Some(_) if !unreached.is_empty() => Err(anyhow!(unreached.join("\n"))),
            Some(name) => bail!("there is no MCP server or tool {name:?}; `agnap tools list` shows them"),
            None => Ok((tools, unreached)),
        }
    }
}

impl Tool<'_> {
    fn row(&self) -> [String; 3] {
        [self.operation.as_str(), &name_of(self.state), if self.read_only { "yes" } else { "" }].map(str::to_owned)
    }

    fn difference(&self) -> Vec<String> {
        let text = |definition: &Option<Definition>| {
            definition.as_ref().map_or(String::new(), |it| format!("{:#}\n", it.as_json()))
        };
        let (pinned, offered) = (text(&self.pinned), text(&self.offered));
        let diff = TextDiff::from_lines(&pinned, &offered).unified_diff().to_string();
        let mark = if self.read_only { " (marked read-only)" } else { "" };
        let heading = format!("{}: {}{mark}", self.operation, name_of(self.state));
        [heading].into_iter().chain(diff.lines().map(|line| format!("  {line}"))).collect()
    }
}
