//! `agnap run`: its grant, its endpoint, and nested runs.

use std::path::Path;
use std::process::Stdio;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdout, Command};

use super::stage::*;
use crate::gateway::rig::remark;

const END: &str = "-- end --";

/// A shell that a test types into.
pub struct Shell {
    pub process: Child,
    output: BufReader<ChildStdout>,
}

impl Shell {
    /// `run` lacks only its command.
    pub fn start(run: &mut Command) -> Self {
        let mut process = run.args(["--", "bash"]).stdin(Stdio::piped()).stderr(Stdio::inherit()).spawn().unwrap();
        Self { output: BufReader::new(process.stdout.take().unwrap()), process }
    }

    pub fn of(stage: &Stage, folder: &Path, task: &Value) -> Self {
        Self::start(&mut stage.agnap(folder, "run", &stage.options("attestor", Some(task))))
    }

    pub async fn type_in(&mut self, line: &str) {
        self.process.stdin.as_mut().unwrap().write_all(format!("{line}\n").as_bytes()).await.unwrap();
    }

    /// Whether it succeeded, and all that it printed.
    pub async fn run(&mut self, script: &str) -> (bool, String) {
        self.type_in(&format!("( {script}\n) 2>&1 </dev/null; printf '\\n{END}%s\\n' $?")).await;
        let mut printed = String::new();
        loop {
            let mut line = Vec::new();
            assert!(self.output.read_until(b'\n', &mut line).await.unwrap() > 0, "the shell ended: {printed}");
            match String::from_utf8_lossy(&line).strip_prefix(END) {
                Some(code) => return (code.trim() == "0", printed.trim().to_owned()),
                None => printed += &String::from_utf8_lossy(&line),
            }
        }
    }

    pub async fn ok(&mut self, script: &str) -> String {
        let (succeeded, printed) = self.run(script).await;
        assert!(succeeded, "`{script}` failed: {printed}");
        printed
    }

    pub async fn fails(&mut self, script: &str) {
        let (succeeded, printed) = self.run(script).await;
        assert!(!succeeded && !printed.contains("command not found"), "`{script}` gave: {printed}");
    }

    pub async fn call_at(&mut self, endpoint: &str, operation: &str, arguments: Value) -> Value {
        let body = json!({"arguments": arguments});
        serde_json::from_str(&self.ok(&format!("curl -sS {endpoint}/operations/{operation} -d '{body}'")).await)
            .unwrap()
    }

    pub async fn call(&mut self, operation: &str, arguments: Value) -> Value {
        self.call_at("$AGNAP_SESSION", operation, arguments).await
    }

    /// The grant that lists acme/docs.
    pub async fn grant(&mut self) -> String {
        let answer = self.call("issues.list", issues_of("acme/docs")).await;
        answer["grant"].as_str().unwrap_or_else(|| panic!("{answer}")).to_owned()
    }
}

#[tokio::test]
#[ignore = "needs Linux 6.12 and curl; run tests/run"]
async fn granted_calls_work_others_wait_and_exit_ends_everything() {
    let stage = Stage::start().await;
    let mut shell = Shell::of(&stage, stage.home.path(), &may_list("acme/docs"));
    let grant = shell.grant().await;
    assert_eq!(stage.rig.service.last().header("authorization"), Some(format!("Bearer {CREDENTIAL}").as_str()));
    assert_eq!(shell.call("issues.comment", comment("hi")).await["error"]["code"], "approval_pending");
    let waiting = shell.call_at("-H 'Prefer: wait=100' $AGNAP_SESSION", "issues.comment", comment("hi"));
    assert_eq!(tokio::join!(waiting, stage.approve_next()).0["result"], json!({"ok": true}));

    let once = "-H 'Idempotency-Key: 1' $AGNAP_SESSION";
    shell.call_at(once, "issues.list", issues_of("acme/docs")).await;
    assert_eq!(shell.call_at(once, "issues.list", issues_of("acme/docs")).await["error"]["code"], "duplicate_call");

    let daemon = shell.ok("setsid sleep 1000 >/dev/null 2>&1 & echo $!").await;
    let temporary = shell.ok("echo $TMPDIR").await;
    shell.type_in("exit 7").await;
    assert_eq!(shell.process.wait().await.unwrap().code(), Some(7));
    assert_eq!(stage.state_of(&grant).await, "cancelled");
    assert!(!Path::new(&format!("/proc/{daemon}")).exists() && !Path::new(&temporary).exists());
}

