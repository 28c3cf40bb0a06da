//! `path_in`, and the places in a call that stand under one.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use globset::GlobBuilder;
use serde_json::{Map, Value};

use super::text::pattern_text;
use super::{COMPARISON, Constraint, Kind, Prefixes, Source, one_each};
use crate::authority::error::InvalidAccess;
use crate::authority::json::Type;
use crate::authority::limits::{MAX_EXCEPTIONS, Work};
use crate::authority::pattern::Pattern;
use crate::authority::read::{self, Budget, Parsed};
use crate::authority::words::{listed, quoted};

#[derive(Debug)]
pub(super) struct PathIn {
    /// Each ends in a slash, so that a prefix of the text is a prefix of whole segments.
    directories: Prefixes,
    exceptions: Option<Arc<Exceptions>>,
}

#[derive(Debug)]
struct Exceptions {
    /// Each glob, with the directory outside which it matches nothing.
    globs: BTreeMap<String, String>,
    /// Matches a path that any glob matches, and everything beneath it.
    pattern: Arc<Pattern>,
}

/// An absolute path without empty or `.` segments. A final slash stays. `None` for one with `..`,
/// also between backslashes, which some file systems take as separators.
fn normal_path(text: &str) -> Option<Cow<'_, str>> {
    let relative = text.strip_prefix('/')?.as_bytes();
    if relative.contains(&0) || relative.split(|byte| matches!(byte, b'/' | b'\\')).any(|segment| segment == b"..") {
        return None;
    }
    if !relative.split(|&byte| byte == b'/').any(|segment| matches!(segment, b"" | b".")) {
        return Some(text.into());
    }
    let mut path: String =
        text.split('/').filter(|segment| !matches!(*segment, "" | ".")).flat_map(|segment| ["/", segment]).collect();
    if text.ends_with('/') || text.ends_with("/.") {
        path.push('/');
    }
    Some(path.into())
}

fn directory(value: &Value) -> Parsed<String> {
    let path = normal_path(read::string(value)?)
        .ok_or_else(|| InvalidAccess::new("must be an absolute path with no .. segment"))?;
    Ok(format!("{}/", path.trim_end_matches('/')))
}

fn without_final_slash(directory: &str) -> &str {
    directory.strip_suffix('/').filter(|rest| !rest.is_empty()).unwrap_or(directory)
}

/// A glob in the form that is matched against whole paths, and its regular expression.
fn glob(value: &Value) -> Parsed<(String, String)> {
    let written = pattern_text(value)?.trim_end_matches('/');
    if written.strip_prefix('/').unwrap_or(written).split('/').any(|segment| matches!(segment, "" | "." | "..")) {
        return Err(InvalidAccess::new("would match nothing: a glob has no empty, . or .. segment"));
    }
    // Paths are absolute, so `.env` as it stands would exclude nothing.
    let text = if written.starts_with(['/', '*']) { written.to_owned() } else { format!("**/{written}") };
    let glob = GlobBuilder::new(&text).backslash_escape(true).build();
    let glob = glob.map_err(|error| InvalidAccess::new(format_args!("is not a valid glob: {}", error.kind())))?;
    let regex = format!("(?:{}(?:/.*)?)", glob.regex().strip_suffix('$').unwrap_or(glob.regex()));
    Ok((text, regex))
}

/// The segments before the first one with a special character.
fn fixed_directory(glob: &str) -> String {
    let segments = glob.split('/').take_while(|segment| !segment.contains(['*', '?', '[', '{', '\\']));
    segments.flat_map(|segment| [segment, "/"]).collect()
}

impl Exceptions {
    fn read(value: &Value, budget: &mut Budget) -> Parsed<Arc<Self>> {
        let (globs, regexes): (Vec<_>, Vec<_>) = read::list_up_to(value, MAX_EXCEPTIONS, glob)?.into_iter().unzip();
        let globs = globs.into_iter().map(|glob| (glob.clone(), fixed_directory(&glob)));
        Ok(Arc::new(Self { globs: globs.collect(), pattern: Pattern::read(&regexes.join("|"), true, budget)? }))
    }
}

impl PathIn {
    /// Names its own members in errors, since it has two.
    pub(super) fn read(source: &Source<'_>, budget: &mut Budget) -> Parsed<Constraint> {
        let directories = read::required(source.members, "path_in", |value| read::list(value, directory))?;
        let exceptions = read::optional(source.members, "except", |value| Exceptions::read(value, budget))?;
        Ok(Constraint::new(Self { directories: Prefixes::new(directories), exceptions }))
    }

