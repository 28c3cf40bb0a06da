//! Each flow in Chromium, with every page inspected.

use std::process::Stdio;

use http::Method;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};

use super::{as_admin, invite, parties, post, try_password};
use crate::support::{Chromium, Database, FormBrowser, PASSWORD, World};

/// A passkey needs a host name. It also makes the provider at 127.0.0.1 another site.
fn by_name() -> String {
    format!("public_url = \"http://localhost:{{port}}\"\n{}", parties())
}

/// A program that has got the browser's cookie can read a page, and change nothing.
async fn assert_cookie_alone_is_useless(world: &World, browser: &Chromium) {
    let mut thief = FormBrowser::new(world);
    thief.cookie = Some(format!("agnap={}", browser.driver.get_named_cookie("agnap").await.unwrap().value));
    assert_eq!(thief.fetch("/owner/sessions", None).await.reply.status, 200);
    assert_eq!(post(&mut thief, "/owner/sessions", &[("end", "others")]).await.reply.status, 403);
}

#[cfg(feature = "passkeys")]
async fn sign_out(browser: &Chromium) {
    browser.run("window.isOldPage = true; document.querySelector('form[action$=\"/sign-out\"]').submit()").await;
    browser.wait_until("!window.isOldPage && document.readyState === 'complete'").await;
}

async fn join(browser: &Chromium, link: &str) {
    browser.open(link).await;
    browser.fill("#password", PASSWORD).await;
    browser.submit("main button").await;
}

#[cfg(feature = "passkeys")]
async fn passkeys(database: Database) {
    let world = World::with_config(database, &by_name()).await;
    let (browser, account) = (Chromium::start().await, format!("{}/owner/account", world.url));
    browser.devtools("WebAuthn.enable", json!({})).await;
    let options = json!({"protocol": "ctap2", "transport": "internal", "hasResidentKey": true, "hasUserVerification": true, "isUserVerified": true});
    let device =
        browser.devtools("WebAuthn.addVirtualAuthenticator", json!({"options": options})).await["authenticatorId"]
            .clone();
    let inspect = async |name| {
        if database == Database::Sqlite {
            browser.inspect(name).await;
        }
    };
    let use_passkey = async |outcome| {
        browser.open(&format!("{}/sign-in?next=/owner/sessions", world.url)).await;
        browser.click("[value=passkey]").await;
        browser.wait_for_text(outcome).await;
    };
    join(&browser, &invite(&world, json!({"name": "carol"})).await).await;
    browser.open(&account).await;
    browser.fill("#label", "<b>Laptop</b>").await;
    browser.click("#add-passkey").await;
    browser.wait_for_text("Your passkey is added").await;
    assert!(browser.text().await.contains("<b>Laptop</b>"));
    inspect("account").await;
    browser.click("#add-passkey").await;
    browser.wait_for_text("already holds one").await;
    inspect("passkey").await;

    browser.open(&account).await;
    browser.submit("[form=no-password]").await;
    assert_eq!(try_password(&world, "carol", PASSWORD).await, 401);
    browser.submit("[name=passkey]").await;
    browser.wait_for_text("only way to sign in").await;
    sign_out(&browser).await;
    use_passkey("Passkey, from").await;
    assert_cookie_alone_is_useless(&world, &browser).await;
    sign_out(&browser).await;

    for fault in ["isBogusSignature", "isBadUV"] {
        browser.devtools("WebAuthn.setResponseOverrideBits", json!({"authenticatorId": device, fault: true})).await;
        use_passkey("was not accepted").await;
    }
    browser.devtools("WebAuthn.setResponseOverrideBits", json!({"authenticatorId": device})).await;
    use_passkey("Passkey, from").await;
    as_admin(&world, Method::POST, "/owners/carol/recovery", None).await.ok();
    use_passkey("not one of an owner here").await;
}

