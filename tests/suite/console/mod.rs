//! The owner's pages, and the same powers by API and from a shell.

mod asks;
mod browsing;
mod consent;
mod first_steps;
mod roles;
mod rules;
mod watching;

use agnap::proof::PrivateKey;
use http::Method;
use serde_json::{Value, json};

use crate::support::{Database, FormBrowser, Held, Reply, World, new_key, operation};

/// The usual parties with passwords, `more` configuration, and operations that have titles.
async fn world(database: Database, more: &str) -> World {
    let world = World::with_config(database, &format!("{}{more}", World::parties_with_passwords())).await;
    let operations = json!({"operations": [
        {"name": "issues.list", "title": "List issues", "read_only": true},
        {"name": "issues.comment", "title": "Post a comment"},
        {"name": "payment.create", "title": "Make a payment"},
        {"name": "files.write", "title": "Write a file"},
    ]});
    world.as_server("tools", "operations", operations).send().await.ok();
    world
}

/// Its actions are `a0` to comment, `a1` to list and `a2` to pay.
fn errand() -> Value {
    json!([{
        "type": "agent_operation",
        "operations": {
            "issues.comment": {"repository": {"one_of": ["acme/docs", "acme/site"]}, "body": {"wildcard": true}},
            "issues.list": {"repository": {"exact": "acme/docs"}},
            "payment.create": {"amount": {"range": {"max": "100.00"}}, "recipient": {"exact": "merchant:acme"}},
        },
        "ceilings": {"issues.comment": {"calls": 5}},
    }])
}

fn listing(calls: Option<u32>) -> Value {
    json!([operation("issues.list", json!({"repository": {"exact": "acme/docs"}}), calls)])
}

fn docs() -> Value {
    json!({"repository": "acme/docs"})
}

fn named(key: &PrivateKey, name: &str) -> Value {
    json!({"client": {"key": {"proof": "httpsig", "jwk": key.public()}, "display": {"name": name}}})
}

/// The request of a key that the server does not know.
async fn unknown_client(world: &World, name: &str, access: &Value) -> Held {
    let key = new_key();
    let mut more = named(&key, name);
    more["interact"] = json!({"start": ["redirect"]});
    world.request(&key, access, more).await
}

fn link(agent: &Held) -> String {
    agent.response["interact"]["redirect"].as_str().unwrap().to_owned()
}

async fn approve_by_link(world: &World, browser: &mut FormBrowser<'_>, agent: &mut Held) {
    let page = browser.open(&link(agent)).await;
    assert_eq!(browser.submit(&page, &[("decision", "approve")]).await.reply.status, 200);
    agent.poll(world).await.ok();
}

async fn child(world: &World, parent: &Held, name: &str, access: &Value) -> Held {
    let key = new_key();
    let mut more = parent.delegation(&parent.assertion_claims(world, &key, access));
    more["client"] = named(&key, name)["client"].take();
    world.request(&key, access, more).await
}

/// Asks for a call that the agent's token does not cover.
async fn ask_for(world: &World, agent: &Held, name: &str, arguments: Value) -> Held {
    let denial = world.reserve(agent.token(), name, arguments).await;
    agent.ask(world, &denial["required_access"]).await
}

async fn allows(world: &World, agent: &Held, name: &str, arguments: Value) -> bool {
    world.reserve(agent.token(), name, arguments).await["decision"] == "allow"
}

async fn get(world: &World, route: &str) -> Value {
    world.as_owner("alice", Method::GET, route, None).await.ok()
}

async fn send(world: &World, method: Method, route: &str, body: Value) -> Reply {
    world.as_owner("alice", method, route, Some(body).filter(|body| !body.is_null())).await
}
