//! Signing HTTP clients for the three parties that talk to a server: [`Agent`], [`Owner`] and [`ResourceServer`].
//!
//! ```no_run
//! use agnap::client::Agent;
//! use agnap::proof::{Algorithm, PrivateKey};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let key = PrivateKey::generate(Algorithm::Ed25519)?;
//! let agent = Agent::new("http://localhost:4400/gnap".parse()?, key).named("docs-bot");
//!
//! let mut grant = agent.request(agnap::files::read_access("access.json".as_ref())?).await?;
//! if let Some(link) = grant.link() {
//!     println!("Approve at {link}");
//! }
//! agent.wait(&mut grant).await?;
//! let token = agent.live_token(&mut grant).await?;
//! # Ok(()) }
//! ```

mod admin;
mod agent;
pub mod call;
mod error;
mod grant;
pub mod layer;
mod owner;
mod resource_server;
#[cfg(feature = "gateway")]
#[cfg_attr(not(feature = "cli"), allow(dead_code, reason = "only the command line serves MCP"))]
pub(crate) mod session;
mod signer;
mod tls;

pub use agent::Agent;
pub use error::ClientError;
pub use grant::{Grant, Token};
pub use owner::Owner;
pub use resource_server::ResourceServer;
pub use signer::{Download, Request, Response, Signer};

use http::Method;
use url::Url;

use crate::clock;
use crate::protocol::{Discovery, Jwks, Timestamp};
use signer::Connections;

/// What the server at this grant endpoint supports (RFC 9635 §9).
pub async fn discover(grant_endpoint: Url) -> Result<Discovery, ClientError> {
    Connections::default().unsigned(Method::OPTIONS, grant_endpoint).fetch().await
}

/// The keys that sign a server's receipts and audit checkpoints.
pub async fn fetch_jwks(jwks_uri: Url) -> Result<Jwks, ClientError> {
    Connections::default().unsigned(Method::GET, jwks_uri).fetch().await
}

fn now() -> Timestamp {
    clock::now().into()
}

/// Parses a URL that the server gave us.
fn parse_url(text: &str) -> Result<Url, ClientError> {
    text.parse()
        .map_err(|error: url::ParseError| ClientError::InvalidUrl { url: text.into(), cause: error.to_string() })
}
