//! One OpenAPI operation, as arguments and where they go.

use std::collections::{BTreeMap, BTreeSet};

use http::{HeaderMap, Method};
use serde_json::{Map, Value, json};

use super::document::{Converter, Document, is_true, text};
use crate::gateway::config::{ConfigError, ensure};
use crate::gateway::connectors::http::mapping::{BodyFormat, BodyMapping, Mapping, QueryMember};
use crate::gateway::connectors::http::path::PathTemplate;
use crate::gateway::pipeline::Fragment;

/// Keywords of an object's schema that survive spreading its properties among the arguments.
const SPREADABLE: [&str; 15] = [
    "$ref",
    "allOf",
    "type",
    "properties",
    "required",
    "additionalProperties",
    "title",
    "description",
    "example",
    "examples",
    "nullable",
    "xml",
    "externalDocs",
    "deprecated",
    "default",
];
/// The header parameters that OpenAPI says to ignore.
const IGNORED_HEADERS: [&str; 3] = ["accept", "content-type", "authorization"];
/// How many schemas one body may be composed of and still be spread.
const MAX_BODY_PARTS: usize = 64;

/// An operation where it stands in the document.
pub(super) struct OperationEntry<'a> {
    pub path: &'a str,
    pub path_item: &'a Value,
    pub method: Method,
    pub operation: &'a Value,
}

pub(super) struct Reader<'a, 'b> {
    document: &'a Document,
    converter: &'b mut Converter<'a>,
    properties: Map<String, Value>,
    required: BTreeSet<&'a str>,
    uses: BTreeSet<String>,
}

impl<'a, 'b> Reader<'a, 'b> {
    pub fn new(document: &'a Document, converter: &'b mut Converter<'a>) -> Self {
        Self { document, converter, properties: Map::new(), required: BTreeSet::new(), uses: BTreeSet::new() }
    }

    /// Returns the operation's mapping and schema. `headers` are those that the connector sends with every request.
    pub fn read(mut self, found: &OperationEntry<'a>, headers: &HeaderMap) -> Result<(Mapping, Fragment), ConfigError> {
        let path = PathTemplate::parse(found.path)?;
        let query = self.read_parameters(found, &path, headers)?;
        let (body, body_format) = match found.operation.get("requestBody") {
            Some(body) => self.read_body(self.document.resolve(body)?)?,
            None => Default::default(),
        };
        let schema = json!({
            "type": "object", "properties": self.properties, "required": self.required, "additionalProperties": false,
        });
        let mapping = Mapping { method: found.method.clone(), path, query, body, body_format };
        Ok((mapping, Fragment { schema, uses: self.uses.into_iter().collect() }))
    }

    fn read_parameters(
        &mut self,
        found: &OperationEntry<'a>,
        path: &PathTemplate,
        headers: &HeaderMap,
    ) -> Result<Vec<QueryMember>, ConfigError> {
        // The operation's own come last, and so replace its path's.
        let mut parameters = BTreeMap::new();
        for parameter in [found.path_item, found.operation].into_iter().flat_map(|holder| items(holder, "parameters")) {
            let parameter = self.document.resolve(parameter)?;
            let place_and_name = text(parameter, "in").zip(text(parameter, "name"));
            let place_and_name = place_and_name.ok_or_else(|| ConfigError::new("a parameter lacks `in` or `name`"))?;
            parameters.insert(place_and_name, parameter);
        }
        let mut query = Vec::new();
        for ((place, name), parameter) in parameters {
            let is_required = place == "path" || is_true(parameter, "required");
            let style = text(parameter, "style");
            let is_plain = parameter.get("content").is_none() && !self.properties.contains_key(name);
            match (place, style) {
                ("path", _) if !path.arguments().any(|argument| argument == name) => continue,
                ("path", None | Some("simple")) if is_plain => {}
                ("query", None | Some("form" | "spaceDelimited" | "pipeDelimited")) if is_plain => {
                    query.push(QueryMember { name: name.to_owned(), delimiter: self.delimiter(parameter) });
                }
                // No argument ever becomes a header.
                ("header", _) if IGNORED_HEADERS.contains(&&*name.to_lowercase()) => continue,
                ("header", _) if headers.contains_key(name) => continue,
                _ if !is_required => continue,
                ("header", _) => {
                    return Err(ConfigError::new(format!("it needs the header {name}; set it in `headers`")));
                }
                _ => return Err(ConfigError::new(format!("the gateway cannot send its {place} parameter `{name}`"))),
            }
            let schema = parameter.get("schema").unwrap_or(&Value::Bool(true));
            self.add_argument(name, schema, text(parameter, "description"), is_required);
        }
        if let Some(undeclared) = path.arguments().find(|name| !self.properties.contains_key(*name)) {
            return Err(ConfigError::new(format!("no parameter describes `{{{undeclared}}}` in its path")));
        }
        Ok(query)
    }

