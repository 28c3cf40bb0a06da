//! `jwk`, `cert` and `cert#S256`.

use agnap::proof::ProofMethod::{HttpSig, Jwsd};
use agnap::proof::{Algorithm, Certificate, KeyError, PrivateKey, digest};
use http::Method;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use super::{SIGNING, asking, certify, config, key_pair, read, world_with_bot};
use crate::support::{Held, World, new_key, on_both};

fn with_member(key: &PrivateKey, member: &str, value: &str) -> PrivateKey {
    let mut jwk = key.to_jwk();
    jwk[member] = value.into();
    PrivateKey::from_jwk(&jwk).unwrap()
}

on_both! {
    /// 9635-7.1-e 9635-7.1-f 9635-2.3-e
    async fn one_key_is_one_client_in_every_format(database) {
        for algorithm in [Algorithm::Ed25519, Algorithm::Es256, Algorithm::Es384, Algorithm::Rs256] {
            let key = PrivateKey::generate(algorithm).unwrap();
            // The rule names one certificate, and the requests another for the same key.
            let world = world_with_bot(database, &format!("\u{feff}{}", certify(&key).1.replace('\n', "\r\n"))).await;
            let (certificate, pem) = certify(&key);
            let key = with_member(&key, "kid", "a certificate has no kid");
            let bare = certificate.to_base64();
            let spaced = format!(" {}\r\n\t{} ", &bare[..50], &bare[50..]);
            for method in SIGNING {
                for (format, value) in [("jwk", json!(key.public())), ("cert", json!(pem)), ("cert", json!(spaced))] {
                    let request = asking(&world, json!({"key": {"proof": method, format: value}}));
                    let held = Held { key: key.clone(), response: request.clone().proved(&key, method).send().await.ok() };
                    assert_eq!(world.view(held.id()).await["client"]["thumbprint"], key.public().thumbprint());
                    let stated = if format == "cert" { json!(bare) } else { value };
                    assert_eq!(world.introspect("tools", held.token()).await["key"], json!({"proof": method, format: stated}));
                    held.management(&world, Method::POST).proved(&key, method).send().await.ok();
                    request.proved(&new_key(), method).send().await.refused("invalid_client");
                }
            }
        }
    }

    /// 9635-7.3.1-b 9635-7.3.1-c
    async fn an_rsa_certificate_takes_the_algorithm_that_the_proof_names(database) {
        let key = PrivateKey::generate(Algorithm::Rs256).unwrap();
        let (pem, pss) = (certify(&key).1, with_member(&key, "alg", "PS512"));
        let world = world_with_bot(database, &pem).await;
        let by = |proof: Value| asking(&world, json!({"key": {"proof": proof, "cert": pem}}));
        by(json!("jwsd")).proved(&pss, Jwsd).send().await.ok();
        by(json!("httpsig")).proved(&pss, HttpSig).send().await.refused("invalid_client");

        let stated = json!({"method": "httpsig", "alg": "rsa-pss-sha512", "content-digest-alg": "sha-256"});
        by(stated.clone()).proved(&key, HttpSig).send().await.refused("invalid_client");
        let mut held = Held { response: by(stated).proved(&pss, HttpSig).send().await.ok(), key: pss };
        world.restart().await;
        held.rotate(&world).await.ok();
    }

    /// 9635-7.1-g
    async fn a_thumbprint_stands_for_a_registered_certificate(database) {
        let mut world = World::stopped(database).await;
        let key = world.key("bot");
        let (registered, pem) = certify(&key);
        world.write("bot.pem", &pem);
        world.write_config(&config("", "[[client]]\nid = \"bot\"\nkey = \"bot.pem\""));
        world.start().await.unwrap();
        let by = |certificate: &Certificate| {
            asking(&world, json!({"key": {"proof": "jwsd", "cert#S256": digest(certificate.der())}}))
        };
        by(&registered).proved(&key, Jwsd).send().await.ok();
        by(&registered).proved(&new_key(), Jwsd).send().await.refused("invalid_client");
        assert!(by(&certify(&key).0).proved(&key, Jwsd).send().await.refused("invalid_client").contains("cert#S256"));
    }

    /// 9635-7.1-b 9635-11.35-a
    async fn a_key_in_two_formats_or_in_a_broken_one_is_refused(database) {
        let world = World::with_rule(database, &read()).await;
        let key = world.key("bot");
        let (certificate, pem) = certify(&key);
        for (members, words) in [
            (json!({"jwk": key.public(), "cert": pem}), "several formats"),
            (json!({"jwk": key.public(), "cert#S256": certificate.thumbprint()}), "several formats"),
            (json!({"cert": pem, "cert#S256": certificate.thumbprint()}), "several formats"),
            (json!({"cert": key_pair(&key).serialize_pem()}), "not PEM or base64"),
            (json!({"cert": "AAAA"}), "not X.509"),
            (json!({"cert": "A".repeat(24_000)}), "longer than"),
            (json!({"cert": 7}), "a key must be"),
            (json!({"cert#S256": "AAAA"}), "SHA-256 hash"),
        ] {
            let mut stated = members;
            stated["proof"] = "httpsig".into();
            let reply = asking(&world, json!({"key": stated})).signed(&key).send().await;
            assert!(reply.refused("invalid_request").contains(words), "{}", reply.text);
        }
    }
}

#[test]
fn a_private_key_in_pem_is_the_key_of_its_certificate() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("key.pem");
    for algorithm in [Algorithm::Ed25519, Algorithm::Es256, Algorithm::Es384, Algorithm::Rs256] {
        let key = PrivateKey::generate(algorithm).unwrap();
        std::fs::write(&path, [certify(&key).1, key_pair(&key).serialize_pem()].concat()).unwrap();
        assert_eq!(agnap::files::read_private_key(&path).unwrap().to_jwk(), key.to_jwk());
        assert_eq!(&agnap::files::read_public_key(&path).unwrap(), key.public());
    }
    std::fs::write(&path, certify(&new_key()).1).unwrap();
    assert!(agnap::files::read_private_key(&path).unwrap_err().to_string().contains("no unencrypted"));
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(9635), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_damaged_certificate_gives_the_key_that_it_holds_or_none(place: prop::sample::Index, byte: u8, cut: bool) {
        let mut der = certify(&new_key()).0.der().to_vec();
        let place = place.index(der.len());
        der[place] = byte;
        if cut {
            prop_assert!(matches!(Certificate::from_der(&der[..place]), Err(KeyError::InvalidCertificate(_))));
        } else if let Ok(certificate) = Certificate::from_der(&der) {
            let x = certificate.key().to_jwk()["x"].clone();
            prop_assert!(der.windows(32).any(|bytes| x == agnap::proof::base64url(bytes)));
        }
    }
}
