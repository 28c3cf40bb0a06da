//! A real browser: headless Chromium, driven through the `chromedriver` on the `PATH`.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use base64::prelude::*;
use serde_json::{Value, json};
use tempfile::TempDir;
use thirtyfour::common::command::FormatRequestData;
use thirtyfour::prelude::*;
use thirtyfour::{RequestData, SessionId};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::world::{PASSWORD, World};

const DESKTOP_WIDTH: u32 = 1100;
const PHONE_WIDTH: u32 = 375;
/// Only ends a test that would otherwise hang.
const PATIENCE: Duration = Duration::from_secs(90);

/// A browser takes more memory than the rest of a test.
static BROWSERS: Semaphore = Semaphore::const_new(2);

/// The fields are dropped in this order, which closes the browser before its driver ends.
pub struct Chromium {
    pub driver: WebDriver,
    _chromedriver: Child,
    _profile: TempDir,
    _turn: SemaphorePermit<'static>,
}

#[derive(Debug)]
struct DevTools(Value);

impl FormatRequestData for DevTools {
    fn format_request(&self, session: &SessionId) -> RequestData {
        RequestData::new(http::Method::POST, format!("/session/{session}/goog/cdp/execute")).add_body(self.0.clone())
    }
}

async fn start_chromedriver() -> (Child, String) {
    let mut command = Command::new("chromedriver");
    command.arg("--port=0").stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true);
    let mut child = command.spawn().expect("chromedriver is on the PATH; tests/run installs it");
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    loop {
        let line = lines.next_line().await.unwrap().expect("chromedriver says where it listens");
        if let Some((_, port)) = line.split_once("started successfully on port ") {
            let url = format!("http://127.0.0.1:{}", port.trim_end_matches('.'));
            tokio::spawn(async move { while let Ok(Some(_)) = lines.next_line().await {} });
            return (child, url);
        }
    }
}

impl Chromium {
    pub async fn start() -> Self {
        let turn = BROWSERS.acquire().await.unwrap();
        let (chromedriver, url) = start_chromedriver().await;
        let profile = TempDir::new().unwrap();
        let mut capabilities = DesiredCapabilities::chrome();
        let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --disable-dev-shm-usage --hide-scrollbars";
        for flag in flags.split_whitespace() {
            capabilities.add_arg(flag).unwrap();
        }
        capabilities.add_arg(&format!("--user-data-dir={}", profile.path().display())).unwrap();
        // Chromium's sandbox does not start as root.
        if profile.path().metadata().unwrap().uid() == 0 {
            capabilities.add_arg("--no-sandbox").unwrap();
        }
        let driver = WebDriver::new(url, capabilities).await.unwrap();
        driver.set_script_timeout(PATIENCE).await.unwrap();
        let browser = Self { driver, _chromedriver: chromedriver, _profile: profile, _turn: turn };
        browser.set_width(DESKTOP_WIDTH).await;
        browser
    }

    pub async fn signed_in(world: &World, name: &str) -> Self {
        let browser = Self::start().await;
        browser.open(&format!("{}/sign-in", world.url)).await;
        browser.sign_in(name).await;
        browser
    }

    /// Fills in and sends the sign-in form that is showing.
    pub async fn sign_in(&self, name: &str) {
        self.fill("[name=username]", name).await;
        self.fill("[name=password]", PASSWORD).await;
        self.submit("form:has([name=password]) button[type=submit]").await;
    }

    pub async fn open(&self, url: &str) {
        self.driver.goto(url).await.unwrap();
    }

    pub async fn url(&self) -> String {
        self.driver.current_url().await.unwrap().into()
    }

    /// A command of the Chrome DevTools Protocol.
    pub async fn devtools(&self, command: &str, parameters: Value) -> Value {
        let reply = self.driver.cmd(DevTools(json!({"cmd": command, "params": parameters}))).await;
        reply.unwrap().value_json().unwrap()
    }

