//! The stored forms of a grant, and of what requests leave beside it.

use serde::{Deserialize, Serialize};

use super::codec::{self, stored_as, stored_names, stored_objects};
use crate::authority::{Ceilings, Right};
use crate::domain::directory::OwnerRef;
use crate::domain::directory::sets::{ResourceSet, SetCount};
use crate::domain::grant::model::{
    Approval, AwaitingInteractRef, Callback, Consent, Continuation, DelegatedItem, Grant, Interaction, LastCall, Node,
    NodeRef, NodeSource, Origin, Pending, RecordedEnd, RequestOutcome, RequestedTokens, RuleRef, SharedBudget,
    StartModes, Token, TokenSpec, UndeliveredOutcome,
};
use crate::domain::grant::undecided::Undecided;
use crate::domain::ids::GrantId;
use crate::domain::interaction::identity::{
    EarlierSubjects, Identity, Pairwise, Profile, ReleasedSubject, SubjectFormats, UserHint,
};
use crate::domain::interaction::push::Push;
use crate::domain::token::derivation::DerivedFrom;
use crate::domain::token::key_rotation::{LastKey, RotatedKey};
use crate::domain::token::kind::TokenKind;
use crate::proof::{BoundKey, PublicKey};
use crate::protocol::{
    ClientDisplay, DelegationMode, DelegationPolicy, Finish, GrantState, HashMethod, OneOrMany, PushedFinish,
    Timestamp, TokenFormat,
};

stored_objects! {
    Grant {
        id: GrantId,
        ancestors: Vec<GrantId>,
        origin: Origin,
        source: Option<Box<DerivedFrom>>,
        key: BoundKey,
        display: ClientDisplay,
        runtime_ref: Option<String>,
        attestor: Option<PublicKey>,
        after_stop: Option<u64>,
        owner: Option<OwnerRef>,
        identity: Option<Box<Identity>>,
        created_at: Timestamp,
        revision: u64,
        continuation: Continuation,
        approval: Option<Approval>,
        pending: Option<Pending>,
        counted_undecided: bool,
        notice: Option<UndeliveredOutcome>,
        tokens: Vec<Token>,
        last_number: u32,
        end: Option<RecordedEnd>,
        unreviewed_changes: u32,
        due_at: Timestamp,
    }
    ClientDisplay { name: Option<String>, uri: Option<String> }
    DelegationPolicy { mode: DelegationMode, max_depth: u8 }
    RuleRef { name: String, since: u64 }
    DelegatedItem { number: u32, right: Right, above: NodeRef }
    DerivedFrom { server: String, token_digest: String, until: Timestamp, epoch: u64, moves: usize }
    Approval { nodes: Vec<Node>, tokens: OneOrMany<TokenSpec<u32>> }
    TokenSpec<u32> { label: Option<String>, items: Vec<u32>, form: TokenKind }
    TokenSpec<Right> { label: Option<String>, items: Vec<Right>, form: TokenKind }
    Node { number: u32, version: u32, right: Right, above: NodeSource, shares: Vec<SharedBudget>, epoch: u64, until: Timestamp }
    SharedBudget { number: u32, ceilings: Ceilings }
    Token {
        number: u32,
        digest: String,
        management_digest: String,
        label: Option<String>,
        form: TokenKind,
        jwt_digests: Vec<String>,
        nodes: Vec<NodeRef>,
        rebound: Option<RotatedKey>,
        issued_at: Timestamp,
        expires_at: Timestamp,
    }
    RotatedKey { key: BoundKey, moves: usize }
    Continuation { digest: Option<String>, last_call: Option<LastCall>, poll_after: Timestamp }
    LastCall { token_digest: String, content_digest: String, salt: String }
    Pending {
        wanted: RequestedTokens,
        new_items: Vec<usize>,
        expires_at: Timestamp,
        interaction: Option<Interaction>,
        unredeemed: Option<AwaitingInteractRef>,
    }
    Interaction {
        modes: StartModes,
        link_digest: Option<String>,
        code_digest: Option<String>,
        finish: Option<Callback>,
    }
    StartModes { redirect: bool, app: bool, user_code: bool, user_code_uri: bool }
    Callback { request: Finish, server_nonce: String, dialect_endpoint: Option<String> }
    Finish { method: String, uri: String, nonce: String, hash_method: HashMethod }
    AwaitingInteractRef { interact_ref_digest: String, consent: Option<Consent> }
    Consent {
        wanted: RequestedTokens,
        new_items: Vec<Right>,
        delegation: Option<DelegationPolicy>,
        epoch: u64,
        until: Option<Timestamp>,
    }
    UndeliveredOutcome { news: RequestOutcome, told: bool }
    RecordedEnd { state: GrantState, at: Timestamp }
    Identity { user: Vec<UserHint>, asked: Option<SubjectFormats>, shown: bool, wrong_user: bool, release: Option<ReleasedSubject> }
    SubjectFormats { opaque: bool, iss_sub: bool, email: bool, id_token: bool, about: Vec<UserHint> }
    ReleasedSubject { asked: SubjectFormats, pairwise: String, email: Option<String>, updated_at: Timestamp, at: Timestamp }
    Profile { owner: OwnerRef, email: Option<String>, since: Timestamp }
    LastKey { key: BoundKey, until: Timestamp }
    Undecided { count: u32, until: Timestamp }
    Push { grant: GrantId, uri: String, content: PushedFinish, attempts: u32, until: Timestamp }
    PushedFinish { hash: String, interact_ref: String }
    ResourceSet { server: String, access: Vec<Right>, format: Option<TokenFormat> }
}

