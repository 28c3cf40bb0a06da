use agnap::proof::base64url;
use agnap::proof::jws::{JwsError, Unverified, sign};
use serde_json::json;

use super::*;

fn check(compact: &str) -> Result<Vec<u8>, JwsError> {
    Unverified::parse(compact)?.verify(ed25519().public(), "test+jwt").map(<[u8]>::to_vec)
}

fn with_header(header: &str) -> String {
    let signed = format!("{}.e30", base64url(header.as_bytes()));
    format!("{signed}.{}", base64url(&ed25519().sign(signed.as_bytes()).unwrap()))
}

#[test]
fn every_algorithm_round_trips() {
    for key in Algorithm::ALL.map(key) {
        let compact = sign(key, "test+jwt", &json!({"a": 1})).unwrap();
        let parsed = Unverified::parse(&compact).unwrap();
        assert_eq!(parsed.kid(), Some(key.public().kid()));
        assert_eq!(parsed.verify(key.public(), "test+jwt").unwrap(), br#"{"a":1}"#);
    }
}

#[test]
fn the_header_must_fit_the_key_and_the_purpose() {
    assert_eq!(check(&with_header(r#"{"alg":"Ed25519","typ":"application/Test+JWT"}"#)).unwrap(), b"{}");
    let wrong_type = JwsError::WrongType { expected: "test+jwt".into() };
    let cases = [
        (
            r#"{"alg":"none","typ":"test+jwt"}"#,
            JwsError::WrongAlgorithm { expected: Algorithm::Ed25519, found: "none".into() },
        ),
        (r#"{"alg":"EdDSA","typ":"JWT"}"#, wrong_type.clone()),
        (r#"{"alg":"EdDSA"}"#, wrong_type),
        (r#"{"alg":"EdDSA","typ":"test+jwt","crit":["b64"]}"#, JwsError::Critical),
        (r#"{"alg":"EdDSA","typ":"test+jwt","crit":null}"#, JwsError::Critical),
        (r#"{"alg":"none","alg":"EdDSA","typ":"test+jwt"}"#, JwsError::MalformedHeader),
        (r#"["EdDSA",null,"test+jwt"]"#, JwsError::MalformedHeader),
    ];
    for (header, cause) in cases {
        assert_eq!(check(&with_header(header)), Err(cause), "{header}");
    }
}

#[test]
fn nothing_but_the_signed_text_verifies() {
    let compact = sign(ed25519(), "test+jwt", &json!({"a": 1})).unwrap();
    for position in 0..compact.len() {
        let mut changed = compact.clone().into_bytes();
        changed[position] = if changed[position] == b'A' { b'B' } else { b'A' };
        let error = check(str::from_utf8(&changed).unwrap()).unwrap_err();
        let in_header = position < compact.find('.').unwrap();
        match error {
            JwsError::Malformed | JwsError::BadSignature { .. } => {}
            JwsError::MalformedHeader | JwsError::WrongAlgorithm { .. } | JwsError::WrongType { .. } if in_header => {}
            other => panic!("byte {position}: {other}"),
        }
    }
    for malformed in ["", "a.b", &format!("{compact}=="), &format!("{compact}.e30")] {
        assert_eq!(check(malformed), Err(JwsError::Malformed));
    }
    let stranger = sign(&PrivateKey::generate(Algorithm::Ed25519).unwrap(), "test+jwt", &json!({})).unwrap();
    assert!(matches!(check(&stranger), Err(JwsError::BadSignature { .. })));
}
