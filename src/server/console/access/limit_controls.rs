//! The ways in which an owner can tighten one operation, and what each typed value makes of it.

use rust_decimal::Decimal;
use serde_json::{Value, json};

use crate::authority::{Ceiling, Ceilings, Right, Window, parse_decimal, visible};
use crate::domain::allowance::widening::name_has;
use crate::server::console::Fields;
use crate::server::text::{AMOUNT_WORDS, unsummed_amounts};

/// Constraints that are a list, of which any entry can go.
const LISTS: [&str; 6] = ["one_of", "subset", "prefix_in", "domain_in", "path_in", "cidr_in"];
const MAX_CHOICES: usize = 20;
const PATH_WORDS: &str = "path folder directory dir";

/// One input of a form, by which an owner tightens an argument or a ceiling.
pub struct LimitControl {
    /// The name of its field.
    pub name: String,
    pub label: String,
    kind: Kind,
}

enum Kind {
    Argument {
        name: String,
        constraint: Value,
        input: Input,
    },
    /// A ceiling as it is written, but for its limit.
    Ceiling {
        key: String,
        written: Value,
        is_total: bool,
        current: Option<Decimal>,
    },
}

#[derive(Clone, Copy, PartialEq)]
enum Input {
    Exact,
    Folder,
    Maximum,
    Length,
    Choices(&'static str),
}

pub struct Choice {
    pub name: String,
    pub label: String,
}

pub enum Tightening<'a> {
    Argument(&'a str, Value),
    Ceiling(Ceilings),
}

fn input_for(argument: &str, constraint: &Value) -> Option<Input> {
    let has = |kind: &str| constraint.get(kind).is_some();
    let is_short =
        |kind: &&str| constraint[*kind].as_array().is_some_and(|list| (2..=MAX_CHOICES).contains(&list.len()));
    match LISTS.into_iter().find(is_short) {
        Some(kind) => Some(Input::Choices(kind)),
        None if has("path_in") || has("wildcard") && name_has(argument, PATH_WORDS) => Some(Input::Folder),
        None if has("range") || has("wildcard") && name_has(argument, AMOUNT_WORDS) => Some(Input::Maximum),
        None if has("max_length") => Some(Input::Length),
        None if ["exact", "fields", "each", "contains", "subset"].into_iter().any(has) => None,
        None => Some(Input::Exact),
    }
}

fn ceiling_control(
    prefix: &str,
    operation: &str,
    argument: Option<(usize, &str)>,
    old: Option<&Ceiling>,
) -> LimitControl {
    let per = old.and_then(Ceiling::per);
    let mut written = json!({});
    per.into_iter().for_each(|per| written["per"] = json!(per));
    old.and_then(Ceiling::currency).into_iter().for_each(|currency| written["currency"] = currency.into());
    argument.into_iter().for_each(|(_, name)| written["argument"] = name.into());
    let (period, window) =
        (per.map_or("in all".into(), |per| format!("each {}", per.name())), per.map_or("all", Window::name));
    let (name, key, label) = match argument {
        Some((position, name)) => (
            format!("{prefix}.total.{position}.{window}"),
            format!("{operation}.{name}"),
            format!("Total {} {period}, at most", visible(name)),
        ),
        None => (format!("{prefix}.calls.{window}"), operation.to_owned(), format!("Times {period}, at most")),
    };
    let kind = Kind::Ceiling { key, written, is_total: argument.is_some(), current: old.map(Ceiling::limit) };
    LimitControl { name, label, kind }
}

/// Returns the controls of an item with one operation. A ceiling is offered only where a resource server would count it.
pub fn controls(prefix: &str, action: &Right, arguments: &[(String, Value)], is_counted: bool) -> Vec<LimitControl> {
    let Some(operation) = action.operations().next() else { return Vec::new() };
    let argument_control = |(position, (name, constraint)): (usize, &(String, Value))| {
        let input = input_for(name, constraint)?;
        let words = match input {
            Input::Exact => "only this value",
            Input::Folder => "only in this folder",
            Input::Maximum => "at most",
            Input::Length => "at most this long",
            Input::Choices(_) => "only these",
        };
        let kind = Kind::Argument { name: name.clone(), constraint: constraint.clone(), input };
        Some(LimitControl {
            name: format!("{prefix}.argument.{position}"),
            label: format!("{}: {words}", visible(name)),
            kind,
        })
    };
    let mut controls: Vec<_> = arguments.iter().enumerate().filter_map(argument_control).collect();
    let argument_at = |position: usize| Some((position, arguments.get(position)?.0.as_str()));
    for ceiling in action.ceilings().iter() {
        let position = ceiling.argument().map(|summed| arguments.iter().position(|(name, _)| name == summed));
        if position != Some(None) {
            controls.push(ceiling_control(prefix, operation, position.flatten().and_then(argument_at), Some(ceiling)));
        }
    }
    if is_counted {
        let totals = unsummed_amounts(action, arguments).into_iter();
        controls.extend(totals.map(|position| ceiling_control(prefix, operation, argument_at(position), None)));
        if action.ceilings().iter().all(|ceiling| ceiling.argument().is_some() || ceiling.per().is_some()) {
            controls.push(ceiling_control(prefix, operation, None, None));
        }
    }
    controls
}

fn amount(typed: &str) -> Result<Decimal, String> {
    parse_decimal(typed).ok_or_else(|| "type a number, such as 25 or 9.50".to_owned())
}

fn whole_number(typed: &str) -> Result<u64, String> {
    typed.parse().ok().filter(|number| *number > 0).ok_or_else(|| "type a whole number, 1 or more".to_owned())
}

impl LimitControl {
    pub fn input_mode(&self) -> &'static str {
        match self.kind {
            Kind::Argument { input: Input::Maximum, .. } | Kind::Ceiling { is_total: true, .. } => "decimal",
            Kind::Argument { input: Input::Length, .. } | Kind::Ceiling { .. } => "numeric",
            Kind::Argument { .. } => "text",
        }
    }

