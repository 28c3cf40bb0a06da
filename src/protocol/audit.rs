//! A task's audit log as it is exported, and its verification.
//!
//! An export is JSON Lines: one [`Entry`] a line, then one [`CheckpointLine`]. Each entry holds the SHA-256 of the
//! line before it, and the signed checkpoint holds that of the last.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Jwks;
use crate::proof::{digest, jws};

pub const CHECKPOINT_TYPE: &str = "agnap-checkpoint+jwt";
/// Stands where a root grant's id would, in the log of changes to owners, rules and resource servers.
pub const CHANGE_LOG: &str = "changes";

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Entry {
    /// Counts from 1.
    pub seq: u64,
    /// The digest of the line before, in base64url. For the first entry, the root grant's id.
    pub previous: String,
    /// When it happened (RFC 3339).
    pub at: String,
    pub grant: String,
    pub event: Event,
    /// `client:<thumbprint>`, `owner:<name>`, `rule:<name>`, `resource_server:<id>`, `operator` or `server`.
    pub actor: String,
    pub detail: Detail,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Event {
    Request,
    Decision,
    Issue,
    Revocation,
    Reservation,
    Denial,
    Settlement,
    /// An entry of the log of changes to owners, rules and resource servers.
    Change,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Detail {
    /// One word for what was asked or what came of it, such as `modification`, `approved` or `ceiling_reached`.
    pub what: String,
    pub reason: Option<String>,
    pub revision: Option<u64>,
    pub reservation: Option<String>,
    pub operation: Option<String>,
    /// The start of the access or the arguments, as JSON text.
    pub preview: Option<String>,
    /// The SHA-256 of the whole of them, in base64url.
    pub digest: Option<String>,
    /// How many denials the entry stands for, which came too fast to be stored one by one.
    pub count: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CheckpointLine {
    /// A compact JWS of a [`Checkpoint`].
    pub checkpoint: String,
}

/// The server's word on how long a task's log was, and how it ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub iss: String,
    pub root_ref: String,
    pub entries: u64,
    /// The digest of the last entry's line.
    pub head: String,
    pub iat: i64,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum AuditError {
    #[error("line {0} is neither an audit entry nor a checkpoint")]
    Malformed(u64),
    #[error("the chain breaks at line {0}: that entry or the one before it was edited, removed or moved")]
    Broken(u64),
    #[error("the export does not end in a checkpoint, so it was cut off")]
    NoCheckpoint,
    #[error("something follows the checkpoint")]
    AfterCheckpoint,
    #[error("the checkpoint is not signed by any of the server's keys")]
    BadSignature,
    #[error("the checkpoint does not match the entries: the last of them was edited, or some were removed")]
    CheckpointMismatch,
    #[error("the earlier checkpoint is of another task")]
    OtherTask,
    #[error("the log was cut off: it has {now} entries, and the earlier checkpoint counted {earlier}")]
    CutOff { now: u64, earlier: u64 },
    #[error("the log was rewritten: its first {0} entries differ from those of the earlier checkpoint")]
    Rewritten(u64),
}

impl Checkpoint {
    /// Reads a checkpoint's compact JWS, if one of these keys signed it.
    pub fn verify(compact: &str, keys: &Jwks) -> Result<Self, AuditError> {
        let signed = jws::Unverified::parse(compact).map_err(|_| AuditError::BadSignature)?;
        keys.keys
            .iter()
            .find_map(|key| serde_json::from_slice(signed.verify(key, CHECKPOINT_TYPE).ok()?).ok())
            .ok_or(AuditError::BadSignature)
    }
}

/// Checks an export line by line, in constant memory.
pub struct Verifier<'a> {
    keys: &'a Jwks,
    earlier: Option<Checkpoint>,
    entries: u64,
    root: Option<String>,
    head: Option<String>,
    head_at_earlier: Option<String>,
    checkpoint: Option<Checkpoint>,
}

impl<'a> Verifier<'a> {
    /// Starts a verification. With an `earlier` checkpoint, the export must also extend the log as it stood then.
    pub fn new(keys: &'a Jwks, earlier: Option<Checkpoint>) -> Self {
        Self { keys, earlier, entries: 0, root: None, head: None, head_at_earlier: None, checkpoint: None }
    }

    /// Takes the next line, without its line ending. Blank lines are passed over.
    pub fn push(&mut self, line: &str) -> Result<(), AuditError> {
        #[derive(Deserialize)]
        struct Link {
            seq: u64,
            previous: String,
        }

        if line.trim().is_empty() {
            return Ok(());
        }
        if self.checkpoint.is_some() {
            return Err(AuditError::AfterCheckpoint);
        }
        let number = self.entries + 1;
        let Ok(link) = serde_json::from_str::<Link>(line) else {
            let last: CheckpointLine = serde_json::from_str(line).map_err(|_| AuditError::Malformed(number))?;
            self.checkpoint = Some(Checkpoint::verify(&last.checkpoint, self.keys)?);
            return Ok(());
        };
        if link.seq != number || self.head.as_ref().is_some_and(|head| *head != link.previous) {
            return Err(AuditError::Broken(number));
        }
        self.root.get_or_insert(link.previous);
        self.entries = number;
        self.head = Some(digest(line.as_bytes()));
        if self.earlier.as_ref().is_some_and(|earlier| earlier.entries == number) {
            self.head_at_earlier.clone_from(&self.head);
        }
        Ok(())
    }

    /// Gives the export's own checkpoint, to keep for the next verification.
    pub fn finish(self) -> Result<Checkpoint, AuditError> {
        let checkpoint = self.checkpoint.ok_or(AuditError::NoCheckpoint)?;
        if checkpoint.entries != self.entries
            || self.head.unwrap_or_default() != checkpoint.head
            || self.root.is_some_and(|root| root != checkpoint.root_ref)
        {
            return Err(AuditError::CheckpointMismatch);
        }
        match self.earlier {
            Some(earlier) if earlier.root_ref != checkpoint.root_ref => Err(AuditError::OtherTask),
            Some(earlier) if earlier.entries > self.entries => {
                Err(AuditError::CutOff { now: self.entries, earlier: earlier.entries })
            }
            Some(earlier) if self.head_at_earlier.unwrap_or_default() != earlier.head => {
                Err(AuditError::Rewritten(earlier.entries))
            }
            _ => Ok(checkpoint),
        }
    }
}
