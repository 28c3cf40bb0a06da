//! `store::layout` lists exactly the tables and columns that the migrations make.

use std::collections::BTreeSet;

use crate::protocol::{Secret, Timestamp};
use crate::store::engine::backend::Backend;
use crate::store::layout::{HISTORY, TABLES};
use crate::store::migrations;
use crate::store::sql::{Database, Location, Statement};

/// A table's name, a column's name, and its type.
type Column = (String, String, String);

fn listed_columns() -> BTreeSet<Column> {
    let kinds = ["text", "bigint", "text", "text", "text", "text", "bigint"];
    let columns = TABLES.iter().flat_map(|table| table.columns.into_iter().zip(kinds).map(|it| (table.name, it)));
    let present = columns.filter(|(_, (name, _))| !name.is_empty());
    present.map(|(table, (name, kind))| (table.into(), name.into(), kind.into())).collect()
}

async fn migrated_columns(location: &Location, query: &str) -> BTreeSet<Column> {
    let database = Database::open(location).await.unwrap();
    migrations::run(&database, Timestamp::default(), false).await.unwrap();
    let columns: Vec<Column> = database.list(Statement::new(query, [])).await.unwrap();
    database.close().await;
    columns.into_iter().filter(|(table, ..)| table != HISTORY).collect()
}

#[tokio::test]
async fn the_layout_is_that_of_a_migrated_sqlite_file() {
    let folder = tempfile::tempdir().unwrap();
    let file = tempfile::NamedTempFile::new_in(&folder).unwrap();
    let query = "SELECT t.name, c.name, lower(c.type) FROM sqlite_schema t, pragma_table_info(t.name) c \
                 WHERE t.type = 'table'";
    assert_eq!(migrated_columns(&Location::Sqlite(file.path().into()), query).await, listed_columns());
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_layout_is_that_of_a_migrated_postgres_database() {
    let mut url: url::Url =
        std::env::var("AGNAP_TEST_POSTGRES").expect("tests/run sets AGNAP_TEST_POSTGRES").parse().unwrap();
    let server = Database::open(&Location::Postgres(Secret::new(url.as_str()))).await.unwrap();
    let (mut admin, name) = (server.connect(true).await.unwrap(), format!("agnap_{:032x}", rand::random::<u128>()));
    admin.script(format!("CREATE DATABASE {name}")).await.unwrap();
    url.set_path(&name);
    let query = "SELECT CAST(table_name AS text), CAST(column_name AS text), CAST(data_type AS text) \
                 FROM information_schema.columns WHERE table_schema = 'public'";
    let columns = migrated_columns(&Location::Postgres(Secret::new(url.as_str())), query).await;
    admin.script(format!("DROP DATABASE {name} WITH (FORCE)")).await.unwrap();
    assert_eq!(columns, listed_columns());
}
