//! The streams that a legacy client opens with GET.

use std::sync::Arc;
use std::task::Poll;

use bytes::Bytes;
use futures_util::{FutureExt, Stream, StreamExt, poll, stream};
use http::StatusCode;
use http::request::Parts;
use mcp_core::__private::routing::LAST_EVENT_ID;
use mcp_core::{Exchange, MemoryBus, Message};
use tokio::sync::mpsc;

use super::driver::{Driver, MessageSink};
use super::pubsub::Topic;
use super::record::SessionHandle;
use super::{event_log, resume};
use crate::server::Endpoint;
use crate::server::endpoint::RequestContext;
use crate::server::error_response::Rejection;
use crate::server::reply::{self, Reply};

/// The query parameter with the session id of the HTTP+SSE transport (2024-11-05).
const SSE_SESSION_PARAM: &str = "sessionId=";

impl Endpoint {
    /// Returns the session id in the URL of an HTTP+SSE POST.
    pub(in crate::server) fn sse_session_id<'a>(&self, head: &'a Parts) -> Option<&'a str> {
        let query = head.uri.query().filter(|_| self.legacy_sse)?;
        query.rsplit('&').find_map(|pair| pair.strip_prefix(SSE_SESSION_PARAM))
    }
}

/// Resumes a call's stream, or opens the stream for unsolicited messages.
pub(in crate::server) async fn handle_get(
    endpoint: &Arc<Endpoint>,
    context: RequestContext,
) -> Result<Reply, Rejection> {
    let mut handle = SessionHandle::from_header(endpoint, &context).await?;
    if !reply::accepts_events(&context.head.headers) {
        return Err(Rejection::new(
            StatusCode::NOT_ACCEPTABLE,
            "A GET requires `Accept: text/event-stream`",
        ));
    }
    let permit = endpoint.admit_stream(handle.owner)?;
    let head = context.head.clone();
    let last_event = head.headers.get(LAST_EVENT_ID).and_then(|id| {
        let (stream, number) = event_log::split_id(id.to_str().ok()?)?;
        Some((stream, u64::from(number.parse::<u32>().ok()?)))
    });
    if let Some((stream, number)) =
        last_event.filter(|(stream, _)| stream.starts_with(event_log::CALL_PREFIX))
    {
        return resume::resume_stream(handle, stream, number, permit).await;
    }

    // Subscribe to the handler before stopping the previous stream, so that no message is lost in
    // between.
    let mut unsolicited = endpoint.handler.unsolicited(handle.caller(&context));
    let first = match poll!(unsolicited.next()) {
        Poll::Ready(None) => {
            return Err(Rejection::method_not_allowed("This server sends no unsolicited messages"));
        }
        Poll::Ready(message) => message.and_then(Result::ok),
        Poll::Pending => None,
    };
    let signals = handle.watch_eagerly(Topic::Session).await?;
    handle.refresh().await?;
    let end = endpoint.lifecycle.wait_for_stream_end(context.identity.as_deref()).boxed();
    let mut driver = Driver::for_listener(handle, context, permit, signals, end);
    driver.add_messages(None, stream::iter(first).chain(skip_errors(unsolicited)));

    let (handle, id) = (driver.handle(), driver.stream().to_owned());
    handle.publish(Topic::Session, id.into()).await?;
    let missed_entries = match last_event {
        Some((stream, number)) => handle.load_entries(stream, number + 1).await?,
        None => Vec::new(),
    };
    let (reply, sink) =
        driver.open_stream(missed_entries.into_iter().map(|entry| entry.event).collect()).await;
    tokio::spawn(driver.run(sink));
    Ok(reply)
}

/// Opens an HTTP+SSE session (2024-11-05), which ends when this stream closes.
pub(in crate::server) async fn open_sse(
    endpoint: &Arc<Endpoint>,
    context: RequestContext,
) -> Result<Reply, Rejection> {
    let mut handle = SessionHandle::new(endpoint, &context)?;
    let owner = handle.owner;
    let permit = endpoint.admit_stream(owner)?;
    let guard = EndSessionOnDrop(Some(handle.clone()));
    handle.create().await?;
    let mut sse_events = handle.subscribe(Topic::LegacySse).await?;
    let signals = handle.watch_eagerly(Topic::Session).await?;

    // A query-only reference preserves the client's path, which a router or a proxy may have
    // rewritten.
    let id = handle.session.id().as_str();
    let query_prefix =
        context.head.uri.query().map(|query| format!("{query}&")).unwrap_or_default();
    let endpoint_event =
        Bytes::from(format!("event: endpoint\ndata: ?{query_prefix}{SSE_SESSION_PARAM}{id}\n\n"));

    // Responses are sent on this stream, so at shutdown it stays open until the calls have
    // finished.
    let service = endpoint.clone();
    let end = endpoint
        .lifecycle
        .wait_for_draining()
        .then(|()| async move { service.wait_for_calls().await });
    let unsolicited = endpoint.handler.unsolicited(handle.caller(&context));
    let mut driver = Driver::for_listener(handle, context, permit, signals, end.boxed());
    driver.add_messages(None, skip_errors(unsolicited).chain(stream::pending()));
    let mut driver = tokio::spawn(driver.run(MessageSink::LegacySse));

    // The bus has no backpressure, so a task moves the events to a queue whose size is counted.
    let (queue, mut queued_events) = mpsc::channel(MemoryBus::QUEUE_CAPACITY);
    let (bytes, limit) = (endpoint.load.bytes.clone(), endpoint.buffer_limit());
    tokio::spawn(async move {
        let _guard = guard;
        loop {
            let event = tokio::select! {
                biased;
                () = queue.closed() => None,
                event = sse_events.next() => event,
                _ = &mut driver => None,
            };
            let Some(event) = event else { return };
            let is_backlogged = queue.capacity() < queue.max_capacity();
            let permit = bytes.try_acquire(
                owner,
                event.len(),
                if is_backlogged { limit } else { usize::MAX },
            );
            if !permit.is_ok_and(|permit| queue.try_send((event, permit)).is_ok()) {
                return tracing::warn!(
                    "ended an HTTP+SSE session whose client does not read its events"
                );
            }
        }
    });
    let events =
        stream::poll_fn(move |cx| queued_events.poll_recv(cx)).map(|(event, _permit)| event);
    Ok(reply::from_events(stream::iter([endpoint_event]).chain(events), endpoint.keep_alive))
}

fn skip_errors(unsolicited: Exchange) -> impl Stream<Item = Message> {
    unsolicited.filter_map(|message| {
        let log_error =
            |error: &_| tracing::warn!("lost an unsolicited message for a client: {error}");
        std::future::ready(message.inspect_err(log_error).ok())
    })
}

/// Ends a session on drop.
struct EndSessionOnDrop(Option<SessionHandle>);

impl Drop for EndSessionOnDrop {
    fn drop(&mut self) {
        if let (Some(handle), Ok(runtime)) = (self.0.take(), tokio::runtime::Handle::try_current())
        {
            // If the store is unavailable, the session expires by its idle timeout instead.
            runtime.spawn(async move { handle.end().await });
        }
    }
}
