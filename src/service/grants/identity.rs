//! Checking what a request says of its user (RFC 9635 §2.2, §2.4).

use time::Duration;

use crate::domain::interaction::identity::{IdentityRequest, check_hints, is_user_reference, unknown_user};
use crate::domain::{Error, SubjectFormats, UserHint};
use crate::protocol::{ID_TOKEN_TYPE, IdTokenClaims, Timestamp};
use crate::service::Service;

/// How long after its end an ID token is taken. One that comes back is only a hint (RFC 9635 §2.4).
const HINT_GRACE: Duration = Duration::days(1);

/// Whom a client expects, and what it asks to be told. A member that is `None` stays as it was (RFC 9635 §5.3).
#[derive(Default)]
pub struct IdentityCommand {
    pub user: Option<ExpectedUser>,
    pub subject: Option<Option<SubjectFormats>>,
}

pub enum ExpectedUser {
    /// An id that the server gave this client (RFC 9635 §2.4.1).
    Reference(String),
    Described {
        hints: Vec<UserHint>,
        id_tokens: Vec<String>,
    },
}

impl Service {
    /// Checks the references and ID tokens in a command, for the client with this key thumbprint.
    pub(super) async fn identity_request(
        &self,
        command: IdentityCommand,
        thumbprint: &str,
    ) -> Result<IdentityRequest, Error> {
        let user = match command.user {
            None => None,
            Some(ExpectedUser::Reference(reference)) => {
                if !self.store.read(|txn| is_user_reference(txn, thumbprint, &reference)).await? {
                    return Err(unknown_user("`user` is not an `opaque` identifier that was given to this key"));
                }
                Some(vec![UserHint::Pairwise(reference)])
            }
            Some(ExpectedUser::Described { mut hints, id_tokens }) => {
                check_hints(&hints)?;
                for token in id_tokens {
                    hints.push(UserHint::Pairwise(self.subject_of(&token, thumbprint).await?));
                }
                Some(hints)
            }
        };
        command.subject.iter().flatten().try_for_each(|asked| check_hints(&asked.about))?;
        Ok(IdentityRequest { user, subject: command.subject })
    }

    async fn subject_of(&self, id_token: &str, thumbprint: &str) -> Result<String, Error> {
        let claims = self.jwks().await?.verify(id_token, ID_TOKEN_TYPE).filter(|claims: &IdTokenClaims| {
            let recent = self.clock.now() < Timestamp::from_seconds(claims.exp) + HINT_GRACE;
            recent && claims.iss == self.settings.grant_endpoint() && claims.aud == thumbprint
        });
        let foreign = || unknown_user("the `id_token` is not one that this server gave this key in the last day");
        Ok(claims.ok_or_else(foreign)?.sub)
    }
}
