//! The Open Payments dialect of GNAP, translated to and from RFC 9635.
//!
//! Its clients never see a continuation or management token as it is, only sealed. So what they hold is of no use at
//! the strict routes, and the tokens of a strict grant are of no use here.

use std::net::IpAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use url::Url;

use super::client::{Continuing, required_token};
use crate::authority::Right;
use crate::domain::Txn;
use crate::domain::error::{Cause, Error};
use crate::domain::grant::chain::GrantChain;
use crate::domain::grant::continuation::invalid_continuation;
use crate::domain::grant::model::{Grant, Token};
use crate::domain::grant::outcome::GrantError;
use crate::domain::ids::GrantId;
use crate::domain::one_time::consume_proof;
use crate::domain::token::{self, TOKEN_PREFIX};
use crate::net::outbound::{ChosenBy, OutboundError};
use crate::proof::{SignedRequest, digest};
use crate::protocol::{AccessToken, Continue, GrantResponse, Message, OneOrMany, Secret};
use crate::random;
use crate::service::Service;
use crate::service::seal::{Seal, cannot_seal};

pub const ROUTE: &str = "/open-payments";
const ACCESS_TYPES: [&str; 3] = ["incoming-payment", "outgoing-payment", "quote"];
const MAX_ACCESS_ITEMS: usize = 3;

pub struct OpenPayments {
    service: Arc<Service>,
    seal: OnceCell<Seal>,
}

/// Its clients refuse a token with any other member.
#[derive(Serialize)]
pub struct DialectToken {
    value: Secret,
    manage: String,
    access: Vec<Right>,
    #[serde(skip_serializing_if = "Option::is_none")]
    expires_in: Option<i64>,
}

#[derive(Serialize)]
pub struct DialectResponse {
    #[serde(rename = "continue", skip_serializing_if = "Option::is_none")]
    continuation: Option<Continue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    access_token: Option<DialectToken>,
    #[serde(skip_serializing_if = "Option::is_none")]
    interact: Option<Value>,
}

/// The segments of a token's management URI.
#[derive(Deserialize)]
pub struct ManagedAt {
    grant: String,
    number: u32,
    /// The management token, which opens only with the access token.
    sealed: String,
}

type Reply = Result<DialectResponse, GrantError>;

impl OpenPayments {
    pub fn new(service: Arc<Service>) -> Self {
        Self { service, seal: OnceCell::new() }
    }

    fn endpoint(&self) -> String {
        self.service.settings.public_url.join(ROUTE)
    }

    pub async fn request_grant(&self, signed: &SignedRequest<'_>, peer: IpAddr) -> Reply {
        let signed = &untagged(signed);
        let message = Message::parse(signed.body)?;
        if message.has("subject") {
            return Err(Error::invalid("this endpoint releases no `subject`").into());
        }
        let mut strict = json!({"access_token": {"access": access_in(&message)?}});
        if message.has("interact") {
            let interact: Value = message.member("interact")?;
            if interact.pointer("/finish/method").is_some_and(|method| method != "redirect") {
                return Err(Error::invalid("the only finish method here is `redirect`").into());
            }
            if interact.get("start").and_then(Value::as_array).is_none_or(|start| !start.contains(&json!("redirect"))) {
                return Err(Error::invalid("the only start mode here is `redirect`").into());
            }
            strict["interact"] = json!({"start": ["redirect"], "finish": interact.get("finish")});
        }
        strict["client"] = self.client(&message.member("client")?, signed, peer).await?;
        let strict = strict.to_string();
        let strict = Message::parse(strict.as_bytes())?;
        self.translate(self.service.open_grant(signed, peer, strict, Some(self.endpoint())).await).await
    }

