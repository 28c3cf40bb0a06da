//! Requesting a grant (RFC 9635 §2).

use std::net::IpAddr;
use std::sync::Arc;

use super::client::{ClientInstance, ClientRef};
use super::identity::IdentityCommand;
use super::signing::SignedOutcome;
use crate::domain::directory::index::{self, ATTESTORS};
use crate::domain::directory::keys;
use crate::domain::grant::request::{self, NewGrant, RequestKind, check_display, unknown_asker};
use crate::domain::grant::revision::Revision;
use crate::domain::grant::statements::{Assertion, Attestation, VerificationContext, Verified, unknown_parent};
use crate::domain::metrics::Series;
use crate::domain::token::derivation::{Derivation, not_active};
use crate::domain::{
    By, Cause, Error, Grant, GrantError, GrantId, Index, InteractionOptions, KeyUse, RequestedAccess, RequestedTokens,
    Rule, TokenKind, TokenRef, TokenSpec, Txn, VerifiedResourceServer,
};
use crate::proof::{BoundKey, PublicKey, SignedRequest, VerifiedKey};
use crate::protocol::{AttestationClaims, OneOrMany, Secret};
use crate::service::Service;

/// How many attestors are tried for runtime evidence whose header names no key.
const MAX_UNNAMED_ATTESTORS: usize = 256;

/// Who a request says it is from, and what it rests on. Nothing is proved yet.
pub struct ClientClaim {
    pub client: ClientRef,
    pub basis: Basis,
    /// A runtime's attestation, as a compact JWS.
    pub attestation: Option<String>,
}

/// What a requested grant would rest on.
pub enum Basis {
    /// Its owner's decision, or a standing rule.
    Root,
    /// A parent's assertion, as a compact JWS.
    Assertion(String),
    /// The asker's own grant, by its id.
    Ask(String),
    /// A token that a resource server was shown (RFC 9767 §4).
    Token(Secret),
}

/// A client that has proved its claim, and is within the rate limits.
pub struct AdmittedClient {
    client: ClientInstance,
    proof: VerifiedKey,
    attestation: Option<Verified<AttestationClaims>>,
    kind: RequestKind,
    is_unknown: bool,
}

impl AdmittedClient {
    pub fn client(&self) -> &ClientInstance {
        &self.client
    }
}

/// What an admitted client asks for.
pub struct GrantCommand {
    pub access: Access,
    pub interaction: Option<InteractionOptions>,
    pub identity: IdentityCommand,
}

pub enum Access {
    Tokens(RequestedTokens),
    /// One token for all that the client's, or its attestor's, standing rule allows.
    Standing,
    /// Only who the owner is (RFC 9635 §1.6.7).
    Nothing,
}

impl Service {
    /// Checks a request's proof and signed statements.
    pub async fn admit_client(
        &self,
        signed: &SignedRequest<'_>,
        peer: IpAddr,
        claim: ClientClaim,
    ) -> Result<AdmittedClient, Error> {
        let client = self.resolve_client(claim.client, matches!(claim.basis, Basis::Token(_)), signed).await?;
        let (proof, key) = (self.verify(signed, &client.key)?, &client.key);
        check_display(&client.display)?;
        let context =
            VerificationContext { settings: &self.settings, now: self.clock.now(), thumbprint: key.thumbprint() };
        let kind = self.verify_basis(claim.basis, &proof, &context).await?;
        let attestation = match claim.attestation.as_deref().map(Attestation::parse).transpose()? {
            Some(evidence) => Some(evidence.verify(&self.attestors_for(&evidence).await?, &context)?),
            None => None,
        };
        let is_known = |key: &KeyUse| key.owner_in_force().is_some() || key.is_client();
        let is_unknown = match (&kind, &attestation) {
            (RequestKind::Root, Some(attestation)) => self.rule_for(key, Some(&attestation.signer)).await?.is_none(),
            // The transaction looks again, so a hit in the cache saves a query.
            (RequestKind::Root, None) => {
                !self.store.cached::<KeyUse>(key.thumbprint()).is_some_and(|key| is_known(&key))
                    && !is_known(&*self.key_use(key).await?)
            }
            _ => false,
        };
        if is_unknown {
            self.admit_unknown_client(signed, peer)?;
        }
        Ok(AdmittedClient { client, proof, attestation, kind, is_unknown })
    }

