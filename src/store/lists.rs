//! Finding records by something other than their id, and deleting those that are no longer needed.

use super::database::{Statement, Value};
use super::rows::table_name;
use super::{Store, StoreError};
use crate::grant::ids::GrantId;
use crate::grant::txn::{Record, Table};
use crate::protocol::{GrantState, Timestamp};

/// Grants by their stored columns, which may lag behind an end that housekeeping has yet to write down.
#[derive(Clone, Default)]
pub struct GrantFilter {
    pub owner: Option<String>,
    pub state: Option<GrantState>,
    pub parent: Option<GrantId>,
    /// Only those older than this one.
    pub before: Option<GrantId>,
}

fn count(number: usize) -> Value {
    i64::try_from(number).unwrap_or(i64::MAX).into()
}

impl Store {
    async fn column(&self, statement: Statement) -> Result<Vec<String>, StoreError> {
        let rows: Vec<(String,)> = self.shared.database.connect().await?.fetch(statement).await?;
        Ok(rows.into_iter().map(|(text,)| text).collect())
    }

    /// Newest first.
    pub async fn grant_ids(&self, filter: &GrantFilter, limit: usize) -> Result<Vec<GrantId>, StoreError> {
        // A parent's index is the narrower one, so the other columns are then compared in a form that uses none.
        let (owner, state) =
            if filter.parent.is_some() { ("owner || '' =", "state || '' =") } else { ("owner =", "state =") };
        let conditions = [
            (owner, filter.owner.clone()),
            (state, filter.state.map(|state| state.to_string())),
            ("parent =", filter.parent.as_ref().map(GrantId::to_string)),
            ("id <", filter.before.as_ref().map(GrantId::to_string)),
        ];
        let mut statement = Statement::new("SELECT id FROM grants WHERE TRUE", [count(limit)]);
        for (comparison, value) in conditions {
            if let Some(value) = value {
                statement.values.push(value.into());
                statement.sql += &format!(" AND {comparison} ${}", statement.values.len());
            }
        }
        statement.sql += " ORDER BY id DESC LIMIT $1";
        Ok(self.column(statement).await?.iter().filter_map(|id| GrantId::parse(id)).collect())
    }

    /// The ids, in order, of the records of one kind that are listed under an owner.
    pub async fn owned<R: Record>(&self, owner: &str, after: &str, limit: usize) -> Result<Vec<String>, StoreError> {
        let sql = format!("SELECT id FROM {} WHERE owner = $1 AND id > $2 ORDER BY id LIMIT $3", table_name(R::TABLE));
        let ids =
            self.column(Statement::new(sql, [owner.to_owned().into(), R::key(after).id.into(), count(limit)])).await?;
        Ok(ids.iter().filter_map(|id| id.strip_prefix(R::PREFIX)).map(str::to_owned).collect())
    }

    pub async fn due(&self, table: Table, now: Timestamp, limit: usize) -> Result<Vec<String>, StoreError> {
        let sql = format!("SELECT id FROM {} WHERE due_at <= $1 ORDER BY due_at LIMIT $2", table_name(table));
        self.column(Statement::new(sql, [now.millis().into(), count(limit)])).await
    }

    /// The lines of a tree's log that follow entry `after`.
    pub async fn audit_lines(&self, root: &str, after: u64, limit: usize) -> Result<Vec<String>, StoreError> {
        let sql = "SELECT line FROM audit WHERE root = $1 AND seq > $2 ORDER BY seq LIMIT $3";
        self.column(Statement::new(sql, [root.to_owned().into(), after.cast_signed().into(), count(limit)])).await
    }

    /// Deletes up to `limit` records whose time is up. Says whether more may be left.
    pub async fn delete_due(&self, table: Table, now: Timestamp, limit: usize) -> Result<bool, StoreError> {
        if self.due(table, now, 1).await?.is_empty() {
            return Ok(false);
        }
        let name = table_name(table);
        // The second comparison spares a row that was written anew meanwhile.
        let sql = format!(
            "DELETE FROM {name} WHERE id IN (SELECT id FROM {name} WHERE due_at <= $1 ORDER BY due_at LIMIT $2) AND due_at + 0 <= $1"
        );
        Ok(self.writer.execute(Statement::new(sql, [now.millis().into(), count(limit)])).await? > 0)
    }

    /// Deletes up to `limit` of a tree's oldest entries. Says whether more may be left.
    pub async fn delete_audit(&self, root: &str, limit: usize) -> Result<bool, StoreError> {
        let sql = "DELETE FROM audit WHERE root = $1 AND seq < (SELECT min(seq) FROM audit WHERE root = $1) + $2";
        let deleted = self.writer.execute(Statement::new(sql, [root.to_owned().into(), count(limit)])).await?;
        Ok(deleted >= limit as u64)
    }
}