    /// A wallet address, `{"walletAddress": …}` or `{"jwk": …}`, as a `client` of RFC 9635 §2.3.
    async fn client(&self, client: &Value, signed: &SignedRequest<'_>, peer: IpAddr) -> Result<Value, Error> {
        let wallet = client.get("walletAddress").unwrap_or(client).as_str();
        let jwk = match (wallet, client.get("jwk")) {
            (Some(wallet), None) => {
                // Nothing is proved yet, and anyone can name any URL.
                self.service.admit_unknown_client(signed, peer)?;
                self.wallet_key(wallet, &signed.key_ids()).await?
            }
            (None, Some(jwk)) => jwk.clone(),
            _ => return Err(Error::invalid("`client` takes either `walletAddress` or `jwk`")),
        };
        let proof = json!({"method": "httpsig", "alg": "ed25519", "content-digest-alg": "sha-512"});
        Ok(json!({"key": {"proof": proof, "jwk": jwk}, "display": {"uri": wallet}}))
    }

    async fn wallet_key(&self, wallet: &str, key_ids: &[String]) -> Result<Value, Error> {
        let refuse = |why: &str| Error::new(Cause::Unauthenticated, format!("the wallet address {why}"));
        let is_plain = |url: &Url| {
            url.query().is_none() && url.fragment().is_none() && url.username().is_empty() && url.password().is_none()
        };
        let request = (Url::parse(wallet).ok().filter(is_plain))
            .map(|url| http::Request::get(format!("{}/jwks.json", url.as_str().trim_end_matches('/'))))
            .and_then(|request| request.header("accept", "application/json").body(Vec::new()).ok())
            .ok_or_else(|| refuse("must be a URL without user, query or fragment"))?;
        // How a call failed is not told, or this would be a way to scan from our address.
        let set = match self.service.outbound.send(request, ChosenBy::Client).await {
            Err(OutboundError::Blocked(why)) => return Err(refuse(&format!("cannot be called: {why}"))),
            Ok(answer) if answer.status().is_success() => serde_json::from_slice(answer.body()).unwrap_or_default(),
            _ => Value::Null,
        };
        let signed_it = |jwk: &&Value| key_ids.iter().any(|id| jwk.get("kid").is_some_and(|kid| kid == id));
        (set.get("keys").and_then(Value::as_array).and_then(|keys| keys.iter().find(signed_it).cloned()))
            .ok_or_else(|| refuse("serves no `jwks.json` with the signature's `keyid`"))
    }

    pub async fn continue_grant(
        &self,
        signed: &SignedRequest<'_>,
        peer: IpAddr,
        grant: &str,
        continuing: Continuing,
    ) -> Reply {
        let sealed = required_token(signed, Cause::NotContinuable, "continue.access_token")?;
        let seal = self.seal().await?;
        let token = (sealed.strip_prefix(TOKEN_PREFIX).and_then(|sealed| open_token(seal, sealed, grant)))
            .ok_or_else(|| invalid_continuation("this endpoint did not give out that token for it"))?;
        self.translate(self.service.continue_with(&untagged(signed), peer, grant, token.expose(), continuing).await)
            .await
    }

    pub async fn rotate_token(&self, signed: &SignedRequest<'_>, at: ManagedAt) -> Result<DialectResponse, Error> {
        let token = self.manage(signed, at, Cause::NotRotatable, token::rotate).await?;
        let response = GrantResponse { access_token: Some(OneOrMany::One(token)), ..GrantResponse::default() };
        self.response(self.service.sign_jwts(response).await?).await
    }

    pub async fn revoke_token(&self, signed: &SignedRequest<'_>, at: ManagedAt) -> Result<(), Error> {
        self.manage(signed, at, Cause::Invalid, token::revoke).await
    }

