//! PostgreSQL: its sessions, and statements with their values bound.

use sqlx::error::BoxDynError;
use sqlx::postgres::{PgArguments, PgConnectOptions, PgConnection, PgPool, PgPoolOptions};
use sqlx::{Arguments, AssertSqlSafe, ConnectOptions, Connection, Executor};

use super::StoreError;
use super::database::{Insert, PATIENCE, Statement, Value};
use crate::grant::txn::Lock;
use crate::protocol::Secret;

/// The writer and the reader keep theirs. Lists share the rest.
const CONNECTIONS: u32 = 6;

/// Every statement finds its rows, in their order, by an index. Left to itself, the planner keeps the scan that it chose
/// while a table was still small, or had no children, and starts worker processes for a few dozen look-ups.
const SESSION: &str = "SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off; \
    SET enable_bitmapscan = off; SET enable_memoize = off; SET jit = off; SET plan_cache_mode = force_generic_plan; \
    SET enable_sort = off; SET enable_material = off; \
    SET max_parallel_workers_per_gather = 0; SET lock_timeout = '10s'; SET idle_in_transaction_session_timeout = '30s'";

/// Prepared by name, so that it can share a round trip with `BEGIN` and still be planned once.
const PREPARE_LOCKS: &str = "PREPARE take_locks (bigint[]) AS SELECT count(pg_advisory_xact_lock(n)) FROM unnest($1) n";

/// Takes them in the order given, until the transaction ends.
pub fn take_locks<'a>(locks: impl Iterator<Item = &'a Lock>) -> String {
    format!("EXECUTE take_locks ('{{{}}}')", locks.map(|lock| lock.0.to_string()).collect::<Vec<_>>().join(","))
}

fn options(url: &Secret) -> sqlx::Result<PgConnectOptions> {
    Ok(url.expose().parse::<PgConnectOptions>()?.application_name("agnap"))
}

/// Outside any pool, which would hide why it cannot connect, and retry until its time is up.
pub async fn connect(url: &Secret) -> sqlx::Result<PgConnection> {
    options(url)?.connect().await
}

pub async fn open(url: &Secret) -> Result<PgPool, StoreError> {
    let pool = PgPoolOptions::new().max_connections(CONNECTIONS).acquire_timeout(PATIENCE);
    let pool = pool.after_connect(|connection, _| {
        Box::pin(
            async move { connection.execute(AssertSqlSafe(format!("{SESSION}; {PREPARE_LOCKS}"))).await.map(drop) },
        )
    });
    // The pool makes its first ones meanwhile.
    let pool = pool.min_connections(2).connect_lazy_with(options(url)?);
    connect(url).await?.close().await?;
    Ok(pool)
}

pub type Bound = (AssertSqlSafe<String>, PgArguments);

pub fn bind(Statement { sql, values }: Statement) -> Result<Bound, BoxDynError> {
    let mut arguments = PgArguments::default();
    for value in values {
        match value {
            Value::Text(text) => arguments.add(text),
            Value::Integer(integer) => arguments.add(integer),
        }?;
    }
    Ok((AssertSqlSafe(sql), arguments))
}

/// An array for each column, so that one statement serves any number of rows and tables.
pub fn bind_as_arrays(inserts: Vec<Insert>) -> Result<Bound, BoxDynError> {
    let (mut parts, mut arguments) = (Vec::new(), PgArguments::default());
    for Insert { before, width, cells, after } in inserts {
        let mut columns = vec![(Vec::new(), Vec::new()); width];
        for (cell, column) in cells.into_iter().zip((0..width).cycle()) {
            match cell {
                Value::Text(text) => columns[column].0.push(text),
                Value::Integer(integer) => columns[column].1.push(integer),
            }
        }
        let mut arrays = Vec::new();
        for (texts, integers) in columns {
            if integers.is_empty() { arguments.add(texts) } else { arguments.add(integers) }?;
            arrays.push(format!("${}", arguments.len()));
        }
        parts.push(format!("part{} AS ({before} SELECT * FROM unnest({}) {after})", parts.len(), arrays.join(",")));
    }
    Ok((AssertSqlSafe(format!("WITH {} SELECT", parts.join(", "))), arguments))
}
