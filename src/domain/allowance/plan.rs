//! Where requested items go in the allowance tree. Nothing here makes a fresh budget without the owner.

use std::collections::{BTreeMap, HashMap};

use super::node::{DelegatedItem, Node, NodeSource, SharedBudget};
use crate::authority::{Ceilings, Right};
use crate::domain::grant::state::{Approval, Consent};
use crate::domain::{AllowancePath, Epoch, Error, GrantChain, Origin, RequestedTokens, RuleItem, Settings};
use crate::protocol::{OneOrMany, Timestamp};

/// How many budgets of its own grant one node may draw on. Each split of an item adds one.
const MAX_SHARED_BUDGETS: usize = 16;
/// How many replaced nodes a grant keeps for its earlier tokens and children.
const MAX_REPLACED_NODES: usize = 1024;

/// What a request would make of a grant.
pub struct Plan {
    /// Each distinct item that is requested.
    pub items: Vec<(Right, Placement)>,
    pub tokens: RequestedTokens,
    /// What the owner was shown as new.
    shown: Vec<Right>,
}

/// Where a requested right would go.
#[derive(Clone)]
pub enum Placement {
    /// Within this node, which the grant holds.
    Existing { node: Node, unchanged: bool },
    /// Beneath the rule's item, or the assertion's.
    Inherited { source: NodeSource, item: Option<DelegatedItem>, epoch: Option<Epoch>, until: Option<Timestamp> },
    /// Only the owner can give it.
    NeedsApproval,
}

impl Placement {
    /// Whether this is more than the grant holds and its rule allows.
    fn is_new(&self) -> bool {
        matches!(self, Self::NeedsApproval | Self::Inherited { item: Some(_), .. })
    }
}

/// The position of the item that `right` is, or else of the first that contains it.
pub fn first_containing(items: &[Right], right: &Right) -> Option<usize> {
    items.iter().position(|item| item == right).or_else(|| items.iter().position(|item| fits(item, right)))
}

fn fits(above: &Right, right: &Right) -> bool {
    above.permits(right) && above.contains(right).is_ok()
}

/// Why `right` fits none of the items above, by the nearest miss.
pub fn why_wider<'a>(right: &Right, above: impl IntoIterator<Item = &'a Right>) -> String {
    let names_alike =
        |item: &&Right| item.name() == right.name() && right.operations().all(|op| item.names_operation(op));
    let above: Vec<_> = above.into_iter().collect();
    let nearest = above.iter().copied().find(names_alike).or(above.first().copied());
    nearest.and_then(|item| item.contains(right).err()).map_or("it holds no access".into(), |why| why.to_string())
}

/// Puts each right beneath the first of these paths that contains it.
pub fn attach_to_paths<'a>(
    paths: &[AllowancePath],
    access: impl Iterator<Item = &'a Right>,
    problem: &str,
) -> Result<Vec<DelegatedItem>, Error> {
    let held: Vec<_> = paths.iter().map(|path| (path.issued(), path.node().reference())).collect();
    let placement = |(right, number): (&Right, u32)| match held.iter().find(|(issued, _)| fits(issued, right)) {
        Some((_, above)) => Ok(DelegatedItem { number, right: right.clone(), parent: *above }),
        None => Err(Error::denied(format!(
            "access[{}] {problem}: {}",
            number - 1,
            why_wider(right, held.iter().map(|(issued, _)| issued))
        ))),
    };
    access.zip(1..).map(placement).collect()
}

impl Plan {
    pub fn new(chain: &GrantChain, requested: &RequestedTokens) -> Result<Self, Error> {
        // A node that a resource server has stopped accepting is of no use to keep.
        let is_accepted = |path: &AllowancePath| {
            let node = path.node();
            node.epoch == chain.epoch()
                || chain.unserved(node.epoch, &node.right) == chain.unserved(chain.epoch(), &node.right)
        };
        let held: Vec<_> =
            chain.held().into_iter().filter(is_accepted).map(|path| (path.node(), path.issued())).collect();
        let parent = chain.parent();
        let mut items: Vec<(Right, Placement)> = Vec::new();
        for right in requested.items() {
            if items.iter().all(|(earlier, _)| earlier != right) {
                let placement = match within_held(&held, right) {
                    Some(placement) => placement,
                    None => beneath_source(chain, parent.as_ref(), right)?,
                };
                items.push((right.clone(), placement));
            }
        }
        Ok(Self { items, tokens: requested.clone(), shown: Vec::new() })
    }

    /// Plans an approval again. If a right's parent or rule has expired since the owner saw it, the right is dropped:
    /// granting it now would leave out the limits that were shown.
    pub fn consented(chain: &GrantChain, consent: &Consent) -> Result<Self, Error> {
        let plan = Self::new(chain, &consent.tokens)?;
        if plan.items.is_empty() {
            return Ok(plan);
        }
        let confined = |right: &Right| match plan.is_new(right) {
            true => {
                let shown = consent.new_items.get(first_containing(&consent.new_items, right)?)?;
                Some(right.under(shown.validity(), shown.ceilings()))
            }
            false => Some(right.clone()),
        };
        let requested =
            (consent.tokens.with_items(|items| items.iter().filter_map(confined).collect())).ok_or_else(|| {
                Error::denied("the parent grant or standing rule has expired or was removed: request again")
            })?;
        Ok(Self { shown: consent.new_items.clone(), ..Self::new(chain, &requested)? })
    }

