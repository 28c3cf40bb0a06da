//! Published GNAP clients, unmodified, and the Open Payments dialect that one of them needs.

mod kiota;
mod open_payments;

use std::collections::HashMap;

use crate::support::{FormBrowser, World};

/// Approves at this link as `alice`, and gives the query of the callback.
async fn approve_at(world: &World, link: &str) -> HashMap<String, String> {
    let mut browser = FormBrowser::signed_in(world, "alice").await;
    let consent = browser.open(link).await;
    let finished = browser.submit(&consent, &[("decision", "approve")]).await;
    url::Url::parse(finished.reply.header("location").unwrap()).unwrap().query_pairs().into_owned().collect()
}
