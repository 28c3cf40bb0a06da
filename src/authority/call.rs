//! A call, which rights are checked against.

use serde_json::{Map, Value};

use super::error::InvalidAccess;
use super::limits::{MAX_OPERATION_NAME, exceeds};
use super::read::Parsed;

/// One use of an operation.
#[derive(Clone, Debug)]
pub struct Call {
    pub operation: String,
    pub arguments: Map<String, Value>,
}

pub(super) fn check_operation_name(operation: &str) -> Parsed<()> {
    if operation.contains('*') {
        return Err(InvalidAccess::new("an operation's name has no wildcards: name each operation"));
    }
    if operation.is_empty() || exceeds(operation.len(), MAX_OPERATION_NAME) || operation.contains(char::is_control) {
        return Err(InvalidAccess::new(format_args!(
            "an operation's name has 1 to {MAX_OPERATION_NAME} bytes, and no control characters"
        )));
    }
    Ok(())
}
