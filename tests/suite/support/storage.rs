//! The database behind a world, for what only shows there: what is stored, and what happens when a write fails.

use sqlx::{AssertSqlSafe, Connection, PgConnection};

use super::world::World;

const TABLES: [&str; 6] = ["grants", "tallies", "reservations", "marks", "registry", "audit"];

impl World {
    /// Runs a statement, and gives the first column of its rows.
    pub async fn sql(&self, sql: &str) -> Vec<String> {
        match self.postgres_url() {
            Some(url) => sqlx::query_scalar(AssertSqlSafe(sql.to_owned()))
                .fetch_all(&mut PgConnection::connect(url).await.unwrap())
                .await
                .unwrap(),
            None => {
                let connection = rusqlite::Connection::open(self.folder().join("data/agnap.sqlite")).unwrap();
                let mut statement = connection.prepare(sql).unwrap();
                statement.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
            }
        }
    }

    /// Every stored row as text, but for the one that time alone changes.
    pub async fn dump(&self) -> Vec<String> {
        let select = |table| {
            if table == "audit" {
                "SELECT line FROM audit".into()
            } else {
                format!("SELECT id || doc FROM {table} WHERE id <> 'pulse'")
            }
        };
        self.sql(&format!("{} ORDER BY 1", TABLES.map(select).join(" UNION ALL "))).await
    }

    /// Makes the database refuse to write those rows of a table for which `condition` holds, with `NEW.` before columns.
    pub async fn fail_writes(&self, table: &str, condition: &str) {
        match self.postgres_url() {
            Some(_) => self.sql(&format!("ALTER TABLE {table} ADD CONSTRAINT fault CHECK (NOT ({})) NOT VALID", condition.replace("NEW.", ""))).await,
            None => self.sql(&format!("CREATE TRIGGER fault BEFORE INSERT ON {table} WHEN {condition} BEGIN SELECT RAISE(ABORT, 'fault'); END")).await,
        };
    }

    pub async fn mend_writes(&self, table: &str) {
        let in_postgres = format!("ALTER TABLE {table} DROP CONSTRAINT fault");
        self.sql(if self.postgres_url().is_some() { &in_postgres } else { "DROP TRIGGER fault" }).await;
    }
}
