//! The checks before a call, however its caller was verified: whose token it is, and the reservation.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, Response};
use http_body_util::Full;
use quick_cache::sync::Cache;
use tokio::sync::watch;

use super::reserved::{Allowed, SettlementGuard};
use super::reserver::{ReserveError, Reserver};
use super::settler::Settler;
use super::{Refusal, RefusalCode, ReservedCall, SERVER_TIMEOUT};
use crate::authority::Call;
use crate::client::ResourceServer;
use crate::net::context;
use crate::net::load::{ParseBudget, ParsePermit, Weight};
use crate::proof::{self, ReplayMemory};
use crate::protocol::{ActiveToken, DenialCode, Effect, Outcome, Reserve, ReserveDecision, Secret, TokenChallenge};
use crate::public_url::PublicUrl;

const CACHED_TOKENS: usize = 4096;
const REMEMBERED_READS: usize = 1 << 20;
/// How long a large call waits for the memory to be parsed in.
const ROOM_TIMEOUT: Duration = Duration::from_secs(60);

/// A resource server's checks. It fails closed: with no answer from the authorization server, nothing is allowed.
#[derive(Clone)]
pub struct Guard(pub(super) Arc<Shared>);

pub(super) struct Shared {
    server: ResourceServer,
    pub public_url: PublicUrl,
    challenge: HeaderValue,
    /// Known tokens, by their digest. An entry tells whose key and grant it is, never that it is still live.
    tokens: Cache<[u8; 32], Arc<ActiveToken>>,
    pub reads: ReplayMemory,
    arguments: ParseBudget,
    reserver: Reserver,
    settler: Settler,
    running: watch::Sender<()>,
}

/// A token, with what introspection said of it, possibly on an earlier call.
pub(crate) struct KnownToken {
    value: Secret,
    pub active: Arc<ActiveToken>,
    from_cache: bool,
}

/// The ids by which the authorization server recognizes a request that it has seen.
pub(crate) struct RequestIds {
    /// Works once. A face whose requests carry nothing of the kind makes a random one.
    pub proof: String,
    /// Those of any further signatures.
    pub other_proofs: Vec<String>,
    pub idempotency_key: Option<String>,
    /// The key stands in for a nonce, so it does not mark the call as separate.
    pub key_is_nonce: bool,
}

/// Someone who has shown, by whatever means, that they may use a token. It may have been revoked since it was cached,
/// so a caller ends in [`Guard::reserve`] or [`Guard::refuse`], which both find out.
pub struct VerifiedCaller {
    token: KnownToken,
    ids: RequestIds,
    room: ParsePermit,
}

impl VerifiedCaller {
    /// What introspection said of the token, possibly on an earlier call.
    pub fn token(&self) -> &ActiveToken {
        &self.token.active
    }

    /// Runs `work`, which parses and checks the content. If that takes long, it holds up no other request.
    pub fn parse<T>(&self, work: impl FnOnce() -> T) -> T {
        self.room.weight.run(work)
    }
}

impl Guard {
    /// A guard for the service that callers reach at `public_url`. Signatures are checked against its origin.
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
            running: watch::Sender::new(()),
        }))
    }

    /// Looks a token up. Only its first use costs an introspection, unless `use_cache` is false.
    pub(crate) async fn look_up(&self, token: &str, use_cache: bool) -> Result<KnownToken, Refusal> {
        let value = Secret::new(token);
        Ok(match use_cache.then(|| self.0.tokens.get(&proof::sha256(token.as_bytes()))).flatten() {
            Some(active) => KnownToken { value, active, from_cache: true },
            None => KnownToken { value, active: self.introspect(token).await?, from_cache: false },
        })
    }

    /// Makes a caller of someone whose right to `token` has been verified, once their task has its share of the
    /// listener and there is memory to parse `content` in.
    pub(crate) async fn admit(
        &self,
        token: KnownToken,
        ids: RequestIds,
        content: &[u8],
    ) -> Result<VerifiedCaller, Refusal> {
        let (task, weight) = (&token.active.root_grant, Weight::of(content));
        let overloaded = |cause: &dyn Display| {
            let description = format!("{cause} for this task, so nothing was done: try again shortly");
            Refusal::new(RefusalCode::TemporarilyUnavailable, description)
        };
        context::with(|request| request.permit.claim_for(task)).transpose().map_err(|cause| overloaded(&cause))?;
        if weight.is_large() {
            self.confirm_live(&token).await?;
        }
        let room = tokio::time::timeout(ROOM_TIMEOUT, self.0.arguments.take(task, weight)).await;
        Ok(VerifiedCaller { room: room.map_err(|_| overloaded(&"too many large calls are waiting"))?, token, ids })
    }

    /// The answer for a call that the resource server itself turns down: `refusal`, unless the token is dead.
    pub async fn refuse(&self, caller: VerifiedCaller, refusal: Refusal) -> Refusal {
        self.confirm_live(&caller.token).await.err().unwrap_or(refusal)
    }

    /// Reserves a write. See [`Self::reserve_as`].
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
        let VerifiedCaller { token: KnownToken { value, active, .. }, ids, room } = caller;
        let mut request = Reserve {
            // What is reserved only to spend a signature runs nothing.
            effect: Some(Effect::Read),
            resource_server: self.0.server.reference(),
            access_token: value,
            reservation: String::new(),
            proof_id: String::new(),
            idempotency_key: None,
            key_is_nonce: ids.key_is_nonce,
            operation: call.operation,
            arguments: call.arguments,
        };
        // A reservation consumes one proof. Any further signature is spent on a reservation that is released at once,
        // or the request would work again with the first signature stripped.
        let mut refusals = Vec::new();
        for other in ids.other_proofs {
            refusals.extend(self.spend(&mut request, other).await.err());
        }
        if !refusals.is_empty() {
            refusals.extend(self.spend(&mut request, ids.proof.clone()).await.err());
        }
        // A replay is told so, and not invited to ask for more access.
        if let Some(refusal) = refusals.into_iter().max_by_key(|refusal| refusal.code == RefusalCode::DuplicateCall) {
            return Err(refusal);
        }
        (request.idempotency_key, request.effect) = (ids.idempotency_key, Some(effect));
        let (settlement, allowed) = self.submit(&mut request, ids.proof).await?;
        Ok(ReservedCall::new(settlement, allowed, request, active, room))
    }

    /// Waits until every reservation is settled with the authorization server, for `limit` at most. Call it before
    /// the process exits.
    pub async fn flush(&self, limit: Duration) {
        self.0.settler.flush(limit).await;
    }

    /// The HTTP answer for a refusal.
    pub fn response(&self, refusal: &Refusal) -> Response<Full<Bytes>> {
        refusal.to_response(&self.0.challenge)
    }

    /// Each call holds a receiver of this while it runs, and gives up if anything is sent.
    pub(crate) fn running(&self) -> &watch::Sender<()> {
        &self.0.running
    }

    /// Fails if the token has died since it was cached.
    pub(super) async fn confirm_live(&self, token: &KnownToken) -> Result<(), Refusal> {
        if token.from_cache { self.introspect(token.value.expose()).await.map(drop) } else { Ok(()) }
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

    /// Uses a proof up, on a reservation that is released at once.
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

fn unavailable(error: impl Display) -> Refusal {
    tracing::warn!(%error, "the authorization server could not be asked");
    Refusal::new(RefusalCode::IntrospectionFailed, "the authorization server could not be asked, and nothing ran")
}
