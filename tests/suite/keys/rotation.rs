//! Binding a token to a new key.

use agnap::proof::ProofMethod::{HttpSig, Jws, Jwsd};
use agnap::proof::{Algorithm, PrivateKey, ProofMethod, jws};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::Method;
use serde_json::{Value, json};

use super::jws::{carrying, compact, header_for, payload_for};
use super::{SIGNING, certify, config, granted, jwk, read};
use crate::support::{Draft, Held, Reply, World, new_key, on_both, operation};

/// An unsigned request to move the token to this key.
fn moving(world: &World, held: &Held, key: Value) -> Draft {
    held.management(world, Method::POST).json(&json!({"key": key}))
}

async fn try_move(world: &World, held: &Held, new: &PrivateKey, method: ProofMethod) -> Reply {
    moving(world, held, jwk(new, method)).proved_twice(&held.key, new, method).send().await
}

async fn moved(world: &World, held: &Held, key: PrivateKey, method: ProofMethod) -> Held {
    Held { response: try_move(world, held, &key, method).await.ok(), key }
}

/// Adds a second HTTP message signature, which covers these members of the first beside what every one must.
fn countersigned(draft: &Draft, key: &PrivateKey, tag: &str, members: &[&str]) -> Draft {
    let line = |name: &str| draft.headers[name].to_str().unwrap().to_owned();
    let mut lines =
        vec![("\"@method\"".to_owned(), "POST".to_owned()), ("\"@target-uri\"".to_owned(), draft.url.clone())];
    lines.extend(["content-digest", "authorization"].map(|name| (format!("\"{name}\""), line(name))));
    lines.extend(members.iter().map(|name| (format!("\"{name}\";key=\"sig1\""), line(name).replacen("sig1=", "", 1))));
    let names = lines.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(" ");
    let input =
        format!("({names});created={};keyid=\"{}\";tag=\"{tag}\"", draft.now.unix_timestamp(), key.public().kid());
    let base: String = lines.iter().map(|(name, value)| format!("{name}: {value}\n")).collect();
    let signature = STANDARD.encode(key.sign(format!("{base}\"@signature-params\": {input}").as_bytes()).unwrap());
    (draft.clone().header("signature-input", &format!("{}, next={input}", line("signature-input"))))
        .header("signature", &format!("{}, next=:{signature}:", line("signature")))
}

fn comments() -> Value {
    json!([operation("issues.comment", json!({}), Some(2))])
}

fn delegating(policy: &str) -> String {
    let rule = World::rule(&comments()).replace("mode = \"automatic\", max_depth = 32", policy);
    format!("{}{rule}", World::PARTIES)
}

