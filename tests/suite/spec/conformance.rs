//! spec/conformance.md stays true to the suite.

use std::collections::HashSet;
use std::process::Command;

const TABLE: &str = include_str!("../../../spec/conformance.md");

fn tests_in(text: &str) -> impl Iterator<Item = &str> {
    text.split('`').skip(1).step_by(2).filter(|code| code.contains("::"))
}

#[test]
fn every_row_has_evidence_that_exists() {
    let listing =
        Command::new(std::env::current_exe().unwrap()).args(["--list", "--format", "terse"]).output().unwrap();
    let listing = String::from_utf8(listing.stdout).unwrap();
    let names = listing.lines().filter_map(|line| line.strip_suffix(": test"));
    let known: HashSet<_> = names.map(|name| name.trim_end_matches("::sqlite")).collect();
    let missing: Vec<_> = tests_in(TABLE).filter(|name| !known.contains(name)).collect();
    assert!(missing.is_empty(), "spec/conformance.md names tests that do not exist: {missing:#?}");

    let (mut ids, mut shown, mut inapplicable, mut unmet) = (HashSet::new(), 0, 0, 0);
    for row in TABLE.lines().filter(|line| line.starts_with("| 9")) {
        let [id, _, _, evidence] = row.split(" | ").collect::<Vec<_>>()[..] else { panic!("not four cells: {row}") };
        assert!(ids.insert(id), "{id} has two rows");
        match evidence.split_once(": ") {
            Some(("Does not apply", _)) => inapplicable += 1,
            Some(("Not met", _)) => unmet += 1,
            _ if tests_in(evidence).next().is_some() => shown += 1,
            _ => panic!("neither a test nor a reason: {row}"),
        }
    }
    let counts = format!("{shown} are shown by a test, {inapplicable} do not apply and {unmet} are not met");
    assert!(TABLE.replace('\n', " ").contains(&counts), "the introduction should say that {counts}");
}
