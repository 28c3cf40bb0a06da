//! What an owner must repeat before a risky request is approved (PACE's `confirmation_repeat`).

use std::sync::Arc;

use rust_decimal::Decimal;
use serde_json::{Value, json};

use crate::authority::{Right, parse_decimal, visible};
use crate::domain::{Cause, Error, OwnerRef, Patterns, RequestedTokens, Txn};
use crate::protocol::{Challenge, Threshold};

const MAX_ENTRIES: usize = 100;
const MAX_NAME_BYTES: usize = 400;
const MAX_TARGET_BYTES: usize = 64;
/// Arguments that say whom or what a call acts on, the most telling first.
const TARGET_ARGUMENTS: [&str; 10] =
    ["recipient", "to", "destination", "target", "account", "repository", "repo", "path", "url", "host"];

/// An owner's own threshold, stored under [`OwnThreshold::id`].
#[derive(Default)]
pub struct OwnThreshold(pub Threshold);

impl OwnThreshold {
    /// The record's id. It follows the account, which outlasts being disabled, where an [`OwnerRef`] does not.
    pub fn id(txn: &mut Txn, owner: &OwnerRef) -> String {
        txn.owner(owner).map_or_else(|| owner.storage_key(), |owner| owner.account_id())
    }

    pub fn of(txn: &mut Txn, owner: &OwnerRef) -> Arc<Self> {
        let id = Self::id(txn, owner);
        txn.get(&id).unwrap_or_default()
    }
}

record!(OwnThreshold, Misc, "threshold/");

impl Threshold {
    pub(crate) fn check(&self) -> Result<(), String> {
        if self.operations.len() + self.amounts.len() > MAX_ENTRIES {
            return Err(format!("a threshold has {MAX_ENTRIES} entries at most"));
        }
        let is_name = |name: &str| {
            name.len() <= MAX_NAME_BYTES && !name.contains(|c: char| c == '*' || c.is_control()) && name.trim() == name
        };
        let is_pattern = |text: &str| !text.is_empty() && is_name(text.strip_suffix('*').unwrap_or(text));
        if let Some(pattern) = self.operations.iter().find(|pattern| !is_pattern(pattern)) {
            return Err(format!("{pattern:?} is not the name of an operation; a `*` may only come last"));
        }
        for (key, amount) in &self.amounts {
            if !is_name(key) || key.rsplit_once('.').is_none_or(|(start, end)| start.is_empty() || end.is_empty()) {
                return Err(format!("{key:?} is not an operation and its argument, as in `payment.create.amount`"));
            }
            if parse_decimal(amount).is_none_or(|amount| amount < Decimal::ZERO) {
                return Err(format!("the amount of `{key}` must be a plain decimal such as 100.00, not {amount:?}"));
            }
        }
        Ok(())
    }
}

/// A challenge with its answer.
#[derive(Clone, Debug)]
pub struct ExpectedChallenge {
    pub challenge: Challenge,
    expected: String,
}

impl ExpectedChallenge {
    fn new(risk: &str, what: &str, expected: &str) -> Self {
        let expected = visible(expected).into_owned();
        let prompt = format!("{} To approve, repeat the {what}: {expected}", visible(risk));
        Self { challenge: Challenge { prompt }, expected }
    }

    /// Case, surrounding space and trailing zeros do not matter.
    pub fn accepts(&self, response: &str) -> bool {
        let response = response.trim();
        response.eq_ignore_ascii_case(self.expected.trim())
            || parse_decimal(response).is_some_and(|amount| Some(amount) == parse_decimal(&self.expected))
    }

    pub fn error(&self, response: Option<&str>) -> Error {
        let lead = if response.is_some() { "That answer does not match. " } else { "" };
        Error::new(Cause::ChallengeRequired, format!("{lead}{}", self.challenge.prompt))
    }
}

