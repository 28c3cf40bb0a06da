//! Counting the requests that wait for an owner, so that no agent can bury the inbox.

use time::Duration;

use super::chain::GrantChain;
use super::model::Origin;
use crate::domain::Txn;
use crate::domain::error::{Cause, Error};
use crate::domain::txn::{Columns, Record, Table};
use crate::protocol::Timestamp;

/// Time for housekeeping to write down that the last request lapsed.
const MARGIN: Duration = Duration::hours(1);

pub struct Undecided {
    pub count: u32,
    /// A count that nothing has changed for a whole lifetime of a request is dropped, so no error in it lasts.
    pub until: Timestamp,
}

impl Record for Undecided {
    const TABLE: Table = Table::Misc;
    const PREFIX: &'static str = "undecided/";

    fn columns(&self) -> Columns {
        Columns { due_at: Some(self.until), ..Columns::default() }
    }
}

/// Each count that this grant's request belongs to: its id, its limit, and whose it is.
fn counts(txn: &Txn, chain: &GrantChain) -> impl Iterator<Item = (String, u32, &'static str)> + use<> {
    let (grant, settings) = (chain.grant(), txn.settings);
    let task = (!grant.ancestors.is_empty()).then(|| (grant.id.root().to_owned(), settings.undecided_per_task, "task"));
    let rule = match (&chain.root_grant().origin, &grant.owner) {
        (Origin::Root { rule: Some(rule), .. }, Some(owner)) => Some((
            format!("{}/{}/{}", owner.name, rule.name, rule.since),
            settings.undecided_per_rule,
            "client's standing rule",
        )),
        _ => None,
    };
    task.into_iter().chain(rule)
}

/// A request that replaces its grant's waiting one needs no more room.
pub fn check_room(txn: &mut Txn, chain: &GrantChain) -> Result<(), Error> {
    for (id, limit, whose) in counts(txn, chain).filter(|_| !chain.grant().counted_undecided) {
        if txn.get_for_update::<Undecided>(&id).is_some_and(|undecided| undecided.count >= limit) {
            let description =
                format!("this {whose} has {limit} requests that wait for the owner: wait for an answer, or cancel one");
            return Err(Error::new(Cause::RateLimited, description));
        }
    }
    Ok(())
}

/// Brings the counts in step with a grant that is about to be saved.
pub fn recount(txn: &mut Txn, chain: &mut GrantChain) {
    let waits = chain.grant().undecided().is_some();
    if !waits && !chain.grant().counted_undecided {
        return;
    }
    let change = i32::from(waits) - i32::from(chain.grant().counted_undecided);
    chain.grant_mut().counted_undecided = waits;
    for (id, ..) in counts(txn, chain).filter(|_| change != 0) {
        match txn.get_for_update::<Undecided>(&id).map_or(0, |undecided| undecided.count).saturating_add_signed(change)
        {
            0 => txn.delete::<Undecided>(&id),
            count => txn.put(&id, Undecided { count, until: txn.now + txn.settings.request_lifetime + MARGIN }),
        }
    }
}
