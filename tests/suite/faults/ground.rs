//! A database that can be made to fail: SQLite on a small disk of its own, or a PostgreSQL of its own.

use std::path::Path;
use std::process::Stdio;

use sqlx::{Connection, PgConnection};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

/// A shell that holds the disk or the database, takes commands, and cleans up when its input closes.
pub struct Ground {
    shell: Child,
    answers: Lines<BufReader<ChildStdout>>,
    kind: Kind,
}

enum Kind {
    Disk(TempDir),
    Postgres { url: String, restart_next: bool },
}

const AGNAP: &str = env!("CARGO_BIN_EXE_agnap");

impl Ground {
    fn new(program: &str, arguments: &[&str], kind: Kind) -> Self {
        let mut shell =
            Command::new(program).args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { answers: BufReader::new(shell.stdout.take().unwrap()).lines(), shell, kind }
    }

    /// Gives the first line that the commands print.
    pub async fn run(&mut self, commands: &str) -> String {
        self.shell.stdin.as_mut().unwrap().write_all(format!("{commands}\n").as_bytes()).await.unwrap();
        self.answers.next_line().await.unwrap().unwrap_or_else(|| panic!("{commands} failed"))
    }

    pub async fn small_disk() -> Self {
        let folder = TempDir::new().unwrap();
        let mount = format!("mount -t tmpfs -o size=256m disk '{0}'; cd '{0}'; echo", folder.path().display());
        let mut ground = Self::new("unshare", &["--map-root-user", "--mount", "bash", "-e"], Kind::Disk(folder));
        ground.run(&mount).await;
        ground
    }

    pub async fn own_postgres() -> Self {
        Self::postgres_with("").await
    }

    /// `settings` are the arguments of `start_postgres`.
    pub async fn postgres_with(settings: &str) -> Self {
        let mut ground = Self::new("bash", &["-e"], Kind::Postgres { url: String::new(), restart_next: true });
        let url = ground
            .run(&format!("source tests/setup.sh; start_postgres fsync=off {settings}; echo $postgres_url"))
            .await;
        ground.kind = Kind::Postgres { url, restart_next: true };
        ground
    }

    /// The line of `agnap.toml` that uses it.
    pub fn setting(&self) -> String {
        match &self.kind {
            Kind::Disk(folder) => format!("data_dir = '{}'", folder.path().display()),
            Kind::Postgres { url, .. } => format!("database = '{url}'"),
        }
    }

    pub fn server(&self, config: &Path) -> Command {
        let mut command = Command::new(if matches!(self.kind, Kind::Disk(_)) { "nsenter" } else { AGNAP });
        if matches!(self.kind, Kind::Disk(_)) {
            command.arg(format!("--target={}", self.shell.id().unwrap())).args([
                "--user",
                "--mount",
                "--preserve-credentials",
                AGNAP,
            ]);
        }
        command.args(["serve", "--config"]).arg(config);
        command
    }

    /// Fails, and is sound again when this returns. A full disk stays so until it is `noticed`.
    pub async fn fail(&mut self, noticed: impl Future<Output = ()>) {
        match &mut self.kind {
            Kind::Disk(_) => {
                self.run("cat /dev/zero >filler 2>/dev/null || echo").await;
                noticed.await;
                self.run("rm filler; echo").await;
            }
            Kind::Postgres { url, restart_next } => {
                let (url, restart) = (url.clone(), std::mem::replace(restart_next, !*restart_next));
                if restart {
                    self.run(
                        "run_postgres_program pg_ctl restart --silent --pgdata=data --log=log --mode=immediate; echo",
                    )
                    .await;
                } else {
                    let cut = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'agnap'";
                    assert!(
                        !sqlx::query(cut)
                            .fetch_all(&mut PgConnection::connect(&url).await.unwrap())
                            .await
                            .unwrap()
                            .is_empty()
                    );
                }
            }
        }
    }
}
