//! Where requested items go in the allowance tree. Nothing here makes a fresh budget without the owner.

pub mod widening;

use std::collections::{BTreeMap, HashMap};

use super::directory::{Epoch, RuleItem};
use super::grant::chain::{AllowancePath, GrantChain};
use super::grant::model::{Approval, Consent, DelegatedItem, Node, NodeSource, Origin, RequestedTokens, SharedBudget};
use super::settings::Settings;
use crate::authority::{Ceilings, Right};
use crate::domain::error::Error;
use crate::protocol::{OneOrMany, Timestamp};

/// How many budgets of its own grant one node may draw on. Each split of an item adds one.
const MAX_SHARES: usize = 16;
/// How many replaced nodes a grant keeps for its earlier tokens and children.
const MAX_REPLACED_NODES: usize = 1024;

/// What a request would make of a grant.
pub struct Plan {
    /// Each distinct item that is requested.
    pub items: Vec<(Right, Placement)>,
    pub wanted: RequestedTokens,
    /// What the owner was shown as new.
    shown: Vec<Right>,
}

#[derive(Clone)]
pub enum Placement {
    /// Within this node, which the grant holds.
    Existing { node: Node, unchanged: bool },
    /// Beneath the rule's item, or the assertion's.
    Inherited { above: NodeSource, offer: Option<DelegatedItem>, epoch: Option<Epoch>, until: Option<Timestamp> },
    /// Only the owner can give it.
    NeedsApproval,
}

impl Placement {
    /// Whether this is more than the grant holds and its rule allows.
    fn is_new(&self) -> bool {
        matches!(self, Self::NeedsApproval | Self::Inherited { offer: Some(_), .. })
    }
}

/// The position of the item that `right` is, or else of the first that contains it.
pub fn source_among(items: &[Right], right: &Right) -> Option<usize> {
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
    nearest.and_then(|item| item.contains(right).err()).map_or("nothing there holds it".into(), |why| why.to_string())
}

/// Hangs each item of an assertion beneath the first item of the parent that contains it.
pub fn attach_to_parent(parent: &GrantChain, access: &[Right]) -> Result<Vec<DelegatedItem>, Error> {
    attach_to_paths(&parent.held(), access.iter(), "of the assertion is wider than the parent's grant")
}

/// Hangs each right beneath the first of these paths that contains it.
pub fn attach_to_paths<'a>(
    paths: &[AllowancePath],
    access: impl Iterator<Item = &'a Right>,
    complaint: &str,
) -> Result<Vec<DelegatedItem>, Error> {
    let held: Vec<_> = paths.iter().map(|path| (path.issued(), path.node().reference())).collect();
    let place = |(right, number): (&Right, u32)| match held.iter().find(|(issued, _)| fits(issued, right)) {
        Some((_, above)) => Ok(DelegatedItem { number, right: right.clone(), above: *above }),
        None => Err(Error::denied(format!(
            "access[{}] {complaint}: {}",
            number - 1,
            why_wider(right, held.iter().map(|(issued, _)| issued))
        ))),
    };
    access.zip(1..).map(place).collect()
}

impl Plan {
    pub fn new(chain: &GrantChain, wanted: &RequestedTokens) -> Result<Self, Error> {
        // A node that a resource server has stopped honouring is of no use to keep.
        let honoured = |path: &AllowancePath| {
            let node = path.node();
            node.epoch == chain.epoch()
                || chain.unserved(node.epoch, &node.right) == chain.unserved(chain.epoch(), &node.right)
        };
        let held: Vec<_> = chain.held().into_iter().filter(honoured).map(|path| (path.node(), path.issued())).collect();
        let parent = chain.parent();
        let mut items: Vec<(Right, Placement)> = Vec::new();
        for right in wanted.items() {
            if items.iter().all(|(earlier, _)| earlier != right) {
                let place = match within_held(&held, right) {
                    Some(place) => place,
                    None => beneath_source(chain, parent.as_ref(), right)?,
                };
                items.push((right.clone(), place));
            }
        }
        Ok(Self { items, wanted: wanted.clone(), shown: Vec::new() })
    }

