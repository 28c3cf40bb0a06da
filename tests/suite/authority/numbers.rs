//! Strict JSON and exact numbers.

use agnap::authority::{Right, add_exactly, json as strict, parse_decimal};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use super::{NOW, assert_fails, call, item_with, parse, right};

#[test]
fn a_document_with_two_readings_is_refused() {
    for (text, cause) in [
        (r#"{"a": [{"k": 1, "\u006b": 2}]}"#, "“k” appears twice"),
        (r#"{"$serde_json::private::Number": "1"}"#, "reserved"),
        (r#"{"\u0024serde_json::private::Number": "1"}"#, "reserved"),
        (r#"{"$serde_json::private::Number": 1.5}"#, "reserved"),
        (r#"{"a": 1, "$serde_json::private::Number": "1"}"#, "reserved"),
        (r#"{"$serde_json::private::RawValue": "1"}"#, "reserved"),
        ("{} {}", "trailing"),
    ] {
        let error = strict::parse(text.as_bytes()).unwrap_err().to_string();
        assert!(error.contains(cause), "{text}: {error}");
    }
    assert_fails(serde_json::from_str::<Right>(r#"{"type": "a", "type": "b"}"#), "appears twice");
}

#[test]
fn canonical_text_sorts_keys_and_spells_equal_numbers_alike() {
    let value = parse(r#"{"b": [1.0, 10e-1, -0, 0.050, 12e2, -1.25, 10e999999998], "a": "\u00e9\n"}"#);
    assert_eq!(strict::canonical(&value), r#"{"a":"é\n","b":[1,1,0,0.05,1200,-1.25,1e999999999]}"#);
}

#[test]
fn any_spelling_of_a_number_compares_as_its_value() {
    let mut random = StdRng::seed_from_u64(28);
    let mut spell = |thousandths: i64| {
        let (shift, zeros) = (random.random_range(0..6_usize), "0".repeat(random.random_range(0..3)));
        let digits = format!("{:0width$}", thousandths.abs(), width = shift + 1);
        let (whole, fraction) = digits.split_at(digits.len() - shift);
        let point = if shift == 0 { String::new() } else { format!(".{fraction}{zeros}") };
        parse(&format!("{}{whole}{point}e{}", if thousandths < 0 { "-" } else { "" }, shift as i64 - 3))
    };
    let samples = [-100_000, -1_010, -1_001, -1_000, -10, -1, 0, 1, 9, 10, 11, 100, 999, 1_000, 1_001, 1_100, 10_000];
    for (a, b) in samples.iter().flat_map(|&a| samples.map(|b| (a, b))).cycle().take(1_500) {
        let (bound, value) = (spell(a), spell(b));
        assert_eq!(strict::canonical(&bound) == strict::canonical(&value), a == b, "{bound} {value}");
        let covers = |constraint| right(item_with(constraint)).covers(&call(json!({"x": value})), NOW).is_ok();
        assert_eq!(
            (covers(json!({"range": {"max": bound}})), covers(json!({"exact": bound}))),
            (b <= a, a == b),
            "{bound} {value}"
        );
    }
}

#[test]
fn decimals_are_plain_and_sums_are_never_rounded() {
    for text in ["", "-", "1.", ".1", "1e1", "1_0", " 1", "١", "--1", &"1".repeat(29)] {
        assert_eq!(parse_decimal(text), None, "{text}");
    }
    let sum =
        |a: &str, b: &str| add_exactly(parse_decimal(a).unwrap(), parse_decimal(b).unwrap()).map(|sum| sum.to_string());
    let large = "9".repeat(28);
    assert_eq!(sum("0.10", "+0.2").unwrap(), "0.30");
    assert_eq!(sum("1", "-2.5").unwrap(), "-1.5");
    assert_eq!(sum(&large, "0.1"), None);
    assert_eq!(sum(&large, "0.000000000000000000000000001"), None);
    assert_eq!(sum(&large, "1.000000000000000000000000000").unwrap(), format!("1{}", "0".repeat(28)));
}
