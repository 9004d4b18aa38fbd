//! The HTTP interface of a [`Chat`]: authentication, routing and bodies.

use std::convert::Infallible;
use std::error::Error;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::{FutureExt, StreamExt, stream};
use http::header::{self, HeaderValue};
use http::request::Parts;
use http::{Method, Request, Response, StatusCode};
use http_body::{Body, Frame};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited, StreamBody};
use mcp_core::__private::QuotaOwner;
use mcp_core::{BoxFuture, Bytes, Identity, Json, TokenError};
use mcp_tools::__private::chat::{DONE_EVENT, KeepAlive};
use mcp_tools::UI_STREAM_HEADERS;
use tokio::sync::mpsc;

use crate::request::Submission;
use crate::turn::encode_failure;
use crate::{Chat, ChatError, ChatRequest};

const BODY_TIMEOUT: Duration = Duration::from_secs(120);

/// The body of a [`Chat`]'s response. Dropping it cancels the run.
pub type ChatBody = UnsyncBoxBody<Bytes, Infallible>;

impl<B> tower_service::Service<Request<B>> for Chat
where
    B: Body<Data: Send, Error: Into<Box<dyn Error + Send + Sync>>> + Send + 'static,
{
    type Response = Response<ChatBody>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (chat, (head, body)) = (self.clone(), request.into_parts());
        let body = Limited::new(body, self.max_body_size).collect();
        let body = body.map(|body| body.map(|body| body.to_bytes())).boxed();
        Box::pin(async move {
            Ok(chat.route_request(head, body).await.unwrap_or_else(build_error_response))
        })
    }
}

type BodyFuture = BoxFuture<'static, Result<Bytes, Box<dyn Error + Send + Sync>>>;

impl Chat {
    async fn route_request(
        &self,
        head: Parts,
        body: BodyFuture,
    ) -> Result<Response<ChatBody>, ChatError> {
        let identity = self.authenticate_request(&head).await?;
        let permit =
            self.requests.try_acquire(QuotaOwner::new(Some(&identity), None), 1, self.max_requests);
        let permit = permit.map_err(|error| {
            let message =
                error.describe(format_args!("`max_requests` limit of {}", self.max_requests));
            ChatError::new(StatusCode::TOO_MANY_REQUESTS, message)
        })?;
        if head.method == Method::POST {
            let body = self.read_json_body(&head, body).await?;
            let Submission { chat_id, action } = Submission::parse(&body)?;
            let request = ChatRequest { identity, chat_id, head, body };
            let events = self.start_turn(request, action, permit).await?;
            return Ok(build_stream_response(events, self.keep_alive));
        }
        let segments = head.uri.path().split('/').filter(|segment| !segment.is_empty());
        let segments: Vec<_> = segments
            .map(|id| percent_encoding::percent_decode_str(id).decode_utf8_lossy())
            .collect();
        let json = match (&head.method, &segments[..]) {
            (&Method::GET, []) => Some(Json::encode(&self.list_chats(&identity).await?)?),
            (&Method::GET, [id]) => Some(self.load_messages(&identity, id).await?),
            // `resumeStream` finds no stream, since a disconnect cancels the run.
            (&Method::GET, [_, suffix]) if suffix == "stream" => None,
            (&Method::DELETE, [id]) => self.delete_chat(&identity, id).await.map(|()| None)?,
            _ => {
                let message = "Expected `POST /`, `GET /`, `GET /ID` or `DELETE /ID`.";
                return Err(ChatError::new(StatusCode::NOT_FOUND, message));
            }
        };
        let status = if json.is_some() { StatusCode::OK } else { StatusCode::NO_CONTENT };
        Ok(build_response(
            status,
            "application/json",
            json.map(|json| json.to_string()).unwrap_or_default(),
        ))
    }

    async fn authenticate_request(&self, head: &Parts) -> Result<Arc<Identity>, ChatError> {
        let unauthorized_error = |message| ChatError::new(StatusCode::UNAUTHORIZED, message);
        let Some(verifier) = &self.verifier else {
            let identity = head.extensions.get::<Identity>().cloned().map(Arc::new);
            return identity.ok_or_else(|| {
                unauthorized_error("The request has no identity; set `Chat::auth`, or add an `Identity` extension.")
            });
        };
        let authorization =
            head.headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
        let credentials = authorization.and_then(|value| value.split_once(' '));
        let (_, token) = credentials
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .ok_or_else(|| unauthorized_error("The request has no bearer token."))?;
        verifier.verify(token.trim()).await.map(Arc::new).map_err(|error| {
            tracing::debug!(%error, "a chat request's token was not verified");
            match error {
                TokenError::Unavailable(_) => ChatError::new(
                    StatusCode::SERVICE_UNAVAILABLE,
                    "The token cannot be verified now; retry later.",
                ),
                _ => unauthorized_error("The bearer token is not valid."),
            }
        })
    }

    async fn read_json_body(&self, head: &Parts, body: BodyFuture) -> Result<Bytes, ChatError> {
        // A cross-site form cannot send this type, which protects sessions that use cookies.
        let content_type =
            head.headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let media_type = content_type.and_then(|value| value.split(';').next()).unwrap_or_default();
        if !media_type.trim().eq_ignore_ascii_case("application/json") {
            let message = "The `Content-Type` must be `application/json`.";
            return Err(ChatError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message));
        }
        let body = tokio::time::timeout(BODY_TIMEOUT, body).await.map_err(|_| {
            ChatError::new(
                StatusCode::REQUEST_TIMEOUT,
                format!("The body did not arrive within {BODY_TIMEOUT:?}."),
            )
        })?;
        body.map_err(|error| match error.is::<LengthLimitError>() {
            true => ChatError::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                format!(
                    "The body exceeds `max_body_size` of {} bytes; send only the last message.",
                    self.max_body_size
                ),
            ),
            false => ChatError::bad_request("The body could not be read."),
        })
    }
}

fn build_response(
    status: StatusCode,
    content_type: &'static str,
    body: String,
) -> Response<ChatBody> {
    let mut response = Response::new(Full::from(body).boxed_unsync());
    *response.status_mut() = status;
    response.headers_mut().extend([
        (header::CONTENT_TYPE, HeaderValue::from_static(content_type)),
        (header::CACHE_CONTROL, HeaderValue::from_static("no-store")),
        (header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff")),
    ]);
    response
}

fn build_error_response(error: ChatError) -> Response<ChatBody> {
    let mut response =
        build_response(error.status(), "text/plain; charset=utf-8", error.to_string());
    if error.status() == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}

fn build_stream_response(
    mut events: mpsc::Receiver<String>,
    interval: Duration,
) -> Response<ChatBody> {
    let (mut keep_alive, mut is_done) = (KeepAlive::new(interval), false);
    let events = stream::poll_fn(move |cx| {
        if is_done {
            return Poll::Ready(None);
        }
        // The channel closes early only if the run's task panicked.
        let next = events.poll_recv(cx).map(|next| {
            let next = next.unwrap_or_else(encode_failure);
            is_done = next.ends_with(DONE_EVENT);
            Some(next)
        });
        keep_alive.poll_events(cx, next)
    });
    let frames = events.map(|events| Ok(Frame::data(Bytes::from(events))));
    let mut response = Response::new(StreamBody::new(frames).boxed_unsync());
    for (name, value) in UI_STREAM_HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
