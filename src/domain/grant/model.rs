//! The record of a grant. It holds digests of its tokens and links, never their values.

use super::state::{Lifecycle, PendingRequest};
use crate::authority::Right;
use crate::domain::interaction::model::Identity;
use crate::domain::{
    Columns, DelegatedItem, DerivedFrom, Epoch, GrantId, Lock, Node, OwnerRef, Record, ReleasedSubject,
    RequestedTokens, Table, Token,
};
use crate::proof::{BoundKey, PublicKey};
use crate::protocol::{ClientDisplay, DelegationPolicy, GrantKind, Timestamp};

#[derive(Clone, Debug)]
pub struct Grant {
    pub id: GrantId,
    /// The grants above it, from the root down to the parent.
    pub ancestors: Vec<GrantId>,
    pub origin: Origin,
    pub derived_from: Option<Box<DerivedFrom>>,
    pub key: BoundKey,
    pub display: ClientDisplay,
    /// The session that an attestor vouched for.
    pub runtime_ref: Option<String>,
    /// Roots only: the attestor's key, if it had no rule. A rule that is made for the task names this key.
    pub attestor: Option<PublicKey>,
    /// Roots only: the owner's stop epoch when the grant was assigned to them. A later stop revokes the task.
    pub stop_epoch_at_start: Option<Epoch>,
    /// The owner. An unknown client's request has none until somebody signs in through its link or code.
    pub owner: Option<OwnerRef>,
    pub identity: Option<Box<Identity>>,
    pub created_at: Timestamp,
    pub revision: u64,
    pub continuation: Continuation,
    pub state: Lifecycle,
    /// Its request is among those counted as waiting for the owner.
    pub counted_undecided: bool,
    /// The last number given to a node or a token.
    pub last_number: u32,
    /// How many changes may have ended a child since cleanup last swept the children.
    pub changes_since_sweep: u32,
    /// When cleanup next looks at it.
    pub due_at: Timestamp,
}

/// How a grant came to be.
#[derive(Clone, Debug)]
pub enum Origin {
    Root {
        rule: Option<RuleRef>,
        /// The owner's choice, which comes before the rule's.
        delegation: Option<DelegationPolicy>,
    },
    Child {
        /// The id of the parent's assertion. A derived child has none.
        assertion_jti: Option<String>,
        /// What the parent delegated. All that the child ever holds lies beneath these.
        items: Vec<DelegatedItem>,
    },
    Ask,
}

/// A standing rule as it has stood since one epoch.
#[derive(Clone, Debug)]
pub struct RuleRef {
    pub name: String,
    pub since: Epoch,
}

/// What the server keeps of a grant's continuation tokens (RFC 9635 §5).
#[derive(Clone, Debug, Default)]
pub struct Continuation {
    /// The current token's digest. There is none once the client has been told that the grant is over.
    pub digest: Option<String>,
    /// The call that gave out the current token. Its own token is good until the current one is used.
    pub last_call: Option<LastCall>,
    pub poll_after: Timestamp,
}

#[derive(Clone, Debug)]
pub struct LastCall {
    pub token_digest: String,
    pub content_digest: String,
    /// A salt that, with the call's token, gives every secret in its answer again.
    pub salt: String,
}

impl Grant {
    pub fn kind(&self) -> GrantKind {
        match self.origin {
            Origin::Root { .. } => GrantKind::Root,
            Origin::Child { .. } => GrantKind::Child,
            Origin::Ask => GrantKind::Ask,
        }
    }

    /// Whether it is approved, or was before it ended.
    pub fn was_approved(&self) -> bool {
        self.state.granted().is_some()
    }

    pub fn undecided(&self) -> Option<&PendingRequest> {
        self.state.undecided()
    }

    pub fn nodes(&self) -> &[Node] {
        self.state.approval().map_or(&[], |approval| &approval.nodes)
    }

    pub fn tokens(&self) -> &[Token] {
        self.state.granted().map_or(&[], |granted| &granted.tokens)
    }

    /// The position in [`Self::nodes`] of the node with this number.
    pub fn position_of(&self, number: u32) -> Option<usize> {
        self.nodes().binary_search_by_key(&number, |node| node.number).ok()
    }

    pub fn next_number(&mut self) -> u32 {
        self.last_number += 1;
        self.last_number
    }

    pub fn released_subject(&self) -> Option<&ReleasedSubject> {
        self.identity.as_ref()?.released.as_ref()
    }

    /// When its last right ends or, before approval, when the request lapses.
    pub fn expires_at(&self) -> Timestamp {
        let last_right = self.nodes().iter().filter(|node| node.is_held()).map(|node| node.until).max();
        let request = self.state.request().map(|request| request.expires_at);
        last_right.or(request).or(self.released_subject().map(ReleasedSubject::until)).unwrap_or(self.created_at)
    }

    /// Its client, as the audit log names it.
    pub fn client_actor(&self) -> String {
        client_actor(&self.key)
    }
}

/// The holder of this key, as the audit log names them.
pub fn client_actor(key: &BoundKey) -> String {
    format!("client:{}", key.thumbprint())
}

impl Record for Grant {
    const TABLE: Table = Table::Grants;

    fn columns(&self) -> Columns {
        Columns {
            owner: self.owner.as_ref().map(OwnerRef::storage_key),
            parent: self.ancestors.last().map(GrantId::to_string),
            state: Some(self.state.recorded().to_string()),
            due_at: Some(self.due_at),
        }
    }

    fn lock(id: &str) -> Lock {
        Lock::task(id)
    }

    fn heap_bytes(&self) -> usize {
        let delegated = if let Origin::Child { items, .. } = &self.origin { items.as_slice() } else { &[] };
        let request = self.state.request();
        let consented = request.and_then(PendingRequest::consent).map(|consent| &consent.tokens);
        let requested = request.map(|request| &request.tokens).into_iter().chain(consented);
        let held = self.nodes().iter().map(|node| &node.right).chain(delegated.iter().map(|item| &item.right));
        Right::pattern_bytes(held.chain(requested.flat_map(RequestedTokens::items)))
    }
}
