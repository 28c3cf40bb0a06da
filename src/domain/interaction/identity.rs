//! Whom a client expects to decide, and telling it who did (RFC 9635 §2.2, §2.4, §3.4).

use time::Duration;

use crate::domain::Txn;
use crate::domain::directory::index::{self, By};
use crate::domain::directory::{Owner, OwnerRef};
use crate::domain::error::{Cause, Error};
use crate::domain::grant::chain::GrantChain;
use crate::domain::grant::model::Grant;
use crate::domain::master_secret::MasterSecret;
use crate::domain::one_time::one_time_id;
use crate::domain::txn::{Columns, Record, Table};
use crate::protocol::{GrantKind, ID_TOKEN_FORMAT, IdTokenClaims, Subject, SubjectId, SubjectRequest, Timestamp};

/// How long after a decision the client can fetch what it was told, and how long its ID token lasts.
const RELEASE_LIFETIME: Duration = Duration::minutes(10);
const MAX_HINTS: usize = 16;
const MAX_HINT_BYTES: usize = 320;

/// The part of a grant that concerns who its owner is.
#[derive(Clone, Debug, Default)]
pub struct Identity {
    pub user: Vec<UserHint>,
    /// What the open request asks to be told.
    pub asked: Option<SubjectFormats>,
    /// The open request was decided on the page behind its link, which says what is asked.
    pub shown: bool,
    /// The latest request came before another owner than the client expected.
    pub wrong_user: bool,
    pub release: Option<ReleasedSubject>,
}

/// Something that the client says of its end user, in a form that can be checked.
#[derive(Clone, Debug)]
pub enum UserHint {
    Pairwise(String),
    Email(String),
}

#[derive(Clone, Debug)]
pub struct SubjectFormats {
    pub opaque: bool,
    pub iss_sub: bool,
    pub email: bool,
    pub id_token: bool,
    pub about: Vec<UserHint>,
}

#[derive(Clone, Debug)]
pub struct ReleasedSubject {
    pub asked: SubjectFormats,
    pub pairwise: String,
    pub email: Option<String>,
    pub updated_at: Timestamp,
    pub at: Timestamp,
}

/// What was last told of an owner, and since when.
pub struct Profile {
    pub owner: OwnerRef,
    pub email: Option<String>,
    pub since: Timestamp,
}

impl Record for Profile {
    const TABLE: Table = Table::Misc;
    const PREFIX: &'static str = "profile/";
}

/// A request's `user` and `subject`, checked. A member that is `None` stays as it was (RFC 9635 §5.3).
#[derive(Clone, Default)]
pub struct IdentityRequest {
    pub user: Option<Vec<UserHint>>,
    pub subject: Option<Option<SubjectFormats>>,
}

pub fn unknown_user(why: &str) -> Error {
    Error::new(Cause::UnknownUser, why)
}

impl UserHint {
    /// Other formats, and other issuers' subjects, say nothing of an owner here.
    pub fn all_in(ids: &[SubjectId], grant_endpoint: &str) -> Result<Vec<Self>, Error> {
        let hint = |id: &SubjectId| match id {
            SubjectId::Opaque { id } => Some(Self::Pairwise(id.clone())),
            SubjectId::IssSub { iss, sub } if iss == grant_endpoint => Some(Self::Pairwise(sub.clone())),
            SubjectId::Email { email } => Some(Self::Email(email.clone())),
            _ => None,
        };
        let hints: Vec<_> = ids.iter().filter_map(hint).collect();
        let too_long = |(Self::Pairwise(text) | Self::Email(text)): &Self| text.len() > MAX_HINT_BYTES;
        if hints.len() > MAX_HINTS || hints.iter().any(too_long) {
            return Err(Error::invalid(format!(
                "`sub_ids` takes {MAX_HINTS} identifiers of {MAX_HINT_BYTES} bytes at most"
            )));
        }
        Ok(hints)
    }
}

impl SubjectFormats {
    /// `None` if it names no format that we have.
    pub fn from_request(request: &SubjectRequest, grant_endpoint: &str) -> Result<Option<Self>, Error> {
        let names = |format: &str| request.sub_id_formats.iter().any(|named| named == format);
        let asked = Self {
            opaque: names("opaque"),
            iss_sub: names("iss_sub"),
            email: names("email"),
            id_token: request.assertion_formats.iter().any(|named| named == ID_TOKEN_FORMAT),
            about: UserHint::all_in(&request.sub_ids, grant_endpoint)?,
        };
        Ok((asked.tells_pairwise() || asked.email).then_some(asked))
    }

    fn tells_pairwise(&self) -> bool {
        self.opaque || self.iss_sub || self.id_token
    }
}

/// Differs for each client key, so that two clients cannot tell that they serve one owner (RFC 9635 §12.4.1).
fn pairwise(pseudonyms: &MasterSecret, thumbprint: &str, owner: &OwnerRef) -> String {
    pseudonyms.of("client", thumbprint, &owner.storage_key())
}

