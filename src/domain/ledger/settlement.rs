//! How a reserved call ends: used, released, or unknown until somebody says which.

use std::collections::BTreeMap;
use std::sync::Arc;

use rust_decimal::Decimal;
use time::Duration;

use super::reservation::{Reservation, check_opaque_id};
use super::{Meter, repeats};
use crate::authority::{add_exactly, parse_decimal};
use crate::domain::audit::{self, Detail, Event, detail};
use crate::domain::{Cause, Error, Owner, OwnerRef, Txn, VerifiedResourceServer, ledger};
use crate::protocol::{Outcome, Reconcile, ReservationState, Settlement, SettlementState};

/// How soon an unknown outcome that is past retention is looked at again, to see whether it still has an owner.
const RECHECK_UNKNOWN: Duration = Duration::days(1);

type Totals = BTreeMap<String, Decimal>;

/// Loads a reservation that was allowed, under its task's lock.
fn load(txn: &mut Txn, id: &str) -> Option<Arc<Reservation>> {
    let grant = txn.get::<Reservation>(id)?.call.as_ref()?.grant.clone();
    txn.get_under_task_lock(id, &grant)
}

/// Settles reservations as their resource server says, and returns the state of each.
pub fn settle(
    txn: &mut Txn,
    caller: &VerifiedResourceServer,
    settlements: &[Settlement],
) -> Result<Vec<SettlementState>, Error> {
    caller.entry(&txn.directory())?;
    let actor = caller.actor();
    let states = txn.each(settlements, |txn, settlement| {
        let totals = parse_totals(settlement)?;
        let id = Reservation::id(&caller.id, &settlement.reservation);
        let id = txn.get::<Reservation>(&id).and_then(|reservation| reservation.resumes.clone()).unwrap_or(id);
        let Some(reservation) = load(txn, &id) else { return Ok(ReservationState::NotFound) };
        // Of a call that was sent twice, that one attempt did nothing says nothing of the other.
        let was_resent = reservation.call.as_ref().is_some_and(|call| call.resends.is_some());
        let outcome =
            if was_resent && settlement.outcome == Outcome::Released { Outcome::Unknown } else { settlement.outcome };
        conclude(txn, &id, reservation, outcome, &totals, &actor)
    });
    // One whose records are unreadable stays counted, and holds up none of the others.
    let answer = |(settlement, state): (&Settlement, Option<_>)| {
        Ok(SettlementState {
            reservation: settlement.reservation.clone(),
            state: state.unwrap_or(Ok(ReservationState::Unknown))?,
        })
    };
    settlements.iter().zip(states).map(answer).collect()
}

fn parse_totals(settlement: &Settlement) -> Result<Totals, Error> {
    if settlement.outcome != Outcome::Used && !settlement.totals.is_empty() {
        return Err(Error::invalid("`totals` goes only with the outcome `used`"));
    }
    let parse = |(key, text): (&String, &String)| match parse_decimal(text) {
        _ if !key.contains('.') => Err(Error::invalid(format!("`{key}` in `totals` must be `operation.argument`"))),
        Some(amount) if amount >= Decimal::ZERO => Ok((key.clone(), amount)),
        _ => Err(Error::invalid(format!("the total of `{key}` must be a decimal that is not negative"))),
    };
    settlement.totals.iter().map(parse).collect()
}

/// Settles a call of unknown outcome as its owner says.
pub fn reconcile(
    txn: &mut Txn,
    owner: &OwnerRef,
    reservation: &str,
    request: &Reconcile,
) -> Result<ReservationState, Error> {
    check_opaque_id("reservation", reservation)?;
    if request.outcome == Outcome::Unknown {
        return Err(Error::invalid("`outcome` must be `used` or `released`"));
    }
    request.resource_server.iter().try_for_each(|id| check_opaque_id("resource_server", id))?;
    let servers: Vec<String> = match &request.resource_server {
        Some(id) => vec![id.clone()],
        None => txn.directory().resource_servers.keys().cloned().collect(),
    };
    let account = txn.owner(owner).map(|owner| owner.account_id());
    let mut found: Vec<_> = (servers.iter().map(|server| Reservation::id(server, reservation)))
        .filter_map(|id| Some((load(txn, &id)?, id)))
        .filter(|(found, _)| found.call.as_ref().is_some_and(|call| Some(&call.owner) == account.as_ref()))
        .collect();
    let (reservation, id) = found.pop().ok_or_else(|| Error::new(Cause::NotFound, "you have no such reservation"))?;
    if !found.is_empty() {
        return Err(Error::invalid("two resource servers have this reservation id: name one in `resource_server`"));
    }
    match reservation.state_at(txn.now) {
        ReservationState::Unknown => conclude(txn, &id, reservation, request.outcome, &Totals::new(), &owner.actor()),
        state => Err(Error::conflict(format!("this call is {state}, and only an unknown one is reconciled"))),
    }
}

