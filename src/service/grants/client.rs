//! What a client does: request and continue grants. Signatures are checked here, outside the store's batches.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use crate::domain::Txn;
use crate::domain::directory::Rule;
use crate::domain::directory::index::{self, ATTESTORS, By, Index};
use crate::domain::directory::keys::{self, KeyUse};
use crate::domain::error::{Cause, Error};
use crate::domain::grant::chain::GrantChain;
use crate::domain::grant::continuation::{
    self, ContinueRequest, Step, has_nothing_to_tell, invalid_continuation, match_token,
};
use crate::domain::grant::model::Grant;
use crate::domain::grant::outcome::GrantError;
use crate::domain::grant::outcome::GrantOutcome;
use crate::domain::grant::request::{self, NewGrant, RequestKind, check_display, unknown_asker};
use crate::domain::grant::statements::{Assertion, Attestation, VerificationContext, unknown_parent};
use crate::domain::ids::GrantId;
use crate::domain::token::request::RequestedAccess;
use crate::proof::{BoundKey, PublicKey, SignedRequest, digest};
use crate::protocol::{Client, GrantRequest, GrantResponse, Message, OneOrMany, RECEIPT_TYPE, RefOr, Secret};
use crate::service::Service;
use crate::service::throttle::{
    UNKNOWN_KEYS, UNKNOWN_KEYS_FROM_ADDRESS, UNKNOWN_POLLS, UNKNOWN_POLLS_FROM_ADDRESS, network_of,
};

pub const MAX_UNKNOWN_KEY_BYTES: usize = 64 << 10;
/// An unknown key's request counts against its rate limit once more for each this many bytes.
const BYTES_PER_UNKNOWN_UNIT: usize = 4 << 10;
/// How many attestors are tried for runtime evidence whose header names no key.
const MAX_UNNAMED_ATTESTORS: usize = 256;
const MAX_LONG_POLL: Duration = Duration::from_secs(60);
/// How soon a long poll sees a decision that another instance took.
const LONG_POLL_RECHECK: Duration = Duration::from_secs(1);

type Reply = Result<GrantResponse, GrantError>;

/// What a call to the continuation URI is for.
pub enum Continuing {
    /// A poll, which may be held for so long, or the redemption of an `interact_ref`.
    Post {
        hold: Option<Duration>,
    },
    Modify,
    Cancel,
}

impl Service {
    /// RFC 9635 §2. The access rights, which can be costly to read, are read only once the key is proved and admitted.
    pub async fn request_grant(&self, signed: &SignedRequest<'_>, peer: IpAddr) -> Reply {
        self.open_grant(signed, peer, Message::parse(signed.body)?, None).await
    }

