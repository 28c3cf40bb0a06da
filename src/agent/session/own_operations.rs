//! The operations that a session answers itself. None of them can approve anything.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::Session;
use super::active_grant::GrantError;
use crate::agent::SESSION_VARIABLE;
use crate::argument_names::names_a_path;
use crate::authority::{Call, Right, parse_access};
use crate::client::call::OperationListing;
use crate::client::session::{DELEGATE, REQUEST_ACCESS, STATUS, SessionError, SessionResult};
use crate::mcp::tool_names::ToolNames;

pub(super) fn listing() -> Vec<OperationListing> {
    let wanted = json!({
        "tools": {"type": "array", "items": {"type": "string"}, "description": "The names of the tools."},
        "limits": {"type": "object", "description": concat!(
            "Constraints by argument name, for each of the tools that has that argument. Other arguments are free. ",
            "If one path has a limit, give one to each path argument of these tools. ",
            r#"Examples: {"path": {"path_in": ["/absolute/folder"]}, "paths": {"each": {"path_in": ["/absolute/folder"]}}, "#,
            r#""repository": {"exact": "acme/docs"}, "state": {"one_of": ["open"]}, "amount": {"range": {"max": "50"}}}"#,
        )},
        "max_calls": {"type": "integer", "minimum": 1, "description": "The most calls of each tool."},
        "access": {"type": "array", "items": {"type": "object"},
                   "description": "In place of the above: access rights in full, as the status tool shows them."},
    });
    let mut delegation = wanted.clone();
    delegation["name"] = json!({"type": "string", "description": "What the owner sees the sub-agent called."});
    let own = [
        (
            REQUEST_ACCESS,
            "Request access",
            "Asks the owner, in one request, for all that a task needs. Use it before work of more than a call or two: \
             otherwise each call needs an approval of its own. Name every tool that the task needs, and limit them to \
             its folder or repository.",
            wanted,
        ),
        (
            STATUS,
            "Show access",
            "Shows what this session may call, what is left of its allowances, and what waits for the owner. \
             If other tools are missing, this says why.",
            json!({}),
        ),
        (
            DELEGATE,
            "Delegate to a sub-agent",
            "Gives a part of this session's access to a sub-agent, and returns how to start that agent with it. \
             The sub-agent draws on the same allowances, and its access ends with this session's. A sub-agent with a \
             shell is held to its part only if it is started with a nested `agnap run`.",
            delegation,
        ),
    ];
    let listing = |(name, title, description, properties)| {
        let schema = json!({"type": "object", "properties": properties, "additionalProperties": false});
        let read_only = name == STATUS;
        json!({"name": name, "title": title, "description": description, "read_only": read_only, "schema": schema})
    };
    own.into_iter().filter_map(|own| serde_json::from_value(listing(own)).ok()).collect()
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct AccessArguments {
    #[serde(default)]
    tools: Vec<String>,
    #[serde(default)]
    limits: Map<String, Value>,
    max_calls: Option<u64>,
    access: Option<Value>,
    name: Option<String>,
}

fn has_path_in(limit: &Value) -> bool {
    match limit {
        Value::Object(members) => members.contains_key("path_in") || members.values().any(has_path_in),
        Value::Array(items) => items.iter().any(has_path_in),
        _ => false,
    }
}

impl Session {
    pub(super) async fn run_own(self: &Arc<Self>, call: &Call) -> SessionResult<Value> {
        let wanted =
            || serde_json::from_value::<AccessArguments>(call.arguments.clone().into()).map_err(SessionError::invalid);
        match call.operation.as_str() {
            REQUEST_ACCESS => self.request_access(self.rights_for(&wanted()?).await?).await,
            DELEGATE => self.delegate(wanted()?).await,
            STATUS => self.status().await,
            _ if self.task.is_none() => self.client().await.map(|_| Value::Null),
            _ => self.root().await?.map(|_| Value::Null).ok_or(SessionError::Denied),
        }
    }

    async fn request_access(self: &Arc<Self>, access: Vec<Right>) -> SessionResult<Value> {
        self.root().await?;
        if !self.state.lock().take_approval(&access) {
            self.request_more(access, None).await?;
        }
        self.status().await
    }

    async fn delegate(self: &Arc<Self>, wanted: AccessArguments) -> SessionResult<Value> {
        let access = self.rights_for(&wanted).await?;
        let child = self.child(wanted.name.unwrap_or_else(|| format!("sub-agent of {}", self.name)), access).await?;
        let url = child.open_endpoint(self.process()).await?;
        let waiting = child.known_root().err();
        Ok(json!({
            "endpoint": url,
            "approval_uri": waiting.as_ref().and_then(SessionError::approval_link),
            "usage": format!(
                "Start the sub-agent with {SESSION_VARIABLE}={url} in the environment of its `agnap mcp`, or give it \
                 the MCP server {url}/mcp. If there is an approval_uri, show it to the user: the sub-agent's calls \
                 wait for that approval. This does not hold back a sub-agent that has a shell, which can reach this \
                 session too: start such a one with `agnap run --access FILE -- COMMAND` inside an `agnap run`."
            ),
        }))
    }

    async fn status(self: &Arc<Self>) -> SessionResult<Value> {
        let root = match self.root().await {
            Err(error) if error.approval_link().is_some() => None,
            root => root?,
        };
        let (client, approved_asks) = (self.client().await?, self.state.lock().approved_asks.clone());
        let mut grants = Vec::new();
        for (position, active) in root.iter().chain(&approved_asks).enumerate() {
            match active.listing(client).await {
                Ok(held) => grants
                    .push(json!({"grant": active.reference(), "access": held.access, "remaining": held.remaining})),
                Err(GrantError::Ended) if position == 0 => return Err(self.end()),
                Err(GrantError::Ended) => self.forget(active),
                Err(failure) => return Err(failure.into()),
            }
        }
        let state = self.state.lock();
        let pending: Vec<_> = (state.requests.iter().filter(|request| request.is_pending()))
            .map(|request| json!({"approval_uri": request.link, "access": request.access}))
            .collect();
        Ok(json!({"grants": grants, "pending": pending}))
    }

    /// The rights that the arguments stand for. An item names every argument that it allows, so the schemas fill in.
    async fn rights_for(self: &Arc<Self>, wanted: &AccessArguments) -> SessionResult<Vec<Right>> {
        match (&wanted.access, wanted.tools.is_empty() && wanted.limits.is_empty() && wanted.max_calls.is_none()) {
            (Some(access), true) => return parse_access(access).map_err(SessionError::invalid),
            (None, _) if !wanted.tools.is_empty() => {}
            _ => {
                return Err(SessionError::invalid(
                    "give either `tools`, with any `limits` and `max_calls`, or `access`",
                ));
            }
        }
        let listed = ToolNames::new(self.gateway_operations().await?);
        let (mut operations, mut ceilings) = (Map::new(), Map::new());
        for tool in &wanted.tools {
            let operation = listed.find(tool).ok_or_else(|| SessionError::unknown_operation(tool))?;
            let names = operation.arguments().map(|(name, _)| name);
            let constraint = |name| wanted.limits.get(name).cloned().unwrap_or_else(|| json!({"wildcard": true}));
            operations.insert(operation.name.clone(), names.map(|name| (name.clone(), constraint(name))).collect());
            ceilings.extend(wanted.max_calls.map(|calls| (operation.name.clone(), json!({"calls": calls}))));
        }
        // A misspelt limit would leave the real argument free.
        if let Some(name) = wanted.limits.keys().find(|name| operations.values().all(|it| it.get(name).is_none())) {
            return Err(SessionError::invalid(format!("none of these tools has an argument {name:?}")));
        }
        // So would a limit on `path` alone leave `paths`, `source` and `destination`.
        let arguments = operations.values().filter_map(Value::as_object).flat_map(Map::keys);
        let free = arguments.filter(|name| names_a_path(name) && !wanted.limits.contains_key(*name));
        let free: BTreeSet<_> = free.collect();
        let limits_a_path = wanted.limits.values().any(has_path_in);
        if limits_a_path && !free.is_empty() {
            return Err(SessionError::invalid(format!(
                r#"these tools also take paths in {free:?}, which would be free; give each a limit, or {{"wildcard": true}}"#
            )));
        }
        let mut item = json!({"type": "agent_operation", "operations": operations});
        if !ceilings.is_empty() {
            item["ceilings"] = ceilings.into();
        }
        parse_access(&json!([item])).map_err(SessionError::invalid)
    }
}
