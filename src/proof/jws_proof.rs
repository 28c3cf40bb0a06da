//! The proof methods `jwsd` and `jws` (RFC 9635 §7.3.3, §7.3.4).

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue};
use serde::Deserialize;
use serde_json::{Value, json};

use super::jws::{self, Unverified};
use super::request::Check;
use super::verified::{Passed, fresh_until};
use super::{
    BoundKey, Outgoing, PrivateKey, ProofError, ProofMethod, ReplayId, SignedRequest, VerifiedKey, digest, excerpt,
    sha256,
};

const DETACHED_JWS: HeaderName = HeaderName::from_static("detached-jws");
const MEDIA_TYPE: &str = "application/jose";
/// The longest `Detached-JWS` header. It holds a rotation between two of the largest RSA keys.
const MAX_DETACHED_BYTES: usize = 16 << 10;

/// The values of `typ` for one method.
struct Types {
    plain: &'static str,
    rotation: &'static str,
}

const DETACHED: Types = Types { plain: "gnap-binding-jwsd", rotation: "gnap-binding-rotation-jwsd" };
const ATTACHED: Types = Types { plain: "gnap-binding-jws", rotation: "gnap-binding-rotation-jws" };

fn types(method: ProofMethod) -> Types {
    if method == ProofMethod::Jws { ATTACHED } else { DETACHED }
}

/// Whether a request says that its body is a JWS.
pub fn is_attached_jws(headers: &HeaderMap) -> bool {
    let media_type = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
    media_type.is_some_and(|name| name.trim().eq_ignore_ascii_case(MEDIA_TYPE))
}

/// The content inside an attached JWS, or inside the two of a key rotation. Nobody vouches for it yet.
pub fn attached_content(body: &[u8]) -> Result<Vec<u8>, ProofError> {
    let outer = parse(body)?;
    match parse(outer.payload()) {
        Ok(inner) if inner.has_type(ATTACHED.rotation) => Ok(inner.into_payload()),
        _ => Ok(outer.into_payload()),
    }
}

fn parse(compact: &[u8]) -> Result<Unverified<'_>, ProofError> {
    Ok(Unverified::parse(str::from_utf8(compact.trim_ascii()).map_err(|_| jws::JwsError::Malformed)?)?)
}

/// The members that tie a JWS to its request. They are checked one by one, so that an error can name the one at fault.
#[derive(Deserialize)]
struct Binding {
    htm: Option<Value>,
    uri: Option<Value>,
    created: Option<Value>,
    ath: Option<Value>,
    /// A nonce, which RFC 9635 lacks. Without it, two like requests in one second are one.
    nonce: Option<Value>,
}

pub fn verify(check: Check<'_>, key: &BoundKey) -> Result<VerifiedKey, ProofError> {
    let method = key.proof_method();
    let signed = outermost(check.request, method)?;
    // §7.3.4 sends a call without content "as described in §7.3.3", which can be read as either type.
    let as_detached = check.request.attached.is_none() && signed.has_type(DETACHED.plain);
    let verified =
        check_signature(check, &signed, key, if as_detached { DETACHED.plain } else { types(method).plain })?;
    check_content(check.request, &signed).map(|()| verified)
}

/// Verifies a key rotation (§7.3.3.1, §7.3.4.1), and gives the old key's proof.
pub fn verify_rotation(check: Check<'_>, old: &BoundKey, new: &BoundKey) -> Result<VerifiedKey, ProofError> {
    let Types { plain, rotation } = types(old.proof_method());
    let outer = outermost(check.request, old.proof_method())?;
    let inner = parse(outer.payload()).map_err(|_| ProofError::NotNested { inner_type: rotation })?;
    let verified = check_signature(check, &inner, old, rotation)?;
    check_content(check.request, &inner)?;
    // The RFC leaves the outer type open.
    let outer_type = if outer.has_type(rotation) { rotation } else { plain };
    check_signature(check, &outer, new, outer_type).map_err(|error| ProofError::NewKey(error.into()))?;
    Ok(verified)
}

fn outermost<'a>(request: &SignedRequest<'a>, method: ProofMethod) -> Result<Unverified<'a>, ProofError> {
    match request.attached {
        Some(body) if is_attached_jws(request.headers) => return parse(body),
        None if method == ProofMethod::Jwsd || request.body.is_empty() => {}
        _ => return Err(ProofError::NotAttached),
    }
    let mut lines = request.headers.get_all(DETACHED_JWS).into_iter();
    let (Some(line), None) = (lines.next(), lines.next()) else { return Err(ProofError::NoDetachedJws) };
    if line.len() > MAX_DETACHED_BYTES {
        return Err(ProofError::TooLong { what: "the Detached-JWS header".into(), limit: MAX_DETACHED_BYTES });
    }
    parse(line.as_bytes())
}

