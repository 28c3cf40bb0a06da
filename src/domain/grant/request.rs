//! A new grant: a root, a child, an ask or a derived grant (RFC 9635 §2).

use std::sync::Arc;

use super::model::{Continuation, Grant, Origin, RuleRef, client_actor};
use super::outcome::{Committed, GrantOutcome, next_call};
use super::revision::{Revision, apply_revision};
use super::state::Lifecycle;
use super::statements::{Verified, unknown_parent};
use crate::domain::audit::{Detail, denials};
use crate::domain::directory::keys;
use crate::domain::ledger::{self, Counters};
use crate::domain::token::derivation::{Derivation, not_active};
use crate::domain::{Cause, Error, GrantChain, GrantId, Lock, Owner, OwnerRef, Txn, attach_to_paths, consume_proof};
use crate::proof::VerifiedKey;
use crate::protocol::{AssertionClaims, AttestationClaims, ClientDisplay, DelegationMode, GrantKind};

const MAX_DISPLAY_BYTES: usize = 2048;
const MAX_DESCENDANTS: u64 = 100_000;

/// Checks what a client says of itself (RFC 9635 §2.3.2).
pub fn check_display(display: &ClientDisplay) -> Result<(), Error> {
    if [&display.name, &display.uri].into_iter().flatten().any(|text| text.len() > MAX_DISPLAY_BYTES) {
        return Err(Error::invalid(format!(
            "each member of `client.display` may be {MAX_DISPLAY_BYTES} bytes at most"
        )));
    }
    if display.uri.as_ref().is_some_and(|uri| url::Url::parse(uri).is_err()) {
        return Err(Error::invalid("`client.display.uri` must be an absolute URI"));
    }
    Ok(())
}

/// A request for a new grant, whose proof and statements were checked.
pub struct NewGrant {
    pub proof: VerifiedKey,
    pub display: ClientDisplay,
    pub attestation: Option<Verified<AttestationClaims>>,
    pub kind: RequestKind,
    pub revision: Revision,
}

/// Which kind of grant a request is for, and what that rests on.
pub enum RequestKind {
    Root,
    Child { parent: GrantId, assertion: Verified<AssertionClaims> },
    Ask { asker: GrantId },
    Derived { parent: GrantId, derivation: Derivation },
}

pub fn unknown_asker() -> Error {
    Error::denied("`ask.grant_ref` is not the `delegation_ref` of a grant that this key holds")
}

/// Makes the grant, and issues it at once or leaves it waiting for the owner.
pub fn request_grant(txn: &mut Txn, request: &NewGrant) -> Result<Committed, Error> {
    consume_proof(txn, &request.proof)?;
    let (above, unknown) = match &request.kind {
        RequestKind::Root => return new_root(txn, request).and_then(|root| open(txn, root, request)).map(Ok),
        RequestKind::Child { parent, .. } => (parent, unknown_parent as fn() -> Error),
        RequestKind::Ask { asker } => (asker, unknown_asker as fn() -> Error),
        RequestKind::Derived { parent, .. } => (parent, not_active as fn() -> Error),
    };
    txn.charge_cpu(Lock::task(above))?;
    let parent = GrantChain::load(txn, above).ok_or_else(unknown)?;
    parent.charge_cpu_to_rule(txn)?;
    let source = match &request.kind {
        RequestKind::Derived { derivation, .. } => Some(Box::new(derivation.source(&parent)?)),
        _ => None,
    };
    let before = txn.savepoint();
    let key_changes = source.as_ref().map_or(0, |source| source.key_changes);
    let opened = new_descendant(txn, parent, key_changes, request).and_then(|mut chain| {
        chain.grant_mut().derived_from = source;
        open(txn, chain, request)
    });
    match opened {
        // What a task's agents tried and were denied belongs in the task's log.
        Err(error) if error.cause == Cause::Denied => {
            txn.roll_back(before);
            let detail = request.revision.access.preview.detail("request_denied");
            let detail = Detail { reason: Some(error.description.clone()), ..detail };
            denials::record(txn, Some(above), &client_actor(request.proof.key()), detail);
            Ok(Err(error.into()))
        }
        opened => opened.map(Ok),
    }
}

/// Gives a new grant its first revision, and stores it.
fn open(txn: &mut Txn, mut chain: GrantChain, request: &NewGrant) -> Result<GrantOutcome, Error> {
    let seed = txn.seed;
    let tokens = apply_revision(txn, &mut chain, &request.revision, &seed)?;
    let next = next_call(txn, &mut chain, &seed);
    chain.save(txn);
    Ok(GrantOutcome::new(txn, &chain, next, tokens, Some(&seed)))
}

fn new_grant(
    txn: &mut Txn,
    request: &NewGrant,
    parent: Option<&Grant>,
    origin: Origin,
    owner: Option<OwnerRef>,
) -> Grant {
    Grant {
        id: GrantId::new(txn.now, &txn.seed, parent.map(|parent| &parent.id)),
        ancestors: parent.into_iter().flat_map(|parent| parent.ancestors.iter().chain([&parent.id])).cloned().collect(),
        last_number: match &origin {
            Origin::Child { items, .. } => items.last().map_or(0, |item| item.number),
            _ => 0,
        },
        origin,
        derived_from: None,
        identity: None,
        key: request.proof.key().clone(),
        display: keys::registered_display(txn, request.proof.key().thumbprint())
            .unwrap_or_else(|| request.display.clone()),
        runtime_ref: request.attestation.as_ref().map(|attestation| attestation.claims.runtime_ref.clone()),
        attestor: None,
        stop_epoch_at_start: None,
        owner,
        created_at: txn.now,
        revision: 0,
        continuation: Continuation::default(),
        state: Lifecycle::default(),
        counted_undecided: false,
        changes_since_sweep: 0,
        due_at: txn.now,
    }
}