#[cfg(feature = "passkeys")]
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Chromium and PostgreSQL; run tests/run"]
async fn an_owner_adds_a_passkey_and_signs_in_with_it() {
    passkeys(Database::Sqlite).await;
    passkeys(Database::Postgres).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Chromium and npm's oidc-provider; run tests/run"]
async fn an_owner_signs_in_through_oidc_provider() {
    let mut world = World::stopped(Database::Sqlite).await;
    let users = |groups| json!({"u-7": {"preferred_username": "carol", "email": "carol@example.com", "email_verified": true, "groups": groups}});
    let users_file = world.write("users.json", &users(["staff", "<i>ops</i>"]).to_string());
    let mut node = tokio::process::Command::new("node");
    node.current_dir(std::env::var("AGNAP_TEST_PEERS").expect("tests/run sets AGNAP_TEST_PEERS")).arg("oidc.js");
    node.arg(format!("http://localhost:{}/sign-in/oidc/callback", world.address.port())).arg(users_file);
    let mut node = node.stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();
    let mut lines = BufReader::new(node.stdout.take().unwrap()).lines();
    let issuer = loop {
        if let Some(issuer) = lines.next_line().await.unwrap().unwrap().strip_prefix("issuer ") {
            break issuer.to_owned();
        }
    };
    world.write("client.secret", "s3cret: with+marks&%\n");
    world.write_config(&format!(
        "{}\n[oidc]\nname = \"Example SSO\"\nissuer = \"{issuer}\"\nclient_id = \"agnap\"\n\
         client_secret_file = \"client.secret\"\nscopes = [\"profile\", \"email\", \"groups\"]",
        by_name().replace(r#"["alice", "bob"]"#, r#"["alice", "group:staff"]"#)
    ));
    world.start().await.unwrap();
    let carol = async || as_admin(&world, Method::GET, "/owners/carol", None).await.ok();

    let browser = Chromium::start().await;
    browser.open(&format!("{}/owner/account", world.url)).await;
    browser.inspect("sign-in-choices").await;
    browser.submit("[value=provider]").await;
    browser.fill("[name=subject]", "u-7").await;
    browser.click("#login").await;
    browser.wait_for_text("<i>ops</i>, staff").await;
    assert_eq!(
        (&carol().await["email"], &carol().await["resource_servers"]),
        (&json!("carol@example.com"), &json!(["tools"]))
    );
    assert_cookie_alone_is_useless(&world, &browser).await;

    world.write("users.json", &users(["visitors", "ops"]).to_string());
    browser.open(&format!("{}/sign-in?next=/owner/key", world.url)).await;
    browser.click("[value=provider]").await;
    browser.wait_for_text("Add key").await;
    assert_eq!(carol().await["resource_servers"], json!([]));

    browser.open(&format!("{}/sign-in/oidc/callback?error=access_denied", world.url)).await;
    browser.wait_for_text("did not sign you in").await;

    // Without its script, the page between the provider and the session waits for a click.
    browser.devtools("Network.enable", json!({})).await;
    browser.devtools("Network.setCacheDisabled", json!({"cacheDisabled": true})).await;
    browser.devtools("Network.setBlockedURLs", json!({"urls": ["*/sign-in.js"]})).await;
    browser.click("[value=provider]").await;
    browser.wait_for_text("has sent you back").await;
    browser.inspect("sign-in-returned").await;
    browser.submit("#returned button").await;
    assert!(browser.url().await.ends_with("/owner"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Chromium; run tests/run"]
async fn an_administrator_manages_owners_and_resource_servers() {
    let world = World::with_config(Database::Sqlite, &parties()).await;
    let browser = Chromium::signed_in(&world, "bob").await;
    let open = async |page: &str| browser.open(&format!("{}/owner/admin/{page}", world.url)).await;
    let carol = async || as_admin(&world, Method::GET, "/owners/carol", None).await;
    open("owners").await;
    browser.fill("#name", "carol").await;
    browser.fill("#email", "carol@example.com").await;
    browser.submit("#invite").await;
    browser.inspect("admin-invitation").await;
    super::join(&world, &browser.find("#invitation").await.text().await.unwrap()).await;

    open("new-server").await;
    browser.fill("#id", "notes").await;
    browser.fill("#owners", "<b>carl</b>").await;
    browser.fill("#jwk", &json!(world.key("notes").public()).to_string()).await;
    browser.fill("#operations", "notes.*").await;
    browser.submit("#save").await;
    assert!(browser.text().await.contains("\"<b>carl</b>\" is not an owner"));
    browser.inspect("admin-new-server").await;
    browser.fill("#owners", "carol\ngroup:Domain Users").await;
    browser.submit("#save").await;
    browser.inspect("admin-servers").await;
    open("servers/notes").await;
    browser.submit("#save").await;
    assert_eq!(carol().await.ok()["resource_servers"], json!(["notes"]));
    open("servers/tools").await;
    browser.inspect("admin-server").await;

    open("owners/carol").await;
    browser.inspect("admin-owner").await;
    browser.click("[name=admin]").await;
    browser.submit("[value=save]").await;
    assert_eq!(carol().await.ok()["admin"], true);
    for (change, status) in [("disable", 403), ("enable", 200), ("recover", 401), ("remove", 401)] {
        open("owners/carol").await;
        if change != "enable" {
            browser.click(&format!("#sure-{change}")).await;
        }
        browser.submit(&format!("[value={change}]")).await;
        assert_eq!(try_password(&world, "carol", PASSWORD).await, status, "{change}");
        if change == "disable" {
            browser.inspect("admin-owners").await;
        }
    }
    carol().await.refused("not_found");
    open("servers/notes").await;
    browser.click("#sure-remove").await;
    browser.submit("[name=remove]").await;
    assert!(!browser.text().await.contains("notes"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Chromium; run tests/run"]
async fn an_invited_owner_looks_after_their_account() {
    let world = World::with_config(Database::Sqlite, &parties()).await;
    let (browser, link) = (Chromium::start().await, invite(&world, json!({"name": "carol"})).await);
    let open = async |page: &str| browser.open(&format!("{}/owner/{page}", world.url)).await;
    browser.open(&link).await;
    browser.inspect("join").await;
    join(&browser, &link).await;
    assert_cookie_alone_is_useless(&world, &browser).await;

    let mut elsewhere = FormBrowser::signed_in(&world, "carol").await;
    open("sessions").await;
    browser.inspect("sessions").await;
    browser.submit("[value=others]").await;
    assert!(!super::is_signed_in(&mut elsewhere).await);

    world.advance(601);
    open("account").await;
    browser.inspect("account-stale").await;
    browser.submit("main .warning a").await;
    browser.sign_in("carol").await;
    browser.fill("#new_password", "another long password").await;
    browser.submit("#set-password").await;
    assert_eq!(try_password(&world, "carol", "another long password").await, 200);
    open("key").await;
    browser.fill("#jwk", &json!(world.key("carol").public()).to_string()).await;
    browser.submit("[form=new-key]").await;
    browser.inspect("api-key").await;
    world.as_owner("carol", Method::GET, "/grants", None).await.ok();
}
