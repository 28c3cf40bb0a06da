//! What a client is told of its grant (RFC 9635 §3), before a face puts it into its wire format.

use crate::domain::interaction::start::{self, StartedInteraction};
use crate::domain::token::issue::IssuedTokens;
use crate::domain::{Error, GrantChain, GrantId, Origin, ReleasedSubject, Seed, TOKEN_PREFIX, Txn};
use crate::proof::digest;
use crate::protocol::{ReceiptClaims, Secret};

/// How a grant stands after a call.
pub struct GrantOutcome {
    pub next: NextCall,
    /// The thumbprint of the grant's key.
    pub client: String,
    pub tokens: Option<IssuedTokens>,
    pub interaction: Option<StartedInteraction>,
    pub subject: Option<ReleasedSubject>,
    pub receipt: Option<ReceiptClaims>,
    /// Its request waits in its owner's inbox.
    pub is_in_inbox: bool,
}

/// What the client continues its grant with (RFC 9635 §3.1).
pub struct NextCall {
    pub grant: GrantId,
    pub token: Secret,
}

/// The failure of a call on a grant. With a `next`, the grant goes on (RFC 9635 §3.6).
pub struct GrantError {
    pub error: Error,
    pub next: Option<Box<NextCall>>,
}

impl<E: Into<Error>> From<E> for GrantError {
    fn from(error: E) -> Self {
        Self { error: error.into(), next: None }
    }
}

/// The answer of a transaction that is stored. An error here, unlike one that aborts it, has left a record.
pub type Committed = Result<GrantOutcome, GrantError>;

/// Makes the continuation token that `seed` gives the grant's current one, and starts the wait.
pub fn next_call(txn: &Txn, chain: &mut GrantChain, seed: &Seed) -> NextCall {
    let token = format!("{TOKEN_PREFIX}ct_{}", seed.text("continuation token"));
    let grant = chain.grant_mut();
    grant.continuation.digest = Some(digest(token.as_bytes()));
    grant.continuation.poll_after = txn.now + txn.settings.poll_wait;
    NextCall { grant: grant.id.clone(), token: Secret::new(token) }
}

impl GrantOutcome {
    /// Describes the grant. `started` is the seed of a request that this very call made.
    pub fn new(
        txn: &Txn,
        chain: &GrantChain,
        next: NextCall,
        tokens: Option<IssuedTokens>,
        started: Option<&Seed>,
    ) -> Self {
        let grant = chain.grant();
        // Only an approved grant tells who its owner is (RFC 9635 §3.4).
        let subject = grant.released_subject().filter(|it| txn.now < it.until() && grant.state.request().is_none());
        Self {
            next,
            client: grant.key.thumbprint().to_owned(),
            interaction: started.and_then(|seed| start::describe(txn, grant, seed)),
            subject: subject.cloned(),
            receipt: tokens.as_ref().and_then(|_| receipt(chain)),
            is_in_inbox: grant.owner.is_some() && grant.undecided().is_some_and(|request| !request.needs_link()),
            tokens,
        }
    }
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
