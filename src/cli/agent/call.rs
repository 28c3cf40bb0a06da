//! `agnap agent call` and `agnap agent operations`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use serde_json::{Map, Value, json};

use super::grant_file::{GrantFile, GrantOption};
use crate::authority::{self, Call, Right};
use crate::cli::terminal::{self, Format, describe, remark};
use crate::client::call::{CallError, GatewayClient, OperationListing};
use crate::client::layer::{Effect, RefusalCode};
use crate::client::{ClientError, Token};
use crate::net::listen::shutdown_signal;
use crate::proof::digest;
use crate::protocol::ErrorCode;
use crate::public_url::PublicUrl;
use crate::{clock, defaults, files, random};

#[derive(clap::Args)]
pub struct Target {
    /// The gateway's public URL
    #[arg(long, env = "AGNAP_GATEWAY_URL", default_value = defaults::GATEWAY_URL, value_name = "URL")]
    gateway: PublicUrl,
    #[command(flatten)]
    grant: GrantOption,
    #[command(flatten)]
    format: Format,
}

impl Target {
    pub async fn list_operations(self) -> Result<()> {
        let (mut file, gateway) = self.open()?;
        let listing = gateway.operations(&file.live_token().await?).await.map_err(|error| self.explain(error))?;
        let table = terminal::table(["OPERATION", "ARGUMENTS", "DOES"], listing.operations.iter().map(row));
        self.format.print(&listing, table.into_iter().chain(describe::usage(&listing.remaining)))
    }

    fn open(&self) -> Result<(GrantFile, GatewayClient)> {
        let file = GrantFile::open(&self.grant.path)?;
        let gateway = GatewayClient::new(self.gateway.clone(), file.agent.clone());
        Ok((file, gateway))
    }

    /// The error for the terminal. With `--json`, a refusal is also printed as the gateway gave it.
    fn explain(&self, error: CallError) -> anyhow::Error {
        let refusal = match error {
            CallError::Refused(refusal) => refusal,
            CallError::Client(ClientError::Transport { error, .. }) if error.is_connect() => {
                let gateway = &self.gateway;
                return anyhow!("no gateway answers at {gateway}; start one with `agnap gateway`, or give --gateway");
            }
            CallError::Client(error @ ClientError::Status { .. }) => {
                return anyhow!("{error}; check that --gateway is the gateway's public_url");
            }
            CallError::Client(error) => return anyhow!("{error}; a call may still have run"),
        };
        if self.format.json {
            // The refusal is the error to report, even if nobody reads this.
            let _ = terminal::json(&json!({ "error": refusal }));
        }
        let advice = match (refusal.code, refusal.effect) {
            _ if refusal.required_access.is_some() => "\nWith --ask, the owner is asked for this one call.",
            _ if refusal.idempotent => "\nThe call may have taken effect. It is safe to send again, up to three times.",
            _ if refusal.approval_uri.is_some() => {
                "\nOnly to do this once more, in addition to the earlier call, give a new --idempotency-key."
            }
            (_, Some(Effect::Unknown)) => {
                "\nThe call may have taken effect. It is refused until the owner reconciles it."
            }
            (RefusalCode::UnknownOperation, _) => "\n`agnap agent operations` lists what the grant may call.",
            _ => "",
        };
        anyhow!("{refusal}{advice}")
    }
}

#[derive(clap::Args)]
pub struct Command {
    /// Such as issues.comment
    operation: String,
    /// name=text for a string, and name:=JSON for anything else, as in issue:=7
    #[arg(value_name = "ARGUMENT")]
    pairs: Vec<String>,
    /// The arguments as a JSON object: itself, a file, or - for standard input
    #[arg(long, value_name = "JSON|FILE")]
    arguments: Option<String>,
    /// If the grant does not cover the call, ask the owner for it, wait, and try once more
    #[arg(long)]
    ask: bool,
    /// Withdraw the ask after this long [default: when it expires]
    #[arg(long, requires = "ask", value_name = "SECONDS")]
    timeout: Option<u64>,
    /// Of all calls in the task with this key, at most one takes effect. A new key marks a write as separate from one that
    /// is still open
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
    #[command(flatten)]
    target: Target,
}

impl Command {
    pub async fn run(self) -> Result<()> {
        let call = Call { operation: self.operation.clone(), arguments: self.read_arguments()? };
        let (mut file, gateway) = self.target.open()?;
        let send = async |file: &mut GrantFile| -> Result<Result<Value, CallError>> {
            Ok(gateway.call(&file.live_token().await?, &call, self.idempotency_key.as_deref()).await)
        };
        let required = |answer: &Result<Value, CallError>| answer.as_ref().err()?.required_access().map(<[_]>::to_vec);

        let mut answer = send(&mut file).await?;
        for mut approved in ApprovedAsks::of(&file).covering(&call) {
            if required(&answer).is_none() {
                break;
            }
            match send(&mut approved).await {
                Ok(Err(CallError::Refused(refusal))) if refusal.code == RefusalCode::InvalidToken => {
                    approved.remove()?
                }
                Err(error) if error.downcast_ref().and_then(ClientError::code) == Some(ErrorCode::InvalidRotation) => {
                    approved.remove()?;
                }
                other => answer = other?,
            }
        }
        if let Some(access) = required(&answer).filter(|_| self.ask) {
            let token = self.ask_owner(&file, access).await?;
            answer = gateway.call(&token, &call, self.idempotency_key.as_deref()).await;
        }
        match answer.map_err(|error| self.target.explain(error))? {
            result if self.target.format.json => terminal::json(&json!({ "result": result })),
            Value::String(text) => text.lines().try_for_each(terminal::line),
            result => format!("{result:#}").lines().try_for_each(terminal::line),
        }
    }

