//! Access rights: parse them, check a call against one, compare two, and describe one in plain words.
//!
//! `spec/agent-profile.md` is the normative text. Nothing here does I/O or reads a clock.

mod call;
mod ceiling;
mod constraint;
mod error;
mod item;
pub mod json;
pub mod limits;
mod number;
mod pattern;
mod read;
#[cfg(feature = "server")]
mod rewrite;
mod right;
mod typed;
mod validity;
mod words;

pub use call::Call;
pub use ceiling::{Ceiling, Ceilings, Window};
pub use constraint::{PathArgument, Step};
pub use error::{Denial, InvalidAccess, Wider};
pub use json::JsonError;
pub use number::{add_exactly, parse_decimal};
pub use right::{Right, parse_access};
pub use validity::Validity;
#[cfg(feature = "server")]
pub(crate) use words::quoted;
pub use words::{ActionDescription, ArgumentDescription, Description, visible};
