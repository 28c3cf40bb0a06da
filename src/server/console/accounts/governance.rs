//! The pages on which an owner makes tokens for front ends, and sets the threshold for challenges.

use askama::Template;
use axum::routing::{get, post};
use serde::Deserialize;

use crate::domain::Error;
use crate::protocol::{FrontEndView, IssuedFrontEnd, NewFrontEnd, Threshold};
use crate::server::agui;
use crate::server::console::fields::entries;
use crate::server::console::{Layout, OrFailure, Page, PageRequest, Routes, Submitted};
use crate::server::text::minute;
use crate::service::accounts::front_end_tokens::{DEFAULT_TOKEN_DAYS, MAX_TOKEN_DAYS};

const FRONT_ENDS: &str = "/owner/front-ends";
const THRESHOLD: &str = "/owner/threshold";

pub fn routes() -> Routes {
    Routes::new()
        .route(FRONT_ENDS, get(async |request| front_ends_page(&request, None, None).await).post(add_front_end))
        .route("/owner/front-ends/revoke", post(revoke_front_end))
        .route(THRESHOLD, get(async |request| threshold_page(&request, None).await).post(set_threshold))
}

#[derive(Template)]
#[template(path = "accounts/front_ends.html")]
struct FrontEndsPage {
    layout: Layout,
    endpoint: String,
    front_ends: Vec<FrontEndView>,
    issued: Option<IssuedFrontEnd>,
}

async fn front_ends_page(request: &PageRequest, issued: Option<IssuedFrontEnd>, error: Option<Error>) -> Page {
    let list = request.service.front_end_tokens(request.owner()?).await.or_failure(request)?;
    let (endpoint, front_ends) = (request.service.settings.public_url.join(agui::ROUTE), list.front_ends);
    Ok(request.form(FRONT_ENDS, error.as_ref(), |layout| FrontEndsPage { layout, endpoint, front_ends, issued }))
}

#[derive(Deserialize)]
struct NewForm {
    name: String,
    days: u16,
}

/// Makes a token. It is shown only in the answer to the form, since a cookie alone is enough to load a page.
async fn add_front_end(Submitted { request, fields, .. }: Submitted<NewForm>) -> Page {
    let new = NewFrontEnd { name: fields.name, days: Some(fields.days) };
    let session = request.session()?;
    match async { request.service.add_front_end_token(session.recent()?, new).await }.await {
        Ok(issued) => front_ends_page(&request, Some(issued), None).await,
        Err(error) => front_ends_page(&request, None, Some(error)).await,
    }
}

#[derive(Deserialize)]
struct RevokeForm {
    revoke: String,
}

async fn revoke_front_end(Submitted { request, fields, .. }: Submitted<RevokeForm>) -> Page {
    let owner = request.owner().map_err(|_| request.redirect(FRONT_ENDS))?;
    request.service.revoke_front_end_token(owner, fields.revoke).await.or_failure(&request)?;
    Ok(request.redirect(FRONT_ENDS))
}

/// A threshold as text, with one entry on each line.
#[derive(Deserialize)]
struct ThresholdForm {
    operations: String,
    amounts: String,
}

impl ThresholdForm {
    fn of(threshold: &Threshold) -> Self {
        let amounts: Vec<_> = threshold.amounts.iter().map(|(key, amount)| format!("{key} = {amount}")).collect();
        Self { operations: threshold.operations.join("\n"), amounts: amounts.join("\n") }
    }

    fn read(&self) -> Result<Threshold, Error> {
        let amount = |line: String| match line.rsplit_once('=') {
            Some((key, amount)) => Ok((key.trim().to_owned(), amount.trim().to_owned())),
            None => Err(Error::invalid(format!("write “{line}” as operation.argument = amount"))),
        };
        Ok(Threshold {
            operations: entries(&self.operations),
            amounts: entries(&self.amounts).into_iter().map(amount).collect::<Result<_, _>>()?,
        })
    }
}

#[derive(Template)]
#[template(path = "accounts/threshold.html")]
struct ThresholdPage {
    layout: Layout,
    own: ThresholdForm,
    operator: Threshold,
}

/// Shows the threshold or, after an error, the form as it was typed.
async fn threshold_page(request: &PageRequest, failed: Option<(ThresholdForm, Error)>) -> Page {
    let both = request.service.thresholds(request.owner()?).await.or_failure(request)?;
    let (typed, error) = failed.unzip();
    let own = typed.unwrap_or_else(|| ThresholdForm::of(&both.owner));
    Ok(request.form(THRESHOLD, error.as_ref(), |layout| ThresholdPage { layout, own, operator: both.operator }))
}

async fn set_threshold(Submitted { request, fields, .. }: Submitted<ThresholdForm>) -> Page {
    let session = request.session()?;
    match async { request.service.set_threshold(session.recent()?, fields.read()?).await }.await {
        Ok(_) => Ok(request.notice("Saved", "Your threshold applies to every approval from now on.")),
        Err(error) => threshold_page(&request, Some((fields, error))).await,
    }
}
