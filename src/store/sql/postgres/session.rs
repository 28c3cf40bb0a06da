//! Opening a session: its TLS, its settings, and the checks of a start.

use sqlx::postgres::{PgConnectOptions, PgConnection, PgSslMode};
use sqlx::{AssertSqlSafe, ConnectOptions, Row};
use url::Url;

use super::{TIMEOUT, locks, within};
use crate::clock::Clock;
use crate::protocol::Secret;
use crate::store::error::StoreError;
use crate::store::sql::check_clock;

/// Settings that make every statement find its rows, in order, by an index. The planner would keep the scan that it chose
/// while a table was still small, or had no children, and starts worker processes for a few dozen look-ups.
const PLANNER: &str = "SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off; \
    SET enable_bitmapscan = off; SET enable_memoize = off; SET jit = off; SET plan_cache_mode = force_generic_plan; \
    SET enable_sort = off; SET enable_material = off; SET max_parallel_workers_per_gather = 0";
const TIMEOUTS: &str = "SET lock_timeout = '3s'; SET idle_in_transaction_session_timeout = '30s'";
/// Turns `synchronous_commit = off` on. Every other value waits at least for the local disk, and stays.
const DURABILITY: &str =
    "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

pub(super) fn options(url: &Secret) -> sqlx::Result<PgConnectOptions> {
    let mut url = Url::parse(url.expose()).map_err(|error| sqlx::Error::Configuration(error.into()))?;
    let names_root = |name: &str| ["sslrootcert", "ssl-root-cert", "ssl-ca"].contains(&name);
    let (roots, others): (Vec<_>, Vec<_>) = url.query_pairs().into_owned().partition(|(name, _)| names_root(name));
    let root = roots.last().map(|(_, file)| file.clone()).or_else(|| std::env::var("PGSSLROOTCERT").ok());
    let is_system = root.as_deref() == Some("system");
    if is_system {
        url.query_pairs_mut().clear().extend_pairs(others);
    }
    // PgBouncer refuses a connection that sets `extra_float_digits`, and no value here is a float.
    let options = PgConnectOptions::from_url(&url)?.application_name("agnap").extra_float_digits(None);
    // libpq checks the server against a root certificate that it is given, and sqlx only under `verify-…`. Since sqlx
    // also trusts the public authorities, the check means something only together with that of the host's name.
    Ok(match options.get_ssl_mode() {
        PgSslMode::Disable => options,
        _ if is_system => options.ssl_mode(PgSslMode::VerifyFull).ssl_root_cert_from_pem(Vec::new()),
        PgSslMode::VerifyCa => options,
        _ if root.is_some_and(|file| !file.is_empty()) => options.ssl_mode(PgSslMode::VerifyFull),
        _ => options,
    })
}

async fn configure(connection: &mut PgConnection) -> sqlx::Result<()> {
    let script = [PLANNER, TIMEOUTS, DURABILITY, locks::PREPARE].join("; ");
    sqlx::raw_sql(AssertSqlSafe(script)).execute(connection).await.map(drop)
}

pub(super) async fn connect(options: &PgConnectOptions) -> sqlx::Result<PgConnection> {
    let mut connection = options.connect().await?;
    configure(&mut connection).await?;
    Ok(connection)
}

/// Runs statements without preparing them, which any pooler allows, and gives the number that they select.
async fn number(connection: &mut PgConnection, sql: &'static str) -> Result<i64, StoreError> {
    let rows = within(TIMEOUT, sqlx::raw_sql(sql).fetch_all(connection)).await?;
    Ok(rows.first().ok_or(sqlx::Error::RowNotFound)?.try_get(0)?)
}

/// Gives two connections, once it is clear that the database is fit to be used.
pub(super) async fn first_connections(options: &PgConnectOptions) -> Result<Vec<PgConnection>, StoreError> {
    let connect = || within(TIMEOUT, options.connect());
    let (mut first, mut second) = tokio::try_join!(connect(), connect())?;
    check_sessions_are_kept(&mut first, &mut second).await?;
    let now = number(&mut first, "SELECT CAST(extract(epoch FROM clock_timestamp()) * 1000 AS bigint)").await?;
    check_clock(Clock::system().now().millis() - now)?;
    tokio::try_join!(within(TIMEOUT, configure(&mut first)), within(TIMEOUT, configure(&mut second)))?;
    Ok(vec![first, second])
}

/// Refuses a pooler in transaction mode, which lends the first connection's session to the second, or gives the first
/// another. The settings and prepared statements of a session would then be lost, or reach other programs.
async fn check_sessions_are_kept(first: &mut PgConnection, second: &mut PgConnection) -> Result<(), StoreError> {
    const SESSION: &str = "SELECT CAST(pg_backend_pid() AS bigint)";
    let own = number(first, SESSION).await?;
    for _ in 0..3 {
        let others = number(second, "BEGIN; SELECT CAST(pg_backend_pid() AS bigint)").await?;
        let is_kept = others != own && number(first, SESSION).await? == own;
        within(TIMEOUT, sqlx::raw_sql("ROLLBACK").execute(&mut *second)).await?;
        if !is_kept {
            return Err(StoreError::Pooler);
        }
    }
    Ok(())
}
