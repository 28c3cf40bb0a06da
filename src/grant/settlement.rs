//! How a reserved call ends: used, released, or unknown until somebody says which.

use std::collections::BTreeMap;
use std::sync::Arc;

use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use super::Txn;
use super::audit::{self, detail};
use super::directory::OwnerRef;
use super::ids::GrantId;
use super::introspection::Caller;
use super::ledger::{self, Meter};
use super::marks::mark_id;
use super::reservation::{Reservation, ReservedCall, check_opaque_id};
use super::txn::{Record, Table};
use crate::authority::{add_exactly, parse_decimal};
use crate::protocol::audit::{Detail, Event};
use crate::protocol::{ErrorCode, GnapError, Outcome, Reconcile, ReservationState, Settlement, SettlementState};

/// How many calls of one operation with the same arguments are unknown in a tree.
#[derive(Serialize, Deserialize)]
pub struct UnknownCall(u64);

impl Record for UnknownCall {
    const TABLE: Table = Table::Marks;
    const PREFIX: &'static str = "unknown/";
}

impl UnknownCall {
    pub fn id(grant: &GrantId, operation: &str, arguments_digest: &str) -> String {
        mark_id(grant.root(), arguments_digest, operation)
    }
}

type Totals = BTreeMap<String, Decimal>;

/// A reservation that was allowed, under its tree's lock.
fn load(txn: &mut Txn, id: &str) -> Option<Arc<Reservation>> {
    let grant = txn.peek::<Reservation>(id)?.call.as_ref()?.grant.clone();
    txn.get_in_tree(id, &grant)
}

pub fn settle(txn: &mut Txn, caller: &Caller, settlements: &[Settlement]) -> Result<Vec<SettlementState>, GnapError> {
    caller.entry(&txn.directory())?;
    let actor = caller.actor();
    let settle_one = |settlement: &Settlement| {
        let totals = parse_totals(settlement)?;
        let id = Reservation::id(&caller.id, &settlement.reservation);
        let state = match load(txn, &id) {
            Some(reservation) => conclude(txn, &id, reservation, settlement.outcome, &totals, &actor)?,
            None => ReservationState::NotFound,
        };
        Ok(SettlementState { reservation: settlement.reservation.clone(), state })
    };
    settlements.iter().map(settle_one).collect()
}

fn parse_totals(settlement: &Settlement) -> Result<Totals, GnapError> {
    if settlement.outcome != Outcome::Used && !settlement.totals.is_empty() {
        return Err(GnapError::invalid_request("`totals` goes only with the outcome `used`"));
    }
    let parse = |(key, text): (&String, &String)| match parse_decimal(text) {
        _ if !key.contains('.') => {
            Err(GnapError::invalid_request(format!("`{key}` in `totals` must be `operation.argument`")))
        }
        Some(amount) if amount >= Decimal::ZERO => Ok((key.clone(), amount)),
        _ => Err(GnapError::invalid_request(format!("the total of `{key}` must be a decimal that is not negative"))),
    };
    settlement.totals.iter().map(parse).collect()
}

/// The owner's word on an unknown outcome.
pub fn reconcile(
    txn: &mut Txn,
    owner: &OwnerRef,
    reservation: &str,
    request: &Reconcile,
) -> Result<ReservationState, GnapError> {
    check_opaque_id("reservation", reservation)?;
    if request.outcome == Outcome::Unknown {
        return Err(GnapError::invalid_request("`outcome` must be `used` or `released`"));
    }
    request.resource_server.iter().try_for_each(|id| check_opaque_id("resource_server", id))?;
    let servers: Vec<String> = match &request.resource_server {
        Some(id) => vec![id.clone()],
        None => txn.directory().resource_servers.keys().cloned().collect(),
    };
    let column = owner.column();
    let mut found: Vec<_> = (servers.iter().map(|server| Reservation::id(server, reservation)))
        .filter_map(|id| Some((load(txn, &id)?, id)))
        .filter(|(found, _)| found.call.as_ref().is_some_and(|call| call.owner == column))
        .collect();
    let (reservation, id) =
        found.pop().ok_or_else(|| GnapError::new(ErrorCode::NotFound, "you have no such reservation"))?;
    if !found.is_empty() {
        return Err(GnapError::invalid_request(
            "two resource servers have this reservation id: name one in `resource_server`",
        ));
    }
    match reservation.state_at(txn.now) {
        ReservationState::Unknown => {
            conclude(txn, &id, reservation, request.outcome, &Totals::new(), &format!("owner:{}", owner.name))
        }
        state => Err(GnapError::new(
            ErrorCode::Conflict,
            format!("this call is {state}, and only an unknown one is reconciled"),
        )),
    }
}

