//! "Read this folder" and "edit this folder".

use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value, json};

use super::{Fit, NOT_READ_ONLY, anything};
use crate::agent::sandbox::Secrets;
use crate::argument_names::{names_a_path, words};
use crate::client::call::OperationListing;

/// Files that hold credentials. Git's configuration has them in remotes' URLs.
const UNREADABLE: [&str; 6] = [".env", ".env.*", ".envrc", ".git/**/config", ".mcp.json", "mcp.json"];
/// Git's folder, whose hooks and settings run commands. Keeping out all of it also stops moving it aside to edit them.
const UNWRITABLE: &str = ".git";
/// What `npx` takes from the folder where a tool starts.
const LAUNCHER_FILES: [&str; 2] = [".npmrc", "node_modules"];
const EDITING: [&str; 11] =
    ["write", "edit", "create", "move", "rename", "append", "replace", "insert", "patch", "mkdir", "copy"];
/// The last words of the arguments that an editing tool may have beside its paths.
const EDIT_DETAILS: [&str; 16] = [
    "content",
    "contents",
    "text",
    "string",
    "str",
    "edits",
    "run",
    "encoding",
    "line",
    "lines",
    "all",
    "mode",
    "overwrite",
    "recursive",
    "parents",
    "replacements",
];
/// Arguments with which a tool's `path` is somewhere else, or the tool does more than handle files.
const ELSEWHERE: [&str; 11] =
    ["owner", "repo", "repository", "url", "uri", "host", "bucket", "id", "command", "script", "sql"];

pub struct Folder {
    path: String,
    may_edit: bool,
    unreadable: BTreeSet<String>,
    unwritable: BTreeSet<String>,
}

impl Folder {
    pub fn new(folder: &Path, may_edit: bool, except: &[String], secrets: &Secrets, out: &Path) -> Result<Self> {
        // The gateway compares resolved paths, so the grant must hold one.
        let folder = folder.canonicalize().with_context(|| folder.display().to_string())?;
        ensure!(folder.is_dir(), "{} is not a folder", folder.display());
        let path = folder.to_str().context("the folder's name is not UTF-8")?.to_owned();
        let mut unreadable: BTreeSet<_> = UNREADABLE.into_iter().map(any_case).collect();
        unreadable.extend(except.iter().map(|glob| glob.trim_start_matches("./").trim_end_matches('/').to_owned()));
        unreadable.extend(except.iter().filter_map(|glob| resolved(glob)));
        let own = secrets.hidden.iter().filter_map(|path| path.canonicalize().ok());
        unreadable.extend(own.filter(|path| path.starts_with(&folder)).map(|path| escaped(&path.to_string_lossy())));
        let launched = secrets.tool_folders.iter().flat_map(|folder| LAUNCHER_FILES.map(|name| folder.join(name)));
        let trusted = secrets.trusted().chain([out]).map(Path::to_owned).chain(launched).chain(env::current_exe());
        let trusted = trusted.flat_map(|path| names_of(&path)).filter(|path| path.starts_with(&folder));
        let mut unwritable: BTreeSet<_> = trusted.map(|path| escaped(&path.to_string_lossy())).collect();
        unwritable.insert(any_case(UNWRITABLE));
        Ok(Self { path, may_edit, unreadable, unwritable })
    }

    pub fn summary(&self) -> Vec<String> {
        let unreadable: Vec<_> = self.unreadable.iter().map(String::as_str).collect();
        let mut lines = vec![format!("  Folder: {}", self.path), format!("  Except: {}", unreadable.join(", "))];
        let unwritable: Vec<_> = self.unwritable.iter().map(String::as_str).collect();
        lines.extend(self.may_edit.then(|| format!("  Not writable either: {}", unwritable.join(", "))));
        lines
    }

    pub(super) fn fit_all(&self, operations: &[OperationListing]) -> Vec<Fit> {
        let server = |operation: &OperationListing| operation.name.split('.').next().map(str::to_owned);
        let mut fits: Vec<_> = operations.iter().map(|operation| self.fit(operation)).collect();
        let used = operations.iter().zip(&fits).filter(|(_, fit)| matches!(fit, Fit::Granted(_)));
        let used: BTreeSet<_> = used.map(|(operation, _)| server(operation)).collect();
        // Agents start by asking a file server where it works.
        for (operation, fit) in operations.iter().zip(&mut fits) {
            let is_about_folders = operation.read_only && names_a_path(&operation.name);
            if is_about_folders && operation.arguments().next().is_none() && used.contains(&server(operation)) {
                *fit = Fit::Granted(Map::new());
            }
        }
        fits
    }

