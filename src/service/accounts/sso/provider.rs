//! The relying party's side of the code flow (OpenID Connect Core 1.0 §3.1), with PKCE (RFC 7636).

use base64::prelude::*;
use http::Request;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use time::Duration;
use url::{Url, form_urlencoded};

use crate::net::outbound::{ChosenBy, Outbound};
use crate::proof::jws::Unverified;
use crate::proof::{PublicKey, digest};
use crate::protocol::{Secret, Timestamp};
use crate::public_url::is_secure;

/// How old a sign-in at the provider may be when an owner is asked to sign in again.
const FRESH_SECONDS: &str = "120";

pub struct Provider {
    /// What the sign-in button calls it.
    pub name: String,
    pub issuer: String,
    pub client_id: String,
    pub client_secret: Option<Secret>,
    pub scopes: Vec<String>,
    pub groups_claim: String,
    /// If there are any, only their members may sign in.
    pub allowed_groups: Vec<String>,
    /// How long groups count without a sign-in that confirms them.
    pub groups_lifetime: Duration,
}

/// OpenID Connect Discovery 1.0 §3.
#[derive(Deserialize)]
pub(super) struct Metadata {
    issuer: String,
    authorization_endpoint: Url,
    token_endpoint: Url,
    jwks_uri: Url,
    userinfo_endpoint: Option<Url>,
    token_endpoint_auth_methods_supported: Option<Vec<String>>,
}

/// The secrets of one sign-in.
#[derive(Serialize, Deserialize)]
pub(super) struct Attempt {
    pub nonce: String,
    pub verifier: String,
    pub wants_fresh: bool,
    /// The page to come back to.
    pub next: String,
}

pub(super) struct Identity {
    pub subject: String,
    pub preferred_name: Option<String>,
    /// Only an address that the provider has verified.
    pub email: Option<String>,
    /// Missing if the provider did not say, as Entra does not for a member of over 200 groups.
    pub groups: Option<Vec<String>>,
    pub authenticated_at: Option<Timestamp>,
}

#[derive(Deserialize)]
struct Tokens {
    id_token: Secret,
    access_token: Secret,
}

#[derive(Deserialize)]
struct IdToken {
    iss: String,
    sub: String,
    /// A string, or an array of them.
    aud: Value,
    azp: Option<String>,
    exp: f64,
    nonce: Option<String>,
    auth_time: Option<f64>,
}

#[derive(Deserialize)]
struct KeySet {
    keys: Vec<Map<String, Value>>,
}

/// A conversation with the provider. Its errors are for the operator's log.
pub(super) struct Exchange<'a> {
    pub provider: &'a Provider,
    pub outbound: &'a Outbound,
    pub redirect_uri: String,
    pub now: Timestamp,
    pub clock_skew: Duration,
}

