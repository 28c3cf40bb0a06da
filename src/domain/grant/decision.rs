//! An owner's decision on a request, and an owner's revocation.

use url::Url;

use super::chain::GrantChain;
use super::lifecycle;
use super::model::{
    AwaitingInteractRef, Consent, Origin, Pending, RecordedEnd, RequestOutcome, RequestedTokens, UndeliveredOutcome,
};
use crate::authority::Right;
use crate::domain::Txn;
use crate::domain::allowance::{Plan, why_wider};
use crate::domain::audit::{self, AuditPreview, detail};
use crate::domain::directory::OwnerRef;
use crate::domain::error::{Cause, Error};
use crate::domain::ids::GrantId;
use crate::domain::interaction::{confirmation, identity, push};
use crate::domain::interaction::{dead_link, is_live_link};
use crate::proof::digest;
use crate::protocol::audit::{Detail, Event};
use crate::protocol::{Decision, GrantKind, GrantState, Verdict};

fn conflict(description: impl std::fmt::Display) -> Error {
    Error::new(Cause::Conflict, description)
}

/// Another owner's grant is as good as missing.
pub fn load_own(txn: &mut Txn, owner: &OwnerRef, id: &GrantId) -> Result<GrantChain, Error> {
    let own = |chain: &GrantChain| chain.grant().owner.as_ref() == Some(owner) && chain.owner.is_some();
    GrantChain::load(txn, id).filter(own).ok_or_else(no_such_grant)
}

pub fn no_such_grant() -> Error {
    Error::new(Cause::NotFound, "you have no such grant")
}

/// Records a decision, once. `link` is that of the interaction, if the owner came through it. Gives the URI that the
/// owner's browser must go to next, if the client asked for one.
pub fn decide(
    txn: &mut Txn,
    owner: &OwnerRef,
    id: &GrantId,
    decision: &Decision,
    link: Option<&str>,
) -> Result<Option<Url>, Error> {
    let mut chain = load_own(txn, owner, id)?;
    if link.is_some_and(|link| !is_live_link(&chain, link)) {
        return Err(dead_link());
    }
    let (grant, state) = (chain.grant(), chain.state());
    let pending = (grant.undecided().filter(|_| state == GrantState::Pending))
        .ok_or_else(|| conflict(format!("the grant is {state}, and nothing waits for a decision")))?;
    if decision.revision != grant.revision {
        return Err(conflict(format!("the request has changed to revision {}: look at it again", grant.revision)));
    }
    let (callback, expires_at) = (pending.finish().cloned(), pending.expires_at);
    if pending.is_subject_only() && link.is_none() && decision.decision == Verdict::Approve {
        return Err(conflict("the client asks only who you are, so this is approved only through its link or code"));
    }
    if pending.callback().is_some() && link.is_none() {
        return Err(conflict(
            "the client waits for a browser to come back, so this is decided only through the client's link",
        ));
    }

    let wrong_user = identity::expects_another(txn, &chain);
    let consent = match decision.decision {
        Verdict::Approve if !wrong_user => Some(consent(&chain, pending, decision)?),
        _ => None,
    };
    if let Some(consent) = &consent {
        let shown = (grant.kind() != GrantKind::Ask).then_some(&pending.wanted);
        confirmation::require(txn, owner, &consent.wanted, shown, decision.challenge_response.as_deref())?;
    }
    let entry = consent.as_ref().map_or(detail(if wrong_user { "unknown_user" } else { "denied" }), |consent| {
        AuditPreview::of_access(consent.wanted.items()).detail("approved")
    });
    audit::record(txn, id, Event::Decision, &owner.actor(), Detail { revision: Some(grant.revision), ..entry });

    identity::note_decision(chain.grant_mut(), link.is_some(), wrong_user);
    let Some(callback) = callback else {
        take_effect(txn, &mut chain, consent.as_ref()).map_err(|error| conflict(error.description))?;
        chain.save(txn);
        return Ok(None);
    };
    // A denial finishes the interaction too (RFC 9635 §4.2).
    let interact_ref = txn.seed.text("interact_ref");
    if let Some(pending) = &mut chain.grant_mut().pending {
        pending.unredeemed =
            Some(AwaitingInteractRef { interact_ref_digest: digest(interact_ref.as_bytes()), consent });
    }
    chain.save(txn);
    if callback.request.is_push() {
        push::enqueue(txn, id, &callback, interact_ref, expires_at);
        return Ok(None);
    }
    Ok(callback.uri(&interact_ref, &txn.settings.grant_endpoint()))
}

