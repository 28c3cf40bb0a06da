//! The queue behind the `push` finish method (RFC 9635 §4.2.2). A push is stored with the decision that it tells of.

use std::sync::Arc;
use std::time::Duration;

use crate::backoff::Backoff;
use crate::domain::{Callback, GrantChain, GrantId, Txn};
use crate::proof::digest;
use crate::protocol::{PushedFinish, Timestamp};

/// The owner column under which all pushes are listed. No owner has it.
pub const QUEUE: &str = "push";
/// How long an attempt has before another instance takes over: longer than an outbound call may last.
const LEASE: time::Duration = time::Duration::seconds(30);
const RETRY: Backoff = Backoff { first: Duration::from_secs(1), longest: Duration::from_mins(5) };

/// A push that is not yet delivered. Its id starts with the time of its next attempt, which orders the queue.
#[derive(Clone)]
pub struct Push {
    pub grant: GrantId,
    pub uri: String,
    /// What is sent. The `interact_ref` in it is of no use without the client's key and continuation token.
    pub content: PushedFinish,
    pub attempts: u32,
    pub until: Timestamp,
}

record!(Push, Misc, "push/", |push| { owner: Some(QUEUE.to_owned()), due_at: Some(push.until) });

fn time_in_id(at: Timestamp) -> String {
    format!("{:016}", at.millis())
}

pub fn is_due(id: &str, now: Timestamp) -> bool {
    id.split('/').next().is_some_and(|at| *at <= *time_in_id(now))
}

fn schedule(txn: &mut Txn, push: Push, at: Timestamp) -> String {
    let id = format!("{}/{}", time_in_id(at), txn.seed.text("push"));
    txn.put_new(&id, push);
    id
}

pub fn enqueue(txn: &mut Txn, grant: &GrantId, callback: &Callback, interact_ref: String, until: Timestamp) {
    let hash = callback.request.interaction_hash(&callback.server_nonce, &interact_ref, &txn.settings.grant_endpoint());
    let (uri, content) = (callback.request.uri.clone(), PushedFinish { hash, interact_ref });
    schedule(txn, Push { grant: grant.clone(), uri, content, attempts: 0, until }, txn.now);
}

fn remove(txn: &mut Txn, id: &str) -> Option<Push> {
    let push = txn.get_for_update::<Push>(id)?;
    txn.delete::<Push>(id);
    Some(Arc::unwrap_or_clone(push))
}

/// Takes a push for one attempt, under a new id. None goes out for a request that was since redeemed, changed or
/// ended (RFC 9635 §4.2).
pub fn lease(txn: &mut Txn, id: &str) -> Option<(String, Push)> {
    let mut push = remove(txn, id)?;
    let chain = GrantChain::load(txn, &push.grant)?;
    let pending = chain.grant().state.request()?;
    let awaited = pending.decided.as_ref()?.interact_ref_digest == digest(push.content.interact_ref.as_bytes());
    if !awaited || txn.now >= pending.expires_at || chain.end_reason().is_some() {
        return None;
    }
    push.attempts += 1;
    Some((schedule(txn, push.clone(), txn.now + LEASE), push))
}

/// Ends an attempt. One that failed is repeated after 1, 2, 4 … seconds.
pub fn conclude(txn: &mut Txn, id: &str, delivered: bool) {
    if let Some(push) = remove(txn, id).filter(|_| !delivered) {
        let at = RETRY.retry_at(push.attempts, txn.now);
        schedule(txn, push, at);
    }
}
