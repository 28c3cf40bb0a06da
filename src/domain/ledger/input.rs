//! A call that is to be reserved, checked and digested before its transaction runs.

use serde_json::{Map, Value};
use time::Duration;

use super::repeats;
use super::reservation::check_opaque_id;
use crate::authority::{Call, Right};
use crate::domain::{AuditPreview, Error, TokenRef, audit};
use crate::proof::digest;
use crate::protocol::audit::Detail;
use crate::protocol::{DenialCode, Effect, Reserve, ReserveDecision, Timestamp};

/// How long the `required_access` of a denial lasts.
const ONE_CALL_VALIDITY: Duration = Duration::minutes(10);
const MAX_OPERATION_BYTES: usize = 256;

pub struct ReserveInput {
    pub(super) token: TokenRef,
    pub(super) reservation: String,
    pub(super) proof_id: String,
    pub(super) idempotency_key: Option<String>,
    pub(super) key_is_nonce: bool,
    pub(super) effect: Option<Effect>,
    pub(super) call: Call,
    /// The arguments. `None` if they were not read, since they are large and the token is no good.
    pub(super) arguments: Option<Arguments>,
}

pub(super) struct Arguments {
    pub(super) preview: AuditPreview,
    /// Their [`repeats::arguments_digest`], unless the call is a read.
    pub(super) by_value: Option<String>,
    /// The digest of all that the resource server sent.
    pub(super) content_digest: String,
}

impl ReserveInput {
    /// Checks a request, with `arguments` in place of the request's own.
    pub fn new(request: Reserve, arguments: Option<Map<String, Value>>) -> Result<Self, Error> {
        let Reserve { access_token, reservation, proof_id, idempotency_key, key_is_nonce, operation, effect, .. } =
            request;
        check_opaque_id("reservation", &reservation)?;
        check_opaque_id("proof_id", &proof_id)?;
        idempotency_key.iter().try_for_each(|key| check_opaque_id("idempotency_key", key))?;
        if operation.is_empty() || operation.len() > MAX_OPERATION_BYTES {
            return Err(Error::invalid(format!("`operation` takes 1 to {MAX_OPERATION_BYTES} bytes")));
        }
        let (token, mut whole) = (TokenRef::new(access_token.expose()), arguments.map(Value::Object));
        let arguments = whole.as_ref().map(|whole| {
            let preview = AuditPreview::of(whole);
            let content =
                [&token.digest, &proof_id, idempotency_key.as_deref().unwrap_or(""), &preview.digest, &operation];
            let content_digest = digest(content.join("\n").as_bytes());
            let by_value = (effect != Some(Effect::Read)).then(|| repeats::arguments_digest(whole));
            Arguments { preview, by_value, content_digest }
        });
        let call = Call {
            operation,
            arguments: whole.as_mut().and_then(Value::as_object_mut).map(std::mem::take).unwrap_or_default(),
        };
        Ok(Self { token, reservation, proof_id, idempotency_key, key_is_nonce, effect, call, arguments })
    }

    /// Adds to a denial the narrowest item that would allow this very call.
    pub fn with_required_access(&self, mut decision: ReserveDecision, now: Timestamp) -> ReserveDecision {
        if let ReserveDecision::Deny(denial) = &mut decision
            && matches!(denial.code, DenialCode::InsufficientAccess | DenialCode::CeilingReached)
        {
            let not_after = Timestamp::from_seconds((now + ONE_CALL_VALIDITY).seconds());
            denial.required_access = Right::for_one_call(&self.call, not_after.date_time()).ok().map(|item| vec![item]);
        }
        decision
    }

    pub(super) fn audit_detail(&self, what: &str) -> Detail {
        let (reservation, operation) = (Some(self.reservation.clone()), Some(self.call.operation.clone()));
        let detail = self.arguments.as_ref().map_or_else(|| audit::detail(what), |read| read.preview.detail(what));
        Detail { reservation, operation, ..detail }
    }
}
