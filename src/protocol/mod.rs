//! Wire types and error codes: GNAP (RFC 9635), its resource-server API (RFC 9767), and agnap's extensions.

mod admin;
pub mod audit;
mod delegation;
mod error;
mod governance;
mod grant_request;
mod grant_response;
mod identity;
mod jwks;
mod ledger;
mod message;
mod owner;
mod prefer;
mod resource;
mod rules;
mod schema;
mod secret;
mod shapes;
mod timestamp;
mod token_format;
mod www_authenticate;

pub use admin::*;
pub use delegation::*;
pub use error::*;
pub use governance::*;
pub use grant_request::*;
pub use grant_response::*;
pub use identity::*;
pub use jwks::Jwks;
pub use ledger::*;
pub use message::{Message, MessageError, parse};
pub use owner::*;
pub use prefer::preferred_wait;
pub use resource::*;
pub use rules::*;
pub use secret::Secret;
pub use shapes::{OneOrMany, RefOr};
pub use timestamp::Timestamp;
pub use token_format::*;
pub use www_authenticate::TokenChallenge;

/// Displays each of these enums by its name on the wire.
macro_rules! display_as_serialized {
    ($($name:ty),*) => {$(
        impl std::fmt::Display for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                serde::Serialize::serialize(self, formatter)
            }
        }
    )*};
}
#[cfg(feature = "client")]
pub(crate) use display_as_serialized;

display_as_serialized!(DenialCode, ErrorCode, GrantState, ReservationState);
