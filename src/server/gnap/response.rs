//! From outcomes to GNAP responses (RFC 9635 §3).

use crate::domain::grant::outcome::NextCall;
use crate::domain::interaction::start::StartedInteraction;
use crate::domain::{GrantError, GrantOutcome, IssuedToken, ReleasedSubject, Settings};
use crate::protocol::{
    AccessToken, Continue, GrantResponse, ID_TOKEN_FORMAT, IdentityAssertion, InteractResponse, Manage, Subject,
    SubjectId, TokenValue, UserCodeUri, token_flags,
};
use crate::server::error::ApiError;
use crate::service::grants::signing::SignedOutcome;

pub fn grant(settings: &Settings, outcome: Result<SignedOutcome, GrantError>) -> Result<GrantResponse, ApiError> {
    let continuation = |next: NextCall| Continue {
        uri: settings.public_url.join(&format!("/gnap/continue/{}", next.grant)),
        access_token: TokenValue { value: next.token },
        wait: settings.poll_wait_seconds(),
    };
    let failure = |GrantError { error, next }| ApiError::continuing(error, next.map(|next| continuation(*next)));
    let SignedOutcome { outcome, receipt, id_token } = outcome.map_err(failure)?;
    let GrantOutcome { next, tokens, interaction, subject, is_in_inbox, .. } = outcome;
    Ok(GrantResponse {
        delegation_ref: (tokens.is_some() || subject.is_some()).then(|| next.grant.to_string()),
        approval_uri: is_in_inbox.then(|| settings.owner_page_uri(&next.grant)),
        continuation: Some(continuation(next)),
        access_token: tokens.map(|tokens| tokens.map(|token| access_token(settings, token))),
        interact: interaction.map(|started| interact(settings, started)),
        subject: subject.map(|released| self::subject(settings, released, id_token)),
        instance_id: None,
        receipt,
    })
}

/// Writes an access token (RFC 9635 §3.2.1).
pub fn access_token(settings: &Settings, token: IssuedToken) -> AccessToken {
    let uri = settings.public_url.join(&format!("/gnap/token/{}/{}", token.grant, token.number));
    AccessToken {
        value: token.value,
        label: token.label,
        manage: Some(Manage { uri, access_token: TokenValue { value: token.management } }),
        key: token.binding.rotated().map(|rotated| rotated.key.clone()),
        access: token.access,
        expires_in: Some(token.expires_in),
        flags: token_flags(token.binding.is_bearer()),
    }
}

/// Writes `interact` (RFC 9635 §3.3).
fn interact(settings: &Settings, started: StartedInteraction) -> InteractResponse {
    let StartedInteraction { modes, link, user_code: code, server_nonce, expires_in } = started;
    InteractResponse {
        redirect: modes.redirect.then(|| link.clone()),
        // An application that has claimed our URLs opens it, and otherwise the browser does.
        app: modes.app.then_some(link),
        user_code: modes.user_code.then(|| code.clone()),
        user_code_uri: modes.user_code_uri.then(|| UserCodeUri { code, uri: settings.user_code_uri() }),
        finish: server_nonce,
        expires_in: Some(expires_in.whole_seconds()),
    }
}

/// Writes `subject` (RFC 9635 §3.4).
fn subject(settings: &Settings, released: ReleasedSubject, id_token: Option<String>) -> Subject {
    let ReleasedSubject { asked, pairwise, email, updated_at, .. } = released;
    let ids = [
        asked.opaque.then(|| SubjectId::Opaque { id: pairwise.clone() }),
        asked.iss_sub.then(|| SubjectId::IssSub { iss: settings.grant_endpoint(), sub: pairwise }),
        email.map(|email| SubjectId::Email { email }),
    ];
    Subject {
        sub_ids: ids.into_iter().flatten().collect(),
        assertions: Vec::from_iter(id_token.map(|value| IdentityAssertion { format: ID_TOKEN_FORMAT.into(), value })),
        updated_at: Some(updated_at.to_string()),
    }
}
