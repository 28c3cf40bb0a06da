//! Signing the JWTs in an answer. That is too slow for a decision, so it follows once the decision is stored.

use serde_json::Map;

use crate::domain::Txn;
use crate::domain::error::Error;
use crate::domain::ids::GrantId;
use crate::domain::master_secret::MasterSecret;
use crate::domain::token::kind;
use crate::proof::{digest, jws};
use crate::protocol::{
    ACCESS_TOKEN_TYPE, AccessToken, GrantResponse, ID_TOKEN_FORMAT, ID_TOKEN_TYPE, IdentityAssertion, Secret,
    UnsignedJwt,
};
use crate::service::Service;
use crate::service::signing::unavailable;

impl Service {
    pub(crate) async fn sign_jwts(&self, mut response: GrantResponse) -> Result<GrantResponse, Error> {
        let mut signed = Vec::new();
        for token in response.access_token.iter_mut().flat_map(|tokens| tokens.as_mut_slice()) {
            if let Some(envelope) = token.envelope.take() {
                signed.extend(self.turn_into_jwt(token, *envelope).await?);
            }
        }
        if !signed.is_empty() {
            let admit = move |txn: &mut Txn| {
                signed.iter().for_each(|(grant, [opaque, jwt])| kind::admit_jwt(txn, grant, opaque, jwt));
                Ok::<_, Error>(())
            };
            self.store.write(admit).await?;
        }
        if let Some(subject) = &mut response.subject
            && let Some(claims) = subject.unsigned.take()
        {
            let value = jws::sign(&self.identity_key().await?, ID_TOKEN_TYPE, &claims).map_err(unavailable)?;
            subject.assertions.push(IdentityAssertion { format: ID_TOKEN_FORMAT.to_owned(), value });
        }
        Ok(response)
    }

    /// The opaque value never leaves the server. Returns the token's grant, and the digests of both values.
    async fn turn_into_jwt(
        &self,
        token: &mut AccessToken,
        envelope: UnsignedJwt,
    ) -> Result<Option<(GrantId, [String; 2])>, Error> {
        let UnsignedJwt { mut claims, recipient, owner } = envelope;
        let jwt = match recipient {
            Some(recipient) => {
                let header = Map::from_iter([("grant".to_owned(), claims.grant.as_str().into())]);
                recipient.encrypt(&self.sign(ACCESS_TOKEN_TYPE, &claims)?, header).map_err(unavailable)?
            }
            // The client can read this one, and was not told who its owner is (RFC 9767 §2.1.9).
            None => {
                let pseudonyms = match self.store.cached::<MasterSecret>("") {
                    Some(unchanging) => unchanging,
                    None => self.store.read(MasterSecret::load).await?,
                };
                claims.sub = pseudonyms.of("resource server", &claims.aud, &owner);
                self.sign(ACCESS_TOKEN_TYPE, &claims)?
            }
        };
        let digests = [token.value.expose(), &jwt].map(str::as_bytes).map(digest);
        token.value = Secret::new(jwt);
        Ok(GrantId::parse(&claims.grant).map(|grant| (grant, digests)))
    }
}