    /// An item that was shown with the limits of something above it may have lost that since, by expiry or with its
    /// rule. It is then left out, and does not become new without them.
    pub fn consented(chain: &GrantChain, consent: &Consent) -> Result<Self, Error> {
        let plan = Self::new(chain, &consent.wanted)?;
        if plan.items.is_empty() {
            return Ok(plan);
        }
        let confined = |right: &Right| match plan.is_new(right) {
            true => {
                let shown = consent.new_items.get(source_among(&consent.new_items, right)?)?;
                Some(right.under(shown.validity(), shown.ceilings()))
            }
            false => Some(right.clone()),
        };
        let wanted = (consent.wanted.with_items(|items| items.iter().filter_map(confined).collect()))
            .ok_or_else(|| Error::denied("what the request rested on has ended, so it must be made again"))?;
        Ok(Self { shown: consent.new_items.clone(), ..Self::new(chain, &wanted)? })
    }

    fn is_new(&self, right: &Right) -> bool {
        self.items.iter().any(|(item, place)| place.is_new() && item == right)
    }

    pub fn new_positions(&self) -> Vec<usize> {
        self.wanted.items().enumerate().filter(|(_, right)| self.is_new(right)).map(|(position, _)| position).collect()
    }

    /// For each item that the owner cut into several, the one budget that the parts share.
    fn shared_by_parts(&self, chain: &mut GrantChain) -> HashMap<usize, SharedBudget> {
        let mut parts = vec![0; self.shown.len()];
        self.additional().filter_map(|right| source_among(&self.shown, right)).for_each(|source| parts[source] += 1);
        let cut = self.shown.iter().enumerate().filter(|(source, _)| parts[*source] > 1);
        cut.map(|(source, item)| {
            (source, SharedBudget { number: chain.grant_mut().next_number(), ceilings: item.ceilings().clone() })
        })
        .collect()
    }

    pub fn additional(&self) -> impl Iterator<Item = &Right> {
        self.items.iter().filter(|(_, place)| matches!(place, Placement::NeedsApproval)).map(|(right, _)| right)
    }

    pub fn only_narrows(&self) -> bool {
        self.items.iter().all(|(_, place)| matches!(place, Placement::Existing { .. }))
    }

    /// Returns when each item would end if the plan were applied now.
    pub fn item_ends(&self, chain: &GrantChain, settings: &Settings) -> Vec<Timestamp> {
        let source_ends = chain.grant().source.as_ref().map(|source| source.until);
        let parent_ends = chain.parent().map(|parent| parent.grant().expires_at());
        let end = |(right, place): &(Right, Placement)| {
            let start = right.validity().not_before.map_or(chain.now, |start| chain.now.max(start.into()));
            let default_end = start + settings.grant_lifetime;
            match place {
                Placement::Existing { node, unchanged: true } => node.until,
                Placement::Existing { node, .. } => ends(right).map_or(node.until, |end| end.min(node.until)),
                Placement::Inherited { offer, until, .. } => {
                    let delegated_end = offer.as_ref().and_then(|offer| ends(&offer.right));
                    let own_end = ends(right).into_iter().chain(delegated_end).min();
                    let own_end = own_end.or(until.filter(|_| offer.is_some())).or(parent_ends).unwrap_or(default_end);
                    until.iter().copied().chain(source_ends).fold(own_end, Timestamp::min)
                }
                Placement::NeedsApproval => ends(right).into_iter().chain(parent_ends).min().unwrap_or(default_end),
            }
        };
        self.items.iter().map(end).collect()
    }

