//! The verbs that run the authorization server, or open its database.

pub mod accounts;
pub mod backup;
pub mod serve;
