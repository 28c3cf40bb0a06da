//! Real requests and answers fit spec/openapi.json: a success and an error of every operation.

use std::collections::BTreeSet;

use http::Method;
use jsonschema::{Retrieve, Uri};
use serde_json::{Value, json};

use super::openapi::{document, in_project, operations};
use crate::support::{Database, Draft, Held, Reply, World, new_key, operation};

struct SchemaFiles;

impl Retrieve for SchemaFiles {
    fn retrieve(&self, uri: &Uri<String>) -> Result<Value, Box<dyn std::error::Error + Send + Sync>> {
        Ok(serde_json::from_slice(&std::fs::read(in_project(uri.path().as_str().trim_start_matches('/')))?)?)
    }
}

struct Checker<'a> {
    world: &'a World,
    document: Value,
    /// Operation ids, with whether the call succeeded.
    seen: BTreeSet<(String, bool)>,
}

impl Checker<'_> {
    fn faults(&self, schema: &Value, instance: &Value) -> Vec<String> {
        assert!(schema.is_object(), "nothing describes {instance}");
        let root =
            json!({"$id": "file:///spec/openapi.json", "allOf": [schema], "components": self.document["components"]});
        let validator = jsonschema::options().with_retriever(SchemaFiles).build(&root).unwrap();
        validator.iter_errors(instance).map(|error| format!("{}: {error}", error.instance_path())).collect()
    }

    async fn send(&mut self, draft: &Draft) -> Reply {
        let url = url::Url::parse(&draft.url).unwrap();
        let fits = |template: &str| {
            let (wanted, found): (Vec<_>, Vec<_>) = (template.split('/').collect(), url.path().split('/').collect());
            wanted.len() == found.len()
                && wanted.iter().zip(found).all(|(wanted, found)| wanted.starts_with('{') || *wanted == found)
        };
        let (_, _, described) =
            operations(&self.document).find(|(method, path, _)| draft.method == **method && fits(path)).unwrap();
        let (id, reply) = (described["operationId"].as_str().unwrap().to_owned(), draft.send().await);
        let succeeded = reply.status < 300;
        let response = match &described["responses"][reply.status.to_string().as_str()] {
            _ if (400..500).contains(&reply.status) => &self.document["components"]["responses"]["Refusal"],
            response => response,
        };
        assert!(response["description"].is_string(), "{id}: {reply:?}");
        let mut faults = match reply.header("content-type") {
            None => Vec::from_iter(response.get("content").map(|_| "no content".to_owned())),
            Some(media_type) => {
                let lines = || reply.text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect();
                let body = if media_type == "application/jsonl" { lines() } else { reply.json.clone() };
                self.faults(&response["content"][media_type]["schema"], &body)
            }
        };
        if succeeded && !draft.body.is_empty() {
            let schema = &described["requestBody"]["content"]["application/json"]["schema"];
            faults.extend(self.faults(schema, &serde_json::from_slice(&draft.body).unwrap()));
        }
        assert!(faults.is_empty(), "{id}: {faults:#?} with {}", reply.text);
        self.seen.insert((id, succeeded));
        reply
    }

    /// Sends a signed call without its signature, which is refused, and then as it is.
    async fn both(&mut self, draft: Draft) -> Value {
        let mut unsigned = draft.clone();
        unsigned.headers.remove("signature");
        let code = match draft.url.split('/').nth(4) {
            _ if draft.url.contains("/owner/") => "invalid_owner",
            None | Some("continue" | "token") => "invalid_client",
            Some(_) => "invalid_resource_server",
        };
        self.send(&unsigned).await.refused(code);
        self.send(&draft).await.ok()
    }

    async fn server(&mut self, endpoint: &str, body: Value) -> Value {
        self.both(self.world.as_server("tools", endpoint, body)).await
    }

    /// `call` is a method and a route below `/owner/api`. A `null` body is none.
    fn as_alice(&self, call: &str, body: &Value) -> Draft {
        let (method, route) = call.split_once(' ').unwrap();
        let draft = self.world.draft(method.parse().unwrap(), &format!("/owner/api{route}"));
        if body.is_null() { draft } else { draft.json(body) }.signed(&self.world.key("alice"))
    }

    async fn owner(&mut self, call: &str, body: Value) -> Value {
        self.both(self.as_alice(call, &body)).await
    }
}

