//! The official filesystem server, and a server on the official Python SDK.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use serde_json::{Value, json};
use tokio::process::{Child, Command};

use crate::gateway::rig::{HeldPort, Rig, access, until};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers/mcp_tools.py");

fn python() -> String {
    std::env::var("AGNAP_TEST_PYTHON").expect("tests/run sets AGNAP_TEST_PYTHON")
}

pub fn filesystem_server() -> String {
    std::env::var("AGNAP_TEST_PEERS").expect("tests/run sets AGNAP_TEST_PEERS")
        + "/node_modules/.bin/mcp-server-filesystem"
}

/// Any call of the Python server's tools.
pub fn all_tools() -> Value {
    let any = json!({"wildcard": true});
    access(json!({
        "py.echo": {"text": any, "extra": any}, "py.extra": {"text": any}, "py.scale": {"factor": any},
        "py.pay": {"amount": any}, "py.reveal": {"fail": any}, "py.get_file": {"path": any},
        "py.crash": {}, "py.hang": {}, "py.spawn": {}, "py.ask": {}, "py.turn": {},
    }))
}

#[derive(Clone, Copy)]
pub struct Wire {
    pub http: bool,
    pub legacy: bool,
}

pub const STDIO: Wire = Wire { http: false, legacy: false };

pub struct Python {
    pub folder: PathBuf,
    pub wire: Wire,
    port: HeldPort,
    process: Option<Child>,
}

impl Python {
    pub async fn start(rig: &Rig, wire: Wire) -> Self {
        let mut python = Self::stopped(rig, wire);
        python.restart().await;
        python
    }

    pub fn stopped(rig: &Rig, wire: Wire) -> Self {
        let folder = rig.path("python");
        fs::create_dir(&folder).unwrap();
        Self { folder: folder.canonicalize().unwrap(), wire, port: HeldPort::new(), process: None }
    }

    pub fn command(&self) -> [String; 4] {
        let revision = if self.wire.legacy { "legacy" } else { "both" };
        [python(), SCRIPT.to_owned(), self.folder.display().to_string(), revision.to_owned()]
    }

    pub fn url(&self) -> String {
        format!("http://{}/mcp", self.port.address())
    }

    /// Over stdio, the gateway does this.
    pub async fn restart(&mut self) {
        if !self.wire.http {
            return;
        }
        self.stop().await;
        let [program, arguments @ ..] = self.command();
        let mut command = Command::new(program);
        command.args(arguments).arg(self.port.address().port().to_string()).env_clear().stderr(Stdio::null());
        self.process = Some(command.kill_on_drop(true).spawn().unwrap());
        until(async || tokio::net::TcpStream::connect(self.port.address()).await.is_ok()).await;
    }

    pub async fn stop(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().await.unwrap();
        }
    }

    pub fn connector(&self, more: &str) -> String {
        let route =
            if self.wire.http { format!("url = '{}'", self.url()) } else { format!("command = {:?}", self.command()) };
        format!("[[mcp]]\nname = 'py'\n{route}\n{more}\n")
    }

    pub fn calls(&self) -> Vec<Value> {
        let text = fs::read_to_string(self.folder.join("calls")).unwrap_or_default();
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub fn last(&self) -> Value {
        self.calls().pop().unwrap()
    }
}

/// What the filesystem server may reach: `project`, which tests grant, and `private` beside it.
pub struct Tree(pub PathBuf);

impl Tree {
    pub fn plant(within: &Path) -> Self {
        let tree = Self(within.canonicalize().unwrap().join("tree"));
        for (name, text) in [
            ("project/notes.txt", "notes"),
            ("project/.env", "TOP SECRET"),
            ("project/.git/config", "TOP SECRET"),
            ("project/.git/hooks/pre-commit", "hook"),
            ("project/src/.env.local", "TOP SECRET"),
            ("private/key.txt", "TOP SECRET"),
        ] {
            fs::create_dir_all(tree.0.join(name).parent().unwrap()).unwrap();
            fs::write(tree.0.join(name), text).unwrap();
        }
        tree
    }

    pub fn at(&self, name: &str) -> String {
        format!("{}/{name}", self.0.display())
    }

    pub fn link(&self, name: &str, target: &str) {
        std::os::unix::fs::symlink(target, self.0.join(name)).unwrap();
    }

    pub fn read(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.0.join(name)).ok()
    }

    pub fn connector(&self, more: &str) -> String {
        let (command, home) = ([filesystem_server(), self.0.display().to_string()], self.0.display());
        format!("[[mcp]]\nname = 'files'\ncommand = {command:?}\ninherit_env = ['PATH']\nenv.HOME = '{home}'\n{more}\n")
    }
}