/// The challenge that approving these rights needs, if any.
pub fn required_challenge<'a>(
    txn: &mut Txn,
    owner: &OwnerRef,
    access: impl Iterator<Item = &'a Right>,
) -> Option<ExpectedChallenge> {
    let own = OwnThreshold::of(txn, owner);
    let (thresholds, access) = ([&txn.settings.threshold, &own.0], access.collect::<Vec<_>>());
    let mut amounts = thresholds.iter().flat_map(|threshold| &threshold.amounts);
    amounts.find_map(|(key, limit)| over_amount(&access, key, parse_decimal(limit)?)).or_else(|| {
        let listed = Patterns(thresholds.iter().flat_map(|threshold| threshold.operations.clone()).collect());
        access.iter().find_map(|right| {
            let name = right.action_names().find(|name| listed.matches(name))?;
            Some(repeat_target(&format!("This allows {name}."), right, name))
        })
    })
}

/// Lets an approval of `given` through, or not. `shown` is the request, if `given` is no more than that: its owner
/// may then have answered the challenge that came with it.
pub fn require(
    txn: &mut Txn,
    owner: &OwnerRef,
    given: &RequestedTokens,
    shown: Option<&RequestedTokens>,
    response: Option<&str>,
) -> Result<(), Error> {
    let Some(needed) = required_challenge(txn, owner, given.items()) else { return Ok(()) };
    let response = response.filter(|response| !response.trim().is_empty());
    let shown = shown.and_then(|shown| required_challenge(txn, owner, shown.items()));
    let answered = response.is_some_and(|response| shown.iter().chain([&needed]).any(|it| it.accepts(response)));
    if answered { Ok(()) } else { Err(needed.error(response)) }
}

/// The challenge for rights whose total may pass `limit`. They add up, so that splitting a request gains nothing.
fn over_amount(access: &[&Right], key: &str, limit: Decimal) -> Option<ExpectedChallenge> {
    let (operation, argument) = key.rsplit_once('.')?;
    let mut total = Decimal::ZERO;
    for right in access.iter().filter(|right| right.names_operation(operation)) {
        match most_spent(right, operation, argument).and_then(|most| total.checked_add(most)) {
            Some(sum) => total = sum,
            None => {
                let risk = format!("This allows {operation} with no limit on its total {argument}.");
                return Some(repeat_target(&risk, right, operation));
            }
        }
    }
    let risk = format!("This allows {operation} up to a total {argument} of {total}.");
    (total > limit).then(|| ExpectedChallenge::new(&risk, "amount", &total.to_string()))
}

fn constraints(right: &Right, operation: &str) -> Value {
    json!(right).get_mut("operations").and_then(|all| all.get_mut(operation)).map(Value::take).unwrap_or_default()
}

fn decimal(value: &Value) -> Option<Decimal> {
    match value.get("value").unwrap_or(value) {
        Value::String(text) => parse_decimal(text),
        Value::Number(number) => parse_decimal(number.as_str()),
        _ => None,
    }
}

/// The most that a right can spend, if it has a bound. A ceiling with a window starts again, so it is no bound.
fn most_spent(right: &Right, operation: &str, argument: &str) -> Option<Decimal> {
    let ceiling = |on: Option<&str>| {
        let lasting = right.ceilings().on(operation).filter(|ceiling| ceiling.per().is_none());
        lasting.filter(|ceiling| ceiling.argument() == on).map(|ceiling| ceiling.limit()).min()
    };
    let constraints = constraints(right, operation);
    let required = constraints.get(argument).filter(|constraint| constraint.get("optional") != Some(&json!(true)));
    let each = required.and_then(|constraint| decimal(constraint.get("exact").or(constraint.pointer("/range/max"))?));
    let by_calls = each.zip(ceiling(None)).and_then(|(each, calls)| each.max(Decimal::ZERO).checked_mul(calls));
    by_calls.into_iter().chain(ceiling(Some(argument))).min()
}

/// The challenge to repeat a call's target. The agent chose that, so only a short, typable word is used.
fn repeat_target(risk: &str, right: &Right, name: &str) -> ExpectedChallenge {
    let constraints = constraints(right, name);
    let typable =
        |text: &&str| (1..=MAX_TARGET_BYTES).contains(&text.len()) && text.bytes().all(|b| b.is_ascii_graphic());
    let target =
        |argument: &'static str| Some((argument, constraints.get(argument)?.get("exact")?.as_str().filter(typable)?));
    match TARGET_ARGUMENTS.into_iter().find_map(target) {
        Some((argument, value)) => ExpectedChallenge::new(risk, &format!("value of {argument}"), value),
        None => ExpectedChallenge::new(risk, "name", name),
    }
}
