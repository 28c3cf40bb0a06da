//! The URL that a service receives, for any arguments.

use percent_encoding::percent_decode_str;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::rig::*;

const MAPPED: &str = "
[[http]]
base_url = '{service}/v1'
operations.get = { method = 'GET', path = '/repos/{+many}/issues/{one}/end', query = ['q'] }
";

async fn start() -> (Rig, TestGateway, Held) {
    let (rig, any) = (Rig::sqlite().await, json!({"wildcard": true}));
    let agent = rig.session(access(json!({"get": {"many": any, "one": any, "q": any}}))).await;
    let gateway = rig.gateway(MAPPED).await;
    (rig, gateway, agent)
}

fn tricky_text() -> impl Strategy<Value = String> {
    let pieces = ["a", "b", "é", ".", "..", "/", "\\", "?", "#", "&", "=", "@", ":", ";", "%", "%2e", "%2F", " ", "\n"];
    prop::collection::vec(prop::sample::select(pieces.to_vec()), 0..5).prop_map(|pieces| pieces.concat())
}

#[tokio::test]
async fn an_argument_stays_where_it_is_mapped() {
    let (rig, gateway, agent) = start().await;
    for [many, one, q] in samples(1000, [tricky_text(), tricky_text(), tricky_text()]) {
        let before = rig.service.count();
        let answer = gateway.call(&agent, "get", json!({"many": many, "one": one, "q": q})).await;
        if answer.status != 200 {
            answer.refused(400, "invalid_request");
            assert_eq!(rig.service.count(), before);
            continue;
        }
        let line = rig.service.last().line;
        let (path, query) = line.strip_prefix("GET /").unwrap().split_once('?').unwrap();
        let segments: Vec<_> = path.split('/').map(|it| percent_decode_str(it).decode_utf8().unwrap()).collect();
        let expected = ["v1", "repos"].into_iter().chain(many.split('/')).chain(["issues", &one, "end"]);
        assert_eq!(segments, Vec::from_iter(expected));
        assert!(!segments.iter().any(|it| it == ".." || it.contains(['/', '\\']) || it.contains("%2F")), "{line}");
        assert_eq!(Vec::from_iter(url::form_urlencoded::parse(query.as_bytes())), [("q".into(), q.as_str().into())]);
    }
    assert!(rig.service.count() > 100, "only {} of the calls were sent", rig.service.count());
}

#[tokio::test]
async fn equal_numbers_are_spelled_alike() {
    let (rig, gateway, agent) = start().await;
    let call = async |written: &str| {
        gateway.call(&agent, "get", json!({"many": "a", "one": "b", "q": written.parse::<Value>().unwrap()})).await
    };
    for (written, sent) in [("1e2", "100"), ("100.00", "100"), ("-0", "0"), ("1.50", "1.5"), ("1500E-3", "1.5")] {
        call(written).await.ok();
        assert_eq!(rig.service.last().line, format!("GET /v1/repos/a/issues/b/end?q={sent}"));
    }
    for written in ["1e400", "1e-400", "1e99999999999999999999", "0.12345678901234567890123456789012"] {
        call(written).await.refused(400, "invalid_request");
    }
}
