//! The pages of an owner's standing rules.

use askama::Template;
use axum::extract::{Path, Query};
use axum::response::Response;
use axum::routing::{get, post};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::access::{Actions, Change};
use super::fields::pasted_json;
use super::widgets::{self, Bar, DELEGATION_MODES};
use super::{Fields, Layout, OrFailure, Page, PageRequest, Routes, Submitted};
use crate::authority::{self, Right, parse_access};
use crate::domain::Error;
use crate::proof::{PublicKey, digest};
use crate::protocol::{DelegationPolicy, MAX_DELEGATION_DEPTH, NewRule, RuleChange, RuleView};
use crate::server::text;
use crate::service::rules::always::rule_like;

const BARS_IN_LIST: usize = 3;
/// Each choice of `otherwise`, with its value in a form, its name, and what it means.
const OTHERWISE: [(&str, &str, &str); 3] = [
    ("ask", "Ask me", "The request waits in your inbox."),
    ("narrow", "Give what fits", "It gets the part that this rule allows."),
    ("deny", "Refuse", "It gets nothing, and you are not asked."),
];

pub fn routes() -> Routes {
    let switch = |suspended| {
        post(async move |Path(name): Path<String>, form: Submitted<IgnoredAny>| {
            suspend(form.request, name, suspended).await
        })
    };
    Routes::new()
        .route("/owner/rules", get(list))
        .route("/owner/new-rule", get(show_new).post(create))
        .route("/owner/rules/{name}", get(show).post(edit))
        .route("/owner/rules/{name}/suspend", switch(true))
        .route("/owner/rules/{name}/resume", switch(false))
        .route("/owner/rules/{name}/remove", post(remove))
}

#[derive(Template)]
#[template(path = "rules.html")]
struct ListPage {
    layout: Layout,
    /// Each rule with the summary of its access, and its fullest ceilings.
    rules: Vec<(RuleView, String, Vec<Bar>)>,
}

async fn list(request: PageRequest) -> Page {
    let (service, owner) = (&request.service, request.owner()?);
    let (list, labels) =
        tokio::try_join!(service.rules(owner), service.operation_labels(owner)).or_failure(&request)?;
    let describe = |rule: RuleView| {
        let summary = text::summary(&rule.access, &labels);
        let bars = widgets::fullest(widgets::bars(&rule.usage, &rule.access, &labels), BARS_IN_LIST);
        (rule, summary, bars)
    };
    let rules = list.rules.into_iter().map(describe).collect();
    Ok(request.page(|layout| ListPage { layout, rules }))
}

fn word(choice: impl serde::Serialize) -> String {
    json!(choice).as_str().unwrap_or_default().to_owned()
}

/// Returns JSON in which no character can hide: any that `visible` would spell out is escaped.
fn editable_json(value: &Value) -> String {
    let escape = |letter: char| match letter == '\n'
        || authority::visible(letter.encode_utf8(&mut [0; 4])).len() == letter.len_utf8()
    {
        true => letter.to_string(),
        false => letter.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect(),
    };
    format!("{value:#}").chars().map(escape).collect()
}

fn read_json(fields: &Fields, name: &str) -> Result<Value, Error> {
    pasted_json(fields.text(name)).map_err(|error| Error::invalid(format!("the {name} is not valid JSON: {error}")))
}

fn read_access(fields: &Fields) -> Result<Vec<Right>, Error> {
    parse_access(&read_json(fields, "access")?).map_err(Error::invalid)
}

fn read_delegation(fields: &Fields, current: DelegationPolicy) -> Result<DelegationPolicy, Error> {
    let max_depth = fields.number("max_depth")?.unwrap_or(current.max_depth);
    if max_depth > MAX_DELEGATION_DEPTH {
        return Err(Error::invalid(format!("sub-agents may be {MAX_DELEGATION_DEPTH} levels deep at most")));
    }
    Ok(DelegationPolicy { mode: fields.choice("delegation")?.unwrap_or(current.mode), max_depth })
}

fn with_delegation(fields: Fields, policy: DelegationPolicy) -> Fields {
    fields.with("delegation", word(policy.mode)).with("max_depth", policy.max_depth)
}

#[derive(Template)]
#[template(path = "new_rule.html")]
struct NewRulePage {
    layout: Layout,
    fields: Fields,
    /// The access in words, if the rule is made from a task.
    actions: Option<Actions>,
    /// Whether the task is attested, so that the rule names its attestor.
    is_for_runtime: bool,
}

/// Returns the form, the draft and the actions of a rule like this task.
async fn like_task(request: &PageRequest, id: &str) -> Result<(Fields, NewRule, Actions), Response> {
    let (service, owner) = (&request.service, request.owner()?);
    let details = service.grant_details(owner, id).await.or_failure(request)?;
    let rule = rule_like(&details.chain, &details.view).or_failure(request)?;
    let actions = Actions::new(&rule.access, &service.operation_labels(owner).await.or_failure(request)?);
    let fields =
        Fields::default().with("name", &rule.name).with("task", id).with("revision", access_digest(&rule.access));
    Ok((with_delegation(fields, rule.delegation), rule, actions))
}

fn access_digest(access: &[Right]) -> String {
    digest(json!(access).to_string().as_bytes())
}

