//! `agnap init --from`, on files as clients write them.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::peers::{Python, STDIO, Tree, all_tools, filesystem_server};
use super::shell::run;
use crate::gateway::rig::Rig;

#[tokio::test]
#[ignore = "needs npm and Python peers; run tests/run"]
async fn imported_servers_get_their_secrets_from_private_files() {
    let rig = Rig::sqlite().await;
    let (folder, tree, python) = (rig.world.folder(), Tree::plant(rig.world.folder()), Python::stopped(&rig, STDIO));
    let [program, arguments @ ..] = python.command();
    let key = "-----BEGIN KEY-----\nMIIBVgIBADANBgkqhkiG9w0BAQEF\n-----END KEY-----";
    let env = json!({"API_TOKEN": "hunter2-hunter2", "SIGNER": key, "STAGE": "production", "PORT": 8080});
    let servers = json!({"mcpServers": {
        "py": {"command": program, "args": arguments, "env": env},
        "My Files": {"command": filesystem_server(), "args": [tree.at("project")]},
    }});
    rig.write("claude_desktop_config.json", &servers.to_string());
    let report = run(folder, &["init", "home", "--from", "claude_desktop_config.json", "--yes", "--json"]).await.json();

    let files = report["import"]["servers"].as_array().unwrap().iter().find(|server| server["name"] != "py").unwrap();
    let marks = files["proposed_read_only"].as_array().unwrap();
    assert_eq!((&files["name"], &files["tools"], marks.len()), (&json!("My-Files"), &json!(14), 10));
    assert!(
        ["write_file", "edit_file", "move_file", "create_directory"].iter().all(|name| !marks.contains(&json!(name)))
    );
    assert_eq!(report["import"]["replacement"]["mcpServers"]["agnap"]["args"][0], "mcp");
    let config = fs::read_to_string(folder.join("home/gateway.toml")).unwrap();
    assert!(!config.contains("hunter2") && !config.contains("MIIB") && config.contains("production"), "{config}");
    assert_eq!(fs::metadata(folder.join("home/secrets/py.API_TOKEN")).unwrap().permissions().mode() & 0o777, 0o600);
    run(folder, &["config", "check", "--config", "home/agnap.toml"]).await.ok();
    run(folder, &["access", "new", "edit-folder", "tree/project", "--config", "home/gateway.toml"]).await.ok();

    let tables = &config[config.find("\n[[mcp]]").unwrap()..];
    let gateway = rig.gateway(&tables.replace("\"secrets/", "\"home/secrets/")).await;
    let answer =
        gateway.call(&rig.session(all_tools()).await, "py.reveal", json!({"fail": false})).await.ok().to_string();
    assert!(answer.contains("production") && !answer.contains("hunter2") && !answer.contains("MIIB"), "{answer}");
    let received = &python.last()["arguments"]["environment"];
    assert_eq!([&received["API_TOKEN"], &received["SIGNER"], &received["PORT"]], ["hunter2-hunter2", key, "8080"]);
}

#[tokio::test]
async fn a_vs_code_file_is_imported_with_its_comments_variables_and_inputs() {
    let folder = tempfile::tempdir().unwrap();
    let folder = &folder.path().canonicalize().unwrap();
    let closed = crate::gateway::rig::HeldPort::new();
    let text = r#"{
        // Shared with the team
        "inputs": [{"type": "promptString", "id": "pat", "password": true}],
        "servers": {
            "db": {"type": "stdio", "command": "no-such-program", "envFile": "${workspaceFolder}/.env",
                   "args": ["postgres://app:s3cret-one@db/app", "--api-key", "s3cret-two", "${workspaceFolder}", "./.env"]},
            "line": {"command": "no-such-program -y 'a b'"},
            "hub": {"type": "http", "url": "URL/mcp", "headers": {"Authorization": "Bearer ${input:pat}"}},
            "docs": {"url": "URL/mcp?api_key=s3cret-three", "headers": {"X-Api-Key": "s3cret-four", "X-Team": "a \"b\""}},
            "old": {"type": "sse", "url": "URL/sse"},
            "off": {"command": "x", "disabled": true},
            "agnap": {"command": "/usr/bin/agnap", "args": ["mcp"]},
        },
    }"#;
    fs::create_dir(folder.join(".vscode")).unwrap();
    let text =
        format!("\u{feff}{}", text.replace("URL", &format!("http://{}", closed.address())).replace('\n', "\r\n"));
    fs::write(folder.join(".vscode/mcp.json"), text).unwrap();
    fs::write(folder.join(".env"), "# local\nexport DB_PASS='s3cret five'\n").unwrap();

    let (port, other) = (closed.address().port().to_string(), crate::gateway::rig::HeldPort::new());
    let gateway_port = other.address().port().to_string();
    assert!(
        run(folder, &["init", "home", "--port", &port, "--gateway-port", &gateway_port]).await.ok().contains("--from")
    );
    let ran = run(folder, &["init", "home", "--from", ".vscode/mcp.json"]).await;
    assert!(!ran.stderr.contains("s3cret"));
    let said = ran.ok();
    for words in
        ["no program \"no-such-program\"", "secrets/hub.token", "older SSE", "disabled", "\"servers\"", "agnap run"]
    {
        assert!(said.contains(words) && !said.contains("s3cret"), "{words}: {said}");
    }
    let config = fs::read_to_string(folder.join("home/gateway.toml")).unwrap();
    assert!(!config.contains("s3cret") && config.contains("# name = \"hub\""), "{config}");
    assert!(
        config.contains(&format!("{folder:?}, {:?}]", folder.join(".env"))) && config.contains(r#""-y", "a b"]"#),
        "{config}"
    );
    assert_eq!(fs::read_to_string(folder.join("home/secrets/db.DB_PASS")).unwrap(), "s3cret five\n");

    let found = run(folder, &["doctor", "--config", "home/gateway.toml"]).await.stdout;
    for words in ["mcp.json holds db.args, docs.X-Api-Key, docs.url", "secrets/docs.X-Api-Key", "home/tools.jwk"] {
        assert!(found.contains(words) && !found.contains("s3cret"), "{words}: {found}");
    }
    run(folder, &["init", "home", "--from", ".vscode/mcp.json"]).await.failed("has a server named db");
    run(folder, &["init", "other", "--from", ".env"]).await.failed("is not JSON");
    assert!(!folder.join("other").exists());
    assert_eq!(fs::read_to_string(folder.join("home/gateway.toml")).unwrap(), config);
}

#[tokio::test]
async fn a_server_that_the_gateway_would_refuse_does_not_spoil_the_configuration() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let servers = json!({"mcpServers": {
        "blank": {"command": ""},
        "fine": {"command": "no-such-program"},
        "socket": {"type": "ws", "url": "ws://localhost/mcp"},
    }});
    fs::write(folder.join("client.json"), servers.to_string()).unwrap();
    let said = run(folder, &["init", "home", "--from", "client.json"]).await.ok();
    assert!(said.contains("`command` is empty") && said.contains("must start with https://"), "{said}");
    let config = fs::read_to_string(folder.join("home/gateway.toml")).unwrap();
    assert!(config.contains("\nname = \"fine\"") && config.contains("\n# name = \"socket\""), "{config}");
    agnap::gateway::Gateway::load(&folder.join("home/gateway.toml")).unwrap();
}