    fn is_new(&self, right: &Right) -> bool {
        self.items.iter().any(|(item, placement)| placement.is_new() && item == right)
    }

    pub fn new_positions(&self) -> Vec<usize> {
        self.tokens.items().enumerate().filter(|(_, right)| self.is_new(right)).map(|(position, _)| position).collect()
    }

    /// For each item that the owner cut into several, the one budget that the parts share.
    fn shared_by_parts(&self, chain: &mut GrantChain) -> HashMap<usize, SharedBudget> {
        let mut parts = vec![0; self.shown.len()];
        self.needing_approval()
            .filter_map(|right| first_containing(&self.shown, right))
            .for_each(|source| parts[source] += 1);
        let cut = self.shown.iter().enumerate().filter(|(source, _)| parts[*source] > 1);
        cut.map(|(source, item)| {
            (source, SharedBudget { number: chain.grant_mut().next_number(), ceilings: item.ceilings().clone() })
        })
        .collect()
    }

    pub fn needing_approval(&self) -> impl Iterator<Item = &Right> {
        self.items.iter().filter(|(_, placement)| matches!(placement, Placement::NeedsApproval)).map(|(right, _)| right)
    }

    pub fn only_narrows(&self) -> bool {
        self.items.iter().all(|(_, placement)| matches!(placement, Placement::Existing { .. }))
    }

    /// When each right would end if the plan were approved now.
    pub fn item_ends(&self, chain: &GrantChain, settings: &Settings) -> Vec<Timestamp> {
        let source_ends = chain.grant().derived_from.as_ref().map(|source| source.until);
        let parent_ends = chain.parent().map(|parent| parent.grant().expires_at());
        let end = |(right, placement): &(Right, Placement)| {
            let start = right.validity().not_before.map_or(chain.now, |start| chain.now.max(start.into()));
            let default_end = start + settings.grant_lifetime;
            match placement {
                Placement::Existing { node, unchanged: true } => node.until,
                Placement::Existing { node, .. } => ends(right).map_or(node.until, |end| end.min(node.until)),
                Placement::Inherited { item, until, .. } => {
                    let own_end = ends(right).into_iter().chain(item.as_ref().and_then(|item| ends(&item.right))).min();
                    let own_end = own_end.or(until.filter(|_| item.is_some())).or(parent_ends).unwrap_or(default_end);
                    until.iter().copied().chain(source_ends).fold(own_end, Timestamp::min)
                }
                Placement::NeedsApproval => ends(right).into_iter().chain(parent_ends).min().unwrap_or(default_end),
            }
        };
        self.items.iter().map(end).collect()
    }

    /// The approval that the plan comes to. New top nodes date from `epoch`, when the decision was made.
    pub fn into_approval(self, chain: &mut GrantChain, settings: &Settings, epoch: Epoch) -> Result<Approval, Error> {
        if self.items.is_empty() {
            return Ok(Approval { nodes: Vec::new(), specs: OneOrMany::Many(Vec::new()) });
        }
        let (now, item_ends) = (chain.now, self.item_ends(chain, settings));
        let mut claims: HashMap<u32, usize> = HashMap::new();
        for (_, placement) in &self.items {
            if let Placement::Existing { node, .. } = placement {
                *claims.entry(node.number).or_default() += 1;
            }
        }

        let shared = self.shared_by_parts(chain);
        let mut nodes = BTreeMap::new();
        let mut numbers = Vec::with_capacity(self.items.len());
        for ((right, placement), until) in self.items.iter().zip(item_ends) {
            let mut fresh = |right: Right, source, shared_budgets, epoch| {
                let number = chain.grant_mut().next_number();
                Node { number, version: 0, right, source, shared_budgets, epoch, until }
            };
            let node = match placement {
                Placement::Existing { node, unchanged: true } => node.clone(),
                Placement::Existing { node, .. } => {
                    let right = right.under(node.right.validity(), node.right.ceilings());
                    if claims.get(&node.number) == Some(&1) {
                        Node { version: node.version + 1, right, until, ..node.clone() }
                    } else {
                        fresh(right, node.source.clone(), budgets_after_split(node)?, node.epoch)
                    }
                }
                Placement::Inherited { source, item, epoch: epoch_above, .. } => {
                    let validity = item.as_ref().map(|item| item.right.validity()).unwrap_or_default();
                    let right = right.under(validity, &Ceilings::default());
                    let shared_budgets = item
                        .iter()
                        .map(|item| SharedBudget { number: item.number, ceilings: item.right.ceilings().clone() });
                    fresh(right, source.clone(), shared_budgets.collect(), epoch_above.unwrap_or(epoch))
                }
                Placement::NeedsApproval => {
                    let budget = first_containing(&self.shown, right).and_then(|source| shared.get(&source));
                    fresh(right.clone(), NodeSource::Owner, Vec::from_iter(budget.cloned()), epoch)
                }
            };
            numbers.push(node.number);
            nodes.insert(node.number, node);
        }
        if nodes.values().all(|node| node.until <= now) {
            return Err(Error::denied("the validity of the requested access is over"));
        }

        let replaced = replaced_nodes(chain, &nodes);
        nodes.extend(replaced.into_iter().map(|node| (node.number, node)));
        let number_of = |right: &Right| numbers.get(self.items.iter().position(|(item, _)| item == right)?).copied();
        let specs = (self.tokens.with_items(|items| items.iter().filter_map(number_of).collect()))
            .ok_or_else(|| Error::denied("no access is left to grant"))?;
        Ok(Approval { nodes: nodes.into_values().collect(), specs })
    }
}

