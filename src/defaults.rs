//! Where the verbs look when they are told nothing.

pub const SERVER_CONFIG: &str = "agnap.toml";
pub const GATEWAY_CONFIG: &str = "gateway.toml";
/// Where a server without a configuration file keeps its state.
pub const LOCAL_DATA_DIR: &str = "agnap-data";
pub const SERVER_URL: &str = "http://localhost:4400";
pub const GATEWAY_URL: &str = "http://localhost:4401";
/// In the user's folder of settings.
pub const ATTESTOR_KEY: &str = "attestor.jwk";
