//! Continuing a grant: polls, `interact_ref`, modification and cancellation (RFC 9635 §5).

use time::Duration;

use super::chain::Line;
use super::decision;
use super::lifecycle;
use super::model::{Grant, LastCall, News, Notice, Wanted};
use super::outcome::{Answer, answer, continuation_member, hand_out_continuation};
use super::request::consider;
use crate::domain::Txn;
use crate::domain::audit::{self, detail};
use crate::domain::ids::{GrantId, Seed};
use crate::domain::interaction::Offered;
use crate::domain::interaction::identity::Inquiry;
use crate::domain::one_time::spend_proof;
use crate::domain::token;
use crate::domain::token::request::Wish;
use crate::domain::txn::Lock;
use crate::proof::{VerifiedKey, digest};
use crate::protocol::audit::{Detail, Event};
use crate::protocol::{ErrorCode, ErrorResponse, GnapError, GrantState, Secret};

/// A client that sleeps for exactly `wait` is not too fast because our clock runs a little behind its own.
const POLL_TOLERANCE: Duration = Duration::milliseconds(50);

pub struct Continued {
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
        wish: Option<Box<Wish>>,
        offered: Option<Option<Offered>>,
        inquiry: Box<Inquiry>,
    },
    Cancel,
}

pub fn invalid_continuation(why: &str) -> GnapError {
    GnapError::new(ErrorCode::InvalidContinuation, format!("the grant cannot be continued: {why}"))
}

/// Whether the token is the grant's current one (`None`), or that of its last call.
pub fn match_token<'a>(grant: &'a Grant, token: &str) -> Result<Option<&'a LastCall>, GnapError> {
    let presented = digest(token.as_bytes());
    match (&grant.continuation.digest, &grant.continuation.last_call) {
        (None, _) => Err(invalid_continuation("it is over")),
        (Some(current), _) if *current == presented => Ok(None),
        (_, Some(last)) if last.token_digest == presented => Ok(Some(last)),
        _ => Err(invalid_continuation("send the `continue.access_token` of the latest response")),
    }
}

/// Whether a poll now would bring nothing new, so that a long poll should be held.
pub fn has_nothing_to_tell(line: &Line) -> bool {
    line.grant().pending.is_some() && line.ending().is_none() && !line.modification_lapsed()
}

pub fn continue_grant(txn: &mut Txn, call: &Continued) -> Result<Answer, ErrorResponse> {
    spend_proof(txn, &call.proof, ErrorCode::InvalidClient)?;
    let mut line = Line::load(txn, &call.grant).ok_or_else(|| invalid_continuation("there is no such grant"))?;
    let repeated = match_token(line.grant(), call.token.expose())?.cloned();
    lifecycle::lapse_modification(txn, &mut line);
    match line.ending() {
        Some(ending) if ending.state == GrantState::Denied => return Ok(denied(txn, line)),
        Some(ending) => return Err(invalid_continuation(ending.reason).into()),
        None => {}
    }

    // The secrets in the answer come from the caller's token, so a call whose answer was lost gets the same ones.
    let salt = repeated.as_ref().map_or_else(|| txn.seed.text("salt"), |last| last.salt.clone());
    let mut turn = Turn { seed: Seed::from_secret(call.token.expose(), &salt), salt, repeated, call, line };
    if turn.repeated.is_none() {
        turn.line.grant_mut().notice.take_if(|notice| notice.told);
    }
    match &call.step {
        Step::Poll => turn.poll(txn),
        Step::Redeem { interact_ref } => turn.redeem(txn, interact_ref),
        Step::Modify { wish, offered, inquiry } => turn.modify(txn, wish.as_deref(), offered.as_ref(), inquiry),
        Step::Cancel => {
            let actor = turn.line.grant().client_actor();
            lifecycle::end(txn, &mut turn.line, GrantState::Cancelled, &actor, None);
            Ok(Answer::Response { response: Box::default(), receipt: None })
        }
    }
}

fn denied(txn: &mut Txn, line: Line) -> Answer {
    let error = line.grant().denial();
    last_word(txn, line, error)
}

/// An error without `continue`, after which the grant takes no more calls (RFC 9635 §5).
fn last_word(txn: &mut Txn, mut line: Line, error: GnapError) -> Answer {
    line.grant_mut().continuation.digest = None;
    line.save(txn);
    Answer::Refusal(error.into())
}

/// One continuation call on a live grant.
struct Turn<'a> {
    call: &'a Continued,
    line: Line,
    /// The earlier call that used the same token.
    repeated: Option<LastCall>,
    salt: String,
    seed: Seed,
}

