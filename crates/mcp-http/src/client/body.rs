//! Buffering and draining of response bodies.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use mcp_core::TransportError;
use mcp_core::http_client::HttpBody;

use crate::buffer_pool::{self, MIN_POOLED_BYTES};

/// Timeout for draining a body. A server ends the body immediately after its last message, or else
/// leaves it open.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_DRAIN_CHUNKS: usize = 16;

/// Buffers a body that consists of `first` and then `rest`. `length` is its declared size in bytes.
pub(super) async fn read_to_end(
    first: Bytes,
    rest: &mut HttpBody,
    length: Option<usize>,
    limit: usize,
) -> Result<Bytes, TransportError> {
    // Copy a large chunk even if it is the only one. While the chunk is referenced, the connection
    // cannot reuse its read buffer, and a new one incurs page faults.
    let mut next = None;
    if first.len() < MIN_POOLED_BYTES.min(limit) {
        next = rest.try_next().await?;
        if next.is_none() {
            return Ok(first);
        }
    }
    let mut buffer = buffer_pool::acquire(usize::MAX);
    buffer_pool::reserve(&mut buffer, length.unwrap_or(0));
    let mut chunks = stream::iter([first].into_iter().chain(next)).map(Ok).chain(rest);
    while let Some(chunk) = chunks.try_next().await? {
        if buffer.len() + chunk.len() > limit {
            return Err(TransportError::too_large(limit));
        }
        buffer.extend_from_slice(&chunk);
    }
    Ok(buffer_pool::into_body(buffer))
}

/// Discards the rest of `body`, so that its connection can be reused. Spawns a task only if the end
/// of the body has not arrived yet.
pub(super) fn drain(mut body: HttpBody) {
    for _ in 0..MAX_DRAIN_CHUNKS {
        match body.next().now_or_never() {
            Some(Some(Ok(_))) => {}
            Some(_) => return,
            None => {
                let rest = body.take(MAX_DRAIN_CHUNKS).try_for_each(|_| std::future::ready(Ok(())));
                return drop(tokio::spawn(tokio::time::timeout(DRAIN_TIMEOUT, rest)));
            }
        }
    }
}
