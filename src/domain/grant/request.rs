//! A new grant request (RFC 9635 §2), and what it shares with a modification.

use std::sync::Arc;

use super::chain::GrantChain;
use super::model::{Continuation, Grant, Origin, Pending, RuleRef};
use super::outcome::{GrantOutcome, Issued, answer, hand_out_continuation};
use super::policy::{PolicyOutcome, evaluate};
use super::statements::{Verified, unknown_parent};
use crate::domain::Txn;
use crate::domain::allowance::{Plan, attach_to_parent};
use crate::domain::audit::denials;
use crate::domain::audit::{self, AuditPreview, detail};
use crate::domain::directory::{Owner, OwnerRef, keys};
use crate::domain::error::{Cause, Error};
use crate::domain::grant::outcome::GrantError;
use crate::domain::ids::{GrantId, Seed};
use crate::domain::interaction::InteractionOptions;
use crate::domain::interaction::identity::{self, IdentityRequest};
use crate::domain::ledger::{self, Counters};
use crate::domain::one_time::consume_proof;
use crate::domain::token;
use crate::domain::token::derivation::{Derivation, not_active};
use crate::domain::token::kind::check_bearer;
use crate::domain::token::request::RequestedAccess;
use crate::domain::txn::Lock;
use crate::proof::VerifiedKey;
use crate::protocol::audit::{Detail, Event};
use crate::protocol::{AssertionClaims, AttestationClaims, ClientDisplay, DelegationMode, GrantKind, Timestamp};

const MAX_DISPLAY_BYTES: usize = 2048;
const MAX_TREE_SIZE: u64 = 100_000;

/// RFC 9635 §2.3.2.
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

pub struct NewGrant {
    pub proof: VerifiedKey,
    pub display: ClientDisplay,
    pub wish: RequestedAccess,
    pub offered: Option<InteractionOptions>,
    pub inquiry: IdentityRequest,
    pub attestation: Option<Verified<AttestationClaims>>,
    pub standing: RequestKind,
}

/// Where in a tree a new grant would stand.
pub enum RequestKind {
    Root,
    Child { parent: GrantId, assertion: Verified<AssertionClaims> },
    Ask { asker: GrantId },
    Derived { parent: GrantId, derivation: Derivation },
}

pub fn unknown_asker() -> Error {
    Error::denied("`ask.grant_ref` is not the `delegation_ref` of a grant that this key holds")
}

pub fn request_grant(txn: &mut Txn, request: &NewGrant) -> Result<GrantOutcome, GrantError> {
    consume_proof(txn, &request.proof, Cause::Unauthenticated)?;
    let (above, unknown) = match &request.standing {
        RequestKind::Root => {
            let chain = new_root(txn, request)?;
            return Ok(open(txn, chain, request).map(|(chain, issued)| finish(txn, chain, issued))?);
        }
        RequestKind::Child { parent, .. } => (parent, unknown_parent as fn() -> Error),
        RequestKind::Ask { asker } => (asker, unknown_asker as fn() -> Error),
        RequestKind::Derived { parent, .. } => (parent, not_active as fn() -> Error),
    };
    txn.charge_cpu(Lock::tree(above))?;
    let parent = GrantChain::load(txn, above).ok_or_else(unknown)?;
    parent.charge_cpu_to_rule(txn)?;
    let source = match &request.standing {
        RequestKind::Derived { derivation, .. } => Some(Box::new(derivation.source(&parent)?)),
        _ => None,
    };
    let before = txn.savepoint();
    let moves = source.as_ref().map_or(0, |source| source.moves);
    let opened = new_descendant(txn, parent, moves, request).and_then(|mut chain| {
        chain.grant_mut().source = source;
        open(txn, chain, request)
    });
    match opened {
        Ok((chain, issued)) => Ok(finish(txn, chain, issued)),
        // What a task's agents tried and were refused belongs in the task's log.
        Err(error) if error.cause == Cause::Denied => {
            txn.roll_back(before);
            let actor = format!("client:{}", request.proof.key().thumbprint());
            let detail =
                Detail { reason: Some(error.description.clone()), ..request.wish.excerpt.detail("request_denied") };
            denials::record(txn, above, &actor, detail);
            Ok(GrantOutcome::Refusal(error.into()))
        }
        Err(error) => Err(error.into()),
    }
}

