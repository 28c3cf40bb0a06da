//! A fault in `gateway.toml` stops the gateway, with words that say where it is.

use agnap::gateway::Gateway;

use super::rig::new_key;

const HEAD: &str = "public_url = 'http://localhost:4401'
authorization_server = { grant_endpoint = 'http://localhost:4400/gnap', id = 'tools', key = 'tools.jwk' }
";
const SERVICE: &str = "[[http]]\nbase_url = 'https://service.invalid'\n";
const GET: &str = "operations.get = { method = 'GET', path = '/{id}' }\n";

/// Loading opens no connection.
fn load(text: &str) -> Result<Gateway, String> {
    let folder = tempfile::tempdir().unwrap();
    let pets = include_str!("pets.yaml");
    for (name, contents) in [
        ("gateway.toml", text),
        ("tools.jwk", &new_key().to_jwk().to_string()),
        ("two-lines", "very\nsecret"),
        ("token", "opensesame"),
        ("pets.yaml", pets),
        ("dangling.yaml", &pets.replace("    Pet:", "    Dog:")),
        ("remote.yaml", &pets.replace("parent: { $ref: \"#", "parent: { $ref: \"other.yaml#")),
        ("bad-type.yaml", &pets.replace("name: { type: string }", "name: { type: text }")),
        ("swagger.json", r#"{"swagger": "2.0"}"#),
    ] {
        std::fs::write(folder.path().join(name), contents).unwrap();
    }
    Gateway::load(&folder.path().join("gateway.toml")).map_err(|error| error.to_string())
}

#[test]
fn each_fault_is_named() {
    let operation = |settings: &str| format!("operations.get = {{ method = 'GET', {settings} }}");
    let openapi =
        |file: &str, id: &str| format!("headers.X-Tenant = 'a'\nopenapi = {{ file = '{file}', allow = ['{id}'] }}");
    for (connector, words) in [
        (format!("{GET}timeout = 5"), "line 6"),
        (format!("{GET}timeout_seconds = 0"), "timeout_seconds"),
        (format!("{GET}credential.env = 'AGNAP_TEST_NEVER_SET'"), "AGNAP_TEST_NEVER_SET is not set"),
        (format!("{GET}credential.file = 'missing'"), "missing"),
        (format!("{GET}credential.file = 'two-lines'"), "one line"),
        (format!("{GET}credential = {{ env = 'A', file = 'b' }}"), "one of"),
        (format!("{GET}credential.oauth = {{ token_url = 'http://id.invalid', client_id = 'a' }}"), "https://"),
        (format!("{GET}headers.Authorization = 'Bearer a'"), "put it in `credential`"),
        (format!("{GET}{SERVICE}{GET}"), "two operations are named"),
        (format!("{GET}[policy.got]\nenabled = false"), "no such operation"),
        (format!("{GET}[policy.get.arguments]\nidd = {{ exact = 1 }}"), "no argument `idd`"),
        (format!("{GET}[policy.get.arguments]\nid = {{ exactly = 1 }}"), "exactly"),
        (String::new(), "no `operations`"),
        (operation("path = 'a'"), "start with a slash"),
        (operation("path = '/a?b={b}'"), "may not hold '?'"),
        (operation("path = '/a/../{b}'"), "`..`"),
        (operation("path = '/{a'"), "no `}`"),
        (operation("path = '/', schema.required = ['a']"), "`a` is in none of"),
        (operation("path = '/{a}', schema.properties.a.type = 'text'"), "/properties/a/type"),
        (operation("path = '/{a}', schema.properties.a.'$ref' = 'other.json'"), "other.json"),
        (openapi("pets.yaml", "pets/lst"), "no operation with the id"),
        (openapi("pets.yaml", "pets/upload"), "neither application/json"),
        (openapi("pets.yaml", "pets/list").replace("X-Tenant", "X-Other"), "needs the header X-Tenant"),
        (openapi("dangling.yaml", "pets/create"), "points at nothing"),
        (openapi("remote.yaml", "pets/create"), "leaves the document"),
        (openapi("bad-type.yaml", "pets/create"), "#/components/schemas/Pet"),
        (openapi("swagger.json", "*"), "not an OpenAPI 3 document"),
    ] {
        let error = load(&format!("{HEAD}{SERVICE}{connector}")).err().expect(&connector);
        assert!(error.contains("gateway.toml") && error.contains(words) && !error.contains("very"), "{error}");
    }
}

#[test]
fn a_file_saved_on_windows_loads() {
    let gateway = load(&format!("\u{feff}{HEAD}{SERVICE}{GET}").replace('\n', "\r\n")).unwrap();
    assert_eq!(gateway.operations().collect::<Vec<_>>(), ["get"]);
}

#[test]
fn a_credential_goes_over_plain_http_only_if_the_operator_allows_it() {
    let http = format!("[[http]]\nbase_url = 'http://service.invalid'\n{GET}");
    let mcp = "[[mcp]]\nname = 'a'\nurl = 'http://service.invalid/mcp'\n";
    for connector in [
        format!("{http}credential.file = 'token'"),
        format!("{http}credentials.alice.file = 'token'"),
        format!("{http}headers.X-Api-Key = 'opensesame'"),
        format!("{mcp}credential.file = 'token'"),
        format!("{mcp}headers.X-Tenant.file = 'token'"),
        format!("{mcp}headers.X-Api-Key = 'opensesame'"),
        mcp.replace("/mcp", "/mcp?api_key=opensesame"),
        mcp.replace("//", "//me:opensesame@"),
    ] {
        let error = load(&format!("{HEAD}{connector}")).err().expect(&connector);
        assert!(error.contains("allow_plain_http") && !error.contains("opensesame"), "{error}");
        load(&format!("{HEAD}{connector}\nallow_plain_http = true")).unwrap();
        load(&format!("{HEAD}{}", connector.replace("service.invalid", "localhost"))).unwrap();
    }
    load(&format!("{HEAD}{http}{mcp}")).unwrap();
}