    /// `message` is the request's content, or what the endpoint of a dialect has made of it.
    pub(crate) async fn open_grant(
        &self,
        signed: &SignedRequest<'_>,
        peer: IpAddr,
        mut message: Message<'_>,
        dialect_endpoint: Option<String>,
    ) -> Reply {
        let access_token = message.split_off("access_token");
        message.check_small("beside `access_token`, a request")?;
        let mut request: GrantRequest = message.read()?;
        self.name_deriving_server(&mut request).await?;
        let claimant = self.claimant(request.client.as_ref(), signed).await?;
        let key = &claimant.key;
        let proof = self.verify(signed, key, Cause::Unauthenticated)?;
        check_display(&claimant.display)?;

        let occasion =
            VerificationContext { settings: &self.settings, now: self.clock.now(), thumbprint: key.thumbprint() };
        let standing = match (&request.delegation, &request.ask, &request.existing_access_token) {
            (None, None, None) => RequestKind::Root,
            (Some(delegation), None, None) => {
                let (assertion, parent) = Assertion::parse(&delegation.assertion)?;
                let parent_key = self.key_of(&parent).await?.ok_or_else(unknown_parent)?;
                let mut assertion = assertion.verify(parent_key.key(), &occasion)?;
                self.expand_sets(&mut assertion.claims.access).await?;
                RequestKind::Child { assertion, parent }
            }
            (None, Some(ask), None) => {
                let asker = GrantId::parse(&ask.grant_ref).ok_or_else(unknown_asker)?;
                self.key_of(&asker).await?.filter(|held| held.key() == key.key()).ok_or_else(unknown_asker)?;
                RequestKind::Ask { asker }
            }
            (None, None, Some(existing)) => self.derived_standing(&proof, existing).await?,
            _ => {
                let description = "a request has only one of `delegation`, `ask` and `existing_access_token`";
                return Err(Error::invalid(description).into());
            }
        };
        let (mut attestation, mut is_unknown) = (None, false);
        if let Some(evidence) = &request.runtime_evidence {
            let evidence = Attestation::parse(&evidence.attestation)?;
            let verified = evidence.verify(&self.attestors_for(&evidence).await?, &occasion)?;
            is_unknown =
                matches!(standing, RequestKind::Root) && self.rule_for(key, Some(&verified.signer)).await?.is_none();
            attestation = Some(verified);
        } else if matches!(standing, RequestKind::Root) {
            // The decision looks again, so a hit in the cache saves a query.
            let is_known = |key: &KeyUse| key.owner_in_force().is_some() || key.is_client();
            is_unknown = !self.store.cached::<KeyUse>(key.thumbprint()).is_some_and(|key| is_known(&key))
                && !is_known(&*self.key_use(key).await?);
        }
        if is_unknown {
            self.admit_unknown_client(signed, peer)?;
        }

        let room = self.room_for(&access_token).await;
        let mut wanted = room.weight.run(|| access_token.read::<GrantRequest>())?.access_token;
        if request.standing_access {
            if wanted.is_some() || !matches!(standing, RequestKind::Root) {
                let description = "`standing_access` goes without `access_token`, `delegation` and `ask`";
                return Err(Error::invalid(description).into());
            }
            let attestor = attestation.as_ref().map(|attestation| &attestation.signer);
            let access = Rule::standing_access(self.rule_for(key, attestor).await?.as_deref(), occasion.now)?;
            wanted = Some(OneOrMany::One(crate::protocol::TokenRequest::new(access)));
        }
        let wish = match &wanted {
            Some(wanted) => self.wish(wanted, is_unknown).await?,
            None if matches!(standing, RequestKind::Root) => RequestedAccess::no_tokens(),
            None => return Err(Error::invalid("`access_token` is missing").into()),
        };
        let offered = request.interact.as_ref().map(|interact| self.offered(interact)).transpose()?.flatten();
        let offered = offered.map(|offered| offered.made_at(dialect_endpoint));
        let inquiry = self.inquiry(&request, key.thumbprint()).await?;
        let by_value = matches!(request.client, Some(RefOr::Value(Client { key: RefOr::Value(_), .. })));
        let instance_id = match standing {
            RequestKind::Root if by_value => Some(Secret::new(self.instance_id(&claimant).await?)),
            _ => None,
        };
        let new = NewGrant { proof, display: claimant.display, wish, offered, inquiry, attestation, standing };
        let response = self.deliver(self.store.write(move |txn| request::request_grant(txn, &new)).await?).await?;
        Ok(GrantResponse { instance_id, ..response })
    }

    async fn key_use(&self, key: &BoundKey) -> Result<Arc<KeyUse>, Error> {
        self.store.read(|txn| Ok(KeyUse::of(txn, key.thumbprint()))).await
    }

    async fn rule_for(&self, client: &BoundKey, attestor: Option<&PublicKey>) -> Result<Option<Arc<Rule>>, Error> {
        self.store.read(|txn| Ok(keys::rule_for_request(txn, client.key(), attestor))).await
    }