on_both! {
    /// 9635-6.1.1-a 9635-6.1-c 9635-6.1-h 9635-6-b 9635-6.2-d 9635-7.3-g 9635-7.3.3.1-a 9635-7.3.4.1-a 9635-11.22-a
    async fn a_token_and_its_management_move_to_the_new_key_and_the_grant_stays(database) {
        let world = World::with_rule(database, &read()).await;
        for method in SIGNING {
            let sibling = granted(&world, method).await;
            let change = sibling.continuation(&world, Method::PATCH).json(&json!({"access_token": {"access": read()}}));
            let old = Held { response: change.proved(&sibling.key, method).send().await.ok(), ..sibling.clone() };
            let mut new = moved(&world, &old, PrivateKey::generate(Algorithm::Es256).unwrap(), method).await;
            let issued = &new.response["access_token"];
            assert_eq!((&issued["key"], &issued["access"]), (&jwk(&new.key, method), &read()));
            assert!(!world.is_active(old.token()).await);
            assert_eq!(world.introspect("tools", sibling.token()).await["key"], jwk(&old.key, method));

            try_move(&world, &old, &new_key(), method).await.refused("invalid_rotation");
            for verb in [Method::POST, Method::DELETE] {
                old.management(&world, verb).proved(&old.key, method).send().await.refused("invalid_client");
            }
            old.continuation(&world, Method::DELETE).proved(&new.key, method).send().await.refused("invalid_client");

            // As after a lost answer: the earlier management token, with the new key.
            world.restart().await;
            new.response = old.management(&world, Method::POST).proved(&new.key, method).send().await.ok();
            assert_eq!(world.introspect("tools", new.token()).await["key"], jwk(&new.key, method));
            for _ in 0..2 {
                assert_eq!(new.management(&world, Method::DELETE).proved(&new.key, method).send().await.status, 204);
            }
            try_move(&world, &new, &new_key(), method).await.refused("invalid_rotation");

            let last = moved(&world, &sibling, new_key(), method).await;
            old.continuation(&world, Method::DELETE).proved(&old.key, method).send().await.ok();
            assert!(!world.is_active(last.token()).await);
            try_move(&world, &last, &new_key(), method).await.refused("invalid_rotation");
        }
    }

    /// 9635-6.1.1-d 9635-6.1.1-e 9635-7.3-h
    async fn both_keys_must_sign_by_the_same_method(database) {
        let world = World::with_rule(database, &read()).await;
        for method in SIGNING {
            let (held, new, other) = (granted(&world, method).await, new_key(), new_key());
            let request = || moving(&world, &held, jwk(&new, method));
            let changed = jwk(&new, if method == Jws { Jwsd } else { Jws });
            for draft in [
                request(),
                request().proved(&held.key, method),
                request().proved(&new, method),
                request().proved_twice(&new, &held.key, method),
                request().proved_twice(&held.key, &other, method),
                request().proved_twice(&other, &new, method),
                request().token(held.token()).proved_twice(&held.key, &new, method),
                moving(&world, &held, changed).proved_twice(&held.key, &new, method),
                moving(&world, &held, json!("unknown")).proved_twice(&held.key, &new, method),
            ] {
                draft.send().await.refused("invalid_rotation");
            }
            assert_eq!(world.introspect("tools", held.token()).await["key"], jwk(&held.key, method));

            // A rotation to the same key is the one whose replay would still verify.
            let same = moving(&world, &held, jwk(&held.key, method)).proved_twice(&held.key, &held.key, method);
            same.send().await.ok();
            assert!(same.send().await.refused("invalid_rotation").contains("already used"));
        }
    }

    /// 9635-7.3.1.1-a 9635-7.3.1.1-b 9635-7.3.1.1-c 9635-6.1.1-e
    async fn the_new_http_signature_must_cover_the_old_one(database) {
        let world = World::with_rule(database, &read()).await;
        let (held, new) = (granted(&world, HttpSig).await, new_key());
        let both = ["signature", "signature-input"];
        let first = moving(&world, &held, jwk(&new, HttpSig)).signed(&held.key);
        for (tag, members) in [("gnap", &both[..]), ("gnap-rotate", &both[..1]), ("gnap-rotate", &both[1..]), ("gnap-rotate", &[])] {
            let reply = countersigned(&first, &new, tag, members).send().await;
            assert!(reply.refused("invalid_rotation").contains("the new key is not proved"), "{}", reply.text);
        }
        let stated = json!({"proof": {"method": "httpsig", "alg": "ed25519", "content-digest-alg": "sha-256"}, "jwk": new.public()});
        let reply = moving(&world, &held, stated).proved_twice(&held.key, &new, HttpSig).send().await;
        assert!(reply.refused("invalid_rotation").contains("parameters"));
        countersigned(&first, &new, "gnap-rotate", &both).send().await.ok();
    }

    /// 9635-7.3.3.1-a 9635-7.3.4.1-a
    async fn the_inner_jws_must_have_the_rotation_type(database) {
        let world = World::with_rule(database, &read()).await;
        for method in [Jwsd, Jws] {
            let (plain, rotation) = (format!("gnap-binding-{method}"), format!("gnap-binding-rotation-{method}"));
            for (inner, outer, passes) in [(&plain, &plain, false), (&rotation, &plain, true), (&rotation, &rotation, true)] {
                let (held, new) = (granted(&world, method).await, new_key());
                let draft = moving(&world, &held, jwk(&new, method));
                let inner = compact(&held.key, &header_for(&draft, &held.key, inner), &payload_for(&draft, method));
                let outer = compact(&new, &header_for(&draft, &new, outer), inner.as_bytes());
                let reply = carrying(draft, method, &outer).send().await;
                assert_eq!((reply.status == 200, world.is_active(held.token()).await), (passes, !passes), "{}", reply.text);
            }
        }
    }

    /// 9635-6.1.1-a
    async fn the_new_key_may_be_a_certificate_or_a_reference(database) {
        let world = World::with_config(database, &config("", "[[client]]\nid = \"next\"\nkey = \"next.pub.jwk\"")).await;
        let next = world.key("next");
        let certified = json!({"proof": "httpsig", "cert": certify(&next).0.to_base64()});
        for (stated, bound) in [(json!("next"), jwk(&next, HttpSig)), (certified.clone(), certified)] {
            let held = granted(&world, HttpSig).await;
            let answer = moving(&world, &held, stated).proved_twice(&held.key, &next, HttpSig).send().await.ok();
            assert_eq!(world.introspect("tools", answer["access_token"]["value"].as_str().unwrap()).await["key"], bound);
        }
    }

    /// 9635-6.1.1-f
    async fn operations_do_not_change_hands_where_the_owner_controls_delegation(database) {
        for policy in ["mode = \"none\"", "mode = \"manual\"", "mode = \"automatic\", max_depth = 0"] {
            let world = World::with_config(database, &delegating(policy)).await;
            let held = world.bot_grant(&comments()).await;
            try_move(&world, &held, &new_key(), HttpSig).await.refused("key_rotation_not_supported");
            assert_eq!(world.introspect("tools", held.token()).await["key"], jwk(&held.key, HttpSig));
            moved(&world, &held, held.key.clone(), HttpSig).await;

            let mixed = world.bot_grant(&json!(["read", comments()[0]])).await;
            try_move(&world, &mixed, &new_key(), HttpSig).await.refused("key_rotation_not_supported");
            moved(&world, &world.bot_grant(&read()).await, new_key(), HttpSig).await;
        }
    }

    /// 9635-6.1.1-f
    async fn a_move_counts_as_a_level_and_draws_on_the_same_allowance(database) {
        let world = World::with_config(database, &delegating("mode = \"automatic\", max_depth = 2")).await;
        let root = world.bot_grant(&comments()).await;
        let child = root.delegate(&world, &comments()).await;
        let from_child = moved(&world, &child, new_key(), HttpSig).await;
        let from_root = moved(&world, &moved(&world, &root, new_key(), HttpSig).await, new_key(), HttpSig).await;
        for held in [&from_child, &from_root] {
            assert!(try_move(&world, held, &new_key(), HttpSig).await.refused("key_rotation_not_supported").contains("depth"));
            assert_eq!(world.reserve(held.token(), "issues.comment", json!({})).await["decision"], "allow");
        }
        assert_eq!(world.reserve(from_root.token(), "issues.comment", json!({})).await["code"], "ceiling_reached");

        let log = world.as_owner("alice", Method::GET, &format!("/grants/{}/audit", root.id()), None).await;
        for role in ["to the key ", "client:"] {
            assert!(log.text.contains(&format!("{role}{}", from_root.key.public().thumbprint())), "{}", log.text);
        }

        let mut ask = root.ask(&world, &json!([operation("issues.delete", json!({}), Some(1))])).await;
        ask.approve_if_pending(&world).await;
        assert!(try_move(&world, &ask, &new_key(), HttpSig).await.refused("key_rotation_not_supported").contains("ask"));
    }

    /// 9635-6.1.1-f
    async fn operations_do_not_move_to_a_key_that_no_runtime_attested(database) {
        let text = delegating("mode = \"automatic\"").replace("client = \"bot", "attestor = \"runtime");
        let world = World::with_config(database, &text).await;
        let (key, now) = (new_key(), world.now().unix_timestamp());
        let claims = json!({"iss": "runtime", "aud": world.grant_endpoint(), "runtime_ref": "session", "event": "start",
            "key_thumbprint": key.public().thumbprint(), "event_id": "1", "iat": now, "exp": now + 120});
        let attestation = jws::sign(&world.key("runtime"), "agnap-runtime+jwt", &claims).unwrap();
        let held = world.request(&key, &comments(), json!({"runtime_evidence": {"attestation": attestation}})).await;
        let reply = try_move(&world, &held, &new_key(), HttpSig).await;
        assert!(reply.refused("key_rotation_not_supported").contains("runtime_evidence"));
    }

    /// 9635-6.1.1-e 9635-6.1.1-a
    async fn a_bearer_token_has_no_key_to_change_and_a_jwt_names_its_new_one(database) {
        let options = "reserves = true\nbearer_tokens = true\ntoken_format = 'jwt-signed'";
        let world = World::with_config(database, &config("", "").replace("reserves = true", options)).await;
        let flagged = json!({"access_token": {"access": read(), "flags": ["bearer"]}});
        let bearer = world.request(&world.key("bot"), &read(), flagged).await;
        assert!(try_move(&world, &bearer, &new_key(), HttpSig).await.refused("invalid_rotation").contains("bearer"));

        let new = moved(&world, &granted(&world, Jwsd).await, new_key(), Jwsd).await;
        let claims: Value = serde_json::from_slice(jws::Unverified::parse(new.token()).unwrap().payload()).unwrap();
        assert_eq!((&claims["cnf"]["jkt"], &claims["key"]), (&json!(new.key.public().thumbprint()), &jwk(&new.key, Jwsd)));
    }

    /// 9635-11.22-a
    async fn of_racing_moves_one_wins(database) {
        let world = World::with_rule(database, &read()).await;
        let held = granted(&world, HttpSig).await;
        let keys: Vec<_> = (0..8).map(|_| new_key()).collect();
        let replies = futures_util::future::join_all(keys.iter().map(|key| try_move(&world, &held, key, HttpSig))).await;
        assert_eq!(replies.iter().filter(|reply| reply.status == 200).count(), 1);
    }

    async fn a_derived_grant_lies_deeper_by_each_move_of_its_token(database) {
        let access = json!([{"type": "photo-api"}, "read"]);
        let rule = World::rule(&access).replace("max_depth = 32", "max_depth = 2");
        let world = World::with_config(database, &format!("{}\nmay_derive = [\"read\"]\n{rule}", World::PARTIES)).await;
        let photos = world.key("photos");
        let derive = async |from: &Held| {
            world.grant_request(&photos, &read(), json!({"existing_access_token": from.token()})).send().await
        };
        let delegate_from = async |derived: Reply| {
            let (derived, child) = (Held { key: photos.clone(), response: derived.ok() }, new_key());
            let offer = derived.delegation(&derived.assertion_claims(&world, &child, &read()));
            world.grant_request(&child, &read(), offer).send().await
        };

        let unmoved = world.bot_grant(&access).await;
        delegate_from(derive(&unmoved).await).await.ok();
        let once = moved(&world, &unmoved, new_key(), HttpSig).await;
        assert!(delegate_from(derive(&once).await).await.refused("request_denied").contains("at depth 3"));
        let twice = moved(&world, &once, new_key(), HttpSig).await;
        assert!(derive(&twice).await.refused("request_denied").contains("at depth 3"));
    }
}
