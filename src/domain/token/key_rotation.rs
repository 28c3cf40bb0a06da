//! Binding a token to a new key (RFC 9635 §6.1.1).

use crate::domain::audit::{self, detail};
use crate::domain::error::{Cause, Error};
use crate::domain::grant::chain::GrantChain;
use crate::domain::grant::model::{Grant, Token};
use crate::domain::ids::GrantId;
use crate::domain::txn::{Columns, Record, Table};
use crate::domain::{Txn, token};
use crate::proof::{BoundKey, VerifiedRotation};
use crate::protocol::audit::{Detail, Event};
use crate::protocol::{AccessToken, DelegationMode, GrantKind, Timestamp};

/// The key of a token that has left its grant's.
#[derive(Clone, Debug)]
pub struct RotatedKey {
    pub key: BoundKey,
    /// How often the token went to other key material.
    pub moves: usize,
}

/// Outlasts a rebound token, so that its holder's second DELETE can still be verified, and succeeds (§6.2).
pub struct LastKey {
    pub key: BoundKey,
    pub until: Timestamp,
}

impl Record for LastKey {
    const TABLE: Table = Table::Misc;
    const PREFIX: &'static str = "token-key/";

    fn columns(&self) -> Columns {
        Columns { due_at: Some(self.until), ..Columns::default() }
    }
}

fn last_key_id(grant: &GrantId, number: u32) -> String {
    format!("{grant}/{number}")
}

impl Token {
    /// The key that uses and manages this token of `grant`.
    pub fn key<'a>(&'a self, grant: &'a Grant) -> &'a BoundKey {
        self.rebound.as_ref().map_or(&grant.key, |rebound| &rebound.key)
    }

    pub fn moves(&self) -> usize {
        self.rebound.as_ref().map_or(0, |rebound| rebound.moves)
    }
}

/// The key that must sign a call to a token's management URI.
pub fn managing_key(txn: &mut Txn, grant: &Grant, number: u32) -> BoundKey {
    match grant.tokens.iter().find(|token| token.number == number) {
        Some(token) => token.key(grant).clone(),
        None => txn.get::<LastKey>(&last_key_id(&grant.id, number)).map_or(grant.key.clone(), |last| last.key.clone()),
    }
}

/// Rotates the token, and moves it and its management token to the new key. The grant and its other tokens stay.
pub fn rebind(
    txn: &mut Txn,
    chain: &mut GrantChain,
    number: u32,
    management: &str,
    rotation: &VerifiedRotation,
) -> Result<AccessToken, Error> {
    let (old, new) = (rotation.old_key().key(), rotation.new_key());
    let position = token::managed(chain, number, management, Cause::NotRotatable)?;
    let live = position.filter(|_| chain.ending().is_none()).and_then(|position| chain.grant().tokens.get(position));
    // Of a token that is gone, the rotation itself says why.
    let Some(token) = live else { return token::rotate(txn, chain, number, management) };

    if token.form.bearer {
        return Err(Error::new(Cause::NotRotatable, "a bearer token has no key to change"));
    }
    let changes_holder = old.key() != new.key();
    let moves = token.moves() + usize::from(changes_holder);
    let holds_operation = |node| chain.path_of(node).is_some_and(|path| path.node().right.is_operation());
    if changes_holder
        && token.nodes.iter().copied().any(holds_operation)
        && let Some(obstacle) = obstacle_to_delegation(chain, moves)
    {
        return Err(Error::new(
            Cause::KeyNotRotatable,
            format!("to move a token with `agent_operation` to another key is to delegate it, and {obstacle}"),
        ));
    }

    let grant = chain.grant_mut();
    for token in grant.tokens.iter_mut().filter(|token| token.number == number) {
        token.rebound = Some(RotatedKey { key: new.clone(), moves });
    }
    let id = last_key_id(&grant.id, number);
    txn.lock::<LastKey>(&id);
    txn.put(&id, LastKey { key: new.clone(), until: grant.expires_at() });
    let reason = Some(format!("to the key {}", new.thumbprint()));
    let detail = Detail { revision: Some(grant.revision), reason, ..detail("rebound") };
    audit::record(txn, &grant.id, Event::Issue, &format!("client:{}", old.thumbprint()), detail);
    token::rotate(txn, chain, number, management)
}

/// The server cannot tell a holder's new key from somebody else's. So a token may move only where a child with that
/// key would be issued at once, and each move counts as a level of the tree.
fn obstacle_to_delegation(chain: &GrantChain, moves: usize) -> Option<String> {
    let policy = chain.delegation();
    Some(match policy.mode {
        _ if chain.grant().kind() == GrantKind::Ask => "what an ask gave cannot be delegated".into(),
        DelegationMode::None => "the owner allows no delegation in this task".into(),
        DelegationMode::Manual => "the owner decides each delegation in this task: request a child grant".into(),
        _ if chain.root_grant().runtime_ref.is_some() => {
            "every key in this task needs `runtime_evidence`: request a child grant".into()
        }
        _ if chain.depth() + moves > usize::from(policy.max_depth) => {
            format!("this task allows a depth of {}, in which each move counts", policy.max_depth)
        }
        DelegationMode::Automatic => return None,
    })
}
