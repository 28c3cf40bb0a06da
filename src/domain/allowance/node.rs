//! The nodes of the allowance tree.

use crate::authority::{Ceilings, Right};
use crate::domain::Epoch;
use crate::protocol::Timestamp;

/// An approved right in the allowance tree. It only ever narrows.
#[derive(Clone, Debug)]
pub struct Node {
    pub number: u32,
    /// How often it was narrowed.
    pub version: u32,
    /// The right, without the limits that it inherits from above.
    pub right: Right,
    pub source: NodeSource,
    /// Budgets of this same grant that it also draws on: its delegated item, and the nodes that it was split from.
    pub shared_budgets: Vec<SharedBudget>,
    pub epoch: Epoch,
    pub until: Timestamp,
}

impl Node {
    pub fn reference(&self) -> NodeRef {
        NodeRef(self.number, self.version)
    }

    /// Whether the grant still holds it. One that a wider node replaced stays for the tokens and children that name it.
    pub fn is_held(&self) -> bool {
        !matches!(self.source, NodeSource::Successor(_))
    }
}

/// A node's number and version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NodeRef(pub u32, pub u32);

/// Where a node's authority comes from.
#[derive(Clone, Debug)]
pub enum NodeSource {
    /// The owner's decision alone.
    Owner,
    /// The item of the standing rule with this fingerprint.
    Rule(String),
    Parent(NodeRef),
    /// The node of the same grant that replaced it.
    Successor(u32),
}

/// Ceilings that several nodes of one grant are counted against together.
#[derive(Clone, Debug)]
pub struct SharedBudget {
    pub number: u32,
    pub ceilings: Ceilings,
}

/// A right that a parent delegated, with the parent's node that it lies beneath.
#[derive(Clone, Debug)]
pub struct DelegatedItem {
    pub number: u32,
    pub right: Right,
    pub parent: NodeRef,
}
