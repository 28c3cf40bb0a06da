//! The real binary as a server.

use std::net::SocketAddr;
use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use super::world::World;

/// Killed when it is dropped.
pub struct ServerProcess {
    pub address: SocketAddr,
    pub child: Child,
}

impl World {
    /// `agnap`, in this world's folder.
    pub fn agnap(&self) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_agnap"));
        command.current_dir(self.folder()).kill_on_drop(true);
        command
    }

    /// One more server, as a process of its own, with this world's configuration and the system's clock.
    pub async fn spawn_server(&self) -> ServerProcess {
        self.spawn_server_with(self.agnap()).await
    }

    /// As [`Self::spawn_server`], given the command that runs `agnap`.
    pub async fn spawn_server_with(&self, mut agnap: Command) -> ServerProcess {
        agnap.args(["serve", "--config", "agnap.toml"]).env("AGNAP_LISTEN", "127.0.0.1:0");
        let mut child = agnap.stdout(Stdio::piped()).spawn().unwrap();
        let mut output = BufReader::new(child.stdout.as_mut().unwrap()).lines();
        let first = output.next_line().await.unwrap().expect("the server says where it listens");
        ServerProcess { address: first.rsplit(' ').next().unwrap().parse().unwrap(), child }
    }
}
