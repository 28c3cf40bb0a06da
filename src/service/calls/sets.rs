//! Registering resource sets, and writing out the references to them that a message holds (RFC 9767 §3.4).

use crate::authority::Right;
use crate::domain::directory::sets::{self, Expansion, Registration, has_reference};
use crate::domain::error::Error;
use crate::domain::token::request::RequestedAccess;
use crate::proof::SignedRequest;
use crate::protocol::{OneOrMany, RegisterSet, RegisteredSet, TokenRequest};
use crate::service::Service;
use crate::service::grants::client::MAX_UNKNOWN_KEY_BYTES;

const MAX_EXPANDED_BYTES: usize = 2 << 20;

impl Service {
    pub async fn register_set(&self, signed: &SignedRequest<'_>) -> Result<RegisteredSet, Error> {
        let (caller, mut request, _room) = self.authenticate::<RegisterSet>(signed).await?;
        self.expand_sets(&mut request.access).await?;
        let (registration, instance_id) = (Registration::try_from(request)?, Some(caller.id.clone()));
        let resource_reference =
            self.write_as(caller, 1, move |txn, caller| sets::register(txn, caller, &registration)).await?;
        Ok(RegisteredSet { resource_reference, instance_id, introspection_endpoint: None })
    }

    /// Puts each set's rights in the place of its reference. Without a reference it costs no query.
    pub(crate) async fn expand_sets(&self, access: &mut Vec<Right>) -> Result<Option<Expansion>, Error> {
        if !has_reference(access) {
            return Ok(None);
        }
        let expansion = self.store.read(|txn| Expansion::of(txn, access)).await?;
        *access = expansion.bounded()?;
        Ok(Some(expansion))
    }

    /// The tokens that a request asks for, with their sets written out. A reference is no way around a body's limit.
    pub(crate) async fn wish(
        &self,
        request: &OneOrMany<TokenRequest>,
        is_unknown: bool,
    ) -> Result<RequestedAccess, Error> {
        let wish = RequestedAccess::from_request(request)?;
        if !wish.wanted.as_slice().iter().any(|token| has_reference(&token.items)) {
            return Ok(wish);
        }
        let limit = if is_unknown { MAX_UNKNOWN_KEY_BYTES } else { MAX_EXPANDED_BYTES };
        let (mut wanted, mut bytes) = (wish.wanted, 0);
        for token in wanted.as_mut_slice() {
            token.form.format = self.expand_sets(&mut token.items).await?.and_then(|expansion| expansion.format);
            bytes += serde_json::json!(token.items).to_string().len();
            if bytes > limit {
                let limit = limit >> 10;
                return Err(Error::too_large(format!(
                    "with its resource sets written out, the request is over {limit} KiB"
                )));
            }
        }
        Ok(RequestedAccess::new(wanted))
    }
}
