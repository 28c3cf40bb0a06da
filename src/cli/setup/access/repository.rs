//! "Read this repository".

use anyhow::{Context, Result};
use serde_json::json;

use super::{Fit, NOT_READ_ONLY, anything};
use crate::client::call::OperationListing;

const OWNERS: [&str; 4] = ["owner", "org", "organization", "workspace"];
const REPOSITORIES: [&str; 5] = ["repo", "repository", "repo_name", "repo_slug", "full_name"];
/// The arguments of a search, whose own syntax can name another repository.
const SEARCHES: [&str; 2] = ["q", "query"];

/// Reads `OWNER/NAME`, or the end of an address that git clones.
pub fn parse(target: &str) -> Result<(&str, &str)> {
    let is_address = target.contains(':');
    let path = target.trim_end_matches('/');
    let path = path.strip_suffix(".git").unwrap_or(path);
    let path = if is_address { path.rsplit(':').next().unwrap_or(path) } else { path };
    let path = path.strip_prefix("//").map_or(Some(path), |address| Some(address.split_once('/')?.1));
    let is_name = |name: &str| !name.is_empty() && !name.contains('/') && !name.chars().all(|c| c == '.');
    let parts = path.and_then(|path| path.split_once('/')).filter(|(owner, name)| is_name(owner) && is_name(name));
    parts.with_context(|| format!("{target:?} is not a folder, and not a repository such as acme/docs"))
}

pub(super) fn fit(operation: &OperationListing, owner: &str, name: &str) -> Fit {
    let has = |listed: &[&str]| operation.arguments().any(|(argument, _)| listed.contains(&argument.as_str()));
    if !has(&REPOSITORIES) {
        return Fit::Unrelated;
    }
    if !operation.read_only {
        return Fit::LeftOut(NOT_READ_ONLY);
    }
    if has(&SEARCHES) {
        return Fit::LeftOut("its query could name another repository");
    }
    let repository = if has(&OWNERS) { name.to_owned() } else { format!("{owner}/{name}") };
    let constraint = |argument: &str| match argument {
        _ if OWNERS.contains(&argument) => json!({"exact": owner}),
        _ if REPOSITORIES.contains(&argument) => json!({"exact": repository}),
        _ => anything(),
    };
    Fit::Granted(operation.arguments().map(|(argument, _)| (argument.clone(), constraint(argument))).collect())
}
