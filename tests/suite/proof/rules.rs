//! Each rule of RFC 9635 §7.3.1, refused for its own cause.

use serde_json::json;

use super::*;

fn with_parameters(parameters: &str) -> Message {
    Message::unsigned().signed_as("sig", REQUIRED, parameters)
}

fn good() -> Message {
    with_parameters(&parameters())
}

fn sha512_digest(body: &[u8]) -> String {
    format!("sha-512=:{}:", STANDARD.encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA512, body)))
}

#[test]
fn our_signature_is_over_the_base_that_the_rfc_describes() {
    let message = Message::unsigned().with("idempotency-key", "k1").signed_by(ed25519(), NOW, Some("a\"b"));
    let base = format!(
        "\"@method\": POST\n\"@target-uri\": {URI}\n\"content-digest\": {}\n\"authorization\": GNAP tok-en\n\
         \"idempotency-key\": k1\n\"@signature-params\": ({REQUIRED} \"idempotency-key\")\
         ;created=1800000000;keyid=\"{}\";nonce=\"a\\\"b\";tag=\"gnap\"",
        Message::unsigned().headers["content-digest"].to_str().unwrap(),
        ed25519().public().kid(),
    );
    let signature = STANDARD.encode(ed25519().sign(base.as_bytes()).unwrap());
    assert_eq!(message.headers["signature"], format!("sig1=:{signature}:"));
    let verified = message.verify().unwrap();
    assert!(verified.covers("Idempotency-Key") && !verified.covers("content-type") && verified.has_nonce());
}

#[test]
fn both_signature_fields_are_needed_and_must_parse() {
    assert_eq!(Message::unsigned().refusal(), ProofError::Unsigned);
    assert_eq!(good().without("signature-input").refusal(), ProofError::Unsigned);
    assert_eq!(good().without("signature").refusal(), ProofError::MissingSignature { label: "sig".into() });
    for name in ["signature", "signature-input"] {
        let error = good().replacing(name, "sig=(@method)").refusal();
        assert!(matches!(&error, ProofError::MalformedField { field, .. } if field == name), "{error}");
    }
    for input in ["sig=1".to_owned(), format!("sig=(method){}", parameters())] {
        assert_eq!(
            good().replacing("signature-input", input).refusal(),
            ProofError::MalformedInput { label: "sig".into() }
        );
    }
}

#[test]
fn each_required_component_must_be_covered() {
    for name in ["@method", "@target-uri", "content-digest", "authorization"] {
        let message =
            Message::unsigned().signed_as("sig", &REQUIRED.replace(&format!("\"{name}\""), ""), &parameters());
        assert_eq!(message.refusal(), ProofError::NotCovered(name));
    }
}

