//! Access rights, through the library's public interface.

mod cases;
mod ceilings;
mod law;
mod limits;
mod numbers;
mod words;

use agnap::authority::{Call, Right, json as strict};
use serde_json::{Value, json};
use time::OffsetDateTime;
use time::macros::datetime;

const NOW: OffsetDateTime = datetime!(2027-03-01 12:00 UTC);

fn right(written: Value) -> Right {
    Right::from_json(&written).unwrap_or_else(|error| panic!("{written}: {error}"))
}

/// An item whose one operation, `op`, has one argument, `x`.
fn item_with(constraint: Value) -> Value {
    json!({"type": "agent_operation", "operations": {"op": {"x": constraint}}})
}

fn call(arguments: Value) -> Call {
    let Value::Object(arguments) = arguments else { panic!("arguments are an object") };
    Call { operation: "op".into(), arguments }
}

fn parse(text: &str) -> Value {
    strict::parse(text.as_bytes()).unwrap()
}

/// The server stores rights as JSON, and clients send issued ones back.
fn assert_reads_back(right: &Right) {
    let text = serde_json::to_string(right).unwrap();
    assert_eq!(&serde_json::from_str::<Right>(&text).unwrap_or_else(|error| panic!("{text}: {error}")), right);
    assert_eq!(&Right::from_json(&parse(&text)).unwrap(), right);
    let ceilings = serde_json::to_string(right.ceilings()).unwrap();
    assert_eq!(&serde_json::from_str::<agnap::authority::Ceilings>(&ceilings).unwrap(), right.ceilings());
}

#[track_caller]
fn assert_fails<T>(result: Result<T, impl std::fmt::Display>, cause: &str) {
    let error = result.map(drop).map_err(|error| error.to_string()).unwrap_err();
    assert!(error.contains(cause), "{error}");
}
