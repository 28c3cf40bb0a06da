//! Checking a request's `user` and `subject` (RFC 9635 §2.2, §2.4).

use time::Duration;

use crate::domain::error::Error;
use crate::domain::interaction::identity::{
    IdentityRequest, SubjectFormats, UserHint, is_user_reference, unknown_user,
};
use crate::protocol::{GrantRequest, ID_TOKEN_FORMAT, ID_TOKEN_TYPE, IdTokenClaims, RefOr, Timestamp, User};
use crate::service::Service;

/// An ID token that comes back is only a hint, so it is taken for this long after its end (RFC 9635 §2.4).
const HINT_GRACE: Duration = Duration::days(1);
const MAX_ASSERTIONS: usize = 4;

impl Service {
    /// `thumbprint` is that of the client's key.
    pub(crate) async fn inquiry(&self, request: &GrantRequest, thumbprint: &str) -> Result<IdentityRequest, Error> {
        let user = match &request.user {
            None => None,
            Some(RefOr::Value(user)) => Some(self.hints(user, thumbprint).await?),
            Some(RefOr::Reference(reference)) => {
                if !self.store.read(|txn| is_user_reference(txn, thumbprint, reference)).await? {
                    return Err(unknown_user("`user` is not an `opaque` identifier that was given to this key"));
                }
                Some(vec![UserHint::Pairwise(reference.clone())])
            }
        };
        let asked = |subject| SubjectFormats::from_request(subject, &self.settings.grant_endpoint());
        Ok(IdentityRequest { user, subject: request.subject.as_ref().map(asked).transpose()? })
    }

    async fn hints(&self, user: &User, thumbprint: &str) -> Result<Vec<UserHint>, Error> {
        if user.assertions.len() > MAX_ASSERTIONS {
            return Err(Error::invalid(format!("`user.assertions` may hold {MAX_ASSERTIONS} at most")));
        }
        let endpoint = self.settings.grant_endpoint();
        let mut hints = UserHint::all_in(&user.sub_ids, &endpoint)?;
        for assertion in user.assertions.iter().filter(|assertion| assertion.format == ID_TOKEN_FORMAT) {
            let claims = self.jwks().await?.verify(&assertion.value, ID_TOKEN_TYPE).filter(|claims: &IdTokenClaims| {
                let recent = self.clock.now() < Timestamp::from_seconds(claims.exp) + HINT_GRACE;
                recent && claims.iss == endpoint && claims.aud == thumbprint
            });
            let refusal = || unknown_user("the `id_token` is not one that this server gave this key in the last day");
            hints.push(UserHint::Pairwise(claims.ok_or_else(refusal)?.sub));
        }
        Ok(hints)
    }
}
