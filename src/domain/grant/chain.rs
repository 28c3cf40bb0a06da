//! A grant together with everything that it rests on: its ancestors, its rule and its owner.
//!
//! Whether a grant is live is worked out from these on every use. So one write ends a whole subtree, however large.

use std::sync::Arc;

use super::model::{Grant, Node, NodeRef, NodeSource, Origin};
use crate::authority::limits::sharing_work;
use crate::authority::{Right, Validity};
use crate::domain::Txn;
use crate::domain::directory::{Directory, Epoch, Owner, Rule};
use crate::domain::error::Error;
use crate::domain::ids::GrantId;
use crate::domain::txn::{Lock, Table};
use crate::protocol::{DelegationPolicy, GrantKind, GrantState, Timestamp};

#[derive(Clone)]
pub struct GrantChain {
    pub directory: Arc<Directory>,
    /// Missing if the tree has no owner yet, or theirs was removed or disabled.
    pub owner: Option<Arc<Owner>>,
    rule: Option<Arc<Rule>>,
    pub now: Timestamp,
    /// From the root down to the parent.
    ancestors: Vec<ChainEntry>,
    own: ChainEntry,
}

#[derive(Clone)]
struct ChainEntry {
    grant: Arc<Grant>,
    /// For each node, where it hangs today. `None` if what it hung from is gone or too narrow.
    links: Vec<Option<NodeParent>>,
}

#[derive(Clone, Copy)]
enum NodeParent {
    Top,
    Rule(usize),
    Parent(usize),
    Successor(usize),
}

/// A node and all above it, from the bottom up.
pub struct AllowancePath<'a> {
    pub nodes: Vec<(&'a Grant, &'a Node)>,
    /// The rule, and its item.
    pub rule: Option<(&'a Rule, &'a Right)>,
}

/// Why a grant is over.
#[derive(Clone, Copy, Debug)]
pub struct EndReason {
    pub state: GrantState,
    pub reason: &'static str,
}

impl GrantChain {
    pub fn load(txn: &mut Txn, id: &GrantId) -> Option<Self> {
        txn.directory();
        let grant = txn.get_for_update::<Grant>(id)?;
        // All are read before any is missed, so that the store fetches them together.
        let ancestors: Vec<_> = grant.ancestors.iter().map(|id| txn.get_for_update::<Grant>(id)).collect();
        let mut grants = ancestors.into_iter().chain([Some(grant)]);
        let root = Self::root(txn, grants.next()??);
        grants.try_fold(root, |chain, grant| Some(chain.extended(grant?)))
    }

    pub fn root(txn: &mut Txn, grant: Arc<Grant>) -> Self {
        let (directory, now) = (txn.directory(), txn.now);
        let owner = grant.owner.as_ref().and_then(|owner| txn.owner(owner));
        let rule = match (&grant.origin, &grant.owner) {
            (Origin::Root { rule: Some(rule), .. }, Some(owner)) => {
                txn.get::<Rule>(&Rule::id(&owner.name, &rule.name)).filter(|found| found.since == rule.since)
            }
            _ => None,
        };
        let mut chain =
            Self { directory, owner, rule, now, ancestors: Vec::new(), own: ChainEntry { grant, links: Vec::new() } };
        chain.relink();
        chain
    }

    /// The chain of a grant directly below this one.
    pub fn extended(mut self, grant: Arc<Grant>) -> Self {
        self.ancestors.push(std::mem::replace(&mut self.own, ChainEntry { grant, links: Vec::new() }));
        self.relink();
        self
    }

    pub fn parent(&self) -> Option<Self> {
        let mut chain = self.clone();
        chain.own = chain.ancestors.pop()?;
        Some(chain)
    }

    pub fn grant(&self) -> &Grant {
        &self.own.grant
    }

    /// For anything but the approval, which [`Self::set_approval`] changes.
    pub fn grant_mut(&mut self) -> &mut Grant {
        Arc::make_mut(&mut self.own.grant)
    }

