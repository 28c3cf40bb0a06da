//! Every route for owners, tried by everybody who is not the owner.

use super::*;
use crate::support::Draft;

/// In all that is alice's, and in no request that this test makes.
const PRIVATE: &str = "alices-private-matter";

/// Read from the source, so that a new route is tried without being listed here.
fn routes() -> Vec<String> {
    let mut routes = Vec::new();
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src/server/owner")).unwrap() {
        let path = file.unwrap().path();
        let prefix = if path.to_str().unwrap().ends_with("api.rs") { "/owner/api" } else { "" };
        let source = std::fs::read_to_string(path).unwrap_or_default();
        let declared =
            source.split(".route(").skip(1).filter_map(|rest| rest.trim_start().strip_prefix('"')?.split('"').next());
        routes.extend(declared.map(|route| format!("{prefix}{route}")));
    }
    routes.sort();
    routes
}

async fn snapshot(world: &World) -> Value {
    json!([get(world, "/grants").await, get(world, "/rules").await, get(world, "/reservations").await])
}

#[tokio::test(flavor = "multi_thread")]
async fn nobody_else_sees_or_changes_what_is_an_owners() {
    let world = world(Database::Sqlite, "").await;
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
        let mut drafts = vec![draft.clone(), draft.clone().signed(&bot.key), draft.clone().signed(&world.key("tools"))];
        for token in &tokens {
            drafts.push(draft.clone().token(token).signed(&bot.key).header("cookie", &format!("agnap={token}")));
        }
        drafts.push(draft.clone().header("authorization", &format!("Bearer {}", tokens[0])));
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
    assert!(routes.len() > 30 && routes.contains(&"/owner/api/stop".to_owned()), "{routes:?}");
    for route in &routes {
        let ids = if route.contains("{id}") { vec![bot.id(), waiting.id(), reservation] } else { vec![""] };
        for id in ids {
            let path = route.replace("{id}", id).replace("{name}", "bot").replace("{link}", &secret_link);
            let path = path.replace(['{', '}'], "");
            let is_api = path.starts_with("/owner/api");
            let body = match path.rsplit('/').nth(1).unwrap() {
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
                    let refusals: &[u16] = if is_api { &[401, 405] } else { &[303, 400, 401, 403, 404, 405] };
                    assert!(
                        !path.starts_with("/owner") || refusals.contains(&reply.status),
                        "{method} {path}: {reply:?}"
                    );
                    replies.push(reply);
                    // A path that lacks the method lacks it for everybody.
                    if replies.last().unwrap().status == 405 {
                        break;
                    }
                }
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
    assert!(before.to_string().contains(PRIVATE) && world.is_active(bot.token()).await);
}
