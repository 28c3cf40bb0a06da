//! Format 1, and the step from it to format 2.
//!
//! Format 1 kept the whole directory in one row, the counters of a rule under its name alone, and the unknown calls of
//! each tree apart. All its other records are read as they are.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::codec::stored_objects;
use crate::authority::limits::without_limits;
use crate::authority::{Ceilings, Right, json};
use crate::domain::directory::config_file::ConfigIds;
use crate::domain::directory::keys::Role;
use crate::domain::directory::{Listing, RuleStatus, TokenOptions, Upstream};
use crate::domain::interaction::identity::{EarlierSubjects, Profile};
use crate::domain::ledger::BudgetOwner;
use crate::domain::ledger::repeats::{self, Among, OpenCalls};
use crate::domain::txn::{Changes, decode};
use crate::domain::{
    Account, ChangeLog, ChargedCall, Grant, Index, Key, KeyUse, Origin, Otherwise, OwnerSweep, Patterns, Record,
    RegisteredClient, Reservation, RuleItem, Table, directory as current,
};
use crate::proof::{BoundKey, PublicKey, digest};
use crate::protocol::{DelegationPolicy, ReservationState, Timestamp};
use crate::store::engine::backend::{BackendConnection, Writes};
use crate::store::error::StoreError;
use crate::store::sql::{Connection, Statement};

/// Declares structs that exist only as stored forms.
macro_rules! forms {
    ($($name:ident { $($member:ident: $kind:ty),* $(,)? })*) => {
        $(struct $name { $($member: $kind),* })*
        stored_objects! { $($name { $($member: $kind),* })* }
    };
}

forms! {
    Directory { epoch: u64, entries: Entries, narrowings: BTreeMap<String, Vec<(u64, Vec<Right>)>> }
    Entries {
        owners: BTreeMap<String, Owner>,
        resource_servers: BTreeMap<String, ResourceServer>,
        rules: BTreeMap<String, Rule>,
        clients: BTreeMap<String, RegisteredClient>,
    }
    Owner {
        email: Option<String>,
        key: Option<PublicKey>,
        key_declared: bool,
        declared: bool,
        admin: bool,
        disabled: bool,
        upstream: Option<Upstream>,
        ended_rules: BTreeSet<String>,
        created: u64,
        since: u64,
        stopped_in: u64,
    }
    ResourceServer {
        key: PublicKey,
        proved_as: Option<BoundKey>,
        owners: Vec<String>,
        reserves: bool,
        ceilings: Ceilings,
        operations: Patterns,
        rights: Patterns,
        tokens: TokenOptions,
        declared: bool,
        built_in: bool,
        seats: BTreeMap<String, u64>,
    }
    Rule {
        owner: String,
        key: PublicKey,
        attestor: bool,
        items: Vec<RuleItem>,
        otherwise: Otherwise,
        delegation: DelegationPolicy,
        finish_uris: Vec<String>,
        requests_per_minute: Option<u32>,
        suspended: bool,
        declared: bool,
        since: u64,
    }
}

/// The rows of format 2 that the step makes.
#[derive(Default)]
struct Rows {
    changes: Changes,
    owners: BTreeMap<String, current::Owner>,
    /// By name, which format 1 kept unique among all owners: each rule's `since`, and the id of its counters.
    rules: BTreeMap<String, (u64, String)>,
    keys: BTreeMap<String, KeyUse>,
    indexes: BTreeMap<String, Index>,
}

pub async fn upgrade(connection: &mut Connection, now: Timestamp) -> Result<(), StoreError> {
    let Some((_, doc)) = select(connection, Table::Misc, "id = 'directory'", None).await?.pop() else {
        return Ok(());
    };
    let directory = without_limits(|| decode::<Directory>(&doc));
    let directory =
        directory.map_err(|error| StoreError::Record { id: "directory".into(), cause: error.to_string() })?;
    let mut rows = Rows::default();
    rows.split(directory);

    for (id, account) in records::<Account>(connection, "TRUE", None).await? {
        rows.index(current::Owner::name_in(&id), account.indexes());
    }
    let mut subjects = Vec::new();
    for (name, profile) in records::<Profile>(connection, "TRUE", None).await? {
        match rows.owners.get(&name).is_some_and(|owner| owner.created <= profile.owner.since) {
            true => subjects.push(profile.owner),
            false => _ = rows.changes.records.insert(Profile::key(&name), None),
        }
    }
    rows.put("", EarlierSubjects(subjects));
    rows.clear_removed_owners(connection).await?;
    if !select(connection, Table::Misc, "id = 'review'", None).await?.is_empty() {
        rows.changes.records.insert(Key { table: Table::Misc, id: "review".into() }, None);
        let reviews = Vec::from_iter(rows.owners.values().map(|owner| OwnerSweep::after_change(&owner.reference(), 0)));
        reviews.iter().for_each(|id| rows.put(id, OwnerSweep {}));
    }
    for (name, (_, counters)) in &rows.rules {
        let rename = "UPDATE tallies SET id = $2 WHERE id = $1";
        connection.execute(Statement::new(rename, [format!("rule:{name}").into(), counters.clone().into()])).await?;
    }
    rows.count_open_calls(connection, now).await?;
    // The counters of a rule that is away from the configuration file stay under its name, until it returns.
    connection.script("DELETE FROM marks WHERE id >= 'unknown/' AND id < 'unknown0'".into()).await?;
    connection.write(Writes::encode(rows.into_changes())?).await
}

