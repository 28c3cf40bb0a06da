//! Giving back the space of deleted rows, and leaving no copy of them in the write-ahead log.

use std::time::Duration;

use super::{BUSY_TIMEOUT, Connection};

/// `PRAGMA auto_vacuum` gives this for `INCREMENTAL`.
const INCREMENTAL: i64 = 2;
/// Free pages are used again, so the file shrinks only while over one page in this many is free.
const ONE_FREE_IN: i64 = 16;
/// Few enough that a request queued behind one step hardly notices.
const STEP_PAGES: usize = 512;

impl Connection {
    fn pragma(&self, name: &str) -> rusqlite::Result<i64> {
        self.pragma_query_value(None, name, |row| row.get(0))
    }

    /// Gives a new file the properties that are stored in it.
    pub(super) fn set_up_file(&self) -> rusqlite::Result<()> {
        if self.pragma("page_count")? == 0 {
            self.execute_batch("PRAGMA auto_vacuum = INCREMENTAL")?;
        }
        self.execute_batch("PRAGMA journal_mode = WAL")
    }

    /// Rewrites a file of format 1, which cannot shrink, and whose free pages still hold what was deleted.
    pub fn make_shrinkable(&self) -> rusqlite::Result<()> {
        if self.pragma("auto_vacuum")? != INCREMENTAL {
            self.execute_batch(
                "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA temp_store = FILE; VACUUM; PRAGMA temp_store = MEMORY",
            )?;
            self.empty_log()?;
        }
        Ok(())
    }

    /// Takes one step towards a file without free pages. Says whether another step would help.
    pub fn shrink(&self) -> rusqlite::Result<bool> {
        let free = self.pragma("freelist_count")?;
        if free * ONE_FREE_IN <= self.pragma("page_count")? {
            return Ok(false);
        }
        // Each row of the answer frees one page.
        let mut vacuum = self.prepare(&format!("PRAGMA incremental_vacuum({STEP_PAGES})"))?;
        vacuum.query_map([], |_| Ok(()))?.collect::<rusqlite::Result<()>>()?;
        Ok(self.pragma("freelist_count")? < free)
    }

    /// Moves the log into the file, and cuts it to nothing. Says whether it could: it does not wait for a backup.
    pub fn empty_log(&self) -> rusqlite::Result<bool> {
        self.busy_timeout(Duration::from_millis(50))?;
        let was_busy = self.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get::<_, bool>(0));
        self.busy_timeout(BUSY_TIMEOUT)?;
        Ok(!was_busy?)
    }
}
