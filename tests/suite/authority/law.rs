//! The containment law on generated rights: whatever a contained child covers, its parent covers.

use std::collections::BTreeMap;

use agnap::authority::{Call, Right};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Map, Value, json};
use time::Duration;

use super::{NOW, assert_reads_back, call, item_with, parse, right};

const KINDS: [&str; 17] = [
    "exact",
    "one_of",
    "not_one_of",
    "range",
    "contains",
    "subset",
    "prefix_in",
    "domain_in",
    "path_in",
    "cidr_in",
    "regex",
    "max_length",
    "fields",
    "each",
    "all",
    "any",
    "wildcard",
];
const LEAVES: usize = 12;

/// Values on both sides of every boundary that the generator draws.
const SCALARS: &str = r#"[null, true, -1, 0, 1, 1.0, 2, 2.5, 3, 30e-1, 3.00000000000000000000000000000001, 1e99,
    "1", "2.5", "3", "", "a", "a", "ab", "abc", "b", "ba", "éé", "a\n",
    "https://a.test", "https://x.a.test/p", "https://xa.test", "https://a.test@b.test", "u@a.test", "u@b.test",
    "/", "/r", "/r/", "/r/a", "//r/./a", "/r/a/k", "/r/a/k/x", "/r/b", "/r/b/k", "/r/b/f.pem", "/ra", "/r/../s",
    "10.0.0.1", "10.0.1.1", "10.200.0.1", "11.0.0.1", "::ffff:10.0.0.1", "2001:db8::1"]"#;
const COMPOUNDS: &str = r#"[[], [1], [1.0, 2], [2], [1, 1, 1, 1], ["a"], ["a", "ab"], ["a", 1], ["b"], [[1]], [[]], ["/r/a"],
    ["10.0.0.1"], ["u@a.test"], [{}], {}, {"value": 1}, {"value": "a"}, {"currency": "USD"}, {"value": [1]},
    {"value": 1, "currency": "USD"}, {"value": "2.5", "currency": "USD"}, {"value": 3, "currency": "USD"},
    {"value": 1, "currency": "EUR"}, {"value": "a", "currency": "USD"}, {"value": 1, "currency": "USD", "z": 1}]"#;

struct Generator {
    random: StdRng,
    scalars: Vec<Value>,
    values: Vec<Value>,
}

impl Generator {
    fn new(seed: u64) -> Self {
        let list = |text| parse(text).as_array().unwrap().clone();
        Self {
            random: StdRng::seed_from_u64(seed),
            scalars: list(SCALARS),
            values: [list(SCALARS), list(COMPOUNDS)].concat(),
        }
    }

    fn chance(&mut self, probability: f64) -> bool {
        self.random.random_bool(probability)
    }

    fn pick(&mut self, options: Value) -> Value {
        options.as_array().unwrap().choose(&mut self.random).unwrap().clone()
    }

    fn some(&mut self, options: Value) -> Value {
        (0..self.random.random_range(1..=2)).map(|_| self.pick(options.clone())).collect()
    }

    fn inner(&mut self, depth: usize) -> Value {
        let kind = KINDS[self.random.random_range(0..if depth == 0 { LEAVES } else { KINDS.len() - 1 })];
        self.constraint(kind, depth.saturating_sub(1))
    }

    fn maybe_optional(&mut self, mut constraint: Value) -> Value {
        if self.chance(0.3) {
            constraint["optional"] = json!(true);
        }
        constraint
    }

    fn range(&mut self) -> Value {
        let mut range = json!({});
        for (member, options) in [("min", json!([-1, "0", 1])), ("max", json!([1.0, "2.5", 3]))] {
            if self.chance(0.6) {
                range[member] = self.pick(options);
            }
        }
        range
    }

    fn fields(&mut self, depth: usize) -> Value {
        let value = match self.random.random_range(0..4) {
            0 => json!({"wildcard": true}),
            1 => self.inner(depth),
            _ => json!({"range": self.range()}),
        };
        let mut fields = json!({"value": self.maybe_optional(value)});
        if self.chance(0.8) {
            let currency = self.pick(json!([{"exact": "USD"}, {"exact": "USD"}, {"one_of": ["USD", "EUR"]}]));
            fields["currency"] = self.maybe_optional(currency);
        }
        fields
    }

