//! The client's side of OAuth 2 (RFC 6749), with PKCE (RFC 7636). The `oauth2` crate speaks it, over an [`Outbound`].

use std::time::Duration;

use futures_util::future::BoxFuture;
use http::StatusCode;
use oauth2::basic::{BasicErrorResponse, BasicTokenIntrospectionResponse, BasicTokenType};
use oauth2::{
    AsyncHttpClient, AuthType, AuthUrl, AuthorizationCode, ClientId, ClientSecret, CsrfToken, ExtraTokenFields,
    HttpRequest, HttpResponse, PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, RefreshToken, RequestTokenError,
    StandardRevocableToken, StandardTokenResponse, TokenResponse, TokenUrl,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::Url;

use super::outbound::{ChosenBy, Outbound, OutboundError};
use crate::authority::json;
use crate::protocol::Secret;

/// An error code that has this many bytes in a row in common with a secret is not shown.
const SECRET_PART_BYTES: usize = 8;
const MAX_CODE_BYTES: usize = 100;

/// How a client presents its secret (§2.3.1).
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ClientAuth {
    #[default]
    Basic,
    Post,
}

/// A client as it is registered at one authorization server.
pub struct OAuthClient<'a> {
    pub id: &'a str,
    pub secret: Option<&'a Secret>,
    pub auth: ClientAuth,
    /// Further parameters of its requests, such as `scope` or `resource`.
    pub parameters: Vec<(&'a str, &'a str)>,
}

/// What both requests of one code flow state (§4.1).
pub struct CodeFlow<'a> {
    pub redirect_uri: &'a Url,
    /// 43 to 128 random characters.
    pub verifier: &'a str,
}

/// What a client exchanges for tokens.
pub enum AuthorizationGrant<'a> {
    Code(&'a str, CodeFlow<'a>),
    ClientCredentials,
    RefreshToken(&'a Secret),
}

/// A token response (§5.1). Even `access_token` may be empty, since a new refresh token must be kept all the same.
pub struct Tokens {
    pub access_token: Secret,
    pub expires_in: Option<Duration>,
    pub refresh_token: Option<Secret>,
    pub id_token: Option<Secret>,
}

/// Why a token request failed. It holds no secret.
#[derive(Debug, thiserror::Error)]
pub enum TokenError {
    #[error(transparent)]
    Outbound(#[from] OutboundError),
    /// An error response (§5.2). `code` is empty if there was none that is safe to show.
    #[error("it answered {status} {code:?}")]
    Denied { status: StatusCode, code: String },
    #[error("its URL cannot be called")]
    InvalidUrl,
}

#[derive(Debug, Serialize, Deserialize)]
struct OpenIdFields {
    id_token: Option<Secret>,
}

impl ExtraTokenFields for OpenIdFields {}

type Client = oauth2::Client<
    BasicErrorResponse,
    StandardTokenResponse<OpenIdFields, BasicTokenType>,
    BasicTokenIntrospectionResponse,
    StandardRevocableToken,
    BasicErrorResponse,
>;

impl OAuthClient<'_> {
    fn client(&self) -> Client {
        let client = Client::new(ClientId::new(self.id.to_owned())).set_auth_type(match self.auth {
            ClientAuth::Basic => AuthType::BasicAuth,
            ClientAuth::Post => AuthType::RequestBody,
        });
        self.secret
            .iter()
            .fold(client, |client, secret| client.set_client_secret(ClientSecret::new(secret.expose().into())))
    }

    /// The page that begins a code flow (§4.1.1).
    pub fn authorization_url(&self, endpoint: Url, flow: CodeFlow, state: &str) -> Url {
        let client = self.client().set_auth_uri(AuthUrl::from_url(endpoint));
        let client = client.set_redirect_uri(RedirectUrl::from_url(flow.redirect_uri.clone()));
        let challenge = PkceCodeChallenge::from_code_verifier_sha256(&PkceCodeVerifier::new(flow.verifier.into()));
        let request = client.authorize_url(|| CsrfToken::new(state.into())).set_pkce_challenge(challenge);
        self.parameters.iter().fold(request, |request, (name, value)| request.add_extra_param(*name, *value)).url().0
    }

