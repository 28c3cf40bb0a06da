//! What an owner does with grants: list, look, decide, revoke, stop and reconcile.

use url::Url;

use super::Service;
use super::acting::{ActingOwner, edit_as};
use super::rules::always::{self, AlwaysRule};
use super::throttle::USER_CODES;
use crate::authority::Right;
use crate::domain::allowance::{Placement, widening};
use crate::domain::grant::decision::{self, load_own, no_such_grant};
use crate::domain::grant::view;
use crate::domain::interaction::identity::{self, Disclosure};
use crate::domain::interaction::{self, confirmation};
use crate::domain::ledger::settlement;
use crate::domain::{Error, GrantChain, GrantId, OwnerRef, Plan, Reservation, Txn};
use crate::protocol::{
    Decision, GrantKind, GrantList, GrantQuery, GrantState, GrantView, Reconcile, ReservationView, Scope,
    SettlementState, Stopped, Timestamp, UnknownOutcomes, Verdict,
};
use crate::store::GrantFilter;

const DEFAULT_PAGE: usize = 100;
const MAX_PAGE: usize = 500;

/// All that an owner is shown of one grant.
pub struct GrantDetails {
    pub chain: GrantChain,
    pub view: GrantView,
    /// For each item of `view.access`, whether the grant already holds it, or something wider.
    pub already_held: Vec<bool>,
    /// Each item of `view.access` with the limits that it would inherit.
    pub effective: Vec<Right>,
    /// When the access would end, if the request were approved now as it stands.
    pub ends_at: Option<Timestamp>,
    /// What approving would tell the client, which every page with an approve button shows.
    pub disclosure: Disclosure,
    /// Waiting asks only: the rule that an answer of `always` would go to, or why there can be none.
    pub always: Option<Result<AlwaysRule, Error>>,
}

pub(super) fn parse_id(id: &str) -> Result<GrantId, Error> {
    GrantId::parse(id).ok_or_else(no_such_grant)
}

/// What an owner's decision came to.
pub(super) struct Decided {
    /// Where the owner's browser must go next.
    pub callback: Option<Url>,
    /// The owner approved, but the client expects somebody else, so the request was denied.
    pub overruled: bool,
}

/// Applies an owner's decision, from whichever face. Its `access` has been through [`Service::expand_given_access`].
pub(super) fn apply_decision(
    txn: &mut Txn,
    owner: &OwnerRef,
    grant: &GrantId,
    decision: &Decision,
    link: Option<&str>,
) -> Result<Decided, Error> {
    let chain = load_own(txn, owner, grant)?;
    let overruled = decision.decision == Verdict::Approve && identity::expects_another(txn, &chain);
    let decision = always::with_scope(&chain, decision)?;
    let callback = decision::decide(txn, owner, grant, &decision, link)?;
    if let Some(access) = decision.access.filter(|_| decision.scope == Scope::Always && !overruled) {
        always::remember(txn, owner, grant, &access)?;
    }
    Ok(Decided { callback, overruled })
}

impl Service {
    /// Returns one page of grant ids, and the cursor for the next.
    pub(super) async fn page_of_ids(
        &self,
        acting: &ActingOwner,
        query: &GrantQuery,
    ) -> Result<(Vec<GrantId>, Option<String>), Error> {
        let limit = query.limit.unwrap_or(DEFAULT_PAGE).clamp(1, MAX_PAGE);
        let cursor =
            |after: &String| GrantId::parse(after).ok_or_else(|| Error::invalid("`after` takes the `next` of a page"));
        let filter = GrantFilter {
            owner: Some(acting.owner.storage_key()),
            state: query.state,
            parent: query.parent.as_deref().map(parse_id).transpose()?,
            before: query.after.as_ref().map(cursor).transpose()?,
            is_root: query.roots.then_some(true),
        };
        let mut ids = self.store.grant_ids(&filter, limit + 1).await?;
        let more = ids.drain(limit.min(ids.len())..).count() > 0;
        let next = ids.last().filter(|_| more).map(GrantId::to_string);
        Ok((ids, next))
    }