    /// Returns what holds if the field is left empty, where that is short.
    pub fn placeholder(&self) -> String {
        let plain = |value: &Value| value.as_str().map(str::to_owned).or(value.as_number().map(ToString::to_string));
        let current = match &self.kind {
            Kind::Ceiling { current, .. } => Some(current.map_or("no limit".into(), |limit| limit.to_string())),
            Kind::Argument { constraint, .. } if constraint.get("wildcard").is_some() => Some("anything".into()),
            Kind::Argument { constraint, .. } => {
                [&constraint["range"]["max"], &constraint["max_length"], &constraint["path_in"][0]]
                    .into_iter()
                    .find_map(plain)
            }
        };
        current.map(|text| visible(&text).into_owned()).unwrap_or_default()
    }

    /// Returns the boxes to tick, if it is a list.
    pub fn choices(&self) -> Vec<Choice> {
        let Kind::Argument { constraint, input: Input::Choices(kind), .. } = &self.kind else { return Vec::new() };
        let choice = |(position, value): (usize, &Value)| Choice {
            name: format!("{}.{position}", self.name),
            label: visible(&value.as_str().map_or_else(|| value.to_string(), str::to_owned)).into_owned(),
        };
        constraint[*kind].as_array().into_iter().flatten().enumerate().map(choice).collect()
    }

    /// Returns what the owner made of it, if anything. It never allows more than `action` does.
    pub fn read(&self, action: &Right, fields: &Fields) -> Result<Option<Tightening<'_>>, String> {
        let typed = fields.text(&self.name);
        match &self.kind {
            Kind::Argument { name, constraint, input } => {
                let Some(tighter) = self.constraint(constraint, *input, fields)? else { return Ok(None) };
                let operation = action.operations().next().unwrap_or_default();
                let tightened = action.with_constraints([(operation, name.as_str(), tighter.clone())]);
                match tightened.is_ok_and(|tightened| action.permits(&tightened)) {
                    true => Ok(Some(Tightening::Argument(name, tighter))),
                    false => Err(format!("“{typed}” is not within the limit above, which can only be tightened")),
                }
            }
            Kind::Ceiling { .. } if typed.is_empty() => Ok(None),
            Kind::Ceiling { key, written, is_total, current } => {
                let mut written = written.clone();
                match is_total {
                    true => written["total"] = amount(typed)?.to_string().into(),
                    false => written["calls"] = whole_number(typed)?.into(),
                }
                if let Some(current) = current.filter(|current| amount(typed).is_ok_and(|limit| limit > *current)) {
                    return Err(format!("the limit is {current}, and can only be lowered"));
                }
                let ceilings = serde_json::from_value(json!({key: written}));
                ceilings.map(|ceilings| Some(Tightening::Ceiling(ceilings))).map_err(|_| "type 0 or more".to_owned())
            }
        }
    }

    fn constraint(&self, old: &Value, input: Input, fields: &Fields) -> Result<Option<Value>, String> {
        let typed = fields.text(&self.name);
        let mut new = if old.get("wildcard").is_some() { json!({}) } else { old.clone() };
        match input {
            Input::Choices(kind) => {
                let offered = old[kind].as_array().into_iter().flatten().zip(self.choices());
                let kept: Vec<_> =
                    offered.filter(|(_, choice)| fields.is_ticked(&choice.name)).map(|(v, _)| v).collect();
                if kept.is_empty() {
                    return Err("leave at least one ticked, or untick the whole action".into());
                }
                new[kind] = json!(kept);
            }
            _ if typed.is_empty() => return Ok(None),
            Input::Folder if !typed.starts_with('/') => return Err("type the folder's whole path, from /".into()),
            Input::Folder => new["path_in"] = json!([typed]),
            Input::Maximum => new["range"]["max"] = amount(typed)?.to_string().into(),
            Input::Length => new["max_length"] = whole_number(typed)?.into(),
            Input::Exact => new = exactly(typed, old),
        }
        Ok(Some(new).filter(|new| new != old))
    }
}

/// Returns the constraint for one typed value. Where nothing says whether a tool takes `42` or `"42"`, both pass.
fn exactly(typed: &str, old: &Value) -> Value {
    let scalar = serde_json::from_str::<Value>(typed).ok().filter(|value| value.is_number() || value.is_boolean());
    let listed = old.get("one_of").or(old.get("not_one_of"));
    match scalar {
        Some(scalar) if old.get("wildcard").is_some() => json!({"one_of": [typed, scalar]}),
        Some(scalar) if listed.is_some_and(|list| !list[0].is_string()) => json!({"exact": scalar}),
        _ => json!({"exact": typed}),
    }
}
