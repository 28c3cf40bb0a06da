//! One MCP tool as an operation.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Map, Value};
use tokio::sync::{RwLock, RwLockWriteGuard};
use tokio::time::{sleep, timeout};

use super::path_arguments::PathArguments;
use super::path_resolver::PathResolver;
use super::pins::Definition;
use super::upstream::Upstream;
use crate::authority::Call;
use crate::client::layer::{Arguments, Refusal, ReservedCall, VerifiedCaller};
use crate::gateway::connectors::{BoxFuture, Failure, Prepared, Sent, Tool, written};

const MAX_SCHEMA_STEPS: usize = 256;
/// How long a move that waits for its turn keeps later calls back, and then how long it lets them go first.
const MOVE_WAIT: Duration = Duration::from_millis(250);

pub(super) struct McpTool {
    pub upstream: Arc<Upstream>,
    pub resolver: Option<Arc<PathResolver>>,
    pub name: String,
    pub pinned: Definition,
    pub read_only: bool,
    pub arguments: BTreeSet<String>,
    pub path_arguments: PathArguments,
}

struct PreparedCall<'a> {
    tool: &'a McpTool,
    paths: Vec<String>,
}

/// The arguments that a schema names, also in its branches and behind its references.
pub(super) fn argument_names(root: &Value) -> BTreeSet<String> {
    let (mut names, mut pending) = (BTreeSet::new(), vec![root]);
    for _ in 0..MAX_SCHEMA_STEPS {
        let Some(schema) = pending.pop() else { break };
        names.extend(
            schema.get("properties").and_then(Value::as_object).into_iter().flat_map(|named| named.keys().cloned()),
        );
        pending.extend(["allOf", "anyOf", "oneOf"].iter().filter_map(|key| schema.get(key)?.as_array()).flatten());
        pending.extend(["then", "else"].iter().filter_map(|key| schema.get(key)));
        pending.extend(schema.get("$ref").and_then(|target| root.pointer(target.as_str()?.strip_prefix('#')?)));
    }
    names
}

impl Tool for McpTool {
    fn prepare<'a>(&'a self, call: &mut Call, caller: &VerifiedCaller) -> Result<Box<dyn Prepared + 'a>, Refusal> {
        if let Some(unknown) = call.arguments.keys().find(|name| !self.arguments.contains(*name)) {
            let known = &self.arguments;
            return Err(Refusal::invalid_request(format!("the tool takes {known:?}, and has no argument {unknown:?}")));
        }
        let paths = match &self.resolver {
            Some(resolver) => {
                self.path_arguments.resolve(resolver, &self.upstream.name, &caller.token().access, call)?
            }
            None => Vec::new(),
        };
        Ok(Box::new(PreparedCall { tool: self, paths }))
    }

    fn is_mcp(&self) -> bool {
        true
    }
}

impl Prepared for PreparedCall<'_> {
    fn send<'a>(self: Box<Self>, _: &'a ReservedCall, mut arguments: Arguments) -> BoxFuture<'a, Sent>
    where
        Self: 'a,
    {
        Box::pin(async move {
            let result = self.tool.send(&self.paths, std::mem::take(&mut arguments.values)).await;
            // rmcp may hold the parsed arguments until the tool answers.
            drop(arguments);
            written(&result?)
        })
    }
}

/// A writer that stayed in the lock's queue behind one slow call would hold up every other task's calls too.
async fn lock_exclusively(moves: &RwLock<()>) -> RwLockWriteGuard<'_, ()> {
    loop {
        match timeout(MOVE_WAIT, moves.write()).await {
            Ok(lock) => return lock,
            Err(_) => sleep(MOVE_WAIT).await,
        }
    }
}

impl McpTool {
    async fn send(&self, paths: &[String], arguments: Map<String, Value>) -> Result<Value, Failure> {
        let Self { upstream, name, .. } = self;
        let ready = timeout(upstream.limits.timeout, upstream.ready()).await;
        let (connection, offered) = ready.unwrap_or_else(|_| Err("it is not ready".to_owned())).map_err(|cause| {
            tracing::warn!(server = upstream.name, "the MCP server cannot be used: {cause}");
            Failure::not_sent(format!(
                "the MCP server `{}` cannot be used now; `agnap doctor` tells its operator why",
                upstream.name
            ))
        })?;
        if offered.get(name) != Some(&self.pinned) {
            tracing::warn!(server = upstream.name, tool = name, "the tool has changed; see `agnap tools diff`");
            return Err(Failure::not_sent(
                "the tool has changed or gone since it was pinned, and is refused until the gateway's operator \
                 accepts that with `agnap tools accept`",
            ));
        }
        let mut _lock = (None, None);
        if let Some(resolver) = self.resolver.as_ref().filter(|_| !paths.is_empty()) {
            let lock = async {
                match !self.read_only && paths.len() > 1 {
                    true => (None, Some(lock_exclusively(&resolver.moves).await)),
                    false => (Some(resolver.moves.read().await), None),
                }
            };
            _lock = (timeout(upstream.limits.timeout, lock).await)
                .map_err(|_| Failure::not_sent("other calls on the same files took too long; try again"))?;
            // Another call may have moved a link here while this one was being reserved.
            if !paths.iter().all(|path| resolver.resolve(path, None).is_ok_and(|now| now == *path)) {
                return Err(Failure::not_sent("a path changed after it was checked; try again"));
            }
        }
        upstream.call(&connection, name, arguments).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_move_behind_a_slow_call_lets_later_calls_pass() {
        let moves = RwLock::new(());
        let slow = moves.read().await;
        let later = async {
            tokio::task::yield_now().await;
            drop(timeout(Duration::from_secs(120), moves.read()).await.expect("it waited for the slow call"));
            drop(slow);
        };
        drop(tokio::join!(lock_exclusively(&moves), later));
    }
}
