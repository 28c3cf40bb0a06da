//! Counting the requests that wait for an owner, so that no agent can bury the inbox.

use time::Duration;

use crate::domain::{Cause, Error, Grant, Origin, Txn};
use crate::protocol::Timestamp;

/// Time for cleanup to write down that the last request lapsed.
const MARGIN: Duration = Duration::hours(1);

/// How many requests of one task, or of one rule, wait for the owner.
pub struct Undecided {
    pub count: u32,
    /// When it is dropped, which is a request's lifetime after its last change, so that no error in it lasts.
    pub until: Timestamp,
}

record!(Undecided, Misc, "undecided/", |undecided| { due_at: Some(undecided.until) });

/// Each count that this grant's request belongs to: its id, its limit, and whose it is.
fn counts(txn: &Txn, root: &Grant, grant: &Grant) -> impl Iterator<Item = (String, u32, &'static str)> + use<> {
    let settings = txn.settings;
    let task = (!grant.ancestors.is_empty()).then(|| (grant.id.root().to_owned(), settings.undecided_per_task, "task"));
    let rule = match (&root.origin, &grant.owner) {
        (Origin::Root { rule: Some(rule), .. }, Some(owner)) => Some((
            format!("{}/{}/{}", owner.name, rule.name, rule.since),
            settings.undecided_per_rule,
            "client's standing rule",
        )),
        _ => None,
    };
    task.into_iter().chain(rule)
}

/// Refuses a request for which a count has no room. One that replaces its grant's waiting one needs no more room.
pub fn check_room(txn: &mut Txn, root: &Grant, grant: &Grant) -> Result<(), Error> {
    for (id, limit, whose) in counts(txn, root, grant).filter(|_| !grant.counted_undecided) {
        if txn.get_for_update::<Undecided>(&id).is_some_and(|undecided| undecided.count >= limit) {
            let description =
                format!("this {whose} has {limit} requests that wait for the owner: wait for an answer, or cancel one");
            return Err(Error::new(Cause::RateLimited, description));
        }
    }
    Ok(())
}

/// Changes each count that this grant's request belongs to.
pub fn adjust(txn: &mut Txn, root: &Grant, grant: &Grant, change: i32) {
    for (id, ..) in counts(txn, root, grant) {
        match txn.get_for_update::<Undecided>(&id).map_or(0, |undecided| undecided.count).saturating_add_signed(change)
        {
            0 => txn.delete::<Undecided>(&id),
            count => txn.put(&id, Undecided { count, until: txn.now + txn.settings.request_lifetime + MARGIN }),
        }
    }
}
