//! What every layer may know of the request that it serves, and of the load on its listener.

pub mod context;
pub mod load;
pub mod parse_budget;
pub mod shares;
pub mod trace_parent;
pub mod waiting;
