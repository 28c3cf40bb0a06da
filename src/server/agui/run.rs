//! One run: apply its answers, read how things now stand, show that, and ask what is left to ask.

use std::time::Duration;

use serde_json::json;

use super::a2ui;
use super::protocols::{self, challenge, consent, posture, rating, receipts, unknown_outcomes};
use super::snapshot::{ThreadSnapshot, brief};
use super::wire::{self, Event, Input, compact};
use crate::domain::{Error, GrantId, Question};
use crate::protocol::{GrantQuery, GrantState};
use crate::service::interrupts::commands::NoEffect;
use crate::service::{ActingOwner, Service};

const INBOX_GRANTS: usize = 50;

/// Returns a run's events after `RUN_STARTED`.
pub async fn run(service: &Service, acting: &ActingOwner, input: &Input) -> Result<Vec<Event>, Error> {
    let (options, rating) = (input.options()?, input.forwarded(rating::URI)?.map(rating::read_unprompted).transpose()?);
    let ids: Vec<_> = input.resume().iter().map(|entry| entry.interrupt_id.as_str()).collect();
    let entries = input.resume().iter().zip(service.interrupts(acting, &input.thread_id, &ids).await?);
    let answers = entries.map(|(entry, interrupt)| protocols::read_entry(entry, interrupt.as_deref()));
    let answers = answers.collect::<Result<Vec<_>, _>>()?;
    let id = &match GrantId::parse(&input.thread_id) {
        Some(id) => id,
        None if rating.is_some() => return Err(Error::invalid("a rating needs a grant's id as `threadId`")),
        None => return inbox(service, acting, input).await,
    };

    let only_looks = answers.is_empty() && rating.is_none();
    let (answered, mut events) = service.answer_interrupts(acting, id, answers, rating, protocols::render).await?;
    if let Some(after) = options.after.filter(|_| only_looks) {
        service.await_log(acting, id, after, Duration::from_secs(options.wait_seconds)).await?;
    }
    let snapshot = &ThreadSnapshot::read(service, acting, id, options.after).await?;
    let applicable = Question::applicable(&snapshot.details.chain, consent::shown_request(snapshot), &snapshot.unknown);
    let (open, thread) = service.open_interrupts(acting, id, applicable, answered).await?;

    // A snapshot replaces the whole state, so all protocols share one. It comes before every interrupt (B-5).
    events.push(wire::state(compact(json!({
        "agnap": snapshot.state(),
        consent::URI: snapshot.policy.as_ref().map(consent::state),
        challenge::URI: challenge::state(&service.settings.public_url),
        rating::URI: rating::state(thread.rating.as_ref()),
        unknown_outcomes::URI: unknown_outcomes::state(&snapshot.unknown),
        posture::URI: posture::state(id.root(), &snapshot.stats.abuse_signals),
    }))));
    events.extend(snapshot.log.iter().filter_map(|entry| consent::adherence_event(snapshot, &thread, entry)));
    events.extend(receipts::activities(service, acting, &snapshot.details.view).await?);
    if options.a2ui {
        let consent = open.iter().find(|interrupt| matches!(interrupt.question, Question::Consent(_)));
        events.push(a2ui::card(snapshot, consent.map(|one| one.id.as_str()), options.a2ui_catalog_id.as_deref()));
    }
    // A client that follows the log would collect one of these with each run.
    if options.after.is_none() || !only_looks {
        events.extend(wire::text(&snapshot.status()));
    }
    let (calls, interrupts): (Vec<_>, _) = open.iter().map(|one| protocols::announce(one, snapshot)).unzip();
    events.extend(calls.into_iter().flatten().chain([wire::run_finished(input, interrupts)]));
    Ok(events)
}

/// Runs a thread that is no grant's, and so has no interrupts. It lists the grants, so that a front end finds theirs.
async fn inbox(service: &Service, acting: &ActingOwner, input: &Input) -> Result<Vec<Event>, Error> {
    service.consume_signature(acting).await?;
    let list = async |state| {
        let query = GrantQuery { state, limit: Some(INBOX_GRANTS), ..GrantQuery::default() };
        service.grants(acting, &query).await.map(|list| list.grants.iter().map(brief).collect::<Vec<_>>())
    };
    let (pending, recent) = (list(Some(GrantState::Pending)).await?, list(None).await?);
    let status = format!("Requests that wait for you: {}. Run one with its id as the thread's.", pending.len());
    let notices = input.resume().iter().map(|entry| protocols::notice(&entry.interrupt_id, NoEffect::UnknownInterrupt));
    let state = wire::state(json!({
        "agnap": {"owner": acting.name(), "pending": pending, "recent": recent},
        challenge::URI: challenge::state(&service.settings.public_url),
        rating::URI: rating::state(None),
    }));
    Ok(notices.chain([state]).chain(wire::text(&status)).chain([wire::run_finished(input, Vec::new())]).collect())
}
