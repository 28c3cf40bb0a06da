//! HTTP operations and their schemas, taken from an OpenAPI 3 document.
//!
//! The document's `servers` play no part: only `base_url` says where a credential goes.

mod document;
mod operation;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use http::HeaderMap;
use serde::Deserialize;

use super::Endpoint;
use crate::gateway::config::{ConfigError, Within};
use crate::gateway::pipeline::Schema;
use document::{Converter, Document, text};
use operation::{OperationEntry, Reader};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct OpenApiConfig {
    file: PathBuf,
    /// Operation ids. One that ends in `*` stands for all that start with the rest.
    allow: Vec<String>,
    /// Put before each id to make the operation's name.
    #[serde(default)]
    prefix: String,
    /// Ids of operations that only read, though their method does not say so.
    #[serde(default)]
    read_only: Vec<String>,
    /// Ids of operations that may be sent twice, though their method does not say so.
    #[serde(default)]
    idempotent: Vec<String>,
    /// Ids of operations that may not, whatever their method or their service says.
    #[serde(default)]
    not_idempotent: Vec<String>,
    /// Ids of operations whose path arguments may hold slashes, which are sent encoded.
    #[serde(default)]
    encoded_slashes: Vec<String>,
}

impl OpenApiConfig {
    pub fn load(self, folder: &Path, headers: &HeaderMap) -> Result<Vec<(String, Endpoint)>, ConfigError> {
        let document = Document::read(&folder.join(&self.file))?;
        let operations = operations(&document);
        for (list, entries) in [
            ("allow", &self.allow),
            ("read_only", &self.read_only),
            ("idempotent", &self.idempotent),
            ("not_idempotent", &self.not_idempotent),
            ("encoded_slashes", &self.encoded_slashes),
        ] {
            if let Some(unused) = entries.iter().find(|entry| !operations.iter().any(|(id, _)| matches(entry, id))) {
                return Err(ConfigError::new(format!("{list}: the document has no operation with the id {unused:?}")));
            }
        }
        let mut converter = Converter::new(&document);
        let mut read = Vec::new();
        for (id, found) in operations.iter().filter(|(id, _)| self.allow.iter().any(|entry| matches(entry, id))) {
            match Reader::new(&document, &mut converter).read(found, headers) {
                Ok(parts) => read.push((*id, found.operation, parts)),
                Err(cause) if self.allow.iter().any(|entry| entry == id) => return Err(cause).within(id),
                Err(cause) => tracing::warn!(id, %cause, "left out an OpenAPI operation"),
            }
        }
        let definitions = Arc::new(converter.finish()?);
        read.into_iter()
            .map(|(id, operation, (mut mapping, root))| {
                let is_in = |list: &[String]| list.iter().any(|entry| matches(entry, id));
                mapping.path.takes_encoded_slashes = is_in(&self.encoded_slashes);
                let endpoint = Endpoint {
                    mapping,
                    schema: Schema::new(root, Arc::clone(&definitions)).within(id)?,
                    title: text(operation, "summary").map(str::to_owned),
                    description: text(operation, "description").map(str::to_owned),
                    read_only: is_in(&self.read_only).then_some(true),
                    idempotent: is_in(&self.not_idempotent)
                        .then_some(false)
                        .or(is_in(&self.idempotent).then_some(true)),
                };
                Ok((self.name(id), endpoint))
            })
            .collect()
    }

    /// The name for an id: `issues/create-comment` becomes `issues.create-comment`.
    fn name(&self, id: &str) -> String {
        let id = id.replace('/', ".").replace(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c), "_");
        [self.prefix.as_str(), &id].concat()
    }
}

fn matches(entry: &str, id: &str) -> bool {
    entry.strip_suffix('*').map_or(entry == id, |start| id.starts_with(start))
}

/// The document's operations that have an id.
fn operations(document: &Document) -> Vec<(&str, OperationEntry<'_>)> {
    let mut operations = Vec::new();
    for (path, path_item) in document.paths() {
        let Ok(path_item) = document.resolve(path_item) else { continue };
        for (method, operation) in path_item.as_object().into_iter().flatten() {
            if let Some((method, id)) = super::method(method).zip(text(operation, "operationId")) {
                operations.push((id, OperationEntry { path, path_item, method, operation }));
            }
        }
    }
    operations
}
