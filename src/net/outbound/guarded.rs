//! The client for URLs that others may choose. It calls no private address for a client (RFC 9635 §11.34).

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http::{Request, Response};
use reqwest::ClientBuilder;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use url::{Host, Url};

use super::address::{AllowedTarget, is_public};
use super::{OutboundError, Route, client_builder, read_body};
use crate::public_url::is_loopback;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_RESPONSE_BYTES: usize = 1 << 20;
const PRIVATE: OutboundError =
    OutboundError::Blocked("it is a private address, and is not in the server's `outbound_allow`");

/// Who named a URL.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ChosenBy {
    Client,
    /// It stands in the configuration, or comes from a document that does.
    Operator,
}

/// Sends whole requests, and reads whole answers of bounded size.
pub struct Outbound {
    resolver: PublicOnlyResolver,
    configure: fn(ClientBuilder) -> ClientBuilder,
    max_response_bytes: usize,
    /// By [`Route`]. Each client is made on first use, since loading the system's certificates would slow every start.
    clients: [OnceLock<reqwest::Client>; 3],
    public_only: OnceLock<reqwest::Client>,
}

impl Outbound {
    pub fn new(allowed: &[AllowedTarget]) -> Self {
        Self::configured(allowed, |builder| builder.timeout(TIMEOUT), MAX_RESPONSE_BYTES)
    }

    /// Like [`Self::new`], with other limits. `configure` must set a time-out.
    pub fn configured(
        allowed: &[AllowedTarget],
        configure: fn(ClientBuilder) -> ClientBuilder,
        max_response_bytes: usize,
    ) -> Self {
        let resolver = PublicOnlyResolver { allowed: allowed.into(), lookup: Arc::new(system_lookup) };
        Self { resolver, configure, max_response_bytes, clients: Default::default(), public_only: OnceLock::new() }
    }

    fn is_listed(&self, url: &Url) -> bool {
        self.resolver.allowed.iter().any(|target| target.matches(url))
    }

    /// Checks that a client may have us call this URL. What a name resolves to is checked when it is called.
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
            _ => Err(OutboundError::Blocked("it does not use https")),
        }
    }

    pub async fn send(&self, request: Request<Vec<u8>>, by: ChosenBy) -> Result<Response<Vec<u8>>, OutboundError> {
        let request = reqwest::Request::try_from(request)?;
        let mut answer = self.client(request.url(), by)?.execute(request).await?;
        let mut response = Response::new(read_body(&mut answer, self.max_response_bytes).await?);
        (*response.status_mut(), *response.headers_mut()) = (answer.status(), std::mem::take(answer.headers_mut()));
        Ok(response)
    }

    fn client(&self, url: &Url, by: ChosenBy) -> Result<&reqwest::Client, OutboundError> {
        let route = match by {
            // A proxy would resolve the name itself, unchecked.
            ChosenBy::Client => self.check(url).map(|()| Route::without_proxy(url))?,
            ChosenBy::Operator => Route::to(url),
        };
        let is_public_only = by == ChosenBy::Client && !self.is_listed(url);
        let slot = if is_public_only { &self.public_only } else { &self.clients[route as usize] };
        if let Some(client) = slot.get() {
            return Ok(client);
        }
        let builder = (self.configure)(client_builder(route));
        let client = if is_public_only { builder.dns_resolver(self.resolver.clone()) } else { builder }.build()?;
        Ok(slot.get_or_init(|| client))
    }
}

/// Gives the connector only addresses that are public or allowed, so that a name cannot change between check and use.
#[derive(Clone)]
struct PublicOnlyResolver {
    allowed: Arc<[AllowedTarget]>,
    lookup: Arc<dyn Fn(Name) -> Resolving + Send + Sync>,
}

fn system_lookup(name: Name) -> Resolving {
    Box::pin(async move { Ok(Box::new(tokio::net::lookup_host((name.as_str().to_owned(), 0)).await?) as Addrs) })
}

impl Resolve for PublicOnlyResolver {
    fn resolve(&self, name: Name) -> Resolving {
        let (allowed, answer) = (self.allowed.clone(), (self.lookup)(name));
        Box::pin(async move {
            let may_call = |it: &SocketAddr| is_public(it.ip()) || allowed.iter().any(|net| net.contains(it.ip()));
            let found: Vec<_> = answer.await?.filter(may_call).collect();
            if found.is_empty() { Err(PRIVATE.into()) } else { Ok(Box::new(found.into_iter()) as Addrs) }
        })
    }
}

/// No real name is looked up. A test that connects gets only its own listeners' addresses, of which Linux has two.
#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests {
    use std::net::TcpListener;

    use super::*;

    /// A client whose look-ups get these answers, one each.
    fn resolving_to(answers: &'static [&str], allowed: &str) -> Outbound {
        let mut outbound = Outbound::new(&[allowed.to_owned().try_into().unwrap()]);
        let answers = parking_lot::Mutex::new(answers.iter());
        outbound.resolver.lookup = Arc::new(move |_| {
            let found = answers.lock().next().unwrap().split(' ').map(|ip| SocketAddr::new(ip.parse().unwrap(), 0));
            Box::pin(async { Ok(Box::new(found) as Addrs) })
        });
        outbound
    }

    #[tokio::test]
    async fn private_addresses_are_taken_out_of_an_answer() {
        let answers = &["10.0.0.1 8.8.8.8 fd00::1 10.1.0.1 ::ffff:127.0.0.1", "192.168.0.1 ::1"];
        let resolver = resolving_to(answers, "10.1.0.0/16").resolver;
        let resolve = || resolver.resolve("agent.test".parse().unwrap());
        assert_eq!(Vec::from_iter(resolve().await.unwrap().map(|it| it.ip().to_string())), ["8.8.8.8", "10.1.0.1"]);
        assert_eq!(resolve().await.err().unwrap().to_string(), PRIVATE.to_string());
    }

    #[tokio::test]
    async fn only_an_allowed_address_is_dialled_however_a_name_changes() {
        let allowed = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = allowed.local_addr().unwrap().port();
        let blocked = TcpListener::bind(("127.0.0.2", port)).unwrap();
        let outbound = resolving_to(&["127.0.0.2", "127.0.0.1", "127.0.0.2", "127.0.0.2 127.0.0.1"], "127.0.0.1");
        for is_reached in [false, true, false, true] {
            let request = Request::get(format!("https://agent.test:{port}/")).body(Vec::new()).unwrap();
            tokio::select! {
                _ = allowed.accept() => assert!(is_reached),
                sent = outbound.send(request, ChosenBy::Client) => {
                    assert_eq!((is_reached, sent.unwrap_err().to_string()), (false, PRIVATE.to_string()));
                }
            }
        }
        blocked.set_nonblocking(true).unwrap();
        assert_eq!(blocked.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
    }
}
