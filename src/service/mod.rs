//! One function for each use case. Pages and APIs all call these.

pub mod accounts;
pub mod activity;
pub mod admin;
mod claimant;
pub mod client;
mod derivation;
pub mod desk;
pub mod directory;
pub mod governance;
mod held_polls;
pub mod housekeeping;
mod identity;
mod jwt;
mod management;
pub mod notify;
pub mod open_payments;
pub mod owner;
#[cfg(feature = "passkeys")]
pub mod passkeys;
mod push;
pub mod resource;
pub mod rollback;
pub mod rules;
mod seal;
pub mod sessions;
mod sets;
pub mod signing;
pub mod sso;
mod throttle;
mod wakeups;

use std::sync::Arc;

use tokio::sync::{Notify, OnceCell, Semaphore};

use crate::clock::Clock;
use crate::grant::settings::Settings;
use crate::outbound::Outbound;
use crate::proof::{BoundKey, ReplayError, ReplayMemory, SignedRequest, VerifiedKey};
use crate::protocol::{ErrorCode, GnapError};
use crate::store::Store;
use held_polls::HeldPolls;
use signing::SigningKeys;
use throttle::Throttles;
use wakeups::Wakeups;

/// How many nonces of read-only requests one instance remembers at once.
const REPLAY_MEMORY: usize = 8_000_000;
/// Each password check takes 19 MiB and a core.
const PARALLEL_PASSWORD_CHECKS: usize = 2;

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
    password_checks: Semaphore,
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
            password_checks: Semaphore::new(PARALLEL_PASSWORD_CHECKS),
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

    fn verify(&self, request: &SignedRequest, key: &BoundKey, code: ErrorCode) -> Result<VerifiedKey, GnapError> {
        request
            .verify(key, self.clock.now().date_time(), self.settings.clock_skew)
            .map_err(|error| GnapError::new(code, error))
    }

    /// The replay check for a request that changes nothing.
    fn admit_read(&self, proof: &VerifiedKey, code: ErrorCode) -> Result<(), GnapError> {
        self.replays.admit(proof, self.clock.now().date_time()).map_err(|error| match error {
            ReplayError::Replayed => GnapError::new(code, error),
            ReplayError::Full => GnapError::new(ErrorCode::TemporarilyUnavailable, error),
        })
    }
}
