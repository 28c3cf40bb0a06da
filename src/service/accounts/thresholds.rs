//! The threshold above which an owner must answer a challenge to approve.

use std::sync::Arc;

use crate::domain::Error;
use crate::domain::directory::changes;
use crate::domain::interaction::confirmation::OwnThreshold;
use crate::protocol::{Threshold, Thresholds};
use crate::service::Service;
use crate::service::acting::ActingOwner;

impl Service {
    pub async fn thresholds(&self, acting: &ActingOwner) -> Result<Thresholds, Error> {
        let own = self.store.read(|txn| Ok::<_, Error>(OwnThreshold::of(txn, &acting.owner))).await?;
        Ok(Thresholds { owner: own.0.clone(), operator: self.settings.threshold.clone() })
    }

    pub async fn set_threshold(&self, acting: &ActingOwner, threshold: Threshold) -> Result<Thresholds, Error> {
        threshold.check().map_err(Error::invalid)?;
        let record = Arc::new(OwnThreshold(threshold.clone()));
        self.write_as_owner(acting, move |txn, owner| {
            let id = OwnThreshold::id(txn, owner);
            txn.lock::<OwnThreshold>(&id);
            txn.put::<OwnThreshold>(&id, record.clone());
            changes::record(txn, &owner.actor(), "threshold_set", format!("owner {}", owner.name));
            Ok(())
        })
        .await?;
        Ok(Thresholds { owner: threshold, operator: self.settings.threshold.clone() })
    }
}
