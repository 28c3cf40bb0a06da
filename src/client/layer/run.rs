//! The way of every guarded call: check, reserve, execute, settle.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http::Response;
use http::header::CONTENT_LENGTH;
use http_body::{Body, Frame, SizeHint};

use super::ending::Ending;
use super::{Effect, Guard, Refusal, ReservedCall, VerifiedCaller};
use crate::authority::Call;
use crate::net::context;
use crate::protocol;

/// The work that a call stands for. It has no effect until it is executed.
pub(crate) trait Execution: Send + 'static {
    type Body: Body + Send + 'static;
    type Error: Send + 'static;

    /// Does the work, once. Returns how it ended, as far as the head of its answer tells, and that answer.
    fn execute(
        self,
        reserved: &mut ReservedCall,
    ) -> impl Future<Output = (Ending, Result<Response<Self::Body>, Self::Error>)> + Send;
}

impl Guard {
    /// Reserves the call that `check` returns, executes it and settles it. The inner result is the execution's own.
    ///
    /// It runs in a task of its own, so that a caller who hangs up cancels neither the call nor its settlement.
    pub(crate) async fn run<E: Execution>(
        &self,
        caller: VerifiedCaller,
        check: impl FnOnce(&VerifiedCaller) -> Result<(Call, protocol::Effect, E), Refusal> + Send + 'static,
    ) -> Result<Result<Response<SettlingBody<E::Body>>, E::Error>, Refusal> {
        let (guard, mut cut_off) = (self.clone(), self.running().subscribe());
        let steps = async move {
            let (call, effect, execution) = match caller.parse(|| check(&caller)) {
                Ok(checked) => checked,
                Err(refusal) => return Err(guard.refuse(caller, refusal).await),
            };
            let mut reserved = guard.reserve_as(caller, call, effect).await?;
            let (ending, answer) = execution.execute(&mut reserved).await;
            let streams = ending == Ending::Succeeded && answer.as_ref().is_ok_and(is_stream);
            match streams {
                // A slow reader must not keep other calls from being parsed.
                true => drop(reserved.take_arguments()),
                false => _ = reserved.conclude(ending).await,
            }
            let unsettled = streams.then_some(reserved);
            Ok(answer.map(|it| it.map(|body| SettlingBody { body: Box::pin(body), unsettled, last_frame: None })))
        };
        let unknown = |cause| Err(Refusal::operation_failed(Effect::Unknown, cause));
        let task = tokio::spawn(context::inherit(async move {
            tokio::select! {
                biased;
                answer = steps => answer,
                _ = cut_off.changed() => unknown("the gateway is stopping"),
            }
        }));
        task.await.unwrap_or_else(|_| unknown("the call broke off unexpectedly"))
    }
}

/// Whether the answer's length is unknown, so that the work may go on while it is sent.
fn is_stream(response: &Response<impl Body>) -> bool {
    response.body().size_hint().exact().is_none() && !response.headers().contains_key(CONTENT_LENGTH)
}

type NextFrame<B> = Option<Result<Frame<<B as Body>::Data>, <B as Body>::Error>>;

/// The body of a guarded call's answer. If it is a stream, the call stays reserved until it ends or is dropped.
pub struct SettlingBody<B: Body> {
    body: Pin<Box<B>>,
    unsettled: Option<ReservedCall>,
    /// Settles the call and then yields the stream's end, so that a caller who has seen the end can repeat the call.
    last_frame: Option<Pin<Box<dyn Future<Output = NextFrame<B>> + Send>>>,
}

impl<B: Body<Data: Send, Error: Send> + 'static> Body for SettlingBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<NextFrame<B>> {
        if let Some(last_frame) = &mut self.last_frame {
            let frame = ready!(last_frame.as_mut().poll(context));
            self.last_frame = None;
            return Poll::Ready(frame);
        }
        let frame = ready!(self.body.as_mut().poll_frame(context));
        let goes_on = matches!(&frame, Some(Ok(frame)) if frame.is_data());
        let Some(reserved) = self.unsettled.take_if(|_| !goes_on) else { return Poll::Ready(frame) };
        let ending = match frame {
            Some(Err(_)) if reserved.effect() == protocol::Effect::Read => Ending::Failed,
            Some(Err(_)) => Ending::Unknown,
            _ => Ending::Succeeded,
        };
        self.last_frame = Some(Box::pin(async move {
            reserved.conclude(ending).await;
            frame
        }));
        self.poll_frame(context)
    }

    fn is_end_stream(&self) -> bool {
        self.unsettled.is_none() && self.last_frame.is_none() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl<B: Body> Drop for SettlingBody<B> {
    /// The head of the answer reported success, and a caller who stops reading does not undo that.
    fn drop(&mut self) {
        if let Some(reserved) = self.unsettled.take()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(async move { reserved.conclude(Ending::Succeeded).await });
        }
    }
}
