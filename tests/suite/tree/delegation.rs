use agnap::proof::{PrivateKey, jws};
use agnap::protocol::Jwks;
use http::Method;
use serde_json::{Value, json};

use super::{call, list, list_in};
use crate::support::{Held, World, new_key, on_both};

fn attested(world: &World, attestor: &PrivateKey, key: &PrivateKey, more: Value) -> Value {
    let now = world.now().unix_timestamp();
    let mut claims = json!({
        "iss": "runtime", "aud": world.grant_endpoint(), "runtime_ref": "session-1", "key_thumbprint": key.public().thumbprint(),
        "event": "start", "event_id": agnap::random::id(), "iat": now, "exp": now + 60,
    });
    claims.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    json!({"runtime_evidence": {"attestation": jws::sign(attestor, "agnap-runtime+jwt", &claims).unwrap()}})
}

/// A root that `alice` approved by hand, with this delegation policy.
async fn root_with(world: &World, delegation: Value) -> Held {
    let mut root = world.request(&world.key("bot"), &list(None), json!({})).await;
    world.decide(root.id(), json!({"decision": "approve", "delegation": delegation})).await.ok();
    root.poll(world).await.ok();
    root
}

async fn denial_of_child(world: &World, parent: &Held, offered: &Value, requested: &Value) -> String {
    let key = new_key();
    let delegation = parent.delegation(&parent.assertion_claims(world, &key, offered));
    world.grant_request(&key, requested, delegation).send().await.refused("request_denied").to_owned()
}

