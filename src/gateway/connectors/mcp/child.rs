//! An MCP server as a child process.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::path_resolver::expand_home;
use crate::authority::visible;
use crate::gateway::config::ConfigError;
use crate::gateway::credentials::Scrubber;

const MAX_LOG_LINE_BYTES: u64 = 4096;
const STDERR_TAIL_LINES: usize = 8;
/// How long a server gets to exit at each step: its input closed, then SIGTERM.
const EXIT_TIMEOUT: Duration = Duration::from_secs(1);
/// A script that leads the server's process group, and ends the group once its input closes. That happens however the
/// gateway ends, SIGKILL included, and it reaches what a launcher such as `npx` has started.
#[cfg(unix)]
const WATCHDOG: &str = "trap '' TERM; read -r line; kill -TERM 0; sleep 1; kill -KILL 0";

/// Confines a process, given its working folder and the words of its arguments and environment.
pub(crate) type Launcher = Arc<dyn Fn(&Path, &[String]) -> Result<Launch, String> + Send + Sync>;

pub(crate) struct Launch {
    /// The command to which to add the program and its arguments.
    pub command: std::process::Command,
    /// Whether the confinement still holds. It is kept for as long as the process runs.
    pub is_intact: Box<dyn Fn() -> bool + Send + Sync>,
}

pub(super) struct Program {
    name: String,
    arguments: Vec<String>,
    env: BTreeMap<String, OsString>,
    cwd: PathBuf,
    /// What confines it, once that is set. `None` for one that the operator wants unconfined.
    pub launcher: Option<OnceLock<Launcher>>,
}

/// A running server. Dropping it ends the process, and all that it started.
pub(super) struct Child {
    process: tokio::process::Child,
    watchdog: Option<tokio::process::Child>,
    stderr_tail: JoinHandle<VecDeque<String>>,
    confinement: Option<Box<dyn Fn() -> bool + Send + Sync>>,
}

impl Program {
    pub fn new(
        words: Vec<String>,
        env: BTreeMap<String, OsString>,
        cwd: PathBuf,
        confine: bool,
    ) -> Result<Self, ConfigError> {
        let mut words = words.into_iter();
        let name = words.next().ok_or_else(|| ConfigError::new("`command` is empty"))?;
        Ok(Self { name, arguments: words.collect(), env, cwd, launcher: confine.then(OnceLock::new) })
    }

    /// The folders that end the command line, which is how file servers are told where to work.
    pub fn folders(&self, home: Option<&Path>) -> Vec<PathBuf> {
        let paths = self.arguments.iter().rev().map(|word| self.cwd.join(expand_home(word, home)));
        let mut folders: Vec<_> = paths.take_while(|path| path.is_dir()).collect();
        folders.reverse();
        folders
    }

    /// Finds the program's file. The child may have no `PATH` of its own, so the search is done here.
    pub fn find(&self) -> Result<PathBuf, String> {
        if self.name.contains(std::path::is_separator) {
            let path = self.cwd.join(&self.name);
            return if path.is_file() { Ok(path) } else { Err(format!("there is no program at {}", path.display())) };
        }
        let search = self.env.get("PATH").cloned().or_else(|| std::env::var_os("PATH")).unwrap_or_default();
        let mut candidates = std::env::split_paths(&search).map(|folder| self.cwd.join(folder).join(&self.name));
        candidates.find(|path| path.is_file()).ok_or_else(|| {
            format!("there is no program {:?} on the PATH; install it, or give its whole path in `command`", self.name)
        })
    }

