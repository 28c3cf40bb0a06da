//! A call that the authorization server allowed, until it is settled.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use http::StatusCode;
use parking_lot::Mutex;

use super::settler::{Open, Settler};
use crate::authority::Call;
use crate::protocol::{ActiveToken, Outcome, Settlement};

/// Proof that this very call was allowed and charged. Only [`super::Guard::reserve`] makes one.
///
/// Clones share one reservation, and the first settlement stands. Dropped unsettled, its outcome is unknown.
#[derive(Clone)]
pub struct ReservedCall(Arc<Reserved>);

struct Reserved {
    call: Call,
    token: Arc<ActiveToken>,
    reservation: String,
    idempotency_key: Option<String>,
    amount_reserved: bool,
    ticket: Mutex<Option<Ticket>>,
}

impl ReservedCall {
    pub(super) fn new(
        ticket: Ticket,
        call: Call,
        token: Arc<ActiveToken>,
        idempotency_key: Option<String>,
        amount_reserved: bool,
    ) -> Self {
        let reservation = ticket.reservation().to_owned();
        let ticket = Mutex::new(Some(ticket));
        Self(Arc::new(Reserved { call, token, reservation, idempotency_key, amount_reserved, ticket }))
    }

    /// What was checked. Act on this, and never parse the request a second time.
    pub fn call(&self) -> &Call {
        &self.0.call
    }

    /// On whose behalf the call is made, by the authorization server's word.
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
        self.0.amount_reserved
    }

    /// For a call with a signed `Idempotency-Key`: a key to pass on. It includes the root grant, so that one task
    /// cannot reach the stored answer to another's call.
    pub fn idempotency_key(&self) -> Option<String> {
        let key = self.0.idempotency_key.as_deref()?;
        Some(crate::proof::digest([self.root_grant(), key].join("\n").as_bytes()))
    }

    /// Reports how the call came out. `Used` is queued for the next batch. The others are sent before this returns,
    /// since they decide whether the caller's next try is allowed. What cannot be sent is retried.
    pub async fn settle(&self, outcome: Outcome) {
        self.finish(outcome, BTreeMap::new()).await;
    }

    /// Reports a call as used for less than was reserved: decimal amounts, by `operation.argument`.
    pub async fn settle_for(&self, totals: BTreeMap<String, String>) {
        self.finish(Outcome::Used, totals).await;
    }

    async fn finish(&self, outcome: Outcome, totals: BTreeMap<String, String>) {
        let ticket = self.0.ticket.lock().take();
        if let Some(ticket) = ticket {
            ticket.settle(outcome, totals).await;
        }
    }
}

impl fmt::Debug for ReservedCall {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "ReservedCall({}, {})", self.0.call.operation, self.0.reservation)
    }
}

/// What an HTTP status says of a call's effect.
pub fn outcome_of(status: StatusCode) -> Outcome {
    match status.as_u16() {
        200..300 => Outcome::Used,
        // A time-out, a conflict and a closed connection may each follow a change.
        408 | 409 | 499 => Outcome::Unknown,
        400..500 => Outcome::Released,
        _ => Outcome::Unknown,
    }
}

/// The duty to settle one reservation. However it is dropped, the settlement that is true at that moment is sent.
pub(super) struct Ticket {
    settler: Settler,
    /// `None` once there is nothing left to report.
    open: Option<Open>,
}

impl Ticket {
    /// For a reservation that is about to be requested. Nothing has run, so it would be released.
    pub(super) fn unanswered(settler: &Settler) -> Self {
        let settlement = Settlement {
            reservation: crate::random::reservation_id(),
            outcome: Outcome::Released,
            totals: BTreeMap::new(),
        };
        Self { settler: settler.clone(), open: Some(settler.open(settlement)) }
    }

    pub(super) fn reservation(&self) -> &str {
        self.open.as_ref().map_or("", |open| &open.settlement.reservation)
    }

    /// From here on the call may run.
    pub(super) fn allowed(mut self) -> Self {
        if let Some(open) = &mut self.open {
            open.settlement.outcome = Outcome::Unknown;
            open.unanswered_since = None;
        }
        self
    }

    pub(super) fn denied(mut self) {
        self.open = None;
    }

    pub(super) async fn settle(mut self, outcome: Outcome, totals: BTreeMap<String, String>) {
        let Some(open) = &mut self.open else { return };
        open.settlement.outcome = outcome;
        open.settlement.totals = totals;
        if outcome != Outcome::Used && self.settler.send(std::slice::from_ref(&open.settlement)).await.is_ok() {
            self.open = None;
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if let Some(open) = self.open.take() {
            self.settler.enqueue(open);
        }
    }
}
