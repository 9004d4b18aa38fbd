//! Stateless requests of protocol version 2026-07-28. Each runs in its connection's task.

use std::borrow::Cow;
use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use futures_util::{StreamExt, poll, stream};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use mcp_core::__private::QuotaPermit;
use mcp_core::__private::routing::{self, decode_value, name_key};
use mcp_core::__private::{RequestMeta, ResponseStream};
use mcp_core::names::{meta, method};
use mcp_core::{
    Frame, Json, Message, OneWayMessage, Payload, Request, RequestId, Response, RoutingHeaders,
    RpcError,
};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::sleep;

use super::Endpoint;
use super::endpoint::RequestContext;
use super::error_response::Rejection;
use super::reply::{self, Reply};

/// Whether the client intends a POST as a modern request, even if its headers are missing or
/// invalid.
pub(super) fn is_stateless_request(context: &RequestContext, frame: &Frame) -> bool {
    let request = match frame {
        Frame::One(Message::Request(request)) => Some(request),
        _ => None,
    };
    // Legacy clients send their preferred version in the header of `initialize`, where it is
    // negotiated instead of rejected.
    let opens_session = request.is_some_and(|request| request.method == method::INITIALIZE);
    let has_modern_header = match context.version() {
        Some(Ok(version)) => version.is_modern(),
        Some(Err(_)) => !context.head.headers.contains_key(routing::SESSION_ID),
        None => false,
    };
    (has_modern_header && !opens_session) || request.is_some_and(has_meta_version)
}

pub(super) fn has_meta_version(request: &Request) -> bool {
    // A substring search is much faster than parsing, and excludes almost all legacy requests.
    memchr::memmem::find(request.params.as_bytes(), b"protocolVersion").is_some()
        && request
            .params
            .decode::<RoutingParams<'_>>()
            .is_ok_and(|routing_params| routing_params.version().is_some())
}

pub(super) async fn handle_post(
    endpoint: &Endpoint,
    context: RequestContext,
    frame: Frame,
) -> Result<Reply, Rejection> {
    let mut request = match frame {
        Frame::One(Message::Request(request)) => request,
        Frame::One(Message::Notification(notification)) => {
            context.check_version()?;
            endpoint.handler.receive(OneWayMessage::Notification(notification), context.caller());
            return Ok(reply::from_status(StatusCode::ACCEPTED));
        }
        _ => {
            let message = "The body must be one request or notification";
            return Err(Rejection::new(StatusCode::BAD_REQUEST, message));
        }
    };
    let (id, key) = (request.id.clone(), name_key(&request.method));
    let attach_id = |rejection: Rejection| rejection.with_request_id(Some(id.clone()));
    let malformed = |error| attach_id(Rejection::from_error(StatusCode::BAD_REQUEST, error));
    request.route = read_route(&context, &request, key).map_err(malformed)?;
    if request.route.version.is_none() || !endpoint.handler.validates_routing_headers() {
        validate_routing_headers(&context.head.headers, &request.params, key).map_err(malformed)?;
    }

    let is_subscription = request.method == method::LISTEN;
    let permit = if is_subscription {
        endpoint.admit_stream(context.owner)
    } else {
        endpoint.admit_calls(context.owner, 1)
    };
    let permit = permit.map_err(attach_id)?;
    let params = request.params.clone();
    let mut responses =
        endpoint.handler.call(request, context.caller()).into_response_stream(id.clone());
    let first = match poll!(responses.next()) {
        Poll::Ready(Some(Message::Response(response))) => {
            return Ok(build_json_reply(endpoint, response, &params));
        }
        Poll::Ready(message) => message,
        Poll::Pending => None,
    };
    let call = Call { responses, id, is_subscription, context, _permit: permit };
    Ok(Box::pin(call.wait_for_reply(endpoint, first, params)).await)
}