    /// Runs a function body in the page, and gives what it returns, awaited.
    pub async fn run(&self, script: &str) -> Value {
        self.driver.execute(script, []).await.unwrap().json().clone()
    }

    /// Waits until a JavaScript expression is true, across page loads too.
    pub async fn wait_until(&self, expression: &str) {
        let script = format!("return Boolean({expression})");
        let wait = async {
            while !self.driver.execute(&script, []).await.is_ok_and(|result| result.json() == true) {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        if tokio::time::timeout(PATIENCE, wait).await.is_err() {
            panic!("never true: {expression}\n{}", self.text().await);
        }
    }

    pub async fn wait_for_text(&self, text: &str) {
        self.wait_until(&format!("document.body.innerText.includes({})", json!(text))).await;
    }

    /// What a person can read on the page.
    pub async fn text(&self) -> String {
        self.run("return document.body.innerText").await.as_str().unwrap().to_owned()
    }

    pub async fn find(&self, selector: &str) -> WebElement {
        match self.driver.find(By::Css(selector)).await {
            Ok(element) => element,
            Err(_) => panic!("no {selector} on {}:\n{}", self.url().await, self.text().await),
        }
    }

    pub async fn fill(&self, selector: &str, text: &str) {
        let field = self.find(selector).await;
        field.clear().await.unwrap();
        field.send_keys(text).await.unwrap();
    }

    /// Clicks something that stays on the page.
    pub async fn click(&self, selector: &str) {
        let element = self.find(selector).await;
        element.scroll_into_view().await.unwrap();
        element.click().await.unwrap();
    }

    /// Clicks a button or a link, and waits for the next page.
    pub async fn submit(&self, selector: &str) {
        self.run("window.isOldPage = true").await;
        self.click(selector).await;
        self.wait_until("!window.isOldPage && document.readyState === 'complete'").await;
    }

    async fn set_width(&self, width: u32) {
        let metrics = json!({"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", metrics).await;
    }

    async fn set_scheme(&self, scheme: &str) {
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        self.devtools("Emulation.setEmulatedMedia", features).await;
    }

    async fn screenshot(&self, name: &str, width: u32) {
        let height = self.run("return Math.min(document.documentElement.scrollHeight, 4000)").await;
        let tall = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", tall).await;
        let png = BASE64_STANDARD.decode(self.driver.screenshot_as_png_base64().await.unwrap()).unwrap();
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/screenshots");
        std::fs::create_dir_all(&folder).unwrap();
        std::fs::write(folder.join(format!("{name}.png")), png).unwrap();
    }

    /// Asserts that axe-core finds nothing and that nothing sticks out sideways, in light at a desktop's width and in
    /// dark at a phone's. Saves both views as `target/screenshots/NAME-desktop.png` and `NAME-phone.png`.
    pub async fn inspect(&self, name: &str) {
        let peers = PathBuf::from(std::env::var_os("AGNAP_TEST_PEERS").expect("tests/run sets AGNAP_TEST_PEERS"));
        let axe = std::fs::read_to_string(peers.join("node_modules/axe-core/axe.min.js")).unwrap();
        self.devtools("Runtime.evaluate", json!({"expression": axe})).await;
        let find_violations = "return axe.run({resultTypes: ['violations']}).then(({violations}) => \
             violations.flatMap(({id, nodes}) => nodes.map(node => `${id}: ${node.html} ${node.failureSummary}`)))";
        for (device, width, scheme) in [("phone", PHONE_WIDTH, "dark"), ("desktop", DESKTOP_WIDTH, "light")] {
            self.set_width(width).await;
            self.set_scheme(scheme).await;
            self.screenshot(&format!("{name}-{device}"), width).await;
            assert_eq!(self.run(find_violations).await, json!([]), "{name} on a {device}");
            assert_eq!(self.run("return document.documentElement.scrollWidth").await, width, "{name} on a {device}");
        }
        self.set_width(DESKTOP_WIDTH).await;
    }
}