fn comments(calls: u32) -> Value {
    json!([operation("issues.comment", json!({"repository": {"exact": "acme/docs"}}), Some(calls)), "read"])
}

async fn as_client(check: &mut Checker<'_>) {
    let (world, key) = (check.world, check.world.key("bot"));
    let interact = json!({"start": ["redirect", "app", "user_code", "user_code_uri"]});
    let more = json!({"interact": interact, "subject": {"sub_id_formats": ["opaque", "iss_sub"], "assertion_formats": ["id_token"]}});
    let mut grant =
        Held { key: key.clone(), response: check.both(world.grant_request(&key, &comments(9), more)).await };
    check.send(&grant.continuation(world, Method::POST).signed(&key)).await.refused("too_fast");
    let mut browser = crate::support::FormBrowser::signed_in(world, "alice").await;
    let consent = browser.open(grant.response["interact"]["redirect"].as_str().unwrap()).await;
    browser.submit(&consent, &[("decision", "approve")]).await;
    grant.response = check.both(grant.continuation(world, Method::POST).signed(&key)).await;
    assert!(grant.response["subject"].is_object());
    check.both(grant.management(world, Method::POST).signed(&key)).await;
    check.both(grant.management(world, Method::DELETE).signed(&key)).await;
    let several = json!({"access_token": [{"label": "a", "access": ["read"]}, {"label": "b", "access": comments(1)}]});
    grant.response = check.both(grant.continuation(world, Method::PATCH).json(&several).signed(&key)).await;
    check.both(grant.continuation(world, Method::DELETE).signed(&key)).await;
}

/// Gives a grant with a child, and a reservation of it whose outcome is unknown.
async fn as_resource_server(check: &mut Checker<'_>) -> (Held, String) {
    let (world, child) = (check.world, new_key());
    let grant = world.bot_grant(&comments(2)).await;
    let delegation = grant.delegation(&grant.assertion_claims(world, &child, &comments(1)));
    check.both(world.grant_request(&child, &comments(1), delegation)).await;
    for token in [grant.token(), "unknown"] {
        check.server("introspect", json!({"access_token": token})).await;
    }
    check.server("register", json!({"access": ["read"]})).await;
    check.server("operations", json!({"operations": [{"name": "issues.comment", "title": "Comment"}]})).await;
    let call = |repository| World::reservation(grant.token(), "issues.comment", json!({"repository": repository}));
    assert_eq!(check.server("reserve", call("acme/other")).await["decision"], "deny");
    let (mut denied, mut invalid) = (call("acme/other"), call("acme/other"));
    (denied["resource_server"], invalid["resource_server"], invalid["proof_id"]) =
        (json!("tools"), json!("tools"), json!(""));
    let results = &check.server("reserve-many", json!({"reservations": [denied, invalid]})).await["results"];
    assert_eq!(
        (&results[0]["answer"]["decision"], &results[1]["error"]["code"]),
        (&json!("deny"), &json!("invalid_request"))
    );
    let allowed = call("acme/docs");
    let reservation = allowed["reservation"].as_str().unwrap().to_owned();
    assert_eq!(check.server("reserve", allowed).await["decision"], "allow");
    check.server("settle", json!({"settlements": [{"reservation": reservation, "outcome": "unknown"}]})).await;
    (grant, reservation)
}

