//! `examples/front-end` in a real browser, from another origin than the server's.

use axum::Router;
use axum::response::Html;
use axum::routing::get;

use super::*;
use crate::support::Chromium;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium; run tests/run"]
async fn the_example_front_end_narrows_answers_a_challenge_and_approves() {
    let world = world_with_passwords().await;
    let key = world.key("bot");
    let client = json!({"key": {"proof": "httpsig", "jwk": key.public()}, "display": {"name": "<b>Billing</b> bot"}});
    let access = json!([comment()[0], payments("75.00", Some(2))]);
    let mut agent = world.request(&key, &access, json!({"client": client})).await;

    let script = ([("content-type", "text/javascript")], include_str!("../../../examples/front-end/front-end.js"));
    let site = Router::new()
        .route("/", get(Html(include_str!("../../../examples/front-end/index.html"))))
        .route("/front-end.js", get(script));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, site).into_future());

    let browser = Chromium::signed_in(&world, "alice").await;
    browser.open(&format!("{}/owner/grants/{}", world.url, agent.id())).await;
    browser.inspect("consent-challenge").await;
    browser.open(&format!("{}/owner/threshold", world.url)).await;
    browser.inspect("threshold").await;
    browser.open(&format!("{}/owner/front-ends", world.url)).await;
    browser.fill("#name", "Agent desk").await;
    browser.submit("form:has(#name) button").await;
    browser.inspect("front-ends").await;
    let token = browser.find("#token").await.text().await.unwrap();

    browser.open(&origin).await;
    browser.fill("#endpoint", &format!("{}/owner/agui", world.url)).await;
    browser.fill("#token", &token).await;
    browser.click("#connect button").await;
    browser.wait_for_text("<b>Billing</b> bot · pending").await;
    browser.click("#grants button").await;
    browser.wait_for_text("merchant:acme").await;
    browser.inspect("example-front-end").await;
    browser.click("#thread [type=checkbox]").await;
    browser.click("#thread .primary").await;
    browser.wait_for_text("repeat the amount").await;
    browser.fill("[name=response]", "150").await;
    browser.click("#thread .primary").await;
    browser.wait_for_text("Your decision is recorded: conditional.").await;
    assert_eq!(agent.poll(&world).await.ok()["access_token"]["access"], json!([access[1]]));
}
