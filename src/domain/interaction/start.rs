//! Starting an interaction: its link, its user code and the client's callback (RFC 9635 §2.5, §3.3).

use time::Duration;
use url::Url;

use super::model::{Callback, Interaction, StartModes};
use crate::domain::ids::symbol;
use crate::domain::{Cause, Error, Grant, OneTimeValue, PendingRequest, Rule, Seed, Txn, one_time_id};
use crate::proof::digest;
use crate::protocol::Finish;
use crate::public_url::is_loopback;

/// A user code's symbols, without 0, 1, I and O, which look alike (RFC 9635 §4.1.2). Eight of them make 40 bits.
const CODE_ALPHABET: &[u8; 32] = b"23456789ABCDEFGHJKLMNPQRSTUVWXYZ";
const CODE_CHARS: usize = 8;
const CODE_LIFETIME: Duration = Duration::minutes(10);
const MAX_URI_BYTES: usize = 2048;
const MAX_NONCE_BYTES: usize = 256;
/// Schemes that a browser acts on itself, so that no application can own them.
const BROWSER_SCHEMES: [&str; 13] = [
    "about",
    "blob",
    "chrome",
    "data",
    "file",
    "filesystem",
    "ftp",
    "intent",
    "javascript",
    "vbscript",
    "view-source",
    "ws",
    "wss",
];

/// The part of a client's `interact` that we can take up (RFC 9635 §2.5).
#[derive(Clone)]
pub struct InteractionOptions {
    modes: StartModes,
    finish: Option<Finish>,
    dialect_endpoint: Option<String>,
}

impl InteractionOptions {
    /// Checks what a client offers. `None` if nothing in it is of use.
    pub fn new(
        modes: StartModes,
        finish: Option<Finish>,
        dialect_endpoint: Option<String>,
    ) -> Result<Option<Self>, Error> {
        finish.iter().try_for_each(check_finish)?;
        let options = Self { modes, finish, dialect_endpoint };
        // A push needs no start mode: it also tells of a decision from the inbox.
        Ok((options.can_start() || options.push_uri().is_some()).then_some(options))
    }

    /// Where the server is to post the decision (RFC 9635 §4.2.2).
    pub fn push_uri(&self) -> Option<&str> {
        self.finish.as_ref().filter(|finish| finish.is_push()).map(|push| push.uri.as_str())
    }

    /// Whether the client can send an owner to us.
    pub fn can_start(&self) -> bool {
        self.modes.has_link() || self.modes.has_code()
    }

    /// What the client offered when it made a request that is still open.
    pub fn earlier(pending: &PendingRequest) -> Option<Self> {
        let interaction = pending.interaction.as_ref()?;
        Some(Self {
            modes: interaction.modes,
            finish: interaction.finish.as_ref().map(|finish| finish.request.clone()),
            dialect_endpoint: None,
        })
    }

    /// Refuses a finish URI that the client's rule does not list.
    pub fn check_against(&self, rule: &Rule) -> Result<(), Error> {
        match &self.finish {
            Some(finish) if !rule.finish_uris.is_empty() && !rule.finish_uris.contains(&finish.uri) => {
                Err(Error::invalid("`interact.finish.uri` is not one of those registered for this client"))
            }
            _ => Ok(()),
        }
    }

    /// Makes the link and the user code, of which only digests are kept.
    pub fn start(&self, txn: &mut Txn, grant: &Grant, seed: &Seed) -> Result<Interaction, Error> {
        let code = self.modes.has_code().then(|| code_id(&user_code(seed, grant)));
        if let Some(code) = &code {
            if txn.get_for_update::<OneTimeValue>(code).is_some() {
                return Err(Error::new(Cause::Unavailable, "the user code was taken: try again"));
            }
            txn.put(code, OneTimeValue { belongs_to: grant.id.to_string(), until: txn.now + CODE_LIFETIME });
        }
        Ok(Interaction {
            modes: self.modes,
            link_digest: self.modes.has_link().then(|| digest(link(seed, grant).as_bytes())),
            code_digest: code,
            finish: (self.finish.clone()).map(|request| Callback {
                request,
                server_nonce: txn.seed.text("finish nonce"),
                dialect_endpoint: self.dialect_endpoint.clone(),
            }),
        })
    }
}

/// Checks a finish method's nonce and URI (RFC 9635 §2.5.2, §2.5.2.1).
fn check_finish(finish: &Finish) -> Result<(), Error> {
    let refuse = |why: &str| Err(Error::invalid(format!("`interact.finish.uri` {why}")));
    if finish.nonce.is_empty()
        || finish.nonce.len() > MAX_NONCE_BYTES
        || !finish.nonce.bytes().all(|b| matches!(b, b' '..=b'~'))
    {
        return Err(Error::invalid(format!("`interact.finish.nonce` takes 1 to {MAX_NONCE_BYTES} ASCII characters")));
    }
    if finish.uri.len() > MAX_URI_BYTES {
        return refuse(&format!("may be {MAX_URI_BYTES} bytes at most"));
    }
    let Ok(uri) = Url::parse(&finish.uri) else { return refuse("must be an absolute URI") };
    if uri.fragment().is_some() || !uri.username().is_empty() || uri.password().is_some() {
        return refuse("may have no fragment and no user");
    }
    if BROWSER_SCHEMES.contains(&uri.scheme()) || uri.scheme() == "http" && !is_loopback(&uri) {
        return refuse("must use https, http on loopback, or an application's own scheme");
    }
    Ok(())
}

fn link(seed: &Seed, grant: &Grant) -> String {
    seed.text(&format!("link {}", grant.revision))
}

fn user_code(seed: &Seed, grant: &Grant) -> String {
    let numbers = seed.derive(&format!("user code {}", grant.revision));
    numbers.into_iter().take(CODE_CHARS).map(|number| symbol(CODE_ALPHABET, number)).collect()
}

/// The id under which a user code is stored. Case, and whatever is not in the alphabet, are ignored
/// (RFC 9635 §4.1.2).
pub(super) fn code_id(typed: &str) -> String {
    let symbols = typed.bytes().map(|byte| byte.to_ascii_uppercase()).filter(|byte| CODE_ALPHABET.contains(byte));
    one_time_id("user code", "", &symbols.map(char::from).collect::<String>())
}

/// What a client needs in order to send an owner to its request (RFC 9635 §3.3).
pub struct StartedInteraction {
    pub modes: StartModes,
    pub link: String,
    pub user_code: String,
    /// The server's nonce, if there is a finish method.
    pub server_nonce: Option<String>,
    pub expires_in: Duration,
}

/// Describes the interaction of the request that `seed` started.
pub fn describe(txn: &Txn, grant: &Grant, seed: &Seed) -> Option<StartedInteraction> {
    let request = grant.undecided()?;
    let Interaction { modes, finish, .. } = request.interaction.as_ref()?;
    let left = request.expires_at - txn.now;
    Some(StartedInteraction {
        modes: *modes,
        link: txn.settings.interaction_uri(&grant.id, &link(seed, grant)),
        user_code: user_code(seed, grant),
        server_nonce: finish.as_ref().map(|finish| finish.server_nonce.clone()),
        expires_in: if modes.has_code() && !modes.has_link() { left.min(CODE_LIFETIME) } else { left },
    })
}
