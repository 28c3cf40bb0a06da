//! Finding the earlier call that a call repeats, while that one is running or its outcome is unknown.

use serde_json::Value;

use crate::authority::json;
use crate::domain::{ChargedCall, Reservation, Txn, one_time_id};
use crate::proof::digest;
use crate::protocol::ReservationState;

/// The open calls of one owner at one resource server that are alike, by an id from [`ids`].
#[derive(Clone, Default)]
pub struct OpenCalls {
    /// How many run, of those that hold up their repeats meanwhile.
    pub running: u64,
    pub unknown: u64,
    /// The id of the reservation that was counted last.
    pub latest: String,
}

record!(OpenCalls, OneTime, "open/");

/// The digest by which calls are compared. A retry may spell a number another way, or as a string.
pub fn arguments_digest(arguments: &Value) -> String {
    digest(json::canonical_by_value(arguments).as_bytes())
}

/// Which open calls hold up a call, among all those of its owner that are like it.
#[derive(Clone, Copy)]
pub enum Among<'a> {
    All,
    /// Those with this idempotency key. Another key marks a call as distinct.
    Key(&'a str),
    /// Those of this task, for a resource server that does not say what its calls do.
    Task(&'a str),
}

/// Where a call is counted. It is held up by the calls under the last of these ids.
pub fn ids(account: &str, server: &str, operation: &str, arguments_digest: &str, among: Among) -> Vec<String> {
    let alike = one_time_id("call", &format!("{account} {server} {arguments_digest}"), operation);
    let narrower = match among {
        Among::All => None,
        Among::Key(key) => Some(one_time_id("call with key", &alike, key)),
        Among::Task(root) => Some(one_time_id("call of task", &alike, root)),
    };
    [alike].into_iter().chain(narrower).collect()
}

/// An earlier call that holds up its repeat.
pub struct Earlier {
    /// `Reserved` or `Unknown`.
    pub state: ReservationState,
    /// Its reservation's id. Of several such calls, it is the latest.
    pub id: String,
    pub is_only: bool,
}

/// The open call that is counted under `id`. With `lock`, no other can start until this transaction is stored.
pub fn find(txn: &mut Txn, id: &str, lock: bool) -> Option<Earlier> {
    let open = if lock { txn.get_for_update::<OpenCalls>(id) } else { txn.get::<OpenCalls>(id) }?;
    let latest = txn.get::<Reservation>(&open.latest).map(|latest| latest.state_at(txn.now));
    let is_unknown = open.unknown > 0 || latest == Some(ReservationState::Unknown);
    Some(Earlier {
        state: if is_unknown { ReservationState::Unknown } else { ReservationState::Reserved },
        id: open.latest.clone(),
        is_only: open.running + open.unknown == 1,
    })
}

/// Moves the call of reservation `id` from the count of one state to that of another.
pub fn recount(txn: &mut Txn, id: &str, call: &ChargedCall, from: Option<ReservationState>, to: ReservationState) {
    let change = |state| i64::from(to == state) - i64::from(from == Some(state));
    let running = if call.is_exclusive { change(ReservationState::Reserved) } else { 0 };
    let unknown = change(ReservationState::Unknown);
    for counted_as in call.counted_as.iter().filter(|_| running != 0 || unknown != 0) {
        let is_empty = txn.update(counted_as, |open: &mut OpenCalls| {
            open.running = open.running.saturating_add_signed(running);
            open.unknown = open.unknown.saturating_add_signed(unknown);
            if running > 0 || unknown > 0 {
                open.latest = id.to_owned();
            }
            open.running + open.unknown == 0
        });
        if is_empty {
            txn.delete::<OpenCalls>(counted_as);
        }
    }
}
