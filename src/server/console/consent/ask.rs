//! The answers to an ask: just this once, for the rest of the task, or always.

use crate::authority::{Right, visible};
use crate::domain::Error;
use crate::domain::allowance::widening::{ExactArgument, Widening, exact_arguments, widen};
use crate::protocol::{Decision, Scope};
use crate::server::console::Fields;
use crate::server::console::access::Actions;
use crate::server::text::sentence;
use crate::service::GrantDetails;

/// The answers that an ask's page offers.
pub struct AskChoices {
    /// Whether it asks for a single call.
    pub is_one_call: bool,
    /// The folders and repositories that a wider answer stays within.
    pub places: Vec<String>,
    pub widenings: Vec<WideningChoice>,
    /// The name of the standing rule that `always` goes to and whether it is new, or why there can be none.
    pub rule: Result<(String, bool), String>,
    /// Whether that rule names an attestor.
    pub is_for_runtime: bool,
}

/// How far one argument may vary under a wider answer.
pub struct WideningChoice {
    pub field: String,
    pub argument: String,
    /// Each option's value, its words, and whether it is selected.
    pub options: Vec<(&'static str, String, bool)>,
}

fn field(action: usize, argument: &ExactArgument) -> String {
    format!("a{action}.reach.{}", argument.position)
}

fn chosen(fields: &Fields, action: usize, argument: &ExactArgument) -> Widening {
    // A value that no page of ours offers widens nothing.
    fields.choice(&field(action, argument)).map_or(Widening::Same, |widening| widening.unwrap_or(argument.suggested))
}

impl AskChoices {
    pub fn new(details: &GrantDetails, actions: &Actions, fields: &Fields) -> Self {
        let (mut places, mut widenings) = (Vec::new(), Vec::new());
        for action in &actions.all {
            for argument in exact_arguments(&action.right) {
                let folders = visible(&argument.folders.join(", ")).into_owned();
                let text = action.arguments.get(argument.position).and_then(|shown| shown.text.as_deref());
                match argument.suggested {
                    Widening::Folder => places.push(folders.clone()),
                    _ if argument.is_place => places.extend(text.map(|text| visible(text).into_owned())),
                    _ => {}
                }
                let options = [
                    Some(("same", "The same as above".to_owned(), Widening::Same)),
                    (!folders.is_empty()).then(|| ("folder", format!("Anything in {folders}"), Widening::Folder)),
                    Some(("any", "Anything".to_owned(), Widening::Any)),
                ];
                let selected = chosen(fields, action.number, &argument);
                let name = visible(&argument.name);
                let options = options.into_iter().flatten().map(|(value, words, it)| (value, words, it == selected));
                widenings.push(WideningChoice {
                    field: field(action.number, &argument),
                    argument: if actions.all.len() > 1 { format!("{}: {name}", action.title) } else { name.into() },
                    options: options.collect(),
                });
            }
        }
        places.sort();
        places.dedup();
        let is_single = |right: &Right| {
            (right.ceilings().iter()).any(|it| it.argument().is_none() && it.per().is_none() && it.limit() == 1.into())
        };
        Self {
            is_one_call: matches!(actions.all.as_slice(), [only] if is_single(&only.right)),
            places,
            widenings,
            is_for_runtime: matches!(&details.always, Some(Ok(always)) if always.rule.attestor),
            rule: match &details.always {
                Some(Ok(always)) => Ok((always.rule.name.clone(), always.is_new)),
                Some(Err(error)) => Err(sentence(&error.description.replace('`', ""))),
                None => Err(String::new()),
            },
        }
    }
}

pub fn read_answer(details: &GrantDetails, fields: &Fields, decision: &mut Decision) -> Result<(), Error> {
    decision.scope = fields.choice("scope")?.unwrap_or_default();
    if decision.scope != Scope::Once {
        decision.access = Some(widen(&details.view.access, |action, argument| chosen(fields, action, argument))?);
    }
    Ok(())
}
