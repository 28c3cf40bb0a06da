//! A grant together with everything that it rests on: its ancestors, its rule and its owner.
//!
//! Whether a grant is live is worked out from these on every use. So one write ends a whole subtree, however large.

use std::sync::Arc;

use super::model::{Grant, Origin};
use super::state::Approval;
use super::undecided;
use crate::authority::limits::sharing_work;
use crate::authority::{Right, Validity};
use crate::domain::allowance::node::NodeRef;
use crate::domain::{DerivedFrom, Directory, Epoch, Error, GrantId, Lock, Node, NodeSource, Owner, Rule, Table, Txn};
use crate::protocol::{DelegationPolicy, GrantKind, GrantState, Timestamp};

#[derive(Clone)]
pub struct GrantChain {
    pub directory: Arc<Directory>,
    /// The owner. `None` if the task has none yet, or theirs was removed or disabled.
    pub owner: Option<Arc<Owner>>,
    rule: Option<Arc<Rule>>,
    pub now: Timestamp,
    /// The grants above, from the root down to the parent.
    ancestors: Vec<ChainEntry>,
    own: ChainEntry,
}

#[derive(Clone)]
struct ChainEntry {
    grant: Arc<Grant>,
    /// For each node, what it lies beneath today. `None` if that is gone or too narrow.
    parents: Vec<Option<NodeParent>>,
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
    /// Reads a grant and its ancestors, under the lock of their task.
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
            Self { directory, owner, rule, now, ancestors: Vec::new(), own: ChainEntry { grant, parents: Vec::new() } };
        chain.find_parents();
        chain
    }

    /// The chain of a grant directly below this one.
    pub fn extended(mut self, grant: Arc<Grant>) -> Self {
        self.ancestors.push(std::mem::replace(&mut self.own, ChainEntry { grant, parents: Vec::new() }));
        self.find_parents();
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

    /// The grant, for any change but an approval, which goes through [`Self::approve`].
    pub fn grant_mut(&mut self) -> &mut Grant {
        Arc::make_mut(&mut self.own.grant)
    }

    /// Approves the grant, and finds what its new nodes lie beneath.
    pub fn approve(&mut self, approval: Approval, by_owner: bool) -> Result<(), Error> {
        self.grant_mut().state.approve(approval, by_owner).map(|()| self.find_parents())
    }

    /// The grants from the root down to this one.
    pub fn grants(&self) -> impl Iterator<Item = &Grant> {
        self.entries().map(|entry| &*entry.grant)
    }

    /// The depth of delegation: the grants above, plus each key change of a token that one was derived from.
    pub fn depth(&self) -> usize {
        self.ancestors.len()
            + self.grants().filter_map(|grant| Some(grant.derived_from.as_ref()?.key_changes)).sum::<usize>()
    }

    pub fn root_grant(&self) -> &Grant {
        &self.ancestors.first().unwrap_or(&self.own).grant
    }

    /// Stores the grant, with the counts of undecided requests and the time of its next cleanup brought up to date.
    pub fn save(&mut self, txn: &mut Txn) {
        debug_assert!(!self.grant().state.is_processing(), "a grant is stored before its request is evaluated");
        self.count_undecided(txn, self.grant().undecided().is_some());
        let (now, retention) = (self.now, txn.settings.retention);
        let grant = self.grant_mut();
        grant.due_at = match grant.state.end() {
            _ if grant.changes_since_sweep > 0 => now,
            // Nobody can ever look at an unknown client's request that no owner took up.
            Some(end) if grant.owner.is_none() => end.at,
            Some(end) => end.at + retention,
            None => grant.state.request().iter().map(|it| it.expires_at).fold(grant.expires_at(), Timestamp::min),
        };
        txn.put::<Grant>(&self.own.grant.id, self.own.grant.clone());
    }

    /// Puts the grant's request into the counts of those that wait for the owner, or takes it out.
    pub fn count_undecided(&mut self, txn: &mut Txn, waits: bool) {
        if waits != self.grant().counted_undecided {
            undecided::adjust(txn, self.root_grant(), self.grant(), if waits { 1 } else { -1 });
            self.grant_mut().counted_undecided = waits;
        }
    }

    /// The standing rule of the task's client, if it has stood ever since the root was requested.
    pub fn rule(&self) -> Option<&Rule> {
        self.rule.as_deref()
    }

    pub fn rule_is_suspended(&self) -> bool {
        self.owner.as_ref().zip(self.rule()).is_some_and(|(owner, rule)| owner.has_suspended(&rule.name))
    }

    /// The epoch in which the task's owner now acts.
    pub fn epoch(&self) -> Epoch {
        self.owner.as_ref().map_or(self.directory.epoch, |owner| self.directory.epoch_of(owner))
    }

    /// A name in this right that no resource server accepts for the owner's authority of `epoch`.
    pub fn unserved<'a>(&self, epoch: Epoch, right: &'a Right) -> Option<&'a str> {
        self.directory.unserved(self.owner.as_ref()?, epoch, right)
    }

    /// Charges this transaction's CPU time to the rule, whose client can start any number of tasks.
    pub fn charge_cpu_to_rule(&self, txn: &mut Txn) -> Result<(), Error> {
        self.rule().map_or(Ok(()), |rule| txn.charge_cpu(Lock::new(Table::Misc, &Rule::id(&rule.owner, &rule.name))))
    }

    pub fn delegation(&self) -> DelegationPolicy {
        match self.root_grant().origin {
            Origin::Root { delegation: Some(policy), .. } => policy,
            _ => self.rule().map(|rule| rule.delegation).unwrap_or_default(),
        }
    }

    /// The grant's state now, whatever was last written.
    pub fn state(&self) -> GrantState {
        match self.end_reason() {
            Some(end) => end.state,
            None if self.modification_lapsed() => GrantState::Approved,
            None => self.grant().state.recorded(),
        }
    }

    pub fn modification_lapsed(&self) -> bool {
        let grant = self.grant();
        grant.was_approved() && grant.state.request().is_some_and(|pending| self.now >= pending.expires_at)
    }

    /// Why the grant is over, if it is.
    pub fn end_reason(&self) -> Option<EndReason> {
        let revoked = |reason| Some(EndReason { state: GrantState::Revoked, reason });
        let own = self.own.end_reason(self.now);
        if self.grant().state.end().is_some() {
            return own;
        }
        if self.grant().owner.is_some() && self.owner.is_none() {
            return revoked("its owner was removed or disabled");
        }
        if own.is_none()
            && self.root_grant().stop_epoch_at_start < self.owner.as_deref().and_then(Owner::last_stop_epoch)
        {
            return revoked("its owner stopped everything");
        }
        match self.ancestors.iter().find_map(|entry| entry.end_reason(self.now)) {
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
        self.entries().zip(self.entries().skip(1)).all(|(above, entry)| {
            entry.grant.derived_from.as_ref().is_none_or(|source| {
                self.now < source.until
                    && above.holds(&source.token_digest)
                    && self.may_keep_derived(source, &entry.grant)
            })
        })
    }

    /// Whether the resource server may still hold what it derived: a key that is taken away must lose all it had.
    fn may_keep_derived(&self, source: &DerivedFrom, derived: &Grant) -> bool {
        self.directory.resource_servers.get(&source.server).is_some_and(|server| {
            let mut names =
                derived.nodes().iter().filter(|node| node.is_held()).flat_map(|node| node.right.action_names());
            server.key == *derived.key.key()
                && self.owner.as_ref().is_some_and(|owner| server.accepts(owner, source.epoch))
                && names.all(|name| server.tokens.may_derive.matches(name))
        })
    }

    /// The path of the grant's node at `position`, unless it has lost what it rested on.
    pub fn path(&self, mut position: usize) -> Option<AllowancePath<'_>> {
        let mut path = AllowancePath { nodes: Vec::with_capacity(self.ancestors.len() + 1), rule: None };
        let mut above = self.ancestors.iter().rev();
        let mut entry = &self.own;
        loop {
            path.nodes.push((&entry.grant, entry.grant.nodes().get(position)?));
            match (*entry.parents.get(position)?)? {
                NodeParent::Top => return Some(path),
                NodeParent::Rule(item) => {
                    let rule = self.rule()?;
                    path.rule = Some((rule, &rule.items.get(item)?.right));
                    return Some(path);
                }
                NodeParent::Successor(next) => position = next,
                NodeParent::Parent(next) => (entry, position) = (above.next()?, next),
            }
        }
    }

    /// The unexpired items that the grant holds, in the order in which they were requested.
    pub fn held(&self) -> Vec<AllowancePath<'_>> {
        let grant = self.grant();
        let mut seen = std::collections::HashSet::new();
        (grant.state.approval().into_iter().flat_map(|approval| approval.specs.items()))
            .filter(|number| seen.insert(**number))
            .filter_map(|number| self.path(grant.position_of(*number)?))
            .filter(|path| self.now < path.until())
            .collect()
    }

    /// The path of a node, if it is still as it was when the reference was made.
    pub fn path_of(&self, node: NodeRef) -> Option<AllowancePath<'_>> {
        self.path(self.grant().position_of(node.0)?).filter(|path| path.node().version == node.1)
    }

    /// The position of the node that `right`, once placed beneath `node`, lies beneath today.
    pub fn support(&self, node: NodeRef, right: &Right) -> Option<usize> {
        self.own.support(node, right)
    }

    fn entries(&self) -> impl Iterator<Item = &ChainEntry> {
        self.ancestors.iter().chain([&self.own])
    }

    fn find_parents(&mut self) {
        let grant = self.grant();
        let parent = |node: &Node| match &node.source {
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
        self.own.parents = sharing_work(|| grant.nodes().iter().map(parent).collect());
    }
}

