//! Fetching the key that a client publishes at its Open Payments wallet address.

use std::net::IpAddr;

use serde_json::Value;
use url::Url;

use crate::domain::Error;
use crate::net::outbound::{ChosenBy, OutboundError};
use crate::proof::SignedRequest;
use crate::service::Service;

impl Service {
    /// The JWK in the wallet's `jwks.json` that the request's signature names.
    pub async fn wallet_key(&self, signed: &SignedRequest<'_>, peer: IpAddr, wallet: &str) -> Result<Value, Error> {
        // Nothing is proved yet, and anyone can name any URL.
        self.admit_unknown_client(signed, peer)?;
        let key_ids = signed.key_ids();
        let refuse = |why: &str| Error::unauthenticated(format!("the wallet address {why}"));
        let is_plain = |url: &Url| {
            url.query().is_none() && url.fragment().is_none() && url.username().is_empty() && url.password().is_none()
        };
        let request = (Url::parse(wallet).ok().filter(is_plain))
            .map(|url| http::Request::get(format!("{}/jwks.json", url.as_str().trim_end_matches('/'))))
            .and_then(|request| request.header("accept", "application/json").body(Vec::new()).ok())
            .ok_or_else(|| refuse("must be a URL without user, query or fragment"))?;
        // How a call failed is not told, or this would be a way to scan from our address.
        let set = match self.outbound.send(request, ChosenBy::Client).await {
            Err(OutboundError::Blocked(why)) => return Err(refuse(&format!("cannot be called: {why}"))),
            Ok(answer) if answer.status().is_success() => serde_json::from_slice(answer.body()).unwrap_or_default(),
            _ => Value::Null,
        };
        let signed_it = |jwk: &&Value| key_ids.iter().any(|id| jwk.get("kid").is_some_and(|kid| kid == id));
        (set.get("keys").and_then(Value::as_array).and_then(|keys| keys.iter().find(signed_it).cloned()))
            .ok_or_else(|| refuse("serves no `jwks.json` with the signature's `keyid`"))
    }
}
