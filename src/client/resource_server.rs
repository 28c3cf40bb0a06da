//! The resource-server API: introspection, sets and derived tokens (RFC 9767), reserve and settle.

use std::collections::BTreeMap;
use std::sync::Arc;

use http::Method;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::sync::OnceCell;
use url::Url;

use super::{Agent, ClientError, Grant, Response, Signer, parse_url};
use crate::authority::Right;
use crate::net::load::Weight;
use crate::proof::PrivateKey;
use crate::protocol::{
    ActiveToken, DescribeOperations, GrantRequest, Introspect, MAX_SETTLEMENTS, OperationInfo, RESOURCE_DISCOVERY_PATH,
    RefOr, RegisterSet, RegisteredSet, Reserve, ReserveDecision, ReserveMany, ReserveResult, ReserveResults,
    ResourceDiscovery, ResourceServerKey, Secret, Settle, Settled, Settlement, SettlementState, TokenFormat,
};

/// A registered resource server's client of its authorization server. It is cheap to clone.
#[derive(Clone, Debug)]
pub struct ResourceServer(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    grant_endpoint: Url,
    id: String,
    signer: Signer,
    endpoints: OnceCell<Endpoints>,
}

#[derive(Debug)]
struct Endpoints {
    introspection: Url,
    reservation: Url,
    batch_reservation: Option<Url>,
    settlement: Url,
    operations: Url,
}

impl ResourceServer {
    /// A client for the resource server `id`. Endpoints are discovered on first use, so the server need not be up yet.
    pub fn new(grant_endpoint: Url, id: String, key: PrivateKey) -> Self {
        Self::with_signer(grant_endpoint, id, Signer::new(key))
    }

    /// A client with its own signer, whose proof method must be the one that is registered for `id`.
    pub fn with_signer(grant_endpoint: Url, id: String, signer: Signer) -> Self {
        Self(Arc::new(Inner { grant_endpoint, id, signer, endpoints: OnceCell::new() }))
    }

    pub fn grant_endpoint(&self) -> &Url {
        &self.0.grant_endpoint
    }

    pub fn signer(&self) -> &Signer {
        &self.0.signer
    }

    pub fn id(&self) -> &str {
        &self.0.id
    }

    /// The `resource_server` member of a request, such as a [`Reserve`].
    pub fn reference(&self) -> RefOr<ResourceServerKey> {
        RefOr::Reference(self.0.id.clone())
    }

    /// What the token allows here, or `None` if it is not active here, or does not hold all of `access`.
    /// The caller must still verify the request's proof against the token's `key`.
    pub async fn introspect(&self, token: &str, access: Option<&[Right]>) -> Result<Option<ActiveToken>, ClientError> {
        #[derive(Deserialize)]
        struct Liveness {
            active: bool,
        }

        let request = Introspect {
            resource_server: self.reference(),
            access_token: Secret::new(token),
            proof: None,
            access: access.map(<[Right]>::to_vec),
        };
        let response = self.post(|endpoints| &endpoints.introspection, &request).await?;
        response.parse::<Liveness>()?.active.then(|| response.parse()).transpose()
    }

    /// Checks one call and charges it to the allowance. Sending the same request again charges nothing more.
    pub async fn reserve(&self, request: &Reserve) -> Result<ReserveDecision, ClientError> {
        self.reserve_written(request).await
    }

    pub(super) async fn reserve_written(&self, request: &impl Serialize) -> Result<ReserveDecision, ClientError> {
        let response = self.post(|endpoints| &endpoints.reservation, request).await?;
        // A denial's `required_access` holds all of the call's arguments, and parsing it makes several copies.
        let weight = Weight::of(&response.body);
        weight.run(|| {
            if !weight.is_huge() {
                return response.parse();
            }
            let mut members: BTreeMap<String, Box<RawValue>> = response.parse()?;
            members.remove("required_access");
            Response { body: serde_json::to_vec(&members).unwrap_or_default(), ..response }.parse()
        })
    }

    /// Reserves a batch, and returns the results in order. `None` if the server takes them only one at a time.
    pub(super) async fn reserve_many(
        &self,
        reservations: Vec<&RawValue>,
    ) -> Result<Option<Vec<ReserveResult>>, ClientError> {
        let Some(url) = self.endpoints().await?.batch_reservation.clone() else { return Ok(None) };
        let request = ReserveMany { resource_server: self.reference(), reservations };
        let answer: ReserveResults = self.0.signer.request(Method::POST, url).json(&request).fetch().await?;
        let is_whole = answer.results.len() == request.reservations.len();
        is_whole
            .then_some(Some(answer.results))
            .ok_or(ClientError::State("the server did not answer each reservation once"))
    }

