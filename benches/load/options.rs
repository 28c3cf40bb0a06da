//! The command line.

use std::net::SocketAddr;
use std::num::{NonZeroU64, NonZeroUsize};
use std::time::Duration;

/// Measures agnap beside oidc-provider, and prints Markdown tables. Needs Linux.
#[derive(clap::Parser)]
#[command(bin_name = "cargo bench --bench load --")]
pub struct Options {
    /// Run the scenarios whose names contain any of these, and the peer's that they are compared with.
    /// A `$` marks the end of a name.
    /// The slow `stored`, `large` and `directory` scenarios run only when a filter has that word.
    pub filters: Vec<String>,
    /// Print the names of the scenarios.
    #[arg(long)]
    pub list: bool,
    /// How long to measure each scenario, after a warm-up.
    #[arg(long, default_value = "5")]
    pub seconds: NonZeroU64,
    /// How many requests are in flight at once.
    #[arg(long, default_value = "32")]
    pub connections: NonZeroUsize,
    /// How many grants the revoked tree has.
    #[arg(long, default_value_t = 10_000, value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(200..))]
    pub tree_grants: usize,
    /// How many grants the `stored` scenarios store. They compare that with a hundredth as many.
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(100..))]
    pub stored_grants: usize,
    /// How many grants the `pages` scenarios store. A tenth of them are one tree.
    #[arg(long, default_value_t = 100_000, value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(300..))]
    pub page_grants: usize,
    /// The length of the longer audit log in `large`
    #[arg(long, default_value_t = 1_000_000)]
    pub audit_entries: usize,
    /// How many owners, with ten rules each, the `directory` scenarios store. They compare that with a hundredth as many.
    #[arg(long, default_value_t = 10_000)]
    pub owners: usize,
    /// `cargo bench` passes this, and `cargo test --all-targets` does not.
    #[arg(long, hide = true)]
    pub bench: bool,
    #[arg(long, hide = true)]
    pub serve_bare: Option<SocketAddr>,
    #[arg(long, hide = true)]
    pub serve_mcp: bool,
}

/// How hard and how long to load a server.
#[derive(Clone, Copy)]
pub struct Load {
    pub connections: usize,
    pub duration: Duration,
}

impl Options {
    pub fn load(&self) -> Load {
        Load { connections: self.connections.get(), duration: Duration::from_secs(self.seconds.get()) }
    }
}
