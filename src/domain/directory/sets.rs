//! Resource sets (RFC 9767 §3.4). A set never changes, so its reference is replaced by its rights wherever it comes in,
//! and no grant, rule or token holds a reference.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::json;

use super::{Rule, RuleItem};
use crate::authority::{Right, json, parse_access};
use crate::domain::{Cause, Error, MasterSecret, Record, Table, Txn, VerifiedResourceServer};
use crate::protocol::{RegisterSet, TokenFormat};

const REFERENCE_PREFIX: &str = "agnap-set-";
const REFERENCE_BYTES: usize = REFERENCE_PREFIX.len() + 32;
const MAX_SET_BYTES: usize = 64 << 10;
const MAX_SETS_OF_SERVER: u32 = 100_000;
const MAX_REFERENCES_IN_ACCESS: usize = 32;

pub struct ResourceSet {
    pub server: String,
    pub access: Vec<Right>,
    pub format: Option<TokenFormat>,
}

impl Record for ResourceSet {
    const TABLE: Table = Table::Misc;
    const PREFIX: &'static str = "set/";

    fn heap_bytes(&self) -> usize {
        Right::pattern_bytes(self.access.iter())
    }
}

/// How many sets a resource server has registered.
pub struct SetCount(pub u32);

record!(SetCount, Misc, "set-count/");

fn reference_in(right: &Right) -> Option<&str> {
    right.as_reference().filter(|text| text.starts_with(REFERENCE_PREFIX))
}

pub fn has_reference(access: &[Right]) -> bool {
    access.iter().any(|right| reference_in(right).is_some())
}

fn find(txn: &mut Txn, reference: &str) -> Option<Arc<ResourceSet>> {
    let well_formed = reference.len() == REFERENCE_BYTES && reference.bytes().all(|byte| byte.is_ascii_graphic());
    well_formed.then(|| txn.get(reference)).flatten()
}

/// An access array in which sets have taken the place of their references.
pub struct Expansion {
    access: Vec<Right>,
    /// Of the first set that asks for one, with its resource server.
    pub format: Option<(String, TokenFormat)>,
}

impl Expansion {
    pub fn of(txn: &mut Txn, access: &[Right]) -> Result<Self, Error> {
        let mut seen = HashSet::new();
        let distinct: Vec<_> =
            access.iter().filter(|right| reference_in(right).is_none_or(|text| seen.insert(text))).collect();
        if seen.len() > MAX_REFERENCES_IN_ACCESS {
            let limit = MAX_REFERENCES_IN_ACCESS;
            return Err(Error::invalid(format!("an `access` array may name {limit} resource sets at most")));
        }
        // All are read before any is missed, so that the store fetches them together.
        let sets: Vec<_> = distinct.iter().map(|right| reference_in(right).map(|text| find(txn, text))).collect();
        let mut expansion = Self { access: Vec::new(), format: None };
        for (right, set) in distinct.into_iter().zip(sets) {
            match set {
                None => expansion.access.push(right.clone()),
                Some(Some(set)) => {
                    expansion.access.extend_from_slice(&set.access);
                    expansion.format = expansion.format.or(set.format.map(|format| (set.server.clone(), format)));
                }
                Some(None) => {
                    return Err(Error::invalid(format!("no resource set is registered as `{}`", right.name())));
                }
            }
        }
        Ok(expansion)
    }

    /// The rights, if together they keep to the limits of one array. Too costly for a decision.
    pub fn bounded(&self) -> Result<Vec<Right>, Error> {
        parse_access(&json!(self.access))
            .map_err(|error| Error::invalid(format!("with its resource sets written out, {error}")))
    }
}

/// A reference that is not registered stays, and allows nothing.
pub fn expand_rule(txn: &mut Txn, rule: &mut Rule) {
    let expand = |item: RuleItem| match reference_in(&item.right).and_then(|text| find(txn, text)) {
        Some(set) => set.access.iter().cloned().map(RuleItem::from).collect(),
        None => vec![item],
    };
    rule.items = std::mem::take(&mut rule.items).into_iter().flat_map(expand).collect();
}

/// A registration, with no reference left in it, checked before the store's turn comes.
pub struct Registration {
    access: Vec<Right>,
    canonical: String,
    formats: Option<Vec<String>>,
}

impl TryFrom<RegisterSet> for Registration {
    type Error = Error;

    fn try_from(request: RegisterSet) -> Result<Self, Error> {
        let canonical = json::canonical(&json!(request.access));
        if canonical.len() > MAX_SET_BYTES {
            return Err(Error::invalid(format!("a set may be {} KiB at most", MAX_SET_BYTES >> 10)));
        }
        if request.token_formats_supported.is_some() && request.access.iter().any(Right::is_operation) {
            return Err(Error::invalid(
                "a token with `agent_operation` is always opaque: leave out `token_formats_supported`",
            ));
        }
        Ok(Self { access: request.access, canonical, formats: request.token_formats_supported })
    }
}

/// Gives the set's reference, which is the same each time that this server registers this set.
pub fn register(txn: &mut Txn, caller: &VerifiedResourceServer, registration: &Registration) -> Result<String, Error> {
    let directory = txn.directory();
    let server = caller.entry(&directory)?;
    for right in &registration.access {
        let served = if right.is_operation() { &server.operations } else { &server.rights };
        if let Some(name) = right.action_names().find(|name| !served.matches(name)) {
            let description = format!("`{}` does not serve `{name}`, so it cannot register it", caller.id);
            return Err(Error::new(Cause::NotServed, description));
        }
    }
    let first_usable = |names: &Vec<String>| {
        let known = names.iter().filter_map(|name| TokenFormat::ALL.into_iter().find(|format| format.name() == name));
        known.into_iter().find(|format| server.tokens.can_issue(*format)).ok_or_else(|| {
            Error::invalid(
                "none of `token_formats_supported` can be issued: there is `jwt-signed`, \
                 and `jwt-encrypted` for a resource server with an `encryption_key`",
            )
        })
    };
    let format = registration.formats.as_ref().map(first_usable).transpose()?;

    let content = format!("{}\n{}", format.map_or("", TokenFormat::name), registration.canonical);
    let reference = format!("{REFERENCE_PREFIX}{}", MasterSecret::load(txn)?.of("set", &caller.id, &content));
    if txn.get_for_update::<ResourceSet>(&reference).is_none() {
        let count = txn.get_for_update::<SetCount>(&caller.id).map_or(0, |count| count.0);
        if count >= MAX_SETS_OF_SERVER {
            return Err(Error::invalid(format!("a resource server may have {MAX_SETS_OF_SERVER} sets")));
        }
        txn.put(&caller.id, SetCount(count + 1));
        txn.put(&reference, ResourceSet { server: caller.id.clone(), access: registration.access.clone(), format });
    }
    Ok(reference)
}
