//! The tokens that a request asks for (RFC 9635 §2.1).

use std::collections::HashSet;

use crate::domain::{AuditPreview, Cause, Error, GrantChain, RequestedTokens, ResourceServer};
use crate::protocol::OneOrMany;

const MAX_TOKENS_REQUESTED: usize = 32;
const MAX_LABEL_BYTES: usize = 128;

/// Requested tokens with what the audit log keeps of them, which is too costly to work out in a transaction.
#[derive(Clone)]
pub struct RequestedAccess {
    pub tokens: RequestedTokens,
    pub preview: AuditPreview,
}

impl RequestedAccess {
    pub fn new(tokens: RequestedTokens) -> Self {
        Self { preview: AuditPreview::of_access(tokens.items()), tokens }
    }

    /// The access of a request that asks only who the owner is (RFC 9635 §1.6.7).
    pub fn no_tokens() -> Self {
        Self::new(OneOrMany::Many(Vec::new()))
    }
}

/// Checks the number of tokens, and their labels (RFC 9635 §2.1.2).
pub fn check_labels(requested: &RequestedTokens) -> Result<(), Error> {
    let tokens = requested.as_slice();
    let labels: HashSet<_> = tokens.iter().filter_map(|token| token.label.as_ref()).collect();
    if labels.iter().any(|label| label.len() > MAX_LABEL_BYTES) {
        return Err(Error::invalid(format!("a `label` may be {MAX_LABEL_BYTES} bytes at most")));
    }
    if matches!(requested, OneOrMany::Many(_)) && labels.len() != tokens.len() {
        return Err(Error::invalid("each token in an `access_token` array needs a `label` of its own"));
    }
    if !(1..=MAX_TOKENS_REQUESTED).contains(&tokens.len()) {
        return Err(Error::invalid(format!("`access_token` takes 1 to {MAX_TOKENS_REQUESTED} tokens")));
    }
    Ok(())
}

/// Refuses a bearer token with a right that no resource server takes one for.
pub fn check_bearer(chain: &GrantChain, requested: &RequestedTokens) -> Result<(), Error> {
    let owner = chain.owner.as_ref();
    for right in requested.as_slice().iter().filter(|token| token.kind.bearer).flat_map(|token| &token.items) {
        if right.is_operation() {
            return Err(Error::new(
                Cause::Flag,
                "a token with `agent_operation` is always bound to a key: leave out `bearer`",
            ));
        }
        let takes_it = |server: &ResourceServer| {
            server.tokens.bearer
                && server.rights.matches(right.name())
                && owner.is_none_or(|owner| server.owner_since(owner).is_some())
        };
        if !chain.directory.resource_servers.values().any(takes_it) {
            return Err(Error::new(
                Cause::Flag,
                format!("no resource server takes bearer tokens for `{}`", right.name()),
            ));
        }
    }
    Ok(())
}
