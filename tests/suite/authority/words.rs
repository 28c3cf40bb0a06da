//! What owners and models are told, and where paths stand.

use agnap::authority::{Step, parse_access, visible};
use serde_json::json;

use super::{NOW, call, item_with, right};

#[test]
fn a_denial_names_the_operation_the_argument_and_the_limit() {
    let item = right(item_with(json!({"each": {"fields": {"n": {"range": {"min": 1, "max": "5"}}}}})));
    let denial = |arguments| item.covers(&call(arguments), NOW).unwrap_err().to_string();
    assert_eq!(
        denial(json!({"x": [{"n": 1}, {"n": 6}]})),
        "the argument “x[1].n” of “op” must be a number from 1 to 5"
    );
    assert_eq!(
        denial(json!({"x": [{}]})),
        "the argument “x[0].n” of “op” is missing, and must be a number from 1 to 5"
    );
    assert_eq!(denial(json!({"x": [], "draft": true})), "the argument “draft” of “op” is not granted: leave it out");

    let mut other = call(json!({}));
    assert!(item.covers(&other, NOW).unwrap_err().names_operation());
    other.operation = "issue.create".into();
    let denial = item.covers(&other, NOW).unwrap_err();
    assert_eq!(
        (denial.names_operation(), denial.to_string().as_str()),
        (false, "the operation “issue.create” is not granted")
    );
}

#[test]
fn errors_are_short_and_on_one_line_while_descriptions_are_whole() {
    let long = "é\n".repeat(50_000);
    let item = right(item_with(json!({"exact": long})));
    let errors = [
        item.covers(&call(json!({"x": 1})), NOW).unwrap_err().to_string(),
        item.covers(&call(json!({long.clone(): 1})), NOW).unwrap_err().to_string(),
        item.contains(&right(item_with(json!({"exact": 1})))).unwrap_err().to_string(),
        item.contains(&right(json!(long))).unwrap_err().to_string(),
        parse_access(&json!([item_with(json!({"fields": {long.clone(): {long.clone(): 1}}}))]))
            .unwrap_err()
            .to_string(),
    ];
    for error in errors {
        assert!(error.len() < 1_200 && !error.contains('\n'), "{error}");
    }
    assert_eq!(item.describe().actions[0].arguments[0].limit.matches("é⟨U+000A⟩").count(), 50_000);
}

#[test]
fn an_invalid_right_is_named_by_its_path() {
    let error = parse_access(&json!(["read", item_with(json!({"any": [{"range": {"max": "ten"}}]}))])).unwrap_err();
    assert!(error.to_string().starts_with("access[1].operations.op.x.any[0].range.max: must be a number"), "{error}");
}

#[test]
fn every_kind_has_plain_words() {
    for (constraint, words) in [
        (json!({"wildcard": true}), "anything"),
        (json!({"exact": "a” or “b\u{202E}"}), "exactly “a⟨U+201D⟩ or ⟨U+201C⟩b⟨U+202E⟩”"),
        (json!({"one_of": ["1", 1, null]}), "one of null, 1 or “1”"),
        (json!({"not_one_of": ["main"]}), "any text except “main”"),
        (
            json!({"range": {"max": "9.50", "currency": "USD"}}),
            "an amount of at most 9.50 in “USD” (as value and currency)",
        ),
        (json!({"contains": {"k": "\u{200B}"}}), r#"a list that includes {"k":"⟨U+200B⟩"}"#),
        (json!({"subset": ["a", "b"]}), "a list with nothing but “a” or “b”"),
        (json!({"prefix_in": ["fix/"]}), "text that starts with “fix/”"),
        (
            json!({"domain_in": ["bücher.test"]}),
            "a plain http(s) URL or one e-mail address at “xn--bcher-kva.test”, subdomains included",
        ),
        (json!({"path_in": ["/r/"], "except": [".env"]}), "an absolute path at or under “/r”, except “**/.env”"),
        (json!({"cidr_in": ["10.0.0.0/8"]}), "an IP address in 10.0.0.0/8"),
        (json!({"regex": "a+"}), "text that wholly matches the regular expression “a+”"),
        (json!({"each": {"max_length": 3}}), "a list in which each entry is text or a list, at most 3 long"),
        (
            json!({"fields": {"a": {"exact": 1, "optional": true}}}),
            "an object with only these fields: {“a”, if present, is exactly 1}",
        ),
        (
            json!({"all": [{"exact": 1}, {"any": [{"exact": 1}, {"exact": 2}]}]}),
            "(exactly 1) and ((exactly 1) or (exactly 2))",
        ),
    ] {
        let argument = right(item_with(constraint)).describe().actions.remove(0).arguments.remove(0);
        assert_eq!((argument.limit.as_str(), argument.unconstrained), (words, words == "anything"));
    }
    let typed = right(json!({"type": "photo\u{E0041}", "actions": ["read", "write"]})).describe().actions.remove(0);
    assert_eq!((typed.name.as_str(), typed.arguments[0].limit.as_str()), ("photo⟨U+E0041⟩", "“read” and “write”"));
    assert_eq!(visible("naïve 日本語"), "naïve 日本語");
}

#[test]
fn path_arguments_lead_to_every_string_under_a_path_in() {
    let under = |directory| json!({"path_in": [directory]});
    let item = right(json!({"type": "agent_operation", "operations": {"op": {
        "note": {"wildcard": true},
        "edits": {"each": {"fields": {"file": {"any": [under("/a"), {"all": [under("/b/"), {"max_length": 9}]}]}}}},
    }}}));
    let [place] = item.path_arguments("op").try_into().unwrap();
    assert_eq!(place.steps, [Step::Field("edits".into()), Step::Each, Step::Field("file".into())]);
    assert_eq!(place.directories, ["/a", "/b"]);
    let mut edits = call(json!({"note": "n", "edits": [{"file": "x"}, {"file": 1}, "y", {"file": "z"}]}));
    assert_eq!(place.strings_mut(&mut edits.arguments), ["x", "z"]);
    assert_eq!(item.path_arguments("other"), []);
}
