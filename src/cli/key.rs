//! `agnap key`, and the key files of the other verbs.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::options::ConfigOption;
use super::terminal::{Format, remark};
use crate::files;
use crate::proof::jwe::DecryptionKey;
use crate::proof::{Algorithm, PrivateKey};
use crate::server::rotate_signing_keys;

pub const DEFAULT_AGENT_KEY: &str = "agent.jwk";

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Write a new private key to NAME.jwk, and its public half to NAME.pub.jwk
    New {
        /// Where the private key goes; `.jwk` is added to a name without an extension
        #[arg(default_value = DEFAULT_AGENT_KEY)]
        path: PathBuf,
        /// EdDSA, ES256, ES384, RS256, PS256 or PS512
        #[arg(long, default_value_t = Algorithm::Ed25519)]
        alg: Algorithm,
        /// Make a resource server's key for `jwt-encrypted` tokens (ECDH-ES on P-256)
        #[arg(long, conflicts_with = "alg")]
        encryption: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Replace the server's signing keys; what the old ones signed still verifies
    Rotate {
        #[command(flatten)]
        config: ConfigOption,
        #[command(flatten)]
        format: Format,
    },
}

impl Verb {
    pub fn run(self) -> Result<()> {
        match self {
            Self::New { path, alg, encryption, format } => new(path, alg, encryption, &format),
            Self::Rotate { config, format } => rotate(&config, &format),
        }
    }
}

fn new(mut path: PathBuf, algorithm: Algorithm, encryption: bool, format: &Format) -> Result<()> {
    if path.extension().is_none() {
        path.set_extension("jwk");
    }
    let jwk = if encryption {
        let key = DecryptionKey::generate()?;
        write_pair(&path, &key.to_jwk()?, &key.public().to_jwk())?;
        key.public().to_jwk()
    } else {
        create(&path, algorithm)?.public().to_jwk()
    };
    // The `kid` of a new key is its thumbprint.
    let (private, public, thumbprint) = (path.display(), public_path(&path), jwk["kid"].as_str().unwrap_or_default());
    format.print(
        &json!({ "private_key": path, "public_key": public, "thumbprint": thumbprint, "jwk": jwk }),
        [
            format!("Private key  {private}"),
            format!("Public key   {}", public.display()),
            format!("Thumbprint   {thumbprint}"),
        ],
    )
}

fn rotate(config: &ConfigOption, format: &Format) -> Result<()> {
    let rotated =
        rotate_signing_keys(&config.load()?.data_dir).context("cannot rotate the server's keys (see --config)")?;
    let keys: Vec<_> = (rotated.iter())
        .map(|(old, new)| json!({ "alg": new.algorithm().jws_name(), "old": old.kid(), "new": new.kid() }))
        .collect();
    let lines = rotated.iter().map(|(old, new)| format!("{}  {} replaces {}", new.algorithm(), new.kid(), old.kid()));
    format.print(&json!({ "keys": keys }), lines)
}

/// The path of the public half: `agent.pub.jwk` for `agent.jwk`.
pub fn public_path(private: &Path) -> PathBuf {
    private.with_extension("pub.jwk")
}

/// Writes both halves of a new key, or neither. No file is ever replaced.
pub fn create(path: &Path, algorithm: Algorithm) -> Result<PrivateKey> {
    let key = PrivateKey::generate(algorithm)?;
    write_pair(path, &key.to_jwk(), &key.public().to_jwk())?;
    Ok(key)
}

fn write_pair(path: &Path, private: &Value, public: &Value) -> Result<()> {
    write_new(path, private, files::PRIVATE)?;
    if let Err(error) = write_new(&public_path(path), public, 0o644) {
        fs::remove_file(path)?;
        return Err(error);
    }
    Ok(())
}

/// Reads an agent's key, or makes it: a key means nothing until a grant is bound to it.
pub fn read_or_create(path: &Path) -> Result<PrivateKey> {
    if path.exists() {
        return Ok(files::read_private_key(path)?);
    }
    let key = create(path, Algorithm::Ed25519)?;
    remark(format!("Made a new key, {}.", path.display()));
    Ok(key)
}

/// Reads a key that the server must already know. `advice` says how to get one.
pub fn read(path: &Path, advice: &str) -> Result<PrivateKey> {
    if !path.exists() {
        bail!("there is no key at {}; {advice}", path.display());
    }
    Ok(files::read_private_key(path)?)
}

fn write_new(path: &Path, jwk: &Value, mode: u32) -> Result<()> {
    match files::write_new(path, format!("{jwk:#}\n").as_bytes(), mode) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            bail!("{} exists, and a key is never overwritten; choose another name", path.display())
        }
        written => written.with_context(|| format!("cannot write {}", path.display())),
    }
}
