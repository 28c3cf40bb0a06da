//! `agnap access new`, judged by what its files allow.

use std::fs;

use agnap::authority::{Call, parse_access};
use serde_json::{Value, json};

use super::peers::Tree;
use super::shell::{gateway_config, run};
use crate::gateway::rig::Rig;

const MARKS: &str = "read_only = ['read_text_file', 'read_multiple_files', 'list_directory', 'directory_tree', \
    'search_files', 'list_allowed_directories']";

#[tokio::test]
#[ignore = "needs npm peers; run tests/run"]
async fn one_approval_covers_ordinary_coding_and_no_secret_or_hook() {
    let rig = Rig::sqlite().await;
    let (folder, tree) = (rig.world.folder(), Tree::plant(rig.world.folder()));
    fs::create_dir(tree.at("project/deploy")).unwrap();
    fs::write(tree.at("project/deploy/keys"), "TOP SECRET").unwrap();
    fs::write(tree.at("project/token"), "the gateway's own").unwrap();
    tree.link("shortcut", "project");
    let gateway = rig.gateway(&tree.connector(&format!("{MARKS}\nenv.TOKEN.file = 'tree/project/token'"))).await;
    let config = gateway_config(folder);
    let new = async |words: &[&str]| run(folder, &[&["access", "new"], words].concat()).await;

    let written =
        new(&["edit-folder", "tree/shortcut", "--except", "deploy/keys", "--config", &config, "--json"]).await.json();
    let coder = rig.session(written["access"].clone()).await;
    for (tool, arguments) in [
        ("list_allowed_directories", json!({})),
        ("directory_tree", json!({"path": "project", "excludePatterns": [".git"]})),
        ("search_files", json!({"path": "project", "pattern": "**/*.txt"})),
        ("read_text_file", json!({"path": "project/notes.txt", "head": 1})),
        ("create_directory", json!({"path": "project/src/app"})),
        ("write_file", json!({"path": "project/src/app/main.rs", "content": "one"})),
        ("write_file", json!({"path": "project/.gitignore", "content": ".env"})),
        ("edit_file", json!({"path": "project/src/app/main.rs", "edits": [{"oldText": "one", "newText": "two"}]})),
        ("move_file", json!({"source": "project/src", "destination": "project/lib"})),
        ("read_multiple_files", json!({"paths": ["project/lib/app/main.rs", "project/.git/hooks/pre-commit"]})),
    ] {
        assert!(
            !gateway.call(&coder, &format!("files.{tool}"), arguments).await.ok().to_string().contains("TOP SECRET")
        );
    }
    assert_eq!(tree.read("project/lib/app/main.rs").unwrap(), "two");
    let moved = |from: &str, to: &str| {
        ("move_file", json!({"source": format!("project/{from}"), "destination": format!("project/{to}")}))
    };
    let reads = [".env", "lib/.env.local", ".git/config", "deploy/keys", "token", "../private/key.txt"];
    let reads = reads.map(|name| ("read_text_file", json!({"path": format!("project/{name}")})));
    let writes = [".env", ".git/config", ".git/hooks/pre-commit", "lib/.git"];
    let writes = writes.map(|name| ("write_file", json!({"path": format!("project/{name}"), "content": "x"})));
    let moves = [moved(".git", "aside"), moved("deploy", "aside"), moved(".env", "aside"), moved("lib", "deploy/.git")];
    for (tool, arguments) in reads.into_iter().chain(writes).chain(moves) {
        gateway.call(&coder, &format!("files.{tool}"), arguments).await.refused(403, "insufficient_access");
    }

    new(&["read-folder", "tree/project", "--gateway", &gateway.origin]).await.failed("task.json exists");
    let written = new(&["read-folder", "tree/project", "--gateway", &gateway.origin, "--force", "--json"]).await.json();
    let reader = rig.session(written["access"].clone()).await;
    gateway.call(&reader, "files.list_directory", json!({"path": "project"})).await.ok();
    let write = json!({"path": "project/a", "content": "x"});
    gateway.call(&reader, "files.write_file", write).await.refused(403, "insufficient_access");
}

