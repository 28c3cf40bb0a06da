//! A private temporary folder.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};

use crate::{files, random};

/// Short, since the path of a socket inside it may have only about 100 bytes.
const RANDOM_CHARS: usize = 12;

/// Dropping it removes the folder and all that it holds.
pub(crate) struct ScratchFolder(PathBuf);

impl ScratchFolder {
    pub fn new(prefix: &str) -> Result<Self> {
        let temporary = env::temp_dir().canonicalize().context("the folder for temporary files")?;
        let path = temporary.join(format!("{prefix}-{:.RANDOM_CHARS$}", random::id()));
        files::create_private_dir(&path)?;
        Ok(Self(path))
    }

    /// It leads through no link.
    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for ScratchFolder {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_dir_all(&self.0) {
            tracing::debug!(%error, folder = %self.0.display(), "a temporary folder stays");
        }
    }
}
