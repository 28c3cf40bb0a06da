//! Outbound HTTP. Every client starts from [`client_builder`], so none follows a redirect or shows a proxy a request.

#[cfg(any(feature = "gateway", feature = "server"))]
pub mod address;
#[cfg(any(feature = "gateway", feature = "server"))]
mod guarded;

use std::error::Error;
use std::time::Duration;

use url::Url;

#[cfg(any(feature = "gateway", feature = "server"))]
pub use guarded::{ChosenBy, Outbound};

use crate::public_url::is_loopback;

pub const USER_AGENT: &str = concat!("agnap/", env!("CARGO_PKG_VERSION"));
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// How a client reaches its peers.
#[derive(Clone, Copy)]
pub enum Route {
    /// Plain HTTP with no proxy. It reads no root certificates, which is slow and fails in a bare container.
    Plain,
    /// HTTPS with no proxy.
    Direct,
    /// HTTPS through the proxy that `HTTPS_PROXY`, `ALL_PROXY` and `NO_PROXY` name.
    Proxied,
}

impl Route {
    /// The usual route to a URL. A proxy tunnels HTTPS, but would read a plain request, and its loopback is not ours.
    pub fn to(url: &Url) -> Self {
        if url.scheme() == "https" && !is_loopback(url) { Self::Proxied } else { Self::without_proxy(url) }
    }

    pub fn without_proxy(url: &Url) -> Self {
        if url.scheme() == "https" { Self::Direct } else { Self::Plain }
    }
}

/// Starts a client for this route. The caller adds the time-out for a whole exchange.
#[expect(clippy::disallowed_methods, reason = "this is the one place that makes an HTTP client")]
pub fn client_builder(route: Route) -> reqwest::ClientBuilder {
    let builder =
        reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).connect_timeout(CONNECT_TIMEOUT);
    match route {
        Route::Plain => builder.no_proxy().tls_certs_only([]),
        Route::Direct => builder.no_proxy(),
        Route::Proxied => builder,
    }
}

/// Why a request got no whole answer. The text holds no URL, since a webhook's URL is its secret.
#[derive(Debug, thiserror::Error)]
pub enum OutboundError {
    /// The address may not be called.
    #[error("{0}")]
    Blocked(&'static str),
    #[error("{}", if .0.is_timeout() { "it timed out".into() } else { root_cause(.0) })]
    Failed(reqwest::Error),
    #[error("its answer is larger than {0} bytes")]
    TooLarge(usize),
}

impl From<reqwest::Error> for OutboundError {
    fn from(error: reqwest::Error) -> Self {
        Self::Failed(error.without_url())
    }
}

/// The text of an error's innermost source. reqwest's own is only "error sending request".
pub fn root_cause(mut error: &dyn Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

/// Reads the rest of an answer's content. `limit` holds for the content once it is decompressed.
pub async fn read_body(response: &mut reqwest::Response, limit: usize) -> Result<Vec<u8>, OutboundError> {
    let stated = usize::try_from(response.content_length().unwrap_or(0)).ok().filter(|length| *length <= limit);
    let mut body = Vec::with_capacity(stated.ok_or(OutboundError::TooLarge(limit))?);
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > limit {
            return Err(OutboundError::TooLarge(limit));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}
