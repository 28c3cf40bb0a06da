//! What reaches the service, and what never does.

use axum::http::{HeaderValue, Method};
use futures_util::future::join_all;
use serde_json::{Value, json};

use super::rig::*;

on_both_databases!(
    allowed_calls_arrive_exactly_as_checked,
    denied_calls_never_arrive,
    a_replay_never_arrives_at_any_gateway,
    stripping_one_of_two_signatures_makes_no_new_call,
    tampered_and_stolen_calls_never_arrive,
    with_the_server_down_nothing_arrives,
    no_answer_outlives_a_revocation,
    two_gateways_share_one_ceiling,
    a_compromised_child_reaches_only_what_it_was_granted,
    a_call_may_be_one_mebibyte,
    a_signed_idempotency_key_is_honoured_and_passed_on,
);

/// Promise 3.
async fn allowed_calls_arrive_exactly_as_checked(rig: Rig) {
    let (gateway, agent) = (rig.gateway(ISSUES).await, rig.session(docs_access()).await);
    rig.service.reply(|_| ([("content-type", "application/json")], r#"{"id": 12345678901234567890123}"#));

    let listing = json!({"repository": "acme/docs", "state": "open & shut", "label": ["a", "b=c"]});
    let answer = gateway.call(&agent, "issues.list", listing).await;
    assert_eq!(answer.result().to_string(), r#"{"id":12345678901234567890123}"#);

    let text = "Line one\n\"two\" \u{202e} é";
    let mut request = gateway.sign(&agent, "issues.comment", comment(text));
    request.headers.insert("x-smuggled", HeaderValue::from_static("1"));
    gateway.send(&request).await.result();

    assert_eq!(
        rig.service.lines(),
        [
            "GET /repos/acme/docs/issues?state=open%20%26%20shut&label=a&label=b%3Dc",
            "POST /repos/acme/docs/issues/7/comments"
        ]
    );
    let received = rig.service.last();
    assert_eq!(received.json(), json!({"body": text}));
    assert_eq!(received.header("authorization"), Some(&*format!("Bearer {CREDENTIAL}")));
    let mut names: Vec<_> = received.headers.keys().map(|name| name.as_str()).collect();
    names.sort();
    assert_eq!(
        names,
        ["accept", "accept-encoding", "authorization", "content-length", "content-type", "host", "user-agent"]
    );
}

async fn denied_calls_never_arrive(rig: Rig) {
    let gateway = rig.gateway(ISSUES).await;
    let agent = rig.session(access(json!({"issues.list": {"repository": {"exact": "acme/docs"}}}))).await;

    for (operation, arguments) in [
        ("issues.list", json!({"repository": "acme/secrets"})),
        ("issues.list", json!({"repository": "acme/docs", "state": "all"})),
        ("issues.comment", comment("hello")),
    ] {
        let answer = gateway.call(&agent, operation, arguments.clone()).await;
        let error = answer.refused(403, "insufficient_access");
        let required = &error["required_access"][0]["operations"][operation];
        assert_eq!(required["repository"], json!({"exact": arguments["repository"]}));
    }
    gateway.call(&agent, "issues.burn", json!({})).await.refused(404, "unknown_operation");
    for body in [
        "",
        "[]",
        r#"{"arguments": []}"#,
        r#"{"arguments": {"repository": "acme/docs"}, "operation": "issues.comment"}"#,
        r#"{"arguments": {"repository": "acme/docs", "repository": "acme/secrets"}}"#,
        r#"{"arguments": {"repository": "acme/docs", "unmapped": 1}}"#,
        r#"{"arguments": {"repository": {"nested": true}}}"#,
        r#"{"arguments": {}}"#,
        &format!(r#"{{"arguments": {{"repository": {}}}}}"#, "[".repeat(100_000)),
    ] {
        let request = gateway.sign_raw(&agent, Method::POST, "/operations/issues.list", body, &[]);
        gateway.send(&request).await.refused(400, "invalid_request");
    }
    let with_query = gateway.sign_raw(&agent, Method::POST, "/operations/issues.list?state=all", "{}", &[]);
    gateway.send(&with_query).await.refused(400, "invalid_request");
    assert_eq!(rig.service.count(), 0);
}

async fn a_replay_never_arrives_at_any_gateway(rig: Rig) {
    let (first, agent) = (rig.gateway(ISSUES).await, rig.session(docs_access()).await);
    let second = rig.replica(&first).await;
    let request = first.sign(&agent, "issues.comment", comment("once"));

    let answers = join_all([&first, &second, &first, &second].map(|gateway| gateway.send(&request))).await;
    let mut statuses: Vec<_> = answers.iter().map(|answer| answer.status).collect();
    statuses.sort();
    assert_eq!(statuses, [200, 409, 409, 409]);

    let restarted = rig.replica(&first).await;
    first.stop().await;
    second.stop().await;
    rig.world.restart().await;
    assert_eq!(restarted.send(&request).await.refused(409, "duplicate_call")["state"], "used");
    assert_eq!(rig.service.count(), 1);
}

async fn stripping_one_of_two_signatures_makes_no_new_call(rig: Rig) {
    let gateway = rig.gateway(ISSUES).await;
    let agent = rig.session(capped_comments(3)).await;
    let pair = || {
        let [one, mut other] = [(); 2].map(|()| gateway.sign(&agent, "issues.comment", comment("twice?")));
        let mut both = one.clone();
        for name in ["signature", "signature-input"] {
            let (_, rest) = other.headers[name].to_str().unwrap().split_once('=').unwrap();
            let relabelled = HeaderValue::try_from(format!("other={rest}")).unwrap();
            both.headers.append(name, relabelled.clone());
            other.headers.insert(name, relabelled);
        }
        (both, one, other)
    };

    let (both, one, other) = pair();
    gateway.send(&both).await.result();
    for replay in [one, other, both] {
        gateway.send(&replay).await.refused(409, "duplicate_call");
    }
    for first_is_sent in [true, false] {
        let (both, one, other) = pair();
        let (sent, kept) = if first_is_sent { (one, other) } else { (other, one) };
        gateway.send(&sent).await.result();
        gateway.send(&both).await.refused(409, "duplicate_call");
        gateway.send(&kept).await.refused(409, "duplicate_call");
    }
    assert_eq!(rig.service.count(), 3);
}

async fn tampered_and_stolen_calls_never_arrive(rig: Rig) {
    let (gateway, agent) = (rig.gateway(ISSUES).await, rig.session(docs_access()).await);
    let other_token = rig.session(docs_access()).await.token().to_owned();
    let honest = gateway.sign(&agent, "issues.comment", comment("honest"));
    let changed = |change: &dyn Fn(&mut Signed)| {
        let mut request = honest.clone();
        change(&mut request);
        request
    };
    let authorization =
        |value: String| changed(&|request| _ = request.headers.insert("authorization", value.parse().unwrap()));
    let mut same_kid = new_key().to_jwk();
    same_kid["kid"] = json!(agent.key.public().kid());
    let thief = with_key(&agent, agnap::proof::PrivateKey::from_jwk(&same_kid).unwrap());

    // The second round meets a cached key.
    for _ in 0..2 {
        for (request, code) in [
            (changed(&|request| request.body = request.body.replace("honest", "forged")), "invalid_signature"),
            (changed(&|request| request.route = "/operations/issues.list".to_owned()), "invalid_signature"),
            (changed(&|request| _ = request.headers.remove("signature")), "invalid_signature"),
            (changed(&|request| _ = request.headers.remove("content-digest")), "invalid_signature"),
            (gateway.sign(&thief, "issues.comment", comment("stolen")), "invalid_signature"),
            (gateway.sign_raw(&thief, Method::GET, "/operations", "", &[]), "invalid_signature"),
            (authorization(format!("GNAP {other_token}")), "invalid_signature"),
            (authorization(format!("Bearer {}", agent.token())), "invalid_token"),
            (authorization("GNAP guessed".to_owned()), "invalid_token"),
            (changed(&|request| _ = request.headers.remove("authorization")), "invalid_token"),
            (
                changed(&|it| _ = it.headers.append("authorization", it.headers["authorization"].clone())),
                "invalid_token",
            ),
        ] {
            let answer = gateway.send(&request).await;
            answer.refused(401, code);
            assert!(answer.headers["www-authenticate"].to_str().unwrap().starts_with("GNAP as_uri="));
        }
    }
    let elsewhere = rig.gateway(ISSUES).await;
    elsewhere.send(&honest).await.refused(401, "invalid_signature");
    assert_eq!(rig.service.count(), 0);

    gateway.send(&honest).await.result();
    assert_eq!(rig.service.count(), 1);
}

async fn with_the_server_down_nothing_arrives(rig: Rig) {
    let gateway = rig.gateway(ISSUES).await;
    let (known, new) = (rig.session(docs_access()).await, rig.session(docs_access()).await);
    gateway.call(&known, "issues.comment", comment("before")).await.result();

    rig.world.stop().await;
    let started_meanwhile = rig.gateway(ISSUES).await;
    let tries = [(&gateway, &known), (&gateway, &new), (&started_meanwhile, &known)].map(async |(gateway, agent)| {
        let answers = tokio::join!(gateway.call(agent, "issues.comment", comment("during")), gateway.list(agent));
        answers.0.refused(503, "introspection_failed");
        answers.1.refused(503, "introspection_failed");
    });
    join_all(tries).await;
    assert_eq!(rig.service.count(), 1);

    rig.world.start().await.unwrap();
    started_meanwhile.call(&new, "issues.comment", comment("after")).await.result();
    assert_eq!(rig.service.last().json()["body"], "after");
}

async fn no_answer_outlives_a_revocation(rig: Rig) {
    let gateway = rig.gateway(&format!("{ISSUES}\n[policy.'issues.delete']\nenabled = false")).await;
    let requests: [fn(&TestGateway, &Held) -> Signed; 6] = [
        |gateway, agent| gateway.sign(agent, "issues.comment", comment("late")),
        |gateway, agent| gateway.sign(agent, "issues.comment", json!({"against": "the schema"})),
        |gateway, agent| gateway.sign(agent, "issues.unheard_of", json!({})),
        |gateway, agent| gateway.sign(agent, "issues.delete", json!({})),
        |gateway, agent| gateway.sign(&with_key(agent, new_key()), "issues.comment", comment("stolen")),
        |gateway, agent| gateway.sign_raw(agent, Method::GET, "/operations", "", &[]),
    ];
    for request in requests {
        let agent = rig.session(docs_access()).await;
        gateway.list(&agent).await.ok();
        rig.alice.revoke(agent.id()).await.unwrap();
        gateway.send(&request(&gateway, &agent)).await.refused(401, "invalid_token");
    }
    assert_eq!(rig.service.count(), 0);
}

async fn two_gateways_share_one_ceiling(rig: Rig) {
    let gateways = [rig.gateway(ISSUES).await, rig.gateway(ISSUES).await];
    let (agent, unrelated) = (rig.session(capped_comments(3)).await, rig.session(capped_comments(1)).await);

    let calls = (0..12).map(|n| gateways[n % 2].call(&agent, "issues.comment", comment(&n.to_string())));
    let (allowed, refused): (Vec<_>, Vec<_>) = join_all(calls).await.into_iter().partition(|it| it.status == 200);
    assert_eq!((allowed.len(), rig.service.count()), (3, 3));
    for answer in refused {
        assert!(answer.refused(403, "ceiling_reached")["required_access"].is_array());
    }
    gateways[0].call(&unrelated, "issues.comment", comment("its own count")).await.result();
}

async fn a_compromised_child_reaches_only_what_it_was_granted(rig: Rig) {
    let mut connector = format!("[[http]]\nbase_url = '{SERVICE}'\n");
    for n in 0..90 {
        connector += &format!("operations.'tool.{n}' = {{ method = 'POST', path = '/tool/{n}/{{resource}}' }}\n");
    }
    let gateway = rig.gateway(&connector).await;
    let everything = (0..90).map(|n| (format!("tool.{n}"), json!({"resource": {"wildcard": true}}))).collect();
    let parent = rig.session(access(Value::Object(everything))).await;
    let child = parent
        .delegate(
            &rig.world,
            &access(json!({
                "tool.3": {"resource": {"one_of": ["r1", "r89"]}},
                "tool.42": {"resource": {"exact": "r42"}},
            })),
        )
        .await;

    for operation in (0..90).map(|n| format!("tool.{n}")) {
        let tries = (0..90).map(|n| gateway.call(&child, &operation, json!({"resource": format!("r{n}")})));
        assert!(join_all(tries).await.iter().all(|answer| [200, 403].contains(&answer.status)));
    }
    let with_parents_token = with_key(&parent, child.key.clone());
    gateway.call(&with_parents_token, "tool.0", json!({"resource": "r0"})).await.refused(401, "invalid_signature");

    let mut reached = rig.service.lines();
    reached.sort();
    assert_eq!(reached, ["POST /tool/3/r1", "POST /tool/3/r89", "POST /tool/42/r42"]);
}

async fn a_call_may_be_one_mebibyte(rig: Rig) {
    let (gateway, agent) = (rig.gateway(ISSUES).await, rig.session(docs_access()).await);
    let room = (1 << 20) - json!({"arguments": comment("")}).to_string().len();

    gateway.call(&agent, "issues.comment", comment(&"x".repeat(room))).await.result();
    assert_eq!(rig.service.last().json()["body"].as_str().unwrap().len(), room);
    for size in [room + 1, 5 << 20] {
        gateway.call(&agent, "issues.comment", comment(&"x".repeat(size))).await.refused(413, "invalid_request");
    }
    assert_eq!(rig.service.count(), 1);
}

async fn a_signed_idempotency_key_is_honoured_and_passed_on(rig: Rig) {
    let gateway = rig.gateway(ISSUES).await;
    let (agent, other_task) = (rig.session(docs_access()).await, rig.session(docs_access()).await);
    let child = agent.delegate(&rig.world, &docs_access()).await;
    let body = json!({"arguments": comment("hello")}).to_string();
    let keyed = |agent, key| {
        gateway.sign_raw(agent, Method::POST, "/operations/issues.comment", &body, &[("idempotency-key", key)])
    };

    rig.service.reply_status(400);
    gateway.send(&keyed(&agent, "key-1")).await.refused(502, "operation_failed");
    rig.service.reply_status(200);
    gateway.send(&keyed(&agent, "key-1")).await.result();
    gateway.send(&keyed(&agent, "key-1")).await.refused(409, "duplicate_call");
    gateway.send(&keyed(&child, "key-1")).await.refused(409, "duplicate_call");
    gateway.send(&keyed(&other_task, "key-1")).await.result();

    let mut unsigned = gateway.sign(&agent, "issues.comment", comment("hello"));
    unsigned.headers.insert("idempotency-key", HeaderValue::from_static("key-1"));
    gateway.send(&unsigned).await.result();

    let received = rig.service.received();
    let passed: Vec<_> = received.iter().map(|request| request.header("idempotency-key")).collect();
    let [Some(refused), Some(retried), Some(of_other_task), None] = passed[..] else { panic!("{passed:?}") };
    assert_eq!(refused, retried);
    assert!(retried != of_other_task && !retried.contains("key-1"));
}

#[tokio::test]
async fn an_argument_cannot_leave_its_place() {
    let rig = Rig::sqlite().await;
    let gateway = rig.gateway(ISSUES).await;
    let any = json!({"wildcard": true});
    let agent = rig.session(access(json!({"issues.delete": {"repository": any, "issue": any}, "issues.list": {"repository": any, "state": any}}))).await;
    let delete = |repository: Value, issue: Value| {
        gateway.call(&agent, "issues.delete", json!({"repository": repository, "issue": issue}))
    };

    for bad in
        ["", ".", "..", "a/../b", "..\\b", "%2e%2e", "%252E%252e", ".%2e/b", "a%2f..", "..;x", "a\r\nHost: b", "a%00"]
    {
        delete(json!(bad), json!(1)).await.refused(400, "invalid_request");
        delete(json!("acme/docs"), json!(bad)).await.refused(400, "invalid_request");
    }
    for bad in [json!("/acme"), json!("acme/"), json!("a//b"), json!(null), json!(["a"]), json!("x".repeat(20_000))] {
        delete(bad, json!(1)).await.refused(400, "invalid_request");
    }
    for bad in [json!(null), json!([]), json!({"a": 1}), json!([[1]])] {
        gateway
            .call(&agent, "issues.list", json!({"repository": "a/b", "state": bad}))
            .await
            .refused(400, "invalid_request");
    }
    assert_eq!(rig.service.count(), 0);

    delete(json!("@a/b?x=1#y"), json!("12?z&%41")).await.result();
    delete(json!("a/b"), serde_json::from_str("1e2").unwrap()).await.result();
    assert_eq!(
        rig.service.lines(),
        ["DELETE /repos/%40a/b%3Fx%3D1%23y/issues/12%3Fz%26%2541", "DELETE /repos/a/b/issues/100"]
    );
}

#[tokio::test]
async fn the_policy_holds_whatever_a_grant_says() {
    let rig = Rig::sqlite().await;
    let policy =
        "[policy.'issues.delete']\nenabled = false\n[policy.'issues.comment'.arguments]\nbody = { max_length = 5 }";
    let gateway = rig.gateway(&format!("{ISSUES}\n{policy}")).await;
    let agent = rig.session(docs_access()).await;

    for (operation, arguments) in
        [("issues.delete", json!({"repository": "acme/docs", "issue": 1})), ("issues.comment", comment("too long"))]
    {
        let answer = gateway.call(&agent, operation, arguments).await;
        assert_eq!(answer.refused(403, "insufficient_access").get("required_access"), None);
    }
    gateway.call(&agent, "issues.comment", comment("short")).await.result();
    assert_eq!(rig.service.lines(), ["POST /repos/acme/docs/issues/7/comments"]);
    assert_eq!(rig.service.last().json(), json!({"body": "short"}));

    let listing = gateway.list(&agent).await;
    let names: Vec<_> = listing.ok()["operations"].as_array().unwrap().iter().map(|it| &it["name"]).collect();
    assert_eq!(names, ["issues.comment", "issues.list"]);
}

#[tokio::test]
async fn the_listing_shows_what_the_token_may_call() {
    let rig = Rig::sqlite().await;
    let gateway = rig.gateway_at_path("/tools/v1", ISSUES).await;
    let agent = rig.session(capped_comments(3)).await;
    gateway.call(&agent, "issues.comment", comment("one")).await.result();

    let request = gateway.sign_raw(&agent, Method::GET, "/operations", "", &[]);
    let answer = gateway.send(&request).await;
    let schema = json!({
        "type": "object",
        "properties": {"repository": {}, "issue": {"type": "integer"}, "body": {"type": "string"}},
        "required": ["body", "repository", "issue"],
        "additionalProperties": false,
    });
    let listed = json!([{"name": "issues.comment", "title": "Post a comment", "read_only": false, "schema": schema}]);
    assert_eq!(answer.ok()["operations"], listed);
    assert_eq!(answer.ok()["remaining"][0]["left"], "2");
    gateway.send(&request).await.refused(409, "duplicate_call");
}

/// Promise 3.
#[tokio::test]
async fn a_query_or_form_takes_an_array_only_where_the_schema_declares_one() {
    let rig = Rig::sqlite().await;
    let connector = "[[http]]\nbase_url = '{service}'\n[http.operations]
        query = { method = 'GET', path = '/', query = ['text', 'tags'], schema.properties.tags.type = 'array' }
        form = { method = 'POST', path = '/', body = ['text', 'tags'], body_format = 'form', schema = { \
            properties.tags.anyOf = [{ '$ref' = '#/$defs/list' }], '$defs'.list.type = ['array', 'null'] } }
        whole = { method = 'POST', path = '/', body = 'form', body_format = 'form', \
            schema.properties.form.properties.tags.type = 'array' }
        [policy.form.arguments]\ntext = { max_length = 5 }";
    let gateway = rig.gateway(connector).await;
    let (short, any) = (json!({"max_length": 5}), json!({"wildcard": true}));
    let bounded = json!({"text": short, "tags": any});
    let operations =
        json!({"query": bounded, "form": {"text": any, "tags": any}, "whole": {"form": {"fields": bounded}}});
    let agent = rig.session(access(operations)).await;

    for operation in ["query", "form", "whole"] {
        let call = |text| {
            let members = json!({"text": text, "tags": ["a", "b"]});
            gateway.call(&agent, operation, if operation == "whole" { json!({"form": members}) } else { members })
        };
        call(json!("far too long")).await.refused(403, "insufficient_access");
        call(json!(["far too long"])).await.refused(400, "invalid_request");
        call(json!("short")).await.result();
    }
    assert_eq!(rig.service.lines(), ["GET /?text=short&tags=a&tags=b", "POST /", "POST /"]);
    assert_eq!(rig.service.received()[1].body, "tags=a&tags=b&text=short");
}

/// Promise 3.
#[tokio::test]
async fn a_segment_holds_a_slash_only_if_the_operation_opts_in() {
    let rig = Rig::sqlite().await;
    let get = |id| json!({"get": {"operationId": id, "parameters": [{"name": "x", "in": "path"}]}});
    let paths = json!({"/strict/{x}": get("strict"), "/lax/{x}": get("lax")});
    rig.write("api.json", &json!({"openapi": "3.1.0", "paths": paths}).to_string());
    let connector = "[[http]]\nbase_url = '{service}'
        openapi = { file = 'api.json', allow = ['*'], encoded_slashes = ['lax'] }
        operations.one = { method = 'GET', path = '/one/{x}' }
        operations.many = { method = 'GET', path = '/many/{+x}' }
        operations.opted = { method = 'GET', path = '/opted/{x}', encoded_slashes = true }";
    let gateway = rig.gateway(connector).await;
    let any = json!({"x": {"wildcard": true}});
    let agent = rig.session(access(json!({"one": any, "many": any, "opted": any, "strict": any, "lax": any}))).await;
    let call = |operation, x: &str| gateway.call(&agent, operation, json!({"x": x}));

    for operation in ["one", "strict", "many"] {
        for x in ["a\\b", "a%2Fb", "a%5cb", "a%252fb", "a%25%32%46b"] {
            call(operation, x).await.refused(400, "invalid_request");
        }
    }
    for (operation, x) in [("one", "a/b"), ("strict", "a/b"), ("opted", "a/../b"), ("lax", "a%2F..")] {
        call(operation, x).await.refused(400, "invalid_request");
    }
    for operation in ["many", "opted", "lax"] {
        call(operation, "a/b").await.result();
    }
    assert_eq!(rig.service.lines(), ["GET /many/a/b", "GET /opted/a%2Fb", "GET /lax/a%2Fb"]);
}
