//! Promise 9: what is left of a secret that a service echoes, in many forms and for generated secrets.

use axum::Json;
use axum::response::IntoResponse;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::rig::*;

const REDACTED: &str = "[redacted]";

/// A gateway before a service that answers as it is told.
struct Echo {
    rig: Rig,
    gateway: TestGateway,
    agent: Held,
}

impl Echo {
    async fn start(prefix: &str) -> Self {
        let rig = Rig::sqlite().await;
        let gateway = rig.gateway(&ISSUES.replace("{ file =", &format!("{{ prefix = '{prefix}', file ="))).await;
        Self { agent: rig.session(docs_access()).await, rig, gateway }
    }

    /// The result of a call that is made with `secret` and answered with `answer`.
    async fn result(&self, secret: &str, answer: impl IntoResponse + Clone + Send + Sync + 'static) -> Value {
        self.rig.write("credential", secret);
        self.rig.service.reply(move |_| answer.clone());
        self.gateway.call(&self.agent, "issues.list", json!({"repository": "acme/docs"})).await.result().clone()
    }

    async fn text(&self, secret: &str, answer: &str) -> String {
        self.result(secret, answer.to_owned()).await.as_str().unwrap().to_owned()
    }
}

fn each_byte(text: &str, spell: impl Fn(u8) -> String) -> String {
    text.bytes().map(spell).collect()
}

#[tokio::test]
async fn no_form_of_a_secret_survives() {
    let echo = Echo::start("").await;
    let in_json = |text: &str| json!(text).to_string().strip_circumfix('"', '"').unwrap().to_owned();
    let wide = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    for [secret, before, after] in samples(48, ["[!-~][ -~]{10,40}[!-~]", "[a-z]{0,5}", "[a-z]{0,5}"]) {
        for form in [
            secret.clone(),
            in_json(&secret),
            in_json(&secret).replace('/', "\\/"),
            in_json(&in_json(&secret)),
            each_byte(&secret, |byte| format!("\\u{byte:04X}")),
            utf8_percent_encode(&secret, NON_ALPHANUMERIC).to_string(),
            url::form_urlencoded::byte_serialize(secret.as_bytes()).collect(),
        ] {
            assert_eq!(echo.text(&secret, &format!("é{form}é")).await, "é[redacted]é", "{form}");
            let twice = echo.result(&secret, wide(&format!("é{form}é{form}é"))).await;
            assert_eq!(twice["base64"], STANDARD.encode(wide("é[redacted]é[redacted]é")), "{form}");
        }
        let embedded = format!("{before}{secret}{after}");
        let wrapped = STANDARD.encode(&embedded).as_bytes().chunks(7).collect::<Vec<_>>().join(&b"\r\n"[..]);
        for form in [STANDARD.encode(&embedded), URL_SAFE_NO_PAD.encode(&embedded), wrapped.try_into().unwrap()] {
            let left = echo.text(&secret, &form).await.replace("\r\n", "").len() - REDACTED.len();
            assert!(left <= (before.len() + after.len()) * 4 / 3 + 6, "{form}");
        }
    }
}

#[tokio::test]
async fn no_form_of_a_long_part_survives() {
    let echo = Echo::start("").await;
    let keys = "[A-Za-z0-9]{40,60}|[0-9a-f]{40,64}|[A-Za-z0-9]{16,20}[-_+/][A-Za-z0-9]{24,30}";
    for (prefix, key, start, length) in samples(48, ("(ghp_|sk-ant-api03-|)", keys, 0..16usize, 24..64usize)) {
        let (secret, part) = (format!("{prefix}{key}"), &key[start..key.len().min(start + length)]);
        for form in [
            part.to_owned(),
            part.to_uppercase(),
            each_byte(part, |byte| format!("{byte:02x}")),
            each_byte(part, |byte| format!("{byte:02X}")),
            each_byte(part, |byte| format!("%{byte:02X}")),
            each_byte(part, |byte| format!("\\u{byte:04x}")),
            STANDARD.encode(part).replace('=', ""),
            URL_SAFE_NO_PAD.encode(format!("a{part}")),
        ] {
            let left = echo.text(&secret, &form).await.replace(REDACTED, "");
            assert!(left.len() <= 6, "{left} is left of {form}");
        }
        // These have separators, at which the widening ends.
        for form in [each_byte(part, |byte| format!("{byte:02x} ")), each_byte(part, |byte| format!("&#{byte};"))] {
            assert!(echo.text(&secret, &form).await.contains(REDACTED), "{form}");
        }
    }
}

