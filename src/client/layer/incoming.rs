//! Reading a call off the wire.

use std::pin::pin;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use http::request::Parts;
use http::{Method, StatusCode};
use http_body::Body;
use http_body_util::BodyExt;
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};

use super::{Refusal, RefusalCode};
use crate::authority::{Call, json};

/// The largest body of a call.
pub const MAX_CALL_BYTES: usize = 1 << 20;
/// How much of a body past the limit is read and dropped. A caller that is cut off while it still sends sees a reset in
/// place of the answer.
const MAX_DRAINED_BYTES: usize = 16 * MAX_CALL_BYTES;
const READ_TIMEOUT: Duration = Duration::from_secs(30);

/// Reads the whole body of a call, which a key proof covers.
pub async fn read_body(body: impl Body) -> Result<Bytes, Refusal> {
    tokio::time::timeout(READ_TIMEOUT, collect(body)).await.unwrap_or_else(|_| {
        let description = format!("the body did not arrive within {} seconds", READ_TIMEOUT.as_secs());
        Err(Refusal::invalid_request(description).with_status(StatusCode::REQUEST_TIMEOUT))
    })
}

async fn collect(body: impl Body) -> Result<Bytes, Refusal> {
    let too_large = || {
        Refusal::invalid_request(format!("a call may be {MAX_CALL_BYTES} bytes at most"))
            .with_status(StatusCode::PAYLOAD_TOO_LARGE)
    };
    if body.size_hint().lower() > MAX_DRAINED_BYTES as u64 {
        return Err(too_large());
    }
    // A buffer that grows by doubling would leave as much again behind.
    let expected = usize::try_from(body.size_hint().lower()).ok().filter(|length| *length <= MAX_CALL_BYTES);
    let (mut body, mut kept, mut received) = (pin!(body), BytesMut::with_capacity(expected.unwrap_or(0)), 0);
    while received <= MAX_DRAINED_BYTES {
        let Some(frame) = body.frame().await else { break };
        let frame = frame.map_err(|_| Refusal::invalid_request("the body was cut short"))?;
        let Ok(data) = frame.into_data() else { continue };
        received += data.remaining();
        if received <= MAX_CALL_BYTES {
            kept.put(data);
        }
    }
    if received > MAX_CALL_BYTES { Err(too_large()) } else { Ok(kept.freeze()) }
}

/// Reads the call in `POST …/operations/{name}` with the body `{"arguments": {…}}`.
pub fn read_call(request: &Parts, body: &[u8]) -> Result<Call, Refusal> {
    let name = match request.uri.path().rsplit_once('/') {
        Some((route, name)) if route.ends_with("/operations") && request.method == Method::POST => name,
        _ => return Err(Refusal::new(RefusalCode::NotFound, "a call is POST /operations/{name}")),
    };
    if request.uri.query().is_some() {
        return Err(Refusal::invalid_request("arguments go in the body, not in the query"));
    }
    let operation = percent_decode_str(name).decode_utf8_lossy().into_owned();
    Ok(Call { operation, arguments: read_arguments(body)? })
}

fn read_arguments(body: &[u8]) -> Result<Map<String, Value>, Refusal> {
    const SHAPE: &str = r#"the body must be {"arguments": {…}}"#;
    let parsed = json::parse(body).map_err(|error| Refusal::invalid_request(format!("{SHAPE}: {error}")))?;
    let Value::Object(mut members) = parsed else { return Err(Refusal::invalid_request(SHAPE)) };
    let arguments = members.remove("arguments");
    if let Some(unknown) = members.keys().next() {
        return Err(Refusal::invalid_request(format!("{SHAPE}, and has no member {unknown:?}")));
    }
    match arguments {
        None => Ok(Map::new()),
        Some(Value::Object(arguments)) => Ok(arguments),
        Some(_) => Err(Refusal::invalid_request(SHAPE)),
    }
}
