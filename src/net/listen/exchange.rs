//! One request, from its admission to the head of its answer.

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};

use axum::Json;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use http::header::{CACHE_CONTROL, CONNECTION, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Request, StatusCode, Version};
use http_body::Body as _;
use hyper::body::Incoming;
use serde_json::json;
use tower::ServiceExt;

use super::activity::Activity;
use super::bodies::{RequestBody, ResponseBody};
use super::{Serving, ShutdownPhase};
use crate::net::context::{self, Context, REQUEST_ID};
use crate::net::load::{Overload, Priority};

pub(super) fn answer(
    serving: Arc<Serving>,
    connection: &Activity,
    request: Request<Incoming>,
) -> impl Future<Output = Result<http::Response<ResponseBody>, Infallible>> + use<> {
    let (permit, activity) = (connection.permit(), connection.begin());
    let urgent_paths = &serving.transport.options.urgent_paths;
    let priority = match urgent_paths.iter().any(|prefix| request.uri().path().starts_with(prefix)) {
        false => Priority::Ordinary,
        true if request.body().is_end_stream() => Priority::UrgentWithoutBody,
        true => Priority::Urgent,
    };
    let mut observation = serving.observer.as_ref().map(|observer| observer.begin(&request));
    let context = Arc::new(Context {
        id: context::request_id(request.headers()),
        permit: permit.begin(priority),
        trace: observation.as_ref().and_then(|observation| observation.trace),
        route: OnceLock::new(),
    });
    if let Some(observation) = &mut observation {
        observation.context = Some(context.clone());
    }
    let closes = permit.is_over_limit() && request.version() < Version::HTTP_2;
    let admitted = context.permit.overload().map_or(Ok(()), Err).map(|()| {
        let timeouts = &serving.transport.timeouts;
        let request = request.map(|body| RequestBody::new(body, timeouts, context.clone(), connection.clone()));
        context.clone().scope(serving.router.clone().oneshot(request))
    });
    async move {
        let mut response = match admitted {
            Ok(routed) => {
                let response = routed.await?;
                // A handler whose body was cut off has done nothing, and does not know why.
                context.permit.overload().map_or(response, overloaded)
            }
            Err(overload) => overloaded(overload),
        };
        response.headers_mut().insert(REQUEST_ID, context.id.clone());
        if closes {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        if let Some(mut observation) = observation {
            observation.status = response.status().as_u16();
            drop(observation);
        }
        Ok(end_stream_at_shutdown(response, &serving).map(|body| ResponseBody::new(body, activity)))
    }
}

fn overloaded(overload: Overload) -> Response {
    let description = format!("{overload}, so nothing was done: try again shortly");
    let error = json!({"error": {"code": "temporarily_unavailable", "description": description}});
    (StatusCode::SERVICE_UNAVAILABLE, [(RETRY_AFTER, "1"), (CACHE_CONTROL, "no-store")], Json(error)).into_response()
}

/// An event stream has no end of its own to wait for.
fn end_stream_at_shutdown(response: Response, serving: &Serving) -> Response {
    if !response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream")) {
        return response;
    }
    let mut phase = serving.phase.subscribe();
    let stopping = async move { ShutdownPhase::Finishing.reached(&mut phase).await };
    response.map(|body| Body::from_stream(body.into_data_stream().take_until(stopping)))
}
