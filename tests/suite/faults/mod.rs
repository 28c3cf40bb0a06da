//! The real server and gateway under mixed load, while they are killed and their database fails. What the agents were
//! told is then held against what the service received.
//!
//! `AGNAP_FAULT_ROUNDS` sets how many times each process is killed, and `AGNAP_FAULT_SEED` the order of events.

mod ground;
mod load;
mod postgres;
mod readiness;

use std::collections::HashMap;
use std::time::Duration;

use agnap::protocol::Jwks;
use agnap::protocol::audit::Verifier;
use futures_util::future::join_all;
use http::Method;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use serde_json::json;
use tokio::process::{Child, Command};

use self::ground::Ground;
use self::load::{Load, TASK_CEILING, Task};
use crate::gateway::recorder::Recorder;
use crate::gateway::rig::{CREDENTIAL, HeldPort, ISSUES, SERVICE, TestGateway, agnap, capped_comments, until};
use crate::support::{Database, World};

const AGENTS: u64 = 6;

#[derive(Clone, Copy)]
enum Fault {
    KillServer,
    KillGateway,
    Database,
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

fn spawn(mut command: Command) -> Child {
    command.stdout(std::process::Stdio::null()).stderr(std::process::Stdio::null()).kill_on_drop(true).spawn().unwrap()
}

async fn survive(mut ground: Ground) {
    let (rounds, seed) = (setting("AGNAP_FAULT_ROUNDS", 4), setting("AGNAP_FAULT_SEED", 1));
    let (server_port, gateway_port, service) = (HeldPort::new(), HeldPort::new(), Recorder::start().await);
    let mut world = World::stopped(Database::Sqlite).await;
    world.address = server_port.address();
    let config = world.write_config(&format!(
        "{}\nreservation_timeout_seconds = 2\ntoken_lifetime_seconds = 86400\n{}{}",
        ground.setting(),
        World::PARTIES,
        World::rule(&capped_comments(1_000_000))
    ));
    world.write("credential", CREDENTIAL);
    world.write("gateway.toml", &format!(
        "listen = '{0}'\npublic_url = 'http://{0}'\nauthorization_server = {{ grant_endpoint = '{1}', id = 'tools', key = 'tools.jwk' }}\n{2}",
        gateway_port.address(),
        world.grant_endpoint(),
        ISSUES.replace(SERVICE, &service.url)
    ));
    let start_gateway = || spawn(agnap(world.folder(), &["gateway", "--config", "gateway.toml"]));
    let (mut server, mut gateway) = (spawn(ground.server(&config)), start_gateway());

    let load = Load::new(&world, TestGateway::at(gateway_port.address()));
    let faults = async {
        let mut random = StdRng::seed_from_u64(seed);
        let mut faults = [Fault::KillServer, Fault::KillGateway].repeat(rounds as usize);
        faults.extend([Fault::Database].repeat(2 + rounds as usize / 5));
        faults.shuffle(&mut random);
        for fault in faults {
            load.more_calls_succeed().await;
            tokio::time::sleep(Duration::from_millis(random.random_range(0..100))).await;
            match fault {
                Fault::KillServer => {
                    server.kill().await.unwrap();
                    server = spawn(ground.server(&config));
                }
                Fault::KillGateway => {
                    gateway.kill().await.unwrap();
                    gateway = start_gateway();
                }
                Fault::Database => ground.fail(load.more_requests_fail()).await,
            }
        }
        load.more_calls_succeed().await;
        load.stop();
    };
    let (tasks, ()) = tokio::join!(join_all((0..AGENTS).map(|agent| load.run(seed * AGENTS + agent))), faults);
    let tasks: Vec<_> = tasks.into_iter().flatten().collect();

    let mut arrivals = HashMap::<String, usize>::new();
    for received in service.received() {
        *arrivals.entry(received.json()["body"].as_str().unwrap().to_owned()).or_default() += 1;
    }
    assert!(arrivals.values().all(|count| *count == 1), "an effect ran twice");
    until(async || world.draft(Method::GET, "/health/ready").try_send().await.is_ok_and(|reply| reply.status == 200))
        .await;
    let keys = serde_json::from_value(world.draft(Method::GET, "/gnap/jwks").send().await.ok()).unwrap();
    for task in &tasks {
        check(&world, task, &arrivals, &keys).await;
    }
    let under_rule = world.introspect("tools", world.bot_grant(&capped_comments(1_000_000)).await.token()).await;
    assert!(under_rule["remaining"][0]["used"].as_str().unwrap().parse::<usize>().unwrap() >= arrivals.len());
    let revoked = tasks.iter().filter(|task| task.revoked).count();
    println!(
        "{rounds} kills of each: {} tasks, {revoked} revoked, {} effects, {} requests failed",
        tasks.len(),
        arrivals.len(),
        load.failures()
    );
    assert!(revoked > 0 && load.failures() > 0);
}

async fn check(world: &World, task: &Task, arrivals: &HashMap<String, usize>, keys: &Jwks) {
    let id = task.grants[0].id();
    let arrived = task.calls.iter().filter(|call| arrivals.contains_key(&call.text)).count();
    assert!(arrived <= TASK_CEILING as usize, "{id} exceeded its ceiling");
    for call in &task.calls {
        assert!(!call.succeeded || arrivals.contains_key(&call.text), "{id}: a success never arrived");
        assert!(
            !call.after_revocation || !arrivals.contains_key(&call.text),
            "{id}: a call arrived after the revocation"
        );
    }
    for grant in &task.grants {
        let token = world.introspect("tools", grant.token()).await;
        assert_eq!(token["active"], json!(!task.revoked), "{id}");
        assert!(
            task.revoked
                || token["remaining"][0]["left"].as_str().unwrap().parse::<usize>().unwrap() + arrived
                    <= TASK_CEILING as usize
        );
    }
    let log = world.as_owner("alice", Method::GET, &format!("/grants/{id}/audit"), None).await.text;
    let mut verifier = Verifier::new(keys, None);
    log.lines().try_for_each(|line| verifier.push(line)).unwrap();
    verifier.finish().unwrap();
    assert!(log.matches("\"event\":\"reservation\"").count() >= arrived, "{id}: an effect is not in the log");
}

/// Promises 6, 7, 8 and 10.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs a mount namespace; run tests/run"]
async fn sqlite_survives_kills_and_a_full_disk() {
    survive(Ground::small_disk().await).await;
}

/// Promises 6, 7, 8 and 10.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL; run tests/run"]
async fn postgres_survives_kills_restarts_and_cut_connections() {
    survive(Ground::own_postgres().await).await;
}
