//! A real server on either database, and the parties around it. Messages are plain JSON, so that tests see the wire.

mod chromium;
mod database;
mod forms;
mod grant;
mod process;
mod storage;
mod wire;
mod world;

pub use chromium::Chromium;
pub use database::Database;
pub use forms::{FormBrowser, WebPage};
pub use grant::{Held, operation};
pub use process::ServerProcess;
pub use wire::{Draft, Reply, new_key};
pub use world::{PASSWORD, World};

/// Makes two tests of each function: `name::sqlite`, and `name::postgres`, which `tests/run` has a database for.
macro_rules! on_both {
    ($($(#[$attribute:meta])* async fn $name:ident($database:ident) $body:block)*) => {$(
        $(#[$attribute])*
        async fn $name($database: $crate::support::Database) $body

        mod $name {
            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn sqlite() {
                super::$name($crate::support::Database::Sqlite).await;
            }

            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            #[ignore = "needs PostgreSQL; run tests/run"]
            async fn postgres() {
                super::$name($crate::support::Database::Postgres).await;
            }
        }
    )*};
}
pub(crate) use on_both;