/// The ids and documents of the rows for which `condition` holds, with `value` in the place of `$1`.
async fn select(
    connection: &mut Connection,
    table: Table,
    condition: &str,
    value: Option<&str>,
) -> Result<Vec<(String, Vec<u8>)>, StoreError> {
    let sql = format!("SELECT id, {} FROM {} WHERE {condition}", connection.as_bytes("doc"), table.layout().name);
    connection.fetch(Statement::new(sql, Vec::from_iter(value.map(|value| value.to_owned().into())))).await
}

/// The records of one kind for which `condition` holds. One that is unreadable stays as it is, and is reported.
async fn records<R: Record>(
    connection: &mut Connection,
    condition: &str,
    value: Option<&str>,
) -> Result<Vec<(String, R)>, StoreError> {
    let condition = format!("id LIKE '{}%' AND {condition}", R::PREFIX);
    let read = |(id, doc): (String, Vec<u8>)| {
        let report = |error: &_| tracing::error!(id, %error, "a stored record is unreadable, and is not upgraded");
        Some((id.strip_prefix(R::PREFIX)?.to_owned(), without_limits(|| decode(&doc)).inspect_err(report).ok()?))
    };
    Ok(select(connection, R::TABLE, &condition, value).await?.into_iter().filter_map(read).collect())
}

impl Rows {
    fn put<R: Record>(&mut self, id: &str, record: R) {
        self.changes.records.insert(R::key(id), Some(Arc::new(record)));
    }

    fn index(&mut self, entry: &str, indexes: Vec<String>) {
        indexes.into_iter().for_each(|id| _ = self.indexes.entry(id).or_default().0.insert(entry.to_owned()));
    }

    fn add_role(&mut self, key: &PublicKey, role: Role) -> &mut KeyUse {
        let key = self.keys.entry(key.thumbprint().to_owned()).or_default();
        key.roles.insert(role);
        key
    }

    /// Gives each entry of the directory a record of its own.
    fn split(&mut self, Directory { epoch, entries, mut narrowings }: Directory) {
        let mut declared = ConfigIds { clients: entries.clients.keys().cloned().collect(), ..ConfigIds::default() };
        for (name, old) in entries.owners {
            let seats =
                (entries.resource_servers.iter()).filter_map(|(id, it)| Some((id.clone(), *it.seats.get(&name)?)));
            let owner = current::Owner {
                name: name.clone(),
                email: old.email,
                key: old.key,
                key_from_config: old.key_declared,
                from_config: old.declared,
                admin: old.admin,
                disabled: old.disabled,
                upstream: old.upstream,
                ended_rules: old.ended_rules,
                created: old.created,
                since: old.since,
                stop_epoch: old.stopped_in,
                epoch,
                served_since: seats.collect(),
                rules: BTreeMap::new(),
            };
            declared.owners.extend(old.declared.then(|| name.clone()));
            declared.rules.extend(owner.ended_rules.iter().map(|rule| current::Rule::id(&name, rule)));
            owner.key.iter().for_each(|key| _ = self.add_role(key, Role::Owner(name.clone())));
            OwnerSweep::of_groups(&owner).iter().for_each(|id| self.put(id, OwnerSweep {}));
            self.index(&name, owner.indexes());
            self.owners.insert(name, owner);
        }
        for (name, old) in entries.rules {
            let (id, narrowings) = (current::Rule::id(&old.owner, &name), narrowings.remove(&name).unwrap_or_default());
            let status = RuleStatus { thumbprint: old.key.thumbprint().to_owned(), suspended: old.suspended };
            self.owners.get_mut(&old.owner).and_then(|owner| owner.rules.insert(name.clone(), status));
            let rule = current::Rule {
                owner: old.owner,
                name: name.clone(),
                key: old.key,
                attestor: old.attestor,
                items: old.items,
                otherwise: old.otherwise,
                delegation: old.delegation,
                finish_uris: old.finish_uris,
                requests_per_minute: old.requests_per_minute,
                from_config: old.declared,
                since: old.since,
                budget: if old.declared { 0 } else { old.since },
                narrowings,
            };
            declared.rules.extend(old.declared.then(|| id.clone()));
            // It was in force, and stays so.
            self.add_role(&rule.key, rule.role()).first_used = Some(rule.owner.clone());
            self.index(&id, rule.indexes());
            self.rules.insert(name, (old.since, BudgetOwner::Rule(&rule).counters_id()));
            self.put(&id, rule);
        }
        for (id, client) in entries.clients {
            self.add_role(client.key.key(), Role::Client(id.clone()));
            self.index(&id, client.indexes());
            self.put(&id, client);
        }
        let mut resource_servers = BTreeMap::new();
        for (id, old) in entries.resource_servers {
            let listings = old.owners.iter().map(|entry| (entry.clone(), vec![Listing(0, None)])).collect();
            self.add_role(&old.key, Role::ResourceServer(id.clone()));
            let server = current::ResourceServer {
                id: id.clone(),
                key: old.key,
                proved_as: old.proved_as,
                owners: old.owners,
                reserves: old.reserves,
                ceilings: old.ceilings,
                operations: old.operations,
                rights: old.rights,
                tokens: old.tokens,
                from_config: old.declared,
                built_in: old.built_in,
                listings,
            };
            resource_servers.insert(id, server);
        }
        let first_owners = self.owners.values().filter(|owner| owner.counts_as_first()).count() as u64;
        self.put("", current::Directory { epoch, resource_servers });
        self.put("", ChangeLog { epoch, first_owners, ..ChangeLog::default() });
        self.put("", declared);
    }

