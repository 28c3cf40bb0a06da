//! The verbs that write configuration and access files, and that check them.

pub mod access;
pub mod doctor;
pub mod import;
pub mod init;
