//! The stored forms of threads and interrupts, which instances of two releases may share.

use std::collections::BTreeSet;

use super::*;

/// The value with each text and number blanked, and without the events that an answer keeps.
fn shape(value: &Value) -> Value {
    match value {
        Value::String(_) => json!(""),
        Value::Number(_) => json!(0),
        Value::Array(items) => items.iter().take(1).map(shape).collect(),
        Value::Object(members) => {
            let member = |name: &String, value| if name == "events" { json!([]) } else { shape(value) };
            members.iter().map(|(name, value)| (name.clone(), member(name, value))).collect()
        }
        other => other.clone(),
    }
}

async fn stored_shapes(world: &World, prefix: &str) -> BTreeSet<String> {
    let docs = world.sql(&format!("SELECT doc FROM registry WHERE id LIKE '{prefix}%'")).await;
    docs.iter().map(|doc| shape(&serde_json::from_str(doc).unwrap()).to_string()).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn every_question_is_stored_with_all_its_members() {
    let world = world(Database::Sqlite).await;
    let risky = pending(&world, &json!([payments("500", Some(1))])).await;
    let interrupt = run(&world, risky.id(), json!({})).await.interrupt(ACAP, "confirmation");
    let challenge = run(&world, risky.id(), consent(&interrupt, "accepted")).await.interrupt(PACE, "input_required");
    run(&world, risky.id(), resolve(&challenge, json!({"response_text": "500"}))).await.succeeded();

    let mut task = world.bot_grant(&list_issues()).await;
    world.settle(&world.reserve(task.token(), "issues.list", json!({})).await, "unknown").await;
    let unknown = run(&world, task.id(), json!({})).await.interrupt(ABHYASA, "confirmation");
    run(&world, task.id(), cancel(&unknown)).await.succeeded();
    task.cancel(&world).await.ok();
    let rating = run(&world, task.id(), json!({})).await.interrupts().pop().unwrap();
    run(&world, task.id(), resolve(&rating, json!({"valence": -1}))).await.record(PHALA, "SatisfactionRecord");

    let shown = r#"{"revision":0,"policy_version":"","policy_hash":"","permissions":[{"claim_id":"","item":0,"name":""}],"is_ask":false,"delegation":{"mode":"","max_depth":0},"expires_at":0}"#;
    let choice = r#"{"stance":"","disputed":[],"access":null,"delegation":{"mode":"","max_depth":0},"interrupt":""}"#;
    let held = format!(r#"{{"consent":{shown},"choice":{choice},"prompt":"","challenge_hash":""}}"#);
    let call = r#"{"resource_server":"","reservation":"","call":""}"#;
    let (resolved, cancelled) = (r#"{"payload_digest":"","events":[]}"#, r#"{"payload_digest":null,"events":[]}"#);
    let interrupts = [
        ("consent", shown, resolved),
        ("challenge", &held, resolved),
        ("custody", call, cancelled),
        ("custody", call, "null"),
        ("rating", "{}", resolved),
        ("suspension", r#"{"rule":""}"#, "null"),
    ];
    let interrupts = interrupts.map(|(kind, question, answered)| {
        let times = r#""posed_at":0,"expires_at":0,"forget_at":0"#;
        format!(r#"{{"id":"","owner":"","thread":"","subject":{{"{kind}":{question}}},{times},"answered":{answered}}}"#)
    });
    assert_eq!(stored_shapes(&world, "interrupt/").await, interrupts.into());
    let threads = [
        r#"{"open":[],"consents":[{"record_id":"","seq":0,"granted":true}],"rating":null,"forget_at":0}"#,
        r#"{"open":[""],"consents":[],"rating":{"valence":0,"at":0},"forget_at":0}"#,
    ];
    assert_eq!(stored_shapes(&world, "thread/").await, threads.map(str::to_owned).into());
}
