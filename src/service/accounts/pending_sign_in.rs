//! The sign-ins that take more than one request. Their state waits in the database, where any instance finds it.

use serde::Serialize;
use serde::de::DeserializeOwned;
use time::Duration;

use crate::domain::directory::account::PendingSignIn;
use crate::domain::one_time::one_time_id;
use crate::domain::{Error, Txn};
use crate::proof::digest;
use crate::random;
use crate::service::throttle::{SIGN_INS_FROM_ADDRESS, SIGN_INS_FROM_BROWSER, network_of};
use crate::service::{Browser, Service};

const LIFETIME: Duration = Duration::minutes(10);

/// Returns the id of a pending sign-in. The origin key is part of it, so that a program with the owner's cookie cannot
/// start a sign-in under a key of its own and have the owner's browser finish it.
fn pending_id(kind: &str, browser: &Browser, handle: &str) -> String {
    let secrets = [browser.cookie.expose(), browser.origin_key.as_deref().unwrap_or_default()];
    one_time_id(kind, &secrets.map(|secret| digest(secret.as_bytes())).concat(), handle)
}

impl Service {
    /// Keeps `state` for this browser, and returns the handle that brings it back.
    pub(crate) async fn begin_sign_in(
        &self,
        kind: &str,
        browser: &Browser,
        state: &impl Serialize,
    ) -> Result<String, Error> {
        let bucket = match self.recognize(browser).await? {
            Some(known) => (SIGN_INS_FROM_BROWSER, known.id),
            None => (SIGN_INS_FROM_ADDRESS, network_of(browser.peer)),
        };
        self.throttles.take(&[bucket], 1, self.clock.now())?;
        let (handle, state) = (random::id(), serde_json::json!(state).to_string());
        let id = pending_id(kind, browser, &handle);
        self.commit(move |txn| txn.put_new(&id, PendingSignIn { state: state.clone(), until: txn.now + LIFETIME }))
            .await?;
        Ok(handle)
    }

    /// Returns the state, once.
    pub(crate) async fn finish_sign_in<T: DeserializeOwned>(
        &self,
        kind: &str,
        browser: &Browser,
        handle: &str,
    ) -> Result<T, Error> {
        let stale = || Error::denied("That attempt has expired, or began in another browser. Start again.");
        let id = pending_id(kind, browser, handle);
        let take = move |txn: &mut Txn| {
            let pending =
                txn.get_for_update::<PendingSignIn>(&id).filter(|pending| txn.now < pending.until).ok_or_else(stale)?;
            txn.delete::<PendingSignIn>(&id);
            Ok::<_, Error>(pending)
        };
        serde_json::from_str(&self.store.write(take).await?.state).map_err(|_| stale())
    }
}
