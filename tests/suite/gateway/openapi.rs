//! Operations from an OpenAPI document.

use serde_json::{Map, Value, json};

use super::rig::*;

const PETS: &str = include_str!("pets.yaml");

fn connector(file: &str, settings: &str) -> String {
    format!(
        "[[http]]\nbase_url = '{SERVICE}/v2/'\nheaders.X-Tenant = 'acme'\nopenapi = {{ file = '{file}', {settings} }}"
    )
}

/// A grant for these operations with any values for these arguments.
fn anything(operations: &[(&str, &[&str])]) -> Value {
    let free = |names: &[&str]| names.iter().map(|name| (name.to_string(), json!({"wildcard": true}))).collect();
    access(operations.iter().map(|(operation, names)| (operation.to_string(), Value::Object(free(names)))).collect())
}

#[tokio::test]
async fn operations_and_schemas_come_from_the_document() {
    let rig = Rig::sqlite().await;
    rig.write("pets.yaml", &format!("\u{feff}{}", PETS.replace('\n', "\r\n")));
    let gateway =
        rig.gateway(&connector("pets.yaml", "allow = ['pets/*'], prefix = 'shop.', read_only = ['pets/search']")).await;
    let agent = rig
        .session(anything(&[
            ("shop.pets.list", &["tags", "ids", "limit", "country"]),
            ("shop.pets.create", &["name", "parent", "weight", "nickname", "id"]),
            ("shop.pets.update", &["id", "body"]),
            ("shop.pets.search", &["words"]),
            ("shop.pets.upload", &[]),
            ("shop.admin.reset", &[]),
        ]))
        .await;

    let pet =
        json!({"name": "Rex", "nickname": null, "weight": 0.5, "parent": {"name": "Max", "parent": {"name": "Old"}}});
    let listing = json!({"tags": ["a", "b"], "ids": [1, 2], "limit": 5, "country": "no"});
    gateway.call(&agent, "shop.pets.list", listing).await.result();
    gateway.call(&agent, "shop.pets.create", pet.clone()).await.result();
    gateway.call(&agent, "shop.pets.update", json!({"id": 3, "body": [1, 2]})).await.result();
    gateway.call(&agent, "shop.pets.search", json!({"words": "a&b=c"})).await.result();

    for (operation, arguments) in [
        ("shop.pets.list", json!({"limit": 101})),
        ("shop.pets.list", json!({"ids": ["1,2"]})),
        ("shop.pets.list", json!({"X-Trace": "1"})),
        ("shop.pets.create", json!({})),
        ("shop.pets.create", json!({"name": "Rex", "weight": 0})),
        ("shop.pets.create", json!({"name": "Rex", "id": 1})),
        ("shop.pets.create", json!({"name": "Rex", "parent": {"name": "Max", "parent": {"name": 5}}})),
        ("shop.pets.update", json!({"id": "three", "body": []})),
    ] {
        gateway.call(&agent, operation, arguments).await.refused(400, "invalid_request");
    }
    for operation in ["shop.admin.reset", "shop.pets.upload"] {
        gateway.call(&agent, operation, json!({})).await.refused(404, "unknown_operation");
    }

    let lines =
        ["GET /v2/pets?country=no&ids=1,2&limit=5&tags=a&tags=b", "POST /v2/pets", "PUT /v2/pets/3", "POST /v2/search"];
    assert_eq!(rig.service.lines(), lines);
    let received = rig.service.received();
    assert_eq!((received[1].json(), received[2].json()), (pet.clone(), json!([1, 2])));
    assert_eq!((&*received[3].body, received[0].header("x-tenant")), (&b"words=a%26b%3Dc"[..], Some("acme")));

    let listing = gateway.list(&agent).await;
    let listed = listing.ok()["operations"].as_array().unwrap();
    assert_eq!(listed.iter().map(|it| it["read_only"] == true).collect::<Vec<_>>(), [false, true, true, false]);
    assert_eq!(listed[0]["title"], "Add a pet");
    assert!(jsonschema::is_valid(&listed[0]["schema"], &pet), "a listed schema stands alone");
}

#[tokio::test]
async fn a_thousand_operations_may_each_reach_every_schema() {
    let (mut paths, mut schemas) = (Map::new(), Map::new());
    let reference = |n: usize| json!({"$ref": format!("#/components/schemas/S{}", n % 1000)});
    for n in 0..1000 {
        let properties =
            json!({"n": {"const": n}, "next": reference(n + 1), "far": reference(n * 7), "own": reference(n)});
        schemas.insert(format!("S{n}"), json!({"type": "object", "properties": properties}));
        let body = json!({"content": {"application/json": {"schema": reference(n)}}});
        paths.insert(format!("/things/{n}"), json!({"post": {"operationId": format!("op{n}"), "requestBody": body}}));
    }
    let rig = Rig::sqlite().await;
    rig.write(
        "large.json",
        &json!({"openapi": "3.1.0", "paths": paths, "components": {"schemas": schemas}}).to_string(),
    );
    let gateway = rig.gateway(&connector("large.json", "allow = ['*']")).await;
    let agent = rig.session(anything(&[("op999", &["next"])])).await;

    gateway.call(&agent, "op999", json!({"next": {"n": 0, "next": {"n": 1}}})).await.result();
    gateway.call(&agent, "op999", json!({"next": {"n": 0, "next": {"n": 2}}})).await.refused(400, "invalid_request");
    assert_eq!(rig.service.lines(), ["POST /v2/things/999"]);
}

#[tokio::test]
async fn deep_arguments_against_recursive_alternatives_get_an_answer() {
    let tree = json!({"$ref": "#/components/schemas/Tree"});
    let kinds = [0, 1, 2].map(|kind| json!({"properties": {"child": tree, "kind": {"const": kind}}}));
    let body = json!({"content": {"application/json": {"schema": tree}}});
    let document = json!({
        "openapi": "3.1.0",
        "paths": {"/trees": {"post": {"operationId": "plant", "requestBody": body}}},
        "components": {"schemas": {"Tree": {"oneOf": kinds}}},
    });
    let rig = Rig::sqlite().await;
    rig.write("trees.json", &document.to_string());
    let gateway = rig.gateway(&connector("trees.json", "allow = ['plant']")).await;
    let agent = rig.session(anything(&[("plant", &["body"])])).await;
    let ending_in =
        |kind| json!({"body": (0..50).fold(json!({"kind": kind}), |child, _| json!({"child": child, "kind": 2}))});

    gateway.call(&agent, "plant", ending_in(9)).await.refused(400, "invalid_request");
    gateway.call(&agent, "plant", ending_in(1)).await.result();
    assert_eq!(rig.service.count(), 1);
}
