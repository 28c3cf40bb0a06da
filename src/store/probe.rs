//! Trying a database without changing it.

use sqlx::postgres::PgConnectOptions;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{ConnectOptions, Connection, Executor};

use super::Location;

impl Location {
    /// A SQLite file that is missing passes, since the server makes it.
    pub async fn probe(&self) -> Result<(), sqlx::Error> {
        match self {
            Self::Sqlite(path) if !path.try_exists()? => Ok(()),
            Self::Sqlite(path) => {
                let mut connection = SqliteConnectOptions::new().filename(path).connect().await?;
                connection.execute("SELECT count(*) FROM sqlite_schema").await?;
                connection.close().await
            }
            Self::Postgres(url) => url.expose().parse::<PgConnectOptions>()?.connect().await?.close().await,
        }
    }
}
