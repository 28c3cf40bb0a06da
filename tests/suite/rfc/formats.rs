//! `jwt-signed` and `jwt-encrypted` tokens, and the keys that sign them.

use std::process::Command;

use agnap::proof::jwe::{DecryptionKey, EncryptionKey, JweError};
use agnap::protocol::{AccessTokenClaims, Jwks};
use http::Method;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::{hold, jwks, part, photo, register, world_with};
use crate::interop::node;
use crate::support::{Database, World, on_both, operation};

const SIGNED: &str = r#"token_format = "jwt-signed""#;
const ENCRYPTED: &str = "token_format = \"jwt-encrypted\"\nencryption_key = \"encryption.json\"";

fn reading() -> Value {
    json!([photo(&["read"])])
}

async fn encrypting_world(database: Database, public_jwk: &Value) -> World {
    let mut world = World::stopped(database).await;
    world.write("encryption.json", &public_jwk.to_string());
    world.write_config(&format!("{}{ENCRYPTED}{}", World::PARTIES, World::rule(&reading())));
    world.start().await.unwrap();
    world
}

async fn offline(world: &World, jwt: &str) -> Option<AccessTokenClaims> {
    let keys: Jwks = serde_json::from_value(jwks(world).await).unwrap();
    AccessTokenClaims::verify(jwt, &keys, &world.grant_endpoint(), "photos", world.now().into())
}

async fn is_active(world: &World, token: &str) -> bool {
    world.introspect("photos", token).await["active"].as_bool().unwrap()
}