#[tokio::test]
async fn a_repository_is_pinned_and_tools_that_could_stray_are_left_out() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    run(folder, &["init"]).await.ok();
    let tool = |names: &[&str]| {
        let properties: Value = names.iter().map(|name| (*name, json!({"type": "string"}))).collect();
        json!({"inputSchema": {"type": "object", "properties": properties}})
    };
    let tools = json!({"hub": {
        "get_file": tool(&["owner", "repo", "path"]), "list_issues": tool(&["repository", "state"]),
        "search_issues": tool(&["owner", "repo", "query"]), "create_issue": tool(&["owner", "repo", "title"]),
        "read_file": tool(&["path"]), "grep": tool(&["path", "pattern"]), "create_process": tool(&["cwd", "argv"]),
    }});
    fs::write(folder.join("gateway.pins.json"), tools.to_string()).unwrap();
    let marks = "read_only = ['get_file', 'list_issues', 'search_issues', 'read_file', 'grep']";
    let config =
        fs::read_to_string(folder.join("gateway.toml")).unwrap() + "[[mcp]]\nname = 'hub'\ncommand = ['unused']\n";
    fs::write(folder.join("gateway.toml"), &config).unwrap();
    run(folder, &["access", "new", "edit-folder"]).await.failed("`read_only`");
    fs::write(folder.join("gateway.toml"), config + marks).unwrap();

    for target in ["acme/docs", "https://example.com/acme/docs.git", "git@example.com:acme/docs.git"] {
        let written = run(folder, &["access", "new", "read-repository", target, "--force", "--json"]).await.json();
        let (any, exact) = (json!({"wildcard": true}), |value: &str| json!({"exact": value}));
        let expected = json!({
            "hub.get_file": {"owner": exact("acme"), "repo": exact("docs"), "path": any},
            "hub.list_issues": {"repository": exact("acme/docs"), "state": any},
        });
        assert_eq!(written["access"][0]["operations"], expected);
    }
    run(folder, &["access", "new", "read-repository", "docs", "--force"]).await.failed("acme/docs");

    let written = run(folder, &["access", "new", "edit-folder", "--add", "--json"]).await.json();
    let added = parse_access(&written["access"]).unwrap().remove(1);
    assert_eq!(added.operations().collect::<Vec<_>>(), ["hub.read_file"]);
    for (name, is_covered) in [("README.md", true), ("tools.jwk", false), ("gateway.toml", false)] {
        let arguments = json!({"path": folder.canonicalize().unwrap().join(name)}).as_object().unwrap().clone();
        let call = Call { operation: "hub.read_file".into(), arguments };
        assert_eq!(added.covers(&call, time::OffsetDateTime::now_utc()).is_ok(), is_covered, "{name}");
    }

    let hosted = ["access", "new", "read-repository", "acme/docs", "--except", "*.pem", "--force"];
    run(folder, &hosted).await.failed("--except");

    let real = folder.canonicalize().unwrap().join("real");
    fs::create_dir_all(real.join("keys")).unwrap();
    std::os::unix::fs::symlink(&real, folder.join("link")).unwrap();
    let [keys, logs] = ["keys", "*.log"].map(|name| format!("{}/link/{name}", folder.display()));
    let linked = ["access", "new", "read-folder", "link", "--except", &keys, "--except", &logs, "--force", "--json"];
    let right = parse_access(&run(folder, &linked).await.json()["access"]).unwrap().remove(0);
    for (name, is_covered) in [("README.md", true), ("keys/a", false), ("a.log", false)] {
        let arguments = json!({"path": real.join(name)}).as_object().unwrap().clone();
        let call = Call { operation: "hub.read_file".into(), arguments };
        assert_eq!(right.covers(&call, time::OffsetDateTime::now_utc()).is_ok(), is_covered, "{name}");
    }
}
