//! What an ask becomes when its owner allows it more than once: the same place, with any content.
//!
//! The server knows nothing of an argument but its name and value, so these are suggestions, which an owner is shown.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::argument_names;
use crate::authority::Right;
use crate::domain::Error;

/// In an argument's name, these say where a call acts.
const PLACE_WORDS: &str = "repo repository project bucket container database db table collection channel calendar \
                           workspace board folder directory dir";
/// These say with whom, for how much or by what means. Freeing one could turn the call into another kind of act.
const GUARDED_WORDS: &str = "owner org organization organisation account user username assignee assignees role \
                             permission permissions scope recipient recipients to cc bcc email phone address from \
                             source destination target host domain url uri endpoint amount price total cost quantity \
                             currency command cmd args script code sql query method action branch ref base head force \
                             recursive visibility private public path paths file filename";

/// How far one argument reaches beyond the value that was asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Widening {
    Same,
    Folder,
    Any,
}

/// An argument that the ask holds to one value.
pub struct ExactArgument {
    /// Its position among the arguments of its operation.
    pub position: usize,
    pub name: String,
    /// The folders of the absolute path, or list of them, that it holds.
    pub folders: Vec<String>,
    is_list: bool,
    /// It names a repository or the like.
    pub is_place: bool,
    pub suggested: Widening,
}

/// Whether one of these words is part of a name in `snake_case`, `kebab-case` or `camelCase`.
pub fn name_has(name: &str, words: &str) -> bool {
    argument_names::words(name).iter().any(|part| words.split_whitespace().any(|word| word == part))
}

/// The folder of an absolute path, unless that is the root. A last segment with no extension may itself be a folder.
fn folder_of(value: &Value) -> Option<String> {
    let path = value.as_str().filter(|path| path.starts_with('/') && !path.contains(char::is_control))?;
    let (parent, last) = path.trim_end_matches('/').rsplit_once('/')?;
    let is_file = last.trim_start_matches('.').contains('.');
    let folder = if is_file { parent } else { path.trim_end_matches('/') };
    let is_plain = !folder.is_empty() && path.split('/').all(|segment| ![".", ".."].contains(&segment));
    is_plain.then(|| folder.to_owned())
}

fn is_address(value: &Value) -> bool {
    match value {
        Value::String(text) => {
            !text.contains(char::is_whitespace) && (text.contains("://") || text.contains('@') || text.starts_with('/'))
        }
        Value::Array(elements) => elements.iter().any(is_address),
        _ => false,
    }
}

/// The arguments that a right with one operation holds to one value. Content is freed only where a folder or a place
/// still holds the call.
pub fn exact_arguments(action: &Right) -> Vec<ExactArgument> {
    const CONTENT_WORDS: &str = "content contents text body message comment title description";
    let describe = |(position, (name, constraint)): (usize, (String, Value))| {
        let value = constraint.get("exact")?;
        let paths = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        let folders = paths.iter().map(folder_of).collect::<Option<Vec<_>>>();
        let is_content = name_has(&name, CONTENT_WORDS);
        let mut folders = folders.filter(|_| !is_content).unwrap_or_default();
        folders.sort();
        folders.dedup();
        let is_place = name_has(&name, PLACE_WORDS);
        let suggested = match folders.is_empty() {
            false => Widening::Folder,
            true if is_place || name_has(&name, GUARDED_WORDS) || !is_content && is_address(value) => Widening::Same,
            true => Widening::Any,
        };
        Some(ExactArgument { position, name, folders, is_list: value.is_array(), is_place, suggested })
    };
    let mut exact: Vec<_> = action.written_arguments().into_iter().enumerate().filter_map(describe).collect();
    if !exact.iter().any(|argument| argument.is_place || argument.suggested == Widening::Folder) {
        exact.iter_mut().for_each(|argument| argument.suggested = Widening::Same);
    }
    exact
}

/// Widens each exact argument as `choose` says, which gets the number of the action, counted through all of `access`.
pub fn widen(access: &[Right], choose: impl Fn(usize, &ExactArgument) -> Widening) -> Result<Vec<Right>, Error> {
    let mut numbers = 0..;
    let widen_item = |right: &Right| {
        let actions: Vec<_> = right.actions().iter().map(exact_arguments).zip(&mut numbers).collect();
        let mut constraints = Vec::new();
        for (operation, (arguments, number)) in right.operations().zip(&actions) {
            for argument in arguments {
                let within = json!({"path_in": argument.folders});
                let constraint = match choose(*number, argument) {
                    Widening::Same => continue,
                    Widening::Folder if argument.is_list => json!({"each": within}),
                    Widening::Folder => within,
                    Widening::Any => json!({"wildcard": true}),
                };
                constraints.push((operation, argument.name.as_str(), constraint));
            }
        }
        right.repeatable()?.with_constraints(constraints)
    };
    let widened = access.iter().map(widen_item).collect::<Result<_, _>>();
    widened.map_err(|error| Error::invalid(format!("the ask cannot be widened in this way: {error}")))
}

pub fn suggested(access: &[Right]) -> Result<Vec<Right>, Error> {
    widen(access, |_, argument| argument.suggested)
}