impl Exchange<'_> {
    async fn fetch<T: DeserializeOwned>(&self, request: http::request::Builder, body: Vec<u8>) -> Result<T, String> {
        let request = request.header(ACCEPT, "application/json").body(body).map_err(|error| error.to_string())?;
        let uri = request.uri().clone();
        let response =
            self.outbound.send(request, ChosenBy::Operator).await.map_err(|error| format!("{uri}: {error}"))?;
        if !response.status().is_success() {
            let answer: Value = serde_json::from_slice(response.body()).unwrap_or_default();
            return Err(format!("{uri} answered {} {}", response.status(), answer["error"]));
        }
        serde_json::from_slice(response.body()).map_err(|error| format!("{uri}: {error}"))
    }

    pub async fn discover(&self) -> Result<Metadata, String> {
        let issuer = &self.provider.issuer;
        let url = format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/'));
        let metadata: Metadata = self.fetch(Request::get(url), Vec::new()).await?;
        // Discovery §4.3.
        if metadata.issuer != *issuer {
            return Err(format!("the provider's issuer is {:?}, and `issuer` must say just that", metadata.issuer));
        }
        let endpoints = [&metadata.authorization_endpoint, &metadata.token_endpoint, &metadata.jwks_uri];
        let insecure = endpoints.into_iter().chain(&metadata.userinfo_endpoint).find(|url| !is_secure(url));
        match insecure {
            Some(url) => Err(format!("the provider's endpoint {url} does not use https")),
            None => Ok(metadata),
        }
    }

    pub fn authorization_url(&self, metadata: Metadata, attempt: &Attempt, state: &str) -> Url {
        let mut url = metadata.authorization_endpoint;
        url.query_pairs_mut()
            .extend_pairs([
                ("response_type", "code"),
                ("client_id", &self.provider.client_id),
                ("redirect_uri", &self.redirect_uri),
                ("scope", &self.provider.scopes.join(" ")),
                ("state", state),
                ("nonce", &attempt.nonce),
                ("code_challenge", &digest(attempt.verifier.as_bytes())),
                ("code_challenge_method", "S256"),
            ])
            .extend_pairs(attempt.wants_fresh.then_some(("max_age", FRESH_SECONDS)));
        url
    }

    pub async fn identify(&self, code: &str, attempt: &Attempt) -> Result<Identity, String> {
        let metadata = self.discover().await?;
        let tokens = self.redeem(&metadata, code, attempt).await?;
        let keys = self.fetch(Request::get(metadata.jwks_uri.as_str()), Vec::new()).await?;
        let payload = signed_payload(tokens.id_token.expose(), keys)?;
        let unreadable = |error| format!("the ID token is unreadable: {error}");
        let id_token = serde_json::from_slice(&payload).map_err(unreadable)?;
        self.check(&id_token, attempt)?;

        // With the code flow, a provider may keep the claims of a scope out of the ID token (Core §5.4).
        let mut claims: Map<String, Value> = serde_json::from_slice(&payload).map_err(unreadable)?;
        if let Some(url) = metadata.userinfo_endpoint.filter(|_| !claims.contains_key(&self.provider.groups_claim)) {
            let bearer = format!("Bearer {}", tokens.access_token.expose());
            let request = Request::get(url.as_str()).header(AUTHORIZATION, bearer);
            let more: Map<String, Value> = self.fetch(request, Vec::new()).await?;
            // Core §5.3.2.
            if more.get("sub") != claims.get("sub") {
                return Err("the UserInfo answer is about somebody else".into());
            }
            claims.extend(more);
        }
        let text = |name: &str| claims.get(name).and_then(Value::as_str).map(str::to_owned);
        let groups = claims.get(&self.provider.groups_claim).filter(|claim| !claim.is_null()).map(strings);
        let authenticated_at = id_token.auth_time.map(|time| moment(time).min(self.now));
        if attempt.wants_fresh && authenticated_at.is_none() {
            // Core §3.1.2.1 requires it after `max_age`. Without it, the provider may have relied on an old session.
            tracing::warn!(
                "the provider's ID token has no `auth_time`, so this sign-in does not count as a recent one"
            );
        }
        Ok(Identity {
            subject: id_token.sub,
            preferred_name: text("preferred_username").or_else(|| text("email")),
            email: text("email").filter(|_| claims.get("email_verified") == Some(&Value::Bool(true))),
            groups,
            authenticated_at,
        })
    }

    async fn redeem(&self, metadata: &Metadata, code: &str, attempt: &Attempt) -> Result<Tokens, String> {
        let Provider { client_id, client_secret, .. } = self.provider;
        let mut request = Request::post(metadata.token_endpoint.as_str());
        let mut form = vec![
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", &self.redirect_uri),
            ("code_verifier", &attempt.verifier),
        ];
        let methods = metadata.token_endpoint_auth_methods_supported.as_ref();
        match client_secret {
            // RFC 6749 §2.3.1.
            Some(secret) if methods.is_none_or(|methods| methods.iter().any(|name| name == "client_secret_basic")) => {
                let encode = |part: &str| form_urlencoded::byte_serialize(part.as_bytes()).collect::<String>();
                let pair = format!("{}:{}", encode(client_id), encode(secret.expose()));
                request = request.header(AUTHORIZATION, format!("Basic {}", BASE64_STANDARD.encode(pair)));
            }
            Some(secret) => form.extend([("client_id", client_id.as_str()), ("client_secret", secret.expose())]),
            None => form.push(("client_id", client_id)),
        }
        let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(form).finish();
        self.fetch(request.header(CONTENT_TYPE, "application/x-www-form-urlencoded"), body.into()).await
    }

    /// Core §3.1.3.7.
    fn check(&self, token: &IdToken, attempt: &Attempt) -> Result<(), String> {
        let (client_id, audience) = (&self.provider.client_id, strings(&token.aud));
        let is_authorized_party = token.azp.as_ref().map_or(audience.len() == 1, |party| party == client_id);
        let checks = [
            ("iss", token.iss == self.provider.issuer),
            ("sub", !token.sub.is_empty()),
            ("aud", audience.contains(client_id) && is_authorized_party),
            ("exp", self.now < moment(token.exp) + self.clock_skew),
            ("nonce", token.nonce.as_ref() == Some(&attempt.nonce)),
        ];
        match checks.iter().find(|(_, holds)| !holds) {
            Some((claim, _)) => Err(format!("the ID token's `{claim}` is not right for this sign-in")),
            None => Ok(()),
        }
    }
}

fn strings(claim: &Value) -> Vec<String> {
    let values = claim.as_array().map_or(std::slice::from_ref(claim), Vec::as_slice);
    values.iter().filter_map(Value::as_str).map(str::to_owned).collect()
}

fn moment(seconds: f64) -> Timestamp {
    Timestamp::from_seconds(seconds as i64)
}

/// A published key may leave out `alg` and `kid`. The token then chooses among the algorithms for its type of key.
fn signed_payload(id_token: &str, set: KeySet) -> Result<Vec<u8>, String> {
    let jws = Unverified::parse(id_token).map_err(|error| format!("the ID token: {error}"))?;
    let mut keys = set.keys.into_iter().filter_map(|mut jwk| {
        jwk.entry("alg").or_insert(jws.alg().into());
        jwk.entry("kid").or_insert(jws.kid().unwrap_or("-").into());
        PublicKey::from_jwk(&jwk.into()).ok().filter(|key| jws.kid().is_none_or(|kid| kid == key.kid()))
    });
    let payload = keys.find_map(|key| jws.verify_any_type(&key).ok());
    payload.map(<[u8]>::to_vec).ok_or_else(|| "no key at `jwks_uri` signed the ID token".into())
}
