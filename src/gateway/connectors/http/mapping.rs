//! Where each argument of a call goes in an HTTP request.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use http::Method;
use percent_encoding::utf8_percent_encode;
use rust_decimal::Decimal;
use serde::Deserialize;
use serde_json::{Map, Number, Value};
use url::Url;

use super::path::PathTemplate;
use crate::client::call::URL_ENCODED;
use crate::client::layer::MAX_CALL_BYTES;
use crate::gateway::config::ensure;
use crate::gateway::pipeline::Schema;

const MAX_URL_BYTES: usize = 16 * 1024;

pub(super) struct Mapping {
    pub method: Method,
    pub path: PathTemplate,
    pub query: Vec<QueryMember>,
    pub body: BodyMapping,
    pub body_format: BodyFormat,
}

pub(super) struct QueryMember {
    pub name: String,
    /// What joins an array's items into one member. Without it, the member is repeated.
    pub delimiter: Option<char>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a list of argument names, or the name of the one argument that is the whole body")]
pub(super) enum BodyMapping {
    /// An object of these arguments. With none, there is no body.
    Members(Vec<String>),
    Whole(String),
}

impl Default for BodyMapping {
    fn default() -> Self {
        Self::Members(Vec::new())
    }
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum BodyFormat {
    #[default]
    Json,
    Form,
}

impl BodyFormat {
    pub fn media_type(self) -> &'static str {
        match self {
            Self::Json => "application/json",
            Self::Form => "application/x-www-form-urlencoded",
        }
    }
}

type Arguments = Map<String, Value>;

/// The members of a query or form that the schema declares as arrays.
pub(super) struct DeclaredArrays {
    arguments: BTreeSet<String>,
    /// The arrays within the one argument that is a whole form.
    form_members: BTreeSet<String>,
}

/// The errors of these methods are sentences for the agent.
impl Mapping {
    pub fn arguments(&self) -> impl Iterator<Item = &str> {
        let body = match &self.body {
            BodyMapping::Members(names) => names.as_slice(),
            BodyMapping::Whole(name) => std::slice::from_ref(name),
        };
        let query = self.query.iter().map(|member| member.name.as_str());
        self.path.arguments().chain(query).chain(body.iter().map(String::as_str))
    }

    /// Refuses an argument that has no place: checked and then dropped, it would make the call another than the one allowed.
    pub fn check_all_mapped(&self, arguments: &Arguments) -> Result<(), String> {
        match arguments.keys().find(|name| !self.arguments().any(|mapped| mapped == *name)) {
            Some(unmapped) => Err(format!("the operation has no argument {unmapped:?}")),
            None => Ok(()),
        }
    }

    pub fn declared_arrays(&self, schema: &Schema) -> DeclaredArrays {
        let form_members = match (&self.body, self.body_format) {
            (BodyMapping::Whole(name), BodyFormat::Form) => schema.arrays(Some(name)),
            _ => BTreeSet::new(),
        };
        DeclaredArrays { arguments: schema.arrays(None), form_members }
    }

    /// Refuses an undeclared array. A query or form sends `["x"]` as it sends `"x"`, but a constraint tells them apart.
    pub fn check_arrays(&self, arguments: &Arguments, declared: &DeclaredArrays) -> Result<(), String> {
        let check = |name: &String, holder: &Arguments, arrays: &BTreeSet<String>| {
            if holder.get(name).is_some_and(Value::is_array) && !arrays.contains(name) {
                return Err(format!("`{name}` may not be an array, since the operation's schema declares none"));
            }
            Ok(())
        };
        self.query.iter().try_for_each(|member| check(&member.name, arguments, &declared.arguments))?;
        match (&self.body, self.body_format) {
            (_, BodyFormat::Json) => Ok(()),
            (BodyMapping::Members(names), BodyFormat::Form) => {
                names.iter().try_for_each(|name| check(name, arguments, &declared.arguments))
            }
            (BodyMapping::Whole(name), BodyFormat::Form) => match arguments.get(name) {
                Some(Value::Object(form)) => form.keys().try_for_each(|name| check(name, form, &declared.form_members)),
                _ => Ok(()),
            },
        }
    }

