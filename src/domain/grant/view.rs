//! A grant as its owner sees it.

use crate::authority::Right;
use crate::domain::directory::keys::vouches_for_display;
use crate::domain::{GrantChain, NodeSource, Placement, Txn, ledger};
use crate::protocol::{ClientView, GrantState, GrantView, Usage};

/// What the grant holds, with what it inherits. For a grant that is over, it is what it last held or asked for.
pub fn held_access(chain: &GrantChain) -> Vec<Right> {
    let grant = chain.grant();
    let live: Vec<_> = chain.held().iter().map(|path| path.issued()).collect();
    match grant.state.request() {
        _ if !live.is_empty() => live,
        Some(pending) if !grant.was_approved() => {
            pending.consent().map_or(&pending.tokens, |consent| &consent.tokens).items().cloned().collect()
        }
        _ => grant.nodes().iter().filter(|node| node.is_held()).map(|node| node.right.clone()).collect(),
    }
}

/// The grant as a list shows it.
pub fn summary(txn: &mut Txn, chain: &GrantChain) -> GrantView {
    let (grant, state) = (chain.grant(), chain.state());
    let (access, approved_access) = match grant.undecided().filter(|_| state == GrantState::Pending) {
        Some(pending) => (pending.tokens.items().cloned().collect(), grant.was_approved().then(|| held_access(chain))),
        None => (held_access(chain), None),
    };
    GrantView {
        id: grant.id.to_string(),
        state,
        revision: grant.revision,
        kind: grant.kind(),
        client: ClientView {
            thumbprint: grant.key.thumbprint().to_owned(),
            name: grant.display.name.clone(),
            verified: vouches_for_display(txn, grant),
        },
        access,
        approved_access,
        effective_access: None,
        already_held: None,
        wider_access: None,
        parent: grant.ancestors.last().map(ToString::to_string),
        root: grant.id.root().to_owned(),
        rule: chain.rule().map(|rule| rule.name.clone()),
        delegation: chain.delegation(),
        created_at: grant.created_at.to_string(),
        expires_at: chain.grants().map(|grant| grant.expires_at()).fold(grant.expires_at(), Ord::min).to_string(),
        usage: None,
        children: None,
        challenge: None,
    }
}

/// What the grant has spent of each of its ceilings.
pub fn usage(txn: &mut Txn, chain: &GrantChain) -> Vec<Usage> {
    let paths = chain.held();
    let of_item = |(item, path)| ledger::usage(txn, &ledger::budgets(path, None), &path.node().right, item);
    paths.iter().enumerate().flat_map(of_item).collect()
}

/// A requested item with the limits that it would inherit in its place.
pub fn with_inherited(chain: &GrantChain, right: &Right, place: &Placement) -> Right {
    let above: Vec<Right> = match place {
        Placement::Existing { node, .. } => chain.path_of(node.reference()).iter().map(|path| path.issued()).collect(),
        Placement::Inherited { source: NodeSource::Parent(node), item, .. } => {
            let parent = chain.parent().and_then(|parent| Some(parent.path_of(*node)?.issued()));
            item.iter().map(|item| item.right.clone()).chain(parent).collect()
        }
        Placement::Inherited { source: NodeSource::Rule(fingerprint), .. } => {
            let mut items = chain.rule().into_iter().flat_map(|rule| &rule.items);
            items.find(|item| item.fingerprint == *fingerprint).iter().map(|item| item.right.clone()).collect()
        }
        _ => Vec::new(),
    };
    above.iter().fold(right.clone(), |right, above| right.under(above.validity(), above.ceilings()))
}
