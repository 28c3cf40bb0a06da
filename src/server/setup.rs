//! From a configuration to a service: the files that it names, the database, and the server's own keys.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::Path;
use std::sync::Arc;

use time::Duration;

use super::config::{Config, LOCAL_KEY_FILE, LOCAL_RESOURCE_SERVER, entries};
use super::{Clock, StartError};
use crate::domain::{Cause, Error, Owner, ResourceServer, Settings};
use crate::files::{self, FileError};
use crate::net::outbound::Outbound;
use crate::proof::Algorithm;
use crate::protocol::ResourceServerSettings;
use crate::public_url::PublicUrl;
use crate::service::Service;
use crate::service::signing::{SigningKeys, key_in};
use crate::store::{Location, Store};

const DATABASE_FILE: &str = "agnap.sqlite";

/// Checks that there is a database, so that a command in the wrong folder makes no new one.
pub fn require_database(config: &Config) -> Result<(), StartError> {
    if matches!(location(config)?, Location::Sqlite(path) if !path.exists()) {
        return Err(StartError::Config(format!(
            "there is no database in {}: run this where `agnap serve` runs, or name the server's file with --config",
            config.data_dir.display()
        )));
    }
    Ok(())
}

/// Opens the database. An upgrade stops the earlier release's servers, so only a server's own start `may_upgrade`.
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

/// Opens the service. A command `beside_server` applies the file only to a database that no server has used yet.
pub async fn open(
    config: &Config,
    address: SocketAddr,
    clock: Clock,
    beside_server: bool,
) -> Result<Service, StartError> {
    let mut entries = entries::read(config)?;
    let mut passwords = entries::passwords(config)?;
    let (provider, channels) = (config.provider()?, config.channels()?);
    let store = open_store(config, address, clock.clone(), !beside_server).await?;
    let signing_keys = SigningKeys::open(&config.data_dir, &config.withdrawn_signing_keys)?;
    if config.folder.is_none() {
        entries.resource_servers.insert(LOCAL_RESOURCE_SERVER.into(), local_resource_server(&config.data_dir)?);
    }

    let outbound = Outbound::new(&config.outbound_allow);
    let mut service = Service::new(clock, store, signing_keys, outbound, &config.data_dir);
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
    service.warn_of_unused_entries(&entries).await.map_err(failed)?;
    Ok(service)
}

impl Config {
    /// Returns the public URL, the resource servers and the database, after every check of a start that needs no
    /// database. It writes nothing.
    #[cfg_attr(not(feature = "cli"), expect(dead_code, reason = "`agnap config check` calls it"))]
    pub(crate) fn outline(&self) -> Result<(PublicUrl, BTreeMap<String, ResourceServer>, Location), StartError> {
        let settings = settings(self, self.listen)?;
        self.transport(&settings.public_url)?;
        entries::passwords(self)?;
        self.provider()?;
        self.channels()?;
        let mut entries = entries::read(self)?;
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
    Ok(ResourceServer { built_in: true, from_config: true, ..ResourceServer::new(LOCAL_RESOURCE_SERVER, settings) })
}