    /// Reports how any number of reserved calls came out. After an error, all may safely be sent again.
    pub async fn settle(&self, settlements: &[Settlement]) -> Result<Vec<SettlementState>, ClientError> {
        let mut states = Vec::with_capacity(settlements.len());
        for batch in settlements.chunks(MAX_SETTLEMENTS) {
            let request = Settle { resource_server: self.reference(), settlements: batch.to_vec() };
            let settled: Settled = self.post(|endpoints| &endpoints.settlement, &request).await?.parse()?;
            states.extend(settled.settlements);
        }
        Ok(states)
    }

    /// Gives the reference that stands for these rights (RFC 9767 §3.4). Tokens that are requested by it come in the
    /// first of `formats` that can be issued.
    pub async fn register(&self, access: Vec<Right>, formats: &[TokenFormat]) -> Result<String, ClientError> {
        let endpoint = self.discover().await?.resource_registration_endpoint;
        let url = parse_url(&endpoint.ok_or(ClientError::State("the server registers no resource sets"))?)?;
        let names = formats.iter().map(|format| format.name().to_owned()).collect();
        let request = RegisterSet {
            resource_server: self.reference(),
            access,
            token_formats_supported: (!formats.is_empty()).then_some(names),
            token_introspection_required: false,
        };
        let set: RegisteredSet = self.0.signer.request(Method::POST, url).json(&request).fetch().await?;
        Ok(set.resource_reference)
    }

    /// This server as a client, to wait for, use and cancel the grants that it [derives](Self::derive).
    pub fn agent(&self) -> Agent {
        Agent::with_signer(self.grant_endpoint().clone(), self.0.signer.clone()).named(self.id())
    }

    /// Requests part of the access of a token that this server was shown, to call another server (RFC 9767 §4).
    pub async fn derive(&self, existing: &str, access: Vec<Right>) -> Result<Grant, ClientError> {
        let existing_access_token = Some(Secret::new(existing));
        self.agent().request_with(GrantRequest { existing_access_token, ..GrantRequest::for_access(access) }).await
    }

    /// Gives consent pages this server's own words for its operations, in place of any given before.
    pub async fn describe_operations(&self, operations: &[OperationInfo]) -> Result<(), ClientError> {
        let request = DescribeOperations { resource_server: self.reference(), operations: operations.to_vec() };
        self.post(|endpoints| &endpoints.operations, &request).await?.success().map(drop)
    }

    /// The authorization server's discovery document (RFC 9767 §3.1), fetched afresh.
    pub async fn discover(&self) -> Result<ResourceDiscovery, ClientError> {
        let grant_endpoint = self.grant_endpoint();
        let url = parse_url(&(grant_endpoint.origin().ascii_serialization() + RESOURCE_DISCOVERY_PATH))?;
        let found: ResourceDiscovery = self.0.signer.unsigned(Method::GET, url.clone()).fetch().await?;
        if parse_url(&found.grant_request_endpoint)? != *grant_endpoint {
            let cause =
                format!("the server's grant endpoint is {}, not {grant_endpoint}", found.grant_request_endpoint);
            return Err(ClientError::InvalidResponse { url: url.into(), cause });
        }
        Ok(found)
    }

    async fn post(&self, pick: fn(&Endpoints) -> &Url, content: &impl Serialize) -> Result<Response, ClientError> {
        let url = pick(self.endpoints().await?).clone();
        self.0.signer.request(Method::POST, url).json(content).send().await
    }

    async fn endpoints(&self) -> Result<&Endpoints, ClientError> {
        if let Some(endpoints) = self.0.endpoints.get() {
            return Ok(endpoints);
        }
        // Outside the cell's lock: while the server hangs, callers must not queue for one time-out each.
        let found = self.discover().await?;
        let endpoints = Endpoints {
            introspection: parse_url(&found.introspection_endpoint)?,
            reservation: parse_url(&found.reservation_endpoint)?,
            batch_reservation: found.batch_reservation_endpoint.as_deref().map(parse_url).transpose()?,
            settlement: parse_url(&found.settlement_endpoint)?,
            operations: parse_url(&found.operations_endpoint)?,
        };
        Ok(self.0.endpoints.get_or_init(|| async { endpoints }).await)
    }
}
