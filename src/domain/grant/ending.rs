//! Ending a grant, and writing down the ends that time or a change above it has already brought.

use time::Duration;

use super::state::RequestOutcome;
use crate::domain::audit::{self, Detail, Event, detail};
use crate::domain::ledger::{self, Counters};
use crate::domain::{Grant, GrantChain, GrantId, Txn};
use crate::protocol::GrantState;

/// How soon a grant that is past retention, but kept for an unknown outcome in its task, is looked at again.
const RECHECK_KEPT: Duration = Duration::days(1);

/// Ends a grant, and so all below it. One that has already ended stays as it is.
pub fn end(txn: &mut Txn, chain: &mut GrantChain, state: GrantState, actor: &str, reason: Option<&str>) {
    let grant = chain.grant_mut();
    if grant.state.finalize(state, txn.now).is_err() {
        return;
    }
    grant.changes_since_sweep += u32::from(ledger::task_stats(txn, &grant.id).descendants > 0);
    let detail = Detail { reason: reason.map(str::to_owned), ..detail(&state.to_string()) };
    audit::record(txn, &grant.id, Event::Revocation, actor, detail);
    chain.save(txn);
}

/// Drops a modification that the owner did not answer in time.
pub fn lapse_modification(txn: &mut Txn, chain: &mut GrantChain) {
    let has_lapsed = chain.modification_lapsed() && chain.end_reason().is_none();
    if has_lapsed && chain.grant_mut().state.drop_modification(RequestOutcome::Unanswered).is_ok() {
        let detail = Detail { revision: Some(chain.grant().revision), ..detail("unanswered") };
        audit::record(txn, &chain.grant().id, Event::Decision, "server", detail);
    }
}

/// What cleanup has left to do for a grant.
pub enum CleanupAction {
    None,
    /// Sweep each of its children, then call [`children_swept`] with this count of changes.
    SweepChildren(u32),
    /// Delete its task's audit log if it is a root, then call [`purge`].
    Purge,
}

/// Brings the stored grant up to date. It decides nothing: what it writes was already in force.
pub fn sweep(txn: &mut Txn, id: &GrantId) -> CleanupAction {
    let Some(mut chain) = GrantChain::load(txn, id) else {
        // An ancestor is past retention, so this grant ended long ago too.
        return if txn.get_for_update::<Grant>(id).is_some() { CleanupAction::Purge } else { CleanupAction::None };
    };
    if let Some(over) = chain.end_reason().filter(|_| chain.grant().state.end().is_none()) {
        end(txn, &mut chain, over.state, "server", Some(over.reason));
    } else if chain.grant().state.end().is_none() && chain.modification_lapsed() {
        lapse_modification(txn, &mut chain);
        chain.save(txn);
    }
    let grant = chain.grant();
    if grant.changes_since_sweep > 0 {
        return CleanupAction::SweepChildren(grant.changes_since_sweep);
    }
    if grant.state.end().is_none() || txn.now < grant.due_at {
        return CleanupAction::None;
    }
    if ledger::task_stats(txn, id).unknown == 0 {
        return CleanupAction::Purge;
    }
    txn.put(id, Grant { due_at: txn.now + RECHECK_KEPT, ..grant.clone() });
    CleanupAction::None
}

/// Notes that the children were swept after `seen` changes, unless more have come since.
pub fn children_swept(txn: &mut Txn, id: &GrantId, seen: u32) {
    if let Some(mut chain) = GrantChain::load(txn, id).filter(|chain| chain.grant().changes_since_sweep == seen) {
        chain.grant_mut().changes_since_sweep = 0;
        chain.save(txn);
    }
}

/// Deletes a grant and its counters.
pub fn purge(txn: &mut Txn, id: &GrantId) {
    if txn.get_for_update::<Grant>(id).is_some() {
        txn.delete::<Grant>(id);
        txn.delete::<Counters>(id);
    }
}

/// Clears what a grant tells of its owner, who was removed.
pub fn anonymize(txn: &mut Txn, id: &GrantId) {
    if let Some(grant) = txn.get_for_update::<Grant>(id).filter(|grant| grant.identity.is_some()) {
        txn.put(id, Grant { identity: None, ..Grant::clone(&grant) });
    }
}
