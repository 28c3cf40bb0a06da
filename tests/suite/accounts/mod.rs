//! Signing in, administration, recovery and notifications.

mod admin;
mod browser;
mod changes;
mod credentials;
mod lockout;
#[cfg(feature = "email")]
mod mail;
#[cfg(target_os = "linux")]
mod proxy;
mod shell;
mod sso;
mod webhooks;

use http::Method;
use serde_json::{Value, json};

use crate::support::{FormBrowser, PASSWORD, Reply, WebPage, World};

/// The usual parties with passwords. `bob` is the administrator, and `alice` has the rule `bot`, which allows `read`.
fn parties() -> String {
    let parties = World::parties_with_passwords().replacen("name = \"bob\"", "name = \"bob\"\nadmin = true", 1);
    parties + World::rule(&json!(["read"])).as_str()
}

async fn as_admin(world: &World, method: Method, route: &str, body: Option<Value>) -> Reply {
    world.as_owner("bob", method, &format!("/admin{route}"), body).await
}

async fn set_disabled(world: &World, name: &str, disabled: bool) {
    as_admin(world, Method::PATCH, &format!("/owners/{name}"), Some(json!({"disabled": disabled}))).await.ok();
}

async fn invite(world: &World, new: Value) -> String {
    as_admin(world, Method::POST, "/owners", Some(new)).await.ok()["link"].as_str().unwrap().to_owned()
}

/// Follows an invitation, and chooses the usual password.
async fn join<'a>(world: &'a World, link: &str) -> FormBrowser<'a> {
    let mut browser = FormBrowser::new(world);
    let page = browser.open(link).await;
    let page = browser.submit(&page, &[("username", ""), ("password", PASSWORD)]).await;
    assert!(page.url.ends_with("/owner"), "{page:?}");
    browser
}

async fn try_password(world: &World, name: &str, password: &str) -> u16 {
    let mut browser = FormBrowser::new(world);
    let page = browser.open("/sign-in").await;
    browser.submit(&page, &[("username", name), ("password", password)]).await.reply.status
}

async fn is_signed_in(browser: &mut FormBrowser<'_>) -> bool {
    browser.fetch("/owner/account", None).await.reply.status == 200
}

/// Sends a form that no page need offer, with a good CSRF token.
async fn post(browser: &mut FormBrowser<'_>, route: &str, fields: &[(&str, &str)]) -> WebPage {
    let (_, mut form) = browser.fetch("/sign-in", None).await.form("name=\"csrf\"");
    form.retain(|(name, _)| name == "csrf");
    form.extend(fields.iter().map(|(name, value)| ((*name).to_owned(), (*value).to_owned())));
    browser.fetch(route, Some(&form)).await
}

/// Gives the signed-in owner the API key that `world` keeps under `key`.
async fn add_key(world: &World, browser: &mut FormBrowser<'_>, key: &str) -> u16 {
    post(browser, "/owner/key", &[("jwk", &json!(world.key(key).public()).to_string())]).await.reply.status
}

/// Keeps house until something has come about. The server's own rounds may get there first.
async fn keep_house_until(world: &World, done: impl Fn() -> bool) {
    let wait = async {
        while !done() {
            world.clean_up().await;
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(std::time::Duration::from_secs(90), wait).await.expect("it came about");
}

/// Serves a mock on loopback for as long as the test's runtime lasts, and gives its URL.
async fn serve(router: impl FnOnce(String) -> axum::Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, router(url.clone())).into_future());
    url
}

/// Starts with this configuration, which must be refused, and gives the reason.
async fn start_error(world: &mut World, config: &str) -> String {
    world.write_config(config);
    world.start().await.unwrap_err().to_string()
}

/// A client's name that every chat and mail program would make something of.
const HOSTILE_NAME: &str = "<!channel> @here *b* [x](https://evil.example) www.evil.example &";

/// A request of `bot` that does not fit its rule, and so waits for `alice`.
async fn waiting_request(world: &World) -> crate::support::Held {
    let key = world.key("bot");
    let client = json!({"key": {"proof": "httpsig", "jwk": key.public()}, "display": {"name": HOSTILE_NAME}});
    world.request(&key, &json!(["write", "x\r\nBcc: <a@evil.example>"]), json!({"client": client})).await
}
