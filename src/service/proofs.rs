//! Checking a request's proof, and keeping count of those that fail.

use super::Service;
use crate::domain::{Cause, Error, GrantChain, GrantId, Txn, ledger};
use crate::proof::{BoundKey, ReplayError, SignedRequest, VerifiedKey};

impl Service {
    /// Checks that the request is signed by `key`.
    pub(super) fn verify(&self, request: &SignedRequest, key: &BoundKey) -> Result<VerifiedKey, Error> {
        request.verify(key, self.clock.now().date_time(), self.settings.clock_skew).map_err(Error::unauthenticated)
    }

    /// Makes the replay check for a request that changes nothing.
    pub(super) fn admit_read(&self, proof: &VerifiedKey) -> Result<(), Error> {
        self.replays.admit(proof, self.clock.now().date_time()).map_err(|error| match error {
            ReplayError::Replayed => Error::unauthenticated(error),
            ReplayError::Full => Error::new(Cause::Unavailable, error),
        })
    }

    /// Passes on the outcome of a call that carried one of this grant's tokens, counting a failed proof first.
    pub(super) async fn count_failed_proof<T>(&self, grant: &GrantId, outcome: Result<T, Error>) -> Result<T, Error> {
        if outcome.as_ref().is_err_and(|error| error.cause == Cause::Unauthenticated) {
            let grant = grant.clone();
            let count = move |txn: &mut Txn| {
                // Nobody would see the count of an unknown client's request, so it earns that client no write.
                if GrantChain::load(txn, &grant).is_some_and(|chain| chain.grant().owner.is_some()) {
                    ledger::update_task(txn, &grant, |task| task.abuse_signals.failed_proofs += 1);
                }
            };
            self.commit(count).await?;
        }
        outcome
    }
}
