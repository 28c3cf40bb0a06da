//! What a notification says. Its link leads to a page that needs a sign-in, and decides nothing.

use super::request_key;
use crate::authority::Right;
use crate::domain::{Grant, Settings};
use crate::proof::digest;

/// Limits under which the details fit the 3000 characters of a Slack block, whatever a client writes.
const MAX_LISTED: usize = 5;
const MAX_ACTIONS: usize = 3;
const MAX_TEXT_CHARS: usize = 60;

pub struct Message {
    /// An id that stays the same when a delivery is tried again.
    pub id: String,
    pub owner: String,
    /// The first line, which holds nothing that a client wrote.
    pub headline: String,
    /// A line for each of the newest requests.
    pub details: String,
    pub link: String,
    pub grants: Vec<String>,
}

impl Message {
    pub fn new(settings: &Settings, owner: &str, requests: &[&Grant]) -> Self {
        let (subject, link) = match requests {
            [only] => ("A new request waits".to_owned(), settings.owner_page_uri(&only.id)),
            _ => (format!("{} new requests wait", requests.len()), settings.public_url.join("/owner")),
        };
        let keys: Vec<_> = requests.iter().map(|grant| request_key(grant)).collect();
        let mut lines: Vec<_> = requests.iter().take(MAX_LISTED).map(|grant| describe(grant)).collect();
        lines.extend((requests.len() > MAX_LISTED).then(|| format!("And {} more.", requests.len() - MAX_LISTED)));
        Self {
            id: digest(keys.concat().as_bytes()),
            owner: owner.to_owned(),
            headline: format!("{subject} for {}", plain_words(owner)),
            details: lines.join("\n"),
            link,
            grants: requests.iter().map(|grant| grant.id.to_string()).collect(),
        }
    }
}

fn describe(grant: &Grant) -> String {
    let who = match &grant.display.name {
        Some(name) => format!("An agent that calls itself “{}”", plain_words(name)),
        None => "An agent".to_owned(),
    };
    let mut names =
        grant.state.request().into_iter().flat_map(|pending| pending.tokens.items()).flat_map(Right::action_names);
    let listed: Vec<_> = names.by_ref().take(MAX_ACTIONS).map(plain_words).collect();
    format!("{who} asks for {}{}.", listed.join(", "), if names.next().is_some() { " and more" } else { "" })
}

/// Reduces text to words. Chat and mail programs each make links, mentions and markup of other punctuation, even in
/// plain text, and no one way of escaping suits them all. A dot would make a link of a domain name.
fn plain_words(text: &str) -> String {
    let start: String = text.chars().take(MAX_TEXT_CHARS).collect();
    let plain = |c: char| match c {
        '.' => '·',
        '-' | ',' => c,
        _ if c.is_alphanumeric() => c,
        _ => ' ',
    };
    let words: String = start.chars().map(plain).collect();
    words.split_whitespace().collect::<Vec<_>>().join(" ") + if start.len() < text.len() { "…" } else { "" }
}
