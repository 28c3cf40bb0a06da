//! The command line. Verbs are grouped by the party that they act for; `options` and `terminal` serve them all.

mod agent;
mod audit;
mod demo;
mod gateway;
mod introspect;
mod key;
mod options;
mod owner;
mod process;
mod server;
mod setup;
mod terminal;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// Give an AI agent a grant, not a credential.
#[derive(Parser)]
#[command(name = "agnap", version)]
struct Cli {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(Subcommand)]
enum Verb {
    /// Run the authorization server
    Serve(server::serve::Command),
    /// See the whole thing work, with a sample service and a scripted agent
    Demo(demo::Command),
    /// Write a configuration for a server and its gateway
    Init(setup::init::Command),
    /// Run a gateway, which holds credentials and makes agents' calls
    Gateway(options::GatewayConfigOption),
    /// Serve a gateway's operations to an MCP client, on standard input and output
    Mcp(agent::session::Options),
    /// Run a command with a grant, confined so that it cannot read agnap's secrets
    Run(agent::session::Run),
    /// Act as an agent: request a grant, use it, delegate from it
    #[command(subcommand)]
    Agent(agent::Verb),
    /// Act as an owner: see, approve and revoke grants
    Owner(owner::Command),
    /// Invite, recover and disable owners, with access to the server's database
    Accounts(server::accounts::Command),
    /// Copy the server's database to a file, while it runs
    Backup(server::backup::Backup),
    /// Fill an empty database from a backup
    Restore(server::backup::Restore),
    /// Act as a resource server: ask what a token allows
    Introspect(introspect::Command),
    /// Write access files
    #[command(subcommand)]
    Access(setup::access::Verb),
    /// See and accept changes to the tools of a gateway's MCP servers
    Tools(gateway::tools::Command),
    /// Check configuration files
    #[command(subcommand)]
    Config(setup::doctor::ConfigVerb),
    /// Find out why something does not work, and which secrets this user can read
    Doctor(setup::doctor::Options),
    /// Print a script that completes agnap's verbs and options in a shell
    Completions { shell: clap_complete::Shell },
    /// Make keys
    #[command(subcommand)]
    Key(key::Verb),
    /// Check exported audit logs
    #[command(subcommand)]
    Audit(audit::Verb),
}

impl Verb {
    async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Serve(command) => command.run().await,
            Self::Demo(command) => command.run().await,
            Self::Init(command) => command.run().await,
            Self::Access(setup::access::Verb::New(command)) => command.run().await,
            Self::Tools(command) => command.run().await,
            Self::Config(setup::doctor::ConfigVerb::Check(options)) => options.check_config(),
            Self::Doctor(options) => options.doctor().await,
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "agnap", &mut script);
                terminal::bytes(&script)
            }
            Self::Gateway(config) => gateway::BoundGateway::new(&config.path).await?.serve().await,
            Self::Mcp(options) => options.serve_mcp().await,
            Self::Run(command) => std::process::exit(command.run().await?),
            Self::Agent(verb) => verb.run().await,
            Self::Owner(command) => command.run().await,
            Self::Accounts(command) => command.run().await,
            Self::Backup(command) => command.run().await,
            Self::Restore(command) => command.run().await,
            Self::Introspect(command) => command.run().await,
            Self::Key(verb) => verb.run(),
            Self::Audit(audit::Verb::Verify(command)) => command.run().await,
        }
    }
}

/// Runs the verb that the process's arguments name.
pub fn main() -> ExitCode {
    #[cfg(target_os = "linux")]
    if let Some(code) = crate::agent::sandbox::run_stage() {
        return code;
    }
    run_verb()
}

#[tokio::main]
async fn run_verb() -> ExitCode {
    let cli = Cli::parse();
    let run = async {
        process::log_to_stderr()?;
        if matches!(cli.verb, Verb::Serve(_) | Verb::Gateway(_)) {
            process::allow_many_connections();
        }
        cli.verb.run().await
    };
    match run.await {
        Ok(()) => ExitCode::SUCCESS,
        // The reader, such as `head`, has all that it wants.
        Err(error) if error.is::<terminal::StdoutClosed>() => ExitCode::SUCCESS,
        Err(error) => {
            terminal::report(&error);
            ExitCode::FAILURE
        }
    }
}
