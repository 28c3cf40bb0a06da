//! Signing the JWTs in an outcome. That is too slow for a transaction, so it follows once that is stored.

use serde_json::Map;

use crate::domain::token::jwt::{UnsignedJwt, admit_jwt};
use crate::domain::{Error, GrantOutcome, IssuedToken, MasterSecret};
use crate::proof::{digest, jws};
use crate::protocol::{ACCESS_TOKEN_TYPE, ID_TOKEN_TYPE, IdTokenClaims, RECEIPT_TYPE, Secret};
use crate::service::Service;
use crate::service::signing::unavailable;

/// An outcome whose tokens have their final values, with what the server signed for it.
pub struct SignedOutcome {
    pub outcome: GrantOutcome,
    pub receipt: Option<String>,
    pub id_token: Option<String>,
}

impl Service {
    pub(super) async fn sign_outcome(&self, mut outcome: GrantOutcome) -> Result<SignedOutcome, Error> {
        let receipt = outcome.receipt.as_ref().map(|claims| self.sign(RECEIPT_TYPE, claims)).transpose()?;
        self.sign_tokens(outcome.tokens.as_mut().map_or(&mut [], |tokens| tokens.as_mut_slice())).await?;
        let mut id_token = None;
        if let Some(subject) = outcome.subject.as_ref().filter(|subject| subject.asked.id_token) {
            let claims = IdTokenClaims {
                iss: self.settings.grant_endpoint(),
                sub: subject.pairwise.clone(),
                aud: outcome.client.clone(),
                iat: subject.at.seconds(),
                exp: subject.until().seconds(),
                email: subject.email.clone(),
            };
            id_token = Some(jws::sign(&self.identity_key().await?, ID_TOKEN_TYPE, &claims).map_err(unavailable)?);
        }
        Ok(SignedOutcome { outcome, receipt, id_token })
    }

    pub(super) async fn sign_token(&self, mut token: IssuedToken) -> Result<IssuedToken, Error> {
        self.sign_tokens(std::slice::from_mut(&mut token)).await.map(|()| token)
    }

    /// Replaces the value of each token that is to be a JWT. Its opaque value never leaves the server.
    async fn sign_tokens(&self, tokens: &mut [IssuedToken]) -> Result<(), Error> {
        let mut signed = Vec::new();
        for token in tokens {
            let Some(unsigned) = token.jwt.take() else { continue };
            let jwt = self.sign_jwt(*unsigned).await?;
            signed.push((token.grant.clone(), [token.value.expose(), &jwt].map(str::as_bytes).map(digest)));
            token.value = Secret::new(jwt);
        }
        if signed.is_empty() {
            return Ok(());
        }
        self.commit(move |txn| signed.iter().for_each(|(grant, [opaque, jwt])| admit_jwt(txn, grant, opaque, jwt)))
            .await
    }

    async fn sign_jwt(&self, UnsignedJwt { mut claims, recipient, owner }: UnsignedJwt) -> Result<String, Error> {
        if let Some(recipient) = recipient {
            let header = Map::from_iter([("grant".to_owned(), claims.grant.as_str().into())]);
            return recipient.encrypt(&self.sign(ACCESS_TOKEN_TYPE, &claims)?, header).map_err(unavailable);
        }
        // The client can read this one, and was not told who its owner is (RFC 9767 §2.1.9).
        let secret = match self.store.cached::<MasterSecret>("") {
            Some(unchanging) => unchanging,
            None => self.store.read(MasterSecret::load).await?,
        };
        claims.sub = secret.of("resource server", &claims.aud, &owner);
        self.sign(ACCESS_TOKEN_TYPE, &claims)
    }
}
