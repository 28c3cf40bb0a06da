//! What a first request and a modification share: each is issued at once, or left waiting for the owner.

use super::chain::GrantChain;
use super::policy::{PolicyOutcome, evaluate};
use super::state::PendingRequest;
use super::undecided;
use crate::domain::audit::{self, Detail, Event, detail};
use crate::domain::interaction::identity::{self, IdentityRequest};
use crate::domain::token::issue::{IssuedTokens, issue};
use crate::domain::token::request::check_bearer;
use crate::domain::{
    AuditPreview, Cause, Error, InteractionOptions, Plan, RequestedAccess, RequestedTokens, Seed, Txn, ledger,
};
use crate::protocol::{GrantKind, Timestamp};

/// What a client asks of its grant.
pub struct Revision {
    pub access: RequestedAccess,
    pub interaction: Option<InteractionOptions>,
    pub identity: IdentityRequest,
}

impl Revision {
    fn can_start_interaction(&self) -> bool {
        self.interaction.as_ref().is_some_and(InteractionOptions::can_start)
    }
}

/// Makes this the grant's next revision. Returns its tokens if they are issued at once.
pub fn apply_revision(
    txn: &mut Txn,
    chain: &mut GrantChain,
    request: &Revision,
    seed: &Seed,
) -> Result<Option<IssuedTokens>, Error> {
    let requested = &request.access.tokens;
    chain.charge_cpu_to_rule(txn)?;
    if let Some(rule) = chain.rule() {
        request.interaction.iter().try_for_each(|options| options.check_against(rule))?;
        ledger::count_request(txn, rule)?;
    }
    check_bearer(chain, requested)?;
    let asks_identity = identity::apply_request(txn, chain, &request.identity, request.can_start_interaction())?;
    if requested.as_slice().is_empty() && !asks_identity {
        return Err(match request.identity.subject {
            Some(Some(_)) => Error::new(
                Cause::Interaction,
                "a client is told only of an owner whom it sent here: offer `interact.start`",
            ),
            _ => Error::invalid("`access_token` is missing, and there is no `subject` in a known format"),
        });
    }
    let outcome = evaluate(chain, requested)?;
    let grant = chain.grant_mut();
    grant.revision += 1;
    let (id, revision) = (grant.id.clone(), Some(grant.revision));
    let what = match grant.kind() {
        _ if grant.revision > 1 => "modification",
        GrantKind::Root => "grant",
        GrantKind::Child => "child",
        GrantKind::Ask => "ask",
    };
    let entry = Detail { revision, ..request.access.preview.detail(what) };
    audit::record(txn, &id, Event::Request, &grant.client_actor(), entry);

    let for_owner = match outcome {
        PolicyOutcome::AskOwner => requested.clone(),
        // No rule speaks for who is at the client (RFC 9635 §3.4).
        PolicyOutcome::Issue { plan, .. } if asks_identity => plan.tokens,
        PolicyOutcome::Issue { plan, actor } => {
            let narrowed = plan.items.iter().any(|(right, _)| requested.items().all(|asked| asked != right));
            let approved = match narrowed {
                true => AuditPreview::of_access(plan.items.iter().map(|(right, _)| right)).detail("approved"),
                false => detail("approved"),
            };
            audit::record(txn, &id, Event::Decision, &actor, Detail { revision, ..approved });
            let approval = plan.into_approval(chain, txn.settings, chain.epoch())?;
            chain.approve(approval, false)?;
            return Ok(issue(txn, chain, seed));
        }
    };
    ask_owner(txn, chain, request, for_owner, seed).map(|()| None)
}

/// Leaves `tokens` waiting for the owner, and starts the interaction.
fn ask_owner(
    txn: &mut Txn,
    chain: &mut GrantChain,
    request: &Revision,
    tokens: RequestedTokens,
    seed: &Seed,
) -> Result<(), Error> {
    if chain.grant().owner.is_none() && !request.can_start_interaction() {
        let description = "this key is not known, so an owner must be brought to the request: \
                           offer `interact.start` with `redirect`, `app`, `user_code` or `user_code_uri`";
        return Err(Error::new(Cause::Interaction, description));
    }
    let ends: Option<Vec<Timestamp>> =
        request.access.tokens.items().map(|right| right.validity().not_after.map(Into::into)).collect();
    let last_right = ends.and_then(|ends| ends.into_iter().max());
    let expires_at = last_right.into_iter().fold(txn.now + txn.settings.request_lifetime, Timestamp::min);
    if expires_at <= txn.now {
        return Err(Error::denied("the validity of the requested access is over"));
    }
    undecided::check_room(txn, chain.root_grant(), chain.grant())?;
    let interaction =
        request.interaction.as_ref().map(|options| options.start(txn, chain.grant(), seed)).transpose()?;
    let new_items = Plan::new(chain, &tokens)?.new_positions();
    chain.grant_mut().state.await_owner(PendingRequest { tokens, new_items, expires_at, interaction, decided: None })
}