    /// Returns one page of grants. It may be short while the cleanup catches up with grants that have just ended.
    pub async fn grants(&self, acting: &ActingOwner, query: &GrantQuery) -> Result<GrantList, Error> {
        let (ids, next) = self.page_of_ids(acting, query).await?;
        let matching = |txn: &mut Txn, id: &GrantId| {
            let chain =
                GrantChain::load(txn, id).filter(|chain| query.state.is_none_or(|state| state == chain.state()))?;
            Some(view::summary(txn, &chain))
        };
        let grants = self.look_up(|txn| txn.find_each(&ids, matching)).await?;
        Ok(GrantList { grants, next })
    }

    pub async fn grant_details(&self, acting: &ActingOwner, id: &str) -> Result<GrantDetails, Error> {
        let grant = parse_id(id)?;
        self.store.read(|txn| load_own(txn, &acting.owner, &grant).map(|chain| details(txn, chain, acting))).await
    }

    /// Like [`Self::grant_details`], plus the grant's 100 newest children.
    pub async fn grant_details_with_children(&self, acting: &ActingOwner, id: &str) -> Result<GrantDetails, Error> {
        let mut details = self.grant_details(acting, id).await?;
        let children = GrantQuery { parent: Some(id.to_owned()), ..GrantQuery::default() };
        details.view.children = Some(self.grants(acting, &children).await?.grants);
        Ok(details)
    }

    /// Checks that an interaction link still leads to a request. Anybody may ask.
    pub async fn check_link(&self, id: &str, link: &str) -> Result<(), Error> {
        let id = GrantId::parse(id).ok_or_else(interaction::dead_link)?;
        let live =
            |txn: &mut Txn| GrantChain::load(txn, &id).filter(|chain| interaction::is_live_link(chain, link)).map(drop);
        self.store.read(|txn| live(txn).ok_or_else(interaction::dead_link)).await
    }

    pub async fn follow_link(&self, acting: &ActingOwner, id: &str, link: &str) -> Result<GrantDetails, Error> {
        let (grant, link) = (parse_id(id)?, link.to_owned());
        self.write_as_owner(acting, move |txn, owner| interaction::follow_link(txn, owner, &grant, &link)).await?;
        self.grant_details(acting, id).await
    }

    /// Returns the link of the request that the code stands for.
    pub async fn enter_code(&self, acting: &ActingOwner, code: String) -> Result<String, Error> {
        let bucket = [(USER_CODES, acting.owner.storage_key())];
        self.throttles.take(&bucket, 1, self.clock.now())?;
        let link = self.write_as_owner(acting, move |txn, owner| interaction::enter_code(txn, owner, &code)).await?;
        self.throttles.refund(&bucket);
        Ok(link)
    }

    /// Decides a request. Returns the client's callback, if the owner's browser must go there.
    pub async fn decide(
        &self,
        acting: &ActingOwner,
        id: &str,
        mut decision: Decision,
        link: Option<String>,
    ) -> Result<Option<Url>, Error> {
        let id = parse_id(id)?;
        let grant = id.clone();
        self.expand_given_access(&mut decision.access).await?;
        let apply = move |txn: &mut Txn, owner: &_| apply_decision(txn, owner, &grant, &decision, link.as_deref());
        let Decided { callback, overruled } = self.write_as_owner(acting, apply).await?;
        self.announce_decision(&id);
        if overruled && callback.is_none() {
            return Err(identity::unknown_user("the client expects somebody else to answer, so it was refused"));
        }
        Ok(callback)
    }

    /// Writes out the resource sets in the access that an owner gives. That is too costly for the transaction.
    pub(super) async fn expand_given_access(&self, access: &mut Option<Vec<Right>>) -> Result<(), Error> {
        let Some(access) = access else { return Ok(()) };
        self.expand_sets(access).await.map(drop)
    }

