//! NERVE and Yathartha, integrity: a tree's posture, in the state. It gates nothing.

use serde_json::{Value, json};

use crate::domain::ledger::AbuseSignals;
use crate::server::agui::snapshot::Situation;

pub const URI: &str = "https://ravikiran438.github.io/pratyahara-nerve/v1";

pub fn state(situation: &Situation) -> Value {
    let AbuseSignals { denials, replays, failed_proofs } = situation.tree.posture;
    let posture = json!({"denials": denials, "replays": replays, "failed_proofs": failed_proofs});
    json!({"root": situation.details.view.root, "posture": posture})
}
