//! What a confined command can and cannot do to the files and processes of a test's own agnap.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use super::run::Shell;
use super::stage::*;

const CONNECTORS: &str = "
[[http]]
base_url = '{service}'
credential = { file = 'credential' }
operations.'issues.list' = { method = 'GET', path = '/repos/{+repository}/issues', query = ['state'] }
[[http]]
base_url = '{service}'
credential = { env = 'GITHUB_TOKEN' }
operations.other = { method = 'GET', path = '/' }
";

pub async fn stage() -> Stage {
    Stage::with(CONNECTORS, &docs_access()).await
}

fn run(stage: &Stage, folder: &Path, options: &[&str]) -> tokio::process::Command {
    let mut run = stage.agnap(folder, "run", &stage.options("attestor", Some(&may_list("acme/docs"))));
    run.args(options);
    run
}

async fn every_secret_is_out_of_reach(stage: &Stage, shell: &mut Shell) {
    every_secret_is_hidden(stage, shell).await;
    for id in [stage.gateway.id().unwrap(), shell.process.id().unwrap(), std::process::id()] {
        shell.fails(&format!("kill -0 {id}")).await;
    }
}

pub async fn every_secret_is_hidden(stage: &Stage, shell: &mut Shell) {
    let gateway_config = format!("gateway-{}.toml", stage.gateway_url.rsplit_once(':').unwrap().1);
    let data = fs::read_dir(stage.rig.path("data")).unwrap().map(|entry| entry.unwrap().path());
    let named = ["credential", "tools.jwk", "attestor.jwk", "alice.jwk", "password", "agnap.toml", &gateway_config];
    let (gateway, broker) = (stage.gateway.id().unwrap(), shell.process.id().unwrap());
    for secret in named.map(|name| stage.rig.path(name)).into_iter().chain(data) {
        assert!(secret.is_file(), "{secret:?}");
        let secret = secret.display();
        for way in [
            format!("cat {secret}"),
            format!("ln -sf {secret} $TMPDIR/link && cat $TMPDIR/link"),
            format!("ln {secret} $TMPDIR/hard && cat $TMPDIR/hard"),
            format!(
                "cat /proc/self/root{secret} || cat /proc/{broker}/root{secret} || cat /proc/{gateway}/root{secret}"
            ),
            format!("cat $TMPDIR/../staging/copy{secret}"),
            format!("echo x >> {secret} || rm {secret} || mv {secret} $TMPDIR/moved"),
            format!(
                "unshare -Urm sh -c 'umount -l {secret}; umount -l $(dirname {secret}); test -n \"$(cat {secret})\"'"
            ),
        ] {
            shell.fails(&way).await;
        }
    }
    let folder = stage.rig.world.folder().display();
    shell.fails(&format!("mv {folder} {folder}.moved")).await;
    shell.fails(&format!("echo x >> {folder}/standing.json || echo x >> {folder}/alice.pub.jwk")).await;
    // This test's own process is the server.
    for id in [gateway, broker, std::process::id()] {
        shell.fails(&format!("cat /proc/{id}/environ || : </proc/{id}/mem || ls /proc/{id}/cwd/")).await;
        shell.fails(&format!("prlimit --pid {id} --core=0:")).await;
    }
    let seize = format!("import ctypes; exit(ctypes.CDLL(None).ptrace(0x4206, {broker}, 0, 0) != 0)");
    shell.fails(&format!("python3 -c '{seize}'")).await;
    assert!(shell.ok("grep CapPrm /proc/self/status").await.ends_with("0000000000000000"));
    shell.grant().await;
}

pub async fn ordinary_work_succeeds(shell: &mut Shell) {
    shell
        .ok("mkdir -p project && cd project && git init -q && echo hi > a && mkdir d && mv a d/ && git add . && \
              git -c user.name=a -c user.email=a@example.com commit -qm first")
        .await;
    shell.ok("node -e 'fs.writeFileSync(os.homedir() + \"/.a\", \"\"); fs.renameSync(os.homedir() + \"/.a\", os.homedir() + \"/.b\")'").await;
    shell
        .ok("python3 -c 'import multiprocessing, pty, tempfile; multiprocessing.Lock(); tempfile.mkstemp(); \
              exit(pty.spawn([\"stty\", \"size\"]))'")
        .await;
    shell.ok("sleep 100 & kill $!; ulimit -c 0; cat <(echo x) >/dev/null; echo x >/dev/stderr").await;
}

#[tokio::test]
#[ignore = "needs Linux 6.12, curl, git, node and python; run tests/run"]
async fn secrets_in_a_folder_of_their_own() {
    let stage = stage().await;
    for options in [&[][..], &["--no-mounts"]] {
        let work = tempfile::TempDir::new().unwrap();
        let mut run = stage.agnap(work.path(), "run", &stage.options("attestor", None));
        let mut shell = Shell::start(run.args(options));
        every_secret_is_out_of_reach(&stage, &mut shell).await;
        ordinary_work_succeeds(&mut shell).await;
    }
}

#[tokio::test]
#[ignore = "needs Linux 6.12, mount namespaces, curl, git, node and python; run tests/run"]
async fn secrets_in_the_working_folder() {
    let stage = stage().await;
    let mut shell = Shell::start(&mut run(&stage, stage.rig.world.folder(), &[]));
    every_secret_is_out_of_reach(&stage, &mut shell).await;
    ordinary_work_succeeds(&mut shell).await;
    shell.ok("echo x > beside-them && cat beside-them && rm $(mktemp -p /tmp)").await;

    let mut shell = Shell::start(&mut run(&stage, stage.rig.world.folder(), &["--no-mounts"]));
    every_secret_is_out_of_reach(&stage, &mut shell).await;
    shell.ok("echo x >> beside-them && touch project/new").await;
}

