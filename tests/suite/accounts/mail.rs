//! Notifications by e-mail, to an SMTP server on loopback.

use std::sync::Arc;

use base64::prelude::*;
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio_rustls::TlsAcceptor;

use super::{keep_house_until, parties, start_error, waiting_request};
use crate::support::{Database, PASSWORD, World};

/// The lines that one connection brought, each with whether TLS protected it.
type Transcript = Vec<(bool, String)>;

/// Says whether the client asked for TLS.
async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    secure: bool,
    offers_tls: bool,
    heard: &mut Transcript,
) -> bool {
    let (mut lines, mut in_data) = (BufReader::new(stream).lines(), false);
    while let Ok(Some(line)) = lines.next_line().await {
        heard.push((secure, line.clone()));
        let reply = match line.split(' ').next().unwrap() {
            _ if in_data && line != "." => continue,
            "EHLO" if offers_tls => "250-mock\r\n250 STARTTLS",
            "EHLO" => "250-mock\r\n250 AUTH PLAIN",
            "STARTTLS" => "220 go on",
            "AUTH" => "235 known",
            "DATA" => "354 go on",
            "QUIT" => "221 bye",
            _ => "250 ok",
        };
        in_data = line == "DATA";
        if lines.get_mut().write_all(format!("{reply}\r\n").as_bytes()).await.is_err() || line == "STARTTLS" {
            return line == "STARTTLS";
        }
    }
    false
}

/// Has `alice` told of a request through a server that speaks `spoken`, and gives the first connection's lines.
async fn deliver(spoken: &'static str, configured: &str, is_trusted: bool) -> (Transcript, String) {
    let certify = || rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let own = certify();
    let config = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let key = own.signing_key.serialize_der().try_into().unwrap();
    let tls = TlsAcceptor::from(Arc::new(config.with_single_cert(vec![own.cert.der().clone()], key).unwrap()));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (port, transcript) = (listener.local_addr().unwrap().port(), Arc::new(Mutex::new(None)));
    let finished = transcript.clone();
    tokio::spawn(async move {
        let (mut stream, mut heard) = (listener.accept().await.unwrap().0, Vec::new());
        if spoken != "implicit" {
            stream.write_all(b"220 mock\r\n").await.unwrap();
        }
        if (spoken == "implicit" || converse(&mut stream, false, spoken == "starttls", &mut heard).await)
            && let Ok(mut stream) = tls.accept(stream).await
        {
            if spoken == "implicit" {
                stream.write_all(b"220 mock\r\n").await.unwrap();
            }
            converse(stream, true, false, &mut heard).await;
        }
        *finished.lock() = Some(heard);
    });

    let mut world = World::stopped(Database::Sqlite).await;
    world.write("ca.pem", &if is_trusted { own.cert.pem() } else { certify().cert.pem() });
    let parties = parties().replacen("name = \"alice\"", "name = \"alice\"\nemail = \"alice@example.com\"", 1);
    world.write_config(&format!(
        "{parties}\n[email]\nfrom = \"agnap <agnap@example.com>\"\nhost = \"127.0.0.1\"\nport = {port}\n{configured}\n\
         ca_file = \"ca.pem\"\nusername = \"sender\"\npassword_file = \"password\""
    ));
    world.start().await.unwrap();
    let request = waiting_request(&world).await;
    keep_house_until(&world, || transcript.lock().is_some()).await;
    (transcript.lock().take().unwrap(), request.response["approval_uri"].as_str().unwrap().to_owned())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_mail_carries_a_link_and_none_of_the_clients_headers() {
    for (mode, setting) in [("starttls", ""), ("implicit", "tls = \"implicit\""), ("none", "tls = \"none\"")] {
        let (heard, link) = deliver(mode, setting, true).await;
        let lines: Vec<_> =
            heard.iter().filter(|(secure, _)| *secure || mode == "none").map(|(_, line)| line.as_str()).collect();
        let login = format!("AUTH PLAIN {}", BASE64_STANDARD.encode(format!("\0sender\0{PASSWORD}")));
        for line in [login.as_str(), "To: alice@example.com", "Subject: A new request waits for alice"] {
            assert!(lines.contains(&line), "{mode}: {heard:?}");
        }
        let recipients: Vec<_> =
            lines.iter().filter(|line| line.starts_with("RCPT") || line.starts_with("Bcc")).collect();
        assert_eq!(recipients, [&"RCPT TO:<alice@example.com>"]);
        let text = lines.join("\n").replace("=\n", "");
        assert!(text.contains(&link) && text.contains("channel here") && !text.contains("evil.example"), "{text}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn nothing_is_sent_without_trusted_tls() {
    for (spoken, setting, is_trusted) in
        [("none", "", true), ("starttls", "", false), ("implicit", "tls = \"implicit\"", false)]
    {
        let (heard, _) = deliver(spoken, setting, is_trusted).await;
        assert!(!heard.iter().any(|(_, line)| line.starts_with("AUTH") || line.starts_with("MAIL")), "{heard:?}");
    }
    let remote = "[email]\nfrom = \"agnap@example.com\"\nhost = \"smtp.example\"\ntls = \"none\"";
    assert!(start_error(&mut World::stopped(Database::Sqlite).await, remote).await.contains("localhost"));
}
