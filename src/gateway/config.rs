//! What the readers of `gateway.toml` share. Each part of the gateway reads its own part of that file.

use std::fmt::Display;
use std::path::Path;

use crate::files::FileError;
use crate::public_url::is_secure;

/// Returns early with this message, as a [`ConfigError`] or a `String`, unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $message:literal) => {
        if !$condition {
            return Err(format!($message).into());
        }
    };
}
pub(super) use ensure;

/// The folder against which a configuration file's relative paths resolve.
pub(super) fn folder_of(file: &Path) -> &Path {
    file.parent().unwrap_or(Path::new(""))
}

/// Refuses a URL without TLS. It is for those whose answers decide what runs, or are credentials.
pub(super) fn require_tls(url: &url::Url) -> Result<(), ConfigError> {
    ensure!(is_secure(url), "it must start with https://, or with http:// for localhost");
    Ok(())
}

/// A fault in the configuration, with the way to where it stands.
#[derive(Debug, thiserror::Error, derive_more::From)]
#[error("{0}")]
pub(crate) struct ConfigError(String);

impl ConfigError {
    pub fn new(cause: impl Display) -> Self {
        Self(cause.to_string())
    }
}

impl From<FileError> for ConfigError {
    fn from(error: FileError) -> Self {
        Self::new(error)
    }
}

pub(super) trait Within<T> {
    /// Says where in the configuration an error arose.
    fn within(self, place: impl Display) -> Result<T, ConfigError>;
}

impl<T, E: Display> Within<T> for Result<T, E> {
    fn within(self, place: impl Display) -> Result<T, ConfigError> {
        self.map_err(|cause| ConfigError(format!("{place}: {cause}")))
    }
}