fn new_root(txn: &mut Txn, request: &NewGrant) -> Result<GrantChain, Error> {
    request.attestation.iter().try_for_each(|attestation| attestation.consume(txn, None))?;
    let signer = request.attestation.as_ref().map(|attestation| &attestation.signer);
    let rule = keys::rule_for_request(txn, request.proof.key().key(), signer);
    let owner = rule.as_ref().and_then(|rule| txn.owner_named(&rule.owner));
    let reference = rule.as_ref().map(|rule| RuleRef { name: rule.name.clone(), since: rule.since });
    let origin = Origin::Root { rule: reference, delegation: None };
    let mut grant = new_grant(txn, request, None, origin, owner.as_deref().map(Owner::reference));
    grant.stop_epoch_at_start = owner.as_deref().and_then(Owner::last_stop_epoch);
    match &rule {
        None => grant.attestor = signer.cloned(),
        // The word of an attestor that nobody knows adds nothing to a key that has a rule of its own.
        Some(rule) if !rule.attestor => grant.runtime_ref = None,
        Some(_) => {}
    }
    rule.iter().for_each(|rule| keys::note_use(txn, rule));
    txn.put(&grant.id, Counters::default());
    Ok(GrantChain::root(txn, Arc::new(grant)))
}

/// Creates a child, an ask or a derived grant. Each key change of the source token adds one to its depth.
fn new_descendant(
    txn: &mut Txn,
    parent: GrantChain,
    key_changes: usize,
    request: &NewGrant,
) -> Result<GrantChain, Error> {
    let above = parent.grant();
    if let Some(end) = parent.end_reason() {
        return Err(Error::denied(format!("the grant {} is over: {}", above.id, end.reason)));
    }
    if !above.was_approved() {
        return Err(Error::denied("the parent grant is not approved yet: wait for its owner's decision"));
    }
    if above.kind() == GrantKind::Ask {
        return Err(Error::denied("a grant that came from an ask cannot delegate or ask: use the asker's own grant"));
    }
    if ledger::task_stats(txn, &above.id).descendants >= MAX_DESCENDANTS {
        return Err(Error::denied(format!("a task may have {MAX_DESCENDANTS} children and asks in all")));
    }
    let origin = match &request.kind {
        RequestKind::Child { assertion, .. } => {
            admit_child(txn, &parent, key_changes, request)?;
            assertion.consume(txn)?;
            let problem = "of the assertion is wider than the parent's grant";
            let items = attach_to_paths(&parent.held(), assertion.claims.access.iter(), problem)?;
            Origin::Child { assertion_jti: Some(assertion.claims.jti.clone()), items }
        }
        RequestKind::Derived { derivation, .. } => {
            admit_child(txn, &parent, key_changes, request)?;
            Origin::Child { assertion_jti: None, items: derivation.items(&parent, &request.revision.access.tokens)? }
        }
        _ if parent.grants().any(|grant| grant.derived_from.is_some()) => {
            return Err(Error::denied("a derived grant cannot ask for more than its source holds"));
        }
        _ if above.key.key() == request.proof.key().key() => Origin::Ask,
        _ => return Err(unknown_asker()),
    };
    ledger::update_task(txn, &above.id, |task| task.descendants += 1);
    let mut grant = new_grant(txn, request, Some(above), origin, above.owner.clone());
    // An ask is the same agent, which may not pass for another.
    if grant.kind() == GrantKind::Ask {
        grant.display = above.display.clone();
    }
    Ok(parent.extended(Arc::new(grant)))
}

/// Checks that the task takes one more child, with this key.
fn admit_child(txn: &mut Txn, parent: &GrantChain, key_changes: usize, request: &NewGrant) -> Result<(), Error> {
    let policy = parent.delegation();
    if policy.mode == DelegationMode::None {
        return Err(Error::denied("the owner allows no delegation in this task"));
    }
    let depth = parent.depth() + key_changes + 1;
    if depth > usize::from(policy.max_depth) {
        return Err(Error::denied(format!(
            "the child would be at depth {depth}, and this task allows {}",
            policy.max_depth
        )));
    }
    if parent.grants().any(|ancestor| ancestor.key.key() == request.proof.key().key()) {
        return Err(Error::denied("a child needs a key of its own, not one of its ancestors'"));
    }
    if parent.root_grant().runtime_ref.is_some() {
        let attestor = parent.root_grant().attestor.as_ref().or(parent.rule().map(|rule| &rule.key));
        let by_attestor = |evidence: &&Verified<_>| attestor == Some(&evidence.signer);
        let attestation =
            request.attestation.as_ref().filter(by_attestor).ok_or_else(|| {
                Error::denied("every grant in this task needs `runtime_evidence` by its rule's attestor")
            })?;
        attestation.consume(txn, parent.grant().runtime_ref.as_ref())?;
    }
    Ok(())
}