fn blank(txn: &mut Txn, request: &NewGrant, parent: Option<&Grant>, origin: Origin, owner: Option<OwnerRef>) -> Grant {
    Grant {
        id: GrantId::new(txn.now, &txn.seed, parent.map(|parent| &parent.id)),
        ancestors: parent.into_iter().flat_map(|parent| parent.ancestors.iter().chain([&parent.id])).cloned().collect(),
        last_number: match &origin {
            Origin::Child { offers, .. } => offers.last().map_or(0, |offer| offer.number),
            _ => 0,
        },
        origin,
        source: None,
        identity: None,
        key: request.proof.key().clone(),
        display: keys::registered_display(txn, request.proof.key().thumbprint())
            .unwrap_or_else(|| request.display.clone()),
        runtime_ref: request.attestation.as_ref().map(|attestation| attestation.claims.runtime_ref.clone()),
        attestor: None,
        after_stop: None,
        owner,
        created_at: txn.now,
        revision: 0,
        continuation: Continuation::default(),
        approval: None,
        pending: None,
        counted_undecided: false,
        notice: None,
        tokens: Vec::new(),
        end: None,
        unreviewed_changes: 0,
        due_at: txn.now,
    }
}

fn new_root(txn: &mut Txn, request: &NewGrant) -> Result<GrantChain, Error> {
    request.attestation.iter().try_for_each(|attestation| attestation.spend(txn, None))?;
    let signer = request.attestation.as_ref().map(|attestation| &attestation.signer);
    let rule = keys::rule_for_request(txn, request.proof.key().key(), signer);
    let owner = rule.as_ref().and_then(|rule| txn.owner_named(&rule.owner));
    let reference = rule.as_ref().map(|rule| RuleRef { name: rule.name.clone(), since: rule.since });
    let origin = Origin::Root { rule: reference, delegation: None };
    let mut grant = blank(txn, request, None, origin, owner.as_deref().map(Owner::reference));
    grant.after_stop = owner.as_deref().and_then(Owner::last_stop_epoch);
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

/// `moves` are those of the token that it is derived from, and count towards its depth.
fn new_descendant(txn: &mut Txn, parent: GrantChain, moves: usize, request: &NewGrant) -> Result<GrantChain, Error> {
    let above = parent.grant();
    if let Some(ending) = parent.ending() {
        return Err(Error::denied(format!("the grant {} is over: {}", above.id, ending.reason)));
    }
    if above.approval.is_none() || above.kind() == GrantKind::Ask {
        return Err(Error::denied("only an approved grant can delegate or ask, and not one that an ask gave"));
    }
    if ledger::task_stats(txn, &above.id).descendants >= MAX_TREE_SIZE {
        return Err(Error::denied(format!("a task may have {MAX_TREE_SIZE} children and asks in all")));
    }
    let origin = match &request.standing {
        RequestKind::Child { assertion, .. } => {
            admit_child(txn, &parent, moves, request)?;
            assertion.spend(txn)?;
            let offers = attach_to_parent(&parent, &assertion.claims.access)?;
            Origin::Child { assertion_jti: Some(assertion.claims.jti.clone()), offers }
        }
        RequestKind::Derived { derivation, .. } => {
            admit_child(txn, &parent, moves, request)?;
            Origin::Child { assertion_jti: None, offers: derivation.offers(&parent, &request.wish.wanted)? }
        }
        _ if parent.grants().any(|grant| grant.source.is_some()) => {
            return Err(Error::denied("a derived grant cannot ask for more than its source holds"));
        }
        _ if above.key.key() == request.proof.key().key() => Origin::Ask,
        _ => return Err(unknown_asker()),
    };
    ledger::update_task(txn, &above.id, |tree| tree.descendants += 1);
    let mut grant = blank(txn, request, Some(above), origin, above.owner.clone());
    // An ask is the same agent, which may not pass for another.
    if grant.kind() == GrantKind::Ask {
        grant.display = above.display.clone();
    }
    Ok(parent.extended(Arc::new(grant)))
}

/// Whether the tree takes one more child, with this key.
fn admit_child(txn: &mut Txn, parent: &GrantChain, moves: usize, request: &NewGrant) -> Result<(), Error> {
    let policy = parent.delegation();
    if policy.mode == DelegationMode::None {
        return Err(Error::denied("the owner allows no delegation in this task"));
    }
    let depth = parent.depth() + moves + 1;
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
        attestation.spend(txn, parent.grant().runtime_ref.as_ref())?;
    }
    Ok(())
}

