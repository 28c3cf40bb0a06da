//! What the verbs print, and what they ask.

pub mod describe;
pub mod output;
pub mod qr;