    pub fn set_approval(&mut self, approval: super::model::Approval) {
        self.grant_mut().approval = Some(approval);
        self.relink();
    }

    /// Ends all that the grant holds by then at the latest.
    pub fn end_by(&mut self, until: Timestamp) {
        let nodes = self.grant_mut().approval.iter_mut().flat_map(|approval| &mut approval.nodes);
        nodes.for_each(|node| node.until = node.until.min(until));
    }

    /// From the root down to the grant itself.
    pub fn grants(&self) -> impl Iterator<Item = &Grant> {
        self.levels().map(|level| &*level.grant)
    }

    /// The levels above the grant, in which the moves of each token that was derived from count.
    pub fn depth(&self) -> usize {
        self.ancestors.len() + self.grants().filter_map(|grant| Some(grant.source.as_ref()?.moves)).sum::<usize>()
    }

    pub fn root_grant(&self) -> &Grant {
        &self.ancestors.first().unwrap_or(&self.own).grant
    }

    pub fn save(&mut self, txn: &mut Txn) {
        super::undecided::recount(txn, self);
        let (now, retention) = (self.now, txn.settings.retention);
        let grant = self.grant_mut();
        grant.due_at = match grant.end {
            _ if grant.unreviewed_changes > 0 => now,
            // Nobody can ever look at an unknown key's request that no owner took up.
            Some(end) if grant.owner.is_none() => end.at,
            Some(end) => end.at + retention,
            None => grant.pending.iter().map(|pending| pending.expires_at).fold(grant.expires_at(), Timestamp::min),
        };
        txn.put::<Grant>(&self.own.grant.id, self.own.grant.clone());
    }

    /// The standing rule of the tree's client, if it has stood ever since the root was requested.
    pub fn rule(&self) -> Option<&Rule> {
        self.rule.as_deref()
    }

    pub fn rule_is_suspended(&self) -> bool {
        self.owner.as_ref().zip(self.rule()).is_some_and(|(owner, rule)| owner.has_suspended(&rule.name))
    }

    /// The epoch in which the tree's owner now acts.
    pub fn epoch(&self) -> Epoch {
        self.owner.as_ref().map_or(self.directory.epoch, |owner| self.directory.epoch_of(owner))
    }

