//! The relying party's side of the code flow (OpenID Connect Core 1.0 §3.1), with PKCE (RFC 7636).

use http::Request;
use http::header::{ACCEPT, AUTHORIZATION};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use time::Duration;
use url::Url;

use crate::net::oauth_client::{AuthorizationGrant, ClientAuth, CodeFlow, OAuthClient};
use crate::net::outbound::{ChosenBy, Outbound};
use crate::proof::PublicKey;
use crate::proof::jws::Unverified;
use crate::protocol::{Secret, Timestamp};
use crate::public_url::is_secure;

/// How old a sign-in at the provider may be when an owner is asked to sign in again.
const FRESH_SECONDS: &str = "120";

/// The OpenID Connect provider that the configuration names.
pub struct Provider {
    /// What the sign-in button calls it.
    pub name: String,
    pub issuer: String,
    pub client_id: String,
    pub client_secret: Option<Secret>,
    pub scopes: Vec<String>,
    pub groups_claim: String,
    /// The groups whose members may sign in. If there are none, anyone may.
    pub allowed_groups: Vec<String>,
    /// How long groups count without a sign-in that confirms them.
    pub groups_lifetime: Duration,
}

/// The provider's metadata (OpenID Connect Discovery 1.0 §3).
#[derive(Deserialize)]
struct Metadata {
    issuer: String,
    authorization_endpoint: Url,
    token_endpoint: Url,
    jwks_uri: Url,
    userinfo_endpoint: Option<Url>,
    token_endpoint_auth_methods_supported: Option<Vec<String>>,
}

/// What is kept of a sign-in while the browser is at the provider.
#[derive(Serialize, Deserialize)]
pub(super) struct OidcState {
    pub nonce: String,
    pub verifier: String,
    pub wants_fresh: bool,
    /// The page to come back to.
    pub next: String,
}

/// What the provider says of the person who signed in.
pub(super) struct ProviderIdentity {
    pub subject: String,
    pub preferred_name: Option<String>,
    /// Only an address that the provider has verified.
    pub email: Option<String>,
    /// Missing if the provider did not say, as Entra does not for a member of over 200 groups.
    pub groups: Option<Vec<String>>,
    pub authenticated_at: Option<Timestamp>,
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

/// This server as a client of the provider. Its errors are for the operator's log.
pub(super) struct RelyingParty<'a> {
    pub provider: &'a Provider,
    pub outbound: &'a Outbound,
    pub redirect_uri: Url,
    pub now: Timestamp,
    pub clock_skew: Duration,
}

