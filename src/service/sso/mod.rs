//! Single sign-on: owners whom an OpenID Connect provider vouches for.

mod provider;

use time::Duration;
use url::Url;

use self::provider::{Attempt, Exchange, Identity};
pub use self::provider::{Provider, is_secure};
use super::Service;
use super::accounts::{Account, edit_account};
use super::directory::revise;
use super::front_ends::revoke_front_ends;
use super::sessions::{Browser, Method, open_session};
use crate::grant::Txn;
use crate::grant::directory::{Directory, Entries, Owner, OwnerRef, Upstream};
use crate::grant::directory_checks::{check_email, check_name};
use crate::proof::digest;
use crate::protocol::{ErrorCode, GnapError, Secret, Timestamp};
use crate::random;

pub const CALLBACK_ROUTE: &str = "/sign-in/oidc/callback";
const CEREMONY: &str = "single sign-on";
const MAX_NAME_CHARS: usize = 64;

fn provider_failed(cause: String) -> GnapError {
    tracing::warn!(cause, "a sign-in through the OpenID Connect provider failed");
    let description = "The sign-in provider gave no usable answer. Try again; the server's log has the cause.";
    GnapError::new(ErrorCode::TemporarilyUnavailable, description)
}

/// A provider's user may choose their own name, so they never get one that stands, or is waiting, for somebody else.
fn free_name(entries: &Entries, issuer: &str, identity: &Identity) -> String {
    let is_usable = |name: &&str| name.len() <= MAX_NAME_CHARS && check_name("an owner", name).is_ok();
    let wanted = identity.preferred_name.as_deref().filter(is_usable).unwrap_or("user");
    let is_free = |name: &String| {
        let listed = entries.resource_servers.values().flat_map(|server| &server.owners);
        entries.owners.keys().chain(listed).all(|taken| !taken.eq_ignore_ascii_case(name))
    };
    let tagged = (0..).map(|round: u32| {
        let tag = digest(format!("{round} {issuer} {}", identity.subject).as_bytes());
        format!("{wanted}+{}", tag.chars().take(8).collect::<String>())
    });
    [wanted.to_owned()].into_iter().chain(tagged).find(is_free).unwrap_or_default()
}

/// Brings the owner who is tied to this issuer and subject up to date, or adds one if `may_add`. Gives their name.
fn enrol(entries: &mut Entries, upstream: &Upstream, identity: &Identity, may_add: bool) -> Option<String> {
    let is_same = |tied: &Upstream| (&tied.issuer, &tied.subject) == (&upstream.issuer, &upstream.subject);
    let known = entries.owners.iter().find(|(_, owner)| owner.upstream.as_ref().is_some_and(is_same));
    let name = match known {
        Some((name, _)) => name.clone(),
        None if may_add => free_name(entries, &upstream.issuer, identity),
        None => return None,
    };
    let owner = entries.owners.entry(name.clone()).or_default();
    owner.upstream = Some(upstream.clone());
    if let Some(email) = identity.email.as_ref().filter(|email| check_email(email).is_ok()) {
        owner.email = Some(email.clone());
    }
    Some(name)
}

/// Their key and their rules would go on approving without a sign-in.
fn shut_out(entries: &mut Entries, name: &str) {
    if let Some(owner) = entries.owners.get_mut(name) {
        owner.key = None;
    }
    entries.rules.values_mut().filter(|rule| rule.owner == name).for_each(|rule| rule.suspended = true);
}

