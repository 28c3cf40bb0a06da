//! An owner's decision on a request, and an owner's revocation.

use url::Url;

use super::ending;
use super::state::{AwaitingInteractRef, Consent, PendingRequest, not_undecided};
use crate::authority::Right;
use crate::domain::allowance::{first_containing, why_wider};
use crate::domain::audit::{self, Detail, Event, detail};
use crate::domain::interaction::{confirmation, dead_link, identity, is_live_link, push};
use crate::domain::{AuditPreview, Cause, Error, GrantChain, GrantId, Origin, OwnerRef, Plan, RequestedTokens, Txn};
use crate::proof::digest;
use crate::protocol::{Decision, GrantKind, GrantState, Verdict};

/// Loads one of this owner's grants. Another owner's is as good as missing.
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
    let pending = (grant.undecided().filter(|_| state == GrantState::Pending)).ok_or_else(|| not_undecided(state))?;
    if decision.revision != grant.revision {
        return Err(Error::conflict(format!(
            "the request has changed to revision {}: look at it again",
            grant.revision
        )));
    }
    let (callback, expires_at) = (pending.finish().cloned(), pending.expires_at);
    if pending.is_subject_only() && link.is_none() && decision.decision == Verdict::Approve {
        return Err(Error::conflict(
            "the client asks only who you are, so this is approved only through its link or code",
        ));
    }
    if pending.callback().is_some() && link.is_none() {
        return Err(Error::conflict(
            "the client waits for a browser to come back, so this is decided only through the client's link",
        ));
    }

    let wrong_user = identity::expects_another(txn, &chain);
    let consent = match decision.decision {
        Verdict::Approve if !wrong_user => Some(consent(&chain, pending, decision)?),
        _ => None,
    };
    if let Some(consent) = &consent {
        let shown = (grant.kind() != GrantKind::Ask).then_some(&pending.tokens);
        confirmation::require(txn, owner, &consent.tokens, shown, decision.challenge_response.as_deref())?;
    }
    let entry = consent.as_ref().map_or(detail(if wrong_user { "unknown_user" } else { "denied" }), |consent| {
        AuditPreview::of_access(consent.tokens.items()).detail("approved")
    });
    audit::record(txn, id, Event::Decision, &owner.actor(), Detail { revision: Some(grant.revision), ..entry });

    identity::note_decision(chain.grant_mut(), link.is_some(), wrong_user);
    let Some(callback) = callback else {
        take_effect(txn, &mut chain, consent.as_ref()).map_err(|error| Error::conflict(error.description))?;
        chain.save(txn);
        return Ok(None);
    };
    // A denial finishes the interaction too (RFC 9635 §4.2).
    let interact_ref = txn.seed.text("interact_ref");
    let decided = AwaitingInteractRef { interact_ref_digest: digest(interact_ref.as_bytes()), consent };
    chain.grant_mut().state.await_interact_ref(decided)?;
    chain.save(txn);
    if callback.request.is_push() {
        push::enqueue(txn, id, &callback, interact_ref, expires_at);
        return Ok(None);
    }
    Ok(callback.uri(&interact_ref, &txn.settings.grant_endpoint()))
}

/// Checks an approval against the request, and returns what it gives.
fn consent(chain: &GrantChain, pending: &PendingRequest, decision: &Decision) -> Result<Consent, Error> {
    let kind = chain.grant().kind();
    if decision.delegation.is_some() && kind != GrantKind::Root {
        return Err(Error::invalid("`delegation` is set on the root, for its whole task"));
    }
    let tokens = match &decision.access {
        None => Some(pending.tokens.clone()),
        Some(given) if given.is_empty() && pending.is_subject_only() => Some(pending.tokens.clone()),
        Some(given) if kind == GrantKind::Ask => answer_to_ask(&pending.tokens, given)?,
        Some(given) => narrowed(&pending.tokens, given)?,
    };
    let tokens = tokens.ok_or_else(|| Error::invalid("`access` leaves nothing to approve"))?;
    let epoch = chain.epoch();
    if let Some(name) = tokens.items().find_map(|right| chain.unserved(epoch, right)) {
        return Err(Error::invalid(format!("no resource server of yours serves `{name}`, so it cannot be approved")));
    }
    let until = decision.lifetime_seconds.map(|seconds| chain.now + time::Duration::seconds(seconds.get().into()));
    let requested: Vec<_> = pending.tokens.items().collect();
    let written = tokens.items().filter(|right| kind == GrantKind::Ask && !requested.contains(right));
    let shown = pending.new_items.iter().filter_map(|position| requested.get(*position).copied());
    let new_items = shown.chain(written).cloned().collect();
    Ok(Consent { tokens, new_items, delegation: decision.delegation, epoch, until })
}

/// The requested tokens, cut down to what the owner gives. Each right keeps the limits that were requested.
fn narrowed(requested: &RequestedTokens, given: &[Right]) -> Result<Option<RequestedTokens>, Error> {
    let within = |right: &Right, items: &[Right]| {
        let item = items.get(first_containing(items, right)?)?;
        Some(right.under(item.validity(), item.ceilings()))
    };
    let fits = |right: &Right| requested.as_slice().iter().any(|token| within(right, &token.items).is_some());
    if let Some((position, right)) = given.iter().enumerate().find(|(_, right)| !fits(right)) {
        let why = why_wider(right, requested.items());
        return Err(Error::invalid(format!("access[{position}] is wider than the request: {why}")));
    }
    Ok(requested.with_items(|items| given.iter().filter_map(|right| within(right, items)).collect()))
}

/// The tokens for the owner's answer to an ask, which may be wider than the ask, but names no other operation.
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
    let Some(consent) = consent else { return chain.grant_mut().state.deny(txn.now) };
    let mut approval = Plan::consented(chain, consent)?.into_approval(chain, txn.settings, consent.epoch)?;
    if let Some(until) = consent.until {
        approval.nodes.iter_mut().for_each(|node| node.until = node.until.min(until));
    }
    let grant = chain.grant_mut();
    grant.changes_since_sweep += u32::from(grant.was_approved());
    if let Origin::Root { delegation, .. } = &mut grant.origin {
        *delegation = consent.delegation.or(*delegation);
    }
    chain.approve(approval, true)?;
    identity::release(txn, chain)
}

/// Ends a grant and all below it. Revoking what has already ended succeeds.
pub fn revoke(txn: &mut Txn, owner: &OwnerRef, id: &GrantId) -> Result<(), Error> {
    let mut chain = load_own(txn, owner, id)?;
    ending::end(txn, &mut chain, GrantState::Revoked, &owner.actor(), None);
    Ok(())
}
