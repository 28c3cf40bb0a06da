//! The last answers to writes on one connection. A cancellation can cross its answer on the way, and the client then
//! ignores that answer (MCP 2025-11-25, "Cancellation"), so it is kept for the call's repeat.

use std::collections::VecDeque;

use rmcp::model::RequestId;

use crate::client::session::{CallIdentity, SessionResult, as_repeated, has_run};

/// How many cancellations are kept, and how many answers.
const KEPT: usize = 32;

#[derive(Default)]
pub(super) struct RecentAnswers {
    answers: VecDeque<(RequestId, CallIdentity, SessionResult)>,
    /// The cancelled requests. They are kept apart from the answers, since either may be noted first.
    cancelled: VecDeque<RequestId>,
}

impl RecentAnswers {
    pub fn note(&mut self, request: RequestId, identity: CallIdentity, answer: &SessionResult) {
        if !has_run(answer) {
            return;
        }
        if self.answers.len() >= KEPT {
            let received = self.answers.iter().position(|(request, ..)| !self.cancelled.contains(request));
            self.answers.remove(received.unwrap_or(0));
        }
        self.answers.push_back((request, identity, answer.clone()));
    }

    pub fn cancel(&mut self, request: RequestId) {
        self.cancelled.push_front(request);
        self.cancelled.truncate(KEPT);
    }

    /// The answer that the client ignored, if this call repeats one.
    pub fn take_ignored(&mut self, call: &CallIdentity) -> Option<SessionResult> {
        let position = (self.answers.iter())
            .position(|(request, earlier, _)| call.repeats(earlier) && self.cancelled.contains(request))?;
        self.answers.remove(position).map(|(.., answer)| as_repeated(answer))
    }
}
