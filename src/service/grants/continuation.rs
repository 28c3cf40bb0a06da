//! Continuing a grant (RFC 9635 §5).

use std::net::IpAddr;
use std::time::Duration;

use super::identity::IdentityCommand;
use super::signing::SignedOutcome;
use crate::domain::grant::continuation::{
    self, ContinueRequest, Modification, Step, has_nothing_to_tell, invalid_continuation, match_token,
};
use crate::domain::{Error, Grant, GrantChain, GrantError, GrantId, InteractionOptions, RequestedTokens, Txn};
use crate::proof::{SignedRequest, digest};
use crate::protocol::Secret;
use crate::service::Service;
use crate::service::throttle::{UNKNOWN_POLLS, UNKNOWN_POLLS_FROM_ADDRESS, network_of};

const MAX_LONG_POLL: Duration = Duration::from_secs(60);
/// How soon a long poll sees a decision that another instance took.
const LONG_POLL_RECHECK: Duration = Duration::from_secs(1);

/// A call that has shown a grant's continuation token and proved its key.
pub struct AdmittedCall {
    request: ContinueRequest,
    has_owner: bool,
    is_unknown: bool,
}

pub enum ContinueCommand {
    /// A poll, which may be held this long for news (RFC 7240 §4.3).
    Poll {
        hold: Option<Duration>,
    },
    Redeem {
        interact_ref: String,
    },
    /// A member that is `None` stays as it was (RFC 9635 §5.3).
    Modify {
        tokens: Option<RequestedTokens>,
        interaction: Option<Option<InteractionOptions>>,
        identity: Box<IdentityCommand>,
    },
}

impl Service {
    /// Checks the token and the proof of a call to the continuation URI of the grant `id`.
    pub async fn admit_call(
        &self,
        signed: &SignedRequest<'_>,
        peer: IpAddr,
        id: &str,
        token: Secret,
    ) -> Result<AdmittedCall, Error> {
        let no_grant = || invalid_continuation("there is no such grant");
        let id = GrantId::parse(id).ok_or_else(no_grant)?;
        let grant = self.store.read(|txn| txn.get::<Grant>(&id).ok_or_else(no_grant)).await?;
        match_token(&grant, token.expose())?;
        let has_owner = grant.owner.is_some();
        let is_unknown = !has_owner && !self.key_use(&grant.key).await?.is_client();
        if is_unknown && signed.body.is_empty() {
            let buckets = [(UNKNOWN_POLLS_FROM_ADDRESS, network_of(peer)), (UNKNOWN_POLLS, String::new())];
            self.throttles.take(&buckets, 1, self.clock.now())?;
        } else if is_unknown {
            self.admit_unknown_client(signed, peer)?;
        }
        // After the rate limits, since even a failure takes a turn at the writer.
        let proof = self.count_failed_proof(&id, self.verify(signed, &grant.key)).await?;
        let request = ContinueRequest { grant: id, proof, token, content_digest: digest(signed.body) };
        Ok(AdmittedCall { request, has_owner, is_unknown })
    }

    pub async fn continue_grant(
        &self,
        call: AdmittedCall,
        command: ContinueCommand,
    ) -> Result<SignedOutcome, GrantError> {
        let AdmittedCall { request, has_owner, is_unknown } = call;
        let id = request.grant.clone();
        let step = match command {
            ContinueCommand::Poll { hold } => {
                // With no room it is answered at once, as any poll is: a wait is only a preference.
                if let Some(hold) = hold
                    && let Some(_held) = self.held_polls.hold(&id, is_unknown)
                {
                    self.hold_poll(&id, hold.min(MAX_LONG_POLL)).await?;
                }
                Step::Poll
            }
            ContinueCommand::Redeem { interact_ref } => Step::Redeem { interact_ref },
            ContinueCommand::Modify { tokens, interaction, identity } => {
                let access = match tokens {
                    Some(tokens) => Some(self.requested_access(tokens, !has_owner).await?),
                    None => None,
                };
                interaction.iter().flatten().try_for_each(|options| self.check_push(options))?;
                let identity = self.identity_request(*identity, request.proof.key().thumbprint()).await?;
                Step::Modify(Box::new(Modification { access, interaction, identity }))
            }
        };
        let changes_grant = !matches!(step, Step::Poll);
        let reply = match self.store.write(move |txn| continuation::continue_grant(txn, &request, &step)).await {
            Ok(reply) => reply,
            Err(GrantError { error, next: None }) => self.count_failed_proof(&id, Err(error)).await?,
            Err(error) => return Err(error),
        };
        if changes_grant {
            self.announce_change(&id);
        }
        Ok(self.sign_outcome(reply?).await?)
    }

    /// Cancels a grant (RFC 9635 §5.4).
    pub async fn cancel_grant(&self, call: AdmittedCall) -> Result<(), Error> {
        let id = call.request.grant.clone();
        let cancelled = self.store.write(move |txn| continuation::cancel(txn, &call.request)).await;
        self.count_failed_proof(&id, cancelled).await.inspect(|_| self.announce_change(&id))?
    }

    /// Waits until the grant has news for its client.
    async fn hold_poll(&self, id: &GrantId, hold: Duration) -> Result<(), Error> {
        let is_quiet = |txn: &mut Txn| GrantChain::load(txn, id).is_some_and(|chain| has_nothing_to_tell(&chain));
        self.wakeups.wait_while(id, hold, LONG_POLL_RECHECK, || self.look_up(is_quiet)).await
    }

    /// Wakes the long polls on a grant that has changed, and cleanup.
    pub(crate) fn announce_change(&self, grant: &GrantId) {
        self.wakeups.notify(grant);
        self.cleanup_wakeup.notify_one();
    }
}
