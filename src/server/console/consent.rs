//! The page where an owner approves, tightens or denies a request, and the ways to reach that page.

use std::sync::Arc;

use askama::Template;
use axum::Router;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::get;
use serde::Deserialize;
use time::Duration;

use super::actions::{Actions, Change};
use super::ask::{self, Answers};
use super::browser::{Frame, Page, Submitted, Visit, form_status, see_other};
use super::fields::Fields;
use super::task::{self, Paging};
use super::text::{self, DELEGATION_MODES, Moment, STRANGER, client_name};
use crate::domain::error::{Cause, Error};
use crate::domain::interaction::identity::Disclosure;
use crate::protocol::{Decision, DelegationMode, DelegationPolicy, GrantKind, GrantState, GrantView, Scope, Verdict};
use crate::service::Service;
use crate::service::audit::activity::OperationLabels;
use crate::service::owner::GrantDetails;

const LIFETIMES: [Duration; 6] =
    [Duration::minutes(15), Duration::HOUR, Duration::hours(8), Duration::DAY, Duration::WEEK, Duration::days(30)];
const MAX_URI_CHARS: usize = 200;

pub fn routes() -> Router<Arc<Service>> {
    Router::new()
        .route("/interact/{id}/{link}", get(follow_link).post(decide_by_link))
        .route("/code", get(show_code).post(enter_code))
        .route("/owner/grants/{id}", get(show_grant).post(decide_from_inbox))
}

/// A request, in words.
struct Request {
    review: GrantDetails,
    actions: Actions,
    /// What a modification no longer asks for.
    given_up: Vec<String>,
}

#[derive(Template)]
#[template(path = "consent.html")]
struct ConsentPage<'a> {
    frame: Frame,
    route: &'a str,
    grant: &'a GrantView,
    client: String,
    client_uri: Option<String>,
    lineage: Vec<(String, String)>,
    actions: &'a Actions,
    given_up: &'a [String],
    /// To an ask.
    answers: Option<Answers>,
    term: Term,
    fields: &'a Fields,
    error: Option<String>,
    /// What the owner must repeat to approve.
    challenge: Option<&'a str>,
    /// Where the browser goes after the decision (RFC 9635 §2.5.2).
    callback: Option<String>,
    came_by_link: bool,
    /// Only the client's own link leads to an approval.
    lacks_link: bool,
    disclosure: &'a Disclosure,
}

/// How long an approval would last, and the shorter times on offer.
struct Term {
    ends: Option<Moment>,
    words: String,
    shorter: Vec<(String, String)>,
}

impl Term {
    fn new(review: &GrantDetails, default_lifetime: Duration) -> Self {
        let line = &review.chain;
        let task_ends = line.parent().map(|parent| parent.grant().expires_at());
        let ends: Vec<_> = review.effective.iter().map(|right| right.validity().not_after.map(Into::into)).collect();
        let otherwise = task_ends.unwrap_or(line.now + default_lifetime);
        let last = ends.iter().map(|end| end.unwrap_or(otherwise)).max().unwrap_or(otherwise);
        let last = task_ends.map_or(last, |task_ends| last.min(task_ends));
        let shorter = LIFETIMES.into_iter().filter(|lifetime| line.now + *lifetime < last);
        Self {
            ends: (last != otherwise).then(|| Moment::at(last)),
            words: match task_ends {
                _ if last != otherwise => "As requested".into(),
                Some(_) => "Until the task ends".into(),
                None if review.already_held.contains(&true) => {
                    format!("{} for what is new", text::span(default_lifetime))
                }
                None => text::span(default_lifetime),
            },
            shorter: shorter.rev().map(|time| (time.whole_seconds().to_string(), text::span(time))).collect(),
        }
    }
}

/// What the page warns of and how long an approval lasts, for a surface that has only text.
pub fn warnings(review: &GrantDetails, glossary: &OperationLabels, default_lifetime: Duration) -> Vec<String> {
    let stranger = text::is_unknown(&review.view).then(|| STRANGER.to_owned());
    let cautions = requested_actions(review, glossary).0.cautions().into_iter().map(|caution| caution + ".");
    let term = Term::new(review, default_lifetime);
    let lasts = term.ends.map_or(term.words, |ends| format!("Until {}", text::minute(&ends.0)));
    stranger.into_iter().chain(cautions).chain([format!("For how long: {lasts}.")]).collect()
}

