//! Turns a path as an agent wrote it into the one file that a tool on this machine will touch.

use std::ffi::{OsStr, OsString};
use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};

use tokio::sync::RwLock;
use unicode_normalization::UnicodeNormalization;

/// Linux's own limits.
const MAX_PATH_BYTES: usize = 4096;
const MAX_LINKS: usize = 40;

/// Resolves paths on the file system that a tool shares with the gateway.
pub(super) struct PathResolver {
    /// Where the tool is known to work. Relative paths start at the first.
    pub folders: Vec<PathBuf>,
    home: Option<PathBuf>,
    /// A lock that a call holds exclusively if it can move a link into another call's path.
    pub moves: RwLock<()>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum PathError {
    #[error("it is longer than {MAX_PATH_BYTES} bytes")]
    TooLong,
    #[error("it leads through more than {MAX_LINKS} links")]
    Loop,
    #[error("it is relative; give an absolute path")]
    Relative,
    #[error("several files have names that differ from it only in Unicode form or case")]
    Ambiguous,
    #[error("it ends in a space or a quote, which some tools strip")]
    Strippable,
    #[error("it leads to a name that is not UTF-8")]
    NotText,
    #[error("{0}")]
    Unreadable(#[from] io::Error),
}

pub(super) fn expand_home(text: &str, home: Option<&Path>) -> PathBuf {
    match (Path::new(text).strip_prefix("~"), home) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => text.into(),
    }
}

impl PathResolver {
    pub fn new(folders: Vec<PathBuf>, home: Option<PathBuf>) -> Self {
        // Agents write a folder either way, where it is reached through a link.
        let real: Vec<_> = folders.iter().filter_map(|folder| folder.canonicalize().ok()).collect();
        Self { folders: [folders, real].concat(), home, moves: RwLock::default() }
    }

    pub fn expand(&self, text: &str) -> PathBuf {
        expand_home(text, self.home.as_deref())
    }

    /// An absolute path with no link, `.` or `..` in it. `fallback` is the base for a tool with no known folder.
    pub fn resolve(&self, text: &str, fallback: Option<&Path>) -> Result<String, PathError> {
        if text.len() > MAX_PATH_BYTES {
            return Err(PathError::TooLong);
        }
        let mut path = self.expand(text);
        if path.is_relative() {
            path = self.folders.first().map(PathBuf::as_path).or(fallback).ok_or(PathError::Relative)?.join(path);
        }
        let resolved = follow(&path)?.into_os_string().into_string().map_err(|_| PathError::NotText)?;
        let is_stripped = |last: char| last.is_whitespace() || matches!(last, '"' | '\'' | '\u{feff}');
        if resolved.ends_with(is_stripped) && entry(resolved.as_ref())?.is_none() {
            return Err(PathError::Strippable);
        }
        Ok(resolved)
    }
}

/// Resolves a path as `realpath` does, except that names which do not exist yet are kept, also at the end of a dangling link.
fn follow(path: &Path) -> Result<PathBuf, PathError> {
    let steps = |path: &Path| -> Vec<PathBuf> { path.iter().rev().map(PathBuf::from).collect() };
    let (mut pending, mut resolved, mut links) = (steps(path), PathBuf::new(), 0);
    while let Some(step) = pending.pop() {
        match step.components().next() {
            None | Some(Component::CurDir) => {}
            Some(Component::ParentDir) => _ = resolved.pop(),
            Some(Component::RootDir | Component::Prefix(_)) => resolved.push(&step),
            Some(Component::Normal(name)) => {
                let (name, found) = stored_name(&resolved, name)?;
                resolved.push(name);
                if found.is_some_and(|found| found.is_symlink()) {
                    links += 1;
                    if links > MAX_LINKS {
                        return Err(PathError::Loop);
                    }
                    pending.extend(steps(&fs::read_link(&resolved)?));
                    resolved.pop();
                }
            }
        }
    }
    Ok(resolved)
}

fn entry(path: &Path) -> io::Result<Option<Metadata>> {
    unless_missing(fs::symlink_metadata(path))
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        result => result.map(Some),
    }
}

/// The entry of `folder` that `name` stands for, spelled as the folder spells it. Some file systems ignore case or
/// Unicode form, and the official filesystem server takes an entry of the same NFC form for one that is missing.
fn stored_name(folder: &Path, name: &OsStr) -> Result<(OsString, Option<Metadata>), PathError> {
    let found = entry(&folder.join(name))?;
    let Some(text) = name.to_str() else { return Err(PathError::NotText) };
    // The only ASCII characters that others normalize to.
    let has_other_forms = !text.is_ascii() || text.contains(['K', ';', '`']);
    let other_case = Some(text.to_ascii_uppercase()).filter(|upper| upper != text).unwrap_or(text.to_ascii_lowercase());
    let may_ignore_case = found.is_some() && other_case != text && entry(&folder.join(other_case))?.is_some();
    if !has_other_forms && !may_ignore_case {
        return Ok((name.to_owned(), found));
    }
    let fold = |text: &str| -> String {
        if found.is_some() { text.to_uppercase().to_lowercase().nfc().collect() } else { text.nfc().collect() }
    };
    let (wanted, mut alike) = (fold(text), Vec::new());
    for listed in unless_missing(fs::read_dir(folder))?.into_iter().flatten() {
        let listed = listed?.file_name();
        if listed == name {
            return Ok((listed, found));
        }
        alike.extend(listed.to_str().is_some_and(|text| fold(text) == wanted).then_some(listed));
    }
    match (alike.pop(), alike.is_empty()) {
        (Some(stored), true) => Ok((stored.clone(), entry(&folder.join(stored))?)),
        (None, _) if found.is_none() => Ok((name.to_owned(), None)),
        _ => Err(PathError::Ambiguous),
    }
}
