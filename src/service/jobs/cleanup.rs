//! Cleanup: writing down what time has brought, and deleting what is past retention. No promise waits on this.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use crate::domain::grant::ending::{self, CleanupAction};
use crate::domain::interaction::identity::Pairwise;
use crate::domain::ledger::settlement;
use crate::domain::{Error, GrantId, Owner, OwnerRef, OwnerSweep, Table, Txn};
use crate::protocol::GrantState;
use crate::service::Service;
use crate::store::GrantFilter;

const INTERVAL: Duration = Duration::from_secs(1);
/// How many records one step takes: so few that a request queued behind it hardly notices.
const STEP: usize = 128;
const DELETE_STEP: usize = 1000;
/// When a record that could not be read is tried again.
const RETRY_UNREADABLE: time::Duration = time::Duration::hours(1);
/// How often, at most, deleted rows are removed from the files.
const ERASE_INTERVAL: Duration = Duration::from_secs(10);

/// Where the removal of deleted rows from the database's files stands.
#[derive(Default)]
pub(crate) struct Erasure {
    is_due: bool,
    done_at: Option<Instant>,
}

impl Service {
    /// Cleans up every second, and when woken, until it is dropped.
    pub async fn run_cleanup(&self) {
        loop {
            if let Err(error) = self.clean_up(ERASE_INTERVAL).await {
                tracing::warn!(%error, "cleanup failed, and will try again");
            }
            let _ = tokio::time::timeout(INTERVAL, self.cleanup_wakeup.notified()).await;
        }
    }

    /// Does all that is due now.
    pub async fn cleanup_once(&self) -> Result<(), Error> {
        self.clean_up(Duration::ZERO).await
    }

    /// Takes steps until nothing is due. A step that fails does not keep the others from their turn.
    async fn clean_up(&self, erase_interval: Duration) -> Result<(), Error> {
        self.throttles.forget_full(self.clock.now());
        let mut outcome = self.reload_signing_key().await;
        loop {
            let now = self.clock.now();
            let steps = [
                self.sweep_due_owners().await,
                self.sweep_due_reservations().await,
                self.sweep_due_grants().await,
                self.store.delete_due(Table::OneTime, now, DELETE_STEP).await.map_err(Error::from),
                self.store.delete_due(Table::Misc, now, DELETE_STEP).await.map_err(Error::from),
            ];
            let has_more = steps.iter().any(|step| matches!(step, Ok(true)));
            outcome = steps.into_iter().fold(outcome, |outcome, step| outcome.and(step.map(drop)));
            if !has_more {
                return outcome.and(self.erase_if_due(erase_interval).await);
            }
        }
    }

    async fn erase_if_due(&self, interval: Duration) -> Result<(), Error> {
        {
            let mut erasure = self.erasure.lock();
            // A round on demand does not rely on one that another round has begun.
            if !interval.is_zero() && (!erasure.is_due || erasure.done_at.is_some_and(|at| at.elapsed() < interval)) {
                return Ok(());
            }
            *erasure = Erasure { is_due: false, done_at: Some(Instant::now()) };
        }
        let erased = self.store.erase_deleted().await;
        self.erasure.lock().is_due |= !matches!(erased, Ok(true));
        Ok(erased.map(drop)?)
    }

