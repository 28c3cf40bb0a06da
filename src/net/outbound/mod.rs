//! The server's one HTTP client. It follows no redirect, bounds what it reads, and calls no private address that a
//! client chose (RFC 9635 §11.34). What the operator chose goes through the proxy that the environment names.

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

#[derive(Clone, Copy)]
enum Route {
    /// To public addresses only. A proxy would resolve the name itself, out of the guard's sight.
    Guarded,
    Direct,
    /// As `HTTPS_PROXY`, `ALL_PROXY` and `NO_PROXY` say.
    Proxied,
}

pub struct Outbound {
    allowed: Arc<[AllowedTarget]>,
    /// One for each route, made on first use, since loading the system's certificates would slow every start.
    clients: [OnceLock<reqwest::Client>; 3],
}

impl Outbound {
    pub fn new(allowed: &[AllowedTarget]) -> Self {
        Self { allowed: allowed.into(), clients: Default::default() }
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
        let mut answer = self.client(self.route(request.url(), chosen_by))?.execute(request).await?;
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

    fn route(&self, url: &Url, chosen_by: ChosenBy) -> Route {
        match chosen_by {
            ChosenBy::Client if !self.is_listed(url) => Route::Guarded,
            // A proxy tunnels HTTPS, but would read a plain request. And its loopback is not ours.
            ChosenBy::Operator if url.scheme() == "https" && !is_loopback(url) => Route::Proxied,
            _ => Route::Direct,
        }
    }

    fn client(&self, route: Route) -> Result<&reqwest::Client, OutboundError> {
        let slot = &self.clients[route as usize];
        if let Some(client) = slot.get() {
            return Ok(client);
        }
        let builder = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).timeout(TIMEOUT);
        let builder = match route {
            Route::Guarded => builder.no_proxy().dns_resolver(Guard(self.allowed.clone())),
            Route::Direct => builder.no_proxy(),
            Route::Proxied => builder,
        };
        let client = builder.build()?;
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
