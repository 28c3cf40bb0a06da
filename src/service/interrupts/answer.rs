//! What the answer to each kind of interrupt does.

use aws_lc_rs::hmac;
use serde_json::{Number, Value};

use super::commands::{AnswerEffect, ConsentRecord, InterruptReply, NoEffect, Render, ResumeInput};
use super::thread::{ThreadTxn, find};
use crate::authority::Right;
use crate::domain::audit::{self, Detail, Event, detail};
use crate::domain::interaction::identity::unknown_user;
use crate::domain::interrupt::consent::{Choice, ConsentRef, ConsentVerdict};
use crate::domain::interrupt::{Answered, Rating, is_finished_task, issuing_rule, record_id};
use crate::domain::ledger::{self, settlement};
use crate::domain::{Cause, Error, HeldApproval, Interrupt, MasterSecret, Question, ShownRequest};
use crate::proof::hex;
use crate::protocol::{Decision, GrantState, Reconcile, RuleChange, Verdict};
use crate::service::{owner, rules};

const CONSENTS_KEPT: usize = 64;

/// The answers of one run, with the events that they have caused so far.
pub struct Answering<'a, 't> {
    pub on: ThreadTxn<'a, 't>,
    pub render: Render,
    pub events: Vec<Value>,
}

impl Answering<'_, '_> {
    fn emit(&mut self, effect: AnswerEffect) {
        self.events.push((self.render)(effect, self.on.txn.settings, self.on.txn.now));
    }

    /// Applies an answer, or repeats what it did before. Returns its question, unless there is no such interrupt.
    pub fn answer(&mut self, input: &ResumeInput) -> Result<Option<Question>, Error> {
        let (id, resolution) = (&input.interrupt, input.resolution.as_ref());
        let Some(interrupt) = find(self.on.txn, self.on.owner, self.on.grant, id)? else {
            self.emit(AnswerEffect::Nothing { interrupt: id, why: NoEffect::UnknownInterrupt });
            return Ok(None);
        };
        let (payload_digest, first_event) = (resolution.map(|it| it.digest.clone()), self.events.len());
        let was_open = self.on.thread.open.contains(id);
        self.on.thread.open.retain(|open| open != id);
        let stale = |why| Err(Error::conflict(format!("this interrupt {why}: cancel it, and run again")));
        match (&interrupt.answered, resolution) {
            (Some(earlier), _) if earlier.payload_digest == payload_digest => {
                self.events.extend(earlier.events.clone())
            }
            // A client cannot go on until it has covered each interrupt, so a cancel never fails.
            (Some(_), None) => self.emit(AnswerEffect::Nothing { interrupt: id, why: NoEffect::AlreadyAnswered }),
            (Some(_), Some(_)) => return stale("already has another answer"),
            (None, None) => self.abandon(&interrupt),
            (None, Some(_)) if self.on.txn.now >= interrupt.expires_at => return stale("has expired"),
            (None, Some(_)) if !was_open => return stale("was overtaken"),
            (None, Some(resolution)) => self.resolve(&interrupt, resolution.reply.as_ref().map_err(Error::clone)?)?,
        }
        if interrupt.answered.is_none() {
            let answered = Some(Answered { payload_digest, events: self.events[first_event..].to_vec() });
            self.on.txn.put(id, Interrupt { answered, ..Interrupt::clone(&interrupt) });
        }
        Ok(Some(interrupt.question.clone()))
    }

    /// Notes that an interrupt was cancelled, which decides nothing (B-3).
    fn abandon(&mut self, interrupt: &Interrupt) {
        self.emit(AnswerEffect::Nothing { interrupt: &interrupt.id, why: NoEffect::Abandoned });
        if let Some(request) = interrupt.question.request().filter(|request| self.requested(request).is_ok()) {
            let reason = Some(format!("revision {} stays pending", request.revision));
            let entry = Detail { reason, ..detail("abandoned") };
            audit::record(self.on.txn, self.on.grant, Event::Decision, &self.on.owner.actor(), entry);
        }
    }

    fn resolve(&mut self, interrupt: &Interrupt, reply: &InterruptReply) -> Result<(), Error> {
        match (&interrupt.question, reply) {
            (Question::Consent(request), InterruptReply::Consent(reply)) => {
                let choice = request.choice(&self.requested(request)?, reply, &interrupt.id)?;
                let before = self.on.txn.savepoint();
                match self.decide(request, &choice, None) {
                    Err(Error { cause: Cause::ChallengeRequired, description: prompt }) => {
                        self.on.txn.roll_back(before);
                        let (request, challenge_hash) = (request.clone(), self.keyed_digest(&prompt)?);
                        let held = HeldApproval { request, choice, prompt, challenge_hash };
                        self.on.pose(Question::Challenge(Box::new(held)));
                    }
                    decided => decided?,
                }
            }
            (Question::Challenge(held), InterruptReply::Challenge(response)) => {
                let response_hash = &self.keyed_digest(response.as_deref().unwrap_or_default())?;
                // A wrong answer fails the decision below, and this event goes with the transaction.
                self.emit(AnswerEffect::ChallengeAnswered {
                    interrupt,
                    held,
                    response_hash,
                    passed: response.is_some(),
                });
                if response.is_some() {
                    self.decide(&held.request, &held.choice, response.clone())?;
                }
            }
            (Question::Rating {}, InterruptReply::Rating(valence)) => self.rate(valence, Some(&interrupt.id))?,
            (Question::Suspension { rule }, &InterruptReply::Suspension(suspended)) => {
                if suspended {
                    // A later rule of the same name is another rule.
                    let gone = || Error::conflict("the rule is gone: cancel this interrupt");
                    self.on.chain()?.rule().ok_or_else(gone)?;
                    rules::change(self.on.txn, self.on.owner, rule, &RuleChange::suspended(true))?;
                }
                self.emit(AnswerEffect::SuspensionDecided { rule, suspended });
            }
            (Question::UnknownOutcome(call), &InterruptReply::UnknownOutcome(outcome)) => {
                if let Some(outcome) = outcome {
                    let reconcile = Reconcile { outcome, resource_server: Some(call.resource_server.clone()) };
                    settlement::reconcile(self.on.txn, self.on.owner, &call.reservation, &reconcile)?;
                }
                self.emit(AnswerEffect::OutcomeGiven { call, outcome });
            }
            _ => return Err(Error::invalid("the payload answers another kind of interrupt")),
        }
        Ok(())
    }