fn check_signature(
    check: Check<'_>,
    signed: &Unverified<'_>,
    key: &BoundKey,
    typ: &str,
) -> Result<VerifiedKey, ProofError> {
    let Check { request, now, max_skew } = check;
    let Binding { htm, uri, created, ath, nonce } = signed.header()?;
    if let Some(kid) = key.required_kid() {
        expect("kid", signed.kid(), kid)?;
        expect("alg", Some(signed.alg()), key.key().alg())?;
    }
    expect("htm", htm.as_ref().and_then(Value::as_str), request.method.as_str())?;
    expect("uri", uri.as_ref().and_then(Value::as_str), request.target_uri)?;
    // An `ath` without a token is refused too, or a request could be stripped of its token.
    if ath != token_hash(request)?.map(Value::String) {
        return Err(ProofError::WrongTokenHash);
    }
    let invalid = |name, expected| ProofError::InvalidParameter { name, expected };
    let created = created.as_ref().and_then(Value::as_i64);
    let created = created.ok_or(invalid("created", "an integer: the seconds since 1970"))?;
    let expires_at = fresh_until(created, now, max_skew)?;
    let nonce = nonce.as_ref().map(|nonce| nonce.as_str().ok_or(invalid("nonce", "a string"))).transpose()?;
    signed.verify(&key.key_for(signed.alg().parse().ok()), typ)?;

    let replay_id = ReplayId::new(key.thumbprint(), nonce, signed.signing_input());
    let passed = Passed { replay_id, has_nonce: nonce.is_some(), expires_at, covered_headers: Vec::new() };
    Ok(VerifiedKey::new(key, passed))
}

fn check_content(request: &SignedRequest<'_>, signed: &Unverified<'_>) -> Result<(), ProofError> {
    let (payload, body) = (signed.payload(), request.body);
    let is_whole = request.attached.is_some() || body.is_empty();
    match is_whole {
        true if payload == body => Ok(()),
        false if payload == sha256(body) => Ok(()),
        _ => Err(ProofError::PayloadMismatch { length: body.len() }),
    }
}

fn expect(member: &'static str, found: Option<&str>, expected: &str) -> Result<(), ProofError> {
    if found == Some(expected) {
        return Ok(());
    }
    Err(ProofError::WrongJwsMember { member, expected: excerpt(expected) })
}

fn token_hash(request: &SignedRequest<'_>) -> Result<Option<String>, ProofError> {
    Ok(request.gnap_token()?.map(|token| digest(token.as_bytes())))
}

/// Signs with `key` and, in a rotation, signs the result with `successor`.
pub fn sign(
    request: Outgoing<'_>,
    method: ProofMethod,
    key: &PrivateKey,
    successor: Option<&PrivateKey>,
) -> Result<(), ProofError> {
    let Outgoing { method: verb, target_uri, headers, body, now, nonce } = request;
    let mut header = json!({"htm": verb.as_str(), "uri": target_uri, "created": now.unix_timestamp()});
    let ath = token_hash(&SignedRequest::new(verb, target_uri, headers, body))?;
    for (member, text) in [("ath", ath.as_deref()), ("nonce", nonce)] {
        if let (Some(header), Some(text)) = (header.as_object_mut(), text) {
            header.insert(member.into(), text.into());
        }
    }
    let Types { plain, rotation } = types(method);
    let attach = method == ProofMethod::Jws && !body.is_empty();
    let hash = (!attach && !body.is_empty()).then(|| sha256(body));
    let payload = hash.as_ref().map_or(body.as_slice(), |hash| hash);
    let compact = match successor {
        None => jws::sign_bytes(key, plain, header, payload)?,
        Some(successor) => {
            let inner = jws::sign_bytes(key, rotation, header.clone(), payload)?;
            jws::sign_bytes(successor, plain, header, inner.as_bytes())?
        }
    };
    if attach {
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(MEDIA_TYPE));
        *body = compact.into_bytes();
    } else {
        headers.insert(DETACHED_JWS, compact.try_into().map_err(|_| jws::JwsError::Malformed)?);
    }
    Ok(())
}
