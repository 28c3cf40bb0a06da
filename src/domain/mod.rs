//! The rules of grants, tokens, the ledger and the directory, as pure functions of records, the time and a random seed.
//!
//! Each takes a [`Txn`]. The store may run a transaction several times, and keeps the run whose reads proved current.

/// Implements [`Record`] for a type, given its table, its prefix, and those of its [`Columns`] that it fills.
macro_rules! record {
    ($type:ty, $table:ident, $prefix:literal $(, |$record:ident| { $($column:ident: $value:expr),+ $(,)? })?) => {
        impl $crate::domain::Record for $type {
            const TABLE: $crate::domain::Table = $crate::domain::Table::$table;
            const PREFIX: &'static str = $prefix;

            $(fn columns(&self) -> $crate::domain::Columns {
                let $record = self;
                $crate::domain::Columns { $($column: $value,)+ ..Default::default() }
            })?
        }
    };
}

pub mod allowance;
pub mod audit;
pub mod directory;
pub mod error;
pub mod grant;
pub mod ids;
pub mod instance;
pub mod interaction;
pub mod interrupt;
pub mod ledger;
pub mod master_secret;
pub mod metrics;
pub mod one_time;
pub mod settings;
pub mod token;
pub mod txn;

pub use allowance::node::{DelegatedItem, Node, NodeRef, NodeSource};
pub use allowance::{Placement, Plan, attach_to_paths, first_containing, why_wider};
pub use audit::AuditPreview;
pub use directory::account::{Account, Method, Session};
pub use directory::changes::ChangeLog;
pub use directory::index::{By, Index};
pub use directory::keys::KeyUse;
pub use directory::sweep::OwnerSweep;
pub use directory::{
    Directory, Edit, Epoch, Otherwise, Owner, OwnerRef, Patterns, RegisteredClient, ResourceServer, Rule, RuleItem,
    VerifiedResourceServer,
};
pub use error::{Cause, Error};
pub use grant::chain::{AllowancePath, GrantChain};
pub use grant::model::{Grant, Origin};
pub use grant::outcome::{GrantError, GrantOutcome};
pub use grant::state::PendingRequest;
pub use ids::{GrantId, Seed, TOKEN_PREFIX};
pub use interaction::model::{Callback, Interaction, ReleasedSubject, StartModes, SubjectFormats, UserHint};
pub use interaction::start::InteractionOptions;
pub use interrupt::consent::{HeldApproval, ShownRequest};
pub use interrupt::{Interrupt, Question, Thread};
pub use ledger::input::ReserveInput;
pub use ledger::reservation::{ChargedCall, Reservation};
pub use master_secret::MasterSecret;
pub use one_time::{OneTimeValue, consume_proof, one_time_id};
pub use settings::Settings;
pub use token::introspection::TokenRef;
pub use token::issue::IssuedToken;
pub use token::model::{DerivedFrom, RequestedTokens, Token, TokenKind, TokenSpec};
pub use token::request::RequestedAccess;
pub use txn::{AnyRecord, Columns, Decode, Key, Lock, Record, Table, Txn};
