//! Promise 8, through `agnap mcp`: a retry is never a second payment.

use agnap::protocol::{Outcome, Reconcile};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use super::stage::*;
use crate::gateway::rig::{HeldPort, Rig, remark};
use crate::support::Database;

const PAYMENTS: &str = "[[http]]\nbase_url = '{service}'\n[http.operations]
    pay = { method = 'POST', path = '/payments', body = ['amount'] }
    balance = { method = 'GET', path = '/balance' }";
const PARTIES: &str = r#"
reservation_timeout_seconds = 60
owner = [{ name = "alice", key = "alice.pub.jwk" }]
resource_server = [{ id = "tools", key = "tools.pub.jwk", owners = ["*"], reserves = true, operations = ["*"] }]
rule = [{ name = "laptop", owner = "alice", attestor = "attestor.pub.jwk", access_file = "standing.json" }]
"#;

/// Each function runs with a client of our own, and with the official one on both databases.
macro_rules! with_each_client {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            use super::*;

            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn directly() {
                $name(Bank::start(Database::Sqlite, None).await).await;
            }

            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            #[ignore = "needs npm's MCP client; run tests/run"]
            async fn official_on_sqlite() {
                $name(Bank::start(Database::Sqlite, Some(MODERN)).await).await;
            }

            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            #[ignore = "needs npm's MCP client and PostgreSQL; run tests/run"]
            async fn official_on_postgres() {
                $name(Bank::start(Database::Postgres, Some(LEGACY)).await).await;
            }
        }
    )*};
}

with_each_client!(
    a_cancelled_call_gives_its_answer_to_its_repeat,
    a_502_while_the_server_restarts,
    a_killed_gateway,
    a_new_session_and_another_spelling,
);

struct Bank {
    stage: Stage,
    /// The revision that the official client speaks, if it is used.
    official: Option<&'static str>,
}

impl Bank {
    async fn start(database: Database, official: Option<&'static str>) -> Self {
        let mut rig = Rig::start(database).await;
        rig.write("standing.json", &access(json!({"pay": {"amount": {"wildcard": true}}, "balance": {}})).to_string());
        rig.world.reconfigure(PARTIES).await;
        let (gateway, reached) = rig.gateway_process(PAYMENTS).await;
        let stage = Stage { rig, gateway, gateway_url: reached.origin, home: tempfile::TempDir::new().unwrap() };
        Self { stage, official }
    }

    async fn session(&self) -> Mcp {
        match self.official {
            Some(revision) => self.stage.official(&self.stage.options("attestor", None), revision, None).await,
            None => self.stage.mcp("attestor", None).await,
        }
    }

    fn payments(&self) -> usize {
        self.stage.rig.service.lines().iter().filter(|line| *line == "POST /payments").count()
    }

    /// Gives the request's id once the service has the payment, which it does not answer yet.
    async fn begin_slow_payment(&self, mcp: &mut Mcp) -> u64 {
        let service = &self.stage.rig.service;
        service.hold(true);
        let before = service.count();
        let id = mcp.begin("pay", &pay("10.00")).await;
        service.arrival(before + 1).await;
        id
    }

    fn gateway_config(&self) -> String {
        format!("gateway-{}.toml", self.stage.gateway_url.rsplit_once(':').unwrap().1)
    }

    async fn restart_gateway(&mut self) {
        self.stage.gateway.kill().await.unwrap();
        let config = format!("--config={}", self.gateway_config());
        self.stage.gateway = self.stage.agnap(self.stage.rig.world.folder(), "gateway", &[config]).spawn().unwrap();
        remark(&mut self.stage.gateway, "The gateway serves").await;
    }

    async fn reconcile(&self, outcome: Outcome) {
        let alice = &self.stage.rig.alice;
        until(async || !alice.unknown_outcomes(None).await.unwrap().reservations.is_empty()).await;
        let id = alice.unknown_outcomes(None).await.unwrap().reservations.remove(0).id;
        alice.reconcile(&id, &Reconcile { outcome, resource_server: None }).await.unwrap();
    }
}

fn pay(amount: &str) -> Value {
    json!({"amount": amount})
}

