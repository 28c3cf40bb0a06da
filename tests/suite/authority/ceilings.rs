//! Ceilings, windows and inheritance.

use agnap::authority::{Ceiling, Ceilings, Right, Validity, Window};
use serde_json::{Value, json};
use time::Duration;
use time::macros::datetime;

use super::{NOW, assert_fails, assert_reads_back, call, item_with, parse, right};

fn standalone(written: Value) -> Ceilings {
    serde_json::from_value(written).unwrap()
}

fn words(item: &Right) -> Vec<String> {
    item.ceilings().iter().map(Ceiling::describe).collect()
}

#[test]
fn windows_follow_the_utc_calendar() {
    let now = datetime!(2028-03-01 00:59:30.5 +01:00);
    for (window, start) in [
        (Window::Minute, datetime!(2028-02-29 23:59 UTC)),
        (Window::Hour, datetime!(2028-02-29 23:00 UTC)),
        (Window::Day, datetime!(2028-02-29 0:00 UTC)),
        (Window::Month, datetime!(2028-02-01 0:00 UTC)),
    ] {
        assert_eq!((window.start(now), window.end(now)), (start, datetime!(2028-03-01 0:00 UTC)));
        assert_eq!(window.start(window.end(now)), window.end(now));
    }
}

#[test]
fn an_amount_is_present_not_negative_exact_and_in_its_currency() {
    let ceilings = standalone(json!({"op.x": {"total": "200.00", "currency": "USD"}}));
    let cost =
        |arguments: &str| ceilings.on("op").next().unwrap().cost(&call(parse(arguments))).map(|cost| cost.to_string());
    for (amount, expected) in [(r#""1.50""#, "1.50"), ("15e-1", "1.5"), ("1e3", "1000"), (r#""-0""#, "0")] {
        assert_eq!(cost(&format!(r#"{{"x": {amount}, "currency": "USD"}}"#)).unwrap(), expected);
        assert_eq!(cost(&format!(r#"{{"x": {{"value": {amount}, "currency": "USD"}}}}"#)).unwrap(), expected);
    }
    for amount in ["-1", "1e28", "1e-29", "1e999999999", "null", r#""1e2""#, r#"{"value": 1, "currency": "EUR"}"#] {
        assert_fails(cost(&format!(r#"{{"x": {amount}, "currency": "USD"}}"#)), "counts against a ceiling");
    }
    for arguments in [r#"{"currency": "USD"}"#, r#"{"x": 1}"#, r#"{"x": 1, "currency": "usd"}"#] {
        assert!(cost(arguments).unwrap_err().to_string().contains("“x” of “op” counts against a ceiling"));
    }
}

#[test]
fn a_child_inherits_the_lower_of_each_ceiling_and_every_window() {
    let parent = right(json!({"type": "agent_operation",
        "operations": {"op": {"x": {"range": {"currency": "USD"}}}, "other": {}},
        "ceilings": {"op": {"calls": 3, "per": "hour"}, "other": {"calls": 1}, "op.x": {"total": "200.00", "currency": "USD"}}}));
    let mut child = item_with(json!({"exact": {"value": "5", "currency": "USD"}}));
    child["ceilings"] = json!({"op": {"calls": 1}, "op.x": {"total": "50"}});
    let issued = right(child).under(parent.validity(), parent.ceilings());
    assert_eq!(words(&issued), ["at most 1 call in all", "at most 3 calls an hour", "at most 50 USD of x in all"]);
    assert_eq!(
        json!(issued)["ceilings"],
        json!({"op": [{"calls": 1}, {"calls": 3, "per": "hour"}], "op.x": {"total": "50", "currency": "USD"}})
    );
    assert_reads_back(&issued);
    assert_eq!(words(&parent.restrict(|operation| operation == "other").unwrap()), ["at most 1 call in all"]);
    assert_eq!(parent.restrict(|_| false), None);
}

#[test]
fn a_ceiling_that_the_item_could_not_state_is_kept_and_marked() {
    let outer = standalone(json!({"op.x": [{"total": "9", "currency": "USD"}, {"calls": 2}]}));
    for operations in
        [json!({"op": {}}), json!({"op": {"x": {"wildcard": true}}}), json!({"op": {"x": {"exact": 1}}, "op.x": {}})]
    {
        let issued =
            right(json!({"type": "agent_operation", "operations": operations})).under(Validity::default(), &outer);
        let ceiling = issued.ceilings().on("op").next().unwrap();
        assert_eq!(json!(ceiling), json!({"total": "9", "currency": "USD", "inherited": true}));
        assert_fails(ceiling.cost(&call(json!({"x": 1}))), "counts against a ceiling");
        assert_reads_back(&issued);
    }
}

#[test]
fn a_key_divides_by_the_items_names_or_else_at_its_last_dot() {
    let item = right(json!({"type": "agent_operation", "operations": {"op": {"fee.net": {"wildcard": true}}},
        "ceilings": {"op.fee.net": {"total": "1"}}}));
    assert_eq!(item.ceilings().on("op").next().unwrap().argument(), Some("fee.net"));
    assert_reads_back(&item);
    let operators: Ceilings = toml::from_str(r#""op.fee.net" = { total = 1.5, per = "day" }"#).unwrap();
    assert_eq!(operators.on("op.fee").next().unwrap().describe(), "at most 1.5 of net a day");
}

#[test]
fn times_that_do_not_overlap_leave_an_item_that_covers_nothing() {
    let mut child = item_with(json!({"wildcard": true}));
    child["validity"] = json!({"not_before": "2027-03-01T14:00:00.000+00:00"});
    let issued = right(child).under(Validity { not_before: None, not_after: Some(NOW) }, &Ceilings::default());
    (-3..4)
        .for_each(|hours| assert_fails(issued.covers(&call(json!({})), NOW + Duration::hours(hours)), "granted only"));
    assert_reads_back(&issued);
}

#[test]
fn the_right_for_one_call_covers_only_that_call_once() {
    let asked = call(json!({"a": {"b": [1.5, null]}, "": []}));
    let item = Right::for_one_call(&asked, NOW + Duration::MINUTE).unwrap();
    assert!(item.covers(&asked, NOW).is_ok());
    assert_fails(item.covers(&asked, NOW + Duration::MINUTE), "granted only");
    assert_fails(item.covers(&call(json!({"a": {"b": [1.5, null]}})), NOW), "is missing");
    assert_eq!(words(&item), ["at most 1 call in all"]);
    assert_reads_back(&item);
}