    /// Returns the rights that were shown, if that revision of the request still waits.
    fn requested(&mut self, request: &ShownRequest) -> Result<Vec<Right>, Error> {
        let chain = self.on.chain()?;
        let why = match (chain.state(), chain.grant().undecided()) {
            (GrantState::Pending, Some(pending)) if chain.grant().revision == request.revision => {
                return Ok(pending.tokens.items().cloned().collect());
            }
            (GrantState::Pending, _) => "the request has changed: cancel this interrupt, and run again".to_owned(),
            (state, _) => format!("the grant is {state}, and nothing waits: cancel this interrupt"),
        };
        Err(Error::conflict(why))
    }

    /// Decides the request, and adds a consent record to the thread.
    fn decide(&mut self, request: &ShownRequest, choice: &Choice, response: Option<String>) -> Result<(), Error> {
        let granted = choice.verdict != ConsentVerdict::Rejected;
        let decision = Decision {
            access: choice.access.clone(),
            delegation: choice.delegation,
            challenge_response: response,
            ..Decision::new(if granted { Verdict::Approve } else { Verdict::Deny }, request.revision)
        };
        // The approval became a denial, which a consent record would misstate. The error takes it back.
        if owner::apply_decision(self.on.txn, self.on.owner, self.on.grant, &decision, None)?.overruled {
            return Err(unknown_user("the client expects somebody else to answer, so you can only refuse"));
        }
        let (chain, id) = (self.on.chain()?, &record_id(self.on.txn.now, &choice.interrupt));
        let (grant, owner) = (chain.grant(), &self.on.owner.name);
        let valid_until = (granted && grant.state.request().is_none()).then(|| grant.expires_at());
        let previous = self.on.thread.consents.last().map(|last| last.record_id.clone());
        let previous = previous.as_deref();
        self.emit(AnswerEffect::Decided(ConsentRecord { id, previous, owner, grant, request, choice, valid_until }));

        let (seq, consents) = (ledger::task_stats(self.on.txn, self.on.grant).entries, &mut self.on.thread.consents);
        consents.push(ConsentRef { record_id: id.clone(), seq, granted });
        consents.drain(..consents.len().saturating_sub(CONSENTS_KEPT));
        Ok(())
    }

    /// Returns an HMAC of `text` under a key of this thread, which only the server can derive.
    fn keyed_digest(&mut self, text: &str) -> Result<String, Error> {
        let secret = MasterSecret::load(self.on.txn)?.of("challenge", self.on.grant, "");
        let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), text.as_bytes());
        Ok(format!("hmac-sha256:{}", hex(tag.as_ref())))
    }

    /// Rates the task, in answer to `interrupt` or unprompted. The same rating again offers no second suspension.
    pub fn rate(&mut self, valence: &Option<Number>, interrupt: Option<&str>) -> Result<(), Error> {
        let (chain, value) = (self.on.chain()?, valence.as_ref().and_then(Number::as_f64));
        if !is_finished_task(&chain) {
            let description = "only a task that was approved and has ended can be rated, on its root's thread";
            return Err(Error::conflict(description));
        }
        match self.on.thread.rating.as_ref().and_then(|earlier| earlier.valence.as_ref()) {
            Some(earlier) if earlier.as_f64() == value => {}
            Some(earlier) => return Err(Error::conflict(format!("the task is already rated {earlier}"))),
            None => {
                self.on.thread.rating = Some(Rating { valence: valence.clone(), at: self.on.txn.now });
                if let Some(rule) = issuing_rule(&chain).filter(|_| value.is_some_and(|value| value < 0.0)) {
                    self.on.pose(Question::Suspension { rule: rule.to_owned() });
                }
            }
        }
        if let Some(Rating { valence: Some(valence), at }) = self.on.thread.rating.clone() {
            self.emit(AnswerEffect::Rated { task: self.on.grant, valence: &valence, at });
        } else if let Some(interrupt) = interrupt {
            self.emit(AnswerEffect::Nothing { interrupt, why: NoEffect::NotRated });
        }
        Ok(())
    }
}