    fn holds(&self, path: &str) -> bool {
        // A directory itself comes without its slash, and siblings such as `a-b/` may sort before `a/`.
        let itself = |directory: &String| directory.bytes().cmp(path.bytes().chain(*b"/"));
        self.directories.start(path) || self.directories.0.binary_search_by(itself).is_ok()
    }

    /// Whether no allowed path can match the parent's `glob`, which matches only within `directory`.
    fn avoids(&self, glob: &str, directory: &str) -> bool {
        let overlaps = self.directories.start(directory) || self.directories.extend(directory);
        !overlaps || self.exceptions.as_ref().is_some_and(|own| own.globs.contains_key(glob))
    }
}

impl Kind for PathIn {
    fn allows(&self, value: &Value, work: &mut Work) -> bool {
        value.as_str().and_then(normal_path).is_some_and(|path| {
            self.holds(&path)
                && self
                    .exceptions
                    .as_ref()
                    .is_none_or(|exceptions| exceptions.pattern.matches(&path, work) == Some(false))
        })
    }

    fn contains(&self, child: &Constraint, work: &mut Work) -> bool {
        let Some(child) = child.as_kind::<Self>() else { return false };
        let mut globs = self.exceptions.iter().flat_map(|exceptions| &exceptions.globs);
        self.directories.contain(&child.directories, work)
            && globs.all(|(glob, directory)| work.spend(COMPARISON + glob.len() / 8) && child.avoids(glob, directory))
    }

    fn only_type(&self) -> Option<Type> {
        Some(Type::String)
    }

    fn alternatives(&self, work: &mut Work) -> Option<Vec<Constraint>> {
        one_each(&self.directories.0, String::len, work, |directory| Self {
            directories: Prefixes(vec![directory.clone()]),
            exceptions: self.exceptions.clone(),
        })
    }

    fn find_paths(&self, finder: &mut PathFinder) {
        let directories = self.directories.0.iter().map(|directory| without_final_slash(directory).to_owned());
        finder.found.entry(finder.steps.clone()).or_default().extend(directories);
    }
}

impl fmt::Display for PathIn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let directories = self.directories.0.iter().map(|directory| quoted(without_final_slash(directory)));
        write!(f, "an absolute path at or under {}", listed(directories, "or"))?;
        self.exceptions.iter().try_for_each(|exceptions| {
            write!(f, ", except {}", listed(exceptions.globs.keys().map(|glob| quoted(glob)), "and"))
        })
    }
}

/// One step from a call's arguments towards a value inside them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    /// An argument, or a member of an object.
    Field(String),
    /// Every element of an array.
    Each,
}

/// A place in a call's arguments that stands under a `path_in`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PathArgument {
    /// The first step is the argument's name.
    pub steps: Vec<Step>,
    /// The directories that are allowed there, sorted.
    pub directories: Vec<String>,
}

impl PathArgument {
    /// The strings that a call has at this place, to be replaced by the paths that they resolve to.
    pub fn strings_mut<'a>(&self, arguments: &'a mut Map<String, Value>) -> Vec<&'a mut String> {
        let Some((Step::Field(argument), steps)) = self.steps.split_first() else { return Vec::new() };
        let mut values: Vec<_> = arguments.get_mut(argument).into_iter().collect();
        for step in steps {
            values = match step {
                Step::Field(name) => values.into_iter().filter_map(|value| value.get_mut(name)).collect(),
                Step::Each => values.into_iter().filter_map(Value::as_array_mut).flatten().collect(),
            };
        }
        values.into_iter().filter_map(|value| if let Value::String(text) = value { Some(text) } else { None }).collect()
    }
}

#[derive(Default)]
pub(super) struct PathFinder {
    steps: Vec<Step>,
    found: BTreeMap<Vec<Step>, BTreeSet<String>>,
}

impl PathFinder {
    pub(super) fn descend(&mut self, step: Step, constraint: &Constraint) {
        self.steps.push(step);
        constraint.0.find_paths(self);
        self.steps.pop();
    }

    pub(super) fn finish(self) -> Vec<PathArgument> {
        self.found
            .into_iter()
            .map(|(steps, directories)| PathArgument { steps, directories: directories.into_iter().collect() })
            .collect()
    }
}