#[tokio::test]
#[ignore = "needs Linux 6.12 and curl; run tests/run"]
async fn another_session_cannot_use_the_endpoint_even_with_its_url() {
    let stage = Stage::start().await;
    let [mut first, mut second] = [(); 2].map(|()| Shell::of(&stage, stage.home.path(), &docs_access()));
    let (url, id) = (first.ok("echo $AGNAP_SESSION").await, first.ok("echo $$").await);
    second.fails(&format!("cat /proc/{id}/environ")).await;
    assert_eq!(second.call_at(&url, "issues.comment", comment("hi")).await["error"]["code"], "wrong_session");
    let outside = Command::new("curl").args(["-sS", "--noproxy", "*", &format!("{url}/operations")]).output().await;
    assert!(String::from_utf8(outside.unwrap().stdout).unwrap().contains("wrong_session"));
    assert_eq!(stage.rig.service.count(), 0);
    assert_ne!(first.grant().await, second.grant().await);
}

#[tokio::test]
#[ignore = "needs Linux 6.12 and curl; run tests/run"]
async fn a_nested_run_is_a_child_that_cannot_reach_its_parents_session() {
    let stage = Stage::start().await;
    let run = format!("{AGNAP} run --gateway {}", stage.gateway_url);
    let nested = |task: &Value| format!("{run} --access {} --", stage.access_file(task).display());
    let (narrower, wider) = (nested(&may_list("acme/docs")), nested(&may_list("acme/web")));
    let mut shell = Shell::of(&stage, stage.home.path(), &docs_access());
    let (root, outer_url, outer_id) =
        (shell.grant().await, shell.ok("echo $AGNAP_SESSION").await, shell.ok("echo $$").await);
    shell.fails(&format!("{wider} true")).await;
    shell.fails(&format!("{run} -- true")).await;

    shell.type_in(&format!("{narrower} bash")).await;
    let child = shell.grant().await;
    assert_eq!(stage.rig.world.view(&child).await["parent"], root);
    assert_eq!(shell.call("issues.comment", comment("hi")).await["error"]["code"], "approval_pending");
    assert_eq!(shell.call_at(&outer_url, "issues.comment", comment("hi")).await["error"]["code"], "wrong_session");
    shell.fails(&format!("cat /proc/{outer_id}/environ")).await;
    shell.fails("kill -0 $PPID").await;
    shell.fails(&format!("cat {}", stage.rig.path("credential").display())).await;
    shell.ok("touch made-by-the-child $TMPDIR/too").await;

    shell.type_in("exit").await;
    assert_eq!(shell.grant().await, root);
    assert_eq!(stage.state_of(&child).await, "cancelled");

    shell
        .type_in(&format!(
            "{narrower} sh -c 'curl -s $AGNAP_SESSION/operations/agnap.status -d {{}} >up; sleep 1000' &"
        ))
        .await;
    shell.ok("until test -s up; do sleep 0.05; done").await;
    let status: Value = serde_json::from_str(&shell.ok("cat up").await).unwrap();
    shell.type_in("kill -9 $!").await;
    until(async || stage.state_of(status["result"]["grants"][0]["grant"].as_str().unwrap()).await == "cancelled").await;
    shell.type_in("exit").await;
    shell.process.wait().await.unwrap();
}

#[tokio::test]
#[ignore = "needs Linux 6.12 and curl; run tests/run"]
async fn the_command_starts_only_once_approved() {
    let stage = Stage::start().await;
    for (decision, runs) in [("deny", false), ("approve", true)] {
        let mut run = stage.agnap(stage.home.path(), "run", &stage.options("attestor", Some(&may_list("acme/web"))));
        let mut run = run.args(["--", "touch", "ran"]).spawn().unwrap();
        remark(&mut run, "approved at http").await;
        assert!(!stage.home.path().join("ran").exists());
        stage.rig.decide_next(json!({"decision": decision})).await;
        assert_eq!(run.wait().await.unwrap().code(), Some(if runs { 0 } else { 1 }));
        assert_eq!(stage.home.path().join("ran").exists(), runs);
    }
}

#[tokio::test]
#[ignore = "needs Linux 6.12 and curl; run tests/run"]
async fn a_signal_reaches_the_command_and_ends_the_grant() {
    let stage = Stage::start().await;
    let mut shell = Shell::of(&stage, stage.home.path(), &docs_access());
    let grant = shell.grant().await;
    let broker = shell.ok("echo $PPID").await;
    shell.type_in("trap 'touch told; exit' TERM; touch ready; sleep 1000 & wait").await;
    until(async || stage.home.path().join("ready").exists()).await;
    Command::new("sh").args(["-c", &format!("kill {broker}")]).status().await.unwrap();
    let _input = shell.process.stdin.take();
    assert_eq!(shell.process.wait().await.unwrap().code(), Some(143));
    assert_eq!(stage.state_of(&grant).await, "cancelled");
    assert!(stage.home.path().join("told").exists());
}
