//! One function for each use case. Pages, APIs and AG-UI all call these.

pub mod accounts;
pub mod activity;
pub mod admin;
mod ceremony;
mod claimant;
pub mod client;
mod derivation;
pub mod desk;
mod directory;
pub mod evidence;
pub mod front_ends;
mod hasher;
mod held_polls;
mod housekeeping;
mod identity;
mod invitations;
mod jwt;
mod known_browsers;
mod management;
pub mod notify;
pub mod open_payments;
pub mod owner;
#[cfg(feature = "passkeys")]
pub mod passkeys;
pub mod passwords;
mod proofs;
mod push;
mod resource;
mod rollback;
pub mod rules;
mod seal;
pub mod sessions;
mod sets;
pub mod signing;
pub mod sso;
mod thresholds;
mod throttle;
mod wakeups;

use std::path::Path;
use std::sync::Arc;

use tokio::sync::{Mutex, Notify, OnceCell};

use crate::clock::Clock;
use crate::grant::settings::Settings;
use crate::operation::parse_budget::{ParseBudget, Room, Weight};
use crate::outbound::Outbound;
use crate::proof::ReplayMemory;
use crate::protocol::Message;
use crate::store::Store;
use hasher::Hasher;
use held_polls::HeldPolls;
use passwords::DeclaredPassword;
use signing::SigningKeys;
use throttle::Throttles;
use wakeups::Wakeups;

/// How many nonces of read-only requests one instance remembers at once.
const REPLAY_MEMORY: usize = 8_000_000;
/// All senders wait in one queue of the [`ParseBudget`].
const PARSE_QUEUE: &str = "";

pub struct Service {
    pub settings: Arc<Settings>,
    pub clock: Clock,
    pub store: Store,
    pub provider: Option<sso::Provider>,
    pub channels: Vec<notify::Channel>,
    pub held_polls: HeldPolls,
    outbound: Outbound,
    signing_keys: SigningKeys,
    instance_seal: OnceCell<seal::Seal>,
    replays: ReplayMemory,
    throttles: Throttles,
    hasher: Hasher,
    parse_budget: ParseBudget,
    witness: Mutex<rollback::Witness>,
    erasure: parking_lot::Mutex<housekeeping::Erasure>,
    unstored_passwords: Mutex<Vec<DeclaredPassword>>,
    wakeups: Wakeups,
    /// Rung when housekeeping has something to do that an owner would like to see soon.
    chores: Notify,
    /// Rung when a push may have been queued.
    pushes: Notify,
}

impl Service {
    pub fn new(
        settings: Arc<Settings>,
        clock: Clock,
        store: Store,
        signing_keys: SigningKeys,
        outbound: Outbound,
        data_dir: &Path,
    ) -> Self {
        Self {
            settings,
            clock,
            store,
            provider: None,
            channels: Vec::new(),
            held_polls: HeldPolls::default(),
            outbound,
            signing_keys,
            instance_seal: OnceCell::new(),
            replays: ReplayMemory::new(REPLAY_MEMORY),
            throttles: Throttles::default(),
            hasher: Hasher::default(),
            parse_budget: ParseBudget::default(),
            witness: Mutex::new(rollback::Witness::in_folder(data_dir)),
            erasure: Default::default(),
            unstored_passwords: Mutex::default(),
            wakeups: Wakeups::default(),
            chores: Notify::new(),
            pushes: Notify::new(),
        }
    }

    /// Answers every long poll now, so that a shutdown need not wait for them.
    pub fn release_long_polls(&self) {
        self.wakeups.close();
    }

    #[cfg(not(feature = "passkeys"))]
    pub fn offers_passkeys(&self) -> bool {
        false
    }

    /// Waits for room to parse a known sender's message.
    async fn room_for(&self, message: &Message<'_>) -> Room {
        self.parse_budget.take(PARSE_QUEUE, Weight::of_all(message.texts())).await
    }
}
