//! `jwsd` and `jws` across implementations, against npm's `jose` (tests/peers/jws-proofs.js).

use agnap::proof::ProofMethod::{Jws, Jwsd};
use agnap::proof::{Algorithm, PrivateKey, ProofMethod};
use http::Method;
use serde_json::{Value, json};

use super::jws::carrying;
use super::{asking, read, world_with_bot};
use crate::interop::node;
use crate::support::{Database, Draft, Held, World, new_key};

fn jose(command: &str, input: Value) -> Value {
    node("jws-proofs.js", command, &input)
}

fn describe(draft: &Draft) -> Value {
    let token = draft.headers.get("authorization").and_then(|line| line.to_str().unwrap().strip_prefix("GNAP "));
    json!({"method": draft.method.as_str(), "url": draft.url, "token": token, "body": str::from_utf8(&draft.body).unwrap()})
}

fn signed_by_jose(draft: Draft, method: ProofMethod, key: &Value, successor: &Value) -> Draft {
    let input =
        json!({"proof": method, "jwk": key["private"], "successor": successor["private"], "request": describe(&draft)});
    carrying(draft, method, jose("sign", input).as_str().unwrap())
}

/// 9635-7.3.3-a 9635-7.3.4-a 9635-7.3.3.1-a 9635-7.3.4.1-a 9635-7.3.4-f
async fn jose_signs_a_request_a_key_rotation_and_a_revocation(database: Database) {
    let successor = jose("generate", json!({"alg": "ES256"}));
    for alg in ["EdDSA", "Ed25519", "ES256", "ES384", "RS256", "PS256", "PS512"] {
        let key = jose("generate", json!({"alg": alg}));
        let world = world_with_bot(database, &key["public"].to_string()).await;
        for method in [Jwsd, Jws] {
            let request =
                asking(&world, json!({"key": {"proof": method, "jwk": key["public"]}, "display": {"name": "Zoë"}}));
            let response = signed_by_jose(request, method, &key, &Value::Null).send().await.ok();
            let mut held = Held { key: new_key(), response };
            let new = json!({"proof": method, "jwk": successor["public"]});
            let rotation = held.management(&world, Method::POST).json(&json!({"key": new}));
            held.response = signed_by_jose(rotation, method, &key, &successor).send().await.ok();
            assert_eq!(world.introspect("tools", held.token()).await["key"], new);
            signed_by_jose(held.management(&world, Method::DELETE), method, &successor, &Value::Null).send().await.ok();
            assert!(!world.is_active(held.token()).await);
        }
    }
}

mod jose_signs_a_request_a_key_rotation_and_a_revocation {
    use crate::support::Database;

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    #[ignore = "needs npm's jose; run tests/run"]
    async fn sqlite() {
        super::jose_signs_a_request_a_key_rotation_and_a_revocation(Database::Sqlite).await;
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    #[ignore = "needs npm's jose and PostgreSQL; run tests/run"]
    async fn postgres() {
        super::jose_signs_a_request_a_key_rotation_and_a_revocation(Database::Postgres).await;
    }
}

/// 9635-7.3.3-a 9635-7.3.4-a
#[tokio::test]
#[ignore = "needs npm's jose; run tests/run"]
async fn jose_verifies_what_the_library_signs() {
    let world = World::stopped(Database::Sqlite).await;
    for (number, algorithm) in Algorithm::ALL.into_iter().enumerate() {
        let key = PrivateKey::generate(algorithm).unwrap();
        let bare = world.draft(Method::POST, "https://as.example/gnap?a=%20");
        let draft = if number % 2 == 0 { bare.json(&read()) } else { bare.token("a-token") };
        for method in [Jwsd, Jws] {
            let signed = draft.clone().proved(&key, method);
            let jws = signed.headers.get("detached-jws").map_or(&signed.body[..], |line| line.as_bytes());
            let jws = str::from_utf8(jws).unwrap();
            assert_eq!(
                jose("verify", json!({"proof": method, "jwk": key.public(), "jws": jws, "request": describe(&draft)})),
                true
            );
        }
    }
}
