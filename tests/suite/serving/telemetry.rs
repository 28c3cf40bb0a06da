use axum::Json;
use axum::routing::post;
use http::HeaderMap;

use super::*;
use crate::support::{FormBrowser, PASSWORD, new_key};

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const AGENT_SPAN: &str = "b7ad6b7169203331";

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_call_is_logged_counted_and_traced_with_no_secret() {
    let exports = Arc::<Mutex<Vec<Value>>>::default();
    let kept = exports.clone();
    let collect = move |headers: HeaderMap, Json(export): Json<Value>| async move {
        assert_eq!(headers["x-api-key"], "collector key");
        kept.lock().push(export);
    };
    let collector = mock(Router::new().route("/v1/traces", post(collect))).await;
    let otel =
        [("OTEL_EXPORTER_OTLP_ENDPOINT", &*collector), ("OTEL_EXPORTER_OTLP_HEADERS", "x-api-key=collector%20key")];

    let (mut world, _port) = world_for_process(Database::Sqlite).await;
    world.write_config(&config(&format!("public_url = \"http://{}/auth\"\n{METRICS}", world.address)));
    let server = Process::start(&world, &["serve", "--config", "agnap.toml"], &otel).await;
    let gateway = Process::gateway(&world, &mock(Router::new().fallback(async || "done")).await, "", &otel).await;

    let mut agent = world.request(&new_key(), &listing(), json!({"interact": {"start": ["redirect"]}})).await;
    let link = agent.response["interact"]["redirect"].as_str().unwrap().to_owned();
    let mut browser = FormBrowser::new(&world);
    let sign_in = browser.open(&link).await;
    let consent = browser.submit(&sign_in, &[("username", "alice"), ("password", PASSWORD)]).await;
    browser.submit(&consent, &[("decision", "approve")]).await;
    agent.poll(&world).await.ok();
    for route in ["/setup/", "/join/", "/nowhere/", "/sign-in?next="] {
        world.draft(Method::GET, &format!("{route}a-secret-link")).send().await;
    }
    let reply = gateway.call(&world, &agent).header("traceparent", &format!("00-{TRACE}-{AGENT_SPAN}-01")).send().await;
    assert_eq!(reply.status, 200, "{}", reply.text);
    let id = reply.header("x-request-id").unwrap();

    let mut ids = Vec::new();
    for process in [&server, &gateway] {
        let public = world.draft(Method::GET, "http://localhost/metrics").to(process.address);
        let reply = public.header("x-request-id", "not \"plain\"").send().await;
        assert_eq!(reply.status, 404);
        ids.push(reply.header("x-request-id").unwrap().to_owned());
    }
    assert!(ids[0] != ids[1] && !ids[0].contains("plain"), "{ids:?}");
    let metrics = [server.metrics(&world).await, gateway.metrics(&world).await].concat();
    for line in [
        r#"agnap_requests_total{method="POST",route="/auth/gnap/reserve",status="200"} 1"#,
        r#"agnap_request_duration_seconds_bucket{method="POST",route="/operations/{name}",le="+Inf"} 1"#,
        r#"agnap_request_duration_seconds_bucket{method="POST",route="/operations/{name}",le="30"} 1"#,
        "# TYPE agnap_requests_total counter",
        r#"agnap_request_duration_seconds_count{method="GET",route="/auth/join/{link}"} 1"#,
    ] {
        assert!(metrics.lines().any(|found| found == line), "{line} in {metrics}");
    }

    let log = [gateway.stop().await, server.stop().await].concat();
    let of_call = log.iter().filter(|line| line["request_id"] == id);
    assert!(of_call.clone().any(|line| line["message"] == "called"));
    let routes: Vec<_> = of_call.filter(|line| line["trace_id"] == TRACE).map(|line| &line["route"]).collect();
    for route in ["/operations/{name}", "/auth/gnap/introspect", "/auth/gnap/reserve"] {
        assert!(routes.contains(&&json!(route)), "{route} in {routes:?}");
    }

    let exports = exports.lock().clone();
    let span = |service: &str, name: &str| {
        let named = json!({"key": "service.name", "value": {"stringValue": service}});
        (exports.iter().map(|export| &export["resourceSpans"][0]))
            .filter(|batch| batch["resource"]["attributes"].as_array().unwrap().contains(&named))
            .flat_map(|batch| batch["scopeSpans"][0]["spans"].as_array().unwrap())
            .find(|span| span["name"] == name && span["traceId"] == TRACE)
            .unwrap_or_else(|| panic!("no {name} in {exports:?}"))
    };
    let call = span("agnap-gateway", "POST /operations/{name}");
    assert_eq!(call["parentSpanId"], AGENT_SPAN);
    assert_eq!(span("agnap-server", "POST /auth/gnap/reserve")["parentSpanId"], call["spanId"]);

    let everything = format!("{}{metrics}{}", json!(log), json!(exports));
    let tokens = ["/continue/access_token/value", "/access_token/value", "/access_token/manage/access_token/value"];
    let tokens = tokens.map(|pointer| agent.response.pointer(pointer).unwrap().as_str().unwrap());
    let (link, cookie) =
        (link.rsplit('/').next().unwrap(), browser.cookie.as_ref().unwrap().split_once('=').unwrap().1);
    for secret in tokens.into_iter().chain([link, cookie, PASSWORD, CREDENTIAL, "a-secret-link", "collector key"]) {
        assert!(!everything.contains(secret), "{secret} in {everything}");
    }
}

/// rmcp quotes URLs and answers, which may hold a credential.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn rmcp_is_logged_only_by_name() {
    let world = World::with_config(Database::Sqlite, &config("")).await;
    let service = mock(Router::new().fallback(async || http::StatusCode::BAD_GATEWAY)).await;
    let tools = format!("[[mcp]]\nname = 'broken'\nurl = '{service}'");
    for (filter, is_logged) in [("trace", false), ("agnap=debug,rmcp=trace", true)] {
        let log = Process::gateway(&world, &service, &tools, &[("RUST_LOG", filter)]).await.stop().await;
        assert_eq!(log.iter().any(|line| line["target"].as_str().unwrap().starts_with("rmcp")), is_logged, "{filter}");
    }
}

#[tokio::test]
async fn a_setting_that_cannot_work_is_named() {
    let mut world = World::stopped(Database::Sqlite).await;
    world.write_config(World::PARTIES);
    let taken = world.address.to_string();
    for (name, value, named) in [
        ("AGNAP_LOG_FORMAT", "yaml", "AGNAP_LOG_FORMAT"),
        ("RUST_LOG", "agnap=loud", "RUST_LOG"),
        ("AGNAP_METRICS_LISTEN", &taken, "metrics_listen"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &taken, "http://"),
    ] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_agnap"));
        command.args(["serve", "--config", "agnap.toml"]).current_dir(world.folder()).kill_on_drop(true);
        let output = command.envs([("AGNAP_LISTEN", "127.0.0.1:0"), (name, value)]).output().await.unwrap();
        assert!(
            output.status.code() == Some(1) && str::from_utf8(&output.stderr).unwrap().contains(named),
            "{output:?}"
        );
    }
}
