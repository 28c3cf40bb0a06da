//! The cases and schemas in `spec/`.

use std::path::Path;

use agnap::authority::{Call, Right, json as strict, parse_access};
use agnap::protocol::{AssertionClaims, AttestationClaims, ReceiptClaims, Reserve, ReserveDecision, Settle, Settled};
use jsonschema::{Retrieve, Uri, Validator};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use super::{NOW, assert_reads_back, item_with, parse, right};

fn spec(file: &str) -> Value {
    parse(&std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("spec").join(file)).unwrap())
}

fn cases(name: &str) -> Vec<Value> {
    let cases = spec(&format!("cases/{name}.json")).as_array().unwrap().clone();
    assert!(cases.len() > 50);
    cases
}

struct Siblings;

impl Retrieve for Siblings {
    fn retrieve(&self, uri: &Uri<String>) -> Result<Value, Box<dyn std::error::Error + Send + Sync>> {
        Ok(spec(&format!("schemas{}", uri.path())))
    }
}

fn schema(name: &str) -> Validator {
    jsonschema::options().with_retriever(Siblings).build(&spec(&format!("schemas/{name}.json"))).unwrap()
}

#[test]
fn covers_cases_give_their_results() {
    let access = schema("access");
    for case in cases("covers") {
        assert!(access.is_valid(&json!([case["item"]])), "{case}");
        let call = Call {
            operation: case["call"]["operation"].as_str().unwrap().into(),
            arguments: case["call"]["arguments"].as_object().unwrap().clone(),
        };
        let now = case["now"].as_str().map_or(NOW, |now| OffsetDateTime::parse(now, &Rfc3339).unwrap());
        let item = right(case["item"].clone());
        assert_eq!(item.covers(&call, now).is_ok(), case["result"], "{case}");
        assert_eq!(strict::canonical(&json!(item)), strict::canonical(&case["item"]), "issued as it was written");
    }
}

#[test]
fn contains_cases_give_their_results() {
    let access = schema("access");
    for case in cases("contains") {
        assert!(access.is_valid(&json!([case["parent"], case["child"]])), "{case}");
        let (parent, child) = (right(case["parent"].clone()), right(case["child"].clone()));
        assert_eq!(parent.contains(&child).is_ok(), case["result"], "{case}");
        assert_reads_back(&child.under(parent.validity(), parent.ceilings()));
    }
}

#[test]
fn invalid_cases_are_refused_with_their_place() {
    let access = schema("access");
    for case in cases("invalid") {
        let Err(error) = parse_access(&case["access"]) else { panic!("accepted {case}") };
        assert!(error.to_string().starts_with("access"), "{error}");
        assert_eq!(!access.is_valid(&case["access"]), case["caught_by_schema"], "{case}");
    }
}

#[test]
fn each_child_item_must_fit_one_parent_item() {
    let set = |paths: &[&str]| right(item_with(json!({"one_of": paths})));
    let parents = [set(&["a", "b"]), set(&["c"])];
    let place = |child: Right| parents.iter().position(|parent| parent.contains(&child).is_ok());
    assert_eq!([set(&["a"]), set(&["c"])].map(place), [Some(0), Some(1)]);
    assert_eq!([set(&["a", "c"]), right(json!({"type": "other"}))].map(place), [None, None]);
}

/// The schema takes the message as the wire type writes it, and the two agree on what is required.
fn assert_agree<Message: Serialize + DeserializeOwned>(name: &str, example: Value) {
    let schema = schema(name);
    let written = json!(serde_json::from_value::<Message>(example).unwrap());
    schema.validate(&written).unwrap_or_else(|error| panic!("{name}: {error}"));
    for member in written.as_object().unwrap().keys() {
        let mut without = written.clone();
        without.as_object_mut().unwrap().remove(member);
        assert_eq!(schema.is_valid(&without), serde_json::from_value::<Message>(without).is_ok(), "{name}.{member}");
    }
}

#[test]
fn message_schemas_agree_with_the_wire_types() {
    let (access, key, aud) = (json!([item_with(json!({"exact": 1}))]), "A".repeat(43), "https://as.example/gnap");
    assert_agree::<AssertionClaims>(
        "delegation_assertion",
        json!({"parent_ref": "p", "child_key_thumbprint": key, "access": access, "aud": aud, "iat": 1, "exp": 2, "jti": "j"}),
    );
    assert_agree::<AttestationClaims>(
        "runtime_evidence",
        json!({"iss": "i", "aud": aud, "runtime_ref": "r", "parent_runtime_ref": "p", "key_thumbprint": key,
               "event": "start", "event_id": "e", "iat": 1, "exp": 2}),
    );
    assert_agree::<ReceiptClaims>(
        "receipt",
        json!({"receipt_id": "r", "root_ref": "r", "parent_ref": "p", "child_ref": "c", "child_key_thumbprint": key,
               "assertion_jti": "j", "access": access, "depth": 1, "iat": 1}),
    );
    assert_agree::<Reserve>(
        "reserve_request",
        json!({"resource_server": "tools", "access_token": "t", "reservation": "r", "proof_id": "p",
               "idempotency_key": "i", "operation": "op", "arguments": {"x": 1}}),
    );
    assert_agree::<ReserveDecision>("reserve_response", json!({"decision": "allow", "amount_reserved": true}));
    assert_agree::<ReserveDecision>(
        "reserve_response",
        json!({"decision": "deny", "code": "ceiling_reached", "description": "d", "required_access": access, "state": "used"}),
    );
    assert_agree::<Settle>(
        "settle_request",
        json!({"resource_server": "tools", "settlements": [{"reservation": "r", "outcome": "used", "totals": {"op.x": "1.50"}}]}),
    );
    assert_agree::<Settled>("settle_response", json!({"settlements": [{"reservation": "r", "state": "not_found"}]}));
}

#[test]
fn the_examples_in_the_manual_are_valid() {
    let page = include_str!("../../../docs/access.md");
    let arrays = page.split("```json").skip(1).map(|block| parse(block.split("```").next().unwrap()));
    let rows = page.lines().filter_map(|line| line.strip_suffix("}` |")?.rsplit_once("| `"));
    let examples: Vec<_> =
        arrays.chain(rows.map(|(_, cell)| json!([item_with(parse(&format!("{cell}}}")))]))).collect();
    assert_eq!(examples.len(), 20);
    for example in examples {
        parse_access(&example).unwrap();
    }
}
