//! Access as a list of actions in plain words, and the access that is left once an owner has unticked and tightened.

mod limit_controls;

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::{Fields, TimeTag};
use crate::authority::{ArgumentDescription, Right, Validity, visible};
use crate::domain::Error;
use crate::server::text::{missing_ceilings, title_of};
use crate::service::OperationLabels;
use limit_controls::{LimitControl, Tightening, controls};

/// The most actions and arguments that a form can send. Larger access is decided as a whole.
const MAX_EDITABLE_PARTS: usize = 20_000;
/// The number of actions above which the page offers a search and keeps its buttons in sight.
const LONG_LIST: usize = 10;

/// One operation, or one right of another kind.
pub struct Action {
    /// Its position among the actions of all the access.
    pub number: usize,
    item: usize,
    /// This action alone.
    pub right: Right,
    /// The prefix of its fields' names.
    pub field: String,
    pub title: String,
    /// The operation's own name, if the title is another.
    pub name: Option<String>,
    pub read_only: bool,
    /// The owner's resource server that serves it, if any does.
    pub server: Option<String>,
    pub arguments: Vec<Argument>,
    pub ceilings: Vec<String>,
    pub missing_ceilings: Vec<String>,
    pub starts: Option<TimeTag>,
    pub ends: Option<TimeTag>,
    pub change: Option<Change>,
    pub controls: Vec<LimitControl>,
    pub error: Option<String>,
}

pub struct Argument {
    pub name: String,
    pub limit: String,
    pub unconstrained: bool,
    pub optional: bool,
    /// The one text that it is held to, with its own line breaks.
    pub text: Option<String>,
}

/// How an action of a modification compares with what the grant holds.
#[derive(PartialEq)]
pub enum Change {
    New,
    /// More than is held today, which the text describes.
    Wider(String),
    /// No wider, but in an item that is approved anew, so with a fresh allowance.
    Renewed,
    Held,
}

/// The actions that only read, or the others.
pub struct Group<'a> {
    pub field: &'static str,
    pub heading: &'static str,
    pub actions: Vec<&'a Action>,
}

pub struct Actions {
    pub all: Vec<Action>,
    pub is_editable: bool,
}

fn group_field(read_only: bool) -> &'static str {
    if read_only { "reads" } else { "effects" }
}

fn name_of(action: &Right) -> &str {
    action.action_names().next().unwrap_or_default()
}

fn with_line_breaks(constraint: &Value) -> Option<String> {
    let text = constraint.get("exact")?.as_str().filter(|text| !text.is_empty())?;
    Some(text.split('\n').map(visible).collect::<Vec<_>>().join("\n"))
}

fn in_words(action: &Right) -> String {
    let description = action.describe();
    let parts = description.actions.into_iter().flat_map(|action| {
        let arguments = action.arguments.into_iter().map(|argument| format!("{} is {}", argument.name, argument.limit));
        arguments.chain(action.ceilings)
    });
    parts.chain(description.validity).collect::<Vec<_>>().join("; ")
}

impl Action {
    fn new(number: usize, item: usize, right: Right, labels: &OperationLabels) -> Option<Self> {
        let (name, is_operation) = (name_of(&right), right.is_operation());
        let description = right.describe().actions.pop()?;
        let read_only = is_operation && labels.info(name).is_some_and(|info| info.read_only);
        let title = if is_operation { title_of(labels, name) } else { description.name.clone() };
        let written = right.written_arguments();
        let argument = |(position, argument): (usize, ArgumentDescription)| Argument {
            text: written.get(position).and_then(|(_, constraint)| with_line_breaks(constraint)),
            name: argument.name,
            limit: argument.limit,
            unconstrained: argument.unconstrained,
            optional: argument.optional && !argument.unconstrained,
        };
        let field = format!("a{number}");
        Some(Self {
            number,
            item,
            name: Some(description.name).filter(|name| *name != title),
            title,
            read_only,
            server: labels.server(name, is_operation).cloned(),
            arguments: description.arguments.into_iter().enumerate().map(argument).collect(),
            ceilings: description.ceilings,
            missing_ceilings: missing_ceilings(&right),
            starts: right.validity().not_before.map(TimeTag::of),
            ends: right.validity().not_after.map(TimeTag::of),
            change: None,
            controls: controls(&field, &right, &written, labels.is_counted(name)),
            error: None,
            field,
            right,
        })
    }

    fn is_kept(&self, fields: &Fields) -> bool {
        fields.is_ticked(&self.field) && fields.is_ticked(group_field(self.read_only))
    }

    /// Whether the owner has typed or unticked anything in its limits.
    pub fn is_tightened(&self, fields: &Fields) -> bool {
        self.controls.iter().any(|control| !matches!(control.read(&self.right, fields), Ok(None)))
    }

