//! The server's one HTTP client. It follows no redirect, bounds what it reads, and calls no private address that a
//! client chose (RFC 9635 §11.34).

mod address;

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http::{Request, Response};
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use url::{Host, Url};

pub use address::{AllowedTarget, is_public};

use crate::public_url::is_loopback;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_RESPONSE_BYTES: usize = 1 << 20;

/// Who named the address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ChosenBy {
    Client,
    /// It stands in the configuration, or comes from a document that does.
    Operator,
}

#[derive(Debug, thiserror::Error)]
pub enum OutboundError {
    #[error("{0}")]
    Refused(&'static str),
    #[error("the call failed: {0}")]
    Failed(reqwest::Error),
    #[error("the answer is larger than {MAX_RESPONSE_BYTES} bytes")]
    TooLarge,
}

impl From<reqwest::Error> for OutboundError {
    fn from(error: reqwest::Error) -> Self {
        // A webhook's URL is its secret.
        Self::Failed(error.without_url())
    }
}

const PRIVATE: OutboundError =
    OutboundError::Refused("it is a private address, and is not in the server's `outbound_allow`");

pub struct Outbound {
    allowed: Arc<[AllowedTarget]>,
    /// Made on first use, since loading the system's certificates would slow every start.
    guarded: OnceLock<reqwest::Client>,
    trusting: OnceLock<reqwest::Client>,
}

impl Outbound {
    pub fn new(allowed: &[AllowedTarget]) -> Self {
        Self { allowed: allowed.into(), guarded: OnceLock::new(), trusting: OnceLock::new() }
    }

    fn is_listed(&self, url: &Url) -> bool {
        self.allowed.iter().any(|target| target.admits(url))
    }

    /// Whether a client may have us call this URL. What a name resolves to is checked when it is called.
    pub fn check(&self, url: &Url) -> Result<(), OutboundError> {
        let is_public_host = match url.host() {
            Some(Host::Ipv4(address)) => is_public(address.into()),
            Some(Host::Ipv6(address)) => is_public(address.into()),
            _ => !is_loopback(url),
        };
        match url.scheme() {
            "http" | "https" if self.is_listed(url) => Ok(()),
            "http" | "https" if !is_public_host => Err(PRIVATE),
            "https" => Ok(()),
            _ => Err(OutboundError::Refused("it does not use https")),
        }
    }

    pub async fn send(
        &self,
        request: Request<Vec<u8>>,
        chosen_by: ChosenBy,
    ) -> Result<Response<Vec<u8>>, OutboundError> {
        let request = reqwest::Request::try_from(request)?;
        if chosen_by == ChosenBy::Client {
            self.check(request.url())?;
        }
        let guarded = chosen_by == ChosenBy::Client && !self.is_listed(request.url());
        let mut answer = self.client(guarded)?.execute(request).await?;
        let mut response = Response::new(Vec::new());
        (*response.status_mut(), *response.headers_mut()) = (answer.status(), answer.headers().clone());
        while let Some(chunk) = answer.chunk().await? {
            if response.body().len() + chunk.len() > MAX_RESPONSE_BYTES {
                return Err(OutboundError::TooLarge);
            }
            response.body_mut().extend_from_slice(&chunk);
        }
        Ok(response)
    }

    fn client(&self, guarded: bool) -> Result<&reqwest::Client, OutboundError> {
        let slot = if guarded { &self.guarded } else { &self.trusting };
        if let Some(client) = slot.get() {
            return Ok(client);
        }
        // A proxy would resolve the name itself, out of the guard's sight.
        let builder =
            reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).timeout(TIMEOUT).no_proxy();
        let client = if guarded { builder.dns_resolver(Guard(self.allowed.clone())) } else { builder }.build()?;
        Ok(slot.get_or_init(|| client))
    }
}

/// Gives the connector only addresses that may be called, so that a name cannot change between check and use.
struct Guard(Arc<[AllowedTarget]>);

impl Resolve for Guard {
    fn resolve(&self, name: Name) -> Resolving {
        let allowed = self.0.clone();
        Box::pin(async move {
            let may_call =
                |found: &SocketAddr| is_public(found.ip()) || allowed.iter().any(|target| target.holds(found.ip()));
            let found: Vec<_> = tokio::net::lookup_host((name.as_str(), 0)).await?.filter(may_call).collect();
            if found.is_empty() { Err(PRIVATE.into()) } else { Ok(Box::new(found.into_iter()) as Addrs) }
        })
    }
}
