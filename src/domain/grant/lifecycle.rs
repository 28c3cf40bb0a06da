//! EndReason a grant, and writing down the ends that time or a change above it has already brought.

use time::Duration;

use super::chain::GrantChain;
use super::model::{Grant, RecordedEnd, RequestOutcome, UndeliveredOutcome};
use crate::domain::Txn;
use crate::domain::audit::{self, detail};
use crate::domain::ids::GrantId;
use crate::domain::ledger::{self, Counters};
use crate::protocol::GrantState;
use crate::protocol::audit::{Detail, Event};

/// How soon a grant that is past retention, but kept for an unknown outcome in its tree, is looked at again.
const RECHECK_KEPT: Duration = Duration::days(1);

pub fn end(txn: &mut Txn, chain: &mut GrantChain, state: GrantState, actor: &str, reason: Option<&str>) {
    let has_descendants = ledger::task_stats(txn, &chain.grant().id).descendants > 0;
    let grant = chain.grant_mut();
    grant.end = Some(RecordedEnd { state, at: txn.now });
    grant.unreviewed_changes += u32::from(has_descendants);
    let detail = Detail { reason: reason.map(str::to_owned), ..detail(&state.to_string()) };
    audit::record(txn, &grant.id, Event::Revocation, actor, detail);
    chain.save(txn);
}

/// Drops a modification that the owner did not answer in time.
pub fn lapse_modification(txn: &mut Txn, chain: &mut GrantChain) {
    if chain.modification_lapsed() && chain.ending().is_none() {
        let grant = chain.grant_mut();
        grant.pending = None;
        grant.notice = Some(UndeliveredOutcome { news: RequestOutcome::Unanswered, told: false });
        audit::record(
            txn,
            &grant.id,
            Event::Decision,
            "server",
            Detail { revision: Some(grant.revision), ..detail("unanswered") },
        );
    }
}

/// What housekeeping has left to do for a grant.
pub enum CleanupAction {
    None,
    /// Review each of its children, then call [`children_swept`] with this count of changes.
    SweepChildren(u32),
    /// Delete its tree's audit log if it is a root, then call [`forget`].
    Forget,
}

/// Brings the stored grant up to date. It decides nothing: what it writes was already in force.
pub fn review(txn: &mut Txn, id: &GrantId) -> CleanupAction {
    let Some(mut chain) = GrantChain::load(txn, id) else {
        // An ancestor is past retention, so this grant ended long ago too.
        return if txn.get_for_update::<Grant>(id).is_some() { CleanupAction::Forget } else { CleanupAction::None };
    };
    if let Some(ending) = chain.ending().filter(|_| chain.grant().end.is_none()) {
        end(txn, &mut chain, ending.state, "server", Some(ending.reason));
    } else if chain.grant().end.is_none() && chain.modification_lapsed() {
        lapse_modification(txn, &mut chain);
        chain.save(txn);
    }
    let grant = chain.grant();
    if grant.unreviewed_changes > 0 {
        return CleanupAction::SweepChildren(grant.unreviewed_changes);
    }
    if grant.end.is_none() || txn.now < grant.due_at {
        return CleanupAction::None;
    }
    if ledger::task_stats(txn, id).unknown == 0 {
        return CleanupAction::Forget;
    }
    txn.put(id, Grant { due_at: txn.now + RECHECK_KEPT, ..grant.clone() });
    CleanupAction::None
}

pub fn children_swept(txn: &mut Txn, id: &GrantId, seen: u32) {
    if let Some(mut chain) = GrantChain::load(txn, id).filter(|chain| chain.grant().unreviewed_changes == seen) {
        chain.grant_mut().unreviewed_changes = 0;
        chain.save(txn);
    }
}

pub fn forget(txn: &mut Txn, id: &GrantId) {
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
