//! Which strings of a call are paths.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;

use super::path_resolver::PathResolver;
use crate::argument_names::names_a_path;
use crate::authority::{Call, PathArgument, Right, Step};
use crate::client::layer::Refusal;

const MAX_PATHS: usize = 1000;
/// How many folders above an approved path are tried as the base of a relative one.
const MAX_BASES: usize = 16;

/// What is known of one tool's paths before any call.
#[derive(Default)]
pub(super) struct PathArguments {
    /// The paths that the gateway's own policy bounds.
    pub bounded: Vec<PathArgument>,
    /// Arguments that are named like paths.
    pub likely: Vec<String>,
}

impl PathArguments {
    /// Replaces the call's paths with what they resolve to, and returns those.
    pub fn resolve(
        &self,
        resolver: &PathResolver,
        server: &str,
        access: &[Right],
        call: &mut Call,
    ) -> Result<Vec<String>, Refusal> {
        let granted = access.iter().flat_map(|right| right.path_arguments(&call.operation));
        let mut by_steps = BTreeMap::<Vec<Step>, Vec<String>>::new();
        for argument in granted.chain(self.bounded.iter().cloned()) {
            by_steps.entry(argument.steps).or_default().extend(argument.directories);
        }
        let is_unconstrained =
            |name: &&String| !by_steps.keys().any(|steps| steps.first() == Some(&Step::Field((*name).clone())));
        let likely: Vec<_> =
            self.likely.iter().filter(|name| call.arguments.contains_key(*name)).filter(is_unconstrained).collect();

        let mut resolved = Resolved { resolver, paths: Vec::new() };
        for (steps, directories) in by_steps {
            let argument = PathArgument { steps, directories };
            for text in argument.strings_mut(&mut call.arguments) {
                resolved.replace(text, argument.directories.first().map(Path::new))?;
            }
        }
        if !likely.is_empty() {
            // The owner who is asked about this call should see where it leads. But a `path` may as well be one in a
            // remote repository, so it counts only inside a folder where this server is known to work.
            let granted = folders_granted(access, server);
            let folders: Vec<&Path> =
                resolver.folders.iter().map(AsRef::as_ref).chain(granted.iter().map(Path::new)).collect();
            for name in likely {
                for text in call.arguments.get_mut(name).map(strings).unwrap_or_default() {
                    let path = resolver.expand(text);
                    if folders.iter().any(|folder| path.starts_with(folder))
                        || path.is_relative() && !granted.is_empty()
                    {
                        resolved.replace(text, granted.first().map(Path::new))?;
                    }
                }
            }
        }
        for right in access {
            resolved.adopt_approved_paths(right, call);
        }
        Ok(resolved.paths)
    }
}

fn folders_granted(access: &[Right], server: &str) -> Vec<String> {
    let is_served = |operation: &&str| operation.split_once('.').is_some_and(|(name, _)| name == server);
    let by_steps = access
        .iter()
        .flat_map(|right| right.operations().filter(is_served).flat_map(|name| right.path_arguments(name)));
    by_steps.flat_map(|argument| argument.directories).collect()
}

fn strings(value: &mut Value) -> Vec<&mut String> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter_mut().flat_map(strings).collect(),
        _ => Vec::new(),
    }
}

struct Resolved<'a> {
    resolver: &'a PathResolver,
    paths: Vec<String>,
}

impl Resolved<'_> {
    fn replace(&mut self, text: &mut String, fallback: Option<&Path>) -> Result<(), Refusal> {
        if self.paths.len() == MAX_PATHS {
            return Err(Refusal::invalid_request(format!("a call may hold {MAX_PATHS} paths")));
        }
        *text = (self.resolver.resolve(text, fallback))
            .map_err(|error| Refusal::invalid_request(format!("a path cannot be used, as {error}: {text:?}")))?;
        self.paths.push(text.clone());
        Ok(())
    }

    /// Replaces each path that leads to an `exact` one of this right. An ask holds resolved paths, and its retry does not.
    fn adopt_approved_paths(&mut self, right: &Right, call: &mut Call) {
        // Such an item is for one call, so it has a ceiling.
        if right.ceilings().on(&call.operation).next().is_none() {
            return;
        }
        let Some(constraints) = right.written_constraints(&call.operation) else { return };
        for (name, value) in &mut call.arguments {
            if let Some(exact) = constraints.get(name).and_then(|constraint| constraint.get("exact")) {
                self.adopt_approved_path(value, exact, names_a_path(name));
            }
        }
    }

    fn adopt_approved_path(&mut self, value: &mut Value, exact: &Value, is_likely: bool) {
        match (value, exact) {
            (Value::String(text), Value::String(exact)) if exact.starts_with('/') && self.paths.len() < MAX_PATHS => {
                let leads_there = |base| self.resolver.resolve(text, Some(base)).is_ok_and(|path| path == *exact);
                let bases = if self.resolver.folders.is_empty() && !text.starts_with('/') { MAX_BASES } else { 1 };
                if (is_likely || text != exact)
                    && !self.paths.contains(text)
                    && Path::new(exact).ancestors().take(bases).any(leads_there)
                {
                    text.clone_from(exact);
                    self.paths.push(exact.clone());
                }
            }
            (Value::Array(items), Value::Array(exact)) => {
                items.iter_mut().zip(exact).for_each(|(item, exact)| self.adopt_approved_path(item, exact, is_likely));
            }
            (Value::Object(members), Value::Object(exact)) => {
                for (name, member) in members {
                    exact.get(name).inspect(|exact| self.adopt_approved_path(member, exact, names_a_path(name)));
                }
            }
            _ => {}
        }
    }
}
