use agnap::proof::PublicKey;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::*;

fn change_one_byte(bytes: &mut [u8], random: &mut StdRng) {
    let position = random.random_range(..bytes.len());
    let others: Vec<u8> = (b'!'..=b'~').filter(|byte| *byte != bytes[position]).collect();
    bytes[position] = *others.choose(random).unwrap();
}

fn mangled(text: &[u8], random: &mut StdRng) -> Vec<u8> {
    let pieces = [
        "(",
        ")",
        ";",
        ",",
        "=",
        "\"",
        ":",
        " ",
        "@",
        "-",
        "\\",
        "é",
        "?1",
        ";sf",
        ";bs",
        ";key=\"sig1\"",
        "999999999999999",
    ];
    let mut text = text.to_vec();
    for _ in 0..random.random_range(1..4) {
        let start = random.random_range(..=text.len());
        let end = text.len().min(start + random.random_range(..6usize));
        text.splice(start..end, pieces.choose(random).unwrap().bytes().take(random.random_range(..20)));
    }
    text
}

#[test]
fn any_changed_covered_byte_fails() {
    let mut random = StdRng::seed_from_u64(9635);
    for key in Algorithm::ALL.map(key) {
        let original = Message::unsigned().with("idempotency-key", "once").signed_by(key, NOW, Some("nonce"));
        original.request().verify(&bound(key), NOW, SKEW).unwrap();
        for _ in 0..300 {
            let mut message = original.clone();
            let parts =
                ["method", "uri", "body", "authorization", "content-digest", "idempotency-key", "signature-input"];
            let part = *parts.choose(&mut random).unwrap();
            match part {
                "method" => {
                    message.method = [Method::GET, Method::PATCH, Method::DELETE].choose(&mut random).unwrap().clone()
                }
                "body" => change_one_byte(&mut message.body, &mut random),
                "uri" => {
                    let mut uri = message.uri.into_bytes();
                    change_one_byte(&mut uri, &mut random);
                    message.uri = String::from_utf8(uri).unwrap();
                }
                header => {
                    let mut value = message.headers[header].as_bytes().to_vec();
                    change_one_byte(&mut value, &mut random);
                    message = message.replacing(header, value);
                }
            }
            let error = message.request().verify(&bound(key), NOW, SKEW).unwrap_err();
            match (part, error) {
                ("body", ProofError::DigestMismatch { .. }) => {}
                ("method" | "uri" | "authorization" | "idempotency-key", ProofError::BadSignature { .. }) => {}
                // These two are structured fields, and any of their members may be the one that broke.
                ("content-digest" | "signature-input", error) if error != ProofError::Unsigned => {}
                (_, other) => panic!("{other}: {message:?}"),
            }
        }
    }
}

#[test]
fn a_mangled_field_is_refused_briefly_or_still_means_the_same() {
    let mut random = StdRng::seed_from_u64(9421);
    let components =
        format!("{REQUIRED} \"@query-param\";name=\"x\" \"@authority\" \"content-digest\";key=\"sha-256\"");
    let original = Message::unsigned().signed_as("sig1", &components, &parameters());
    let ids = original.verify().unwrap().replay_ids().to_vec();
    let mut causes = std::collections::HashSet::new();
    for _ in 0..5000 {
        let names = ["signature-input", "signature-input", "signature", "content-digest", "authorization"];
        let name = *names.choose(&mut random).unwrap();
        let message = original.clone().replacing(name, mangled(original.headers[name].as_bytes(), &mut random));
        assert!(message.request().key_ids().len() <= 1);
        assert_ne!(message.request().gnap_token(), Ok(None));
        match message.verify() {
            Ok(verified) => assert_eq!(verified.replay_ids(), ids, "{message:?}"),
            Err(error) => {
                assert!(error.to_string().len() < 1000 && !error.to_string().contains(char::is_control), "{error}");
                causes.insert(std::mem::discriminant(&error));
            }
        }
    }
    assert!(causes.len() >= 9, "only {} kinds of refusal were reached", causes.len());
}

#[test]
fn a_mangled_jwk_never_takes_the_identity_of_other_material() {
    let mut random = StdRng::seed_from_u64(7638);
    for key in Algorithm::ALL.map(key) {
        let original = key.public().to_jwk();
        let members: Vec<_> = original.as_object().unwrap().keys().collect();
        for _ in 0..300 {
            let (member, mut jwk) = (*members.choose(&mut random).unwrap(), original.clone());
            let text = mangled(jwk[member].as_str().unwrap().as_bytes(), &mut random);
            jwk[member] = String::from_utf8_lossy(&text).into();
            if let Ok(parsed) = PublicKey::from_jwk(&jwk) {
                assert_eq!(&parsed == key.public(), member == "kid" || jwk == original, "{jwk}");
            }
        }
    }
}
