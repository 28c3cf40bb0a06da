//! A notification as a Slack incoming-webhook message, signed in the Standard Webhooks scheme.

use aws_lc_rs::hmac;
use base64::prelude::*;
use http::header::CONTENT_TYPE;
use serde_json::json;
use url::Url;

use super::message::Message;
use crate::net::outbound::{ChosenBy, Outbound};
use crate::protocol::Timestamp;

const MIN_SECRET_BYTES: usize = 24;

pub struct Webhook {
    pub url: Url,
    /// Whose notifications it gets: names, `group:…` or `*`.
    pub owners: Vec<String>,
    pub key: hmac::Key,
}

/// Reads a signing secret in base64, with or without the prefix `whsec_`.
pub fn signing_key(secret: &str) -> Result<hmac::Key, String> {
    let bytes = BASE64_STANDARD.decode(secret.strip_prefix("whsec_").unwrap_or(secret)).unwrap_or_default();
    if bytes.len() < MIN_SECRET_BYTES {
        return Err(format!(
            "it must hold at least {MIN_SECRET_BYTES} random bytes in base64, as `openssl rand -base64 32` prints them"
        ));
    }
    Ok(hmac::Key::new(hmac::HMAC_SHA256, &bytes))
}

impl Webhook {
    pub(super) async fn send(&self, outbound: &Outbound, message: &Message, now: Timestamp) -> Result<(), String> {
        let Message { id, owner, headline, details, link, grants } = message;
        let text = format!("{headline}: <{link}|review in agnap>");
        let body = json!({
            "text": text,
            "blocks": [
                {"type": "section", "text": {"type": "mrkdwn", "text": text, "verbatim": true}},
                {"type": "section", "text": {"type": "plain_text", "text": details, "emoji": false}},
            ],
            "unfurl_links": false,
            "type": "request.waiting",
            "data": {"owner": owner, "link": link, "grants": grants},
        })
        .to_string();
        let signature = hmac::sign(&self.key, format!("{id}.{}.{body}", now.seconds()).as_bytes());
        let request = http::Request::post(self.url.as_str())
            .header(CONTENT_TYPE, "application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", now.seconds())
            .header("webhook-signature", format!("v1,{}", BASE64_STANDARD.encode(signature)))
            .body(body.into_bytes())
            .map_err(|error| error.to_string())?;
        // The rest of a webhook's URL is a secret.
        let failed = |cause: String| format!("the webhook at {}: {cause}", self.url.host_str().unwrap_or_default());
        let response = outbound.send(request, ChosenBy::Operator).await.map_err(|error| failed(error.to_string()))?;
        if response.status().is_success() { Ok(()) } else { Err(failed(format!("it answered {}", response.status()))) }
    }
}
