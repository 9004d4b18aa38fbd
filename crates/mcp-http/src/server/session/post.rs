//! Handles a legacy POST: a request, a notification, a response, or a batch of them.

use std::sync::Arc;
use std::task::Poll;

use bytes::Bytes;
use futures_util::{StreamExt, poll, stream};
use http::{HeaderValue, StatusCode};
use mcp_core::__private::routing::SESSION_ID;
use mcp_core::names::method;
use mcp_core::{
    Caller, Frame, Json, Message, OneWayMessage, Request, RequestId, Response, RpcError, Version,
};
use tokio::sync::oneshot;

use super::driver::{Driver, MessageSink};
use super::pubsub::Topic;
use super::record::SessionHandle;
use super::{event_log, is_valid_id};
use crate::server::endpoint::RequestContext;
use crate::server::error_response::Rejection;
use crate::server::reply::{self, Reply};
use crate::server::{Endpoint, modern};

pub(in crate::server) async fn handle_post(
    endpoint: &Arc<Endpoint>,
    context: RequestContext,
    frame: Frame,
) -> Result<Reply, Rejection> {
    let id = match &frame {
        Frame::One(Message::Request(request)) => Some(request.id.clone()),
        _ => None,
    };
    route(endpoint, context, frame).await.map_err(|rejection| rejection.with_request_id(id))
}

async fn route(
    endpoint: &Arc<Endpoint>,
    context: RequestContext,
    frame: Frame,
) -> Result<Reply, Rejection> {
    if let Some(id) = endpoint.sse_session_id(&context.head) {
        let handle = SessionHandle::load(endpoint, &context, id).await?;
        if let Some(driver) = dispatch_frame(handle, context, frame).await? {
            tokio::spawn(driver.run(MessageSink::LegacySse));
        }
        return Ok(reply::from_status(StatusCode::ACCEPTED));
    }
    match frame {
        Frame::One(Message::Request(request)) if request.method == method::INITIALIZE => {
            handle_initialize(endpoint, context, request).await
        }
        Frame::One(Message::Request(request)) => {
            handle_request(SessionHandle::from_header(endpoint, &context).await?, context, request)
                .await
        }
        frame => {
            let handle = SessionHandle::from_header(endpoint, &context).await?;
            let accepts_events = reply::accepts_events(&context.head.headers);
            match dispatch_frame(handle, context, frame).await? {
                Some(driver) => Ok(spawn_driver(driver, true, accepts_events).await),
                None => Ok(reply::from_status(StatusCode::ACCEPTED)),
            }
        }
    }
}

async fn handle_initialize(
    endpoint: &Arc<Endpoint>,
    context: RequestContext,
    request: Request,
) -> Result<Reply, Rejection> {
    // Any request with the id of an ended session receives a 404. A value in another format was
    // never a session id, and is ignored.
    let session_id = context.head.headers.get(SESSION_ID).and_then(|id| id.to_str().ok());
    if let Some(id) = session_id.filter(|id| is_valid_id(id)) {
        SessionHandle::load(endpoint, &context, id).await?;
    }
    let mut handle = SessionHandle::new(endpoint, &context)?;
    let _permit = endpoint.admit_calls(handle.owner, 1)?;
    let id = request.id.clone();
    let outcome = endpoint.handler.call(request, handle.caller(&context)).outcome().await;
    let outcome = outcome.unwrap_or_else(|error| Err(RpcError::internal(error.to_string())));
    let created = if outcome.is_ok() { handle.create().await.map(|()| true) } else { Ok(false) };
    let mut reply = endpoint.build_reply(Response::new(id, outcome));
    if let Ok(true) = created {
        let id = HeaderValue::from_str(handle.session.id().as_str());
        reply.headers_mut().extend(id.ok().map(|id| (SESSION_ID, id)));
    } else {
        endpoint.handler.on_session_end(&handle.session);
    }
    created.map(|_| reply)
}

/// Runs one request. If it does not complete on its first poll, it moves to a task, so that it can
/// outlive its connection.
async fn handle_request(
    mut handle: SessionHandle,
    context: RequestContext,
    request: Request,
) -> Result<Reply, Rejection> {
    let permit = handle.endpoint.admit_calls(handle.owner, 1)?;
    let id = request.id.clone();
    let caller = handle.caller(&context);
    let mut responses =
        handle.endpoint.handler.call(request, caller).into_response_stream(id.clone());
    let first = match poll!(responses.next()) {
        Poll::Ready(Some(Message::Response(mut response))) => {
            if let Err(error) = handle.save().await {
                response.outcome = Err(RpcError::internal(error.to_string()));
            }
            return Ok(handle.endpoint.build_reply(response));
        }
        Poll::Ready(message) => message,
        Poll::Pending => None,
    };
    let accepts_events = reply::accepts_events(&context.head.headers);
    let mut driver = Driver::for_calls(handle, context, permit);
    driver.add_messages(Some(id), stream::iter(first).chain(responses));
    Ok(spawn_driver(driver, false, accepts_events).await)
}

