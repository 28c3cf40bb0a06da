//! What a token is good for at one resource server (RFC 9767 §3.3).

use super::grant_of_token;
use crate::authority::Right;
use crate::domain::Txn;
use crate::domain::directory::{Directory, ResourceServer};
use crate::domain::grant::chain::{Line, Path};
use crate::domain::grant::model::{Grant, Token};
use crate::domain::ids::GrantId;
use crate::domain::ledger;
use crate::proof::{VerifiedKey, digest};
use crate::protocol::{ActiveToken, ErrorCode, GnapError, Introspect};

/// A resource server that has signed its request.
pub struct Caller {
    pub id: String,
    pub proof: VerifiedKey,
}

impl Caller {
    /// Its registration, if the key that it proved is still the registered one.
    pub fn entry<'a>(&self, directory: &'a Directory) -> Result<&'a ResourceServer, GnapError> {
        let entry = directory.resource_servers.get(&self.id).filter(|server| server.key == *self.proof.key().key());
        entry.ok_or_else(|| GnapError::new(ErrorCode::InvalidResourceServer, "this resource server is not registered"))
    }

    pub fn actor(&self) -> String {
        format!("resource_server:{}", self.id)
    }
}

/// What is kept of an access token that somebody showed.
pub struct Presented {
    pub grant: Option<GrantId>,
    pub digest: String,
}

impl Presented {
    pub fn new(value: &str) -> Self {
        Self { grant: grant_of_token(value), digest: digest(value.as_bytes()) }
    }

    pub fn line(&self, txn: &mut Txn) -> Option<Line> {
        Line::load(txn, self.grant.as_ref()?)
    }

    pub fn find<'a>(&self, grant: &'a Grant) -> Option<&'a Token> {
        grant.tokens.iter().rev().find(|token| token.has_digest(&self.digest))
    }

    /// The token's items that this resource server honours, or why the token is no good there.
    pub fn paths<'a>(
        &self,
        line: Option<&'a Line>,
        server: &ResourceServer,
    ) -> Result<(&'a Line, Vec<Path<'a>>), String> {
        let (line, token) = (line.and_then(|line| Some((line, self.find(line.grant())?))))
            .ok_or("the token is unknown, or was rotated or revoked")?;
        if let Some(ending) = line.ending() {
            return Err(format!("the token's grant is over: {}", ending.reason));
        }
        if line.now >= token.expires_at {
            return Err("the token has expired: rotate it".into());
        }
        let paths: Option<Vec<_>> = token.nodes.iter().map(|node| line.path_of(*node)).collect();
        let mut paths = paths.ok_or("the token holds more than its grant now allows")?;
        let seat = line.owner.as_ref().and_then(|owner| server.seat_of(owner));
        paths.retain(|path| seat.is_some_and(|since| since <= path.node().epoch));
        if paths.is_empty() || token.form.bearer && !server.tokens.bearer {
            return Err("the token is not meant for this resource server".into());
        }
        Ok((line, paths))
    }
}

impl ResourceServer {
    /// What it is told of an item. One that does not reserve could not keep to a ceiling, so it sees no item with one.
    pub fn visible_share(&self, path: &Path) -> Option<Right> {
        self.share_of(&path.issued()).filter(|right| self.reserves || right.ceilings().is_empty())
    }
}

pub fn introspect(txn: &mut Txn, caller: &Caller, request: &Introspect) -> Result<Option<ActiveToken>, GnapError> {
    let directory = txn.directory();
    let presented = Presented::new(request.access_token.expose());
    let line = presented.line(txn);
    let server = caller.entry(&directory)?;
    let Ok((line, paths)) = presented.paths(line.as_ref(), server) else { return Ok(None) };
    let grant = line.grant();
    let (Some(token), Some(owner)) = (presented.find(grant), &grant.owner) else { return Ok(None) };

    let (mut access, mut remaining) = (Vec::new(), Vec::new());
    for path in paths.iter().filter(|path| line.now < path.until()) {
        if let Some(right) = server.visible_share(path) {
            remaining.extend(ledger::usage(txn, &ledger::accounts(path, Some(server)), &right, access.len()));
            access.push(right);
        }
    }
    let in_force = |right: &&Right| right.validity().includes(line.now.date_time());
    let holds = |needed: &Right| access.iter().filter(in_force).any(|right| right.contains(needed).is_ok());
    let active = access.iter().any(|right| in_force(&right))
        && request.access.iter().flatten().all(holds)
        && request.proof.as_ref().is_none_or(|proof| !token.form.bearer && proof == token.key(grant).method());
    Ok(active.then(|| ActiveToken {
        active,
        access,
        key: (!token.form.bearer).then(|| token.key(grant).clone()),
        flags: token.form.flags(),
        iss: txn.settings.grant_endpoint(),
        aud: caller.id.clone(),
        sub: owner.name.clone(),
        iat: token.issued_at.seconds(),
        exp: token.expires_at.seconds(),
        root_grant: grant.id.root().to_owned(),
        remaining,
    }))
}
