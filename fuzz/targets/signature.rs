//! Header lines, then a blank line and a body. No proof may verify, since the fuzzer has no private key.

#![no_main]

use std::sync::LazyLock;

use agnap::proof::{BoundKey, SignedRequest};
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use serde_json::json;
use time::{Duration, OffsetDateTime};

static KEYS: LazyLock<[BoundKey; 3]> = LazyLock::new(|| {
    let jwk = json!({"kty": "OKP", "crv": "Ed25519", "alg": "EdDSA", "kid": "k", "x": "JrQLj5P_89iXES9-vFgrIy29clF9CC_oPPsw3c5D0bs"});
    ["httpsig", "jwsd", "jws"].map(|proof| BoundKey::from_json(&json!({"proof": proof, "jwk": jwk})).expect("a key"))
});

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (head, body) = text.split_once("\n\n").unwrap_or((text, ""));
    let field = |(name, value): (&str, &str)| Some((HeaderName::try_from(name).ok()?, HeaderValue::try_from(value).ok()?));
    let headers: HeaderMap = head.lines().filter_map(|line| line.split_once(": ")).filter_map(field).collect();
    let request = SignedRequest::new(&Method::POST, "https://as.example/gnap?a=1&b=%20", &headers, body.as_bytes());
    let _ = (request.key_ids(), request.gnap_token(), request.signature_base("sig1"));
    for key in KEYS.iter() {
        let refusal = request.verify(key, OffsetDateTime::UNIX_EPOCH, Duration::minutes(2)).err();
        assert!(refusal.is_some_and(|refusal| !refusal.to_string().is_empty()));
    }
});
