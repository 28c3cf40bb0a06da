//! How the store fails, and what a caller is told of it.

use std::sync::Arc;
use std::time::Duration;

use crate::domain::txn::Unreadable;
use crate::domain::{Cause, Error};

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the database failed: {0}")]
    Database(Arc<dyn std::error::Error + Send + Sync>),
    #[error("the database did not answer within {} seconds", .0.as_secs())]
    Timeout(Duration),
    #[error("the database gave up waiting for a lock")]
    LockTimeout,
    #[error("the database ended a transaction to resolve a deadlock")]
    Deadlock,
    #[error("the database rolled back a transaction that had stalled")]
    RolledBack,
    #[error("a newer release of agnap has upgraded the database, so this one changes nothing: upgrade it too")]
    NewerRelease,
    #[error(
        "the database is that of an earlier release, and only a server's start upgrades it: \
         take a backup with that release, then run `agnap serve`"
    )]
    EarlierRelease,
    #[error(
        "this instance's clock is {} seconds {} the database's, so it changes nothing: set the clocks right",
        .ahead_millis.abs() / 1000,
        if *.ahead_millis > 0 { "ahead of" } else { "behind" }
    )]
    Clock { ahead_millis: i64 },
    #[error(
        "`database` leads to a pooler in transaction mode, such as PgBouncer, and agnap needs sessions of its own: \
         connect to PostgreSQL directly, or set `pool_mode = session`"
    )]
    Pooler,
    #[error("the stored record `{id}` is unreadable: {cause}")]
    Record { id: String, cause: String },
    #[error("another instance has held this task's lock for too long, and nothing was done: try again")]
    Locked,
    #[error("a transaction panicked")]
    Panic,
    #[error("the store has stopped")]
    Stopped,
    #[error("too many requests wait for the database: try again shortly")]
    Overloaded,
}

/// Tells apart the SQLSTATE codes that the store acts on (PostgreSQL's manual, appendix A).
impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        match error.as_database_error().and_then(|error| error.code()).as_deref() {
            Some("55P03") => Self::LockTimeout,
            Some("40P01") => Self::Deadlock,
            Some("25P03") => Self::RolledBack,
            _ => Self::Database(Arc::new(error)),
        }
    }
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        Self::Database(Arc::new(error))
    }
}

impl From<&Unreadable> for StoreError {
    fn from(record: &Unreadable) -> Self {
        Self::Record { id: record.id.clone(), cause: record.cause.clone() }
    }
}

/// Private causes go only to the log.
impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        use StoreError::{Clock, Locked, NewerRelease, Overloaded, Record};
        let description = match error {
            Overloaded | Locked | NewerRelease | Clock { .. } => &error.to_string(),
            // The log has named the record, which may be somebody else's.
            Record { .. } => {
                "a stored record that this depends on is unreadable, so nothing was done: the server's log names it"
            }
            error => {
                tracing::error!(%error, "a request failed in the store");
                "the server's database failed, so the outcome is not known: try again"
            }
        };
        Self::new(Cause::Unavailable, description)
    }
}
