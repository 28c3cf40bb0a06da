//! An owner's own password, API key and sessions.

use http::Method;
use serde_json::json;

use super::{add_key, invite, is_signed_in, join, parties, post, try_password};
use crate::support::{FormBrowser, PASSWORD, World, on_both};

const NEW_PASSWORD: &str = "another long password";

on_both! {
    async fn a_new_password_ends_the_other_sessions(database) {
        let world = World::with_config(database, &parties()).await;
        let mut here = join(&world, &invite(&world, json!({"name": "carol"})).await).await;
        let mut elsewhere = FormBrowser::signed_in(&world, "carol").await;
        let page = here.open("/owner/account").await;
        assert_eq!(here.submit(&page, &[("new_password", "short")]).await.reply.status, 400);
        assert_eq!(post(&mut here, "/owner/account/password", &[]).await.reply.status, 409, "the only credential");
        assert!(is_signed_in(&mut elsewhere).await);

        assert!(here.submit(&page, &[("new_password", NEW_PASSWORD)]).await.reply.text.contains("is changed"));
        assert!(!is_signed_in(&mut elsewhere).await);
        assert_eq!(try_password(&world, "carol", PASSWORD).await, 401);
        assert_eq!(try_password(&world, "carol", NEW_PASSWORD).await, 200);

        let mut alice = FormBrowser::signed_in(&world, "alice").await;
        assert_eq!(post(&mut alice, "/owner/account/password", &[("new_password", NEW_PASSWORD)]).await.reply.status, 409);
        world.write("password", NEW_PASSWORD);
        world.restart().await;
        assert!(!is_signed_in(&mut alice).await);
    }

    async fn a_credential_or_an_invitation_needs_a_recent_sign_in(database) {
        let world = World::with_config(database, &parties()).await;
        let mut carol = join(&world, &invite(&world, json!({"name": "carol", "admin": true})).await).await;
        world.advance(601);
        assert_eq!(add_key(&world, &mut carol, "carol").await, 403);
        assert_eq!(post(&mut carol, "/owner/account/password", &[("new_password", NEW_PASSWORD)]).await.reply.status, 403);
        #[cfg(feature = "passkeys")]
        assert_eq!(post(&mut carol, "/owner/account/passkey", &[]).await.reply.status, 403);
        assert_eq!(post(&mut carol, "/owner/admin/owners", &[("name", "eve")]).await.reply.status, 403);
        assert_eq!(post(&mut carol, "/owner/admin/owners/alice", &[("change", "disable")]).await.reply.status, 303);

        let page = carol.open("/sign-in?next=/owner/key").await;
        let page = carol.submit(&page, &[("username", "carol"), ("password", PASSWORD)]).await;
        assert!(page.url.ends_with("/owner/key"));
        assert_eq!(add_key(&world, &mut carol, "carol").await, 303);
        world.as_owner("carol", Method::GET, "/grants", None).await.ok();
    }

    async fn an_owner_ends_their_own_sessions_and_nobody_elses(database) {
        let world = World::with_config(database, &parties()).await;
        let mut first = FormBrowser::signed_in(&world, "alice").await;
        let mut second = FormBrowser::signed_in(&world, "alice").await;
        let page = first.open("/owner/sessions").await;
        let id = page.reply.text.split("name=\"end\" value=\"").nth(1).unwrap().split('"').next().unwrap();
        let mut bob = FormBrowser::signed_in(&world, "bob").await;
        post(&mut bob, "/owner/sessions", &[("end", id)]).await;
        assert!(is_signed_in(&mut second).await);

        let mut third = FormBrowser::signed_in(&world, "alice").await;
        first.submit(&page, &[("end", id)]).await;
        assert_eq!([is_signed_in(&mut second).await, is_signed_in(&mut third).await], [false, true]);
        let page = first.submit(&page, &[("end", "others")]).await;
        assert!(page.reply.text.contains("This browser") && !page.reply.text.contains("name=\"end\""));
        assert_eq!([is_signed_in(&mut third).await, is_signed_in(&mut bob).await], [false, true]);
    }

    async fn a_cookie_without_its_origin_key_changes_nothing(database) {
        let world = World::with_config(database, &parties()).await;
        let link = invite(&world, json!({"name": "carol", "admin": true})).await;
        let mut carol = FormBrowser::new(&world);
        post(&mut carol, &link, &[("username", ""), ("password", PASSWORD), ("origin_key", "hers")]).await;
        for route in ["/owner/account/password", "/owner/key", "/owner/sessions", "/owner/admin/owners"] {
            let fields = [("new_password", NEW_PASSWORD), ("end", "others"), ("name", "eve"), ("origin_key", "guess")];
            assert_eq!(post(&mut carol, route, &fields).await.reply.status, 403, "{route}");
        }
        assert_eq!(post(&mut carol, "/owner/admin/owners", &[("name", "eve"), ("origin_key", "hers")]).await.reply.status, 200);
    }
}