fn ends(right: &Right) -> Option<Timestamp> {
    right.validity().not_after.map(Timestamp::from)
}

fn within_held(held: &[(&Node, Right)], right: &Right) -> Option<Placement> {
    let existing = |node: &Node, unchanged| Placement::Existing { node: node.clone(), unchanged };
    if let Some((node, _)) = held.iter().find(|(node, issued)| node.right == *right || issued == right) {
        return Some(existing(node, true));
    }
    let (node, issued) = held.iter().find(|(_, issued)| fits(issued, right))?;
    // Leaving out a ceiling inherits it, which changes nothing.
    Some(existing(node, right.under(issued.validity(), issued.ceilings()) == *issued))
}

fn beneath_source(chain: &GrantChain, parent: Option<&GrantChain>, right: &Right) -> Result<Placement, Error> {
    match (&chain.grant().origin, parent) {
        (Origin::Child { items, .. }, Some(parent)) => beneath_assertion(items, parent, right),
        (Origin::Root { .. }, _) => Ok(beneath_rule(chain, right, |_| true)),
        // A sub-agent was given less on purpose, so no rule answers for it.
        (Origin::Ask, Some(asker)) if asker.grant().ancestors.is_empty() => {
            Ok(beneath_rule(chain, right, |item| item.answers_asks))
        }
        _ => Ok(Placement::NeedsApproval),
    }
}

fn beneath_rule(chain: &GrantChain, right: &Right, applies: fn(&RuleItem) -> bool) -> Placement {
    let mut items = chain.rule().into_iter().flat_map(|rule| &rule.items);
    items.find(|item| applies(item) && fits(&item.right, right)).map_or(Placement::NeedsApproval, |item| {
        Placement::Inherited {
            source: NodeSource::Rule(item.fingerprint.clone()),
            item: None,
            epoch: None,
            until: ends(&item.right),
        }
    })
}

fn beneath_assertion(delegated: &[DelegatedItem], parent: &GrantChain, right: &Right) -> Result<Placement, Error> {
    let mut why_not = None;
    for item in delegated.iter().filter(|item| fits(&item.right, right)) {
        let Some(path) = parent.support(item.parent, right).and_then(|position| parent.path(position)) else {
            why_not = Some("the parent's grant no longer holds the requested access".to_owned());
            continue;
        };
        match path.issued().contains(right) {
            Err(why) => why_not = Some(format!("the requested access is wider than the parent's grant: {why}")),
            Ok(()) => {
                return Ok(Placement::Inherited {
                    source: NodeSource::Parent(path.node().reference()),
                    item: Some(item.clone()),
                    epoch: Some(path.node().epoch),
                    until: Some(path.until()),
                });
            }
        }
    }
    Err(Error::denied(why_not.unwrap_or_else(|| {
        let why = why_wider(right, delegated.iter().map(|item| &item.right));
        format!("the requested access is wider than the parent's assertion: {why}")
    })))
}

/// The shared budgets of a part of this node. All the parts draw on the budget of the whole.
fn budgets_after_split(node: &Node) -> Result<Vec<SharedBudget>, Error> {
    if node.shared_budgets.len() >= MAX_SHARED_BUDGETS {
        return Err(Error::denied(format!("an item may be split into parts at most {MAX_SHARED_BUDGETS} times over")));
    }
    let own = SharedBudget { number: node.number, ceilings: node.right.ceilings().clone() };
    Ok(node.shared_budgets.iter().cloned().chain([own]).collect())
}

/// The grant's earlier nodes that a new one contains. They go beneath it, so that widening revokes nothing.
fn replaced_nodes(chain: &GrantChain, held: &BTreeMap<u32, Node>) -> Vec<Node> {
    (chain.grant().nodes().iter().enumerate().rev())
        .filter(|(position, old)| {
            !held.contains_key(&old.number) && chain.now < old.until && chain.path(*position).is_some()
        })
        .filter_map(|(_, old)| {
            let successor = held.values().find(|new| fits(&new.right, &old.right))?;
            Some(Node { source: NodeSource::Successor(successor.number), ..old.clone() })
        })
        .take(MAX_REPLACED_NODES)
        .collect()
}
