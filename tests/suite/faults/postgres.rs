//! PostgreSQL as it is met in the field: silent, behind a pooler, with other defaults, and shared with a frozen instance.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use http::Method;
use serde_json::{Value, json};
use sqlx::{Connection, PgConnection};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::process::Command;
use url::Url;

use super::ground::Ground;
use crate::gateway::rig::{HeldPort, until};
use crate::support::{Database, World, operation};

fn access() -> Value {
    json!([operation("issues.list", json!({}), None)])
}

fn config(url: &Url) -> String {
    format!("database = '{url}'\n{}{}", World::PARTIES, World::rule(&access()))
}

/// A database of the shared server, which lasts as long as the world that comes with it.
async fn database() -> (World, Url) {
    let holder = World::stopped(Database::Postgres).await;
    let url = holder.postgres_url().unwrap().parse().unwrap();
    (holder, url)
}

/// Passes bytes on to PostgreSQL, until it is told to leave the connections of the moment open and silent.
#[derive(Clone, Default)]
struct Cable {
    generation: Arc<AtomicUsize>,
    /// The connection that next sends an audit entry goes silent, with its transaction open.
    freezes_a_writer: Arc<AtomicBool>,
}

impl Cable {
    async fn to(url: &Url) -> (Self, Url) {
        let (cable, listener) = (Self::default(), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let (mut through, target, shared) = (url.clone(), url.port().unwrap(), cable.clone());
        through.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(shared.clone().carry(client, TcpStream::connect(("127.0.0.1", target)).await.unwrap()));
            }
        });
        (cable, through)
    }

    async fn carry(self, mut client: TcpStream, mut server: TcpStream) -> std::io::Result<()> {
        let (born, mut up, mut down) = (self.generation.load(Ordering::SeqCst), vec![0; 65536], vec![0; 65536]);
        [&client, &server].iter().try_for_each(|stream| stream.set_nodelay(true))?;
        // A session that is cut while it signs in would hold up every `DROP DATABASE` for a minute.
        let mut is_signed_in = false;
        loop {
            let (bytes, to) = tokio::select! {
                read = client.read(&mut up) => (&up[..read?], &mut server),
                read = server.read(&mut down) => (&down[..read?], &mut client),
            };
            if bytes.is_empty() {
                return Ok(());
            }
            is_signed_in |= String::from_utf8_lossy(bytes).contains("take_locks");
            if is_signed_in && self.generation.load(Ordering::SeqCst) != born {
                break;
            }
            to.write_all(bytes).await?;
            if String::from_utf8_lossy(bytes).contains("\"previous\"")
                && self.freezes_a_writer.swap(false, Ordering::SeqCst)
            {
                break;
            }
        }
        std::future::pending().await
    }
}

/// Promise 7.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL; run tests/run"]
async fn connections_that_go_silent_are_replaced() {
    let (_holder, url) = database().await;
    let (cable, url) = Cable::to(&url).await;
    let world = World::with_config(Database::Sqlite, &config(&url)).await;
    let agent = world.bot_grant(&access()).await;
    cable.generation.fetch_add(1, Ordering::SeqCst);
    let stop = async { world.as_owner("alice", Method::POST, "/stop", None).await.ok() };
    tokio::time::timeout(std::time::Duration::from_secs(60), stop).await.expect("the stop hung");
    assert!(!world.is_active(agent.token()).await);
    until(async || world.draft(Method::GET, "/health/ready").send().await.status == 200).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL; run tests/run"]
async fn a_held_lock_stalls_only_its_own_task() {
    let world = World::with_rule(Database::Postgres, &access()).await;
    let (held, other) = (world.bot_grant(&access()).await, world.bot_grant(&access()).await);
    // The number of a task's lock is part of the stored format.
    let hash = held
        .id()
        .bytes()
        .fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3));
    let mut holder = PgConnection::connect(world.postgres_url().unwrap()).await.unwrap();
    sqlx::query("SELECT pg_advisory_lock($1)")
        .bind((2 << 56) | (hash >> 8).cast_signed())
        .execute(&mut holder)
        .await
        .unwrap();

    let stalled = world.as_server("tools", "reserve", World::reservation(held.token(), "issues.list", json!({})));
    let stalled = tokio::spawn(async move { stalled.send().await });
    let waits = "SELECT 'yes' FROM pg_locks WHERE NOT granted AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";
    until(async || !world.sql(waits).await.is_empty()).await;
    assert_eq!(world.reserve(other.token(), "issues.list", json!({})).await["decision"], "allow");
    world.revoke(other.id()).await;
    assert!(!stalled.is_finished());
    holder.close().await.unwrap();
    assert_eq!(stalled.await.unwrap().ok()["decision"], "allow");
}

