//! The two interoperability profiles of RFC 9635 Appendix C, each from end to end.

use agnap::proof::{Algorithm, PrivateKey};
use agnap::protocol::Jwks;
use serde_json::{Value, json};

use super::{Receiver, callback_of, decide_by_link, finish, jwks, part, parties, redeem};
use crate::support::{FormBrowser, Held, World, on_both};

async fn request(world: &World, key: &PrivateKey, start: &str, mut finish: Value) -> Held {
    finish["hash_method"] = "sha-256".into();
    let subject = json!({"sub_id_formats": ["opaque"], "assertion_formats": ["id_token"]});
    world
        .request(key, &json!(["read"]), json!({"subject": subject, "interact": {"start": [start], "finish": finish}}))
        .await
}

async fn assert_complete(world: &World, grant: &Held) {
    let subject = &grant.response["subject"];
    let id_token = subject["assertions"][0]["value"].as_str().unwrap();
    assert_eq!(part(id_token, 0)["alg"], "PS256");
    let claims: Value = serde_json::from_value::<Jwks>(jwks(world).await).unwrap().verify(id_token, "JWT").unwrap();
    assert_eq!(subject["sub_ids"], json!([{"format": "opaque", "id": claims["sub"]}]));
    let key = world.introspect("tools", grant.token()).await["key"].take();
    assert_eq!((&key["proof"], &key["jwk"]["alg"]), (&json!("httpsig"), &json!("PS256")));
}

on_both! {
    /// 9635-C-a 9635-C.1-a
    async fn the_web_redirection_profile_holds(database) {
        let world = World::with_config(database, &parties()).await;
        let key = PrivateKey::generate(Algorithm::Ps256).unwrap();
        let mut grant = request(&world, &key, "redirect", finish("redirect", "https://client.example/done")).await;
        let (_, after) = decide_by_link(&mut FormBrowser::signed_in(&world, "alice").await, &grant, "approve").await;
        redeem(&world, &mut grant, &callback_of(&after)).await.ok();
        assert_complete(&world, &grant).await;
    }

    /// 9635-C-a 9635-C.2-a
    async fn the_secondary_device_profile_holds(database) {
        let mut receiver = Receiver::start().await;
        let world = World::with_config(database, &[receiver.allowed(), parties()].concat()).await;
        let key = PrivateKey::generate(Algorithm::Ps256).unwrap();
        let mut browser = FormBrowser::signed_in(&world, "alice").await;
        for mode in ["user_code", "user_code_uri"] {
            let mut grant = request(&world, &key, mode, finish("push", &receiver.uri())).await;
            let shown = &grant.response["interact"][mode];
            let entry = browser.open(shown["uri"].as_str().unwrap_or("/code")).await;
            let consent = browser.submit(&entry, &[("code", shown.get("code").unwrap_or(shown).as_str().unwrap())]).await;
            browser.submit(&consent, &[("decision", "approve")]).await;
            redeem(&world, &mut grant, &receiver.next().await).await.ok();
            assert_complete(&world, &grant).await;
        }
    }
}
