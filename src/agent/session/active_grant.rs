//! An approved grant, and the rotation of its token.

use parking_lot::Mutex;
use serde_json::{Map, Value, json};

use super::sender::CallSender;
use crate::authority::{Call, Right, json};
use crate::client::call::{CallError, GatewayClient, Operations};
use crate::client::layer::RefusalCode;
use crate::client::session::SessionError;
use crate::client::{Agent, ClientError, Grant, Token};
use crate::clock;
use crate::proof::digest;

/// The call that led to a request.
#[derive(Clone)]
pub(super) struct TriggeringCall {
    pub fingerprint: String,
    /// The call as the gateway checked it, with paths resolved. The owner sees this, so this is what is sent.
    pub checked: Call,
}

impl TriggeringCall {
    pub fn new(call: &Call, required: &[Right]) -> Self {
        let constraints = required.first().and_then(|item| item.written_constraints(&call.operation));
        let exact = |(name, constraint): (&String, &Value)| Some((name.clone(), constraint.get("exact")?.clone()));
        let arguments =
            constraints.and_then(|constraints| constraints.iter().map(exact).collect::<Option<Map<_, _>>>());
        let arguments = arguments.unwrap_or_else(|| call.arguments.clone());
        Self { fingerprint: fingerprint(call), checked: Call { operation: call.operation.clone(), arguments } }
    }
}

pub(super) fn fingerprint(call: &Call) -> String {
    digest(json::canonical(&json!([call.operation, call.arguments])).as_bytes())
}

pub(super) struct ActiveGrant {
    grant: Mutex<Grant>,
    /// Held while the token is rotated, which works once for each token.
    rotating: tokio::sync::Mutex<()>,
    /// The one call that it allows, if it came from an ask that gave no more.
    pub only: Option<TriggeringCall>,
}

pub(super) enum GrantError {
    /// The grant is over, and nothing ran.
    Ended,
    Server(ClientError),
    Gateway(CallError),
}

impl ActiveGrant {
    pub fn new(grant: Grant, only: Option<TriggeringCall>) -> Self {
        Self { grant: Mutex::new(grant), rotating: tokio::sync::Mutex::default(), only }
    }

    pub fn grant(&self) -> Grant {
        self.grant.lock().clone()
    }

    /// Takes the state of a modification. Until that is approved, the token that is in use stays.
    pub fn update(&self, mut grant: Grant, is_approved: bool) {
        let mut held = self.grant.lock();
        if !is_approved {
            grant.tokens = std::mem::take(&mut held.tokens);
        }
        *held = grant;
    }

    pub fn reference(&self) -> Option<String> {
        self.grant.lock().delegation_ref.clone()
    }

    /// The items that have not expired.
    pub fn access(&self) -> Vec<Right> {
        let (grant, now) = (self.grant.lock(), clock::now());
        let items = grant.token().into_iter().flat_map(|token| &token.access);
        items.filter(|right| right.validity().not_after.is_none_or(|end| now < end)).cloned().collect()
    }

    pub async fn call(
        &self,
        client: &GatewayClient,
        call: &Call,
        sender: &mut CallSender<'_>,
    ) -> Result<Value, GrantError> {
        let call = self.only.as_ref().map_or(call, |trigger| &trigger.checked);
        let token = self.token(client.agent(), None).await?;
        match sender.send(client, &token, call).await {
            Err(error) if is_about_the_token(&error) => {
                sender.send(client, &self.token(client.agent(), Some(&token)).await?, call).await
            }
            answer => answer,
        }
        .map_err(GrantError::Gateway)
    }

    pub async fn listing(&self, client: &GatewayClient) -> Result<Operations, GrantError> {
        let token = self.token(client.agent(), None).await?;
        match client.operations(&token).await {
            Err(error) if is_about_the_token(&error) => {
                client.operations(&self.token(client.agent(), Some(&token)).await?).await
            }
            answer => answer,
        }
        .map_err(GrantError::Gateway)
    }

    /// A token to use. `refused` may have expired by the server's clock, been replaced since, or died with its grant.
    async fn token(&self, agent: &Agent, refused: Option<&Token>) -> Result<Token, GrantError> {
        let _rotating = self.rotating.lock().await;
        let old = self.grant.lock().token().cloned().ok_or(GrantError::Ended)?;
        let is_old = |token: &Token| token.value.expose() == old.value.expose();
        if !old.needs_rotation() && !refused.is_some_and(is_old) {
            return Ok(old);
        }
        let mut new = old.clone();
        let rotated = agent.rotate(&mut new).await;
        let mut grant = self.grant.lock();
        let held = grant.tokens.first_mut().ok_or(GrantError::Ended)?;
        match rotated {
            // A modification was approved in the meantime.
            _ if !is_old(held) => {}
            Ok(()) => *held = new,
            Err(error) if error.code().is_some() && !error.is_transient() => return Err(GrantError::Ended),
            Err(error) => return Err(GrantError::Server(error)),
        }
        Ok(held.clone())
    }
}

fn is_about_the_token(error: &CallError) -> bool {
    matches!(error, CallError::Refused(refusal) if refusal.code == RefusalCode::InvalidToken)
}

impl From<GrantError> for SessionError {
    fn from(failure: GrantError) -> Self {
        match failure {
            GrantError::Ended => Self::Ended,
            GrantError::Server(error) => error.into(),
            GrantError::Gateway(error) => error.into(),
        }
    }
}
