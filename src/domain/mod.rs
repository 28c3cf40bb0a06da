//! The rules of grants, tokens, the ledger and the directory, as pure functions of records, the time and a random seed.
//!
//! Each takes a [`Txn`]. The store may run a transaction several times, and keeps the run whose reads proved current.

pub mod allowance;
pub mod audit;
pub mod directory;
pub mod error;
pub mod grant;
pub mod ids;
pub mod instance;
pub mod interaction;
pub mod interrupt;
pub mod ledger;
pub mod master_secret;
pub mod metrics;
pub mod one_time;
pub mod settings;
pub mod token;
pub mod txn;

pub use txn::Txn;
