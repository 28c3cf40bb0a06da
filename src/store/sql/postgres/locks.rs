//! Transactions and their advisory locks, with time-outs that keep a frozen instance from stalling the others.

use std::collections::BTreeSet;

use super::Connection;
use crate::domain::txn::Lock;
use crate::store::StoreError;
use crate::store::sql::Statement;

/// Prepared by name, so that it can share a round trip with `BEGIN` and still be planned once.
pub(super) const PREPARE: &str =
    "PREPARE take_locks (bigint[]) AS SELECT count(pg_advisory_xact_lock(n)) FROM unnest($1) n";

/// Starts a transaction. The database ends a `brief` one, and frees its locks, if this instance stops in the middle.
pub fn begin(brief: bool) -> &'static str {
    match brief {
        true => "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '600ms';",
        false => "BEGIN ISOLATION LEVEL READ COMMITTED;",
    }
}

fn array<'a>(locks: impl IntoIterator<Item = &'a Lock>) -> String {
    format!("{{{}}}", locks.into_iter().map(|lock| lock.0.to_string()).collect::<Vec<_>>().join(","))
}

/// Takes them in rising order, until the transaction ends. A whole batch waits for each, so not for long.
pub fn take_locks(locks: &BTreeSet<Lock>) -> String {
    format!("SET LOCAL lock_timeout = '100ms'; EXECUTE take_locks ('{}'); SET LOCAL lock_timeout = '3s'", array(locks))
}

fn has_code(error: &StoreError, code: &str) -> bool {
    let StoreError::Database(cause) = error else { return false };
    let reported = cause.downcast_ref::<sqlx::Error>().and_then(sqlx::Error::as_database_error);
    reported.and_then(|error| error.code()).is_some_and(|found| found == code)
}

/// `lock_not_available`.
pub fn is_lock_timeout(error: &StoreError) -> bool {
    has_code(error, "55P03")
}

/// `deadlock_detected`.
pub fn is_deadlock(error: &StoreError) -> bool {
    has_code(error, "40P01")
}

/// `idle_in_transaction_session_timeout`: the database ended the transaction before its `COMMIT` came.
pub fn was_rolled_back(error: &StoreError) -> bool {
    has_code(error, "25P03")
}

impl Connection {
    /// Ends the transaction, and gives those of these locks that another session holds.
    pub async fn roll_back_and_find_held(&mut self, locks: &BTreeSet<Lock>) -> Result<BTreeSet<Lock>, StoreError> {
        self.script("ROLLBACK".into()).await?;
        let sql = "SELECT n FROM unnest(CAST(CAST($1 AS text) AS bigint[])) n WHERE NOT pg_try_advisory_xact_lock(n)";
        let held: Vec<(i64,)> = self.fetch(Statement::new(sql, [array(locks).into()])).await?;
        Ok(held.into_iter().map(|(number,)| Lock(number)).collect())
    }
}
