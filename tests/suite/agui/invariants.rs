//! The binding's six invariants, and bad input.

use super::*;
use crate::support::{new_key, on_both};

async fn open(world: &World, agent: &Held) -> Value {
    run(world, agent.id(), json!({})).await.interrupt(ACAP, "confirmation")
}

on_both! {
    async fn b1_an_answer_belongs_to_its_protocol_thread_and_owner(database) {
        let world = world(database).await;
        let (agent, other) = (pending(&world, &comment()).await, pending(&world, &comment()).await);
        let interrupt = open(&world, &agent).await;
        let mut answer = consent(&interrupt, "accepted");
        for thread in [other.id(), "inbox"] {
            assert!(run(&world, thread, answer.clone()).await.failed("invalid_request").contains("another thread"));
        }
        let as_bob = async |thread| Run::of(&draft(&world, thread, answer.clone()).signed(&world.key("bob")).send().await);
        as_bob(agent.id()).await.failed("not_found");
        assert_eq!(as_bob("inbox").await.succeeded().notices(), ["unknown_interrupt"]);
        run(&world, agent.id(), resolve(&interrupt, json!({"status": "applied"}))).await.failed("invalid_request");
        let borrowed = consent(&json!({"id": open(&world, &other).await["id"], "metadata": interrupt["metadata"]}), "accepted");
        assert!(run(&world, other.id(), borrowed).await.failed("conflict").contains("policy_hash"));
        answer["resume"][0]["metadata"] = json!({"governance": {"uri": PHALA}});
        assert!(run(&world, agent.id(), answer.clone()).await.failed("invalid_request").contains("another protocol"));
        assert_eq!(log(&world, agent.id()).await.len() + log(&world, other.id()).await.len(), 2);

        answer["resume"][0]["metadata"] = interrupt["metadata"].clone();
        run(&world, agent.id(), answer).await.succeeded().record(ACAP, "ConsentRecord");
    }

    async fn b2_a_client_that_knows_no_governance_completes(database) {
        let world = world(database).await;
        let mut agent = world.bot_grant(&list_issues()).await;
        let call = world.reserve(agent.token(), "issues.list", json!({})).await;
        world.settle(&call, "unknown").await;
        agent.modify(&world, &comment()).await.ok();
        let chat = json!({"messages": [{"id": "1", "role": "user", "content": "Hello"}], "tools": [], "future": 1, "forwardedProps": 7});
        let inbox = run(&world, "any-thread", chat.clone()).await.succeeded();
        assert_eq!(inbox.state()["agnap"]["pending"][0]["id"], agent.id());

        for state in ["pending", "revoked"] {
            let interrupts = run(&world, agent.id(), chat.clone()).await.interrupts();
            assert_eq!(interrupts.iter().filter(|one| one["message"].is_string() && one["responseSchema"].is_object()).count(), 2);
            // One that is left out is asked again, under its id.
            assert_eq!(run(&world, agent.id(), cancel(&interrupts[0])).await.interrupts(), interrupts[1..]);
            let done = run(&world, agent.id(), cancel(&interrupts[1])).await.succeeded();
            assert_eq!(done.state()["agnap"]["grant"]["state"], state);
            assert_eq!((done.state()[PHALA].get("valence"), world.settle(&call, "unknown").await.as_str()), (None, "unknown"));
            world.revoke(agent.id()).await;
        }
    }

    async fn b3_an_answer_must_fit_its_schema_and_a_failed_run_changes_nothing(database) {
        let world = world(database).await;
        let mut agent = pending(&world, &comment()).await;
        let interrupt = open(&world, &agent).await;
        let hash = &interrupt["metadata"]["governance"]["policy_hash"];
        for payload in [
            Value::Null,
            json!(true),
            json!({"decision": "accepted"}),
            json!({"decision": "yes", "policy_hash": hash}),
            json!({"decision": "accepted", "policy_hash": hash, "principal_id": "bob"}),
            json!({"decision": "accepted", "policy_hash": hash, "access": comment()}),
            json!({"decision": "conditional", "policy_hash": hash}),
            json!({"decision": "conditional", "policy_hash": hash, "access": [7]}),
            json!({"decision": "conditional", "policy_hash": hash, "disputed_claim_ids": ["closed-world"]}),
        ] {
            run(&world, agent.id(), resolve(&interrupt, payload)).await.failed("invalid_request");
        }
        // The approval is good, and goes with the rating that is not.
        let mut with_bad_rating = consent(&interrupt, "accepted");
        with_bad_rating["forwardedProps"] = json!({PHALA: {"valence": 1}});
        run(&world, agent.id(), with_bad_rating).await.failed("conflict");
        assert_eq!((open(&world, &agent).await, log(&world, agent.id()).await.len()), (interrupt.clone(), 1));

        let record = run(&world, agent.id(), consent(&interrupt, "rejected")).await.succeeded().record(ACAP, "ConsentRecord");
        assert_eq!((&record["decision"], &record["principal_id"]), (&json!("rejected"), &json!("alice")));
        agent.poll(&world).await.refused("user_denied");
    }

    async fn b4_nothing_is_decided_from_the_clients_state_or_on_a_changed_request(database) {
        let world = world(database).await;
        let mut agent = pending(&world, &comment()).await;
        let first = run(&world, agent.id(), json!({})).await;
        let interrupt = first.interrupt(ACAP, "confirmation");
        let forged = json!({ACAP: {"policy_hash": "sha256:0", "decision": "accepted"}, "agnap": {"grant": {"state": "approved"}}});
        let mut input = consent(&json!({"id": "made-up", "metadata": interrupt["metadata"]}), "accepted");
        input["state"] = forged;
        let again = run(&world, agent.id(), input).await;
        assert_eq!((again.state(), again.interrupts()), (first.state(), first.interrupts()));
        assert_eq!(again.notices(), ["unknown_interrupt"]);

        agent.modify(&world, &json!(["write"])).await.ok();
        assert!(run(&world, agent.id(), consent(&interrupt, "accepted")).await.failed("conflict").contains("changed"));
        let changed = open(&world, &agent).await;
        assert_eq!(changed["metadata"]["governance"]["policy_version"], "2.0.0");
        world.decide(agent.id(), json!({"decision": "deny"})).await.ok();
        run(&world, agent.id(), consent(&changed, "accepted")).await.failed("conflict");
        run(&world, agent.id(), cancel(&changed)).await.succeeded();
        assert_eq!(world.view(agent.id()).await["state"], "denied");
    }

    async fn b5_the_state_comes_before_each_interrupt_that_depends_on_it(database) {
        let world = world(database).await;
        let agent = pending(&world, &json!([payments("500", Some(1))])).await;
        let first = run(&world, agent.id(), json!({})).await;
        let interrupt = first.interrupt(ACAP, "confirmation");
        let second = run(&world, agent.id(), consent(&interrupt, "accepted")).await;
        let reloaded = run(&world, agent.id(), json!({})).await;
        assert_eq!(reloaded.interrupts(), [second.interrupt(PACE, "input_required")]);
        for run in [first, second, reloaded] {
            assert_eq!(run.of_type("STATE_SNAPSHOT").len(), 1);
            assert_eq!(run.state()[ACAP]["policy_hash"], interrupt["metadata"]["governance"]["policy_hash"]);
            assert_eq!(run.state()[PACE]["supported_modalities"], json!(["text"]));
        }
    }

    async fn b6_an_effect_applies_once_across_retries_restarts_and_instances(database) {
        let world = world(database).await;
        let agent = pending(&world, &comment()).await;
        let interrupt = open(&world, &agent).await;
        world.restart().await;
        let addresses = [world.address, world.add_instance().await];
        let attempts = (0..8).map(async |number: usize| {
            let answer = consent(&interrupt, ["accepted", "rejected"][number / 2 % 2]);
            Run::of(&draft(&world, agent.id(), answer).signed(&world.key("alice")).to(addresses[number % 2]).send().await)
        });
        let runs = futures_util::future::join_all(attempts).await;
        let records: Vec<_> = runs.iter().flat_map(|run| run.records(ACAP, "ConsentRecord")).collect();
        assert_eq!(records, vec![records[0].clone(); 4]);
        assert_eq!(runs.iter().filter(|run| run.0[1]["code"] == "conflict").count(), 4);

        world.restart().await;
        let decision = records[0]["decision"].as_str().unwrap();
        assert_eq!(run(&world, agent.id(), consent(&interrupt, decision)).await.record(ACAP, "ConsentRecord"), records[0]);
        assert_eq!(run(&world, agent.id(), cancel(&interrupt)).await.succeeded().notices(), ["already_answered"]);
        assert_eq!(log(&world, agent.id()).await.iter().filter(|entry| entry["event"] == "decision").count(), 1);
        assert_eq!(world.view(agent.id()).await["state"], if decision == "accepted" { "approved" } else { "denied" });
    }

    async fn bad_input_is_refused_and_changes_nothing(database) {
        let world = world(database).await;
        let agent = pending(&world, &comment()).await;
        let interrupt = open(&world, &agent).await;
        let entry = &consent(&interrupt, "accepted")["resume"][0];
        for more in [
            json!({"threadId": 7}),
            json!({"runId": ""}),
            json!({"messages": null}),
            json!({"resume": [entry, entry]}),
            json!({"resume": [{"interruptId": interrupt["id"], "status": "approved"}]}),
            json!({"resume": [{"interruptId": "a\u{0}b", "status": "cancelled"}]}),
        ] {
            draft(&world, agent.id(), more).signed(&world.key("alice")).send().await.refused("invalid_request");
        }
        for body in ["", "{", "[]", &" ".repeat((2 << 20) + 1)] {
            world.draft(Method::POST, "/owner/agui").bytes(body).signed(&world.key("alice")).send().await.refused("invalid_request");
        }
        for options in [json!({"a2ui": "yes"}), json!({"afer": 1}), json!({"wait_seconds": 1}), json!({"after": 0, "wait_seconds": 31})] {
            run(&world, agent.id(), json!({"resume": [entry], "forwardedProps": {"agnap": options}})).await.failed("invalid_request");
        }
        let twice = draft(&world, agent.id(), json!({"resume": [entry]}));
        let body = String::from_utf8(twice.body.clone()).unwrap().replace("\"decision\":", "\"decision\":\"rejected\",\"decision\":");
        Run::of(&twice.bytes(body).signed(&world.key("alice")).send().await).failed("invalid_request");
        run(&world, agent.id(), json!({"forwardedProps": {"agnap": {"after": u64::MAX}}})).await.interrupt(ACAP, "confirmation");
        assert_eq!((open(&world, &agent).await, log(&world, agent.id()).await.len()), (interrupt, 1));
    }

    async fn a_request_that_cannot_be_carried_is_left_to_its_page(database) {
        let world = world(database).await;
        let long = |number| operation("issues.comment", json!({"body": {"exact": format!("{number}{}", "x".repeat(50_000))}}), None);
        let large = pending(&world, &json!([long(1), long(2), long(3)])).await;
        let shown = run(&world, large.id(), json!({})).await.succeeded();
        assert!(shown.state().to_string().len() < 5000 && format!("{shown:?}").contains("too large to show"));

        let finish = json!({"method": "redirect", "uri": "http://localhost:9/back", "nonce": new_key().public().thumbprint()});
        let linked = world.request(&world.key("bot"), &comment(), json!({"interact": {"start": ["redirect"], "finish": finish}})).await;
        assert!(format!("{:?}", run(&world, linked.id(), json!({})).await.succeeded()).contains("own link"));
    }
}