fn consent(chain: &GrantChain, pending: &Pending, decision: &Decision) -> Result<Consent, Error> {
    let kind = chain.grant().kind();
    if decision.delegation.is_some() && kind != GrantKind::Root {
        return Err(Error::invalid("`delegation` is set on the root, for its whole tree"));
    }
    let wanted = match &decision.access {
        None => Some(pending.wanted.clone()),
        Some(given) if given.is_empty() && pending.is_subject_only() => Some(pending.wanted.clone()),
        Some(given) if kind == GrantKind::Ask => answer_to_ask(&pending.wanted, given)?,
        Some(given) => narrowed(&pending.wanted, given)?,
    };
    let wanted = wanted.ok_or_else(|| Error::invalid("`access` leaves nothing to approve"))?;
    let epoch = chain.epoch();
    if let Some(name) = wanted.items().find_map(|right| chain.unserved(epoch, right)) {
        return Err(Error::invalid(format!("no resource server of yours serves `{name}`, so it cannot be approved")));
    }
    let until = decision.lifetime_seconds.map(|seconds| chain.now + time::Duration::seconds(seconds.get().into()));
    let requested: Vec<_> = pending.wanted.items().collect();
    let written = wanted.items().filter(|right| kind == GrantKind::Ask && !requested.contains(right));
    let shown = pending.new_items.iter().filter_map(|position| requested.get(*position).copied());
    let new_items = shown.chain(written).cloned().collect();
    Ok(Consent { wanted, new_items, delegation: decision.delegation, epoch, until })
}

/// Each item that the owner gives goes to the tokens that asked for it, with the limits that they asked for.
fn narrowed(requested: &RequestedTokens, given: &[Right]) -> Result<Option<RequestedTokens>, Error> {
    let within = |right: &Right, items: &[Right]| {
        let exact = items.iter().find(|item| *item == right);
        let item = exact.or_else(|| items.iter().find(|item| item.permits(right) && item.contains(right).is_ok()))?;
        Some(right.under(item.validity(), item.ceilings()))
    };
    let fits = |right: &Right| requested.as_slice().iter().any(|token| within(right, &token.items).is_some());
    if let Some((position, right)) = given.iter().enumerate().find(|(_, right)| !fits(right)) {
        let why = why_wider(right, requested.items());
        return Err(Error::invalid(format!("access[{position}] is wider than the request: {why}")));
    }
    Ok(requested.with_items(|items| given.iter().filter_map(|right| within(right, items)).collect()))
}

/// Only on an ask may the owner give more than was requested, and only of what was named.
fn answer_to_ask(requested: &RequestedTokens, given: &[Right]) -> Result<Option<RequestedTokens>, Error> {
    let asked_for = |right: &Right, items: &[Right]| match right.is_operation() {
        true => right.operations().all(|operation| items.iter().any(|item| item.names_operation(operation))),
        false => items.iter().any(|item| item.name() == right.name()),
    };
    let asked = |right: &Right| requested.as_slice().iter().any(|token| asked_for(right, &token.items));
    if let Some(position) = given.iter().position(|right| !asked(right)) {
        return Err(Error::invalid(format!("access[{position}] names an operation that was not asked for")));
    }
    Ok(requested.with_items(|items| given.iter().filter(|right| asked_for(right, items)).cloned().collect()))
}

/// Applies a decision to the grant. Denying a modification leaves what was approved before.
pub fn take_effect(txn: &mut Txn, chain: &mut GrantChain, consent: Option<&Consent>) -> Result<(), Error> {
    let was_approved = chain.grant().approval.is_some();
    if let Some(consent) = consent {
        Plan::consented(chain, consent)?.apply(chain, txn.settings, consent.epoch)?;
        consent.until.into_iter().for_each(|until| chain.end_by(until));
        identity::release(txn, chain)?;
    }
    let grant = chain.grant_mut();
    grant.notice = Some(UndeliveredOutcome {
        news: if consent.is_some() { RequestOutcome::Approved } else { RequestOutcome::Denied },
        told: false,
    });
    match consent {
        None if !was_approved => grant.end = Some(RecordedEnd { state: GrantState::Denied, at: txn.now }),
        None => grant.pending = None,
        Some(consent) => {
            grant.pending = None;
            grant.unreviewed_changes += u32::from(was_approved);
            if let Origin::Root { delegation, .. } = &mut grant.origin {
                *delegation = consent.delegation.or(*delegation);
            }
        }
    }
    Ok(())
}

/// Ends a grant and all below it. Revoking what has already ended succeeds.
pub fn revoke(txn: &mut Txn, owner: &OwnerRef, id: &GrantId) -> Result<(), Error> {
    let mut chain = load_own(txn, owner, id)?;
    if chain.grant().end.is_none() {
        lifecycle::end(txn, &mut chain, GrantState::Revoked, &owner.actor(), None);
    }
    Ok(())
}