    /// A name in this right that no resource server honours for the owner's authority of `epoch`.
    pub fn unserved<'a>(&self, epoch: Epoch, right: &'a Right) -> Option<&'a str> {
        self.directory.unserved(self.owner.as_ref()?, epoch, right)
    }

    /// A rule's client can start any number of trees, so the rule answers for them all.
    pub fn charge_cpu_to_rule(&self, txn: &mut Txn) -> Result<(), Error> {
        self.rule().map_or(Ok(()), |rule| txn.charge_cpu(Lock::new(Table::Misc, &Rule::id(&rule.owner, &rule.name))))
    }

    pub fn delegation(&self) -> DelegationPolicy {
        match self.root_grant().origin {
            Origin::Root { delegation: Some(policy), .. } => policy,
            _ => self.rule().map(|rule| rule.delegation).unwrap_or_default(),
        }
    }

    pub fn state(&self) -> GrantState {
        match self.ending() {
            Some(ending) => ending.state,
            None if self.modification_lapsed() => GrantState::Approved,
            None => self.grant().recorded_state(),
        }
    }

    pub fn modification_lapsed(&self) -> bool {
        let grant = self.grant();
        grant.approval.is_some() && grant.pending.as_ref().is_some_and(|pending| self.now >= pending.expires_at)
    }

    pub fn ending(&self) -> Option<EndReason> {
        let revoked = |reason| Some(EndReason { state: GrantState::Revoked, reason });
        let own = self.own.ending(self.now);
        if self.grant().end.is_some() {
            return own;
        }
        if self.grant().owner.is_some() && self.owner.is_none() {
            return revoked("its owner was removed or disabled");
        }
        if own.is_none() && self.root_grant().after_stop < self.owner.as_deref().and_then(Owner::last_stop_epoch) {
            return revoked("its owner stopped everything");
        }
        match self.ancestors.iter().find_map(|level| level.ending(self.now)) {
            Some(EndReason { state: GrantState::Expired, .. }) => {
                Some(EndReason { state: GrantState::Expired, reason: "a grant above it expired" })
            }
            Some(_) => revoked("a grant above it has ended"),
            None if own.is_none() && !self.sources_hold() => revoked("the token that it was derived from has ended"),
            None => own,
        }
    }

    /// Whether each derived grant on the chain still has the token that it came from (RFC 9767 §4).
    fn sources_hold(&self) -> bool {
        self.levels().zip(self.levels().skip(1)).all(|(above, level)| {
            level.grant.source.as_ref().is_none_or(|source| {
                self.now < source.until
                    && above.holds(&source.token_digest)
                    && source.is_still_allowed(self, &level.grant)
            })
        })
    }

    /// The path of the grant's node at `position`, unless it has lost what it rested on.
    pub fn path(&self, mut position: usize) -> Option<AllowancePath<'_>> {
        let mut path = AllowancePath { nodes: Vec::with_capacity(self.ancestors.len() + 1), rule: None };
        let mut above = self.ancestors.iter().rev();
        let mut level = &self.own;
        loop {
            path.nodes.push((&level.grant, level.grant.nodes().get(position)?));
            match (*level.links.get(position)?)? {
                NodeParent::Top => return Some(path),
                NodeParent::Rule(item) => {
                    let rule = self.rule()?;
                    path.rule = Some((rule, &rule.items.get(item)?.right));
                    return Some(path);
                }
                NodeParent::Successor(next) => position = next,
                NodeParent::Parent(next) => (level, position) = (above.next()?, next),
            }
        }
    }

    /// The unexpired items that the grant holds, in the order in which they were requested.
    pub fn held(&self) -> Vec<AllowancePath<'_>> {
        let grant = self.grant();
        let mut seen = std::collections::HashSet::new();
        (grant.approval.iter().flat_map(|approval| approval.tokens.items()))
            .filter(|number| seen.insert(**number))
            .filter_map(|number| self.path(grant.position_of(*number)?))
            .filter(|path| self.now < path.until())
            .collect()
    }

    /// The path of a node, if it is still as it was when the reference was made.
    pub fn path_of(&self, node: NodeRef) -> Option<AllowancePath<'_>> {
        self.path(self.grant().position_of(node.0)?).filter(|path| path.node().version == node.1)
    }

    /// The position of the node that `right`, once placed beneath `node`, hangs from today.
    pub fn support(&self, node: NodeRef, right: &Right) -> Option<usize> {
        self.own.support(node, right)
    }

    fn levels(&self) -> impl Iterator<Item = &ChainEntry> {
        self.ancestors.iter().chain([&self.own])
    }

    fn relink(&mut self) {
        let grant = self.grant();
        let link = |node: &Node| match &node.above {
            NodeSource::Owner => Some(NodeParent::Top),
            NodeSource::Parent(above) => self.ancestors.last()?.support(*above, &node.right).map(NodeParent::Parent),
            NodeSource::Successor(number) => grant.position_of(*number).map(NodeParent::Successor),
            // An edited rule's new ceilings and validity bind the node from above, so they are no reason to end it.
            NodeSource::Rule(fingerprint) => {
                let Rule { items, .. } = self.rule().filter(|rule| rule.has_kept(node.epoch, &node.right))?;
                (items.iter().position(|item| item.fingerprint == *fingerprint))
                    .or_else(|| items.iter().position(|item| item.right.permits(&node.right)))
                    .map(NodeParent::Rule)
            }
        };
        // With a bound of its own, the answer does not depend on what else a decision has checked.
        self.own.links = sharing_work(|| grant.nodes().iter().map(link).collect());
    }
}

