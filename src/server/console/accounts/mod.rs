//! The pages about accounts: signing in, an owner's own settings, and administration.

pub mod admin;
pub mod governance;
pub mod own;
#[cfg(feature = "passkeys")]
pub mod passkeys;
pub mod sign_in;
