//! Continuing a grant: polls, `interact_ref`, modification and cancellation (RFC 9635 §5).

use time::Duration;

use super::chain::GrantChain;
use super::model::{Grant, LastCall};
use super::outcome::{Committed, GrantError, GrantOutcome, NextCall, next_call};
use super::revision::{Revision, apply_revision};
use super::state::RequestOutcome;
use super::{decision, ending};
use crate::domain::audit::{self, Detail, Event, detail};
use crate::domain::interaction::identity::{self, IdentityRequest};
use crate::domain::one_time::consume_proof;
use crate::domain::token::issue::{issue, reissue};
use crate::domain::{Cause, Error, GrantId, InteractionOptions, Lock, RequestedAccess, RequestedTokens, Seed, Txn};
use crate::proof::{VerifiedKey, digest};
use crate::protocol::{GrantState, Secret};

/// How early a poll may come, since our clock may run a little behind that of a client which sleeps exactly `wait`.
const POLL_TOLERANCE: Duration = Duration::milliseconds(50);

/// A call to a grant's continuation URI, whose proof was checked.
pub struct ContinueRequest {
    pub grant: GrantId,
    pub proof: VerifiedKey,
    pub token: Secret,
    /// The digest of the call's content, which tells a retry from another call.
    pub content_digest: String,
}

/// What the call is for.
pub enum Step {
    Poll,
    Redeem { interact_ref: String },
    Modify(Box<Modification>),
}

/// A change to a grant. A member that is `None` stays as it was (RFC 9635 §5.3).
pub struct Modification {
    pub access: Option<RequestedAccess>,
    pub interaction: Option<Option<InteractionOptions>>,
    pub identity: IdentityRequest,
}

pub fn invalid_continuation(why: &str) -> Error {
    Error::new(Cause::NotContinuable, format!("the grant cannot be continued: {why}"))
}

/// Checks a continuation token. Returns the last call if the token is that call's, and not the current one.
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
    chain.grant().state.request().is_some() && chain.end_reason().is_none() && !chain.modification_lapsed()
}

/// Polls, redeems an `interact_ref`, or modifies the grant.
pub fn continue_grant(txn: &mut Txn, call: &ContinueRequest, step: &Step) -> Result<Committed, GrantError> {
    let (mut chain, repeated) = load(txn, call)?;
    if chain.end_reason().is_some() {
        return Ok(Err(denied(txn, chain).into()));
    }
    if repeated.is_none() {
        chain.grant_mut().state.acknowledge_outcome();
    }
    // The secrets in the answer come from the caller's token, so a call whose answer was lost gets the same ones.
    let salt = repeated.as_ref().map_or_else(|| txn.seed.text("salt"), |last| last.salt.clone());
    let handler = ContinueHandler { seed: Seed::from_secret(call.token.expose(), &salt), salt, repeated, call, chain };
    match step {
        Step::Poll => handler.poll(txn),
        Step::Redeem { interact_ref } => handler.redeem(txn, interact_ref),
        Step::Modify(modification) => handler.modify(txn, modification),
    }
}

/// Cancels the grant (RFC 9635 §5.4). The inner error is that of a grant which was denied first.
pub fn cancel(txn: &mut Txn, call: &ContinueRequest) -> Result<Result<(), Error>, Error> {
    let (mut chain, _) = load(txn, call)?;
    if chain.end_reason().is_some() {
        return Ok(Err(denied(txn, chain)));
    }
    let actor = chain.grant().client_actor();
    ending::end(txn, &mut chain, GrantState::Cancelled, &actor, None);
    Ok(Ok(()))
}

/// Checks a call, and returns its grant, which is live or denied, and the earlier call that used the same token.
fn load(txn: &mut Txn, call: &ContinueRequest) -> Result<(GrantChain, Option<LastCall>), Error> {
    consume_proof(txn, &call.proof)?;
    let mut chain = GrantChain::load(txn, &call.grant).ok_or_else(|| invalid_continuation("there is no such grant"))?;
    let repeated = match_token(chain.grant(), call.token.expose())?.cloned();
    ending::lapse_modification(txn, &mut chain);
    match chain.end_reason().filter(|end| end.state != GrantState::Denied) {
        Some(end) => Err(invalid_continuation(end.reason)),
        None => Ok((chain, repeated)),
    }
}

fn denied(txn: &mut Txn, chain: GrantChain) -> Error {
    let error = identity::denial(chain.grant());
    final_error(txn, chain, error)
}

