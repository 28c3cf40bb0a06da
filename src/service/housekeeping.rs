//! Writing down what time has brought, and deleting what is past retention. No promise waits on this.

use std::time::Duration;

use super::Service;
use super::directory::ReviewDue;
use crate::grant::ids::GrantId;
use crate::grant::lifecycle::{self, Chore};
use crate::grant::txn::Table;
use crate::grant::{Txn, settlement};
use crate::protocol::{GnapError, GrantState};
use crate::store::GrantFilter;

const INTERVAL: Duration = Duration::from_secs(1);
/// Small enough that a request queued behind one step hardly notices.
const STEP: usize = 128;
const DELETE_STEP: usize = 1000;

impl Service {
    /// Runs until it is dropped.
    pub async fn keep_house(&self) {
        loop {
            if let Err(error) = self.catch_up().await {
                tracing::warn!(%error, "housekeeping failed, and will try again");
            }
            let _ = tokio::time::timeout(INTERVAL, self.chores.notified()).await;
        }
    }

    /// Does all that is due now.
    pub async fn catch_up(&self) -> Result<(), GnapError> {
        self.throttles.forget_full(self.clock.now());
        self.drop_lapsed_groups().await?;
        self.reload_signing_key().await?;
        loop {
            let now = self.clock.now();
            let more = [
                self.review_due_reservations().await?,
                self.review_due_grants().await?,
                self.store.delete_due(Table::Marks, now, DELETE_STEP).await?,
                self.store.delete_due(Table::Registry, now, DELETE_STEP).await?,
            ];
            if !more.contains(&true) {
                return self.review_after_directory_change().await;
            }
        }
    }

    pub(super) async fn review_due_reservations(&self) -> Result<bool, GnapError> {
        let ids = self.store.due(Table::Reservations, self.clock.now(), STEP).await?;
        if ids.is_empty() {
            return Ok(false);
        }
        self.store
            .write_many(STEP, move |txn| ids.iter().try_for_each(|id| settlement::review(txn, id)))
            .await
            .map(|()| true)
    }

    async fn review_due_grants(&self) -> Result<bool, GnapError> {
        let due = self.store.due(Table::Grants, self.clock.now(), STEP).await?;
        let (mut reviewed, mut forgotten) = (Vec::new(), Vec::new());
        for (id, chore) in self.review_grants(due.iter().filter_map(|id| GrantId::parse(id)).collect()).await? {
            match chore {
                Chore::None => {}
                Chore::ReviewChildren(seen) => {
                    self.review_live(GrantFilter { parent: Some(id.clone()), ..GrantFilter::default() }).await?;
                    reviewed.push((id, seen));
                }
                Chore::Forget => {
                    while *id == *id.root() && self.store.delete_audit(&id, DELETE_STEP).await? {}
                    forgotten.push(id);
                }
            }
        }
        if !(reviewed.is_empty() && forgotten.is_empty()) {
            let finish = move |txn: &mut Txn| {
                reviewed.iter().for_each(|(id, seen)| lifecycle::children_reviewed(txn, id, *seen));
                forgotten.iter().for_each(|id| lifecycle::forget(txn, id));
                Ok::<_, GnapError>(())
            };
            self.store.write_many(STEP, finish).await?;
        }
        Ok(!due.is_empty())
    }

    async fn review_grants(&self, ids: Vec<GrantId>) -> Result<Vec<(GrantId, Chore)>, GnapError> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        self.store
            .write_many(ids.len(), move |txn| {
                Ok(ids.iter().map(|id| (id.clone(), lifecycle::review(txn, id))).collect())
            })
            .await
    }

    /// Reviews the grants that are stored as live. One that turns out to have ended falls due for its own children.
    async fn review_live(&self, filter: GrantFilter) -> Result<(), GnapError> {
        for state in [GrantState::Pending, GrantState::Approved] {
            let mut filter = GrantFilter { state: Some(state), ..filter.clone() };
            loop {
                let ids = self.store.grant_ids(&filter, STEP).await?;
                filter.before = ids.last().filter(|_| ids.len() == STEP).cloned();
                self.review_grants(ids).await?;
                if filter.before.is_none() {
                    break;
                }
            }
        }
        Ok(())
    }

    async fn review_after_directory_change(&self) -> Result<(), GnapError> {
        let Some(due) = self.store.read(|txn| Ok::<_, GnapError>(txn.peek::<ReviewDue>(""))).await? else {
            return Ok(());
        };
        self.review_live(GrantFilter::default()).await?;
        self.chores.notify_one();
        self.store
            .write(move |txn| {
                if txn.get::<ReviewDue>("").is_some_and(|latest| latest.0 == due.0) {
                    txn.delete::<ReviewDue>("");
                }
                Ok(())
            })
            .await
    }
}