/// Says whom a pairwise id stands for, once a client was told it. By the client's thumbprint and the id.
pub struct Pairwise(pub OwnerRef);

impl Record for Pairwise {
    const TABLE: Table = Table::Misc;
    const PREFIX: &'static str = "pairwise/";

    fn columns(&self) -> Columns {
        Columns { owner: Some(self.0.storage_key()), ..Columns::default() }
    }
}

/// The owners whose pairwise ids were given out under format 1, which kept no [`Pairwise`].
#[derive(Default)]
pub struct EarlierSubjects(pub Vec<OwnerRef>);

impl Record for EarlierSubjects {
    const TABLE: Table = Table::Misc;
    const PREFIX: &'static str = "earlier-subjects";
}

/// Whether the client with this key knows some owner by `reference` (RFC 9635 §2.4.1).
pub fn is_user_reference(txn: &mut Txn, thumbprint: &str, reference: &str) -> Result<bool, Error> {
    let pseudonyms = MasterSecret::load(txn)?;
    let known = txn.get::<Pairwise>(&one_time_id("pairwise", thumbprint, reference)).map(|known| known.0.clone());
    let owner = known.or_else(|| {
        let earlier = txn.get::<EarlierSubjects>("")?;
        earlier.0.iter().find(|owner| pairwise(&pseudonyms, thumbprint, owner) == reference).cloned()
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

/// Takes a request's inquiry into its grant. Says whether an owner is to be asked to tell who they are.
///
/// An address is compared only when an owner decides, or a client could find its owner's by guessing.
pub fn open(
    txn: &mut Txn,
    chain: &mut GrantChain,
    inquiry: &IdentityRequest,
    can_interact: bool,
) -> Result<bool, Error> {
    if chain.grant().identity.is_none() && inquiry.user.is_none() && inquiry.subject.is_none() {
        return Ok(false);
    }
    let may_ask = can_interact && chain.grant().kind() == GrantKind::Root;
    let still_open = chain.grant().pending.is_some();
    let identity = chain.grant_mut().identity.get_or_insert_default();
    let earlier = identity.asked.take().filter(|_| still_open);
    identity.asked = inquiry.subject.clone().unwrap_or(earlier).filter(|_| may_ask);
    inquiry.user.iter().for_each(|user| identity.user.clone_from(user));
    (identity.shown, identity.wrong_user) = (false, false);
    let asks = identity.asked.is_some();
    if names_another_id(txn, chain.grant()) {
        return Err(unknown_user("the request names another user than this grant's owner"));
    }
    Ok(asks)
}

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
    if asked.tells_pairwise() {
        txn.put(&one_time_id("pairwise", grant.key.thumbprint(), &pairwise), Pairwise(owner.clone()));
    }
    let release = ReleasedSubject { pairwise, email: email.filter(|_| asked.email), asked, updated_at, at: txn.now };
    chain.grant_mut().identity.get_or_insert_default().release = Some(release);
    Ok(())
}

impl Grant {
    /// Until when the client can fetch who its owner is.
    pub fn subject_until(&self) -> Option<Timestamp> {
        Some(self.identity.as_ref()?.release.as_ref()?.at + RELEASE_LIFETIME)
    }

    /// Why its latest request was not approved.
    pub fn denial(&self) -> Error {
        match &self.identity {
            Some(identity) if identity.wrong_user => unknown_user("somebody other than the named user signed in"),
            _ => Error::new(Cause::DeniedByOwner, "the owner denied the request"),
        }
    }
}

/// The `subject` member of a response, which only an approved grant has (RFC 9635 §3.4).
pub fn subject(txn: &Txn, grant: &Grant) -> Option<Subject> {
    let until = grant.subject_until().filter(|until| txn.now < *until && grant.pending.is_none())?;
    let ReleasedSubject { asked, pairwise, email, updated_at, at } = grant.identity.as_ref()?.release.as_ref()?;
    let iss = txn.settings.grant_endpoint();
    let ids = [
        asked.opaque.then(|| SubjectId::Opaque { id: pairwise.clone() }),
        asked.iss_sub.then(|| SubjectId::IssSub { iss: iss.clone(), sub: pairwise.clone() }),
        email.clone().map(|email| SubjectId::Email { email }),
    ];
    Some(Subject {
        sub_ids: ids.into_iter().flatten().collect(),
        assertions: Vec::new(),
        updated_at: Some(updated_at.to_string()),
        unsigned: asked.id_token.then(|| IdTokenClaims {
            iss,
            sub: pairwise.clone(),
            aud: grant.key.thumbprint().to_owned(),
            iat: at.seconds(),
            exp: until.seconds(),
            email: email.clone(),
        }),
    })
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
            pairwise: asked.is_some_and(SubjectFormats::tells_pairwise),
            email: asked.filter(|asked| asked.email).and_then(|_| email_of(chain).cloned()),
            derived_by: grant.source.as_ref().map(|source| source.server.clone()),
            pushed_to: push
                .and_then(|push| Some(url::Url::parse(&push.request.uri).ok()?.origin().ascii_serialization())),
        }
    }
}