stored_names! {
    GrantState {
        Pending = "pending", Approved = "approved", Denied = "denied",
        Revoked = "revoked", Cancelled = "cancelled", Expired = "expired",
    }
    RequestOutcome { Approved = "approved", Denied = "denied", Unanswered = "unanswered" }
    DelegationMode { Automatic = "automatic", Manual = "manual", None = "none" }
    TokenFormat { JwtSigned = "jwt-signed", JwtEncrypted = "jwt-encrypted" }
    HashMethod {
        Sha256 = "sha-256", Sha384 = "sha-384", Sha512 = "sha-512",
        Sha3_256 = "sha3-256", Sha3_384 = "sha3-384", Sha3_512 = "sha3-512",
    }
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Origin", rename_all = "snake_case", deny_unknown_fields)]
enum StoredOrigin {
    Root {
        #[serde(with = "codec", default, skip_serializing_if = "Option::is_none")]
        rule: Option<RuleRef>,
        #[serde(with = "codec", default, skip_serializing_if = "Option::is_none")]
        delegation: Option<DelegationPolicy>,
    },
    Child {
        assertion_jti: Option<String>,
        #[serde(with = "codec")]
        offers: Vec<DelegatedItem>,
    },
    Ask,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "NodeSource", rename_all = "snake_case", deny_unknown_fields)]
enum StoredNodeSource {
    Owner,
    Rule(String),
    Parent(#[serde(with = "codec")] NodeRef),
    Successor(u32),
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "UserHint", rename_all = "snake_case", deny_unknown_fields)]
enum StoredUserHint {
    Pairwise(String),
    Email(String),
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "NodeRef")]
struct StoredNodeRef(u32, u32);

#[derive(Serialize, Deserialize)]
#[serde(remote = "SetCount")]
struct StoredSetCount(u32);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Pairwise")]
struct StoredPairwise(#[serde(with = "codec")] OwnerRef);

#[derive(Serialize, Deserialize)]
#[serde(remote = "EarlierSubjects")]
struct StoredEarlierSubjects(#[serde(with = "codec")] Vec<OwnerRef>);

stored_as!(
    Origin => StoredOrigin,
    NodeSource => StoredNodeSource,
    UserHint => StoredUserHint,
    NodeRef => StoredNodeRef,
    SetCount => StoredSetCount,
    Pairwise => StoredPairwise,
    EarlierSubjects => StoredEarlierSubjects,
);

#[derive(Serialize, Deserialize)]
#[serde(remote = "TokenKind", deny_unknown_fields)]
struct StoredForm {
    bearer: bool,
    #[serde(with = "codec")]
    format: Option<(String, TokenFormat)>,
}

stored_as!(TokenKind => StoredForm | default);
