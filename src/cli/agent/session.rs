//! `agnap mcp` and `agnap run`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use crate::agent::sandbox::{SECRET_ARGUMENT_ADVICE, Sandbox, Secrets};
use crate::agent::supervise::{Signals, Supervised};
use crate::agent::{RemoteSession, Runtime, SESSION_VARIABLE, Session, SessionHandle};
use crate::authority::Right;
use crate::cli::key;
use crate::cli::options::settings_folder;
use crate::cli::terminal::remark;
use crate::client::session::SessionError;
use crate::mcp::{self, Backend};
use crate::proof::{Algorithm, PrivateKey};
use crate::public_url::{PublicUrl, is_loopback};
use crate::{defaults, files};

/// How long `agnap run` waits for the owner at a stretch.
const APPROVAL_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Options {
    /// The gateway's public URL
    #[arg(long, env = "AGNAP_GATEWAY_URL", default_value = defaults::GATEWAY_URL, value_name = "URL")]
    gateway: PublicUrl,
    /// The key that vouches for each session's own; made if it is missing [default: ~/.config/agnap/attestor.jwk]
    #[arg(long, env = "AGNAP_ATTESTOR", value_name = "FILE")]
    attestor: Option<PathBuf>,
    /// The access to start with: a file with a JSON array [default: what a standing rule gives, or none]
    #[arg(long, value_name = "FILE")]
    access: Option<PathBuf>,
    /// What the owner sees this agent called
    #[arg(long, value_name = "TEXT")]
    name: Option<String>,
}

impl Options {
    /// Runs `agnap mcp`.
    pub async fn serve_mcp(self) -> Result<()> {
        let mut signals = Signals::catch()?;
        let name = self.name.clone().unwrap_or_else(|| "MCP client".to_owned());
        let (session, is_ours) = match RemoteSession::enclosing()? {
            Some(enclosing) if self.access.is_none() => (SessionHandle::Remote(enclosing), false),
            Some(enclosing) => (SessionHandle::Remote(self.child_of(&enclosing, name).await?), true),
            None => (SessionHandle::Local(Session::new(self.runtime()?, None, name, self.task()?)?), true),
        };
        // The root is requested at the first call: clients start servers to probe them, and ones they never use.
        let served = tokio::select! {
            served = mcp::serve_stdio(session.clone()) => served,
            _ = signals.next() => Ok(()),
        };
        if is_ours {
            session.close().await;
        }
        // Returning would wait for the thread that reads standard input.
        process::exit(served.inspect_err(|error| remark(format!("error: {error}"))).map_or(1, |()| 0))
    }

    fn task(&self) -> Result<Option<Vec<Right>>> {
        Ok(self.access.as_deref().map(files::read_access).transpose()?)
    }

    fn attestor_path(&self) -> Result<PathBuf> {
        let default = || Some(settings_folder()?.join(defaults::ATTESTOR_KEY));
        self.attestor.clone().or_else(default).context("there is no home folder for the key; give --attestor FILE")
    }

    fn runtime(&self) -> Result<Arc<Runtime>> {
        Ok(Runtime::new(self.gateway.clone(), attestor(&self.attestor_path()?)?))
    }

    /// A child of the session that this process is in.
    async fn child_of(&self, enclosing: &RemoteSession, name: String) -> Result<RemoteSession> {
        let task = self.task()?.context("inside a session, say with --access which part of its access to pass on")?;
        Ok(enclosing.child(name, task).await?)
    }
}

/// Reads the attestor's key, or makes it. Clients start several servers at once, and all must get the same key.
fn attestor(path: &Path) -> Result<PrivateKey> {
    if path.exists() {
        return Ok(files::read_private_key(path)?);
    }
    path.parent().map(files::create_private_dir).transpose()?;
    files::create_private_once(path, format!("{:#}\n", PrivateKey::generate(Algorithm::Ed25519)?.to_jwk()).as_bytes())?;
    let key = files::read_private_key(path)?;
    files::create_private_once(&key::public_path(path), format!("{:#}\n", key.public().to_jwk()).as_bytes())?;
    Ok(key)
}

#[derive(clap::Args)]
pub struct Run {
    #[command(flatten)]
    options: Options,
    /// A server's or gateway's configuration, whose secrets to hide; those that run as this user are found without it
    #[arg(long = "config", value_name = "FILE")]
    configs: Vec<PathBuf>,
    /// Hide this file or folder too
    #[arg(long, value_name = "PATH", conflicts_with = "unconfined")]
    hide: Vec<PathBuf>,
    /// Let the command write here too, beside the working, home and temporary folders
    #[arg(long, value_name = "PATH", conflicts_with = "unconfined")]
    writable: Vec<PathBuf>,
    /// Pass on this variable, though it looks like a credential
    #[arg(long, value_name = "NAME")]
    keep_env: Vec<String>,
    /// Confine with Landlock alone, and make no mount namespace
    #[arg(long, conflicts_with = "unconfined")]
    no_mounts: bool,
    /// Do not confine the command: it can then read every secret that this user can
    #[arg(long)]
    unconfined: bool,
    /// The command and its arguments
    #[arg(required = true, last = true)]
    command: Vec<OsString>,
}

