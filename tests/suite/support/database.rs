use sqlx::{AssertSqlSafe, Connection, PgConnection};
use url::Url;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Database {
    Sqlite,
    Postgres,
}

/// An empty PostgreSQL database, dropped with this value.
pub struct Scratch {
    pub url: String,
    name: String,
}

fn admin_url() -> String {
    std::env::var("AGNAP_TEST_POSTGRES").expect("tests/run sets AGNAP_TEST_POSTGRES")
}

async fn as_admin(sql: String) -> sqlx::Result<()> {
    let mut connection = PgConnection::connect(&admin_url()).await?;
    sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut connection).await?;
    connection.close().await
}

impl Scratch {
    pub async fn create() -> Self {
        let name = format!("agnap_{:032x}", rand::random::<u128>());
        as_admin(format!("CREATE DATABASE {name}")).await.unwrap();
        let mut url = Url::parse(&admin_url()).unwrap();
        url.set_path(&name);
        Self { url: url.into(), name }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let sql = format!("DROP DATABASE {} WITH (FORCE)", self.name);
        let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let _ = std::thread::spawn(move || runtime().block_on(as_admin(sql))).join();
    }
}
