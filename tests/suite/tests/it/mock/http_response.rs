//! Converts the actions of a [`ResponseBuilder`](super::ResponseBuilder) to an HTTP response.

use bytes::Bytes;
use futures_util::future::{BoxFuture, ready};
use futures_util::stream::{self, BoxStream, StreamExt};
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Response, StatusCode};
use mcp_core::http_client::{HttpBody, HttpClient};
use mcp_core::{TransportError, TransportErrorKind};

use super::response_builder::Action;
use super::{MockServer, RecordedRequest, TransportKind};

/// A response whose body yields [`Action::Raw`] chunks, or an action that closes the connection.
pub(super) type MockResponse = Response<BoxStream<'static, Action>>;

impl MockServer {
    /// Builds the response to `request`. `Err` holds socket-level actions to run instead of one.
    pub(super) async fn build_response(
        &self,
        request: Request<Bytes>,
        connection: usize,
    ) -> Result<MockResponse, BoxStream<'static, Action>> {
        let mut recorded =
            RecordedRequest::new(request.method().as_str(), request.body(), connection);
        recorded.target = request.uri().to_string();
        recorded.headers = request.headers().clone();
        let uses_event_stream =
            self.config().transport == TransportKind::LegacySse && request.method() == "POST";
        let stream = self.0.stream.borrow().clone();
        let mut actions = self.dispatch_request(recorded).into_actions();

        if uses_event_stream {
            // HTTP+SSE sends the actions on the event stream, unless the first is a status or raw
            // socket data.
            let mut rest = actions.peekable();
            let first = futures_util::FutureExt::now_or_never(std::pin::Pin::new(&mut rest).peek());
            if matches!(first, Some(Some(Action::Status(_) | Action::Socket(_)))) {
                actions = rest.boxed();
            } else if let Some(stream) = stream {
                tokio::spawn(rest.all(move |action| ready(stream.send(action).is_ok())));
                actions =
                    stream::iter([Action::Status(202), Action::Raw("Accepted".into())]).boxed();
            } else {
                actions = stream::iter([Action::Status(404)]).boxed();
            }
        }

        let mut response = Response::new(());
        let mut status = None;
        let first = loop {
            match actions.next().await {
                Some(Action::Status(code)) => status = Some(StatusCode::from_u16(code).unwrap()),
                Some(Action::Header(name, value)) => {
                    response.headers_mut().append(name, value.parse().unwrap());
                }
                Some(Action::Stderr(_)) => {}
                Some(
                    action @ (Action::Socket(_)
                    | Action::Disconnect
                    | Action::Reset
                    | Action::Exit(_)),
                ) => {
                    return Err(stream::iter([action]).chain(actions).boxed());
                }
                first => break first,
            }
        };
        let default_status = if first.is_some() { StatusCode::OK } else { StatusCode::ACCEPTED };
        *response.status_mut() = status.unwrap_or(default_status);
        if let Some(first) = &first {
            let is_response =
                matches!(first, Action::Message(text) if !text.contains(r#""method":"#));
            let is_json =
                status.is_some() || (is_response && self.config().transport == TransportKind::Json);
            let default_type = if is_json { "application/json" } else { "text/event-stream" };
            response
                .headers_mut()
                .entry(CONTENT_TYPE)
                .or_insert(HeaderValue::from_static(default_type));
        }
        let is_sse = is_event_stream(&response);
        let body = stream::iter(first).chain(actions).map(move |action| match action {
            Action::Message(text) if is_sse => Action::Raw(format!("data: {text}\n\n").into()),
            Action::Message(text) => Action::Raw(text.into()),
            other => other,
        });
        Ok(response.map(|()| body.boxed()))
    }

    /// Records that the client disconnected before the response was complete.
    pub(super) fn record_disconnect(&self, request: &Bytes, connection: usize) {
        self.record_request(&RecordedRequest {
            name: "disconnect".to_owned(),
            ..RecordedRequest::new("", request, connection)
        });
    }
}

pub(super) fn is_event_stream<B>(response: &Response<B>) -> bool {
    let content_type = response.headers().get(CONTENT_TYPE);
    content_type
        .is_some_and(|value| value.to_str().unwrap().to_lowercase().contains("event-stream"))
}

/// In-memory HTTP, through the trait that users implement to inject their own client.
impl HttpClient for MockServer {
    fn send(
        &self,
        request: Request<Bytes>,
    ) -> BoxFuture<'static, Result<Response<HttpBody>, TransportError>> {
        let server = self.clone();
        Box::pin(async move {
            let mut guard = DisconnectGuard(Some((server.clone(), request.body().clone())));
            let Ok(reply) = server.build_response(request, 0).await else {
                guard.0 = None;
                return Err(build_closed_error());
            };
            Ok(reply.map(|mut actions| -> HttpBody {
                Box::pin(stream::poll_fn(move |cx| {
                    let guard = &mut guard;
                    actions.poll_next_unpin(cx).map(|action| match action {
                        Some(Action::Raw(bytes)) => Some(Ok(bytes)),
                        end => {
                            guard.0 = None;
                            end.map(|_| Err(build_closed_error()))
                        }
                    })
                }))
            }))
        })
    }
}

fn build_closed_error() -> TransportError {
    TransportError::outcome_unknown(TransportErrorKind::Closed, "the connection was closed")
}

struct DisconnectGuard(Option<(MockServer, Bytes)>);

impl Drop for DisconnectGuard {
    fn drop(&mut self) {
        if let Some((server, request)) = &self.0 {
            server.record_disconnect(request, 0);
        }
    }
}
