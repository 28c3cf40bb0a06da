//! Hashing passwords with Argon2id, a bounded number at a time.

use std::sync::Arc;

use argon2::{Argon2, PasswordHasher, PasswordVerifier, password_hash};
use tokio::sync::Semaphore;

use crate::domain::error::{Cause, Error};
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
        self.run(move || Some(Argon2::default().hash_password(password.expose().as_bytes()).ok()?.to_string())).await
    }

    /// Whether the password has this hash. It takes as long without one, so that the time does not tell which names exist.
    pub async fn matches(&self, password: Secret, hash: Option<String>) -> Result<bool, Error> {
        let Some(hash) = hash else { return self.hash(password).await.map(|_| false) };
        let verify = move || match Argon2::default().verify_password(password.expose().as_bytes(), hash.as_str()) {
            Err(password_hash::Error::PasswordInvalid) => Some(false),
            verified => verified.is_ok().then_some(true),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_caller_who_hangs_up_frees_no_permit() {
        let (hasher, (_release, held)) = (Hasher::default(), std::sync::mpsc::channel::<()>());
        let abandoned = tokio::time::timeout(std::time::Duration::ZERO, hasher.run(move || held.recv().ok())).await;
        assert!(matches!(abandoned, Err(tokio::time::error::Elapsed { .. })));
        assert_eq!(hasher.0.available_permits(), PARALLEL_HASHES - 1);
    }
}