impl ChainEntry {
    fn is_supported(&self, position: usize) -> bool {
        match self.parents.get(position) {
            Some(Some(NodeParent::Successor(next))) => matches!(self.parents.get(*next), Some(Some(_))),
            parent => matches!(parent, Some(Some(_))),
        }
    }

    fn holds(&self, token_digest: &str) -> bool {
        let is_as_issued = |node: &NodeRef| {
            let same = |position: &usize| self.grant.nodes().get(*position).is_some_and(|now| now.version == node.1);
            self.grant.position_of(node.0).filter(same).is_some_and(|position| self.is_supported(position))
        };
        self.grant.tokens().iter().any(|token| token.digest == token_digest && token.nodes.iter().all(is_as_issued))
    }

    fn support(&self, NodeRef(number, version): NodeRef, right: &Right) -> Option<usize> {
        let nodes = self.grant.nodes();
        let fits = |node: &Node| node.right.contains(right).is_ok();
        let same = (self.grant.position_of(number))
            .filter(|position| nodes.get(*position).is_some_and(|node| node.version == version || fits(node)));
        let split =
            || nodes.iter().position(|node| node.shared_budgets.iter().any(|s| s.number == number) && fits(node));
        same.or_else(split).filter(|position| self.is_supported(*position))
    }

