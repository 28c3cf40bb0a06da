//! A grant as it is stored. It holds digests of its tokens and links, never their values.

use crate::authority::{Ceilings, Right};
use crate::domain::directory::{Epoch, OwnerRef};
use crate::domain::ids::GrantId;
use crate::domain::interaction::identity::Identity;
use crate::domain::token::derivation::DerivedFrom;
use crate::domain::token::key_rotation::RotatedKey;
use crate::domain::token::kind::TokenKind;
use crate::domain::txn::{Columns, Lock, Record, Table};
use crate::proof::{BoundKey, PublicKey};
use crate::protocol::{ClientDisplay, DelegationPolicy, Finish, GrantKind, GrantState, OneOrMany, Timestamp};

#[derive(Clone, Debug)]
pub struct Grant {
    pub id: GrantId,
    /// From the root down to the parent.
    pub ancestors: Vec<GrantId>,
    pub origin: Origin,
    /// Of a child that a resource server derived.
    pub source: Option<Box<DerivedFrom>>,
    pub key: BoundKey,
    pub display: ClientDisplay,
    /// The session that an attestor vouched for.
    pub runtime_ref: Option<String>,
    /// Of a root whose attestor had no rule. A rule that is made for the task names this key.
    pub attestor: Option<PublicKey>,
    /// Of a root: the last time that its owner had stopped everything when it became theirs.
    pub after_stop: Option<Epoch>,
    /// Missing until somebody signs in through the link or code of an unknown key's request.
    pub owner: Option<OwnerRef>,
    pub identity: Option<Box<Identity>>,
    pub created_at: Timestamp,
    pub revision: u64,
    pub continuation: Continuation,
    pub approval: Option<Approval>,
    /// The first request or, beside an approval, a modification.
    pub pending: Option<Pending>,
    /// Its request is among those counted as waiting for the owner.
    pub counted_undecided: bool,
    pub notice: Option<UndeliveredOutcome>,
    pub tokens: Vec<Token>,
    /// The last number given to a node or a token.
    pub last_number: u32,
    pub end: Option<RecordedEnd>,
    /// Counts the changes that may have ended a child, since housekeeping last looked at the children.
    pub unreviewed_changes: u32,
    pub due_at: Timestamp,
}

#[derive(Clone, Debug)]
pub enum Origin {
    Root {
        rule: Option<RuleRef>,
        /// The owner's choice, which comes before the rule's.
        delegation: Option<DelegationPolicy>,
    },
    Child {
        /// A derived child has none.
        assertion_jti: Option<String>,
        /// The assertion's items. All that the child ever holds hangs beneath them.
        offers: Vec<DelegatedItem>,
    },
    Ask,
}

#[derive(Clone, Debug)]
pub struct RuleRef {
    pub name: String,
    pub since: Epoch,
}

#[derive(Clone, Debug)]
pub struct DelegatedItem {
    pub number: u32,
    pub right: Right,
    pub above: NodeRef,
}

#[derive(Clone, Debug)]
pub struct Approval {
    /// In the order of their numbers.
    pub nodes: Vec<Node>,
    /// The tokens that the client gets, each as the numbers of its nodes.
    pub tokens: OneOrMany<TokenSpec<u32>>,
}

/// One token that is asked for or approved.
#[derive(Clone, Debug)]
pub struct TokenSpec<Item> {
    pub label: Option<String>,
    pub items: Vec<Item>,
    pub form: TokenKind,
}

pub type RequestedTokens = OneOrMany<TokenSpec<Right>>;

impl<Item> OneOrMany<TokenSpec<Item>> {
    pub fn items(&self) -> impl Iterator<Item = &Item> {
        self.as_slice().iter().flat_map(|token| &token.items)
    }

    /// The same tokens with other items. A token left with none is dropped (RFC 9635 §3.2.2).
    pub fn with_items<New>(&self, mut items: impl FnMut(&[Item]) -> Vec<New>) -> Option<OneOrMany<TokenSpec<New>>> {
        self.filter_map(|token| {
            let items = items(&token.items);
            (!items.is_empty()).then(|| TokenSpec { label: token.label.clone(), items, form: token.form.clone() })
        })
    }
}

