//! Running a session's command: signals go to it, and nothing that it started outlives it.

use std::io;
use std::process::ExitStatus;
use std::time::Duration;

use tokio::process::{Child, Command};

/// How long a command gets to end by itself, once it was told to.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);

/// A signal that ends a session, with the number that POSIX gives it.
#[derive(Clone, Copy, PartialEq)]
#[cfg_attr(not(unix), expect(dead_code, reason = "only Ctrl-C is caught there"))]
pub enum Signal {
    HangUp = 1,
    Interrupt = 2,
    Quit = 3,
    Terminate = 15,
}

impl Signal {
    /// The exit code that a shell reports for it.
    pub fn exit_code(self) -> i32 {
        128 + self as i32
    }
}

pub use platform::Signals;

pub struct Supervised(Child);

impl Supervised {
    /// Starts the command. On Linux this process takes over its orphans.
    pub fn start(command: std::process::Command) -> io::Result<Self> {
        #[cfg(target_os = "linux")]
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        Ok(Self(Command::from(command).kill_on_drop(true).spawn()?))
    }

    /// Waits for the command's exit code, or for a signal that ends the session.
    pub async fn wait(&mut self, signals: &mut Signals) -> io::Result<Result<i32, Signal>> {
        #[cfg(target_os = "linux")]
        let reaping = orphans::keep_reaping(self.0.id());
        #[cfg(not(target_os = "linux"))]
        let reaping = std::future::pending();
        tokio::pin!(reaping);
        loop {
            tokio::select! {
                status = self.0.wait() => return Ok(Ok(platform::exit_code(status?))),
                failure = &mut reaping => return Err(failure),
                signal = signals.next() => match signal {
                    // Interactive agents take Ctrl-C as "stop this step". A terminal sends it to the command itself.
                    Signal::Interrupt | Signal::Quit if platform::is_in_foreground() => {}
                    signal => return Ok(Err(signal)),
                },
            }
        }
    }

    /// Passes `signal` on, if there is one, and then kills whatever is left.
    pub async fn end(mut self, signal: Option<Signal>) {
        if let Some((signal, id)) = signal.zip(self.0.id()) {
            platform::send(signal, id);
            drop(tokio::time::timeout(EXIT_TIMEOUT, self.0.wait()).await);
        }
        drop(self.0.kill().await);
        #[cfg(target_os = "linux")]
        orphans::kill_all().await;
    }
}

/// A process whose parent ends would leave the session's tree, so this process takes it over.
#[cfg(target_os = "linux")]
mod orphans {
    use rustix::process::{self as system, WaitOptions};
    use tokio::signal::unix::{SignalKind, signal};

    use super::platform::pid;
    use super::{Duration, EXIT_TIMEOUT, io};
    use crate::agent::processes::descendants;

    pub async fn keep_reaping(command: Option<u32>) -> io::Error {
        let mut exits = match signal(SignalKind::child()) {
            Ok(exits) => exits,
            Err(error) => return error,
        };
        loop {
            exits.recv().await;
            reap(command);
        }
    }

    fn reap(except: Option<u32>) {
        let ended = descendants().into_iter().filter(|it| it.is_zombie && Some(it.id) != except);
        for id in ended.filter_map(|process| pid(process.id)) {
            // It fails for one that is not ours to reap.
            let _ = system::waitpid(Some(id), WaitOptions::NOHANG);
        }
    }

    pub async fn kill_all() {
        let deadline = tokio::time::Instant::now() + EXIT_TIMEOUT;
        while tokio::time::Instant::now() < deadline {
            let left = descendants();
            if left.is_empty() {
                return;
            }
            for id in left.iter().filter_map(|process| pid(process.id)) {
                let _ = system::kill_process(id, system::Signal::KILL);
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
            reap(None);
        }
    }
}

#[cfg(unix)]
mod platform {
    use std::os::unix::process::ExitStatusExt;

    use rustix::process::{self as system, Pid};
    use tokio::signal::unix::{self, SignalKind};

    use super::{ExitStatus, Signal, io};

    /// While this lives, the signals do not end the process.
    pub struct Signals([unix::Signal; 4]);

    impl Signals {
        pub fn catch() -> io::Result<Self> {
            let kinds = [SignalKind::interrupt(), SignalKind::quit(), SignalKind::terminate(), SignalKind::hangup()];
            let [interrupt, quit, terminate, hang_up] = kinds.map(unix::signal);
            Ok(Self([interrupt?, quit?, terminate?, hang_up?]))
        }

        pub async fn next(&mut self) -> Signal {
            let [interrupt, quit, terminate, hang_up] = &mut self.0;
            tokio::select! {
                _ = interrupt.recv() => Signal::Interrupt,
                _ = quit.recv() => Signal::Quit,
                _ = terminate.recv() => Signal::Terminate,
                _ = hang_up.recv() => Signal::HangUp,
            }
        }
    }

    pub fn pid(id: u32) -> Option<Pid> {
        Pid::from_raw(id.try_into().ok()?)
    }

    pub fn send(signal: Signal, id: u32) {
        // It fails only if the command has just ended.
        let _ = pid(id).zip(system::Signal::from_named_raw(signal as i32)).map(|(id, it)| system::kill_process(id, it));
    }

    pub fn is_in_foreground() -> bool {
        rustix::termios::tcgetpgrp(io::stdin()).is_ok_and(|group| group == system::getpgrp())
    }

    pub fn exit_code(status: ExitStatus) -> i32 {
        status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1)
    }
}

#[cfg(not(unix))]
mod platform {
    use super::{ExitStatus, Signal, io};

    pub struct Signals;

    impl Signals {
        pub fn catch() -> io::Result<Self> {
            Ok(Self)
        }

        pub async fn next(&mut self) -> Signal {
            crate::net::listen::shutdown_signal().await;
            Signal::Interrupt
        }
    }

    /// The console has told the command already.
    pub fn send(_: Signal, _: u32) {}

    pub fn is_in_foreground() -> bool {
        io::IsTerminal::is_terminal(&io::stdin())
    }

    pub fn exit_code(status: ExitStatus) -> i32 {
        status.code().unwrap_or(1)
    }
}
