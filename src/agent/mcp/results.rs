//! Operations and their answers, as MCP has them.

use rmcp::model::{CallToolResult, ContentBlock, Tool, ToolAnnotations};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::agent::session::Done;
use crate::agent::stop::Stop;
use crate::client::call::OperationListing;

/// The member of a result's `_meta` that says what agnap decided.
const GOVERNANCE: &str = "agnap/governance";

pub(super) fn tool(name: &str, operation: &OperationListing) -> Tool {
    let mut schema = operation.schema.as_object().cloned().unwrap_or_default();
    schema.insert("type".to_owned(), "object".into());
    schema.entry("properties").or_insert_with(|| Map::new().into());
    let description = operation.description.as_ref().or(operation.title.as_ref()).unwrap_or(&operation.name);
    let mut tool = Tool::new(name.to_owned(), description.clone(), schema);
    tool.title.clone_from(&operation.title);
    tool.annotations = Some(ToolAnnotations::new().read_only(operation.read_only));
    tool.meta.get_or_insert_default().insert("agnap/operation".to_owned(), operation.name.clone().into());
    tool
}

pub(super) fn result(operation: Option<&OperationListing>, answer: Result<Done, Stop>) -> CallToolResult {
    let (mut result, governance) = match answer {
        Ok(Done { result, grant }) => {
            let passed = from_tool(operation, Some(&result));
            (passed.unwrap_or_else(|| from_json(result)), json!({"code": "allowed", "grant": grant}))
        }
        Err(mut stop) => {
            let passed = from_tool(operation, stop.members.remove("result").as_ref());
            let result = passed.unwrap_or_else(|| CallToolResult::error(vec![ContentBlock::text(explain(&stop))]));
            stop.members.remove("description");
            (result, stop.members.into())
        }
    };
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

fn explain(stop: &Stop) -> String {
    let advice = match stop.text("effect") {
        Some("unknown") => "\nThe call may have taken effect. Do not repeat it: tell the user.",
        _ => "",
    };
    format!("{}: {stop}{advice}", stop.code())
}