    fn delimiter(&self, parameter: &'a Value) -> Option<char> {
        let style = text(parameter, "style").unwrap_or("form");
        let explodes = parameter.get("explode").and_then(Value::as_bool).unwrap_or(style == "form");
        let schema = self.document.resolve(parameter.get("schema")?).ok()?;
        let is_scalar = text(schema, "type").is_some_and(|name| name != "array");
        (!explodes && !is_scalar).then_some(match style {
            "spaceDelimited" => ' ',
            "pipeDelimited" => '|',
            _ => ',',
        })
    }

    fn read_body(&mut self, body: &'a Value) -> Result<(BodyMapping, BodyFormat), ConfigError> {
        let is_required = is_true(body, "required");
        let offered = [BodyFormat::Json, BodyFormat::Form].into_iter().find_map(|format| {
            let mut content = body.get("content")?.as_object()?.iter();
            let (_, media) = content.find(|(name, _)| name.split(';').next() == Some(format.media_type()))?;
            Some((format, media.get("schema").unwrap_or(&Value::Bool(true))))
        });
        let Some((format, schema)) = offered else {
            ensure!(!is_required, "its body is neither application/json nor a URL-encoded form");
            return Ok(Default::default());
        };
        if let Some(members) = self.spread(schema) {
            return Ok((BodyMapping::Members(members), format));
        }
        let name = ["body", "request_body"].into_iter().find(|name| !self.properties.contains_key(*name));
        let name = name.ok_or_else(|| ConfigError::new("its parameters leave no name for its body"))?;
        self.add_argument(name, schema, text(body, "description"), is_required);
        Ok((BodyMapping::Whole(name.to_owned()), format))
    }

    /// Makes each property of a plain object an argument, which grants can then constrain by name.
    fn spread(&mut self, schema: &'a Value) -> Option<Vec<String>> {
        let (mut parts, mut pending) = (Vec::new(), vec![schema]);
        while let Some(part) = pending.pop() {
            let is_plain = part.as_object()?.keys().all(|key| SPREADABLE.contains(&&**key) || key.starts_with("x-"))
                && part.get("type").is_none_or(|name| name == "object")
                && part.get("additionalProperties").is_none_or(|more| more == false);
            if !is_plain || parts.len() == MAX_BODY_PARTS {
                return None;
            }
            if let Some(reference) = text(part, "$ref") {
                pending.push(self.document.target(reference).ok()?);
            }
            pending.extend(items(part, "allOf"));
            parts.push(part);
        }
        let mut members: BTreeMap<&str, Vec<&Value>> = BTreeMap::new();
        for (name, property) in parts.iter().filter_map(|part| part.get("properties")?.as_object()).flatten() {
            members.entry(name).or_default().push(property);
        }
        let required: Vec<_> =
            parts.iter().flat_map(|part| items(part, "required")).filter_map(Value::as_str).collect();
        if !required.iter().all(|name| members.contains_key(name)) {
            return None;
        }
        members.retain(|_, schemas| !schemas.iter().any(|schema| self.document.is_read_only(schema)));
        if members.is_empty() || members.keys().any(|name| self.properties.contains_key(*name)) {
            return None;
        }
        self.required.extend(required.into_iter().filter(|name| members.contains_key(name)));
        for (name, schemas) in &members {
            let mut all: Vec<_> = schemas.iter().map(|schema| self.converter.convert(schema, &mut self.uses)).collect();
            let schema = if all.len() == 1 { all.swap_remove(0) } else { json!({"allOf": all}) };
            self.properties.insert((*name).to_owned(), schema);
        }
        Some(members.into_keys().map(str::to_owned).collect())
    }

    fn add_argument(&mut self, name: &'a str, schema: &'a Value, description: Option<&str>, is_required: bool) {
        let mut schema = self.converter.convert(schema, &mut self.uses);
        if let Some((keywords, description)) = schema.as_object_mut().zip(description) {
            keywords.insert("description".to_owned(), description.into());
        }
        self.properties.insert(name.to_owned(), schema);
        self.required.extend(is_required.then_some(name));
    }
}

fn items<'a>(object: &'a Value, member: &str) -> &'a [Value] {
    object.get(member).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}