/// The actions of a request, and what a modification gives up.
fn requested_actions(review: &GrantDetails, glossary: &OperationLabels) -> (Actions, Vec<String>) {
    let mut actions = Actions::new(&review.effective, glossary);
    let approved = review.view.approved_access.as_deref();
    let given_up = approved.map(|approved| actions.compare(approved, &review.already_held, glossary));
    (actions, given_up.unwrap_or_default())
}

impl ConsentPage<'_> {
    fn is_modification(&self) -> bool {
        self.grant.approved_access.is_some()
    }

    fn is_unknown(&self) -> bool {
        text::is_unknown(self.grant)
    }

    fn can_approve(&self) -> bool {
        let mut served = self.actions.all.iter().map(|action| action.server.is_some());
        let enough_is_served =
            if self.is_editable() { served.any(|is_served| is_served) } else { served.all(|is_served| is_served) };
        enough_is_served && !self.disclosure.wrong_user && !self.lacks_link
    }

    fn is_editable(&self) -> bool {
        self.actions.is_editable && !self.actions.all.is_empty() && self.answers.is_none() && !self.lacks_link
    }

    fn mode(&self) -> DelegationMode {
        self.fields.choice("delegation").ok().flatten().unwrap_or(self.grant.delegation.mode)
    }

    fn scope(&self) -> Scope {
        self.fields.choice("scope").ok().flatten().unwrap_or_default()
    }
}

impl Request {
    async fn new(visit: &Visit, review: GrantDetails) -> Result<Self, Response> {
        let glossary = visit.service.glossary(visit.owner()?).await.map_err(|error| visit.failure(&error))?;
        let (actions, given_up) = requested_actions(&review, &glossary);
        Ok(Self { review, actions, given_up })
    }

    fn page(&self, visit: &Visit, came_by_link: bool, fields: &Fields, error: Option<&Error>) -> Response {
        let GrantDetails { chain: line, view, disclosure, .. } = &self.review;
        let pending = line.grant().undecided();
        let page = ConsentPage {
            frame: visit.frame(),
            route: &visit.route,
            grant: view,
            client: client_name(view.client.name.as_deref()),
            client_uri: line.grant().display.uri.as_deref().map(|uri| text::shortened(uri, MAX_URI_CHARS)),
            lineage: text::lineage(line),
            actions: &self.actions,
            given_up: &self.given_up,
            answers: (view.kind == GrantKind::Ask).then(|| Answers::new(&self.review, &self.actions, fields)),
            term: Term::new(&self.review, visit.service.settings.grant_lifetime),
            fields,
            error: error.map(|error| text::sentence(&error.description)),
            challenge: match error {
                // A wider answer to an ask may need what the request itself did not.
                Some(error) if error.cause == Cause::ChallengeRequired => Some(&error.description),
                _ => view.challenge.as_ref().map(|challenge| challenge.prompt.as_str()),
            },
            // Parsed, as the browser will read it: a look-alike host shows in Punycode.
            callback: pending.and_then(|pending| Some(url::Url::parse(&pending.callback()?.request.uri).ok()?.into())),
            came_by_link,
            lacks_link: !came_by_link && pending.is_some_and(|pending| pending.needs_link()),
            disclosure,
        };
        visit.render(form_status(error), &page)
    }

    /// An untouched form approves exactly what was requested and shown.
    fn read_approval(&mut self, fields: &Fields, decision: &mut Decision) -> Result<(), Error> {
        let view = &self.review.view;
        decision.challenge_response = fields.choice("challenge_response")?;
        if view.kind == GrantKind::Ask {
            return ask::read_answer(&self.review, fields, decision);
        }
        decision.access = self.actions.tightened(&view.access, fields)?;
        decision.lifetime_seconds = fields.number("lifetime")?;
        // Stored even if it is the rule's, so that a later edit of the rule does not change what was approved.
        decision.delegation = fields.choice("delegation")?.map(|mode| DelegationPolicy { mode, ..view.delegation });
        Ok(())
    }
}