#[test]
fn a_request_without_content_needs_no_digest() {
    let message =
        Message::empty(URI).with("content-length", "0").signed_as("s", r#""@method" "@target-uri""#, &parameters());
    message.verify().unwrap();
    assert_eq!(Message { body: b"{}".to_vec(), ..message }.refusal(), ProofError::NotCovered("content-digest"));
}

#[test]
fn the_digest_is_of_the_bytes_that_arrived() {
    let reserialized = Message { body: br#"{"b":1,"a":2}"#.to_vec(), ..good() };
    assert_eq!(reserialized.refusal(), ProofError::DigestMismatch { length: 13 });
    assert_eq!(Message { body: Vec::new(), ..good() }.refusal(), ProofError::DigestMismatch { length: 0 });
    assert!(matches!(good().without("content-digest").refusal(), ProofError::InvalidComponent { .. }));
}

#[test]
fn the_proof_names_the_digest_algorithm() {
    let sha512 = Message::unsigned().replacing("content-digest", sha512_digest(&good().body));
    let sha512 = sha512.signed_as("sig", REQUIRED, &parameters());
    assert_eq!(sha512.refusal(), ProofError::MissingDigest { algorithm: "sha-256" });

    let proof = json!({"method": "httpsig", "alg": "ed25519", "content-digest-alg": "sha-512"});
    let stated = BoundKey::from_json(&json!({"proof": proof, "jwk": ed25519().public()})).unwrap();
    sha512.request().verify(&stated, NOW, SKEW).unwrap();
    assert_eq!(
        good().request().verify(&stated, NOW, SKEW).unwrap_err(),
        ProofError::MissingDigest { algorithm: "sha-512" }
    );
}

#[test]
fn covering_one_digest_counts_only_if_it_is_the_one_checked() {
    let covering = |algorithm: &str| {
        let components = REQUIRED.replace("digest\"", &format!("digest\";key=\"{algorithm}\""));
        Message::unsigned().with("content-digest", sha512_digest(&good().body)).signed_as(
            "s",
            &components,
            &parameters(),
        )
    };
    assert!(!covering("sha-256").verify().unwrap().covers("content-digest"));
    assert_eq!(covering("sha-512").refusal(), ProofError::NotCovered("content-digest"));
}

#[test]
fn tag_keyid_alg_and_nonce() {
    let (good, kid) = (parameters(), ed25519().public().kid());
    let wrong_key = |found: Option<&str>| ProofError::WrongKeyId { expected: kid.into(), found: found.map(Into::into) };
    let cases = [
        (good.replace(";tag=\"gnap\"", ""), ProofError::WrongTag),
        (good.replace("\"gnap\"", "\"gnap-rotate\""), ProofError::WrongTag),
        (good.replace("\"gnap\"", "gnap"), ProofError::WrongTag),
        (good.replace(kid, "other"), wrong_key(Some("other"))),
        (good.replace("keyid", "key"), wrong_key(None)),
        (format!("{good};alg=\"ed25519\""), ProofError::AlgParameter),
        (format!("{good};nonce=1"), ProofError::InvalidParameter { name: "nonce", expected: "a quoted string" }),
    ];
    for (parameters, cause) in cases {
        assert_eq!(with_parameters(&parameters).refusal(), cause, "{parameters}");
    }
}

#[test]
fn created_must_be_near_the_present_on_both_sides() {
    let now = NOW.unix_timestamp();
    for ahead in [-120, 0, 120] {
        let verified = with_parameters(&created_at(now + ahead)).verify().unwrap();
        assert_eq!(verified.expires_at(), NOW + SKEW + Duration::seconds(ahead));
    }
    for ahead in [-121, 121, now * 999, -999_999_999_999_999 - now] {
        assert_eq!(
            with_parameters(&created_at(now + ahead)).refusal(),
            ProofError::ClockSkew { ahead, now, max_skew: 120 }
        );
    }
    let just_too_late = good().verify_at(NOW + SKEW + Duration::NANOSECOND).unwrap_err();
    assert!(just_too_late.to_string().contains("121 s behind"), "{just_too_late}");
    for parameters in [parameters().replace("created", "made"), parameters().replace("1800000000", "\"1800000000\"")] {
        assert!(matches!(with_parameters(&parameters).refusal(), ProofError::InvalidParameter { name: "created", .. }));
    }
}

#[test]
fn expires_can_only_shorten_a_signatures_life() {
    let now = NOW.unix_timestamp();
    let expiring = |expires: i64| with_parameters(&format!("{};expires={expires}", parameters()));
    assert_eq!(expiring(now + 5).verify().unwrap().expires_at(), NOW + Duration::seconds(5));
    assert_eq!(expiring(999_999_999_999_999).verify().unwrap().expires_at(), NOW + SKEW);
    assert_eq!(expiring(now - 1).refusal(), ProofError::Expired { expires: now - 1, now });
}

#[test]
fn a_bad_signature_names_what_the_server_expected() {
    let elsewhere = Message { uri: format!("{URI}&y=2"), ..good() }.refusal();
    let (keyid, target_uri) = (ed25519().public().kid().to_owned(), format!("{URI}&y=2"));
    assert!(elsewhere.to_string().contains(&target_uri) && !elsewhere.to_string().contains("tok-en"));
    assert_eq!(
        elsewhere,
        ProofError::BadSignature { algorithm: Algorithm::Ed25519, keyid, method: "POST".into(), target_uri }
    );

    let mut impostor = PrivateKey::generate(Algorithm::Ed25519).unwrap().to_jwk();
    impostor["kid"] = ed25519().public().kid().into();
    let forged = Message::unsigned().signed_by(&PrivateKey::from_jwk(&impostor).unwrap(), NOW, None);
    assert!(matches!(forged.refusal(), ProofError::BadSignature { .. }));

    let too_long = good().replacing("signature", format!("sig=:{}:", STANDARD.encode([0; 71])));
    assert_eq!(
        too_long.refusal(),
        ProofError::SignatureLength { algorithm: Algorithm::Ed25519, expected: 64, found: 71 }
    );
}

#[test]
fn unknown_parameters_are_signed_like_any_other() {
    with_parameters(&format!(";future=?0{};x=1.5", parameters())).verify().unwrap();
    let added = good().replacing("signature-input", format!("sig=({REQUIRED}){};x=1", parameters()));
    assert!(matches!(added.refusal(), ProofError::BadSignature { .. }));
}

#[test]
fn any_one_signature_may_pass_and_the_most_telling_failure_is_reported() {
    let others = Message::unsigned()
        .signed_as("proxy", "\"@status\"", ";keyid=\"proxy\"")
        .signed_as("stale", REQUIRED, &created_at(0))
        .signed_as("other", REQUIRED, ";keyid=\"other\";tag=\"gnap\"");
    assert!(matches!(others.refusal(), ProofError::ClockSkew { .. }));
    let message = others.signed_as("ours", REQUIRED, &parameters());
    assert_eq!(message.verify().unwrap().replay_ids().len(), 1);
    assert_eq!(message.request().key_ids(), [ed25519().public().kid(), "other"]);
}

#[test]
fn sizes_are_bounded() {
    let signed_times =
        |n| (0..n).fold(Message::unsigned(), |m, i| m.signed_as(&format!("s{i}"), REQUIRED, &parameters()));
    signed_times(8).verify().unwrap();
    assert_eq!(signed_times(9).refusal(), ProofError::TooMany { what: "signatures", limit: 8 });

    let many: String = (0..29).map(|i| format!(" \"h{i}\"")).collect();
    let error = Message::unsigned().signed_as("s", &format!("{REQUIRED}{many}"), &parameters()).refusal();
    assert!(matches!(error, ProofError::TooMany { limit: 32, .. }), "{error}");

    let long_nonce = with_parameters(&format!("{};nonce=\"{}\"", parameters(), "n".repeat(8192)));
    assert!(matches!(long_nonce.refusal(), ProofError::TooLong { limit: 8192, .. }));
    let long_header = Message::unsigned().with("big", "b".repeat(65536));
    let error = long_header.signed_as("s", &format!("{REQUIRED} \"big\""), &parameters()).refusal();
    assert!(matches!(error, ProofError::TooLong { limit: 65536, .. }), "{error}");
}

#[test]
fn the_token_comes_from_exactly_one_gnap_header() {
    let token = |lines: &[&str]| {
        let message = lines.iter().fold(Message::empty(URI), |message, line| message.with("authorization", line));
        message.request().gnap_token().map(|token| token.map(str::to_owned))
    };
    assert_eq!(token(&[]), Ok(None));
    assert_eq!(token(&["gnap  a-b_c/d=="]), Ok(Some("a-b_c/d==".into())));
    for lines in
        [&["GNAP"][..], &["GNAP "], &["GNAP a b"], &["GNAP a,b"], &["GNAP é"], &["Bearer a"], &["GNAP a", "GNAP a"]]
    {
        assert_eq!(token(lines), Err(ProofError::MalformedAuthorization), "{lines:?}");
    }
}
