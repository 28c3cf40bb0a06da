//! Signing a request.

use http::{HeaderMap, Method};
use sfv::{BareItem, InnerList, Integer, Item, ListEntry, Parameters, StringRef, key_ref, string_ref};
use time::OffsetDateTime;

use super::base::Input;
use super::content_digest::DigestAlgorithm;
use super::{CONTENT_DIGEST, COUNTERSIGNED, ROTATION_TAG, SIGNATURE, SIGNATURE_INPUT, TAG, field};
use crate::proof::{Outgoing, PrivateKey, ProofError, SignedRequest};

const LABEL: &str = "sig1";
const NEW_KEY_LABEL: &str = "new-key";

/// Signs a request as RFC 9635 §7.3.1 asks, by setting `Signature-Input`, `Signature` and, with a body, `Content-Digest`.
///
/// The signature covers the method, the target URI, the body and, when present, `Authorization` and `Idempotency-Key`,
/// so set those first. `nonce` should be random; without one, a server takes two like requests in one second as a replay.
pub fn sign_request(
    key: &PrivateKey,
    method: &Method,
    target_uri: &str,
    headers: &mut HeaderMap,
    body: &[u8],
    now: OffsetDateTime,
    nonce: Option<&str>,
) -> Result<(), ProofError> {
    if body.is_empty() {
        headers.remove(CONTENT_DIGEST);
    } else {
        headers.insert(CONTENT_DIGEST, DigestAlgorithm::Sha256.header(body)?);
    }
    headers.remove(SIGNATURE);
    headers.remove(SIGNATURE_INPUT);
    let signature = Signature { key, label: LABEL, parameters: parameters(key, now, nonce, TAG)?, countersigns: None };
    signature.append(method, target_uri, headers)
}

/// Signs with `old`, and then signs that signature with `new` (RFC 9635 §7.3.1.1).
pub fn sign_rotation(request: Outgoing<'_>, old: &PrivateKey, new: &PrivateKey) -> Result<(), ProofError> {
    let Outgoing { method, target_uri, headers, body, now, nonce } = request;
    sign_request(old, method, target_uri, headers, body, now, nonce)?;
    let parameters = parameters(new, now, nonce, ROTATION_TAG)?;
    Signature { key: new, label: NEW_KEY_LABEL, parameters, countersigns: Some(LABEL) }
        .append(method, target_uri, headers)
}

struct Signature<'a> {
    key: &'a PrivateKey,
    label: &'static str,
    parameters: Parameters,
    /// The label of an earlier signature that this one covers.
    countersigns: Option<&'static str>,
}

impl Signature<'_> {
    fn append(self, method: &Method, target_uri: &str, headers: &mut HeaderMap) -> Result<(), ProofError> {
        let Self { key, label, parameters, countersigns } = self;
        let present = ["content-digest", "authorization", "idempotency-key"];
        let present = present.into_iter().filter(|name| headers.contains_key(*name));
        let names = ["@method", "@target-uri"].into_iter().chain(present);
        let mut covered: Vec<_> = names.map(|name| Item::new(string_ref(name).to_owned())).collect();
        if let Some(earlier) = countersigns {
            let member = Parameters::from([(key_ref("key").to_owned(), string_ref(earlier).to_owned().into())]);
            covered.extend(COUNTERSIGNED.map(|name| Item::with_params(string_ref(name).to_owned(), member.clone())));
        }
        let input = ListEntry::InnerList(InnerList::with_params(covered, parameters));

        let base = Input::parse(label, &input)?.base(&SignedRequest::new(method, target_uri, headers, &[]))?;
        let signature = ListEntry::Item(Item::new(key.sign(base.as_bytes())?));
        for (name, member) in [(SIGNATURE_INPUT, input), (SIGNATURE, signature)] {
            let value = field::single_member(name.as_str(), label, &member)?;
            headers.append(name, value);
        }
        Ok(())
    }
}

fn parameters(key: &PrivateKey, now: OffsetDateTime, nonce: Option<&str>, tag: &str) -> Result<Parameters, ProofError> {
    let invalid = |name, expected| ProofError::InvalidParameter { name, expected };
    let created = Integer::try_from(now.unix_timestamp()).map_err(|_| invalid("created", "at most 15 digits long"))?;
    let mut parameters = Parameters::from([(key_ref("created").to_owned(), BareItem::Integer(created))]);
    for (name, text) in [("keyid", Some(key.public().kid())), ("nonce", nonce), ("tag", Some(tag))] {
        if let Some(text) = text {
            let text = StringRef::from_str(text).map_err(|_| invalid(name, "printable ASCII"))?;
            parameters.insert(key_ref(name).to_owned(), BareItem::String(text.to_owned()));
        }
    }
    Ok(parameters)
}