    /// Wakes whatever waits for the decision on this grant.
    pub(super) fn announce_decision(&self, grant: &GrantId) {
        self.announce_change(grant);
        self.pushes.notify_one();
    }

    /// Ends every grant and request of the owner by one write, and suspends the rules that would issue new ones.
    pub async fn stop_everything(&self, acting: &ActingOwner) -> Result<Stopped, Error> {
        let stop = |txn: &mut Txn, owner: &_| edit_as(txn, owner, |edit, owner| Ok(edit.stop_owner(owner)));
        self.write_as_owner(acting, stop).await.inspect(|_| self.cleanup_wakeup.notify_one())
    }

    pub async fn revoke(&self, acting: &ActingOwner, id: &str) -> Result<(), Error> {
        let id = parse_id(id)?;
        let grant = id.clone();
        self.write_as_owner(acting, move |txn, owner| decision::revoke(txn, owner, &grant))
            .await
            .inspect(|()| self.announce_change(&id))
    }

    pub async fn unknown_outcomes(&self, acting: &ActingOwner, after: &str) -> Result<UnknownOutcomes, Error> {
        if after.contains(char::is_control) {
            return Err(Error::invalid("`after` takes the `next` of a page"));
        }
        let ids =
            self.store.owned::<Reservation>(&self.own_record(acting).await?.account_id(), after, DEFAULT_PAGE).await?;
        let describe = |txn: &mut Txn, id: &String| {
            let reservation = txn.get::<Reservation>(id)?;
            let (call, (server, chosen)) = (reservation.call.as_ref()?, id.split_once('/')?);
            Some(ReservationView {
                id: chosen.to_owned(),
                resource_server: server.to_owned(),
                grant: call.grant.to_string(),
                operation: call.operation.clone(),
                preview: call.preview.clone(),
                reserved_at: call.at.to_string(),
            })
        };
        let reservations = self.look_up(|txn| txn.find_each(&ids, describe)).await?;
        Ok(UnknownOutcomes { reservations, next: ids.last().filter(|_| ids.len() == DEFAULT_PAGE).cloned() })
    }

    pub async fn reconcile(
        &self,
        acting: &ActingOwner,
        reservation: String,
        request: Reconcile,
    ) -> Result<SettlementState, Error> {
        let id = reservation.clone();
        let settle = move |txn: &mut Txn, owner: &_| settlement::reconcile(txn, owner, &id, &request);
        Ok(SettlementState { state: self.write_as_owner(acting, settle).await?, reservation })
    }
}

fn details(txn: &mut Txn, chain: GrantChain, acting: &ActingOwner) -> GrantDetails {
    let mut view = view::summary(txn, &chain);
    view.usage = Some(view::usage(txn, &chain));
    if view.state == GrantState::Pending {
        let required = confirmation::required_challenge(txn, &acting.owner, view.access.iter());
        view.challenge = required.map(|required| required.challenge);
    }
    let mut always = None;
    if view.kind == GrantKind::Ask && view.state == GrantState::Pending {
        always = Some(always::rule_for(txn, &chain));
        view.wider_access = widening::suggested(&view.access).ok();
    }
    let plan = chain.grant().undecided().and_then(|pending| Plan::new(&chain, &pending.tokens).ok());
    let placed = |right: &Right| match plan.iter().flat_map(|plan| &plan.items).find(|(item, _)| item == right) {
        Some((_, place)) => (view::with_inherited(&chain, right, place), matches!(place, Placement::Existing { .. })),
        None => (right.clone(), false),
    };
    let (effective, already_held): (Vec<_>, Vec<_>) = view.access.iter().map(placed).unzip();
    if view.state == GrantState::Pending {
        (view.effective_access, view.already_held) = (Some(effective.clone()), Some(already_held.clone()));
    }
    let ends_at = plan.and_then(|plan| plan.item_ends(&chain, txn.settings).into_iter().max());
    GrantDetails { disclosure: Disclosure::of(txn, &chain), ends_at, always, effective, already_held, view, chain }
}