    /// Makes the plan the grant's approval. New top nodes date from `epoch`, when the decision was made.
    pub fn apply(self, chain: &mut GrantChain, settings: &Settings, epoch: Epoch) -> Result<(), Error> {
        if self.items.is_empty() {
            chain.set_approval(Approval { nodes: Vec::new(), tokens: OneOrMany::Many(Vec::new()) });
            return Ok(());
        }
        let now = chain.now;
        let item_ends = self.item_ends(chain, settings);
        let mut claims: HashMap<u32, usize> = HashMap::new();
        for (_, place) in &self.items {
            if let Placement::Existing { node, .. } = place {
                *claims.entry(node.number).or_default() += 1;
            }
        }

        let shared = self.shared_by_parts(chain);
        let mut nodes = BTreeMap::new();
        let mut numbers = Vec::with_capacity(self.items.len());
        for ((right, place), until) in self.items.iter().zip(item_ends) {
            let mut fresh = |right: Right, above, epoch, until| {
                let number = chain.grant_mut().next_number();
                Node { number, version: 0, right, above, shares: Vec::new(), epoch, until }
            };
            let node = match place {
                Placement::Existing { node, unchanged: true } => node.clone(),
                Placement::Existing { node, .. } => {
                    let right = right.under(node.right.validity(), node.right.ceilings());
                    if claims.get(&node.number) == Some(&1) {
                        Node { version: node.version + 1, right, until, ..node.clone() }
                    } else {
                        Node { shares: split_shares(node)?, ..fresh(right, node.above.clone(), node.epoch, until) }
                    }
                }
                Placement::Inherited { above, offer, epoch: epoch_above, .. } => {
                    let validity = offer.as_ref().map(|offer| offer.right.validity()).unwrap_or_default();
                    let right = right.under(validity, &Ceilings::default());
                    let shares = offer
                        .iter()
                        .map(|offer| SharedBudget { number: offer.number, ceilings: offer.right.ceilings().clone() });
                    Node {
                        shares: shares.collect(),
                        ..fresh(right, above.clone(), epoch_above.unwrap_or(epoch), until)
                    }
                }
                Placement::NeedsApproval => {
                    let shares =
                        source_among(&self.shown, right).and_then(|source| shared.get(&source)).into_iter().cloned();
                    Node { shares: shares.collect(), ..fresh(right.clone(), NodeSource::Owner, epoch, until) }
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
        let tokens = (self.wanted.with_items(|items| items.iter().filter_map(number_of).collect()))
            .ok_or_else(|| Error::denied("no access is left to grant"))?;
        chain.set_approval(Approval { nodes: nodes.into_values().collect(), tokens });
        Ok(())
    }
}

fn ends(right: &Right) -> Option<Timestamp> {
    right.validity().not_after.map(Timestamp::from)
}

fn within_held(held: &[(&Node, Right)], right: &Right) -> Option<Placement> {
    let place = |node: &Node, unchanged| Placement::Existing { node: node.clone(), unchanged };
    if let Some((node, _)) = held.iter().find(|(node, issued)| node.right == *right || issued == right) {
        return Some(place(node, true));
    }
    let (node, issued) = held.iter().find(|(_, issued)| fits(issued, right))?;
    // Leaving out a ceiling inherits it, which changes nothing.
    Some(place(node, right.under(issued.validity(), issued.ceilings()) == *issued))
}

fn beneath_source(chain: &GrantChain, parent: Option<&GrantChain>, right: &Right) -> Result<Placement, Error> {
    match (&chain.grant().origin, parent) {
        (Origin::Child { offers, .. }, Some(parent)) => beneath_assertion(offers, parent, right),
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
            above: NodeSource::Rule(item.fingerprint.clone()),
            offer: None,
            epoch: None,
            until: ends(&item.right),
        }
    })
}

fn beneath_assertion(offers: &[DelegatedItem], parent: &GrantChain, right: &Right) -> Result<Placement, Error> {
    let mut refusal = None;
    for offer in offers.iter().filter(|offer| fits(&offer.right, right)) {
        let Some(path) = parent.support(offer.above, right).and_then(|position| parent.path(position)) else {
            refusal = Some("the parent's grant no longer holds the requested access".to_owned());
            continue;
        };
        match path.issued().contains(right) {
            Err(why) => refusal = Some(format!("the requested access is wider than the parent's grant: {why}")),
            Ok(()) => {
                return Ok(Placement::Inherited {
                    above: NodeSource::Parent(path.node().reference()),
                    offer: Some(offer.clone()),
                    epoch: Some(path.node().epoch),
                    until: Some(path.until()),
                });
            }
        }
    }
    Err(Error::denied(refusal.unwrap_or_else(|| {
        let why = why_wider(right, offers.iter().map(|offer| &offer.right));
        format!("the requested access is wider than the parent's assertion: {why}")
    })))
}

/// Several items cut from one node all draw on its budget.
fn split_shares(node: &Node) -> Result<Vec<SharedBudget>, Error> {
    if node.shares.len() >= MAX_SHARES {
        return Err(Error::denied(format!("an item may be split into parts at most {MAX_SHARES} times over")));
    }
    let own = SharedBudget { number: node.number, ceilings: node.right.ceilings().clone() };
    Ok(node.shares.iter().cloned().chain([own]).collect())
}

/// The grant's earlier nodes that a new one contains. They hang beneath it, so that widening revokes nothing.
fn replaced_nodes(chain: &GrantChain, held: &BTreeMap<u32, Node>) -> Vec<Node> {
    (chain.grant().nodes().iter().enumerate().rev())
        .filter(|(position, old)| {
            !held.contains_key(&old.number) && chain.now < old.until && chain.path(*position).is_some()
        })
        .filter_map(|(_, old)| {
            let successor = held.values().find(|new| fits(&new.right, &old.right))?;
            Some(Node { above: NodeSource::Successor(successor.number), ..old.clone() })
        })
        .take(MAX_REPLACED_NODES)
        .collect()
}
