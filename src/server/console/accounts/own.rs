//! An owner's own credentials and sessions.

use std::sync::Arc;

use askama::Template;
use axum::extract::Query;
use axum::routing::{get, post};
use serde::Deserialize;

use crate::authority::visible;
use crate::domain::{Account, Error, Method, Owner, Session};
use crate::protocol::Secret;
use crate::server::console::fields::pasted_key;
use crate::server::console::{Layout, OrFailure, Page, PageRequest, Routes, Submitted, TimeTag};
use crate::service::accounts::passwords::MIN_PASSWORD_CHARS;

pub fn routes() -> Routes {
    Routes::new()
        .route("/owner/account", get(show_account))
        .route("/owner/account/password", post(set_password))
        .route("/owner/account/passkey/remove", post(remove_passkey))
        .route("/owner/sessions", get(show_sessions).post(end_sessions))
        .route("/owner/key", get(async |request| key_page(&request, None).await).post(set_key))
}

#[derive(Template)]
#[template(path = "accounts/account.html")]
struct AccountPage<'a> {
    layout: Layout,
    owner: Arc<Owner>,
    account: Account,
    offers_passkeys: bool,
    done: &'a str,
}

#[derive(Deserialize)]
struct Done {
    #[serde(default)]
    done: String,
}

async fn account_page(request: &PageRequest, done: &str, error: Option<Error>) -> Page {
    let (service, session) = (&request.service, request.session()?);
    let (owner, account) =
        tokio::try_join!(service.own_record(&session.acting), service.account(session)).or_failure(request)?;
    let offers_passkeys = service.offers_passkeys();
    let page = |layout| AccountPage { layout, owner, account, offers_passkeys, done };
    Ok(request.form("/owner/account", error.as_ref(), page))
}

/// Shows the account page after a change, with what was `done` or with the error.
pub async fn conclude_change(request: &PageRequest, done: &str, outcome: Result<(), Error>) -> Page {
    match outcome {
        Ok(()) => Ok(request.redirect(&format!("/owner/account?done={done}"))),
        Err(error) => account_page(request, "", Some(error)).await,
    }
}

async fn show_account(request: PageRequest, Query(Done { done }): Query<Done>) -> Page {
    account_page(&request, &done, None).await
}

#[derive(Deserialize)]
struct PasswordForm {
    /// The new password. It is left out to remove the password.
    new_password: Option<Secret>,
}

async fn set_password(Submitted { request, fields, .. }: Submitted<PasswordForm>) -> Page {
    let changed = request.service.set_password(request.session()?, fields.new_password).await;
    conclude_change(&request, "password", changed).await
}

#[derive(Deserialize)]
struct PasskeyForm {
    passkey: String,
}

async fn remove_passkey(Submitted { request, fields, .. }: Submitted<PasskeyForm>) -> Page {
    conclude_change(&request, "removal", request.service.remove_passkey(request.session()?, fields.passkey).await).await
}

#[derive(Template)]
#[template(path = "accounts/sessions.html")]
struct SessionsPage<'a> {
    layout: Layout,
    own_id: &'a str,
    sessions: Vec<(String, Arc<Session>)>,
}

fn method_name(session: &Session) -> &'static str {
    match session.method {
        Method::Password => "Password",
        Method::Passkey(_) => "Passkey",
        Method::Provider { .. } => "Single sign-on",
    }
}

async fn show_sessions(request: PageRequest) -> Page {
    let own = request.session()?;
    let sessions = request.service.sessions(own).await.or_failure(&request)?;
    Ok(request.page(|layout| SessionsPage { layout, own_id: &own.id, sessions }))
}

#[derive(Deserialize)]
struct SessionsForm {
    /// A session's id, or `others`.
    end: String,
}

async fn end_sessions(Submitted { request, fields, .. }: Submitted<SessionsForm>) -> Page {
    let id = Some(fields.end).filter(|id| id != "others");
    request.service.end_sessions(request.session()?, id).await.or_failure(&request)?;
    Ok(request.redirect("/owner/sessions"))
}

#[derive(Template)]
#[template(path = "accounts/key.html")]
struct KeyPage {
    layout: Layout,
    owner: Arc<Owner>,
}

async fn key_page(request: &PageRequest, error: Option<Error>) -> Page {
    let owner = request.service.own_record(request.owner()?).await.or_failure(request)?;
    Ok(request.form("/owner/key", error.as_ref(), |layout| KeyPage { layout, owner }))
}

#[derive(Deserialize)]
struct KeyForm {
    /// The new key. It is left out to remove the key.
    jwk: Option<String>,
}

async fn set_key(Submitted { request, fields, .. }: Submitted<KeyForm>) -> Page {
    let session = request.session()?;
    let set =
        async { request.service.set_owner_key(session, fields.jwk.as_deref().map(pasted_key).transpose()?).await };
    match set.await {
        Ok(()) => Ok(request.redirect("/owner/key")),
        Err(error) => key_page(&request, Some(error)).await,
    }
}
