//! How a resource server describes its operations.

use std::collections::BTreeMap;

use crate::domain::{Record, Table};
use crate::protocol::OperationInfo;

/// A resource server's words for its operations, by name.
#[derive(Default, PartialEq)]
pub struct Catalog(pub BTreeMap<String, OperationInfo>);

impl Record for Catalog {
    const TABLE: Table = Table::Misc;
    const PREFIX: &'static str = "catalog/";
}
