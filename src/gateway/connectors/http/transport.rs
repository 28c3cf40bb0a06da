//! How the gateway talks to services: once, to the configured address, with a bounded answer.

use std::time::Duration;

use http::HeaderValue;
use http::header::{ACCEPT_ENCODING, CONTENT_ENCODING};
use url::Url;

use crate::client::root_cause;
use crate::gateway::config::ConfigError;
use crate::public_url::{is_loopback, is_secure};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A request that meets a connection as the service closes it has an unknown outcome. Common servers close idle
/// connections after five seconds.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);
const MAX_TIMEOUT_SECONDS: u64 = 600;
/// The server's default `reservation_timeout_seconds`. It does not tell resource servers its own.
const USUAL_RESERVATION_SECONDS: u64 = 120;

pub(in crate::gateway) fn call_timeout(seconds: u64, service: &str) -> Result<Duration, ConfigError> {
    if !(1..=MAX_TIMEOUT_SECONDS).contains(&seconds) {
        return Err(ConfigError::new(format!("timeout_seconds must be from 1 to {MAX_TIMEOUT_SECONDS}")));
    }
    if seconds >= USUAL_RESERVATION_SECONDS {
        tracing::warn!(
            service,
            "timeout_seconds is {seconds}, so keep the server's reservation_timeout_seconds \
             ({USUAL_RESERVATION_SECONDS} by default) above it, or an owner can release a call that is still running"
        );
    }
    Ok(Duration::from_secs(seconds))
}

/// A credential leaves this machine in clear only if the operator allows it.
pub(in crate::gateway) fn check_encryption(
    url: &Url,
    has_credential: bool,
    allow_plain_http: bool,
) -> Result<(), ConfigError> {
    if allow_plain_http || is_secure(url) {
        return Ok(());
    }
    if has_credential {
        return Err(ConfigError::new(
            "the credential would travel unencrypted; use https://, or set `allow_plain_http = true` on a network that you trust",
        ));
    }
    tracing::warn!(host = url.host_str(), "calls go to this service unencrypted");
    Ok(())
}

pub(in crate::gateway) fn client(url: &Url, timeout: Duration) -> Result<reqwest::Client, ConfigError> {
    let mut builder = reqwest::Client::builder()
        .user_agent(concat!("agnap/", env!("CARGO_PKG_VERSION")))
        // Compression would delay a stream of events. An answer that is compressed anyway is still decoded.
        .default_headers([(ACCEPT_ENCODING, HeaderValue::from_static("identity"))].into_iter().collect())
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never())
        // In HTTP/2 all calls share one connection, and one task's slow calls could hold all of its streams.
        .http1_only()
        .timeout(timeout)
        // Shorter than the whole, so that a request that never left is known for one.
        .connect_timeout(CONNECT_TIMEOUT.min(timeout / 2))
        .pool_idle_timeout(IDLE_TIMEOUT);
    // A proxy tunnels HTTPS, but would read a plain request and its credential.
    if url.scheme() == "http" || is_loopback(url) {
        builder = builder.no_proxy();
    }
    if url.scheme() == "http" && is_loopback(url) {
        // Spares reading the system's roots, which a bare container may lack.
        builder = builder.tls_certs_only([]);
    }
    builder.build().map_err(|error| ConfigError::new(cause(error)))
}

/// The innermost reason, without the URL.
pub(in crate::gateway) fn cause(error: reqwest::Error) -> String {
    if error.is_timeout() {
        return "it timed out".to_owned();
    }
    root_cause(&error.without_url())
}

/// `limit` holds for the content as it is once the client has decoded gzip or deflate.
pub(in crate::gateway) async fn read(mut response: reqwest::Response, limit: usize) -> Result<Vec<u8>, String> {
    // A credential inside any other coding could not be found.
    if response.headers().get_all(CONTENT_ENCODING).iter().any(|coding| coding != "identity") {
        return Err("its answer is in a coding other than gzip and deflate".to_owned());
    }
    let too_large = || format!("its answer is larger than {limit} bytes");
    let expected = usize::try_from(response.content_length().unwrap_or(0)).ok().filter(|length| *length <= limit);
    let mut body = Vec::with_capacity(expected.ok_or_else(too_large)?);
    while let Some(chunk) = response.chunk().await.map_err(cause)? {
        if body.len() + chunk.len() > limit {
            return Err(too_large());
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}
