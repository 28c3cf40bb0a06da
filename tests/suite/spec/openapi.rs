//! Makes spec/openapi.json from the wire types.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use agnap::protocol::*;
use http::Method;
use regex::Regex;
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Value, json};

use crate::support::{Database, World};

const REGENERATE: &str = "AGNAP_WRITE_OPENAPI=1 cargo test --test suite spec::openapi";
const DESCRIPTION: &str = "The JSON APIs of the authorization server, for clients (RFC 9635), resource servers (RFC 9767, with \
    reserve and settle) and owners. Paths are below `public_url`, except `/.well-known/gnap-as-rs`, which is at its origin. With the \
    proof `jws`, the content is the payload of a JWS, sent as `application/jose`.";

struct Api {
    schemas: SchemaGenerator,
    paths: Value,
    tag: &'static str,
}

struct Operation<'a> {
    schemas: &'a mut SchemaGenerator,
    value: &'a mut Value,
}

fn content(schema: impl Into<Value>) -> Value {
    json!({"application/json": {"schema": schema.into()}})
}

impl Api {
    /// A signed call that answers 204, until more is said of it.
    fn on(&mut self, route: &str, id: &str, summary: &str) -> Operation<'_> {
        let (method, path) = route.split_once(' ').unwrap();
        let path = if matches!(self.tag, "owner" | "admin") { format!("/owner/api{path}") } else { path.to_owned() };
        let variables = path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
        let parameters: Vec<_> = variables
            .map(|name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}}))
            .collect();
        let refusal = json!({"$ref": "#/components/responses/Refusal"});
        let value = &mut self.paths[&path][method.to_lowercase()];
        *value = json!({
            "operationId": id, "summary": summary, "tags": [self.tag], "parameters": parameters, "security": [{"proof": []}],
            "responses": {"204": {"description": "Done."}, "4XX": refusal, "503": refusal},
        });
        Operation { schemas: &mut self.schemas, value }
    }
}

impl Operation<'_> {
    fn open(self) -> Self {
        self.value["security"] = json!([]);
        self
    }

    fn with_token(self) -> Self {
        self.value["security"][0]["token"] = json!([]);
        self
    }

    fn query<T: JsonSchema>(self) -> Self {
        let schema = T::json_schema(self.schemas).to_value();
        let members: BTreeMap<_, _> = schema["properties"].as_object().unwrap().iter().collect();
        let parameters = members.iter().map(|(name, schema)| json!({"name": name, "in": "query", "schema": schema}));
        self.value["parameters"].as_array_mut().unwrap().extend(parameters);
        self
    }

    fn takes<T: JsonSchema>(self) -> Self {
        self.value["requestBody"] = json!({"required": true, "content": content(self.schemas.subschema_for::<T>())});
        self
    }

    fn may_take<T: JsonSchema>(self) -> Self {
        self.value["requestBody"] = json!({"content": content(self.schemas.subschema_for::<T>())});
        self
    }

    fn gives<T: JsonSchema>(self) {
        let schema = self.schemas.subschema_for::<T>();
        self.gives_content("The answer.", content(schema));
    }

    fn gives_content(self, description: &str, content: Value) {
        let responses = self.value["responses"].as_object_mut().unwrap();
        responses.remove("204");
        responses.insert("200".into(), json!({"description": description, "content": content}));
    }
}

/// RFC 9635 §6.1.1.
#[derive(JsonSchema)]
#[allow(dead_code)]
struct KeyRotation {
    key: Option<RefOr<agnap::proof::StatedKey>>,
}

#[derive(JsonSchema)]
#[allow(dead_code)]
struct Page {
    /// The `next` of the page before.
    after: Option<String>,
}

