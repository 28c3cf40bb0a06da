//! From a configuration to a service: the files that it names, the database, and the server's own keys.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::Path;
use std::sync::Arc;

use time::Duration;

use super::config::{Config, LOCAL_KEY_FILE, LOCAL_RESOURCE_SERVER, ResourceServerConfig, RuleConfig};
use super::{Clock, StartError};
use crate::domain::directory::config_file::Entries;
use crate::domain::directory::names::check_name;
use crate::domain::directory::{GROUP_PREFIX, Owner, Patterns, ResourceServer, Rule, TokenOptions};
use crate::domain::error::{Cause, Error};
use crate::domain::settings::Settings;
use crate::files::{self, FileError};
use crate::net::outbound::Outbound;
use crate::proof::Algorithm;
use crate::proof::jwe::EncryptionKey;
use crate::protocol::{ResourceServerSettings, Secret};
use crate::public_url::PublicUrl;
use crate::service::Service;
use crate::service::signing::{SigningKeys, key_in};
use crate::store::{Location, Store};

const DATABASE_FILE: &str = "agnap.sqlite";

pub async fn open_service(config: &Config, address: SocketAddr, clock: Clock) -> Result<Service, StartError> {
    open(config, address, clock, false).await
}

/// For a command that runs beside the server. It applies the file only to a database that no server has used yet.
pub async fn open_beside_server(config: &Config, clock: Clock) -> Result<Service, StartError> {
    if config.folder.is_none() {
        require_database(config)?;
    }
    open(config, config.listen, clock, true).await
}

pub fn require_database(config: &Config) -> Result<(), StartError> {
    if matches!(location(config)?, Location::Sqlite(path) if !path.exists()) {
        return Err(StartError::Config(format!(
            "there is no database in {}: run this where `agnap serve` runs, or name the server's file with --config",
            config.data_dir.display()
        )));
    }
    Ok(())
}

/// An upgrade stops the running servers of the earlier release, so only a server's own start `may_upgrade`.
pub async fn open_store(
    config: &Config,
    address: SocketAddr,
    clock: Clock,
    may_upgrade: bool,
) -> Result<Store, StartError> {
    let (settings, location) = (Arc::new(settings(config, address)?), location(config)?);
    files::create_private_dir(&config.data_dir)?;
    if let Location::Sqlite(path) = &location {
        // SQLite gives its journal the mode of the database file.
        files::create_private_once(path, b"")?;
    }
    Store::open(&location, settings, clock, may_upgrade).await.map_err(|error| StartError::Database(error.to_string()))
}

async fn open(config: &Config, address: SocketAddr, clock: Clock, beside_server: bool) -> Result<Service, StartError> {
    let mut entries = declared_entries(config)?;
    let mut passwords = declared_passwords(config)?;
    let (provider, channels) = (config.provider()?, config.channels()?);
    let store = open_store(config, address, clock.clone(), !beside_server).await?;
    let signing_keys = SigningKeys::open(&config.data_dir, &config.withdrawn_signing_keys)?;
    if config.folder.is_none() {
        entries.resource_servers.insert(LOCAL_RESOURCE_SERVER.into(), local_resource_server(&config.data_dir)?);
    }

    let mut service = Service::new(
        store.settings(),
        clock,
        store,
        signing_keys,
        Outbound::new(&config.outbound_allow),
        &config.data_dir,
    );
    (service.provider, service.channels) = (provider, channels);
    let failed = |error: Error| match error.cause {
        Cause::Invalid => StartError::Config(error.description),
        _ => StartError::Database(error.description),
    };
    if beside_server && service.directory().await.map_err(failed)?.epoch > 0 {
        return Ok(service);
    }
    let entries = Arc::new(entries);
    service.apply_config(entries.clone()).await.map_err(failed)?;
    service.check_for_rollback().await.map_err(failed)?;
    service.publish_signing_key().await.map_err(failed)?;
    let names = Vec::from_iter(entries.owners.keys().cloned());
    for owner in service.records::<Owner>(&names).await.map_err(failed)? {
        service.queue_config_password(&owner, passwords.remove(owner.name.as_str()).flatten());
    }
    if beside_server {
        service.store_config_passwords().await.map_err(failed)?;
    }
    warn_of_loose_ends(&service, &entries).await.map_err(failed)?;
    Ok(service)
}

