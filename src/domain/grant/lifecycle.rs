//! Ending a grant, and writing down the ends that time or a change above it has already brought.

use time::Duration;

use super::chain::Line;
use super::model::{End, Grant, News, Notice};
use crate::domain::Txn;
use crate::domain::audit::{self, detail};
use crate::domain::ids::GrantId;
use crate::domain::ledger::{self, Tally};
use crate::protocol::GrantState;
use crate::protocol::audit::{Detail, Event};

/// How soon a grant that is past retention, but kept for an unknown outcome in its tree, is looked at again.
const RECHECK_KEPT: Duration = Duration::days(1);

pub fn end(txn: &mut Txn, line: &mut Line, state: GrantState, actor: &str, reason: Option<&str>) {
    let has_descendants = ledger::tree_tally(txn, &line.grant().id).descendants > 0;
    let grant = line.grant_mut();
    grant.end = Some(End { state, at: txn.now });
    grant.unreviewed_changes += u32::from(has_descendants);
    let detail = Detail { reason: reason.map(str::to_owned), ..detail(&state.to_string()) };
    audit::record(txn, &grant.id, Event::Revocation, actor, detail);
    line.save(txn);
}

/// Drops a modification that the owner did not answer in time.
pub fn lapse_modification(txn: &mut Txn, line: &mut Line) {
    if line.modification_lapsed() && line.ending().is_none() {
        let grant = line.grant_mut();
        grant.pending = None;
        grant.notice = Some(Notice { news: News::Unanswered, told: false });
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
pub enum Chore {
    None,
    /// Review each of its children, then call [`children_reviewed`] with this count of changes.
    ReviewChildren(u32),
    /// Delete its tree's audit log if it is a root, then call [`forget`].
    Forget,
}

/// Brings the stored grant up to date. It decides nothing: what it writes was already in force.
pub fn review(txn: &mut Txn, id: &GrantId) -> Chore {
    let Some(mut line) = Line::load(txn, id) else {
        // An ancestor is past retention, so this grant ended long ago too.
        return if txn.get::<Grant>(id).is_some() { Chore::Forget } else { Chore::None };
    };
    if let Some(ending) = line.ending().filter(|_| line.grant().end.is_none()) {
        end(txn, &mut line, ending.state, "server", Some(ending.reason));
    } else if line.grant().end.is_none() && line.modification_lapsed() {
        lapse_modification(txn, &mut line);
        line.save(txn);
    }
    let grant = line.grant();
    if grant.unreviewed_changes > 0 {
        return Chore::ReviewChildren(grant.unreviewed_changes);
    }
    if grant.end.is_none() || txn.now < grant.due_at {
        return Chore::None;
    }
    if ledger::tree_tally(txn, id).unknown == 0 {
        return Chore::Forget;
    }
    txn.put(id, Grant { due_at: txn.now + RECHECK_KEPT, ..grant.clone() });
    Chore::None
}

pub fn children_reviewed(txn: &mut Txn, id: &GrantId, seen: u32) {
    if let Some(mut line) = Line::load(txn, id).filter(|line| line.grant().unreviewed_changes == seen) {
        line.grant_mut().unreviewed_changes = 0;
        line.save(txn);
    }
}

pub fn forget(txn: &mut Txn, id: &GrantId) {
    if txn.get::<Grant>(id).is_some() {
        txn.delete::<Grant>(id);
        txn.delete::<Tally>(id);
    }
}

/// Clears what a grant tells of its owner, who was removed.
pub fn anonymize(txn: &mut Txn, id: &GrantId) {
    if let Some(grant) = txn.get::<Grant>(id).filter(|grant| grant.identity.is_some()) {
        txn.put(id, Grant { identity: None, ..Grant::clone(&grant) });
    }
}
