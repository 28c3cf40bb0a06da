//! From a client's GNAP messages (RFC 9635 §2, §5) to commands.

use std::time::Duration;

use crate::domain::{
    Cause, Error, InteractionOptions, RequestedTokens, StartModes, SubjectFormats, TokenKind, TokenSpec, UserHint,
};
use crate::protocol::{
    BEARER_FLAG, GrantRequest, ID_TOKEN_FORMAT, InteractRequest, Message, OneOrMany, RefOr, SubjectId, SubjectRequest,
    TokenRequest,
};
use crate::service::{
    Access, Basis, ClientClaim, ClientRef, ContinueCommand, ExpectedUser, GrantCommand, IdentityCommand,
};

const MAX_ASSERTIONS: usize = 4;

/// Takes out of a request who it says it is from, and what it rests on.
pub fn claim(request: &mut GrantRequest) -> Result<ClientClaim, Error> {
    let client = match request.client.take() {
        Some(RefOr::Value(client)) => ClientRef::Key(client.key, client.display.unwrap_or_default()),
        Some(RefOr::Reference(id)) => ClientRef::Instance(id),
        None => return Err(Error::invalid("`client` is missing: send `client.key` with `proof` and `jwk`")),
    };
    let basis = match (request.delegation.take(), request.ask.take(), request.existing_access_token.take()) {
        (None, None, None) => Basis::Root,
        (Some(delegation), None, None) => Basis::Assertion(delegation.assertion),
        (None, Some(ask), None) => Basis::Ask(ask.grant_ref),
        (None, None, Some(existing)) => Basis::Token(existing),
        _ => return Err(Error::invalid("a request has only one of `delegation`, `ask` and `existing_access_token`")),
    };
    Ok(ClientClaim { client, basis, attestation: request.runtime_evidence.take().map(|evidence| evidence.attestation) })
}

/// What a first request asks for.
pub fn command(request: GrantRequest, is_root: bool, endpoint: &str) -> Result<GrantCommand, Error> {
    let identity = identity(&request, endpoint)?;
    let access = match (request.access_token, request.standing_access) {
        (None, true) if is_root => Access::Standing,
        (_, true) => {
            return Err(Error::invalid("`standing_access` goes without `access_token`, `delegation` and `ask`"));
        }
        (Some(requested), false) => Access::Tokens(tokens(requested)?),
        (None, false) => Access::Nothing,
    };
    Ok(GrantCommand { access, interaction: request.interact.map(interaction).transpose()?.flatten(), identity })
}

/// Reads the content of a PATCH to the continuation URI (RFC 9635 §5.3).
pub fn modification(message: Message, endpoint: &str) -> Result<ContinueCommand, Error> {
    refuse_members(&message, &["interact_ref"], "a modification")?;
    let request: GrantRequest = message.read()?;
    Ok(ContinueCommand::Modify {
        identity: identity(&request, endpoint)?.into(),
        tokens: request.access_token.map(tokens).transpose()?,
        interaction: request.interact.map(interaction).transpose()?,
    })
}

/// Reads the content of a POST to the continuation URI (RFC 9635 §5.1, §5.2).
pub fn poll_or_redemption(body: &[u8], hold: Option<Duration>) -> Result<ContinueCommand, Error> {
    if body.is_empty() {
        return Ok(ContinueCommand::Poll { hold });
    }
    let message = Message::parse(body)?;
    let call = "a POST to the continuation URI; to modify a grant, use PATCH";
    refuse_members(&message, &["access_token", "interact", "subject", "user"], call)?;
    message.check_small("a POST to the continuation URI")?;
    let interact_ref = message.read::<GrantRequest>()?.interact_ref;
    Ok(interact_ref.map_or(ContinueCommand::Poll { hold }, |interact_ref| ContinueCommand::Redeem { interact_ref }))
}

