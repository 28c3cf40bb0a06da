//! PACE, accessibility: what this service offers, and the challenge before a risky approval.
//!
//! `grant::challenge` decides when one is needed. Nothing is kept of a wrong answer, or of how long an answer took.

use std::sync::LazyLock;

use aws_lc_rs::hmac;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use time::Duration;

use super::consent::{self, Choice, Consent};
use crate::domain::error::Error;
use crate::domain::master_secret::MasterSecret;
use crate::protocol::Timestamp;
use crate::public_url::PublicUrl;
use crate::server::agui::engine::{Asking, Interrupt, Question, Reply, Schema, Subject, Thread, Turn};
use crate::server::agui::snapshot::Situation;
use crate::server::agui::wire::{self, hex};

pub const URI: &str = "https://ravikiran438.github.io/sauvidya-pace/v1";
const CHALLENGE_TYPE: &str = "confirmation_repeat";

static SCHEMA: LazyLock<Schema> = LazyLock::new(|| {
    Schema::new(json!({
        "type": "object",
        "properties": {"response_text": {"type": "string", "minLength": 1, "maxLength": 1000}, "refused": {"const": true}},
        "minProperties": 1,
        "maxProperties": 1,
        "additionalProperties": false,
    }))
});

/// The capability envelope. It describes the service, and never a person.
pub fn state(public_url: &PublicUrl) -> Value {
    let endpoint = public_url.join(crate::server::agui::ROUTE);
    json!({
        "version": "1.0.0", "pcp_endpoint": endpoint, "aic_endpoint": endpoint, "violation_notice_endpoint": endpoint,
        "supports_active_assessment": true, "supported_modalities": ["text"], "supported_languages": ["en"],
    })
}

/// An approval that waits for its challenge.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Challenge {
    pub consent: Consent,
    choice: Choice,
    prompt: String,
    challenge_hash: String,
}

#[derive(Deserialize)]
struct Payload {
    response_text: Option<String>,
}

/// Each thread has a key of its own, which only the server can derive.
fn keyed_digest(turn: &mut Turn, text: &str) -> Result<String, Error> {
    let secret = MasterSecret::load(turn.desk.txn)?.of("challenge", turn.grant, "");
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), text.as_bytes());
    Ok(format!("hmac-sha256:{}", hex(tag.as_ref())))
}

/// Holds an approval back until its owner has answered `prompt`.
pub fn hold(turn: &mut Turn, consent: &Consent, choice: Choice, prompt: String) -> Result<(), Error> {
    let challenge_hash = keyed_digest(turn, &prompt)?;
    turn.pose(Subject::Challenge(Box::new(Challenge { consent: consent.clone(), choice, prompt, challenge_hash })));
    Ok(())
}

impl Challenge {
    /// The members that the interrupt and the record share.
    fn described(&self, interrupt: &Interrupt) -> Value {
        let window: Duration = interrupt.expires_at - interrupt.posed_at;
        json!({
            "challenge_id": interrupt.id, "challenge_type": CHALLENGE_TYPE, "challenge_hash": self.challenge_hash,
            "response_window_ms": window.whole_milliseconds(), "posed_at": interrupt.posed_at.to_string(),
        })
    }
}

impl Question for Challenge {
    fn uri(&self) -> &'static str {
        URI
    }

    fn schema(&self) -> &'static Schema {
        &SCHEMA
    }

    /// As long as the request itself, so that nobody is hurried.
    fn expires_at(&self, _now: Timestamp) -> Timestamp {
        self.consent.expires_at
    }

    fn stands(&self, situation: &Situation, _thread: &Thread) -> bool {
        consent::awaited(situation).as_ref() == Some(&self.consent)
    }

    fn ask(&self, interrupt: &Interrupt, _situation: &Situation) -> Asking {
        Asking {
            reason: "input_required",
            message: self.prompt.clone(),
            record: "ActiveChallenge",
            governance: self.described(interrupt),
            tool_call: None,
        }
    }

    fn resolve(&self, turn: &mut Turn, reply: &Reply) -> Result<(), Error> {
        let Payload { response_text } = reply.read()?;
        let mut record = turn.answering.as_ref().map(|interrupt| self.described(interrupt)).unwrap_or_default();
        let more = [
            ("digest_key_id", turn.grant.to_string()),
            ("response_hash", keyed_digest(turn, response_text.as_deref().unwrap_or_default())?),
            ("classified_as", if response_text.is_some() { "comprehended" } else { "refused" }.to_owned()),
        ];
        if let Some(members) = record.as_object_mut() {
            members.extend(more.map(|(name, value)| (name.to_owned(), value.into())));
        }
        // A wrong answer fails the decision below, and this record goes with the transaction.
        turn.emit(wire::record(URI, "ActiveChallenge", record));
        response_text.map_or(Ok(()), |response| self.consent.conclude(turn, &self.choice, Some(response)))
    }

    fn abandon(&self, turn: &mut Turn) {
        self.consent.abandon(turn);
    }
}
