//! An owner's acts within a transaction of the caller's own, so that an act and the record of it are stored together.
//! Also the evidence and the posture of a tree, which decide nothing.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::Service;
use super::owner::ActingOwner;
use crate::grant::audit::{self, detail};
use crate::grant::decision::{self, load_own};
use crate::grant::directory::OwnerRef;
use crate::grant::ids::GrantId;
use crate::grant::ledger::{self, TreeTally};
use crate::grant::line::Line;
use crate::grant::{Txn, identity, request, settlement};
use crate::protocol::audit::{Detail, Event};
use crate::protocol::{
    Decision, ErrorCode, ErrorResponse, GnapError, GrantState, RECEIPT_TYPE, ReceiptClaims, Reconcile, RuleChange,
    Verdict,
};
use crate::store::StoreError;

/// Reservations ring no bell, so a wait for the log looks again this often.
const LOG_RECHECK: Duration = Duration::from_millis(400);

pub struct Desk<'a, 't> {
    pub txn: &'a mut Txn<'t>,
    pub owner: &'a OwnerRef,
}

impl Desk<'_, '_> {
    pub fn line(&mut self, grant: &GrantId) -> Result<Line, GnapError> {
        load_own(self.txn, self.owner, grant)
    }

    /// An error leaves the transaction as it was.
    pub fn decide(&mut self, grant: &GrantId, decision: &Decision) -> Result<(), GnapError> {
        let line = self.line(grant)?;
        // The decision would turn into a refusal, which is not what the owner said.
        if decision.decision == Verdict::Approve && identity::expects_another(self.txn, &line) {
            return Err(identity::unknown_user("the client expects somebody else to answer, so you can only refuse"));
        }
        let before = self.txn.savepoint();
        decision::decide(self.txn, self.owner, grant, decision, None)
            .map(drop)
            .inspect_err(|_| self.txn.roll_back(before))
    }

    pub fn reconcile(&mut self, reservation: &str, outcome: &Reconcile) -> Result<(), GnapError> {
        settlement::reconcile(self.txn, self.owner, reservation, outcome).map(drop)
    }

    pub fn suspend_rule(&mut self, name: &str) -> Result<(), GnapError> {
        let suspend = RuleChange { suspended: Some(true), ..RuleChange::default() };
        super::rules::change(self.txn, self.owner, name, &suspend).map(drop)
    }

    /// Logs something that the owner did which is neither an approval nor a refusal.
    pub fn note(&mut self, grant: &GrantId, what: &str, reason: String) {
        let entry = Detail { reason: Some(reason), ..detail(what) };
        audit::record(self.txn, grant, Event::Decision, &format!("owner:{}", self.owner.name), entry);
    }
}

impl Service {
    /// Spends the request's signature, if it has one. `grant` is the one that `work` may decide.
    pub async fn at_desk<T: Send + 'static>(
        &self,
        acting: &ActingOwner,
        grant: Option<&GrantId>,
        work: impl Fn(&mut Desk) -> Result<T, GnapError> + Send + 'static,
    ) -> Result<T, GnapError> {
        let done = self.write_as_owner(acting, move |txn, owner| work(&mut Desk { txn, owner })).await?;
        if let Some(grant) = grant {
            self.announce_change(grant);
            self.pushes.notify_one();
        }
        Ok(done)
    }

    /// For a request that has already been [`Self::at_desk`], and decides nothing more.
    pub async fn back_at_desk<T: Send + 'static>(
        &self,
        acting: &ActingOwner,
        work: impl Fn(&mut Desk) -> Result<T, GnapError> + Send + 'static,
    ) -> Result<T, GnapError> {
        let owner = acting.owner.clone();
        self.store.write(move |txn| work(&mut Desk { txn, owner: &owner })).await
    }

    pub async fn tree_figures(&self, acting: &ActingOwner, grant: &GrantId) -> Result<TreeTally, GnapError> {
        self.store.read(|txn| load_own(txn, &acting.owner, grant).map(|_| ledger::tree_tally(txn, grant))).await
    }

    /// Waits until the log of this grant's tree is longer than `entries`, or `hold` has passed.
    pub async fn await_log(
        &self,
        acting: &ActingOwner,
        grant: &GrantId,
        entries: u64,
        hold: Duration,
    ) -> Result<(), GnapError> {
        let deadline = Instant::now() + hold;
        loop {
            let wakeup = self.wakeups.listen(grant);
            let is_over = self.wakeups.is_closed() || Instant::now() >= deadline;
            if is_over || self.tree_figures(acting, grant).await?.entries > entries {
                return Ok(());
            }
            let _ = timeout_at(deadline.min(Instant::now() + LOG_RECHECK), wakeup).await;
        }
    }

    /// A freshly signed receipt for each of these grants that is a live, delegated child.
    pub async fn receipts(
        &self,
        acting: &ActingOwner,
        grants: &[GrantId],
    ) -> Result<Vec<(ReceiptClaims, String)>, GnapError> {
        let claims = |txn: &mut Txn| {
            let lines = grants.iter().filter_map(|id| load_own(txn, &acting.owner, id).ok());
            let live = lines.filter(|line| line.state() == GrantState::Approved);
            Ok::<Vec<_>, GnapError>(live.filter_map(|line| request::receipt(&line)).collect())
        };
        let sign = |claims: ReceiptClaims| self.sign(RECEIPT_TYPE, &claims).map(|jws| (claims, jws));
        self.store.read(claims).await?.into_iter().map(sign).collect()
    }

    /// Passes on the outcome of a call that carried one of this grant's tokens, counting a failed proof first.
    pub(super) async fn count_failed_proof<T, E: Into<ErrorResponse> + Clone + From<StoreError>>(
        &self,
        grant: &GrantId,
        outcome: Result<T, E>,
    ) -> Result<T, E> {
        if outcome.as_ref().is_err_and(|error| error.clone().into().error.code == ErrorCode::InvalidClient) {
            let grant = grant.clone();
            let count = move |txn: &mut Txn| {
                // Nobody would see the count of a stranger's request, so it earns the stranger no write.
                if Line::load(txn, &grant).is_some_and(|line| line.grant().owner.is_some()) {
                    ledger::update_tree(txn, &grant, |tree| tree.posture.failed_proofs += 1);
                }
                Ok::<_, StoreError>(())
            };
            self.store.write(count).await?;
        }
        outcome
    }
}
