//! The rules of `jwsd` and `jws`, with signatures put together here member by member.

use agnap::proof::ProofMethod::{HttpSig, Jws, Jwsd};
use agnap::proof::{Algorithm, PrivateKey, ProofMethod, base64url, digest, sha256};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use http::Method;
use serde_json::{Value, json};

use super::{SIGNING, asking, config, granted, jwk, read, world_with_bot};
use crate::support::{Draft, World, new_key, on_both};

pub fn compact(key: &PrivateKey, header: &Value, payload: &[u8]) -> String {
    let signed = format!("{}.{}", base64url(header.to_string().as_bytes()), base64url(payload));
    format!("{signed}.{}", base64url(&key.sign(signed.as_bytes()).unwrap()))
}

pub fn header_for(draft: &Draft, key: &PrivateKey, typ: &str) -> Value {
    let jwk = key.public().to_jwk();
    let mut header = json!({"alg": jwk["alg"], "kid": jwk["kid"], "typ": typ, "htm": draft.method.as_str(),
        "uri": draft.url, "created": draft.now.unix_timestamp()});
    if let Some(line) = draft.headers.get("authorization") {
        header["ath"] = digest(line.as_bytes().strip_prefix(b"GNAP ").unwrap()).into();
    }
    header
}

pub fn payload_for(draft: &Draft, method: ProofMethod) -> Vec<u8> {
    if method == Jws || draft.body.is_empty() { draft.body.clone() } else { sha256(&draft.body).to_vec() }
}

pub fn carrying(draft: Draft, method: ProofMethod, jws: &str) -> Draft {
    match method == Jws && !draft.body.is_empty() {
        true => draft.bytes(jws).header("content-type", "application/jose"),
        false => draft.header("detached-jws", jws),
    }
}

/// Signs as RFC 9635 says, without a nonce, but for these members. `null` removes one.
fn signed_with(draft: Draft, key: &PrivateKey, method: ProofMethod, changes: Value) -> Draft {
    let mut header = header_for(&draft, key, &format!("gnap-binding-{method}"));
    header.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    header.as_object_mut().unwrap().retain(|_, value| !value.is_null());
    let jws = compact(key, &header, &payload_for(&draft, method));
    carrying(draft, method, &jws)
}

/// The other valid signature of an ES256 JWS: (r, n - s).
fn mirrored(jws: &str) -> String {
    const ORDER: (u128, u128) = (0xffffffff00000000ffffffffffffffff, 0xbce6faada7179e84f3b9cac2fc632551);
    let (signed, signature) = jws.rsplit_once('.').unwrap();
    let signature = URL_SAFE_NO_PAD.decode(signature).unwrap();
    let half = |start: usize| u128::from_be_bytes(signature[start..start + 16].try_into().unwrap());
    let (low, borrow) = ORDER.1.overflowing_sub(half(48));
    let high = ORDER.0 - half(32) - u128::from(borrow);
    format!("{signed}.{}", base64url(&[&signature[..32], &high.to_be_bytes(), &low.to_be_bytes()].concat()))
}

