//! The hash-chained log of changes to owners, accounts, rules, clients and resource servers.

use std::sync::Arc;

use super::Epoch;
use crate::domain::Txn;
use crate::domain::audit::{append, detail};
use crate::protocol::audit::{CHANGE_LOG, Detail, Event};

/// The actor of what the configuration file or a command beside the server changes.
pub const OPERATOR: &str = "operator";

/// The head of the log of changes. Only changes read it, so that they make no other transaction run again.
#[derive(Clone, Default)]
pub struct ChangeLog {
    pub epoch: Epoch,
    /// The length of the log, and the digest of its last line.
    pub entries: u64,
    pub head: Option<String>,
    /// How many owners count as a first one.
    pub first_owners: u64,
}

directory_record!(ChangeLog, "changes");

impl ChangeLog {
    pub fn get(txn: &mut Txn) -> Arc<Self> {
        txn.get("").unwrap_or_default()
    }

    /// Reads the head, and holds back every other change to the directory until this transaction is stored.
    pub fn get_for_update(txn: &mut Txn) -> Arc<Self> {
        txn.get_for_update("").unwrap_or_default()
    }

    pub fn awaits_first_owner(&self) -> bool {
        self.first_owners == 0
    }
}

/// Adds an entry. The log outlasts owners, so `subject` names an owner and never tells their address.
pub fn record(txn: &mut Txn, actor: &str, what: &str, subject: String) {
    record_detail(txn, actor, detail(what), subject);
}

pub(super) fn record_detail(txn: &mut Txn, actor: &str, detail: Detail, subject: String) {
    let (now, detail) = (txn.now, Detail { reason: Some(subject), ..detail });
    let row = txn.update("", |log: &mut ChangeLog| {
        append((&mut log.entries, &mut log.head), (CHANGE_LOG, CHANGE_LOG), now, Event::Change, actor, detail)
    });
    txn.append(row);
}
