//! The pages about accounts: signing in, an owner's own settings, and administration.

mod admin;
mod governance;
mod own;
#[cfg(feature = "passkeys")]
mod passkeys;
mod sign_in;

use super::Routes;

pub fn routes() -> Routes {
    let pages = sign_in::routes().merge(own::routes()).merge(governance::routes()).merge(admin::routes());
    #[cfg(feature = "passkeys")]
    let pages = pages.merge(passkeys::routes());
    pages
}
