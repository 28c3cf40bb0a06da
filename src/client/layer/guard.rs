//! The checks before a call: whose token it is, that its key signed the request, and the reservation.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderValue, Response};
use http_body_util::Full;
use quick_cache::sync::Cache;

use super::reserved::{Allowed, SettlementGuard};
use super::reserver::{ReserveError, Reserver};
use super::settler::Settler;
use super::{Refusal, RefusalCode, ReservedCall};
use crate::authority::Call;
use crate::client::ResourceServer;
use crate::clock;
use crate::net::context;
use crate::net::load::parse_budget::{ParseBudget, Room, Weight};
use crate::proof::{self, BoundKey, ProofError, ProofMethod, ReplayMemory, SignedRequest, VerifiedKey};
use crate::protocol::{ActiveToken, DenialCode, Effect, Outcome, Reserve, ReserveDecision, Secret, TokenChallenge};
use crate::public_url::PublicUrl;

const IDEMPOTENCY_KEY: &str = "idempotency-key";
/// What an mTLS call has in place of a signature's nonce.
pub(crate) const CALL_NONCE: &str = "call-nonce";
const MAX_CLOCK_SKEW: time::Duration = time::Duration::seconds(120);
const CACHED_TOKENS: usize = 4096;
const REMEMBERED_READS: usize = 1 << 20;
/// How long a large call waits for the memory to be parsed in.
const ROOM_TIMEOUT: Duration = Duration::from_secs(60);
/// How long the authorization server may take to answer.
pub(super) const SERVER_TIMEOUT: Duration = Duration::from_secs(10);

/// A resource server's checks. It fails closed: with no answer from the authorization server, nothing is allowed.
#[derive(Clone)]
pub struct Guard(Arc<Shared>);

struct Shared {
    server: ResourceServer,
    public_url: PublicUrl,
    challenge: HeaderValue,
    /// By the digest of the token. An entry tells whose key and grant it is, never that it is still live.
    tokens: Cache<[u8; 32], Arc<ActiveToken>>,
    reads: ReplayMemory,
    arguments: ParseBudget,
    reserver: Reserver,
    settler: Settler,
}

/// Someone who has proved that they hold a token's key. The token may have been revoked since it was cached, so a
/// caller ends in [`Guard::reserve`] or [`Guard::refuse`], which both find out.
pub struct VerifiedCaller {
    token: Secret,
    active: Arc<ActiveToken>,
    from_cache: bool,
    proof: VerifiedKey,
    idempotency_key: Option<String>,
    /// The id that an mTLS call's [`CALL_NONCE`] gives it.
    nonce: Option<String>,
    unwrapped: Option<Bytes>,
    weight: Weight,
    room: Room,
}

impl VerifiedCaller {
    /// What introspection said of the token, possibly on an earlier call.
    pub fn token(&self) -> &ActiveToken {
        &self.active
    }

    /// With the proof `jws`: the content that the body held. Act on this in place of the body.
    pub fn unwrapped(&self) -> Option<Bytes> {
        self.unwrapped.clone()
    }

    /// Runs what parses and checks the body. If that takes long, it holds up no other request.
    pub fn parse<T>(&self, work: impl FnOnce() -> T) -> T {
        self.weight.run(work)
    }
}

impl Guard {
    /// `public_url` is where callers reach this service. Signatures are checked against its origin.
    pub fn new(server: ResourceServer, public_url: PublicUrl) -> Self {
        Self::with_challenge(server, public_url, None)
    }

    /// As [`Self::new`], and tells callers without a token to request `reference`, which must be enough for every call
    /// that this guard sees (RFC 9635 §9.1). [`ResourceServer::register`] gives one.
    pub fn offering(server: ResourceServer, public_url: PublicUrl, reference: &str) -> Self {
        Self::with_challenge(server, public_url, Some(reference.to_owned()))
    }

    fn with_challenge(server: ResourceServer, public_url: PublicUrl, access: Option<String>) -> Self {
        let (as_uri, referrer) = (Some(server.grant_endpoint().to_string()), Some(public_url.to_string()));
        let challenge = HeaderValue::try_from(TokenChallenge { as_uri, referrer, access }.to_string())
            .unwrap_or(HeaderValue::from_static("GNAP"));
        Self(Arc::new(Shared {
            reserver: Reserver::new(server.clone()),
            settler: Settler::new(server.clone()),
            server,
            public_url,
            challenge,
            tokens: Cache::new(CACHED_TOKENS),
            reads: ReplayMemory::new(REMEMBERED_READS),
            arguments: ParseBudget::default(),
        }))
    }