    fn constraint(&mut self, kind: &str, depth: usize) -> Value {
        let body = match kind {
            "wildcard" => json!(true),
            "exact" => self.values.choose(&mut self.random).unwrap().clone(),
            "one_of" => {
                // Neighbours are alike, so that one constraint often allows both.
                let pair = self.random.random_range(0..self.scalars.len() - 1);
                self.some(json!(self.scalars[pair..pair + 2]))
            }
            "not_one_of" if self.chance(0.3) => self.some(json!([1, 2, 3.0])),
            "not_one_of" => self.some(json!(["a", "ab", "/r/a", "10.0.0.1", "u@a.test"])),
            "range" => {
                let mut range = self.range();
                if self.chance(0.4) {
                    range["currency"] = self.pick(json!(["USD", "USD", "EUR"]));
                }
                range
            }
            "contains" => self.pick(json!([1, 1.0, 2, "a"])),
            "subset" => self.some(json!([1, 2, "a", "ab", [1]])),
            "prefix_in" => self.some(json!(["a", "ab", "b", "/r", "/r/", "https://a.test", "10."])),
            "domain_in" => self.some(json!(["test", "a.test", "x.a.test", "b.test"])),
            "path_in" => self.some(json!(["/", "/r", "/r/a", "/r/a/k", "/r/b/", "/ra"])),
            "cidr_in" => {
                self.some(json!(["10.0.0.0/8", "10.0.0.0/9", "10.128.0.0/9", "10.0.0.0/24", "0.0.0.0/0", "::/0"]))
            }
            "regex" => self.pick(json!(["a|ab", "[a-z]+", ".{0,2}", "/r.*", "[0-9.]+"])),
            "max_length" => self.pick(json!([0, 1, 2, 3, 20])),
            "fields" => self.fields(depth),
            "each" if self.chance(0.3) => json!({"one_of": self.some(json!([1, 2, "a"]))}),
            "each" => self.inner(depth),
            "all" => {
                // Parts of unrelated kinds would seldom allow anything.
                let kind = KINDS[self.random.random_range(0..KINDS.len() - 3)];
                let other = if self.chance(0.5) { self.constraint(kind, depth) } else { json!({"max_length": 20}) };
                let other = if self.chance(0.2) { json!({"any": [other, self.inner(depth)]}) } else { other };
                json!([self.constraint(kind, depth), other])
            }
            "any" if self.chance(0.5) => {
                let kind = KINDS[self.random.random_range(0..KINDS.len() - 3)];
                json!([self.constraint(kind, depth), self.constraint(kind, depth)])
            }
            _ => json!([self.inner(depth), self.inner(depth)]),
        };
        let mut constraint = json!({kind: body});
        if kind == "path_in" && self.chance(0.5) {
            constraint["except"] = self.some(json!(["k", "*.pem", "/r/a", "/r/a/**", "/r/*/k", "/r/{a,b}/k"]));
        }
        constraint
    }
}

/// The pairs of kinds for which the profile promises a yes in ordinary cases.
fn can_contain(parent: &str, child: &str) -> bool {
    match (parent, child) {
        ("wildcard", _) => true,
        (_, "wildcard") => false,
        ("contains" | "subset" | "each" | "fields", "one_of") => false,
        (_, "exact" | "one_of" | "all" | "any") | ("all" | "any", _) => true,
        ("not_one_of", "prefix_in" | "domain_in" | "path_in" | "cidr_in" | "regex") | ("max_length", "regex") => true,
        ("each", "subset") | ("subset", "each") | ("range", "fields") | ("fields", "range") => true,
        _ => parent == child,
    }
}

#[test]
fn every_pair_of_kinds_obeys_the_law() {
    let mut generator = Generator::new(9635);
    let calls: Vec<Call> =
        generator.values.iter().map(|value| call(json!({"x": value}))).chain([call(json!({}))]).collect();
    assert!(calls.len() <= 128);
    let mut constraints = Vec::new();
    for kind in KINDS {
        let count = match kind {
            "exact" => 120,
            "one_of" | "all" | "any" => 50,
            _ => 20,
        };
        for index in 0..count {
            let constraint = generator.constraint(kind, 1);
            // Chance alone seldom puts a narrow constraint inside a combination and beside it too.
            if index < 5 && kind != "wildcard" {
                let other = generator.constraint(kind, 1);
                constraints.push(("all", json!({"all": [constraint, {"any": [other, constraint]}]})));
                constraints.push(("any", json!({"any": [constraint, {"all": [other, constraint]}]})));
            }
            constraints.push((kind, if index < 5 { constraint } else { generator.maybe_optional(constraint) }));
        }
    }
    let with_coverage = |(kind, constraint)| {
        let item = right(item_with(constraint));
        // One bit for each call.
        let covered = calls.iter().fold(0_u128, |bits, call| bits << 1 | u128::from(item.covers(call, NOW).is_ok()));
        (kind, item, covered)
    };
    let rights: Vec<_> = constraints.into_iter().map(with_coverage).collect();

    let mut witnessed = BTreeMap::<_, usize>::new();
    let mut vacuous = 0;
    for (parent_kind, parent, parent_covers) in &rights {
        for (child_kind, child, child_covers) in rights.iter().filter(|(_, child, _)| parent.permits(child)) {
            assert_eq!(child_covers & !parent_covers, 0, "{parent:?} claims to contain {child:?}");
            if *child_covers == 0 {
                vacuous += 1;
            } else if !std::ptr::eq(parent, child) {
                *witnessed.entry((*parent_kind, *child_kind)).or_default() += 1;
            }
        }
    }
    let pairs = KINDS
        .iter()
        .flat_map(|&parent| KINDS.map(|child| (parent, child)))
        .filter(|&(parent, child)| can_contain(parent, child));
    let scarce: Vec<_> =
        pairs.map(|pair| (pair, witnessed.get(&pair).copied().unwrap_or(0))).filter(|(_, count)| *count < 5).collect();
    assert_eq!(scarce, [], "too few true containments in which the child covers a call");
    let total: usize = witnessed.values().sum();
    assert!(total > 20_000 && vacuous < total / 2, "{total} witnessed, {vacuous} vacuous");
}