impl Config {
    /// The public URL, the resource servers and the database. Makes every check of a start that needs no database,
    /// and writes nothing.
    #[cfg_attr(not(feature = "cli"), expect(dead_code, reason = "`agnap config check` calls it"))]
    pub(crate) fn outline(&self) -> Result<(PublicUrl, BTreeMap<String, ResourceServer>, Location), StartError> {
        let settings = settings(self, self.listen)?;
        self.transport(&settings.public_url)?;
        declared_passwords(self)?;
        self.provider()?;
        self.channels()?;
        let mut entries = declared_entries(self)?;
        // A rule's owner may have been invited, which only the database knows.
        for rule in entries.rules.values() {
            entries.owners.entry(rule.owner.clone()).or_insert(Owner { name: rule.owner.clone(), ..Owner::default() });
        }
        entries.check(&settings).map_err(|error| StartError::Config(error.description))?;
        Ok((settings.public_url, entries.resource_servers, location(self)?))
    }
}

fn settings(config: &Config, address: SocketAddr) -> Result<Settings, StartError> {
    let public_url = match &config.public_url {
        Some(url) => url.clone(),
        None => format!("{}://localhost:{}", if config.tls.is_some() { "https" } else { "http" }, address.port())
            .parse()
            .map_err(|error| StartError::Config(format!("{error}")))?,
    };
    let seconds = |number: NonZeroU32| Duration::seconds(number.get().into());
    config.challenge.check().map_err(|error| StartError::Config(format!("[challenge]: {error}")))?;
    Ok(Settings {
        public_url,
        proof_methods: config.proof_methods(),
        poll_wait: seconds(config.poll_wait_seconds),
        token_lifetime: seconds(config.token_lifetime_seconds),
        request_lifetime: seconds(config.request_lifetime_seconds),
        grant_lifetime: seconds(config.grant_lifetime_seconds),
        reservation_timeout: seconds(config.reservation_timeout_seconds),
        clock_skew: seconds(config.clock_skew_seconds),
        retention: Duration::days(config.retention_days.get().into()),
        undecided_per_task: config.undecided_per_task.get(),
        undecided_per_rule: config.undecided_per_rule.get(),
        threshold: config.challenge.clone(),
    })
}

fn location(config: &Config) -> Result<Location, StartError> {
    match &config.database {
        None => Ok(Location::Sqlite(config.data_dir.join(DATABASE_FILE))),
        Some(url) if ["postgres://", "postgresql://"].iter().any(|scheme| url.expose().starts_with(scheme)) => {
            Ok(Location::Postgres(url.clone()))
        }
        Some(_) => Err(StartError::Config(
            "`database` takes a postgres:// URL; leave it out to use SQLite in `data_dir`".into(),
        )),
    }
}

fn read_encryption_key(path: &Path) -> Result<EncryptionKey, FileError> {
    files::read_json(path)?.try_into().map_err(|error| FileError::new(path, error))
}

fn local_resource_server(data_dir: &Path) -> Result<ResourceServer, FileError> {
    let all = || vec!["*".to_owned()];
    let settings = ResourceServerSettings {
        key: key_in(&data_dir.join(LOCAL_KEY_FILE), Algorithm::Ed25519)?.public().clone(),
        owners: Vec::new(),
        reserves: true,
        ceilings: Default::default(),
        operations: all(),
        rights: all(),
    };
    Ok(ResourceServer { built_in: true, declared: true, ..ResourceServer::new(LOCAL_RESOURCE_SERVER, settings) })
}

pub(super) fn insert_once<T>(
    entries: &mut BTreeMap<String, T>,
    table: &str,
    name: &str,
    entry: T,
) -> Result<(), StartError> {
    match entries.insert(name.to_owned(), entry) {
        None => Ok(()),
        Some(_) => Err(StartError::Config(format!("two [[{table}]] tables are both named `{name}`"))),
    }
}

