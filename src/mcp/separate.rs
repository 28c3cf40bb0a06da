//! The argument with which a model marks a write as a separate call, and no repeat of one that is still open.
//!
//! Models fill optional arguments with values of their own, and a new value on each retry would let each retry run.
//! So only a label that a refusal gave for this very call counts.

use serde_json::{Map, Value, json};

use crate::authority::{Call, json};
use crate::proof::digest;
use crate::random;

const ARGUMENT: &str = "agnap_separate_call";
const HALF_LABEL_CHARS: usize = 6;

/// Adds the argument to a tool's `properties`.
pub(super) fn offer(properties: &mut Map<String, Value>) {
    let description = "Leave this out, unless a duplicate_call result gave you a value for it.";
    properties.insert(ARGUMENT.to_owned(), json!({"type": "string", "description": description}));
}

/// Takes the argument out of the call, and gives the idempotency key that it stands for.
pub(super) fn take_key(call: &mut Call) -> Option<String> {
    let given = call.arguments.get(ARGUMENT)?.as_str().map(str::to_owned);
    // `remove` would change the order of the other arguments.
    call.arguments.retain(|name, _| name != ARGUMENT);
    given.filter(|given| given.get(..HALF_LABEL_CHARS).is_some_and(|salt| label(call, salt) == *given))
}

/// What the refusal of a repeat tells the model, with a new label for this call.
pub(super) fn advice(call: &Call) -> String {
    let salt: String = random::id().chars().take(HALF_LABEL_CHARS).collect();
    format!(
        "Only if the user wants this done once more, in addition to the earlier call, repeat it with the further \
         argument \"{ARGUMENT}\": \"{}\", which is such a key.",
        label(call, &salt)
    )
}

fn label(call: &Call, salt: &str) -> String {
    let check = digest(json::canonical_by_value(&json!([salt, call.operation, call.arguments])).as_bytes());
    salt.chars().chain(check.chars().take(HALF_LABEL_CHARS)).collect()
}
