//! PACE, accessibility: what this service offers, and the challenge before a risky approval.

use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::domain::{HeldApproval, Interrupt};
use crate::public_url::PublicUrl;
use crate::server::agui::wire::{Event, Prompt, ROUTE, Schema};
use crate::service::interrupts::commands::InterruptReply;

pub const URI: &str = "https://ravikiran438.github.io/sauvidya-pace/v1";

pub static SCHEMA: LazyLock<Schema> = LazyLock::new(|| {
    let source = json!({
        "type": "object",
        "properties": {"response_text": {"type": "string", "minLength": 1, "maxLength": 1000}, "refused": {"const": true}},
        "minProperties": 1,
        "maxProperties": 1,
        "additionalProperties": false,
    });
    let read = |payload: &Value| Ok(InterruptReply::Challenge(payload["response_text"].as_str().map(str::to_owned)));
    Schema::new(URI, "ActiveChallenge", source, read)
});

/// Returns the capability envelope. It describes the service, and never a person.
pub fn state(public_url: &PublicUrl) -> Value {
    let endpoint = public_url.join(ROUTE);
    json!({
        "version": "1.0.0", "pcp_endpoint": endpoint, "aic_endpoint": endpoint, "violation_notice_endpoint": endpoint,
        "supports_active_assessment": true, "supported_modalities": ["text"], "supported_languages": ["en"],
    })
}

pub fn prompt(interrupt: &Interrupt, held: &HeldApproval) -> Prompt {
    let window: time::Duration = interrupt.expires_at - interrupt.posed_at;
    let governance = json!({
        "challenge_id": interrupt.id, "challenge_type": "confirmation_repeat", "challenge_hash": held.challenge_hash,
        "response_window_ms": window.whole_milliseconds(), "posed_at": interrupt.posed_at.to_string(),
    });
    Prompt { reason: "input_required", message: held.prompt.clone(), governance, tool_call: None }
}

/// Returns the ActiveChallenge. Nothing is kept of a wrong answer, or of how long an answer took.
pub fn record(interrupt: &Interrupt, held: &HeldApproval, response_hash: &str, passed: bool) -> Event {
    let mut record = prompt(interrupt, held).governance;
    record["digest_key_id"] = json!(interrupt.thread);
    record["response_hash"] = json!(response_hash);
    record["classified_as"] = json!(if passed { "comprehended" } else { "refused" });
    SCHEMA.record(record)
}
