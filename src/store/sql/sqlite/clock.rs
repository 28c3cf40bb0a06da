//! SQLite has no clock, so the database's is that of the processes that already have it open.
//!
//! Each holds a shared lock on a file beside the database. The first notes how far its clock is from the one that dates
//! files, and any later one must be as far from it.

use std::fs::{File, TryLockError};
use std::io::{self, Seek, Write};
use std::path::Path;

use crate::clock::Clock;
use crate::protocol::Timestamp;
use crate::store::error::StoreError;
use crate::store::sql::check_clock;

/// Checks this process's clock, and gives the file whose lock says that this process has the database open.
pub(super) fn agree(database: &Path) -> Result<File, StoreError> {
    let (holders, ahead) = compare(database).map_err(sqlx::Error::Io)?;
    check_clock(ahead).map(|()| holders)
}

fn open(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.read(true).write(true).create(true).truncate(false).open(path)
}

/// Gives the locked file, and how many milliseconds this process's clock is ahead of the first one's.
fn compare(database: &Path) -> io::Result<(File, i64)> {
    let path = database.with_added_extension("clock");
    let (note, holders) = (open(&path)?, open(&database.with_added_extension("open"))?);
    note.lock()?;
    let noted = match holders.try_lock() {
        Ok(()) => holders.unlock().map(|()| None)?,
        Err(TryLockError::WouldBlock) => io::read_to_string(&note)?.trim().parse().ok(),
        Err(TryLockError::Error(error)) => return Err(error),
    };
    holders.lock_shared()?;
    // Writing the note dates it. If that fails, as on a full disk, the operator must still be able to stop an agent.
    let Ok(dated) = write(&note, noted.unwrap_or(0)).and_then(|()| note.metadata()?.modified()) else {
        return Ok((holders, 0));
    };
    let own = Clock::system().now().millis() - Timestamp::from(time::OffsetDateTime::from(dated)).millis();
    let first = noted.unwrap_or(own);
    write(&note, first).map(|()| (holders, own - first))
}

/// Writes the note in place and at a fixed width, so that it needs no new room on the disk.
fn write(mut note: &File, millis: i64) -> io::Result<()> {
    note.rewind()?;
    note.write_all(format!("{millis:20}\n").as_bytes())
}
