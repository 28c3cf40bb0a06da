//! Checking a request's proof, and keeping count of those that fail.

use super::Service;
use crate::domain::grant::chain::Line;
use crate::domain::ids::GrantId;
use crate::domain::{Txn, ledger};
use crate::proof::{BoundKey, ReplayError, SignedRequest, VerifiedKey};
use crate::protocol::{ErrorCode, ErrorResponse, GnapError};
use crate::store::StoreError;

impl Service {
    pub(super) fn verify(
        &self,
        request: &SignedRequest,
        key: &BoundKey,
        code: ErrorCode,
    ) -> Result<VerifiedKey, GnapError> {
        request
            .verify(key, self.clock.now().date_time(), self.settings.clock_skew)
            .map_err(|error| GnapError::new(code, error))
    }

    /// The replay check for a request that changes nothing.
    pub(super) fn admit_read(&self, proof: &VerifiedKey, code: ErrorCode) -> Result<(), GnapError> {
        self.replays.admit(proof, self.clock.now().date_time()).map_err(|error| match error {
            ReplayError::Replayed => GnapError::new(code, error),
            ReplayError::Full => GnapError::new(ErrorCode::TemporarilyUnavailable, error),
        })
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
