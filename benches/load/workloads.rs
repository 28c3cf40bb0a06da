//! What clients and resource servers ask of the server.

use agnap::random::reservation_id;
use anyhow::Result;
use serde_json::{Value, json};

use crate::deployment::{Deployment, RESOURCE_SERVER};
use crate::grants::{Grant, OPERATION, access, arguments, capped_access, round_robin};
use crate::measure::Measurement;
use crate::options::Load;
use crate::request::{Endpoint, Expected, Request};

/// A gateway settles at once all that ended while its last settlement was in flight: about half of 32 calls.
pub const SETTLEMENT_BATCH: usize = 16;
/// As with slow tools: so many calls are open that the server no longer has them in its cache.
pub const LATE_SETTLEMENT_BATCH: usize = 256;
const TREES_AT_DEPTH: usize = 100;

impl Deployment {
    pub async fn measure_grants(&self, load: Load) -> Result<Measurement> {
        let (mut next_client, access) = (round_robin(&self.clients), access());
        self.target().measure(load, || Ok(vec![self.root_request(next_client()?, &access)?])).await
    }

    pub async fn measure_introspection(&self, grants: &[Grant], load: Load) -> Result<Measurement> {
        let mut next_grant = round_robin(grants);
        let introspection = || {
            let body = json!({"access_token": next_grant()?.token});
            Ok(vec![self.as_resource_server(&self.introspection, body, Expected::ACTIVE)?])
        };
        self.target().measure(load, introspection).await
    }

    pub async fn measure_reserve_and_settle(&self, grants: &[Grant], batch: usize, load: Load) -> Result<Measurement> {
        let mut next_grant = round_robin(grants);
        let script = || {
            let ids: Vec<_> = (0..batch).map(|_| reservation_id()).collect();
            let mut script = ids.iter().map(|id| self.reserve(next_grant()?, id)).collect::<Result<Vec<_>>>()?;
            script.push(self.settle(&ids)?);
            Ok(script)
        };
        self.target().measure(load, script).await
    }

    /// Reservations alone, by grants that lie `depth` delegations below a root with a ceiling.
    pub async fn measure_reserve_at_depth(&self, depth: usize, load: Load) -> Result<Measurement> {
        let mut grants = self.roots(TREES_AT_DEPTH, &capped_access()).await?;
        for _ in 0..depth {
            grants = self.children(&Vec::from_iter(&grants)).await?;
        }
        let mut next_grant = round_robin(&grants);
        self.target().measure(load, || Ok(vec![self.reserve(next_grant()?, &reservation_id())?])).await
    }

    pub fn reserve(&self, grant: &Grant, id: &str) -> Result<Request> {
        let body = json!({
            "access_token": grant.token,
            "reservation": id,
            "proof_id": agnap::random::id(),
            "operation": OPERATION,
            "arguments": arguments(),
        });
        self.as_resource_server(&self.reservation, body, Expected::once(r#""decision":"allow""#))
    }

    pub fn settle(&self, ids: &[String]) -> Result<Request> {
        let settlements: Vec<_> = ids.iter().map(|id| json!({"reservation": id, "outcome": "used"})).collect();
        let all_used = Expected { fragment: r#""state":"used""#, times: ids.len() };
        let request = self.as_resource_server(&self.settlement, json!({"settlements": settlements}), all_used)?;
        Ok(Request { counted: false, ..request })
    }

    pub fn as_resource_server(&self, endpoint: &Endpoint, mut body: Value, expected: Expected) -> Result<Request> {
        body["resource_server"] = RESOURCE_SERVER.into();
        endpoint.signed(&self.resource_server, None, Some(&body), expected)
    }
}
