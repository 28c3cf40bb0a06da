//! The stored forms of accounts, sessions, and what instances keep for each other.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::codec::{stored_as, stored_newtypes, stored_objects};
use crate::domain::directory::account::{FrontEndToken, FrontEndTokens, Passkey, Password, PendingSignIn};
use crate::domain::instance::{PublishedKeys, RollbackMarker};
use crate::domain::interaction::confirmation::OwnThreshold;
use crate::domain::interaction::notification::DeliveryState;
use crate::domain::{Account, MasterSecret, Method, OwnerRef, Session};
use crate::proof::PublicKey;
use crate::protocol::{Threshold, Timestamp};

stored_objects! {
    Account { password: Option<Password>, passkeys: Vec<Passkey>, invitation: Option<String>, generation: u64 }
    Password { hash: String, from_config as "declared": bool }
    Passkey { id: String, label: String, added_at: Timestamp, credential: String }
    Session {
        owner: OwnerRef,
        generation: u64,
        origin_key_digest: Option<String>,
        method: Method,
        started_at: Timestamp,
        peer: IpAddr,
        user_agent: String,
    }
    PendingSignIn { state: String, until: Timestamp }
    FrontEndToken { id: String, name: String, token_digest: String, created_at: Timestamp, expires_at: Timestamp }
    Threshold { operations: Vec<String>, amounts: BTreeMap<String, String> }
    DeliveryState { requests: BTreeSet<String>, not_before: Timestamp, failures: u32, bucket_full_at as "rested_at": Timestamp }
    RollbackMarker { history: String, counter as "beats": u64, ancestors: Vec<String>, rolled_back: bool }
}

stored_newtypes! {
    FrontEndTokens(Vec<FrontEndToken>), OwnThreshold(Threshold), PublishedKeys(Vec<PublicKey>), MasterSecret(String)
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Method", rename_all = "snake_case", deny_unknown_fields)]
enum StoredMethod {
    Password,
    Passkey(String),
    Provider { authenticated_at: Option<Timestamp> },
}

stored_as!(Method => StoredMethod);
