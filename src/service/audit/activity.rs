//! Watching a task: the grants below it, its timeline, and the words for its operations.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use crate::domain::audit::denials;
use crate::domain::directory::OperationDescriptions;
use crate::domain::grant::decision::load_own;
use crate::domain::grant::view;
use crate::domain::ledger::{self, TaskStats};
use crate::domain::{Cause, Directory, Error, Grant, GrantId, Owner, ResourceServer, Txn};
use crate::protocol::{GrantQuery, GrantView, OperationInfo, Timeline, TimelineQuery};
use crate::service::Service;
use crate::service::acting::{ActingOwner, no_longer_an_owner};
use crate::service::owner::parse_id;
use crate::store::GrantFilter;

const DEFAULT_TIMELINE_PAGE: usize = 100;
pub const MAX_TIMELINE_PAGE: usize = 2000;
/// How many children are shown of the grant at the top, of each grant below it, and in all.
const TOP_CHILDREN: usize = 20;
const LOWER_CHILDREN: usize = 4;
const TREE_SIZE: usize = 60;
const TREE_DEPTH: usize = 4;
/// How often a wait for the log polls, since reservations do not wake waiters.
const LOG_RECHECK: Duration = Duration::from_millis(400);

/// A grant with its usage, and the newest of the grants below it.
pub struct GrantNode {
    pub grant: GrantView,
    pub children: Vec<GrantNode>,
    pub has_more: bool,
}

/// One page of the grants below a grant.
pub struct Descendants {
    pub nodes: Vec<GrantNode>,
    pub next: Option<String>,
}

/// Which of an owner's resource servers serves what, and what they call it.
pub struct OperationLabels {
    directory: Arc<Directory>,
    owner: Arc<Owner>,
    catalogs: HashMap<String, Arc<OperationDescriptions>>,
}

impl OperationLabels {
    fn serving(&self, name: &str, is_operation: bool) -> Option<&ResourceServer> {
        self.directory.server_of(&self.owner, self.directory.epoch_of(&self.owner), name, is_operation)
    }

    pub fn server(&self, name: &str, is_operation: bool) -> Option<&String> {
        self.serving(name, is_operation).map(|server| &server.id)
    }

    pub fn info(&self, operation: &str) -> Option<&OperationInfo> {
        self.catalogs.get(self.server(operation, true)?)?.0.get(operation)
    }

    /// Whether its resource server reserves calls, without which an item under a ceiling is of no use.
    pub fn is_counted(&self, operation: &str) -> bool {
        self.serving(operation, true).is_some_and(|server| server.reserves)
    }
}

fn build_tree(id: &GrantId, views: &mut HashMap<GrantId, GrantView>, below: &ShownChildren) -> Option<GrantNode> {
    let (children, has_more) = below.get(id).map_or((&[][..], false), |(ids, more)| (ids.as_slice(), *more));
    let grant = views.remove(id)?;
    let children = children.iter().filter_map(|child| build_tree(child, views, below)).collect();
    Some(GrantNode { grant, children, has_more })
}

/// For each grant, the children that are shown, and whether it has others.
type ShownChildren = HashMap<GrantId, (Vec<GrantId>, bool)>;

impl Service {
    pub async fn operation_labels(&self, acting: &ActingOwner) -> Result<OperationLabels, Error> {
        let read = |txn: &mut Txn| {
            let (directory, owner) = (txn.directory(), txn.owner(&acting.owner).ok_or_else(no_longer_an_owner)?);
            let servers = Vec::from_iter(directory.serving(&owner).map(|server| server.id.clone()));
            let catalogs = HashMap::from_iter(txn.find_each(&servers, |txn, id| Some((id.clone(), txn.get(id)?))));
            Ok(OperationLabels { directory, owner, catalogs })
        };
        self.store.read(read).await
    }

