//! Whom a client expects to decide, and telling it who did (RFC 9635 §2.2, §2.4, §3.4).

use super::model::{Identity, ReleasedSubject, SubjectFormats, UserHint};
use crate::domain::directory::index;
use crate::domain::{By, Cause, Error, Grant, GrantChain, MasterSecret, Owner, OwnerRef, Txn, one_time_id};
use crate::protocol::{GrantKind, Timestamp};

const MAX_HINTS: usize = 16;
const MAX_HINT_BYTES: usize = 320;

/// What was last told of an owner, and since when.
pub struct Profile {
    pub owner: OwnerRef,
    pub email: Option<String>,
    pub since: Timestamp,
}

record!(Profile, Misc, "profile/");

/// A request's `user` and `subject`, checked. A member that is `None` stays as it was (RFC 9635 §5.3).
#[derive(Clone, Default)]
pub struct IdentityRequest {
    pub user: Option<Vec<UserHint>>,
    pub subject: Option<Option<SubjectFormats>>,
}

pub fn unknown_user(why: &str) -> Error {
    Error::new(Cause::UnknownUser, why)
}

/// Refuses more, or longer, hints than one member of a request may hold.
pub fn check_hints(hints: &[UserHint]) -> Result<(), Error> {
    let too_long = |(UserHint::Pairwise(text) | UserHint::Email(text)): &UserHint| text.len() > MAX_HINT_BYTES;
    if hints.len() > MAX_HINTS || hints.iter().any(too_long) {
        return Err(Error::invalid(format!(
            "`sub_ids` takes {MAX_HINTS} identifiers of {MAX_HINT_BYTES} bytes at most"
        )));
    }
    Ok(())
}

/// An owner's id for one client key, so that two clients cannot tell that they serve one owner (RFC 9635 §12.4.1).
fn pairwise(secret: &MasterSecret, thumbprint: &str, owner: &OwnerRef) -> String {
    secret.of("client", thumbprint, &owner.storage_key())
}

/// The owner whom a pairwise id stands for, once a client was told it. Its id is made of the client's
/// thumbprint and the pairwise id.
pub struct Pairwise(pub OwnerRef);

record!(Pairwise, Misc, "pairwise/", |pairwise| { owner: Some(pairwise.0.storage_key()) });

/// The owners whose pairwise ids were given out under format 1, which kept no [`Pairwise`].
#[derive(Default)]
pub struct EarlierSubjects(pub Vec<OwnerRef>);

record!(EarlierSubjects, Misc, "earlier-subjects");

/// Whether the client with this key knows some owner by `reference` (RFC 9635 §2.4.1).
pub fn is_user_reference(txn: &mut Txn, thumbprint: &str, reference: &str) -> Result<bool, Error> {
    let secret = MasterSecret::load(txn)?;
    let known = txn.get::<Pairwise>(&one_time_id("pairwise", thumbprint, reference)).map(|known| known.0.clone());
    let owner = known.or_else(|| {
        let earlier = txn.get::<EarlierSubjects>("")?;
        earlier.0.iter().find(|owner| pairwise(&secret, thumbprint, owner) == reference).cloned()
    });
    Ok(owner.is_some_and(|owner| txn.owner(&owner).is_some()))
}

fn email_of(chain: &GrantChain) -> Option<&String> {
    chain.owner.as_ref()?.email.as_ref()
}

impl Identity {
    fn hints(&self) -> impl Iterator<Item = &UserHint> {
        self.user.iter().chain(self.asked.iter().flat_map(|asked| &asked.about))
    }
}

fn names_another_id(txn: &mut Txn, grant: &Grant) -> bool {
    let (Some(identity), Some(owner)) = (&grant.identity, &grant.owner) else { return false };
    identity.hints().any(|hint| {
        matches!(hint, UserHint::Pairwise(id)
            if !MasterSecret::load(txn).is_ok_and(|names| pairwise(&names, grant.key.thumbprint(), owner) == *id))
    })
}

/// Whether the client named somebody other than the grant's owner (RFC 9635 §2.4).
pub fn expects_another(txn: &mut Txn, chain: &GrantChain) -> bool {
    let grant = chain.grant();
    let (Some(identity), Some(_)) = (&grant.identity, &grant.owner) else { return false };
    let mut is_anothers = |email: &str| match email_of(chain) {
        Some(own) => !own.eq_ignore_ascii_case(email),
        None => !index::find::<Owner>(txn, By::Email(email)).is_empty(),
    };
    identity.hints().any(|hint| matches!(hint, UserHint::Email(email) if is_anothers(email)))
        || names_another_id(txn, grant)
}