    /// Verifies the key proof of a call, and waits until there is memory to parse it in. Only a token's first call, and
    /// a large one, cost an introspection.
    ///
    /// For `mtls`, the client's [`Certificate`](proof::Certificate) must be among the request's extensions.
    pub async fn identify(&self, request: &Parts, body: &[u8]) -> Result<VerifiedCaller, Refusal> {
        let mut caller = self.verify(request, body, true).await?;
        let task = &caller.active.root_grant;
        let overloaded = |cause: &dyn Display| {
            let description = format!("{cause} for this task, so nothing was done: try again shortly");
            Refusal::new(RefusalCode::TemporarilyUnavailable, description)
        };
        context::with(|request| request.permit.claim_for(task)).transpose().map_err(|cause| overloaded(&cause))?;
        caller.weight = Weight::of(caller.unwrapped.as_deref().unwrap_or(body));
        if caller.weight.is_large() && caller.from_cache {
            self.introspect(caller.token.expose()).await?;
        }
        let room = tokio::time::timeout(ROOM_TIMEOUT, self.0.arguments.take(task, caller.weight)).await;
        caller.room = room.map_err(|_| overloaded(&"too many large calls are waiting"))?;
        Ok(caller)
    }

    /// Checks a request that reserves nothing, such as a listing. The token is live as of now.
    pub async fn inspect(&self, request: &Parts, body: &[u8]) -> Result<Arc<ActiveToken>, Refusal> {
        let caller = self.verify(request, body, false).await?;
        match self.0.reads.admit(&caller.proof, clock::now()) {
            Ok(()) => Ok(caller.active),
            Err(error @ proof::ReplayError::Replayed) => Err(Refusal::new(RefusalCode::DuplicateCall, error)),
            Err(error) => Err(Refusal::new(RefusalCode::IntrospectionFailed, error)),
        }
    }

    /// The answer for a call that the resource server itself turns down: `refusal`, unless the token is dead.
    pub async fn refuse(&self, caller: VerifiedCaller, refusal: Refusal) -> Refusal {
        if !caller.from_cache {
            return refusal;
        }
        self.introspect(caller.token.expose()).await.err().unwrap_or(refusal)
    }

    /// [`Self::reserve_as`], for a write.
    pub async fn reserve(&self, caller: VerifiedCaller, call: Call) -> Result<ReservedCall, Refusal> {
        self.reserve_as(caller, call, Effect::Write).await
    }

    /// Has the authorization server check the token and the call, and charge the allowance. `effect` decides whether
    /// the call is refused as a repeat of one that is still open.
    pub async fn reserve_as(
        &self,
        caller: VerifiedCaller,
        call: Call,
        effect: Effect,
    ) -> Result<ReservedCall, Refusal> {
        let (first, others) = match (caller.proof.replay_ids().split_first(), &caller.nonce) {
            (Some((first, others)), _) => (first.to_string(), others.to_vec()),
            // An mTLS call has no signature to spend, so its nonce or its key makes it work once.
            (None, Some(nonce)) => (nonce.clone(), Vec::new()),
            (None, None) if caller.idempotency_key.is_some() => (crate::random::id(), Vec::new()),
            (None, None) => {
                let description =
                    "an mTLS call has no signature, so it needs a `Call-Nonce` or `Idempotency-Key` header";
                return Err(self.refuse(caller, Refusal::invalid_request(description)).await);
            }
        };
        let key_is_nonce = caller.proof.replay_ids().is_empty() && caller.nonce.is_none();
        let VerifiedCaller { token, active, idempotency_key, room, .. } = caller;
        let mut request = Reserve {
            // What is reserved only to spend a signature runs nothing.
            effect: Some(Effect::Read),
            resource_server: self.0.server.reference(),
            access_token: token,
            reservation: String::new(),
            proof_id: String::new(),
            idempotency_key: None,
            key_is_nonce,
            operation: call.operation,
            arguments: call.arguments,
        };
        // A reservation consumes one proof. Any further signature is spent on a reservation that is released at once,
        // or the request would work again with the first signature stripped.
        let mut refusals = Vec::new();
        for other in others {
            refusals.extend(self.spend(&mut request, other.to_string()).await.err());
        }
        if !refusals.is_empty() {
            refusals.extend(self.spend(&mut request, first.clone()).await.err());
        }
        // A replay is told so, and not invited to ask for more access.
        if let Some(refusal) = refusals.into_iter().max_by_key(|refusal| refusal.code == RefusalCode::DuplicateCall) {
            return Err(refusal);
        }
        (request.idempotency_key, request.effect) = (idempotency_key, Some(effect));
        let (settlement, allowed) = self.submit(&mut request, first).await?;
        Ok(ReservedCall::new(settlement, allowed, request, active, room))
    }

    /// Waits until every reservation is settled with the authorization server, for `patience` at most. Call it before
    /// the process exits.
    pub async fn flush(&self, limit: Duration) {
        self.0.settler.flush(limit).await;
    }

    /// The HTTP answer for a refusal.
    pub fn response(&self, refusal: &Refusal) -> Response<Full<Bytes>> {
        refusal.to_response(&self.0.challenge)
    }

