//! A grant in the words of a page. What a client wrote has its invisible characters spelled out.

use std::collections::HashMap;

use crate::authority::{ActionDescription, ArgumentDescription, Right, visible};
use crate::protocol::{GrantKind, GrantState, GrantView};
use crate::service::owner::Served;

/// An error's description as a sentence.
pub fn sentence(description: &str) -> String {
    let description = visible(description);
    let mut letters = description.chars();
    let first = letters.next().into_iter().flat_map(char::to_uppercase);
    first.chain(letters).chain((!description.ends_with('.')).then_some('.')).collect()
}

pub fn client_name(name: Option<&str>) -> String {
    name.filter(|name| !name.trim().is_empty()).map_or("An unnamed agent".into(), |name| visible(name).into_owned())
}

/// An RFC 3339 time in UTC, to the minute.
pub fn minute(time: &str) -> String {
    format!("{} UTC", time.get(..16).unwrap_or(time).replace('T', " "))
}

pub fn span(duration: time::Duration) -> String {
    let units = [(86_400, "day"), (3600, "hour"), (60, "minute")];
    let seconds = duration.whole_seconds();
    let (size, unit) = units.into_iter().find(|(size, _)| seconds % size == 0).unwrap_or((1, "second"));
    format!("{} {unit}{}", seconds / size, if seconds == size { "" } else { "s" })
}

/// One operation, or one right of another kind.
pub struct Action {
    pub title: String,
    /// The operation's own name, if the title is another.
    pub name: Option<String>,
    pub read_only: bool,
    /// `None` if no resource server of the owner serves it.
    pub resource_server: Option<String>,
    pub is_operation: bool,
    pub already_held: bool,
    pub arguments: Vec<ArgumentDescription>,
    pub ceilings: Vec<String>,
    pub validity: Option<String>,
}

pub fn actions(right: &Right, served: &HashMap<String, Served>, already_held: bool) -> Vec<Action> {
    let description = right.describe();
    let action = |(action, name): (ActionDescription, &str)| {
        let served = served.get(name);
        let info = served.and_then(|served| served.info.as_ref());
        let title = info.and_then(|info| info.title.as_deref()).map(|title| visible(title).into_owned());
        Action {
            name: title.is_some().then(|| action.name.clone()),
            title: title.unwrap_or(action.name),
            read_only: info.is_some_and(|info| info.read_only),
            resource_server: served.map(|served| served.resource_server.clone()),
            is_operation: right.is_operation(),
            already_held,
            arguments: action.arguments,
            ceilings: action.ceilings,
            validity: description.validity.clone(),
        }
    };
    description.actions.into_iter().zip(right.action_names()).map(action).collect()
}

/// A grant in a list.
pub struct Row {
    pub id: String,
    pub client: String,
    pub verified: bool,
    pub what: String,
    pub state: GrantState,
    pub role: &'static str,
    pub created: String,
}

impl From<&GrantView> for Row {
    fn from(grant: &GrantView) -> Self {
        const NAMED: usize = 4;
        let mut names = grant.access.iter().flat_map(Right::action_names);
        let mut what: Vec<_> = names.by_ref().take(NAMED).map(|name| visible(name).into_owned()).collect();
        what.extend(Some(names.count()).filter(|more| *more > 0).map(|more| format!("and {more} more")));
        Self {
            id: grant.id.clone(),
            client: client_name(grant.client.name.as_deref()),
            verified: grant.client.verified,
            what: what.join(", "),
            state: grant.state,
            role: match grant.kind {
                _ if grant.approved_access.is_some() => "A change",
                GrantKind::Root => "A task",
                GrantKind::Child => "A sub-agent",
                GrantKind::Ask => "An extra action",
            },
            created: minute(&grant.created_at),
        }
    }
}
