//! Continuing a grant: polls, `interact_ref`, modification and cancellation (RFC 9635 §5).

use time::Duration;

use super::chain::GrantChain;
use super::decision;
use super::lifecycle;
use super::model::{Grant, LastCall, RequestOutcome, RequestedTokens, UndeliveredOutcome};
use super::outcome::{GrantOutcome, answer, continuation_member, hand_out_continuation};
use super::request::consider;
use crate::domain::Txn;
use crate::domain::audit::{self, detail};
use crate::domain::error::{Cause, Error};
use crate::domain::grant::outcome::GrantError;
use crate::domain::ids::{GrantId, Seed};
use crate::domain::interaction::InteractionOptions;
use crate::domain::interaction::identity::IdentityRequest;
use crate::domain::one_time::consume_proof;
use crate::domain::token;
use crate::domain::token::request::RequestedAccess;
use crate::domain::txn::Lock;
use crate::proof::{VerifiedKey, digest};
use crate::protocol::audit::{Detail, Event};
use crate::protocol::{GrantState, Secret};

/// A client that sleeps for exactly `wait` is not too fast because our clock runs a little behind its own.
const POLL_TOLERANCE: Duration = Duration::milliseconds(50);

pub struct ContinueRequest {
    pub grant: GrantId,
    pub proof: VerifiedKey,
    pub token: Secret,
    pub content_digest: String,
    pub step: Step,
}

pub enum Step {
    Poll,
    Redeem {
        interact_ref: String,
    },
    /// A member that is `None` stays as it was (RFC 9635 §5.3).
    Modify {
        wish: Option<Box<RequestedAccess>>,
        offered: Option<Option<InteractionOptions>>,
        inquiry: Box<IdentityRequest>,
    },
    Cancel,
}

pub fn invalid_continuation(why: &str) -> Error {
    Error::new(Cause::NotContinuable, format!("the grant cannot be continued: {why}"))
}

/// Whether the token is the grant's current one (`None`), or that of its last call.
pub fn match_token<'a>(grant: &'a Grant, token: &str) -> Result<Option<&'a LastCall>, Error> {
    let presented = digest(token.as_bytes());
    match (&grant.continuation.digest, &grant.continuation.last_call) {
        (None, _) => Err(invalid_continuation("it is over")),
        (Some(current), _) if *current == presented => Ok(None),
        (_, Some(last)) if last.token_digest == presented => Ok(Some(last)),
        _ => Err(invalid_continuation("send the `continue.access_token` of the latest response")),
    }
}

/// Whether a poll now would bring nothing new, so that a long poll should be held.
pub fn has_nothing_to_tell(chain: &GrantChain) -> bool {
    chain.grant().pending.is_some() && chain.ending().is_none() && !chain.modification_lapsed()
}

pub fn continue_grant(txn: &mut Txn, call: &ContinueRequest) -> Result<GrantOutcome, GrantError> {
    consume_proof(txn, &call.proof, Cause::Unauthenticated)?;
    let mut chain = GrantChain::load(txn, &call.grant).ok_or_else(|| invalid_continuation("there is no such grant"))?;
    let repeated = match_token(chain.grant(), call.token.expose())?.cloned();
    lifecycle::lapse_modification(txn, &mut chain);
    match chain.ending() {
        Some(ending) if ending.state == GrantState::Denied => return Ok(denied(txn, chain)),
        Some(ending) => return Err(invalid_continuation(ending.reason).into()),
        None => {}
    }

    // The secrets in the answer come from the caller's token, so a call whose answer was lost gets the same ones.
    let salt = repeated.as_ref().map_or_else(|| txn.seed.text("salt"), |last| last.salt.clone());
    let mut turn = ContinueHandler { seed: Seed::from_secret(call.token.expose(), &salt), salt, repeated, call, chain };
    if turn.repeated.is_none() {
        turn.chain.grant_mut().notice.take_if(|notice| notice.told);
    }
    match &call.step {
        Step::Poll => turn.poll(txn),
        Step::Redeem { interact_ref } => turn.redeem(txn, interact_ref),
        Step::Modify { wish, offered, inquiry } => turn.modify(txn, wish.as_deref(), offered.as_ref(), inquiry),
        Step::Cancel => {
            let actor = turn.chain.grant().client_actor();
            lifecycle::end(txn, &mut turn.chain, GrantState::Cancelled, &actor, None);
            Ok(GrantOutcome::Response { response: Box::default(), receipt: None })
        }
    }
}