async fn show_new(request: PageRequest, Query(query): Query<Fields>) -> Page {
    request.owner()?;
    let (fields, actions, is_for_runtime) = match query.text("task") {
        "" => (with_delegation(Fields::default(), DelegationPolicy::default()), None, false),
        id => like_task(&request, id).await.map(|(fields, rule, actions)| (fields, Some(actions), rule.attestor))?,
    };
    let fields = fields.with("otherwise", "ask");
    Ok(request.page(|layout| NewRulePage { layout, fields, actions, is_for_runtime }))
}

fn read_new(fields: &Fields, task: Option<&mut (Fields, NewRule, Actions)>) -> Result<NewRule, Error> {
    let (key, attestor, access) = match task {
        Some((shown, ..)) if shown.text("revision") != fields.text("revision") => {
            return Err(Error::invalid("the task's access has changed: go back to it, and start again"));
        }
        Some((_, rule, actions)) => {
            let access = actions.tightened(&rule.access, fields)?.unwrap_or_else(|| rule.access.clone());
            (rule.key.clone(), rule.attestor, access)
        }
        None => {
            let key = PublicKey::from_jwk(&read_json(fields, "key")?).map_err(Error::invalid)?;
            (key, fields.text("role") == "attestor", read_access(fields)?)
        }
    };
    Ok(NewRule {
        name: fields.text("name").to_owned(),
        key,
        attestor,
        access,
        otherwise: fields.choice("otherwise")?.unwrap_or_default(),
        delegation: read_delegation(fields, DelegationPolicy::default())?,
        requests_per_minute: fields.number("requests_per_minute")?.unwrap_or(0),
    })
}

async fn create(Submitted { request, fields, .. }: Submitted<Fields>) -> Page {
    let owner = request.owner()?;
    let mut task = match fields.text("task") {
        "" => None,
        id => Some(like_task(&request, id).await?),
    };
    let created = async { request.service.create_rule(owner, read_new(&fields, task.as_mut())?).await }.await;
    created.map(|rule| request.redirect(&format!("/owner/rules/{}", rule.name))).map_err(|error| {
        let is_for_runtime = task.as_ref().is_some_and(|(_, rule, _)| rule.attestor);
        let actions = task.map(|(_, _, actions)| actions);
        request.form(&request.route, Some(&error), |layout| NewRulePage { layout, fields, actions, is_for_runtime })
    })
}

#[derive(Template)]
#[template(path = "rule.html")]
struct RulePage {
    layout: Layout,
    rule: RuleView,
    bars: Vec<Bar>,
    actions: Actions,
    fields: Fields,
    /// The access as JSON, or what the owner made of that.
    written: String,
    is_saved: bool,
}

impl RulePage {
    async fn new(request: &PageRequest, name: &str) -> Result<Self, Response> {
        let (service, owner) = (&request.service, request.owner()?);
        let (rule, labels) =
            tokio::try_join!(service.rule(owner, name), service.operation_labels(owner)).or_failure(request)?;
        let rate = Some(rule.requests_per_minute).filter(|rate| *rate > 0).map(|rate| rate.to_string());
        let fields = with_delegation(Fields::default(), rule.delegation)
            .with("otherwise", word(rule.otherwise))
            .with("requests_per_minute", rate.unwrap_or_default());
        Ok(Self {
            layout: request.layout(),
            bars: widgets::bars(&rule.usage, &rule.access, &labels),
            actions: Actions::new(&rule.access, &labels),
            fields,
            written: editable_json(&json!(rule.access)),
            is_saved: false,
            rule,
        })
    }

    fn read_change(&mut self, fields: &Fields) -> Result<RuleChange, Error> {
        let revision = Some(fields.text("revision").to_owned());
        if fields.text("part") == "access" {
            return Ok(RuleChange { revision, access: Some(read_access(fields)?), ..RuleChange::default() });
        }
        Ok(RuleChange {
            revision,
            access: self.actions.tightened(&self.rule.access, fields)?,
            otherwise: fields.choice("otherwise")?,
            delegation: Some(read_delegation(fields, self.rule.delegation)?),
            requests_per_minute: Some(fields.number("requests_per_minute")?.unwrap_or(0)),
            suspended: None,
        })
    }
}

async fn show(request: PageRequest, Path(name): Path<String>, Query(query): Query<Fields>) -> Page {
    let page = RulePage::new(&request, &name).await?;
    Ok(request.page(|layout| RulePage { layout, is_saved: query.text("saved") == "true", ..page }))
}

async fn edit(Path(name): Path<String>, Submitted { request, fields, .. }: Submitted<Fields>) -> Page {
    let (owner, mut page) = (request.owner()?, RulePage::new(&request, &name).await?);
    let changed = async { request.service.change_rule(owner, &name, page.read_change(&fields)?).await }.await;
    changed.map(|_| request.redirect(&format!("/owner/rules/{name}?saved=true"))).map_err(|error| {
        match fields.text("part") {
            "access" => page.written = fields.text("access").to_owned(),
            // The fields are positions in the revision that was shown.
            _ if fields.text("revision") == page.rule.revision => page.fields = fields,
            _ => {}
        }
        request.form(&request.route, Some(&error), |layout| RulePage { layout, ..page })
    })
}

async fn suspend(request: PageRequest, name: String, suspended: bool) -> Page {
    let changed = request.service.change_rule(request.owner()?, &name, RuleChange::suspended(suspended)).await;
    changed.or_failure(&request)?;
    Ok(request.redirect("/owner/rules"))
}

async fn remove(Path(name): Path<String>, Submitted { request, .. }: Submitted<IgnoredAny>) -> Page {
    request.service.remove_rule(request.owner()?, &name).await.or_failure(&request)?;
    Ok(request.redirect("/owner/rules"))
}
