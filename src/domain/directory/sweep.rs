//! The queue of owners whom the cleanup must look at: after a change that may have ended some of their grants, and
//! when their groups lapse.

use super::{Epoch, Owner, OwnerRef};
use crate::protocol::Timestamp;

/// One entry of the queue. Its id holds when it is due, so that the queue lists in that order, and whom it concerns.
pub struct OwnerSweep {}

directory_record!(OwnerSweep, "review/");

impl OwnerSweep {
    /// Returns the id of the sweep that a change in `epoch` makes due at once.
    pub fn after_change(owner: &OwnerRef, epoch: Epoch) -> String {
        Self::id(Timestamp::default(), owner, epoch)
    }

    /// Returns the id of the sweep that takes this owner's groups away, if they have any.
    pub fn of_groups(owner: &Owner) -> Option<String> {
        let upstream = owner.upstream.as_ref().filter(|upstream| !upstream.groups.is_empty())?;
        Some(Self::id(upstream.groups_until, &owner.reference(), 0))
    }

    fn id(at: Timestamp, owner: &OwnerRef, epoch: Epoch) -> String {
        format!("{:016}/{}/{epoch}", at.millis(), owner.storage_key())
    }

    /// Returns the owner in this id, if the sweep is due.
    pub fn due_owner(id: &str, now: Timestamp) -> Option<OwnerRef> {
        let [at, name, since, _] = id.split('/').collect::<Vec<_>>()[..] else { return None };
        let owner = OwnerRef { name: name.to_owned(), since: since.parse().ok()? };
        (at.parse::<i64>().ok()? <= now.millis()).then_some(owner)
    }
}