#[rustfmt::skip]
fn describe_routes(api: &mut Api) {
    api.tag = "client";
    api.on("OPTIONS /gnap", "discover", "Discover the server").open().gives::<Discovery>();
    api.on("GET /gnap/jwks", "getKeys", "Get the server's signing keys").open().gives::<Jwks>();
    api.on("POST /gnap", "requestGrant", "Request a grant").takes::<GrantRequest>().gives::<GrantResponse>();
    api.on("POST /gnap/continue/{grant}", "continueGrant", "Poll, or redeem an `interact_ref`").with_token().may_take::<GrantRequest>().gives::<GrantResponse>();
    api.on("PATCH /gnap/continue/{grant}", "modifyGrant", "Modify a grant").with_token().takes::<GrantRequest>().gives::<GrantResponse>();
    api.on("DELETE /gnap/continue/{grant}", "cancelGrant", "Cancel a grant").with_token();
    api.on("POST /gnap/token/{grant}/{token}", "rotateToken", "Rotate a token, or move it to a new key").with_token().may_take::<KeyRotation>().gives::<GrantResponse>();
    api.on("DELETE /gnap/token/{grant}/{token}", "revokeToken", "Revoke a token").with_token();

    api.tag = "resource server";
    api.on("GET /.well-known/gnap-as-rs", "discoverAsResourceServer", "Discover the server").open().gives::<ResourceDiscovery>();
    let inactive = json!({"const": {"active": false}});
    let answer = content(json!({"oneOf": [api.schemas.subschema_for::<ActiveToken>(), inactive]}));
    api.on("POST /gnap/introspect", "introspect", "Ask about a token").takes::<Introspect>().gives_content("The answer.", answer);
    api.on("POST /gnap/register", "registerSet", "Register a resource set").takes::<RegisterSet>().gives::<RegisteredSet>();
    api.on("POST /gnap/reserve", "reserve", "Check a call, and charge it").takes::<Reserve>().gives::<ReserveDecision>();
    api.on("POST /gnap/reserve-many", "reserveMany", "Check several calls, and charge each").takes::<ReserveMany>().gives::<ReserveResults>();
    api.on("POST /gnap/settle", "settle", "Report how calls came out").takes::<Settle>().gives::<Settled>();
    api.on("POST /gnap/operations", "describeOperations", "Describe operations for owners").takes::<DescribeOperations>();

    api.tag = "owner";
    api.on("GET /grants", "listGrants", "List grants").query::<GrantQuery>().gives::<GrantList>();
    api.on("GET /grants/{id}", "getGrant", "Get a grant").gives::<GrantView>();
    api.on("DELETE /grants/{id}", "revokeGrant", "Revoke a grant and all below it");
    api.on("POST /grants/{id}/decision", "decide", "Approve or deny a request").takes::<Decision>().gives::<GrantView>();
    let line = json!({"oneOf": [api.schemas.subschema_for::<audit::Entry>(), api.schemas.subschema_for::<audit::CheckpointLine>()]});
    let lines = json!({"application/jsonl": {"schema": {"type": "array", "items": line}}});
    api.on("GET /grants/{id}/audit", "exportAudit", "Export a tree's audit log").gives_content("One item on each line. The last is the checkpoint.", lines.clone());
    api.on("GET /grants/{id}/timeline", "getTimeline", "Get a page of a tree's audit log").query::<TimelineQuery>().gives::<Timeline>();
    api.on("POST /stop", "stopEverything", "Revoke every grant, and suspend every rule").gives::<Stopped>();
    api.on("GET /rules", "listRules", "List standing rules").gives::<RuleList>();
    api.on("POST /rules", "createRule", "Create a standing rule").takes::<NewRule>().gives::<RuleView>();
    api.on("GET /rules/{name}", "getRule", "Get a standing rule").gives::<RuleView>();
    api.on("PATCH /rules/{name}", "changeRule", "Change a standing rule").takes::<RuleChange>().gives::<RuleView>();
    api.on("DELETE /rules/{name}", "removeRule", "Remove a standing rule");
    api.on("GET /reservations", "listUnknownOutcomes", "List calls whose outcome is unknown").query::<Page>().gives::<UnknownOutcomes>();
    api.on("POST /reservations/{id}", "reconcile", "Say how such a call came out").takes::<Reconcile>().gives::<SettlementState>();
    api.on("GET /threshold", "getThresholds", "Get what needs a challenge").gives::<Thresholds>();
    api.on("PUT /threshold", "setThreshold", "Set what needs a challenge").takes::<Threshold>().gives::<Thresholds>();
    api.on("GET /front-ends", "listFrontEnds", "List front ends").gives::<FrontEndList>();
    api.on("POST /front-ends", "addFrontEnd", "Issue a token for a front end").takes::<NewFrontEnd>().gives::<IssuedFrontEnd>();
    api.on("DELETE /front-ends/{id}", "revokeFrontEnd", "Revoke a front end's token");

    api.tag = "admin";
    api.on("GET /admin/owners", "listOwners", "List owners").gives::<OwnerList>();
    api.on("POST /admin/owners", "inviteOwner", "Invite an owner").takes::<NewOwner>().gives::<Invitation>();
    api.on("GET /admin/owners/{name}", "getOwner", "Get an owner").gives::<OwnerView>();
    api.on("PATCH /admin/owners/{name}", "changeOwner", "Change an owner").takes::<OwnerChange>().gives::<OwnerView>();
    api.on("DELETE /admin/owners/{name}", "removeOwner", "Remove an owner");
    api.on("POST /admin/owners/{name}/recovery", "recoverOwner", "Make a recovery link").gives::<Invitation>();
    api.on("POST /admin/owners/{name}/stop", "stopOwner", "Revoke an owner's every grant, and suspend their rules").gives::<Stopped>();
    api.on("GET /admin/changes", "exportChanges", "Export the log of changes").gives_content("One item on each line. The last is the checkpoint.", lines);
    api.on("GET /admin/resource-servers", "listResourceServers", "List resource servers").gives::<ResourceServerList>();
    api.on("GET /admin/resource-servers/{id}", "getResourceServer", "Get a resource server").gives::<ResourceServerView>();
    api.on("PUT /admin/resource-servers/{id}", "putResourceServer", "Add or replace a resource server").takes::<ResourceServerSettings>().gives::<ResourceServerView>();
    api.on("DELETE /admin/resource-servers/{id}", "removeResourceServer", "Remove a resource server");
    api.on("PUT /admin/resource-servers/{id}/owners", "setServedOwners", "Set whom a resource server serves").takes::<ServedOwners>().gives::<ResourceServerView>();
}

