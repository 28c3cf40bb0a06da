//! The server over HTTP, on both databases. Doc comments name the requirements and promises that a test shows.

mod backup;
mod bad_input;
mod configuration;
mod continuation;
mod durability;
mod erasure;
mod interaction;
mod introspection;
mod large_requests;
mod owner_api;
mod rule_owners;
mod rules;
mod sign_in;
mod tokens;
mod unreadable;

use serde_json::{Value, json};

use crate::support::{Database, FormBrowser, Held, WebPage, World, new_key};

const CALLBACK: &str = "https://client.example/cb?state=1";
const CLIENT_NONCE: &str = "VJLO6A4CATR0KRO";

fn read() -> Value {
    json!(["read"])
}

/// The usual parties with passwords, and a rule that lets `bot` have `read`.
async fn world_with_passwords(database: Database) -> World {
    World::with_config(database, &(World::parties_with_passwords() + World::rule(&read()).as_str())).await
}

fn with_finish() -> Value {
    json!({"interact": {"start": ["redirect"], "finish": {"method": "redirect", "uri": CALLBACK, "nonce": CLIENT_NONCE}}})
}

/// An unknown key's pending request for `read`.
async fn stranger(world: &World, more: Value) -> Held {
    world.request(&new_key(), &read(), more).await
}

fn link(agent: &Held) -> &str {
    agent.response["interact"]["redirect"].as_str().unwrap()
}

/// Decides through the agent's link as `alice`.
async fn decide_in_browser(world: &World, agent: &Held, decision: &str) -> WebPage {
    let mut browser = FormBrowser::signed_in(world, "alice").await;
    let consent = browser.open(link(agent)).await;
    browser.submit(&consent, &[("decision", decision)]).await
}

/// A query member of the redirect that a page answers with.
fn callback_member(page: &WebPage, name: &str) -> String {
    let callback = url::Url::parse(page.reply.header("location").unwrap()).unwrap();
    callback.query_pairs().find(|(found, _)| found == name).unwrap().1.into_owned()
}

impl Held {
    async fn redeem(&mut self, world: &World, interact_ref: &str) -> crate::support::Reply {
        self.send(self.continuation(world, http::Method::POST).json(&json!({"interact_ref": interact_ref}))).await
    }
}