/// An error after which the grant takes no more calls (RFC 9635 §5).
fn final_error(txn: &mut Txn, mut chain: GrantChain, error: Error) -> Error {
    chain.grant_mut().continuation.digest = None;
    chain.save(txn);
    error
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
    /// An error that changes nothing: the client goes on with the token that it sent (RFC 9635 §3.6).
    fn retryable(&self, error: Error) -> GrantError {
        GrantError {
            error,
            next: Some(Box::new(NextCall { grant: self.call.grant.clone(), token: self.call.token.clone() })),
        }
    }

    /// Gives out the next continuation token, and stores the grant.
    fn advance(&mut self, txn: &mut Txn) -> NextCall {
        let next = next_call(txn, &mut self.chain, &self.seed);
        self.chain.grant_mut().continuation.last_call = Some(LastCall {
            token_digest: digest(self.call.token.expose().as_bytes()),
            content_digest: self.call.content_digest.clone(),
            salt: self.salt.clone(),
        });
        self.chain.save(txn);
        next
    }

    /// Answers a poll (RFC 9635 §5.2). `wait` binds only one that would bring no news.
    fn poll(self, txn: &mut Txn) -> Result<Committed, GrantError> {
        let grant = self.chain.grant();
        let has_news = grant.state.outcome().is_some_and(|outcome| !outcome.sent);
        if !has_news && txn.now + POLL_TOLERANCE < grant.continuation.poll_after {
            let description = format!("wait {} seconds between polls", txn.settings.poll_wait.whole_seconds());
            return Err(self.retryable(Error::new(Cause::TooFast, description)));
        }
        Ok(self.report(txn, false))
    }

    /// Tells the client how its grant stands.
    fn report(mut self, txn: &mut Txn, with_interaction: bool) -> Committed {
        let grant = self.chain.grant_mut();
        let error = match grant.state.send_outcome() {
            Some(RequestOutcome::Denied) => Some(identity::denial(grant)),
            Some(RequestOutcome::Unanswered) => Some(Error::denied("the owner did not answer in time")),
            Some(RequestOutcome::Approved) | None => None,
        };
        if let Some(error) = error {
            return Err(GrantError { error, next: Some(self.advance(txn).into()) });
        }
        let mut tokens = None;
        if grant.state.request().is_none() {
            let again = self.repeated.as_ref().and_then(|_| reissue(txn, &self.chain, &self.seed));
            tokens = again.or_else(|| issue(txn, &mut self.chain, &self.seed));
        }
        let next = self.advance(txn);
        Ok(GrantOutcome::new(txn, &self.chain, next, tokens, with_interaction.then_some(&self.seed)))
    }

    /// Lets the owner's decision take effect (RFC 9635 §5.1).
    fn redeem(mut self, txn: &mut Txn, interact_ref: &str) -> Result<Committed, GrantError> {
        let Some(request) = self.chain.grant().state.request() else {
            if self.repeated.is_some() {
                let description =
                    "this `interact_ref` was already used: if its answer was lost, poll with the same token";
                return Err(self.retryable(Error::new(Cause::RateLimited, description)));
            }
            let reason = "an `interact_ref` was sent when none was due, so the grant is ended";
            ending::end(txn, &mut self.chain, GrantState::Revoked, "server", Some(reason));
            return Ok(Err(final_error(txn, self.chain, Error::new(Cause::RateLimited, reason)).into()));
        };
        let presented = digest(interact_ref.as_bytes());
        let Some(decided) = request.decided.clone().filter(|decided| decided.interact_ref_digest == presented) else {
            let error = Error::new(Cause::Interaction, "this `interact_ref` is not the one for this grant");
            return Err(self.retryable(error));
        };
        decision::take_effect(txn, &mut self.chain, decided.consent.as_ref())?;
        Ok(match self.chain.grant().state.end() {
            Some(_) => Err(denied(txn, self.chain).into()),
            None => self.report(txn, false),
        })
    }

    /// Modifies the grant (RFC 9635 §5.3). The approved access, its tokens and its children stay live meanwhile.
    fn modify(mut self, txn: &mut Txn, change: &Modification) -> Result<Committed, GrantError> {
        if self.repeated.as_ref().is_some_and(|last| last.content_digest == self.call.content_digest) {
            return Ok(self.report(txn, true));
        }
        let grant = self.chain.grant();
        if grant.state.recorded() == GrantState::Denied {
            ending::end(txn, &mut self.chain, GrantState::Denied, "server", None);
            return Ok(Err(denied(txn, self.chain).into()));
        }
        let revision = Revision {
            access: (change.access.clone().or_else(|| self.current_request().map(RequestedAccess::new)))
                .ok_or_else(|| Error::invalid("the modification needs an `access_token`"))?,
            interaction: change
                .interaction
                .clone()
                .unwrap_or_else(|| InteractionOptions::earlier(grant.state.request()?)),
            identity: change.identity.clone(),
        };

        txn.charge_cpu(Lock::task(&self.call.grant)).map_err(|error| self.retryable(error))?;
        let (before, mut chain) = (txn.savepoint(), self.chain.clone());
        match apply_revision(txn, &mut chain, &revision, &self.seed) {
            Ok(tokens) => {
                chain.grant_mut().changes_since_sweep += u32::from(tokens.is_some());
                self.chain = chain;
                let next = self.advance(txn);
                Ok(Ok(GrantOutcome::new(txn, &self.chain, next, tokens, Some(&self.seed))))
            }
            Err(error) if error.cause == Cause::Denied => {
                txn.roll_back(before);
                let detail = Detail { reason: Some(error.description.clone()), ..detail("request_denied") };
                audit::record(txn, &grant.id, Event::Denial, &grant.client_actor(), detail);
                Ok(Err(self.retryable(error)))
            }
            Err(error) => Err(self.retryable(error)),
        }
    }

    /// The tokens that the grant asks for or, with no open request, was given.
    fn current_request(&self) -> Option<RequestedTokens> {
        let grant = self.chain.grant();
        let right = |number: &u32| Some(grant.nodes().get(grant.position_of(*number)?)?.right.clone());
        let approved = || grant.state.approval()?.specs.with_items(|items| items.iter().filter_map(right).collect());
        let subject_only = || grant.nodes().is_empty().then(|| RequestedTokens::Many(Vec::new()));
        grant.state.request().map(|pending| pending.tokens.clone()).or_else(approved).or_else(subject_only)
    }
}