impl RelyingParty<'_> {
    async fn fetch<T: DeserializeOwned>(&self, request: http::request::Builder) -> Result<T, String> {
        let request = request.header(ACCEPT, "application/json").body(Vec::new()).map_err(|error| error.to_string())?;
        let uri = request.uri().clone();
        let response =
            self.outbound.send(request, ChosenBy::Operator).await.map_err(|error| format!("{uri}: {error}"))?;
        if !response.status().is_success() {
            let answer: Value = serde_json::from_slice(response.body()).unwrap_or_default();
            return Err(format!("{uri} answered {} {}", response.status(), answer["error"]));
        }
        serde_json::from_slice(response.body()).map_err(|error| format!("{uri}: {error}"))
    }

    async fn discover(&self) -> Result<Metadata, String> {
        let issuer = &self.provider.issuer;
        let url = format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/'));
        let metadata: Metadata = self.fetch(Request::get(url)).await?;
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

    fn client<'a>(&'a self, metadata: &Metadata, parameters: Vec<(&'a str, &'a str)>) -> OAuthClient<'a> {
        let methods = metadata.token_endpoint_auth_methods_supported.as_ref();
        let takes_basic = methods.is_none_or(|methods| methods.iter().any(|name| name == "client_secret_basic"));
        let auth = if takes_basic { ClientAuth::Basic } else { ClientAuth::Post };
        OAuthClient { id: &self.provider.client_id, secret: self.provider.client_secret.as_ref(), auth, parameters }
    }

    fn flow<'a>(&'a self, sign_in: &'a OidcState) -> CodeFlow<'a> {
        CodeFlow { redirect_uri: &self.redirect_uri, verifier: &sign_in.verifier }
    }

    pub async fn authorization_url(&self, sign_in: &OidcState, state: &str) -> Result<Url, String> {
        let (metadata, scope) = (self.discover().await?, self.provider.scopes.join(" "));
        let mut parameters = vec![("scope", &*scope), ("nonce", &sign_in.nonce)];
        parameters.extend(sign_in.wants_fresh.then_some(("max_age", FRESH_SECONDS)));
        let client = self.client(&metadata, parameters);
        Ok(client.authorization_url(metadata.authorization_endpoint, self.flow(sign_in), state))
    }

    /// Redeems the code that the browser brought back.
    pub async fn identify(&self, code: &str, sign_in: &OidcState) -> Result<ProviderIdentity, String> {
        let metadata = self.discover().await?;
        let (grant, endpoint) = (AuthorizationGrant::Code(code, self.flow(sign_in)), &metadata.token_endpoint);
        let client = self.client(&metadata, Vec::new());
        let tokens = client.request_tokens(grant, endpoint, self.outbound, ChosenBy::Operator).await;
        let tokens = tokens.map_err(|error| format!("{endpoint}: {error}"))?;
        let keys = self.fetch(Request::get(metadata.jwks_uri.as_str())).await?;
        let payload = signed_payload(tokens.id_token.ok_or("the provider sent no ID token")?.expose(), keys)?;
        let unreadable = |error| format!("the ID token is unreadable: {error}");
        let id_token = serde_json::from_slice(&payload).map_err(unreadable)?;
        self.check(&id_token, sign_in)?;

        // With the code flow, a provider may keep the claims of a scope out of the ID token (Core §5.4).
        let mut claims: Map<String, Value> = serde_json::from_slice(&payload).map_err(unreadable)?;
        if let Some(url) = metadata.userinfo_endpoint.filter(|_| !claims.contains_key(&self.provider.groups_claim)) {
            let bearer = format!("Bearer {}", tokens.access_token.expose());
            let request = Request::get(url.as_str()).header(AUTHORIZATION, bearer);
            let more: Map<String, Value> = self.fetch(request).await?;
            // Core §5.3.2.
            if more.get("sub") != claims.get("sub") {
                return Err("the UserInfo answer is about somebody else".into());
            }
            claims.extend(more);
        }
        let text = |name: &str| claims.get(name).and_then(Value::as_str).map(str::to_owned);
        let groups = claims.get(&self.provider.groups_claim).filter(|claim| !claim.is_null()).map(strings);
        let authenticated_at = id_token.auth_time.map(|time| timestamp(time).min(self.now));
        if sign_in.wants_fresh && authenticated_at.is_none() {
            // Core §3.1.2.1 requires it after `max_age`. Without it, the provider may have relied on an old session.
            tracing::warn!(
                "the provider's ID token has no `auth_time`, so this sign-in does not count as a recent one"
            );
        }
        Ok(ProviderIdentity {
            subject: id_token.sub,
            preferred_name: text("preferred_username").or_else(|| text("email")),
            email: text("email").filter(|_| claims.get("email_verified") == Some(&Value::Bool(true))),
            groups,
            authenticated_at,
        })
    }

    /// Checks an ID token's claims (Core §3.1.3.7).
    fn check(&self, token: &IdToken, sign_in: &OidcState) -> Result<(), String> {
        let (client_id, audience) = (&self.provider.client_id, strings(&token.aud));
        let is_authorized_party = token.azp.as_ref().map_or(audience.len() == 1, |party| party == client_id);
        let checks = [
            ("iss", token.iss == self.provider.issuer),
            ("sub", !token.sub.is_empty()),
            ("aud", audience.contains(client_id) && is_authorized_party),
            ("exp", self.now < timestamp(token.exp) + self.clock_skew),
            ("nonce", token.nonce.as_ref() == Some(&sign_in.nonce)),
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

fn timestamp(seconds: f64) -> Timestamp {
    Timestamp::from_seconds(seconds as i64)
}

/// Verifies an ID token's signature, and returns its payload. A published key may leave out `alg` and `kid`: the token
/// then chooses among the algorithms for that type of key.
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
