//! The address that callers use, which may differ from the one that a process listens on.

use std::fmt;
use std::str::FromStr;

use serde::Deserialize;
use url::{Host, Url};

/// An `https` URL, or `http` on loopback, with an optional path and no trailing slash.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, derive_more::Display)]
#[serde(try_from = "String")]
#[display("{text}")]
pub struct PublicUrl {
    text: String,
    origin_len: usize,
}

#[derive(Debug, thiserror::Error)]
#[error("`{url}` cannot be a public URL: {cause}")]
pub struct InvalidPublicUrl {
    url: String,
    cause: String,
}

/// Whether traffic to this URL stays on the machine.
pub(crate) fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost" || name.ends_with(".localhost"),
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

/// Whether no network sees traffic to this URL in clear.
pub(crate) fn is_secure(url: &Url) -> bool {
    url.scheme() == "https" || url.scheme() == "http" && is_loopback(url)
}

impl PublicUrl {
    pub fn origin(&self) -> &str {
        &self.text[..self.origin_len]
    }

    /// The path: empty, or such as `/auth`.
    pub fn path(&self) -> &str {
        &self.text[self.origin_len..]
    }

    pub fn is_https(&self) -> bool {
        self.text.starts_with("https:")
    }

    /// The URL of a route, which starts with a slash.
    pub fn join(&self, route: &str) -> String {
        [&self.text, route].concat()
    }

    /// What a caller signed as `@target-uri` (RFC 9421 §2.2.2). `Host` and `X-Forwarded-*` are the caller's word, and
    /// play no part.
    pub fn target_uri(&self, received: &http::Uri) -> String {
        [self.origin(), received.path_and_query().map_or("/", http::uri::PathAndQuery::as_str)].concat()
    }
}

impl FromStr for PublicUrl {
    type Err = InvalidPublicUrl;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let invalid = |cause: &dyn fmt::Display| InvalidPublicUrl { url: text.to_owned(), cause: cause.to_string() };
        let url = Url::parse(text).map_err(|error| invalid(&error))?;
        if !is_secure(&url) {
            return Err(invalid(&"it must start with https://, or with http:// for localhost"));
        }
        if url.query().is_some() || url.fragment().is_some() || !url.username().is_empty() || url.password().is_some() {
            return Err(invalid(&"it may have a path, but no user, query or fragment"));
        }
        let path = url.path().trim_end_matches('/');
        if !path.chars().all(|c| c.is_ascii_alphanumeric() || "/-._~".contains(c)) {
            return Err(invalid(&"its path may hold only letters, digits and / - . _ ~"));
        }
        let origin = url.origin().ascii_serialization();
        Ok(Self { text: [&origin, path].concat(), origin_len: origin.len() })
    }
}

impl TryFrom<String> for PublicUrl {
    type Error = InvalidPublicUrl;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}
