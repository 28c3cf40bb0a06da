//! The examples of RFC 9421 §B.2 and RFC 9635 §7.3.1, from the file that `AGNAP_HTTPSIG_VECTORS` names.

use agnap::proof::{KeyError, PublicKey};
use http::HeaderName;
use serde::Deserialize;
use serde_json::Value;

use super::*;

#[derive(Deserialize)]
struct Vector {
    name: String,
    label: String,
    alg: String,
    jwk: Value,
    /// A response has none.
    method: Option<String>,
    uri: String,
    headers: Vec<(String, String)>,
    base: String,
}

impl Vector {
    fn message(&self, edit: impl Fn(&str) -> String) -> Message {
        let header =
            |(name, value): &(String, String)| (name.parse::<HeaderName>().unwrap(), edit(value).parse().unwrap());
        Message {
            method: self.method.as_deref().unwrap_or("GET").parse().unwrap(),
            headers: self.headers.iter().map(header).collect(),
            ..Message::empty(&self.uri)
        }
    }

    fn check_base(&self) {
        let base = self.message(str::to_owned).request().signature_base(&self.label);
        if self.method.is_some() {
            return assert_eq!(base.unwrap(), self.base, "{}", self.name);
        }
        // Only requests are verified, so a response's status is refused. The rest of its base must still agree.
        assert!(matches!(base, Err(ProofError::InvalidComponent { component, .. }) if component == "\"@status\""));
        let without_status = |text: &str| text.replace("\"@status\": 200\n", "").replace("\"@status\" ", "");
        assert_eq!(
            self.message(without_status).request().signature_base(&self.label).unwrap(),
            without_status(&self.base)
        );
    }

    fn check_signature(&self) {
        let message = self.message(str::to_owned);
        let signature =
            STANDARD.decode(message.headers["signature"].to_str().unwrap().split(':').nth(1).unwrap()).unwrap();
        let mut jwk = self.jwk.clone();
        jwk["alg"] = self.alg.as_str().into();
        jwk["kid"] = self.base.split("keyid=\"").nth(1).unwrap().split('"').next().into();
        if self.alg == "HS256" {
            return assert_eq!(PublicKey::from_jwk(&jwk).unwrap_err(), KeyError::Symmetric);
        }
        let key = PublicKey::from_jwk(&jwk).unwrap();
        assert!(key.verifies(self.base.as_bytes(), &signature), "{}", self.name);
        assert!(!key.verifies(format!("{}\n", self.base).as_bytes(), &signature), "{}", self.name);

        // The file has no bodies, and the digest is the last rule: GNAP's example passes every other.
        let created = OffsetDateTime::from_unix_timestamp(1_618_884_473).unwrap();
        let is_gnap = self.base.contains("tag=\"gnap\"");
        let expected = if is_gnap { ProofError::DigestMismatch { length: 0 } } else { ProofError::WrongTag };
        assert_eq!(message.request().verify(&BoundKey::httpsig(key), created, SKEW).unwrap_err(), expected);
    }
}

#[test]
fn the_rfc_examples_have_our_bases_and_verify() {
    let Some(path) = std::env::var_os("AGNAP_HTTPSIG_VECTORS") else {
        return eprintln!("AGNAP_HTTPSIG_VECTORS is not set, so the RFC examples were not checked");
    };
    let vectors: Vec<Vector> = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    assert_eq!(vectors.len(), 7);
    for vector in vectors {
        vector.check_base();
        vector.check_signature();
    }
}
