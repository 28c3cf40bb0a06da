//! `agnap agent`: an agent's side, from a shell.

pub mod call;
pub mod grant_file;
pub mod session;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde_json::json;

use super::key;
use super::options::{self, AccessOptions, ServerOption};
use super::terminal::{self, Format, describe, remark};
use crate::client::{Agent, Grant};
use crate::protocol::{GrantRequest, RuntimeEvidence};
use crate::public_url::PublicUrl;
use grant_file::{GrantFile, GrantOption};

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Request a grant, wait for its owner, and save it
    Request(Request),
    /// Go on waiting for the owner's decision on a saved request
    Wait {
        #[command(flatten)]
        grant: GrantOption,
        #[command(flatten)]
        waiting: Waiting,
    },
    /// Call an operation through a gateway
    Call(call::Command),
    /// List what the grant may call at a gateway
    Operations(call::Target),
    /// Give a sub-agent its own key, and a grant for part of this one
    Delegate(Delegate),
    /// End a grant and all that was delegated from it, and remove its file
    Cancel {
        #[command(flatten)]
        grant: GrantOption,
        #[command(flatten)]
        format: Format,
    },
}

impl Verb {
    pub async fn run(self) -> Result<()> {
        match self {
            Self::Request(command) => command.run().await,
            Self::Wait { grant, waiting } => waiting.until_decided(GrantFile::open(&grant.path)?).await,
            Self::Call(command) => command.run().await,
            Self::Operations(target) => target.list_operations().await,
            Self::Delegate(command) => command.run().await,
            Self::Cancel { grant, format } => cancel(GrantFile::open(&grant.path)?, format).await,
        }
    }
}

#[derive(clap::Args)]
pub struct Request {
    #[command(flatten)]
    access: AccessOptions,
    #[command(flatten)]
    server: ServerOption,
    /// The agent's private key; made if it is missing
    #[arg(long, env = "AGNAP_AGENT_KEY", default_value = key::DEFAULT_AGENT_KEY, value_name = "FILE")]
    key: PathBuf,
    #[command(flatten)]
    grant: GrantOption,
    #[command(flatten)]
    new: NewGrant,
}

impl Request {
    async fn run(self) -> Result<()> {
        let request = GrantRequest::interactive(self.access.required()?);
        self.new.check_free(&self.grant.path, "--grant")?;
        let server = self.server.server;
        let agent = Agent::new(options::grant_endpoint(&server)?, key::read_or_create(&self.key)?);
        self.new.obtain(agent, request, server, &self.key, self.grant.path).await
    }
}

#[derive(clap::Args)]
pub struct Delegate {
    #[command(flatten)]
    access: AccessOptions,
    #[command(flatten)]
    grant: GrantOption,
    /// The file for the child's grant
    #[arg(long, default_value = "child.json", value_name = "FILE")]
    out: PathBuf,
    /// The child's private key; made if it is missing [default: as --out, ending in .jwk]
    #[arg(long, value_name = "FILE")]
    child_key: Option<PathBuf>,
    #[command(flatten)]
    new: NewGrant,
}

impl Delegate {
    async fn run(self) -> Result<()> {
        let access = self.access.required()?;
        let parent = GrantFile::open(&self.grant.path)?;
        if self.out.canonicalize().ok() == Some(parent.path.canonicalize()?) {
            bail!("{} holds the parent's grant; give the child another file with --out", self.out.display());
        }
        self.new.check_free(&self.out, "--out")?;
        let key_path = self.child_key.unwrap_or_else(|| self.out.with_extension("jwk"));
        let child = parent.agent.with_key(key::read_or_create(&key_path)?);
        if child.public_key() == parent.agent.public_key() {
            bail!("{} holds the parent's key; give the child one of its own with --child-key", key_path.display());
        }
        let assertion = parent.agent.delegate(&parent.grant, child.public_key(), access.clone())?;
        self.new.obtain(child, GrantRequest::child(assertion, access), parent.server, &key_path, self.out).await
    }
}

/// What `request` and `delegate` have in common.
#[derive(clap::Args)]
struct NewGrant {
    /// The name that the owner sees
    #[arg(long)]
    name: Option<String>,
    /// A runtime's attestation of the key, for a rule with an attestor
    #[arg(long, value_name = "JWS")]
    attestation: Option<String>,
    /// Replace an existing grant file; the grant in it is not cancelled
    #[arg(long)]
    force: bool,
    /// Save a pending request and return; `agnap agent wait` goes on from there
    #[arg(long, conflicts_with = "timeout")]
    no_wait: bool,
    #[command(flatten)]
    waiting: Waiting,
}

