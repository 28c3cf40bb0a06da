//! Operation names as tool names. Model providers take only `[A-Za-z0-9_-]`, up to 64 of them with the client's prefix.

use std::collections::{BTreeMap, HashMap};

use crate::client::call::OperationListing;
use crate::proof::sha256;

/// The longest tool name. It leaves room for a prefix such as `mcp__agnap__`.
const MAX_CHARS: usize = 50;
const DIGEST_BYTES: usize = 6;

#[derive(Default)]
pub struct ToolNames(BTreeMap<String, OperationListing>);

impl ToolNames {
    pub fn new(operations: Vec<OperationListing>) -> Self {
        let mut uses: HashMap<String, usize> = HashMap::new();
        for operation in &operations {
            *uses.entry(plain(&operation.name)).or_default() += 1;
        }
        let named = operations.into_iter().map(|operation| {
            let plain = plain(&operation.name);
            let is_fit = plain.len() <= MAX_CHARS && uses.get(&plain) == Some(&1) && !looks_digested(&plain);
            (if is_fit { plain } else { digested(plain, &operation.name) }, operation)
        });
        Self(named.collect())
    }

    /// Each operation, after its tool name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &OperationListing)> {
        self.0.iter().map(|(name, operation)| (name.as_str(), operation))
    }

    pub fn get(&self, tool: &str) -> Option<&OperationListing> {
        self.0.get(tool)
    }

    /// Finds an operation by its own name, its tool's, or its tool's behind the client's prefix.
    pub fn find(&self, name: &str) -> Option<&OperationListing> {
        let unprefixed = || name.match_indices("__").find_map(|(at, _)| self.get(name.get(at + 2..)?));
        self.0.values().find(|operation| operation.name == name).or_else(|| self.get(name)).or_else(unprefixed)
    }
}

fn plain(operation: &str) -> String {
    operation.chars().map(|it| if it.is_ascii_alphanumeric() || it == '-' { it } else { '_' }).collect()
}

fn digested(mut plain: String, operation: &str) -> String {
    plain.truncate(MAX_CHARS - 2 * DIGEST_BYTES - 1);
    let digest = sha256(operation.as_bytes());
    let digits: String = digest.iter().take(DIGEST_BYTES).map(|byte| format!("{byte:02x}")).collect();
    format!("{plain}-{digits}")
}

/// Whether a name ends as a digested one does, so that it could be another operation's tool name.
fn looks_digested(plain: &str) -> bool {
    plain
        .rsplit_once('-')
        .is_some_and(|(_, end)| end.len() == 2 * DIGEST_BYTES && end.bytes().all(|it| it.is_ascii_hexdigit()))
}
