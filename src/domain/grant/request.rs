//! A new grant request (RFC 9635 §2), and what it shares with a modification.

use std::sync::Arc;

use super::chain::Line;
use super::model::{Continuation, Grant, Origin, Pending, RuleRef};
use super::outcome::{Answer, Issued, answer, hand_out_continuation};
use super::policy::{Ruling, rule_on};
use super::statements::{Verified, unknown_parent};
use crate::domain::Txn;
use crate::domain::allowance::{Plan, place_offers};
use crate::domain::audit::denials;
use crate::domain::audit::{self, Excerpt, detail};
use crate::domain::directory::{Owner, OwnerRef, keys};
use crate::domain::ids::{GrantId, Seed};
use crate::domain::interaction::Offered;
use crate::domain::interaction::identity::{self, Inquiry};
use crate::domain::ledger::{self, Tally};
use crate::domain::one_time::spend_proof;
use crate::domain::token;
use crate::domain::token::derivation::{Derivation, not_active};
use crate::domain::token::kind::check_bearer;
use crate::domain::token::request::Wish;
use crate::domain::txn::Lock;
use crate::proof::VerifiedKey;
use crate::protocol::audit::{Detail, Event};
use crate::protocol::{
    AssertionClaims, AttestationClaims, ClientDisplay, DelegationMode, ErrorCode, ErrorResponse, GnapError, GrantKind,
    Timestamp,
};

const MAX_DISPLAY_BYTES: usize = 2048;
const MAX_TREE_SIZE: u64 = 100_000;

/// RFC 9635 §2.3.2.
pub fn check_display(display: &ClientDisplay) -> Result<(), GnapError> {
    if [&display.name, &display.uri].into_iter().flatten().any(|text| text.len() > MAX_DISPLAY_BYTES) {
        return Err(GnapError::invalid_request(format!(
            "each member of `client.display` may be {MAX_DISPLAY_BYTES} bytes at most"
        )));
    }
    if display.uri.as_ref().is_some_and(|uri| url::Url::parse(uri).is_err()) {
        return Err(GnapError::invalid_request("`client.display.uri` must be an absolute URI"));
    }
    Ok(())
}

pub struct NewGrant {
    pub proof: VerifiedKey,
    pub display: ClientDisplay,
    pub wish: Wish,
    pub offered: Option<Offered>,
    pub inquiry: Inquiry,
    pub attestation: Option<Verified<AttestationClaims>>,
    pub standing: Standing,
}

/// Where in a tree a new grant would stand.
pub enum Standing {
    Root,
    Child { parent: GrantId, assertion: Verified<AssertionClaims> },
    Ask { asker: GrantId },
    Derived { parent: GrantId, derivation: Derivation },
}

pub fn unknown_asker() -> GnapError {
    GnapError::request_denied("`ask.grant_ref` is not the `delegation_ref` of a grant that this key holds")
}

