//! What makes a directory's entries valid, alone and together.

use std::collections::HashMap;

use super::directory::{Entries, ResourceServer};

const MAX_NAME_CHARS: usize = 128;
/// RFC 5321 §4.5.3.1.3.
const MAX_EMAIL_BYTES: usize = 254;

pub fn check_name(kind: &str, name: &str) -> Result<(), String> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "._-@+".contains(c);
    if name.is_empty() || name.len() > MAX_NAME_CHARS || !name.chars().all(allowed) {
        return Err(format!(
            "the name of {kind} takes 1 to {MAX_NAME_CHARS} letters, digits and . _ - @ +, not {name:?}"
        ));
    }
    // A URL's path cannot hold `.` or `..`.
    if name.chars().all(|c| c == '.') {
        return Err(format!("the name of {kind} needs more than dots"));
    }
    Ok(())
}

/// One bare address, with nothing that would mean more than that in a header.
pub fn check_email(address: &str) -> Result<(), String> {
    let is_word =
        |word: &str, marks: &str| !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || marks.contains(c));
    let is_plain = |part: &str, marks| part.split('.').all(|word| is_word(word, marks));
    let parts = address.split_once('@').filter(|_| address.len() <= MAX_EMAIL_BYTES);
    match parts.is_some_and(|(local, domain)| is_plain(local, "!#$%&'*+-/=?^_`{|}~") && is_plain(domain, "-")) {
        true => Ok(()),
        false => Err(format!("{address:?} is not an e-mail address such as alice@example.com")),
    }
}

impl Entries {
    pub(super) fn validate(&self) -> Result<(), String> {
        self.owners.keys().try_for_each(|name| check_name("an owner", name))?;
        self.owners.values().filter_map(|owner| owner.email.as_deref()).try_for_each(check_email)?;
        self.resource_servers.keys().try_for_each(|id| check_name("a resource server", id))?;
        self.rules.keys().try_for_each(|name| check_name("a rule", name))?;
        if let Some((name, rule)) = self.rules.iter().find(|(_, rule)| !self.owners.contains_key(&rule.owner)) {
            return Err(format!("rule `{name}` belongs to `{}`, who is not an owner", rule.owner));
        }
        self.check_clients()?;
        self.check_keys()?;
        self.resource_servers.iter().try_for_each(|(id, server)| self.check_server(id, server))
    }

    /// A key has one role, so that nothing an agent holds can approve a grant or release a reservation.
    fn check_keys(&self) -> Result<(), String> {
        let owners = self.owners.iter().filter_map(|(name, owner)| Some((owner.key.as_ref()?, "owner", name)));
        let servers = self.resource_servers.iter().map(|(id, server)| (&server.key, "resource server", id));
        let rules = self.rules.iter().map(|(name, rule)| (&rule.key, "rule", name));
        let clients = self.clients.iter().map(|(id, client)| (client.key.key(), "client", id));
        let mut holders = HashMap::new();
        for (key, role, name) in owners.chain(servers).chain(rules).chain(clients) {
            // A registered client may have a rule.
            if let Some((other_role, other)) = holders.insert(key.thumbprint(), (role, name))
                && (other_role, role) != ("rule", "client")
            {
                return Err(format!("{other_role} `{other}` and {role} `{name}` have the same key: give each its own"));
            }
        }
        Ok(())
    }

    fn check_server(&self, id: &str, server: &ResourceServer) -> Result<(), String> {
        if !server.ceilings.is_empty() && !server.reserves {
            return Err(format!("resource server `{id}` has ceilings, which only count with `reserves = true`"));
        }
        if server.tokens.format.is_some_and(|format| !server.tokens.can_issue(format)) {
            return Err(format!("resource server `{id}` asks for `jwt-encrypted`, which needs an `encryption_key`"));
        }
        if let Some(ceiling) = server.ceilings.iter().find(|ceiling| !server.operations.matches(ceiling.operation())) {
            return Err(format!(
                "resource server `{id}` has a ceiling on `{}`, which it does not serve",
                ceiling.key()
            ));
        }
        if let Some(pattern) = server.operations.0.iter().find(|pattern| pattern.trim_end_matches('*').contains('*')) {
            return Err(format!("resource server `{id}` serves `{pattern}`, but a `*` may only come last"));
        }
        for (other_id, other) in self.resource_servers.iter().take_while(|(other_id, _)| *other_id != id) {
            if let Some(owner) = server.seats.keys().find(|owner| other.seats.contains_key(*owner))
                && let Some(operation) = server.operations.overlap(&other.operations)
            {
                return Err(format!(
                    "resource servers `{other_id}` and `{id}` both serve `{operation}` for `{owner}`: \
                     give each its own operations, or give replicas the same id"
                ));
            }
        }
        Ok(())
    }
}