    /// Makes a grant, which is issued at once or left waiting for its owner.
    pub async fn request_grant(
        &self,
        client: AdmittedClient,
        command: GrantCommand,
    ) -> Result<SignedOutcome, GrantError> {
        let AdmittedClient { client, proof, attestation, kind, is_unknown } = client;
        let access = match command.access {
            Access::Tokens(tokens) => self.requested_access(tokens, is_unknown).await?,
            Access::Standing => {
                let rule =
                    self.rule_for(&client.key, attestation.as_ref().map(|attestation| &attestation.signer)).await?;
                let items = Rule::standing_access(rule.as_deref(), self.clock.now())?;
                let token = TokenSpec { label: None, items, kind: TokenKind::default() };
                self.requested_access(OneOrMany::One(token), is_unknown).await?
            }
            Access::Nothing if matches!(kind, RequestKind::Root) => RequestedAccess::no_tokens(),
            Access::Nothing => return Err(Error::invalid("`access_token` is missing").into()),
        };
        command.interaction.iter().try_for_each(|options| self.check_push(options))?;
        let identity = self.identity_request(command.identity, client.key.thumbprint()).await?;
        let revision = Revision { access, interaction: command.interaction, identity };
        let new = NewGrant { proof, display: client.display, attestation, kind, revision };
        let outcome = self.store.write(move |txn| request::request_grant(txn, &new)).await;
        // A root that is denied has no log, and commits nothing.
        if outcome.as_ref().is_err_and(|error| error.cause == Cause::Denied) {
            self.store.totals().add(Series::find("denials", "request_denied"));
        }
        Ok(self.sign_outcome(outcome??).await?)
    }

    async fn verify_basis(
        &self,
        basis: Basis,
        proof: &VerifiedKey,
        context: &VerificationContext<'_>,
    ) -> Result<RequestKind, Error> {
        let key = proof.key().key();
        Ok(match basis {
            Basis::Root => RequestKind::Root,
            Basis::Assertion(compact) => {
                let (assertion, parent) = Assertion::parse(&compact)?;
                let parent_key = self.key_of(&parent).await?.ok_or_else(unknown_parent)?;
                let mut assertion = assertion.verify(&parent_key, context)?;
                self.expand_sets(&mut assertion.claims.access).await?;
                RequestKind::Child { assertion, parent }
            }
            Basis::Ask(id) => {
                let asker = GrantId::parse(&id).ok_or_else(unknown_asker)?;
                self.key_of(&asker).await?.filter(|held| held == key).ok_or_else(unknown_asker)?;
                RequestKind::Ask { asker }
            }
            Basis::Token(existing) => {
                let directory = self.directory().await?;
                let server =
                    (directory.resource_servers.values().find(|server| server.key == *key)).ok_or_else(|| {
                        Error::unauthenticated("only a resource server, with its own key, derives a token")
                    })?;
                let caller = VerifiedResourceServer { id: server.id.clone(), proof: proof.clone() };
                let existing = TokenRef::new(existing.expose());
                let parent = existing.grant.clone().ok_or_else(not_active)?;
                RequestKind::Derived { parent, derivation: Derivation { caller, existing } }
            }
        })
    }

    /// Refuses a push to where the server may not call (RFC 9635 §11.34).
    pub(super) fn check_push(&self, options: &InteractionOptions) -> Result<(), Error> {
        let Some(uri) = options.push_uri().and_then(|uri| uri.parse().ok()) else { return Ok(()) };
        self.outbound
            .check(&uri)
            .map_err(|why| Error::invalid(format!("`interact.finish.uri` cannot be called: {why}")))
    }

    /// The key of an approved grant.
    async fn key_of(&self, id: &GrantId) -> Result<Option<PublicKey>, Error> {
        self.look_up(|txn| Some(txn.get::<Grant>(id).filter(|grant| grant.was_approved())?.key.key().clone())).await
    }

    async fn rule_for(&self, client: &BoundKey, attestor: Option<&PublicKey>) -> Result<Option<Arc<Rule>>, Error> {
        self.look_up(|txn| keys::rule_for_request(txn, client.key(), attestor)).await
    }

    /// The keys of the standing rules' attestors that may have signed evidence which does not carry its key.
    async fn attestors_for(&self, evidence: &Attestation<'_>) -> Result<Vec<PublicKey>, Error> {
        let indexes = match (&evidence.introduced, evidence.kid()) {
            (Some(_), _) => return Ok(Vec::new()),
            (None, Some(kid)) => vec![By::AttestorKid(kid).id()],
            (None, None) => self.store.ids::<Index>(ATTESTORS, "", MAX_UNNAMED_ATTESTORS).await?,
        };
        let rules = |txn: &mut Txn| txn.find_each(&indexes, |txn, id| Some(index::find_by_id::<Rule>(txn, id)));
        Ok(self.look_up(rules).await?.concat().iter().map(|rule| rule.key.clone()).collect())
    }
}
