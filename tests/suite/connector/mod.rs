//! The MCP connector and the set-up verbs, judged by what real MCP servers received or did.

mod access;
mod calls;
mod doctor;
mod files;
mod import;
mod lifecycle;
mod peers;
mod pins;
mod sessions;
mod shell;
