//! Keys and proofs.
