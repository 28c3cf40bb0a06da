//! The load benchmark: the real `agnap` binary and npm's `oidc-provider`, back to back in one run.

#![allow(clippy::disallowed_methods)]

mod bare;
mod connection;
mod deployment;
mod directory;
mod formats;
mod gateway;
mod generator;
mod grants;
mod large;
mod mcp;
mod measure;
mod options;
mod pages;
mod peer;
mod process;
mod report;
mod request;
mod revoke;
mod scenarios;
mod stored;
mod usage;
mod workloads;

use std::env;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;

use options::Options;
use report::Report;

/// The bare server gets the allocator that `agnap` has.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> Result<ExitCode> {
    let options = Options::parse();
    if let Some(address) = options.serve_bare {
        bare::serve(address)?;
    } else if options.serve_mcp {
        mcp::serve()?;
    } else if options.list {
        scenarios::all().iter().for_each(|scenario| println!("{}", scenario.name));
    } else if options.bench {
        let scenarios = scenarios::select(&options.filters)?;
        if env::var_os(peer::FOLDER_VARIABLE).is_none() {
            return run_again_with_set_up();
        }
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            tokio::select! {
                outcome = run(&scenarios, &options) => outcome,
                _ = tokio::signal::ctrl_c() => bail!("interrupted"),
            }
        })?;
    }
    Ok(ExitCode::SUCCESS)
}

fn run_again_with_set_up() -> Result<ExitCode> {
    let status = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/benches/run"))
        .env("AGNAP_BENCH_EXECUTABLE", env::current_exe()?)
        .args(env::args_os().skip(1))
        .status()
        .context("could not start benches/run")?;
    Ok(if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// A scenario that fails does not cost the others their figures.
async fn run(scenarios: &[scenarios::Scenario], options: &Options) -> Result<()> {
    let mut report = Report::new(options)?;
    let mut failed = Vec::new();
    for scenario in scenarios {
        eprintln!("Running {}", scenario.name);
        if let Err(error) = scenario.run(options, &mut report).await {
            eprintln!("{} failed: {error:#}", scenario.name);
            failed.push(scenario.name.as_str());
        }
    }
    print!("{report}");
    ensure!(failed.is_empty(), "these scenarios failed: {}", failed.join(", "));
    ensure!(report.all_correct(), "some answers were wrong, and were not counted");
    Ok(())
}