/// An approved item in the allowance tree. It only ever narrows.
#[derive(Clone, Debug)]
pub struct Node {
    pub number: u32,
    /// Counts the times that it was narrowed.
    pub version: u32,
    /// Without what it inherits from above.
    pub right: Right,
    pub above: NodeSource,
    /// Budgets of this same grant that it also draws on: its assertion item, and the nodes that it was split from.
    pub shares: Vec<SharedBudget>,
    pub epoch: Epoch,
    pub until: Timestamp,
}

impl Node {
    pub fn reference(&self) -> NodeRef {
        NodeRef(self.number, self.version)
    }

    /// A node that a wider one replaced stays for the tokens and children that point at it.
    pub fn is_held(&self) -> bool {
        !matches!(self.above, NodeSource::Successor(_))
    }
}

/// A node's number and version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NodeRef(pub u32, pub u32);

#[derive(Clone, Debug)]
pub enum NodeSource {
    /// Nothing but the owner's decision.
    Owner,
    /// The item of the standing rule with this fingerprint.
    Rule(String),
    Parent(NodeRef),
    /// The node of the same grant that replaced it.
    Successor(u32),
}

#[derive(Clone, Debug)]
pub struct SharedBudget {
    pub number: u32,
    pub ceilings: Ceilings,
}

#[derive(Clone, Debug)]
pub struct Token {
    pub number: u32,
    pub digest: String,
    pub management_digest: String,
    pub label: Option<String>,
    pub form: TokenKind,
    /// Of the JWTs that were given out in place of its value.
    pub jwt_digests: Vec<String>,
    pub nodes: Vec<NodeRef>,
    /// See [`Token::key`].
    pub rebound: Option<RotatedKey>,
    pub issued_at: Timestamp,
    pub expires_at: Timestamp,
}

#[derive(Clone, Debug, Default)]
pub struct Continuation {
    /// Missing once the client has been told that the grant is over.
    pub digest: Option<String>,
    /// The call that gave out the current token. Its own token is good until the current one is used.
    pub last_call: Option<LastCall>,
    pub poll_after: Timestamp,
}

#[derive(Clone, Debug)]
pub struct LastCall {
    pub token_digest: String,
    pub content_digest: String,
    /// With the call's token, this gives every secret in its answer again.
    pub salt: String,
}

#[derive(Clone, Debug)]
pub struct Pending {
    pub wanted: RequestedTokens,
    /// The positions, among the wanted items, of those that only the owner could give when they were requested.
    pub new_items: Vec<usize>,
    pub expires_at: Timestamp,
    pub interaction: Option<Interaction>,
    /// With a finish method, a decision has no effect until the client shows the `interact_ref` (RFC 9635 §2.5.2).
    pub unredeemed: Option<AwaitingInteractRef>,
}

impl Pending {
    pub fn finish(&self) -> Option<&Callback> {
        self.interaction.as_ref()?.finish.as_ref()
    }

    /// The finish method, if only the owner's browser can carry it out.
    pub fn callback(&self) -> Option<&Callback> {
        self.finish().filter(|finish| !finish.request.is_push())
    }

    /// It asks only who the owner is.
    pub fn is_subject_only(&self) -> bool {
        self.wanted.as_slice().is_empty()
    }

    /// Whether it is approved only through the client's link or code.
    pub fn needs_link(&self) -> bool {
        self.callback().is_some() || self.is_subject_only()
    }
}

#[derive(Clone, Debug)]
pub struct Interaction {
    pub modes: StartModes,
    pub link_digest: Option<String>,
    pub code_digest: Option<String>,
    pub finish: Option<Callback>,
}

#[derive(Clone, Copy, Debug)]
pub struct StartModes {
    pub redirect: bool,
    pub app: bool,
    pub user_code: bool,
    pub user_code_uri: bool,
}

#[derive(Clone, Debug)]
pub struct Callback {
    pub request: Finish,
    pub server_nonce: String,
    /// The Open Payments endpoint, if the request was made there.
    pub dialect_endpoint: Option<String>,
}

