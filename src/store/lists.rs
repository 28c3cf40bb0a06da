//! Finding records by something other than their id, and deleting those that are no longer needed.

use super::Store;
use super::engine::backend::Backend;
use super::error::StoreError;
use super::sql::backend::id_among;
use super::sql::{Maintenance, Statement, Value};
use crate::domain::{GrantId, Record, Table};
use crate::protocol::{GrantState, Timestamp};

/// Selects grants by their stored columns, which may lag behind an end that cleanup has yet to write down.
#[derive(Clone, Default)]
pub struct GrantFilter {
    pub owner: Option<String>,
    pub state: Option<GrantState>,
    pub parent: Option<GrantId>,
    /// Only those older than this one.
    pub before: Option<GrantId>,
    pub is_root: Option<bool>,
}

impl GrantFilter {
    /// Filters that together match the same grants, each of them one range of an index.
    fn ranges(&self) -> Vec<Self> {
        use GrantState::{Approved, Cancelled, Denied, Expired, Pending, Revoked};
        match (self.state, self.is_root) {
            _ if self.owner.is_none() || self.parent.is_some() => vec![self.clone()],
            (Some(_), None) => [true, false].map(|is_root| Self { is_root: Some(is_root), ..self.clone() }).into(),
            (None, Some(_)) => [Pending, Approved, Denied, Revoked, Cancelled, Expired]
                .map(|state| Self { state: Some(state), ..self.clone() })
                .into(),
            _ => vec![self.clone()],
        }
    }

    fn conditions(&self, values: &mut Vec<Value>) -> String {
        // A parent's index is the narrower one, so the other columns are then compared in a form that uses none.
        let (owner, state) =
            if self.parent.is_some() { ("owner || '' =", "state || '' =") } else { ("owner =", "state =") };
        let comparisons = [
            (owner, self.owner.clone()),
            (state, self.state.map(|state| state.to_string())),
            ("parent =", self.parent.as_ref().map(GrantId::to_string)),
            ("id <", self.before.as_ref().map(GrantId::to_string)),
        ];
        let mut sql = String::from(match self.is_root {
            Some(true) => " AND parent IS NULL",
            Some(false) => " AND parent IS NOT NULL",
            None => "",
        });
        for (comparison, value) in comparisons {
            if let Some(value) = value {
                values.push(value.into());
                sql += &format!(" AND {comparison} ${}", values.len());
            }
        }
        sql
    }
}

fn count(number: usize) -> Value {
    i64::try_from(number).unwrap_or(i64::MAX).into()
}

impl Store {
    /// The one column that a query selects.
    async fn column(&self, sql: &str, values: impl Into<Vec<Value>>) -> Result<Vec<String>, StoreError> {
        let rows: Vec<(String,)> = self.shared.database.list(Statement::new(sql, values)).await?;
        Ok(rows.into_iter().map(|(text,)| text).collect())
    }

    async fn execute(&self, sql: &str, values: impl Into<Vec<Value>>) -> Result<u64, StoreError> {
        let statement = Statement::new(sql, values);
        self.writer.maintain(Maintenance::Execute(Box::new(|| statement))).await
    }

    /// The ids of the newest grants that match, newest first.
    pub async fn grant_ids(&self, filter: &GrantFilter, limit: usize) -> Result<Vec<GrantId>, StoreError> {
        let mut ids = self.grant_ids_of_each(&filter.ranges(), limit).await?.concat();
        ids.sort_unstable_by(|a, b| b[..].cmp(&a[..]));
        ids.truncate(limit);
        Ok(ids)
    }

    /// Like [`Self::grant_ids`] for each filter, in one statement.
    pub async fn grant_ids_of_each(
        &self,
        filters: &[GrantFilter],
        limit: usize,
    ) -> Result<Vec<Vec<GrantId>>, StoreError> {
        let mut found = vec![Vec::new(); filters.len()];
        if filters.is_empty() {
            return Ok(found);
        }
        let mut values = vec![count(limit)];
        let select = |(number, filter): (usize, &GrantFilter)| {
            let conditions = filter.conditions(&mut values);
            format!(
                "SELECT CAST({number} AS BIGINT), id FROM \
                 (SELECT id FROM grants WHERE TRUE{conditions} ORDER BY id DESC LIMIT $1) AS newest"
            )
        };
        let sql = filters.iter().enumerate().map(select).collect::<Vec<_>>().join(" UNION ALL ");
        let mut rows: Vec<(i64, String)> = self.shared.database.list(Statement::new(sql, values)).await?;
        rows.sort_unstable_by(|a, b| b.cmp(a));
        for (number, id) in rows {
            if let Some(ids) = found.get_mut(number as usize) {
                ids.extend(GrantId::parse(&id));
            }
        }
        Ok(found)
    }

    /// The owner columns of the grants that are stored as pending.
    pub async fn owners_with_waiting_requests(&self) -> Result<Vec<String>, StoreError> {
        let sql = "SELECT DISTINCT owner FROM grants WHERE state = 'pending' AND owner IS NOT NULL";
        self.column(sql, []).await
    }