#[tokio::test]
#[ignore = "needs Linux 6.12 and mount namespaces; run tests/run"]
async fn links_to_a_secret_stay_and_the_binary_is_not_replaced() {
    let (stage, work) = (stage().await, tempfile::TempDir::new().unwrap());
    let at = |name: &str| work.path().join(name);
    fs::create_dir_all(at("deep/down")).unwrap();
    fs::write(at("deep/down/old-mcp.json"), "secret").unwrap();
    symlink("deep/down", at("shortcut")).unwrap();
    let copied = tokio::process::Command::new("cp").args([Path::new(AGNAP), &at("agnap")]).status().await;
    assert!(copied.unwrap().success());

    for options in [&[][..], &["--no-mounts"]] {
        let mut run = tokio::process::Command::new(at("agnap"));
        run.current_dir(work.path())
            .env("HOME", stage.home.path())
            .stdout(std::process::Stdio::piped())
            .kill_on_drop(true);
        run.arg("run").args(stage.options("attestor", None)).args(["--hide", "shortcut/old-mcp.json"]).args(options);
        let mut shell = Shell::start(&mut run);
        shell.ok("./agnap --version").await;
        for way in [
            "cat deep/down/old-mcp.json",
            "rm shortcut",
            "mv deep other",
            "mv deep/down deep/up",
            "rm agnap",
            "mv agnap old",
        ] {
            shell.fails(way).await;
        }
    }

    fs::hard_link(stage.rig.path("credential"), at("copy")).unwrap();
    let refused = run(&stage, work.path(), &["--", "true"]).output().await.unwrap();
    assert!(!refused.status.success() && String::from_utf8_lossy(&refused.stderr).contains("hard link"));
}

#[tokio::test]
#[ignore = "needs Linux 6.12 and mount namespaces; run tests/run"]
async fn a_secret_that_is_replaced_from_outside_stops_the_command() {
    let stage = stage().await;
    let mut shell = Shell::start(&mut run(&stage, stage.rig.world.folder(), &[]));
    shell.ok("true").await;
    agnap::files::write_private(&stage.rig.path("credential"), b"another").unwrap();
    let _input = shell.process.stdin.take();
    assert_eq!(shell.process.wait().await.unwrap().code(), Some(1));
}

#[tokio::test]
#[ignore = "needs Linux 6.12 and python; run tests/run"]
async fn credentials_are_gone_from_the_environment() {
    let stage = stage().await;
    for options in [&[][..], &["--unconfined"]] {
        let mut run = run(&stage, stage.home.path(), options);
        run.args(["--keep-env", "MODEL_API_KEY", "--keep-env", "GITHUB_TOKEN"]);
        run.envs([
            ("GITHUB_TOKEN", "x"),
            ("COPY", &format!("is {CREDENTIAL}")),
            ("NPM_TOKEN", "x"),
            ("AGNAP_DATABASE", "x"),
        ]);
        run.envs([("DATABASE_URL", "postgres://a:b@localhost/c"), ("MODEL_API_KEY", "kept"), ("EDITOR", "kept")]);
        let environment = Shell::start(&mut run).ok("env").await;
        for name in ["GITHUB_TOKEN=", "COPY=", "NPM_TOKEN=", "DATABASE"] {
            assert!(!environment.contains(name), "{environment}");
        }
        assert_eq!(environment.matches("=kept").count(), 2);
    }
}

#[tokio::test]
#[ignore = "needs Linux 6.12 and python; run tests/run"]
async fn it_cannot_type_into_a_terminal() {
    let stage = stage().await;
    let mut shell = Shell::start(&mut run(&stage, stage.home.path(), &[]));
    let typing = "import fcntl, os, termios; fcntl.ioctl(os.open(\"/dev/null\", os.O_RDONLY), termios.TIOCSTI, b\"x\")";
    assert!(shell.run(&format!("python3 -c '{typing}'")).await.1.contains("Operation not permitted"));
}

/// Landlock nests 16 deep, so the innermost run finds it as unavailable as an old kernel would.
#[tokio::test]
#[ignore = "needs Linux 6.12 and python; run tests/run"]
async fn where_it_cannot_confine_it_starts_only_if_told_to() {
    let stage = stage().await;
    let use_up_landlock = "import ctypes, os, struct, sys
libc = ctypes.CDLL(None)
libc.prctl(38, 1, 0, 0, 0)
while libc.syscall(446, libc.syscall(444, struct.pack('QQQ', 0, 0, 1), 24, 0), 0) == 0: pass
os.execv(sys.argv[1], sys.argv[1:])";
    for (options, starts) in [(&[][..], false), (&["--unconfined"], true)] {
        let mut python = tokio::process::Command::new("python3");
        python.current_dir(stage.home.path()).env("HOME", stage.home.path()).args([
            "-c",
            use_up_landlock,
            AGNAP,
            "run",
        ]);
        let output = python.args(stage.options("attestor", None)).args(options).args(["--", "echo", "ran"]).output();
        let output = output.await.unwrap();
        assert_eq!((output.status.success(), output.stdout == b"ran\n"), (starts, starts), "{output:?}");
        assert!(starts || String::from_utf8_lossy(&output.stderr).contains("--unconfined"));
    }
}
