//! Single sign-on: owners whom an OpenID Connect provider vouches for.

mod provider;

use std::sync::Arc;

use time::Duration;
use url::Url;

use super::sessions::{Cookies, open_session};
use crate::domain::directory::account::{edit_account, revoke_front_end_tokens};
use crate::domain::directory::names::{check_email, check_name};
use crate::domain::directory::{Upstream, edit};
use crate::domain::{By, Cause, Edit, Error, Index, Method, Owner, Txn};
use crate::proof::digest;
use crate::protocol::Timestamp;
use crate::random;
use crate::service::{Browser, Service};
pub use provider::Provider;
use provider::{OidcState, ProviderIdentity, RelyingParty};

pub const CALLBACK_ROUTE: &str = "/sign-in/oidc/callback";
const SIGN_IN_KIND: &str = "single sign-on";
const MAX_NAME_CHARS: usize = 64;

fn provider_failed(cause: String) -> Error {
    tracing::warn!(cause, "a sign-in through the OpenID Connect provider failed");
    let description = "The sign-in provider gave no usable answer. Try again; the server's log has the cause.";
    Error::new(Cause::Unavailable, description)
}

/// Names a new owner. A provider's user may choose their own name, so never with one that is taken or reserved.
fn free_name(edit: &mut Edit, issuer: &str, identity: &ProviderIdentity) -> String {
    let is_usable = |name: &&str| name.len() <= MAX_NAME_CHARS && check_name("an owner", name).is_ok();
    // A name outlives its owner in the logs, so it is no e-mail address.
    let wanted =
        identity.preferred_name.as_deref().and_then(|name| name.split('@').next()).filter(is_usable).unwrap_or("user");
    let directory = edit.directory();
    let is_free = |name: &String| {
        let mut listed = directory.resource_servers.values().flat_map(|server| &server.owners);
        edit.txn.get_for_update::<Index>(&By::Name(name).id()).is_none()
            && listed.all(|taken| !taken.eq_ignore_ascii_case(name))
    };
    let tagged = (0..).map(|round: u32| {
        let tag = digest(format!("{round} {issuer} {}", identity.subject).as_bytes());
        format!("{wanted}+{}", tag.chars().take(8).collect::<String>())
    });
    [wanted.to_owned()].into_iter().chain(tagged).find(is_free).unwrap_or_default()
}

/// The owner who is linked to this subject of the issuer.
fn linked_owner(edit: &mut Edit, issuer: &str, subject: &str) -> Option<Arc<Owner>> {
    let names = edit.txn.get_for_update::<Index>(&By::Upstream(issuer, subject).id())?;
    edit.owner(names.0.first()?)
}

/// Brings an owner up to date with what the provider says of them. Groups that it says nothing of stay until they lapse.
fn update(
    mut owner: Owner,
    issuer: &str,
    identity: &ProviderIdentity,
    groups: Option<(Vec<String>, Timestamp)>,
) -> Owner {
    let earlier = owner.upstream.take().map(|upstream| (upstream.groups, upstream.groups_until));
    let (groups, groups_until) = groups.or(earlier).unwrap_or_default();
    owner.upstream =
        Some(Upstream { issuer: issuer.to_owned(), subject: identity.subject.clone(), groups, groups_until });
    owner.email = identity.email.clone().filter(|email| check_email(email).is_ok()).or(owner.email);
    owner
}

/// Takes away all by which an owner could go on approving without a sign-in.
fn suspend_user(edit: &mut Edit, owner: Owner) -> Result<(), Error> {
    let owner = edit.put_owner(Owner { key: None, ..owner })?;
    owner.rules.keys().for_each(|name| edit.suspend_rule(&owner.name, name, true));
    revoke_front_end_tokens(edit.txn, &owner.reference());
    edit_account(edit.txn, &owner.account_id(), |_, account| {
        account.reset();
        Ok(())
    })
}

