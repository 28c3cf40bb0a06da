//! What a grant keeps of its interaction (RFC 9635 §2.5), and of who its owner is (§2.2, §2.4).

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use time::Duration;
use url::Url;

use crate::protocol::{Finish, Timestamp};

/// How long after a decision the client can fetch what it was told, and how long its ID token lasts.
const RELEASE_LIFETIME: Duration = Duration::minutes(10);

/// The ways in which an owner can reach a request, and how the client hears of the decision.
#[derive(Clone, Debug)]
pub struct Interaction {
    pub modes: StartModes,
    pub link_digest: Option<String>,
    pub code_digest: Option<String>,
    pub finish: Option<Callback>,
}

/// The ways in which a client can send an owner to its request (RFC 9635 §2.5.1).
#[derive(Clone, Copy, Debug, Default)]
pub struct StartModes {
    pub redirect: bool,
    pub app: bool,
    pub user_code: bool,
    pub user_code_uri: bool,
}

impl StartModes {
    pub fn has_link(self) -> bool {
        self.redirect || self.app
    }

    pub fn has_code(self) -> bool {
        self.user_code || self.user_code_uri
    }
}

/// The client's finish method, with the server's nonce (RFC 9635 §2.5.2).
#[derive(Clone, Debug)]
pub struct Callback {
    pub request: Finish,
    pub server_nonce: String,
    /// The Open Payments endpoint, if the request was made there.
    pub dialect_endpoint: Option<String>,
}

impl Callback {
    /// Where the browser goes after a decision (RFC 9635 §4.2.1). The client's own query is kept.
    pub fn uri(&self, interact_ref: &str, grant_endpoint: &str) -> Option<Url> {
        let hash = match &self.dialect_endpoint {
            None => self.request.interaction_hash(&self.server_nonce, interact_ref, grant_endpoint),
            Some(endpoint) => {
                STANDARD.encode(self.request.interaction_digest(&self.server_nonce, interact_ref, endpoint))
            }
        };
        let mut uri = Url::parse(&self.request.uri).ok()?;
        uri.query_pairs_mut().append_pair("hash", &hash).append_pair("interact_ref", interact_ref);
        Some(uri)
    }
}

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
    pub released: Option<ReleasedSubject>,
}

/// Something that the client says of its end user, in a form that can be checked.
#[derive(Clone, Debug)]
pub enum UserHint {
    Pairwise(String),
    Email(String),
}

/// The formats in which a client asks who the owner is, and whom it asks about (RFC 9635 §2.2).
#[derive(Clone, Debug)]
pub struct SubjectFormats {
    pub opaque: bool,
    pub iss_sub: bool,
    pub email: bool,
    pub id_token: bool,
    pub about: Vec<UserHint>,
}

impl SubjectFormats {
    /// Whether one of them holds an id by which the client knows the owner again.
    pub fn has_pairwise(&self) -> bool {
        self.opaque || self.iss_sub || self.id_token
    }
}

/// What an owner let the client know of them (RFC 9635 §3.4).
#[derive(Clone, Debug)]
pub struct ReleasedSubject {
    pub asked: SubjectFormats,
    pub pairwise: String,
    pub email: Option<String>,
    pub updated_at: Timestamp,
    pub at: Timestamp,
}

impl ReleasedSubject {
    /// Until when the client can fetch it.
    pub fn until(&self) -> Timestamp {
        self.at + RELEASE_LIFETIME
    }
}
