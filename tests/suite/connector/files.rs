//! Paths are resolved before they are checked.

use serde_json::{Value, json};

use super::peers::{Python, Tree, Wire, all_tools};
use crate::gateway::rig::{Answer, Rig, access};

fn in_project(tree: &Tree) -> Value {
    let path = json!({"path_in": [tree.at("project")], "except": [".env", "KEYS"]});
    access(json!({
        "files.read_text_file": {"path": path},
        "files.read_multiple_files": {"paths": {"each": path}},
        "files.write_file": {"path": path, "content": {"wildcard": true}},
    }))
}

fn text(answer: &Answer) -> &str {
    answer.result()["content"][0]["text"].as_str().unwrap()
}

#[tokio::test]
#[ignore = "needs npm peers; run tests/run"]
async fn no_spelling_of_a_path_leads_out_of_a_granted_folder() {
    let rig = Rig::sqlite().await;
    let tree = Tree::plant(rig.world.folder());
    tree.link("project/out", "../private");
    tree.link("project/key", &tree.at("private/key.txt"));
    tree.link("project/cafe\u{301}", "../private");
    tree.link("project/dangling", "../private/new.txt");
    tree.link("project/settings", ".env");
    tree.link("project/alias", "notes.txt");
    tree.link("project/loop", "loop");
    std::fs::write(tree.at("project/KEYS"), "TOP SECRET").unwrap();
    let gateway = rig.gateway(&tree.connector("")).await;
    let agent = rig.session(in_project(&tree)).await;
    let read = async |path: &str| gateway.call(&agent, "files.read_text_file", json!({"path": path})).await;
    let write =
        async |path: &str| gateway.call(&agent, "files.write_file", json!({"path": path, "content": "new"})).await;

    for inside in ["project/notes.txt", "project/alias", "project//src/./../notes.txt", "private/../project/notes.txt"]
    {
        for spelling in [tree.at(inside), inside.to_owned(), format!("~/{inside}")] {
            assert_eq!(text(&read(&spelling).await), "notes", "{spelling}");
        }
    }
    for outside in [
        "private/key.txt",
        "project/../private/key.txt",
        "project/out/key.txt",
        "project/key",
        "project/missing/../out/key.txt",
        "project/caf\u{e9}/key.txt",
        "project/settings",
        "project/.env/",
        "project/\u{212a}EYS",
        "project/dangling",
        "project/out/new.txt",
    ] {
        for spelling in [tree.at(outside), outside.to_owned(), format!("~/{outside}")] {
            read(&spelling).await.refused(403, "insufficient_access");
            write(&spelling).await.refused(403, "insufficient_access");
            let both = json!({"paths": [tree.at("project/notes.txt"), spelling]});
            gateway.call(&agent, "files.read_multiple_files", both).await.refused(403, "insufficient_access");
        }
    }
    for unusable in ["project/loop", "project/.env ", "project/.env\"", "project/a\0b", &"project/".repeat(600)] {
        write(&tree.at(unusable)).await.refused(400, "invalid_request");
    }
    assert_eq!((tree.read("private/new.txt"), tree.read("private/key.txt")), (None, Some("TOP SECRET".into())));
    write("project/src/Né w.txt").await.ok();
    assert_eq!(tree.read("project/src/Né w.txt").unwrap(), "new");
    let missing = read("project/missing.txt").await;
    assert!(missing.refused(502, "operation_failed")["description"].as_str().unwrap().contains("ENOENT"));
}

#[tokio::test]
#[ignore = "needs npm peers; run tests/run"]
async fn required_access_names_the_real_file_and_serves_the_same_call() {
    let rig = Rig::sqlite().await;
    let tree = Tree::plant(rig.world.folder());
    tree.link("project/out", "../private");
    let gateway = rig.gateway(&tree.connector("")).await;
    // The second grant does not name the operation at all.
    let reader = access(json!({"files.list_directory": {"path": {"path_in": [tree.at("project")]}}}));
    for (number, granted) in [in_project(&tree), reader].into_iter().enumerate() {
        let agent = rig.session(granted).await;
        for (way, start) in [tree.at("project"), "project".into(), "~/project".into()].iter().enumerate() {
            let (name, content) = (format!("{number}{way}.txt"), "/a/../b");
            let arguments = json!({"path": format!("{start}/out/{name}"), "content": content});
            let denied = gateway.call(&agent, "files.write_file", arguments.clone()).await;
            let required = &denied.refused(403, "insufficient_access")["required_access"];
            assert_eq!(
                required[0]["operations"]["files.write_file"]["path"]["exact"],
                tree.at(&format!("private/{name}"))
            );
            let mut once = agent.ask(&rig.world, required).await;
            once.approve_if_pending(&rig.world).await;
            gateway.call(&once, "files.write_file", arguments).await.ok();
            assert_eq!(tree.read(&format!("private/{name}")).unwrap(), content);
        }
    }

    let exact =
        rig.session(access(json!({"files.read_text_file": {"path": {"exact": tree.at("project/later")}}}))).await;
    tree.link("project/later", "../private/key.txt");
    let swapped = gateway.call(&exact, "files.read_text_file", json!({"path": tree.at("project/later")})).await;
    swapped.refused(403, "insufficient_access");
}