/// Takes what a request says of the user into its grant. Says whether an owner is to be asked to tell who they are.
///
/// An address is compared only when an owner decides, or a client could find its owner's by guessing.
pub fn apply_request(
    txn: &mut Txn,
    chain: &mut GrantChain,
    request: &IdentityRequest,
    can_interact: bool,
) -> Result<bool, Error> {
    if chain.grant().identity.is_none() && request.user.is_none() && request.subject.is_none() {
        return Ok(false);
    }
    let may_ask = can_interact && chain.grant().kind() == GrantKind::Root;
    let still_open = chain.grant().state.request().is_some();
    let identity = chain.grant_mut().identity.get_or_insert_default();
    let earlier = identity.asked.take().filter(|_| still_open);
    identity.asked = request.subject.clone().unwrap_or(earlier).filter(|_| may_ask);
    request.user.iter().for_each(|user| identity.user.clone_from(user));
    (identity.shown, identity.wrong_user) = (false, false);
    let asks = identity.asked.is_some();
    if names_another_id(txn, chain.grant()) {
        return Err(unknown_user("the request names another user than this grant's owner"));
    }
    Ok(asks)
}

/// Notes how the owner came to decide, and whether the client expected somebody else.
pub fn note_decision(grant: &mut Grant, by_link: bool, wrong_user: bool) {
    if let Some(identity) = &mut grant.identity {
        (identity.shown, identity.wrong_user) = (by_link, wrong_user);
    }
}

/// After an approval, makes what was asked ready for the client, if the owner came from that client (RFC 9635 §3.4).
pub fn release(txn: &mut Txn, chain: &mut GrantChain) -> Result<(), Error> {
    let grant = chain.grant();
    let asked = grant.identity.as_ref().filter(|identity| identity.shown).and_then(|identity| identity.asked.clone());
    let (Some(asked), Some(owner)) = (asked, &grant.owner) else { return Ok(()) };
    let email = email_of(chain).cloned();
    let known =
        txn.get_for_update::<Profile>(&owner.name).filter(|known| known.owner == *owner && known.email == email);
    let updated_at = known.map_or(txn.now, |known| known.since);
    txn.put(&owner.name, Profile { owner: owner.clone(), email: email.clone(), since: updated_at });
    let pairwise = pairwise(&*MasterSecret::load(txn)?, grant.key.thumbprint(), owner);
    if asked.has_pairwise() {
        let id = one_time_id("pairwise", grant.key.thumbprint(), &pairwise);
        txn.lock::<Pairwise>(&id);
        txn.put(&id, Pairwise(owner.clone()));
    }
    let release = ReleasedSubject { pairwise, email: email.filter(|_| asked.email), asked, updated_at, at: txn.now };
    chain.grant_mut().identity.get_or_insert_default().released = Some(release);
    Ok(())
}

/// Why the grant's latest request was not approved.
pub fn denial(grant: &Grant) -> Error {
    match &grant.identity {
        Some(identity) if identity.wrong_user => unknown_user("somebody other than the named user signed in"),
        _ => Error::new(Cause::DeniedByOwner, "the owner denied the request"),
    }
}

/// What the consent page must say of an open request, beside its access.
#[derive(Clone, Default)]
pub struct Disclosure {
    /// The client named somebody else, so this owner cannot approve.
    pub wrong_user: bool,
    pub asks_identity: bool,
    /// It would get an id by which it knows this owner again.
    pub pairwise: bool,
    /// The address that it would get.
    pub email: Option<String>,
    /// The resource server that asks for a derived token.
    pub derived_by: Option<String>,
    /// The origin that the server tells of the decision (RFC 9635 §2.5.2).
    pub pushed_to: Option<String>,
}

impl Disclosure {
    pub fn of(txn: &mut Txn, chain: &GrantChain) -> Self {
        let grant = chain.grant();
        let (Some(pending), Some(_)) = (grant.undecided(), &grant.owner) else { return Self::default() };
        let asked = grant.identity.as_ref().and_then(|identity| identity.asked.as_ref());
        let push = pending.finish().filter(|finish| finish.request.is_push());
        Self {
            wrong_user: expects_another(txn, chain),
            asks_identity: asked.is_some(),
            pairwise: asked.is_some_and(SubjectFormats::has_pairwise),
            email: asked.filter(|asked| asked.email).and_then(|_| email_of(chain).cloned()),
            derived_by: grant.derived_from.as_ref().map(|source| source.server.clone()),
            pushed_to: push
                .and_then(|push| Some(url::Url::parse(&push.request.uri).ok()?.origin().ascii_serialization())),
        }
    }
}
