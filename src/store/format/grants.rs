//! The stored forms of a grant, and of what requests leave beside it.

use serde::de::Error;
use serde::{Deserialize, Serialize};

use super::codec::{self, stored_as, stored_in_full, stored_names, stored_newtypes, stored_objects};
use crate::authority::{Ceilings, Right};
use crate::domain::allowance::node::{NodeRef, SharedBudget};
use crate::domain::directory::sets::{ResourceSet, SetCount};
use crate::domain::grant::model::{Continuation, LastCall, RuleRef};
use crate::domain::grant::state::{
    Approval, AwaitingInteractRef, Consent, Granted, Lifecycle, RecordedEnd, RequestOutcome, State, UndeliveredOutcome,
};
use crate::domain::grant::undecided::Undecided;
use crate::domain::interaction::identity::{EarlierSubjects, Pairwise, Profile};
use crate::domain::interaction::model::Identity;
use crate::domain::interaction::push::Push;
use crate::domain::token::management::LastKey;
use crate::domain::token::model::{Binding, RotatedKey};
use crate::domain::{
    Callback, DelegatedItem, DerivedFrom, Grant, GrantId, Interaction, Node, NodeSource, Origin, OwnerRef,
    PendingRequest, ReleasedSubject, RequestedTokens, StartModes, SubjectFormats, Token, TokenKind, TokenSpec,
    UserHint,
};
use crate::proof::{BoundKey, PublicKey};
use crate::protocol::{
    ClientDisplay, DelegationMode, DelegationPolicy, Finish, GrantState, HashMethod, OneOrMany, PushedFinish,
    Timestamp, TokenFormat,
};

stored_objects!(Grant, |grant| {
    id: GrantId,
    ancestors: Vec<GrantId>,
    origin: Origin,
    derived_from as "source": Option<Box<DerivedFrom>>,
    key: BoundKey,
    display: ClientDisplay,
    runtime_ref: Option<String>,
    attestor: Option<PublicKey>,
    stop_epoch_at_start as "after_stop": Option<u64>,
    owner: Option<OwnerRef>,
    identity: Option<Box<Identity>>,
    created_at: Timestamp,
    revision: u64,
    continuation: Continuation,
    approval: Option<Approval> = grant.state.approval(),
    request as "pending": Option<PendingRequest> = grant.state.request(),
    counted_undecided: bool,
    outcome as "notice": Option<UndeliveredOutcome> = grant.state.outcome(),
    tokens: Vec<Token> = grant.state.granted().map(|granted| &granted.tokens),
    last_number: u32,
    end: Option<RecordedEnd> = grant.state.end(),
    changes_since_sweep as "unreviewed_changes": u32,
    due_at: Timestamp,
} => {
    let state = Lifecycle::from_stored(match (end, approval.map(|approval| Granted { approval, tokens }), request) {
        (Some(end), granted, request) => State::Finalized(end, granted, request),
        (None, Some(granted), Some(request)) => State::Modifying(granted, request),
        (None, Some(granted), None) => State::Approved(granted, outcome),
        (None, None, Some(request)) => State::Pending(request),
        (None, None, None) => return Err(Error::custom("the grant has no request, approval or end")),
    });
    Ok(Grant {
        id, ancestors, origin, derived_from, key, display, runtime_ref, attestor, stop_epoch_at_start, owner, identity,
        created_at, revision, continuation, state, counted_undecided, last_number, changes_since_sweep, due_at,
    })
});

stored_objects!(Token, |token| {
    number: u32,
    digest: String,
    management_digest: String,
    label: Option<String>,
    kind as "form": TokenKind = Some(&TokenKind { bearer: token.binding.is_bearer(), format: token.format.clone() }),
    jwt_digests: Vec<String>,
    nodes: Vec<NodeRef>,
    rotated as "rebound": Option<RotatedKey> = token.binding.rotated(),
    issued_at: Timestamp,
    expires_at: Timestamp,
} => {
    let TokenKind { bearer, format } = kind;
    let binding = match rotated {
        Some(rotated) => Binding::RotatedKey(rotated),
        None if bearer => Binding::Bearer,
        None => Binding::GrantKey,
    };
    Ok(Token { number, digest, management_digest, label, binding, format, jwt_digests, nodes, issued_at, expires_at })
});

stored_objects! {
    ClientDisplay { name: Option<String>, uri: Option<String> }
    DelegationPolicy { mode: DelegationMode, max_depth: u8 }
    RuleRef { name: String, since: u64 }
    DelegatedItem { number: u32, right: Right, parent as "above": NodeRef }
    DerivedFrom { server: String, token_digest: String, until: Timestamp, epoch: u64, key_changes as "moves": usize }
    Approval { nodes: Vec<Node>, specs as "tokens": OneOrMany<TokenSpec<u32>> }
    TokenSpec<u32> { label: Option<String>, items: Vec<u32>, kind as "form": TokenKind }
    TokenSpec<Right> { label: Option<String>, items: Vec<Right>, kind as "form": TokenKind }
    Node {
        number: u32,
        version: u32,
        right: Right,
        source as "above": NodeSource,
        shared_budgets as "shares": Vec<SharedBudget>,
        epoch: u64,
        until: Timestamp,
    }
    SharedBudget { number: u32, ceilings: Ceilings }
    RotatedKey { key: BoundKey, key_changes as "moves": usize }
    Continuation { digest: Option<String>, last_call: Option<LastCall>, poll_after: Timestamp }
    LastCall { token_digest: String, content_digest: String, salt: String }
    PendingRequest {
        tokens as "wanted": RequestedTokens,
        new_items: Vec<usize>,
        expires_at: Timestamp,
        interaction: Option<Interaction>,
        decided as "unredeemed": Option<AwaitingInteractRef>,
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
        tokens as "wanted": RequestedTokens,
        new_items: Vec<Right>,
        delegation: Option<DelegationPolicy>,
        epoch: u64,
        until: Option<Timestamp>,
    }
    UndeliveredOutcome { outcome as "news": RequestOutcome, sent as "told": bool }
    RecordedEnd { state: GrantState, at: Timestamp }
    Identity {
        user: Vec<UserHint>,
        asked: Option<SubjectFormats>,
        shown: bool,
        wrong_user: bool,
        released as "release": Option<ReleasedSubject>,
    }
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

stored_in_full! { TokenKind { bearer: bool, format: Option<(String, TokenFormat)> } | default }
stored_newtypes! { SetCount(u32), Pairwise(OwnerRef), EarlierSubjects(Vec<OwnerRef>) }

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
        #[serde(with = "codec", rename = "offers")]
        items: Vec<DelegatedItem>,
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

stored_as!(Origin => StoredOrigin, NodeSource => StoredNodeSource, UserHint => StoredUserHint, NodeRef => StoredNodeRef);