    /// Asks a token endpoint for tokens (§3.2).
    pub async fn request_tokens(
        &self,
        grant: AuthorizationGrant<'_>,
        endpoint: &Url,
        outbound: &Outbound,
        chosen_by: ChosenBy,
    ) -> Result<Tokens, TokenError> {
        let mut secrets = match &grant {
            AuthorizationGrant::Code(code, flow) => vec![*code, flow.verifier],
            AuthorizationGrant::ClientCredentials => Vec::new(),
            AuthorizationGrant::RefreshToken(token) => vec![token.expose()],
        };
        secrets.extend(self.secret.map(Secret::expose));
        let http = TokenTransport { outbound, chosen_by, secrets };
        // The three kinds of request share no trait.
        macro_rules! send {
            ($request:expr) => {
                (self.parameters.iter().fold($request, |request, (name, value)| request.add_extra_param(*name, *value)))
                    .request_async(&http)
                    .await
            };
        }
        let client = self.client().set_token_uri(TokenUrl::from_url(endpoint.clone()));
        let answer = match grant {
            AuthorizationGrant::Code(code, flow) => {
                let client = client.set_redirect_uri(RedirectUrl::from_url(flow.redirect_uri.clone()));
                let request = client.exchange_code(AuthorizationCode::new(code.into()));
                send!(request.set_pkce_verifier(PkceCodeVerifier::new(flow.verifier.into())))
            }
            AuthorizationGrant::ClientCredentials => send!(client.exchange_client_credentials()),
            AuthorizationGrant::RefreshToken(token) => {
                let token = RefreshToken::new(token.expose().into());
                send!(client.exchange_refresh_token(&token))
            }
        };
        let answer = answer.map_err(|error| match error {
            RequestTokenError::Request(error) => error,
            // A normalized answer always parses, so the request could not be built.
            _ => TokenError::InvalidUrl,
        })?;
        Ok(Tokens {
            access_token: Secret::new(answer.access_token().secret()),
            expires_in: answer.expires_in(),
            refresh_token: answer.refresh_token().map(|token| Secret::new(token.secret())),
            id_token: answer.extra_fields().id_token.clone(),
        })
    }
}

/// Sends the request that `oauth2` has built. `secrets` are those in it.
struct TokenTransport<'a> {
    outbound: &'a Outbound,
    chosen_by: ChosenBy,
    secrets: Vec<&'a str>,
}

impl<'c> AsyncHttpClient<'c> for TokenTransport<'_> {
    type Error = TokenError;
    type Future = BoxFuture<'c, Result<HttpResponse, TokenError>>;

    fn call(&'c self, request: HttpRequest) -> Self::Future {
        Box::pin(async { normalize(&self.outbound.send(request, self.chosen_by).await?, &self.secrets) })
    }
}

/// Puts an answer into the form that `oauth2` demands. Providers send other statuses and media types, leave out
/// `token_type`, quote `expires_in`, and report errors with the status 200.
fn normalize(response: &HttpResponse, secrets: &[&str]) -> Result<HttpResponse, TokenError> {
    let (status, answer) = (response.status(), json::parse(response.body()).unwrap_or_default());
    let text = |name| answer.get(name).and_then(Value::as_str).filter(|text| !text.is_empty());
    if !status.is_success() || text("error").is_some() {
        let code = text("error").filter(|code| is_safe_to_show(code, secrets)).unwrap_or_default();
        return Err(TokenError::Denied { status, code: code.to_owned() });
    }
    let normal = json!({
        "access_token": text("access_token").unwrap_or_default(),
        "token_type": "bearer",
        "expires_in": answer.get("expires_in").and_then(Value::as_u64).or_else(|| text("expires_in")?.parse().ok()),
        "refresh_token": text("refresh_token"),
        "id_token": text("id_token"),
    });
    Ok(HttpResponse::new(normal.to_string().into_bytes()))
}

/// Whether an error code echoes none of the secrets. It must be words in one case, which no encoding of one is.
fn is_safe_to_show(code: &str, secrets: &[&str]) -> bool {
    let is_echoed = |secret: &&str| {
        let mut parts = secret.as_bytes().windows(secret.len().clamp(1, SECRET_PART_BYTES));
        parts.any(|part| code.as_bytes().windows(part.len()).any(|shown| shown.eq_ignore_ascii_case(part)))
    };
    let is_words = code.bytes().all(|byte| byte.is_ascii_alphabetic() || b"_-. ".contains(&byte))
        && [code.to_lowercase(), code.to_uppercase()].iter().any(|same| same == code);
    is_words && code.len() <= MAX_CODE_BYTES && !secrets.iter().any(is_echoed)
}
