//! Noticing that the database has gone back in time, and making that safe.
//!
//! The database holds a count that only rises, and each instance keeps the latest value that it saw in a file. A lower
//! count means a restore, or a fail-over that lost writes. What was revoked or spent since cannot be known, so all of it
//! is taken to be.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Service;
use super::directory::{locked_directory, revise};
use crate::files;
use crate::grant::txn::{Record, Table};
use crate::grant::{Txn, ledger};
use crate::protocol::{ErrorCode, GnapError};

const WITNESS_FILE: &str = "pulse.json";
const INTERVAL: Duration = Duration::from_secs(10);
/// Kinds of registry record that a sign-out or a revocation may have deleted since.
const CREDENTIALS: [&str; 2] = ["session/", "front_ends/"];

#[derive(Clone, Serialize, Deserialize)]
pub struct Pulse {
    /// Names one history of the database. A restore starts another.
    history: String,
    beats: u64,
    /// Set by a restore, until the next start has made it safe.
    rolled_back: bool,
}

impl Record for Pulse {
    const TABLE: Table = Table::Registry;
    const PREFIX: &'static str = "pulse";
}

impl Pulse {
    pub fn new(history: String, rolled_back: bool) -> Self {
        Self { history, beats: 0, rolled_back }
    }

    fn is_behind(&self, seen: Option<&Self>) -> bool {
        self.rolled_back || seen.is_some_and(|seen| seen.history == self.history && seen.beats > self.beats)
    }
}

/// Ends every task, suspends every rule, and counts the ceilings of rules and resource servers as reached.
fn assume_the_worst(txn: &mut Txn) -> Result<(), GnapError> {
    let next_epoch = locked_directory(txn).epoch + 1;
    let directory = revise(txn, |entries| {
        entries.owners.values_mut().for_each(|owner| owner.stopped_in = next_epoch);
        entries.rules.values_mut().for_each(|rule| rule.suspended = true);
        Ok(())
    })?;
    ledger::exhaust_shared(txn, &directory);
    Ok(())
}

impl Service {
    /// Compares the database with what this instance last saw of it, and raises the count.
    pub async fn take_pulse(&self, data_dir: &Path) -> Result<(), GnapError> {
        let unavailable = |error: files::FileError| GnapError::new(ErrorCode::TemporarilyUnavailable, error);
        let path = data_dir.join(WITNESS_FILE);
        let seen: Option<Pulse> = match path.exists() {
            true => serde_json::from_value(files::read_json(&path).map_err(unavailable)?).ok(),
            false => None,
        };
        let stored = self.store.read(|txn| Ok::<_, GnapError>(txn.peek::<Pulse>(""))).await?;
        if stored.is_some_and(|stored| stored.is_behind(seen.as_ref())) {
            tracing::warn!(
                "the database has gone back in time, so every grant and session is ended, every rule is suspended, \
                 and the ceilings of rules and resource servers count as reached"
            );
            for prefix in CREDENTIALS {
                self.store.delete_kind(prefix).await?;
            }
        }
        let beat = move |txn: &mut Txn| {
            let fresh = Pulse::new(txn.seed.text("history"), false);
            let mut pulse = txn.get::<Pulse>("").map_or(fresh.clone(), Arc::unwrap_or_clone);
            if pulse.is_behind(seen.as_ref()) {
                assume_the_worst(txn)?;
                pulse = fresh;
            }
            pulse.beats += 1;
            txn.put("", pulse.clone());
            Ok::<_, GnapError>(serde_json::json!(pulse).to_string())
        };
        let witness = self.store.write(beat).await?;
        files::write_private(&path, witness.as_bytes()).map_err(unavailable)
    }

    /// Runs until it is dropped.
    pub async fn keep_pulse(&self, data_dir: &Path) {
        loop {
            tokio::time::sleep(INTERVAL).await;
            if let Err(error) = self.take_pulse(data_dir).await {
                tracing::warn!(%error, "the database's age could not be checked");
            }
        }
    }
}
