//! The private file in which an agent's grant lasts from one command to the next.

use std::fs::{self, File};
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use crate::cli::{key, options};
use crate::client::{Agent, Grant, Token};
use crate::files;
use crate::public_url::PublicUrl;

#[derive(clap::Args)]
pub struct GrantOption {
    /// The file that holds the grant
    #[arg(long = "grant", id = "grant", env = "AGNAP_GRANT", default_value = "grant.json", value_name = "FILE")]
    pub path: PathBuf,
}

pub struct GrantFile {
    pub path: PathBuf,
    pub server: PublicUrl,
    pub agent: Agent,
    pub grant: Grant,
    pub key_path: PathBuf,
}

#[derive(Serialize, Deserialize)]
struct Stored<G> {
    server: String,
    /// The key's path. It is relative if the key is beside or beneath the file, so that both can be moved together.
    key: PathBuf,
    grant: G,
}

impl GrantFile {
    /// A file for a grant that `agent`, whose key is at `key_path`, has just requested. It is not saved yet.
    pub fn new(path: PathBuf, server: PublicUrl, agent: Agent, key_path: &Path, grant: Grant) -> Result<Self> {
        Ok(Self { path, server, agent, grant, key_path: path::absolute(key_path)? })
    }

    pub fn open(path: &Path) -> Result<Self> {
        if !path.exists() {
            bail!(
                "there is no grant at {}; get one with `agnap agent request`, or name it with --grant",
                path.display()
            );
        }
        let stored: Stored<Grant> = serde_json::from_str(&files::read_text(path)?)
            .with_context(|| format!("{} is not a grant file from `agnap agent request`", path.display()))?;
        let server = stored.server.parse()?;
        let key_path = folder(path)?.join(stored.key);
        let key = key::read(&key_path, &format!("the grant in {} is of no use without it", path.display()))?;
        let agent = Agent::new(options::grant_endpoint(&server)?, key);
        Ok(Self { path: path.to_owned(), server, agent, grant: stored.grant, key_path })
    }

    pub fn save(&self) -> Result<()> {
        self.write(&self.grant)
    }

    /// Waits for the owner. The file is current throughout, so the wait may be cut short at any point.
    pub async fn wait(&mut self) -> Result<()> {
        let mut grant = self.grant.clone();
        let decided = self.agent.wait_saving(&mut grant, |grant| self.write(grant)).await;
        self.grant = grant;
        let was_refused = !self.grant.is_pending() && self.grant.token().is_none();
        if was_refused {
            self.remove()?;
        }
        decided
    }

    fn write(&self, grant: &Grant) -> Result<()> {
        let key = self.key_path.strip_prefix(folder(&self.path)?).unwrap_or(&self.key_path).to_owned();
        let stored = Stored { server: self.server.to_string(), key, grant };
        Ok(files::write_private(&self.path, (serde_json::to_string_pretty(&stored)? + "\n").as_bytes())?)
    }

    pub fn remove(&self) -> Result<()> {
        // There is a lock file only once a token has been rotated.
        let _ = fs::remove_file(self.lock_path());
        fs::remove_file(&self.path).with_context(|| format!("cannot remove {}", self.path.display()))
    }

    /// The grant's token. One that has expired is rotated, and the new one saved.
    pub async fn live_token(&mut self) -> Result<Token> {
        let Some(token) = self.grant.token() else {
            bail!("the grant in {} is not approved yet; wait for it with `agnap agent wait`", self.path.display());
        };
        if !token.needs_rotation() {
            return Ok(token.clone());
        }
        // A token rotates once. Of several commands that find it expired, the later ones must read the first's result.
        let lock_path = self.lock_path();
        let lock = move || File::create(lock_path).and_then(|file| file.lock().map(|()| file));
        let _held =
            tokio::task::spawn_blocking(lock).await?.with_context(|| format!("cannot lock {}", self.path.display()))?;
        self.grant = Self::open(&self.path)?.grant;
        let token = self.agent.live_token(&mut self.grant).await?.clone();
        self.save()?;
        Ok(token)
    }

    /// The file to lock. The grant file itself cannot be locked, since saving replaces it.
    fn lock_path(&self) -> PathBuf {
        self.path.with_added_extension("lock")
    }
}

fn folder(file: &Path) -> Result<PathBuf> {
    let mut folder = path::absolute(file)?;
    folder.pop();
    Ok(folder)
}
