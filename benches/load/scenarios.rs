//! The list of scenarios. Each starts its servers afresh, so that none inherits another's data or memory.

use agnap::proof::ProofMethod;
use anyhow::{Result, ensure};

use crate::deployment::{Database, Deployment};
use crate::grants::{TOKENS, access, capped_access};
use crate::measure::Measurement;
use crate::options::{Load, Options};
use crate::peer::{self, PeerWork};
use crate::report::Report;
use crate::workloads::{LATE_SETTLEMENT_BATCH, SETTLEMENT_BATCH};
use crate::{bare, directory, formats, gateway, large, mcp, pages, revoke, stored};

/// How many times more grants the larger `stored` database holds than the smaller.
const STORED_GROWTH: usize = 100;

pub struct Scenario {
    pub name: String,
    work: Work,
}

#[derive(Clone, Copy)]
enum Work {
    Peer(PeerWork),
    Floor,
    DirectCall(Concurrency),
    DirectToolCall,
    Server(Database, ServerWork),
    /// With another proof method than `httpsig`.
    Proving(Database, ServerWork, ProofMethod),
    CleanUp(Database),
    Revoke(Database),
    Stored(Database),
    Pages(Database),
    Format(Database, &'static str),
    Large(Database),
    Directory(Database),
}

#[derive(Clone, Copy)]
enum ServerWork {
    Introspect,
    Grant,
    ReserveAndSettle { trees: usize, batch: usize },
    Reserve { depth: usize },
    GovernedCall(Concurrency),
    ToolCall,
}

#[derive(Clone, Copy)]
enum Concurrency {
    Full,
    /// One connection, so that latency holds no queueing.
    Serial,
}

pub fn all() -> Vec<Scenario> {
    let without_agnap = [
        ("peer/token", Work::Peer(PeerWork::Token)),
        ("peer/introspect", Work::Peer(PeerWork::Introspection)),
        ("floor", Work::Floor),
        ("direct/call", Work::DirectCall(Concurrency::Full)),
        ("direct/call-serial", Work::DirectCall(Concurrency::Serial)),
        ("direct/mcp-call", Work::DirectToolCall),
    ];
    let mut scenarios = Vec::from(without_agnap.map(|(name, work)| Scenario { name: name.to_owned(), work }));
    for (prefix, database) in [("sqlite", Database::Sqlite), ("postgres", Database::Postgres)] {
        let server = |work| Work::Server(database, work);
        let with_agnap = [
            ("introspect", server(ServerWork::Introspect)),
            ("grant", server(ServerWork::Grant)),
            ("clean-up", Work::CleanUp(database)),
            ("reserve-settle-hot", server(ServerWork::ReserveAndSettle { trees: 1, batch: SETTLEMENT_BATCH })),
            ("reserve-settle-many", server(ServerWork::ReserveAndSettle { trees: TOKENS, batch: SETTLEMENT_BATCH })),
            (
                "reserve-settle-late",
                server(ServerWork::ReserveAndSettle { trees: TOKENS, batch: LATE_SETTLEMENT_BATCH }),
            ),
            ("reserve-depth-0", server(ServerWork::Reserve { depth: 0 })),
            ("reserve-depth-8", server(ServerWork::Reserve { depth: 8 })),
            ("gateway-call", server(ServerWork::GovernedCall(Concurrency::Full))),
            ("gateway-call-serial", server(ServerWork::GovernedCall(Concurrency::Serial))),
            ("mcp-call", server(ServerWork::ToolCall)),
            ("revoke", Work::Revoke(database)),
            ("pages", Work::Pages(database)),
            ("large", Work::Large(database)),
            ("directory", Work::Directory(database)),
            ("stored", Work::Stored(database)),
        ];
        scenarios.extend(with_agnap.map(|(name, work)| Scenario { name: format!("{prefix}/{name}"), work }));
        scenarios.extend(
            formats::FORMATS.map(|format| Scenario {
                name: format!("{prefix}/token-{format}"),
                work: Work::Format(database, format),
            }),
        );
        for proof in [ProofMethod::Jwsd, ProofMethod::Jws, ProofMethod::Mtls] {
            scenarios.extend([("introspect", ServerWork::Introspect), ("grant", ServerWork::Grant)].map(
                |(name, work)| Scenario {
                    name: format!("{prefix}/{name}-{proof}"),
                    work: Work::Proving(database, work, proof),
                },
            ));
        }
    }
    scenarios
}

/// The scenarios that match, and those of the peer that they are compared with.
pub fn select(filters: &[String]) -> Result<Vec<Scenario>> {
    let mut scenarios = all();
    for filter in filters {
        ensure!(
            scenarios.iter().any(|scenario| scenario.matches(filter)),
            "no scenario matches {filter:?}: see --list"
        );
    }
    let wanted = |scenario: &Scenario| match filters {
        [] => scenario.matches(""),
        _ => filters.iter().any(|filter| scenario.matches(filter)),
    };
    let baselines: Vec<_> =
        scenarios.iter().filter(|scenario| wanted(scenario)).filter_map(Scenario::baseline).collect();
    scenarios
        .retain(|scenario| wanted(scenario) || matches!(scenario.work, Work::Peer(work) if baselines.contains(&work)));
    Ok(scenarios)
}

impl Scenario {
    fn matches(&self, filter: &str) -> bool {
        // These take minutes, so they run only when they are named.
        let is_named = match self.work {
            Work::Stored(_) => filter.contains("stored"),
            Work::Large(_) => filter.contains("large"),
            Work::Directory(_) => filter.contains("directory"),
            _ => true,
        };
        filter.strip_suffix('$').map_or_else(|| self.name.contains(filter), |end| self.name.ends_with(end)) && is_named
    }