async fn cancel(mcp: &mut Mcp, id: u64) {
    mcp.write(&json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}})).await;
    mcp.call("agnap_status", &json!({})).await.allowed();
}

/// Gives the refusal's text, in which the model can read the owner's link.
#[track_caller]
fn held_up(result: ToolResult) -> String {
    let result = result.stopped("duplicate_call");
    assert!(
        result.governance()["approval_uri"].as_str().is_some_and(|link| result.text().contains(link)),
        "{}",
        result.0
    );
    result.text().to_owned()
}

async fn a_cancelled_call_gives_its_answer_to_its_repeat(bank: Bank) {
    let (mut mcp, service) = (bank.session().await, &bank.stage.rig.service);
    for (earlier, is_still_running) in [(0, true), (1, false)] {
        service.reply(move |_| axum::Json(json!({"receipt": earlier})));
        let id = bank.begin_slow_payment(&mut mcp).await;
        cancel(&mut mcp, id).await;
        if !is_still_running {
            service.hold(false);
            mcp.call("balance", &json!({})).await.allowed();
        }
        let repeat = mcp.begin("pay", &pay("10.0")).await;
        mcp.call("agnap_status", &json!({})).await.allowed();
        service.hold(false);
        let answer = mcp.finish(repeat).await;
        assert_eq!(answer.governance()["repeated"], true, "{}", answer.0);
        assert_eq!((answer.data(), bank.payments()), (json!({"receipt": earlier}), earlier + 1));
    }
    // It has its answer now, so this is meant as another payment.
    assert_eq!(mcp.call("pay", &pay("10.00")).await.allowed().governance().get("repeated"), None);
    assert_eq!(bank.payments(), 3);
}

async fn a_502_while_the_server_restarts(bank: Bank) {
    let (mut mcp, rig) = (bank.session().await, &bank.stage.rig);
    let id = bank.begin_slow_payment(&mut mcp).await;
    rig.world.stop().await;
    rig.service.reply_status(502);
    rig.service.hold(false);
    assert_eq!(mcp.finish(id).await.stopped("operation_failed").governance()["effect"], "unknown");
    rig.world.start().await.unwrap();
    rig.service.reply_status(200);
    held_up(mcp.call("pay", &pay("10.00")).await);

    bank.reconcile(Outcome::Used).await;
    assert_eq!(mcp.call("pay", &pay("10.00")).await.stopped("duplicate_call").governance()["state"], "used");
    assert_eq!(bank.payments(), 1);
}

async fn a_killed_gateway(mut bank: Bank) {
    let mut mcp = bank.session().await;
    let id = bank.begin_slow_payment(&mut mcp).await;
    bank.restart_gateway().await;
    bank.stage.rig.service.hold(false);
    assert_eq!(mcp.finish(id).await.stopped("operation_failed").governance()["effect"], "unknown");
    held_up(mcp.call("pay", &pay("10.00")).await);
    held_up(bank.session().await.call("pay", &pay("10.00")).await);
    assert_eq!(bank.payments(), 1);

    bank.stage.rig.pass_reservation_deadline().await;
    bank.reconcile(Outcome::Released).await;
    mcp.call("pay", &pay("10.00")).await.allowed();
    assert_eq!(bank.payments(), 2);
}

#[tokio::test]
async fn a_session_that_was_held_up_learns_that_the_other_sessions_call_has_run() {
    let bank = Bank::start(Database::Sqlite, None).await;
    let (mut first, mut second) = (bank.session().await, bank.session().await);
    let id = bank.begin_slow_payment(&mut first).await;
    held_up(second.call("pay", &pay("10.00")).await);
    bank.stage.rig.service.hold(false);
    first.finish(id).await.allowed();
    assert_eq!(second.call("pay", &pay("10.00")).await.stopped("duplicate_call").governance()["state"], "used");
    assert_eq!(bank.payments(), 1);
}

