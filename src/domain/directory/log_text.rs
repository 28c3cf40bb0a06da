//! How the log of changes describes an entry.

use std::collections::BTreeSet;

use serde_json::json;

use super::{Owner, ResourceServer, Rule};
use crate::domain::AuditPreview;

const MAX_NAMED_OPERATIONS: usize = 10;

/// Returns what became of an entry, given its key before and after.
pub(super) fn verb(before: Option<&str>, after: Option<&str>) -> &'static str {
    match (before, after) {
        (None, _) => "added",
        (_, None) => "removed",
        _ => "changed",
    }
}

pub(super) fn with_key(thumbprint: Option<&str>) -> String {
    thumbprint.map_or(String::new(), |thumbprint| format!(", with the key {thumbprint}"))
}

/// Returns what differs between two versions of an owner. A sign-in that only confirms their groups changes nothing.
pub(super) fn differences(old: &Owner, new: &Owner) -> Vec<String> {
    let either = |is_so: bool, yes: &str, no: &str| if is_so { yes } else { no }.to_owned();
    let key = new.key.as_ref().map_or("API key removed".into(), |key| format!("API key set to {}", key.thumbprint()));
    let all = [
        (old.disabled != new.disabled, either(new.disabled, "disabled", "enabled")),
        (old.admin != new.admin, either(new.admin, "made an administrator", "no longer an administrator")),
        (
            old.from_config != new.from_config,
            either(new.from_config, "in the configuration file", "not in the configuration file"),
        ),
        (old.email != new.email, either(new.email.is_some(), "e-mail address set", "e-mail address removed")),
        (old.key != new.key, key),
        (old.groups() != new.groups(), format!("groups set to {}", AuditPreview::of(&json!(new.groups())).preview)),
    ];
    all.into_iter().filter(|(differs, _)| *differs).map(|(_, words)| words).collect()
}

pub(super) fn terms(rule: &Rule) -> String {
    let names: BTreeSet<_> = rule.items.iter().flat_map(|item| item.right.action_names()).collect();
    let named = AuditPreview::of(&json!(Vec::from_iter(names.iter().take(MAX_NAMED_OPERATIONS)))).preview;
    let more = if names.len() > MAX_NAMED_OPERATIONS { " and more" } else { "" };
    let settings = json!({
        "otherwise": rule.otherwise, "delegation": rule.delegation, "requests_per_minute": rule.requests_per_minute,
    });
    format!(
        "rule {} of {}{}, allows {named}{more}, {settings}",
        rule.name,
        rule.owner,
        with_key(Some(rule.key.thumbprint()))
    )
}

pub(super) fn settings(server: &ResourceServer) -> AuditPreview {
    AuditPreview::of(&json!({
        "owners": server.owners, "operations": server.operations.0, "rights": server.rights.0,
        "reserves": server.reserves, "ceilings": server.ceilings,
        "bearer": server.tokens.bearer, "may_derive": server.tokens.may_derive.0,
    }))
}