fn agnap(world: &World, arguments: &str) -> Value {
    let mut command = Command::new(env!("CARGO_BIN_EXE_agnap"));
    let output = command.args(arguments.split(' ')).current_dir(world.folder()).env_clear().output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

on_both! {
    /// 9767-2.2-a 9767-2.1.2-a 9767-2.1.3-a 9767-2.1.4-a 9767-2.1.7-a 9767-2.1.8-a 9767-2.1.9-a 9767-2.1.11-a
    /// 9767-2.1.13-a 9635-3.2.1-a
    async fn a_signed_token_says_what_introspection_says_but_not_the_owners_name(database) {
        let world = world_with(database, SIGNED, &reading()).await;
        let grant = world.bot_grant(&reading()).await;
        let (claims, seen) = (part(grant.token(), 1), world.introspect("photos", grant.token()).await);
        for member in ["iss", "aud", "iat", "exp", "access", "key"] {
            assert_eq!(claims[member], seen[member], "{member}");
        }
        let thumbprint = json!(grant.key.public().thumbprint());
        assert_eq!((&claims["cnf"]["jkt"], &claims["client_id"]), (&thumbprint, &thumbprint));
        assert!(seen["sub"] == "alice" && !claims.to_string().contains("alice") && claims["grant"] == grant.id());
        let next = part(world.bot_grant(&reading()).await.token(), 1);
        assert!(next["sub"] == claims["sub"] && next["jti"] != claims["jti"]);

        let keys: Jwks = serde_json::from_value(jwks(&world).await).unwrap();
        let verify = |iss: &str, aud| AccessTokenClaims::verify(grant.token(), &keys, iss, aud, world.now().into());
        assert!(verify(&world.grant_endpoint(), "photos").is_some());
        assert!(verify(&world.grant_endpoint(), "tools").is_none() && verify("https://as.example", "photos").is_none());
        world.advance(601);
        assert!(offline(&world, grant.token()).await.is_none() && !is_active(&world, grant.token()).await);
    }

    /// 9635-6.1-c 9635-11.32-a 9635-11.33-a 9767-3.3-g
    async fn a_jwt_introspects_only_unaltered_and_unrevoked(database) {
        let key = DecryptionKey::generate().unwrap();
        for world in [world_with(database, SIGNED, &reading()).await, encrypting_world(database, &key.public().to_jwk()).await] {
            let mut grant = world.bot_grant(&reading()).await;
            let first = grant.token().to_owned();
            for (dot, _) in first.match_indices('.') {
                let altered = format!("{}A{}", &first[..=dot], &first[dot + 1..]);
                assert!(!is_active(&world, &altered).await);
            }
            grant.rotate(&world).await.ok();
            assert_eq!(grant.token().matches('.').count(), first.matches('.').count());
            assert!(!is_active(&world, &first).await && is_active(&world, grant.token()).await);

            // The client cannot know whether its first answer was lost, so both are good.
            let mut retry = grant.clone();
            grant.modify(&world, &reading()).await.ok();
            retry.modify(&world, &reading()).await.ok();
            assert!(is_active(&world, grant.token()).await && is_active(&world, retry.token()).await);

            world.revoke(grant.id()).await;
            assert!(!is_active(&world, grant.token()).await);
            let signed = key.decrypt(grant.token()).unwrap_or(grant.token().to_owned());
            assert!(offline(&world, &signed).await.is_some(), "this is what offline validation gives up");
        }
    }

    /// 9767-6.8-a
    async fn a_token_with_an_operation_or_for_another_server_too_stays_opaque(database) {
        let (right, listing) = (photo(&["read"]), operation("photos.list", json!({}), None));
        let world = world_with(database, SIGNED, &json!([right, listing, "read"])).await;
        for access in [json!([listing]), json!([right, listing]), json!([right, "read"]), json!(["read"])] {
            assert!(world.bot_grant(&access).await.token().starts_with("agnap_at_"), "{access}");
        }
    }

    /// 9767-3.4-c 9767-2.2-b 9767-2.1.5-a
    async fn a_set_gets_the_first_format_that_can_be_issued(database) {
        let world = world_with(database, "bearer_tokens = true", &reading()).await;
        let body = json!({"access": reading(), "token_formats_supported": ["biscuit", "jwt-encrypted", "jwt-signed"]});
        let reference = register(&world, "photos", body).await.ok()["resource_reference"].take();
        assert!(world.bot_grant(&reading()).await.token().starts_with("agnap_at_"));
        assert!(offline(&world, world.bot_grant(&json!([reference])).await.token()).await.unwrap().key.is_some());

        let wanted = json!({"access_token": {"access": [reference], "flags": ["bearer"]}});
        let claims = offline(&world, hold(&world, &world.key("bot"), wanted).await.token()).await.unwrap();
        assert!(claims.key.is_none() && claims.cnf.is_none() && claims.flags == ["bearer"]);
    }

    /// 9635-11.6-a
    async fn what_was_signed_outlives_a_rotation_until_its_key_is_withdrawn(database) {
        let mut world = world_with(database, SIGNED, &reading()).await;
        let before = world.bot_grant(&reading()).await;
        let rotated = agnap(&world, "key rotate --config agnap.toml --json")["keys"][0].take();
        world.clean_up().await;
        let after = world.bot_grant(&reading()).await;
        assert_eq!((&part(before.token(), 0)["kid"], &part(after.token(), 0)["kid"]), (&rotated["old"], &rotated["new"]));
        assert_ne!(rotated["old"], rotated["new"]);
        world.restart().await;
        for token in [before.token(), after.token()] {
            assert!(offline(&world, token).await.is_some() && is_active(&world, token).await);
        }

        let withdrawing = |kid: &Value| format!("withdrawn_signing_keys = [{kid}]\n{}{}", World::PARTIES, World::rule(&reading()));
        world.reconfigure(&withdrawing(&rotated["old"])).await;
        assert!(offline(&world, before.token()).await.is_none() && offline(&world, after.token()).await.is_some());
        assert!(is_active(&world, before.token()).await);
        world.stop().await;
        world.write_config(&withdrawing(&rotated["new"]));
        assert!(world.start().await.unwrap_err().to_string().contains("agnap key rotate"));
    }

    /// 9767-3.1-e 9767-3.1-f 9767-3.1-g 9635-9-d 9635-9-e
    async fn discovery_lists_what_is_offered(database) {
        let world = World::new(database).await;
        let client = world.draft(Method::OPTIONS, "/gnap").send().await.ok();
        assert_eq!(client["interaction_start_modes_supported"], json!(["redirect", "app", "user_code", "user_code_uri"]));
        assert_eq!(client["interaction_finish_methods_supported"], json!(["redirect", "push"]));
        assert_eq!(client["sub_id_formats_supported"], json!(["opaque", "iss_sub", "email"]));
        assert_eq!(client["assertion_formats_supported"], json!(["id_token"]));
        let server = world.draft(Method::GET, "/.well-known/gnap-as-rs").send().await.ok();
        assert_eq!(server["token_formats_supported"], json!(["jwt-signed", "jwt-encrypted"]));
        assert_eq!(server["resource_registration_endpoint"], format!("{}/gnap/register", world.url));
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn encryption_takes_the_public_half_of_a_key_made_for_it() {
    let mut world = World::stopped(Database::Sqlite).await;
    world.write_config(&format!("{}token_format = \"jwt-encrypted\"", World::PARTIES));
    assert!(world.start().await.unwrap_err().to_string().contains("encryption_key"));

    let made = agnap(&world, "key new sealing --encryption --json");
    let private = agnap::files::read_json(&world.folder().join("sealing.jwk")).unwrap();
    world.write_config(&format!("{}{ENCRYPTED}{}", World::PARTIES, World::rule(&reading())));
    for (wrong, cause) in [(&private, "public half"), (&json!(world.key("photos").public()), "P-256")] {
        world.write("encryption.json", &wrong.to_string());
        assert!(world.start().await.unwrap_err().to_string().contains(cause));
    }
    world.write("encryption.json", &made["jwk"].to_string());
    world.start().await.unwrap();
    let grant = world.bot_grant(&reading()).await;
    let signed = DecryptionKey::from_jwk(&private).unwrap().decrypt(grant.token()).unwrap();
    assert_eq!(offline(&world, &signed).await.unwrap().sub, "alice");
    assert!(matches!(DecryptionKey::generate().unwrap().decrypt(grant.token()), Err(JweError::Undecryptable)));
}

/// 9767-2.2-a 9767-6.7-a 9767-7.1-a
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs npm's jose; run tests/run"]
async fn jose_reads_both_formats() {
    let key = node("jose.js", "generate", &json!({}));
    let signing = (world_with(Database::Sqlite, SIGNED, &reading()).await, Value::Null);
    let encrypting = (encrypting_world(Database::Sqlite, &key["public"]).await, key["private"].clone());
    for (world, decrypt_with) in [signing, encrypting] {
        let grant = world.bot_grant(&reading()).await;
        let options = json!({"issuer": world.grant_endpoint(), "audience": "photos", "typ": "agnap-at+jwt"});
        let input = json!({"token": grant.token(), "jwks": jwks(&world).await, "decryptWith": decrypt_with, "options": options});
        let claims = node("jose.js", "verify", &input)["payload"].take();
        assert_eq!((&claims["access"], claims["sub"] == "alice"), (&reading(), !decrypt_with.is_null()));
    }

    let ours = DecryptionKey::generate().unwrap();
    let theirs = node("jose.js", "encrypt", &json!({"text": "a.b.c", "jwk": ours.public()}));
    assert_eq!(ours.decrypt(theirs.as_str().unwrap()).unwrap(), "a.b.c");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(9767), cases: 64, ..Default::default() })]

    #[test]
    fn a_jwe_gives_back_its_content_and_no_altered_one_opens(text in ".{0,200}", position: proptest::sample::Index) {
        let key = DecryptionKey::from_jwk(&DecryptionKey::generate().unwrap().to_jwk().unwrap()).unwrap();
        let mut jwe = EncryptionKey::try_from(key.public().to_jwk()).unwrap().encrypt(&text, Default::default()).unwrap();
        prop_assert_eq!(key.decrypt(&jwe).unwrap(), text);
        let at = position.index(jwe.len());
        jwe.replace_range(at..=at, if jwe[at..].starts_with('A') { "Q" } else { "A" });
        prop_assert!(matches!(key.decrypt(&jwe), Err(JweError::Undecryptable)));
    }
}
