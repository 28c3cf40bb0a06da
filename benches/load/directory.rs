//! One owner's work beside few and beside many other owners and rules.

use std::fmt::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use agnap::client::Owner;
use agnap::proof::ProofMethod;
use agnap::protocol::RuleChange;
use anyhow::{Context, Result};
use serde_json::{Map, json};

use crate::connection::Connection;
use crate::deployment::{Database, Deployment};
use crate::grants::{OPERATION, capped_access, new_key};
use crate::large::Timing;
use crate::request::Request;

const RULES_OF_OWNER: usize = 10;
const REPEATS: usize = 101;

pub async fn measure(database: Database, owners: usize) -> Result<Vec<Timing>> {
    let mut timings = Vec::new();
    for owners in [owners.div_ceil(100), owners] {
        let timed = beside(database, owners).await?;
        timings.extend(timed.into_iter().map(|(work, took)| Timing {
            work: format!("owners: {work}"),
            size: owners,
            took,
        }));
    }
    Ok(timings)
}

/// Writes the keys of that many more owners' rules, and gives their tables. The first has four very large rules.
fn others(folder: &Path, owners: usize) -> Result<String> {
    let large: Map<_, _> =
        (0..2000).map(|it| (format!("large.{it}"), json!({"name": {"regex": format!("[a-z]{it}")}}))).collect();
    std::fs::write(folder.join("large.json"), json!([{"type": "agent_operation", "operations": large}]).to_string())?;
    let mut tables =
        String::from("[[resource_server]]\nid = 'all'\nkey = 'all.pub.jwk'\nowners = ['*']\nrights = ['read']\n");
    std::fs::write(folder.join("all.pub.jwk"), serde_json::to_vec(new_key()?.public())?)?;
    for owner in 0..owners {
        writeln!(
            tables,
            "[[owner]]\nname = 'o{owner}'{}",
            if owner == 0 { "\nkey = 'neighbour.pub.jwk'" } else { "" }
        )?;
        for rule in 0..RULES_OF_OWNER {
            std::fs::write(folder.join(format!("{owner}-{rule}.jwk")), serde_json::to_vec(new_key()?.public())?)?;
            let access = if owner == 0 && rule < 4 { "access_file = 'large.json'" } else { "access = ['read']" };
            writeln!(
                tables,
                "[[rule]]\nname = 'r{rule}'\nowner = 'o{owner}'\nclient = '{owner}-{rule}.jwk'\n{access}"
            )?;
        }
    }
    Ok(tables)
}

async fn median(mut timed: impl AsyncFnMut(usize) -> Result<Duration>) -> Result<Duration> {
    let mut times = Vec::new();
    for round in 0..REPEATS {
        times.push(timed(round).await?);
    }
    Ok(*times.select_nth_unstable(REPEATS / 2).1)
}

async fn time<T, E>(work: impl Future<Output = Result<T, E>>) -> Result<Duration>
where
    anyhow::Error: From<E>,
{
    let start = Instant::now();
    work.await?;
    Ok(start.elapsed())
}

async fn beside(database: Database, owners: usize) -> Result<Vec<(&'static str, Duration)>> {
    let neighbour = new_key()?;
    let tables = |folder: &Path| {
        std::fs::write(folder.join("neighbour.pub.jwk"), serde_json::to_vec(neighbour.public())?)?;
        others(folder, owners)
    };
    let server = Deployment::with(database, ProofMethod::HttpSig, tables).await?;
    let url: url::Url = format!("http://{}", server.server.address).parse()?;
    let (owner, neighbour) = (Owner::new(url.clone(), server.owner.clone()), Owner::new(url, neighbour));
    let grant = server.roots(1, &capped_access()).await?.pop().context("there is no grant")?;
    let mut connection = Connection::open(server.server.address).await?;
    let mut send = async |request: Request| time(async { connection.demand(&request).await.map(drop) }).await;

    let reserve = median(async |round| send(server.reserve(&grant, &format!("a{round}"))?).await).await?;
    let after_edit = median(async |round| {
        neighbour.change_rule("r9", &RuleChange::suspended(round % 2 == 0)).await?;
        send(server.reserve(&grant, &format!("b{round}"))?).await
    })
    .await?;
    let request = median(async |_| send(server.root_request(&server.clients[0], &capped_access())?).await).await?;
    let add_rule = median(async |round| {
        let access = json!([{"type": "agent_operation", "operations": {OPERATION: {}}}]);
        let rule = serde_json::from_value(
            json!({"name": format!("new{round}"), "key": new_key()?.public(), "access": access}),
        )?;
        let took = time(owner.create_rule(&rule)).await?;
        owner.remove_rule(&rule.name).await?;
        Ok(took)
    })
    .await?;
    let stop = median(async |_| time(neighbour.stop_everything()).await).await?;
    Ok(vec![
        ("reserve", reserve),
        ("reserve after another owner's edit", after_edit),
        ("grant", request),
        ("add a rule", add_rule),
        ("stop", stop),
        ("first start, with all of them in the file", server.server.start_to_ready),
    ])
}