/// A dead link gets an error page, and never a redirect (RFC 9635 §4.1.1).
async fn follow_link(visit: Visit, Path((id, link)): Path<(String, String)>) -> Page {
    visit.service.check_link(&id, &link).await.map_err(|error| visit.failure(&error))?;
    let review = visit.service.follow_link(visit.owner()?, &id, &link).await.map_err(|error| visit.failure(&error))?;
    Ok(Request::new(&visit, review).await?.page(&visit, true, &Fields::default(), None))
}

async fn show_grant(visit: Visit, Path(id): Path<String>, Query(paging): Query<Paging>) -> Page {
    let review = visit.service.review(visit.owner()?, &id).await.map_err(|error| visit.failure(&error))?;
    match review.view.state {
        GrantState::Pending => Ok(Request::new(&visit, review).await?.page(&visit, false, &Fields::default(), None)),
        _ => task::page(&visit, &review, paging).await,
    }
}

#[derive(Template)]
#[template(path = "approved.html")]
struct ApprovedPage<'a> {
    frame: Frame,
    root: &'a str,
}

async fn decide(Submitted { visit, fields, .. }: Submitted<Fields>, id: &str, link: Option<String>) -> Page {
    let (owner, fail) = (visit.owner()?, |error| visit.failure(&error));
    let answer = fields.choice("decision").map_err(fail)?.zip(fields.number("revision").map_err(fail)?);
    let (verdict, revision) = answer.ok_or_else(|| fail(Error::invalid("press Approve or Deny")))?;
    let mut decision = Decision::new(verdict, revision);
    let review = visit.service.review(owner, id).await.map_err(fail)?;
    let (root, came_by_link) = (review.view.root.clone(), link.is_some());
    // The fields are positions in the revision that was shown. The decision is refused on any other.
    let is_shown = review.view.state == GrantState::Pending && review.view.revision == revision;
    if !is_shown && review.view.revision < revision {
        return Err(fail(Error::conflict("the request has no such revision")));
    }
    let mut request = Request::new(&visit, review).await?;
    if is_shown && verdict == Verdict::Approve {
        let read = request.read_approval(&fields, &mut decision);
        read.map_err(|error| request.page(&visit, came_by_link, &fields, Some(&error)))?;
    }
    match visit.service.decide(owner, id, decision, link).await {
        Ok(Some(callback)) => Ok(see_other(callback.as_str())),
        Ok(None) if verdict == Verdict::Approve => {
            Ok(visit.render(StatusCode::OK, &ApprovedPage { frame: visit.frame(), root: &root }))
        }
        Ok(None) => Ok(visit.notice("Denied", "The agent is told that you said no. You can return to it now.")),
        Err(error) if is_shown && matches!(error.cause, Cause::Invalid | Cause::ChallengeRequired) => {
            Err(request.page(&visit, came_by_link, &fields, Some(&error)))
        }
        Err(error) => Err(fail(error)),
    }
}

async fn decide_by_link(Path((id, link)): Path<(String, String)>, form: Submitted<Fields>) -> Page {
    decide(form, &id, Some(link)).await
}

async fn decide_from_inbox(Path(id): Path<String>, form: Submitted<Fields>) -> Page {
    decide(form, &id, None).await
}

#[derive(Template)]
#[template(path = "code.html")]
struct CodePage {
    frame: Frame,
    error: Option<String>,
}

#[derive(Deserialize)]
struct CodeForm {
    code: String,
}

fn code_page(visit: &Visit, error: Option<&Error>) -> Response {
    let page = CodePage { frame: visit.frame(), error: error.map(|error| text::sentence(&error.description)) };
    visit.render(form_status(error), &page)
}

async fn show_code(visit: Visit) -> Page {
    visit.owner()?;
    Ok(code_page(&visit, None))
}

async fn enter_code(Submitted { visit, fields, .. }: Submitted<CodeForm>) -> Page {
    let link =
        visit.service.enter_code(visit.owner()?, fields.code).await.map_err(|error| code_page(&visit, Some(&error)))?;
    Ok(see_other(&link))
}
