//! The GNAP client instance (RFC 9635 §2 to §6), with delegation and asks.

use std::time::Duration;

use http::{HeaderName, Method};
use tokio::time::{Instant, sleep, sleep_until};
use url::Url;

use super::{ClientError, Grant, Request, Signer, Token, now, parse_url};
use crate::authority::Right;
use crate::backoff::Backoff;
use crate::proof::{PrivateKey, PublicKey, jws};
use crate::protocol::{
    ASSERTION_TYPE, ATTESTATION_TYPE, Ask, AssertionClaims, AttestationClaims, Client, ClientDisplay, Delegation,
    ErrorCode, GrantRequest, GrantResponse, InteractRequest, OneOrMany, RefOr, TokenChallenge, TokenRequest,
};
use crate::random;

/// How long the server is asked to hold a poll (RFC 7240 §4.3): less than proxies commonly allow an idle request.
const LONG_POLL: Duration = Duration::from_secs(25);
/// The least time between the starts of two polls, whatever `wait` says.
const MIN_POLL_INTERVAL: Duration = Duration::from_secs(1);
const POLL_RETRY: Backoff = Backoff { first: MIN_POLL_INTERVAL, longest: Duration::from_secs(15) };
/// Failures in a row after which a wait gives up: about two minutes' worth.
const MAX_POLL_FAILURES: u32 = 12;
/// How long an assertion or attestation lasts: the server's limit of five minutes, less what two clocks may differ.
const STATEMENT_SECONDS: i64 = 180;

/// An agent: one key, at one server. It is cheap to clone, and can hold any number of [`Grant`]s.
#[derive(Clone, Debug)]
pub struct Agent {
    grant_endpoint: Url,
    signer: Signer,
    name: Option<String>,
}

impl Agent {
    /// An agent at the server whose `grant_endpoint` is `<public_url>/gnap`.
    pub fn new(grant_endpoint: Url, key: PrivateKey) -> Self {
        Self::with_signer(grant_endpoint, Signer::new(key))
    }

    /// An agent with another proof method than `httpsig`, a certificate, or a private authority.
    pub fn with_signer(grant_endpoint: Url, signer: Signer) -> Self {
        Self { grant_endpoint, signer, name: None }
    }

