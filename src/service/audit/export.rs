//! What the server signs for an owner to keep: receipts, checkpoints, and a task's log up to one.

use crate::domain::grant::decision::load_own;
use crate::domain::grant::outcome;
use crate::domain::{ChangeLog, Error, GrantId, Txn};
use crate::protocol::audit::{CHANGE_LOG, CHECKPOINT_TYPE, Checkpoint, CheckpointLine};
use crate::protocol::{GrantState, RECEIPT_TYPE, ReceiptClaims};
use crate::service::owner::parse_id;
use crate::service::{ActingOwner, Service};

const AUDIT_PAGE: usize = 2000;

/// A task's log up to one checkpoint, to be read a page at a time.
pub struct AuditExport {
    root: String,
    sent: u64,
    entries: u64,
    checkpoint: Option<String>,
}

impl AuditExport {
    fn up_to((checkpoint, signed): (Checkpoint, String)) -> Self {
        let line = serde_json::json!(CheckpointLine { checkpoint: signed });
        Self { root: checkpoint.root_ref, sent: 0, entries: checkpoint.entries, checkpoint: Some(format!("{line}\n")) }
    }
}

impl Service {
    /// Signs a receipt for each of these grants that is a live, delegated child.
    pub async fn receipts(
        &self,
        acting: &ActingOwner,
        grants: &[GrantId],
    ) -> Result<Vec<(ReceiptClaims, String)>, Error> {
        let claims = |txn: &mut Txn| {
            let chains = txn.find_each(grants, |txn, id| load_own(txn, &acting.owner, id).ok());
            let live = chains.into_iter().filter(|chain| chain.state() == GrantState::Approved);
            live.filter_map(|chain| outcome::receipt(&chain)).collect::<Vec<_>>()
        };
        let sign = |claims: ReceiptClaims| self.sign(RECEIPT_TYPE, &claims).map(|jws| (claims, jws));
        self.look_up(claims).await?.into_iter().map(sign).collect()
    }

    /// Signs a checkpoint of the log of this grant's task as it now stands.
    pub async fn checkpoint(&self, acting: &ActingOwner, id: &str) -> Result<(Checkpoint, String), Error> {
        let id = parse_id(id)?;
        let stats = self.logged_task_stats(acting, &id).await?;
        self.sign_checkpoint(id.root(), stats.entries, stats.head)
    }

    fn sign_checkpoint(&self, root: &str, entries: u64, head: Option<String>) -> Result<(Checkpoint, String), Error> {
        let (iss, iat) = (self.settings.grant_endpoint(), self.clock.now().seconds());
        let checkpoint = Checkpoint { iss, root_ref: root.to_owned(), entries, head: head.unwrap_or_default(), iat };
        self.sign(CHECKPOINT_TYPE, &checkpoint).map(|signed| (checkpoint, signed))
    }

    pub async fn export_audit(&self, acting: &ActingOwner, id: &str) -> Result<AuditExport, Error> {
        self.checkpoint(acting, id).await.map(AuditExport::up_to)
    }

    pub(crate) async fn export_change_log(&self) -> Result<AuditExport, Error> {
        let log = self.look_up(ChangeLog::get).await?;
        // Beside a server that has not yet taken up a rotated key, nobody could check the checkpoint otherwise.
        self.publish_signing_key().await?;
        self.sign_checkpoint(CHANGE_LOG, log.entries, log.head.clone()).map(AuditExport::up_to)
    }

    /// Returns the export's next lines, or `None` after its checkpoint.
    pub async fn next_audit_page(&self, export: &mut AuditExport) -> Result<Option<String>, Error> {
        let left = usize::try_from(export.entries - export.sent).unwrap_or(AUDIT_PAGE);
        let lines = self.store.audit_lines(&export.root, export.sent, left.min(AUDIT_PAGE)).await?;
        export.sent += lines.len() as u64;
        Ok(if lines.is_empty() { export.checkpoint.take() } else { Some(lines.join("\n") + "\n") })
    }
}
