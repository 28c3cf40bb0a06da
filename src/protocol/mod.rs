//! Wire types and error codes: GNAP (RFC 9635), its resource-server API (RFC 9767), and agnap's extensions.

pub mod audit;
mod challenge;
mod delegation;
mod error;
mod governance;
mod grant_request;
mod grant_response;
mod identity;
mod ledger;
mod message;
mod owner;
mod resource;
mod resource_set;
mod rules;
mod secret;
mod shapes;
mod timestamp;
mod token_format;

pub use challenge::TokenChallenge;
pub use delegation::*;
pub use error::*;
pub use governance::*;
pub use grant_request::*;
pub use grant_response::*;
pub use identity::*;
pub use ledger::*;
pub use message::{Message, parse};
pub use owner::*;
pub use resource::*;
pub use resource_set::*;
pub use rules::*;
pub use secret::Secret;
pub use shapes::{OneOrMany, RefOr};
pub use timestamp::Timestamp;
pub use token_format::*;
