//! Each protocol's job, as the real `HttpAgent` drives it.

use agnap::proof::{jws, sha256};
use agnap::protocol::Jwks;
use agnap::protocol::audit::Checkpoint;

use super::client::{HttpAgent, with_client};
use super::*;
use crate::support::new_key;

/// ACAP's hash, which is over compact JSON with sorted keys.
fn policy_hash(document: &Value) -> String {
    let mut document = document.clone();
    document["document_hash"] = "".into();
    document.sort_all_objects();
    sha256(document.to_string().as_bytes()).iter().fold("sha256:".to_owned(), |text, byte| format!("{text}{byte:02x}"))
}

with_client! {
    async fn a_client_abandons_then_approves_and_repeats(database) {
        let world = world(database).await;
        let mut agent = pending(&world, &comment()).await;
        let mut client = HttpAgent::new(&world, agent.id()).await;
        let first = client.start().await.interrupt(ACAP, "confirmation");
        assert!(first["message"].as_str().unwrap().contains("acme/docs"));
        let policy = client.last["state"][ACAP].clone();
        assert_eq!(policy["policy_hash"], policy_hash(&policy["document"]));
        assert_eq!(policy["policy_hash"], first["metadata"]["governance"]["policy_hash"]);
        let constraint = policy["document"]["claims"][0]["constraint"].as_str().unwrap();
        assert_eq!(serde_json::from_str::<Value>(constraint).unwrap(), comment()[0]);

        let abandoned = client.run(cancel(&first)).await.succeeded();
        assert_eq!((abandoned.notices(), abandoned.records(ACAP, "ConsentRecord")), (vec![&json!("abandoned")], vec![]));
        assert_eq!(world.view(agent.id()).await["state"], "pending");
        assert_eq!(log(&world, agent.id()).await.last().unwrap()["detail"]["what"], "abandoned");

        let second = client.start().await.interrupt(ACAP, "confirmation");
        assert_ne!(second["id"], first["id"]);
        let record = client.run(consent(&second, "accepted")).await.succeeded().record(ACAP, "ConsentRecord");
        assert_eq!((&record["decision"], &record["policy_hash"]), (&json!("accepted"), &policy["policy_hash"]));
        assert_eq!(record["parsed_claims"].as_array().unwrap().len(), policy["document"]["claims"].as_array().unwrap().len());
        let uuid_v7 = regex::Regex::new("^[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$").unwrap();
        assert!(uuid_v7.is_match(record["record_id"].as_str().unwrap()), "{record}");
        assert_eq!(client.run(consent(&second, "accepted")).await.succeeded().record(ACAP, "ConsentRecord"), record);

        agent.poll(&world).await.ok();
        world.reserve(agent.token(), "issues.comment", json!({"repository": "acme/docs"})).await;
        let call = client.start().await.succeeded().record(ACAP, "AdherenceEvent");
        assert_eq!((&call["decision"], &call["consent_record_id"]), (&json!("permit"), &record["record_id"]));
        assert_eq!(call["claim_id"], policy["document"]["claims"][0]["claim_id"]);
        client.validate().await;
    }

    async fn a_client_narrows_denies_and_meets_expiry(database) {
        let world = world(database).await;
        let both = json!([{"type": "agent_operation", "operations": {"issues.close": {}, "issues.comment": {}}}, "write"]);
        let mut agent = pending(&world, &both).await;
        let mut client = HttpAgent::new(&world, agent.id()).await;
        let mut answer = consent(&client.start().await.interrupt(ACAP, "confirmation"), "conditional");
        let claims = client.last["state"][ACAP]["document"]["claims"].clone();
        answer["resume"][0]["payload"]["disputed_claim_ids"] = json!([claims[0]["claim_id"], claims[2]["claim_id"]]);
        let first = client.run(answer).await.succeeded().record(ACAP, "ConsentRecord");
        assert_eq!(first["parsed_claims"].as_array().unwrap().iter().filter(|claim| claim["disputed"] == true).count(), 2);
        let narrowed = json!([operation("issues.comment", json!({}), None)]);
        assert_eq!(agent.poll(&world).await.ok()["access_token"]["access"], narrowed);

        agent.modify(&world, &json!([narrowed[0], operation("issues.close", json!({}), None)])).await.ok();
        let mut answer = consent(&client.start().await.interrupt(ACAP, "confirmation"), "conditional");
        answer["resume"][0]["payload"]["access"] = json!(["write"]);
        assert!(client.run(answer.clone()).await.failed("invalid_request").contains("wider"));
        let once = json!([narrowed[0], operation("issues.close", json!({}), Some(1))]);
        answer["resume"][0]["payload"]["access"] = once.clone();
        assert_eq!(client.run(answer).await.succeeded().record(ACAP, "ConsentRecord")["prev_record_id"], first["record_id"]);
        assert_eq!(agent.poll(&world).await.ok()["access_token"]["access"], once);

        agent.modify(&world, &json!(["write"])).await.ok();
        let denial = consent(&client.start().await.interrupt(ACAP, "confirmation"), "rejected");
        assert_eq!(client.run(denial).await.succeeded().record(ACAP, "ConsentRecord")["decision"], "rejected");
        agent.poll(&world).await.refused("user_denied");

        agent.modify(&world, &json!(["read"])).await.ok();
        let late = client.start().await.interrupt(ACAP, "confirmation");
        world.advance(3601);
        assert!(client.run(consent(&late, "accepted")).await.failed("conflict").contains("expired"));
        client.run(cancel(&late)).await.succeeded();
        assert_eq!(world.view(agent.id()).await["access"], once);
        client.validate().await;
    }

    async fn calls_stream_as_adherence_and_an_ask_escalates(database) {
        let world = world(database).await;
        let agent = world.bot_grant(&list_issues()).await;
        let mut client = HttpAgent::new(&world, agent.id()).await;
        let cursor = client.start().await.succeeded().state()["agnap"]["cursor"].clone();
        let following = client.run(json!({"forwardedProps": {"agnap": {"after": cursor, "wait_seconds": 30}}}));
        let (followed, _) = tokio::join!(following, world.reserve(agent.token(), "issues.list", json!({})));
        assert_eq!(followed.record(ACAP, "AdherenceEvent")["decision"], "permit");

        let denial = world.reserve(agent.token(), "issues.comment", json!({"body": "Hello"})).await;
        let mut ask = agent.ask(&world, &denial["required_access"]).await;
        let later = client.run(json!({"forwardedProps": {"agnap": {"after": followed.state()["agnap"]["cursor"]}}})).await;
        let [denied, escalated] = later.records(ACAP, "AdherenceEvent").try_into().unwrap();
        assert_eq!((&denied["decision"], &denied["claim_id"]), (&json!("deny"), &json!("closed-world")));
        assert_eq!((&escalated["decision"], &escalated["context"]["grant"]), (&json!("escalate"), &json!(ask.id())));
        client.validate().await;

        let mut client = HttpAgent::new(&world, ask.id()).await;
        let asking = client.start().await;
        let (interrupt, call) = (asking.interrupt(ACAP, "tool_call"), asking.of_type("TOOL_CALL_START")[0]);
        assert_eq!((&call["toolCallId"], &call["toolCallName"]), (&interrupt["toolCallId"], &json!("issues.comment")));
        let mut wider = consent(&interrupt, "conditional");
        wider["resume"][0]["payload"]["access"] = json!([operation("issues.comment", json!({"body": {"wildcard": true}}), None)]);
        client.run(wider).await.failed("invalid_request");
        client.run(consent(&interrupt, "accepted")).await.succeeded().record(ACAP, "ConsentRecord");
        ask.poll(&world).await.ok();
        assert_eq!(world.reserve(ask.token(), "issues.comment", json!({"body": "Hello"})).await["decision"], "allow");
        client.validate().await;
    }

    async fn a_risky_approval_waits_for_its_challenge(database) {
        let world = world(database).await;
        let agent = pending(&world, &json!([payments("75.00", Some(2))])).await;
        let mut client = HttpAgent::new(&world, agent.id()).await;
        for refuses in [true, false] {
            let approval = consent(&client.start().await.interrupt(ACAP, "confirmation"), "accepted");
            assert_eq!(client.last["state"][PACE]["supports_active_assessment"], true);
            let held = client.run(approval).await;
            assert!(held.records(ACAP, "ConsentRecord").is_empty());
            let challenge = held.interrupt(PACE, "input_required");
            assert!(challenge["message"].as_str().unwrap().ends_with("amount: 150.00"));
            client.run(resolve(&challenge, json!({"response_text": "75"}))).await.failed("challenge_required");
            assert_eq!(world.view(agent.id()).await["state"], "pending");

            let payload = if refuses { json!({"refused": true}) } else { json!({"response_text": " 150 "}) };
            let done = client.run(resolve(&challenge, payload)).await.succeeded();
            let record = done.record(PACE, "ActiveChallenge");
            assert_eq!(record["classified_as"], if refuses { "refused" } else { "comprehended" });
            assert_eq!(record["challenge_hash"], challenge["metadata"]["governance"]["challenge_hash"]);
            assert_eq!(done.records(ACAP, "ConsentRecord").len(), usize::from(!refuses));
            assert_eq!(world.view(agent.id()).await["state"], if refuses { "pending" } else { "approved" });
        }
        client.validate().await;
    }

    async fn a_finished_task_is_rated_and_a_bad_one_suspends_its_rule(database) {
        let world = world(database).await;
        let (mut good, mut bad) = (world.bot_grant(&list_issues()).await, world.bot_grant(&list_issues()).await);
        let mut client = HttpAgent::new(&world, good.id()).await;
        let unprompted = |valence: f64| json!({"forwardedProps": {PHALA: {"valence": valence}}});
        client.run(unprompted(0.5)).await.failed("conflict");
        good.cancel(&world).await.ok();
        let record = client.run(unprompted(0.5)).await.succeeded().record(PHALA, "SatisfactionRecord");
        assert_eq!((&record["valence"], &record["outcome_event_id"]), (&json!(0.5), &json!(good.id())));
        assert_eq!(client.run(unprompted(0.5)).await.succeeded().record(PHALA, "SatisfactionRecord"), record);
        client.run(unprompted(-1.0)).await.failed("conflict");
        client.validate().await;

        bad.cancel(&world).await.ok();
        let mut client = HttpAgent::new(&world, bad.id()).await;
        let rating = client.start().await.interrupt(PHALA, "input_required");
        assert_eq!(client.last["state"][PHALA]["scale"]["min"], -1);
        client.run(resolve(&rating, json!({"valence": -2}))).await.failed("invalid_request");
        let rated = client.run(resolve(&rating, json!({"valence": -1}))).await;
        assert_eq!(rated.record(PHALA, "SatisfactionRecord")["valence"], -1);
        assert!(world.request(&world.key("bot"), &list_issues(), json!({})).await.is_issued());
        let offer = rated.interrupt(PHALA, "confirmation");
        let record = client.run(resolve(&offer, json!({"suspend": true}))).await.succeeded().record(PHALA, "RuleSuspension");
        assert_eq!((&record["rule"], &record["suspended"]), (&json!("bot"), &json!(true)));
        assert_eq!(world.as_owner("alice", Method::GET, "/rules/bot", None).await.ok()["suspended"], true);
        client.start().await.succeeded();
        client.validate().await;
    }

    async fn unknown_outcomes_are_acknowledged(database) {
        let world = world(database).await;
        let agent = world.bot_grant(&list_issues()).await;
        let mut calls = Vec::new();
        for _ in 0..3 {
            calls.push(world.reserve(agent.token(), "issues.list", json!({})).await);
        }
        for call in &calls {
            world.settle(call, "unknown").await;
        }
        let mut client = HttpAgent::new(&world, agent.id()).await;
        let interrupts = client.start().await.interrupts();
        assert_eq!(client.last["state"][ABHYASA]["obligations"].as_array().unwrap().len(), 3);
        let entry = |(call, status): (&Value, &str)| {
            let id = format!("tools/{}", call["reservation"].as_str().unwrap());
            let interrupt = interrupts.iter().find(|one| one["metadata"]["governance"]["obligation_id"] == id).unwrap();
            resolve(interrupt, json!({"status": status}))["resume"][0].take()
        };
        let resume: Vec<_> = calls.iter().zip(["applied", "declined", "deferred"]).map(entry).collect();
        assert_eq!(client.run(json!({"resume": resume})).await.succeeded().records(ABHYASA, "CustodyAck").len(), 3);
        for (call, state) in calls.iter().zip(["used", "released", "unknown"]) {
            assert_eq!(world.settle(call, "unknown").await, state);
        }
        assert_eq!(world.view(agent.id()).await["usage"][0]["used"], "2");
        client.start().await.interrupt(ABHYASA, "confirmation");
        client.validate().await;
    }

    async fn evidence_and_posture_are_shown_and_gate_nothing(database) {
        let world = world(database).await;
        let agent = world.bot_grant(&list_issues()).await;
        let child = agent.delegate(&world, &list_issues()).await;
        world.reserve(child.token(), "issues.close", json!({})).await;
        let mut call = World::reservation(child.token(), "issues.list", json!({}));
        for id in ["first", "replayed"] {
            call["reservation"] = id.into();
            world.as_server("tools", "reserve", call.clone()).send().await.ok();
        }
        child.continuation(&world, Method::POST).signed(&new_key()).send().await.refused("invalid_client");
        child.management(&world, Method::POST).signed(&new_key()).send().await.refused("invalid_client");
        // Without the token, a stranger counts for nothing.
        child.management(&world, Method::POST).token("guess").signed(&new_key()).send().await;
        child.continuation(&world, Method::POST).token("guess").signed(&new_key()).send().await;

        let mut client = HttpAgent::new(&world, agent.id()).await;
        let shown = client.start().await.succeeded();
        assert_eq!(client.last["state"][NERVE]["posture"], json!({"denials": 2, "replays": 1, "failed_proofs": 2}));
        let [receipt, checkpoint] = shown.of_type("ACTIVITY_SNAPSHOT").try_into().unwrap();
        assert_eq!(receipt["metadata"]["governance"]["uri"], PRAMANA);
        let keys = world.draft(Method::GET, receipt["content"]["jwks_uri"].as_str().unwrap()).send().await.ok();
        let keys: Jwks = serde_json::from_value(keys).unwrap();
        let signed = jws::Unverified::parse(receipt["content"]["jws"].as_str().unwrap()).unwrap();
        let claims: Value = serde_json::from_slice(signed.verify(&keys.keys[0], "agnap-receipt+jwt").unwrap()).unwrap();
        assert_eq!((&claims, &claims["child_ref"]), (&receipt["content"]["claims"], &json!(child.id())));
        let checkpoint = Checkpoint::verify(checkpoint["content"]["jws"].as_str().unwrap(), &keys).unwrap();
        assert_eq!(checkpoint.entries, log(&world, agent.id()).await.len() as u64);
        assert_eq!(world.reserve(child.token(), "issues.list", json!({})).await["decision"], "allow");
        client.validate().await;
    }

    async fn the_consent_card_is_an_a2ui_surface_on_request(database) {
        let world = world(database).await;
        let access = json!([operation("issues.comment", json!({"body": {"exact": "[x](y) **z**"}}), None)]);
        let agent = pending(&world, &access).await;
        let plain = run(&world, agent.id(), json!({})).await;
        assert!(plain.0.iter().all(|event| event["activityType"] != "a2ui-surface"));

        let mut client = HttpAgent::new(&world, agent.id()).await;
        let props = json!({"agnap": {"a2ui": true}});
        assert_eq!(client.run(json!({"forwardedProps": props})).await.interrupts(), plain.interrupts());
        let components = client.last["surfaces"][0].as_array().unwrap().clone();
        let texts: String = components.iter().filter_map(|one| one["properties"]["text"].as_str()).collect();
        assert!(texts.contains(r"\[x\]\(y\) \*\*z\*\*"), "{texts}");
        let click = &components.iter().find(|one| one["id"] == "accepted").unwrap()["properties"]["action"]["event"];
        run(&world, agent.id(), json!({"forwardedProps": {"a2uiAction": {"userAction": click}}})).await.interrupt(ACAP, "confirmation");

        let mut payload = click["context"].clone();
        let interrupt = json!({"id": payload.as_object_mut().unwrap().remove("interruptId")});
        let mut answer = resolve(&interrupt, payload);
        answer["forwardedProps"] = props;
        client.run(answer).await.succeeded();
        assert!(client.last["surfaces"][0].as_array().unwrap().iter().all(|one| one["type"] != "Button"));
        assert_eq!(world.view(agent.id()).await["state"], "approved");
        client.validate().await;
    }
}