pub fn document() -> Value {
    let settings =
        SchemaSettings::draft2020_12().with(|settings| settings.definitions_path = "/components/schemas".into());
    let mut api = Api { schemas: settings.into_generator(), paths: json!({}), tag: "" };
    describe_routes(&mut api);
    let refusal = content(api.schemas.subschema_for::<ErrorResponse>());
    let header =
        |name, description| json!({"type": "apiKey", "in": "header", "name": name, "description": description});
    let mut document = json!({
        "openapi": "3.1.0",
        "info": {"title": "agnap", "version": env!("CARGO_PKG_VERSION"), "description": DESCRIPTION, "license": {"name": "Apache-2.0"}},
        "x-generated-by": REGENERATE,
        "paths": api.paths,
        "components": {
            "schemas": api.schemas.take_definitions(true),
            "responses": {"Refusal": {"description": "The `code` says why. After 503 the request may be sent again.", "content": refusal}},
            "securitySchemes": {
                "proof": header("Signature", "A proof of the caller's key (RFC 9635 §7.3): an HTTP message signature or, if the key says so, a JWS or mTLS."),
                "token": header("Authorization", "`GNAP`, a space, and the continuation or management token."),
            },
        },
    });
    document.sort_all_objects();
    document
}

/// Each method and path, with its description.
pub fn operations(document: &Value) -> impl Iterator<Item = (String, &str, &Value)> {
    document["paths"].as_object().unwrap().iter().flat_map(|(path, methods)| {
        methods.as_object().unwrap().iter().map(move |(method, operation)| (method.to_uppercase(), &**path, operation))
    })
}

pub fn in_project(path: &str) -> std::path::PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

#[test]
fn the_file_is_current() {
    let rustdoc_link = Regex::new(r"\[`(?:\w+::)*(\w+)`\]").unwrap();
    let text = rustdoc_link.replace_all(&format!("{:#}\n", document()), "`$1`").into_owned();
    let file = in_project("spec/openapi.json");
    if std::env::var_os("AGNAP_WRITE_OPENAPI").is_some() {
        std::fs::write(&file, &text).unwrap();
    }
    assert!(
        std::fs::read_to_string(file).is_ok_and(|stored| stored == text),
        "spec/openapi.json is stale: run `{REGENERATE}`"
    );
}

/// A router cannot list its paths, so they are read from its source. The methods come from the server's `Allow`.
#[tokio::test]
async fn every_route_is_described() {
    let routers = [
        ("gnap/mod.rs", "", r#"(/gnap[^" ]*)""#),
        ("resource.rs", "", r#"(/gnap[^" ]*)""#),
        ("owner_api/mod.rs", "/owner/api", r#"route\(\s*"([^"]+)""#),
        ("owner_api/admin.rs", "/owner/api", r#"route\(\s*"([^"]+)""#),
    ];
    let mut paths = vec![RESOURCE_DISCOVERY_PATH.to_owned()];
    for (file, base, pattern) in routers {
        let source =
            std::fs::read_to_string(in_project("src/server").join(file)).unwrap().replace("{{", "{").replace("}}", "}");
        paths.extend(Regex::new(pattern).unwrap().captures_iter(&source).map(|found| format!("{base}{}", &found[1])));
    }
    let (world, mut served) = (World::new(Database::Sqlite).await, BTreeSet::new());
    for path in paths {
        let reply = world.draft(Method::TRACE, &path.replace(['{', '}'], "")).send().await;
        let methods = reply.header("allow").unwrap().split(',').filter(|method| *method != "HEAD");
        served.extend(methods.map(|method| format!("{method} {path}")));
    }
    let described = operations(&document()).map(|(method, path, _)| format!("{method} {path}")).collect();
    let differing: Vec<_> = served.symmetric_difference(&described).collect();
    assert!(differing.is_empty(), "`describe_routes` and the server differ in {differing:?}");
}
