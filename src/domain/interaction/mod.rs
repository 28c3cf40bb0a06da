//! Bringing an owner to a request: links, user codes and the finish callback (RFC 9635 §2.5, §3.3, §4).

pub mod confirmation;
pub mod identity;
pub mod notification;
pub mod push;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use time::Duration;
use url::Url;

use super::Txn;
use super::allowance::Plan;
use super::directory::keys::{self, KeyUse};
use super::directory::{OwnerRef, Rule};
use super::grant::chain::GrantChain;
use super::grant::model::{Callback, Grant, Interaction, Origin, Pending, StartModes};
use super::ids::{GrantId, Seed, symbol};
use super::one_time::{OneTimeValue, one_time_id};
use crate::domain::error::{Cause, Error};
use crate::proof::digest;
use crate::protocol::{Finish, GrantState, InteractRequest, InteractResponse, UserCodeUri};
use crate::public_url::is_loopback;

/// Without 0, 1, I and O, which look alike (RFC 9635 §4.1.2). Eight of them make 40 bits.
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
    pub fn from_request(request: &InteractRequest) -> Result<Option<Self>, Error> {
        let finish = request.finish.clone().filter(|finish| finish.method == "redirect" || finish.is_push());
        finish.iter().try_for_each(check_finish)?;
        let modes = StartModes {
            redirect: request.offers("redirect"),
            app: request.offers("app"),
            user_code: request.offers("user_code"),
            user_code_uri: request.offers("user_code_uri"),
        };
        let offered = Self { modes, finish, dialect_endpoint: None };
        // A push needs no start mode: it also tells of a decision from the inbox.
        Ok(Some(offered).filter(|offered| offered.can_start() || offered.finish.as_ref().is_some_and(Finish::is_push)))
    }

    pub fn made_at(self, dialect_endpoint: Option<String>) -> Self {
        Self { dialect_endpoint, ..self }
    }

    /// Whether the client can send an owner to us.
    pub fn can_start(&self) -> bool {
        self.modes.has_link() || self.modes.has_code()
    }

    /// What the client offered when it made a request that is still open.
    pub fn earlier(pending: &Pending) -> Option<Self> {
        let interaction = pending.interaction.as_ref()?;
        Some(Self {
            modes: interaction.modes,
            finish: interaction.finish.as_ref().map(|finish| finish.request.clone()),
            dialect_endpoint: None,
        })
    }

    pub fn check_against(&self, rule: &Rule) -> Result<(), Error> {
        match &self.finish {
            Some(finish) if !rule.finish_uris.is_empty() && !rule.finish_uris.contains(&finish.uri) => {
                Err(Error::invalid("`interact.finish.uri` is not one of those registered for this client"))
            }
            _ => Ok(()),
        }
    }

    pub fn start(&self, txn: &mut Txn, grant: &Grant, seed: &Seed) -> Result<Interaction, Error> {
        let code = self.modes.has_code().then(|| code_id(&user_code(seed, grant)));
        if let Some(code) = &code {
            if txn.get_for_update::<OneTimeValue>(code).is_some() {
                return Err(Error::new(Cause::Unavailable, "the user code was taken: try again"));
            }
            txn.put(code, OneTimeValue { holder: grant.id.to_string(), until: txn.now + CODE_LIFETIME });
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

impl StartModes {
    fn has_link(self) -> bool {
        self.redirect || self.app
    }

    fn has_code(self) -> bool {
        self.user_code || self.user_code_uri
    }
}

/// RFC 9635 §2.5.2, §2.5.2.1.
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

/// Case, and whatever is not in the alphabet, are ignored (RFC 9635 §4.1.2).
fn code_id(typed: &str) -> String {
    let symbols = typed.bytes().map(|byte| byte.to_ascii_uppercase()).filter(|byte| CODE_ALPHABET.contains(byte));
    one_time_id("user code", "", &symbols.map(char::from).collect::<String>())
}

/// The `interact` member for the request that `seed` started.
pub fn response(txn: &Txn, grant: &Grant, seed: &Seed) -> Option<InteractResponse> {
    let pending = grant.undecided()?;
    let Interaction { modes, finish, .. } = pending.interaction.as_ref()?;
    let code = user_code(seed, grant);
    let left = pending.expires_at - txn.now;
    let uri = || txn.settings.interaction_uri(&grant.id, &link(seed, grant));
    Some(InteractResponse {
        redirect: modes.redirect.then(uri),
        // An application that has claimed our URLs opens it, and otherwise the browser does.
        app: modes.app.then(uri),
        user_code: modes.user_code.then(|| code.clone()),
        user_code_uri: modes.user_code_uri.then(|| UserCodeUri { code, uri: txn.settings.user_code_uri() }),
        finish: finish.as_ref().map(|finish| finish.server_nonce.clone()),
        expires_in: Some(
            if modes.has_code() && !modes.has_link() { left.min(CODE_LIFETIME) } else { left }.whole_seconds(),
        ),
    })
}

pub fn dead_link() -> Error {
    Error::new(Cause::NotFound, "This request is no longer open: it was decided, changed or cancelled, or it expired.")
}

/// The interaction of a request that still waits for an owner.
fn open_interaction(chain: &GrantChain) -> Option<&Interaction> {
    chain.grant().undecided().filter(|_| chain.state() == GrantState::Pending)?.interaction.as_ref()
}

pub fn is_live_link(chain: &GrantChain, link: &str) -> bool {
    open_interaction(chain).is_some_and(|interaction| interaction.link_digest == Some(digest(link.as_bytes())))
}

/// Makes the request this owner's, and leaves `link` as the one way in: once a mode has worked, the others are refused
/// (RFC 9635 §4.1).
fn claim(txn: &mut Txn, chain: &mut GrantChain, owner: &OwnerRef, link: &str) -> Result<(), Error> {
    if chain.grant().owner.as_ref().is_some_and(|other| other != owner) {
        leave_rule(txn, chain, owner)?;
    }
    let grant = chain.grant();
    if grant.owner.is_none() {
        keys::introduce(txn, grant.attestor.as_ref().unwrap_or(grant.key.key()), &owner.name);
    } else if open_interaction(chain).is_some_and(|interaction| interaction.code_digest.is_none()) {
        return Ok(());
    }
    let after_stop = txn.owner(owner).and_then(|owner| owner.last_stop_epoch());
    let grant = chain.grant_mut();
    grant.after_stop = grant.after_stop.or(after_stop.filter(|_| grant.owner.is_none()));
    grant.owner = Some(owner.clone());
    if let Some(interaction) = grant.pending.as_mut().and_then(|pending| pending.interaction.as_mut()) {
        interaction.link_digest = Some(digest(link.as_bytes()));
        interaction.code_digest = None;
    }
    chain.save(txn);
    Ok(())
}

/// Makes a first request that went to another owner's rule an unknown key's again. That takes a rule of this owner for
/// the same key, and that nothing confirms the other's: the agent has shown its link to this owner.
fn leave_rule(txn: &mut Txn, chain: &mut GrantChain, owner: &OwnerRef) -> Result<(), Error> {
    let refusal = |more| Error::new(Cause::NotFound, format!("This request is for another owner to decide.{more}"));
    let is_first_request = chain.grant().ancestors.is_empty() && chain.grant().approval.is_none();
    let rule = chain.rule().filter(|_| is_first_request).ok_or_else(|| refusal(""))?;
    let (key, attestor) = (KeyUse::of(txn, rule.key.thumbprint()), rule.attestor.then(|| rule.key.clone()));
    if key.confirmed_owner().is_some() {
        return Err(refusal(""));
    }
    if key.rule_of(&owner.name).is_none() {
        return Err(refusal(" If the agent is yours, add a standing rule for its key, and open the link again."));
    }
    // The request leaves the count of those that wait under the other owner's rule.
    let mut pending = chain.grant_mut().pending.take().ok_or_else(dead_link)?;
    super::grant::undecided::recount(txn, chain);
    let origin = Origin::Root { rule: None, delegation: None };
    *chain = GrantChain::root(
        txn,
        Grant { origin, owner: None, after_stop: None, attestor, ..chain.grant().clone() }.into(),
    );
    pending.new_items = Plan::new(chain, &pending.wanted)?.new_positions();
    chain.grant_mut().pending = Some(pending);
    Ok(())
}

pub fn follow_link(txn: &mut Txn, owner: &OwnerRef, grant: &GrantId, link: &str) -> Result<(), Error> {
    let mut chain = GrantChain::load(txn, grant).filter(|chain| is_live_link(chain, link)).ok_or_else(dead_link)?;
    claim(txn, &mut chain, owner, link)
}

/// Exchanges a user code for a link that only this owner's browser knows.
pub fn enter_code(txn: &mut Txn, owner: &OwnerRef, typed: &str) -> Result<String, Error> {
    let id = code_id(typed);
    let grant =
        txn.get::<OneTimeValue>(&id).filter(|mark| txn.now < mark.until).and_then(|mark| GrantId::parse(&mark.holder));
    let has_code =
        |chain: &GrantChain| open_interaction(chain).is_some_and(|open| open.code_digest.as_ref() == Some(&id));
    let mut chain = (grant.and_then(|grant| GrantChain::load(txn, &grant)).filter(has_code)).ok_or_else(|| {
        Error::new(Cause::NotFound, "That code is not known. Check it, or ask for a new one: a code lasts ten minutes.")
    })?;
    let link = txn.seed.text("link");
    claim(txn, &mut chain, owner, &link)?;
    Ok(txn.settings.interaction_uri(&chain.grant().id, &link))
}

impl Callback {
    /// Where the browser goes after a decision (RFC 9635 §4.2.1). The client's own query is kept.
    pub fn uri(&self, interact_ref: &str, grant_endpoint: &str) -> Option<Url> {
        let hash = match &self.dialect_endpoint {
            None => self.request.interaction_hash(&self.server_nonce, interact_ref, grant_endpoint),
            Some(endpoint) => {
                STANDARD.encode(self.request.interaction_digest(&self.server_nonce, interact_ref, endpoint))
            }
        };
        let mut uri = Url::parse(&self.request.uri).ok()?;
        uri.query_pairs_mut().append_pair("hash", &hash).append_pair("interact_ref", interact_ref);
        Some(uri)
    }
}