/// Delivers the notifications and responses in `frame`. Returns a driver for its requests, if it
/// has any.
async fn dispatch_frame(
    mut handle: SessionHandle,
    context: RequestContext,
    frame: Frame,
) -> Result<Option<Driver>, Rejection> {
    if matches!(frame, Frame::Batch(_)) && handle.version() > Some(Version::V2025_03_26) {
        let message = "Batches were removed from the protocol after 2025-03-26";
        return Err(Rejection::new(StatusCode::BAD_REQUEST, message));
    }
    let (endpoint, caller) = (handle.endpoint.clone(), handle.caller(&context));
    let mut requests = Vec::new();
    let mut one_way_messages = Vec::new();
    for entry in frame.into_messages() {
        match entry {
            Ok(Message::Request(request)) if modern::has_meta_version(&request) => {
                let error = RpcError::invalid_request(
                    "A request with a version in `_meta` must be sent as a separate Streamable HTTP POST",
                );
                requests.push(Err(Response::new(request.id, Err(error))));
            }
            Ok(Message::Request(request)) => requests.push(Ok(request)),
            Ok(Message::Notification(notification)) => one_way_messages.push(notification.into()),
            Ok(Message::Response(response)) => one_way_messages.push(response.into()),
            Err(error) => requests.push(Err(error.to_response())),
        }
    }
    // Responses and cancellations need no permit, because they are what releases the permits of an
    // overloaded server.
    let permit = (!requests.is_empty())
        .then(|| endpoint.admit_calls(handle.owner, requests.len()))
        .transpose()?;
    for message in one_way_messages {
        deliver_one_way(&handle, &caller, message).await?;
    }
    handle.save().await?;
    let Some(permit) = permit else { return Ok(None) };

    let mut driver = Driver::for_calls(handle, context, permit);
    for request in requests {
        match request {
            Ok(request) => {
                let id = request.id.clone();
                let exchange = endpoint.handler.call(request, caller.clone());
                driver.add_messages(Some(id.clone()), exchange.into_response_stream(id));
            }
            Err(response) => {
                driver.add_messages(response.id.clone(), stream::iter([response.into()]))
            }
        }
    }
    Ok(Some(driver))
}

async fn deliver_one_way(
    handle: &SessionHandle,
    caller: &Caller,
    message: OneWayMessage,
) -> Result<(), Rejection> {
    match message {
        OneWayMessage::Notification(notification) => match notification.cancelled_request_id() {
            Some(id) => handle.publish(Topic::Cancel(&id), Bytes::new()).await?,
            None => handle.endpoint.handler.receive(notification.into(), caller.clone()),
        },
        OneWayMessage::Response(response) => {
            // The id consists of the id of the stream that sent the request, and the request id
            // that the handler chose.
            let id = response
                .id
                .and_then(|id| Json::from(&id).decode::<String>().ok())
                .unwrap_or_default();
            let target = event_log::split_id(&id).and_then(|(stream, id)| {
                Some((stream, serde_json::from_str::<RequestId>(id).ok()?))
            });
            let Some((stream, id)) = target else {
                return Err(Rejection::new(
                    StatusCode::BAD_REQUEST,
                    "The server sent no request with this id",
                ));
            };
            let message = Message::from(Response::new(id, response.outcome));
            handle.publish(Topic::Driver(stream), message.to_bytes()).await?;
        }
    }
    Ok(())
}

async fn spawn_driver(driver: Driver, is_batch: bool, accepts_events: bool) -> Reply {
    let (reply, reply_receiver) = oneshot::channel();
    tokio::spawn(driver.run(MessageSink::Pending {
        reply,
        responses: Vec::new(),
        is_batch,
        accepts_events,
    }));
    let on_panic = |_| {
        let error = RpcError::internal("The handler panicked");
        Rejection::from_error(StatusCode::INTERNAL_SERVER_ERROR, error).into()
    };
    reply_receiver.await.unwrap_or_else(on_panic)
}
