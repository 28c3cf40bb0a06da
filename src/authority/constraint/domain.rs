//! `domain_in`.
//!
//! The tool that receives a URL or an address parses it with a library of its own. So this accepts
//! only spellings on whose host all parsers agree, which a forgiving URL parser cannot tell.

use std::borrow::Cow;
use std::net::{Ipv4Addr, Ipv6Addr};

use serde_json::Value;

use super::{COMPARISON, Constraint, Kind, Source, one_each};
use crate::authority::error::InvalidAccess;
use crate::authority::json::Type;
use crate::authority::limits::Work;
use crate::authority::read::{self, Budget, Parsed};
use crate::authority::words::{listed, quoted};

// RFC 1035 §2.3.4, in text form.
const MAX_HOST: usize = 253;
const MAX_LABEL: usize = 63;

/// Sorted hosts in their normal form.
#[derive(Debug, derive_more::Display)]
#[display("a plain http(s) URL or one e-mail address at {}, subdomains included",
    listed(_0.iter().map(|host| quoted(host)), "or"))]
pub(super) struct DomainIn(Vec<String>);

/// A host in lower-case ASCII without a final dot, or an IP address in its usual spelling.
fn normal_host(text: &str) -> Option<Cow<'_, str>> {
    if let Some(address) = text.strip_circumfix('[', ']') {
        return Some(format!("[{}]", address.parse::<Ipv6Addr>().ok()?).into());
    }
    let name = text.strip_suffix('.').unwrap_or(text);
    let name: Cow<'_, str> = if !name.is_ascii() {
        punycode(name)?.into()
    } else if name.bytes().any(|byte| byte.is_ascii_uppercase()) {
        name.to_ascii_lowercase().into()
    } else {
        name.into()
    };
    let is_label = |label: &[u8]| {
        (1..=MAX_LABEL).contains(&label.len())
            && label.iter().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'))
    };
    let mut labels = name.as_bytes().split(|&byte| byte == b'.');
    // Resolvers read a name that ends in a number as an address, in any of several bases.
    let numeric =
        labels.clone().next_back().is_some_and(|last| last.starts_with(b"0x") || last.iter().all(u8::is_ascii_digit));
    let valid = if numeric { text.parse::<Ipv4Addr>().is_ok() } else { name.len() <= MAX_HOST && labels.all(is_label) };
    valid.then_some(name)
}

/// The ASCII form of a name that needs no mapping but case, and has none of the four characters on which
/// IDNA 2003 and IDNA 2008 differ (UTS 46, "deviations").
fn punycode(name: &str) -> Option<String> {
    if name.len() > 4 * MAX_HOST {
        return None;
    }
    let lower = name.to_lowercase();
    let ascii = url::Host::parse(name).ok()?.to_string();
    (!lower.contains(['ß', 'ς', '\u{200C}', '\u{200D}']) && url::quirks::domain_to_unicode(&ascii) == lower)
        .then_some(ascii)
}

fn url_host(after_scheme: &str) -> Option<&str> {
    let before_path = after_scheme.split('/').next()?;
    // Also after `?` or `#`, where some parsers still see userinfo.
    if before_path.contains('@') {
        return None;
    }
    let authority = before_path.split(['?', '#']).next()?;
    match authority.rsplit_once(':') {
        Some((host, port)) if !authority.ends_with(']') => {
            (port.bytes().all(|byte| byte.is_ascii_digit()) && port.parse::<u16>().is_ok()).then_some(host)
        }
        _ => Some(authority),
    }
}

/// The host of an address whose local part has no quoting, comments, lists, source routes (`%`, `!`) or URL delimiters.
fn mail_host(text: &str) -> Option<&str> {
    let (local, host) = text.split_once('@')?;
    let plain = local.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._+-='".contains(&byte));
    (plain && !local.is_empty() && !local.starts_with('-') && !host.starts_with('[')).then_some(host)
}

fn host_of(text: &str) -> Option<Cow<'_, str>> {
    if text.contains(|character: char| character == '\\' || character.is_control() || character.is_whitespace()) {
        return None;
    }
    let after_scheme = ["https://", "http://"].into_iter().find_map(|scheme| {
        text.split_at_checked(scheme.len())
            .filter(|(start, _)| start.eq_ignore_ascii_case(scheme))
            .map(|(_, rest)| rest)
    });
    normal_host(after_scheme.map_or_else(|| mail_host(text), url_host)?)
}

impl DomainIn {
    pub(super) fn read(source: &Source<'_>, _: &mut Budget) -> Parsed<Constraint> {
        let mut hosts = read::list(source.body, |host| {
            let host = normal_host(read::string(host)?).map(Cow::into_owned);
            host.ok_or_else(|| {
                InvalidAccess::new(
                    "must be a host such as example.com, with no scheme, port or wildcard: subdomains are included",
                )
            })
        })?;
        hosts.sort_unstable();
        hosts.dedup();
        Ok(Constraint::new(Self(hosts)))
    }

    /// Whether `host` is listed, or beneath one that is. No valid host is a proper suffix of an IP address, so
    /// addresses match only themselves.
    fn holds(&self, host: &str, work: &mut Work) -> bool {
        let mut suffixes = std::iter::successors(Some(host), |name| name.split_once('.').map(|(_, parent)| parent));
        suffixes.any(|suffix| {
            work.spend(COMPARISON) && self.0.binary_search_by(|listed| listed.as_str().cmp(suffix)).is_ok()
        })
    }
}

impl Kind for DomainIn {
    fn allows(&self, value: &Value, work: &mut Work) -> bool {
        let Some(text) = value.as_str() else { return false };
        let idna_steps = if text.is_ascii() { 0 } else { 16 * text.len().min(4 * MAX_HOST) };
        work.spend(COMPARISON + idna_steps) && host_of(text).is_some_and(|host| self.holds(&host, work))
    }

    fn contains(&self, child: &Constraint, work: &mut Work) -> bool {
        child.as_kind::<Self>().is_some_and(|child| child.0.iter().all(|host| self.holds(host, work)))
    }

    fn only_type(&self) -> Option<Type> {
        Some(Type::String)
    }

    fn alternatives(&self, work: &mut Work) -> Option<Vec<Constraint>> {
        one_each(&self.0, String::len, work, |host| Self(vec![host.clone()]))
    }
}
