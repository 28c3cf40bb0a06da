//! The server's own signatures. Each instance keeps its private key on disk, and the database lists the public halves.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Service;
use crate::grant::txn::{Record, Table};
use crate::proof::{PublicKey, jws};
use crate::protocol::{ErrorCode, GnapError, Jwks};

/// Every key that an instance has started with, so that what an old one signed still verifies.
#[derive(Clone, Default, Serialize, Deserialize)]
struct PublishedKeys(Vec<PublicKey>);

impl Record for PublishedKeys {
    const TABLE: Table = Table::Registry;
    const PREFIX: &'static str = "keys";
}

impl Service {
    pub async fn publish_signing_key(&self) -> Result<(), GnapError> {
        let key = self.signing_key.public().clone();
        self.store
            .write(move |txn| {
                let mut published = txn.get::<PublishedKeys>("").map(Arc::unwrap_or_clone).unwrap_or_default();
                if !published.0.contains(&key) {
                    published.0.push(key.clone());
                    txn.put("", published);
                }
                Ok(())
            })
            .await
    }

    pub async fn jwks(&self) -> Result<Jwks, GnapError> {
        self.store.read(|txn| Ok(Jwks { keys: txn.peek::<PublishedKeys>("").unwrap_or_default().0.clone() })).await
    }

    pub(super) fn sign(&self, typ: &str, claims: &impl Serialize) -> Result<String, GnapError> {
        jws::sign(&self.signing_key, typ, claims)
            .map_err(|error| GnapError::new(ErrorCode::TemporarilyUnavailable, error))
    }
}
