//! A call that the authorization server allowed, until it is settled.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;

use super::ending::Ending;
use super::settler::{PendingSettlement, Settler};
use crate::authority::{Call, parse_decimal};
use crate::net::load::ParsePermit;
use crate::proof::digest;
use crate::protocol::{ActiveToken, Effect, Outcome, Reserve, Settlement};

/// Proof that this very call was allowed and charged. Only [`super::Guard::reserve`] makes one.
///
/// Clones share one reservation, and the first settlement stands. Dropped unsettled, its outcome is unknown.
#[derive(Clone, derive_more::Debug)]
#[debug("ReservedCall({}, {})", _0.call.operation, _0.reservation)]
pub struct ReservedCall(Arc<Reserved>);

struct Reserved {
    call: Call,
    /// The memory that the call's arguments are counted against.
    permit: ParsePermit,
    token: Arc<ActiveToken>,
    reservation: String,
    idempotency_key: Option<String>,
    effect: Effect,
    allowed: Allowed,
    /// Each `operation.argument` that a ceiling on an amount may have charged.
    amounts: Vec<String>,
    settlement: Mutex<Option<SettlementGuard>>,
}

/// What the server said as it allowed a call.
pub(super) struct Allowed {
    pub amount_reserved: bool,
    pub resumes: Option<String>,
}

/// A reserved call's arguments, which count against the guard's memory until they are dropped.
#[derive(Default)]
pub(crate) struct Arguments {
    #[cfg_attr(not(feature = "gateway"), expect(dead_code))]
    pub values: serde_json::Map<String, Value>,
    _permit: ParsePermit,
}

fn is_amount(value: &Value) -> bool {
    let value = value.get("value").unwrap_or(value);
    value.is_number() || value.as_str().and_then(parse_decimal).is_some()
}

impl ReservedCall {
    pub(super) fn new(
        settlement: SettlementGuard,
        allowed: Allowed,
        request: Reserve,
        token: Arc<ActiveToken>,
        permit: ParsePermit,
    ) -> Self {
        let Reserve { reservation, idempotency_key, operation, arguments, effect, .. } = request;
        let charged = arguments.iter().filter(|(_, value)| allowed.amount_reserved && is_amount(value));
        let amounts = charged.map(|(name, _)| format!("{operation}.{name}")).collect();
        let (call, effect) = (Call { operation, arguments }, effect.unwrap_or(Effect::Write));
        let settlement = Mutex::new(Some(settlement));
        Self(Arc::new(Reserved {
            call,
            permit,
            token,
            reservation,
            idempotency_key,
            effect,
            allowed,
            amounts,
            settlement,
        }))
    }

    /// Moves the arguments out of [`Self::call`], so that they need not outlast the request that is made of them.
    /// Moves the arguments out. `None` if this has a clone.
    pub(crate) fn take_arguments(&mut self) -> Option<Arguments> {
        let Reserved { call, permit, .. } = Arc::get_mut(&mut self.0)?;
        Some(Arguments { values: std::mem::take(&mut call.arguments), _permit: std::mem::take(permit) })
    }

    /// The call that was checked. Act on this, and never parse the request a second time.
    pub fn call(&self) -> &Call {
        &self.0.call
    }

    /// The owner on whose behalf the call is made, by the authorization server's word.
    pub fn owner(&self) -> &str {
        &self.0.token.sub
    }

    pub fn root_grant(&self) -> &str {
        &self.0.token.root_grant
    }

    /// The id under which the audit log and reconciliation know the call.
    pub fn reservation(&self) -> &str {
        &self.0.reservation
    }

    /// Whether the call counts against a ceiling on an amount.
    pub fn amount_reserved(&self) -> bool {
        self.0.allowed.amount_reserved
    }

    /// The earlier reservation, of unknown outcome, that this call sends again.
    pub fn resumes(&self) -> Option<&str> {
        self.0.allowed.resumes.as_deref()
    }

