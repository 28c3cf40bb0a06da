use agnap::proof::{KeyError, PublicKey, base64url, digest};
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::{Value, json};

use super::*;

fn edited(algorithm: Algorithm, member: &str, value: impl Into<Value>) -> Value {
    let mut jwk = key(algorithm).public().to_jwk();
    jwk[member] = value.into();
    jwk
}

fn refusal(jwk: &Value) -> KeyError {
    PublicKey::from_jwk(jwk).unwrap_err()
}

fn bytes_of(algorithm: Algorithm, member: &str) -> Vec<u8> {
    URL_SAFE_NO_PAD.decode(key(algorithm).public().to_jwk()[member].as_str().unwrap()).unwrap()
}

#[test]
fn every_algorithm_survives_export_and_signs_a_request() {
    for algorithm in Algorithm::ALL {
        let private = PrivateKey::from_jwk(&key(algorithm).to_jwk()).unwrap();
        let on_the_wire = serde_json::to_string(&bound(key(algorithm))).unwrap();
        let received: BoundKey = serde_json::from_str(&on_the_wire).unwrap();
        let message = Message::unsigned().signed_by(&private, NOW, Some("n"));
        assert_eq!(message.request().verify(&received, NOW, SKEW).unwrap().key(), &bound(key(algorithm)));

        let secret = private.to_jwk()["d"].as_str().unwrap().to_owned();
        assert!(!format!("{private:?}{on_the_wire}").contains(&secret));
    }
}

#[test]
fn ed25519_has_two_names_and_keeps_the_one_given() {
    for name in ["EdDSA", "Ed25519"] {
        let key = PublicKey::from_jwk(&edited(Algorithm::Ed25519, "alg", name)).unwrap();
        assert_eq!(serde_json::to_value(&key).unwrap()["alg"], name);
        let message = Message::unsigned().signed_by(ed25519(), NOW, None);
        message.request().verify(&BoundKey::httpsig(key), NOW, SKEW).unwrap();
    }
}

