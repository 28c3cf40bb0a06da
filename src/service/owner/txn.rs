//! An owner's acts within a transaction of the caller's own, so that an act and the record of it are stored together.

use super::ActingOwner;
use crate::domain::Txn;
use crate::domain::audit::{self, detail};
use crate::domain::directory::OwnerRef;
use crate::domain::error::Error;
use crate::domain::grant::chain::GrantChain;
use crate::domain::grant::decision::{self, load_own};
use crate::domain::ids::GrantId;
use crate::domain::interaction::identity;
use crate::domain::ledger::settlement;
use crate::protocol::audit::{Detail, Event};
use crate::protocol::{Decision, Reconcile, RuleChange, Verdict};
use crate::service::{Service, rules};

pub struct OwnerTxn<'a, 't> {
    pub txn: &'a mut Txn<'t>,
    pub owner: &'a OwnerRef,
}

impl OwnerTxn<'_, '_> {
    pub fn chain(&mut self, grant: &GrantId) -> Result<GrantChain, Error> {
        load_own(self.txn, self.owner, grant)
    }

    /// An error leaves the transaction as it was.
    pub fn decide(&mut self, grant: &GrantId, decision: &Decision) -> Result<(), Error> {
        let chain = self.chain(grant)?;
        // The decision would turn into a refusal, which is not what the owner said.
        if decision.decision == Verdict::Approve && identity::expects_another(self.txn, &chain) {
            return Err(identity::unknown_user("the client expects somebody else to answer, so you can only refuse"));
        }
        let before = self.txn.savepoint();
        decision::decide(self.txn, self.owner, grant, decision, None)
            .map(drop)
            .inspect_err(|_| self.txn.roll_back(before))
    }

    pub fn reconcile(&mut self, reservation: &str, outcome: &Reconcile) -> Result<(), Error> {
        settlement::reconcile(self.txn, self.owner, reservation, outcome).map(drop)
    }

    pub fn suspend_rule(&mut self, name: &str) -> Result<(), Error> {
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
    pub async fn with_owner_txn<T: Send + 'static>(
        &self,
        acting: &ActingOwner,
        grant: Option<&GrantId>,
        work: impl Fn(&mut OwnerTxn) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let done = self.write_as_owner(acting, move |txn, owner| work(&mut OwnerTxn { txn, owner })).await?;
        if let Some(grant) = grant {
            self.announce_change(grant);
            self.pushes.notify_one();
        }
        Ok(done)
    }

    /// For a request that has already been [`Self::with_owner_txn`], and decides nothing more.
    pub async fn with_owner_txn_unsigned<T: Send + 'static>(
        &self,
        acting: &ActingOwner,
        work: impl Fn(&mut OwnerTxn) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let owner = acting.owner.clone();
        self.store.write(move |txn| work(&mut OwnerTxn { txn, owner: &owner })).await
    }
}