/// Refuses these members, and those that belong only in a grant's first request.
fn refuse_members(message: &Message, members: &[&str], call: &str) -> Result<(), Error> {
    let mut misplaced = ["client", "delegation", "ask", "existing_access_token"].iter().chain(members);
    match misplaced.find(|member| message.has(member)) {
        Some(member) => Err(Error::invalid(format!("`{member}` does not belong in {call} (RFC 9635 §5)"))),
        None => Ok(()),
    }
}

/// Reads `access_token`, in which the one flag that a client may ask for is `bearer` (RFC 9635 §2.1.1).
fn tokens(requested: OneOrMany<TokenRequest>) -> Result<RequestedTokens, Error> {
    for TokenRequest { flags, .. } in requested.as_slice() {
        let description = match flags.iter().find(|flag| *flag != BEARER_FLAG) {
            Some(flag) => format!("the flag `{flag}` is not offered: a client may ask only for `bearer`"),
            None if flags.len() > 1 => "the flag `bearer` is repeated".to_owned(),
            None => continue,
        };
        return Err(Error::new(Cause::Flag, description));
    }
    Ok(requested.map(|TokenRequest { access, label, flags }| TokenSpec {
        label,
        items: access,
        kind: TokenKind { bearer: !flags.is_empty(), format: None },
    }))
}

/// Reads the start modes and finish methods that the server has, and passes over the others (RFC 9635 §2.5).
fn interaction(request: InteractRequest) -> Result<Option<InteractionOptions>, Error> {
    let [redirect, app, user_code, user_code_uri] =
        ["redirect", "app", "user_code", "user_code_uri"].map(|mode| request.offers(mode));
    let finish = request.finish.filter(|finish| finish.method == "redirect" || finish.is_push());
    InteractionOptions::new(StartModes { redirect, app, user_code, user_code_uri }, finish, None)
}

/// Reads `user` and `subject` (RFC 9635 §2.2, §2.4).
fn identity(request: &GrantRequest, endpoint: &str) -> Result<IdentityCommand, Error> {
    let user = match &request.user {
        None => None,
        Some(RefOr::Reference(reference)) => Some(ExpectedUser::Reference(reference.clone())),
        Some(RefOr::Value(user)) if user.assertions.len() > MAX_ASSERTIONS => {
            return Err(Error::invalid(format!("`user.assertions` may hold {MAX_ASSERTIONS} at most")));
        }
        Some(RefOr::Value(user)) => {
            let id_tokens = user.assertions.iter().filter(|it| it.format == ID_TOKEN_FORMAT).map(|it| it.value.clone());
            Some(ExpectedUser::Described { hints: hints(&user.sub_ids, endpoint), id_tokens: id_tokens.collect() })
        }
    };
    Ok(IdentityCommand { user, subject: request.subject.as_ref().map(|subject| subject_formats(subject, endpoint)) })
}

/// The formats that a client asks for. `None` if the server has none of them.
fn subject_formats(request: &SubjectRequest, endpoint: &str) -> Option<SubjectFormats> {
    let [opaque, iss_sub, email] =
        ["opaque", "iss_sub", "email"].map(|format| request.sub_id_formats.iter().any(|named| named == format));
    let id_token = request.assertion_formats.iter().any(|named| named == ID_TOKEN_FORMAT);
    let asked = SubjectFormats { opaque, iss_sub, email, id_token, about: hints(&request.sub_ids, endpoint) };
    (asked.has_pairwise() || asked.email).then_some(asked)
}

/// The identifiers that can name an owner here, which those of other formats and other issuers cannot.
fn hints(ids: &[SubjectId], endpoint: &str) -> Vec<UserHint> {
    let hint = |id: &SubjectId| match id {
        SubjectId::Opaque { id } => Some(UserHint::Pairwise(id.clone())),
        SubjectId::IssSub { iss, sub } if iss == endpoint => Some(UserHint::Pairwise(sub.clone())),
        SubjectId::Email { email } => Some(UserHint::Email(email.clone())),
        _ => None,
    };
    ids.iter().filter_map(hint).collect()
}