    /// The credential is the access token itself, and only its newest value.
    async fn manage<T: Send + 'static>(
        &self,
        signed: &SignedRequest<'_>,
        at: ManagedAt,
        code: Cause,
        act: fn(&mut Txn, &mut GrantChain, u32, &str) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let unknown = move || Error::new(code, "this is not the access token that is managed at this URI");
        let value = required_token(signed, code, "access_token")?;
        let management = open_token(self.seal().await?, &at.sealed, value).ok_or_else(unknown)?;
        let id = GrantId::parse(&at.grant).ok_or_else(unknown)?;
        let grant = self.service.store.read(|txn| txn.get::<Grant>(&id).ok_or_else(unknown)).await?;
        let proof = self.service.verify(&untagged(signed), &grant.key, Cause::Unauthenticated);
        let proof = self.service.count_failed_proof(&id, proof).await?;
        let (presented, number) = (digest(value.as_bytes()), at.number);
        let decide = move |txn: &mut Txn| {
            consume_proof(txn, &proof, Cause::Unauthenticated)?;
            let mut chain = GrantChain::load(txn, &id).ok_or_else(unknown)?;
            let has_value = |token: &Token| token.digest == presented || token.jwt_digests.contains(&presented);
            if chain.grant().tokens.iter().any(|token| token.number == number && !has_value(token)) {
                return Err(unknown());
            }
            act(txn, &mut chain, number, management.expose())
        };
        self.service.count_failed_proof(&grant.id, self.service.store.write(decide).await).await
    }

    async fn translate(&self, strict: Result<GrantResponse, GrantError>) -> Reply {
        match strict {
            Ok(response) => Ok(self.response(response).await?),
            Err(GrantError { error, continuation }) => {
                Err(GrantError { error, continuation: self.continuation(continuation).await? })
            }
        }
    }

    async fn response(&self, strict: GrantResponse) -> Result<DialectResponse, Error> {
        let seal = self.seal().await?;
        let token = strict.access_token.and_then(|tokens| tokens.into_vec().pop());
        Ok(DialectResponse {
            continuation: self.continuation(strict.continuation).await?,
            access_token: token.map(|token| self.token(seal, token).ok_or_else(cannot_seal)).transpose()?,
            // Its clients demand `finish`, even if they asked for no finish method.
            interact: strict.interact.map(
                |interact| json!({"redirect": interact.redirect, "finish": interact.finish.unwrap_or_else(random::id)}),
            ),
        })
    }

    async fn continuation(&self, strict: Option<Continue>) -> Result<Option<Continue>, Error> {
        let Some(mut next) = strict else { return Ok(None) };
        let grant = next.uri.rsplit('/').next().unwrap_or_default();
        let sealed = seal_token(self.seal().await?, &next.access_token.value, grant).ok_or_else(cannot_seal)?;
        next.access_token.value = Secret::new([TOKEN_PREFIX, &sealed].concat());
        next.uri = format!("{}/continue/{grant}", self.endpoint());
        Ok(Some(next))
    }

    fn token(&self, seal: &Seal, strict: AccessToken) -> Option<DialectToken> {
        let manage = strict.manage?;
        let mut segments = manage.uri.rsplit('/');
        let (number, grant) = (segments.next()?, segments.next()?);
        let sealed = seal_token(seal, &manage.access_token.value, strict.value.expose())?;
        let manage = format!("{}/token/{grant}/{number}/{sealed}", self.endpoint());
        Some(DialectToken { value: strict.value, manage, access: strict.access, expires_in: strict.expires_in })
    }

    async fn seal(&self) -> Result<&Seal, Error> {
        self.seal.get_or_try_init(|| Seal::load(&self.service.store, "open payments")).await
    }
}

fn untagged<'a>(signed: &SignedRequest<'a>) -> SignedRequest<'a> {
    SignedRequest { tag_optional: true, ..*signed }
}

/// Only the dialect's own types pass, so it never issues `agent_operation`, nor a reference that could stand for one.
fn access_in(message: &Message) -> Result<Vec<Value>, Error> {
    let token: Value = message.member("access_token")?;
    let is_known = |item: &Value| ACCESS_TYPES.iter().any(|name| item.get("type").is_some_and(|found| found == name));
    match token.get("access").and_then(Value::as_array) {
        Some(items) if items.len() <= MAX_ACCESS_ITEMS && items.iter().all(is_known) => Ok(items.clone()),
        _ => Err(Error::invalid(format!(
            "`access_token.access` takes up to {MAX_ACCESS_ITEMS} objects of the types {}",
            ACCESS_TYPES.join(", ")
        ))),
    }
}

/// `tie` is what it opens with: its grant's id, or the access token that it manages.
fn seal_token(seal: &Seal, token: &Secret, tie: &str) -> Option<String> {
    seal.encrypt(token.expose().into(), tie)
}

fn open_token(seal: &Seal, sealed: &str, tie: &str) -> Option<Secret> {
    String::from_utf8(seal.decrypt(sealed, tie)?).ok().map(Secret::new)
}
