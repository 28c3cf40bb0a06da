//! A grant in plain words, for the console and AG-UI alike. What a client wrote has its invisible characters spelled out.

use serde_json::Value;
use time::Duration;

use crate::authority::{Right, quoted, visible};
use crate::domain::allowance::widening::name_has;
use crate::protocol::{GrantKind, GrantView, Timestamp};
use crate::service::{GrantDetails, OperationLabels};

/// How much of a name is shown. A client's name is its own word, and may not crowd out ours.
const MAX_NAME_CHARS: usize = 80;
/// In an argument's name, these suggest money.
pub const AMOUNT_WORDS: &str = "amount price total cost";
pub const UNKNOWN_CLIENT: &str =
    "You have no standing rule for this agent. Approve only if you started it yourself, just now.";

/// Returns an error's description as a sentence.
pub fn sentence(description: &str) -> String {
    let description = visible(description);
    let mut letters = description.chars();
    let first = letters.next().into_iter().flat_map(char::to_uppercase);
    first.chain(letters).chain((!description.ends_with('.')).then_some('.')).collect()
}

pub fn shortened(text: &str, max_chars: usize) -> String {
    visible(&cut(text, max_chars)).into_owned()
}

fn cut(text: &str, max_chars: usize) -> String {
    text.chars().take(max_chars).chain(text.chars().nth(max_chars).map(|_| '…')).collect()
}

/// Quotes a client's name, for plain text where nothing else sets it apart from our words.
pub fn quoted_name(name: &str) -> String {
    quoted(&cut(name, MAX_NAME_CHARS)).to_string()
}

/// Whether nothing that the owner has set up or approved before vouches for this request.
pub fn is_unknown(view: &GrantView) -> bool {
    view.rule.is_none() && view.kind == GrantKind::Root && view.approved_access.is_none()
}

pub fn client_name(name: Option<&str>) -> String {
    name.filter(|name| !name.trim().is_empty())
        .map_or("An unnamed agent".into(), |name| shortened(name, MAX_NAME_CHARS))
}

/// Returns an RFC 3339 time in UTC, to the minute.
pub fn minute(time: &str) -> String {
    format!("{} UTC", time.get(..16).unwrap_or(time).replace('T', " "))
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn span(duration: Duration) -> String {
    let units = [(86_400, "day"), (3600, "hour"), (60, "minute")];
    let seconds = duration.whole_seconds();
    let (size, unit) = units.into_iter().find(|(size, _)| seconds % size == 0).unwrap_or((1, "second"));
    counted((seconds / size).unsigned_abs() as usize, unit)
}

/// Returns what an operation's resource server calls it, or else its name.
pub fn title_of(labels: &OperationLabels, operation: &str) -> String {
    visible(labels.info(operation).and_then(|info| info.title.as_deref()).unwrap_or(operation)).into_owned()
}

/// Returns the first few actions, by title.
pub fn summary(access: &[Right], labels: &OperationLabels) -> String {
    const NAMED: usize = 3;
    let mut names = access.iter().flat_map(Right::action_names);
    let title = |name| shortened(&title_of(labels, name), MAX_NAME_CHARS);
    let mut summary: Vec<_> = names.by_ref().take(NAMED).map(title).collect();
    summary.extend(Some(names.count()).filter(|more| *more > 0).map(|more| format!("and {more} more")));
    if summary.is_empty() { "Know who you are".into() } else { summary.join(", ") }
}

/// Returns the positions of the arguments that look like money, and whose sum nothing limits.
pub fn unsummed_amounts(action: &Right, arguments: &[(String, Value)]) -> Vec<usize> {
    let is_open = |(name, constraint): &(String, Value)| {
        (name_has(name, AMOUNT_WORDS) || constraint["range"].get("currency").is_some())
            && constraint.get("exact").is_none()
            && action.ceilings().iter().all(|ceiling| ceiling.argument() != Some(name))
    };
    (0..).zip(arguments).filter(|(_, argument)| is_open(argument)).map(|(position, _)| position).collect()
}

/// Returns the ceilings that one action lacks.
pub fn missing_ceilings(action: &Right) -> Vec<String> {
    let is_uncounted = action.is_operation() && action.ceilings().iter().all(|ceiling| ceiling.argument().is_some());
    let written = action.written_arguments();
    let amounts = unsummed_amounts(action, &written).into_iter().filter_map(|position| written.get(position));
    let totals = amounts.map(|(name, _)| format!("no limit on the total {}", visible(name)));
    is_uncounted.then(|| "any number of times".to_owned()).into_iter().chain(totals).collect()
}

/// Returns what deserves a second look, among the requested actions that are new and can change things.
pub fn cautions(details: &GrantDetails, labels: &OperationLabels) -> Vec<String> {
    let (mut open, mut unlimited) = (Vec::new(), Vec::new());
    let new = details.effective.iter().zip(&details.already_held).filter(|(_, is_held)| !**is_held);
    for action in new.flat_map(|(right, _)| right.actions()) {
        let Some(name) = action.operations().next() else { continue };
        if !labels.info(name).is_some_and(|info| info.read_only) {
            let mut arguments = action.describe().actions.into_iter().flat_map(|action| action.arguments);
            open.extend(arguments.any(|argument| argument.unconstrained).then(|| title_of(labels, name)));
            unlimited.extend((!missing_ceilings(&action).is_empty()).then(|| title_of(labels, name)));
        }
    }
    let say = |titles: Vec<String>, one: &str, many: &str| match &titles[..] {
        [] => None,
        [only] => Some(format!("“{only}” {one}.")),
        _ => Some(format!("{} {many}.", counted(titles.len(), "action"))),
    };
    let open = say(open, "leaves a value entirely to the agent", "leave values entirely to the agent");
    let unlimited = say(unlimited, "has no limit on how often or how much", "have no limit on how often or how much");
    open.into_iter().chain(unlimited).collect()
}

/// How long an approval would last.
pub struct Lifetime {
    pub ends_at: Timestamp,
    /// The usual lifetime in words, or `None` if the request sets another end.
    pub usual: Option<String>,
}

impl Lifetime {
    pub fn of(details: &GrantDetails, default_lifetime: Duration) -> Self {
        let task_ends = details.chain.parent().map(|parent| parent.grant().expires_at());
        let usual_end = task_ends.unwrap_or(details.chain.now + default_lifetime);
        let ends_at = task_ends.into_iter().fold(details.ends_at.unwrap_or(usual_end), Timestamp::min);
        let usual = match task_ends {
            Some(_) => "Until the task ends".into(),
            None if details.already_held.contains(&true) => format!("{} for what is new", span(default_lifetime)),
            None => span(default_lifetime),
        };
        Self { ends_at, usual: (ends_at == usual_end).then_some(usual) }
    }
}

/// Returns the consent page's warnings and how long an approval lasts, for a face that has only text.
pub fn warnings(details: &GrantDetails, labels: &OperationLabels, default_lifetime: Duration) -> Vec<String> {
    let unknown = is_unknown(&details.view).then(|| UNKNOWN_CLIENT.to_owned());
    let Lifetime { ends_at, usual } = Lifetime::of(details, default_lifetime);
    let lasts = usual.unwrap_or_else(|| format!("Until {}", minute(&ends_at.to_string())));
    unknown.into_iter().chain(cautions(details, labels)).chain([format!("For how long: {lasts}.")]).collect()
}
