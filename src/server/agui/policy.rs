//! A grant's access as an ACAP PolicyDocument. The GNAP `access` stays authoritative, and this is derived from it.

use serde_json::{Value, json};

use super::wire::compact;
use crate::authority::{ActionDescription, ArgumentDescription, Right, json as strict, visible};
use crate::domain::interrupt::consent::Permission;
use crate::proof::{hex, sha256};
use crate::protocol::DelegationMode;
use crate::server::text::missing_ceilings;
use crate::service::{GrantDetails, OperationLabels};

/// The largest document. Clients send the state back with each run, and that has to fit in a request.
const MAX_DOCUMENT_BYTES: usize = 128 << 10;
/// The claim that forbids whatever no other permits.
pub const CLOSED_WORLD: &str = "closed-world";
pub const DELEGATION: &str = "delegation";

pub struct Policy {
    pub version: String,
    pub hash: String,
    pub document: Value,
    /// One for each permission.
    pub actions: Vec<Action>,
    /// How the agent may delegate, as a sentence.
    pub delegation: &'static str,
}

/// A permission in plain words.
pub struct Action {
    pub permission: Permission,
    pub title: String,
    pub terms: Vec<String>,
    pub already_held: bool,
}

fn terms(right: &Right) -> Vec<String> {
    let description = right.describe();
    let of_action = |action: ActionDescription| {
        let arguments = action.arguments.into_iter().map(|ArgumentDescription { name, limit, optional, .. }| {
            format!("{name}: {limit}{}", if optional { " (may be left out)" } else { "" })
        });
        arguments.chain(action.ceilings)
    };
    description
        .actions
        .into_iter()
        .flat_map(of_action)
        .chain(missing_ceilings(right))
        .chain(description.validity)
        .collect()
}

impl Policy {
    /// Returns the policy of a grant, unless its access is too large to carry.
    pub fn of(details: &GrantDetails, labels: &OperationLabels, page: &str, publisher: &str) -> Option<Self> {
        let view = &details.view;
        let version = format!("{}.0.0", view.revision);
        let claim = |id: &str, clause: &str, action: &str, asset: &str, rule_type: &str, constraint: Option<&str>| {
            compact(json!({
                "claim_id": id, "clause_ref": clause, "action": action, "asset": asset, "rule_type": rule_type,
                "effective_version": version, "constraint": constraint, "escalate_on_deny": (id == CLOSED_WORLD).then_some(true),
            }))
        };
        let (mut claims, mut actions, mut bytes) = (Vec::new(), Vec::<Action>::new(), 0);
        for (item, right) in view.access.iter().enumerate() {
            for name in right.action_names() {
                let part = |right: &Right| right.restrict(|other| other == name).unwrap_or_else(|| right.clone());
                let constraint = strict::canonical(&json!(part(right)));
                // An id that follows the content stays the same when other claims are refused.
                let claim_id = hex(&sha256(constraint.as_bytes())[..16]);
                if actions.iter().all(|earlier| earlier.permission.claim_id != claim_id) {
                    let asset = labels.server(name, right.is_operation()).map_or("unserved", String::as_str);
                    let clause = format!("access[{item}]");
                    claims.push(claim(&claim_id, &clause, name, asset, "permission", Some(&constraint)));
                }
                // The claim's other members take about this much.
                bytes += constraint.len() + 200;
                if bytes > MAX_DOCUMENT_BYTES {
                    return None;
                }
                let title = labels.info(name).filter(|_| right.is_operation()).and_then(|info| info.title.as_ref());
                actions.push(Action {
                    permission: Permission { claim_id, item, name: name.to_owned() },
                    title: visible(&title.map_or(name.to_owned(), |title| format!("{title} ({name})"))).into_owned(),
                    terms: terms(&part(details.effective.get(item).unwrap_or(right))),
                    already_held: details.already_held.get(item) == Some(&true),
                });
            }
        }
        let delegation = strict::canonical(&json!(view.delegation));
        claims.push(claim(DELEGATION, DELEGATION, "delegate", "*", "obligation", Some(&delegation)));
        claims.push(claim(CLOSED_WORLD, CLOSED_WORLD, "*", "*", "prohibition", None));

        let mut document = json!({
            "version": version, "document_uri": page, "document_hash": "", "effective_date": view.created_at,
            "claims": claims, "publisher": publisher, "natural_language_uri": page, "jurisdictions": [],
        });
        let hash = format!("sha256:{}", hex(&sha256(strict::canonical(&document).as_bytes())));
        document.as_object_mut()?.insert("document_hash".to_owned(), hash.as_str().into());
        let delegation = match view.delegation.mode {
            DelegationMode::Automatic => "It may hand parts of this to sub-agents without asking you.",
            DelegationMode::Manual => "It needs your approval for each sub-agent.",
            DelegationMode::None => "It may not hand any of this to sub-agents.",
        };
        Some(Self { version, hash, document, actions, delegation })
    }
}
