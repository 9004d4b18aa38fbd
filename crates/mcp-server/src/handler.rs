//! Runs each request inside its response stream, without spawning a task or creating a channel.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Poll;

use futures_util::Stream;
use mcp_core::__private::{QuotaOwner, QuotaPermit};
use mcp_core::names::method;
use mcp_core::{
    BoxFuture, Caller, Exchange, Handler, Json, Message, Notification, OneWayMessage, Payload,
    Request, RequestId, Response, RpcError, Session, TransportError, Version,
};
use mcp_tools::__private::serving::{self, Event};
use mcp_tools::Context;

use crate::call::Call;
use crate::request::ParsedRequest;
use crate::server::Settings;
use crate::{Server, span, subscriptions, version_compat};

impl Handler for Server {
    fn call(&self, request: Request, caller: Caller) -> Exchange {
        self.mark_serving();
        let span = span::create_request_span();
        if span.is_disabled() {
            self.route_request(request, caller)
        } else {
            self.call_in_span(span, request, caller)
        }
    }

    fn receive(&self, message: OneWayMessage, caller: Caller) {
        if let (OneWayMessage::Response(response), Some(session)) = (message, caller.session) {
            self.0.client_requests.deliver_response(session.id(), response);
        }
    }

    fn unsolicited(&self, caller: Caller) -> Exchange {
        self.mark_serving();
        subscriptions::stream_legacy_notifications(self.publisher(), caller)
    }

    fn on_session_end(&self, session: &Session) {
        self.0.client_requests.cancel_for_session(session.id());
    }

    fn wait_until_idle(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.0.active_tasks.wait_until_idle())
    }

    fn validates_routing_headers(&self) -> bool {
        true
    }
}

impl Server {
    #[inline]
    pub(crate) fn route_request(&self, request: Request, caller: Caller) -> Exchange {
        let settings = self.settings();
        if settings.layers.is_empty() {
            self.call_handler(settings, request, caller)
        } else {
            self.call_with_layers(settings, request, caller)
        }
    }

    /// Handles `request` without middleware.
    pub(crate) fn call_handler(
        &self,
        settings: Arc<Settings>,
        request: Request,
        caller: Caller,
    ) -> Exchange {
        let id = request.id.clone();
        let admitted = self
            .admit_request(&settings, &request.method, &caller)
            .and_then(|permit| Ok((permit, ParsedRequest::parse(request, caller)?)));
        match admitted {
            Ok((permit, request)) => Exchange::new(ResponseStream {
                id: Some(id),
                cx: request.cx.clone(),
                events: VecDeque::new(),
                outcome: None,
                permit: Some(permit),
                future: Call::new(self.clone(), settings, request).dispatch_request(),
            }),
            Err(error) => Exchange::ready(Response::new(id, Err(error))),
        }
    }

    fn mark_serving(&self) {
        // Load before storing, to avoid cache-line contention between cores.
        if !self.0.config.has_served.load(Ordering::Relaxed) {
            self.0.config.has_served.store(true, Ordering::Relaxed);
        }
    }

    /// Counts one in-flight request or subscription against its limit, until the permit is dropped.
    fn admit_request(
        &self,
        settings: &Settings,
        method: &str,
        caller: &Caller,
    ) -> Result<QuotaPermit, RpcError> {
        let (quota, limit, kind) = match method {
            method::LISTEN => (&self.0.subscriptions, settings.max_subscriptions, "subscriptions"),
            _ => (&self.0.requests, settings.max_requests, "requests"),
        };
        // `ping` is exempt: it completes immediately, and an overloaded server is still alive.
        let amount = usize::from(method != method::PING);
        quota.try_acquire(QuotaOwner::from(caller), amount, limit).map_err(|error| {
            let reason =
                error.describe(format_args!("limit of {limit} concurrent {kind} (`max_{kind}`)"));
            RpcError::overloaded(format!(
                "`{}` is overloaded: {reason}; retry later",
                settings.info.name
            ))
        })
    }
}

pin_project_lite::pin_project! {
    /// Yields the messages that `future` sends through its context, then its response.
    struct ResponseStream<F> {
        // `None` after the response is yielded.
        id: Option<RequestId>,
        cx: Context,
        events: VecDeque<Event>,
        outcome: Option<Result<Payload, RpcError>>,
        permit: Option<QuotaPermit>,
        #[pin]
        future: F,
    }
}

impl<F: Future<Output = Result<Payload, RpcError>>> Stream for ResponseStream<F> {
    type Item = Result<Message, TransportError>;

    fn poll_next(
        self: Pin<&mut Self>,
        task: &mut std::task::Context<'_>,
    ) -> Poll<Option<Self::Item>> {
        let mut this = self.project();
        while this.id.is_some() {
            // Backpressure: `future` is not polled until its queued events are consumed.
            while let Some(event) = this.events.pop_front() {
                if let Some(message) = convert_to_message(event, this.cx) {
                    return Poll::Ready(Some(Ok(message)));
                }
            }
            if let Some(outcome) = this.outcome.take() {
                let version = this.cx.version().unwrap_or_default();
                let outcome =
                    outcome.map_err(|error| version_compat::convert_error(error, version));
                return Poll::Ready(Some(Ok(Response { id: this.id.take(), outcome }.into())));
            }
            let polled = catch_unwind(AssertUnwindSafe(|| this.future.as_mut().poll(task)));
            if let Poll::Ready(outcome) =
                polled.unwrap_or_else(|_| Poll::Ready(Err(handler_panic_error())))
            {
                (*this.outcome, *this.permit) = (Some(outcome), None);
            }
            let is_pending = this.outcome.is_none();
            *this.events = serving::take_events(this.cx, is_pending.then(|| task.waker()));
            if is_pending && this.events.is_empty() {
                return Poll::Pending;
            }
        }
        Poll::Ready(None)
    }
}

/// The panic message can contain sensitive data, so only the panic hook receives it.
pub(crate) fn handler_panic_error() -> RpcError {
    RpcError::internal("The handler panicked; see the server log for the cause")
}

fn convert_to_message(event: Event, cx: &Context) -> Option<Message> {
    let notification = match event {
        Event::Progress(progress) => {
            Notification::new(method::PROGRESS, Json::from(progress).into())
        }
        Event::Log(log) => Notification::new(method::LOG, Json::from(log).into()),
        Event::Notification(notification) => notification,
        Event::Request(request) => return Some(request.into()),
        Event::CloseStream => {
            let can_resume =
                cx.caller().http.is_some() && cx.version() == Some(Version::V2025_11_25);
            can_resume.then(Notification::close_stream)?
        }
    };
    Some(notification.into())
}
