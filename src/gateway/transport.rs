//! How the gateway talks to services: once, to the configured address, with a bounded answer.

use std::time::Duration;

use http::HeaderValue;
use http::header::{ACCEPT_ENCODING, CONTENT_ENCODING};
use url::Url;

use super::config::{ConfigError, ensure};
use crate::net::outbound::{CONNECT_TIMEOUT, OutboundError, Route, USER_AGENT, client_builder, read_body};
use crate::public_url::is_secure;

/// How long an idle connection is kept. Common servers close theirs after five seconds, and a request that meets a
/// connection as it closes has an unknown outcome.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);
const MAX_TIMEOUT_SECONDS: u64 = 600;
/// The server's default `reservation_timeout_seconds`. It does not tell resource servers its own.
const USUAL_RESERVATION_SECONDS: u64 = 120;

/// Checks a service's `timeout_seconds`.
pub fn call_timeout(seconds: u64, service: &str) -> Result<Duration, ConfigError> {
    ensure!((1..=MAX_TIMEOUT_SECONDS).contains(&seconds), "timeout_seconds must be from 1 to {MAX_TIMEOUT_SECONDS}");
    if seconds >= USUAL_RESERVATION_SECONDS {
        tracing::warn!(
            service,
            "timeout_seconds is {seconds}, so keep the server's reservation_timeout_seconds \
             ({USUAL_RESERVATION_SECONDS} by default) above it, or an owner can release a call that is still running"
        );
    }
    Ok(Duration::from_secs(seconds))
}

/// Checks that a credential leaves this machine in clear only if the operator allows it.
pub fn check_encryption(url: &Url, has_credential: bool, allow_plain_http: bool) -> Result<(), ConfigError> {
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

pub fn client(url: &Url, timeout: Duration) -> Result<reqwest::Client, ConfigError> {
    configure(client_builder(Route::to(url)), timeout).build().map_err(|error| ConfigError::new(cause(error)))
}

/// Sets a client up to send each request once, on a connection of its own.
pub fn configure(builder: reqwest::ClientBuilder, timeout: Duration) -> reqwest::ClientBuilder {
    builder
        .user_agent(USER_AGENT)
        // Compression would delay a stream of events. An answer that is compressed anyway is still decoded.
        .default_headers([(ACCEPT_ENCODING, HeaderValue::from_static("identity"))].into_iter().collect())
        .retry(reqwest::retry::never())
        // In HTTP/2 all calls share one connection, and one task's slow calls could hold all of its streams.
        .http1_only()
        .timeout(timeout)
        // Shorter than the whole, so that a request that never left is known for one.
        .connect_timeout(CONNECT_TIMEOUT.min(timeout / 2))
        .pool_idle_timeout(IDLE_TIMEOUT)
}

/// The innermost reason, without the URL.
pub fn cause(error: reqwest::Error) -> String {
    OutboundError::from(error).to_string()
}

/// Reads a service's whole answer, if it is in a coding in which a credential can be found.
pub async fn read(mut response: reqwest::Response, limit: usize) -> Result<Vec<u8>, String> {
    let is_decoded = response.headers().get_all(CONTENT_ENCODING).iter().all(|coding| coding == "identity");
    ensure!(is_decoded, "its answer is in a coding other than gzip and deflate");
    read_body(&mut response, limit).await.map_err(|error| error.to_string())
}
