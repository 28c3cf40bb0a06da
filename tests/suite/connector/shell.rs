//! `agnap` in a folder that is also its home.

use std::path::Path;

use serde_json::Value;

use crate::gateway::rig::agnap;

pub struct Ran {
    pub succeeded: bool,
    pub stdout: String,
    pub stderr: String,
}

pub async fn run(folder: &Path, arguments: &[&str]) -> Ran {
    let mut command = agnap(folder, arguments);
    let output = command.env("HOME", folder).env("PATH", std::env::var_os("PATH").unwrap()).output().await.unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Ran { succeeded: output.status.success(), stdout, stderr }
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(self.succeeded, "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    #[track_caller]
    pub fn failed(self, words: &str) {
        assert!(!self.succeeded && self.stderr.contains(words), "{}{}", self.stdout, self.stderr);
    }
}

/// The one configuration that the rig has written.
pub fn gateway_config(folder: &Path) -> String {
    let mut names = std::fs::read_dir(folder).unwrap().map(|file| file.unwrap().file_name().into_string().unwrap());
    names.find(|name| name.starts_with("gateway-") && name.ends_with(".toml")).unwrap()
}
