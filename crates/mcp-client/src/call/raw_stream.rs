//! Streams a request's messages to the caller undecoded, for use in proxies.

use std::sync::Arc;
use std::task::Poll;

use futures_util::{FutureExt, stream};
use mcp_core::{BoxStream, Message, Response};
use tracing::{Instrument, Span};

use super::RequestSpec;
use super::retry_loop::RetryLoop;
use crate::queue::RawMessageQueue;
use crate::{ClientErrorKind, Result};

pub(super) fn stream_messages(
    mut spec: RequestSpec,
    span: Span,
) -> BoxStream<'static, Result<Message>> {
    let raw_queue = Arc::new(RawMessageQueue::new());
    spec.options_mut().raw_queue = Some(raw_queue.clone());
    let outcome_span = span.clone();
    let response = async move {
        let result = super::layers::run_layers(spec, |mut spec| async move {
            let response = RetryLoop::run(&mut spec, None).await;
            response.map(|response| response.result).map_err(|error| spec.add_error_context(error))
        })
        .await;
        super::span::record_outcome(&outcome_span, result.as_ref());
        let outcome = match result {
            Ok(result) => Ok(result),
            Err(error) => match error.rpc_error() {
                Some(rejection) if error.kind() == ClientErrorKind::Rpc => Err(rejection.clone()),
                _ => return Err(error),
            },
        };
        Ok(Response { id: None, outcome }.into())
    };

    let mut pending_response = Some(Box::pin(response.instrument(span)));
    let mut final_item = None;
    Box::pin(stream::poll_fn(move |cx| {
        if let Some(Poll::Ready(item)) =
            pending_response.as_mut().map(|response| response.poll_unpin(cx))
        {
            (pending_response, final_item) = (None, Some(item));
            raw_queue.close();
        }
        raw_queue.poll_next(cx).map(|message| message.map(Ok).or_else(|| final_item.take()))
    }))
}
