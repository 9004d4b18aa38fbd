//! The span of a request, by OpenTelemetry's semantic conventions for MCP.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::{Stream, StreamExt};
use mcp_core::__private::trace;
use mcp_core::{CallStatus, Caller, Exchange, Json, Message, Request, TransportError};
use tracing::Span;
use tracing::field::Empty;

use crate::Server;

#[inline]
pub(crate) fn create_request_span() -> Span {
    tracing::info_span!(
        "mcp.server",
        otel.kind = "server",
        otel.name = Empty,
        otel.status_code = Empty,
        mcp.method.name = Empty,
        gen_ai.operation.name = Empty,
        gen_ai.tool.name = Empty,
        gen_ai.prompt.name = Empty,
        jsonrpc.request.id = Empty,
        rpc.status_code = Empty,
        "error.type" = Empty,
    )
}

impl Server {
    #[inline(never)]
    pub(crate) fn call_in_span(&self, span: Span, request: Request, caller: Caller) -> Exchange {
        trace::record_request(&span, &request.method, || request.params.get("name"));
        span.record("jsonrpc.request.id", trace::truncate_name(&request.id.to_string()));
        if let Some(propagator) = trace::PROPAGATOR.get() {
            let meta = request.params.get::<Json>("_meta");
            let get_header =
                |key: &str| Some(caller.http.as_ref()?.headers.get(key)?.to_str().ok()?.to_owned());
            if !propagator.set_parent(&span, &|key| meta.as_ref()?.get(key)) {
                propagator.set_parent(&span, &get_header);
            }
        }
        let messages = span.in_scope(|| self.route_request(request, caller));
        Exchange::new(TracedStream { messages, span })
    }
}

/// Polls `messages` inside `span`, which ends with the response.
struct TracedStream {
    messages: Exchange,
    span: Span,
}

impl Stream for TracedStream {
    type Item = Result<Message, TransportError>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Self { messages, span } = &mut *self;
        let item = ready!(span.in_scope(|| messages.poll_next_unpin(cx)));
        if let Some(Ok(Message::Response(response))) = &item {
            let span = std::mem::replace(span, Span::none());
            if let Err(error) = &response.outcome {
                let code = error.code.to_string();
                span.record("rpc.status_code", &code);
                if trace::is_server_error(error.code) {
                    trace::record_error(&span, &code);
                }
            } else if CallStatus::from_outcome(&response.outcome) == CallStatus::ToolError {
                trace::record_error(&span, trace::TOOL_ERROR);
            }
        }
        Poll::Ready(item)
    }
}