impl Service {
    fn exchange(&self) -> Result<Exchange<'_>, GnapError> {
        let missing = || GnapError::new(ErrorCode::NotFound, "This server has no single sign-on.");
        Ok(Exchange {
            provider: self.provider.as_ref().ok_or_else(missing)?,
            outbound: &self.outbound,
            redirect_uri: self.settings.public_url.join(CALLBACK_ROUTE),
            now: self.clock.now(),
            clock_skew: self.settings.clock_skew,
        })
    }

    /// Gives the provider's page that the browser goes to. With `wants_fresh`, an old session there will not do.
    pub async fn begin_sso(&self, browser: &Browser, next: String, wants_fresh: bool) -> Result<Url, GnapError> {
        let exchange = self.exchange()?;
        let verifier = [random::id(), random::id()].concat();
        let attempt = Attempt { nonce: random::id(), verifier, wants_fresh, next };
        let state = self.begin_ceremony(CEREMONY, browser, &attempt).await?;
        Ok(exchange.authorization_url(exchange.discover().await.map_err(provider_failed)?, &attempt, &state))
    }

    /// Gives the cookie of a new session, and the page that the owner was on their way to.
    pub async fn finish_sso(&self, browser: Browser, state: &str, code: &str) -> Result<(Secret, String), GnapError> {
        let exchange = self.exchange()?;
        let attempt: Attempt = self.finish_ceremony(CEREMONY, &browser, state).await?;
        let identity = exchange.identify(code, &attempt).await.map_err(provider_failed)?;
        let Provider { issuer, allowed_groups, groups_lifetime, .. } = exchange.provider;
        let is_allowed =
            allowed_groups.is_empty() || identity.groups.iter().any(|group| allowed_groups.contains(group));
        let mut groups = identity.groups.clone();
        groups.sort();
        let upstream = Upstream {
            issuer: issuer.clone(),
            subject: identity.subject.clone(),
            groups: if is_allowed { groups } else { Vec::new() },
            groups_until: next_midnight(exchange.now) + *groups_lifetime,
        };
        // A refused sign-in is stored too, since it may be how we learn that a group is lost.
        let decide = move |txn: &mut Txn| {
            let mut name = None;
            let directory = revise(txn, |entries| {
                name = enrol(entries, &upstream, &identity, is_allowed);
                if let Some(name) = name.as_ref().filter(|_| !is_allowed) {
                    shut_out(entries, name);
                }
                Ok(())
            })?;
            match name.as_ref().and_then(|name| directory.owners.get_key_value(name)) {
                Some((name, _)) if is_allowed => {
                    let method = Method::Provider { authenticated_at: identity.authenticated_at };
                    return Ok(open_session(txn, name, method, &browser));
                }
                Some((name, owner)) => {
                    revoke_front_ends(txn, &OwnerRef { name: name.clone(), since: owner.since });
                    edit_account(txn, &Account::id(name, owner), |_, account| {
                        account.reset();
                        Ok(())
                    })?;
                }
                None => {}
            }
            Ok::<_, GnapError>(Err(GnapError::request_denied("You are in none of the groups that may sign in here.")))
        };
        Ok((self.store.write(decide).await??, attempt.next))
    }

    /// Takes away the groups that no sign-in has confirmed for too long, since a leaver never signs in again.
    pub(super) async fn drop_lapsed_groups(&self) -> Result<(), GnapError> {
        let now = self.clock.now();
        let has_lapsed = move |upstream: &Upstream| !upstream.groups.is_empty() && upstream.groups_until <= now;
        let is_due = |owner: &Owner| owner.upstream.as_ref().is_some_and(has_lapsed);
        if !self.store.cached::<Directory>("").is_none_or(|directory| directory.owners.values().any(is_due)) {
            return Ok(());
        }
        if !self.directory().await?.owners.values().any(is_due) {
            return Ok(());
        }
        let lapse = move |entries: &mut Entries| {
            let tied = entries.owners.values_mut().filter_map(|owner| owner.upstream.as_mut());
            tied.filter(|upstream| has_lapsed(upstream)).for_each(|upstream| upstream.groups.clear());
            Ok(())
        };
        self.store.write(move |txn| revise(txn, lapse).map(drop)).await
    }
}

/// Rounded, so that an owner's sign-ins rewrite the directory once a day at most.
fn next_midnight(now: Timestamp) -> Timestamp {
    Timestamp::from(now.date_time().replace_time(time::Time::MIDNIGHT)) + Duration::DAY
}
