//! The real binary, as a user at a shell drives it.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};

use agnap::client::{Agent, ResourceServer};
use agnap::files::{read_access, read_private_key};
use agnap::protocol::{Outcome, Reserve, ReserveDecision, Secret, Settlement};
use serde_json::{Value, json};

use crate::support::{Database, World};

/// A shell in the server's own folder.
struct Shell(World);

impl Shell {
    async fn without_server() -> Self {
        Self(World::stopped(Database::Sqlite).await)
    }

    /// The owner and the resource server have the keys that the verbs look for, and a rule lets `bot.jwk` read.
    async fn with_server() -> Self {
        let parties = World::PARTIES.replace("alice.pub", "owner.pub").replace("tools", "local");
        let config = format!("poll_wait_seconds = 1\n{parties}{}", World::rule(&json!(["read"])));
        let shell = Self(World::with_config(Database::Sqlite, &config).await);
        fs::create_dir_all(shell.path("agnap-data")).unwrap();
        shell.write("agnap-data/local.jwk", &shell.read("local.jwk"));
        let limits = json!({"issues.comment": {"repository": {"exact": "acme/docs"}}});
        let access =
            json!([{"type": "agent_operation", "operations": limits, "ceilings": {"issues.comment": {"calls": 3}}}]);
        shell.write("comment.json", &format!("\u{feff}{access}\r\n"));
        shell
    }