    /// A key to pass on, or to tell a repeat by.
    ///
    /// Every attempt of an idempotent write has the same one, whichever task makes it. Any other call has one only
    /// with a signed `Idempotency-Key`. That includes the root grant, so that one task cannot reach the stored answer to
    /// another's call.
    pub fn idempotency_key(&self) -> Option<String> {
        let parts = match self.0.effect {
            Effect::IdempotentWrite => ["reservation", self.resumes().unwrap_or(self.reservation())],
            Effect::Read | Effect::Write => [self.root_grant(), self.0.idempotency_key.as_deref()?],
        };
        Some(digest(parts.join("\n").as_bytes()))
    }

    /// Reports how the call came out. A read that was `Used` is queued for the next batch. Anything else decides
    /// whether the caller's next call is allowed, so this waits for the server to have it, for five seconds at most.
    /// What cannot be sent is retried.
    pub async fn settle(&self, outcome: Outcome) {
        self.finish(outcome, BTreeMap::new()).await;
    }

    pub(crate) fn effect(&self) -> Effect {
        self.0.effect
    }

    /// How the call stands after an attempt. Short of success, a resend does not tell what the first attempt did.
    pub(crate) fn standing_after(&self, attempt: Ending) -> Ending {
        if self.resumes().is_some() && attempt != Ending::Succeeded { Ending::Unknown } else { attempt }
    }

    /// Settles the call by how this attempt ended.
    pub(super) async fn conclude(&self, attempt: Ending) {
        let (ending, operation) = (self.standing_after(attempt), &self.0.call.operation);
        let reservation = self.resumes().unwrap_or(self.reservation());
        match ending.outcome() {
            Outcome::Unknown => tracing::warn!(operation, reservation, "the outcome is unknown until it is reconciled"),
            outcome => tracing::debug!(operation, reservation, ?outcome, "called"),
        }
        let unspent = self.0.amounts.iter().filter(|_| ending == Ending::Declined);
        self.finish(ending.outcome(), unspent.map(|key| (key.clone(), "0".to_owned())).collect()).await;
    }

    /// Reports a call as used for less than was reserved: decimal amounts, by `operation.argument`.
    pub async fn settle_for(&self, totals: BTreeMap<String, String>) {
        self.finish(Outcome::Used, totals).await;
    }

    async fn finish(&self, outcome: Outcome, totals: BTreeMap<String, String>) {
        let settlement = self.0.settlement.lock().take();
        if let Some(settlement) = settlement {
            settlement.settle(outcome, totals, self.0.effect).await;
        }
    }
}

/// The duty to settle one reservation. However it is dropped, the settlement that is true at that moment is sent.
pub(super) struct SettlementGuard {
    settler: Settler,
    /// `None` once there is nothing left to report.
    pending: Option<PendingSettlement>,
}

impl SettlementGuard {
    /// A guard for a reservation that is about to be requested. Nothing has run, so it would be released.
    pub(super) fn unanswered(settler: &Settler) -> Self {
        let reservation = crate::random::reservation_id();
        let settlement = Settlement { reservation, outcome: Outcome::Released, totals: BTreeMap::new() };
        Self { settler: settler.clone(), pending: Some(settler.pending(settlement)) }
    }

    pub(super) fn reservation(&self) -> &str {
        self.pending.as_ref().map_or("", |pending| &pending.settlement.reservation)
    }

    /// Notes that the call may run, so that its outcome is unknown unless it is settled.
    pub(super) fn allowed(mut self) -> Self {
        if let Some(pending) = &mut self.pending {
            pending.settlement.outcome = Outcome::Unknown;
            pending.unanswered_since = None;
        }
        self
    }

    pub(super) fn denied(mut self) {
        self.pending = None;
    }

    pub(super) async fn settle(mut self, outcome: Outcome, totals: BTreeMap<String, String>, effect: Effect) {
        let Some(mut pending) = self.pending.take() else { return };
        pending.settlement.outcome = outcome;
        pending.settlement.totals = totals;
        match (outcome, effect) {
            (Outcome::Used, Effect::Read) => self.settler.enqueue(pending),
            _ => self.settler.settle_now(pending).await,
        }
    }
}

impl Drop for SettlementGuard {
    fn drop(&mut self) {
        if let Some(pending) = self.pending.take() {
            self.settler.enqueue(pending);
        }
    }
}
