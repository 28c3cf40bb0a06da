//! Every route for owners, tried by everybody who is not the owner.

use std::path::{Path, PathBuf};

use super::*;
use crate::support::Draft;

/// In all that is alice's, and in no request that this test makes.
const PRIVATE: &str = "alices-private-matter";

const AGUI: &str = "/owner/agui";

fn sources(folder: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).unwrap().map(|file| file.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] }).collect()
}

/// Read from the source, so that a new route is tried without being listed here.
fn routes() -> Vec<String> {
    let root = Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/src"));
    let read = |path: &PathBuf| std::fs::read_to_string(path).unwrap();
    let faces = ["console", "agui", "owner_api"].map(|face| sources(&root.join("server").join(face))).concat();
    let elsewhere: String = faces.iter().chain(&sources(&root.join("service"))).map(read).collect();
    let mut routes = Vec::new();
    for path in faces {
        let prefix = if path.starts_with(root.join("server/owner_api")) { "/owner/api" } else { "" };
        let source = read(&path);
        for call in source.split(".route(").skip(1) {
            let argument = call.split(',').next().unwrap().trim();
            let constant = format!("const {argument}: &str = \"");
            let resolved = || [&source, &elsewhere].into_iter().find_map(|text| Some(text.split_once(&constant)?.1));
            let text = argument.strip_prefix('"').or_else(resolved).unwrap_or_else(|| panic!("{argument} in {path:?}"));
            routes.push(format!("{prefix}{}", text.split('"').next().unwrap()));
        }
    }
    routes.sort();
    routes
}

async fn front_end(world: &World, owner: &str, name: &str) -> String {
    let issued = world.as_owner(owner, Method::POST, "/front-ends", Some(json!({"name": name}))).await.ok();
    format!("Bearer {}", issued["token"].as_str().unwrap())
}

fn run_input(thread: &str) -> Value {
    json!({"threadId": thread, "runId": agnap::random::id(), "messages": []})
}

async fn snapshot(world: &World) -> Value {
    let mut all = Vec::new();
    for route in ["/grants", "/rules", "/reservations", "/front-ends", "/threshold"] {
        all.push(get(world, route).await);
    }
    all.into()
}

