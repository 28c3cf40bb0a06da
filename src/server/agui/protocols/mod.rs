//! The six governance protocols.

pub mod challenge;
pub mod consent;
pub mod posture;
pub mod rating;
pub mod receipts;
pub mod unknown_outcomes;
