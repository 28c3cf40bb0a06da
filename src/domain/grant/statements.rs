//! Checking the signed statements in a request: a parent's assertion and a runtime's attestation.

use serde::Deserialize;

use crate::domain::one_time::{consume, one_time_id};
use crate::domain::{Error, GrantId, Settings, Txn};
use crate::proof::{PublicKey, jws};
use crate::protocol::{
    self, ASSERTION_TYPE, ATTESTATION_TYPE, AssertionClaims, AttestationClaims, MAX_STATEMENT_SECONDS, Timestamp,
};

const MAX_ID_BYTES: usize = 128;

/// Who presents a statement, where and when.
pub struct VerificationContext<'a> {
    pub settings: &'a Settings,
    pub now: Timestamp,
    pub thumbprint: &'a str,
}

/// A statement whose signature, audience, subject and time were checked.
pub struct Verified<Claims> {
    pub claims: Claims,
    pub signer: PublicKey,
}

fn refuse(what: &str, why: impl std::fmt::Display) -> Error {
    Error::denied(format!("the {what} is refused: {why}"))
}

impl VerificationContext<'_> {
    fn check(&self, audience: &str, subject: &str, (iat, exp): (i64, i64), ids: &[&str]) -> Result<(), String> {
        let endpoint = self.settings.grant_endpoint();
        if audience != endpoint {
            return Err(format!("its `aud` must be {endpoint}"));
        }
        if subject != self.thumbprint {
            return Err(format!("it names another key than the request's, whose thumbprint is {}", self.thumbprint));
        }
        if Timestamp::from_seconds(exp) <= self.now {
            return Err(format!("it has expired; the server's time is {}", self.now.seconds()));
        }
        if Timestamp::from_seconds(iat) > self.now + self.settings.clock_skew {
            return Err(format!("its `iat` is in the future; the server's time is {}", self.now.seconds()));
        }
        if exp.saturating_sub(iat) > MAX_STATEMENT_SECONDS {
            return Err(format!("its `exp` may be at most {MAX_STATEMENT_SECONDS} seconds after its `iat`"));
        }
        if ids.iter().any(|id| id.is_empty() || id.len() > MAX_ID_BYTES) {
            return Err(format!("each of its ids takes 1 to {MAX_ID_BYTES} bytes"));
        }
        Ok(())
    }
}

/// A parent's assertion, before its signature is checked.
pub struct Assertion<'a>(jws::Unverified<'a>);

impl<'a> Assertion<'a> {
    /// Reads an assertion, and names the grant whose key must have signed it.
    pub fn parse(compact: &'a str) -> Result<(Self, GrantId), Error> {
        #[derive(Deserialize)]
        struct Parent {
            parent_ref: String,
        }
        let signed = jws::Unverified::parse(compact).map_err(|why| refuse("assertion", why))?;
        let parent: Parent = serde_json::from_slice(signed.payload()).map_err(|why| refuse("assertion", why))?;
        Ok((Self(signed), GrantId::parse(&parent.parent_ref).ok_or_else(unknown_parent)?))
    }

    pub fn verify(
        &self,
        parent_key: &PublicKey,
        context: &VerificationContext,
    ) -> Result<Verified<AssertionClaims>, Error> {
        let payload = self.0.verify(parent_key, ASSERTION_TYPE).map_err(|why| refuse("assertion", why))?;
        let claims: AssertionClaims = protocol::parse(payload).map_err(|error| refuse("assertion", error))?;
        (context.check(&claims.aud, &claims.child_key_thumbprint, (claims.iat, claims.exp), &[&claims.jti]))
            .map_err(|why| refuse("assertion", why))?;
        Ok(Verified { claims, signer: parent_key.clone() })
    }
}

pub fn unknown_parent() -> Error {
    refuse("assertion", "its `parent_ref` is not the `delegation_ref` of any grant")
}

/// A runtime's attestation, before its signer is known.
pub struct Attestation<'a> {
    signed: jws::Unverified<'a>,
    /// The key in its header.
    pub introduced: Option<PublicKey>,
}

impl<'a> Attestation<'a> {
    pub fn parse(compact: &'a str) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Introduction {
            jwk: Option<PublicKey>,
        }
        let signed = jws::Unverified::parse(compact).map_err(|why| refuse("runtime evidence", why))?;
        let introduced = signed.header::<Introduction>().map_err(|why| refuse("runtime evidence", why))?.jwk;
        Ok(Self { signed, introduced })
    }

    pub fn kid(&self) -> Option<&str> {
        self.signed.kid()
    }

    /// Checks it against the key in its header or, if it has none, these attestors of standing rules. A signer that no
    /// rule names has shown only that it holds its key.
    pub fn verify(
        &self,
        attestors: &[PublicKey],
        context: &VerificationContext,
    ) -> Result<Verified<AttestationClaims>, Error> {
        let refuse = |why: &dyn std::fmt::Display| refuse("runtime evidence", why);
        let (payload, signer) = match &self.introduced {
            Some(key) => (self.signed.verify(key, ATTESTATION_TYPE).map_err(|why| refuse(&why))?, key.clone()),
            None => (attestors.iter())
                .find_map(|key| Some((self.signed.verify(key, ATTESTATION_TYPE).ok()?, key.clone())))
                .ok_or_else(|| {
                    let advice =
                        if self.kid().is_none() { ": name its key in the header, by `kid` or `jwk`" } else { "" };
                    refuse(&format!(
                        "it is not a `{ATTESTATION_TYPE}` signed by the attestor of any standing rule{advice}"
                    ))
                })?,
        };
        let claims: AttestationClaims = protocol::parse(payload).map_err(|error| refuse(&error))?;
        if claims.event != "start" {
            return Err(refuse(&"its `event` must be `start`"));
        }
        let (times, ids) = ((claims.iat, claims.exp), [claims.event_id.as_str(), &claims.runtime_ref]);
        context.check(&claims.aud, &claims.key_thumbprint, times, &ids).map_err(|why| refuse(&why))?;
        Ok(Verified { claims, signer })
    }
}

impl Verified<AssertionClaims> {
    pub fn consume(&self, txn: &mut Txn) -> Result<(), Error> {
        let id = one_time_id("jti", self.signer.thumbprint(), &self.claims.jti);
        let first = consume(txn, &id, Timestamp::from_seconds(self.claims.exp));
        if first { Ok(()) } else { Err(refuse("assertion", "its `jti` was already used")) }
    }
}

impl Verified<AttestationClaims> {
    /// Uses the attestation up. `parent` is the `runtime_ref` of the grant above, if there is one.
    pub fn consume(&self, txn: &mut Txn, parent: Option<&String>) -> Result<(), Error> {
        if self.claims.parent_runtime_ref.as_ref() != parent {
            return Err(refuse(
                "runtime evidence",
                "its `parent_runtime_ref` must be the parent's `runtime_ref`, and absent for a root",
            ));
        }
        let id = one_time_id("event_id", self.signer.thumbprint(), &self.claims.event_id);
        let first = consume(txn, &id, Timestamp::from_seconds(self.claims.exp));
        if first { Ok(()) } else { Err(refuse("runtime evidence", "its `event_id` was already used")) }
    }
}
