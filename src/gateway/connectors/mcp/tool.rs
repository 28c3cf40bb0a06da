//! One MCP tool as an operation.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::{RwLock, RwLockWriteGuard};
use tokio::time::{sleep, timeout};

use super::path_arguments::PathArguments;
use super::path_resolver::PathResolver;
use super::pins::Definition;
use super::upstream::Upstream;
use crate::authority::Call;
use crate::client::layer::{Arguments, Refusal, ReservedCall, VerifiedCaller};
use crate::gateway::credentials::CredentialHeader;
use crate::gateway::pipeline::{Connector, Failure, Prepared, Sent, json_result};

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

struct PreparedCall {
    tool: Arc<McpTool>,
    paths: Vec<String>,
    /// Kept until the tool answers, since rmcp may hold the parsed values that long.
    arguments: Arguments,
}

impl Connector for McpTool {
    fn prepare(self: Arc<Self>, call: &mut Call, caller: &VerifiedCaller) -> Result<Box<dyn Prepared>, Refusal> {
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
        Ok(Box::new(PreparedCall { tool: self, paths, arguments: Arguments::default() }))
    }

    fn is_mcp(&self) -> bool {
        true
    }
}

impl Prepared for PreparedCall {
    fn set_arguments(&mut self, arguments: Arguments) {
        self.arguments = arguments;
    }

    fn send(self: Box<Self>, _: &ReservedCall, credential: Option<Arc<CredentialHeader>>) -> BoxFuture<'_, Sent> {
        Box::pin(self.call(credential))
    }
}

/// Takes the write lock. It leaves the queue now and then, or one slow call would hold up every other task's calls.
async fn lock_exclusively(moves: &RwLock<()>) -> RwLockWriteGuard<'_, ()> {
    loop {
        match timeout(MOVE_WAIT, moves.write()).await {
            Ok(lock) => return lock,
            Err(_) => sleep(MOVE_WAIT).await,
        }
    }
}

impl PreparedCall {
    async fn call(mut self, credential: Option<Arc<CredentialHeader>>) -> Sent {
        let (McpTool { upstream, resolver, name, pinned, read_only, .. }, paths) = (&*self.tool, &self.paths);
        let ready = timeout(upstream.limits.timeout, upstream.ready(credential)).await;
        let (connection, offered) = ready.unwrap_or_else(|_| Err("it is not ready".to_owned())).map_err(|cause| {
            tracing::warn!(server = upstream.name, "the MCP server cannot be used: {cause}");
            Failure::not_sent(format!(
                "the MCP server `{}` cannot be used now; `agnap doctor` tells its operator why",
                upstream.name
            ))
        })?;
        if offered.get(name) != Some(pinned) {
            tracing::warn!(server = upstream.name, tool = name, "the tool has changed; see `agnap tools diff`");
            return Err(Failure::not_sent(
                "the tool has changed or gone since it was pinned, and is refused until the gateway's operator \
                 accepts that with `agnap tools accept`",
            ));
        }
        let mut _lock = (None, None);
        if let Some(resolver) = resolver.as_ref().filter(|_| !paths.is_empty()) {
            let lock = async {
                match !read_only && paths.len() > 1 {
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
        json_result(&upstream.call(&connection, name, std::mem::take(&mut self.arguments.values)).await?)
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
