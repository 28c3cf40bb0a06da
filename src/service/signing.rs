//! The server's own signatures. Each instance keeps its private keys on disk, and the database lists the public halves.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::RwLock;
use serde::Serialize;

use super::Service;
use crate::domain::instance::PublishedKeys;
use crate::domain::{Cause, Error, MasterSecret};
use crate::files::{self, FileError};
use crate::proof::{Algorithm, PrivateKey, PublicKey, jws};
use crate::protocol::Jwks;

/// The file with the key for receipts, checkpoints and access tokens.
const SIGNING_KEY_FILE: &str = "signing.jwk";
/// The file with the key for ID tokens, in the algorithm of RFC 9635 Appendix C. It is made when first needed.
const IDENTITY_KEY_FILE: &str = "identity.jwk";

pub struct SigningKeys {
    data_dir: PathBuf,
    current: RwLock<PrivateKey>,
    /// The `kid`s that are no longer published.
    withdrawn: Vec<String>,
}

/// Reads the key in a file, which is made if it is missing.
pub fn key_in(path: &Path, algorithm: Algorithm) -> Result<PrivateKey, FileError> {
    if !path.exists() {
        files::create_private_once(path, &fresh_key(path, algorithm)?)?;
    }
    files::read_private_key(path)
}

fn fresh_key(path: &Path, algorithm: Algorithm) -> Result<Vec<u8>, FileError> {
    let key = PrivateKey::generate(algorithm).map_err(|error| FileError::new(path, error))?;
    Ok(format!("{:#}\n", key.to_jwk()).into_bytes())
}

/// Replaces the signing keys in a server's data folder, and returns the old and the new public half of each. A running
/// server takes them up within a second, and goes on publishing the old ones.
pub fn rotate_signing_keys(data_dir: &Path) -> Result<Vec<(PublicKey, PublicKey)>, FileError> {
    let identity = Some(data_dir.join(IDENTITY_KEY_FILE)).filter(|path| path.exists());
    let rotate = |path: PathBuf| {
        let old = files::read_private_key(&path)?.public().clone();
        files::write_private(&path, &fresh_key(&path, old.algorithm())?)?;
        Ok((old, files::read_private_key(&path)?.public().clone()))
    };
    [data_dir.join(SIGNING_KEY_FILE)].into_iter().chain(identity).map(rotate).collect()
}

impl SigningKeys {
    pub fn open(data_dir: &Path, withdrawn: &[String]) -> Result<Self, FileError> {
        let keys = Self {
            current: RwLock::new(key_in(&data_dir.join(SIGNING_KEY_FILE), Algorithm::Ed25519)?),
            data_dir: data_dir.to_owned(),
            withdrawn: withdrawn.to_vec(),
        };
        for path in [SIGNING_KEY_FILE, IDENTITY_KEY_FILE].map(|name| data_dir.join(name)) {
            if !withdrawn.is_empty() && path.exists() && keys.is_withdrawn(files::read_private_key(&path)?.public()) {
                return Err(FileError::new(&path, "this key is withdrawn: run `agnap key rotate` first"));
            }
        }
        Ok(keys)
    }

    fn is_withdrawn(&self, key: &PublicKey) -> bool {
        self.withdrawn.iter().any(|kid| kid == key.kid())
    }
}

pub(super) fn unavailable(error: impl std::fmt::Display) -> Error {
    tracing::error!(%error, "the server could not sign");
    Error::new(Cause::Unavailable, "the server could not sign: try again")
}

impl Service {
    pub async fn publish_signing_key(&self) -> Result<(), Error> {
        let key = self.signing_keys.current.read().public().clone();
        self.publish(key).await
    }

    async fn publish(&self, key: PublicKey) -> Result<(), Error> {
        self.commit(move |txn| {
            MasterSecret::create_once(txn);
            let mut published = txn.get_for_update::<PublishedKeys>("").map(Arc::unwrap_or_clone).unwrap_or_default();
            if !published.0.contains(&key) {
                published.0.push(key.clone());
                txn.put("", published);
            }
        })
        .await
    }

    /// Takes up a rotated key, which is published before it signs anything.
    pub(super) async fn reload_signing_key(&self) -> Result<(), Error> {
        let keys = &self.signing_keys;
        match files::read_private_key(&keys.data_dir.join(SIGNING_KEY_FILE)) {
            Ok(key) if key.public() == keys.current.read().public() => {}
            Ok(key) => {
                self.publish(key.public().clone()).await?;
                tracing::info!(kid = key.public().kid(), "signing with a new key");
                *keys.current.write() = key;
            }
            Err(error) => tracing::warn!(%error, "the signing key cannot be read, so the one in memory stays"),
        }
        Ok(())
    }

    /// Reads the key for ID tokens, anew each time, since each use follows an owner's decision in a browser.
    pub(super) async fn identity_key(&self) -> Result<PrivateKey, Error> {
        let path = self.signing_keys.data_dir.join(IDENTITY_KEY_FILE);
        let read = tokio::task::spawn_blocking(move || key_in(&path, Algorithm::Ps256)).await;
        let key = read.map_err(unavailable)?.map_err(unavailable)?;
        self.publish(key.public().clone()).await?;
        Ok(key)
    }

    pub async fn jwks(&self) -> Result<Jwks, Error> {
        let published = self.look_up(|txn| txn.get::<PublishedKeys>("")).await?;
        let keys = published.iter().flat_map(|published| &published.0);
        Ok(Jwks { keys: keys.filter(|key| !self.signing_keys.is_withdrawn(key)).cloned().collect() })
    }

    pub(super) fn sign(&self, typ: &str, claims: &impl Serialize) -> Result<String, Error> {
        jws::sign(&self.signing_keys.current.read(), typ, claims).map_err(unavailable)
    }
}