/// A request that did not complete on its first poll. Dropping it, as a disconnect does, cancels
/// it.
struct Call {
    responses: ResponseStream,
    id: RequestId,
    is_subscription: bool,
    context: RequestContext,
    _permit: QuotaPermit,
}

impl Call {
    async fn wait_for_reply(
        mut self,
        endpoint: &Endpoint,
        mut first: Option<Message>,
        params: Payload,
    ) -> Reply {
        if first.is_none() {
            let mut keep_alive_timer = pin!(sleep(endpoint.keep_alive));
            // The stream was just polled and has registered this task's waker, so skip the first
            // poll.
            let mut is_first_poll = true;
            first = poll_fn(|cx| {
                if !std::mem::take(&mut is_first_poll)
                    && let Poll::Ready(message) = self.responses.poll_next_unpin(cx)
                {
                    return Poll::Ready(message);
                }
                keep_alive_timer.as_mut().poll(cx).map(|()| None)
            })
            .await;
        }
        let accepts_events = || reply::accepts_events(&self.context.head.headers);
        if !matches!(first, Some(Message::Response(_))) && !accepts_events() {
            if self.is_subscription {
                let message = "A subscription requires `Accept: text/event-stream`";
                return Rejection::new(StatusCode::NOT_ACCEPTABLE, message)
                    .with_request_id(Some(self.id))
                    .into();
            }
            while let Some(message) = self.responses.next().await {
                first = Some(message);
            }
        }
        match first {
            Some(Message::Response(response)) => build_json_reply(endpoint, response, &params),
            first => self.into_event_stream(endpoint, first),
        }
    }

    fn into_event_stream(self, endpoint: &Endpoint, first: Option<Message>) -> Reply {
        let Self { responses, id, is_subscription, context, _permit } = self;
        let initial_comment = first.is_none().then_some(reply::SSE_COMMENT);
        let messages = stream::iter(first).chain(responses);
        let messages = if is_subscription {
            let end = endpoint.lifecycle.wait_for_stream_end(context.identity.as_deref());
            complete_subscription_at(messages, end, id).left_stream()
        } else {
            messages.take_until(endpoint.lifecycle.wait_for_stop()).right_stream()
        };
        let permits = (context.memory_permit, _permit);
        let events = messages.filter_map(move |message| {
            let _ = &permits;
            // 2026-07-28 has no server-to-client requests and no resumable streams.
            let is_supported = match &message {
                Message::Request(_) => false,
                Message::Notification(notification) => !notification.closes_stream(),
                Message::Response(_) => true,
            };
            std::future::ready(is_supported.then(|| reply::encode_event(None, &message)))
        });
        reply::from_events(stream::iter(initial_comment).chain(events), endpoint.keep_alive)
    }
}

/// Yields a subscription's `messages` until `end`, and then the result that reports that the server
/// closed it.
fn complete_subscription_at(
    messages: impl futures_util::Stream<Item = Message>,
    end: impl Future<Output = ()>,
    id: RequestId,
) -> impl futures_util::Stream<Item = Message> {
    let meta = Json::default().with(meta::SUBSCRIPTION_ID, &id);
    let result = Json::default().with("resultType", "complete").with("_meta", meta);
    let final_response = Message::from(Response::new(id, Ok(result.into())));
    messages.take_until(end).chain(stream::iter([final_response])).scan(
        false,
        |has_responded, message| {
            let is_extra =
                std::mem::replace(has_responded, matches!(message, Message::Response(_)));
            std::future::ready((!is_extra).then_some(message))
        },
    )
}

/// Sends `response` as a JSON body, with the HTTP status that 2026-07-28 specifies for it.
fn build_json_reply(endpoint: &Endpoint, response: Response, params: &Payload) -> Reply {
    let Err(error) = &response.outcome else { return reply::from_response(response) };
    let status = match error.code {
        RpcError::METHOD_NOT_FOUND => StatusCode::NOT_FOUND,
        RpcError::PARSE_ERROR => StatusCode::BAD_REQUEST,
        RpcError::INVALID_PARAMS if !has_required_meta(params) => StatusCode::BAD_REQUEST,
        _ if error.is_modern() => StatusCode::BAD_REQUEST,
        _ => return endpoint.build_reply(response),
    };
    Rejection::from_response(status, response).into()
}