    fn grant_endpoint(&self) -> url::Url {
        self.0.grant_endpoint().parse().unwrap()
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.folder().join(name)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn write(&self, name: &str, text: &str) {
        self.0.write(name, text);
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_agnap"));
        command.args(line.split(' ')).current_dir(self.0.folder()).env_clear().stdin(Stdio::null());
        command.env("AGNAP_SERVER", format!("http://{}", self.0.address));
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    #[track_caller]
    fn ok(&self, line: &str) -> String {
        stdout(self.command(line).output().unwrap())
    }

    #[track_caller]
    fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{line} --json"))).unwrap()
    }

    /// Expects the command to end in one line of error that holds `words`.
    #[track_caller]
    fn fails(&self, line: &str, words: &str) {
        let output = self.command(line).output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        let last = stderr.lines().last().unwrap_or_default();
        assert!(output.status.code() == Some(1) && last.starts_with("error: ") && last.contains(words), "{stderr}");
    }

    fn pending_id(&self) -> String {
        self.json("owner list --state pending")["grants"][0]["id"].as_str().unwrap().to_owned()
    }

    #[cfg(unix)]
    fn mode(&self, name: &str) -> u32 {
        std::os::unix::fs::PermissionsExt::mode(&fs::metadata(self.path(name)).unwrap().permissions()) & 0o777
    }
}

#[track_caller]
fn stdout(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[tokio::test]
async fn key_new_writes_a_pair_and_overwrites_nothing() {
    let shell = Shell::without_server().await;
    let printed = shell.json("key new tools --alg ES256");
    let private = read_private_key(&shell.path("tools.jwk")).unwrap();
    assert_eq!(&agnap::files::read_public_key(&shell.path("tools.pub.jwk")).unwrap(), private.public());
    assert_eq!(
        (&printed["thumbprint"], &printed["jwk"]["alg"]),
        (&json!(private.public().thumbprint()), &json!("ES256"))
    );
    #[cfg(unix)]
    assert_eq!(shell.mode("tools.jwk"), 0o600);

    shell.fails("key new tools.jwk", "never overwritten");
    assert_eq!(read_private_key(&shell.path("tools.jwk")).unwrap().public(), private.public());
    shell.write("half.pub.jwk", "mine");
    shell.fails("key new half.jwk", "half.pub.jwk exists");
    assert!(!shell.path("half.jwk").exists() && shell.read("half.pub.jwk") == "mine");
}

#[test]
fn a_private_file_that_cannot_be_placed_leaves_no_copy_behind() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("taken")).unwrap();
    let error = agnap::files::write_private(&folder.path().join("taken"), b"secret").unwrap_err();
    assert!(error.to_string().contains("Is a directory"), "{error}");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[tokio::test]
async fn a_mistake_is_one_line_that_says_what_to_do() {
    let shell = Shell::without_server().await;
    shell.write("bad.json", r#"[{"type": "agent_operation", "operations": {"a": {"b": {"exactly": 1}}}}]"#);
    shell.fails("agent request", "--access FILE or --right NAME");
    shell.fails("agent request --access bad.json", "bad.json: access[0].operations");
    shell.fails("agent request --right read --grant agent.jwk --force", "a name for a key");
    shell.fails("agent cancel", "agnap agent request");
    shell.fails("agent cancel --grant bad.json", "not a grant file");
    shell.fails("owner list", "agnap key new owner.jwk");
    shell.fails("introspect", "--id and --key");
    shell.ok("key new owner");
    shell.fails("owner list --key owner.pub.jwk", "needs the private one");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_grant_is_requested_delegated_and_cancelled() {
    let shell = Shell::with_server().await;
    let root = shell.json("agent request --key bot.jwk --right read");
    assert_eq!(root["state"], "approved");
    #[cfg(unix)]
    assert_eq!(shell.mode("grant.json"), 0o600);
    shell.fails("agent request --key bot.jwk --right read", "grant.json exists");
    assert!(shell.ok("introspect").starts_with("active\n"));
    assert_eq!(shell.json(&format!("introspect {}", root["access_token"].as_str().unwrap()))["sub"], "alice");
    assert_eq!(shell.ok("introspect --right write"), "inactive\n");

    shell.fails("agent delegate --right write", "request_denied");
    shell.fails("agent delegate --right read --out ./grant.json --force", "the parent's grant");
    shell.fails("agent delegate --right read --out bot.json", "the parent's key");
    assert!(shell.json("agent delegate --right read")["receipt"].is_string());
    fs::create_dir(shell.path("sub")).unwrap();
    for file in ["child.json", "child.jwk"] {
        fs::rename(shell.path(file), shell.path(&format!("sub/{file}"))).unwrap();
    }
    assert_eq!(shell.json("introspect --grant sub/child.json")["root_grant"], root["id"]);

    shell.ok("agent cancel");
    assert!(!shell.path("grant.json").exists());
    assert_eq!(shell.json("introspect --grant sub/child.json"), json!({"active": false}));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_owner_approves_a_waiting_agent_and_then_revokes() {
    let shell = Shell::with_server().await;
    let mut agent =
        shell.command("agent request --key bot.jwk --access comment.json --name bot\u{202e}").spawn().unwrap();
    let mut remarks = BufReader::new(agent.stderr.take().unwrap()).lines();
    assert!(remarks.next().unwrap().unwrap().contains("http://127.0.0.1"));

    let id = shell.pending_id();
    let shown = shell.ok(&format!("owner show {id}"));
    assert!(
        shown.contains("acme/docs") && shown.contains("at most 3 calls") && shown.contains("bot⟨U+202E⟩"),
        "{shown}"
    );
    assert!(!shell.ok("owner list").contains('\u{202e}') && shell.ok("owner list --json").is_ascii());
    shell.fails("owner list --key bot.jwk", "invalid_owner");
    assert_eq!(shell.json(&format!("owner approve {id} --delegation none"))["delegation"]["mode"], "none");
    assert!(stdout(agent.wait_with_output().unwrap()).contains("issues.comment"));
    assert!(shell.ok("introspect").contains("0 of 3 used"));

    shell.ok(&format!("owner revoke {id}"));
    assert_eq!(shell.ok("introspect"), "inactive\n");
    shell.fails(&format!("owner approve {id}"), "revoked");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_wait_can_be_taken_up_again_and_a_refusal_ends_it() {
    let shell = Shell::with_server().await;
    let pending = shell.json("agent request --no-wait --right read --grant unknown.json");
    assert!(
        pending["link"].is_string() && pending["user_code"]["code"].is_string() && shell.path("agent.jwk").exists()
    );

    shell.fails("agent request --key bot.jwk --right write --timeout 0", "agnap agent wait");
    shell.fails("introspect", "not approved yet");
    shell.ok(&format!("owner deny {}", shell.pending_id()));
    shell.fails("agent wait", "user_denied");
    assert!(!shell.path("grant.json").exists());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_changed_request_is_approved_only_by_its_revision() {
    let shell = Shell::with_server().await;
    let agent = Agent::new(shell.grant_endpoint(), read_private_key(&shell.path("bot.jwk")).unwrap());
    let mut grant = agent.request(agnap::authority::parse_access(&json!(["read"])).unwrap()).await.unwrap();
    agent.modify(&mut grant, read_access(&shell.path("comment.json")).unwrap()).await.unwrap();

    let id = shell.pending_id();
    shell.fails(&format!("owner approve {id}"), "--revision");
    shell.fails(&format!("owner approve {id} --revision 1"), "conflict");
    shell.ok(&format!("owner approve {id} --revision 2"));
    agent.wait(&mut grant).await.unwrap();
    assert!(grant.token().unwrap().access[0].names_operation("issues.comment"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn commands_side_by_side_rotate_an_expired_token_once() {
    let shell = Shell::with_server().await;
    let issued = shell.json("agent request --key bot.jwk --right read")["access_token"].clone();
    let mut stored: Value = serde_json::from_str(&shell.read("grant.json")).unwrap();
    stored["grant"]["tokens"][0]["expires_at"] = 0.into();
    shell.write("grant.json", &stored.to_string());

    let commands: Vec<_> = (0..6).map(|_| shell.command("introspect").spawn().unwrap()).collect();
    for command in commands {
        assert!(stdout(command.wait_with_output().unwrap()).starts_with("active"));
    }
    assert_ne!(shell.json("agent wait")["access_token"], issued);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_owner_reconciles_a_call_and_verifies_the_audit_log() {
    let shell = Shell::with_server().await;
    shell.ok("agent request --key bot.jwk --access comment.json --no-wait");
    let id = shell.pending_id();
    shell.ok(&format!("owner approve {id}"));
    let token = shell.json("agent wait")["access_token"].as_str().unwrap().to_owned();
    let earlier = shell.ok(&format!("owner audit {id}"));

    let key = read_private_key(&shell.path("agnap-data/local.jwk")).unwrap();
    let local = ResourceServer::new(shell.grant_endpoint(), "local".into(), key);
    let call = Reserve {
        key_is_nonce: false,
        effect: None,
        resource_server: local.reference(),
        access_token: Secret::new(token),
        reservation: "-a/b".into(),
        proof_id: "proof".into(),
        idempotency_key: None,
        operation: "issues.comment".into(),
        arguments: json!({"repository": "acme/docs"}).as_object().unwrap().clone(),
    };
    assert!(matches!(local.reserve(&call).await.unwrap(), ReserveDecision::Allow { .. }));
    local
        .settle(&[Settlement { reservation: call.reservation, outcome: Outcome::Unknown, totals: [].into() }])
        .await
        .unwrap();
    assert!(shell.ok("owner reconcile").contains("-a/b"));
    assert!(shell.ok("introspect").contains("2 left"));
    assert_eq!(shell.json("owner reconcile -a/b released")["state"], "released");
    assert!(shell.ok("introspect").contains("3 left"));

    let later = shell.ok(&format!("owner audit {id}"));
    let jwks_uri = agnap::client::discover(shell.grant_endpoint()).await.unwrap().jwks_uri;
    shell.write("jwks.json", &json!(agnap::client::fetch_jwks(jwks_uri.parse().unwrap()).await.unwrap()).to_string());
    shell.write("earlier.jsonl", &earlier);
    shell.write("later.jsonl", &format!("\u{feff}{}", later.replace('\n', "\r\n")));
    shell.write("checkpoint", later.lines().last().unwrap());
    shell.write("edited.jsonl", &later.replacen("acme/docs", "acme/else", 1));
    assert_eq!(shell.json("audit verify later.jsonl")["entries"], later.lines().count() - 1);
    assert!(
        shell.ok(&format!("audit verify later.jsonl --jwks {jwks_uri} --earlier earlier.jsonl")).contains("extends")
    );
    shell.fails("audit verify edited.jsonl --jwks jwks.json", "edited");
    shell.fails("audit verify earlier.jsonl --jwks jwks.json --earlier checkpoint", "cut off");
}