    /// The ids, in order, of the records of one kind that are listed under an owner.
    pub async fn owned<R: Record>(&self, owner: &str, after: &str, limit: usize) -> Result<Vec<String>, StoreError> {
        let sql =
            format!("SELECT id FROM {} WHERE owner = $1 AND id > $2 ORDER BY id LIMIT $3", R::TABLE.layout().name);
        let ids = self.column(&sql, [owner.to_owned().into(), R::key(after).id.into(), count(limit)]).await?;
        Ok(ids.iter().filter_map(|id| id.strip_prefix(R::PREFIX)).map(str::to_owned).collect())
    }

    /// The ids, in order, of the records of one kind that start with `start` and come after `after`.
    pub async fn ids<R: Record>(&self, start: &str, after: &str, limit: usize) -> Result<Vec<String>, StoreError> {
        let sql = format!("SELECT id FROM {} WHERE id > $1 AND id < $2 ORDER BY id LIMIT $3", R::TABLE.layout().name);
        let (from, to) = (R::key(start.max(after)).id, format!("{}{}", R::key(start).id, char::MAX));
        let ids = self.column(&sql, [from.into(), to.into(), count(limit)]).await?;
        Ok(ids.iter().filter_map(|id| id.strip_prefix(R::PREFIX)).map(str::to_owned).collect())
    }

    /// The owner columns under which there are grants of an owner of this name.
    pub async fn owner_columns(&self, name: &str) -> Result<Vec<String>, StoreError> {
        let (mut columns, mut after) = (Vec::new(), format!("{name}/"));
        let sql = "SELECT owner FROM grants WHERE owner > $1 AND owner < $2 ORDER BY owner LIMIT 1";
        // `0` is the character after `/`.
        while let Some(next) = self.column(sql, [after.into(), format!("{name}0").into()]).await?.pop() {
            after = next.clone();
            columns.push(next);
        }
        Ok(columns)
    }

    /// Puts off the clean-up of a record that cannot be read, so that it holds up no other's.
    pub async fn postpone(&self, table: Table, id: &str, until: Timestamp) -> Result<(), StoreError> {
        let sql = format!("UPDATE {} SET cleanup_at = $2 WHERE id = $1", table.layout().name);
        self.execute(&sql, [id.to_owned().into(), until.millis().into()]).await.map(drop)
    }

    /// The ids of the records whose clean-up is due, the longest due first.
    pub async fn due(&self, table: Table, now: Timestamp, limit: usize) -> Result<Vec<String>, StoreError> {
        let sql = format!("SELECT id FROM {} WHERE cleanup_at <= $1 ORDER BY cleanup_at LIMIT $2", table.layout().name);
        self.column(&sql, [now.millis().into(), count(limit)]).await
    }

    /// The lines of a task's log that follow entry `after`.
    pub async fn audit_lines(&self, root: &str, after: u64, limit: usize) -> Result<Vec<String>, StoreError> {
        let sql = "SELECT line FROM audit WHERE root = $1 AND seq > $2 ORDER BY seq LIMIT $3";
        self.column(sql, [root.to_owned().into(), after.cast_signed().into(), count(limit)]).await
    }

    /// Deletes up to `limit` records whose time is up. Says whether more may be left.
    pub async fn delete_due(&self, table: Table, now: Timestamp, limit: usize) -> Result<bool, StoreError> {
        if self.due(table, now, 1).await?.is_empty() {
            return Ok(false);
        }
        let name = table.layout().name;
        // The second comparison spares a row that was written anew meanwhile.
        let due = format!("SELECT id FROM {name} WHERE cleanup_at <= $1 ORDER BY cleanup_at LIMIT $2");
        let sql = format!(
            "DELETE FROM {name} WHERE {} AND cleanup_at + 0 <= $1",
            id_among(&due, self.shared.database.is_sqlite())
        );
        // A clock that has been set right since `now` was read passes the check, so it is read again.
        let clock = self.shared.clock.clone();
        let statement = move || Statement::new(&sql, [now.min(clock.now()).millis().into(), count(limit)]);
        Ok(self.writer.maintain(Maintenance::Execute(Box::new(statement))).await? > 0)
    }

    /// Deletes every record of one kind that is listed under an owner.
    pub async fn delete_owned<R: Record>(&self, owner: &str) -> Result<(), StoreError> {
        let sql = format!("DELETE FROM {} WHERE owner = $1 AND id >= $2 AND id < $3", R::TABLE.layout().name);
        let (from, to) = (R::PREFIX.to_owned(), format!("{}{}", R::PREFIX, char::MAX));
        self.execute(&sql, [owner.to_owned().into(), from.into(), to.into()]).await.map(drop)
    }

    /// Deletes every record whose id has this prefix.
    pub async fn delete_kind(&self, prefix: &str) -> Result<(), StoreError> {
        let sql = "DELETE FROM registry WHERE id >= $1 AND id < $2";
        self.execute(sql, [prefix.to_owned().into(), format!("{prefix}{}", char::MAX).into()]).await.map(drop)
    }

    /// Deletes up to `limit` of a task's oldest entries. Says whether more may be left.
    pub async fn delete_audit(&self, root: &str, limit: usize) -> Result<bool, StoreError> {
        let sql = "DELETE FROM audit WHERE root = $1 AND seq < (SELECT min(seq) FROM audit WHERE root = $1) + $2";
        let deleted = self.execute(sql, [root.to_owned().into(), count(limit)]).await?;
        Ok(deleted >= limit as u64)
    }
}
