//! `agnap demo`: the real server and gateway, a sample service and a scripted agent.

mod issues;
mod story;

use std::fs::File;
use std::io::Write;
use std::net::Ipv4Addr;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;

use self::issues::IssueService;
use self::story::{DemoOwner, Parties};
use super::setup::init;
use super::{key, options};
use crate::client::{Agent, Owner};
use crate::gateway::Gateway;
use crate::net::listen::{self, shutdown_signal};
use crate::proof::Algorithm;
use crate::scratch::ScratchFolder;
use crate::server::{Clock, Config, Server};
use crate::{files, random};

const OWNER: &str = "owner";
/// The rule allows nothing. It says whose agent this is, and lets it pass on what the owner approves.
const PARTIES: &str = r#"
[[owner]]
name = "owner"
password_file = "owner.password"
key = "owner.pub.jwk"

[[rule]]
name = "demo-agent"
owner = "owner"
client = "agent.pub.jwk"
access = []
delegation = { mode = "automatic", max_depth = 1 }
"#;
const CREDENTIAL_FILE: &str = "issues.token";

#[derive(clap::Args)]
pub struct Command {
    /// Play the owner too; succeed only if every step comes out as narrated
    #[arg(long)]
    unattended: bool,
}

impl Command {
    pub async fn run(self) -> Result<()> {
        let folder = ScratchFolder::new("agnap-demo")?;
        let (mut gateway, mut others) = (Running::default(), Running::default());
        let play = async { story::run(self.start(folder.path(), &mut gateway, &mut others).await?).await };
        let outcome = tokio::select! {
            outcome = play => outcome,
            () = shutdown_signal() => Err(anyhow!("the demo was stopped before its end")),
        };
        // The gateway stops first, since it needs the server for its last settlements.
        outcome.and(gateway.stop().await).and(others.stop().await)
    }

    async fn start(&self, folder: &Path, gateway_part: &mut Running, others: &mut Running) -> Result<Parties> {
        let bind = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
        let (server_socket, gateway_socket, service_socket) = tokio::try_join!(bind(), bind(), bind())?;
        let [server_file, gateway_file, ..] =
            init::write_pair(folder, server_socket.local_addr()?.port(), gateway_socket.local_addr()?.port())?;

        let service = IssueService::new();
        let service_url = format!("http://{}", service_socket.local_addr()?);
        files::write_private(&folder.join(CREDENTIAL_FILE), service.credential.as_bytes())?;
        append(&gateway_file, &issues::connector(&service_url, CREDENTIAL_FILE))?;
        others.tasks.spawn(listen::serve(service_socket, service.router(), others.shutdown()));

        let password = random::id();
        files::write_private(&folder.join("owner.password"), password.as_bytes())?;
        let owner_key = key::create(&folder.join("owner.jwk"), Algorithm::Ed25519)?;
        let agent_key = key::create(&folder.join("agent.jwk"), Algorithm::Ed25519)?;
        append(&server_file, PARTIES)?;
        let server = Server::open(Config::load(&server_file)?, server_socket, Clock::system()).await?;
        let server_url = server.public_url().clone();
        others.tasks.spawn(server.run(others.shutdown()));

        let gateway = Gateway::load(&gateway_file)?;
        gateway.announce().await.context("the gateway cannot reach the server")?;
        let gateway_url = gateway.public_url().clone();
        gateway_part.tasks.spawn(gateway.serve(gateway_socket, gateway_part.shutdown()));

        let owner = match self.unattended {
            true => DemoOwner::Script(Owner::new(server_url.to_string().parse()?, owner_key)),
            false => DemoOwner::Person { name: OWNER, password },
        };
        let agent = Agent::new(options::grant_endpoint(&server_url)?, agent_key).named("Demo agent");
        Ok(Parties { agent, gateway_url, service_url, service, owner })
    }
}

/// Tasks that stop together.
#[derive(Default)]
struct Running {
    tasks: JoinSet<std::io::Result<()>>,
    stopping: watch::Sender<()>,
}

impl Running {
    fn shutdown(&self) -> impl Future<Output = ()> + Send + use<> {
        let mut stopping = self.stopping.subscribe();
        async move { _ = stopping.changed().await }
    }

    async fn stop(self) -> Result<()> {
        self.stopping.send_replace(());
        Ok(self.tasks.join_all().await.into_iter().collect::<Result<(), _>>()?)
    }
}

fn append(path: &Path, text: &str) -> Result<()> {
    Ok(File::options().append(true).open(path)?.write_all(text.as_bytes())?)
}
