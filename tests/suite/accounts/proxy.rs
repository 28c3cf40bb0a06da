//! Which of the server's calls go through the proxy that its environment names.

use std::process::Stdio;

use base64::prelude::*;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::process::Child;

use super::{parties, post, waiting_request};
use crate::gateway::rig::agnap;
use crate::support::{Database, FormBrowser, World};

const TLS_HANDSHAKE: u8 = 0x16;
/// It leads to this machine's listeners, and is not a loopback address.
const ELSEWHERE: &str = "0.0.0.0";

/// A proxy, and a service that the server may call through it or directly.
struct Network {
    proxy: TcpListener,
    service: TcpListener,
    /// The service's host and port.
    authority: String,
}

#[derive(Debug, PartialEq)]
enum Way {
    Proxy,
    Direct,
}

impl Network {
    async fn new(host: &str) -> Self {
        let listen = async || TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (proxy, service) = (listen().await, listen().await);
        Self { authority: format!("{host}:{}", service.local_addr().unwrap().port()), proxy, service }
    }

    /// A server process with `variable` set to the proxy. The world's requests go to it.
    async fn server(&self, config: &str, variable: &str, no_proxy: &str) -> (World, Child) {
        let mut world = World::stopped(Database::Sqlite).await;
        world.write("secret", &format!("whsec_{}", BASE64_STANDARD.encode([7; 32])));
        world.write_config(&config.replace("{service}", &self.authority));
        let mut command = agnap(world.folder(), &["serve", "--config", "agnap.toml"]);
        command.env("AGNAP_LISTEN", "127.0.0.1:0").env("NO_PROXY", no_proxy).stderr(Stdio::inherit());
        command.env(variable, format!("http://me:word@{}", self.proxy.local_addr().unwrap()));
        let mut server = command.spawn().unwrap();
        let first = BufReader::new(server.stdout.as_mut().unwrap()).lines().next_line().await.unwrap().unwrap();
        world.address = first.rsplit(' ').next().unwrap().parse().unwrap();
        (world, server)
    }

    /// How the server's next call comes. Either way it must speak TLS to the service.
    async fn next_call(&self) -> Way {
        let (mut stream, way) = tokio::select! {
            accepted = self.proxy.accept() => (self.tunnel(accepted.unwrap().0).await, Way::Proxy),
            accepted = self.service.accept() => (accepted.unwrap().0, Way::Direct),
            () = tokio::time::sleep(std::time::Duration::from_secs(90)) => panic!("no call came"),
        };
        assert_eq!(stream.read_u8().await.unwrap(), TLS_HANDSHAKE);
        way
    }

    async fn tunnel(&self, mut stream: TcpStream) -> TcpStream {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            head.push(stream.read_u8().await.unwrap().into());
        }
        assert!(head.starts_with(&format!("CONNECT {} ", self.authority)), "{head}");
        assert!(head.contains(&BASE64_STANDARD.encode("me:word")), "{head}");
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
        stream
    }
}

#[tokio::test]
async fn a_webhook_goes_as_the_variables_say() {
    let config = [&parties(), "\n[[webhook]]\nurl = 'https://{service}/hook'\nsecret_file = 'secret'"].concat();
    for (host, variable, no_proxy, way) in [
        (ELSEWHERE, "HTTPS_PROXY", "", Way::Proxy),
        (ELSEWHERE, "https_proxy", "other.example", Way::Proxy),
        (ELSEWHERE, "ALL_PROXY", "", Way::Proxy),
        (ELSEWHERE, "HTTP_PROXY", "", Way::Direct),
        (ELSEWHERE, "HTTPS_PROXY", ELSEWHERE, Way::Direct),
        ("127.0.0.1", "HTTPS_PROXY", "", Way::Direct),
    ] {
        let network = Network::new(host).await;
        let (world, _server) = network.server(&config, variable, no_proxy).await;
        waiting_request(&world).await;
        assert_eq!(network.next_call().await, way, "{host} {variable} {no_proxy}");
    }
}

#[tokio::test]
async fn single_sign_on_goes_through_the_proxy() {
    let network = Network::new(ELSEWHERE).await;
    let config = [&parties(), "\n[oidc]\nissuer = 'https://{service}'\nclient_id = 'agnap'"].concat();
    let (world, _server) = network.server(&config, "HTTPS_PROXY", "").await;
    let mut browser = FormBrowser::new(&world);
    let (_, way) = tokio::join!(post(&mut browser, "/sign-in/oidc", &[]), network.next_call());
    assert_eq!(way, Way::Proxy);
}

#[tokio::test]
async fn what_a_client_chose_stays_guarded_and_takes_no_proxy() {
    let network = Network::new("127.0.0.1").await;
    let listed = network.authority.replace("127.0.0.1", ELSEWHERE);
    let config = format!("outbound_allow = ['{listed}']\n{}", parties());
    let (world, _server) = network.server(&config, "HTTPS_PROXY", "").await;
    let pushing = |authority: &str| {
        let finish = json!({"method": "push", "uri": format!("https://{authority}/"), "nonce": "VJLO6A4CATR0KRO"});
        json!({"interact": {"start": [], "finish": finish}})
    };
    let (key, access) = (world.key("bot"), json!(["write"]));
    let refused = world.grant_request(&key, &access, pushing(&network.authority)).send().await;
    assert!(refused.refused("invalid_request").contains("outbound_allow"));
    world.approve(world.request(&key, &access, pushing(&listed)).await.id()).await;
    assert_eq!(network.next_call().await, Way::Direct);
}
