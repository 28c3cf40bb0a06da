//! Transactions and their advisory locks, with time-outs that keep a frozen instance from stalling the others.

use std::collections::BTreeSet;

use crate::domain::Lock;
use crate::store::sql::Statement;

/// The statement that takes locks. Prepared by name, it can share a round trip with `BEGIN` and still be planned once.
pub(super) const PREPARE: &str =
    "PREPARE take_locks (bigint[]) AS SELECT count(pg_advisory_xact_lock(n)) FROM unnest($1) n";

/// The SQL that begins a transaction. The database ends a `brief` one, and frees its locks, if this instance stalls.
pub fn begin(brief: bool) -> &'static str {
    match brief {
        true => "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '600ms';",
        false => "BEGIN ISOLATION LEVEL READ COMMITTED;",
    }
}

fn array(locks: &BTreeSet<Lock>) -> String {
    format!("{{{}}}", locks.iter().map(|lock| lock.0.to_string()).collect::<Vec<_>>().join(","))
}

/// The SQL that takes locks in rising order, until the transaction ends. A whole batch waits for each, so not for long.
pub fn take_locks(locks: &BTreeSet<Lock>) -> String {
    format!("SET LOCAL lock_timeout = '100ms'; EXECUTE take_locks ('{}'); SET LOCAL lock_timeout = '3s'", array(locks))
}

/// The query for those of these locks that another session holds.
pub fn find_held(locks: &BTreeSet<Lock>) -> Statement {
    let sql = "SELECT n FROM unnest(CAST(CAST($1 AS text) AS bigint[])) n WHERE NOT pg_try_advisory_xact_lock(n)";
    Statement::new(sql, [array(locks).into()])
}
