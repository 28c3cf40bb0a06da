//! The cost of checking, reading and comparing access rights: `cargo bench --bench authority`.

use std::error::Error;
use std::hint::black_box;
use std::time::{Duration, Instant};

use agnap::authority::{Call, Right, json as strict};
use serde_json::{Map, Value, json};
use time::macros::datetime;

const ROUNDS: usize = 9;
const ROUND_TIME: Duration = Duration::from_millis(50);

/// Prints the median over rounds of the mean time of `run`, which must succeed.
fn measure(name: &str, run: impl Fn() -> bool) {
    let time = |count: u32| {
        let start = Instant::now();
        (0..count).for_each(|_| assert!(black_box(run()), "{name} failed"));
        start.elapsed()
    };
    let mut count = 1;
    while time(count) < ROUND_TIME {
        count *= 2;
    }
    let mut rounds = [(); ROUNDS].map(|()| time(count) / count);
    rounds.sort();
    println!("{name:<36} {:>10} ns", rounds[ROUNDS / 2].as_nanos());
}

fn item(operations: usize, max_amount: &str) -> Value {
    let arguments = json!({
        "repository": {"exact": "acme/docs"},
        "state": {"one_of": ["open", "closed", "all"]},
        "amount": {"range": {"min": "0.01", "max": max_amount}},
        "file": {"path_in": ["/srv/notes"]},
        "callback": {"domain_in": ["example.com"]},
        "branch": {"regex": "fix/[a-z0-9-]+"},
    });
    let operations: Map<_, _> = (0..operations).map(|index| (format!("tool.{index}"), arguments.clone())).collect();
    json!({"type": "agent_operation", "operations": operations, "validity": {"not_after": "2027-03-01T17:00:00Z"}})
}

fn main() -> Result<(), Box<dyn Error>> {
    let now = datetime!(2027-03-01 12:00 UTC);
    let arguments = serde_json::from_value(json!({
        "repository": "acme/docs",
        "state": "open",
        "amount": "42.50",
        "file": "/srv/notes/2027/march.md",
        "callback": "https://api.example.com/hooks/1",
        "branch": "fix/broken-links",
    }))?;
    let call = Call { operation: "tool.0".to_owned(), arguments };

    for (size, operations) in [("1 operation", 1), ("500 operations", 500)] {
        let written = item(operations, "100.00");
        let text = written.to_string();
        // A child equal to its parent would take a short cut.
        let (parent, child) = (Right::from_json(&written)?, Right::from_json(&item(operations, "50.00"))?);
        measure(&format!("covers, {size}"), || parent.covers(black_box(&call), now).is_ok());
        measure(&format!("parse from text, {size}"), || {
            strict::parse(black_box(text.as_bytes())).is_ok_and(|value| Right::from_json(&value).is_ok())
        });
        measure(&format!("contains, {size}"), || parent.contains(black_box(&child)).is_ok());
    }
    Ok(())
}
