//! The stored forms of the directory's records.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::codec::{stored_as, stored_names, stored_newtypes, stored_objects};
use crate::authority::{Ceilings, Right};
use crate::domain::directory::config_file::ConfigIds;
use crate::domain::directory::keys::Role;
use crate::domain::directory::{Listing, RuleStatus, TokenOptions, Upstream};
use crate::domain::{
    ChangeLog, Directory, Index, KeyUse, Otherwise, Owner, OwnerRef, OwnerSweep, Patterns, RegisteredClient,
    ResourceServer, Rule, RuleItem,
};
use crate::proof::jwe::EncryptionKey;
use crate::proof::{BoundKey, PublicKey};
use crate::protocol::{ClientDisplay, DelegationPolicy, Timestamp, TokenFormat};

stored_objects! {
    Directory { epoch: u64, resource_servers: BTreeMap<String, ResourceServer> }
    ResourceServer {
        id: String,
        key: PublicKey,
        proved_as: Option<BoundKey>,
        owners: Vec<String>,
        reserves: bool,
        ceilings: Ceilings,
        operations: Patterns,
        rights: Patterns,
        tokens: TokenOptions,
        from_config as "declared": bool,
        built_in: bool,
        listings: BTreeMap<String, Vec<Listing>>,
    }
    TokenOptions {
        bearer: bool,
        format: Option<TokenFormat>,
        encryption_key: Option<EncryptionKey>,
        may_derive: Patterns,
    }
    Owner {
        name: String,
        email: Option<String>,
        key: Option<PublicKey>,
        key_from_config as "key_declared": bool,
        from_config as "declared": bool,
        admin: bool,
        disabled: bool,
        upstream: Option<Upstream>,
        ended_rules: BTreeSet<String>,
        created: u64,
        since: u64,
        stop_epoch as "stopped_in": u64,
        epoch: u64,
        served_since as "seats": BTreeMap<String, u64>,
        rules: BTreeMap<String, RuleStatus>,
    }
    Upstream { issuer: String, subject: String, groups: Vec<String>, groups_until: Timestamp }
    RuleStatus { thumbprint: String, suspended: bool }
    OwnerRef { name: String, since: u64 }
    Rule {
        owner: String,
        name: String,
        key: PublicKey,
        attestor: bool,
        items: Vec<RuleItem>,
        otherwise: Otherwise,
        delegation: DelegationPolicy,
        finish_uris: Vec<String>,
        requests_per_minute: Option<u32>,
        from_config as "declared": bool,
        since: u64,
        budget: u64,
        narrowings: Vec<(u64, Vec<Right>)>,
    }
    RuleItem { right: Right, fingerprint: String, answers_asks: bool }
    RegisteredClient { key: BoundKey, display: Option<ClientDisplay> }
    KeyUse { roles: BTreeSet<Role>, introduced: BTreeSet<String>, first_used: Option<String>, until: Timestamp }
    ChangeLog { epoch: u64, entries: u64, head: Option<String>, first_owners: u64 }
    ConfigIds { owners: BTreeSet<String>, rules: BTreeSet<String>, clients: BTreeSet<String> }
    OwnerSweep {}
}

stored_names! {
    Otherwise { Ask = "ask", Narrow = "narrow", Deny = "deny" }
}

stored_newtypes! { Patterns(Vec<String>), Index(BTreeSet<String>) }

#[derive(Serialize, Deserialize)]
#[serde(remote = "Role", rename_all = "snake_case", deny_unknown_fields)]
enum StoredRole {
    Owner(String),
    ResourceServer(String),
    Rule {
        owner: String,
        name: String,
        #[serde(rename = "declared")]
        from_config: bool,
    },
    Client(String),
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Listing")]
struct StoredListing(u64, Option<u64>);

stored_as!(Role => StoredRole, Listing => StoredListing);
