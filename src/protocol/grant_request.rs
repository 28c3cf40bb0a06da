//! What a client sends (RFC 9635 §2, §5). Unregistered members are ignored (Appendix D), except inside access rights.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::shapes::access;
use super::{OneOrMany, RefOr, Secret, SubjectRequest, User};
use crate::authority::Right;
use crate::proof::{StatedKey, base64url};
use crate::random;

/// A grant request (RFC 9635 §2) or, without `client`, a modification (§5.3).
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct GrantRequest {
    pub client: Option<RefOr<Client>>,
    pub access_token: Option<OneOrMany<TokenRequest>>,
    pub interact: Option<InteractRequest>,
    pub subject: Option<SubjectRequest>,
    pub user: Option<RefOr<User>>,
    /// From a resource server: the token to derive one from (RFC 9767 §4).
    pub existing_access_token: Option<Secret>,
    pub delegation: Option<Delegation>,
    pub runtime_evidence: Option<RuntimeEvidence>,
    pub ask: Option<Ask>,
    /// In place of `access_token`: one token for all that the client's, or its attestor's, standing rule allows.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub standing_access: bool,
    /// The reference to a finished interaction, in the continuation call that follows it (§5.1).
    pub interact_ref: Option<String>,
}

/// A client instance, by its key (RFC 9635 §2.3).
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Client {
    pub key: RefOr<StatedKey>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub display: Option<ClientDisplay>,
}

/// What a client says of itself. None of it is verified (RFC 9635 §2.3.2).
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ClientDisplay {
    pub name: Option<String>,
    pub uri: Option<String>,
}

/// One token that a client asks for (RFC 9635 §2.1.1).
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TokenRequest {
    #[serde(deserialize_with = "access::required")]
    pub access: Vec<Right>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub flags: Vec<String>,
}

impl TokenRequest {
    pub fn new(access: Vec<Right>) -> Self {
        Self { access, ..Self::default() }
    }
}

/// How a client can bring an owner to its request (RFC 9635 §2.5).
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct InteractRequest {
    pub start: Vec<RefOr<StartMode>>,
    pub finish: Option<Finish>,
    pub hints: Option<InteractHints>,
}

/// A client's suggestions for the interaction (RFC 9635 §2.5.3).
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct InteractHints {
    /// The pages exist only in English, which every list falls back to.
    #[serde(default)]
    pub ui_locales: Vec<String>,
}

impl InteractRequest {
    /// Offers these start modes, such as `redirect` and `user_code_uri`, and no finish method.
    pub fn starting(modes: &[&str]) -> Self {
        Self { start: modes.iter().map(|mode| RefOr::Reference((*mode).to_owned())).collect(), ..Self::default() }
    }

    pub fn offers(&self, wanted: &str) -> bool {
        self.start.iter().any(|start| match start {
            RefOr::Reference(mode) | RefOr::Value(StartMode { mode }) => mode == wanted,
        })
    }
}

/// The object form of a start mode (RFC 9635 §2.5.1).
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct StartMode {
    pub mode: String,
}

/// How a client hears that the interaction is over (RFC 9635 §2.5.2).
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Finish {
    pub method: String,
    pub uri: String,
    pub nonce: String,
    #[serde(default)]
    pub hash_method: HashMethod,
}

/// The content of a `push` (RFC 9635 §4.2.2), and the query parameters that a `redirect` adds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PushedFinish {
    pub hash: String,
    pub interact_ref: String,
}

impl Finish {
    /// The owner's browser is sent to `uri`.
    pub fn redirect(uri: impl Into<String>) -> Self {
        Self { method: "redirect".into(), uri: uri.into(), nonce: random::id(), hash_method: HashMethod::Sha256 }
    }

    /// The server posts a [`PushedFinish`] to `uri`.
    pub fn push(uri: impl Into<String>) -> Self {
        Self { method: "push".into(), ..Self::redirect(uri) }
    }

    pub fn is_push(&self) -> bool {
        self.method == "push"
    }

    /// The hash that ties a callback to its request (RFC 9635 §4.2.3).
    pub fn interaction_hash(&self, server_nonce: &str, interact_ref: &str, grant_endpoint: &str) -> String {
        base64url(&self.interaction_digest(server_nonce, interact_ref, grant_endpoint))
    }

    pub(crate) fn interaction_digest(&self, server_nonce: &str, interact_ref: &str, grant_endpoint: &str) -> Vec<u8> {
        use aws_lc_rs::digest;
        let algorithm = match self.hash_method {
            HashMethod::Sha256 => &digest::SHA256,
            HashMethod::Sha384 => &digest::SHA384,
            HashMethod::Sha512 => &digest::SHA512,
            HashMethod::Sha3_256 => &digest::SHA3_256,
            HashMethod::Sha3_384 => &digest::SHA3_384,
            HashMethod::Sha3_512 => &digest::SHA3_512,
        };
        let base = [&self.nonce, server_nonce, interact_ref, grant_endpoint].join("\n");
        digest::digest(algorithm, base.as_bytes()).as_ref().to_vec()
    }
}

/// Names from the IANA Named Information registry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum HashMethod {
    #[default]
    #[serde(rename = "sha-256")]
    Sha256,
    #[serde(rename = "sha-384")]
    Sha384,
    #[serde(rename = "sha-512")]
    Sha512,
    #[serde(rename = "sha3-256")]
    Sha3_256,
    #[serde(rename = "sha3-384")]
    Sha3_384,
    #[serde(rename = "sha3-512")]
    Sha3_512,
}

/// Makes the request one for a child grant.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Delegation {
    /// A compact JWS of [`super::AssertionClaims`], by the parent grant's key.
    pub assertion: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RuntimeEvidence {
    /// A compact JWS of [`super::AttestationClaims`], by a rule's attestor key.
    pub attestation: String,
}

/// Makes the request one for an addition to a running task.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Ask {
    /// The `delegation_ref` of the asker's grant.
    pub grant_ref: String,
}
