//! The rules that a signature must pass (RFC 9635 §7.3.1).

use http::HeaderMap;
use http::header::AUTHORIZATION;
use sfv::{Dictionary, ListEntry, Parameters};
use time::{Duration, OffsetDateTime};

use super::base::{Form, Input};
use super::content_digest::DigestAlgorithm;
use super::{SIGNATURE, SIGNATURE_INPUT, Settings, TAG, field};
use crate::proof::request::Passed;
use crate::proof::{BoundKey, ProofError, PublicKey, ReplayId, SignedRequest, VerifiedKey, excerpt};

/// Each may cost a signature check.
const MAX_SIGNATURES: usize = 8;

/// Tries every signature: one that passes is enough, but each that passes must be remembered against replay.
pub fn verify(
    request: &SignedRequest<'_>,
    key: &BoundKey,
    settings: Settings,
    now: OffsetDateTime,
    max_skew: Duration,
) -> Result<VerifiedKey, ProofError> {
    let inputs = inputs(request.headers)?;
    let signatures = field::dictionary(request.headers, SIGNATURE.as_str())?;
    let rules = Rules { request, signatures, key: key.key(), digest: settings.digest(), now, max_skew };
    let mut outcome: Result<VerifiedKey, ProofError> = Err(ProofError::Unsigned);
    for (label, input) in &inputs {
        match (rules.check(label.as_str(), input), &mut outcome) {
            (Ok(passed), Ok(verified)) => verified.add(passed),
            (Ok(passed), Err(_)) => outcome = Ok(VerifiedKey::new(key, passed)),
            (Err(error), Err(earlier)) if relevance(&error) > relevance(earlier) => *earlier = error,
            (Err(_), _) => {}
        }
    }
    let verified = outcome?;
    // Last, so that only the key's holder can have a large body hashed.
    rules.digest.check(request)?;
    Ok(verified)
}

/// Of several failures, the one to report is that of the signature most likely meant for us.
fn relevance(error: &ProofError) -> u8 {
    match error {
        ProofError::Unsigned => 0,
        ProofError::WrongTag => 1,
        ProofError::WrongKeyId { .. } => 2,
        _ => 3,
    }
}

pub fn key_ids(headers: &HeaderMap) -> Vec<String> {
    let mut ids = Vec::new();
    for input in inputs(headers).unwrap_or_default().values() {
        if let ListEntry::InnerList(list) = input
            && text(&list.params, "tag") == Some(TAG)
            && let Some(id) = text(&list.params, "keyid")
            && !ids.iter().any(|known| known == id)
        {
            ids.push(id.to_owned());
        }
    }
    ids
}

pub fn signature_base(request: &SignedRequest<'_>, label: &str) -> Result<String, ProofError> {
    let inputs = inputs(request.headers)?;
    let input = inputs.get(label).ok_or_else(|| ProofError::MalformedInput { label: excerpt(label) })?;
    Input::parse(label, input)?.base(request)
}

fn inputs(headers: &HeaderMap) -> Result<Dictionary, ProofError> {
    let inputs = field::dictionary(headers, SIGNATURE_INPUT.as_str())?;
    if inputs.len() > MAX_SIGNATURES {
        return Err(ProofError::TooMany { what: "signatures", limit: MAX_SIGNATURES });
    }
    Ok(inputs)
}

struct Rules<'a> {
    request: &'a SignedRequest<'a>,
    signatures: Dictionary,
    key: &'a PublicKey,
    digest: DigestAlgorithm,
    now: OffsetDateTime,
    max_skew: Duration,
}

