//! Noticing that the database has gone back in time, and making that safe.
//!
//! The database holds a counter that only rises, and each instance keeps the latest value that it saw in a file. A lower
//! value, or another history, means a restore or a fail-over that lost writes. What was revoked or spent since cannot
//! be known, so all of it is taken to be.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;

use crate::domain::directory::account::FrontEndTokens;
use crate::domain::directory::edit;
use crate::domain::instance::RollbackMarker;
use crate::domain::ledger::{self, BudgetOwner};
use crate::domain::txn::decode;
use crate::domain::{AnyRecord, Cause, Error, Owner, Record, Rule, Session, Txn};
use crate::files;
use crate::service::Service;

const MARKER_FILE: &str = "pulse.json";
/// How often the counter rises while this instance writes, and while it does not.
const BUSY_INTERVAL: Duration = Duration::from_secs(1);
const IDLE_INTERVAL: Duration = Duration::from_secs(10);
/// How long a check of readiness waits for the database.
const READY_TIMEOUT: Duration = Duration::from_secs(3);
const OWNERS_AT_ONCE: usize = 256;

/// This instance's file, and how its latest check went.
pub(crate) struct MarkerFile {
    path: PathBuf,
    /// When it ended, the store's count of commits then, and its outcome.
    latest: Option<(Instant, u64, Result<(), Error>)>,
}

impl MarkerFile {
    pub fn in_folder(data_dir: &Path) -> Self {
        Self { path: data_dir.join(MARKER_FILE), latest: None }
    }
}

fn unavailable(error: impl std::fmt::Display) -> Error {
    Error::new(Cause::Unavailable, error)
}

/// Keeps a file readable for the server when root runs a command beside it. For any other user it changes nothing.
fn give_to_folders_owner(file: &Path) {
    #[cfg(unix)]
    if let Some(folder) = file.parent().and_then(|folder| folder.metadata().ok()) {
        _ = std::os::unix::fs::lchown(file, Some(std::os::unix::fs::MetadataExt::uid(&folder)), None);
    }
    #[cfg(not(unix))]
    let _ = file;
}

/// Ends the owner's tasks, suspends their rules, and counts the ceilings of those as reached.
fn revoke_after_rollback(txn: &mut Txn, name: &str) -> Result<(), Error> {
    edit(txn, "server", |edit| {
        let Some(owner) = edit.owner(name) else { return Ok(()) };
        edit.stop_owner(&owner);
        edit.txn.each(&Vec::from_iter(owner.rules.keys()), |txn, name| {
            let Some(rule) = txn.get_for_update::<Rule>(&Rule::id(&owner.name, name)) else { return };
            rule.items.iter().for_each(|item| ledger::exhaust(txn, BudgetOwner::Rule(&rule), item.right.ceilings()));
        });
        Ok(())
    })
}

impl Service {
    /// Compares the database with what this instance last saw of it, and raises the counter.
    pub async fn check_for_rollback(&self) -> Result<(), Error> {
        self.check_unless(|_, _| false).await
    }

    /// Whether this instance can store what it acknowledges: it has written to the database and to its own folder within
    /// the last second.
    pub async fn check_ready(self: Arc<Self>) -> Result<(), Error> {
        // In a task of its own, so that a caller who gives up does not cut it short.
        let check = tokio::spawn(async move { self.check_unless(|age, _| age < BUSY_INTERVAL).await });
        let outcome = tokio::time::timeout(READY_TIMEOUT, check).await;
        outcome.map_err(|_| unavailable("the database does not answer"))?.map_err(unavailable)?
    }

    /// Checks for a rollback now and then, until it is dropped.
    pub async fn run_rollback_checks(&self) {
        loop {
            tokio::time::sleep(BUSY_INTERVAL).await;
            if let Err(error) = self.check_unless(|age, has_written| age < IDLE_INTERVAL && !has_written).await {
                tracing::warn!(%error, "the check for a database rollback failed");
            }
        }
    }

    /// Checks, unless the latest check `is_recent`, given its age and whether this instance has written since.
    async fn check_unless(&self, is_recent: impl Fn(Duration, bool) -> bool) -> Result<(), Error> {
        let mut file = self.marker_file.lock().await;
        if let Some((at, commits, outcome)) = &file.latest
            && is_recent(at.elapsed(), self.store.commits() > *commits)
        {
            return outcome.clone();
        }
        // The check's own commit is no reason for another.
        let commits = self.store.commits() + 1;
        let outcome = self.advance_marker(file.path.clone()).await;
        file.latest = Some((Instant::now(), commits, outcome.clone()));
        outcome
    }

    /// Raises the counter in the database and then in the file, and makes safe a rollback that this shows.
    async fn advance_marker(&self, path: PathBuf) -> Result<(), Error> {
        let seen = match std::fs::read(&path) {
            Ok(text) => decode::<RollbackMarker>(&text).ok(),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => None,
            Err(error) => return Err(unavailable(files::FileError::new(&path, error))),
        };
        let advance = move |txn: &mut Txn| {
            let fresh = RollbackMarker::new(txn.seed.text("history"), false);
            let mut marker = txn.get_for_update::<RollbackMarker>("").map_or(fresh.clone(), Arc::unwrap_or_clone);
            if seen.as_ref().is_some_and(|seen| marker.is_behind(seen)) {
                let earlier = std::mem::replace(&mut marker, RollbackMarker { rolled_back: true, ..fresh });
                marker.descend_from(&earlier);
            }
            seen.iter().for_each(|seen| marker.descend_from(seen));
            marker.counter += 1;
            txn.put("", marker.clone());
            marker
        };
        let marker = self.commit(advance).await?;
        if marker.rolled_back {
            self.make_rollback_safe().await?;
        }
        let text = marker.encode().map_err(unavailable)?;
        let write = move || files::write_private(&path, text.as_bytes()).inspect(|()| give_to_folders_owner(&path));
        let written = tokio::task::spawn_blocking(write).await;
        written.map_err(unavailable)?.map_err(|error| {
            tracing::error!(%error, "the data folder cannot be written");
            unavailable("the server's data folder cannot be written: its log has the cause")
        })
    }

    /// Ends all that may have been revoked or spent. `rolled_back` is cleared last, so an instance that is stopped
    /// midway leaves the rest to the next.
    async fn make_rollback_safe(&self) -> Result<(), Error> {
        tracing::warn!(
            "the database has gone back in time, so every grant and session is ended, every rule is suspended, \
             and the ceilings of rules and resource servers count as reached"
        );
        // A sign-out or a revocation may have deleted any of these since.
        for prefix in [Session::PREFIX, FrontEndTokens::PREFIX] {
            self.store.delete_kind(prefix).await?;
        }
        for owners in self.all_owners().await?.chunks(OWNERS_AT_ONCE) {
            let stop = |owner: &Arc<Owner>| {
                let name = owner.name.clone();
                self.store.write_many(1 + owner.rules.len(), move |txn| revoke_after_rollback(txn, &name))
            };
            try_join_all(owners.iter().map(stop)).await?;
        }
        let finish = |txn: &mut Txn| {
            let directory = txn.directory();
            txn.each(&Vec::from_iter(directory.resource_servers.values()), |txn, server| {
                ledger::exhaust(txn, BudgetOwner::ResourceServer(&server.id), &server.ceilings);
            });
            if let Some(marker) = txn.get_for_update::<RollbackMarker>("") {
                txn.put("", RollbackMarker { rolled_back: false, ..RollbackMarker::clone(&marker) });
            }
        };
        self.commit(finish).await
    }
}
