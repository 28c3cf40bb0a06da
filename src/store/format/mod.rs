//! The stored form of every record, declared apart from the types that transactions use.
//!
//! A member that a form does not list makes its record unreadable, so no release drops what it does not know. Lists,
//! maps, options and flags are left out when they are empty. Any change to a form makes a new format: it needs a
//! migration, a step in [`upgrade`], and a fixture of the format before it in `tests/formats`.

mod accounts;
mod calls;
mod codec;
mod directory;
mod grants;
mod interrupts;
mod v1;

use super::error::StoreError;
use super::sql::Connection;
use crate::protocol::Timestamp;

/// Rewrites the rows of an earlier format, once the tables have this format's columns.
pub(super) async fn upgrade(connection: &mut Connection, from: i64, now: Timestamp) -> Result<(), StoreError> {
    if from < 2 {
        v1::upgrade(connection, now).await?;
    }
    Ok(())
}
