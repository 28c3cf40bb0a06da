//! The files that users hand us: keys, access rights and configuration. Every error names its file.

use std::fmt::Display;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustls_pki_types::CertificateDer;
use rustls_pki_types::pem::PemObject;
use serde_json::Value;

use crate::authority::{Right, json, parse_access};
use crate::proof::{BoundKey, Certificate, PrivateKey, ProofMethod, PublicKey};
use crate::random;

/// The mode of a file that only its owner can read.
pub(crate) const PRIVATE: u32 = 0o600;

#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct FileError {
    path: PathBuf,
    cause: String,
}

impl FileError {
    pub fn new(path: &Path, cause: impl Display) -> Self {
        Self { path: path.to_owned(), cause: cause.to_string() }
    }
}

/// Reads UTF-8 text, without the byte order mark that Windows editors add.
pub(crate) fn read_text(path: &Path) -> Result<String, FileError> {
    let text = fs::read_to_string(path).map_err(|error| FileError::new(path, error))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

pub fn read_json(path: &Path) -> Result<Value, FileError> {
    parse_json(path, &read_text(path)?)
}

fn parse_json(path: &Path, text: &str) -> Result<Value, FileError> {
    json::parse(text.as_bytes()).map_err(|error| FileError::new(path, error))
}

#[cfg(any(feature = "gateway", feature = "server"))]
pub(crate) fn read_toml<T: serde::de::DeserializeOwned>(path: &Path) -> Result<T, FileError> {
    toml::from_str(&read_text(path)?).map_err(|error| FileError::new(path, error))
}

/// Reads a public JWK, or a certificate in PEM.
pub fn read_public_key(path: &Path) -> Result<PublicKey, FileError> {
    Ok(read_bound_key(path, ProofMethod::default())?.key().clone())
}

/// As [`read_public_key`], keeping the format.
pub fn read_bound_key(path: &Path, method: ProofMethod) -> Result<BoundKey, FileError> {
    let text = read_text(path)?;
    let key = match is_pem(&text) {
        true => Certificate::from_pem(&text).map(|certificate| BoundKey::certified(certificate, method)),
        false => PublicKey::from_jwk(&parse_json(path, &text)?).map(|key| BoundKey::new(key, method)),
    };
    key.map_err(|error| FileError::new(path, error))
}

/// Reads a private JWK, or a private key in PEM.
pub fn read_private_key(path: &Path) -> Result<PrivateKey, FileError> {
    let text = read_text(path)?;
    let key = if is_pem(&text) { PrivateKey::from_pem(&text) } else { PrivateKey::from_jwk(&parse_json(path, &text)?) };
    key.map_err(|error| FileError::new(path, error))
}

fn is_pem(text: &str) -> bool {
    text.lines().any(|line| line.starts_with("-----BEGIN "))
}

/// Reads every certificate of a PEM file, which must hold at least one.
pub fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, FileError> {
    match CertificateDer::pem_slice_iter(read_text(path)?.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if certificates.is_empty() => Err(FileError::new(path, "it holds no certificate in PEM")),
        read => read.map_err(|error| FileError::new(path, error)),
    }
}

/// Reads a JSON array of access rights.
pub fn read_access(path: &Path) -> Result<Vec<Right>, FileError> {
    parse_access(&read_json(path)?).map_err(|error| FileError::new(path, error))
}

/// Replaces a file, all at once, with one that only its owner can read.
pub fn write_private(path: &Path, contents: &[u8]) -> Result<(), FileError> {
    via_temporary(path, contents, |temporary| fs::rename(temporary, path))
}

/// As [`write_private`], but a file that is already there stays, even one that another process has just made.
#[cfg(feature = "server")]
pub(crate) fn create_private_once(path: &Path, contents: &[u8]) -> Result<(), FileError> {
    if path.exists() {
        return Ok(());
    }
    via_temporary(path, contents, |temporary| match fs::hard_link(temporary, path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        linked => linked,
    })
}

/// Writes a temporary file, and has `place` move or link it. It may hold a secret, so it is removed in any case.
fn via_temporary(path: &Path, contents: &[u8], place: impl FnOnce(&Path) -> io::Result<()>) -> Result<(), FileError> {
    let temporary = path.with_extension(format!("{}.tmp", random::id()));
    let placed = write_new(&temporary, contents, PRIVATE).and_then(|()| place(&temporary));
    _ = fs::remove_file(temporary);
    placed.map_err(|error| FileError::new(path, error))
}

/// Makes a file that must not exist yet, whole or not at all. `mode` is for Unix.
#[cfg_attr(not(unix), expect(unused_variables))]
pub(crate) fn write_new(path: &Path, contents: &[u8], mode: u32) -> io::Result<()> {
    let mut options = fs::File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, mode);
    let mut file = options.write(true).create_new(true).open(path)?;
    file.write_all(contents).and_then(|()| file.sync_all()).inspect_err(|_| _ = fs::remove_file(path))
}

/// Makes a folder, if it is missing, that only its owner can enter.
#[cfg(feature = "server")]
pub(crate) fn create_private_dir(path: &Path) -> Result<(), FileError> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path).map_err(|error| FileError::new(path, error))
}
