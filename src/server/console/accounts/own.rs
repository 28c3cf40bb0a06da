//! An owner's own credentials and sessions.

use std::sync::Arc;

use askama::Template;
use axum::Router;
use axum::extract::Query;
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::{get, post};
use serde::Deserialize;

use crate::authority::visible;
use crate::domain::directory::Owner;
use crate::domain::directory::account::{Account, Method, Session};
use crate::domain::error::Error;
use crate::proof::PublicKey;
use crate::protocol::{Secret, Timestamp};
use crate::server::console::fields::pasted_json;
use crate::server::console::page::{Layout, Page, PageRequest, Submitted, form_status};
use crate::server::console::widgets::{TimeTag, sentence};
use crate::service::Service;
use crate::service::accounts::passwords::MIN_PASSWORD_CHARS;

pub fn routes() -> Router<Arc<Service>> {
    Router::new()
        .route("/owner/account", get(show_account))
        .route("/owner/account/password", post(set_password))
        .route("/owner/account/passkey/remove", post(remove_passkey))
        .route("/owner/sessions", get(show_sessions).post(end_sessions))
        .route("/owner/key", get(show_key).post(set_key))
}

/// What the pages about accounts have in common, beside the layout.
pub(crate) struct Section {
    /// The page's own route, which a sign-in comes back to.
    pub route: String,
    pub is_recent: bool,
    pub error: Option<String>,
    pub status: StatusCode,
}

impl Section {
    pub fn new(request: &PageRequest, route: &str, error: Option<Error>) -> Self {
        Self {
            route: route.to_owned(),
            is_recent: request.session().is_ok_and(|session| session.is_recent),
            status: form_status(error.as_ref()),
            error: error.map(|error| sentence(&error.description)),
        }
    }
}

fn moment(time: &Timestamp) -> TimeTag {
    TimeTag::at(*time)
}

async fn own_record(request: &PageRequest) -> Result<Owner, Response> {
    let entry = request.service.own_record(request.owner()?).await.map_err(|error| request.failure(&error))?;
    Ok(Arc::unwrap_or_clone(entry))
}

#[derive(Template)]
#[template(path = "accounts/account.html")]
struct AccountPage<'a> {
    layout: Layout,
    section: &'a Section,
    name: &'a str,
    owner: Owner,
    account: Account,
    offers_passkeys: bool,
    min_password_chars: usize,
    done: &'a str,
}

#[derive(Deserialize)]
struct Done {
    #[serde(default)]
    done: String,
}

async fn account_page(request: &PageRequest, done: &str, error: Option<Error>) -> Page {
    let (session, section) = (request.session()?, &Section::new(request, "/owner/account", error));
    let page = AccountPage {
        layout: request.layout(),
        section,
        name: session.acting.name(),
        owner: own_record(request).await?,
        account: request.service.account(session).await.map_err(|error| request.failure(&error))?,
        offers_passkeys: request.service.offers_passkeys(),
        min_password_chars: MIN_PASSWORD_CHARS,
        done,
    };
    Ok(request.render(section.status, &page))
}

pub(crate) async fn conclude_change(request: &PageRequest, done: &str, outcome: Result<(), Error>) -> Page {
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
    /// Left out to remove the password.
    new_password: Option<Secret>,
}

async fn set_password(Submitted { request, fields, .. }: Submitted<PasswordForm>) -> Page {
    conclude_change(&request, "password", request.service.set_password(request.session()?, fields.new_password).await)
        .await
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
    section: Section,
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
    let sessions = request.service.sessions(own).await.map_err(|error| request.failure(&error))?;
    let section = Section::new(&request, "/owner/sessions", None);
    Ok(request.render(StatusCode::OK, &SessionsPage { layout: request.layout(), section, own_id: &own.id, sessions }))
}

#[derive(Deserialize)]
struct SessionsForm {
    /// A session's id, or `others`.
    end: String,
}

async fn end_sessions(Submitted { request, fields, .. }: Submitted<SessionsForm>) -> Page {
    let id = Some(fields.end).filter(|id| id != "others");
    request.service.end_sessions(request.session()?, id).await.map_err(|error| request.failure(&error))?;
    Ok(request.redirect("/owner/sessions"))
}

#[derive(Template)]
#[template(path = "accounts/key.html")]
struct KeyPage<'a> {
    layout: Layout,
    section: &'a Section,
    owner: Owner,
}

async fn key_page(request: &PageRequest, error: Option<Error>) -> Page {
    let section = &Section::new(request, "/owner/key", error);
    Ok(request
        .render(section.status, &KeyPage { layout: request.layout(), section, owner: own_record(request).await? }))
}

async fn show_key(request: PageRequest) -> Page {
    key_page(&request, None).await
}

#[derive(Deserialize)]
struct KeyForm {
    /// Left out to remove the key.
    jwk: Option<String>,
}

pub(crate) fn pasted_key(text: &str) -> Result<PublicKey, Error> {
    let invalid = |cause: &dyn std::fmt::Display| Error::invalid(format!("the public key: {cause}"));
    let jwk = pasted_json(text).map_err(|error| invalid(&error))?;
    PublicKey::from_jwk(&jwk).map_err(|error| invalid(&error))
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
