//! The page where an owner approves, tightens or denies a request, and the ways to reach that page.

mod ask;

use askama::Template;
use axum::extract::{Path, Query};
use axum::response::Response;
use axum::routing::get;
use serde::Deserialize;
use time::Duration;

use super::access::{Actions, Change};
use super::page::see_other;
use super::tasks::task::{self, Paging};
use super::widgets::{self, DELEGATION_MODES};
use super::{Fields, Layout, OrFailure, Page, PageRequest, Routes, Submitted, TimeTag};
use crate::domain::interaction::identity::Disclosure;
use crate::domain::{Cause, Error};
use crate::protocol::{
    Decision, DelegationMode, DelegationPolicy, GrantKind, GrantState, GrantView, Scope, Timestamp, Verdict,
};
use crate::server::text::{self, Lifetime, UNKNOWN_CLIENT, client_name};
use crate::service::GrantDetails;
use ask::AskChoices;

const LIFETIMES: [Duration; 6] =
    [Duration::minutes(15), Duration::HOUR, Duration::hours(8), Duration::DAY, Duration::WEEK, Duration::days(30)];
const MAX_URI_CHARS: usize = 200;

pub fn routes() -> Routes {
    Routes::new()
        .route("/interact/{id}/{link}", get(follow_link).post(decide_by_link))
        .route("/code", get(show_code).post(enter_code))
        .route("/owner/grants/{id}", get(show_grant).post(decide_from_inbox))
}

/// A request in words, from which its page is made and its form is read.
struct ConsentForm {
    details: GrantDetails,
    actions: Actions,
    /// What a modification no longer asks for.
    given_up: Vec<String>,
    cautions: Vec<String>,
}

#[derive(Template)]
#[template(path = "consent.html")]
struct ConsentPage<'a> {
    layout: Layout,
    grant: &'a GrantView,
    client: String,
    client_uri: Option<String>,
    lineage: Vec<(String, String)>,
    actions: &'a Actions,
    given_up: &'a [String],
    cautions: &'a [String],
    /// The possible answers, if it is an ask.
    answers: Option<AskChoices>,
    lifetime: Lifetime,
    now: Timestamp,
    fields: &'a Fields,
    /// What the owner must repeat to approve.
    challenge: Option<&'a str>,
    /// Where the browser goes after the decision (RFC 9635 §2.5.2).
    callback: Option<String>,
    came_by_link: bool,
    /// Whether only the client's own link leads to an approval, and the owner came another way.
    lacks_link: bool,
    disclosure: &'a Disclosure,
}

impl ConsentPage<'_> {
    /// Returns each shorter lifetime on offer, in seconds and in words.
    fn shorter_lifetimes(&self) -> Vec<(String, String)> {
        let shorter = LIFETIMES.into_iter().rev().filter(|lifetime| self.now + *lifetime < self.lifetime.ends_at);
        shorter.map(|lifetime| (lifetime.whole_seconds().to_string(), text::span(lifetime))).collect()
    }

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

impl ConsentForm {
    async fn new(request: &PageRequest, details: GrantDetails) -> Result<Self, Response> {
        let labels = request.service.operation_labels(request.owner()?).await.or_failure(request)?;
        let (mut actions, approved) = (Actions::new(&details.effective, &labels), &details.view.approved_access);
        let given_up = approved.as_ref().map(|approved| actions.compare(approved, &details.already_held, &labels));
        let cautions = text::cautions(&details, &labels);
        Ok(Self { details, actions, given_up: given_up.unwrap_or_default(), cautions })
    }

    fn page(&self, request: &PageRequest, came_by_link: bool, fields: &Fields, error: Option<&Error>) -> Response {
        let GrantDetails { chain, view, disclosure, .. } = &self.details;
        let pending = chain.grant().undecided();
        request.form(&request.route, error, |layout| ConsentPage {
            layout,
            grant: view,
            client: client_name(view.client.name.as_deref()),
            client_uri: chain.grant().display.uri.as_deref().map(|uri| text::shortened(uri, MAX_URI_CHARS)),
            lineage: widgets::lineage(chain),
            actions: &self.actions,
            given_up: &self.given_up,
            cautions: &self.cautions,
            answers: (view.kind == GrantKind::Ask).then(|| AskChoices::new(&self.details, &self.actions, fields)),
            lifetime: Lifetime::of(&self.details, request.service.settings.grant_lifetime),
            now: chain.now,
            fields,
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
        })
    }

