//! Notifying owners that a request waits.
//!
//! A request does nothing to cause this: a round looks at what is waiting. So a request is never delayed, a restart
//! loses no message, and one message covers however many requests came since the last.

#[cfg(feature = "email")]
pub mod mail;
mod message;
pub mod webhook;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use tokio::task::JoinSet;

use crate::backoff::Backoff;
use crate::domain::interaction::notification::DeliveryState;
use crate::domain::{Error, Grant, GrantChain, Origin, Owner, Txn};
use crate::proof::digest;
use crate::protocol::{GrantState, Timestamp};
use crate::rate_limit::RateLimit;
use crate::service::Service;
use crate::store::GrantFilter;
use message::Message;

const INTERVAL: Duration = Duration::from_secs(2);
/// How many rounds may overlap, so that a receiver that hangs holds up nobody else's message.
const PARALLEL_ROUNDS: usize = 8;
const PARALLEL_DELIVERIES: usize = 16;
/// How many of an owner's newest waiting requests a round looks at.
const MAX_REQUESTS: usize = 100;
/// How fast an owner gets messages on each channel.
const RATE: RateLimit = RateLimit { burst: 5, refill: time::Duration::minutes(10) };
/// How long a delivery has before another round takes over: longer than it may last.
const LEASE: time::Duration = time::Duration::minutes(1);
const RETRY: Backoff = Backoff { first: Duration::from_secs(5), longest: Duration::from_mins(10) };

pub enum Channel {
    Webhook(webhook::Webhook),
    #[cfg(feature = "email")]
    Mail(Box<mail::Mailer>),
}

impl Channel {
    /// Where this owner's messages go, if the channel has any for them.
    fn address<'a>(&'a self, owner: &'a Owner) -> Option<&'a str> {
        match self {
            Self::Webhook(webhook) => owner.is_among(&webhook.owners).then(|| webhook.url.as_str()),
            #[cfg(feature = "email")]
            Self::Mail(_) => owner.email.as_deref(),
        }
    }
}

impl DeliveryState {
    fn after_success(&self, requests: BTreeSet<String>, now: Timestamp) -> Self {
        let bucket_full_at = RATE.take(self.bucket_full_at, 1, now);
        Self { requests, not_before: now.max(RATE.ready_at(bucket_full_at, 1)), failures: 0, bucket_full_at }
    }

    fn after_failure(&self, now: Timestamp) -> Self {
        let failures = self.failures + 1;
        Self { not_before: RETRY.retry_at(failures, now), failures, ..self.clone() }
    }
}

fn request_key(grant: &Grant) -> String {
    format!("{}/{}", grant.id, grant.revision)
}

/// Whether a request waits unseen in the inbox. An unknown client's is there because its owner has just opened it, and
/// one with a callback is decided only through the client's link.
fn needs_notification(chain: &GrantChain) -> bool {
    let grant = chain.grant();
    let is_of_unknown_client = matches!(grant.origin, Origin::Root { rule: None, .. }) && !grant.was_approved();
    chain.state() == GrantState::Pending
        && !is_of_unknown_client
        && grant.undecided().is_some_and(|pending| pending.callback().is_none())
}

impl Service {
    /// Starts a round of notifications every few seconds, until it is dropped.
    pub async fn run_notifier(self: Arc<Self>) {
        let mut rounds = JoinSet::new();
        while !self.channels.is_empty() {
            while rounds.try_join_next().is_some() {}
            if rounds.len() < PARALLEL_ROUNDS {
                let service = self.clone();
                rounds.spawn(async move { service.notify_owners().await.unwrap_or_else(warn) });
            }
            tokio::time::sleep(INTERVAL).await;
        }
    }

    /// Sends every message that is due.
    pub async fn notify_owners(&self) -> Result<(), Error> {
        if self.channels.is_empty() {
            return Ok(());
        }
        let columns = self.store.owners_with_waiting_requests().await?;
        let owners =
            self.records::<Owner>(&Vec::from_iter(columns.iter().map(|it| Owner::name_in(it).to_owned()))).await?;
        let mut deliveries = Vec::new();
        for owner in &owners {
            for channel in &self.channels {
                deliveries.extend(channel.address(owner).map(|address| self.notify(owner, channel, address)));
            }
        }
        let mut outcomes = futures_util::stream::iter(deliveries).buffer_unordered(PARALLEL_DELIVERIES);
        while let Some(outcome) = outcomes.next().await {
            outcome.unwrap_or_else(warn);
        }
        Ok(())
    }

    async fn notify(&self, owner: &Owner, channel: &Channel, address: &str) -> Result<(), Error> {
        let (name, column) = (owner.name.as_str(), owner.reference().storage_key());
        let id = format!("{column}/{}", digest(address.as_bytes()));
        let state = self.look_up(|txn| txn.get::<DeliveryState>(&id)).await?.unwrap_or_default();
        if self.clock.now() < state.not_before {
            return Ok(());
        }
        let filter = GrantFilter { owner: Some(column), state: Some(GrantState::Pending), ..Default::default() };
        let ids = self.store.grant_ids(&filter, MAX_REQUESTS).await?;
        let load = |txn: &mut Txn| txn.find_each(&ids, |txn, id| GrantChain::load(txn, id).filter(needs_notification));
        let waiting = self.look_up(load).await?;
        let is_new = |grant: &&Grant| !state.requests.contains(&request_key(grant));
        let new_requests: Vec<_> = waiting.iter().map(GrantChain::grant).filter(is_new).collect();
        if new_requests.is_empty() || !self.lease(id.clone(), state.not_before).await? {
            return Ok(());
        }

        let message = Message::new(&self.settings, name, &new_requests);
        let delivered = match channel {
            Channel::Webhook(webhook) => webhook.send(&self.outbound, &message, self.clock.now()).await,
            #[cfg(feature = "email")]
            Channel::Mail(mailer) => mailer.send(address, &message).await.map_err(|error| format!("e-mail: {error}")),
        };
        let next = Arc::new(match delivered {
            Ok(()) => {
                state.after_success(waiting.iter().map(|chain| request_key(chain.grant())).collect(), self.clock.now())
            }
            Err(cause) => {
                tracing::warn!(owner = name, cause, "a notification was not delivered, and will be tried again");
                state.after_failure(self.clock.now())
            }
        });
        self.commit(move |txn| {
            txn.lock::<DeliveryState>(&id);
            txn.put::<DeliveryState>(&id, next.clone());
        })
        .await
    }

    /// Claims a delivery. Of the rounds, on any instance, that saw the record in the same state, only one succeeds.
    async fn lease(&self, id: String, seen: Timestamp) -> Result<bool, Error> {
        self.commit(move |txn| {
            let state = txn.get_for_update::<DeliveryState>(&id).unwrap_or_default();
            if state.not_before == seen {
                txn.put(&id, DeliveryState { not_before: txn.now + LEASE, ..DeliveryState::clone(&state) });
            }
            state.not_before == seen
        })
        .await
    }
}

fn warn(error: Error) {
    tracing::warn!(%error, "owners could not be notified, and will be later");
}
