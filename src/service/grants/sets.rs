//! Writing out the references to resource sets that a request holds (RFC 9767 §3.4).

use super::client::MAX_UNKNOWN_CLIENT_BYTES;
use crate::authority::Right;
use crate::domain::directory::sets::{Expansion, has_reference};
use crate::domain::token::request::check_labels;
use crate::domain::{Error, RequestedAccess, RequestedTokens};
use crate::service::Service;

const MAX_EXPANDED_BYTES: usize = 2 << 20;

impl Service {
    /// Puts each set's rights in the place of its reference. Without a reference it costs no query.
    pub(crate) async fn expand_sets(&self, access: &mut Vec<Right>) -> Result<Option<Expansion>, Error> {
        if !has_reference(access) {
            return Ok(None);
        }
        let expansion = self.store.read(|txn| Expansion::of(txn, access)).await?;
        *access = expansion.bounded()?;
        Ok(Some(expansion))
    }

    /// Checks requested tokens, and writes their sets out. A reference is no way around a body's limit.
    pub(super) async fn requested_access(
        &self,
        mut tokens: RequestedTokens,
        is_unknown: bool,
    ) -> Result<RequestedAccess, Error> {
        check_labels(&tokens)?;
        if !tokens.as_slice().iter().any(|token| has_reference(&token.items)) {
            return Ok(RequestedAccess::new(tokens));
        }
        let (limit, mut bytes) = (if is_unknown { MAX_UNKNOWN_CLIENT_BYTES } else { MAX_EXPANDED_BYTES }, 0);
        for token in tokens.as_mut_slice() {
            token.kind.format = self.expand_sets(&mut token.items).await?.and_then(|expansion| expansion.format);
            bytes += serde_json::json!(token.items).to_string().len();
            if bytes > limit {
                let limit = limit >> 10;
                return Err(Error::too_large(format!(
                    "with its resource sets written out, the request is over {limit} KiB"
                )));
            }
        }
        Ok(RequestedAccess::new(tokens))
    }
}