#[tokio::test(flavor = "multi_thread")]
async fn nobody_else_sees_or_changes_what_is_an_owners() {
    try_every_route(false).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn nor_does_an_administrator() {
    try_every_route(true).await;
}

async fn try_every_route(bob_is_admin: bool) {
    let bob_entry = format!("name = \"bob\"\nadmin = {bob_is_admin}");
    let parties = World::parties_with_passwords().replacen("name = \"bob\"", &bob_entry, 1);
    let world = World::with_config(Database::Sqlite, &parties).await;
    let (alices_token, bobs_token) =
        (front_end(&world, "alice", PRIVATE).await, front_end(&world, "bob", "desk").await);
    let front_ends = get(&world, "/front-ends").await;
    send(&world, Method::PUT, "/threshold", json!({"operations": [PRIVATE], "amounts": {}})).await.ok();
    let access = json!([operation("issues.list", json!({"repository": {"exact": PRIVATE}}), Some(9))]);
    send(&world, Method::POST, "/rules", json!({"name": "bot", "key": world.key("bot").public(), "access": access}))
        .await
        .ok();
    let bot = world.request(&world.key("bot"), &access, named(&world.key("bot"), PRIVATE)).await;
    let call = world.reserve(bot.token(), "issues.list", json!({"repository": PRIVATE})).await;
    world.settle(&call, "unknown").await;
    let mut waiting = named(&bot.key, PRIVATE);
    waiting["interact"] = json!({"start": ["redirect"]});
    let waiting = world.request(&bot.key, &errand(), waiting).await;
    let (secret_link, reservation) =
        (link(&waiting).rsplit('/').next().unwrap().to_owned(), call["reservation"].as_str().unwrap());
    let before = snapshot(&world).await;

    let token = |value: &Value| value["access_token"]["value"].as_str().unwrap().to_owned();
    let tokens =
        [token(&bot.response), token(&bot.response["continue"]), token(&bot.response["access_token"]["manage"])];
    let outsiders = |draft: &Draft| {
        // What they can do does not depend on bob's role, so one of the two tests tries them.
        if bob_is_admin {
            return Vec::new();
        }
        let mut drafts = vec![draft.clone(), draft.clone().signed(&bot.key), draft.clone().signed(&world.key("tools"))];
        for token in &tokens {
            drafts.push(draft.clone().token(token).signed(&bot.key).header("cookie", &format!("agnap={token}")));
        }
        drafts.push(draft.clone().header("authorization", &format!("Bearer {}", tokens[0])));
        if !draft.url.ends_with(AGUI) {
            drafts.push(draft.clone().header("authorization", &alices_token));
        }
        drafts
    };
    let fields = [
        ("decision", "approve"),
        ("revision", "1"),
        ("outcome", "released"),
        ("reservation", reservation),
        ("resource_server", "tools"),
        ("task", bot.id()),
        ("name", "copy"),
    ];
    let mut bob = FormBrowser::signed_in(&world, "bob").await;
    let routes = routes();
    for known in ["/owner/api/stop", AGUI, "/owner/threshold", "/owner/admin/owners", "/sign-in/oidc/callback"] {
        assert!(routes.iter().any(|route| route == known), "{known} is not in {routes:?}");
    }
    let about_alice = bob.open("/owner/admin/owners/alice").await.reply;
    assert_eq!((about_alice.status, about_alice.text.contains(PRIVATE)), (if bob_is_admin { 200 } else { 403 }, false));
    for route in &routes {
        let ids = match route.as_str() {
            AGUI => vec![bot.id(), waiting.id(), "inbox"],
            "/owner/api/front-ends/{id}" => vec![front_ends["front_ends"][0]["id"].as_str().unwrap()],
            _ if route.contains("{id}") => vec![bot.id(), waiting.id(), reservation],
            _ => vec![""],
        };
        for id in ids {
            let path = route.replace("{id}", id).replace("{name}", "bot").replace("{link}", &secret_link);
            let path = path.replace(['{', '}'], "");
            let is_api = path.starts_with("/owner/api");
            let body = match path.rsplit('/').nth(1).unwrap() {
                _ if path == AGUI => run_input(id),
                "reservations" => json!({"outcome": "released"}),
                "rules" => json!({"suspended": true}),
                _ => json!({"decision": "approve", "revision": 1}),
            };
            let mut replies = Vec::new();
            for method in [Method::GET, Method::POST, Method::PUT, Method::PATCH, Method::DELETE] {
                let draft = world.draft(method.clone(), &path);
                let draft = if method == Method::GET { draft } else { draft.json(&body) };
                for draft in outsiders(&draft) {
                    let reply = draft.send().await;
                    let expected: &[u16] = if is_api { &[401, 405] } else { &[303, 400, 401, 403, 404, 405] };
                    assert!(
                        !path.starts_with("/owner") || expected.contains(&reply.status),
                        "{method} {path}: {reply:?}"
                    );
                    replies.push(reply);
                    // A path that lacks the method lacks it for everybody.
                    if replies.last().unwrap().status == 405 {
                        break;
                    }
                }
                replies.push(draft.clone().header("authorization", &bobs_token).send().await);
                replies.push(draft.signed(&world.key("bob")).send().await);
            }
            if !is_api {
                let mut form = bob.open("/owner").await.form("/sign-out").1;
                form.extend(fields.map(|(name, value)| (name.to_owned(), value.to_owned())));
                replies.push(bob.fetch(&format!("{path}?task={}", bot.id()), None).await.reply);
                replies.push(bob.fetch(&path, Some(&form)).await.reply);
                if !bob.open("/owner").await.url.ends_with("/owner") {
                    bob = FormBrowser::signed_in(&world, "bob").await;
                }
            }
            assert!(replies.iter().all(|reply| !reply.text.contains(PRIVATE) && reply.status < 500), "{path}");
            assert_eq!(snapshot(&world).await, before, "{path}");
        }
    }
    for (token, is_shown) in [(&alices_token, true), (&bobs_token, false)] {
        let run =
            world.draft(Method::POST, AGUI).json(&run_input(bot.id())).header("authorization", token).send().await;
        assert_eq!((run.status, run.text.contains(PRIVATE)), (200, is_shown));
    }
    assert!(before.to_string().contains(PRIVATE) && world.is_active(bot.token()).await);
}
