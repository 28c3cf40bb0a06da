//! Access rights.
