//! npm's `HttpAgent` (tests/peers/agui.js), and PyPI's `ag-ui-validate` over all that it received.

use std::process::Stdio;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};

use super::{Run, new_token};
use crate::support::World;

pub struct HttpAgent {
    _node: Child,
    input: ChildStdin,
    output: Lines<BufReader<ChildStdout>>,
    streams: String,
    /// What the client made of the last run: `pending`, `state` and `surfaces`.
    pub last: Value,
}

impl HttpAgent {
    pub async fn new(world: &World, thread: &str) -> Self {
        let mut node = Command::new("node")
            .current_dir(std::env::var("AGNAP_TEST_PEERS").expect("tests/run sets AGNAP_TEST_PEERS"))
            .args(["agui.js", &format!("{}/owner/agui", world.url), &new_token(world, "alice").await, thread])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let (input, output) = (node.stdin.take().unwrap(), BufReader::new(node.stdout.take().unwrap()).lines());
        Self { _node: node, input, output, streams: String::new(), last: Value::Null }
    }

    /// Gives the events as the client parsed them. It must neither throw nor warn.
    pub async fn run(&mut self, parameters: Value) -> Run {
        self.input.write_all(format!("{parameters}\n").as_bytes()).await.unwrap();
        self.last = serde_json::from_str(&self.output.next_line().await.unwrap().unwrap()).unwrap();
        assert_eq!((&self.last["thrown"], &self.last["warnings"]), (&Value::Null, &json!([])));
        self.streams += self.last["stream"].as_str().unwrap();
        Run(self.last["events"].as_array().unwrap().clone())
    }

    pub async fn start(&mut self) -> Run {
        self.run(json!({})).await
    }

    pub async fn validate(self) {
        let python = std::path::PathBuf::from(std::env::var("AGNAP_TEST_PYTHON").expect("tests/run sets it"));
        let capture = tempfile::Builder::new().suffix(".sse").tempfile().unwrap();
        std::fs::write(&capture, &self.streams).unwrap();
        let mut validator = Command::new(python.with_file_name("ag-ui-validate"));
        let output = validator.arg(capture.path()).args(["--no-color", "--max-warnings", "0"]).output().await.unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
    }
}

/// As `on_both!`, for tests that need the peers on either database.
macro_rules! with_client {
    ($(async fn $name:ident($database:ident) $body:block)*) => {$(
        async fn $name($database: $crate::support::Database) $body

        mod $name {
            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            #[ignore = "needs npm and PyPI peers; run tests/run"]
            async fn sqlite() {
                super::$name($crate::support::Database::Sqlite).await;
            }

            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            #[ignore = "needs PostgreSQL, and npm and PyPI peers; run tests/run"]
            async fn postgres() {
                super::$name($crate::support::Database::Postgres).await;
            }
        }
    )*};
}
pub(super) use with_client;
