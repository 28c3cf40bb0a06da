//! An owner's own credentials and sessions.

use std::sync::Arc;

use askama::Template;
use axum::Router;
use axum::extract::Query;
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::{get, post};
use serde::Deserialize;

use super::browser::{Frame, Page, Submitted, Visit, form_status};
use super::fields::pasted_json;
use super::text::{Moment, sentence};
use crate::authority::visible;
use crate::domain::directory::Owner;
use crate::domain::directory::account::{Account, Method, Session};
use crate::domain::error::Error;
use crate::proof::PublicKey;
use crate::protocol::{Secret, Timestamp};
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

/// What the pages about accounts have in common, beside the frame.
pub(crate) struct Setting {
    /// The page's own route, which a sign-in comes back to.
    pub route: String,
    pub is_recent: bool,
    pub error: Option<String>,
    pub status: StatusCode,
}

impl Setting {
    pub fn new(visit: &Visit, route: &str, error: Option<Error>) -> Self {
        Self {
            route: route.to_owned(),
            is_recent: visit.session().is_ok_and(|session| session.is_recent),
            status: form_status(error.as_ref()),
            error: error.map(|error| sentence(&error.description)),
        }
    }
}

fn moment(time: &Timestamp) -> Moment {
    Moment::at(*time)
}

async fn own_entry(visit: &Visit) -> Result<Owner, Response> {
    let entry = visit.service.own_entry(visit.owner()?).await.map_err(|error| visit.failure(&error))?;
    Ok(Arc::unwrap_or_clone(entry))
}

#[derive(Template)]
#[template(path = "accounts/account.html")]
struct AccountPage<'a> {
    frame: Frame,
    setting: &'a Setting,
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

async fn account_page(visit: &Visit, done: &str, error: Option<Error>) -> Page {
    let (session, setting) = (visit.session()?, &Setting::new(visit, "/owner/account", error));
    let page = AccountPage {
        frame: visit.frame(),
        setting,
        name: session.acting.name(),
        owner: own_entry(visit).await?,
        account: visit.service.account(session).await.map_err(|error| visit.failure(&error))?,
        offers_passkeys: visit.service.offers_passkeys(),
        min_password_chars: MIN_PASSWORD_CHARS,
        done,
    };
    Ok(visit.render(setting.status, &page))
}

pub(crate) async fn conclude_change(visit: &Visit, done: &str, outcome: Result<(), Error>) -> Page {
    match outcome {
        Ok(()) => Ok(visit.redirect(&format!("/owner/account?done={done}"))),
        Err(error) => account_page(visit, "", Some(error)).await,
    }
}

async fn show_account(visit: Visit, Query(Done { done }): Query<Done>) -> Page {
    account_page(&visit, &done, None).await
}

#[derive(Deserialize)]
struct PasswordForm {
    /// Left out to remove the password.
    new_password: Option<Secret>,
}

async fn set_password(Submitted { visit, fields, .. }: Submitted<PasswordForm>) -> Page {
    conclude_change(&visit, "password", visit.service.set_password(visit.session()?, fields.new_password).await).await
}

#[derive(Deserialize)]
struct PasskeyForm {
    passkey: String,
}

async fn remove_passkey(Submitted { visit, fields, .. }: Submitted<PasskeyForm>) -> Page {
    conclude_change(&visit, "removal", visit.service.remove_passkey(visit.session()?, fields.passkey).await).await
}

#[derive(Template)]
#[template(path = "accounts/sessions.html")]
struct SessionsPage<'a> {
    frame: Frame,
    setting: Setting,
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

async fn show_sessions(visit: Visit) -> Page {
    let own = visit.session()?;
    let sessions = visit.service.sessions(own).await.map_err(|error| visit.failure(&error))?;
    let setting = Setting::new(&visit, "/owner/sessions", None);
    Ok(visit.render(StatusCode::OK, &SessionsPage { frame: visit.frame(), setting, own_id: &own.id, sessions }))
}

#[derive(Deserialize)]
struct SessionsForm {
    /// A session's id, or `others`.
    end: String,
}

async fn end_sessions(Submitted { visit, fields, .. }: Submitted<SessionsForm>) -> Page {
    let id = Some(fields.end).filter(|id| id != "others");
    visit.service.end_sessions(visit.session()?, id).await.map_err(|error| visit.failure(&error))?;
    Ok(visit.redirect("/owner/sessions"))
}

#[derive(Template)]
#[template(path = "accounts/key.html")]
struct KeyPage<'a> {
    frame: Frame,
    setting: &'a Setting,
    owner: Owner,
}

async fn key_page(visit: &Visit, error: Option<Error>) -> Page {
    let setting = &Setting::new(visit, "/owner/key", error);
    Ok(visit.render(setting.status, &KeyPage { frame: visit.frame(), setting, owner: own_entry(visit).await? }))
}

async fn show_key(visit: Visit) -> Page {
    key_page(&visit, None).await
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

async fn set_key(Submitted { visit, fields, .. }: Submitted<KeyForm>) -> Page {
    let session = visit.session()?;
    let set = async { visit.service.set_owner_key(session, fields.jwk.as_deref().map(pasted_key).transpose()?).await };
    match set.await {
        Ok(()) => Ok(visit.redirect("/owner/key")),
        Err(error) => key_page(&visit, Some(error)).await,
    }
}
