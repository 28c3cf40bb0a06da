//! `cidr_in`.

use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::Value;

use super::{COMPARISON, Constraint, Kind, Source, one_each};
use crate::authority::error::InvalidAccess;
use crate::authority::json::Type;
use crate::authority::limits::Work;
use crate::authority::read::{self, Budget, Parsed};
use crate::authority::words::listed;

/// Sorted networks, with overlapping ones and the two halves of a larger one merged.
#[derive(Debug, derive_more::Display)]
#[display("an IP address in {}", listed(_0.iter(), "or"))]
pub(super) struct CidrIn(Vec<IpNet>);

/// Reads an IP address. The standard parser refuses leading zeros, which some read as octal. An IPv4-mapped address
/// is IPv6 to some software and IPv4 to the rest, so it is refused too.
fn address(text: &str) -> Option<IpAddr> {
    text.parse::<IpAddr>().ok().filter(|address| address.to_canonical() == *address)
}

fn network(value: &Value) -> Parsed<IpNet> {
    let text = read::string(value)?;
    let network = match text.split_once('/') {
        None => address(text).map(IpNet::from),
        Some((base, written)) => {
            let length = written.parse::<u8>().ok().filter(|length| length.to_string() == written);
            address(base).zip(length).and_then(|(base, length)| IpNet::new(base, length).ok())
        }
    };
    match network {
        Some(network) if network == network.trunc() => Ok(network),
        Some(network) => Err(InvalidAccess::new(format_args!(
            "has bits set past its prefix: write {} or {}",
            network.trunc(),
            network.addr()
        ))),
        None => Err(InvalidAccess::new(
            "must be a network such as 10.0.0.0/8 or 2001:db8::/32, with no leading zeros and not IPv4-mapped",
        )),
    }
}

impl CidrIn {
    pub(super) fn read(source: &Source<'_>, _: &mut Budget) -> Parsed<Constraint> {
        let mut written = read::list(source.body, network)?;
        written.sort_unstable();
        let mut merged: Vec<IpNet> = Vec::new();
        for mut network in written {
            if merged.last().is_some_and(|last| last.contains(&network)) {
                continue;
            }
            while let Some(whole) = network.supernet()
                && merged.pop_if(|last| last.supernet() == Some(whole)).is_some()
            {
                network = whole;
            }
            merged.push(network);
        }
        Ok(Constraint::new(Self(merged)))
    }

    fn holds(&self, inner: IpNet) -> bool {
        let after = self.0.partition_point(|network| network.addr() <= inner.addr());
        after.checked_sub(1).and_then(|index| self.0.get(index)).is_some_and(|network| network.contains(&inner))
    }
}

impl Kind for CidrIn {
    fn allows(&self, value: &Value, work: &mut Work) -> bool {
        work.spend(COMPARISON) && value.as_str().and_then(address).is_some_and(|address| self.holds(address.into()))
    }

    fn contains(&self, child: &Constraint, work: &mut Work) -> bool {
        child
            .as_kind::<Self>()
            .is_some_and(|child| child.0.iter().all(|&network| work.spend(COMPARISON) && self.holds(network)))
    }

    fn only_type(&self) -> Option<Type> {
        Some(Type::String)
    }

    fn alternatives(&self, work: &mut Work) -> Option<Vec<Constraint>> {
        one_each(&self.0, size_of_val, work, |&network| Self(vec![network]))
    }
}
