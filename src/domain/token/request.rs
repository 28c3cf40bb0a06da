//! The tokens that a request asks for.

use std::collections::HashSet;

use super::kind::{Form, check_flags};
use crate::domain::audit::Excerpt;
use crate::domain::grant::model::{TokenPlan, Wanted};
use crate::protocol::{GnapError, OneOrMany, TokenRequest};

const MAX_TOKENS_REQUESTED: usize = 32;
const MAX_LABEL_BYTES: usize = 128;

/// Checked, and with what the audit log keeps of it.
#[derive(Clone)]
pub struct Wish {
    pub wanted: Wanted,
    pub(crate) excerpt: Excerpt,
}

impl Wish {
    pub fn new(wanted: Wanted) -> Self {
        Self { excerpt: Excerpt::of_access(wanted.items()), wanted }
    }

    /// Of a request that asks only who the owner is (RFC 9635 §1.6.7).
    pub fn no_tokens() -> Self {
        Self::new(OneOrMany::Many(Vec::new()))
    }

    /// RFC 9635 §2.1.
    pub fn from_request(request: &OneOrMany<TokenRequest>) -> Result<Self, GnapError> {
        let tokens = request.as_slice();
        tokens.iter().try_for_each(check_flags)?;
        if tokens.iter().any(|token| token.label.as_ref().is_some_and(|label| label.len() > MAX_LABEL_BYTES)) {
            return Err(GnapError::invalid_request(format!("a `label` may be {MAX_LABEL_BYTES} bytes at most")));
        }
        let labels: HashSet<_> = tokens.iter().filter_map(|token| token.label.as_ref()).collect();
        if matches!(request, OneOrMany::Many(_)) && labels.len() != tokens.len() {
            return Err(GnapError::invalid_request("each token in an `access_token` array needs a `label` of its own"));
        }
        let plan = |token: &TokenRequest| {
            let form = Form { bearer: !token.flags.is_empty(), format: None };
            Some(TokenPlan { label: token.label.clone(), items: token.access.clone(), form })
        };
        (request.filter_map(plan)).filter(|_| tokens.len() <= MAX_TOKENS_REQUESTED).map(Self::new).ok_or_else(|| {
            GnapError::invalid_request(format!("`access_token` takes 1 to {MAX_TOKENS_REQUESTED} tokens"))
        })
    }
}
