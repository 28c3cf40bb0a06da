//! The tokens that let a front end speak for an owner over AG-UI.

use time::Duration;

use crate::domain::directory::account::{FrontEndToken, FrontEndTokens};
use crate::domain::directory::changes;
use crate::domain::ids::TOKEN_PREFIX;
use crate::domain::{Cause, Error, OwnerRef, Txn};
use crate::proof::{base64url, digest, from_base64url};
use crate::protocol::{FrontEndList, FrontEndView, IssuedFrontEnd, NewFrontEnd, Secret};
use crate::service::{ActingOwner, Service};

const MAX_FRONT_ENDS: usize = 20;
const MAX_NAME_CHARS: usize = 80;
pub const DEFAULT_TOKEN_DAYS: u16 = 30;
pub const MAX_TOKEN_DAYS: u16 = 365;

impl FrontEndToken {
    fn view(&self) -> FrontEndView {
        FrontEndView {
            id: self.id.clone(),
            name: self.name.clone(),
            created_at: self.created_at.to_string(),
            expires_at: self.expires_at.to_string(),
        }
    }
}

fn live_tokens(txn: &mut Txn, owner: &OwnerRef) -> Vec<FrontEndToken> {
    let all = txn.get_for_update::<FrontEndTokens>(&owner.storage_key()).unwrap_or_default();
    all.0.iter().filter(|front_end| txn.now < front_end.expires_at).cloned().collect()
}

/// Returns the name in a token, which is `agnap_ui.<its owner's name>.<a secret>`.
fn owner_of_token(token: &str) -> Option<String> {
    let (name, _) = token.strip_prefix(TOKEN_PREFIX)?.strip_prefix("ui.")?.split_once('.')?;
    String::from_utf8(from_base64url(name)?).ok()
}

impl Service {
    pub async fn front_end_tokens(&self, acting: &ActingOwner) -> Result<FrontEndList, Error> {
        let live = self.look_up(|txn| live_tokens(txn, &acting.owner)).await?;
        Ok(FrontEndList { front_ends: live.iter().map(FrontEndToken::view).collect() })
    }

    pub async fn add_front_end_token(&self, acting: &ActingOwner, new: NewFrontEnd) -> Result<IssuedFrontEnd, Error> {
        let (name, days) = (new.name.trim().to_owned(), new.days.unwrap_or(DEFAULT_TOKEN_DAYS));
        if !(1..=MAX_NAME_CHARS).contains(&name.chars().count()) || name.contains(char::is_control) {
            let description = format!("the name of a front end takes 1 to {MAX_NAME_CHARS} characters on one line");
            return Err(Error::invalid(description));
        }
        if !(1..=MAX_TOKEN_DAYS).contains(&days) {
            return Err(Error::invalid(format!("a front end's token lasts 1 to {MAX_TOKEN_DAYS} days")));
        }
        self.write_as_owner(acting, move |txn, owner| {
            let mut live = live_tokens(txn, owner);
            if live.len() >= MAX_FRONT_ENDS {
                let description = format!("an owner may have {MAX_FRONT_ENDS} front ends: revoke one first");
                return Err(Error::conflict(description));
            }
            let token = format!("{TOKEN_PREFIX}ui.{}.{}", base64url(owner.name.as_bytes()), txn.seed.text("token"));
            let front_end = FrontEndToken {
                id: txn.seed.text("id").chars().filter(char::is_ascii_alphanumeric).take(12).collect(),
                name: name.clone(),
                token_digest: digest(token.as_bytes()),
                created_at: txn.now,
                expires_at: txn.now + Duration::days(days.into()),
            };
            let issued = IssuedFrontEnd { front_end: front_end.view(), token: Secret::new(token) };
            let subject = format!("front end {} of {}", front_end.id, owner.name);
            changes::record(txn, &owner.actor(), "front_end_added", subject);
            live.push(front_end);
            txn.put(&owner.storage_key(), FrontEndTokens(live));
            Ok(issued)
        })
        .await
    }

    pub async fn revoke_front_end_token(&self, acting: &ActingOwner, id: String) -> Result<(), Error> {
        self.write_as_owner(acting, move |txn, owner| {
            let (revoked, kept): (Vec<_>, _) = live_tokens(txn, owner).into_iter().partition(|one| one.id == id);
            if revoked.is_empty() {
                return Err(Error::new(Cause::NotFound, "you have no such front end"));
            }
            changes::record(txn, &owner.actor(), "front_end_removed", format!("front end {id} of {}", owner.name));
            txn.put(&owner.storage_key(), FrontEndTokens(kept));
            Ok(())
        })
        .await
    }

    /// Returns a token's owner. Only AG-UI asks this, so a token can neither make another nor change a threshold.
    pub async fn owner_by_front_end_token(&self, token: &str) -> Result<ActingOwner, Error> {
        let (name, token_digest) = (owner_of_token(token), digest(token.as_bytes()));
        let find = |txn: &mut Txn| {
            let owner = txn.owner_named(name.as_ref()?).filter(|owner| !owner.disabled)?.reference();
            let is_live = live_tokens(txn, &owner).iter().any(|front_end| front_end.token_digest == token_digest);
            is_live.then_some(ActingOwner { owner, proof: None })
        };
        let unknown = || Error::unauthenticated("this is not a live token of an owner's front end");
        self.store.read(|txn| find(txn).ok_or_else(unknown)).await
    }
}
