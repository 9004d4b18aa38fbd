//! Reads a request body, with a size limit, a minimum rate, and a limit on the total size of all
//! bodies.

use std::pin::{Pin, pin};
use std::task::Poll;

use bytes::Bytes;
use futures_util::poll;
use http::{HeaderMap, StatusCode, header};
use http_body::Body;
use http_body_util::BodyExt;

use super::Endpoint;
use super::admission::MAX_UNCOUNTED_BYTES;
use super::endpoint::RequestContext;
use super::error_response::Rejection;
use super::transfer_timeout::{MIN_BYTES_PER_SECOND, TransferTimer};
use crate::buffer_pool;

pub(super) async fn read_body<B: Body<Data = Bytes>>(
    endpoint: &Endpoint,
    context: &mut RequestContext,
    body: B,
) -> Result<Bytes, Rejection> {
    check_content_type(&context.head.headers)?;
    let limit = endpoint.max_message_size;
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large_error(limit));
    }
    let mut body = pin!(body);
    // Fast path: a small body arrives with its headers, and needs neither a timer nor a copy.
    let first = match poll!(body.frame()) {
        Poll::Ready(frame) => extract_data(frame)?.unwrap_or_default(),
        Poll::Pending => Bytes::new(),
    };
    if body.is_end_stream() && first.len() <= MAX_UNCOUNTED_BYTES.min(limit) {
        return Ok(first);
    }
    Box::pin(read_rest(endpoint, context, first, body)).await
}

async fn read_rest<B: Body<Data = Bytes>>(
    endpoint: &Endpoint,
    context: &mut RequestContext,
    mut chunk: Bytes,
    mut body: Pin<&mut B>,
) -> Result<Bytes, Rejection> {
    let limit = endpoint.max_message_size;
    let memory_permit =
        context.memory_permit.insert(endpoint.load.bytes.empty_permit(context.owner));
    let mut timer = TransferTimer::new(endpoint.transfer_timeout);
    let declared_length = usize::try_from(body.size_hint().lower()).unwrap_or(limit);
    let expected_length = chunk.len().saturating_add(declared_length).min(limit);
    let mut buffer = buffer_pool::acquire(expected_length.saturating_mul(2));
    // A pooled buffer is counted at its full capacity. Newly reserved memory is not resident, so it
    // is not counted, and an inflated `Content-Length` cannot exhaust the limit.
    let (pooled_capacity, mut counted_bytes) = (buffer.capacity(), 0);
    buffer_pool::reserve(&mut buffer, expected_length);
    loop {
        let length = buffer.len() + chunk.len();
        if length > limit {
            return Err(too_large_error(limit));
        }
        let used_bytes = length.max(pooled_capacity.min(limit));
        if used_bytes > MAX_UNCOUNTED_BYTES {
            memory_permit
                .try_grow(used_bytes - counted_bytes, endpoint.buffer_limit())
                .map_err(|error| endpoint.buffer_limit_error(error))?;
            counted_bytes = used_bytes;
        }
        buffer.extend_from_slice(&chunk);
        if body.is_end_stream() {
            return Ok(buffer_pool::into_body(buffer));
        }
        timer.record_bytes(chunk.len());
        let timeout_error = || {
            let message = format!(
                "The request body stalled for {:?} (`transfer_timeout`), or arrived at under \
                 {MIN_BYTES_PER_SECOND} bytes per second",
                endpoint.transfer_timeout
            );
            Rejection::new(StatusCode::REQUEST_TIMEOUT, message)
        };
        match extract_data(timer.run_transfer(body.frame()).await.ok_or_else(timeout_error)?)? {
            Some(next) => chunk = next,
            None => return Ok(buffer_pool::into_body(buffer)),
        }
    }
}

fn extract_data<E>(
    frame: Option<Result<http_body::Frame<Bytes>, E>>,
) -> Result<Option<Bytes>, Rejection> {
    let incomplete_error = |_| Rejection::new(StatusCode::BAD_REQUEST, "The body is incomplete");
    Ok(frame
        .transpose()
        .map_err(incomplete_error)?
        .map(|frame| frame.into_data().unwrap_or_default()))
}

/// Requires uncompressed JSON. A web page can send other content types to any server without a CORS
/// preflight.
fn check_content_type(headers: &HeaderMap) -> Result<(), Rejection> {
    let value = headers.get(header::CONTENT_TYPE).map_or(&[][..], |value| value.as_bytes());
    let media_type = value.split(|byte| *byte == b';').next().unwrap_or_default();
    let message = if !media_type.trim_ascii().eq_ignore_ascii_case(b"application/json") {
        "Content-Type must be application/json"
    } else if headers.get(header::CONTENT_ENCODING).is_some_and(|coding| coding != "identity") {
        "The body must not be compressed"
    } else {
        return Ok(());
    };
    Err(Rejection::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message))
}

fn too_large_error(limit: usize) -> Rejection {
    let message =
        format!("The request body exceeds the server's `max_message_size` of {limit} bytes");
    Rejection::new(StatusCode::PAYLOAD_TOO_LARGE, message)
}