impl Generator {
    fn arguments(&mut self) -> Value {
        let mut arguments = Map::new();
        for name in ["x", "y"] {
            let constraint =
                self.pick(json!([null, {"wildcard": true}, {"wildcard": true}, {"range": {"max": 2}}, {"exact": 1}]));
            if !constraint.is_null() {
                arguments.insert(name.into(), self.maybe_optional(constraint));
            }
        }
        arguments.into()
    }

    fn item(&mut self) -> Right {
        let mut item =
            json!({"type": "agent_operation", "operations": {"op": self.arguments()}, "validity": {}, "ceilings": {}});
        if self.chance(0.3) {
            item["operations"]["other"] = json!({});
            item["ceilings"]["other"] = json!({"calls": 1});
        }
        for (bound, hours) in [("not_before", json!(["09", "11", "13"])), ("not_after", json!(["13", "14"]))] {
            if self.chance(0.4) {
                item["validity"][bound] = json!(format!("2027-03-01T{}:00:00Z", self.pick(hours).as_str().unwrap()));
            }
        }
        if self.chance(0.5) {
            item["ceilings"]["op"] =
                self.pick(json!([{"calls": 1}, {"calls": 2}, [{"calls": 1, "per": "day"}, {"calls": 3}]]));
        }
        if item["operations"]["op"].get("x").is_some() && self.chance(0.4) {
            item["ceilings"]["op.x"] = json!({"total": self.pick(json!(["1.5", "3"]))});
        }
        right(item)
    }
}

#[test]
fn whole_items_obey_the_law_with_what_they_inherit() {
    let mut generator = Generator::new(9767);
    let choices = [None, Some(1), Some(2), Some(3)];
    let with = |x: Option<i32>, y: Option<i32>| {
        [("x", x), ("y", y)].into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    };
    let calls: Vec<_> = choices.iter().flat_map(|&x| choices.map(|y| call(with(x, y)))).collect();
    let (mut contained, mut covered) = (0, 0);
    for _ in 0..4_000 {
        let (parent, child) = (generator.item(), generator.item());
        let issued = child.under(parent.validity(), parent.ceilings());
        if generator.chance(0.1) {
            assert_reads_back(&issued);
            assert_reads_back(&issued.restrict(|operation| operation == "op").unwrap());
        }
        assert_eq!(parent.permits(&child), parent.contains(&issued).is_ok(), "{parent:?} {issued:?}");
        if parent.contains(&child).is_err() {
            continue;
        }
        contained += 1;
        for ceiling in parent.ceilings().on("op") {
            let same = |own: &&agnap::authority::Ceiling| (own.key(), own.per()) == (ceiling.key(), ceiling.per());
            assert!(issued.ceilings().iter().find(same).unwrap().limit() <= ceiling.limit());
            assert!(child.ceilings().iter().find(same).is_none_or(|own| own.limit() <= ceiling.limit()));
        }
        for now in [-4, -2, 0, 1, 2].map(|hours| NOW + Duration::hours(hours)) {
            for call in calls.iter().filter(|call| issued.covers(call, now).is_ok()) {
                covered += 1;
                assert!(
                    parent.covers(call, now).is_ok() && child.covers(call, now).is_ok(),
                    "{parent:?} {child:?} {call:?}"
                );
            }
        }
    }
    assert!(contained > 500 && covered > 5_000, "{contained} containments, {covered} covered calls");
}