    fn end_reason(&self, now: Timestamp) -> Option<EndReason> {
        let grant = &self.grant;
        let state = match grant.state.end() {
            Some(end) => end.state,
            None if now < grant.expires_at() => return self.lost_support(now),
            None if grant.state.recorded() == GrantState::Denied => GrantState::Denied,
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

    /// The end of a grant whose nodes lost what they lay beneath. A child ends with any of its nodes.
    /// A root may also hold what the owner gave by hand, and keeps that.
    fn lost_support(&self, now: Timestamp) -> Option<EndReason> {
        self.grant.nodes().first()?;
        let mut supported = (self.grant.nodes().iter().zip(&self.parents))
            .filter(|(node, _)| node.is_held() && now < node.until)
            .map(|(_, parent)| parent.is_some());
        let reason = match self.grant.kind() {
            GrantKind::Child if !supported.all(|supported| supported) => "its parent no longer holds what it delegated",
            GrantKind::Root | GrantKind::Ask if !supported.any(|supported| supported) => {
                "its standing rule no longer allows it"
            }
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
        let shared =
            self.nodes.iter().flat_map(|(_, node)| &node.shared_budgets).map(|s| (Validity::default(), &s.ceilings));
        (self.rights_above().map(|right| (right.validity(), right.ceilings())).chain(shared))
            .filter(|(validity, ceilings)| *validity != Validity::default() || !ceilings.is_empty())
            .fold(self.node().right.clone(), |right, (validity, ceilings)| right.under(validity, ceilings))
    }
}
