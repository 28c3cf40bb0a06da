use super::{link, stranger, with_finish, world_with_passwords};
use crate::support::{Database, Draft, FormBrowser, PASSWORD, World, on_both};

async fn is_signed_in(browser: &mut FormBrowser<'_>) -> bool {
    browser.fetch("/owner", None).await.reply.status == 200
}

on_both! {
    async fn signing_in_starts_a_new_session_and_signing_out_ends_it(database) {
        let world = world_with_passwords(database).await;
        let mut browser = FormBrowser::new(&world);
        let page = browser.open("/owner").await;
        let attributes = page.reply.header("set-cookie").unwrap();
        assert!(attributes.contains("HttpOnly") && attributes.contains("SameSite=Lax"), "{attributes}");
        let planted = browser.cookie.clone();
        for (name, password) in [("alice", "wrong"), ("nobody", PASSWORD)] {
            let refusal = browser.submit(&page, &[("username", name), ("password", password)]).await.reply;
            assert!(refusal.status == 401 && refusal.text.contains("The name or the password is wrong."));
        }
        let inbox = browser.submit(&page, &[("username", " alice "), ("password", PASSWORD), ("next", "//evil.example/")]).await;
        assert_eq!(inbox.url, format!("{}/owner", world.url));

        let mut thief = FormBrowser::new(&world);
        thief.cookie = planted;
        assert!(!is_signed_in(&mut thief).await);
        thief.cookie = browser.cookie.clone();
        let (action, form) = inbox.form("sign-out");
        browser.fetch(&action, Some(&form)).await;
        assert!(!is_signed_in(&mut thief).await);
    }

    async fn a_session_ends_with_time_or_with_its_password(database) {
        let world = world_with_passwords(database).await;
        let mut old = FormBrowser::signed_in(&world, "alice").await;
        world.restart().await;
        assert!(is_signed_in(&mut old).await);
        world.advance(12 * 3600);
        assert!(!is_signed_in(&mut old).await);

        let mut fresh = FormBrowser::signed_in(&world, "alice").await;
        world.write("password", "another password\r\n");
        world.restart().await;
        assert!(!is_signed_in(&mut fresh).await);
        let page = fresh.open("/sign-in").await;
        fresh.submit(&page, &[("username", "alice"), ("password", "another password")]).await;
        assert!(is_signed_in(&mut fresh).await);
        let stored = world.dump().await.join("\n");
        assert!(stored.contains("$argon2id$") && !stored.contains("another password"));
    }

    /// A start does not wait for the hash, so the first request races it.
    async fn an_old_password_fails_from_the_first_request_after_a_restart(database) {
        let world = world_with_passwords(database).await;
        let mut browser = FormBrowser::new(&world);
        let page = browser.open("/sign-in").await;
        for (old, new) in [(PASSWORD, "another password"), ("another password", PASSWORD)] {
            world.write("password", new);
            world.restart().await;
            assert_eq!(browser.submit(&page, &[("username", "alice"), ("password", old)]).await.reply.status, 401);
        }
    }

    async fn a_new_password_is_stored_even_if_nobody_signs_in(database) {
        let world = world_with_passwords(database).await;
        let mut browser = FormBrowser::signed_in(&world, "alice").await;
        for password in ["another password", PASSWORD] {
            world.write("password", password);
            world.restart().await;
        }
        assert!(!is_signed_in(&mut browser).await);
    }

    async fn instances_that_start_together_end_none_of_each_others_sessions(database) {
        let world = world_with_passwords(database).await;
        let second = world.add_instance().await;
        let mut browser = FormBrowser::signed_in(&world, "bob").await;
        let at_second = world.draft(http::Method::GET, "/owner").header("cookie", browser.cookie.as_ref().unwrap());
        assert_eq!(Draft { address: second, ..at_second }.send().await.status, 200);
        assert!(is_signed_in(&mut browser).await);
    }

    async fn wrong_passwords_are_throttled_for_a_while(database) {
        let world = world_with_passwords(database).await;
        let mut browser = FormBrowser::new(&world);
        let page = browser.open("/sign-in").await;
        for _ in 0..8 {
            assert_eq!(browser.submit(&page, &[("username", "alice"), ("password", "guess")]).await.reply.status, 401);
        }
        assert_eq!(browser.submit(&page, &[("username", "alice"), ("password", PASSWORD)]).await.reply.status, 429);
        FormBrowser::signed_in(&world, "bob").await;
        world.advance(30);
        FormBrowser::signed_in(&world, "alice").await;
    }

    async fn a_form_from_elsewhere_decides_nothing(database) {
        let world = world_with_passwords(database).await;
        let agent = stranger(&world, with_finish()).await;
        let mut browser = FormBrowser::signed_in(&world, "alice").await;
        let consent = browser.open(link(&agent)).await;
        let (_, anothers) = FormBrowser::new(&world).open("/sign-in").await.form("password");
        for csrf in ["", anothers[0].1.as_str()] {
            assert_eq!(browser.submit(&consent, &[("decision", "approve"), ("csrf", csrf)]).await.reply.status, 403);
        }
        let (action, mut form) = consent.form("name=\"decision\"");
        form.push(("decision".into(), "approve".into()));
        let body = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(&form).finish();
        for (name, value) in [("origin", "https://evil.example"), ("sec-fetch-site", "same-site"), ("cookie", "agnap=other")] {
            let draft = world.draft(http::Method::POST, &action).bytes(body.clone()).header("cookie", browser.cookie.as_ref().unwrap());
            assert_eq!(draft.header(name, value).send().await.status, 403, "{name}");
        }
        assert_eq!(world.view(agent.id()).await["state"], "pending");
    }

    /// Browsers send a host's cookies to each of its ports, so an agent on the server's machine can get hold of one.
    async fn a_cookie_alone_does_not_act_for_a_browser_with_javascript(database) {
        let world = World::with_config(database, &World::parties_with_passwords()).await;
        let agent = stranger(&world, with_finish()).await;
        let mut browser = FormBrowser::new(&world);
        let page = browser.open(link(&agent)).await;
        let consent = browser.submit(&page, &[("username", "alice"), ("password", PASSWORD), ("origin_key", "kept by the browser")]).await;
        for origin_key in ["", "a guess"] {
            assert_eq!(browser.submit(&consent, &[("decision", "approve"), ("origin_key", origin_key)]).await.reply.status, 403);
        }
        assert_eq!(browser.submit(&consent, &[("decision", "approve"), ("origin_key", "kept by the browser")]).await.reply.status, 303);
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_memory_of_a_hash_goes_back_to_the_system() {
    let mut world = World::stopped(Database::Sqlite).await;
    world.write_config(&World::parties_with_passwords());
    let server = world.spawn_server().await;
    world.address = server.address;
    for name in ["alice", "bob"] {
        FormBrowser::signed_in(&world, name).await;
        let status = std::fs::read_to_string(format!("/proc/{}/status", server.child.id().unwrap())).unwrap();
        let kib: u32 = status.split_once("RssAnon:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap();
        assert!(kib < 19 << 10, "{kib} KiB");
    }
}