impl Turn<'_> {
    /// A refusal that changes nothing: the client goes on with the token that it sent (RFC 9635 §3.6).
    fn refusal(&self, txn: &Txn, error: GnapError) -> ErrorResponse {
        let token = self.call.token.expose().to_owned();
        ErrorResponse { error, continuation: Some(continuation_member(txn, self.line.grant(), token)) }
    }

    fn advance(&mut self, txn: &mut Txn) -> crate::protocol::Continue {
        let continuation = hand_out_continuation(txn, &mut self.line, &self.seed);
        self.line.grant_mut().continuation.last_call = Some(LastCall {
            token_digest: digest(self.call.token.expose().as_bytes()),
            content_digest: self.call.content_digest.clone(),
            salt: self.salt.clone(),
        });
        self.line.save(txn);
        continuation
    }

    /// RFC 9635 §5.2. `wait` binds only a poll that would bring no news.
    fn poll(self, txn: &mut Txn) -> Result<Answer, ErrorResponse> {
        let grant = self.line.grant();
        let has_news = grant.notice.is_some_and(|notice| !notice.told);
        if !has_news && txn.now + POLL_TOLERANCE < grant.continuation.poll_after {
            let description = format!("wait {} seconds between polls", txn.settings.poll_wait.whole_seconds());
            return Err(self.refusal(txn, GnapError::new(ErrorCode::TooFast, description)));
        }
        Ok(self.report(txn, false))
    }

    /// Tells the client how its grant stands.
    fn report(mut self, txn: &mut Txn, with_interaction: bool) -> Answer {
        let grant = self.line.grant_mut();
        let news = grant.notice.map(|notice| notice.news);
        grant.notice = news.map(|news| Notice { news, told: true });
        let error = match news {
            Some(News::Denied) => Some(grant.denial()),
            Some(News::Unanswered) => Some(GnapError::request_denied("the owner did not answer in time")),
            Some(News::Approved) | None => None,
        };
        if let Some(error) = error {
            return Answer::Refusal(ErrorResponse { error, continuation: Some(self.advance(txn)) });
        }
        let mut issued = None;
        if grant.pending.is_none() {
            let again = self.repeated.as_ref().and_then(|_| token::reissue(txn, &self.line, &self.seed));
            issued = again.or_else(|| token::issue(txn, &mut self.line, &self.seed));
        }
        let continuation = self.advance(txn);
        answer(txn, &self.line, continuation, issued, with_interaction.then_some(&self.seed))
    }

    /// RFC 9635 §5.1.
    fn redeem(mut self, txn: &mut Txn, interact_ref: &str) -> Result<Answer, ErrorResponse> {
        let Some(pending) = &self.line.grant().pending else {
            if self.repeated.is_some() {
                let description =
                    "this `interact_ref` was already used: if its answer was lost, poll with the same token";
                return Err(self.refusal(txn, GnapError::new(ErrorCode::TooManyAttempts, description)));
            }
            let reason = "an `interact_ref` was sent when none was due, so the grant is ended";
            lifecycle::end(txn, &mut self.line, GrantState::Revoked, "server", Some(reason));
            return Ok(last_word(txn, self.line, GnapError::new(ErrorCode::TooManyAttempts, reason)));
        };
        let presented = digest(interact_ref.as_bytes());
        let Some(decided) = pending.unredeemed.clone().filter(|decided| decided.interact_ref_digest == presented)
        else {
            let error =
                GnapError::new(ErrorCode::InvalidInteraction, "this `interact_ref` is not the one for this grant");
            return Err(self.refusal(txn, error));
        };
        decision::take_effect(txn, &mut self.line, decided.consent.as_ref())?;
        Ok(match self.line.grant().end {
            Some(_) => denied(txn, self.line),
            None => self.report(txn, false),
        })
    }

    /// RFC 9635 §5.3. The approved access, its tokens and its children stay live while a modification waits.
    fn modify(
        mut self,
        txn: &mut Txn,
        wish: Option<&Wish>,
        offered: Option<&Option<Offered>>,
        inquiry: &Inquiry,
    ) -> Result<Answer, ErrorResponse> {
        if self.repeated.as_ref().is_some_and(|last| last.content_digest == self.call.content_digest) {
            return Ok(self.report(txn, true));
        }
        let grant = self.line.grant();
        if grant.recorded_state() == GrantState::Denied {
            lifecycle::end(txn, &mut self.line, GrantState::Denied, "server", None);
            return Ok(denied(txn, self.line));
        }
        let earlier = grant.pending.as_ref().and_then(Offered::earlier);
        let offered = offered.map_or(earlier, Clone::clone);
        let wish = (wish.cloned().or_else(|| self.current_request().map(Wish::new)))
            .ok_or_else(|| GnapError::invalid_request("the modification needs an `access_token`"))?;

        txn.bill(Lock::tree(&self.call.grant)).map_err(|error| self.refusal(txn, error))?;
        let (before, mut line) = (txn.savepoint(), self.line.clone());
        match consider(txn, &mut line, &wish, offered.as_ref(), inquiry, &self.seed) {
            Ok(issued) => {
                line.grant_mut().unreviewed_changes += u32::from(issued.is_some());
                self.line = line;
                let continuation = self.advance(txn);
                Ok(answer(txn, &self.line, continuation, issued, Some(&self.seed)))
            }
            Err(error) if error.code == ErrorCode::RequestDenied => {
                txn.roll_back(before);
                let grant = self.line.grant();
                let detail = Detail { reason: Some(error.description.clone()), ..detail("request_denied") };
                audit::record(txn, &grant.id, Event::Denial, &grant.client_actor(), detail);
                Ok(Answer::Refusal(self.refusal(txn, error)))
            }
            Err(error) => Err(self.refusal(txn, error)),
        }
    }

    fn current_request(&self) -> Option<Wanted> {
        let grant = self.line.grant();
        let right = |number: &u32| Some(grant.nodes().get(grant.position_of(*number)?)?.right.clone());
        let approved = || grant.approval.as_ref()?.tokens.with_items(|items| items.iter().filter_map(right).collect());
        let subject_only = || grant.nodes().is_empty().then(|| Wanted::Many(Vec::new()));
        grant.pending.as_ref().map(|pending| pending.wanted.clone()).or_else(approved).or_else(subject_only)
    }
}
