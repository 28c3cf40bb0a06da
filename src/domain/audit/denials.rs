//! Logging denials. An agent can cause any number of them, so past a rate they are counted and not stored one by one.

use time::Duration;

use crate::domain::ledger::{self, CountedDenials, DenialCount};
use crate::domain::{GrantId, Txn, audit};
use crate::protocol::DenialCode;
use crate::protocol::audit::{Detail, Event};
use crate::rate_limit::RateLimit;

/// How fast a task's log takes denials.
const LOGGED: RateLimit = RateLimit { burst: 30, refill: Duration::seconds(5) };
/// Past this many kinds, denials are counted by their cause alone.
const MAX_KINDS: usize = 8;

impl CountedDenials {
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
            None => self.counted.push(DenialCount { grant, what: detail.what.clone(), operation, count: 1 }),
        }
    }
}

/// Logs a denial or, if they come too fast, counts it. Says whether it got an entry of its own.
/// A token that names no grant has no log, so its denial shows only in the metrics.
pub fn record(txn: &mut Txn, grant: Option<&GrantId>, actor: &str, detail: Detail) -> bool {
    let logged_under = grant.filter(|grant| has_room(txn, grant, &detail));
    match logged_under {
        Some(grant) => {
            log_counted(txn, grant);
            audit::record(txn, grant, Event::Denial, actor, detail);
        }
        None => txn.count(Event::Denial, actor, &detail),
    }
    logged_under.is_some()
}

/// Adds a denial to its task's figures, and says whether the log takes it. If not, it is counted for later.
fn has_room(txn: &mut Txn, grant: &GrantId, detail: &Detail) -> bool {
    let now = txn.now;
    ledger::update_task(txn, grant, |task| {
        task.abuse_signals.denials += 1;
        task.abuse_signals.replays += u64::from(detail.what == DenialCode::DuplicateCall.to_string());
        let denials = task.denials.get_or_insert_default();
        let taken = LOGGED.try_take(denials.bucket_full_at, 1, now);
        match taken {
            Some(full_at) => denials.bucket_full_at = full_at,
            None => denials.count(grant, detail),
        }
        taken.is_some()
    })
}

/// Puts the counts of this grant's task into its log.
pub fn log_counted(txn: &mut Txn, grant: &GrantId) {
    let take = |task: &mut ledger::TaskStats| task.denials.as_mut().map(|it| std::mem::take(&mut it.counted));
    for DenialCount { grant, what, operation, count } in ledger::update_task(txn, grant, take).unwrap_or_default() {
        let reason = Some(format!("{count} more like this were counted, and not stored one by one"));
        let detail = Detail { what, operation, reason, count: Some(count), ..Detail::default() };
        audit::record(txn, &grant, Event::Denial, "server", detail);
    }
}
