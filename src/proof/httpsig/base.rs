//! The signature base of a request (RFC 9421 §2).

use http::Uri;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use sfv::{BareItem, Dictionary, FieldType, Item, List, ListEntry, Parameters};

use super::field::{self, MAX_FIELD_BYTES};
use crate::proof::{ProofError, SignedRequest, excerpt};

const MAX_COMPONENTS: usize = 32;
const MAX_BASE_BYTES: usize = 64 * 1024;

/// The `application/x-www-form-urlencoded` percent-encode set of the URL standard.
const FORM_ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'*').remove(b'-').remove(b'.').remove(b'_');

/// One member of `Signature-Input`: what a signature covers, and its parameters.
pub struct Input<'a> {
    member: &'a ListEntry,
    pub components: Vec<Component<'a>>,
    pub parameters: &'a Parameters,
}

pub struct Component<'a> {
    item: &'a Item,
    pub name: &'a str,
    pub form: Form<'a>,
}

/// What a component's parameters select.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form<'a> {
    Plain,
    /// `;sf` (§2.1.1)
    Strict,
    /// `;key` (§2.1.2)
    Member(&'a str),
    /// `;bs` (§2.1.3)
    Bytes,
    /// `;name` (§2.2.8)
    QueryParameter(&'a str),
}

impl<'a> Input<'a> {
    pub fn parse(label: &str, member: &'a ListEntry) -> Result<Self, ProofError> {
        let malformed = || ProofError::MalformedInput { label: excerpt(label) };
        let ListEntry::InnerList(list) = member else { return Err(malformed()) };
        if list.items.len() > MAX_COMPONENTS {
            return Err(ProofError::TooMany { what: "components in one signature", limit: MAX_COMPONENTS });
        }
        let mut components: Vec<Component<'a>> = Vec::with_capacity(list.items.len());
        for item in &list.items {
            let name = item.bare_item.as_string().ok_or_else(malformed)?.as_str();
            let form = Form::of(name, &item.params).map_err(|reason| invalid(item, reason))?;
            if components.iter().any(|earlier| earlier.name == name && earlier.form == form) {
                return Err(invalid(item, "is listed twice; list it once"));
            }
            components.push(Component { item, name, form });
        }
        Ok(Self { member, components, parameters: &list.params })
    }

    /// The signature base (§2.5). It keeps the sender's order of components and parameters, and unknown parameters.
    pub fn base(&self, request: &SignedRequest<'_>) -> Result<String, ProofError> {
        let mut base = String::with_capacity(512);
        for component in &self.components {
            component.item.serialize_into(&mut base);
            base.push_str(": ");
            if component.is_derived() {
                component.write_derived(request, &mut base)?;
            } else {
                component.write_header(request, &mut base)?;
            }
            base.push('\n');
            if base.len() > MAX_BASE_BYTES {
                return Err(ProofError::TooLong { what: "what the signature covers".into(), limit: MAX_BASE_BYTES });
            }
        }
        base.push_str("\"@signature-params\": ");
        field::write_member(&mut base, self.member);
        Ok(base)
    }
}

impl<'a> Form<'a> {
    fn of(name: &str, parameters: &'a Parameters) -> Result<Self, &'static str> {
        if name.bytes().any(|byte| byte.is_ascii_uppercase()) {
            return Err("must be written in lower case");
        }
        let is_header = !name.starts_with('@');
        let mut form = Self::Plain;
        for (parameter, value) in parameters {
            form = match (parameter.as_str(), value, form) {
                ("sf", BareItem::Boolean(true), Self::Plain) if is_header => Self::Strict,
                ("sf", BareItem::Boolean(true), Self::Member(_)) => form,
                ("key", BareItem::String(key), Self::Plain | Self::Strict) if is_header => Self::Member(key.as_str()),
                ("bs", BareItem::Boolean(true), Self::Plain) if is_header => Self::Bytes,
                ("name", BareItem::String(key), _) if name == "@query-param" => Self::QueryParameter(key.as_str()),
                ("tr", ..) => return Err("is a trailer; send it as a header"),
                _ => return Err("has a parameter that is unknown, or does not apply there (RFC 9421 §2.1); remove it"),
            };
        }
        Ok(form)
    }
}

impl Component<'_> {
    pub fn is_derived(&self) -> bool {
        self.name.starts_with('@')
    }

    /// Whether the component stands for all of its value, not for one member.
    pub fn is_whole(&self) -> bool {
        matches!(self.form, Form::Plain | Form::Strict | Form::Bytes)
    }

    /// Appends the value of a derived component (§2.2).
    fn write_derived(&self, request: &SignedRequest<'_>, base: &mut String) -> Result<(), ProofError> {
        let uri = || {
            let uri = request.target_uri.parse::<Uri>().ok().filter(|uri| uri.scheme().is_some());
            uri.ok_or_else(|| invalid(self.item, "needs an absolute target URI"))
        };
        match (self.name, self.form) {
            ("@method", _) => base.push_str(request.method.as_str()),
            ("@target-uri", _) => base.push_str(request.target_uri),
            ("@scheme", _) => base.extend(uri()?.scheme_str().map(str::to_ascii_lowercase)),
            ("@authority", _) => base.push_str(&authority(&uri()?)),
            ("@path", _) => base.push_str(uri()?.path()),
            ("@query", _) => base.extend(["?", uri()?.query().unwrap_or_default()]),
            ("@request-target", _) => {
                let uri = uri()?;
                base.push_str(uri.path());
                base.extend(uri.query().into_iter().flat_map(|query| ["?", query]));
            }
            ("@query-param", Form::QueryParameter(name)) => {
                base.push_str(&self.query_parameter(uri()?.query().unwrap_or_default(), name)?);
            }
            ("@query-param", _) => return Err(invalid(self.item, "needs a name parameter")),
            _ => return Err(invalid(self.item, "is not a component of a request (RFC 9421 §2.2); remove it")),
        }
        Ok(())
    }

    /// The encoded value of one query parameter (§2.2.8).
    fn query_parameter(&self, query: &str, name: &str) -> Result<String, ProofError> {
        if query.len() > MAX_FIELD_BYTES {
            return Err(ProofError::TooLong { what: "a query signed by parameter".into(), limit: MAX_FIELD_BYTES });
        }
        let encode = |text: &str| utf8_percent_encode(text, FORM_ENCODED).to_string();
        let mut found = url::form_urlencoded::parse(query.as_bytes()).filter(|(key, _)| encode(key) == name);
        match (found.next(), found.next()) {
            (Some((_, value)), None) => Ok(encode(&value)),
            (None, _) => Err(invalid(self.item, "is not in the query")),
            _ => Err(invalid(self.item, "occurs twice in the query; cover \"@query\" in its place")),
        }
    }

    /// Appends the value of a header (§2.1).
    fn write_header(&self, request: &SignedRequest<'_>, base: &mut String) -> Result<(), ProofError> {
        let name = self.name;
        let value = field::combined(request.headers, name)
            .ok_or_else(|| invalid(self.item, "is not among the headers that arrived; send it, or do not cover it"))?;
        match self.form {
            Form::Plain | Form::QueryParameter(_) => {
                let text = str::from_utf8(&value).ok().filter(|text| text.is_ascii());
                base.push_str(text.ok_or_else(|| invalid(self.item, "is not ASCII; cover it with ;bs"))?);
            }
            Form::Strict => base.extend(self.strictly_serialized(&value)?),
            Form::Member(key) => {
                let members: Dictionary = field::parse(name, &value)?;
                field::write_member(base, members.get(key).ok_or_else(|| invalid(self.item, "is not in that header"))?);
            }
            Form::Bytes => {
                let mut lines = sfv::ListSerializer::new();
                for line in request.headers.get_all(name) {
                    lines.bare_item(line.as_bytes().trim_ascii());
                }
                base.extend(lines.finish());
            }
        }
        Ok(())
    }

    /// The value in its strict form, which §2.1.1 allows only for a header whose structured type is known.
    fn strictly_serialized(&self, value: &[u8]) -> Result<Option<String>, ProofError> {
        Ok(match self.name {
            "accept-signature"
            | "content-digest"
            | "priority"
            | "repr-digest"
            | "signature"
            | "signature-input"
            | "want-content-digest"
            | "want-repr-digest" => field::parse::<Dictionary>(self.name, value)?.serialize(),
            "client-cert-chain" => field::parse::<List>(self.name, value)?.serialize(),
            "client-cert" | "idempotency-key" => Some(field::parse::<Item>(self.name, value)?.serialize()),
            _ => return Err(invalid(self.item, "is not a structured field that the server knows; remove ;sf")),
        })
    }
}

/// The host in lower case, and the port unless it is the scheme's default (§2.2.3).
fn authority(uri: &Uri) -> String {
    let host = uri.host().unwrap_or_default().to_ascii_lowercase();
    match (uri.scheme_str(), uri.port_u16()) {
        (_, None) | (Some("http"), Some(80)) | (Some("https"), Some(443)) => host,
        (_, Some(port)) => format!("{host}:{port}"),
    }
}

fn invalid(component: &Item, reason: &'static str) -> ProofError {
    ProofError::InvalidComponent { component: excerpt(&component.serialize()), reason }
}
