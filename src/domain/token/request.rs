//! The tokens that a request asks for.

use std::collections::HashSet;

use super::kind::{TokenKind, check_flags};
use crate::domain::audit::AuditPreview;
use crate::domain::error::Error;
use crate::domain::grant::model::{RequestedTokens, TokenSpec};
use crate::protocol::{OneOrMany, TokenRequest};

const MAX_TOKENS_REQUESTED: usize = 32;
const MAX_LABEL_BYTES: usize = 128;

/// Checked, and with what the audit log keeps of it.
#[derive(Clone)]
pub struct RequestedAccess {
    pub wanted: RequestedTokens,
    pub(crate) excerpt: AuditPreview,
}

impl RequestedAccess {
    pub fn new(wanted: RequestedTokens) -> Self {
        Self { excerpt: AuditPreview::of_access(wanted.items()), wanted }
    }

    /// Of a request that asks only who the owner is (RFC 9635 §1.6.7).
    pub fn no_tokens() -> Self {
        Self::new(OneOrMany::Many(Vec::new()))
    }

    /// RFC 9635 §2.1.
    pub fn from_request(request: &OneOrMany<TokenRequest>) -> Result<Self, Error> {
        let tokens = request.as_slice();
        tokens.iter().try_for_each(check_flags)?;
        if tokens.iter().any(|token| token.label.as_ref().is_some_and(|label| label.len() > MAX_LABEL_BYTES)) {
            return Err(Error::invalid(format!("a `label` may be {MAX_LABEL_BYTES} bytes at most")));
        }
        let labels: HashSet<_> = tokens.iter().filter_map(|token| token.label.as_ref()).collect();
        if matches!(request, OneOrMany::Many(_)) && labels.len() != tokens.len() {
            return Err(Error::invalid("each token in an `access_token` array needs a `label` of its own"));
        }
        let plan = |token: &TokenRequest| {
            let form = TokenKind { bearer: !token.flags.is_empty(), format: None };
            Some(TokenSpec { label: token.label.clone(), items: token.access.clone(), form })
        };
        (request.filter_map(plan))
            .filter(|_| tokens.len() <= MAX_TOKENS_REQUESTED)
            .map(Self::new)
            .ok_or_else(|| Error::invalid(format!("`access_token` takes 1 to {MAX_TOKENS_REQUESTED} tokens")))
    }
}
