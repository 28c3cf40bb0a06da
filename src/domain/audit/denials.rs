//! Logging refusals. An agent can cause any number of them, so past a rate they are counted and not stored one by one.

use time::Duration;

use crate::domain::ids::GrantId;
use crate::domain::{Txn, audit, ledger};
use crate::protocol::audit::{Detail, Event};
use crate::protocol::{DenialCode, Timestamp};

/// A tree's log takes this many refusals at once, and then one each [`REFILL`].
const BURST: u32 = 30;
const REFILL: Duration = Duration::seconds(5);
/// Past this many kinds, refusals are counted by their cause alone.
const MAX_KINDS: usize = 8;

/// The refusals of one tree that are counted, and not yet in its log.
#[derive(Clone, Debug, Default)]
pub struct CountedDenials {
    /// When the log takes a whole burst again.
    pub rested_at: Timestamp,
    pub counted: Vec<Counted>,
}

#[derive(Clone, Debug)]
pub struct Counted {
    pub grant: GrantId,
    pub what: String,
    pub operation: Option<String>,
    pub count: u64,
}

impl CountedDenials {
    fn has_room(&mut self, now: Timestamp) -> bool {
        let rested_at = self.rested_at.max(now) + REFILL;
        let has_room = rested_at <= now + REFILL * BURST;
        if has_room {
            self.rested_at = rested_at;
        }
        has_room
    }

    fn count(&mut self, grant: &GrantId, detail: &Detail) {
        let position = |grant: &GrantId, operation: &Option<String>| {
            self.counted.iter().position(|it| (&it.grant, &it.what, &it.operation) == (grant, &detail.what, operation))
        };
        let (grant, operation) = match position(grant, &detail.operation) {
            None if self.counted.len() >= MAX_KINDS => (grant.root_id(), None),
            _ => (grant.clone(), detail.operation.clone()),
        };
        match position(&grant, &operation) {
            Some(known) => self.counted[known].count += 1,
            None => self.counted.push(Counted { grant, what: detail.what.clone(), operation, count: 1 }),
        }
    }
}

/// Logs a refusal or, if they come too fast, counts it. Says whether it got an entry of its own.
pub fn record(txn: &mut Txn, grant: &GrantId, actor: &str, detail: Detail) -> bool {
    let now = txn.now;
    let has_room = ledger::update_task(txn, grant, |tree| {
        tree.posture.denials += 1;
        tree.posture.replays += u64::from(detail.what == DenialCode::DuplicateCall.to_string());
        let refusals = tree.refusals.get_or_insert_default();
        let has_room = refusals.has_room(now);
        if !has_room {
            refusals.count(grant, &detail);
        }
        has_room
    });
    if has_room {
        log_counted(txn, grant);
        audit::record(txn, grant, Event::Denial, actor, detail);
    }
    has_room
}

/// Puts the counts of this grant's tree into its log.
pub fn log_counted(txn: &mut Txn, grant: &GrantId) {
    let take = |tree: &mut ledger::TaskStats| tree.refusals.as_mut().map(|it| std::mem::take(&mut it.counted));
    for Counted { grant, what, operation, count } in ledger::update_task(txn, grant, take).unwrap_or_default() {
        let reason = Some(format!("{count} more like this were counted, and not stored one by one"));
        let detail = Detail { what, operation, reason, count: Some(count), ..Detail::default() };
        audit::record(txn, &grant, Event::Denial, "server", detail);
    }
}