    /// The keys of the standing rules' attestors that may have signed evidence which does not carry its key.
    async fn attestors_for(&self, evidence: &Attestation<'_>) -> Result<Vec<PublicKey>, Error> {
        let indexes = match (&evidence.introduced, evidence.kid()) {
            (Some(_), _) => return Ok(Vec::new()),
            (None, Some(kid)) => vec![By::AttestorKid(kid).id()],
            (None, None) => self.store.ids::<Index>(ATTESTORS, "", MAX_UNNAMED_ATTESTORS).await?,
        };
        let rules =
            |txn: &mut Txn| Ok::<_, Error>(txn.find_each(&indexes, |txn, id| Some(index::find_by_id::<Rule>(txn, id))));
        Ok(self.store.read(rules).await?.concat().iter().map(|rule| rule.key.clone()).collect())
    }

    pub(crate) fn admit_unknown_client(&self, signed: &SignedRequest, peer: IpAddr) -> Result<(), Error> {
        if signed.body.len() > MAX_UNKNOWN_KEY_BYTES {
            let limit = MAX_UNKNOWN_KEY_BYTES >> 10;
            return Err(Error::too_large(format!(
                "a request by a key that the server does not know may be {limit} KiB at most"
            )));
        }
        let buckets = [(UNKNOWN_KEYS_FROM_ADDRESS, network_of(peer)), (UNKNOWN_KEYS, String::new())];
        self.throttles.take(&buckets, 1 + (signed.body.len() / BYTES_PER_UNKNOWN_UNIT) as u32, self.clock.now())
    }

    async fn grant(&self, id: &GrantId) -> Result<Option<Arc<Grant>>, Error> {
        self.store.read(|txn| Ok(txn.get::<Grant>(id))).await
    }

    async fn key_of(&self, id: &GrantId) -> Result<Option<BoundKey>, Error> {
        Ok(self.grant(id).await?.filter(|grant| grant.approval.is_some()).map(|grant| grant.key.clone()))
    }

    async fn deliver(&self, answer: GrantOutcome) -> Reply {
        match answer {
            GrantOutcome::Response { mut response, receipt } => {
                response.receipt = receipt.map(|claims| self.sign(RECEIPT_TYPE, &claims)).transpose()?;
                Ok(self.sign_jwts(*response).await?)
            }
            GrantOutcome::Refusal(refusal) => Err(refusal),
        }
    }

    /// RFC 9635 §5.
    pub async fn continue_grant(
        &self,
        signed: &SignedRequest<'_>,
        peer: IpAddr,
        id: &str,
        continuing: Continuing,
    ) -> Reply {
        let token = required_token(signed, Cause::NotContinuable, "continue.access_token")?;
        self.continue_with(signed, peer, id, token, continuing).await
    }

    pub(crate) async fn continue_with(
        &self,
        signed: &SignedRequest<'_>,
        peer: IpAddr,
        id: &str,
        token: &str,
        continuing: Continuing,
    ) -> Reply {
        let no_grant = || invalid_continuation("there is no such grant");
        let id = GrantId::parse(id).ok_or_else(no_grant)?;
        let grant = self.grant(&id).await?.ok_or_else(no_grant)?;
        match_token(&grant, token)?;
        let is_unknown = grant.owner.is_none() && !self.key_use(&grant.key).await?.is_client();
        if is_unknown && signed.body.is_empty() {
            let buckets = [(UNKNOWN_POLLS_FROM_ADDRESS, network_of(peer)), (UNKNOWN_POLLS, String::new())];
            self.throttles.take(&buckets, 1, self.clock.now())?;
        } else if is_unknown {
            self.admit_unknown_client(signed, peer)?;
        }
        // After the rate limits, since even a failure takes a turn at the writer.
        let proof = self.count_failed_proof(&id, self.verify(signed, &grant.key, Cause::Unauthenticated)).await?;

        let room;
        let step = match continuing {
            Continuing::Cancel => Step::Cancel,
            Continuing::Modify => {
                let message = Message::parse(signed.body)?;
                refuse_members(&message, &["interact_ref"], "a modification")?;
                room = self.room_for(&message).await;
                self.modification(room.weight.run(|| message.read())?, &grant).await?
            }
            Continuing::Post { hold } => {
                let step = poll_or_redemption(signed.body)?;
                // With no room it is answered at once, as any poll is: a wait is only a preference.
                if let (Step::Poll, Some(hold)) = (&step, hold)
                    && let Some(_held) = self.held_polls.hold(&id, is_unknown)
                {
                    self.hold_poll(&id, hold.min(MAX_LONG_POLL)).await?;
                }
                step
            }
        };
        let changes_grant = !matches!(step, Step::Poll);
        let call =
            ContinueRequest { grant: id, proof, token: Secret::new(token), content_digest: digest(signed.body), step };
        let answer = self.store.write(move |txn| continuation::continue_grant(txn, &call)).await;
        let answer = self.count_failed_proof(&grant.id, answer).await?;
        if changes_grant {
            self.announce_change(&grant.id);
        }
        self.deliver(answer).await
    }

