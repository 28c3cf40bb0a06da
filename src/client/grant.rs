//! What an agent keeps of a grant between calls.

use serde::{Deserialize, Serialize};
use time::Duration;

use super::{ClientError, now};
use crate::authority::Right;
use crate::protocol::{
    AccessToken, BEARER_FLAG, Continue, Finish, GrantResponse, InteractResponse, Manage, Secret, Subject, Timestamp,
};

/// How long before its expiry a token is rotated, so that it survives the call that it is wanted for.
const EXPIRY_MARGIN: Duration = Duration::seconds(10);

/// The agent's side of one grant. [`Agent`](super::Agent)'s methods keep it up to date.
///
/// It serializes, tokens included, so that another process with the same key can carry on.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Grant {
    /// The latest tokens issued. They stay usable while a modification is pending.
    pub tokens: Vec<Token>,
    /// Names the grant in assertions, in asks and to its owner. Set once it is approved.
    pub delegation_ref: Option<String>,
    /// The server's signed record of a child grant.
    pub receipt: Option<String>,
    /// Who approved, if the request had `subject` and the owner came through its link or code.
    pub subject: Option<Subject>,
    pub(super) continuation: Option<Continue>,
    pub(super) next_poll_at: Timestamp,
    pub(super) pending: Option<Pending>,
}

/// A request or modification that is not decided yet.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Pending {
    pub interact: InteractResponse,
    pub approval_uri: Option<String>,
    /// The finish method that we offered.
    pub finish: Option<Finish>,
}

impl Grant {
    /// Whether the latest request or modification still waits for its owner.
    pub fn is_pending(&self) -> bool {
        self.pending.is_some()
    }

    /// The page where the owner decides, while the grant is pending.
    pub fn link(&self) -> Option<&str> {
        let pending = self.pending.as_ref()?;
        pending.interact.redirect.as_deref().or(pending.interact.app.as_deref()).or(pending.approval_uri.as_deref())
    }

    /// Every way that the server offers to reach the owner, user codes included, while the grant is pending.
    pub fn interact(&self) -> Option<&InteractResponse> {
        Some(&self.pending.as_ref()?.interact)
    }

    /// The first token, which may have expired. [`Agent::live_token`](super::Agent::live_token) sees to that.
    pub fn token(&self) -> Option<&Token> {
        self.tokens.first()
    }

    /// Takes the answer to a request or modification that was sent at `sent_at`.
    pub(super) fn begin(&mut self, finish: Option<Finish>, response: GrantResponse, sent_at: Timestamp) {
        self.pending = Some(Pending { finish, ..Pending::default() });
        self.update(response, sent_at);
    }

    pub(super) fn update(&mut self, response: GrantResponse, sent_at: Timestamp) {
        self.continue_with(response.continuation);
        self.delegation_ref = response.delegation_ref.or(self.delegation_ref.take());
        self.receipt = response.receipt.or(self.receipt.take());
        if response.subject.is_some() {
            (self.subject, self.pending) = (response.subject, None);
        }
        if let Some(tokens) = response.access_token {
            self.tokens = tokens.into_vec().into_iter().map(|token| Token::new(token, sent_at)).collect();
            self.pending = None;
        } else if let Some(pending) = &mut self.pending {
            pending.approval_uri = response.approval_uri.or(pending.approval_uri.take());
            if let Some(interact) = response.interact {
                pending.interact = interact;
            }
        }
    }

    pub(super) fn continue_with(&mut self, continuation: Option<Continue>) {
        self.continuation = continuation;
        self.restart_wait();
    }

    /// Starts the wait before the next poll, which counts from the server's answer (RFC 9635 §5.2).
    pub(super) fn restart_wait(&mut self) {
        let wait = self.continuation.as_ref().map_or(0, |continuation| continuation.wait);
        self.next_poll_at = now() + Duration::seconds(wait.into());
    }

    pub(super) fn time_to_next_poll(&self) -> std::time::Duration {
        (self.next_poll_at - now()).try_into().unwrap_or_default()
    }

    pub(super) fn continuation(&self) -> Result<&Continue, ClientError> {
        self.continuation.as_ref().ok_or(ClientError::State("the grant cannot be continued; request a new one"))
    }

    pub(super) fn reference(&self) -> Result<String, ClientError> {
        self.delegation_ref.clone().ok_or(ClientError::State("the grant is not approved yet; wait for its owner"))
    }
}

/// An access token, bound to the agent's key unless it is a bearer token.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Token {
    pub value: Secret,
    pub label: Option<String>,
    /// What was granted, which may be less than was requested.
    pub access: Vec<Right>,
    /// Whether it works for anybody who has it. Such a token is sent with [`Request::bearer`](super::Request::bearer).
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub bearer: bool,
    /// When it expires, by this machine's clock.
    pub expires_at: Option<Timestamp>,
    pub(super) manage: Option<Manage>,
}

impl Token {
    pub(super) fn new(issued: AccessToken, requested_at: Timestamp) -> Self {
        let AccessToken { value, label, manage, access, expires_in, flags, .. } = issued;
        let expires_at = expires_in.map(|seconds| requested_at + Duration::seconds(seconds));
        Self { value, label, access, bearer: flags.iter().any(|flag| flag == BEARER_FLAG), expires_at, manage }
    }

    /// Whether the token holds no more than was `asked` for. An owner may answer an ask with more.
    pub fn is_within(&self, asked: &[Right]) -> bool {
        self.access.iter().all(|given| asked.iter().any(|asked| asked.contains(given).is_ok()))
    }

    /// Whether the token has expired, or will within ten seconds.
    pub fn needs_rotation(&self) -> bool {
        self.expires_at.is_some_and(|expiry| expiry <= now() + EXPIRY_MARGIN)
    }
}
