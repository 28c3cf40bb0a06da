//! The rules that a signature must pass (RFC 9635 §7.3.1).

use http::HeaderMap;
use http::header::AUTHORIZATION;
use sfv::{Dictionary, ListEntry, Parameters};
use time::{Duration, OffsetDateTime};

use super::base::{Form, Input};
use super::{COUNTERSIGNED, ROTATION_TAG, SIGNATURE, SIGNATURE_INPUT, TAG, field};
use crate::proof::request::Check;
use crate::proof::verified::{Passed, fresh_until};
use crate::proof::{BoundKey, ProofError, ReplayId, SignedRequest, VerifiedKey, excerpt};

/// The most signatures in a request, since each may cost a signature check.
const MAX_SIGNATURES: usize = 8;

pub fn verify(check: Check<'_>, key: &BoundKey) -> Result<VerifiedKey, ProofError> {
    Rules::new(check, key)?.check_all(|_| {})
}

/// Verifies a key rotation (§7.3.1.1), and gives the old key's proof.
pub fn verify_rotation(check: Check<'_>, old: &BoundKey, new: &BoundKey) -> Result<VerifiedKey, ProofError> {
    let mut labels = Vec::new();
    let verified = Rules::new(check, old)?.check_all(|label| labels.push(label.to_owned()))?;
    let rules = Rules { old_labels: Some(&labels), ..Rules::new(check, new)? };
    match rules.check_all(|_| {}) {
        Ok(_) => Ok(verified),
        Err(ProofError::WrongTag) => Err(ProofError::NewKey(ProofError::NotCountersigned.into())),
        Err(error) => Err(ProofError::NewKey(error.into())),
    }
}

/// Ranks failures, so that the one reported is that of the signature most likely meant for us.
fn relevance(error: &ProofError) -> u8 {
    match error {
        ProofError::Unsigned => 0,
        ProofError::WrongTag => 1,
        ProofError::WrongKeyId { .. } => 2,
        _ => 3,
    }
}

fn is_tagged(request: &SignedRequest<'_>, parameters: &Parameters, tag: &str) -> bool {
    text(parameters, "tag") == Some(tag) || request.tag_optional && !parameters.contains_key("tag")
}

impl SignedRequest<'_> {
    /// The `kid`s of the keys that claim to have signed, for choosing which keys to try. They prove nothing.
    pub fn key_ids(&self) -> Vec<String> {
        let mut ids = Vec::new();
        for input in inputs(self.headers).unwrap_or_default().values() {
            if let ListEntry::InnerList(list) = input
                && is_tagged(self, &list.params, TAG)
                && let Some(id) = text(&list.params, "keyid")
                && !ids.iter().any(|known| known == id)
            {
                ids.push(id.to_owned());
            }
        }
        ids
    }

    /// The signature base (RFC 9421 §2.5) of the signature `label`, to compare with the signer's when one fails.
    /// It holds every covered header, tokens included.
    pub fn signature_base(&self, label: &str) -> Result<String, ProofError> {
        let inputs = inputs(self.headers)?;
        let input = inputs.get(label).ok_or_else(|| ProofError::MalformedInput { label: excerpt(label) })?;
        Input::parse(label, input)?.base(self)
    }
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
    key: &'a BoundKey,
    /// The labels of the old key's signatures, if this is the new key of a rotation.
    old_labels: Option<&'a [String]>,
    now: OffsetDateTime,
    max_skew: Duration,
}

impl<'a> Rules<'a> {
    fn new(Check { request, now, max_skew }: Check<'a>, key: &'a BoundKey) -> Result<Self, ProofError> {
        let signatures = field::dictionary(request.headers, SIGNATURE.as_str())?;
        Ok(Self { request, signatures, key, old_labels: None, now, max_skew })
    }

    /// Tries every signature: one that passes is enough, but each that passes must be remembered against replay.
    fn check_all(&self, mut on_pass: impl FnMut(&str)) -> Result<VerifiedKey, ProofError> {
        let mut outcome: Result<VerifiedKey, ProofError> = Err(ProofError::Unsigned);
        for (label, input) in &inputs(self.request.headers)? {
            match (self.check(label.as_str(), input).inspect(|_| on_pass(label.as_str())), &mut outcome) {
                (Ok(passed), Ok(verified)) => verified.add(passed),
                (Ok(passed), Err(_)) => outcome = Ok(VerifiedKey::new(self.key, passed)),
                (Err(error), Err(earlier)) if relevance(&error) > relevance(earlier) => *earlier = error,
                (Err(_), _) => {}
            }
        }
        let verified = outcome?;
        // Last, so that only the key's holder can have a large body hashed.
        self.key.settings.digest().check(self.request)?;
        Ok(verified)
    }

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

        let headers = input.components.iter().filter(|component| !component.is_derived() && component.is_whole());
        Ok(Passed {
            replay_id: ReplayId::new(self.key.thumbprint(), nonce, &base),
            has_nonce: nonce.is_some(),
            expires_at,
            covered_headers: headers.map(|component| component.name.to_owned()).collect(),
        })
    }

    fn check_signer(&self, parameters: &Parameters) -> Result<(), ProofError> {
        if !is_tagged(self.request, parameters, if self.old_labels.is_some() { ROTATION_TAG } else { TAG }) {
            return Err(ProofError::WrongTag);
        }
        let keyid = text(parameters, "keyid");
        if let Some(kid) = self.key.required_kid()
            && keyid != Some(kid)
        {
            return Err(ProofError::WrongKeyId { expected: kid.to_owned(), found: keyid.map(excerpt) });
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
        let too_old_after = fresh_until(created, self.now, self.max_skew)?;
        if !parameters.contains_key("expires") {
            return Ok(too_old_after);
        }
        let expires = seconds("expires")?;
        let expires_at = OffsetDateTime::UNIX_EPOCH.saturating_add(Duration::seconds(expires));
        if expires_at < self.now {
            return Err(ProofError::Expired { expires, now });
        }
        Ok(too_old_after.min(expires_at))
    }

    fn check_coverage(&self, input: &Input<'_>) -> Result<(), ProofError> {
        // Of Content-Digest, the one member that is checked is enough.
        let checked_digest = ("content-digest", Form::Member(self.key.settings.digest().name()));
        let covers = |name| {
            let mut named = input.components.iter().filter(|component| component.name == name);
            named.any(|component| component.is_whole() || (name, component.form) == checked_digest)
        };
        let covers_member = |name, label| {
            input.components.iter().any(|component| (component.name, component.form) == (name, Form::Member(label)))
        };
        if let Some(labels) = self.old_labels
            && !labels.iter().any(|label| COUNTERSIGNED.into_iter().all(|name| covers_member(name, label)))
        {
            return Err(ProofError::NotCountersigned);
        }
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
        let key = self.key.key();
        let (algorithm, expected) = (key.algorithm(), key.signature_len());
        if signature.len() != expected {
            return Err(ProofError::SignatureLength { algorithm, expected, found: signature.len() });
        }
        if !key.verifies(base.as_bytes(), signature) {
            return Err(ProofError::BadSignature {
                algorithm,
                keyid: key.kid().to_owned(),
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