#[test]
fn identity_is_the_key_material_and_not_the_kid() {
    let renamed = PublicKey::from_jwk(&edited(Algorithm::Es256, "kid", "other")).unwrap();
    assert_eq!(&renamed, key(Algorithm::Es256).public());
    let jwk = renamed.to_jwk();
    let required = format!(r#"{{"crv":"P-256","kty":"EC","x":{},"y":{}}}"#, jwk["x"], jwk["y"]);
    assert_eq!(renamed.thumbprint(), digest(required.as_bytes()));

    // RFC 8037 §A.3.
    let x = "11qYAYKxCrfVS_7TyWQHOg7hcvPapiMlrwIaaPcHURo";
    let published = PublicKey::from_jwk(&edited(Algorithm::Ed25519, "x", x)).unwrap();
    assert_eq!(published.thumbprint(), "kPrK_qmxVWaYVA9wwBF6Iuo3vVzz7TxHCTwXBygrS4k");
    assert_ne!(&published, ed25519().public());
}

#[test]
fn a_jwk_must_be_public_named_and_for_its_algorithm() {
    for algorithm in Algorithm::ALL {
        assert_eq!(refusal(&key(algorithm).to_jwk()), KeyError::PrivateMember("d"));
        assert_eq!(PrivateKey::from_jwk(&key(algorithm).public().to_jwk()).unwrap_err(), KeyError::NotPrivate);
    }
    assert_eq!(refusal(&edited(Algorithm::Ps256, "p", "AQ")), KeyError::PrivateMember("p"));
    assert_eq!(refusal(&json!({"kty": "oct", "k": "AQ", "alg": "HS256", "kid": "k"})), KeyError::Symmetric);
    assert_eq!(refusal(&json!("key")), KeyError::NotAnObject);
    for name in ["none", "HS256", "eddsa"] {
        assert_eq!(refusal(&edited(Algorithm::Ed25519, "alg", name)), KeyError::UnsupportedAlgorithm(name.into()));
    }
    for member in ["kty", "alg", "kid", "crv", "x", "y"] {
        let mut jwk = key(Algorithm::Es256).public().to_jwk();
        jwk.as_object_mut().unwrap().remove(member);
        assert_eq!(refusal(&jwk), KeyError::MissingMember(member));
    }
    for kid in ["", "line\nbreak", "é", &"k".repeat(257)] {
        assert_eq!(refusal(&edited(Algorithm::Ed25519, "kid", kid)), KeyError::InvalidKid);
    }
    for (member, value, wrong) in [("alg", "RS256", "kty"), ("alg", "ES384", "crv"), ("use", "enc", "use")] {
        let error = refusal(&edited(Algorithm::Es256, member, value));
        assert!(matches!(error, KeyError::WrongMember { member, .. } if member == wrong), "{error}");
    }
}

#[test]
fn the_halves_of_a_private_jwk_must_match() {
    for algorithm in [Algorithm::Ed25519, Algorithm::Es256, Algorithm::Ps256] {
        let mut jwk = key(algorithm).to_jwk();
        jwk["d"] = PrivateKey::generate(algorithm).unwrap().to_jwk()["d"].clone();
        assert_eq!(PrivateKey::from_jwk(&jwk).unwrap_err(), KeyError::InvalidMaterial(algorithm));
    }
}

#[test]
fn one_key_has_one_encoding() {
    let x = base64url(&bytes_of(Algorithm::Ed25519, "x"));
    let (start, last) = x.split_at(42);
    let stray_bit = format!("{start}{}", char::from(last.as_bytes()[0] + 1));
    for spelling in [format!("{x}="), stray_bit] {
        assert_eq!(refusal(&edited(Algorithm::Ed25519, "x", spelling)), KeyError::NotBase64Url("x"));
    }
    let padded =
        |algorithm, member| edited(algorithm, member, base64url(&[vec![0], bytes_of(algorithm, member)].concat()));
    assert_eq!(refusal(&padded(Algorithm::Rs256, "n")), KeyError::NotCanonical("n"));
    assert_eq!(refusal(&padded(Algorithm::Rs256, "e")), KeyError::NotCanonical("e"));
    assert_eq!(refusal(&padded(Algorithm::Es256, "x")), KeyError::WrongLength { member: "x", expected: 32, found: 33 });
    for above_prime in 0..19 {
        let y = [[0xed + above_prime].as_slice(), &[0xff; 30], &[0x7f]].concat();
        assert_eq!(refusal(&edited(Algorithm::Ed25519, "x", base64url(&y))), KeyError::NotCanonical("x"));
    }
}

#[test]
fn keys_that_anyone_could_sign_for_are_refused() {
    let small_order = [
        "0000000000000000000000000000000000000000000000000000000000000000",
        "0100000000000000000000000000000000000000000000000000000000000000",
        "ecffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff7f",
        "26e8958fc2b227b045c3f489f2ef98f0d5dfac05d3c63339b13802886d53fc05",
        "c7176a703d4dd84fba3c0b760d10670f2a2053fa2c39ccc64ec7fd7792ac037a",
    ];
    for hex in small_order {
        for sign in [0, 0x80] {
            let mut point: Vec<u8> = (0..32).map(|i| u8::from_str_radix(&hex[2 * i..][..2], 16).unwrap()).collect();
            point[31] |= sign;
            assert_eq!(refusal(&edited(Algorithm::Ed25519, "x", base64url(&point))), KeyError::SmallOrder);
        }
    }
    let off_curve = edited(Algorithm::Es256, "y", base64url(&[1; 32]));
    assert_eq!(refusal(&off_curve), KeyError::InvalidMaterial(Algorithm::Es256));
    for (modulus, bits) in [(vec![0x7f; 256], 2047), (vec![1; 1025], 8193)] {
        assert_eq!(refusal(&edited(Algorithm::Ps256, "n", base64url(&modulus))), KeyError::RsaSize(bits));
    }
    for exponent in [&[1][..], &[4], &[1; 5]] {
        assert_eq!(refusal(&edited(Algorithm::Ps256, "e", base64url(exponent))), KeyError::RsaExponent);
    }
}

#[test]
fn a_key_object_has_one_format_and_a_proof_that_fits_the_key() {
    let jwk = key(Algorithm::Es384).public();
    let proof = json!({"method": "httpsig", "alg": "ecdsa-p384-sha384", "content-digest-alg": "sha-512"});
    let object = json!({"proof": proof, "jwk": jwk});
    let parsed = BoundKey::from_json(&object).unwrap();
    assert_eq!((parsed.method(), serde_json::to_value(&parsed).unwrap()), ("httpsig", object.clone()));

    let refusal = |object: Value| BoundKey::from_json(&object).unwrap_err();
    assert_eq!(refusal(json!({"jwk": jwk})), KeyError::NotAKeyObject);
    assert_eq!(refusal(json!({"proof": "httpsig"})), KeyError::NotAKeyObject);
    assert_eq!(refusal(json!({"proof": {}, "jwk": jwk})), KeyError::NotAKeyObject);
    assert_eq!(refusal(json!({"proof": "httpsig", "jwk": jwk, "cert": "MII"})), KeyError::SeveralFormats);
    assert_eq!(refusal(json!({"proof": "dpop", "jwk": jwk})), KeyError::UnsupportedProof("dpop".into()));
    for (wrong, value) in [("alg", json!("ed25519")), ("alg", json!(null)), ("content-digest-alg", json!("md5"))] {
        let mut object = object.clone();
        object["proof"][wrong] = value;
        assert!(matches!(refusal(object), KeyError::ProofMember { member, .. } if member == wrong));
    }
}