    /// The id of the account of the owner in a column, unless they were removed.
    fn account_of(&self, column: &str) -> Option<String> {
        let (name, since) = column.split_once('/')?;
        let owner =
            self.owners.get(name).filter(|owner| since.parse().is_ok_and(|since: u64| owner.created <= since))?;
        Some(owner.account_id())
    }

    /// Format 1 left a removed owner's address in the grants that were told it.
    async fn clear_removed_owners(&mut self, connection: &mut Connection) -> Result<(), StoreError> {
        for (id, grant) in records::<Grant>(connection, "doc LIKE '%\"identity\":%'", None).await? {
            if grant.owner.as_ref().is_some_and(|owner| self.account_of(&owner.storage_key()).is_none()) {
                self.put(&id, Grant { identity: None, ..grant });
            }
        }
        Ok(())
    }

    /// Lists each running or unknown call under its owner's account, and ties its charge to the very rule that took it.
    async fn count_open_calls(&mut self, connection: &mut Connection, now: Timestamp) -> Result<(), StoreError> {
        let mut open = BTreeMap::<String, OpenCalls>::new();
        let maybe_open = "(owner IS NOT NULL OR doc LIKE '%\"state\":\"reserved\"%')";
        for (id, mut reservation) in records::<Reservation>(connection, maybe_open, None).await? {
            let is_unknown = reservation.state == ReservationState::Unknown;
            let Some(call) =
                reservation.call.as_mut().filter(|_| is_unknown || reservation.state == ReservationState::Reserved)
            else {
                continue;
            };
            self.move_rule_charge(connection, call).await?;
            call.owner = self.account_of(&call.owner).unwrap_or(call.owner.clone());
            let whole = json::parse(call.preview.as_bytes()).ok();
            let whole = whole.filter(|whole| digest(json::canonical(whole).as_bytes()) == call.arguments_digest);
            let arguments = whole.map_or(call.arguments_digest.clone(), |whole| repeats::arguments_digest(&whole));
            let server = id.split_once('/').map_or("", |(server, _)| server);
            call.counted_as =
                repeats::ids(&call.owner, server, &call.operation, &arguments, Among::Task(call.grant.root()));
            if is_unknown {
                for counted_as in &call.counted_as {
                    let alike = open.entry(counted_as.clone()).or_default();
                    (alike.unknown, alike.latest) = (alike.unknown + 1, id.clone());
                }
                reservation.due_at = Some(now);
            }
            self.put(&id, reservation);
        }
        open.into_iter().for_each(|(id, alike)| self.put(&id, alike));
        Ok(())
    }

    async fn move_rule_charge(&self, connection: &mut Connection, call: &mut ChargedCall) -> Result<(), StoreError> {
        let Some((_, charged)) = call.charge.counters.extract_if(.., |id, _| id.starts_with("rule:")).next() else {
            return Ok(());
        };
        let root = records::<Grant>(connection, "id = $1", Some(call.grant.root())).await?.pop();
        if let Some((_, Grant { origin: Origin::Root { rule: Some(rule), .. }, .. })) = root
            && let Some((_, counters)) = self.rules.get(&rule.name).filter(|(since, _)| *since == rule.since)
        {
            call.charge.counters.insert(counters.clone(), charged);
        }
        Ok(())
    }

    fn into_changes(mut self) -> Changes {
        std::mem::take(&mut self.owners).into_iter().for_each(|(name, owner)| self.put(&name, owner));
        std::mem::take(&mut self.keys).into_iter().for_each(|(thumbprint, key)| self.put(&thumbprint, key));
        std::mem::take(&mut self.indexes).into_iter().for_each(|(id, index)| self.put(&id, index));
        self.changes
    }
}