fn denied(txn: &mut Txn, chain: GrantChain) -> GrantOutcome {
    let error = chain.grant().denial();
    final_error(txn, chain, error)
}

/// An error without `continue`, after which the grant takes no more calls (RFC 9635 §5).
fn final_error(txn: &mut Txn, mut chain: GrantChain, error: Error) -> GrantOutcome {
    chain.grant_mut().continuation.digest = None;
    chain.save(txn);
    GrantOutcome::Refusal(error.into())
}

/// One continuation call on a live grant.
struct ContinueHandler<'a> {
    call: &'a ContinueRequest,
    chain: GrantChain,
    /// The earlier call that used the same token.
    repeated: Option<LastCall>,
    salt: String,
    seed: Seed,
}

impl ContinueHandler<'_> {
    /// A refusal that changes nothing: the client goes on with the token that it sent (RFC 9635 §3.6).
    fn refusal(&self, txn: &Txn, error: Error) -> GrantError {
        let token = self.call.token.expose().to_owned();
        GrantError { error, continuation: Some(continuation_member(txn, self.chain.grant(), token)) }
    }

    fn advance(&mut self, txn: &mut Txn) -> crate::protocol::Continue {
        let continuation = hand_out_continuation(txn, &mut self.chain, &self.seed);
        self.chain.grant_mut().continuation.last_call = Some(LastCall {
            token_digest: digest(self.call.token.expose().as_bytes()),
            content_digest: self.call.content_digest.clone(),
            salt: self.salt.clone(),
        });
        self.chain.save(txn);
        continuation
    }

    /// RFC 9635 §5.2. `wait` binds only a poll that would bring no news.
    fn poll(self, txn: &mut Txn) -> Result<GrantOutcome, GrantError> {
        let grant = self.chain.grant();
        let has_news = grant.notice.is_some_and(|notice| !notice.told);
        if !has_news && txn.now + POLL_TOLERANCE < grant.continuation.poll_after {
            let description = format!("wait {} seconds between polls", txn.settings.poll_wait.whole_seconds());
            return Err(self.refusal(txn, Error::new(Cause::TooFast, description)));
        }
        Ok(self.report(txn, false))
    }

    /// Tells the client how its grant stands.
    fn report(mut self, txn: &mut Txn, with_interaction: bool) -> GrantOutcome {
        let grant = self.chain.grant_mut();
        let news = grant.notice.map(|notice| notice.news);
        grant.notice = news.map(|news| UndeliveredOutcome { news, told: true });
        let error = match news {
            Some(RequestOutcome::Denied) => Some(grant.denial()),
            Some(RequestOutcome::Unanswered) => Some(Error::denied("the owner did not answer in time")),
            Some(RequestOutcome::Approved) | None => None,
        };
        if let Some(error) = error {
            return GrantOutcome::Refusal(GrantError { error, continuation: Some(self.advance(txn)) });
        }
        let mut issued = None;
        if grant.pending.is_none() {
            let again = self.repeated.as_ref().and_then(|_| token::reissue(txn, &self.chain, &self.seed));
            issued = again.or_else(|| token::issue(txn, &mut self.chain, &self.seed));
        }
        let continuation = self.advance(txn);
        answer(txn, &self.chain, continuation, issued, with_interaction.then_some(&self.seed))
    }

    /// RFC 9635 §5.1.
    fn redeem(mut self, txn: &mut Txn, interact_ref: &str) -> Result<GrantOutcome, GrantError> {
        let Some(pending) = &self.chain.grant().pending else {
            if self.repeated.is_some() {
                let description =
                    "this `interact_ref` was already used: if its answer was lost, poll with the same token";
                return Err(self.refusal(txn, Error::new(Cause::RateLimited, description)));
            }
            let reason = "an `interact_ref` was sent when none was due, so the grant is ended";
            lifecycle::end(txn, &mut self.chain, GrantState::Revoked, "server", Some(reason));
            return Ok(final_error(txn, self.chain, Error::new(Cause::RateLimited, reason)));
        };
        let presented = digest(interact_ref.as_bytes());
        let Some(decided) = pending.unredeemed.clone().filter(|decided| decided.interact_ref_digest == presented)
        else {
            let error = Error::new(Cause::Interaction, "this `interact_ref` is not the one for this grant");
            return Err(self.refusal(txn, error));
        };
        decision::take_effect(txn, &mut self.chain, decided.consent.as_ref())?;
        Ok(match self.chain.grant().end {
            Some(_) => denied(txn, self.chain),
            None => self.report(txn, false),
        })
    }

    /// RFC 9635 §5.3. The approved access, its tokens and its children stay live while a modification waits.
    fn modify(
        mut self,
        txn: &mut Txn,
        wish: Option<&RequestedAccess>,
        offered: Option<&Option<InteractionOptions>>,
        inquiry: &IdentityRequest,
    ) -> Result<GrantOutcome, GrantError> {
        if self.repeated.as_ref().is_some_and(|last| last.content_digest == self.call.content_digest) {
            return Ok(self.report(txn, true));
        }
        let grant = self.chain.grant();
        if grant.recorded_state() == GrantState::Denied {
            lifecycle::end(txn, &mut self.chain, GrantState::Denied, "server", None);
            return Ok(denied(txn, self.chain));
        }
        let earlier = grant.pending.as_ref().and_then(InteractionOptions::earlier);
        let offered = offered.map_or(earlier, Clone::clone);
        let wish = (wish.cloned().or_else(|| self.current_request().map(RequestedAccess::new)))
            .ok_or_else(|| Error::invalid("the modification needs an `access_token`"))?;

        txn.charge_cpu(Lock::tree(&self.call.grant)).map_err(|error| self.refusal(txn, error))?;
        let (before, mut chain) = (txn.savepoint(), self.chain.clone());
        match consider(txn, &mut chain, &wish, offered.as_ref(), inquiry, &self.seed) {
            Ok(issued) => {
                chain.grant_mut().unreviewed_changes += u32::from(issued.is_some());
                self.chain = chain;
                let continuation = self.advance(txn);
                Ok(answer(txn, &self.chain, continuation, issued, Some(&self.seed)))
            }
            Err(error) if error.cause == Cause::Denied => {
                txn.roll_back(before);
                let grant = self.chain.grant();
                let detail = Detail { reason: Some(error.description.clone()), ..detail("request_denied") };
                audit::record(txn, &grant.id, Event::Denial, &grant.client_actor(), detail);
                Ok(GrantOutcome::Refusal(self.refusal(txn, error)))
            }
            Err(error) => Err(self.refusal(txn, error)),
        }
    }

    fn current_request(&self) -> Option<RequestedTokens> {
        let grant = self.chain.grant();
        let right = |number: &u32| Some(grant.nodes().get(grant.position_of(*number)?)?.right.clone());
        let approved = || grant.approval.as_ref()?.tokens.with_items(|items| items.iter().filter_map(right).collect());
        let subject_only = || grant.nodes().is_empty().then(|| RequestedTokens::Many(Vec::new()));
        grant.pending.as_ref().map(|pending| pending.wanted.clone()).or_else(approved).or_else(subject_only)
    }
}
