//! Signing a request.

use http::{HeaderMap, Method};
use sfv::{BareItem, InnerList, Integer, Item, ListEntry, Parameters, StringRef, key_ref, string_ref};
use time::OffsetDateTime;

use super::base::Input;
use super::content_digest::DigestAlgorithm;
use super::{CONTENT_DIGEST, SIGNATURE, SIGNATURE_INPUT, TAG, field};
use crate::proof::{PrivateKey, ProofError, SignedRequest};

const LABEL: &str = "sig1";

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
    let present =
        ["content-digest", "authorization", "idempotency-key"].into_iter().filter(|name| headers.contains_key(*name));
    let covered =
        ["@method", "@target-uri"].into_iter().chain(present).map(|name| Item::new(string_ref(name).to_owned()));
    let input = ListEntry::InnerList(InnerList::with_params(covered.collect(), parameters(key, now, nonce)?));

    let base = Input::parse(LABEL, &input)?.base(&SignedRequest { method, target_uri, headers, body })?;
    let signature = ListEntry::Item(Item::new(key.sign(base.as_bytes())?));
    for (name, member) in [(SIGNATURE_INPUT, input), (SIGNATURE, signature)] {
        let value = field::single_member(name.as_str(), LABEL, &member)?;
        headers.insert(name, value);
    }
    Ok(())
}

fn parameters(key: &PrivateKey, now: OffsetDateTime, nonce: Option<&str>) -> Result<Parameters, ProofError> {
    let invalid = |name, expected| ProofError::InvalidParameter { name, expected };
    let created = Integer::try_from(now.unix_timestamp()).map_err(|_| invalid("created", "at most 15 digits long"))?;
    let mut parameters = Parameters::from([(key_ref("created").to_owned(), BareItem::Integer(created))]);
    for (name, text) in [("keyid", Some(key.public().kid())), ("nonce", nonce), ("tag", Some(TAG))] {
        if let Some(text) = text {
            let text = StringRef::from_str(text).map_err(|_| invalid(name, "printable ASCII"))?;
            parameters.insert(key_ref(name).to_owned(), BareItem::String(text.to_owned()));
        }
    }
    Ok(parameters)
}
