//! One run: apply its answers, read how things now stand, show that, and ask what is left to ask.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::engine::{self, Answer, Subject, Turn};
use super::protocols::{challenge, consent, posture, rating, receipts, unknown_outcomes};
use super::snapshot::{Situation, brief};
use super::wire::{self, Event, Input, Options, compact};
use super::{a2ui, adherence};
use crate::domain::error::Error;
use crate::domain::ids::GrantId;
use crate::protocol::{GrantQuery, GrantState};
use crate::service::Service;
use crate::service::owner::ActingOwner;

const INBOX_GRANTS: usize = 50;

pub async fn run(service: &Service, acting: &ActingOwner, input: &Input) -> Result<Vec<Event>, Error> {
    let answers = input.resume().iter().map(Answer::try_from).collect::<Result<Vec<_>, _>>()?;
    let (options, rating) = (input.options()?, input.forwarded(rating::URI)?);
    let (mut events, interrupts) = match GrantId::parse(&input.thread_id) {
        Some(id) => of_grant(service, acting, id, (answers, rating), &options).await?,
        None if rating.is_some() => {
            return Err(Error::invalid("a rating needs a grant's id as `threadId`"));
        }
        None => (inbox(service, acting, input.thread_id.clone(), answers).await?, Vec::new()),
    };
    events.push(wire::run_finished(input, interrupts));
    Ok(events)
}

async fn of_grant(
    service: &Service,
    acting: &ActingOwner,
    id: GrantId,
    (answers, rating): (Vec<Answer>, Option<Value>),
    options: &Options,
) -> Result<(Vec<Event>, Vec<Value>), Error> {
    let (grant, only_looks) = (id.clone(), answers.is_empty() && rating.is_none());
    let (answered, mut events) = service
        .with_owner_txn(acting, (!only_looks).then_some(&id), move |desk| {
            let mut turn = Turn::begin(desk, &grant)?;
            let answered = answers.iter().filter_map(|answer| turn.answer(answer).transpose());
            let answered = answered.collect::<Result<Vec<_>, _>>()?;
            rating.iter().try_for_each(|rating| rating::volunteer(&mut turn, rating))?;
            Ok((answered, turn.end()?.1))
        })
        .await?;
    if let Some(after) = options.after.filter(|_| only_looks) {
        service.await_log(acting, &id, after, Duration::from_secs(options.wait_seconds)).await?;
    }

    let situation = Arc::new(Situation::read(service, acting, &id, options).await?);
    let seen = situation.clone();
    let (open, thread) = service
        .with_owner_txn_unsigned(acting, move |desk| {
            let mut turn = Turn::begin(desk, &id)?;
            Ok((turn.outstanding(&seen, &answered), turn.end()?.0))
        })
        .await?;

    // A snapshot replaces the whole state, so all protocols share one. It comes before every interrupt (B-5).
    events.push(wire::state(compact(json!({
        "agnap": situation.state(),
        consent::URI: consent::state(&situation),
        challenge::URI: challenge::state(&service.settings.public_url),
        rating::URI: rating::state(Some(&thread)),
        unknown_outcomes::URI: unknown_outcomes::state(&situation),
        posture::URI: posture::state(&situation),
    }))));
    events.extend(adherence::events(&situation, &thread));
    events.extend(receipts::evidence(service, acting, &situation).await?);
    if options.a2ui {
        let consent = open.iter().find(|interrupt| matches!(interrupt.subject, Subject::Consent(_)));
        events.push(a2ui::card(&situation, consent.map(|one| one.id.as_str()), options.a2ui_catalog_id.as_deref()));
    }
    // A client that follows the log would collect one of these with each run.
    if options.after.is_none() || !only_looks {
        events.extend(wire::text(&situation.status()));
    }
    let (preludes, interrupts): (Vec<_>, _) = open.iter().map(|interrupt| interrupt.announce(&situation)).unzip();
    events.extend(preludes.into_iter().flatten());
    Ok((events, interrupts))
}

/// Any thread that is not a grant's lists the grants, so that a front end can find their threads.
async fn inbox(
    service: &Service,
    acting: &ActingOwner,
    thread: String,
    answers: Vec<Answer>,
) -> Result<Vec<Event>, Error> {
    let mut events =
        service.with_owner_txn(acting, None, move |desk| engine::turn_away(desk, &thread, &answers)).await?;
    let list = async |state| {
        let query = GrantQuery { state, limit: Some(INBOX_GRANTS), ..GrantQuery::default() };
        service.grants(acting, &query).await.map(|list| list.grants.iter().map(brief).collect::<Vec<_>>())
    };
    let (pending, recent) = (list(Some(GrantState::Pending)).await?, list(None).await?);
    let status = format!("Requests that wait for you: {}. Run one with its id as the thread's.", pending.len());
    events.push(wire::state(json!({
        "agnap": {"owner": acting.name(), "pending": pending, "recent": recent},
        challenge::URI: challenge::state(&service.settings.public_url),
        rating::URI: rating::state(None),
    })));
    events.extend(wire::text(&status));
    Ok(events)
}
