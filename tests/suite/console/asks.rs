//! Answering an ask once, for the task, or always.

use agnap::proof::jws;

use super::*;
use crate::support::on_both;

fn writing(path: &str, content: &str) -> Value {
    json!({"path": path, "content": content})
}

async fn answered(world: &World, mut ask: Held, scope: &str) -> Held {
    world.decide(ask.id(), json!({"decision": "approve", "scope": scope})).await.ok();
    ask.poll(world).await.ok();
    ask
}

async fn attested(world: &World, attestor: &PrivateKey, mut more: Value) -> Held {
    let (key, now) = (new_key(), world.now().unix_timestamp());
    let claims = json!({
        "iss": "runtime", "aud": world.grant_endpoint(), "runtime_ref": agnap::random::id(), "event": "start",
        "key_thumbprint": key.public().thumbprint(), "event_id": agnap::random::id(), "iat": now, "exp": now + 60,
    });
    more["runtime_evidence"] =
        json!({"attestation": jws::sign_with_jwk(attestor, "agnap-runtime+jwt", &claims).unwrap()});
    world.request(&key, &listing(None), more).await
}

#[tokio::test(flavor = "multi_thread")]
async fn an_answer_for_the_task_frees_the_content_and_keeps_the_place() {
    let world = world(Database::Sqlite, &World::rule(&listing(None))).await;
    let bot = world.bot_grant(&listing(None)).await;
    let once =
        answered(&world, ask_for(&world, &bot, "files.write", writing("/srv/notes/a.md", "A")).await, "once").await;
    assert!(!allows(&world, &once, "files.write", writing("/srv/notes/a.md", "B")).await);
    assert!(allows(&world, &once, "files.write", writing("/srv/notes/a.md", "A")).await);

    let open = json!({"wildcard": true});
    for (name, arguments, wider) in [
        (
            "files.write",
            writing("/srv/notes/a.md", "/etc/x"),
            json!({"path": {"path_in": ["/srv/notes"]}, "content": open}),
        ),
        ("files.list", json!({"path": "/srv/notes"}), json!({"path": {"path_in": ["/srv/notes"]}})),
        ("files.write", writing("/a.md", "A"), json!({"path": {"exact": "/a.md"}, "content": {"exact": "A"}})),
        ("issues.comment", json!({"repo": "x", "body": "Hi"}), json!({"repo": {"exact": "x"}, "body": open})),
        (
            "payment.create",
            json!({"project": "x", "toAccount": "y"}),
            json!({"project": {"exact": "x"}, "toAccount": {"exact": "y"}}),
        ),
    ] {
        let ask = answered(&world, ask_for(&world, &bot, name, arguments).await, "task").await;
        assert_eq!(ask.response["access_token"]["access"], json!([operation(name, wider, None)]));
    }

    let ask = ask_for(&world, &bot, "files.write", writing("/srv/notes/a.md", "A")).await;
    let refusal = world.decide(ask.id(), json!({"decision": "approve", "scope": "always"})).await;
    assert!(refusal.refused("conflict").contains("configuration file"));
    assert_eq!(world.view(ask.id()).await["state"], "pending");
}

on_both! {
    async fn always_makes_a_rule_for_an_attestor_that_had_none(database) {
        let (world, attestor) = (world(database, "").await, new_key());
        let mut browser = FormBrowser::signed_in(&world, "alice").await;
        let interact = json!({"interact": {"start": ["redirect"]}});
        let mut first = attested(&world, &attestor, interact.clone()).await;
        assert!(!first.is_issued());
        approve_by_link(&world, &mut browser, &mut first).await;
        let ask = ask_for(&world, &first, "files.write", writing("/srv/a.md", "A")).await;
        let mut lone = unknown_client(&world, "Helper", &listing(None)).await;
        approve_by_link(&world, &mut browser, &mut lone).await;
        let lone_ask = ask_for(&world, &lone, "files.write", writing("/srv/a.md", "A")).await;
        for (task, ask, is_attested) in [(&first, &ask, true), (&lone, &lone_ask, false)] {
            for path in [format!("/owner/grants/{}", ask.id()), format!("/owner/new-rule?task={}", task.id())] {
                let reply = browser.open(&path).await.reply;
                assert_eq!((reply.status, reply.text.contains("every agent that this runtime starts")), (200, is_attested));
            }
        }
        answered(&world, ask, "always").await;
        let rule = get(&world, "/rules").await["rules"][0].take();
        assert_eq!((&rule["attestor"], &rule["thumbprint"]), (&json!(true), &json!(attestor.public().thumbprint())));
        assert!(ask_for(&world, &first, "files.write", writing("/srv/b.md", "B")).await.is_issued());

        // A later session is known by its attestor. Only what was remembered needs no answer.
        let mut second = attested(&world, &attestor, json!({})).await;
        second.approve_if_pending(&world).await;
        let again = ask_for(&world, &second, "files.write", writing("/srv/c.md", "C")).await;
        assert!(allows(&world, &again, "files.write", writing("/srv/c.md", "C")).await);
        assert!(!ask_for(&world, &second, "files.write", writing("/etc/c.md", "C")).await.is_issued());
        let other = attested(&world, &new_key(), interact).await;
        assert_eq!(send(&world, Method::GET, &format!("/grants/{}", other.id()), Value::Null).await.status, 404);

        let route = format!("/rules/{}", rule["name"].as_str().unwrap());
        send(&world, Method::PATCH, &route, json!({"suspended": true})).await.ok();
        assert!(!ask_for(&world, &second, "files.write", writing("/srv/d.md", "D")).await.is_issued());
        send(&world, Method::DELETE, &route, Value::Null).await.ok();
        assert!(!world.is_active(again.token()).await && world.is_active(second.token()).await);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_rule_answers_the_ask_of_a_sub_agent() {
    let world = world(Database::Sqlite, "").await;
    let rule = json!({"name": "bot", "key": world.key("bot").public(), "access": listing(None), "delegation": {"mode": "automatic"}});
    send(&world, Method::POST, "/rules", rule).await.ok();
    let bot = world.bot_grant(&listing(None)).await;
    answered(&world, ask_for(&world, &bot, "files.write", writing("/srv/a.md", "A")).await, "always").await;
    let helper = bot.delegate(&world, &listing(None)).await;
    assert!(!ask_for(&world, &helper, "files.write", writing("/srv/a.md", "A")).await.is_issued());
    assert!(!bot.ask(&world, &listing(Some(1))).await.is_issued());
}
