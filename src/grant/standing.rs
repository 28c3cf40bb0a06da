//! What a request with `standing_access` asks for.

use super::directory::Directory;
use crate::authority::Right;
use crate::proof::PublicKey;
use crate::protocol::{GnapError, Timestamp};

impl Directory {
    /// The unexpired items of the attestor's rule or, without one, of the client's.
    pub fn standing_access(
        &self,
        client: &PublicKey,
        attestor: Option<&PublicKey>,
        now: Timestamp,
    ) -> Result<Vec<Right>, GnapError> {
        let rule = self.rule_for_request(client, attestor);
        let access: Vec<Right> = rule
            .iter()
            .flat_map(|(_, rule)| &rule.items)
            .map(|item| item.right.clone())
            .filter(|right| right.validity().not_after.is_none_or(|end| now < Timestamp::from(end)))
            .collect();
        if access.is_empty() {
            return Err(GnapError::request_denied("no standing rule gives this client any access"));
        }
        Ok(access)
    }
}
