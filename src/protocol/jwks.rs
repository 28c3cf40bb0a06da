//! The keys that the server publishes.

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::proof::{PublicKey, jws};

/// The server's signing keys, for receipts and audit checkpoints.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Jwks {
    pub keys: Vec<PublicKey>,
}

impl Jwks {
    /// The claims of a compact JWS of type `typ`, if the key that it names is one of these and signed it.
    pub fn verify<Claims: DeserializeOwned>(&self, compact: &str, typ: &str) -> Option<Claims> {
        let signed = jws::Unverified::parse(compact).ok()?;
        let key = self.keys.iter().find(|key| signed.kid() == Some(key.kid()))?;
        serde_json::from_slice(signed.verify(key, typ).ok()?).ok()
    }
}