impl NewGrant {
    /// Refuses to replace a grant file unasked, since it is the agent's only hold on its grant.
    fn check_free(&self, path: &Path, option: &str) -> Result<()> {
        if path.extension().is_some_and(|extension| extension == "jwk") {
            bail!("{} is a name for a key; give {option} a name such as grant.json", path.display());
        }
        if path.exists() && !self.force {
            let path = path.display();
            bail!(
                "{path} exists; end it with `agnap agent cancel --grant {path}`, choose another file with {option}, or add --force"
            );
        }
        Ok(())
    }

    async fn obtain(
        self,
        mut agent: Agent,
        mut request: GrantRequest,
        server: PublicUrl,
        key: &Path,
        path: PathBuf,
    ) -> Result<()> {
        if let Some(name) = self.name {
            agent = agent.named(name);
        }
        request.runtime_evidence = self.attestation.map(|attestation| RuntimeEvidence { attestation });
        let grant = agent.request_with(request).await?;
        let file = GrantFile::new(path, server, agent, key, grant)?;
        if let Err(error) = file.save() {
            let cancelled = file.agent.cancel(&file.grant).await;
            cancelled.with_context(|| format!("{error}; the grant could not be cancelled"))?;
            return Err(error.context("the grant could not be saved, so it was cancelled"));
        }
        if self.no_wait {
            announce(&file.grant);
            return print(&file, self.waiting.format);
        }
        self.waiting.until_decided(file).await
    }
}

#[derive(clap::Args)]
pub struct Waiting {
    /// Stop waiting after this long [default: until the request expires]
    #[arg(long, value_name = "SECONDS")]
    timeout: Option<u64>,
    #[command(flatten)]
    format: Format,
}

impl Waiting {
    async fn until_decided(&self, mut file: GrantFile) -> Result<()> {
        if !file.grant.is_pending() {
            return print(&file, self.format);
        }
        announce(&file.grant);
        remark("Waiting for the owner…");
        let limit = self.timeout.map_or(Duration::MAX, Duration::from_secs);
        let Ok(decided) = tokio::time::timeout(limit, file.wait()).await else {
            bail!("the owner has not decided yet; go on with `agnap agent wait --grant {}`", file.path.display())
        };
        decided?;
        print(&file, self.format)
    }
}

/// Says how the owner can decide, if one must.
fn announce(grant: &Grant) {
    let Some(interact) = grant.interact() else { return };
    match grant.link() {
        Some(link) => {
            remark(format!("To approve, the owner opens {link}"));
            terminal::show_qr_code(link);
        }
        None => remark("The request is in the owner's inbox."),
    }
    if let Some(user_code) = &interact.user_code_uri {
        remark(format!("or enters the code {} at {}", user_code.code, user_code.uri));
    }
}

fn print(file: &GrantFile, format: Format) -> Result<()> {
    let (grant, path) = (&file.grant, file.path.display());
    let access = grant.token().map(|token| token.access.as_slice());
    let data = json!({
        "state": if grant.is_pending() { "pending" } else { "approved" },
        "id": grant.delegation_ref,
        "grant_file": file.path,
        "key_file": file.key_path,
        "link": grant.link(),
        "user_code": grant.interact().and_then(|interact| interact.user_code_uri.as_ref()),
        "access": access,
        "access_token": grant.token().map(|token| &token.value),
        "receipt": grant.receipt,
    });
    let headline = match &grant.delegation_ref {
        Some(id) if !grant.is_pending() => format!("Grant {id} was approved, and is saved in {path}. It allows:"),
        _ => format!("The request is pending, and saved in {path}. Go on with `agnap agent wait --grant {path}`."),
    };
    format.print(&data, [headline].into_iter().chain(describe::access(access.unwrap_or_default())))
}

async fn cancel(file: GrantFile, format: Format) -> Result<()> {
    file.agent.cancel(&file.grant).await?;
    file.remove()?;
    let said = format!("Cancelled the grant, and removed {}.", file.path.display());
    format.print(&json!({ "id": file.grant.delegation_ref, "state": "cancelled" }), [said])
}
