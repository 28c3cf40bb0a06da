//! Wire types and error codes: GNAP (RFC 9635), its resource-server API (RFC 9767), and agnap's extensions.

pub mod audit;
mod delegation;
mod error;
mod grant_request;
mod grant_response;
mod ledger;
mod owner;
mod resource;
mod secret;
mod shapes;
mod timestamp;

pub use delegation::*;
pub use error::*;
pub use grant_request::*;
pub use grant_response::*;
pub use ledger::*;
pub use owner::*;
pub use resource::*;
pub use secret::Secret;
pub use shapes::{OneOrMany, RefOr};
pub use timestamp::Timestamp;

use crate::authority::json;

/// Parses a message strictly. The error names the member at fault.
pub fn parse<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> Result<T, GnapError> {
    let value = json::parse(bytes).map_err(GnapError::invalid_request)?;
    if !value.is_object() {
        return Err(GnapError::invalid_request("the content must be a JSON object"));
    }
    serde_path_to_error::deserialize(value).map_err(GnapError::invalid_request)
}