on_both! {
    async fn a_child_inherits_limits_and_gets_a_receipt(database) {
        let mut bounded = list(Some(5));
        bounded[0]["validity"] = json!({"not_after": "2999-01-01T00:00:00Z"});
        let world = World::with_rule(database, &list(None)).await;
        let root = world.bot_grant(&bounded).await;
        let child = root.delegate(&world, &list(None)).await;
        let key = new_key();
        let claims = child.assertion_claims(&world, &key, &list_in("a", Some(2)));
        let grandchild = world.request(&key, &list_in("a", None), child.delegation(&claims)).await;

        assert_eq!(child.response["access_token"]["access"], bounded);
        let mut inherited = list_in("a", Some(2));
        inherited[0]["validity"] = bounded[0]["validity"].clone();
        assert_eq!(grandchild.response["access_token"]["access"], inherited);
        let token = world.introspect("tools", grandchild.token()).await;
        assert_eq!((&token["root_grant"], &token["sub"], &token["key"]["jwk"]), (&json!(root.id()), &json!("alice"), &json!(key.public())));
        assert_eq!(call(&world, &grandchild, "b").await, "insufficient_access");

        // Another key takes over, and what the first signed still verifies.
        std::fs::remove_file(world.folder().join("data/signing.jwk")).unwrap();
        world.restart().await;
        let jwks: Jwks = serde_json::from_value(world.draft(Method::GET, "/gnap/jwks").send().await.ok()).unwrap();
        let signed = jws::Unverified::parse(grandchild.response["receipt"].as_str().unwrap()).unwrap();
        let payload = jwks.keys.iter().find_map(|key| signed.verify(key, "agnap-receipt+jwt").ok()).unwrap();
        let receipt: Value = serde_json::from_slice(payload).unwrap();
        let expected = json!({
            "receipt_id": receipt["receipt_id"].as_str().unwrap(), "root_ref": root.id(), "parent_ref": child.id(), "child_ref": grandchild.id(),
            "child_key_thumbprint": key.public().thumbprint(), "assertion_jti": claims["jti"], "access": inherited, "depth": 2,
            "iat": receipt["iat"].as_i64().unwrap(),
        });
        assert_eq!(receipt, expected);
        assert_eq!(world.view(root.id()).await["children"][0]["id"], child.id());
    }

    /// Promise 5.
    async fn a_wider_or_deeper_child_is_denied_in_every_mode(database) {
        let world = World::with_rule(database, &json!(["read"])).await;
        for mode in ["automatic", "manual"] {
            let root = root_with(&world, json!({"mode": mode, "max_depth": 2})).await;
            let mut child = root.delegate(&world, &list_in("a", Some(3))).await;
            assert_eq!(child.is_issued(), mode == "automatic");
            child.approve_if_pending(&world).await;
            let mut later = list_in("a", None);
            later[0]["validity"] = json!({"not_after": "2999-01-01T00:00:00Z"});
            assert!(denial_of_child(&world, &child, &list(None), &list_in("a", None)).await.contains("repository"));
            assert!(denial_of_child(&world, &child, &list_in("a", Some(4)), &list_in("a", None)).await.contains("parent"));
            assert!(denial_of_child(&world, &child, &list_in("a", Some(1)), &list_in("a", Some(2))).await.contains("assertion"));
            assert!(denial_of_child(&world, &child, &list_in("a", None), &list_in("a", Some(4))).await.contains("parent"));
            denial_of_child(&world, &child, &json!(["read"]), &json!(["read"])).await;

            let mut grandchild = child.delegate(&world, &later).await;
            grandchild.approve_if_pending(&world).await;
            assert_eq!(world.view(grandchild.id()).await["expires_at"], world.view(root.id()).await["expires_at"]);
            assert!(denial_of_child(&world, &grandchild, &list_in("a", None), &list_in("a", None)).await.contains("depth 3"));
            assert!(child.modify(&world, &list(None)).await.refused("request_denied").contains("assertion"));
            assert_eq!(call(&world, &child, "a").await, "allow");
        }
        let root = root_with(&world, json!({"mode": "none"})).await;
        assert!(denial_of_child(&world, &root, &list(None), &list(None)).await.contains("no delegation"));
    }

    async fn a_bad_assertion_is_denied(database) {
        let world = World::with_rule(database, &list(None)).await;
        let (root, key, now) = (world.bot_grant(&list(None)).await, new_key(), world.now().unix_timestamp());
        let request = |key: &PrivateKey, delegation| world.grant_request(key, &list(None), delegation);
        for (member, value, hint) in [
            ("aud", json!("https://other.example/gnap"), "aud"),
            ("child_key_thumbprint", json!(new_key().public().thumbprint()), "another key"),
            ("parent_ref", json!("0123456789abcdefghjkmnpq"), "parent_ref"),
            ("exp", json!(now - 1), "expired"),
            ("exp", json!(now + 400), "300 seconds"),
            ("iat", json!(now + 9999), "future"),
            ("jti", json!(""), "ids"),
            ("ceilings", json!({}), "ceilings"),
        ] {
            let mut claims = root.assertion_claims(&world, &key, &list(None));
            claims[member] = value;
            let reply = request(&key, root.delegation(&claims)).send().await;
            assert!(reply.refused("request_denied").contains(hint), "{member}: {}", reply.text);
        }
        let claims = root.assertion_claims(&world, &key, &list(None));
        for assertion in [jws::sign(&key, "agnap-delegation+jwt", &claims).unwrap(), jws::sign(&root.key, "JWT", &claims).unwrap(), "a.b.c".into()] {
            request(&key, json!({"delegation": {"assertion": assertion}})).send().await.refused("request_denied");
        }
        let child = world.request(&key, &list(None), root.delegation(&claims)).await;
        world.restart().await;
        assert!(request(&key, root.delegation(&claims)).send().await.refused("request_denied").contains("jti"));
        for ancestor in [&root.key, &child.key] {
            let delegation = child.delegation(&child.assertion_claims(&world, ancestor, &list(None)));
            assert!(request(ancestor, delegation).send().await.refused("request_denied").contains("key of its own"));
        }
    }

    async fn a_manual_child_waits_for_the_owner_and_makes_no_new_budget(database) {
        let world = World::with_rule(database, &json!(["read"])).await;
        let mut root = root_with(&world, json!({"mode": "manual"})).await;
        root.modify(&world, &list(Some(3))).await.ok();
        let (mut first, mut refused, mut orphan) = (root.delegate(&world, &list(None)).await, root.delegate(&world, &list(None)).await, root.delegate(&world, &list(None)).await);
        assert_eq!(world.view(first.id()).await["parent"], root.id());
        world.decide(first.id(), json!({"decision": "approve", "access": list_in("a", None)})).await.ok();
        first.poll(&world).await.ok();
        assert!(first.response["receipt"].is_string());
        assert_eq!(call(&world, &root, "a").await, "allow");
        assert_eq!(super::exhaust(&world, &first, "a").await, 2);
        assert!(first.modify(&world, &list(None)).await.ok()["access_token"].is_null());

        world.decide(refused.id(), json!({"decision": "deny"})).await.ok();
        refused.poll(&world).await.refused("user_denied");
        world.approve(orphan.id()).await;
        world.revoke(root.id()).await;
        orphan.poll(&world).await.refused("invalid_continuation");
        assert_eq!(world.as_owner("alice", Method::GET, "/grants?state=pending", None).await.ok()["grants"], json!([]));
    }

    /// Promise 7.
    async fn ending_a_grant_ends_its_subtree_and_nothing_else(database) {
        let world = World::with_rule(database, &list(None)).await;
        let mut line = vec![world.bot_grant(&list(None)).await];
        for depth in 0..32 {
            line.push(line[depth].delegate(&world, &list(None)).await);
        }
        assert!(denial_of_child(&world, &line[32], &list(None), &list(None)).await.contains("depth 33"));
        let sibling = line[0].delegate(&world, &list(None)).await;
        assert_eq!(line[20].cancel(&world).await.status, 204);
        world.revoke(line[30].id()).await;
        assert_eq!((call(&world, &line[19], "a").await.as_str(), call(&world, &line[25], "a").await.as_str()), ("allow", "invalid_token"));
        world.revoke(line[1].id()).await;
        for (depth, held) in line.iter_mut().enumerate() {
            assert_eq!(world.is_active(held.token()).await, depth == 0);
            assert_eq!(held.rotate(&world).await.status == 200, depth == 0);
        }
        assert_eq!(call(&world, &sibling, "a").await, "allow");
        assert!(denial_of_child(&world, &line[5], &list(None), &list(None)).await.contains("is over"));
        world.clean_up().await;
        assert_eq!(world.as_owner("alice", Method::GET, "/grants?state=revoked", None).await.ok()["grants"].as_array().unwrap().len(), 31);
    }

    async fn an_attestor_gives_fresh_keys_a_rules_permission_and_budget(database) {
        let world = World::with_config(database, &(World::PARTIES.to_owned() + World::rule(&list(Some(3))).replace("client =", "attestor =").as_str())).await;
        let (runtime, key) = (world.key("bot"), new_key());
        let never_issued = async |key: &PrivateKey, more: Value| {
            let reply = world.grant_request(key, &list(None), more).send().await;
            assert!((400..500).contains(&reply.status), "{}", reply.text);
        };
        never_issued(&runtime, json!({})).await;
        never_issued(&key, attested(&world, &new_key(), &key, json!({}))).await;
        never_issued(&key, attested(&world, &runtime, &new_key(), json!({}))).await;
        for wrong in [json!({"aud": "x"}), json!({"exp": 1}), json!({"event": "stop"}), json!({"parent_runtime_ref": "session-0"})] {
            never_issued(&key, attested(&world, &runtime, &key, wrong)).await;
        }
        let evidence = attested(&world, &runtime, &key, json!({}));
        let root = world.request(&key, &list(None), evidence.clone()).await;
        never_issued(&key, evidence).await;

        let child_key = new_key();
        let as_child = |mut evidence: Value| {
            evidence["delegation"] = root.delegation(&root.assertion_claims(&world, &child_key, &list(None)))["delegation"].take();
            evidence
        };
        never_issued(&child_key, as_child(json!({}))).await;
        for parent in [json!(null), json!("session-9")] {
            never_issued(&child_key, as_child(attested(&world, &runtime, &child_key, json!({"parent_runtime_ref": parent})))).await;
        }
        let lineage = json!({"runtime_ref": "session-2", "parent_runtime_ref": "session-1"});
        let child = world.request(&child_key, &list(None), as_child(attested(&world, &runtime, &child_key, lineage))).await;
        assert_eq!(call(&world, &child, "a").await, "allow");
        let next_key = new_key();
        let next_session = world.request(&next_key, &list(None), attested(&world, &runtime, &next_key, json!({}))).await;
        assert_eq!(super::exhaust(&world, &next_session, "a").await, 2);
    }
}
