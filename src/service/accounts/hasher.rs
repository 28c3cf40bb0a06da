//! Argon2id, with a bound on the memory that it takes, and none kept afterwards.

use std::sync::Arc;
use std::thread;

use argon2::password_hash::phc::{Output, ParamsString, PasswordHash, Salt};
use argon2::{ARGON2ID_IDENT, Argon2, Block, Params, Version};
use tokio::sync::Semaphore;

use crate::domain::error::{Cause, Error};
use crate::protocol::Secret;

/// Each takes 19 MiB and a core.
const PARALLEL_HASHES: usize = 2;
const BLOCKS: usize = Params::DEFAULT_M_COST as usize;
/// Only the part that is used takes memory.
const STACK_BYTES: usize = 3 * BLOCKS * Block::SIZE;

pub struct Hasher(Arc<Semaphore>);

impl Default for Hasher {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(PARALLEL_HASHES)))
    }
}

impl Hasher {
    /// As a PHC string.
    pub async fn hash(&self, password: Secret) -> Result<String, Error> {
        self.on_own_thread(move || {
            let salt = Salt::generate();
            let hash = PasswordHash {
                algorithm: ARGON2ID_IDENT,
                version: Some(Version::default().into()),
                params: ParamsString::try_from(&Params::DEFAULT).ok()?,
                hash: Some(derive(&password, &salt, Params::DEFAULT)?),
                salt: Some(salt),
            };
            Some(hash.to_string())
        })
        .await
    }

    /// Takes as long without a hash as with one, so that the time does not tell which names exist.
    pub async fn matches(&self, password: Secret, hash: Option<String>) -> Result<bool, Error> {
        let Some(hash) = hash else { return self.hash(password).await.map(|_| false) };
        self.on_own_thread(move || {
            let stored = PasswordHash::new(&hash).ok()?;
            // `Output` compares in constant time.
            Some(derive(&password, stored.salt.as_ref()?, Params::try_from(&stored).ok()?)? == stored.hash?)
        })
        .await
    }

    async fn on_own_thread<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Option<T> + Send + 'static,
    ) -> Result<T, Error> {
        let turn = self.0.clone().acquire_owned().await;
        let done = tokio::task::spawn_blocking(move || {
            // The work goes on if its caller hangs up, so the turn must too.
            let _turn = turn;
            thread::Builder::new().stack_size(STACK_BYTES).spawn(work).ok()?.join().ok()?
        });
        let failed = || Error::new(Cause::Unavailable, "the password could not be checked");
        done.await.ok().flatten().ok_or_else(failed)
    }
}

/// The blocks are on the stack, which goes back to the system when its thread ends. An allocator would keep them.
#[inline(never)]
fn derive(password: &Secret, salt: &Salt, params: Params) -> Option<Output> {
    let mut blocks = [Block::new(); BLOCKS];
    let mut output = [0; Params::DEFAULT_OUTPUT_LEN];
    let password = password.expose().as_bytes();
    Argon2::from(params).hash_password_into_with_memory(password, salt, &mut output, &mut blocks[..]).ok()?;
    Output::new(&output).ok()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use argon2::{PasswordHasher, PasswordVerifier};

    use super::*;

    #[tokio::test]
    async fn hashes_are_those_of_the_library() {
        let (hasher, password) = (Hasher::default(), Secret::new("correct horse"));
        let ours = hasher.hash(password.clone()).await.unwrap();
        Argon2::default().verify_password(b"correct horse", ours.as_str()).unwrap();
        let theirs = Some(Argon2::default().hash_password(b"correct horse").unwrap().to_string());
        assert!(hasher.matches(password, theirs.clone()).await.unwrap());
        assert!(!hasher.matches(Secret::new("wrong horse"), theirs).await.unwrap());
    }

    #[tokio::test]
    async fn a_caller_who_hangs_up_frees_no_turn() {
        let (hasher, (_release, held)) = (Hasher::default(), std::sync::mpsc::channel::<()>());
        let abandoned = hasher.on_own_thread(move || held.recv().ok());
        tokio::time::timeout(Duration::ZERO, abandoned).await.unwrap_err();
        assert_eq!(hasher.0.available_permits(), PARALLEL_HASHES - 1);
    }
}
