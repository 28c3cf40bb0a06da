//! An owner who comes to a request by its link or its user code (RFC 9635 §4.1).

use super::model::Interaction;
use super::start::code_id;
use crate::domain::directory::keys;
use crate::domain::{Cause, Error, Grant, GrantChain, GrantId, KeyUse, OneTimeValue, Origin, OwnerRef, Plan, Txn};
use crate::proof::digest;
use crate::protocol::GrantState;

pub fn dead_link() -> Error {
    Error::new(Cause::NotFound, "This request is no longer open: it was decided, changed or cancelled, or it expired.")
}

/// The interaction of a request that still waits for an owner.
fn open_interaction(chain: &GrantChain) -> Option<&Interaction> {
    chain.grant().undecided().filter(|_| chain.state() == GrantState::Pending)?.interaction.as_ref()
}

pub fn is_live_link(chain: &GrantChain, link: &str) -> bool {
    open_interaction(chain).is_some_and(|interaction| interaction.link_digest == Some(digest(link.as_bytes())))
}

/// Makes the request this owner's, and leaves `link` as the one way in: once a mode has worked, the others are refused
/// (RFC 9635 §4.1).
fn claim(txn: &mut Txn, chain: &mut GrantChain, owner: &OwnerRef, link: &str) -> Result<(), Error> {
    if chain.grant().owner.as_ref().is_some_and(|other| other != owner) {
        leave_rule(txn, chain, owner)?;
    }
    let grant = chain.grant();
    if grant.owner.is_none() {
        keys::introduce(txn, grant.attestor.as_ref().unwrap_or(grant.key.key()), &owner.name);
    } else if open_interaction(chain).is_some_and(|interaction| interaction.code_digest.is_none()) {
        return Ok(());
    }
    let stop_epoch = txn.owner(owner).and_then(|owner| owner.last_stop_epoch());
    let grant = chain.grant_mut();
    grant.stop_epoch_at_start = grant.stop_epoch_at_start.or(stop_epoch.filter(|_| grant.owner.is_none()));
    grant.owner = Some(owner.clone());
    grant.state.keep_only_link(digest(link.as_bytes()))?;
    chain.save(txn);
    Ok(())
}

/// Makes a first request that went to another owner's rule an unknown client's again. That takes a rule of this owner for
/// the same key, and that nothing confirms the other's: the agent has shown its link to this owner.
fn leave_rule(txn: &mut Txn, chain: &mut GrantChain, owner: &OwnerRef) -> Result<(), Error> {
    let not_yours = |more| Error::new(Cause::NotFound, format!("This request is for another owner to decide.{more}"));
    let is_first_request = chain.grant().ancestors.is_empty() && !chain.grant().was_approved();
    let rule = chain.rule().filter(|_| is_first_request).ok_or_else(|| not_yours(""))?;
    let (key, attestor) = (KeyUse::of(txn, rule.key.thumbprint()), rule.attestor.then(|| rule.key.clone()));
    if key.confirmed_owner().is_some() {
        return Err(not_yours(""));
    }
    if key.rule_of(&owner.name).is_none() {
        return Err(not_yours(" If the agent is yours, add a standing rule for its key, and open the link again."));
    }
    // The request leaves the count of those that wait under the other owner's rule.
    chain.count_undecided(txn, false);
    let origin = Origin::Root { rule: None, delegation: None };
    let grant = Grant { origin, owner: None, stop_epoch_at_start: None, attestor, ..chain.grant().clone() };
    *chain = GrantChain::root(txn, grant.into());
    let new_items = Plan::new(chain, &chain.grant().undecided().ok_or_else(dead_link)?.tokens)?.new_positions();
    chain.grant_mut().state.set_new_items(new_items)
}

/// Gives the request behind a live link to the owner who followed it.
pub fn follow_link(txn: &mut Txn, owner: &OwnerRef, grant: &GrantId, link: &str) -> Result<(), Error> {
    let mut chain = GrantChain::load(txn, grant).filter(|chain| is_live_link(chain, link)).ok_or_else(dead_link)?;
    claim(txn, &mut chain, owner, link)
}

/// Exchanges a user code for a link that only this owner's browser knows.
pub fn enter_code(txn: &mut Txn, owner: &OwnerRef, typed: &str) -> Result<String, Error> {
    let id = code_id(typed);
    let grant = txn
        .get::<OneTimeValue>(&id)
        .filter(|code| txn.now < code.until)
        .and_then(|code| GrantId::parse(&code.belongs_to));
    let has_code =
        |chain: &GrantChain| open_interaction(chain).is_some_and(|open| open.code_digest.as_ref() == Some(&id));
    let mut chain = (grant.and_then(|grant| GrantChain::load(txn, &grant)).filter(has_code)).ok_or_else(|| {
        Error::new(Cause::NotFound, "That code is not known. Check it, or ask for a new one: a code lasts ten minutes.")
    })?;
    let link = txn.seed.text("link");
    claim(txn, &mut chain, owner, &link)?;
    Ok(txn.settings.interaction_uri(&chain.grant().id, &link))
}
