//! Each flow of the console in a real browser, and each page under axe-core.

use super::*;
use crate::support::Chromium;

const ENTER: &str = "\u{e007}";

async fn open_grant(browser: &Chromium, world: &World, agent: &Held) {
    browser.open(&format!("{}/owner/grants/{}", world.url, agent.id())).await;
}

async fn open_limits(browser: &Chromium, action: &str) {
    browser.click(&format!("li:has([name={action}]) summary")).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium; run tests/run"]
async fn an_owner_gives_less_and_then_sees_what_a_change_adds() {
    let world = world(Database::Sqlite, "").await;
    let browser = Chromium::signed_in(&world, "alice").await;
    let mut untouched = unknown_client(&world, "Release assistant", &errand()).await;
    browser.open(&link(&untouched)).await;
    browser.inspect("consent").await;
    browser.submit("[value=approve]").await;
    browser.inspect("approved").await;
    assert_eq!(untouched.poll(&world).await.ok()["access_token"]["access"], errand());

    // The form needs no script, in a session that began without one.
    browser.devtools("Emulation.setScriptExecutionDisabled", json!({"value": true})).await;
    browser.driver.delete_all_cookies().await.unwrap();
    let mut agent = unknown_client(&world, "Release assistant", &errand()).await;
    browser.open(&link(&agent)).await;
    browser.sign_in("alice").await;
    browser.click("[name=a1]").await;
    open_limits(&browser, "a0").await;
    browser.click("[name='a0.argument.1.1']").await;
    browser.fill("[name='a0.calls.all']", &format!("2{ENTER}")).await;
    open_limits(&browser, "a2").await;
    browser.fill("[name='a2.argument.0']", "500").await;
    browser.fill("[name='a2.total.0.all']", "30").await;
    browser.click("[name=lifetime] [value='3600']").await;
    browser.click("[name=delegation][value=none]").await;
    assert_eq!(world.view(agent.id()).await["state"], "pending");
    browser.submit("[value=approve]").await;
    browser.devtools("Emulation.setScriptExecutionDisabled", json!({"value": false})).await;
    browser.inspect("consent-tightened").await;
    browser.fill("[name='a2.argument.0']", "20").await;
    browser.submit("[value=approve]").await;
    let mut less = json!([{
        "type": "agent_operation",
        "operations": {
            "issues.comment": {"repository": {"one_of": ["acme/docs"]}, "body": {"wildcard": true}},
            "payment.create": {"amount": {"range": {"max": "20"}}, "recipient": {"exact": "merchant:acme"}},
        },
        "ceilings": {"issues.comment": {"calls": 2}, "payment.create.amount": {"total": "30"}},
    }]);
    assert_eq!(agent.poll(&world).await.ok()["access_token"]["access"], less);
    assert_eq!(world.view(agent.id()).await["delegation"]["mode"], "none");

    less.as_array_mut().unwrap().push(operation("files.write", json!({"path": {"path_in": ["/srv/notes"]}}), Some(3)));
    agent.modify(&world, &less).await.ok();
    open_grant(&browser, &world, &agent).await;
    assert_eq!(browser.find("li:has(.tag.new) .action-title label").await.text().await.unwrap(), "Write a file");
    browser.inspect("consent-change").await;
    browser.submit("[value=deny]").await;
    assert!(world.is_active(agent.token()).await);
    world.advance(3601);
    assert_eq!(world.view(agent.id()).await["state"], "expired");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium; run tests/run"]
async fn a_request_of_500_operations_is_searched_and_cut_down() {
    let world = world(Database::Sqlite, "").await;
    let browser = Chromium::signed_in(&world, "alice").await;
    let request = |count| {
        let operations = (0..count).map(|n| (format!("files.tool{n:03}"), json!({"path": {"wildcard": true}})));
        json!([{"type": "agent_operation", "operations": serde_json::Map::from_iter(operations)}])
    };
    browser.open(&link(&unknown_client(&world, "Toolbox", &request(11)).await)).await;
    browser.inspect("consent-long").await;

    let mut agent = unknown_client(&world, "Toolbox", &request(500)).await;
    browser.open(&link(&agent)).await;
    browser.click("[name=effects]").await;
    browser.fill("#search", &format!("tool321{ENTER}")).await;
    browser.wait_for_text("499 others").await;
    browser.click(".actions > li:not([hidden]) [type=checkbox]").await;
    browser.submit("[value=approve]").await;
    let one = operation("files.tool321", json!({"path": {"wildcard": true}}), None);
    assert_eq!(agent.poll(&world).await.ok()["access_token"]["access"], json!([one]));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium; run tests/run"]
async fn an_ask_becomes_a_rule_that_is_then_managed() {
    let world = world(Database::Sqlite, "").await;
    let browser = Chromium::signed_in(&world, "alice").await;
    let mut agent = unknown_client(&world, "Docs helper", &listing(Some(20))).await;
    browser.open(&link(&agent)).await;
    browser.submit("[value=approve]").await;
    agent.poll(&world).await.ok();

    let mut helper = child(&world, &agent, "Researcher", &listing(None)).await;
    open_grant(&browser, &world, &helper).await;
    assert!(browser.find(".lineage").await.text().await.unwrap().contains("Docs helper"));
    assert!(browser.text().await.contains("at most 20 calls"));
    browser.inspect("consent-child").await;
    browser.submit("[value=approve]").await;
    assert!(helper.poll(&world).await.ok()["access_token"].is_object());

    open_grant(&browser, &world, &agent).await;
    browser.submit("#make-rule").await;
    browser.inspect("rule-from-task").await;
    browser.submit("#create").await;
    assert!(world.request(&agent.key, &listing(None), json!({})).await.is_issued());

    let body = "Thanks for the report!\n\nThis is fixed in version 2.4. Please reopen it if you still see the problem.";
    let ask =
        ask_for(&world, &agent, "issues.comment", json!({"repository": "acme/docs", "issue": 42, "body": body})).await;
    open_grant(&browser, &world, &ask).await;
    assert!(browser.text().await.contains(body));
    browser.click("[value=always]").await;
    browser.click("[name='a0.reach.1'] [value=same]").await;
    browser.inspect("ask").await;
    browser.submit("[value=approve]").await;
    let comment = |issue| json!({"repository": "acme/docs", "issue": issue, "body": "More"});
    assert!(ask_for(&world, &agent, "issues.comment", comment(42)).await.is_issued());
    assert!(!ask_for(&world, &agent, "issues.comment", comment(43)).await.is_issued());

    browser.open(&format!("{}/owner/rules/docs-helper", world.url)).await;
    open_limits(&browser, "a1").await;
    browser.fill("[name='a1.calls.all']", "4").await;
    browser.click("[value=deny]").await;
    browser.submit("#save").await;
    browser.inspect("rule").await;
    let rule = get(&world, "/rules/docs-helper").await;
    assert_eq!(json!([rule["otherwise"], rule["usage"][1]["limit"], rule["answers_asks"]]), json!(["deny", "4", [1]]));
    browser.click("details:has(#replace) summary").await;
    browser.fill("#access", "[\"read\"]").await;
    browser.submit("#replace").await;
    assert_eq!(get(&world, "/rules/docs-helper").await["access"], json!(["read"]));

    browser.open(&format!("{}/owner/new-rule", world.url)).await;
    browser.fill("#key", &json!(new_key().public()).to_string()).await;
    browser.fill("#access", &listing(Some(100)).to_string()).await;
    browser.fill("#name", "docs-helper").await;
    browser.submit("#create").await;
    browser.inspect("rule-new").await;
    browser.fill("#name", "nightly-digest").await;
    browser.submit("#create").await;
    browser.submit("[action$=suspend] button").await;
    browser.inspect("rules").await;
    assert_eq!(get(&world, "/rules/nightly-digest").await["suspended"], true);
    browser.submit("[action$=resume] button").await;
    browser.submit("[href$=docs-helper]").await;
    browser.click("#removal").await;
    browser.submit("#remove").await;
    let rules = get(&world, "/rules").await["rules"].take();
    assert_eq!(json!([rules[0]["name"], rules[0]["suspended"], rules[1]]), json!(["nightly-digest", false, null]));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium; run tests/run"]
async fn an_owner_watches_a_task_live_and_stops_it() {
    let world = world(Database::Sqlite, &World::rule(&errand())).await;
    let (browser, other) = (Chromium::signed_in(&world, "alice").await, world.add_instance().await);
    let key = world.key("bot");
    let response = world.grant_request(&key, &errand(), named(&key, "Release assistant")).to(other).send().await.ok();
    let root = Held { key, response };
    browser.wait_for_text("Release assistant").await;
    browser.submit("#running .rows a").await;

    let researcher = child(&world, &root, "Researcher", &listing(Some(4))).await;
    let summariser = child(&world, &researcher, "Summariser", &listing(Some(1))).await;
    assert!(allows(&world, &summariser, "issues.list", docs()).await);
    let comment =
        world.reserve(root.token(), "issues.comment", json!({"repository": "acme/docs", "body": "Done"})).await;
    world.settle(&comment, "unknown").await;
    ask_for(&world, &researcher, "files.write", json!({"path": "/srv/notes/a.md"})).await;
    browser.wait_for_text("For something extra").await;
    assert!(
        browser.text().await.contains("1 of 5 times") && browser.text().await.contains("Not within what was approved")
    );
    browser.inspect("task").await;
    browser.submit(&format!("#revoke-{}", summariser.id())).await;
    assert!(!world.is_active(summariser.token()).await && world.is_active(researcher.token()).await);

    browser.submit("nav [href$=grants]").await;
    browser.click("[name=kind] [value=all]").await;
    browser.submit(".filters button").await;
    browser.inspect("tasks").await;
    browser.submit(".brand").await;
    browser.inspect("inbox").await;
    browser.submit("#outcomes").await;
    browser.inspect("outcomes").await;
    browser.submit("[value=released]").await;
    assert_eq!(world.view(root.id()).await["usage"][0]["used"], "0");

    browser.submit(".brand").await;
    browser.submit("[href$=stop]").await;
    browser.inspect("stop").await;
    browser.submit("main button").await;
    browser.inspect("stopped").await;
    assert!(!world.is_active(researcher.token()).await);
    for (route, name) in [("rules/bot", "rule-declared"), ("key", "key")] {
        browser.open(&format!("{}/owner/{route}", world.url)).await;
        browser.inspect(name).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium; run tests/run"]
async fn hostile_text_stays_text_on_every_page() {
    let hostile = format!("\"'></textarea><img src=x id=injected>\u{202e}\u{200b}{}", "W".repeat(90));
    let world = world(Database::Sqlite, "").await;
    let browser = Chromium::signed_in(&world, "alice").await;
    let name = format!("files.{}", "<img/id=injected>");
    let access = json!([operation(&name, json!({&hostile: {"one_of": [hostile, "b"]}}), Some(9))]);
    let check = async |page: &str| {
        let text = browser.text().await;
        assert!(text.contains("<img") && text.contains("⟨U+202E⟩"), "{page}: {text}");
        assert!(!browser.driver.source().await.unwrap().contains(['\u{202e}', '\u{200b}']), "{page}");
        let harm =
            "return [document.querySelectorAll('img').length, document.documentElement.scrollWidth > innerWidth]";
        assert_eq!(browser.run(harm).await, json!([0, false]), "{page}");
    };
    let mut agent = unknown_client(&world, &hostile, &access).await;
    browser.open(&link(&agent)).await;
    open_limits(&browser, "a0").await;
    check("consent").await;
    browser.inspect("hostile-consent").await;
    browser.submit("[value=approve]").await;
    agent.poll(&world).await.ok();

    world.settle(&world.reserve(agent.token(), &name, json!({&hostile: hostile})).await, "unknown").await;
    let helper = child(&world, &agent, &hostile, &access).await;
    let ask = ask_for(&world, &agent, &name, json!({&hostile: hostile, "path": "/<img>/a.md"})).await;
    send(&world, Method::POST, "/rules", json!({"name": "r", "key": new_key().public(), "access": access})).await.ok();
    let grants = [&helper, &ask, &agent].map(|grant| format!("/grants/{}", grant.id()));
    for route in ["", "/grants", "/outcomes", "/rules/r"].into_iter().chain(grants.iter().map(String::as_str)) {
        browser.open(&format!("{}/owner{route}", world.url)).await;
        check(route).await;
    }
    browser.inspect("hostile-task").await;
}

/// Promise 4.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium; run tests/run"]
async fn only_the_actions_that_will_not_be_granted_are_struck_out() {
    let world = world(Database::Sqlite, "").await;
    let browser = Chromium::signed_in(&world, "alice").await;
    let mut agent = unknown_client(&world, "Release assistant", &errand()).await;
    browser.open(&link(&agent)).await;
    let struck_out = "return [...document.querySelectorAll('.action-title label')]
        .filter((label) => getComputedStyle(label).textDecorationLine === 'line-through')
        .map((label) => label.querySelector('input').name)";
    browser.click("[name=a0]").await;
    assert_eq!(browser.run(struck_out).await, json!(["a0"]));
    assert!(browser.text().await.contains("merchant:acme"));
    browser.click(".group:has([name=a0]) .group-heading input").await;
    assert_eq!(browser.run(struck_out).await, json!(["a0", "a2"]));
    browser.click("[name=a2]").await;
    assert_eq!(browser.run(struck_out).await, json!(["a0"]));

    browser.submit("[value=approve]").await;
    let granted = agent.poll(&world).await.ok()["access_token"]["access"][0]["operations"].take();
    assert_eq!(Vec::from_iter(granted.as_object().unwrap().keys()), ["issues.list", "payment.create"]);
}