    /// Sweeps the records that are due in a table, and gives `None` if none is. One that fails is put off, so that
    /// those behind it get their turn.
    async fn sweep_due<T: Send + 'static>(
        &self,
        table: Table,
        sweep: fn(&mut Txn, &String) -> Option<T>,
    ) -> Result<Option<Vec<T>>, Error> {
        let now = self.clock.now();
        let ids = self.store.due(table, now, STEP).await?;
        if ids.is_empty() {
            return Ok(None);
        }
        let due = ids.clone();
        let outcomes = self.store.write_many(ids.len(), move |txn| Ok::<_, Error>(txn.each(&due, sweep))).await?;
        let mut swept = Vec::new();
        for (id, outcome) in ids.iter().zip(outcomes) {
            match outcome.flatten() {
                Some(outcome) => swept.push(outcome),
                None => self.store.postpone(table, id, now + RETRY_UNREADABLE).await?,
            }
        }
        Ok(Some(swept))
    }

    /// Sweeps one step of reservations, and says whether any was due.
    pub(crate) async fn sweep_due_reservations(&self) -> Result<bool, Error> {
        let any = self.sweep_due(Table::Reservations, |txn, id| settlement::sweep(txn, id).ok()).await?.is_some();
        self.erasure.lock().is_due |= any;
        Ok(any)
    }

    async fn sweep_due_grants(&self) -> Result<bool, Error> {
        let sweep = |txn: &mut Txn, id: &String| GrantId::parse(id).map(|id| (ending::sweep(txn, &id), id));
        let Some(actions) = self.sweep_due(Table::Grants, sweep).await? else { return Ok(false) };
        let (mut swept, mut purged) = (Vec::new(), Vec::new());
        for (action, id) in actions {
            match action {
                CleanupAction::None => {}
                CleanupAction::SweepChildren(seen) => {
                    self.sweep_live(GrantFilter { parent: Some(id.clone()), ..GrantFilter::default() }).await?;
                    swept.push((id, seen));
                }
                CleanupAction::Purge => {
                    while *id == *id.root() && self.store.delete_audit(&id, DELETE_STEP).await? {}
                    purged.push(id);
                }
            }
        }
        if !(swept.is_empty() && purged.is_empty()) {
            let has_deleted = !purged.is_empty();
            let finish = move |txn: &mut Txn| {
                swept.iter().for_each(|(id, seen)| ending::children_swept(txn, id, *seen));
                purged.iter().for_each(|id| ending::purge(txn, id));
                Ok::<_, Error>(())
            };
            self.store.write_many(STEP, finish).await?;
            self.erasure.lock().is_due |= has_deleted;
        }
        Ok(true)
    }

    /// Runs `change` on each of the grants that a filter matches, a step at a time.
    async fn for_each_grant(&self, mut filter: GrantFilter, change: fn(&mut Txn, &GrantId)) -> Result<(), Error> {
        loop {
            let ids = self.store.grant_ids(&filter, STEP).await?;
            filter.before = ids.last().filter(|_| ids.len() == STEP).cloned();
            if !ids.is_empty() {
                self.store.write_many(ids.len(), move |txn| Ok::<_, Error>(txn.each(&ids, change))).await?;
            }
            if filter.before.is_none() {
                return Ok(());
            }
        }
    }

    /// Sweeps the grants that are stored as live. One that turns out to have ended falls due for its own children.
    async fn sweep_live(&self, filter: GrantFilter) -> Result<(), Error> {
        for state in [GrantState::Pending, GrantState::Approved] {
            let filter = GrantFilter { state: Some(state), ..filter.clone() };
            self.for_each_grant(filter, |txn, id| _ = ending::sweep(txn, id)).await?;
        }
        Ok(())
    }

    /// Sweeps one step of owners, and says whether any was due.
    async fn sweep_due_owners(&self) -> Result<bool, Error> {
        let now = self.clock.now();
        let mut ids = self.store.ids::<OwnerSweep>("", "", STEP).await?;
        let owners: Vec<_> = ids.iter().map_while(|id| OwnerSweep::due_owner(id, now)).collect();
        ids.truncate(owners.len());
        if ids.is_empty() {
            return Ok(false);
        }
        let mut seen = BTreeSet::new();
        for owner in owners.iter().filter(|owner| seen.insert(owner.storage_key())) {
            self.sweep_owner(owner).await?;
        }
        self.commit(move |txn| ids.iter().for_each(|id| txn.erase::<OwnerSweep>(id))).await?;
        Ok(true)
    }

    async fn sweep_owner(&self, owner: &OwnerRef) -> Result<(), Error> {
        let read = |txn: &mut Txn| txn.if_readable(|txn| txn.get::<Owner>(&owner.name));
        let Some(entry) = self.look_up(read).await? else { return Ok(()) };
        if let Some(entry) = &entry {
            self.drop_lapsed_groups(entry).await?;
        }
        self.sweep_live(GrantFilter { owner: Some(owner.storage_key()), ..GrantFilter::default() }).await?;
        if entry.is_none_or(|entry| entry.created > owner.since) {
            self.anonymize_grants(owner).await?;
        }
        Ok(())
    }

    /// Clears what clients were told of a removed owner. Each spell of being disabled gave them another column.
    async fn anonymize_grants(&self, removed: &OwnerRef) -> Result<(), Error> {
        let was_theirs =
            |column: &String| column.rsplit('/').next().and_then(|since| since.parse().ok()) <= Some(removed.since);
        for column in self.store.owner_columns(&removed.name).await?.into_iter().filter(was_theirs) {
            self.store.delete_owned::<Pairwise>(&column).await?;
            self.for_each_grant(GrantFilter { owner: Some(column), ..GrantFilter::default() }, ending::anonymize)
                .await?;
        }
        *self.erasure.lock() = Erasure { is_due: true, done_at: None };
        Ok(())
    }
}
