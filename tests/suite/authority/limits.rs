//! What users bring works, and what is past a limit is refused.

use agnap::authority::limits::{MAX_ITEMS, MAX_JSON_DEPTH, MAX_LIST, MAX_NESTING, MAX_NUMBER_DIGITS, sharing_work};
use agnap::authority::{Right, json as strict, parse_access};
use serde_json::{Map, Value, json};

use super::{NOW, assert_fails, assert_reads_back, call, item_with, right};

fn nested(open: &str, close: &str, levels: usize) -> String {
    let constraint = format!(r#"{}{{"exact": 1}}{}"#, open.repeat(levels - 1), close.repeat(levels - 1));
    format!(r#"{{"type": "agent_operation", "operations": {{"op": {{"x": {constraint}}}}}}}"#)
}

#[test]
fn constraints_nest_to_the_limit_and_no_further() {
    for (open, close) in
        [(r#"{"all": ["#, "]}"), (r#"{"any": ["#, "]}"), (r#"{"each": "#, "}"), (r#"{"fields": {"f": "#, "}}")]
    {
        let read = |levels| serde_json::from_str::<Right>(&nested(open, close, levels));
        assert_reads_back(&read(MAX_NESTING).unwrap());
        for levels in [MAX_NESTING + 1, 100_000] {
            assert!(read(levels).unwrap_err().to_string().contains("nested more than"));
        }
        assert_fails(strict::parse(nested(open, close, 100_000).as_bytes()), "nested more than");
    }
}

#[test]
fn a_deep_value_built_in_memory_is_refused_before_it_is_walked() {
    let mut deep = call(json!({}));
    deep.arguments.insert("x".into(), (0..100_000).fold(Value::Null, |inner, _| Value::Array(vec![inner])));
    assert_fails(Right::for_one_call(&deep, NOW), "nested more than");
    assert_fails(parse_access(&deep.arguments["x"]), "nested more than");
    // Dropping it would recurse.
    std::mem::forget(deep);
}

#[test]
fn json_and_arrays_stop_at_their_limits() {
    let arrays = |depth| strict::parse(format!("{}1.5{}", "[".repeat(depth), "]".repeat(depth)).as_bytes()).is_ok();
    assert_eq!((arrays(MAX_JSON_DEPTH), arrays(MAX_JSON_DEPTH + 1)), (true, false));
    let number = |digits| strict::parse("1".repeat(digits).as_bytes()).is_ok();
    assert_eq!((number(MAX_NUMBER_DIGITS), number(MAX_NUMBER_DIGITS + 1)), (true, false));
    let items = |count| parse_access(&json!(vec!["read"; count])).is_ok();
    assert_eq!((items(MAX_ITEMS), items(MAX_ITEMS + 1)), (true, false));
    assert_fails(Right::from_json(&item_with(json!({"one_of": vec![true; MAX_LIST + 1]}))), "must be an array of");
}

#[test]
fn a_grant_of_500_operations_works() {
    let item = |max: u32| {
        let arguments = |index| json!({"x": {"range": {"max": max}}, "id": {"regex": format!("t{index}-[a-z0-9]{{1,32}}")}, "word": {"regex": r"\w{1,64}"}});
        let operations: Map<_, _> = (0..500).map(|index| (format!("op{index}"), arguments(index))).collect();
        right(json!({"type": "agent_operation", "operations": operations}))
    };
    let (parent, child) = (item(9), item(5));
    parent.contains(&child).unwrap();
    assert_fails(child.contains(&parent), "not shown to be within its limit");
    let mut last = call(json!({"x": 5, "id": "t499-a", "word": "é"}));
    last.operation = "op499".into();
    child.covers(&last, NOW).unwrap();
}

#[test]
fn long_lists_compare_within_the_bound_on_work() {
    let list = |kind: &str, step| {
        right(item_with(json!({kind: (0..20_000).step_by(step).map(|n| format!("h{n}.test")).collect::<Vec<_>>()})))
    };
    for kind in ["one_of", "subset", "prefix_in", "domain_in"] {
        list(kind, 1).contains(&list(kind, 2)).unwrap();
    }
}

#[test]
fn a_call_with_a_mebibyte_of_arguments_can_be_asked_for() {
    let large = call(json!({"x": "a".repeat(1 << 20), "rows": vec![json!({"k": 1}); 10_000]}));
    let item = Right::for_one_call(&large, NOW + time::Duration::MINUTE).unwrap();
    item.covers(&large, NOW).unwrap();
    assert_reads_back(&item);
    let open = json!({"op": {"x": {"regex": "[a-z]*"}, "rows": {"each": {"fields": {"k": {"range": {"min": 0}}}}}}});
    right(json!({"type": "agent_operation", "operations": open})).contains(&item).unwrap();
}

#[test]
fn the_patterns_of_an_access_array_share_one_budget() {
    let items = |count: usize, pattern: &str| {
        (0..count).map(|n| item_with(json!({"regex": format!("{pattern}{n}")}))).collect::<Value>()
    };
    for (pattern, too_many) in [(r"\w{200}", 10), (r"(?i)[\W]", 100)] {
        parse_access(&items(2, pattern)).unwrap();
        assert!(parse_access(&items(too_many, pattern)).unwrap_err().to_string().contains("expanded size"));
    }
}

#[test]
fn a_check_that_would_take_too_long_says_no() {
    let slow = right(item_with(json!({"regex": "(.*a){1000}"})));
    let denial = slow.covers(&call(json!({"x": "a".repeat(1 << 20)})), NOW).unwrap_err();
    assert!(denial.to_string().contains("too much work"));

    // Running out inside a negation must not read as "does not match".
    let excluding = right(item_with(json!({"not_one_of": ["a".repeat(1 << 20)]})));
    assert_fails(excluding.contains(&slow), "too much work");

    let wide =
        |kind: &str, leaf: fn(u32) -> Value| right(item_with(json!({kind: (0..3_000).map(leaf).collect::<Vec<_>>()})));
    let (parent, child) = (wide("any", |n| json!({"contains": n})), wide("all", |n| json!({"max_length": n})));
    assert!(parent.contains(&child).unwrap_err().to_string().contains("too much work"));
}

#[test]
fn a_stored_right_reads_back_when_shared_work_has_run_out() {
    let mut priced = item_with(json!({"range": {"currency": "USD"}}));
    priced["ceilings"] = json!({"op.x": {"total": "1", "currency": "USD"}});
    let (priced, slow) = (right(priced), right(item_with(json!({"regex": "(.*a){1000}"}))));
    sharing_work(|| {
        assert_fails(slow.covers(&call(json!({"x": "a".repeat(1 << 20)})), NOW), "too much work");
        assert_fails(priced.covers(&call(json!({"x": {"value": 1, "currency": "USD"}})), NOW), "too much work");
        assert_reads_back(&priced);
    });
}
