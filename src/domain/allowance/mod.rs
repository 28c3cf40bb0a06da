//! The allowance tree: approved rights as nodes, each beneath the right that it came from.

pub mod node;
mod plan;
pub mod widening;

pub use plan::{Placement, Plan, attach_to_paths, first_containing, why_wider};
