//! Backing up a server's database, and restoring it.

use std::io::{BufRead, Write};

use super::{Clock, Config, StartError, setup};
use crate::domain::instance::RollbackMarker;
use crate::domain::{AnyRecord, Record};
use crate::random;
use crate::store::BackupSummary;

fn failed(error: impl ToString) -> StartError {
    StartError::Database(error.to_string())
}

/// Writes one consistent copy, beside any number of running servers.
pub async fn back_up(config: &Config, out: &mut (impl Write + Send)) -> Result<BackupSummary, StartError> {
    setup::require_database(config)?;
    let store = setup::open_store(config, config.listen, Clock::system(), false).await?;
    let summary = store.back_up(out).await;
    store.close().await;
    summary.map_err(failed)
}

/// Fills an empty database. Unless `nothing_lost`, the server's next start ends all that may have been revoked or
/// spent since the backup was taken.
pub async fn restore(
    config: &Config,
    backup: impl BufRead + Send,
    nothing_lost: bool,
) -> Result<BackupSummary, StartError> {
    let store = setup::open_store(config, config.listen, Clock::system(), false).await?;
    let marker = RollbackMarker::new(random::id(), !nothing_lost).encode().map_err(failed)?;
    let summary = store.restore(backup, (RollbackMarker::PREFIX, &marker)).await;
    store.close().await;
    summary.map_err(failed)
}
