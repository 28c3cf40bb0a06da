//! An OpenAPI 3 document, and its schemas as JSON Schema 2020-12.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use percent_encoding::percent_decode_str;
use serde_json::{Map, Value, json};

use crate::files::{self, FileError};
use crate::gateway::config::{ConfigError, Within};
use crate::gateway::pipeline::Fragment;

/// How many references may lead from one to the next with nothing in between.
const MAX_HOPS: usize = 32;
const MAX_YAML_NODES: usize = 20_000_000;

const ONE_SCHEMA: [&str; 11] = [
    "items",
    "additionalProperties",
    "not",
    "if",
    "then",
    "else",
    "contains",
    "propertyNames",
    "unevaluatedItems",
    "unevaluatedProperties",
    "contentSchema",
];
const LIST_OF_SCHEMAS: [&str; 4] = ["allOf", "anyOf", "oneOf", "prefixItems"];
const SCHEMAS_BY_NAME: [&str; 3] = ["properties", "patternProperties", "dependentSchemas"];
/// Keywords that constrain nothing, or that would change what a rewritten `$ref` means.
const DROPPED: [&str; 10] =
    ["example", "examples", "xml", "externalDocs", "discriminator", "nullable", "$id", "$schema", "$anchor", "$defs"];

pub(super) struct Document(Value);

impl Document {
    pub fn read(path: &Path) -> Result<Self, FileError> {
        let text = files::read_text(path)?;
        let root: Value = if text.trim_start().starts_with('{') {
            serde_json::from_str(&text).map_err(|error| FileError::new(path, error))?
        } else {
            // OpenAPI is YAML 1.2, where `no` and `on` are strings.
            let options = serde_saphyr::options! {
                strict_booleans: true,
                budget: serde_saphyr::budget! { max_nodes: MAX_YAML_NODES, max_events: 2 * MAX_YAML_NODES },
            };
            serde_saphyr::from_str_with_options(&text, options).map_err(|error| FileError::new(path, error))?
        };
        match root.get("openapi") {
            Some(version) if version.to_string().trim_start_matches('"').starts_with("3.") => Ok(Self(root)),
            _ => Err(FileError::new(path, "it is not an OpenAPI 3 document, which starts with `openapi: 3.…`")),
        }
    }

    pub fn paths(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.0.get("paths").and_then(Value::as_object).into_iter().flatten().filter(|(path, _)| path.starts_with('/'))
    }

    /// The object that `value` is or refers to.
    pub fn resolve<'a>(&'a self, mut value: &'a Value) -> Result<&'a Value, ConfigError> {
        for _ in 0..MAX_HOPS {
            let Some(reference) = text(value, "$ref") else { return Ok(value) };
            value = self.target(reference)?;
        }
        Err(ConfigError::new("its `$ref`s run in a circle"))
    }

    pub fn target(&self, reference: &str) -> Result<&Value, ConfigError> {
        let pointer = reference.strip_prefix('#').ok_or_else(|| {
            ConfigError::new(format!("the `$ref` {reference:?} leaves the document; bundle it into one file"))
        })?;
        let target = self.0.pointer(&percent_decode_str(pointer).decode_utf8_lossy());
        target.ok_or_else(|| ConfigError::new(format!("the `$ref` {reference:?} points at nothing")))
    }

    /// A property that only the service sends (OpenAPI 3.0.3, Schema Object).
    pub fn is_read_only(&self, property: &Value) -> bool {
        is_true(property, "readOnly") || self.resolve(property).is_ok_and(|schema| is_true(schema, "readOnly"))
    }
}

pub(super) fn text<'a>(object: &'a Value, member: &str) -> Option<&'a str> {
    object.get(member)?.as_str()
}

pub(super) fn is_true(object: &Value, member: &str) -> bool {
    object.get(member) == Some(&Value::Bool(true))
}

/// Converts schemas, and each definition that they reach just once, however many reach it.
pub(super) struct Converter<'a> {
    document: &'a Document,
    /// From a `$ref` as written to its name among the definitions.
    names: HashMap<&'a str, String>,
    taken: BTreeSet<String>,
    pending: Vec<(&'a str, String)>,
}

impl<'a> Converter<'a> {
    pub fn new(document: &'a Document) -> Self {
        Self { document, names: HashMap::new(), taken: BTreeSet::new(), pending: Vec::new() }
    }

    /// Adds the definitions that the schema refers to, to `uses`.
    pub fn convert(&mut self, schema: &'a Value, uses: &mut BTreeSet<String>) -> Value {
        let Some(keywords) = schema.as_object() else { return schema.clone() };
        let mut converted = Map::new();
        for (keyword, value) in keywords {
            let value = match (keyword.as_str(), value) {
                (keyword, _) if DROPPED.contains(&keyword) || keyword.starts_with("x-") => continue,
                ("$ref", Value::String(reference)) => {
                    let name = self.name(reference);
                    let rewritten = format!("#/$defs/{name}");
                    uses.insert(name);
                    rewritten.into()
                }
                ("required", Value::Array(names)) => {
                    let property = |name: &Value| keywords.get("properties")?.get(name.as_str()?);
                    let is_sent = |name: &&Value| !property(name).is_some_and(|it| self.document.is_read_only(it));
                    names.iter().filter(is_sent).cloned().collect()
                }
                (keyword, _) if ONE_SCHEMA.contains(&keyword) => self.convert(value, uses),
                (keyword, Value::Array(schemas)) if LIST_OF_SCHEMAS.contains(&keyword) => {
                    schemas.iter().map(|schema| self.convert(schema, uses)).collect()
                }
                (keyword, Value::Object(schemas)) if SCHEMAS_BY_NAME.contains(&keyword) => {
                    schemas.iter().map(|(name, schema)| (name.clone(), self.convert(schema, uses))).collect()
                }
                _ => value.clone(),
            };
            converted.insert(keyword.clone(), value);
        }
        // In OpenAPI 3.0 these are flags on the bound.
        for (exclusive, bound) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
            if let Some(flag) = converted.get(exclusive).and_then(Value::as_bool) {
                converted.remove(exclusive);
                if let Some(limit) = flag.then(|| converted.remove(bound)).flatten() {
                    converted.insert(exclusive.to_owned(), limit);
                }
            }
        }
        if !is_true(schema, "nullable") {
            return converted.into();
        }
        match converted.get_mut("type") {
            Some(name @ Value::String(_)) => {
                *name = json!([name, "null"]);
                converted.into()
            }
            _ => json!({"anyOf": [converted, {"type": "null"}]}),
        }
    }

    /// Every definition that the converted schemas reach.
    pub fn finish(mut self) -> Result<HashMap<String, Fragment>, ConfigError> {
        let mut definitions = HashMap::new();
        while let Some((reference, name)) = self.pending.pop() {
            let target = self.document.target(reference)?;
            self.document.resolve(target).within(reference)?;
            let mut uses = BTreeSet::new();
            let schema = self.convert(target, &mut uses);
            let definition = Fragment { schema, uses: uses.into_iter().collect() };
            definition.check().within(reference)?;
            definitions.insert(name, definition);
        }
        Ok(definitions)
    }

    fn name(&mut self, reference: &'a str) -> String {
        if let Some(name) = self.names.get(reference) {
            return name.clone();
        }
        let last = reference.rsplit('/').next().unwrap_or_default();
        let mut name = last.replace(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c), "_");
        while !self.taken.insert(name.clone()) {
            name = format!("{name}_{}", self.taken.len());
        }
        self.names.insert(reference, name.clone());
        self.pending.push((reference, name.clone()));
        name
    }
}
