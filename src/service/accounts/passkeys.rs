//! Adding a passkey, and signing in with one (Web Authentication, level 3).

use serde_json::json;
use webauthn_rs::prelude::{self as webauthn, Url, Uuid, Webauthn, WebauthnBuilder};

use super::sessions::{Cookies, SignedIn, open_session};
use crate::domain::directory::account::{Passkey, edit_account};
use crate::domain::directory::index;
use crate::domain::{Account, By, Error, Method, Owner, Txn};
use crate::proof::{digest, sha256};
use crate::service::{Browser, Service};

const MAX_PASSKEYS: usize = 20;
const MAX_LABEL_CHARS: usize = 60;
const REGISTRATION: &str = "passkey registration";
const AUTHENTICATION: &str = "passkey authentication";

/// What a page hands to the browser's authenticator.
pub struct PasskeyOptions {
    pub handle: String,
    pub json: String,
}

fn refused(cause: impl std::fmt::Display) -> Error {
    Error::unauthenticated(format!("The passkey was not accepted: {cause}."))
}

/// Returns the user handle, by which a passkey names its account without holding the owner's name (§14.6.1).
fn user_handle(account_id: &str) -> Uuid {
    Uuid::from_bytes(sha256(account_id.as_bytes()).first_chunk().copied().unwrap_or_default())
}

fn credential(passkey: &Passkey) -> Result<webauthn::Passkey, Error> {
    serde_json::from_str(&passkey.credential).map_err(refused)
}

impl Service {
    /// Returns this server as a relying party. Passkeys belong to a domain name, so an IP address has none.
    fn relying_party(&self) -> Result<Webauthn, Error> {
        let build = || {
            let origin = Url::parse(self.settings.public_url.origin()).ok()?;
            WebauthnBuilder::new(origin.domain()?, &origin).ok()?.rp_name("agnap").build().ok()
        };
        build().ok_or_else(|| Error::conflict("Passkeys need a `public_url` with a host name, and not an IP address."))
    }

    pub fn offers_passkeys(&self) -> bool {
        self.relying_party().is_ok()
    }

    pub async fn begin_adding_passkey(&self, session: &SignedIn, browser: &Browser) -> Result<PasskeyOptions, Error> {
        session.check_has_own_credentials()?;
        let (name, held) = (session.acting.name(), self.account(session).await?.passkeys);
        if held.len() >= MAX_PASSKEYS {
            return Err(too_many());
        }
        let held = held.iter().map(|passkey| Ok(credential(passkey)?.cred_id().clone()));
        let held = held.collect::<Result<_, Error>>()?;
        let (options, state) = (self.relying_party()?)
            .start_passkey_registration(user_handle(&session.account), name, name, Some(held))
            .map_err(refused)?;
        // The sign-in page asks for no name, so the authenticator must be able to find the passkey by itself.
        let mut options = json!(options.public_key);
        options["authenticatorSelection"] =
            json!({"residentKey": "required", "requireResidentKey": true, "userVerification": "required"});
        let handle = self.begin_sign_in(REGISTRATION, browser, &state).await?;
        Ok(PasskeyOptions { handle, json: options.to_string() })
    }

    pub async fn add_passkey(
        &self,
        session: &SignedIn,
        browser: &Browser,
        handle: &str,
        answer: &str,
        label: &str,
    ) -> Result<(), Error> {
        let state = self.finish_sign_in(REGISTRATION, browser, handle).await?;
        let answer = serde_json::from_str(answer).map_err(refused)?;
        let made = self.relying_party()?.finish_passkey_registration(&answer, &state).map_err(refused)?;
        let label = if label.trim().is_empty() { "Passkey" } else { label.trim() };
        let passkey = Passkey {
            id: digest(made.cred_id()),
            label: label.chars().take(MAX_LABEL_CHARS).collect(),
            added_at: self.clock.now(),
            credential: json!(made).to_string(),
        };
        self.change_credentials(session, "passkey_added", move |_, account| {
            account.passkeys.retain(|held| held.id != passkey.id);
            account.passkeys.push(passkey.clone());
            if account.passkeys.len() > MAX_PASSKEYS { Err(too_many()) } else { Ok(()) }
        })
        .await
    }

    pub async fn begin_passkey_sign_in(&self, browser: &Browser) -> Result<PasskeyOptions, Error> {
        let (options, state) = self.relying_party()?.start_discoverable_authentication().map_err(refused)?;
        let handle = self.begin_sign_in(AUTHENTICATION, browser, &state).await?;
        Ok(PasskeyOptions { handle, json: json!(options.public_key).to_string() })
    }

    pub async fn sign_in_with_passkey(&self, browser: Browser, handle: &str, answer: &str) -> Result<Cookies, Error> {
        let (relying_party, unknown) = (self.relying_party()?, || refused("it is not one of an owner here"));
        let state = self.finish_sign_in(AUTHENTICATION, &browser, handle).await?;
        let answer = serde_json::from_str(answer).map_err(refused)?;
        let (user, credential_id) = relying_party.identify_discoverable_authentication(&answer).map_err(refused)?;
        let passkey_id = digest(credential_id);
        let find = |txn: &mut Txn| {
            let holders = index::find::<Owner>(txn, By::Passkey(&passkey_id));
            let mut accounts = holders.iter().map(|owner| (&owner.name, owner.account_id()));
            let (name, id) = accounts.find(|(_, id)| user_handle(id) == user)?;
            let passkey = txn.get::<Account>(&id)?.passkeys.iter().find(|held| held.id == passkey_id)?.clone();
            Some((name.clone(), id, passkey))
        };
        let (name, account_id, passkey) = self.store.read(|txn| find(txn).ok_or_else(unknown)).await?;

        let mut checked = credential(&passkey)?;
        let result = relying_party.finish_discoverable_authentication_v2(&answer, state, &checked).map_err(refused)?;
        // Its counter shows up a cloned authenticator (§6.1.1).
        checked.update_credential(&result);
        let updated = json!(checked).to_string();
        self.store
            .write(move |txn| {
                edit_account(txn, &account_id, |_, account| {
                    let held = account.passkeys.iter_mut().find(|held| held.credential == passkey.credential);
                    held.map(|held| held.credential.clone_from(&updated)).ok_or_else(unknown)
                })?;
                open_session(txn, &name, Method::Passkey(passkey.id.clone()), &browser)
            })
            .await
    }
}

fn too_many() -> Error {
    Error::conflict(format!("You may have {MAX_PASSKEYS} passkeys. Remove one first."))
}
