//! The grants that scenarios work on, obtained through the public API.

use agnap::proof::{Algorithm, BoundKey, PrivateKey, ProofMethod, jws};
use agnap::protocol::{ASSERTION_TYPE, GrantResponse};
use anyhow::{Context, Result};
use serde_json::{Value, json};
use time::OffsetDateTime;

use crate::deployment::Deployment;
use crate::generator::fetch_all;
use crate::request::{Expected, Request};

/// How many client keys a server knows.
pub const CLIENTS: usize = 100;
/// How many tokens a load cycles over. At agnap each has a tree of its own.
pub const TOKENS: usize = 1000;
pub const OPERATION: &str = "issues.comment";
/// Set-up signs this many requests at a time, so that none goes stale while it waits.
const SET_UP_BATCH: usize = 2000;

pub struct Grant {
    pub key: PrivateKey,
    pub id: String,
    pub token: String,
}

pub fn new_key() -> Result<PrivateKey> {
    Ok(PrivateKey::generate(Algorithm::Ed25519)?)
}

pub fn round_robin<'a, T>(items: &'a [T]) -> impl FnMut() -> Result<&'a T> {
    let mut cycle = items.iter().cycle();
    move || cycle.next().context("there is nothing to cycle over")
}

fn item() -> Value {
    json!({
        "type": "agent_operation",
        "operations": {OPERATION: {
            "repository": {"exact": "acme/docs"},
            "issue": {"range": {"min": "1", "max": "100000"}},
            "body": {"max_length": 1000},
        }},
    })
}

pub fn access() -> Value {
    json!([item()])
}

/// The same, under a ceiling that every call is charged to and no run reaches.
pub fn capped_access() -> Value {
    let mut item = item();
    item["ceilings"] = json!({OPERATION: {"calls": 1_000_000_000}});
    json!([item])
}

/// Arguments that `access` covers, different each time.
pub fn arguments() -> Value {
    json!({"repository": "acme/docs", "issue": 42, "body": format!("This is fixed by {}.", agnap::random::id())})
}

fn grant_body(key: &PrivateKey, proof: ProofMethod, access: &Value) -> Value {
    json!({"client": {"key": BoundKey::new(key.public().clone(), proof)}, "access_token": {"access": access}})
}

impl Deployment {
    pub fn root_request(&self, key: &PrivateKey, access: &Value) -> Result<Request> {
        self.grant.signed(key, None, Some(&grant_body(key, self.proof, access)), Expected::once(r#""delegation_ref":"#))
    }

    /// Root grants, spread evenly over the client keys.
    pub async fn roots(&self, count: usize, access: &Value) -> Result<Vec<Grant>> {
        let keys: Vec<_> = self.clients.iter().cycle().take(count).collect();
        self.obtain(&keys, |key| Ok((key.clone(), self.root_request(key, access)?))).await
    }

    /// One child of each, with a fresh key. It inherits its parent's ceilings.
    pub async fn children(&self, parents: &[&Grant]) -> Result<Vec<Grant>> {
        self.obtain(parents, |parent| {
            let (key, now) = (new_key()?, OffsetDateTime::now_utc().unix_timestamp());
            let claims = json!({
                "parent_ref": parent.id,
                "child_key_thumbprint": key.public().thumbprint(),
                "access": access(),
                "aud": self.grant.url(),
                "iat": now,
                "exp": now + 120,
                "jti": agnap::random::id(),
            });
            let mut body = grant_body(&key, self.proof, &access());
            body["delegation"] = json!({"assertion": jws::sign(&parent.key, ASSERTION_TYPE, &claims)?});
            let request = self.grant.signed(&key, None, Some(&body), Expected::once(r#""receipt":"#))?;
            Ok((key, request))
        })
        .await
    }

    pub async fn obtain<T>(
        &self,
        sources: &[&T],
        ask: impl Fn(&T) -> Result<(PrivateKey, Request)>,
    ) -> Result<Vec<Grant>> {
        let mut grants = Vec::with_capacity(sources.len());
        for batch in sources.chunks(SET_UP_BATCH) {
            let (keys, requests): (Vec<_>, Vec<_>) = batch.iter().map(|source| ask(source)).collect::<Result<_>>()?;
            let responses: Vec<GrantResponse> = fetch_all(self.server.address, &requests).await?;
            for (key, response) in keys.into_iter().zip(responses) {
                let token = response.access_token.and_then(|tokens| tokens.into_vec().pop());
                let (id, token) = response.delegation_ref.zip(token).context("a grant came without a token")?;
                grants.push(Grant { key, id, token: token.value.expose().to_owned() });
            }
        }
        Ok(grants)
    }
}