fn has_required_meta(params: &Payload) -> bool {
    let is_complete = |routing_params: RoutingParams<'_>| {
        routing_params.version().is_some() && routing_params.has_capabilities()
    };
    params.decode().is_ok_and(is_complete)
}

/// Parses the routing headers. An unsupported version is left for the handler to reject.
fn read_route(
    context: &RequestContext,
    request: &Request,
    key: Option<&str>,
) -> Result<RoutingHeaders, RpcError> {
    let headers = &context.head.headers;
    if single_header_value(headers, &routing::METHOD)? != &*request.method {
        return Err(RpcError::header_mismatch("The header Mcp-Method must match the method"));
    }
    let name = key.map(|_| decode_name_header(headers).map(Cow::into_owned)).transpose()?;
    single_header_value(headers, &routing::PROTOCOL_VERSION)?;
    Ok(RoutingHeaders { version: context.version().and_then(Result::ok), name, headers: None })
}

/// Validates the routing headers against `params`, for a handler that does not do so itself.
fn validate_routing_headers(
    headers: &HeaderMap,
    params: &Payload,
    key: Option<&str>,
) -> Result<(), RpcError> {
    let routing_params: RoutingParams<'_> = params.decode()?;
    let version =
        single_header_value(headers, &routing::PROTOCOL_VERSION)?.to_str().unwrap_or_default();
    let name = key.map(|_| decode_name_header(headers)).transpose()?;
    let (body_version, body_name) =
        (routing_params.version(), key.and_then(|key| routing_params.name(key)));
    routing::validate_headers((version, name.as_deref()), body_version, body_name.as_deref())?;
    if !routing_params.has_capabilities() {
        return Err(RpcError::invalid_params(format!("_meta lacks {}", meta::CLIENT_CAPABILITIES)));
    }
    Ok(())
}

fn decode_name_header(headers: &HeaderMap) -> Result<Cow<'_, str>, RpcError> {
    decode_value(single_header_value(headers, &routing::NAME)?).ok_or_else(|| {
        RpcError::header_mismatch("The header Mcp-Name is neither ASCII nor valid Base64")
    })
}

/// Returns the only value of the header `name`. Duplicates are rejected, because a proxy and this
/// server might use different values.
fn single_header_value<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> Result<&'a HeaderValue, RpcError> {
    let mut values = headers.get_all(name).iter();
    match (values.next(), values.next()) {
        (Some(value), None) => Ok(value),
        _ => Err(RpcError::header_mismatch(format!("The header {name} is required exactly once"))),
    }
}

/// The fields of `params` that routing headers mirror, and those that every request requires.
#[derive(Deserialize)]
struct RoutingParams<'a> {
    #[serde(borrow, rename = "_meta")]
    meta: Option<RequestMeta<'a>>,
    name: Option<&'a RawValue>,
    uri: Option<&'a RawValue>,
    #[serde(rename = "taskId")]
    task_id: Option<&'a RawValue>,
}

impl RoutingParams<'_> {
    fn version(&self) -> Option<&str> {
        self.meta.as_ref()?.version.as_deref()
    }

    fn has_capabilities(&self) -> bool {
        self.meta.as_ref().is_some_and(RequestMeta::has_capabilities)
    }

    fn name(&self, key: &str) -> Option<String> {
        decode_string(match key {
            "name" => self.name,
            "uri" => self.uri,
            _ => self.task_id,
        })
    }
}

fn decode_string(json: Option<&RawValue>) -> Option<String> {
    serde_json::from_str(json?.get()).ok()
}