#[derive(Clone, Debug)]
pub struct AwaitingInteractRef {
    pub interact_ref_digest: String,
    /// Missing if the owner said no.
    pub consent: Option<Consent>,
}

#[derive(Clone, Debug)]
pub struct Consent {
    pub wanted: RequestedTokens,
    /// What the owner was shown as new, or wrote in answer to an ask.
    pub new_items: Vec<Right>,
    pub delegation: Option<DelegationPolicy>,
    pub epoch: Epoch,
    /// The latest end that the owner allows.
    pub until: Option<Timestamp>,
}

/// How a request ended while the client was away.
#[derive(Clone, Copy, Debug)]
pub struct UndeliveredOutcome {
    pub news: RequestOutcome,
    /// It was sent once, and is kept in case that answer was lost.
    pub told: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestOutcome {
    Approved,
    Denied,
    Unanswered,
}

#[derive(Clone, Copy, Debug)]
pub struct RecordedEnd {
    pub state: GrantState,
    pub at: Timestamp,
}

impl Grant {
    pub fn kind(&self) -> GrantKind {
        match self.origin {
            Origin::Root { .. } => GrantKind::Root,
            Origin::Child { .. } => GrantKind::Child,
            Origin::Ask => GrantKind::Ask,
        }
    }

    pub fn nodes(&self) -> &[Node] {
        self.approval.as_ref().map_or(&[], |approval| &approval.nodes)
    }

    pub fn position_of(&self, number: u32) -> Option<usize> {
        self.nodes().binary_search_by_key(&number, |node| node.number).ok()
    }

    pub fn next_number(&mut self) -> u32 {
        self.last_number += 1;
        self.last_number
    }

    /// When its last item ends or, before approval, when the request lapses.
    pub fn expires_at(&self) -> Timestamp {
        let last_item = self.nodes().iter().filter(|node| node.is_held()).map(|node| node.until).max();
        let request = self.pending.as_ref().map(|pending| pending.expires_at);
        last_item.or(request).or_else(|| self.subject_until()).unwrap_or(self.created_at)
    }

    /// The request that waits for the owner.
    pub fn undecided(&self) -> Option<&Pending> {
        self.pending.as_ref().filter(|pending| pending.unredeemed.is_none() && self.end.is_none())
    }

    /// The state as it was last written. [`super::chain::GrantChain::state`] also weighs the time and all that is above.
    pub fn recorded_state(&self) -> GrantState {
        let consent = self.pending.as_ref().and_then(|pending| pending.unredeemed.as_ref()?.consent.as_ref());
        match self.end {
            Some(end) => end.state,
            None if self.undecided().is_some() => GrantState::Pending,
            None if self.approval.is_some() || consent.is_some() => GrantState::Approved,
            None => GrantState::Denied,
        }
    }

    pub fn client_actor(&self) -> String {
        format!("client:{}", self.key.thumbprint())
    }
}

impl Record for Grant {
    const TABLE: Table = Table::Grants;

    fn columns(&self) -> Columns {
        Columns {
            owner: self.owner.as_ref().map(OwnerRef::storage_key),
            parent: self.ancestors.last().map(GrantId::to_string),
            state: Some(self.recorded_state().to_string()),
            due_at: Some(self.due_at),
        }
    }

    fn lock(id: &str) -> Lock {
        Lock::tree(id)
    }

    fn heap_bytes(&self) -> usize {
        let offers = if let Origin::Child { offers, .. } = &self.origin { offers.as_slice() } else { &[] };
        let consent = self.pending.iter().filter_map(|pending| pending.unredeemed.as_ref()?.consent.as_ref());
        let wanted = self.pending.iter().map(|pending| &pending.wanted).chain(consent.map(|consent| &consent.wanted));
        let held = self.nodes().iter().map(|node| &node.right).chain(offers.iter().map(|offer| &offer.right));
        Right::pattern_bytes(held.chain(wanted.flat_map(RequestedTokens::items)))
    }
}
