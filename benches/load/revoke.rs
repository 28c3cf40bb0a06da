//! How soon the revocation of a large tree is in force at one of its leaves.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use http::Method;

use crate::connection::Connection;
use crate::deployment::Deployment;
use crate::generator::PATIENCE;
use crate::grants::capped_access;
use crate::request::{Endpoint, Expected};

/// The root's children. All other grants are theirs.
const BRANCHES: usize = 100;

/// Both times count from the sending of the revoke.
pub struct Revocation {
    pub grants: usize,
    pub first_denial: Duration,
    pub acknowledged: Duration,
}

pub async fn measure(deployment: &Deployment, grants: usize) -> Result<Revocation> {
    let root = deployment.roots(1, &capped_access()).await?.pop().context("there is no root")?;
    let branches = deployment.children(&[&root; BRANCHES]).await?;
    let parents: Vec<_> = branches.iter().cycle().take(grants - BRANCHES - 1).collect();
    let leaf = deployment.children(&parents).await?.pop().context("there is no leaf")?;

    let address = deployment.server.address;
    let (mut owner, mut resource_server) = (Connection::open(address).await?, Connection::open(address).await?);
    let reserve = || deployment.reserve(&leaf, &agnap::random::id());
    resource_server.demand(&reserve()?).await?;
    let revoke = Endpoint::new(Method::DELETE, address, &format!("/owner/api/grants/{}", root.id));
    let revoke = revoke.signed(&deployment.owner, None, None, Expected::SUCCESS)?;

    let start = Instant::now();
    let acknowledged = async { owner.demand(&revoke).await.map(|_| start.elapsed()) };
    let first_denial = async {
        loop {
            let request = reserve()?;
            let answer = resource_server.send(&request).await?;
            if !request.expected.accepts(&answer) {
                ensure!(Expected::once(r#""code":"invalid_token""#).accepts(&answer), "wrong answer: {answer}");
                return Ok(start.elapsed());
            }
        }
    };
    let both = tokio::time::timeout(PATIENCE, async { tokio::try_join!(acknowledged, first_denial) });
    let (acknowledged, first_denial) = both.await.context("the leaf was never denied")??;
    Ok(Revocation { grants, first_denial, acknowledged })
}
