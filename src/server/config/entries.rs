//! The tables of `agnap.toml` that become entries of the directory: owners, resource servers, clients and rules.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::authority::{Ceilings, Right};
use crate::domain::directory::TokenOptions;
use crate::domain::directory::config_file::Entries;
use crate::domain::directory::names::check_name;
use crate::domain::{Owner, Patterns, RegisteredClient, ResourceServer, Rule};
use crate::files::{self, FileError};
use crate::proof::jwe::EncryptionKey;
use crate::proof::{BoundKey, ProofMethod};
use crate::protocol::{ClientDisplay, DelegationPolicy, Otherwise, ResourceServerSettings, Secret, TokenFormat};
use crate::server::{Config, StartError};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct OwnerConfig {
    name: String,
    email: Option<String>,
    #[serde(default)]
    admin: bool,
    password_file: Option<PathBuf>,
    key: Option<PathBuf>,
}

/// A `[[resource_server]]`. It spells out the members of `ResourceServerSettings`, since a flattened
/// struct loses the line of each error.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ResourceServerConfig {
    id: String,
    key: PathBuf,
    #[serde(default)]
    proof: ProofMethod,
    owners: Vec<String>,
    #[serde(default)]
    reserves: bool,
    #[serde(default)]
    ceilings: Ceilings,
    #[serde(default)]
    operations: Vec<String>,
    #[serde(default)]
    rights: Vec<String>,
    #[serde(default)]
    bearer_tokens: bool,
    token_format: Option<TokenFormat>,
    encryption_key: Option<PathBuf>,
    #[serde(default)]
    may_derive: Vec<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RuleConfig {
    name: String,
    owner: String,
    client: Option<PathBuf>,
    attestor: Option<PathBuf>,
    access: Option<Vec<Right>>,
    access_file: Option<PathBuf>,
    #[serde(default)]
    otherwise: Otherwise,
    #[serde(default)]
    delegation: DelegationPolicy,
    #[serde(default)]
    finish_uris: Vec<String>,
    requests_per_minute: Option<NonZeroU32>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ClientConfig {
    id: String,
    key: PathBuf,
    #[serde(default)]
    proof: ProofMethod,
    display: Option<DisplayConfig>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct DisplayConfig {
    name: String,
    uri: Option<String>,
}

/// Reads the key that `holder`'s id stands for.
fn registered_key(config: &Config, holder: &str, path: &Path, proof: ProofMethod) -> Result<BoundKey, StartError> {
    if !config.proof_methods().contains(&proof) {
        return Err(StartError::Config(format!(
            "`{holder}` has `proof = \"{proof}\"`, which needs `mtls = true` under [tls], or `client_cert_header`"
        )));
    }
    Ok(files::read_bound_key(&config.resolve(path), proof)?)
}

fn read_encryption_key(path: &Path) -> Result<EncryptionKey, FileError> {
    files::read_json(path)?.try_into().map_err(|error| FileError::new(path, error))
}

fn insert_once<T>(entries: &mut BTreeMap<String, T>, table: &str, name: &str, entry: T) -> Result<(), StartError> {
    match entries.insert(name.to_owned(), entry) {
        None => Ok(()),
        Some(_) => Err(StartError::Config(format!("two [[{table}]] tables are both named `{name}`"))),
    }
}

/// Reads the directory's entries from the configuration and the files that it names.
pub fn read(config: &Config) -> Result<Entries, StartError> {
    let read_key = |path: &Path| files::read_public_key(&config.resolve(path));
    let mut entries = Entries::default();
    for ClientConfig { id, key, proof, display } in &config.clients {
        let display = display.clone().map(|DisplayConfig { name, uri }| ClientDisplay { name: Some(name), uri });
        let client = RegisteredClient { key: registered_key(config, id, key, *proof)?, display };
        insert_once(&mut entries.clients, "client", id, client)?;
    }
    for OwnerConfig { name, email, admin, key, .. } in config.owners.clone() {
        let key = key.as_deref().map(read_key).transpose()?;
        let owner =
            Owner { name, email, admin, key_from_config: key.is_some(), key, from_config: true, ..Owner::default() };
        insert_once(&mut entries.owners, "owner", &owner.name.clone(), owner)?;
    }
    for server in &config.resource_servers {
        insert_once(&mut entries.resource_servers, "resource_server", &server.id, read_server(config, server)?)?;
    }
    for rule in &config.rules {
        // A slash in either name would make the id another's.
        check_name("an owner", &rule.owner).and(check_name("a rule", &rule.name)).map_err(StartError::Config)?;
        if entries.rules.insert(Rule::id(&rule.owner, &rule.name), read_rule(config, rule)?).is_some() {
            let (name, owner) = (&rule.name, &rule.owner);
            return Err(StartError::Config(format!("two [[rule]] tables are both named `{name}`, and of `{owner}`")));
        }
    }
    Ok(entries)
}

fn read_server(config: &Config, server: &ResourceServerConfig) -> Result<ResourceServer, StartError> {
    let ResourceServerConfig { owners, reserves, ceilings, operations, rights, .. } = server.clone();
    let key = registered_key(config, &server.id, &server.key, server.proof)?;
    let settings = ResourceServerSettings { key: key.key().clone(), owners, reserves, ceilings, operations, rights };
    let encryption_key = server.encryption_key.as_ref().map(|path| read_encryption_key(&config.resolve(path)));
    let tokens = TokenOptions {
        bearer: server.bearer_tokens,
        format: server.token_format,
        encryption_key: encryption_key.transpose()?,
        may_derive: Patterns(server.may_derive.clone()),
    };
    Ok(ResourceServer { proved_as: Some(key), tokens, from_config: true, ..ResourceServer::new(&server.id, settings) })
}

fn read_rule(config: &Config, rule: &RuleConfig) -> Result<Rule, StartError> {
    let one_of = |a: &str, b: &str| StartError::Config(format!("rule `{}` takes one of `{a}` and `{b}`", rule.name));
    let ((Some(key), None) | (None, Some(key))) = (&rule.client, &rule.attestor) else {
        return Err(one_of("client", "attestor"));
    };
    let access = match (&rule.access, &rule.access_file) {
        (Some(access), None) => access.clone(),
        (None, Some(path)) => files::read_access(&config.resolve(path))?,
        _ => return Err(one_of("access", "access_file")),
    };
    Ok(Rule {
        attestor: rule.attestor.is_some(),
        items: access.into_iter().map(Into::into).collect(),
        otherwise: rule.otherwise,
        delegation: rule.delegation,
        finish_uris: rule.finish_uris.clone(),
        requests_per_minute: rule.requests_per_minute.map(NonZeroU32::get),
        from_config: true,
        ..Rule::new(&rule.owner, &rule.name, files::read_public_key(&config.resolve(key))?)
    })
}

/// Reads each owner's `password_file`.
pub fn passwords(config: &Config) -> Result<BTreeMap<&str, Option<Secret>>, FileError> {
    let read = |owner: &OwnerConfig| owner.password_file.as_deref().map(|path| config.read_secret(path)).transpose();
    config.owners.iter().map(|owner| Ok((owner.name.as_str(), read(owner)?))).collect()
}