/// Promise 7.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL; run tests/run"]
async fn an_instance_that_freezes_in_a_transaction_loses_its_locks() {
    let world = World::with_rule(Database::Postgres, &access()).await;
    let agent = world.bot_grant(&access()).await;
    let (cable, url) = Cable::to(&world.postgres_url().unwrap().parse().unwrap()).await;
    let mut command = world.agnap();
    command.env("AGNAP_DATABASE", url.as_str());
    let frozen = world.spawn_server_with(command).await;
    cable.freezes_a_writer.store(true, Ordering::SeqCst);
    let call = world
        .as_server("tools", "reserve", World::reservation(agent.token(), "issues.list", json!({})))
        .to(frozen.address);
    tokio::spawn(async move { call.try_send().await });
    until(async || !cable.freezes_a_writer.load(Ordering::SeqCst)).await;
    // The cable keeps the frozen session open, so only the database's own time-out frees the task.
    world.revoke(agent.id()).await;
    assert!(!world.is_active(agent.token()).await);
}

/// Promises 7 and 10.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL; run tests/run"]
async fn a_cancellation_outlasts_a_crash_whatever_the_databases_default() {
    let mut ground = Ground::postgres_with("synchronous_commit=off wal_writer_delay=10000").await;
    let world = World::with_config(
        Database::Sqlite,
        &format!("{}\n{}{}", ground.setting(), World::PARTIES, World::rule(&access())),
    )
    .await;
    let (mut cancelled, kept) = (world.bot_grant(&access()).await, world.bot_grant(&access()).await);
    cancelled.cancel(&world).await.ok();
    ground.fail(async {}).await;
    until(async || {
        world.as_server("tools", "introspect", json!({"access_token": kept.token()})).send().await.json["active"]
            == true
    })
    .await;
    assert_eq!(world.view(cancelled.id()).await["state"], "cancelled");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL and PgBouncer; run tests/run"]
async fn pgbouncer_works_in_session_mode_and_is_named_in_transaction_mode() {
    let (_holder, direct) = database().await;
    for mode in ["transaction", "session"] {
        let (mut world, port, mut url) = (World::stopped(Database::Sqlite).await, HeldPort::new(), direct.clone());
        url.set_port(Some(port.address().port())).unwrap();
        let settings = format!(
            "[databases]\n* = host=127.0.0.1 port={} user=agnap password={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
             listen_port = {}\nunix_socket_dir =\nauth_type = any\npool_mode = {mode}\n",
            direct.port().unwrap(),
            direct.password().unwrap(),
            port.address().port(),
        );
        // It refuses to run as root.
        let run =
            r#"PATH=$PATH:/usr/sbin; [ "$(id -u)" = 0 ] && user="--user=nobody"; exec pgbouncer --quiet $user "$0""#;
        let _pooler = Command::new("sh")
            .args(["-c", run])
            .arg(world.write("pgbouncer.ini", &settings))
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        until(async || TcpStream::connect(port.address()).await.is_ok()).await;
        world.write_config(&config(&url));
        match world.start().await {
            Ok(()) => assert!(mode == "session" && world.is_active(world.bot_grant(&access()).await.token()).await),
            Err(error) => assert!(mode == "transaction" && error.to_string().contains("PgBouncer"), "{error}"),
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL; run tests/run"]
async fn the_server_is_checked_against_a_root_certificate_that_is_given() {
    let (mut ground, mut world) = (Ground::own_postgres().await, World::stopped(Database::Sqlite).await);
    let [own, other] = ["own", "other"].map(|name| {
        let made = rcgen::generate_simple_self_signed([format!("{name}.example")]).unwrap();
        (
            world.write(&format!("{name}.crt"), &made.cert.pem()),
            world.write(&format!("{name}.key"), &made.signing_key.serialize_pem()),
        )
    });
    let url = ground.run(&format!(
        "cd $postgres_folder/data; cp '{}' server.crt; cp '{}' server.key; chmod 600 server.key; chown --reference=. server.*; \
         echo ssl=on >>postgresql.conf; run_postgres_program pg_ctl restart --silent --pgdata=data --log=log; echo $postgres_url",
        own.0.display(), own.1.display(),
    )).await;
    for (mode, root, is_trusted) in [
        ("verify-ca", &other.0, false),
        ("prefer", &other.0, false),
        ("require", &own.0, false),
        ("verify-ca", &own.0, true),
    ] {
        world.write_config(&config(&format!("{url}?sslmode={mode}&sslrootcert={}", root.display()).parse().unwrap()));
        match world.start().await {
            Ok(()) => assert!(is_trusted, "{mode}"),
            Err(error) => assert!(!is_trusted && error.to_string().contains("certificate"), "{mode}: {error}"),
        }
    }
}
