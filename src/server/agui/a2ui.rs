//! The consent card as an A2UI v0.9 surface. It is presentation only: a click decides nothing until the client sends
//! it back as a resume entry.

use serde_json::{Value, json};

use super::protocols::consent;
use super::snapshot::ThreadSnapshot;
use super::wire::{self, Event};

const VERSION: &str = "v0.9";
const BASIC_CATALOG: &str = "https://a2ui.org/specification/v0_9/catalogs/basic/catalog.json";

/// Escapes text. `Text` renders Markdown, where a backslash makes any ASCII punctuation literal (CommonMark §2.4).
fn literal(text: &str) -> String {
    text.chars().flat_map(|letter| letter.is_ascii_punctuation().then_some('\\').into_iter().chain([letter])).collect()
}

fn text(id: &str, variant: &str, words: &str) -> Value {
    json!({"id": id, "component": "Text", "variant": variant, "text": literal(words)})
}

/// Returns the card. It has buttons only if `consent`, the id of an open consent interrupt, is given.
pub fn card(snapshot: &ThreadSnapshot, consent: Option<&str>, catalog: Option<&str>) -> Event {
    let mut lines = vec![("h2", snapshot.headline())];
    if let Some(policy) = &snapshot.policy {
        for action in &policy.actions {
            lines.push(("h3", action.title.clone()));
            lines.extend(action.terms.iter().map(|term| ("body", term.clone())));
        }
        lines.push(("caption", policy.delegation.to_owned()));
    }
    lines.extend(snapshot.cautions().into_iter().map(|caution| ("body", caution)));
    lines.push(("caption", snapshot.status()));

    let mut children: Vec<_> = (0..lines.len()).map(|number| format!("line_{number}")).collect();
    let mut parts: Vec<_> =
        children.iter().zip(&lines).map(|(id, (variant, words))| text(id, variant, words)).collect();
    if let Some((interrupt, policy)) = consent.zip(snapshot.policy.as_ref()) {
        children.push("choices".to_owned());
        parts.push(json!({"id": "choices", "component": "Row", "children": ["accepted", "rejected"]}));
        for (decision, label) in [("accepted", "Approve"), ("rejected", "Deny")] {
            let context = json!({"interruptId": interrupt, "decision": decision, "policy_hash": policy.hash});
            let (action, child) =
                (json!({"event": {"name": "resume", "context": context}}), format!("{decision}_label"));
            parts.push(json!({"id": decision, "component": "Button", "child": child, "action": action}));
            parts.push(text(&child, "body", label));
        }
    }
    let outer = [
        json!({"id": "root", "component": "Card", "child": "column"}),
        json!({"id": "column", "component": "Column", "children": children}),
    ];
    let (surface, components) = (format!("consent_{}", snapshot.details.view.id), [outer.to_vec(), parts].concat());
    let operations = json!([
        {"version": VERSION, "createSurface": {"surfaceId": surface, "catalogId": catalog.unwrap_or(BASIC_CATALOG)}},
        {"version": VERSION, "updateComponents": {"surfaceId": surface, "components": components}},
    ]);
    let metadata = wire::governance(consent::URI, "PolicyDocument", json!({}));
    wire::activity(&surface, "a2ui-surface", json!({"a2ui_operations": operations}), metadata)
}