on_both! {
    /// 9635-2-b 9635-7.3.3-a 9635-7.3.4-a 9635-7.3.4-e 9635-7.3.4-f 9635-2.1.1-d 9635-11.2-a
    async fn a_grant_keeps_its_proof_method_for_life(database) {
        let world = World::with_rule(database, &read()).await;
        for method in SIGNING {
            let mut held = granted(&world, method).await;
            assert_eq!(world.introspect("tools", held.token()).await["key"], jwk(&held.key, method));
            for other in SIGNING {
                let asked = json!({"access_token": held.token(), "proof": other});
                assert_eq!(world.as_server("tools", "introspect", asked).send().await.ok()["active"], other == method);
            }
            let change = held.continuation(&world, Method::PATCH).json(&json!({"access_token": {"access": read()}}));
            for other in SIGNING.into_iter().filter(|other| *other != method) {
                change.clone().proved(&held.key, other).send().await.refused("invalid_client");
            }
            held.response = change.proved(&held.key, method).send().await.ok();
            let rotated = held.management(&world, Method::POST).proved(&held.key, method).send().await.ok();
            let token = rotated["access_token"]["value"].as_str().unwrap();
            assert!(world.is_active(token).await);
            held.continuation(&world, Method::DELETE).proved(&held.key, method).send().await.ok();
            assert!(!world.is_active(token).await);
        }
    }

    /// 9635-7.3-a 9635-7.3-c 9635-7.3.3-b 9635-7.3.3-c 9635-7.3.3-d 9635-7.3.3-g 9635-7.3.4-b 9635-7.3.4-c 9635-7.3.4-g
    async fn each_member_of_the_jws_header_is_required_and_checked(database) {
        let world = World::with_rule(database, &read()).await;
        let (key, now) = (world.key("bot"), world.now().unix_timestamp());
        for (method, other) in [(Jwsd, Jws), (Jws, Jwsd)] {
            let request = asking(&world, json!({"key": jwk(&key, method)}));
            let endpoint = world.grant_endpoint();
            let faults = json!({
                "typ": [null, "JWT", format!("gnap-binding+{method}"), format!("gnap-binding-{other}"),
                    format!("gnap-binding-rotation-{method}")],
                "kid": [null, "another"],
                "alg": ["none", "HS256", "ES256", "Ed25519"],
                "htm": [null, "post", "PUT", 1],
                "uri": [null, "/gnap", format!("{endpoint}?x"), format!("{endpoint}#x"), format!("{endpoint}/")],
                "created": [null, now.to_string(), now - 1000, now + 1000, now * 1000, i64::MIN, i64::MAX, 1.5],
                "ath": [digest(b"no token was sent")],
                "nonce": [7],
                "crit": [["b64"]],
            });
            for (member, values) in faults.as_object().unwrap() {
                for value in values.as_array().unwrap() {
                    let reply = signed_with(request.clone(), &key, method, json!({member: value})).send().await;
                    assert!(reply.refused("invalid_client").contains(member), "{member}={value}: {}", reply.text);
                }
            }
            let forged = signed_with(request.clone(), &new_key(), method, json!({"kid": key.public().kid()}));
            assert!(forged.send().await.refused("invalid_client").contains("does not verify"));
            request.send().await.refused("invalid_client");
            signed_with(request, &key, method, json!({})).send().await.ok();
        }
    }

    /// 9635-7.3-d 9635-7.3.3-e 9635-7.3.4-d 9635-7.3.4-f
    async fn a_jws_covers_the_token_that_it_goes_with(database) {
        let world = World::with_rule(database, &read()).await;
        for method in [Jwsd, Jws] {
            let held = granted(&world, method).await;
            let rotation = held.management(&world, Method::POST);
            for draft in [rotation.clone(), rotation.clone().json(&json!({}))] {
                for ath in [Value::Null, digest(held.token().as_bytes()).into()] {
                    let reply = signed_with(draft.clone(), &held.key, method, json!({"ath": ath})).send().await;
                    assert!(reply.refused("invalid_client").contains("ath"));
                }
                signed_with(draft, &held.key, method, json!({})).send().await.ok();
            }
            // Without content, `jws` may also be read as asking for the detached type.
            signed_with(rotation, &held.key, method, json!({"typ": "gnap-binding-jwsd", "nonce": method})).send().await.ok();
        }
    }

    /// 9635-7.3.3-f 9635-7.3.4-e
    async fn content_cannot_be_changed_added_or_taken_away(database) {
        let world = World::with_rule(database, &read()).await;
        let key = world.key("bot");
        let request = asking(&world, json!({"key": jwk(&key, Jwsd)}));
        let mut padded = request.clone().proved(&key, Jwsd);
        padded.body.push(b' ');
        assert!(padded.send().await.refused("invalid_client").contains("payload"));
        let twice_encoded = compact(&key, &header_for(&request, &key, "gnap-binding-jwsd"), digest(&request.body).as_bytes());
        carrying(request, Jwsd, &twice_encoded).send().await.refused("invalid_client");

        for method in [Jwsd, Jws] {
            let held = granted(&world, method).await;
            let rotation = held.management(&world, Method::POST);
            rotation.clone().proved(&key, method).json(&json!({})).send().await.refused("invalid_client");
            let full = rotation.clone().json(&json!({})).proved(&key, method);
            let jws = full.headers.get("detached-jws").map_or(&full.body[..], |line| line.as_bytes());
            let emptied = rotation.header("detached-jws", str::from_utf8(jws).unwrap());
            assert!(emptied.send().await.refused("invalid_client").contains("payload"));
        }

        let wrapped = asking(&world, json!({"key": jwk(&key, HttpSig)})).proved(&new_key(), Jws).proved(&key, HttpSig);
        assert!(wrapped.send().await.refused("invalid_client").contains("application/json"));
        wrapped.bytes("a.b").header("content-type", "application/jose").send().await.refused("invalid_request");
    }

    /// 9635-11.10-b
    async fn a_jws_works_once_even_with_another_valid_signature(database) {
        let key = PrivateKey::generate(Algorithm::Es256).unwrap();
        let world = world_with_bot(database, &json!(key.public()).to_string()).await;
        for (method, nonce) in [(Jwsd, Value::Null), (Jws, Value::Null), (Jwsd, json!("a")), (Jws, json!("b"))] {
            let request = asking(&world, json!({"key": jwk(&key, method)}));
            let signed = signed_with(request.clone(), &key, method, json!({"nonce": nonce}));
            signed.send().await.ok();
            let jws = signed.headers.get("detached-jws").map_or(&signed.body[..], |line| line.as_bytes());
            let altered = carrying(request, method, &mirrored(str::from_utf8(jws).unwrap()));
            world.restart().await;
            for replay in [signed, altered] {
                assert!(replay.send().await.refused("invalid_client").contains("already used"));
            }
        }
    }

    /// 9635-7.3-e 9635-7.1.1-c
    async fn a_resource_server_proves_its_key_by_its_registered_method(database) {
        for method in [Jwsd, Jws] {
            let text = config("", "").replace("reserves = true", &format!("reserves = true\nproof = \"{method}\""));
            let world = World::with_config(database, &text).await;
            let (held, key) = (granted(&world, HttpSig).await, world.key("tools"));
            let asking_as = |server: Value| {
                world.draft(Method::POST, "/gnap/introspect").json(&json!({"resource_server": server, "access_token": held.token()}))
            };
            for server in [json!("tools"), json!({"key": "tools"}), json!({"key": jwk(&key, method)})] {
                let call = asking_as(server.clone()).proved(&key, method);
                assert_eq!(call.send().await.ok()["active"], true);
                assert!(call.send().await.refused("invalid_resource_server").contains("already used"));
                asking_as(server.clone()).proved(&key, HttpSig).send().await.refused("invalid_resource_server");
                asking_as(server).proved(&new_key(), method).send().await.refused("invalid_resource_server");
            }
        }
    }
}
