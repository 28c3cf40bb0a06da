//! Hashing passwords with Argon2id, a bounded number at a time.

use std::alloc::System;
use std::sync::Arc;

use argon2::password_hash::phc::{Output, ParamsString, PasswordHash, Salt};
use argon2::{ARGON2ID_IDENT, Argon2, Block, Params, Version};
use tokio::sync::Semaphore;

use crate::domain::{Cause, Error};
use crate::protocol::Secret;

/// How many hashes run at once. Each takes 19 MiB and a core.
const PARALLEL_HASHES: usize = 2;

pub struct Hasher(Arc<Semaphore>);

impl Default for Hasher {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(PARALLEL_HASHES)))
    }
}

impl Hasher {
    /// Returns the password's hash as a PHC string.
    pub async fn hash(&self, password: Secret) -> Result<String, Error> {
        self.run(move || {
            let (salt, params) = (Salt::generate(), ParamsString::try_from(&Params::DEFAULT).ok()?);
            let (hash, version) = (Some(derive(&password, &salt, Params::DEFAULT)?), Some(Version::default().into()));
            Some(PasswordHash { algorithm: ARGON2ID_IDENT, version, params, hash, salt: Some(salt) }.to_string())
        })
        .await
    }

    /// Whether the password has this hash. It takes as long without one, so that the time does not tell which names exist.
    pub async fn matches(&self, password: Secret, hash: Option<String>) -> Result<bool, Error> {
        let Some(hash) = hash else { return self.hash(password).await.map(|_| false) };
        let verify = move || {
            let stored = PasswordHash::new(&hash).ok()?;
            // `Output` compares in constant time.
            Some(derive(&password, stored.salt.as_ref()?, Params::try_from(&stored).ok()?)? == stored.hash?)
        };
        self.run(verify).await
    }

    async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> Option<T> + Send + 'static) -> Result<T, Error> {
        let permit = self.0.clone().acquire_owned().await;
        let done = tokio::task::spawn_blocking(move || {
            // The work goes on if its caller hangs up, so it holds the permit.
            let _permit = permit;
            work()
        });
        done.await.ok().flatten().ok_or_else(|| Error::new(Cause::Unavailable, "the password could not be checked"))
    }
}

/// Runs Argon2id in memory that goes back to the system afterwards, where our own allocator would keep it.
fn derive(password: &Secret, salt: &Salt, params: Params) -> Option<Output> {
    // glibc maps an allocation of over 32 MiB by itself (mallopt(3), M_MMAP_THRESHOLD). Untouched pages cost nothing.
    let (mut blocks, mut output) = (Vec::with_capacity_in(33 << 10, System), [0; Params::DEFAULT_OUTPUT_LEN]);
    blocks.resize(params.block_count(), Block::new());
    Argon2::from(params)
        .hash_password_into_with_memory(password.expose().as_bytes(), salt, &mut output, &mut blocks[..])
        .ok()?;
    Output::new(&output).ok()
}

#[cfg(test)]
mod tests {
    use argon2::{PasswordHasher, PasswordVerifier};

    use super::*;

    #[tokio::test]
    async fn hashes_are_those_of_the_library() {
        let (hasher, password) = (Hasher::default(), Secret::new("correct horse"));
        let ours = hasher.hash(password.clone()).await.unwrap();
        Argon2::default().verify_password(b"correct horse", ours.as_str()).unwrap();
        let theirs = Argon2::default().hash_password(b"correct horse").unwrap().to_string();
        assert!(hasher.matches(password, Some(theirs)).await.unwrap());
    }

    #[tokio::test]
    async fn a_caller_who_hangs_up_frees_no_permit() {
        let (hasher, (_release, held)) = (Hasher::default(), std::sync::mpsc::channel::<()>());
        let abandoned = tokio::time::timeout(std::time::Duration::ZERO, hasher.run(move || held.recv().ok())).await;
        assert!(matches!(abandoned, Err(tokio::time::error::Elapsed { .. })));
        assert_eq!(hasher.0.available_permits(), PARALLEL_HASHES - 1);
    }
}