impl Run {
    /// Runs the command in a session, and returns the code to exit with.
    pub async fn run(self) -> Result<i32> {
        let (program, arguments) = self.command.split_first().context("give a command after --")?;
        let name = self.options.name.clone().unwrap_or_else(|| program.to_string_lossy().into_owned());
        let (enclosing, task) = (RemoteSession::enclosing()?, self.options.task()?);
        let runtime = enclosing.is_none().then(|| self.options.runtime()).transpose()?;

        // Before any request, so that the owner is not asked about a command that cannot start.
        let secrets = self.secrets(runtime.as_deref()).await?;
        secrets.secret_arguments().for_each(|cause| remark(format!("Warning: {cause}; {SECRET_ARGUMENT_ADVICE}.")));
        let may_mount = enclosing.is_none() && !self.no_mounts;
        let sandbox = (!self.unconfined).then(|| Sandbox::new(&secrets, &self.writable, may_mount)).transpose()?;
        let mut command = match &sandbox {
            Some(sandbox) => {
                sandbox.notes().into_iter().for_each(remark);
                let mut stage = sandbox.command()?;
                stage.arg(program);
                stage
            }
            None => process::Command::new(program),
        };
        let removed = secrets.clean_environment(command.args(arguments), &self.keep_env);
        if !removed.is_empty() {
            remark(format!("Removed from its environment (see --keep-env): {}", removed.join(", ")));
        }

        let mut signals = Signals::catch()?;
        let (session, url) = match (runtime, enclosing) {
            (Some(runtime), _) => {
                let session = Session::new(runtime, None, name, task)?;
                let url = session.open_endpoint(cfg!(target_os = "linux").then(process::id)).await?;
                (SessionHandle::Local(session), url)
            }
            (None, enclosing) => {
                let child = self.options.child_of(&enclosing.context("there is no session")?, name).await?;
                (SessionHandle::Remote(child.clone()), child.url)
            }
        };
        command.env(SESSION_VARIABLE, url);
        let started = tokio::select! {
            approved = approval(&session) => approved.and_then(|()| {
                Supervised::start(command).with_context(|| format!("cannot run {}", program.display())).map(Ok)
            }),
            signal = signals.next() => Ok(Err(signal)),
        };
        match started {
            Ok(Ok(running)) => supervise(running, &session, sandbox.as_ref(), signals).await,
            unstarted => {
                session.close().await;
                Ok(unstarted?.err().map_or(1, |signal| signal.exit_code()))
            }
        }
    }

    /// What to keep from the command. Inside a session, which has no `runtime`, agnap's secrets are hidden already.
    async fn secrets(&self, runtime: Option<&Runtime>) -> Result<Secrets> {
        let mut secrets = Secrets::default();
        for path in &self.hide {
            ensure!(path.symlink_metadata().is_ok(), "--hide {}: there is no such file or folder", path.display());
            secrets.hide(path)?;
        }
        self.configs.iter().try_for_each(|config| secrets.add_config(config))?;
        let Some(runtime) = runtime else { return Ok(secrets) };

        let gateway = runtime.gateway.origin().parse()?;
        let server = runtime.attestor().await?.grant_endpoint();
        secrets.add_running(&gateway)?;
        secrets.add_running(server)?;
        secrets.add_local()?;
        secrets.hide(&self.options.attestor_path()?)?;
        settings_folder().filter(|folder| folder.exists()).map(|folder| secrets.hide(&folder)).transpose()?;
        secrets.task = self.options.access.as_deref().filter(|it| it.is_file()).map(std::path::absolute).transpose()?;
        if is_loopback(&gateway) && secrets.configs.is_empty() && !self.unconfined {
            remark("The gateway's configuration was not found. If this user can read it, name it with --config.");
        }
        Ok(secrets)
    }
}

async fn approval(session: &SessionHandle) -> Result<()> {
    let mut shown = None;
    loop {
        let Err(error) = session.start(if shown.is_some() { APPROVAL_TIMEOUT } else { Duration::ZERO }).await else {
            return Ok(());
        };
        match error.approval_link() {
            Some(link) if shown.as_deref() == Some(link) => {}
            Some(_) if shown.is_some() => {
                bail!("the request lapsed before the owner decided, so the command did not run")
            }
            Some(link) => {
                remark(format!("The command starts once its access is approved at {link}"));
                shown = Some(link.to_owned());
            }
            None if matches!(error, SessionError::Denied) => {
                bail!("the owner refused this access, so the command did not run")
            }
            None => bail!(error),
        }
    }
}

async fn supervise(
    mut running: Supervised,
    session: &SessionHandle,
    sandbox: Option<&Sandbox>,
    mut signals: Signals,
) -> Result<i32> {
    let breach = async {
        match sandbox {
            Some(sandbox) => sandbox.breach().await,
            None => std::future::pending().await,
        }
    };
    let ended = tokio::select! {
        ended = running.wait(&mut signals) => ended.map_err(anyhow::Error::from),
        path = breach => Err(anyhow::anyhow!(
            "{} was replaced from outside, which uncovers it, so the command was stopped", path.display()
        )),
    };
    let signal = ended.as_ref().ok().and_then(|ended| ended.err());
    tokio::join!(session.close(), running.end(signal));
    Ok(ended?.unwrap_or_else(|signal| signal.exit_code()))
}
