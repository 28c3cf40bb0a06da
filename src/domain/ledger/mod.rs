//! The ledger: calls are reserved against budgets, and then settled.

mod admission;
mod budget;
mod counters;
pub mod input;
pub mod repeats;
pub mod reservation;
pub mod reserve;
pub mod settlement;

pub use budget::*;
pub use counters::*;