fn open(txn: &mut Txn, mut chain: GrantChain, request: &NewGrant) -> Result<(GrantChain, Issued), Error> {
    let seed = txn.seed;
    let issued = consider(txn, &mut chain, &request.wish, request.offered.as_ref(), &request.inquiry, &seed)?;
    Ok((chain, issued))
}

fn finish(txn: &mut Txn, mut chain: GrantChain, issued: Issued) -> GrantOutcome {
    let seed = txn.seed;
    let continuation = hand_out_continuation(txn, &mut chain, &seed);
    chain.save(txn);
    answer(txn, &chain, continuation, issued, Some(&seed))
}

/// Makes the wish the grant's next revision: issued at once, or left waiting for the owner.
pub fn consider(
    txn: &mut Txn,
    chain: &mut GrantChain,
    wish: &RequestedAccess,
    offered: Option<&InteractionOptions>,
    inquiry: &IdentityRequest,
    seed: &Seed,
) -> Result<Issued, Error> {
    chain.charge_cpu_to_rule(txn)?;
    if let Some(rule) = chain.rule() {
        offered.iter().try_for_each(|offered| offered.check_against(rule))?;
        ledger::count_request(txn, rule)?;
    }
    check_bearer(chain, &wish.wanted)?;
    let can_start = offered.is_some_and(InteractionOptions::can_start);
    let asks_identity = identity::open(txn, chain, inquiry, can_start)?;
    if wish.wanted.as_slice().is_empty() && !asks_identity {
        return Err(match inquiry.subject {
            Some(Some(_)) => Error::new(
                Cause::Interaction,
                "a client is told only of an owner whom it sent here: offer `interact.start`",
            ),
            _ => Error::invalid("`access_token` is missing, and there is no `subject` in a known format"),
        });
    }
    let (ruling, wanted) = match evaluate(chain, &wish.wanted)? {
        // No rule speaks for who is at the client (RFC 9635 §3.4).
        PolicyOutcome::Issue { plan, .. } if asks_identity => (PolicyOutcome::AskOwner, Some(plan.wanted)),
        ruling => (ruling, None),
    };
    let grant = chain.grant_mut();
    grant.revision += 1;
    (grant.pending, grant.notice) = (None, None);
    let (id, revision) = (grant.id.clone(), Some(grant.revision));
    let what = match grant.kind() {
        _ if grant.revision > 1 => "modification",
        GrantKind::Root => "grant",
        GrantKind::Child => "child",
        GrantKind::Ask => "ask",
    };
    audit::record(txn, &id, Event::Request, &grant.client_actor(), Detail { revision, ..wish.excerpt.detail(what) });

    if let PolicyOutcome::Issue { plan, actor } = ruling {
        let narrowed = plan.items.iter().any(|(right, _)| wish.wanted.items().all(|wanted| wanted != right));
        let approved = match narrowed {
            true => AuditPreview::of_access(plan.items.iter().map(|(right, _)| right)).detail("approved"),
            false => detail("approved"),
        };
        audit::record(txn, &id, Event::Decision, &actor, Detail { revision, ..approved });
        plan.apply(chain, txn.settings, chain.epoch())?;
        return Ok(token::issue(txn, chain, seed));
    }
    if chain.grant().owner.is_none() && !can_start {
        let description = "this key is not known, so an owner must be brought to the request: \
                           offer `interact.start` with `redirect`, `app`, `user_code` or `user_code_uri`";
        return Err(Error::new(Cause::Interaction, description));
    }
    let ends: Option<Vec<Timestamp>> =
        wish.wanted.items().map(|right| right.validity().not_after.map(Into::into)).collect();
    let last_item = ends.and_then(|ends| ends.into_iter().max());
    let expires_at = last_item.into_iter().fold(txn.now + txn.settings.request_lifetime, Timestamp::min);
    if expires_at <= txn.now {
        return Err(Error::denied("the validity of the requested access is over"));
    }
    super::undecided::check_room(txn, chain)?;
    let interaction = offered.map(|offered| offered.start(txn, chain.grant(), seed)).transpose()?;
    let wanted = wanted.unwrap_or_else(|| wish.wanted.clone());
    let new_items = Plan::new(chain, &wanted)?.new_positions();
    chain.grant_mut().pending = Some(Pending { wanted, new_items, expires_at, interaction, unredeemed: None });
    Ok(None)
}
