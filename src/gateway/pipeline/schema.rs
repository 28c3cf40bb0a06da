//! The JSON Schema of an operation's arguments.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::{Arc, OnceLock};

use jsonschema::Validator;
use serde_json::{Map, Value};

use crate::client::layer::{Effect, Refusal};
use crate::gateway::config::ConfigError;

const MAX_EXPLAINED_DEPTH: usize = 4;

/// A schema that refers, as `#/$defs/<name>`, to the definitions that it `uses`.
#[derive(Clone, Default)]
pub(crate) struct Fragment {
    pub schema: Value,
    pub uses: Vec<String>,
}

/// What the operations of one OpenAPI document share. Each may reach most of it, so none holds a copy until it is called.
type Definitions = Arc<HashMap<String, Fragment>>;

pub(crate) struct Schema {
    root: Fragment,
    definitions: Definitions,
    validator: OnceLock<Result<Validator, ConfigError>>,
}

impl Fragment {
    /// Finds the faults of this fragment alone.
    pub fn check(&self) -> Result<(), ConfigError> {
        let stubs = self.uses.iter().map(|name| (name.clone(), Value::Bool(true))).collect();
        compile(&self.with_definitions(stubs)).map(drop)
    }

    fn with_definitions(&self, definitions: Map<String, Value>) -> Value {
        let mut document = self.schema.clone();
        if let Some(members) = document.as_object_mut().filter(|_| !definitions.is_empty()) {
            members.insert("$defs".to_owned(), definitions.into());
        }
        document
    }
}

impl Schema {
    pub fn new(root: Fragment, definitions: Definitions) -> Result<Self, ConfigError> {
        root.check()?;
        Ok(Self { root, definitions, validator: OnceLock::new() })
    }

    pub fn has_argument(&self, name: &str) -> bool {
        self.root.schema.get("properties").is_some_and(|properties| properties.get(name).is_some())
    }

    /// The arguments that the schema names, also in its branches and behind its references.
    pub fn argument_names(&self) -> BTreeSet<String> {
        self.properties(vec![&self.root.schema], &["then", "else"]).map(|(name, _)| name.clone()).collect()
    }

    /// The arguments that are declared as arrays, or with `within`, such members of that argument.
    pub fn arrays(&self, within: Option<&str>) -> BTreeSet<String> {
        let mut holders = vec![&self.root.schema];
        if let Some(argument) = within {
            holders = self.properties(holders, &[]).filter(|(name, _)| *name == argument).map(|(_, it)| it).collect();
        }
        let is_array = |schema| self.parts(vec![schema], &[]).into_iter().any(names_array);
        self.properties(holders, &[]).filter(|(_, schema)| is_array(*schema)).map(|(name, _)| name.clone()).collect()
    }

    fn properties<'a>(&'a self, of: Vec<&'a Value>, also: &[&str]) -> impl Iterator<Item = (&'a String, &'a Value)> {
        self.parts(of, also).into_iter().filter_map(|part| part.get("properties")?.as_object()).flatten()
    }

    /// These schemas, all that they refer to or are composed of, and those under the keywords in `also`.
    fn parts<'a>(&'a self, mut pending: Vec<&'a Value>, also: &[&str]) -> Vec<&'a Value> {
        let (mut parts, mut followed) = (Vec::new(), HashSet::new());
        while let Some(part) = pending.pop() {
            let reference = part.get("$ref").and_then(Value::as_str).filter(|reference| followed.insert(*reference));
            pending.extend(reference.and_then(|reference| self.target(reference)));
            pending.extend(["allOf", "anyOf", "oneOf"].iter().filter_map(|key| part.get(key)?.as_array()).flatten());
            pending.extend(also.iter().filter_map(|key| part.get(key)));
            parts.push(part);
        }
        parts
    }

    fn target(&self, reference: &str) -> Option<&Value> {
        let shared = reference.strip_prefix("#/$defs/").and_then(|name| self.definitions.get(name));
        shared.map(|definition| &definition.schema).or_else(|| self.root.schema.pointer(reference.strip_prefix('#')?))
    }

    /// The schema with every definition that it reaches.
    pub fn document(&self) -> Value {
        let mut reached = Map::new();
        let mut pending: Vec<&String> = self.root.uses.iter().collect();
        while let Some(name) = pending.pop() {
            if let Some(definition) = self.definitions.get(name).filter(|_| !reached.contains_key(name)) {
                reached.insert(name.clone(), definition.schema.clone());
                pending.extend(&definition.uses);
            }
        }
        self.root.with_definitions(reached)
    }

    /// Hands the arguments back if they fit.
    pub fn validate(&self, arguments: Map<String, Value>) -> Result<Map<String, Value>, Refusal> {
        let validator = self.validator.get_or_init(|| compile(&self.document())).as_ref().map_err(|error| {
            Refusal::operation_failed(Effect::None, format!("the operation's schema cannot be used: {error}"))
        })?;
        let mut arguments = Value::Object(arguments);
        if !validator.is_valid(&arguments) {
            let reason = self.explain(validator, &arguments).unwrap_or_else(|| "see it in GET /operations".to_owned());
            return Err(Refusal::invalid_request(format!("the call does not fit the operation's schema: {reason}")));
        }
        Ok(arguments.as_object_mut().map(std::mem::take).unwrap_or_default())
    }

    /// Says why the arguments do not fit, if they are shallow. An error holds those of every branch of an `anyOf` or
    /// `oneOf`, and under a schema that refers to itself their number grows exponentially with the nesting.
    fn explain(&self, validator: &Validator, arguments: &Value) -> Option<String> {
        if is_deeper(arguments, MAX_EXPLAINED_DEPTH) && has_reference(&self.root.schema) {
            return None;
        }
        let error = validator.validate(arguments).err()?;
        let place = error.instance_path().as_str().trim_start_matches('/');
        let subject = if place.is_empty() { "the arguments".to_owned() } else { format!("`{place}`") };
        Some(error.masked_with(subject).to_string())
    }
}

fn names_array(schema: &Value) -> bool {
    match schema.get("type") {
        Some(Value::Array(types)) => types.iter().any(|name| name == "array"),
        Some(name) => name == "array",
        None => schema.get("items").is_some(),
    }
}

fn is_deeper(value: &Value, depth: usize) -> bool {
    match value {
        Value::Array(items) => depth == 0 || items.iter().any(|item| is_deeper(item, depth - 1)),
        Value::Object(members) => depth == 0 || members.values().any(|member| is_deeper(member, depth - 1)),
        _ => false,
    }
}

fn has_reference(schema: &Value) -> bool {
    match schema {
        Value::Array(items) => items.iter().any(has_reference),
        Value::Object(members) => members
            .iter()
            .any(|(name, member)| matches!(&**name, "$ref" | "$dynamicRef" | "$recursiveRef") || has_reference(member)),
        _ => false,
    }
}

fn compile(document: &Value) -> Result<Validator, ConfigError> {
    jsonschema::options().offline().build(document).map_err(|error| match error.instance_path().as_str() {
        "" => ConfigError::new(error),
        place => ConfigError::new(format!("at {place}: {error}")),
    })
}