async fn a_new_session_and_another_spelling(bank: Bank) {
    let mut first = bank.session().await;
    bank.stage.rig.service.reply_status(502);
    first.call("pay", &pay("10.00")).await.stopped("operation_failed");
    bank.stage.rig.service.reply_status(200);
    held_up(first.call("pay", &pay("10.0")).await);
    first.hang_up().await;

    let mut mcp = bank.session().await;
    held_up(mcp.call("pay", &pay("10.0")).await);
    let refusal = held_up(mcp.call("pay", &pay("10.00")).await);
    let marked = |label: &str| json!({"amount": "10.00", "agnap_separate_call": label});
    held_up(mcp.call("pay", &marked("a-models-own")).await);
    assert_eq!(bank.payments(), 1);

    let label = refusal.split_once(r#""agnap_separate_call": ""#).unwrap().1.split('"').next().unwrap();
    mcp.call("pay", &marked(label)).await.allowed();
    assert_eq!(bank.stage.rig.service.last().json(), pay("10.00"));
    mcp.call("pay", &marked(label)).await.stopped("duplicate_call");
    assert_eq!(bank.payments(), 2);
}

#[tokio::test]
async fn an_answer_that_crossed_its_cancellation_is_given_again() {
    let bank = Bank::start(Database::Sqlite, None).await;
    let mut mcp = bank.session().await;
    let id = mcp.begin("pay", &pay("10.00")).await;
    mcp.finish(id).await.allowed();
    cancel(&mut mcp, id).await;
    assert_eq!(mcp.call("pay", &pay("10.00")).await.allowed().governance()["repeated"], true);
    assert_eq!(bank.payments(), 1);
}

#[tokio::test]
async fn reads_and_calls_with_keys_of_their_own_run_side_by_side() {
    let bank = Bank::start(Database::Sqlite, None).await;
    let (mut mcp, service) = (bank.session().await, &bank.stage.rig.service);
    let tools = mcp.tools().await;
    let markable = tools.iter().filter(|tool| tool["inputSchema"]["properties"]["agnap_separate_call"].is_object());
    assert_eq!(markable.map(|tool| &tool["name"]).collect::<Vec<_>>(), ["pay"]);

    let mut ids = vec![bank.begin_slow_payment(&mut mcp).await];
    for key in ["one", "two"] {
        let params = json!({"name": "pay", "arguments": pay("10.00"), "_meta": {"agnap/idempotency_key": key}});
        ids.extend([mcp.send("tools/call", params).await, mcp.begin("balance", &json!({})).await]);
    }
    until(async || service.count() == 5).await;
    service.hold(false);
    for id in ids {
        assert_eq!(mcp.finish(id).await.allowed().governance().get("repeated"), None);
    }
}

/// As a load balancer does that gives up on a slow call.
#[tokio::test]
async fn a_call_that_ran_after_its_connection_was_cut_is_not_run_again() {
    let mut bank = Bank::start(Database::Sqlite, None).await;
    let (front, behind) = (bank.stage.gateway_url["http://".len()..].to_owned(), HeldPort::new());
    let config = std::fs::read_to_string(bank.stage.rig.path(&bank.gateway_config())).unwrap();
    bank.stage.rig.write(&bank.gateway_config(), &config.replacen(&front, &behind.address().to_string(), 1));
    bank.restart_gateway().await;
    let (listener, cut) = (TcpListener::bind(front).await.unwrap(), watch::Sender::new(()));
    let cuts = cut.clone();
    tokio::spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            let (mut far, mut cut) = (TcpStream::connect(behind.address()).await.unwrap(), cuts.subscribe());
            tokio::spawn(async move {
                tokio::select! {
                    _ = tokio::io::copy_bidirectional(&mut near, &mut far) => {}
                    _ = cut.changed() => {}
                }
            });
        }
    });

    let mut mcp = bank.session().await;
    let id = bank.begin_slow_payment(&mut mcp).await;
    cut.send_replace(());
    assert_eq!(mcp.finish(id).await.stopped("operation_failed").governance()["effect"], "unknown");
    bank.stage.rig.service.hold(false);
    until(async || mcp.call("pay", &pay("10.00")).await.stopped("duplicate_call").governance()["state"] == "used")
        .await;
    assert_eq!(bank.payments(), 1);
}
