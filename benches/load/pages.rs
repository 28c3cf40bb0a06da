//! How long an owner waits for a page, with many grants stored and one large tree among them.

use std::path::Path;

use anyhow::{Context, Result};
use http::header::{COOKIE, SET_COOKIE};
use http::{HeaderMap, Method};

use crate::connection::Connection;
use crate::deployment::{Database, Deployment};
use crate::grants::capped_access;
use crate::measure::Measurement;
use crate::options::Load;
use crate::request::{Endpoint, Expected};

/// The share of the grants that are children of one root. They are the newest, so lists of tasks must pass them by.
const TREE_SHARE: usize = 10;

const OWNER_PASSWORD: &str = "only for this benchmark";

pub async fn start(database: Database) -> Result<Deployment> {
    Deployment::with(database, agnap::proof::ProofMethod::HttpSig, give_password).await
}

/// Gives the line for the owner's table.
pub fn give_password(folder: &Path) -> Result<String> {
    std::fs::write(folder.join("owner.password"), OWNER_PASSWORD)?;
    Ok("password_file = 'owner.password'".to_owned())
}

pub async fn sign_in(deployment: &Deployment) -> Result<HeaderMap> {
    let url = Endpoint::post(deployment.server.address, "/sign-in").url();
    let http = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).build()?;
    let cookie_of = |response: &reqwest::Response| -> Result<HeaderMap> {
        let set = response.headers().get(SET_COOKIE).context("no cookie was set")?.to_str()?;
        Ok(HeaderMap::from_iter([(COOKIE, set.split(';').next().unwrap_or(set).try_into()?)]))
    };
    let page = http.get(&url).send().await?;
    let (cookie, html) = (cookie_of(&page)?, page.text().await?);
    let csrf = html.split_once(r#"name="csrf" value=""#).and_then(|(_, rest)| rest.split('"').next());
    let form = [("csrf", csrf.context("there is no form")?), ("username", "owner"), ("password", OWNER_PASSWORD)];
    cookie_of(&http.post(&url).headers(cookie).form(&form).send().await?)
}

pub async fn measure(deployment: &Deployment, grants: usize, load: Load) -> Result<Vec<(&'static str, Measurement)>> {
    let children = grants / TREE_SHARE;
    let root = deployment.roots(grants - children, &capped_access()).await?.pop().context("there is no root")?;
    deployment.children(&vec![&root; children]).await?;
    let (address, cookie) = (deployment.server.address, sign_in(deployment).await?);
    let mut measurements = Vec::new();
    for (name, path, fragment) in [
        ("inbox", "/owner".to_owned(), "All that are running"),
        ("tasks", "/owner/grants".to_owned(), "Older ones"),
        ("tree", format!("/owner/grants/{}", root.id), "Older ones"),
        ("rules", "/owner/rules".to_owned(), "rule-0"),
    ] {
        let request = || Endpoint::new(Method::GET, address, &path).request(&cookie, b"", Expected::once(fragment));
        Connection::open(address).await?.demand(&request()?).await?;
        measurements.push((name, deployment.target().measure(load, || Ok(vec![request()?])).await?));
    }
    Ok(measurements)
}
