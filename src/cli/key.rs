//! `agnap key`, and the key files of the other verbs.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::output::{Format, remark};
use crate::files;
use crate::proof::{Algorithm, PrivateKey};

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
        #[command(flatten)]
        format: Format,
    },
}

impl Verb {
    pub fn run(self) -> Result<()> {
        let Self::New { mut path, alg, format } = self;
        if path.extension().is_none() {
            path.set_extension("jwk");
        }
        let key = create(&path, alg)?;
        let (private, public, thumbprint) = (path.display(), public_path(&path), key.public().thumbprint());
        format.print(
            &json!({ "private_key": path, "public_key": public, "thumbprint": thumbprint, "jwk": key.public() }),
            [
                format!("Private key  {private}"),
                format!("Public key   {}", public.display()),
                format!("Thumbprint   {thumbprint}"),
            ],
        )
    }
}

/// `agent.pub.jwk` for `agent.jwk`.
pub fn public_path(private: &Path) -> PathBuf {
    private.with_extension("pub.jwk")
}

/// Writes both halves of a new key, or neither. No file is ever replaced.
pub fn create(path: &Path, algorithm: Algorithm) -> Result<PrivateKey> {
    let key = PrivateKey::generate(algorithm)?;
    write_new(path, &key.to_jwk(), 0o600)?;
    if let Err(error) = write_new(&public_path(path), &key.public().to_jwk(), 0o644) {
        fs::remove_file(path)?;
        return Err(error);
    }
    Ok(key)
}

/// An agent's key means nothing until a grant is bound to it, so a missing one can simply be made.
pub fn read_or_create(path: &Path) -> Result<PrivateKey> {
    if path.exists() {
        return Ok(files::read_private_key(path)?);
    }
    let key = create(path, Algorithm::Ed25519)?;
    remark(format!("Made a new key, {}.", path.display()));
    Ok(key)
}

/// Reads a key that the server must already know. `mend` says how to get one.
pub fn read(path: &Path, mend: &str) -> Result<PrivateKey> {
    if !path.exists() {
        bail!("there is no key at {}; {mend}", path.display());
    }
    Ok(files::read_private_key(path)?)
}

#[cfg_attr(not(unix), expect(unused_variables))]
fn write_new(path: &Path, jwk: &Value, mode: u32) -> Result<()> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, mode);
    let written = options.write(true).create_new(true).open(path).and_then(|mut file| {
        file.write_all(format!("{jwk:#}\n").as_bytes())?;
        file.sync_all()
    });
    match written {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            bail!("{} exists, and a key is never overwritten; choose another name", path.display())
        }
        written => written.with_context(|| format!("cannot write {}", path.display())),
    }
}
