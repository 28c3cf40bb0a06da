//! The one-time links that let the first owner, or an invited one, choose a password.

use time::Duration;

use super::passwords::Credentials;
use super::sessions::{Cookies, open_session};
use crate::domain::directory::account::edit_account;
use crate::domain::directory::names::check_name;
use crate::domain::directory::{changes, edit};
use crate::domain::one_time::one_time_id;
use crate::domain::{Account, Cause, ChangeLog, Error, Method, OneTimeValue, Owner, Txn};
use crate::proof::digest;
use crate::protocol::{Invitation, Secret};
use crate::service::{Browser, Service};

const SETUP_LINK_LIFETIME: Duration = Duration::days(1);
const INVITATION_LIFETIME: Duration = Duration::days(3);

impl Account {
    /// Makes a link for this owner, in place of any earlier one.
    pub(crate) fn invite(&mut self, txn: &mut Txn, name: &str) -> Invitation {
        let (link, until) = (txn.seed.text("invitation"), txn.now + INVITATION_LIFETIME);
        txn.put_new(&one_time_id("invitation", "", &link), OneTimeValue { belongs_to: name.to_owned(), until });
        self.invitation = Some(digest(link.as_bytes()));
        Invitation {
            name: name.to_owned(),
            link: Some(Secret::new(txn.settings.public_url.join(&format!("/join/{link}")))),
            expires_at: Some(until.to_string()),
        }
    }
}

fn check_setup_link(txn: &mut Txn, link: &str) -> Result<(), Error> {
    let live = txn.get::<OneTimeValue>(&one_time_id("setup", "", link)).is_some_and(|value| txn.now < value.until);
    if live && ChangeLog::get(txn).awaits_first_owner() { Ok(()) } else { Err(dead_setup_link()) }
}

fn dead_setup_link() -> Error {
    Error::new(
        Cause::NotFound,
        "This set-up link was already used, or has expired. A server with no owner prints a new one when it starts.",
    )
}

/// Returns the name and the account id of the owner whom a link invites.
fn invited(txn: &mut Txn, link: &str) -> Result<(String, String), Error> {
    let mut find = || {
        let value =
            txn.get::<OneTimeValue>(&one_time_id("invitation", "", link)).filter(|value| txn.now < value.until)?;
        let id = txn.owner_named(&value.belongs_to).filter(|owner| !owner.disabled)?.account_id();
        let is_latest = txn.get_for_update::<Account>(&id)?.invitation == Some(digest(link.as_bytes()));
        is_latest.then(|| (value.belongs_to.clone(), id))
    };
    let dead = "This link was already used, has expired or was replaced. Ask an administrator for a new one.";
    find().ok_or_else(|| Error::new(Cause::NotFound, dead))
}

impl Service {
    /// Returns a new one-time link that makes the first owner, while there is none.
    pub async fn new_setup_link(&self) -> Result<Option<String>, Error> {
        let new_link = |txn: &mut Txn| {
            let (link, until) = (txn.seed.text("setup"), txn.now + SETUP_LINK_LIFETIME);
            txn.put_new(&one_time_id("setup", "", &link), OneTimeValue { belongs_to: String::new(), until });
            txn.settings.public_url.join(&format!("/setup/{link}"))
        };
        self.commit(move |txn| ChangeLog::get(txn).awaits_first_owner().then(|| new_link(txn))).await
    }

    pub async fn check_setup_link(&self, link: &str) -> Result<(), Error> {
        self.store.read(|txn| check_setup_link(txn, link)).await
    }

    /// Spends a set-up link on the first owner, and signs them in.
    pub async fn create_first_owner(
        &self,
        link: String,
        credentials: Credentials,
        browser: Browser,
    ) -> Result<Cookies, Error> {
        let Credentials { name, password } = credentials;
        self.check_setup_link(&link).await?;
        check_name("an owner", &name).map_err(Error::invalid)?;
        let password = self.chosen_password(password).await?;
        self.store
            .write(move |txn| {
                let owner = edit(txn, &format!("owner:{name}"), |edit| {
                    if !ChangeLog::get_for_update(edit.txn).awaits_first_owner() {
                        return Err(dead_setup_link());
                    }
                    if edit.owner(&name).is_some() {
                        return Err(Error::conflict("Somebody who signs in through the provider has that name."));
                    }
                    edit.add_owner(Owner { name: name.clone(), ..Owner::default() })
                })?;
                txn.erase::<OneTimeValue>(&one_time_id("setup", "", &link));
                txn.put_new(&owner.account_id(), Account { password: Some(password.clone()), ..Account::default() });
                open_session(txn, &name, Method::Password, &browser)
            })
            .await
    }

    /// Returns the name of the owner whom a link invites. Looking does not spend it, since mail scanners look too.
    pub async fn check_invitation(&self, link: &str) -> Result<String, Error> {
        self.store_config_passwords().await?;
        Ok(self.store.read(|txn| invited(txn, link)).await?.0)
    }

    /// Spends an invitation on its owner's password, and signs them in.
    pub async fn accept_invitation(&self, link: String, password: Secret, browser: Browser) -> Result<Cookies, Error> {
        self.check_invitation(&link).await?;
        let password = self.chosen_password(password).await?;
        self.store
            .write(move |txn| {
                let (name, id) = invited(txn, &link)?;
                edit_account(txn, &id, |_, account| {
                    (account.password, account.invitation) = (Some(password.clone()), None);
                    Ok(())
                })?;
                changes::record(txn, &format!("owner:{name}"), "password_set", format!("owner {name}, by invitation"));
                open_session(txn, &name, Method::Password, &browser)
            })
            .await
    }
}