    /// The request's URL. `base` has no trailing slash.
    pub fn url(&self, base: &str, arguments: &Arguments) -> Result<Url, String> {
        let mut text = base.to_owned();
        self.path.expand(&mut text, |name| {
            scalar_text(name, arguments.get(name).ok_or_else(|| format!("the argument `{name}` is missing"))?)
        })?;
        let mut query = String::new();
        for QueryMember { name, delimiter } in &self.query {
            if let Some(value) = arguments.get(name) {
                append_member(&mut query, name, value, *delimiter, MAX_URL_BYTES)?;
            }
        }
        if !query.is_empty() {
            text.extend(["?", &query]);
        }
        ensure!(text.len() <= MAX_URL_BYTES, "the arguments make a URL of more than {MAX_URL_BYTES} bytes");
        // If parsing changes anything, what would be sent is not what was built.
        Url::parse(&text)
            .ok()
            .filter(|url| url.as_str() == text)
            .ok_or_else(|| "the arguments make no safe URL".to_owned())
    }

    pub fn body(&self, arguments: &Arguments) -> Result<Option<Vec<u8>>, String> {
        match (&self.body, self.body_format) {
            (BodyMapping::Members(names), _) if names.is_empty() => Ok(None),
            (BodyMapping::Members(names), format) => {
                let members: BTreeMap<_, _> = names.iter().filter_map(|name| arguments.get_key_value(name)).collect();
                match format {
                    BodyFormat::Json => to_json(&members),
                    BodyFormat::Form => to_form(members),
                }
            }
            (BodyMapping::Whole(name), format) => match (arguments.get(name), format) {
                (None, _) => Ok(None),
                (Some(value), BodyFormat::Json) => to_json(value),
                (Some(Value::Object(members)), BodyFormat::Form) => to_form(members),
                (Some(_), BodyFormat::Form) => Err(format!("`{name}` must be an object")),
            },
        }
    }
}

fn to_json(value: &impl serde::Serialize) -> Result<Option<Vec<u8>>, String> {
    serde_json::to_vec(value).map(Some).map_err(|error| error.to_string())
}

fn to_form<'a>(members: impl IntoIterator<Item = (&'a String, &'a Value)>) -> Result<Option<Vec<u8>>, String> {
    let mut form = String::new();
    for (name, value) in members {
        // Encoding triples a call at most; only a long name, repeated for an array's items, makes more of it.
        append_member(&mut form, name, value, None, 4 * MAX_CALL_BYTES)?;
    }
    Ok(Some(form.into_bytes()))
}

fn append_member(
    form: &mut String,
    name: &str,
    value: &Value,
    delimiter: Option<char>,
    limit: usize,
) -> Result<(), String> {
    let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    // An empty one would vanish, and the service's default for a missing member may be "all of them".
    ensure!(!items.is_empty(), "`{name}` may not be an empty array");
    for (index, item) in items.iter().enumerate() {
        let text = scalar_text(name, item)?;
        match delimiter {
            Some(delimiter) if text.contains(delimiter) => {
                return Err(format!("an item of `{name}` may not hold {delimiter:?}, which separates the items"));
            }
            Some(',') if index > 0 => form.push(','),
            Some(delimiter) if index > 0 => form.extend(utf8_percent_encode(&delimiter.to_string(), URL_ENCODED)),
            _ => {
                form.push_str(if form.is_empty() { "" } else { "&" });
                form.extend(utf8_percent_encode(name, URL_ENCODED));
                form.push('=');
            }
        }
        form.extend(utf8_percent_encode(&text, URL_ENCODED));
        ensure!(form.len() <= limit, "`{name}` is too long: the encoded arguments may be {limit} bytes at most");
    }
    Ok(())
}

fn scalar_text<'a>(name: &str, value: &'a Value) -> Result<Cow<'a, str>, String> {
    match value {
        Value::String(text) => Ok(text.into()),
        Value::Bool(flag) => Ok(flag.to_string().into()),
        Value::Number(number) => {
            plain_digits(number).map(Cow::Owned).ok_or_else(|| format!("`{name}` has too many digits"))
        }
        _ => Err(format!("`{name}` is sent as text, so it must be a string, a number or a boolean")),
    }
}

/// A number without an exponent. A grant for `100` covers `1e2`, which a service that parses text might read as 1.
fn plain_digits(number: &Number) -> Option<String> {
    let text = number.as_str();
    let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let mut value = Decimal::from_str_exact(digits).ok()?.normalize();
    let scale = i64::from(value.scale()) - i64::from(exponent.parse::<i16>().ok()?);
    let zeros = 10_i128.checked_pow(u32::try_from(-scale).unwrap_or(0))?;
    value = Decimal::try_from_i128_with_scale(value.mantissa().checked_mul(zeros)?, u32::try_from(scale).unwrap_or(0))
        .ok()?;
    Some(value.normalize().to_string())
}
