//! Whatever is wrong with a request, it gets a 4xx that says what to fix, and changes nothing.

use agnap::proof::{Algorithm, PrivateKey};
use futures_util::future::join_all;
use http::Method;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::{read, stranger, with_finish};
use crate::support::{Draft, World, new_key, on_both, operation};

fn raw_request(world: &World, body: impl Into<Vec<u8>>) -> Draft {
    world.draft(Method::POST, "/gnap").bytes(body).signed(&world.key("bot"))
}

fn nested(depth: usize) -> String {
    format!("{}{{\"wildcard\":true}}{}", "{\"fields\":{\"a\":".repeat(depth - 1), "}}".repeat(depth - 1))
}

on_both! {
    /// 9635-2-a 9635-2-c 9635-2.1-a 9635-2.1.1-a 9635-2.1.2-b 9635-2.1.2-c 9635-2.3.2-b 9635-2.5-a 9635-2.5.2-a 9635-3.6-a
    /// 9635-3.6-c 9635-3.6-h 9635-7.1-a 9635-7.1-b 9635-7.1-c 9635-7.1-d 9635-8-a 9635-2.3-g
    async fn a_malformed_request_is_told_what_to_fix(database) {
        let world = World::with_rule(database, &read()).await;
        let (bot, before) = (world.key("bot"), world.dump().await);
        let jwk = json!(bot.public());
        let changed = |member: &str, value: Value| {
            let mut jwk = jwk.clone();
            jwk[member] = value;
            json!({"client": {"key": {"proof": "httpsig", "jwk": jwk}}})
        };
        let finish = |uri: &str| json!({"interact": {"start": ["redirect"], "finish": {"method": "redirect", "uri": uri, "nonce": "n"}}});
        let cases = [
            (json!({"client": null}), "client"),
            (json!({"client": 7}), "client"),
            (json!({"client": {}}), "key"),
            (json!({"client": {"key": {"jwk": jwk}}}), "proof"),
            (json!({"client": {"key": {"proof": "httpsig", "jwk": bot.to_jwk()}}}), "private"),
            (json!({"client": {"key": {"proof": "httpsig", "jwk": jwk}, "display": {"uri": "/relative"}}}), "display.uri"),
            (changed("alg", json!("none")), "alg"),
            (changed("kid", Value::Null), "kid"),
            (changed("kty", json!("oct")), "oct"),
            (json!({"access_token": null}), "access_token"),
            (json!({"access_token": "read"}), "access_token"),
            (json!({"access_token": {}}), "access"),
            (json!({"access_token": []}), "access_token"),
            (json!({"access_token": {"access": []}}), "1 to 1000"),
            (json!({"access_token": {"access": [{"actions": ["read"]}]}}), "type"),
            (json!({"access_token": {"access": [operation("issues.list", json!({"a": {"prefix": "x"}}), None)]}}), "prefix"),
            (json!({"access_token": [{"access": ["read"]}]}), "label"),
            (json!({"access_token": [{"access": ["read"], "label": "a"}, {"access": ["read"], "label": "a"}]}), "label"),
            (json!({"interact": {}}), "start"),
            (json!({"interact": {"start": ["redirect"], "finish": {"method": "redirect", "uri": "https://a.example/"}}}), "nonce"),
            (finish("/relative"), "absolute"),
            (finish("https://client.example/cb#fragment"), "fragment"),
            (finish("https://client.example@evil.example/cb"), "user"),
            (finish("http://client.example/cb"), "https"),
            (finish("javascript:alert(1)"), "https"),
            (finish("data:text/html,x"), "https"),
        ];
        for (more, hint) in cases {
            let reply = world.grant_request(&bot, &read(), more.clone()).send().await;
            assert!(reply.refused("invalid_request").contains(hint), "{more}: {}", reply.text);
            assert_eq!(reply.json.as_object().unwrap().len(), 1);
            assert_eq!(reply.header("cache-control"), Some("no-store"));
        }
        for body in [&b"{"[..], b"[]", b"null", b"\xff\xfe", b"{\"a\":1,\"a\":2}", b"{} {}"] {
            raw_request(&world, body).send().await.refused("invalid_request");
        }
        let as_text = world.grant_request(&bot, &read(), json!({})).header("content-type", "text/plain");
        assert!(as_text.send().await.refused("invalid_request").contains("application/json"));
        assert_eq!(world.dump().await, before);
    }

    async fn nesting_is_bounded_before_it_is_followed(database) {
        let world = World::with_rule(database, &json!([operation("issues.list", json!({"a": {"wildcard": true}}), None)])).await;
        let with_constraint = |constraint: &str| {
            let access = json!([operation("issues.list", json!({"a": "HERE"}), None)]);
            let body = world.grant_request(&world.key("bot"), &access, json!({})).body;
            raw_request(&world, String::from_utf8(body).unwrap().replace("\"HERE\"", constraint))
        };
        let limit = agnap::authority::limits::MAX_NESTING;
        let deepest = with_constraint(&nested(limit)).send().await.ok();
        world.restart().await;
        assert!(world.is_active(deepest["access_token"]["value"].as_str().unwrap()).await);
        for depth in [limit + 1, 100_000] {
            let reply = with_constraint(&nested(depth)).send().await;
            assert!(reply.refused("invalid_request").contains("deep"), "{}", reply.text);
        }
    }

    async fn a_known_key_may_send_more_than_a_stranger(database) {
        let world = World::with_rule(database, &read()).await;
        let padded = |bytes: usize| json!({"interact": {"start": ["redirect"]}, "padding": "x".repeat(bytes)});
        world.grant_request(&new_key(), &read(), padded(60 << 10)).send().await.ok();
        world.grant_request(&world.key("bot"), &read(), padded(2000 << 10)).send().await.ok();
        let before = world.dump().await;
        for (key, bytes, limit) in [(new_key(), 64 << 10, "64 KiB"), (world.key("bot"), 2 << 20, "2 MiB")] {
            let reply = world.grant_request(&key, &read(), padded(bytes)).send().await;
            assert!(reply.refused("invalid_request").contains(limit) && reply.status == 413, "{}", reply.text);
        }
        assert_eq!(world.dump().await, before);
    }

    /// 9635-2.3-a 9635-7.1-h 9635-7.3-a 9635-7.3-c 9635-7.3.1-f 9635-7.3.1-j 9635-7.3.1-p
    async fn a_bad_proof_is_refused_with_its_cause(database) {
        let world = World::with_rule(database, &read()).await;
        let (bot, before) = (world.key("bot"), world.dump().await);
        let good = world.grant_request(&bot, &read(), json!({}));
        let unsigned = || world.draft(Method::POST, "/gnap").bytes(good.body.clone());
        let altered = |change: &dyn Fn(&mut Draft)| {
            let mut draft = good.clone();
            change(&mut draft);
            draft
        };
        let at = |seconds| Draft { now: world.now() + time::Duration::seconds(seconds), ..unsigned() }.signed(&bot);
        let mut same_kid = new_key().to_jwk();
        same_kid["kid"] = bot.public().kid().into();
        let cases = [
            (unsigned(), "Signature"),
            (altered(&|draft| drop(draft.headers.remove("signature"))), "Signature"),
            (altered(&|draft| drop(draft.headers.remove("signature-input"))), "Signature-Input"),
            (altered(&|draft| drop(draft.headers.remove("content-digest"))), "igest"),
            (altered(&|draft| draft.body = String::from_utf8_lossy(&draft.body).replace("read", "edit").into()), "igest"),
            (altered(&|draft| draft.url += "?x=1"), "/gnap?x=1"),
            (unsigned().signed(&PrivateKey::from_jwk(&same_kid).unwrap()), world.url.as_str()),
            (at(-125), "created"),
            (at(125), "created"),
        ];
        for (draft, hint) in cases {
            let reply = draft.send().await;
            assert!(reply.refused("invalid_client").contains(hint), "{hint}: {}", reply.text);
        }
        assert_eq!(world.dump().await, before);
        at(-115).send().await.ok();
        raw_request(&world, format!(" \n{:#}\r\n", serde_json::from_slice::<Value>(&good.body).unwrap())).send().await.ok();
    }

    /// 9635-7.3.1-n 9635-7.3.1-c
    async fn every_algorithm_signs_a_request(database) {
        let world = World::new(database).await;
        for algorithm in [Algorithm::Ed25519, Algorithm::Es256, Algorithm::Es384, Algorithm::Rs256, Algorithm::Ps256, Algorithm::Ps512] {
            let mut agent = world.request(&PrivateKey::generate(algorithm).unwrap(), &read(), with_finish()).await;
            assert_eq!(agent.cancel(&world).await.status, 204);
        }
    }

    /// Promise 2. 9635-7.3.1-l
    async fn a_signed_request_works_once_anywhere(database) {
        let world = World::with_rule(database, &read()).await;
        let (bot, other) = (world.key("bot"), world.add_instance().await);
        let with_nonce = world.grant_request(&bot, &read(), json!({}));
        let unsigned = world.draft(Method::POST, "/gnap").bytes(with_nonce.body.clone());
        let without_nonce = unsigned.clone().signed_with_nonce(&bot, None);
        for draft in [&with_nonce, &without_nonce] {
            let copies: Vec<_> = (0..20).map(|n| draft.clone().to(if n % 2 == 0 { other } else { world.address })).collect();
            let replies = join_all(copies.iter().map(Draft::send)).await;
            assert_eq!(replies.iter().filter(|reply| reply.status == 200).count(), 1);
        }
        world.restart().await;
        let before = world.dump().await;
        for draft in [&with_nonce, &without_nonce] {
            assert!(draft.send().await.refused("invalid_client").contains("nonce"));
        }
        assert_eq!(world.dump().await, before);

        unsigned.clone().signed_with_nonce(&bot, Some("once")).send().await.ok();
        world.grant_request(&bot, &read(), json!({"other": 1})).send().await.ok();
        let later = Draft { now: world.now() + time::Duration::seconds(2), ..unsigned };
        later.signed_with_nonce(&bot, Some("once")).send().await.refused("invalid_client");
    }

    async fn one_kind_of_single_use_value_does_not_spend_another(database) {
        let access = json!([operation("issues.list", json!({}), None)]);
        let world = World::with_rule(database, &access).await;
        let (root, key, value) = (world.bot_grant(&access).await, new_key(), "the-same-value-everywhere");
        let mut claims = root.assertion_claims(&world, &key, &access);
        claims["jti"] = value.into();
        let body = world.grant_request(&key, &access, root.delegation(&claims)).body;
        let child = world.draft(Method::POST, "/gnap").bytes(body).signed_with_nonce(&key, Some(value)).send().await.ok();
        let body = json!({
            "resource_server": "tools", "access_token": child["access_token"]["value"], "operation": "issues.list",
            "reservation": value, "proof_id": value, "idempotency_key": value,
        });
        let reserve = world.draft(Method::POST, "/gnap/reserve").json(&body).signed_with_nonce(&world.key("tools"), Some(value));
        assert_eq!(reserve.send().await.ok()["decision"], "allow");
    }

    /// Promise 2. 9635-5-b 9635-6-b 9635-7.3-d 9767-3.2-a
    async fn no_route_takes_a_token_without_its_key(database) {
        let world = World::with_rule(database, &read()).await;
        let agent = world.bot_grant(&read()).await;
        world.advance(5);
        let as_server = |endpoint: &str, body| {
            world.draft(Method::POST, &format!("/gnap/{endpoint}")).bytes(world.as_server("tools", endpoint, body).body).token(agent.token())
        };
        let as_owner = |method, route: String| world.draft(method, &format!("/owner/api{route}")).token(agent.token());
        let routes = [
            (agent.continuation(&world, Method::POST), "invalid_client"),
            (agent.continuation(&world, Method::PATCH).json(&json!({})), "invalid_client"),
            (agent.continuation(&world, Method::DELETE), "invalid_client"),
            (agent.management(&world, Method::POST), "invalid_client"),
            (agent.management(&world, Method::DELETE), "invalid_client"),
            (as_server("introspect", json!({"access_token": agent.token()})), "invalid_resource_server"),
            (as_server("reserve", World::reservation(agent.token(), "issues.list", json!({}))), "invalid_resource_server"),
            (as_server("settle", json!({"settlements": []})), "invalid_resource_server"),
            (as_server("operations", json!({"operations": []})), "invalid_resource_server"),
            (as_owner(Method::GET, "/grants".into()), "invalid_owner"),
            (as_owner(Method::GET, format!("/grants/{}", agent.id())), "invalid_owner"),
            (as_owner(Method::GET, format!("/grants/{}/audit", agent.id())), "invalid_owner"),
            (as_owner(Method::DELETE, format!("/grants/{}", agent.id())), "invalid_owner"),
            (as_owner(Method::POST, format!("/grants/{}/decision", agent.id())), "invalid_owner"),
            (as_owner(Method::GET, "/reservations".into()), "invalid_owner"),
            (as_owner(Method::POST, "/reservations/any".into()), "invalid_owner"),
        ];
        // The owner is shown the number of failed proofs, which is all that may change.
        let without_tally = async || -> Vec<_> { world.dump().await.into_iter().filter(|row| !row.contains("\"descendants\"") && !row.contains("failed_proofs")).collect() };
        let before = without_tally().await;
        for (draft, code) in routes {
            draft.send().await.refused(code);
            draft.signed(&new_key()).send().await.refused(code);
        }
        assert_eq!(without_tally().await, before);
    }

    async fn strangers_are_rate_limited_and_known_keys_are_not(database) {
        let world = World::with_rule(database, &read()).await;
        let large = json!({"interact": {"start": ["redirect"]}, "padding": "x".repeat(60 << 10)});
        let mut refusal = None;
        for _ in 0..400 {
            let reply = world.grant_request(&new_key(), &read(), large.clone()).send().await;
            if reply.status != 200 {
                refusal = Some(reply);
                break;
            }
        }
        let refusal = refusal.expect("the limit is reached");
        assert!(refusal.refused("too_many_attempts").contains("unknown keys") && refusal.header("retry-after").is_some());
        world.grant_request(&world.key("bot"), &read(), large).send().await.ok();
        world.advance(60);
        stranger(&world, with_finish()).await;
    }

    /// Each request is validly signed, with one value in it replaced or removed.
    async fn no_mutation_of_a_request_is_a_server_error(database) {
        let access = json!([operation("payment.create", json!({"amount": {"range": {"max": "9"}}}), Some(900)), "read"]);
        let world = World::with_rule(database, &access).await;
        let agent = world.bot_grant(&access).await;
        let mut reserve = World::reservation(agent.token(), "payment.create", json!({"amount": "1"}));
        reserve["idempotency_key"] = "key".into();
        let drafts = [
            (world.grant_request(&agent.key, &access, with_finish()), "bot"),
            (agent.continuation(&world, Method::PATCH).json(&json!({"access_token": {"access": access}})), "bot"),
            (world.as_server("tools", "introspect", json!({"access_token": agent.token(), "access": access, "proof": "httpsig"})), "tools"),
            (world.as_server("tools", "reserve", reserve), "tools"),
            (world.as_server("tools", "settle", json!({"settlements": [{"reservation": "r", "outcome": "used", "totals": {"a.b": "1"}}]})), "tools"),
            (world.as_server("tools", "operations", json!({"operations": [{"name": "a", "title": "A", "read_only": true}]})), "tools"),
        ];
        let odd: Vec<Value> = serde_json::from_str(
            r#"[null, true, -1, 1e400, 0.5, 99999999999999999999999999999999999999999, "", "\u0000", "'\"\\%\n\u202e", [], [[]], {}, {"": null}]"#,
        ).unwrap();
        let mut random = StdRng::seed_from_u64(9635);
        for (draft, signer) in drafts.iter().cycle().take(360) {
            let mut body: Value = serde_json::from_slice(&draft.body).unwrap();
            mutate(&mut body, &mut random, &odd);
            let mut fresh = world.draft(draft.method.clone(), &draft.url).json(&body);
            fresh.headers.extend(draft.headers.get("authorization").map(|token| (http::header::AUTHORIZATION, token.clone())));
            let reply = fresh.signed(&world.key(signer)).send().await;
            assert!(reply.status < 300 || reply.status < 500 && reply.json["error"]["description"].is_string(), "{body}: {reply:?}");
        }
        for path in ["/gnap/continue/%00", "/gnap/continue/%ff", "/gnap/token/x/99999999999", "/nothing", "/gnap/jwks"] {
            let reply = world.draft(Method::POST, path).token("x").signed(&agent.key).send().await;
            assert!((400..500).contains(&reply.status) && reply.json["error"]["code"].is_string(), "{path}: {reply:?}");
        }
    }
}

fn mutate(value: &mut Value, random: &mut StdRng, odd: &[Value]) {
    let mut inner: Vec<&mut Value> = match value {
        Value::Object(members) => members.values_mut().collect(),
        Value::Array(elements) => elements.iter_mut().collect(),
        _ => Vec::new(),
    };
    if !inner.is_empty() && random.random_bool(0.85) {
        return mutate(inner.swap_remove(random.random_range(0..inner.len())), random, odd);
    }
    *value = odd[random.random_range(0..odd.len())].clone();
}
