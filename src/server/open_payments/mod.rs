//! The Open Payments dialect of GNAP, whose routes exist only with `open_payments = true`.

mod request;
mod response;

use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use axum::http::Method;
use axum::routing::post;
use serde_json::json;
use tokio::sync::OnceCell;

use super::error::as_rotation_error;
use super::gnap::request::poll_or_redemption;
use super::http::{App, GnapReply, Routes, Segments, Signed, json, no_content, peer_of};
use crate::domain::grant::continuation::invalid_continuation;
use crate::domain::ids::TOKEN_PREFIX;
use crate::domain::token::management::{ManagedToken, unknown_token};
use crate::domain::{Cause, Error, GrantId};
use crate::proof::{SignedRequest, digest};
use crate::protocol::Message;
use crate::service::seal::Seal;
use crate::service::{Access, Basis, ClientClaim, GrantCommand, Service};
use response::Dialect;

const ROUTE: &str = "/open-payments";

type LazySeal = Extension<Arc<OnceCell<Seal>>>;

pub fn routes(base: &str) -> Routes {
    let base = [base, ROUTE].concat();
    Routes::new()
        .route(&base, post(request_grant))
        .route(&format!("{base}/continue/{{grant}}"), post(continue_grant).delete(continue_grant))
        .route(&format!("{base}/token/{{grant}}/{{number}}/{{sealed}}"), post(manage_token).delete(manage_token))
        .layer::<LazySeal>(Extension(Arc::default()))
}

async fn dialect<'a>(service: &Service, seal: &'a LazySeal) -> Result<Dialect<'a>, Error> {
    let seal = seal.get_or_try_init(|| Seal::load(service, "open payments")).await?;
    Ok(Dialect { endpoint: service.settings.public_url.join(ROUTE), seal, wait: service.settings.poll_wait_seconds() })
}

/// The request, whose signature needs no `tag` in this dialect.
fn untagged(signed: &Signed) -> SignedRequest<'_> {
    SignedRequest { tag_optional: true, ..signed.request() }
}

async fn request_grant(State(service): App, seal: LazySeal, signed: Signed) -> GnapReply {
    let (dialect, peer, signed) = (dialect(&service, &seal).await?, peer_of(&signed.parts), &untagged(&signed));
    let message = Message::parse(signed.body)?;
    if message.has("subject") {
        return Err(Error::invalid("this endpoint releases no `subject`").into());
    }
    let (access, interaction) = (request::access(&message)?, request::interaction(&message, &dialect.endpoint)?);
    let client = request::client(&service, &message.member("client")?, signed, peer).await?;
    let client =
        service.admit_client(signed, peer, ClientClaim { client, basis: Basis::Root, attestation: None }).await?;
    let access = Access::Tokens(request::tokens(&access)?);
    let command = GrantCommand { access, interaction, identity: Default::default() };
    Ok(json(&dialect.grant(service.request_grant(client, command).await)?))
}

async fn continue_grant(
    State(service): App,
    seal: LazySeal,
    Segments(grant): Segments<String>,
    signed: Signed,
) -> GnapReply {
    let dialect = dialect(&service, &seal).await?;
    let sealed = signed.token(Cause::NotContinuable, "continue.access_token")?;
    let token = (sealed.expose().strip_prefix(TOKEN_PREFIX).and_then(|sealed| dialect.decrypt(sealed, &grant)))
        .ok_or_else(|| invalid_continuation("this endpoint did not give out that token for it"))?;
    let call = service.admit_call(&untagged(&signed), peer_of(&signed.parts), &grant, token).await?;
    if signed.parts.method == Method::DELETE {
        return Ok(service.cancel_grant(call).await.map(|()| no_content())?);
    }
    Ok(json(&dialect.grant(service.continue_grant(call, poll_or_redemption(&signed.body, None)?).await)?))
}

/// Rotates or revokes a token. The credential is the access token itself, and only its newest value.
async fn manage_token(
    State(service): App,
    seal: LazySeal,
    Segments((grant, number, sealed)): Segments<(String, u32, String)>,
    signed: Signed,
) -> GnapReply {
    let dialect = dialect(&service, &seal).await?;
    let managed = signed.token(Cause::UnknownToken, "access_token").and_then(|value| {
        let (grant, management) =
            GrantId::parse(&grant).zip(dialect.decrypt(&sealed, value.expose())).ok_or_else(unknown_token)?;
        Ok(ManagedToken { grant, number, management, value_digest: Some(digest(value.expose().as_bytes())) })
    });
    if signed.parts.method == Method::DELETE {
        return Ok(service.revoke_token(&untagged(&signed), managed?).await.map(|()| no_content())?);
    }
    let token = async { service.rotate_token(&untagged(&signed), managed?).await }.await;
    Ok(json(&json!({"access_token": dialect.token(token.map_err(as_rotation_error(&[Cause::UnknownToken]))?)?})))
}