    fn compared_with(&self, held: &[Right]) -> Change {
        // Approved anew, it would inherit nothing, so a limit that it leaves out is a limit lifted.
        let within =
            |old: &Right| old.permits(&self.right) && self.right.under(old.validity(), old.ceilings()) == self.right;
        match held.first() {
            None => Change::New,
            Some(_) if held.iter().any(within) => Change::Renewed,
            Some(old) => Change::Wider(in_words(old)),
        }
    }
}

impl Actions {
    pub fn new(access: &[Right], labels: &OperationLabels) -> Self {
        let rights =
            (0..).zip(access).flat_map(|(item, right)| right.actions().into_iter().map(move |one| (item, one)));
        let all: Vec<_> =
            (0..).zip(rights).filter_map(|(number, (item, right))| Action::new(number, item, right, labels)).collect();
        let parts =
            |action: &Action| 1 + action.controls.iter().map(|control| 1 + control.choices().len()).sum::<usize>();
        Self { is_editable: all.iter().map(parts).sum::<usize>() <= MAX_EDITABLE_PARTS, all }
    }

    /// Marks what a modification changes, and returns the titles of what it gives up.
    pub fn compare(&mut self, approved: &[Right], item_is_held: &[bool], labels: &OperationLabels) -> Vec<String> {
        let mut held: HashMap<String, Vec<Right>> = HashMap::new();
        for action in approved.iter().flat_map(Right::actions) {
            held.entry(name_of(&action).to_owned()).or_default().push(action);
        }
        for action in &mut self.all {
            let before = held.get(name_of(&action.right)).map_or(&[][..], Vec::as_slice);
            let is_held = item_is_held.get(action.item) == Some(&true);
            action.change = Some(if is_held { Change::Held } else { action.compared_with(before) });
        }
        let kept: HashSet<_> = self.all.iter().map(|action| name_of(&action.right)).collect();
        let mut given_up: Vec<_> =
            held.keys().filter(|name| !kept.contains(name.as_str())).map(|name| title_of(labels, name)).collect();
        given_up.sort();
        given_up
    }

    pub fn is_long(&self) -> bool {
        self.all.len() > LONG_LIST
    }

    /// Returns the groups: effects come first and, within a group, what is new.
    pub fn groups(&self) -> Vec<Group<'_>> {
        let group = |read_only| {
            let mut actions: Vec<_> = self.all.iter().filter(|action| action.read_only == read_only).collect();
            actions.sort_by_key(|action| matches!(action.change, Some(Change::Held | Change::Renewed)));
            let heading = if read_only { "Only looks" } else { "Can change things" };
            Group { field: group_field(read_only), heading, actions }
        };
        [false, true].into_iter().map(group).filter(|group| !group.actions.is_empty()).collect()
    }

    /// Returns `access` less what the form takes away, or `None` if unchanged. An error is also noted on its action.
    pub fn tightened(&mut self, access: &[Right], fields: &Fields) -> Result<Option<Vec<Right>>, Error> {
        for action in self.all.iter_mut().filter(|action| action.is_kept(fields)) {
            let invalid = |control: &LimitControl| {
                Some(format!("Under “{}”, {}.", control.label, control.read(&action.right, fields).err()?))
            };
            action.error = action.controls.iter().find_map(invalid).map(|error| visible(&error).into_owned());
        }
        if let Some(action) = self.all.iter().find(|action| action.error.is_some()) {
            return Err(Error::invalid(format!("check the limits that you set for “{}”", action.title)));
        }
        let mut left = Vec::new();
        for (actions, right) in self.all.chunk_by(|a, b| a.item == b.item).zip(access) {
            left.extend(tightened_item(right, actions, fields)?);
        }
        if left.is_empty() && !access.is_empty() {
            return Err(Error::invalid("nothing is ticked, so there is nothing to allow"));
        }
        Ok(Some(left).filter(|left| left != access))
    }
}

fn tightened_item(right: &Right, actions: &[Action], fields: &Fields) -> Result<Option<Right>, Error> {
    let kept: Vec<_> = actions.iter().filter(|action| action.is_kept(fields)).collect();
    if !right.is_operation() {
        return Ok(kept.first().map(|_| right.clone()));
    }
    let (mut constraints, mut ceilings) = (Vec::new(), Vec::new());
    for action in &kept {
        for tightening in action.controls.iter().filter_map(|control| control.read(&action.right, fields).ok()?) {
            match tightening {
                Tightening::Argument(name, constraint) => constraints.push((name_of(&action.right), name, constraint)),
                Tightening::Ceiling(lower) => ceilings.push(lower),
            }
        }
    }
    let names: HashSet<_> = kept.iter().map(|action| name_of(&action.right)).collect();
    let right = right.with_constraints(constraints).map_err(Error::invalid)?;
    let lower = |right: Right| ceilings.iter().fold(right, |right, lower| right.under(Validity::default(), lower));
    Ok(right.restrict(|name| names.contains(name)).map(lower))
}