    async fn modification(&self, request: GrantRequest, grant: &Grant) -> Result<Step, Error> {
        let wish = match &request.access_token {
            Some(wanted) => Some(self.wish(wanted, grant.owner.is_none()).await?.into()),
            None => None,
        };
        Ok(Step::Modify {
            wish,
            offered: request.interact.as_ref().map(|interact| self.offered(interact)).transpose()?,
            inquiry: self.inquiry(&request, grant.key.thumbprint()).await?.into(),
        })
    }

    /// Waits until the grant has news for its client (RFC 7240 §4.3).
    async fn hold_poll(&self, id: &GrantId, hold: Duration) -> Result<(), Error> {
        let deadline = Instant::now() + hold;
        loop {
            let wakeup = self.wakeups.listen(id);
            let quiet = |txn: &mut Txn| {
                Ok::<_, Error>(GrantChain::load(txn, id).is_some_and(|chain| has_nothing_to_tell(&chain)))
            };
            if self.wakeups.is_closed() || Instant::now() >= deadline || !self.store.read(quiet).await? {
                return Ok(());
            }
            let _ = timeout_at(deadline.min(Instant::now() + LONG_POLL_RECHECK), wakeup).await;
        }
    }

    pub(crate) fn announce_change(&self, grant: &GrantId) {
        self.wakeups.ring(grant);
        self.cleanup_wakeup.notify_one();
    }
}

pub(crate) fn required_token<'a>(signed: &'a SignedRequest, code: Cause, member: &str) -> Result<&'a str, Error> {
    let token = signed.gnap_token().map_err(|error| Error::new(code, error))?;
    token.ok_or_else(|| Error::new(code, format!("send `Authorization: GNAP <value of {member}>`")))
}

/// Members that belong only in a grant's first request.
fn refuse_members(message: &Message, members: &[&str], call: &str) -> Result<(), Error> {
    match ["client", "delegation", "ask", "existing_access_token"]
        .iter()
        .chain(members)
        .find(|member| message.has(member))
    {
        Some(member) => Err(Error::invalid(format!("`{member}` does not belong in {call} (RFC 9635 §5)"))),
        None => Ok(()),
    }
}

fn poll_or_redemption(body: &[u8]) -> Result<Step, Error> {
    if body.is_empty() {
        return Ok(Step::Poll);
    }
    let message = Message::parse(body)?;
    refuse_members(
        &message,
        &["access_token", "interact", "subject", "user"],
        "a POST to the continuation URI; to modify a grant, use PATCH",
    )?;
    message.check_small("a POST to the continuation URI")?;
    Ok(message.read::<GrantRequest>()?.interact_ref.map_or(Step::Poll, |interact_ref| Step::Redeem { interact_ref }))
}
