//! The ways into the console, in a real browser.

use axum::Router;
use axum::routing::get;
use serde_json::json;

use crate::support::{Chromium, Database, World, new_key, operation};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium; run tests/run"]
async fn an_owner_signs_in_and_decides_by_link_and_by_code() {
    let world = World::with_config(Database::Sqlite, &World::parties_with_passwords()).await;
    let access = json!([operation("issues.list", json!({"repository": {"exact": "acme/docs"}}), None)]);
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let callback = format!("http://{}/back", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, Router::new().route("/back", get(async || "Back at the agent"))).into_future());
    let browser = Chromium::start().await;

    let interact = json!({"start": ["redirect"], "finish": {"method": "redirect", "uri": callback, "nonce": "n0nce"}});
    let mut agent = world.request(&new_key(), &access, json!({"interact": interact})).await;
    browser.open(agent.response["interact"]["redirect"].as_str().unwrap()).await;
    browser.inspect("sign-in").await;
    browser.sign_in("alice").await;
    assert!(browser.text().await.contains("acme/docs"));
    browser.submit("[value=approve]").await;
    assert_eq!(browser.text().await, "Back at the agent");
    let url = url::Url::parse(&browser.url().await).unwrap();
    let (_, reference) = url.query_pairs().find(|(name, _)| name == "interact_ref").unwrap();
    agent.send(agent.continuation(&world, http::Method::POST).json(&json!({"interact_ref": reference}))).await.ok();
    assert!(world.is_active(agent.token()).await);

    let mut agent = world.request(&new_key(), &access, json!({"interact": {"start": ["user_code"]}})).await;
    let code = agent.response["interact"]["user_code"].as_str().unwrap().to_lowercase();
    browser.open(&format!("{}/code", world.url)).await;
    browser.fill("[name=code]", "WRONG").await;
    browser.submit("main button").await;
    browser.find("[role=alert]").await;
    browser.inspect("code").await;
    browser.fill("[name=code]", &format!(" {} - {} ", &code[..3], &code[3..])).await;
    browser.submit("main button").await;
    browser.submit("[value=deny]").await;
    browser.inspect("denied").await;
    agent.poll(&world).await.refused("user_denied");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium; run tests/run"]
async fn the_first_owner_is_created_through_a_link_that_works_once() {
    let world = World::with_config(Database::Sqlite, "").await;
    let link = world.setup_link().unwrap();
    let browser = Chromium::start().await;
    browser.open(&link).await;
    browser.inspect("setup").await;
    browser.sign_in("carol").await;
    assert_eq!(browser.url().await, format!("{}/owner", world.url));
    browser.inspect("inbox-empty").await;

    browser.open(&link).await;
    browser.find("[role=alert]").await;
}