    /// Returns a page of the grants below a grant. It takes one query for each level, however many there are.
    pub async fn descendants(
        &self,
        acting: &ActingOwner,
        id: &str,
        after: Option<String>,
    ) -> Result<Descendants, Error> {
        let query = GrantQuery { parent: Some(id.to_owned()), after, limit: Some(TOP_CHILDREN), ..Default::default() };
        let (top, next) = self.page_of_ids(acting, &query).await?;
        let (mut all, mut level, mut below) = (top.clone(), top.clone(), ShownChildren::new());
        for depth in 1..=TREE_DEPTH {
            let filter = |parent: &GrantId| GrantFilter { parent: Some(parent.clone()), ..GrantFilter::default() };
            let filters: Vec<_> = level.iter().map(filter).collect();
            let found = self.store.grant_ids_of_each(&filters, LOWER_CHILDREN + 1).await?;
            let start = all.len();
            for (parent, mut children) in level.into_iter().zip(found) {
                let permit = if depth == TREE_DEPTH { 0 } else { LOWER_CHILDREN.min(TREE_SIZE - all.len()) };
                let has_more = children.len() > permit;
                children.truncate(permit);
                all.extend(children.iter().cloned());
                below.insert(parent, (children, has_more));
            }
            level = all.iter().skip(start).cloned().collect();
        }
        let describe = |txn: &mut Txn, id: &GrantId| {
            let chain = load_own(txn, &acting.owner, id).ok()?;
            Some((id.clone(), GrantView { usage: Some(view::usage(txn, &chain)), ..view::summary(txn, &chain) }))
        };
        let mut views = self.look_up(|txn| HashMap::from_iter(txn.find_each(&all, describe))).await?;
        Ok(Descendants { nodes: top.iter().filter_map(|id| build_tree(id, &mut views, &below)).collect(), next })
    }

    /// Returns entries of the log of this grant's task, oldest first.
    pub async fn timeline(&self, acting: &ActingOwner, id: &str, query: &TimelineQuery) -> Result<Timeline, Error> {
        let id = parse_id(id)?;
        let length = self.logged_task_stats(acting, &id).await?.entries;
        let limit = query.limit.unwrap_or(DEFAULT_TIMELINE_PAGE).clamp(1, MAX_TIMELINE_PAGE) as u64;
        let last = query.before.map_or(length, |before| length.min(before.saturating_sub(1)));
        let after = query.after.unwrap_or(last.saturating_sub(limit)).min(last);
        let lines = self.store.audit_lines(id.root(), after, limit.min(last - after) as usize).await?;
        let entries = lines.iter().map(|line| serde_json::from_str(line)).collect::<Result<_, _>>();
        let unreadable = |_| Error::new(Cause::Unavailable, "the stored audit log is unreadable");
        Ok(Timeline { entries: entries.map_err(unreadable)?, length })
    }

    /// Returns the names that these grants' clients gave themselves, by id.
    pub async fn client_names(&self, acting: &ActingOwner, ids: &[&str]) -> Result<HashMap<String, String>, Error> {
        let name = |txn: &mut Txn, id: &&str| {
            let grant = txn.get::<Grant>(id).filter(|grant| grant.owner.as_ref() == Some(&acting.owner))?;
            Some(((*id).to_owned(), grant.display.name.clone()?))
        };
        self.look_up(|txn| HashMap::from_iter(txn.find_each(ids, name))).await
    }

    pub async fn task_stats(&self, acting: &ActingOwner, grant: &GrantId) -> Result<TaskStats, Error> {
        self.store.read(|txn| load_own(txn, &acting.owner, grant).map(|_| ledger::task_stats(txn, grant))).await
    }

    /// Like [`Self::task_stats`], once the denials that were only counted are in the log.
    pub(crate) async fn logged_task_stats(&self, acting: &ActingOwner, grant: &GrantId) -> Result<TaskStats, Error> {
        let stats = self.task_stats(acting, grant).await?;
        if !stats.has_counted_denials() {
            return Ok(stats);
        }
        let grant = grant.clone();
        let log = move |txn: &mut Txn| {
            if ledger::task_stats(txn, &grant).has_counted_denials() {
                denials::log_counted(txn, &grant);
            }
            ledger::task_stats(txn, &grant)
        };
        self.commit(log).await
    }

    /// Waits until the log of this grant's task is longer than `entries`, or `timeout` has passed.
    pub async fn await_log(
        &self,
        acting: &ActingOwner,
        grant: &GrantId,
        entries: u64,
        timeout: Duration,
    ) -> Result<(), Error> {
        let is_quiet = || async move { Ok(self.task_stats(acting, grant).await?.entries <= entries) };
        self.wakeups.wait_while(grant, timeout, LOG_RECHECK, is_quiet).await
    }
}