    /// Sets the name that owners see, marked as unverified.
    #[must_use]
    pub fn named(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Another agent at the same server and on the same connections, such as a sub-agent.
    #[must_use]
    pub fn with_key(&self, key: PrivateKey) -> Self {
        Self { grant_endpoint: self.grant_endpoint.clone(), signer: self.signer.with_key(key), name: None }
    }

    pub fn grant_endpoint(&self) -> &Url {
        &self.grant_endpoint
    }

    /// Signs calls to resource servers with the agent's key.
    pub fn signer(&self) -> &Signer {
        &self.signer
    }

    pub fn public_key(&self) -> &PublicKey {
        self.signer.key().public()
    }

    /// Requests one token, offering a link and a user code. Unless a standing rule approves it at once, show the
    /// owner [`Grant::link`] and [`wait`](Self::wait).
    pub async fn request(&self, access: Vec<Right>) -> Result<Grant, ClientError> {
        self.request_with(GrantRequest::interactive(access)).await
    }

    /// Requests a child grant, with the `assertion` that its parent made by [`delegate`](Self::delegate).
    pub async fn request_child(&self, assertion: String, access: Vec<Right>) -> Result<Grant, ClientError> {
        self.request_with(GrantRequest::child(assertion, access)).await
    }

    /// Asks the owner for an addition to the task that `grant` belongs to, usually a denial's `required_access`.
    /// The answer is a grant of its own, and a refusal leaves `grant` as it is.
    pub async fn ask(&self, grant: &Grant, access: Vec<Right>) -> Result<Grant, ClientError> {
        let ask = Some(Ask { grant_ref: grant.reference()? });
        self.request_with(GrantRequest { ask, ..GrantRequest::for_access(access) }).await
    }

    /// Requests the access that a resource server's challenge names, and `more` (§9.1). `resource_server` is the URI
    /// of the server that you called, such as `https://notes.example`.
    pub async fn answer(
        &self,
        challenge: &TokenChallenge,
        resource_server: &str,
        more: Vec<Right>,
    ) -> Result<Grant, ClientError> {
        if challenge.as_uri.as_ref().is_some_and(|uri| uri != self.grant_endpoint.as_str()) {
            return Err(ClientError::Challenge("its `as_uri` is not this agent's grant endpoint"));
        }
        if challenge.referrer.as_ref().is_some_and(|referrer| referrer != resource_server) {
            return Err(ClientError::Challenge("its `referrer` is not the resource server that was called"));
        }
        let named = challenge.access.as_deref().and_then(|reference| Right::from_json(&reference.into()).ok());
        let access: Vec<_> = named.into_iter().chain(more).collect();
        if access.is_empty() {
            return Err(ClientError::Challenge("it names no `access`, so say what you need"));
        }
        self.start(GrantRequest::interactive(access), challenge.referrer.as_deref()).await
    }

    /// Sends any grant request. If it has no `client`, the agent's key and name are filled in.
    pub async fn request_with(&self, request: GrantRequest) -> Result<Grant, ClientError> {
        self.start(request, None).await
    }

    async fn start(&self, mut request: GrantRequest, referrer: Option<&str>) -> Result<Grant, ClientError> {
        request.client.get_or_insert_with(|| {
            RefOr::Value(Client {
                key: RefOr::Value(self.signer.bound_key().into()),
                display: self.name.clone().map(|name| ClientDisplay { name: Some(name), uri: None }),
            })
        });
        let sent_at = now();
        let post = self.signer.request(Method::POST, self.grant_endpoint.clone()).json(&request);
        let response =
            referrer.into_iter().fold(post, |post, uri| post.header(http::header::REFERER, uri)).fetch().await?;
        let mut grant = Grant::default();
        grant.begin(request.interact.and_then(|interact| interact.finish), response, sent_at);
        Ok(grant)
    }

    /// Asks once whether the grant is decided (§5.2), after what is left of the server's `wait`.
    pub async fn poll(&self, grant: &mut Grant) -> Result<(), ClientError> {
        self.long_poll(grant, None).await
    }

    /// Waits until the owner decides; a refusal is the error `user_denied`. The server holds each poll open, so an
    /// approval arrives at once. `too_fast` and up to two minutes without the server are ridden out.
    ///
    /// To wait less long, wrap this in `tokio::time::timeout`: the grant can be waited on again afterwards.
    pub async fn wait(&self, grant: &mut Grant) -> Result<(), ClientError> {
        self.wait_saving(grant, |_| Ok(())).await
    }

    /// [`wait`](Self::wait) for a grant that is stored. Any poll may replace the continuation token, so `save` is
    /// called whenever one has changed the grant.
    pub async fn wait_saving<E: From<ClientError>>(
        &self,
        grant: &mut Grant,
        mut save: impl FnMut(&Grant) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut failures = 0;
        while let Some(interact) = grant.interact() {
            if interact.finish.is_some() {
                let cause = "this grant ends in a callback, so call `finish` and do not poll";
                return Err(ClientError::State(cause).into());
            }
            let earliest_next = Instant::now() + MIN_POLL_INTERVAL;
            let polled = self.long_poll(grant, Some(LONG_POLL)).await;
            if matches!(polled, Ok(()) | Err(ClientError::Gnap { continuation: Some(_), .. })) {
                save(grant)?;
            }
            match polled {
                Ok(()) if !grant.is_pending() => break,
                Ok(()) => failures = 0,
                Err(error) if error.is_transient() && failures < MAX_POLL_FAILURES => {
                    tracing::debug!(%error, "a poll failed, and will be repeated");
                    failures += 1;
                    sleep(POLL_RETRY.delay(failures)).await;
                }
                Err(error) => return Err(error.into()),
            }
            sleep_until(earliest_next).await;
        }
        Ok(())
    }

    async fn long_poll(&self, grant: &mut Grant, hold: Option<Duration>) -> Result<(), ClientError> {
        sleep(grant.time_to_next_poll()).await;
        let mut request = self.continuing(Method::POST, grant)?;
        if let Some(hold) = hold {
            let prefer = format!("wait={}", hold.as_secs());
            request = request.header(HeaderName::from_static("prefer"), &prefer).timeout(hold * 2);
        }
        continue_grant(request, grant).await
    }

    /// Continues with the `interact_ref` and `hash` that the redirect or push brought (§5.1). Nothing is sent unless
    /// the hash ties the callback to this very request (§4.2.3).
    pub async fn finish(&self, grant: &mut Grant, interact_ref: &str, hash: &str) -> Result<(), ClientError> {
        let agreed =
            grant.pending.as_ref().and_then(|pending| pending.finish.as_ref().zip(pending.interact.finish.as_ref()));
        let (finish, server_nonce) = agreed.ok_or(ClientError::State("this grant expects no callback"))?;
        let expected = finish.interaction_hash(server_nonce, interact_ref, self.grant_endpoint.as_str());
        aws_lc_rs::constant_time::verify_slices_are_equal(expected.as_bytes(), hash.as_bytes())
            .map_err(|_| ClientError::InteractionHash)?;

        let content = GrantRequest { interact_ref: Some(interact_ref.to_owned()), ..GrantRequest::default() };
        continue_grant(self.continuing(Method::POST, grant)?.json(&content), grant).await
    }

    /// Changes what the grant holds to `access` (§5.3). Less is issued at once. More waits for the owner, and until
    /// then the grant keeps what it has.
    pub async fn modify(&self, grant: &mut Grant, access: Vec<Right>) -> Result<(), ClientError> {
        self.modify_with(grant, GrantRequest::for_access(access)).await
    }

    /// Sends any modification.
    pub async fn modify_with(&self, grant: &mut Grant, changes: GrantRequest) -> Result<(), ClientError> {
        let sent_at = now();
        let request = self.continuing(Method::PATCH, grant)?.json(&changes);
        let response = request.fetch().await.inspect_err(|error| keep_continuation(grant, error))?;
        grant.begin(changes.interact.and_then(|interact| interact.finish), response, sent_at);
        Ok(())
    }

    /// Ends the grant, its tokens and all that was delegated from it (§5.4).
    pub async fn cancel(&self, grant: &Grant) -> Result<(), ClientError> {
        self.continuing(Method::DELETE, grant)?.send().await?.success().map(drop)
    }

    /// The grant's first token, rotated if it has expired or is about to.
    pub async fn live_token<'a>(&self, grant: &'a mut Grant) -> Result<&'a Token, ClientError> {
        let token = grant.tokens.first_mut().ok_or(ClientError::State("the grant has no token: it is not approved"))?;
        if token.needs_rotation() {
            self.rotate(token).await?;
        }
        Ok(token)
    }

    /// Replaces a token, expired or not, with a new one for the same access (§6.1).
    pub async fn rotate(&self, token: &mut Token) -> Result<(), ClientError> {
        *token = rotated(self.managing(Method::POST, token)?).await?;
        Ok(())
    }

    /// Rotates a token and binds it to `successor`'s key (§6.1.1), with the same proof method. From then on only
    /// `successor` can use, rotate or revoke it. The grant stays this agent's.
    pub async fn rotate_key(&self, token: &mut Token, successor: &Agent) -> Result<(), ClientError> {
        let content = serde_json::json!({"key": successor.signer.bound_key()});
        let request = self.managing(Method::POST, token)?.json(&content);
        *token = rotated(request.countersigned_by(successor.signer.key().clone())).await?;
        Ok(())
    }

    /// Ends one token, and leaves its grant alone (§6.2).
    pub async fn revoke(&self, token: &Token) -> Result<(), ClientError> {
        self.managing(Method::DELETE, token)?.send().await?.success().map(drop)
    }

    /// Signs an assertion that offers `access`, a part of `grant`, to the holder of `child`. It is good for one
    /// [`request_child`](Self::request_child) within three minutes. Nothing is sent.
    pub fn delegate(&self, grant: &Grant, child: &PublicKey, access: Vec<Right>) -> Result<String, ClientError> {
        let iat = now().seconds();
        let claims = AssertionClaims {
            parent_ref: grant.reference()?,
            child_key_thumbprint: child.thumbprint().to_owned(),
            access,
            aud: self.grant_endpoint.to_string(),
            iat,
            exp: iat + STATEMENT_SECONDS,
            jti: random::id(),
        };
        Ok(jws::sign(self.signer.key(), ASSERTION_TYPE, &claims)?)
    }

    /// Signs, as a runtime whose key is a rule's `attestor`, that it started the session `runtime_ref` with the key
    /// `session`. That session sends the result as its `runtime_evidence`. A child names its parent's session.
    pub fn attest(
        &self,
        session: &PublicKey,
        runtime_ref: &str,
        parent_runtime_ref: Option<&str>,
    ) -> Result<String, ClientError> {
        let iat = now().seconds();
        let claims = AttestationClaims {
            iss: self.name.as_deref().unwrap_or(self.public_key().kid()).to_owned(),
            aud: self.grant_endpoint.to_string(),
            runtime_ref: runtime_ref.to_owned(),
            parent_runtime_ref: parent_runtime_ref.map(str::to_owned),
            key_thumbprint: session.thumbprint().to_owned(),
            event: "start".to_owned(),
            event_id: random::id(),
            iat,
            exp: iat + STATEMENT_SECONDS,
        };
        Ok(jws::sign_with_jwk(self.signer.key(), ATTESTATION_TYPE, &claims)?)
    }

    fn continuing(&self, method: Method, grant: &Grant) -> Result<Request<'_>, ClientError> {
        let continuation = grant.continuation()?;
        Ok(self.signer.request(method, parse_url(&continuation.uri)?).token(continuation.access_token.value.expose()))
    }

    fn managing(&self, method: Method, token: &Token) -> Result<Request<'_>, ClientError> {
        let manage =
            token.manage.as_ref().ok_or(ClientError::State("the server offers no management of this token"))?;
        Ok(self.signer.request(method, parse_url(&manage.uri)?).token(manage.access_token.value.expose()))
    }
}

