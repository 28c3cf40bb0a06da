//! What a client is told of its grant (RFC 9635 §3).

use super::chain::GrantChain;
use super::model::{Grant, Origin};
use crate::domain::Txn;
use crate::domain::error::Error;
use crate::domain::ids::Seed;
use crate::domain::interaction::{self, identity};
use crate::domain::token::continuation_value;
use crate::proof::digest;
use crate::protocol::{AccessToken, Continue, GrantResponse, OneOrMany, ReceiptClaims, Secret, TokenValue};

/// Sent once the change behind it is stored.
pub enum GrantOutcome {
    Response {
        response: Box<GrantResponse>,
        receipt: Option<Box<ReceiptClaims>>,
    },
    /// A refusal that is itself recorded.
    Refusal(GrantError),
}

#[derive(Clone)]
pub struct GrantError {
    pub error: Error,
    pub continuation: Option<Continue>,
}

impl<E: Into<Error>> From<E> for GrantError {
    fn from(error: E) -> Self {
        Self { error: error.into(), continuation: None }
    }
}

pub type Issued = Option<OneOrMany<AccessToken>>;

pub fn continuation_member(txn: &Txn, grant: &Grant, token: String) -> Continue {
    Continue {
        uri: txn.settings.continuation_uri(&grant.id),
        access_token: TokenValue { value: Secret::new(token) },
        wait: txn.settings.poll_wait.whole_seconds().try_into().unwrap_or(u32::MAX),
    }
}

/// Makes the token that `seed` gives the grant's current one, and starts the wait.
pub fn hand_out_continuation(txn: &Txn, chain: &mut GrantChain, seed: &Seed) -> Continue {
    let token = continuation_value(seed);
    let grant = chain.grant_mut();
    grant.continuation.digest = Some(digest(token.as_bytes()));
    grant.continuation.poll_after = txn.now + txn.settings.poll_wait;
    continuation_member(txn, grant, token)
}

/// `started` is the seed of a request that this very call made.
pub fn answer(
    txn: &Txn,
    chain: &GrantChain,
    continuation: Continue,
    issued: Issued,
    started: Option<&Seed>,
) -> GrantOutcome {
    let grant = chain.grant();
    let receipt = issued.as_ref().and_then(|_| receipt(chain)).map(Box::new);
    let in_inbox = grant.owner.is_some() && grant.undecided().is_some_and(|pending| !pending.needs_link());
    let subject = identity::subject(txn, grant);
    let response = GrantResponse {
        continuation: Some(continuation),
        interact: started.and_then(|seed| interaction::response(txn, grant, seed)),
        delegation_ref: (issued.is_some() || subject.is_some()).then(|| grant.id.to_string()),
        subject,
        approval_uri: in_inbox.then(|| txn.settings.owner_page_uri(&grant.id)),
        access_token: issued,
        receipt: None,
        instance_id: None,
    };
    GrantOutcome::Response { response: Box::new(response), receipt }
}

/// What the server signs of a child that was delegated by an assertion.
pub fn receipt(chain: &GrantChain) -> Option<ReceiptClaims> {
    let grant = chain.grant();
    let Origin::Child { assertion_jti: Some(assertion_jti), .. } = &grant.origin else { return None };
    Some(ReceiptClaims {
        receipt_id: format!("{}-{}", grant.id, grant.revision),
        root_ref: grant.id.root().to_owned(),
        parent_ref: grant.ancestors.last()?.to_string(),
        child_ref: grant.id.to_string(),
        child_key_thumbprint: grant.key.thumbprint().to_owned(),
        assertion_jti: assertion_jti.clone(),
        access: chain.held().iter().map(|path| path.issued()).collect(),
        depth: grant.ancestors.len(),
        iat: chain.now.seconds(),
    })
}
