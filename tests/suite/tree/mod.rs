//! The allowance tree: delegation, asks, ceilings, reserve and settle, and the audit log.

mod asks;
mod audit;
mod ceilings;
mod delegation;
mod model;
mod modification;
mod races;
mod repeats;
mod reservations;

use serde_json::{Value, json};

use crate::support::{Held, World, operation};

/// `issues.list` on any repository.
fn list(calls: Option<u32>) -> Value {
    json!([operation("issues.list", json!({"repository": {"wildcard": true}}), calls)])
}

fn list_in(repository: &str, calls: Option<u32>) -> Value {
    json!([operation("issues.list", json!({"repository": {"exact": repository}}), calls)])
}

/// `allow`, or the code of the denial, for `issues.list` on a repository.
async fn call(world: &World, held: &Held, repository: &str) -> String {
    outcome(&world.reserve(held.token(), "issues.list", json!({"repository": repository})).await)
}

fn outcome(decision: &Value) -> String {
    decision["code"].as_str().or(decision["decision"].as_str()).unwrap().to_owned()
}

/// Calls until a ceiling is reached, and gives the number that were allowed.
async fn exhaust(world: &World, held: &Held, repository: &str) -> usize {
    for allowed in 0..100 {
        match call(world, held, repository).await.as_str() {
            "allow" => {}
            "ceiling_reached" => return allowed,
            other => panic!("{other} after {allowed} calls"),
        }
    }
    panic!("no ceiling was reached");
}
