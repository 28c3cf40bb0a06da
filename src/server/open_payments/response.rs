//! From outcomes to the responses of Open Payments.
//!
//! Its clients never see a continuation or management token as it is, only sealed. So what they hold is of no use at
//! the strict routes, and the tokens of a strict grant are of no use here.

use serde_json::{Value, json};

use crate::domain::grant::outcome::NextCall;
use crate::domain::ids::TOKEN_PREFIX;
use crate::domain::{Error, GrantError, IssuedToken};
use crate::protocol::{Continue, Secret, TokenValue};
use crate::random;
use crate::server::error::ApiError;
use crate::service::grants::signing::SignedOutcome;
use crate::service::seal::{Seal, cannot_seal};

/// What the dialect's responses are written with.
pub struct Dialect<'a> {
    pub endpoint: String,
    pub seal: &'a Seal,
    pub wait: u32,
}

impl Dialect<'_> {
    pub fn grant(&self, outcome: Result<SignedOutcome, GrantError>) -> Result<Value, ApiError> {
        let outcome = match outcome {
            Ok(signed) => signed.outcome,
            Err(GrantError { error, next }) => {
                return Err(ApiError::continuing(error, next.map(|next| self.continuation(&next)).transpose()?));
            }
        };
        let mut response = json!({"continue": self.continuation(&outcome.next)?});
        if let Some(token) = outcome.tokens.and_then(|tokens| tokens.into_vec().pop()) {
            response["access_token"] = self.token(token)?;
        }
        if let Some(started) = outcome.interaction {
            // Its clients demand `finish`, even if they asked for no finish method.
            let finish = started.server_nonce.unwrap_or_else(random::id);
            response["interact"] = json!({"redirect": started.link, "finish": finish});
        }
        Ok(response)
    }

    /// An access token, with no member that the dialect lacks, since its clients refuse those.
    pub fn token(&self, token: IssuedToken) -> Result<Value, Error> {
        let sealed = self.encrypt(&token.management, token.value.expose())?;
        let manage = format!("{}/token/{}/{}/{sealed}", self.endpoint, token.grant, token.number);
        Ok(json!({"value": token.value, "manage": manage, "access": token.access, "expires_in": token.expires_in}))
    }

    fn continuation(&self, next: &NextCall) -> Result<Continue, Error> {
        let value = Secret::new([TOKEN_PREFIX, &self.encrypt(&next.token, &next.grant)?].concat());
        let uri = format!("{}/continue/{}", self.endpoint, next.grant);
        Ok(Continue { uri, access_token: TokenValue { value }, wait: self.wait })
    }

    /// Seals a token, so that it opens only with `context`: its grant's id, or the access token that it manages.
    fn encrypt(&self, token: &Secret, context: &str) -> Result<String, Error> {
        self.seal.encrypt(token.expose().into(), context).ok_or_else(cannot_seal)
    }

    pub fn decrypt(&self, sealed: &str, context: &str) -> Option<Secret> {
        String::from_utf8(self.seal.decrypt(sealed, context)?).ok().map(Secret::new)
    }
}
