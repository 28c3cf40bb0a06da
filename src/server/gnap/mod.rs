//! The routes that clients call (RFC 9635).

pub mod request;
mod response;

use axum::extract::State;
use axum::http::Method;
use axum::response::Response;
use axum::routing::{get, post};

use super::error::as_rotation_error;
use super::http::{App, GnapReply, Routes, Segments, Signed, json, no_content, parse_permit, peer_of};
use crate::domain::token::management::{ManagedToken, unknown_token};
use crate::domain::{Cause, Error, GrantId};
use crate::net::load::Weight;
use crate::protocol::{
    Discovery, GrantRequest, GrantResponse, ID_TOKEN_FORMAT, Message, OneOrMany, RefOr, SUB_ID_FORMATS, preferred_wait,
};
use crate::service::{Basis, ClientRef};

pub const JWKS_ROUTE: &str = "/gnap/jwks";

pub fn routes(base: &str) -> Routes {
    Routes::new()
        .route(&format!("{base}/gnap"), post(request_grant).options(discover))
        .route(
            &format!("{base}/gnap/continue/{{grant}}"),
            post(continue_grant).patch(continue_grant).delete(continue_grant),
        )
        .route(&format!("{base}/gnap/token/{{grant}}/{{token}}"), post(rotate_token).delete(revoke_token))
        .route(&format!("{base}{JWKS_ROUTE}"), get(jwks))
}

/// Answers discovery (RFC 9635 §9).
async fn discover(State(service): App) -> Response {
    let names = |names: &[&str]| names.iter().map(ToString::to_string).collect();
    json(&Discovery {
        grant_request_endpoint: service.settings.grant_endpoint(),
        interaction_start_modes_supported: names(&["redirect", "app", "user_code", "user_code_uri"]),
        interaction_finish_methods_supported: names(&["redirect", "push"]),
        sub_id_formats_supported: names(&SUB_ID_FORMATS),
        assertion_formats_supported: names(&[ID_TOKEN_FORMAT]),
        key_proofs_supported: service.settings.proof_names(),
        key_rotation_supported: true,
        jwks_uri: service.settings.public_url.join(JWKS_ROUTE),
    })
}

async fn jwks(State(service): App) -> GnapReply {
    Ok(json(&service.jwks().await?))
}

/// Requests a grant (RFC 9635 §2). The costly access rights are read only once the key is proved and admitted.
async fn request_grant(State(service): App, signed: Signed) -> GnapReply {
    let mut message = Message::parse(&signed.body)?;
    let access_token = message.split_off("access_token");
    message.check_small("beside `access_token`, a request")?;
    let mut body: GrantRequest = message.read()?;
    let claim = request::claim(&mut body)?;
    let is_root = matches!(claim.basis, Basis::Root);
    let is_by_value = matches!(claim.client, ClientRef::Key(RefOr::Value(_), _));
    let client = service.admit_client(&signed.request(), peer_of(&signed.parts), claim).await?;

    let permit = parse_permit(&service, Weight::of_all(access_token.texts())).await;
    body.access_token = permit.weight.run(|| access_token.read::<GrantRequest>())?.access_token;
    let command = request::command(body, is_root, &service.settings.grant_endpoint())?;
    let instance_id = if is_root && is_by_value { Some(service.instance_id(client.client()).await?) } else { None };
    let response = response::grant(&service.settings, service.request_grant(client, command).await)?;
    Ok(json(&GrantResponse { instance_id, ..response }))
}

/// Polls, redeems, modifies or cancels a grant (RFC 9635 §5).
async fn continue_grant(State(service): App, Segments(grant): Segments<String>, signed: Signed) -> GnapReply {
    let token = signed.token(Cause::NotContinuable, "continue.access_token")?;
    let call = service.admit_call(&signed.request(), peer_of(&signed.parts), &grant, token).await?;
    let permit;
    let command = match signed.parts.method {
        Method::DELETE => return Ok(service.cancel_grant(call).await.map(|()| no_content())?),
        Method::PATCH => {
            let message = Message::parse(&signed.body)?;
            permit = parse_permit(&service, Weight::of_all(message.texts())).await;
            permit.weight.run(|| request::modification(message, &service.settings.grant_endpoint()))?
        }
        _ => request::poll_or_redemption(&signed.body, preferred_wait(&signed.parts.headers))?,
    };
    Ok(json(&response::grant(&service.settings, service.continue_grant(call, command).await)?))
}

fn managed_token((grant, number): (String, String), signed: &Signed) -> Result<ManagedToken, Error> {
    let management = signed.token(Cause::UnknownToken, "manage.access_token")?;
    let (grant, number) = GrantId::parse(&grant).zip(number.parse().ok()).ok_or_else(unknown_token)?;
    Ok(ManagedToken { grant, number, management, value_digest: None })
}

/// Rotates a token (RFC 9635 §6.1). With a new key, a fault in either proof is `invalid_rotation` (§6.1.1).
async fn rotate_token(State(service): App, Segments(at): Segments<(String, String)>, signed: Signed) -> GnapReply {
    let rotate = async {
        let managed = managed_token(at, &signed)?;
        let message = (!signed.body.is_empty()).then(|| Message::parse(&signed.body)).transpose()?;
        match message.filter(|message| message.has("key")) {
            None => service.rotate_token(&signed.request(), managed).await,
            Some(message) => (service.rotate_token_key(&signed.request(), managed, &message.member("key")?).await)
                .map_err(as_rotation_error(&[Cause::Unauthenticated])),
        }
    };
    let token = rotate.await.map_err(as_rotation_error(&[Cause::UnknownToken]))?;
    let access_token = Some(OneOrMany::One(response::access_token(&service.settings, token)));
    Ok(json(&GrantResponse { access_token, ..GrantResponse::default() }))
}

/// Revokes a token (RFC 9635 §6.2).
async fn revoke_token(State(service): App, Segments(at): Segments<(String, String)>, signed: Signed) -> GnapReply {
    service.revoke_token(&signed.request(), managed_token(at, &signed)?).await?;
    Ok(no_content())
}
