//! A standing rule, and its items.

use super::{Epoch, Otherwise};
use crate::authority::Right;
use crate::domain::Error;
use crate::proof::{PublicKey, digest};
use crate::protocol::{DelegationPolicy, Timestamp};

const MAX_NARROWINGS: usize = 32;

/// A standing rule, stored by [`Rule::id`]. [`super::Edit`] sets `since`, `budget` and `narrowings`.
#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub owner: String,
    /// A name that is unique among its owner's rules.
    pub name: String,
    pub key: PublicKey,
    /// Whether the key vouches for clients' keys, and is not a client itself.
    pub attestor: bool,
    pub items: Vec<RuleItem>,
    pub otherwise: Otherwise,
    pub delegation: DelegationPolicy,
    /// The exact finish URIs that the client may use, or none for any.
    pub finish_uris: Vec<String>,
    pub requests_per_minute: Option<u32>,
    pub from_config: bool,
    pub since: Epoch,
    /// The epoch that names its counters. A rule of the configuration file keeps them through a new key or an absence.
    pub budget: Epoch,
    /// What it allowed after each of its latest edits that took something away.
    pub narrowings: Vec<(Epoch, Vec<Right>)>,
}

directory_record! {
    Rule, "rule/",
    fn heap_bytes(&self) -> usize {
        Right::pattern_bytes(self.items.iter().map(|item| &item.right))
    }
}

impl Rule {
    /// Makes a rule that allows nothing yet, and asks its owner.
    pub fn new(owner: &str, name: &str, key: PublicKey) -> Self {
        Self {
            owner: owner.to_owned(),
            name: name.to_owned(),
            key,
            attestor: false,
            items: Vec::new(),
            otherwise: Otherwise::Ask,
            delegation: DelegationPolicy::default(),
            finish_uris: Vec::new(),
            requests_per_minute: None,
            from_config: false,
            since: 0,
            budget: 0,
            narrowings: Vec::new(),
        }
    }

    /// Returns the id of a rule. No name has a slash.
    pub fn id(owner: &str, name: &str) -> String {
        format!("{owner}/{name}")
    }

    /// Whether no edit since `epoch` took the right away, even for a while.
    pub fn has_kept(&self, epoch: Epoch, right: &Right) -> bool {
        let mut later = self.narrowings.iter().filter(|(since, _)| *since > epoch);
        later.all(|(_, allowed)| allowed.iter().any(|item| item.permits(right)))
    }

    /// Notes it if this edit of `old` takes something away.
    pub(super) fn note_narrowing(&mut self, old: &Self, epoch: Epoch) {
        let is_kept = |old: &RuleItem| self.items.iter().any(|item| item == old || item.right.permits(&old.right));
        if !old.items.iter().all(is_kept) {
            self.narrowings.push((epoch, self.items.iter().map(|item| item.right.clone()).collect()));
            self.narrowings.drain(..self.narrowings.len().saturating_sub(MAX_NARROWINGS));
        }
    }

    /// Returns what a request with `standing_access` asks for: the unexpired items of its rule.
    pub fn standing_access(rule: Option<&Self>, now: Timestamp) -> Result<Vec<Right>, Error> {
        let access: Vec<Right> = (rule.iter().flat_map(|rule| &rule.items))
            .map(|item| item.right.clone())
            .filter(|right| right.validity().not_after.is_none_or(|end| now < Timestamp::from(end)))
            .collect();
        if access.is_empty() {
            return Err(Error::denied("no standing rule gives this client any access"));
        }
        Ok(access)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct RuleItem {
    pub right: Right,
    /// A digest of the right, by which a grant sees that the item above it is unedited.
    pub fingerprint: String,
    /// Whether the owner answered an ask with `always`, so that a root's ask that fits needs no second answer.
    pub answers_asks: bool,
}

impl From<Right> for RuleItem {
    fn from(right: Right) -> Self {
        let mut fingerprint = digest(serde_json::json!(right).to_string().as_bytes());
        fingerprint.truncate(22);
        Self { right, fingerprint, answers_asks: false }
    }
}
