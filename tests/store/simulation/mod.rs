//! A deterministic simulation of the store, in the manner of TigerBeetle's.
//!
//! Several instances run the real engine and the real domain against one simulated PostgreSQL. A seed decides the
//! requests, the order of every step, and the faults: crashes, frozen processes, lost statements and answers, late
//! commits, stale and evicted caches, and clock jumps. Each commit is checked against a serial [`model`] and the
//! product's [`promises`]. `tests/simulate` runs it for longer, or replays a seed.

mod clients;
mod cluster;
mod commands;
mod database;
mod model;
mod promises;
mod scheduler;
mod world;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use cluster::Cluster;
use world::Defect;

/// How many seeds an ordinary test run takes.
const SEEDS: u64 = 12;
const TRACE_LINES_SHOWN: usize = 60;
/// The ordinary seeds must reach each of these, or they have stopped testing it.
const EXPECTED_EVENTS: [&str; 24] = [
    "ran again",
    "started over",
    "gave up on a lock",
    "was idle for too long",
    "was refused for its clock",
    "lost a statement",
    "lost a commit",
    "lost the answer to a commit",
    "timed out on a commit that lands later",
    "crashed",
    "froze",
    "lost cached records",
    "cached stale records",
    "saw all clocks jump",
    "deleted a one-time value",
    "answered with a grant",
    "answered with a child",
    "answered allowed",
    "answered settled",
    "answered active",
    "answered over the rule's ceiling",
    "answered over a grant's ceiling",
    "answered revoked",
    "answered replayed",
];

type Counts = BTreeMap<&'static str, u64>;

struct Report {
    trace: Vec<String>,
    counts: Counts,
    /// The message of the check that failed.
    failure: Option<String>,
}

fn simulate(seed: u64, defect: Option<Defect>) -> Report {
    let mut cluster = Cluster::new(seed, defect);
    let failure = catch_unwind(AssertUnwindSafe(|| cluster.run())).err().map(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        text.unwrap_or_default().to_owned()
    });
    let world = &mut *cluster.world.lock();
    Report { trace: std::mem::take(&mut world.trace), counts: std::mem::take(&mut world.counts), failure }
}

/// Runs the seeds, and gives how often each event happened. A failure shows how its trace ends, and how to replay it.
fn check_seeds(seeds: impl Iterator<Item = u64>) -> Counts {
    let mut total = Counts::new();
    for seed in seeds {
        let Report { trace, counts, failure } = simulate(seed, None);
        if let Some(failure) = failure {
            let end = trace[trace.len().saturating_sub(TRACE_LINES_SHOWN)..].join("\n");
            panic!("{end}\n\n{failure}\n\nseed {seed} failed. Replay it with: tests/simulate 0 {seed}");
        }
        counts.into_iter().chain([("seeds", 1)]).for_each(|(event, count)| *total.entry(event).or_default() += count);
    }
    total
}

/// Runs a fixed set of seeds or, for `tests/simulate`, as many as fit its time.
#[test]
fn the_store_matches_its_model_under_faults() {
    let number = |name: &str| Some(std::env::var(name).ok()?.parse::<u64>().expect("it takes a whole number"));
    let Some(seconds) = number("AGNAP_SIMULATE_SECONDS") else {
        let counts = check_seeds(0..SEEDS);
        let missed = Vec::from_iter(EXPECTED_EVENTS.iter().filter(|event| !counts.contains_key(*event)));
        return assert!(missed.is_empty(), "no seed reached {missed:?}");
    };
    let (first, start) = (number("AGNAP_SIMULATE_SEED").unwrap_or(rand::random::<u32>().into()), Instant::now());
    if seconds == 0 {
        println!("{}", simulate(first, None).trace.join("\n"));
    }
    println!("starting at seed {first}");
    let seeds = (first..).take_while(|seed| *seed == first || start.elapsed() < Duration::from_secs(seconds));
    check_seeds(seeds).iter().for_each(|(event, count)| println!("{count:>10} {event}"));
}

#[test]
fn one_seed_gives_one_trace() {
    let traces = [0, 0, 1, 1].map(|seed| simulate(seed, None).trace);
    for [first, second] in traces.as_chunks().0 {
        assert_eq!(first.iter().zip(second).find(|(a, b)| a != b), None);
        assert_eq!(first.len(), second.len());
    }
    assert!(traces[0] != traces[2], "two seeds gave the same trace");
}

#[test]
fn a_replay_does_not_work_on_an_instance_that_froze_until_its_signature_was_forgotten() {
    let mut cluster = Cluster::new(0, None);
    cluster.replay_across_a_freeze();
    assert_eq!(cluster.world.lock().counts.get("answered stale"), Some(&1));
}

/// Checks that one of the ordinary seeds finds a defect, with this message.
fn assert_is_found(defect: Defect, expected: &str) {
    let found = (0..SEEDS).find_map(|seed| Some((seed, simulate(seed, Some(defect)).failure?)));
    let (seed, failure) = found.expect("no seed found the defect");
    assert!(failure.contains(expected), "seed {seed} failed in another way: {failure}");
}

#[test]
fn a_read_that_is_not_validated_is_found() {
    assert_is_found(Defect::UnvalidatedRead, "differs from the serial model");
}

#[test]
fn a_counter_that_is_not_locked_is_found() {
    assert_is_found(Defect::UnlockedCounters, "differs from the serial model");
}

#[test]
fn a_commit_that_runs_again_after_a_lost_answer_is_found() {
    assert_is_found(Defect::RetriedCommit, "was committed twice");
}
