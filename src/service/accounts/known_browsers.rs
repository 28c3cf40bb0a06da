//! Recognizing a browser that has signed in before, so that others' wrong passwords do not lock it out.
//!
//! A sign-in leaves a lasting cookie, which signs nobody in. It only gives that browser a rate limit of its own for that
//! owner. It holds only together with the browser's origin key, which no other port of the host can get.

use std::net::IpAddr;

use crate::domain::{Error, MasterSecret, Txn};
use crate::proof::digest;
use crate::protocol::Secret;
use crate::service::Service;

/// The browser that sent a form.
#[derive(Clone)]
pub struct Browser {
    pub cookie: Secret,
    /// A secret that the browser keeps for our origin alone. Browsers send cookies to every port of a host, so any
    /// program on the server's machine can get the cookie by showing the owner a link, but not this.
    pub origin_key: Option<String>,
    /// The cookie that an earlier sign-in left.
    pub known_as: Option<Secret>,
    pub peer: IpAddr,
    pub user_agent: String,
}

pub(crate) struct KnownBrowser {
    /// The name of the owner who signed in with it.
    pub owner: String,
    pub id: String,
}

/// Returns the cookie `<owner>~<id>~<tag>`. No name has a `~`.
fn cookie(txn: &mut Txn, owner: &str, id: &str, browser: &Browser) -> Result<String, Error> {
    let origin_key = browser.origin_key.as_deref().unwrap_or_default();
    let tag = MasterSecret::load(txn)?.of("browser", owner, &format!("{id}\n{origin_key}"));
    Ok(format!("{owner}~{id}~{tag}"))
}

/// Returns the cookie for a browser in which this owner has just signed in.
pub(crate) fn new_cookie(txn: &mut Txn, owner: &str, browser: &Browser) -> Result<Secret, Error> {
    cookie(txn, owner, &txn.seed.text("browser"), browser).map(Secret::new)
}

impl Service {
    pub(crate) async fn recognize(&self, browser: &Browser) -> Result<Option<KnownBrowser>, Error> {
        let shown = browser.known_as.as_ref().map_or("", Secret::expose);
        let [owner, id, _] = shown.split('~').collect::<Vec<_>>()[..] else { return Ok(None) };
        let expected = self.store.read(|txn| cookie(txn, owner, id, browser)).await?;
        let is_genuine = digest(expected.as_bytes()) == digest(shown.as_bytes());
        Ok(is_genuine.then(|| KnownBrowser { owner: owner.to_owned(), id: id.to_owned() }))
    }
}
