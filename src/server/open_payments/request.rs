//! From the requests of Open Payments to commands.

use std::net::IpAddr;

use serde::Deserialize;
use serde_json::Value;

use crate::authority::parse_access;
use crate::domain::{Error, InteractionOptions, RequestedTokens, StartModes, TokenKind, TokenSpec};
use crate::proof::{Algorithm, BoundKey, PublicKey, SignedRequest};
use crate::protocol::{ClientDisplay, Finish, Message, OneOrMany, RefOr};
use crate::service::{ClientRef, Service};

const ACCESS_TYPES: [&str; 3] = ["incoming-payment", "outgoing-payment", "quote"];
const MAX_ACCESS_ITEMS: usize = 3;

/// Reads `client`: a wallet address, `{"walletAddress": …}` or `{"jwk": …}`.
pub async fn client(
    service: &Service,
    client: &Value,
    signed: &SignedRequest<'_>,
    peer: IpAddr,
) -> Result<ClientRef, Error> {
    let wallet = client.get("walletAddress").unwrap_or(client).as_str();
    let jwk = match (wallet, client.get("jwk")) {
        (Some(wallet), None) => &service.wallet_key(signed, peer, wallet).await?,
        (None, Some(jwk)) => jwk,
        _ => return Err(Error::invalid("`client` takes either `walletAddress` or `jwk`")),
    };
    let key = PublicKey::from_jwk(jwk).map_err(|error| Error::invalid(format!("the client's key: {error}")))?;
    let key = BoundKey::httpsig_sha512(key).filter(|key| key.key().algorithm() == Algorithm::Ed25519);
    let key = key.ok_or_else(|| Error::invalid("the client's key must be an Ed25519 key"))?;
    Ok(ClientRef::Key(RefOr::Value(key.into()), ClientDisplay { name: None, uri: wallet.map(str::to_owned) }))
}

/// Takes out `access_token.access`. Only the dialect's own types pass, so it never issues `agent_operation`, nor a
/// reference that could stand for one.
pub fn access(message: &Message) -> Result<Value, Error> {
    let access = message.member::<Value>("access_token")?.get_mut("access").map(Value::take).unwrap_or_default();
    let is_known = |item: &Value| ACCESS_TYPES.iter().any(|name| item.get("type").is_some_and(|found| found == name));
    if !access.as_array().is_some_and(|items| items.len() <= MAX_ACCESS_ITEMS && items.iter().all(is_known)) {
        let types = ACCESS_TYPES.join(", ");
        return Err(Error::invalid(format!(
            "`access_token.access` takes up to {MAX_ACCESS_ITEMS} objects of the types {types}"
        )));
    }
    Ok(access)
}

pub fn tokens(access: &Value) -> Result<RequestedTokens, Error> {
    let items = parse_access(access).map_err(|error| Error::invalid(format!("access_token.access: {error}")))?;
    Ok(OneOrMany::One(TokenSpec { label: None, items, kind: TokenKind::default() }))
}

/// Reads `interact`, whose one start mode and one finish method are `redirect`.
pub fn interaction(message: &Message, endpoint: &str) -> Result<Option<InteractionOptions>, Error> {
    #[derive(Deserialize)]
    struct Interact {
        #[serde(default)]
        start: Vec<Value>,
        finish: Option<Finish>,
    }
    if !message.has("interact") {
        return Ok(None);
    }
    let Interact { start, finish } = message.member("interact")?;
    if finish.as_ref().is_some_and(|finish| finish.method != "redirect") {
        return Err(Error::invalid("the only finish method here is `redirect`"));
    }
    if !start.iter().any(|mode| mode == "redirect") {
        return Err(Error::invalid("the only start mode here is `redirect`"));
    }
    InteractionOptions::new(StartModes { redirect: true, ..StartModes::default() }, finish, Some(endpoint.to_owned()))
}