    async fn verify(&self, request: &Parts, body: &[u8], use_cache: bool) -> Result<VerifiedCaller, Refusal> {
        let target_uri = self.0.public_url.target_uri(&request.uri);
        let signed = SignedRequest {
            certificate: request.extensions.get(),
            ..SignedRequest::new(&request.method, &target_uri, &request.headers, body)
        };
        let token = signed
            .gnap_token()
            .map_err(|error| Refusal::new(RefusalCode::InvalidToken, error))?
            .ok_or_else(|| Refusal::new(RefusalCode::InvalidToken, "send a token as `Authorization: GNAP <token>`"))?;
        let cached = use_cache.then(|| self.0.tokens.get(&proof::sha256(token.as_bytes()))).flatten();
        let from_cache = cached.is_some();
        let active = match cached {
            Some(active) => active,
            None => self.introspect(token).await?,
        };
        let Some(key) = &active.key else {
            return Err(Refusal::new(RefusalCode::InvalidToken, "this service takes no bearer token"));
        };
        let (proof, unwrapped) = match prove(signed, key) {
            Ok(proved) => proved,
            Err(error) => {
                if from_cache {
                    self.introspect(token).await?;
                }
                return Err(Refusal::new(RefusalCode::InvalidSignature, error));
            }
        };
        // Only `httpsig` can sign a header. With the other methods it is TLS that protects this one.
        let is_vouched_for = match key.proof_method() {
            ProofMethod::HttpSig => proof.covers(IDEMPOTENCY_KEY),
            _ => request.headers.get(IDEMPOTENCY_KEY).is_some_and(|key| !key.is_empty()),
        };
        let idempotency_key = is_vouched_for.then(|| {
            let lines: Vec<_> = request.headers.get_all(IDEMPOTENCY_KEY).iter().map(HeaderValue::as_bytes).collect();
            // Joined as the signature joins them (RFC 9421 §2.1).
            proof::digest(&lines.join(&b", "[..]))
        });
        let nonce = request.headers.get(CALL_NONCE).filter(|nonce| !nonce.is_empty());
        let nonce = nonce.map(|nonce| proof::digest(&[active.root_grant.as_bytes(), b"\n", nonce.as_bytes()].concat()));
        let (token, (weight, room)) = (Secret::new(token), Default::default());
        Ok(VerifiedCaller { token, active, from_cache, proof, idempotency_key, nonce, unwrapped, weight, room })
    }

    async fn introspect(&self, token: &str) -> Result<Arc<ActiveToken>, Refusal> {
        let digest = proof::sha256(token.as_bytes());
        let answer = tokio::time::timeout(SERVER_TIMEOUT, self.0.server.introspect(token, None)).await;
        let Some(active) = answer.map_err(unavailable)?.map_err(unavailable)? else {
            self.0.tokens.remove(&digest);
            return Err(Refusal::new(
                RefusalCode::InvalidToken,
                "the token is expired, revoked or not for this service",
            ));
        };
        let active = Arc::new(active);
        self.0.tokens.insert(digest, Arc::clone(&active));
        Ok(active)
    }

    async fn spend(&self, request: &mut Reserve, proof_id: String) -> Result<(), Refusal> {
        let (settlement, _) = self.submit(request, proof_id).await?;
        settlement.settle(Outcome::Released, Default::default(), Effect::Read).await;
        Ok(())
    }

    async fn submit(&self, request: &mut Reserve, proof_id: String) -> Result<(SettlementGuard, Allowed), Refusal> {
        // Held from before the request leaves, so that the reservation is released if its answer is never read.
        let settlement = SettlementGuard::unanswered(&self.0.settler);
        settlement.reservation().clone_into(&mut request.reservation);
        request.proof_id = proof_id;
        let reserving = async {
            if request.effect != Some(Effect::Read) {
                self.0.settler.send_late().await;
            }
            self.0.reserver.reserve(request).await
        };
        match tokio::time::timeout(SERVER_TIMEOUT, reserving).await.map_err(unavailable)? {
            Ok(ReserveDecision::Allow { amount_reserved, resumes }) => {
                Ok((settlement.allowed(), Allowed { amount_reserved, resumes }))
            }
            Ok(ReserveDecision::Deny(denial)) => {
                settlement.denied();
                if denial.code == DenialCode::InvalidToken {
                    self.0.tokens.remove(&proof::sha256(request.access_token.expose().as_bytes()));
                }
                Err(denial.into())
            }
            Err(ReserveError::Invalid(description)) => {
                settlement.denied();
                Err(Refusal::invalid_request(description))
            }
            Err(ReserveError::Unavailable(cause)) => Err(unavailable(cause)),
        }
    }
}

/// Also gives the content of an attached JWS.
fn prove(signed: SignedRequest<'_>, key: &BoundKey) -> Result<(VerifiedKey, Option<Bytes>), ProofError> {
    let is_attached =
        key.proof_method() == ProofMethod::Jws && !signed.body.is_empty() && proof::is_attached_jws(signed.headers);
    let content = is_attached.then(|| proof::attached_content(signed.body)).transpose()?;
    let signed = content.as_ref().map_or(signed, |body| SignedRequest { attached: Some(signed.body), body, ..signed });
    Ok((signed.verify(key, clock::now(), MAX_CLOCK_SKEW)?, content.map(Bytes::from)))
}

fn unavailable(error: impl Display) -> Refusal {
    tracing::warn!(%error, "the authorization server could not be asked");
    Refusal::new(RefusalCode::IntrospectionFailed, "the authorization server could not be asked, and nothing ran")
}
