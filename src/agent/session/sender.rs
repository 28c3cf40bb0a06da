//! Sending a call to the gateway, without repeating an attempt whose outcome the session never learned.

use serde_json::Value;

use crate::authority::Call;
use crate::client::Token;
use crate::client::call::{CallError, GatewayClient};
use crate::client::layer::{Effect, Refusal, RefusalCode};
use crate::protocol::ReservationState;
use crate::random;

const ANSWER_LOST: &str = "The same call was made before, and it has run, but its answer did not reach this session. \
                           It was not run again. Another repeat would run it a second time.";

pub(super) struct CallSender<'a> {
    pub key: Option<&'a str>,
    /// The nonce of an attempt whose outcome is unknown, or that an open call held up. The server takes a nonce once
    /// (RFC 9635 §7.3.1), so signing with it again either runs a call that never arrived, or tells how it ended.
    pub unknown: Option<String>,
}

impl CallSender<'_> {
    pub async fn send(&mut self, client: &GatewayClient, token: &Token, call: &Call) -> Result<Value, CallError> {
        use ReservationState::{Denied, Released, Unknown, Used};
        if let Some(nonce) = self.unknown.clone() {
            let answer = self.send_with(client, token, call, nonce).await;
            match answer.as_ref().err().and_then(CallError::refusal).and_then(|refusal| refusal.state) {
                Some(Used) => {
                    self.unknown = None;
                    let mut refusal = Refusal::new(RefusalCode::DuplicateCall, ANSWER_LOST);
                    refusal.state = Some(Used);
                    return Err(CallError::Refused(refusal));
                }
                Some(Released | Denied) => self.unknown = None,
                // The server refuses a new attempt, or lets it resume the earlier one.
                Some(Unknown) => {}
                _ => return answer,
            }
        }
        self.send_with(client, token, call, random::id()).await
    }

    async fn send_with(
        &mut self,
        client: &GatewayClient,
        token: &Token,
        call: &Call,
        nonce: String,
    ) -> Result<Value, CallError> {
        let answer = client.call_with_nonce(token, call, self.key, &nonce).await;
        let refusal = answer.as_ref().err().and_then(CallError::refusal);
        let is_held_up = refusal.is_some_and(|it| it.code == RefusalCode::DuplicateCall && it.approval_uri.is_some());
        match answer.as_ref().map_err(CallError::effect) {
            Ok(_) | Err(Effect::Failed) => self.unknown = None,
            // A resend is settled on the first attempt, so that one's nonce tells of both.
            Err(Effect::Unknown) => _ = self.unknown.get_or_insert(nonce),
            Err(Effect::None) if is_held_up => _ = self.unknown.get_or_insert(nonce),
            Err(Effect::None) => {}
        }
        answer
    }
}