    fn baseline(&self) -> Option<PeerWork> {
        match self.work {
            Work::Peer(work) => Some(work),
            Work::Format(..)
            | Work::CleanUp(_)
            | Work::Server(_, ServerWork::Grant)
            | Work::Proving(_, ServerWork::Grant, _) => Some(PeerWork::Token),
            Work::Server(_, ServerWork::GovernedCall(Concurrency::Serial) | ServerWork::ToolCall) => None,
            Work::Floor | Work::Server(..) | Work::Proving(..) => Some(PeerWork::Introspection),
            Work::DirectCall(_)
            | Work::DirectToolCall
            | Work::Revoke(_)
            | Work::Stored(_)
            | Work::Pages(_)
            | Work::Directory(_)
            | Work::Large(_) => None,
        }
    }

    pub async fn run(&self, options: &Options, report: &mut Report) -> Result<()> {
        let load = options.load();
        let measurement = match self.work {
            Work::Peer(work) => {
                let measurement = peer::measure(work, load).await?;
                report.set_baseline(work, measurement.rate);
                measurement
            }
            Work::DirectToolCall => mcp::measure_direct(load)?,
            Work::Floor => bare::measure_floor(load).await?,
            Work::DirectCall(concurrency) => gateway::measure_direct(concurrency.of(load)).await?,
            Work::Server(database, work) => work.measure(&Deployment::start(database).await?, load).await?,
            Work::Proving(database, work, proof) => {
                work.measure(&Deployment::proving(database, proof).await?, load).await?
            }
            Work::CleanUp(database) => Deployment::short_lived(database).await?.measure_grants(load).await?,
            Work::Format(database, format) => formats::measure(database, format, load).await?,
            Work::Large(database) => {
                report.add_timings(&self.name, large::measure(database, options.audit_entries).await?);
                return Ok(());
            }
            Work::Directory(database) => {
                report.add_timings(&self.name, directory::measure(database, options.owners).await?);
                return Ok(());
            }
            Work::Revoke(database) => {
                let revocation = revoke::measure(&Deployment::start(database).await?, options.tree_grants).await?;
                report.add_revocation(&self.name, revocation);
                return Ok(());
            }
            Work::Pages(database) => {
                let (deployment, load) = (pages::start(database).await?, Concurrency::Serial.of(load));
                for (page, measurement) in pages::measure(&deployment, options.page_grants, load).await? {
                    report.add(&format!("{}/{page}", self.name), None, measurement);
                }
                return Ok(());
            }
            Work::Stored(database) => {
                let few = options.stored_grants / STORED_GROWTH;
                let small = stored::measure(&Deployment::start(database).await?, few, 1, load).await?;
                let large = stored::measure(&Deployment::start(database).await?, few, STORED_GROWTH, load).await?;
                report.add_stored(&self.name, (few, small), (few * STORED_GROWTH, large));
                return Ok(());
            }
        };
        report.add(&self.name, self.baseline(), measurement);
        Ok(())
    }
}

impl ServerWork {
    async fn measure(self, server: &Deployment, load: Load) -> Result<Measurement> {
        match self {
            Self::Introspect => server.measure_introspection(&server.roots(TOKENS, &access()).await?, load).await,
            Self::Grant => server.measure_grants(load).await,
            Self::ReserveAndSettle { trees, batch } => {
                server.measure_reserve_and_settle(&server.roots(trees, &capped_access()).await?, batch, load).await
            }
            Self::Reserve { depth } => server.measure_reserve_at_depth(depth, load).await,
            Self::ToolCall => mcp::measure_governed(server, load).await,
            Self::GovernedCall(concurrency) => gateway::measure_governed(server, concurrency.of(load)).await,
        }
    }
}

impl Concurrency {
    fn of(self, load: Load) -> Load {
        match self {
            Self::Full => load,
            Self::Serial => Load { connections: 1, ..load },
        }
    }
}
