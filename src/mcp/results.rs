//! Operations and their answers, as MCP has them.

use rmcp::model::{CallToolResult, ContentBlock, Tool, ToolAnnotations};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::separate;
use crate::authority::Call;
use crate::client::call::OperationListing;
use crate::client::layer::{Effect, RefusalCode};
use crate::client::session::{CallOutput, SessionError, SessionResult, is_own};

/// The member of a result's `_meta` that says what agnap decided.
const GOVERNANCE: &str = "agnap/governance";
const REPEATED: &str = "agnap: This is the answer to the same call, which was made before and had not been answered. \
                        It ran once. Another repeat would run it a second time.";

/// Whether an operation changes something behind the gateway.
pub(super) fn is_write(operation: &OperationListing) -> bool {
    !operation.read_only && !is_own(&operation.name)
}

pub(super) fn tool(name: &str, operation: &OperationListing) -> Tool {
    let mut schema = operation.schema.as_object().cloned().unwrap_or_default();
    schema.insert("type".to_owned(), "object".into());
    if let Value::Object(properties) = schema.entry("properties").or_insert_with(|| Map::new().into())
        && is_write(operation)
    {
        separate::offer(properties);
    }
    let description = operation.description.as_ref().or(operation.title.as_ref()).unwrap_or(&operation.name);
    let mut tool = Tool::new(name.to_owned(), description.clone(), schema);
    tool.title.clone_from(&operation.title);
    tool.annotations = Some(ToolAnnotations::new().read_only(operation.read_only));
    tool.meta.get_or_insert_default().insert("agnap/operation".to_owned(), operation.name.clone().into());
    tool
}

pub(super) fn result(called: Option<(&OperationListing, &Call)>, answer: SessionResult) -> CallToolResult {
    let (operation, call) = called.unzip();
    let (mut result, governance) = match answer {
        Ok(CallOutput { result, grant, repeated }) => {
            let passed = from_tool(operation, Some(&result));
            let mut governance = json!({"code": "allowed", "grant": grant});
            if repeated {
                governance["repeated"] = true.into();
            }
            (passed.unwrap_or_else(|| from_json(result)), governance)
        }
        Err(error) => {
            let passed = from_tool(operation, error.refusal().and_then(|refusal| refusal.result.as_deref()));
            let mut governance = error.to_json();
            if let Some(members) = governance.as_object_mut() {
                members.retain(|name, _| name != "result" && name != "description");
            }
            let explained = || CallToolResult::error(vec![ContentBlock::text(explain(&error, call))]);
            (passed.unwrap_or_else(explained), governance)
        }
    };
    if governance.get("repeated").is_some() {
        result.content.push(ContentBlock::text(REPEATED));
    }
    result.meta.get_or_insert_default().insert(GOVERNANCE.to_owned(), governance);
    result
}

/// What an MCP tool behind the gateway answered.
fn from_tool(operation: Option<&OperationListing>, result: Option<&Value>) -> Option<CallToolResult> {
    CallToolResult::deserialize(result.filter(|_| operation.is_some_and(|it| it.mcp))?).ok()
}

fn from_json(result: Value) -> CallToolResult {
    match result {
        Value::String(text) => CallToolResult::success(vec![ContentBlock::text(text)]),
        Value::Object(_) => CallToolResult::structured(result),
        _ => CallToolResult::success(vec![ContentBlock::text(result.to_string())]),
    }
}

fn explain(error: &SessionError, call: Option<&Call>) -> String {
    let advice = match (error.refusal(), call) {
        (Some(refusal), _) if refusal.idempotent => {
            "\nThe call may have taken effect. It is safe to repeat with the same arguments, up to three times.".into()
        }
        (Some(refusal), _) if refusal.effect == Some(Effect::Unknown) => {
            "\nThe call may have taken effect. Tell the user, and do not try another way. \
             A repeat with the same arguments does not run it twice: it gives the outcome, or a link for the user."
                .into()
        }
        (Some(refusal), Some(call)) if refusal.code == RefusalCode::DuplicateCall && refusal.approval_uri.is_some() => {
            let separate = separate::advice(call);
            format!("\nShow the user the link, and do not change the arguments to get past this. {separate}")
        }
        _ => String::new(),
    };
    format!("{}: {error}{advice}", error.wire_code().1)
}