#[tokio::test]
#[ignore = "needs npm peers; run tests/run"]
async fn a_link_that_is_moved_into_a_checked_path_is_not_followed() {
    let rig = Rig::sqlite().await;
    let tree = Tree::plant(rig.world.folder());
    tree.link("project/src/out", "../../private");
    let gateway = rig.gateway(&tree.connector("")).await;
    let path = json!({"path_in": [tree.at("project")]});
    let operations =
        json!({"files.read_text_file": {"path": path}, "files.move_file": {"source": path, "destination": path}});
    let agent = rig.session(access(operations)).await;
    let moving = async {
        for (from, to) in [("project/src", "project/lib"), ("project/lib", "project/src")].repeat(15) {
            gateway.call(&agent, "files.move_file", json!({"source": from, "destination": to})).await.ok();
        }
    };
    let reading = async {
        for _ in 0..40 {
            let answer = gateway.call(&agent, "files.read_text_file", json!({"path": "project/lib/out/key.txt"})).await;
            // The link leads out of the grant, or it is not there: at the check, or by the time that the tool runs.
            let refusal = (answer.status, answer.body["error"]["code"].as_str().unwrap_or_default());
            assert!(matches!(refusal, (403, "insufficient_access") | (502, "operation_failed")), "{}", answer.body);
        }
    };
    tokio::join!(moving, reading);
}

#[tokio::test]
#[ignore = "needs Python peers; run tests/run"]
async fn a_loopback_tool_is_sent_resolved_paths_from_nested_places_and_under_policy() {
    let rig = Rig::sqlite().await;
    let tree = Tree::plant(rig.world.folder());
    tree.link("project/alias", "notes.txt");
    tree.link("project/out", "../private");
    let python = Python::start(&rig, Wire { http: true, legacy: false }).await;
    let policy = format!("[policy.'py.echo'.arguments]\ntext.path_in = ['{}']", tree.at("project"));
    let gateway = rig.gateway(&python.connector(&policy)).await;

    let jobs = json!({"each": {"fields": {"target": {"path_in": [tree.at("project")]}}}});
    let agent = rig.session(access(json!({"py.touch": {"jobs": jobs}}))).await;
    let targets = json!({"jobs": [{"target": "alias"}, {"target": tree.at("project/src/../new/file")}]});
    gateway.call(&agent, "py.touch", targets).await.ok();
    assert_eq!(python.last()["arguments"]["jobs"], json!([tree.at("project/notes.txt"), tree.at("project/new/file")]));

    let outside = json!({"jobs": [{"target": "../private/key.txt"}]});
    let denied = gateway.call(&agent, "py.touch", outside.clone()).await;
    let mut once = agent.ask(&rig.world, &denied.refused(403, "insufficient_access")["required_access"]).await;
    once.approve_if_pending(&rig.world).await;
    gateway.call(&once, "py.touch", outside).await.ok();
    assert_eq!(python.last()["arguments"]["jobs"], json!([tree.at("private/key.txt")]));

    let free = rig.session(all_tools()).await;
    gateway
        .call(&free, "py.echo", json!({"text": tree.at("project/out/key.txt")}))
        .await
        .refused(403, "insufficient_access");
    assert_eq!(text(&gateway.call(&free, "py.echo", json!({"text": "alias"})).await), tree.at("project/notes.txt"));
    // Nothing says that this one is a path on this machine.
    assert_eq!(text(&gateway.call(&free, "py.get_file", json!({"path": "docs/../a.md"})).await), "docs/../a.md");

    let remote = rig.gateway(&python.connector("local = false")).await;
    remote.call(&agent, "py.touch", json!({"jobs": [{"target": tree.at("project/alias")}]})).await.ok();
    assert_eq!(python.last()["arguments"]["jobs"], json!([tree.at("project/alias")]));
}