    pub fn start(&self, server: &str, scrubber: &Arc<Scrubber>) -> Result<(Child, ChildStdout, ChildStdin), String> {
        let program = self.find()?;
        let (mut command, confinement) = match self.launcher.as_ref().and_then(OnceLock::get) {
            Some(launcher) => {
                let values = self.env.values().map(|value| value.to_string_lossy().into_owned());
                let words: Vec<_> = self.arguments.iter().cloned().chain(values).collect();
                let Launch { mut command, is_intact } = launcher(&self.cwd, &words)?;
                command.arg(&program);
                (command.into(), Some(is_intact))
            }
            None => (Command::new(&program), None),
        };
        command.args(&self.arguments).env_clear().envs(&self.env).current_dir(&self.cwd);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let watchdog = start_watchdog(&mut command);
        let mut process = (command.kill_on_drop(watchdog.is_none()).spawn())
            .map_err(|error| format!("cannot run {} in {}: {error}", program.display(), self.cwd.display()))?;
        let pipes = process.stdout.take().zip(process.stdin.take()).zip(process.stderr.take());
        let ((output, input), errors) = pipes.ok_or("the process has no pipes")?;
        let stderr_tail = tokio::spawn(log(errors, server.to_owned(), Arc::clone(scrubber)));
        Ok((Child { process, watchdog, stderr_tail, confinement }, output, input))
    }

    pub fn has_search_path(&self) -> bool {
        self.env.contains_key("PATH")
    }
}

#[cfg(unix)]
fn start_watchdog(command: &mut Command) -> Option<tokio::process::Child> {
    let mut watchdog = Command::new("/bin/sh");
    watchdog.args(["-c", WATCHDOG]).env_clear().current_dir("/").process_group(0);
    let watchdog = watchdog.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
    let watchdog = watchdog
        .inspect_err(|error| tracing::warn!(%error, "no /bin/sh, so a tool may outlive a killed gateway"))
        .ok()?;
    command.process_group(watchdog.id()?.try_into().ok()?);
    Some(watchdog)
}

#[cfg(not(unix))]
fn start_watchdog(_: &mut Command) -> Option<tokio::process::Child> {
    None
}

impl Child {
    pub fn has_exited(&mut self) -> bool {
        !matches!(self.process.try_wait(), Ok(None))
    }

    pub fn is_uncovered(&self) -> bool {
        self.confinement.as_ref().is_some_and(|is_intact| !is_intact())
    }

    /// Ends a process whose input is closed. Says how it ended, if it did so by itself, and what it wrote last.
    pub async fn end(mut self) -> String {
        let status = timeout(EXIT_TIMEOUT, self.process.wait()).await.ok().and_then(Result::ok);
        drop(self.watchdog.take());
        if timeout(EXIT_TIMEOUT, self.process.wait()).await.is_err() {
            _ = self.process.kill().await;
        }
        let lines = timeout(EXIT_TIMEOUT, self.stderr_tail).await.ok().and_then(Result::ok).unwrap_or_default();
        let ended = status.map_or("it was stopped".to_owned(), |status| format!("it ended with {status}"));
        match Vec::from(lines).join(" | ") {
            words if words.is_empty() => ended,
            words => format!("{ended}, saying: {words}"),
        }
    }
}

/// Logs a server's standard error, and returns its last lines.
async fn log(errors: ChildStderr, server: String, scrubber: Arc<Scrubber>) -> VecDeque<String> {
    let (mut errors, mut line, mut last) = (BufReader::new(errors), Vec::new(), VecDeque::new());
    let mut was_cut = false;
    while let Ok(1..) = (&mut errors).take(MAX_LOG_LINE_BYTES).read_until(b'\n', &mut line).await {
        // A line that is cut may hold half a secret, which nothing would match.
        let is_cut = line.len() as u64 == MAX_LOG_LINE_BYTES && !line.ends_with(b"\n");
        if !is_cut && !was_cut && !line.trim_ascii().is_empty() {
            let text = visible(String::from_utf8_lossy(&scrubber.bytes(&line)).trim()).into_owned();
            tracing::debug!(server, "{text}");
            last.push_back(text);
            last.drain(..last.len().saturating_sub(STDERR_TAIL_LINES));
        }
        was_cut = is_cut;
        line.clear();
    }
    last
}