impl Service {
    fn oidc_party(&self) -> Result<RelyingParty<'_>, Error> {
        let missing = || Error::new(Cause::NotFound, "This server has no single sign-on.");
        let callback = self.settings.public_url.join(CALLBACK_ROUTE);
        Ok(RelyingParty {
            provider: self.provider.as_ref().ok_or_else(missing)?,
            outbound: &self.outbound,
            redirect_uri: callback.parse().expect("a public URL with a route is a URL"),
            now: self.clock.now(),
            clock_skew: self.settings.clock_skew,
        })
    }

    /// Returns the provider's page that the browser goes to. With `wants_fresh`, an old session there will not do.
    pub async fn begin_sso(&self, browser: &Browser, next: String, wants_fresh: bool) -> Result<Url, Error> {
        let party = self.oidc_party()?;
        let verifier = [random::id(), random::id()].concat();
        let sign_in = OidcState { nonce: random::id(), verifier, wants_fresh, next };
        let state = self.begin_sign_in(SIGN_IN_KIND, browser, &sign_in).await?;
        party.authorization_url(&sign_in, &state).await.map_err(provider_failed)
    }

    /// Returns the cookies of a new session, and the page that the owner was on their way to.
    pub async fn finish_sso(&self, browser: Browser, state: &str, code: &str) -> Result<(Cookies, String), Error> {
        let party = self.oidc_party()?;
        let sign_in: OidcState = self.finish_sign_in(SIGN_IN_KIND, &browser, state).await?;
        let identity = party.identify(code, &sign_in).await.map_err(provider_failed)?;
        let Provider { issuer, allowed_groups, groups_lifetime, groups_claim, .. } = party.provider;
        if identity.groups.is_none() && !allowed_groups.is_empty() {
            tracing::warn!(
                claim = groups_claim,
                subject = identity.subject,
                "the provider sent no groups for a sign-in"
            );
            return Err(Error::denied(
                "Your sign-in provider did not say which groups you are in, as some do for none or for very many. \
                 Nothing was changed. Ask an administrator.",
            ));
        }
        let is_allowed =
            allowed_groups.is_empty() || identity.groups.iter().flatten().any(|it| allowed_groups.contains(it));
        let groups = identity.groups.clone().map(|mut groups| {
            groups.retain(|_| is_allowed);
            groups.sort();
            (groups, next_midnight(party.now) + *groups_lifetime)
        });
        let issuer = issuer.clone();
        // A denied sign-in is stored too, since it may be how we learn that a group is lost.
        let transaction = move |txn: &mut Txn| {
            let allowed = edit(txn, "server", |edit| {
                let owner = match linked_owner(edit, &issuer, &identity.subject) {
                    Some(owner) => Owner::clone(&owner),
                    None if is_allowed => Owner { name: free_name(edit, &issuer, &identity), ..Owner::default() },
                    None => return Ok(None),
                };
                let owner = update(owner, &issuer, &identity, groups.clone());
                if is_allowed { edit.put_owner(owner).map(Some) } else { suspend_user(edit, owner).map(|()| None) }
            })?;
            let method = Method::Provider { authenticated_at: identity.authenticated_at };
            Ok::<_, Error>(match allowed {
                Some(owner) => open_session(txn, &owner.name, method, &browser),
                None => Err(Error::denied("You are in none of the groups that may sign in here.")),
            })
        };
        Ok((self.store.write(transaction).await??, sign_in.next))
    }

    /// Takes away the groups that no sign-in has confirmed for too long, since a leaver never signs in again.
    pub(crate) async fn drop_lapsed_groups(&self, owner: &Owner) -> Result<(), Error> {
        let (now, name) = (self.clock.now(), owner.name.clone());
        let has_lapsed = move |owner: &Owner| {
            owner.upstream.as_ref().is_some_and(|it| !it.groups.is_empty() && it.groups_until <= now)
        };
        if !has_lapsed(owner) {
            return Ok(());
        }
        let lapse = move |edit: &mut Edit| {
            let Some(mut owner) = edit.owner(&name).filter(|owner| has_lapsed(owner)).map(Arc::unwrap_or_clone) else {
                return Ok(());
            };
            owner.upstream.iter_mut().for_each(|upstream| upstream.groups.clear());
            edit.put_owner(owner).map(drop)
        };
        self.store.write(move |txn| edit(txn, "server", &lapse)).await
    }
}

/// The end of this day. Counting from it, an owner's sign-ins rewrite their record once a day at most.
fn next_midnight(now: Timestamp) -> Timestamp {
    Timestamp::from(now.date_time().replace_time(time::Time::MIDNIGHT)) + Duration::DAY
}