    /// Reads an approval into `decision`. An untouched form approves exactly what was requested and shown.
    fn read_approval(&mut self, fields: &Fields, decision: &mut Decision) -> Result<(), Error> {
        let view = &self.details.view;
        decision.challenge_response = fields.choice("challenge_response")?;
        if view.kind == GrantKind::Ask {
            return ask::read_answer(&self.details, fields, decision);
        }
        decision.access = self.actions.tightened(&view.access, fields)?;
        decision.lifetime_seconds = fields.number("lifetime")?;
        // Stored even if it is the rule's, so that a later edit of the rule does not change what was approved.
        decision.delegation = fields.choice("delegation")?.map(|mode| DelegationPolicy { mode, ..view.delegation });
        Ok(())
    }
}

/// Shows the request behind a link. A dead link gets an error page, and never a redirect (RFC 9635 §4.1.1).
async fn follow_link(request: PageRequest, Path((id, link)): Path<(String, String)>) -> Page {
    request.service.check_link(&id, &link).await.or_failure(&request)?;
    let details = request.service.follow_link(request.owner()?, &id, &link).await.or_failure(&request)?;
    Ok(ConsentForm::new(&request, details).await?.page(&request, true, &Fields::default(), None))
}

async fn show_grant(request: PageRequest, Path(id): Path<String>, Query(paging): Query<Paging>) -> Page {
    let details = request.service.grant_details(request.owner()?, &id).await.or_failure(&request)?;
    if details.view.state != GrantState::Pending {
        return task::page(&request, &details, paging).await;
    }
    Ok(ConsentForm::new(&request, details).await?.page(&request, false, &Fields::default(), None))
}

#[derive(Template)]
#[template(path = "approved.html")]
struct ApprovedPage<'a> {
    layout: Layout,
    root: &'a str,
}

async fn decide(Submitted { request, fields, .. }: Submitted<Fields>, id: &str, link: Option<String>) -> Page {
    let (owner, fail) = (request.owner()?, |error| request.failure(&error));
    let answer = fields.choice("decision").or_failure(&request)?.zip(fields.number("revision").or_failure(&request)?);
    let (verdict, revision) = answer.ok_or_else(|| fail(Error::invalid("press Approve or Deny")))?;
    let mut decision = Decision::new(verdict, revision);
    let details = request.service.grant_details(owner, id).await.or_failure(&request)?;
    let (root, came_by_link) = (details.view.root.clone(), link.is_some());
    // The fields are positions in the revision that was shown. The decision is refused on any other.
    let is_shown = details.view.state == GrantState::Pending && details.view.revision == revision;
    if !is_shown && details.view.revision < revision {
        return Err(fail(Error::conflict("the request has no such revision")));
    }
    let mut form = ConsentForm::new(&request, details).await?;
    if is_shown && verdict == Verdict::Approve {
        let read = form.read_approval(&fields, &mut decision);
        read.map_err(|error| form.page(&request, came_by_link, &fields, Some(&error)))?;
    }
    match request.service.decide(owner, id, decision, link).await {
        Ok(Some(callback)) => Ok(see_other(callback.as_str())),
        Ok(None) if verdict == Verdict::Approve => Ok(request.page(|layout| ApprovedPage { layout, root: &root })),
        Ok(None) => Ok(request.notice("Denied", "The agent is told that you said no. You can return to it now.")),
        Err(error) if is_shown && matches!(error.cause, Cause::Invalid | Cause::ChallengeRequired) => {
            Err(form.page(&request, came_by_link, &fields, Some(&error)))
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
    layout: Layout,
}

#[derive(Deserialize)]
struct CodeForm {
    code: String,
}

fn code_page(request: &PageRequest, error: Option<&Error>) -> Response {
    request.form("/code", error, |layout| CodePage { layout })
}

async fn show_code(request: PageRequest) -> Page {
    request.owner()?;
    Ok(code_page(&request, None))
}

async fn enter_code(Submitted { request, fields, .. }: Submitted<CodeForm>) -> Page {
    let link = request.service.enter_code(request.owner()?, fields.code).await;
    link.map(|link| see_other(&link)).map_err(|error| code_page(&request, Some(&error)))
}