#[tokio::test]
async fn another_key_of_the_same_kind_stays() {
    let (echo, key) = (Echo::start("").await, "[A-Za-z0-9]{16,60}");
    let prefixes = "(ghp_|github_pat_|sk-ant-api03-|acme-production-service-key-)";
    for [prefix, ours, theirs] in samples(48, [prefixes, key, key]) {
        let text = format!("{prefix}{theirs}, {prefix}{}…, {prefix}…{}", &ours[..4], &ours[ours.len() - 4..]);
        assert_eq!(echo.text(&format!("{prefix}{ours}"), &text).await, text);
    }
}

#[tokio::test]
async fn a_password_is_found_in_upper_case_in_hex_and_cut_short() {
    let echo = Echo::start("").await;
    for secret in ["correct horse battery staple", "hunter2hunter2", "x7;K=p2@q!Zr4#mW9", "the-main-one-2024"] {
        let hex = each_byte(secret, |byte| format!("{byte:02x}"));
        for form in [&secret.to_uppercase(), &hex, &secret[..secret.len() - 2], &secret[2..]] {
            assert!(echo.text(secret, form).await.replace(REDACTED, "").len() <= 3, "{form}");
        }
    }
}

#[tokio::test]
async fn what_is_public_in_a_credential_stays() {
    let echo = Echo::start("").await;
    let (key, claims) = ("q8Zr4mW9x7Kp2LbT5vNc3HdY", "eyJhbGciOiJIUzI1NiIsInR5cCI6IkpXVCJ9.eyJzdWIiOiJyb2JvdCJ9");
    let (host, mail) = ("db.c9akciq32xyz7w.eu-west-1.example.com", "r2d2c3po4711x@example.com");
    for (secret, public) in [
        (format!("postgres://u7f3k2m9q1x5:{key}@{host}/orders"), format!("postgres://u7f3k2m9q1x5@{host}/orders")),
        (format!("https://{host}/services/hooks/{key}"), format!("https://{host}/services/hooks/")),
        (format!("deploy-robot-production:{key}"), "deploy-robot-production".to_owned()),
        (format!("Basic {}", STANDARD.encode(format!("{mail}:{key}"))), format!("{mail} {}", STANDARD.encode(mail))),
        (format!("{claims}.{key}"), format!("{claims}.anotherSignature")),
    ] {
        assert_eq!(echo.text(&secret, &format!("{public} or {}", &key[..22])).await, format!("{public} or [redacted]"));
    }
}

/// An agent that knows one stretch must not be able to try out the next character.
#[tokio::test]
async fn what_is_redacted_does_not_confirm_a_guess() {
    let (echo, secret) = (Echo::start("").await, "T3BlbkFJa1b2q8Zr4mW9x7Kp2LbT5vNc3HdY6gJs");
    for known in 10..19 {
        let guess =
            async |next: &str| echo.text(secret, &format!("{}{next}{}", &secret[..known], "0".repeat(30))).await;
        assert_eq!(guess(&secret[known..=known]).await, guess("0").await, "{known}");
    }
}

#[tokio::test]
async fn names_and_numbers_are_redacted_and_the_rest_stays() {
    let answer = Json(json!({"12345678": [12345678, "a 12345678 b", 7], "other": "1234567"}));
    let result = Echo::start("").await.result("12345678", answer).await;
    assert_eq!(result, json!({"[redacted]": ["[redacted]", "a [redacted] b", 7], "other": "1234567"}));
}

#[tokio::test]
async fn a_basic_password_is_redacted_decoded() {
    let (echo, secret) = (Echo::start("Basic ").await, STANDARD.encode("bot:hunter2hunter2"));
    assert_eq!(echo.text(&secret, "bot sent hunter2hunter2").await, "bot sent [redacted]");
}

#[tokio::test]
async fn the_longest_secret_is_redacted() {
    let secret = "abc/+def".repeat(16 * 1024 / 8);
    assert_eq!(Echo::start("").await.text(&secret, &secret).await, REDACTED);
}
