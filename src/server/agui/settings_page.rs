//! The pages on which an owner makes tokens for front ends, and sets the threshold for challenges.

use std::sync::Arc;

use askama::Template;
use axum::Router;
use axum::routing::{get, post};
use serde::Deserialize;

use crate::domain::error::Error;
use crate::protocol::{FrontEndView, IssuedFrontEnd, NewFrontEnd, Threshold};
use crate::server::console::account::Setting;
use crate::server::console::browser::{Frame, Page, Submitted, Visit};
use crate::server::console::fields::entries;
use crate::server::console::text::minute;
use crate::service::Service;
use crate::service::accounts::ui_tokens::{DEFAULT_TOKEN_DAYS, MAX_TOKEN_DAYS};

const FRONT_ENDS: &str = "/owner/front-ends";
const THRESHOLD: &str = "/owner/threshold";

pub fn routes() -> Router<Arc<Service>> {
    Router::new()
        .route(FRONT_ENDS, get(async |visit: Visit| front_ends_page(&visit, None, None).await).post(add_front_end))
        .route("/owner/front-ends/revoke", post(revoke_front_end))
        .route(THRESHOLD, get(async |visit: Visit| threshold_page(&visit, None).await).post(set_threshold))
}

#[derive(Template)]
#[template(path = "accounts/front_ends.html")]
struct FrontEndsPage {
    frame: Frame,
    endpoint: String,
    front_ends: Vec<FrontEndView>,
    issued: Option<IssuedFrontEnd>,
    setting: Setting,
}

async fn front_ends_page(visit: &Visit, issued: Option<IssuedFrontEnd>, error: Option<Error>) -> Page {
    let list = visit.service.front_ends(visit.owner()?).await.map_err(|error| visit.failure(&error))?;
    let page = FrontEndsPage {
        frame: visit.frame(),
        endpoint: visit.service.settings.public_url.join(super::ROUTE),
        front_ends: list.front_ends,
        issued,
        setting: Setting::new(visit, FRONT_ENDS, error),
    };
    Ok(visit.render(page.setting.status, &page))
}

#[derive(Deserialize)]
struct NewForm {
    name: String,
    days: u16,
}

/// The token is shown only in the answer to the form, since a cookie alone is enough to load a page.
async fn add_front_end(Submitted { visit, fields, .. }: Submitted<NewForm>) -> Page {
    let new = NewFrontEnd { name: fields.name, days: Some(fields.days) };
    let session = visit.session()?;
    match async { visit.service.add_front_end(session.recent()?, new).await }.await {
        Ok(issued) => front_ends_page(&visit, Some(issued), None).await,
        Err(error) => front_ends_page(&visit, None, Some(error)).await,
    }
}

#[derive(Deserialize)]
struct RevokeForm {
    revoke: String,
}

async fn revoke_front_end(Submitted { visit, fields, .. }: Submitted<RevokeForm>) -> Page {
    let owner = visit.owner().map_err(|_| visit.redirect(FRONT_ENDS))?;
    visit.service.revoke_front_end(owner, fields.revoke).await.map_err(|error| visit.failure(&error))?;
    Ok(visit.redirect(FRONT_ENDS))
}

/// One entry a line.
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
    frame: Frame,
    own: ThresholdForm,
    operator: Threshold,
    setting: Setting,
}

/// A form that was refused is shown again as it was typed.
async fn threshold_page(visit: &Visit, refused: Option<(ThresholdForm, Error)>) -> Page {
    let both = visit.service.thresholds(visit.owner()?).await.map_err(|error| visit.failure(&error))?;
    let (typed, error) = refused.unzip();
    let page = ThresholdPage {
        frame: visit.frame(),
        own: typed.unwrap_or_else(|| ThresholdForm::of(&both.owner)),
        operator: both.operator,
        setting: Setting::new(visit, THRESHOLD, error),
    };
    Ok(visit.render(page.setting.status, &page))
}

async fn set_threshold(Submitted { visit, fields, .. }: Submitted<ThresholdForm>) -> Page {
    let session = visit.session()?;
    match async { visit.service.set_threshold(session.recent()?, fields.read()?).await }.await {
        Ok(_) => Ok(visit.notice("Saved", "Your threshold applies to every approval from now on.")),
        Err(error) => threshold_page(&visit, Some((fields, error))).await,
    }
}
