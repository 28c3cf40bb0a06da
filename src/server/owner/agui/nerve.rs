//! NERVE and Yathartha, integrity: a tree's posture, in the state. It gates nothing.

use serde_json::{Value, json};

use super::situation::Situation;

pub const URI: &str = "https://ravikiran438.github.io/pratyahara-nerve/v1";

pub fn state(situation: &Situation) -> Value {
    json!({"root": situation.review.view.root, "posture": situation.tree.posture})
}
