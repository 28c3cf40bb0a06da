use http::Method;
use serde_json::json;

use super::read;
use crate::support::{World, on_both};

on_both! {
    /// 9635-1.6.5-a 9635-2.1.1-b 9635-2.1.1-d 9635-3-a 9635-3-b 9635-3-c 9635-3.2.1-a 9635-3.2.1-b 9635-3.2.1-c 9635-3.2.1-l
    /// 9635-3.2.1-m 9635-3.2.1-n 9635-3.2.1-p 9635-3.2.1-q 9635-3.2.1-v 9635-3.3-g
    async fn an_issued_token_has_the_rfcs_shape(database) {
        let world = World::with_rule(database, &read()).await;
        let more = json!({"access_token": {"access": ["read"], "label": "mine"}, "interact": {"start": ["redirect"]}});
        let reply = world.grant_request(&world.key("bot"), &read(), more).send().await;
        assert_eq!((reply.header("content-type"), reply.header("cache-control")), (Some("application/json"), Some("no-store")));
        let response = reply.ok();
        assert!(response["interact"].is_null() && response["continue"].is_object() && response["delegation_ref"].is_string());
        let token = &response["access_token"];
        assert_eq!((&token["label"], &token["access"], &token["expires_in"]), (&json!("mine"), &read(), &json!(600)));
        assert!(token["flags"].is_null());

        let (value, manage) = (token["value"].as_str().unwrap(), &token["manage"]);
        let (uri, management) = (manage["uri"].as_str().unwrap(), manage["access_token"]["value"].as_str().unwrap());
        assert!(value.chars().all(|c| c.is_ascii_alphanumeric() || "-._~+/".contains(c)));
        assert!(uri.starts_with(&world.url) && !uri.contains(value) && !uri.contains(management) && value != management);
        assert_eq!(manage["access_token"].as_object().unwrap().len(), 1);
        assert_ne!(world.bot_grant(&read()).await.response["access_token"]["manage"]["uri"], uri);
    }

    /// 9635-1.6.6-a 9635-3.2.1-e 9635-6.1-a 9767-2.1.7-a
    async fn a_token_expires_on_time_and_can_then_be_rotated(database) {
        let world = World::with_rule(database, &read()).await;
        let mut agent = world.bot_grant(&read()).await;
        world.advance(590);
        assert!(world.is_active(agent.token()).await);
        world.advance(10);
        assert_eq!(world.introspect("tools", agent.token()).await, json!({"active": false}));
        agent.rotate(&world).await.ok();
        assert!(world.is_active(agent.token()).await);
    }

    /// 9635-6.1-c 9635-6.1-d 9635-6.1-e 9635-6.1-h
    async fn each_rotation_voids_the_value_before(database) {
        let world = World::with_rule(database, &read()).await;
        let mut agent = world.bot_grant(&read()).await;
        for _ in 0..3 {
            let old = agent.token().to_owned();
            let rotated = agent.send(agent.management(&world, Method::POST).header("content-length", "0")).await.ok();
            assert_eq!(rotated["access_token"]["access"], read());
            assert!(!world.is_active(&old).await && world.is_active(agent.token()).await);
        }
    }

    /// 9635-6.1-i 9635-6.2-a 9635-6.2-b 9635-6.2-d
    async fn a_revoked_token_is_gone_and_its_grant_is_not(database) {
        let world = World::with_rule(database, &read()).await;
        let mut agent = world.bot_grant(&read()).await;
        for _ in 0..2 {
            assert_eq!(agent.send(agent.management(&world, Method::DELETE)).await.status, 204);
        }
        assert!(!world.is_active(agent.token()).await);
        agent.rotate(&world).await.refused("invalid_rotation");
        world.advance(5);
        agent.poll(&world).await.ok();
        assert!(world.is_active(agent.token()).await);
    }

    /// 9635-1.2-a 9635-9-a 9635-9-c 9635-9-e 9767-3.1-b 9767-3.1-d
    async fn discovery_names_the_public_url_behind_a_proxy(database) {
        let world = World::with_config(database, &format!("public_url = \"https://as.example/t1\"\n{}{}", World::PARTIES, World::rule(&read()))).await;
        let discovery = world.draft(Method::OPTIONS, "/gnap").header("x-forwarded-host", "evil.example").send().await.ok();
        assert_eq!(discovery["grant_request_endpoint"], "https://as.example/t1/gnap");
        for mode in ["redirect", "user_code", "user_code_uri"] {
            assert!(discovery["interaction_start_modes_supported"].as_array().unwrap().contains(&json!(mode)));
        }
        let for_servers = world.draft(Method::GET, "https://as.example/.well-known/gnap-as-rs").send().await.ok();
        assert_eq!(for_servers["grant_request_endpoint"], discovery["grant_request_endpoint"]);
        for (member, route) in [("introspection_endpoint", "introspect"), ("reservation_endpoint", "reserve"), ("settlement_endpoint", "settle"), ("jwks_uri", "jwks")] {
            assert_eq!(for_servers[member], format!("https://as.example/t1/gnap/{route}"));
        }
        world.draft(Method::GET, "https://as.example/health/ready").send().await.ok();

        let agent = world.bot_grant(&read()).await;
        assert_eq!(world.introspect("tools", agent.token()).await["iss"], "https://as.example/t1/gnap");
        assert_eq!(world.view(agent.id()).await["state"], "approved");
        let body = world.grant_request(&agent.key, &read(), json!({})).body;
        let as_delivered = world.draft(Method::POST, &format!("http://{}/t1/gnap", world.address)).bytes(body).signed(&agent.key);
        assert!(as_delivered.send().await.refused("invalid_client").contains("https://as.example/t1/gnap"));
    }
}
