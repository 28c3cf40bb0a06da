//! Governance over AG-UI.

mod challenge;
mod client;
mod consent_terms;
mod credentials;
mod front_end;
mod invariants;
mod protocols;
mod stored;

use http::Method;
use serde_json::{Value, json};

use crate::support::{Database, Draft, Held, Reply, World, operation};

const ACAP: &str = "https://ravikiran438.github.io/agent-consent-protocol/v1";
const PACE: &str = "https://ravikiran438.github.io/sauvidya-pace/v1";
const PHALA: &str = "https://ravikiran438.github.io/phala-protocol/v1";
const ABHYASA: &str = "https://ravikiran438.github.io/abhyasa-protocol/v1";
const PRAMANA: &str = "https://ravikiran438.github.io/pramana-attestation/v1";
const NERVE: &str = "https://ravikiran438.github.io/pratyahara-nerve/v1";

const THRESHOLD: &str =
    "[challenge]\noperations = [\"files.del*\"]\namounts = { \"payment.create.amount\" = \"100\" }\n";

fn list_issues() -> Value {
    json!([operation("issues.list", json!({}), Some(3))])
}

fn comment() -> Value {
    json!([operation("issues.comment", json!({"repository": {"exact": "acme/docs"}}), None)])
}

fn payments(each: &str, calls: Option<u32>) -> Value {
    let arguments = json!({"recipient": {"exact": "merchant:acme"}, "amount": {"range": {"max": each}}});
    operation("payment.create", arguments, calls)
}

/// `bot` may list issues by its rule, and the operator has set a threshold.
async fn world(database: Database) -> World {
    World::with_config(database, &format!("{THRESHOLD}{}{}", World::PARTIES, World::rule(&list_issues()))).await
}

async fn world_with_passwords() -> World {
    let config = format!("{THRESHOLD}{}{}", World::parties_with_passwords(), World::rule(&list_issues()));
    World::with_config(Database::Sqlite, &config).await
}

/// A request that waits in `alice`'s inbox.
async fn pending(world: &World, access: &Value) -> Held {
    let held = world.request(&world.key("bot"), access, json!({})).await;
    assert!(!held.is_issued());
    held
}

async fn new_token(world: &World, owner: &str) -> String {
    let issued = world.as_owner(owner, Method::POST, "/front-ends", Some(json!({"name": "desk"}))).await.ok();
    issued["token"].as_str().unwrap().to_owned()
}

async fn log(world: &World, id: &str) -> Vec<Value> {
    let text = world.as_owner("alice", Method::GET, &format!("/grants/{id}/audit"), None).await.text;
    text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).filter(|line| line["seq"].is_u64()).collect()
}

/// An unsigned run. `more` adds members to its input.
fn draft(world: &World, thread: &str, more: Value) -> Draft {
    let mut input = json!({"threadId": thread, "runId": agnap::random::id(), "messages": []});
    input.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap());
    world.draft(Method::POST, "/owner/agui").json(&input)
}

/// A run that `alice` signs.
async fn run(world: &World, thread: &str, more: Value) -> Run {
    Run::of(&draft(world, thread, more).signed(&world.key("alice")).send().await)
}

fn resolve(interrupt: &Value, payload: Value) -> Value {
    json!({"resume": [{"interruptId": interrupt["id"], "status": "resolved", "payload": payload}]})
}

fn cancel(interrupt: &Value) -> Value {
    json!({"resume": [{"interruptId": interrupt["id"], "status": "cancelled"}]})
}

fn consent(interrupt: &Value, decision: &str) -> Value {
    resolve(interrupt, json!({"decision": decision, "policy_hash": interrupt["metadata"]["governance"]["policy_hash"]}))
}

/// The events of one run.
#[derive(Debug)]
struct Run(Vec<Value>);

impl Run {
    #[track_caller]
    fn of(reply: &Reply) -> Self {
        assert_eq!((reply.status, reply.header("content-type")), (200, Some("text/event-stream")), "{}", reply.text);
        let frames = reply.text.split_terminator("\n\n").map(|frame| frame.strip_prefix("data: ").unwrap());
        Self(frames.map(|frame| serde_json::from_str(frame).unwrap()).collect())
    }

    fn of_type(&self, kind: &str) -> Vec<&Value> {
        self.0.iter().filter(|event| event["type"] == kind).collect()
    }

    #[track_caller]
    fn state(&self) -> &Value {
        &self.of_type("STATE_SNAPSHOT").first().unwrap_or_else(|| panic!("no state in {self:?}"))["snapshot"]
    }

    #[track_caller]
    fn interrupts(&self) -> Vec<Value> {
        let last = self.0.last().unwrap();
        assert_eq!(last["type"], "RUN_FINISHED", "{last}");
        last["outcome"]["interrupts"].as_array().cloned().unwrap_or_default()
    }

    /// The run's one interrupt, which must be of this protocol and reason.
    #[track_caller]
    fn interrupt(&self, uri: &str, reason: &str) -> Value {
        let [interrupt] = self.interrupts().try_into().unwrap();
        assert_eq!((&interrupt["metadata"]["governance"]["uri"], &interrupt["reason"]), (&json!(uri), &json!(reason)));
        interrupt
    }

    #[track_caller]
    fn succeeded(self) -> Self {
        assert_eq!(self.0.last().unwrap()["outcome"], json!({"type": "success"}), "{:?}", self.0.last());
        self
    }

    /// Asserts that the run was nothing but an error with this code, and gives its message.
    #[track_caller]
    fn failed(&self, code: &str) -> &str {
        let kinds: Vec<_> = self.0.iter().map(|event| &event["type"]).collect();
        assert_eq!(kinds, ["RUN_STARTED", "RUN_ERROR"]);
        assert_eq!(self.0[1]["code"], code, "{}", self.0[1]);
        self.0[1]["message"].as_str().unwrap()
    }

    fn records(&self, uri: &str, kind: &str) -> Vec<Value> {
        let named = self.0.iter().filter(|event| event["name"] == uri && event["value"]["type"] == kind);
        named
            .inspect(|event| assert_eq!(event["metadata"]["governance"]["uri"], uri))
            .map(|e| e["value"].clone())
            .collect()
    }

    #[track_caller]
    fn record(&self, uri: &str, kind: &str) -> Value {
        let [record] = self.records(uri, kind).try_into().unwrap_or_else(|_| panic!("not one {kind} in {self:?}"));
        record
    }

    fn notices(&self) -> Vec<&Value> {
        self.0.iter().filter(|event| event["name"] == "agnap.notice").map(|event| &event["value"]["code"]).collect()
    }
}