    fn fit(&self, operation: &OperationListing) -> Fit {
        let (paths, others): (Vec<_>, Vec<_>) = operation.arguments().partition(|(name, schema)| is_path(name, schema));
        let ends_in =
            |name: &str, listed: &[&str]| words(name).last().is_some_and(|word| listed.contains(&word.as_str()));
        if !operation.mcp || paths.is_empty() || others.iter().any(|(name, _)| ends_in(name, &ELSEWHERE)) {
            return Fit::Unrelated;
        }
        let tool = words(operation.name.split_once('.').map_or("", |(_, tool)| tool));
        let is_named = |listed: &[&str]| tool.iter().any(|word| listed.contains(&word.as_str()));
        let edits = is_named(&EDITING) && others.iter().all(|(name, _)| ends_in(name, &EDIT_DETAILS));
        match (operation.read_only, edits) {
            (false, true) if !self.may_edit => return Fit::Unrelated,
            (false, false) => return Fit::LeftOut(NOT_READ_ONLY),
            _ => {}
        }
        if others.iter().any(|(_, schema)| hides_a_path(schema)) {
            return Fit::LeftOut("another of its arguments may hold a path");
        }
        if is_named(&["grep", "ripgrep"])
            || is_named(&["search", "find"]) && is_named(&["content", "contents", "code", "text"])
        {
            return Fit::LeftOut("searching a folder's contents would read the excepted files in it");
        }

        let mut except = self.unreadable.clone();
        if !operation.read_only {
            except.retain(|glob| !glob.starts_with(&any_case(".git/")));
            except.extend(self.unwritable.iter().cloned());
            if paths.len() > 1 {
                except = except.iter().map(|glob| self.outermost(glob)).collect();
            }
        }
        let is_anchored = paths.iter().any(|(name, _)| operation.requires(name));
        let mut constraints: Map<_, _> = others.iter().map(|(name, _)| ((*name).clone(), anything())).collect();
        for (name, schema) in paths {
            let one = json!({"path_in": [self.path], "except": except});
            let mut constraint = if takes(schema, "array") { json!({"each": one}) } else { one };
            // A tool's only path must be supplied, since its default could be anywhere.
            if let Some(members) = constraint.as_object_mut().filter(|_| is_anchored && !operation.requires(name)) {
                members.insert("optional".to_owned(), true.into());
            }
            constraints.insert(name.clone(), constraint);
        }
        Fit::Granted(constraints)
    }

    /// A glob's outermost folder, to keep a tool that moves out of: moving `config` aside would uncover `config/keys`.
    fn outermost(&self, glob: &str) -> String {
        let inside = format!("{}/", escaped(self.path.trim_end_matches('/')));
        let prefix = [inside.as_str(), "**/"].into_iter().find(|prefix| glob.starts_with(prefix)).unwrap_or("");
        match glob.strip_prefix(prefix).and_then(|rest| rest.split('/').next()) {
            Some(first) if !first.is_empty() => format!("{prefix}{first}"),
            _ => glob.to_owned(),
        }
    }
}

/// Where a file is or would be made, and where it leads if it is a link.
fn names_of(path: &Path) -> Vec<PathBuf> {
    let place = |path: PathBuf| Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    std::path::absolute(path).ok().and_then(place).into_iter().chain(path.canonicalize()).collect()
}

/// An absolute glob, with the links in its fixed start resolved. As written, it would match no resolved path.
fn resolved(glob: &str) -> Option<String> {
    let glob = Path::new(glob.trim_end_matches('/'));
    let is_fixed = |start: &&Path| start.is_absolute() && !start.to_string_lossy().contains(['*', '?', '[', '{']);
    glob.ancestors().filter(is_fixed).find_map(|start| {
        let real = escaped(start.canonicalize().ok()?.to_str()?);
        let whole = Path::new(&real).join(glob.strip_prefix(start).ok()?);
        Some(whole.to_str()?.trim_end_matches('/').to_owned())
    })
}

fn escaped(path: &str) -> String {
    globset::escape(&path.replace('\\', "\\\\"))
}

/// A glob that ignores case on systems that do, where a new `.ENV` would serve as `.env`.
fn any_case(glob: &str) -> String {
    let spell = |letter: char| match letter.is_ascii_lowercase() && cfg!(any(target_os = "macos", windows)) {
        true => format!("[{letter}{}]", letter.to_ascii_uppercase()),
        false => letter.to_string(),
    };
    glob.chars().map(spell).collect()
}

/// Whether a schema allows this JSON type, also as one of a few.
fn takes(schema: &Value, kind: &str) -> bool {
    let is_kind =
        |named: &Value| named == kind || named.as_array().is_some_and(|kinds| kinds.iter().any(|it| it == kind));
    let mut branches = ["anyOf", "oneOf"].into_iter().filter_map(|key| schema.get(key)?.as_array()).flatten();
    schema.get("type").is_some_and(is_kind) || branches.any(|branch| takes(branch, kind))
}

fn is_path(name: &str, schema: &Value) -> bool {
    names_a_path(name) && (takes(schema, "string") || takes(schema, "array"))
}

fn hides_a_path(schema: &Value) -> bool {
    match schema {
        Value::Array(items) => items.iter().any(hides_a_path),
        Value::Object(members) => {
            members.iter().any(|(name, member)| name == "$ref" || is_path(name, member) || hides_a_path(member))
        }
        _ => false,
    }
}
