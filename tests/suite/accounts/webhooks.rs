//! Notifications by webhook, and what holds for every channel: retries and the rate limit.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use aws_lc_rs::hmac;
use base64::prelude::*;
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::RwLock;

use super::{keep_house_until, parties, serve, start_error, waiting_request};
use crate::support::{Database, FormBrowser, World, on_both};

const SECRET: &[u8] = b"thirty-two bytes of test secret!";

#[derive(Default)]
struct Receiver {
    calls: Mutex<Vec<(HeaderMap, String)>>,
    status: AtomicU16,
    /// Answers wait while this is held.
    gate: RwLock<()>,
}

impl Receiver {
    fn count(&self) -> usize {
        self.calls.lock().len()
    }

    fn body(&self, index: usize) -> Value {
        serde_json::from_str(&self.calls.lock()[index].1).unwrap()
    }
}

async fn start(database: Database, more: &str) -> (World, Arc<Receiver>) {
    let receiver = Arc::new(Receiver { status: 200.into(), ..Receiver::default() });
    let shared = receiver.clone();
    let receive = async move |headers: HeaderMap, body: String| {
        let status = StatusCode::from_u16(shared.status.load(Ordering::SeqCst)).unwrap();
        shared.calls.lock().push((headers, body));
        drop(shared.gate.read().await);
        status
    };
    let url = serve(|_| axum::Router::new().route("/hook", axum::routing::post(receive))).await;
    let mut world = World::stopped(database).await;
    world.write("secret", &format!("\u{feff}whsec_{}\r\n", BASE64_STANDARD.encode(SECRET)));
    world.write_config(&format!("{}\n[[webhook]]\nurl = \"{url}/hook\"\nsecret_file = \"secret\"\n{more}", parties()));
    world.start().await.unwrap();
    (world, receiver)
}

on_both! {
    async fn a_waiting_request_is_announced_once_with_a_link_that_decides_nothing(database) {
        let (world, receiver) = start(database, "").await;
        world.add_instance().await;
        world.bot_grant(&json!(["read"])).await;
        let request = waiting_request(&world).await;
        keep_house_until(&world, || receiver.count() > 0).await;

        let (headers, body) = receiver.calls.lock()[0].clone();
        let header = |name: &str| headers[name].to_str().unwrap();
        let signed = format!("{}.{}.{body}", header("webhook-id"), header("webhook-timestamp"));
        let signature = BASE64_STANDARD.decode(header("webhook-signature").strip_prefix("v1,").unwrap()).unwrap();
        hmac::verify(&hmac::Key::new(hmac::HMAC_SHA256, SECRET), signed.as_bytes(), &signature).unwrap();

        let (body, link) = (receiver.body(0), request.response["approval_uri"].as_str().unwrap());
        assert_eq!(body["text"], format!("A new request waits for alice: <{link}|review in agnap>"));
        assert_eq!(body["data"], json!({"owner": "alice", "link": link, "grants": [request.id()]}));
        let details = body["blocks"][1]["text"]["text"].as_str().unwrap();
        assert!(details.contains("“channel here b x https evil·example"), "{details}");
        assert!(!details.trim_end_matches('.').contains(['<', '>', '@', '*', '&', '[', ':', '/', '.', '\r', '\n']), "{details}");
        assert!(FormBrowser::new(&world).open(link).await.url.contains("/sign-in"));
        assert_eq!(world.view(request.id()).await["state"], "pending");

        world.clean_up().await;
        assert_eq!(receiver.count(), 1);
    }

    async fn a_failed_delivery_is_tried_again_after_a_restart(database) {
        let (world, receiver) = start(database, "").await;
        receiver.status.store(500, Ordering::SeqCst);
        waiting_request(&world).await;
        keep_house_until(&world, || receiver.count() > 0).await;
        world.stop().await;
        let failures = receiver.count();
        receiver.status.store(200, Ordering::SeqCst);
        world.advance(600);
        world.start().await.unwrap();
        keep_house_until(&world, || receiver.count() > failures).await;
        let calls = receiver.calls.lock().clone();
        assert_eq!((&calls[0].0["webhook-id"], &calls[0].1), (&calls[failures].0["webhook-id"], &calls[failures].1));
    }

    async fn a_flood_of_requests_makes_few_messages_and_loses_none(database) {
        let (world, receiver) = start(database, "").await;
        for sent in 0..5 {
            waiting_request(&world).await;
            keep_house_until(&world, || receiver.count() > sent).await;
        }
        for _ in 0..10 {
            waiting_request(&world).await;
            waiting_request(&world).await.cancel(&world).await;
            world.clean_up().await;
        }
        assert_eq!(receiver.count(), 5);
        world.advance(600);
        keep_house_until(&world, || receiver.count() > 5).await;
        assert!(receiver.body(5)["text"].as_str().unwrap().starts_with("10 new requests wait for alice"));
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_receiver_that_hangs_holds_up_no_request() {
    let (world, receiver) = start(Database::Sqlite, "").await;
    let _closed = receiver.gate.write().await;
    waiting_request(&world).await;
    while receiver.count() == 0 {
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    }
    let second = waiting_request(&world).await;
    assert_eq!(world.view(second.id()).await["state"], "pending");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_webhook_hears_only_of_its_owners_and_needs_sound_settings() {
    let (mut world, receiver) = start(Database::Sqlite, "owners = [\"bob\"]").await;
    waiting_request(&world).await;
    world.clean_up().await;
    assert_eq!(receiver.count(), 0);

    world.stop().await;
    for (table, reason) in [
        ("[[webhook]]\nurl = \"http://hooks.example/x\"\nsecret_file = \"secret\"", "https://"),
        ("[[webhook]]\nurl = \"https://hooks.example/x\"\nsecret_file = \"password\"", "random bytes"),
        ("[[webhook]]\nsecret_file = \"secret\"", "url_file"),
        ("[oidc]\nissuer = \"http://id.example\"\nclient_id = \"agnap\"", "https://"),
    ] {
        assert!(start_error(&mut world, table).await.contains(reason), "{table}");
    }
}