/// Cleans up a reservation that has fallen due. One that was never settled becomes unknown. An unknown one that
/// is past retention, and whose owner is disabled or removed, counts as used. A settled one is deleted.
pub fn sweep(txn: &mut Txn, id: &str) -> Result<(), Error> {
    let Some(reservation) = load(txn, id).or_else(|| txn.get_for_update(id)) else { return Ok(()) };
    if reservation.due_at.is_none_or(|due| txn.now < due) {
        return Ok(());
    }
    match (&reservation.call, reservation.state) {
        (Some(_), ReservationState::Reserved) => {
            _ = conclude(txn, id, reservation, Outcome::Unknown, &Totals::new(), "server")?
        }
        (Some(call), ReservationState::Unknown) => {
            let owner = txn.owner_named(Owner::name_in(&call.owner));
            let has_owner = owner.is_some_and(|owner| !owner.disabled && owner.account_id() == call.owner);
            let kept_until = call.at + txn.settings.retention;
            if has_owner || txn.now < kept_until {
                let due_at = Some(kept_until.max(txn.now + RECHECK_UNKNOWN));
                txn.put(id, Reservation { due_at, ..Reservation::clone(&reservation) });
            } else {
                conclude(txn, id, reservation, Outcome::Used, &Totals::new(), "server")?;
                txn.delete::<Reservation>(id);
            }
        }
        _ => txn.delete::<Reservation>(id),
    }
    Ok(())
}

/// Makes a reservation of unknown outcome run again, with nothing more charged.
pub(super) fn reopen(txn: &mut Txn, id: &str, actor: &str) -> Result<Reservation, Error> {
    let changed = || Error::new(Cause::Unavailable, "the earlier call has just been settled: try again");
    let overdue =
        load(txn, id).filter(|first| first.state_at(txn.now) == ReservationState::Unknown).ok_or_else(changed)?;
    conclude(txn, id, overdue, Outcome::Unknown, &Totals::new(), actor)?;
    let mut reservation = Arc::unwrap_or_clone(load(txn, id).ok_or_else(changed)?);
    let (call, deadline) = (reservation.call.as_mut().ok_or_else(changed)?, txn.now + txn.settings.reservation_timeout);
    call.resends = Some(call.resends.unwrap_or(0) + 1);
    ledger::update_task(txn, &call.grant, |task| {
        task.unknown = task.unknown.saturating_sub(1);
        task.count_unsettled(deadline, 1);
    });
    repeats::recount(txn, id, call, Some(ReservationState::Unknown), ReservationState::Reserved);
    (reservation.state, reservation.due_at) = (ReservationState::Reserved, Some(deadline));
    txn.put(id, reservation.clone());
    Ok(reservation)
}

/// Moves a reservation on to its outcome, credits what was not spent, and logs that.
fn conclude(
    txn: &mut Txn,
    id: &str,
    reservation: Arc<Reservation>,
    outcome: Outcome,
    totals: &Totals,
    actor: &str,
) -> Result<ReservationState, Error> {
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
        return Err(Error::invalid(description));
    }
    call.charge.credit(txn, |meter| add_exactly(meter.cost, -spent(meter)).unwrap_or_default());
    if let (Reserved, Some(deadline)) = (before, reservation.due_at) {
        ledger::update_task(txn, &call.grant, |task| task.count_unsettled(deadline, -1));
    }
    if state == Unknown || before == Unknown {
        let change = if state == Unknown { 1 } else { -1 };
        ledger::update_task(txn, &call.grant, |task| task.unknown = task.unknown.saturating_add_signed(change));
    }
    repeats::recount(txn, id, call, Some(before), state);

    let detail = Detail {
        reservation: Some(Reservation::chosen_id(id).to_owned()),
        operation: Some(call.operation.clone()),
        preview: (!totals.is_empty()).then(|| audit::AuditPreview::of(&serde_json::json!(totals)).preview),
        ..detail(&state.to_string())
    };
    audit::record(txn, &call.grant, Event::Settlement, actor, detail);
    let mut settled = Arc::unwrap_or_clone(reservation);
    settled.state = state;
    settled.due_at = Some(txn.now + txn.settings.retention);
    txn.put(id, settled);
    Ok(state)
}
