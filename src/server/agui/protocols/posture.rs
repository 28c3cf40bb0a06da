//! NERVE and Yathartha, integrity: a task's signs of abuse, in the state. They gate nothing.

use serde_json::{Value, json};

use crate::domain::ledger::AbuseSignals;

pub const URI: &str = "https://ravikiran438.github.io/pratyahara-nerve/v1";

pub fn state(root: &str, AbuseSignals { denials, replays, failed_proofs }: &AbuseSignals) -> Value {
    json!({"root": root, "posture": {"denials": denials, "replays": replays, "failed_proofs": failed_proofs}})
}
