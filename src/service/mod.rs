//! One function for each use case. Pages, APIs and AG-UI all call these.

pub mod accounts;
pub mod acting;
pub mod admin;
pub mod audit;
pub mod calls;
mod directory;
pub mod grants;
pub mod interrupts;
pub mod jobs;
pub mod owner;
mod proofs;
pub mod rules;
pub mod seal;
pub mod signing;
mod throttle;

use std::path::Path;
use std::sync::Arc;

use tokio::sync::{Mutex, Notify, OnceCell};

use crate::clock::Clock;
use crate::domain::{Error, Settings, Txn};
use crate::net::load::ParseBudget;
use crate::net::outbound::Outbound;
use crate::net::telemetry::metrics::Scrape;
use crate::proof::ReplayMemory;
use crate::store::Store;
use accounts::hasher::Hasher;
use accounts::passwords::ConfigPassword;
use grants::held_polls::HeldPolls;
use grants::wakeups::Wakeups;
use signing::SigningKeys;
use throttle::Throttles;

pub use accounts::known_browsers::Browser;
pub use accounts::sessions::{Cookies, SignedIn};
pub use acting::ActingOwner;
pub use admin::AdminActor;
pub use audit::activity::{GrantNode, OperationLabels};
pub use audit::export::AuditExport;
pub use calls::AdmittedServer;
pub use grants::client::ClientRef;
pub use grants::continuation::ContinueCommand;
pub use grants::identity::{ExpectedUser, IdentityCommand};
pub use grants::request::{Access, Basis, ClientClaim, GrantCommand};
pub use owner::GrantDetails;

/// How many nonces of read-only requests one instance remembers at once.
const REPLAY_MEMORY: usize = 8_000_000;

pub struct Service {
    pub settings: Arc<Settings>,
    pub clock: Clock,
    store: Store,
    pub provider: Option<accounts::sso::Provider>,
    pub channels: Vec<jobs::notify::Channel>,
    held_polls: HeldPolls,
    outbound: Outbound,
    signing_keys: SigningKeys,
    instance_seal: OnceCell<seal::Seal>,
    replays: ReplayMemory,
    throttles: Throttles,
    hasher: Hasher,
    pub parse_budget: ParseBudget,
    marker_file: Mutex<jobs::rollback::MarkerFile>,
    erasure: parking_lot::Mutex<jobs::cleanup::Erasure>,
    unstored_passwords: Mutex<Vec<ConfigPassword>>,
    wakeups: Wakeups,
    /// Wakes the cleanup when it has something to do that an owner would like to see soon.
    cleanup_wakeup: Notify,
    /// Wakes the sender of pushes when one may have been queued.
    pushes: Notify,
}

impl Service {
    pub fn new(clock: Clock, store: Store, signing_keys: SigningKeys, outbound: Outbound, data_dir: &Path) -> Self {
        Self {
            settings: store.settings(),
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
            marker_file: Mutex::new(jobs::rollback::MarkerFile::in_folder(data_dir)),
            erasure: Default::default(),
            unstored_passwords: Mutex::default(),
            wakeups: Wakeups::default(),
            cleanup_wakeup: Notify::new(),
            pushes: Notify::new(),
        }
    }

    /// Runs a look-up that only the database can make fail: see [`Store::read`].
    async fn look_up<T>(&self, look_up: impl Fn(&mut Txn) -> T) -> Result<T, Error> {
        self.store.read(move |txn| Ok(look_up(txn))).await
    }

    /// Runs a transaction that only the database can make fail: see [`Store::write`].
    async fn commit<T: Send + 'static>(&self, change: impl Fn(&mut Txn) -> T + Send + 'static) -> Result<T, Error> {
        self.store.write(move |txn| Ok(change(txn))).await
    }

    /// Answers every long poll now, so that a shutdown need not wait for them.
    pub fn release_long_polls(&self) {
        self.wakeups.close();
    }

    pub fn collect_metrics(&self, scrape: &mut Scrape) {
        let (reads, writes) = self.store.waiting();
        scrape.gauge("held_polls", "Long polls that wait for an owner", self.held_polls.count());
        scrape.gauge("queued_reads", "Look-ups that wait for the database", reads);
        scrape.gauge("queued_writes", "Transactions that wait for the database", writes);
        scrape.gauge("unreadable_records", "Records that this instance could not read", self.store.unreadable());
        for (metric, series) in self.store.totals().read() {
            scrape.counter(metric.name, metric.help, metric.label, &series);
        }
    }

    /// Stores what is left to store, and closes the database. `has_served` is false for an operator's command.
    pub async fn close(&self, has_served: bool) {
        if let Err(error) = self.store_config_passwords().await {
            tracing::warn!(%error, "the passwords of the configuration file were not stored");
        }
        // Nothing else would notice a database from before this process's last changes.
        if (has_served || self.store.commits() > 0)
            && let Err(error) = self.check_for_rollback().await
        {
            tracing::warn!(%error, "the last check for a roll-back of the database failed");
        }
        self.store.close().await;
    }

    #[cfg(not(feature = "passkeys"))]
    pub fn offers_passkeys(&self) -> bool {
        false
    }
}
