//! Access rights, their usage and their terms in plain words, as lines.

use crate::authority::Right;
use crate::protocol::{DelegationMode, DelegationPolicy, Usage};

pub fn access(rights: &[Right]) -> Vec<String> {
    titled_access(rights, &[])
}

/// `titles` pairs operations with their titles.
pub fn titled_access(rights: &[Right], titles: &[(&str, &str)]) -> Vec<String> {
    let mut lines = Vec::new();
    for description in rights.iter().map(Right::describe) {
        for action in description.actions {
            lines.push(match titles.iter().find(|(operation, _)| *operation == action.name) {
                Some((operation, title)) => format!("  {title} ({operation})"),
                None => format!("  {}", action.name),
            });
            for argument in action.arguments {
                let optional = if argument.optional && !argument.unconstrained { " (optional)" } else { "" };
                lines.push(format!("    {}: {}{optional}", argument.name, argument.limit));
            }
            lines.extend(action.ceilings.iter().chain(&description.validity).map(|limit| format!("    {limit}")));
        }
    }
    lines
}

pub fn usage(usage: &[Usage]) -> impl Iterator<Item = String> {
    let heading = (!usage.is_empty()).then(|| "Allowance:".to_owned());
    heading.into_iter().chain(usage.iter().map(|Usage { key, per, currency, limit, used, left, .. }| {
        let currency = currency.as_ref().map(|currency| format!(" {currency}")).unwrap_or_default();
        let window = per.map(|window| format!(" this {}", window.name())).unwrap_or_default();
        format!("  {key}: {used} of {limit}{currency} used{window}, {left} left")
    }))
}

pub fn delegation(DelegationPolicy { mode, max_depth }: DelegationPolicy) -> String {
    match mode {
        DelegationMode::Automatic => format!("without asking you, to a depth of {max_depth}"),
        DelegationMode::Manual => format!("with your approval each time, to a depth of {max_depth}"),
        DelegationMode::None => "not allowed".to_owned(),
    }
}

/// Each fact after its label, in a column.
pub fn facts(facts: impl IntoIterator<Item = (&'static str, String)>) -> Vec<String> {
    facts.into_iter().map(|(label, fact)| format!("{label:<12}{fact}")).collect()
}
