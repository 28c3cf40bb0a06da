//! Promise 10.

use agnap::proof::digest;
use agnap::protocol::Jwks;
use agnap::protocol::audit::{AuditError, Checkpoint, Verifier};
use http::Method;
use serde_json::{Value, json};

use super::{call, list, list_in};
use crate::support::{Held, World, new_key, on_both};

async fn export(world: &World, held: &Held) -> Vec<String> {
    let reply = world.as_owner("alice", Method::GET, &format!("/grants/{}/audit", held.id()), None).await;
    assert_eq!(reply.status, 200);
    reply.text.lines().map(str::to_owned).collect()
}

async fn verify(world: &World, lines: &[String], earlier: Option<&Checkpoint>) -> Result<Checkpoint, AuditError> {
    let keys: Jwks = serde_json::from_value(world.draft(Method::GET, "/gnap/jwks").send().await.ok()).unwrap();
    let mut verifier = Verifier::new(&keys, earlier.cloned());
    lines.iter().try_for_each(|line| verifier.push(line))?;
    verifier.finish()
}

on_both! {
    async fn a_tasks_log_tells_all_that_happened_and_no_secret(database) {
        let world = World::with_rule(database, &list(None)).await;
        let root = world.bot_grant(&list_in("a", None)).await;
        let mut child = root.delegate(&world, &list_in("a", None)).await;
        let key = new_key();
        world.grant_request(&key, &list(None), root.delegation(&root.assertion_claims(&world, &key, &list(None)))).send().await.refused("request_denied");
        child.rotate(&world).await.ok();
        let allowed = world.reserve(child.token(), "issues.list", json!({"repository": "a"})).await;
        world.settle(&allowed, "used").await;
        let arguments = json!({"api_key": "hunter2", "body": "é".repeat(100_000)});
        world.reserve(child.token(), "issues.comment", arguments.clone()).await;
        let ask = child.ask(&world, &list(None)).await;
        world.decide(ask.id(), json!({"decision": "deny"})).await.ok();
        world.bot_grant(&list(None)).await;
        world.revoke(root.id()).await;
        world.clean_up().await;

        let lines = export(&world, &child).await;
        assert_eq!(verify(&world, &lines, None).await.unwrap().root_ref, root.id());
        assert!(lines.iter().all(|line| line.len() < 1500 && !line.contains("hunter2") && !line.contains("agnap_")));
        let entries: Vec<Value> = lines[..lines.len() - 1].iter().map(|line| serde_json::from_str(line).unwrap()).collect();
        let told = |entry: &Value| {
            let [event, what, actor] = [&entry["event"], &entry["detail"]["what"], &entry["actor"]].map(|text| text.as_str().unwrap());
            format!("{event} {what} by {}", actor.split(':').next().unwrap())
        };
        assert_eq!(entries.iter().map(told).collect::<Vec<_>>(), [
            "request grant by client", "decision approved by rule", "issue issued by client",
            "request child by client", "decision approved by server", "issue issued by client",
            "denial request_denied by client", "issue rotated by client",
            "reservation allowed by resource_server", "settlement used by resource_server", "denial insufficient_access by resource_server",
            "request ask by client", "decision denied by owner",
            "revocation revoked by owner", "revocation revoked by server",
        ]);
        assert_eq!(entries[10]["detail"]["digest"], digest(arguments.to_string().as_bytes()));
        assert_eq!((&entries[8]["grant"], &entries[8]["detail"]["preview"]), (&json!(child.id()), &json!(r#"{"repository":"a"}"#)));
    }

    async fn a_long_argument_does_not_push_the_others_out_of_a_preview(database) {
        let world = World::with_rule(database, &list(None)).await;
        let root = world.bot_grant(&list(None)).await;
        world.reserve(root.token(), "pay", json!({"a_memo": "x".repeat(600), "amount": 950, "to": "acme"})).await;
        let lines = export(&world, &root).await;
        let entry: Value = serde_json::from_str(lines.iter().find(|line| line.contains("a_memo")).unwrap()).unwrap();
        assert!(entry["detail"]["preview"].as_str().unwrap().starts_with(r#"{"to":"acme","amount":950,"a_memo":"xxx"#), "{entry}");
    }

    async fn any_change_to_an_export_is_detected(database) {
        let world = World::with_rule(database, &list(None)).await;
        let root = world.bot_grant(&list(None)).await;
        call(&world, &root, "a").await;
        let lines = export(&world, &root).await;
        for position in 0..lines.len() {
            let (mut edited, mut cut) = (lines.clone(), lines.clone());
            edited[position] = edited[position].replacen("\"grant\":\"", "\"grant\":\"x", 1).replacen("\"checkpoint\":\"e", "\"checkpoint\":\"f", 1);
            cut.remove(position);
            let expected = match lines.len() - position {
                1 => [AuditError::BadSignature, AuditError::NoCheckpoint],
                2 => [AuditError::CheckpointMismatch, AuditError::CheckpointMismatch],
                _ => [2, 1].map(|after| AuditError::Broken(position as u64 + after)),
            };
            for (changed, expected) in [edited, cut].into_iter().zip(expected) {
                assert_eq!(verify(&world, &changed, None).await, Err(expected), "{changed:?}");
            }
        }
    }

    /// Whoever holds the database and the server's key can make a log that is sound in itself.
    async fn an_earlier_checkpoint_exposes_a_log_that_was_cut_off_or_rewritten(database) {
        let world = World::with_rule(database, &list(None)).await;
        let root = world.bot_grant(&list(None)).await;
        let (short, counters) = (export(&world, &root).await, world.sql("SELECT doc FROM tallies").await.remove(0));
        let first = verify(&world, &short, None).await.unwrap();
        call(&world, &root, "the truth").await;
        let kept = verify(&world, &export(&world, &root).await, Some(&first)).await.unwrap();

        world.sql("DELETE FROM audit WHERE seq > 3").await;
        world.sql(&format!("UPDATE tallies SET stamp = 7, doc = '{counters}'")).await;
        assert_eq!(verify(&world, &export(&world, &root).await, Some(&kept)).await, Err(AuditError::CutOff { now: 3, earlier: 4 }));
        call(&world, &root, "a lie").await;
        let rewritten = export(&world, &root).await;
        assert!(verify(&world, &rewritten, None).await.is_ok());
        assert_eq!(verify(&world, &rewritten, Some(&kept)).await, Err(AuditError::Rewritten(4)));
    }
}
