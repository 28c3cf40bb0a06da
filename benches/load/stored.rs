//! The server's rates with many grants already in its database.

use anyhow::Result;

use crate::deployment::Deployment;
use crate::grants::capped_access;
use crate::measure::Measurement;
use crate::options::Load;
use crate::workloads::SETTLEMENT_BATCH;

pub struct StoredRates {
    pub introspection: Measurement,
    pub reservation: Measurement,
    pub grant: Measurement,
}

/// Stores `in_use` times `spread` grants. The load uses `in_use` of them, taken evenly from old and new.
pub async fn measure(deployment: &Deployment, in_use: usize, spread: usize, load: Load) -> Result<StoredRates> {
    let mut grants = Vec::with_capacity(in_use);
    for _ in 0..spread {
        let mut slice = deployment.roots(in_use, &capped_access()).await?;
        slice.truncate(in_use.div_ceil(spread).min(in_use - grants.len()));
        grants.append(&mut slice);
    }
    Ok(StoredRates {
        introspection: deployment.measure_introspection(&grants, load).await?,
        reservation: deployment.measure_reserve_and_settle(&grants, SETTLEMENT_BATCH, load).await?,
        // Last, since it stores more.
        grant: deployment.measure_grants(load).await?,
    })
}
