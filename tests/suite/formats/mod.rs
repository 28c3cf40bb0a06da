//! Data that a release stored opens whole in this build. `tests/formats/N` holds what the release of format N wrote.

mod open;
mod record;

use serde_json::{Value, json};

use crate::support::{World, operation};

/// The keys that a fixture keeps: of owners, resource servers and agents.
const KEYS: [&str; 10] = ["alice", "bob", "tools", "photos", "bot", "helper", "payer", "former", "visitor", "sleeper"];

/// Three payments, of 100 in all.
fn payments() -> Value {
    let mut item = operation("payment.create", json!({"amount": {"range": {"max": "100"}}}), Some(3));
    item["ceilings"]["payment.create.amount"] = json!({"total": "100"});
    json!([item])
}

fn listing(calls: u32) -> Value {
    json!([operation("issues.list", json!({"repository": {"regex": "acme/.*"}}), Some(calls))])
}

/// Nothing in it expires for a century, so that a fixture stays live. A passkey needs the host name.
fn config() -> String {
    let lifetimes =
        ["token", "request", "grant"].map(|kind| format!("{kind}_lifetime_seconds = 3200000000\n")).concat();
    let parties = World::parties_with_passwords()
        .replacen("name = \"alice\"", "name = \"alice\"\nemail = \"alice@example.com\"", 1)
        .replacen("name = \"bob\"", "name = \"bob\"\nadmin = true", 1)
        .replacen(r#"["alice", "bob"]"#, r#"["*"]"#, 1);
    format!(
        "public_url = \"http://localhost:{{port}}\"\n{lifetimes}retention_days = 37000\n{parties}{}",
        World::rule(&payments())
    )
}

fn authenticator_options() -> Value {
    json!({"options": {
        "protocol": "ctap2", "transport": "internal",
        "hasResidentKey": true, "hasUserVerification": true, "isUserVerified": true,
    }})
}