async fn rotated(request: Request<'_>) -> Result<Token, ClientError> {
    let sent_at = now();
    let response = request.send().await?;
    let Some(OneOrMany::One(issued)) = response.parse::<GrantResponse>()?.access_token else {
        let cause = "it must hold one access_token".to_owned();
        return Err(ClientError::InvalidResponse { url: response.url.into(), cause });
    };
    Ok(Token::new(issued, sent_at))
}

fn keep_continuation(grant: &mut Grant, error: &ClientError) {
    if let ClientError::Gnap { continuation: Some(continuation), .. } = error {
        grant.continue_with(Some(continuation.as_ref().clone()));
    }
}

/// Sends a poll or a callback's reference, and updates the grant by the answer or the error.
async fn continue_grant(request: Request<'_>, grant: &mut Grant) -> Result<(), ClientError> {
    let sent_at = now();
    let response = request.fetch().await.inspect_err(|error| {
        keep_continuation(grant, error);
        match error.code() {
            Some(ErrorCode::UserDenied | ErrorCode::RequestDenied) => grant.pending = None,
            Some(ErrorCode::TooFast) => grant.restart_wait(),
            _ => {}
        }
    })?;
    grant.update(response, sent_at);
    Ok(())
}

/// The usual requests, as starting points for [`Agent::request_with`].
impl GrantRequest {
    /// A request for one token, and nothing else.
    pub fn for_access(access: Vec<Right>) -> Self {
        Self { access_token: Some(OneOrMany::One(TokenRequest::new(access))), ..Self::default() }
    }

    /// A request for one token that offers a link and a user code.
    pub fn interactive(access: Vec<Right>) -> Self {
        Self { interact: Some(InteractRequest::starting(&["redirect", "user_code_uri"])), ..Self::for_access(access) }
    }

    /// A request for a child grant.
    pub fn child(assertion: String, access: Vec<Right>) -> Self {
        Self { delegation: Some(Delegation { assertion }), ..Self::for_access(access) }
    }
}