fn declared_entries(config: &Config) -> Result<Entries, StartError> {
    let read_key = |path: &Path| files::read_public_key(&config.resolve(path));
    let mut entries = Entries { clients: config.registered_clients()?, ..Entries::default() };
    for owner in &config.owners {
        let key = owner.key.as_deref().map(read_key).transpose()?;
        let email = owner.email.clone();
        let entry = Owner {
            name: owner.name.clone(),
            email,
            admin: owner.admin,
            key_declared: key.is_some(),
            key,
            declared: true,
            ..Owner::default()
        };
        insert_once(&mut entries.owners, "owner", &owner.name, entry)?;
    }
    for server in &config.resource_servers {
        insert_once(&mut entries.resource_servers, "resource_server", &server.id, declared_server(config, server)?)?;
    }
    for rule in &config.rules {
        // A slash in either name would make the id another's.
        check_name("an owner", &rule.owner).and(check_name("a rule", &rule.name)).map_err(StartError::Config)?;
        if entries.rules.insert(Rule::id(&rule.owner, &rule.name), declared_rule(config, rule)?).is_some() {
            let (name, owner) = (&rule.name, &rule.owner);
            return Err(StartError::Config(format!("two [[rule]] tables are both named `{name}`, and of `{owner}`")));
        }
    }
    Ok(entries)
}

fn declared_server(config: &Config, server: &ResourceServerConfig) -> Result<ResourceServer, StartError> {
    let ResourceServerConfig { owners, reserves, ceilings, operations, rights, .. } = server.clone();
    let key = config.registered_key(&server.id, &server.key, server.proof)?;
    let settings = ResourceServerSettings { key: key.key().clone(), owners, reserves, ceilings, operations, rights };
    let encryption_key = server.encryption_key.as_ref().map(|path| read_encryption_key(&config.resolve(path)));
    let tokens = TokenOptions {
        bearer: server.bearer_tokens,
        format: server.token_format,
        encryption_key: encryption_key.transpose()?,
        may_derive: Patterns(server.may_derive.clone()),
    };
    Ok(ResourceServer { proved_as: Some(key), tokens, declared: true, ..ResourceServer::new(&server.id, settings) })
}

fn declared_rule(config: &Config, rule: &RuleConfig) -> Result<Rule, StartError> {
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
        declared: true,
        ..Rule::new(&rule.owner, &rule.name, files::read_public_key(&config.resolve(key))?)
    })
}

fn declared_passwords(config: &Config) -> Result<BTreeMap<&str, Option<Secret>>, FileError> {
    let read = |path| config.read_secret(path);
    config
        .owners
        .iter()
        .map(|owner| Ok((owner.name.as_str(), owner.password_file.as_deref().map(read).transpose()?)))
        .collect()
}

/// Logs what the file says that has no effect.
async fn warn_of_loose_ends(service: &Service, entries: &Entries) -> Result<(), Error> {
    let directory = service.directory().await?;
    let listed: Vec<_> = (directory.resource_servers.values())
        .flat_map(|server| server.owners.iter().map(move |name| (&server.id, name)))
        .filter(|(_, name)| *name != "*" && !name.starts_with(GROUP_PREFIX))
        .collect();
    let names = listed.iter().map(|(_, name)| *name).chain(entries.rules.values().map(|rule| &rule.owner));
    let names = Vec::from_iter(BTreeSet::from_iter(names.filter(|name| check_name("an owner", name).is_ok()).cloned()));
    let owners = service.records::<Owner>(&names).await?;
    let owners: BTreeMap<_, _> = owners.iter().map(|owner| (&owner.name, owner)).collect();
    for (id, name) in listed.iter().filter(|(_, name)| !owners.contains_key(name)) {
        tracing::warn!("resource server `{id}` lists `{name}`, who is not an owner yet");
    }
    for (rule, owner) in entries.rules.values().filter_map(|rule| Some((rule, *owners.get(&rule.owner)?))) {
        let (name, epoch) = (&rule.name, directory.epoch_of(owner));
        let stored = service.store.cached::<Rule>(&Rule::id(&owner.name, name));
        let mut items = stored.as_deref().unwrap_or(rule).items.iter();
        if owner.ended_rules.contains(name) {
            let advice = "take it out of the file, or rename it to renew it";
            tracing::warn!("rule `{name}` ended when `{}` was disabled: {advice}", owner.name);
        } else if let Some(unserved) = items.find_map(|item| directory.unserved(owner, epoch, &item.right)) {
            tracing::warn!("rule `{name}` allows `{unserved}`, which no resource server of `{}` serves", owner.name);
        }
    }
    Ok(())
}
