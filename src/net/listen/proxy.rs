//! What a trusted reverse proxy says of the caller: its address, and its certificate (RFC 9440).

use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use http::HeaderMap;
use ipnet::IpNet;
use serde::Deserialize;

use crate::proof::Certificate;

/// A block of addresses such as `10.0.0.0/8`, or one address.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Network(IpNet);

impl FromStr for Network {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)) {
            Ok(network) if network.prefix_len() == 0 => {
                Err(format!("`{text}` would trust everyone as a proxy; name the proxy's own addresses"))
            }
            Ok(network) => Ok(Self(network)),
            Err(_) => Err(format!("`{text}` is not an IP address, or a block such as 10.0.0.0/8")),
        }
    }
}

impl TryFrom<String> for Network {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// The reverse proxies in front of a listener.
#[derive(Clone, Debug, Default)]
pub struct Proxies {
    /// The proxies whose `X-Forwarded-For` is believed.
    pub trusted: Vec<Network>,
    /// Whether their `Client-Cert` is too. A proxy that does not set it passes on whatever a caller wrote there.
    pub client_cert_header: bool,
}

impl Proxies {
    pub(super) fn trusts(&self, address: IpAddr) -> bool {
        self.trusted.iter().any(|network| network.0.contains(&address.to_canonical()))
    }

    /// The caller's address. Each proxy appends the address that it heard from, so the list is believed from its end
    /// for as long as it names trusted proxies. What stands before that is the caller's own word.
    pub(super) fn caller(&self, proxy: SocketAddr, headers: &HeaderMap) -> SocketAddr {
        let lines = headers.get_all("x-forwarded-for").into_iter().rev();
        let mut caller = proxy;
        for entry in lines.flat_map(|line| line.as_bytes().rsplit(|byte| *byte == b',')) {
            let Some(address) = parse_address(entry).filter(|_| self.trusts(caller.ip())) else { break };
            caller = address;
        }
        caller
    }

    /// The certificate in `Client-Cert` (RFC 9440 §2.2). A second line is a caller's, which the proxy failed to remove.
    pub(super) fn certificate(&self, headers: &HeaderMap) -> Option<Certificate> {
        let mut lines = headers.get_all("client-cert").into_iter();
        let (true, Some(line), None) = (self.client_cert_header, lines.next(), lines.next()) else { return None };
        let item: sfv::Item = sfv::Parser::new(line.as_bytes()).parse().ok()?;
        super::tls::usable(item.bare_item.as_byte_sequence()?)
    }
}

/// Parses an entry of `X-Forwarded-For`, to which some proxies add the port.
fn parse_address(entry: &[u8]) -> Option<SocketAddr> {
    let entry = str::from_utf8(entry).ok()?.trim();
    entry.parse().or_else(|_| entry.parse().map(|address| SocketAddr::new(address, 0))).ok()
}