    /// Asks the owner for `access`, waits, and returns the token of the approved ask.
    async fn ask_owner(&self, file: &GrantFile, access: Vec<Right>) -> Result<Token> {
        let mut ask = file.agent.ask(&file.grant, access.clone()).await?;
        match ask.link() {
            Some(link) => remark(format!("The grant does not cover this call. To approve it, the owner opens {link}")),
            None => remark("The grant does not cover this call. A request for it is in the owner's inbox."),
        }
        remark("Waiting for the owner…");
        let limit = self.timeout.map_or(Duration::MAX, Duration::from_secs);
        let decided = tokio::select! {
            decided = tokio::time::timeout(limit, file.agent.wait(&mut ask)) => decided.ok(),
            () = shutdown_signal() => None,
        };
        match decided {
            Some(Err(error)) if error.code() == Some(ErrorCode::UserDenied) => {
                bail!("user_denied: the owner refused this call; the grant itself goes on");
            }
            Some(decided) => decided?,
            None => {
                file.agent.cancel(&ask).await.context("the ask could not be withdrawn")?;
                bail!("the owner has not decided, so the ask is withdrawn and nothing ran");
            }
        }
        if ask.token().is_none_or(|token| token.is_within(&access)) {
            return Ok(file.agent.live_token(&mut ask).await?.clone());
        }
        let asks = ApprovedAsks::of(file);
        let mut approved =
            GrantFile::new(asks.new_path(), file.server.clone(), file.agent.clone(), &file.key_path, ask)?;
        files::create_private_dir(&asks.folder)?;
        approved.save()?;
        remark(format!("The owner allowed more than this call. Later calls find it in {}.", approved.path.display()));
        approved.live_token().await
    }

    fn read_arguments(&self) -> Result<Map<String, Value>> {
        let given = match self.arguments.as_deref() {
            None => json!({}),
            Some("-") => {
                let text = std::io::read_to_string(std::io::stdin()).context("cannot read standard input")?;
                authority::json::parse(text.trim_start_matches('\u{feff}').as_bytes()).context("--arguments")?
            }
            Some(text) if text.trim_start().starts_with(['{', '[']) => {
                authority::json::parse(text.as_bytes()).context("--arguments")?
            }
            Some(path) => files::read_json(path.as_ref())?,
        };
        let Value::Object(mut arguments) = given else { bail!("--arguments must be a JSON object") };
        for pair in &self.pairs {
            let Some((name, text)) = pair.split_once('=') else {
                bail!("`{pair}` is no argument; write name=text or name:=JSON, or give an object with --arguments");
            };
            let (name, value) = match name.strip_suffix(':') {
                Some(name) => (name, authority::json::parse(text.as_bytes()).with_context(|| format!("`{pair}`"))?),
                None => (name, text.into()),
            };
            if arguments.insert(name.to_owned(), value).is_some() {
                bail!("the argument `{name}` is given twice");
            }
        }
        Ok(arguments)
    }
}

/// The grants of asks that an owner answered with more than the one call. They are kept beside the task's own.
struct ApprovedAsks {
    folder: PathBuf,
    /// The start of their names, which tells them from those of an earlier grant in the same file.
    prefix: String,
}

impl ApprovedAsks {
    fn of(task: &GrantFile) -> Self {
        let reference = task.grant.delegation_ref.as_deref().unwrap_or_default();
        Self { folder: task.path.with_extension("asks"), prefix: digest(reference.as_bytes()) }
    }

    fn new_path(&self) -> PathBuf {
        self.folder.join(format!("{}.{}.json", self.prefix, random::id()))
    }

    fn covering(&self, call: &Call) -> Vec<GrantFile> {
        let now = clock::now();
        let covers = |file: &GrantFile| {
            file.grant.token().is_some_and(|token| token.access.iter().any(|right| right.covers(call, now).is_ok()))
        };
        let entries = std::fs::read_dir(&self.folder).into_iter().flatten().flatten();
        entries
            .filter(|entry| entry.file_name().to_string_lossy().starts_with(&self.prefix))
            .filter_map(|entry| GrantFile::open(&entry.path()).ok())
            .filter(covers)
            .collect()
    }
}

fn row(operation: &OperationListing) -> [String; 3] {
    let (mut arguments, optional): (Vec<_>, Vec<_>) =
        operation.arguments().map(|(name, _)| name.clone()).partition(|name| operation.requires(name));
    arguments.extend(optional.iter().map(|name| format!("[{name}]")));
    [operation.name.clone(), arguments.join(" "), operation.title.clone().unwrap_or_default()]
}