/// Housekeeping for a reservation that has fallen due: unknown if it was never settled, and otherwise forgotten.
pub fn review(txn: &mut Txn, id: &str) -> Result<(), GnapError> {
    let Some(reservation) = load(txn, id).or_else(|| txn.get(id)) else { return Ok(()) };
    if reservation.due_at.is_none_or(|due| txn.now < due) {
        return Ok(());
    }
    if reservation.state == ReservationState::Reserved {
        conclude(txn, id, reservation, Outcome::Unknown, &Totals::new(), "server")?;
    } else {
        txn.delete::<Reservation>(id);
    }
    Ok(())
}

fn conclude(
    txn: &mut Txn,
    id: &str,
    reservation: Arc<Reservation>,
    outcome: Outcome,
    totals: &Totals,
    actor: &str,
) -> Result<ReservationState, GnapError> {
    use ReservationState::{Released, Reserved, Unknown, Used};
    let (Some(call), before) = (&reservation.call, reservation.state) else { return Ok(reservation.state) };
    let state = match (before, outcome) {
        (Reserved | Unknown, Outcome::Used) => Used,
        (Reserved | Unknown, Outcome::Released) => Released,
        (Reserved, Outcome::Unknown) => Unknown,
        _ => return Ok(before),
    };
    let spent = |meter: &Meter| match state {
        Released => Decimal::ZERO,
        _ => totals.get(&meter.key).filter(|_| meter.is_amount).copied().unwrap_or(meter.cost),
    };
    if let Some(meter) = call.charge.meters.iter().find(|meter| spent(meter) > meter.cost) {
        let description = format!("the total of `{}` may be at most the {} that was reserved", meter.key, meter.cost);
        return Err(GnapError::invalid_request(description));
    }
    call.charge.credit(txn, |meter| add_exactly(meter.cost, -spent(meter)).unwrap_or_default());
    if let (Reserved, Some(deadline)) = (before, reservation.due_at) {
        ledger::update_tree(txn, &call.grant, |tree| tree.count_unsettled(deadline, -1));
    }
    if state == Unknown || before == Unknown {
        count_unknown(txn, call, if state == Unknown { 1 } else { -1 });
    }

    let detail = Detail {
        reservation: id.split_once('/').map(|(_, chosen)| chosen.to_owned()),
        operation: Some(call.operation.clone()),
        preview: (!totals.is_empty()).then(|| audit::Excerpt::of(&serde_json::json!(totals)).preview),
        ..detail(&state.to_string())
    };
    audit::record(txn, &call.grant, Event::Settlement, actor, detail);
    let mut settled = Arc::unwrap_or_clone(reservation);
    settled.state = state;
    settled.due_at = (state != Unknown).then(|| txn.now + txn.settings.retention);
    txn.put(id, settled);
    Ok(state)
}

fn count_unknown(txn: &mut Txn, call: &ReservedCall, change: i64) {
    ledger::update_tree(txn, &call.grant, |tree| tree.unknown = tree.unknown.saturating_add_signed(change));
    let id = UnknownCall::id(&call.grant, &call.operation, &call.arguments_digest);
    match txn.get_in_tree::<UnknownCall>(&id, &call.grant).map_or(0, |alike| alike.0).saturating_add_signed(change) {
        0 => txn.delete::<UnknownCall>(&id),
        count => txn.put(&id, UnknownCall(count)),
    }
}
