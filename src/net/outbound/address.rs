//! Which addresses are the internet's, and the operator's exceptions.

use std::net::IpAddr;
use std::sync::LazyLock;

use ipnet::IpNet;
use serde::Deserialize;
use url::{Host, Url};

/// The networks that are not public: IANA's special-purpose ones, and multicast. Of IPv6 only `2000::/3` is global to
/// begin with, and Teredo and 6to4 within it carry IPv4 addresses.
static SPECIAL: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 192.0.2.0/24 \
     192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/3 \
     ::/3 4000::/2 8000::/1 2001::/23 2001:db8::/32 2002::/16 3fff::/20"
        .split_whitespace()
        .map(|network| network.parse().expect("each is a network"))
        .collect()
});

pub fn is_public(address: IpAddr) -> bool {
    !SPECIAL.iter().any(|network| network.contains(&address.to_canonical()))
}

/// An entry of `outbound_allow`: a network such as `10.1.0.0/16`, a host, or a host and port.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub enum AllowedTarget {
    Network(IpNet),
    Host { host: Host, port: Option<u16> },
}

impl TryFrom<String> for AllowedTarget {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if let Ok(network) = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)) {
            return Ok(Self::Network(network));
        }
        let with_port = text.rsplit_once(':').and_then(|(host, port)| Some((host, Some(port.parse().ok()?))));
        let (host, port) = with_port.unwrap_or((&text, None));
        let host = Host::parse(host).map_err(|_| format!("`{text}` is not a network, a host, or a host and port"))?;
        Ok(Self::Host { host, port })
    }
}

impl AllowedTarget {
    pub(super) fn contains(&self, address: IpAddr) -> bool {
        matches!(self, Self::Network(network) if network.contains(&address.to_canonical()))
    }

    pub(super) fn matches(&self, url: &Url) -> bool {
        match (self, url.host()) {
            (Self::Host { host, port }, Some(named)) => {
                *host == named && port.is_none_or(|port| url.port_or_known_default() == Some(port))
            }
            (_, Some(Host::Ipv4(address))) => self.contains(address.into()),
            (_, Some(Host::Ipv6(address))) => self.contains(address.into()),
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::is_public;

    #[test]
    fn only_the_internets_addresses_are_public() {
        let private = "127.0.0.1 0.0.0.0 10.1.2.3 100.64.0.1 169.254.169.254 172.31.0.1 192.168.1.1 224.0.0.1 \
                       255.255.255.255 :: ::1 ::ffff:127.0.0.1 64:ff9b::a00:1 2002:a00:1:: fd00::1 fe80::1 ff02::1";
        for address in private.split_whitespace() {
            assert!(!is_public(address.parse().unwrap()), "{address}");
        }
        for address in ["8.8.8.8", "172.32.0.1", "::ffff:8.8.8.8", "2606:4700::1"] {
            assert!(is_public(address.parse().unwrap()), "{address}");
        }
    }
}