impl ChainEntry {
    fn is_linked(&self, position: usize) -> bool {
        match self.links.get(position) {
            Some(Some(NodeParent::Successor(next))) => matches!(self.links.get(*next), Some(Some(_))),
            link => matches!(link, Some(Some(_))),
        }
    }

    fn holds(&self, token_digest: &str) -> bool {
        let is_as_issued = |node: &NodeRef| {
            let same = |position: &usize| self.grant.nodes().get(*position).is_some_and(|now| now.version == node.1);
            self.grant.position_of(node.0).filter(same).is_some_and(|position| self.is_linked(position))
        };
        self.grant.tokens.iter().any(|token| token.digest == token_digest && token.nodes.iter().all(is_as_issued))
    }

    fn support(&self, NodeRef(number, version): NodeRef, right: &Right) -> Option<usize> {
        let nodes = self.grant.nodes();
        let fits = |node: &Node| node.right.contains(right).is_ok();
        let same = (self.grant.position_of(number))
            .filter(|position| nodes.get(*position).is_some_and(|node| node.version == version || fits(node)));
        let split = || nodes.iter().position(|node| node.shares.iter().any(|s| s.number == number) && fits(node));
        same.or_else(split).filter(|position| self.is_linked(*position))
    }

    fn ending(&self, now: Timestamp) -> Option<EndReason> {
        let grant = &self.grant;
        let state = match grant.end {
            Some(end) => end.state,
            None if now < grant.expires_at() => return self.loss(now),
            None if grant.recorded_state() == GrantState::Denied => GrantState::Denied,
            None => GrantState::Expired,
        };
        let reason = match state {
            GrantState::Denied => "it was denied",
            GrantState::Cancelled => "its client cancelled it",
            GrantState::Expired => "it expired",
            _ => "it was revoked",
        };
        Some(EndReason { state, reason })
    }

    /// A child ends with any of its items. A root may also hold what the owner gave by hand, and keeps that.
    fn loss(&self, now: Timestamp) -> Option<EndReason> {
        self.grant.nodes().first()?;
        let mut linked = (self.grant.nodes().iter().zip(&self.links))
            .filter(|(node, _)| node.is_held() && now < node.until)
            .map(|(_, link)| link.is_some());
        let reason = match self.grant.kind() {
            GrantKind::Child if !linked.all(|linked| linked) => "its parent no longer holds what it delegated",
            GrantKind::Root | GrantKind::Ask if !linked.any(|linked| linked) => "its standing rule no longer allows it",
            _ => return None,
        };
        Some(EndReason { state: GrantState::Revoked, reason })
    }
}

impl<'a> AllowancePath<'a> {
    /// The bottom node. A path is never empty.
    pub fn node(&self) -> &'a Node {
        self.nodes[0].1
    }

    pub fn until(&self) -> Timestamp {
        let rule_ends = self.rule.and_then(|(_, item)| item.validity().not_after).map(Timestamp::from);
        self.nodes.iter().map(|(_, node)| node.until).chain(rule_ends).fold(self.node().until, Timestamp::min)
    }

    /// The rights above the bottom node.
    pub fn rights_above(&self) -> impl Iterator<Item = &'a Right> {
        self.nodes.iter().skip(1).map(|(_, node)| &node.right).chain(self.rule.map(|(_, right)| right))
    }

    /// The bottom node's right with all that it inherits, as clients and resource servers see it.
    pub fn issued(&self) -> Right {
        let shared = self.nodes.iter().flat_map(|(_, node)| &node.shares).map(|s| (Validity::default(), &s.ceilings));
        (self.rights_above().map(|right| (right.validity(), right.ceilings())).chain(shared))
            .filter(|(validity, ceilings)| *validity != Validity::default() || !ceilings.is_empty())
            .fold(self.node().right.clone(), |right, (validity, ceilings)| right.under(validity, ceilings))
    }
}
