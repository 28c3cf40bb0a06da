//! Every decision about a grant, as pure functions of stored records, the time and a random seed.
//!
//! A decision takes a [`Txn`]. The store may run it several times, and keeps the run whose reads proved current.

pub mod account;
mod admission;
pub mod allowance;
pub mod answer;
pub mod audit;
pub mod catalog;
pub mod challenge;
pub mod continuation;
pub mod decision;
pub mod derivation;
pub mod directory;
pub mod evidence;
pub mod identity;
pub mod ids;
pub mod instance;
pub mod interaction;
pub mod introspection;
pub mod ledger;
pub mod lifecycle;
pub mod line;
pub mod marks;
pub mod model;
pub mod notification;
pub mod policy;
pub mod pseudonym;
pub mod push;
pub mod rebinding;
pub mod refusals;
pub mod repeats;
pub mod request;
pub mod reservation;
pub mod reserving;
pub mod sets;
pub mod settings;
pub mod settlement;
pub mod token_form;
pub mod tokens;
pub mod txn;
pub mod undecided;
pub mod view;
pub mod widening;
pub mod wish;

pub use txn::Txn;
