//! An owner's acts within a transaction of the caller's own, so that an act and the record of it are stored together.

use super::ActingOwner;
use crate::domain::Txn;
use crate::domain::audit::{self, detail};
use crate::domain::directory::OwnerRef;
use crate::domain::grant::chain::Line;
use crate::domain::grant::decision::{self, load_own};
use crate::domain::ids::GrantId;
use crate::domain::interaction::identity;
use crate::domain::ledger::settlement;
use crate::protocol::audit::{Detail, Event};
use crate::protocol::{Decision, GnapError, Reconcile, RuleChange, Verdict};
use crate::service::{Service, rules};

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
        rules::change(self.txn, self.owner, name, &RuleChange::suspended(true)).map(drop)
    }

    /// Logs something that the owner did which is neither an approval nor a refusal.
    pub fn note(&mut self, grant: &GrantId, what: &str, reason: String) {
        let entry = Detail { reason: Some(reason), ..detail(what) };
        audit::record(self.txn, grant, Event::Decision, &self.owner.actor(), entry);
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
}