impl Rules<'_> {
    fn check(&self, label: &str, member: &ListEntry) -> Result<Passed, ProofError> {
        // Before the components, so that a fault in somebody else's signature is not the one reported.
        if let ListEntry::InnerList(list) = member {
            self.check_signer(&list.params)?;
        }
        let input = Input::parse(label, member)?;
        let expires_at = self.check_time(input.parameters)?;
        let nonce = text(input.parameters, "nonce");
        if nonce.is_none() && input.parameters.contains_key("nonce") {
            return Err(ProofError::InvalidParameter { name: "nonce", expected: "a quoted string" });
        }
        self.check_coverage(&input)?;
        let base = input.base(self.request)?;
        self.check_signature(label, &base)?;

        let thumbprint = self.key.thumbprint();
        let headers = input.components.iter().filter(|component| !component.is_derived() && component.is_whole());
        Ok(Passed {
            replay_id: match nonce {
                Some(nonce) => ReplayId::of_nonce(thumbprint, nonce),
                None => ReplayId::of_content(thumbprint, &base),
            },
            has_nonce: nonce.is_some(),
            expires_at,
            covered_headers: headers.map(|component| component.name.to_owned()).collect(),
        })
    }

    fn check_signer(&self, parameters: &Parameters) -> Result<(), ProofError> {
        if text(parameters, "tag") != Some(TAG) {
            return Err(ProofError::WrongTag);
        }
        let keyid = text(parameters, "keyid");
        if keyid != Some(self.key.kid()) {
            return Err(ProofError::WrongKeyId { expected: self.key.kid().to_owned(), found: keyid.map(excerpt) });
        }
        if parameters.contains_key("alg") {
            return Err(ProofError::AlgParameter);
        }
        Ok(())
    }

    /// Gives the last moment at which the signature passes.
    fn check_time(&self, parameters: &Parameters) -> Result<OffsetDateTime, ProofError> {
        let not_a_time = |name| ProofError::InvalidParameter { name, expected: "an integer: the seconds since 1970" };
        let seconds =
            |name| parameters.get(name).and_then(|value| value.as_integer()).map(i64::from).ok_or(not_a_time(name));
        let now = self.now.unix_timestamp();

        let created = seconds("created")?;
        let Some(created_at) =
            OffsetDateTime::from_unix_timestamp(created).ok().filter(|at| (*at - self.now).abs() <= self.max_skew)
        else {
            // Rounded away from zero, so that the difference shown is never one that is allowed.
            let ahead = created - now - i64::from(created <= now && self.now.nanosecond() > 0);
            return Err(ProofError::ClockSkew { ahead, now, max_skew: self.max_skew.whole_seconds() });
        };
        let too_old_after = created_at.saturating_add(self.max_skew);
        if !parameters.contains_key("expires") {
            return Ok(too_old_after);
        }
        let expires = seconds("expires")?;
        let expires_at = created_at.saturating_add(Duration::seconds(expires - created));
        if expires_at < self.now {
            return Err(ProofError::Expired { expires, now });
        }
        Ok(too_old_after.min(expires_at))
    }

    fn check_coverage(&self, input: &Input<'_>) -> Result<(), ProofError> {
        // Of Content-Digest, the one member that is checked is enough.
        let checked_digest = ("content-digest", Form::Member(self.digest.name()));
        let covers = |name| {
            let mut named = input.components.iter().filter(|component| component.name == name);
            named.any(|component| component.is_whole() || (name, component.form) == checked_digest)
        };
        let required = [
            ("@method", true),
            ("@target-uri", true),
            ("content-digest", !self.request.body.is_empty()),
            ("authorization", self.request.headers.contains_key(AUTHORIZATION)),
        ];
        match required.into_iter().find(|&(name, applies)| applies && !covers(name)) {
            Some((name, _)) => Err(ProofError::NotCovered(name)),
            None => Ok(()),
        }
    }

    fn check_signature(&self, label: &str, base: &str) -> Result<(), ProofError> {
        let signature = field::bytes(&self.signatures, label)
            .ok_or_else(|| ProofError::MissingSignature { label: excerpt(label) })?;
        let (algorithm, expected) = (self.key.algorithm(), self.key.signature_len());
        if signature.len() != expected {
            return Err(ProofError::SignatureLength { algorithm, expected, found: signature.len() });
        }
        if !self.key.verifies(base.as_bytes(), signature) {
            return Err(ProofError::BadSignature {
                algorithm,
                keyid: self.key.kid().to_owned(),
                method: excerpt(self.request.method.as_str()),
                target_uri: excerpt(self.request.target_uri),
            });
        }
        Ok(())
    }
}

fn text<'a>(parameters: &'a Parameters, name: &str) -> Option<&'a str> {
    Some(parameters.get(name)?.as_string()?.as_str())
}