async fn as_owner(check: &mut Checker<'_>, grant: &str, reservation: &str) {
    let pending = check.world.request(&check.world.key("bot"), &comments(50), json!({})).await;
    let (decide, approval) =
        (format!("POST /grants/{}/decision", pending.id()), json!({"decision": "approve", "revision": 1}));
    let front_end = check.owner("POST /front-ends", json!({"name": "laptop"})).await;
    let front_end = front_end["front_end"]["id"].as_str().unwrap();
    let server = json!({"key": new_key().public(), "owners": ["alice"], "reserves": true, "operations": ["mail.*"], "ceilings": {"mail.send": {"calls": 5}}});
    let none = Value::Null;
    for (call, body) in [
        ("GET /grants?limit=10", &none),
        (&decide, &approval),
        (&format!("GET /grants/{grant}"), &none),
        (&format!("GET /grants/{grant}/audit"), &none),
        (&format!("GET /grants/{grant}/timeline"), &none),
        ("GET /reservations", &none),
        (&format!("POST /reservations/{reservation}"), &json!({"outcome": "used"})),
        (&format!("DELETE /grants/{grant}"), &none),
        ("POST /rules", &json!({"name": "second", "key": new_key().public(), "access": comments(3)})),
        ("GET /rules", &none),
        ("GET /rules/second", &none),
        ("PATCH /rules/second", &json!({"otherwise": "deny"})),
        ("DELETE /rules/second", &none),
        ("PUT /threshold", &json!({"operations": ["payment.*"], "amounts": {"payment.create.amount": "100"}})),
        ("GET /threshold", &none),
        ("GET /front-ends", &none),
        (&format!("DELETE /front-ends/{front_end}"), &none),
        ("POST /stop", &none),
        ("POST /admin/owners", &json!({"name": "carol"})),
        ("GET /admin/owners", &none),
        ("GET /admin/owners/carol", &none),
        ("PATCH /admin/owners/carol", &json!({"email": "carol@example.com"})),
        ("POST /admin/owners/carol/recovery", &none),
        ("POST /admin/owners/carol/stop", &none),
        ("GET /admin/changes", &none),
        ("PUT /admin/resource-servers/mail", &server),
        ("PUT /admin/resource-servers/mail/owners", &json!({"owners": ["carol"]})),
        ("GET /admin/resource-servers", &none),
        ("GET /admin/resource-servers/mail", &none),
        ("DELETE /admin/resource-servers/mail", &none),
        ("DELETE /admin/owners/carol", &none),
    ] {
        check.owner(call, body.clone()).await;
    }
    check.send(&check.as_alice(&decide, &approval)).await.refused("conflict");
    check.send(&check.as_alice("GET /rules/second", &none)).await.refused("not_found");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn every_operation_answers_as_described() {
    let parties = World::parties_with_passwords().replacen("name = \"alice\"", "name = \"alice\"\nadmin = true", 1);
    let world = World::with_config(Database::Sqlite, &(parties + World::rule(&comments(5)).as_str())).await;
    let mut check = Checker { world: &world, document: document(), seen: BTreeSet::new() };
    for (method, route) in
        [(Method::OPTIONS, "/gnap"), (Method::GET, "/gnap/jwks"), (Method::GET, "/.well-known/gnap-as-rs")]
    {
        check.send(&world.draft(method, route)).await.ok();
    }
    as_client(&mut check).await;
    let (grant, reservation) = as_resource_server(&mut check).await;
    as_owner(&mut check, grant.id(), &reservation).await;

    for (_, _, described) in operations(&check.document) {
        let (id, is_open) = (described["operationId"].as_str().unwrap(), described["security"] == json!([]));
        let saw = |succeeded| check.seen.contains(&(id.to_owned(), succeeded));
        assert!(saw(true) && (is_open || saw(false)), "no success or no error of {id} was checked");
    }
    let schema = json!({"$ref": "#/components/schemas/GrantResponse"});
    let mut broken = grant.response;
    broken["access_token"]["access"][0]["operations"] = json!(7);
    assert!(!check.faults(&schema, &broken).is_empty(), "the schemas reach into access rights");
}