pub fn request_grant(txn: &mut Txn, request: &NewGrant) -> Result<Answer, ErrorResponse> {
    spend_proof(txn, &request.proof, ErrorCode::InvalidClient)?;
    let (above, unknown) = match &request.standing {
        Standing::Root => {
            let line = new_root(txn, request)?;
            return Ok(open(txn, line, request).map(|(line, issued)| finish(txn, line, issued))?);
        }
        Standing::Child { parent, .. } => (parent, unknown_parent as fn() -> GnapError),
        Standing::Ask { asker } => (asker, unknown_asker as fn() -> GnapError),
        Standing::Derived { parent, .. } => (parent, not_active as fn() -> GnapError),
    };
    txn.bill(Lock::tree(above))?;
    let parent = Line::load(txn, above).ok_or_else(unknown)?;
    parent.bill_rule(txn)?;
    let source = match &request.standing {
        Standing::Derived { derivation, .. } => Some(Box::new(derivation.source(&parent)?)),
        _ => None,
    };
    let before = txn.savepoint();
    let moves = source.as_ref().map_or(0, |source| source.moves);
    let opened = new_descendant(txn, parent, moves, request).and_then(|mut line| {
        line.grant_mut().source = source;
        open(txn, line, request)
    });
    match opened {
        Ok((line, issued)) => Ok(finish(txn, line, issued)),
        // What a task's agents tried and were refused belongs in the task's log.
        Err(error) if error.code == ErrorCode::RequestDenied => {
            txn.roll_back(before);
            let actor = format!("client:{}", request.proof.key().thumbprint());
            let detail =
                Detail { reason: Some(error.description.clone()), ..request.wish.excerpt.detail("request_denied") };
            denials::record(txn, above, &actor, detail);
            Ok(Answer::Refusal(error.into()))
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

fn new_root(txn: &mut Txn, request: &NewGrant) -> Result<Line, GnapError> {
    request.attestation.iter().try_for_each(|attestation| attestation.spend(txn, None))?;
    let signer = request.attestation.as_ref().map(|attestation| &attestation.signer);
    let rule = keys::rule_for_request(txn, request.proof.key().key(), signer);
    let owner = rule.as_ref().and_then(|rule| txn.owner_named(&rule.owner));
    let reference = rule.as_ref().map(|rule| RuleRef { name: rule.name.clone(), since: rule.since });
    let origin = Origin::Root { rule: reference, delegation: None };
    let mut grant = blank(txn, request, None, origin, owner.as_deref().map(Owner::reference));
    grant.after_stop = owner.as_deref().and_then(Owner::epoch_after_stop);
    match &rule {
        None => grant.attestor = signer.cloned(),
        // The word of an attestor that nobody knows adds nothing to a key that has a rule of its own.
        Some(rule) if !rule.attestor => grant.runtime_ref = None,
        Some(_) => {}
    }
    rule.iter().for_each(|rule| keys::note_use(txn, rule));
    txn.put(&grant.id, Tally::default());
    Ok(Line::root(txn, Arc::new(grant)))
}

/// `moves` are those of the token that it is derived from, and count towards its depth.
fn new_descendant(txn: &mut Txn, parent: Line, moves: usize, request: &NewGrant) -> Result<Line, GnapError> {
    let above = parent.grant();
    if let Some(ending) = parent.ending() {
        return Err(GnapError::request_denied(format!("the grant {} is over: {}", above.id, ending.reason)));
    }
    if above.approval.is_none() || above.kind() == GrantKind::Ask {
        return Err(GnapError::request_denied(
            "only an approved grant can delegate or ask, and not one that an ask gave",
        ));
    }
    if ledger::tree_tally(txn, &above.id).descendants >= MAX_TREE_SIZE {
        return Err(GnapError::request_denied(format!("a task may have {MAX_TREE_SIZE} children and asks in all")));
    }
    let origin = match &request.standing {
        Standing::Child { assertion, .. } => {
            admit_child(txn, &parent, moves, request)?;
            assertion.spend(txn)?;
            let offers = place_offers(&parent, &assertion.claims.access)?;
            Origin::Child { assertion_jti: Some(assertion.claims.jti.clone()), offers }
        }
        Standing::Derived { derivation, .. } => {
            admit_child(txn, &parent, moves, request)?;
            Origin::Child { assertion_jti: None, offers: derivation.offers(&parent, &request.wish.wanted)? }
        }
        _ if parent.grants().any(|grant| grant.source.is_some()) => {
            return Err(GnapError::request_denied("a derived grant cannot ask for more than its source holds"));
        }
        _ if above.key.key() == request.proof.key().key() => Origin::Ask,
        _ => return Err(unknown_asker()),
    };
    ledger::update_tree(txn, &above.id, |tree| tree.descendants += 1);
    let mut grant = blank(txn, request, Some(above), origin, above.owner.clone());
    // An ask is the same agent, which may not pass for another.
    if grant.kind() == GrantKind::Ask {
        grant.display = above.display.clone();
    }
    Ok(parent.extended(Arc::new(grant)))
}

/// Whether the tree takes one more child, with this key.
fn admit_child(txn: &mut Txn, parent: &Line, moves: usize, request: &NewGrant) -> Result<(), GnapError> {
    let policy = parent.delegation();
    if policy.mode == DelegationMode::None {
        return Err(GnapError::request_denied("the owner allows no delegation in this task"));
    }
    let depth = parent.depth() + moves + 1;
    if depth > usize::from(policy.max_depth) {
        return Err(GnapError::request_denied(format!(
            "the child would be at depth {depth}, and this task allows {}",
            policy.max_depth
        )));
    }
    if parent.grants().any(|ancestor| ancestor.key.key() == request.proof.key().key()) {
        return Err(GnapError::request_denied("a child needs a key of its own, not one of its ancestors'"));
    }
    if parent.root_grant().runtime_ref.is_some() {
        let attestor = parent.root_grant().attestor.as_ref().or(parent.rule().map(|rule| &rule.key));
        let by_attestor = |evidence: &&Verified<_>| attestor == Some(&evidence.signer);
        let attestation = request.attestation.as_ref().filter(by_attestor).ok_or_else(|| {
            GnapError::request_denied("every grant in this task needs `runtime_evidence` by its rule's attestor")
        })?;
        attestation.spend(txn, parent.grant().runtime_ref.as_ref())?;
    }
    Ok(())
}

fn open(txn: &mut Txn, mut line: Line, request: &NewGrant) -> Result<(Line, Issued), GnapError> {
    let seed = txn.seed;
    let issued = consider(txn, &mut line, &request.wish, request.offered.as_ref(), &request.inquiry, &seed)?;
    Ok((line, issued))
}

fn finish(txn: &mut Txn, mut line: Line, issued: Issued) -> Answer {
    let seed = txn.seed;
    let continuation = hand_out_continuation(txn, &mut line, &seed);
    line.save(txn);
    answer(txn, &line, continuation, issued, Some(&seed))
}

/// Makes the wish the grant's next revision: issued at once, or left waiting for the owner.
pub fn consider(
    txn: &mut Txn,
    line: &mut Line,
    wish: &Wish,
    offered: Option<&Offered>,
    inquiry: &Inquiry,
    seed: &Seed,
) -> Result<Issued, GnapError> {
    line.bill_rule(txn)?;
    if let Some(rule) = line.rule() {
        offered.iter().try_for_each(|offered| offered.check_against(rule))?;
        ledger::count_request(txn, rule)?;
    }
    check_bearer(line, &wish.wanted)?;
    let can_start = offered.is_some_and(Offered::can_start);
    let asks_identity = identity::open(txn, line, inquiry, can_start)?;
    if wish.wanted.as_slice().is_empty() && !asks_identity {
        return Err(match inquiry.subject {
            Some(Some(_)) => GnapError::new(
                ErrorCode::InvalidInteraction,
                "a client is told only of an owner whom it sent here: offer `interact.start`",
            ),
            _ => GnapError::invalid_request("`access_token` is missing, and there is no `subject` in a known format"),
        });
    }
    let (ruling, wanted) = match rule_on(line, &wish.wanted)? {
        // No rule speaks for who is at the client (RFC 9635 §3.4).
        Ruling::Issue { plan, .. } if asks_identity => (Ruling::AskOwner, Some(plan.wanted)),
        ruling => (ruling, None),
    };
    let grant = line.grant_mut();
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

    if let Ruling::Issue { plan, actor } = ruling {
        let narrowed = plan.items.iter().any(|(right, _)| wish.wanted.items().all(|wanted| wanted != right));
        let approved = match narrowed {
            true => Excerpt::of_access(plan.items.iter().map(|(right, _)| right)).detail("approved"),
            false => detail("approved"),
        };
        audit::record(txn, &id, Event::Decision, &actor, Detail { revision, ..approved });
        plan.apply(line, txn.settings, line.epoch())?;
        return Ok(token::issue(txn, line, seed));
    }
    if line.grant().owner.is_none() && !can_start {
        let description = "this key is not known, so an owner must be brought to the request: \
                           offer `interact.start` with `redirect`, `app`, `user_code` or `user_code_uri`";
        return Err(GnapError::new(ErrorCode::InvalidInteraction, description));
    }
    let ends: Option<Vec<Timestamp>> =
        wish.wanted.items().map(|right| right.validity().not_after.map(Into::into)).collect();
    let last_item = ends.and_then(|ends| ends.into_iter().max());
    let expires_at = last_item.into_iter().fold(txn.now + txn.settings.request_lifetime, Timestamp::min);
    if expires_at <= txn.now {
        return Err(GnapError::request_denied("the validity of the requested access is over"));
    }
    super::undecided::check_room(txn, line)?;
    let interaction = offered.map(|offered| offered.start(txn, line.grant(), seed)).transpose()?;
    let wanted = wanted.unwrap_or_else(|| wish.wanted.clone());
    let new_items = Plan::new(line, &wanted)?.new_positions();
    line.grant_mut().pending = Some(Pending { wanted, new_items, expires_at, interaction, unredeemed: None });
    Ok(None)
}
