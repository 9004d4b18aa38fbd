//! The server-side request handler trait.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::{
    BoxFuture, Caller, CloseMode, Connect, ConnectOptions, Exchange, OneWayMessage, Request,
    Session, Transport, TransportError, TransportErrorKind,
};

/// Handles requests independently of the transport. It is the server-side counterpart of
/// [`Transport`].
///
/// The transport matches cancellations to requests, and cancels by dropping the exchange. Limiting
/// concurrency is the handler's responsibility.
///
/// ```
/// use mcp_core::{Caller, Exchange, Handler, Request, Response, RpcError};
///
/// #[derive(Clone)]
/// struct EmptyHandler;
///
/// impl Handler for EmptyHandler {
///     fn call(&self, request: Request, _: Caller) -> Exchange {
///         Exchange::ready(Response::new(request.id, Err(RpcError::method_not_found(&request.method))))
///     }
/// }
/// ```
pub trait Handler: Send + Sync + 'static {
    /// Handles `request`. Its id is unique only per `caller`.
    fn call(&self, request: Request, caller: Caller) -> Exchange;

    /// Handles a notification, or a legacy client's response to a request that an exchange yielded.
    /// It must not block, because that stalls all other messages on a pipe.
    fn receive(&self, _message: OneWayMessage, _caller: Caller) {}

    /// Returns the messages for a legacy caller that are not associated with a request. A pipe
    /// calls this when it opens, before the handshake; HTTP calls it for each GET stream.
    fn unsolicited(&self, _caller: Caller) -> Exchange {
        Exchange::empty()
    }

    /// Called when a pipe closes or a legacy session ends, to release per-session resources.
    fn on_session_end(&self, _session: &Session) {}

    /// Completes when no background work, such as a task, remains. Graceful shutdown waits for
    /// this, with a timeout.
    fn wait_until_idle(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }

    /// Whether [`call`](Self::call) applies [`RoutingHeaders::check`](crate::RoutingHeaders::check) to every request
    /// before executing it. If so, the HTTP transport skips parsing the params.
    fn validates_routing_headers(&self) -> bool {
        false
    }
}

impl Handler for Arc<dyn Handler> {
    fn call(&self, request: Request, caller: Caller) -> Exchange {
        (**self).call(request, caller)
    }

    fn receive(&self, message: OneWayMessage, caller: Caller) {
        (**self).receive(message, caller);
    }

    fn unsolicited(&self, caller: Caller) -> Exchange {
        (**self).unsolicited(caller)
    }

    fn on_session_end(&self, session: &Session) {
        (**self).on_session_end(session);
    }

    fn wait_until_idle(&self) -> BoxFuture<'_, ()> {
        (**self).wait_until_idle()
    }

    fn validates_routing_headers(&self) -> bool {
        (**self).validates_routing_headers()
    }
}

impl<H: Handler + Clone> Connect for H {
    fn connect(
        &self,
        _: ConnectOptions,
    ) -> BoxFuture<'_, Result<Box<dyn Transport>, TransportError>> {
        let transport = InProcessTransport {
            handler: self.clone(),
            session: Session::local(),
            closed: AtomicBool::new(false),
        };
        Box::pin(async { Ok(Box::new(transport) as _) })
    }

    fn label(&self) -> String {
        "in-process server".to_owned()
    }
}

/// A transport that calls a handler directly.
struct InProcessTransport<H: Handler> {
    handler: H,
    session: Session,
    closed: AtomicBool,
}

impl<H: Handler> InProcessTransport<H> {
    fn caller(&self) -> Result<Caller, TransportError> {
        if self.is_closed() {
            return Err(TransportError::not_run(
                TransportErrorKind::Closed,
                "the connection is closed",
            ));
        }
        Ok(Caller::local().with_session(self.session.clone()))
    }

    fn end_session(&self) {
        if !self.closed.swap(true, Ordering::AcqRel) {
            self.handler.on_session_end(&self.session);
        }
    }
}

impl<H: Handler> Transport for InProcessTransport<H> {
    fn call(&self, request: Request) -> Exchange {
        self.caller().map_or_else(Exchange::failed, |caller| self.handler.call(request, caller))
    }

    fn send(&self, message: OneWayMessage) -> BoxFuture<'_, Result<(), TransportError>> {
        Box::pin(async { self.caller().map(|caller| self.handler.receive(message, caller)) })
    }

    fn unsolicited(&self) -> Exchange {
        self.caller().map_or_else(|_| Exchange::empty(), |caller| self.handler.unsolicited(caller))
    }

    fn is_multiplexed(&self) -> bool {
        true
    }

    fn is_closed(&self) -> bool {
        self.closed.load(Ordering::Acquire)
    }

    fn close(&self, _: CloseMode) -> BoxFuture<'_, Result<(), TransportError>> {
        self.end_session();
        Box::pin(async { Ok(()) })
    }
}

impl<H: Handler> Drop for InProcessTransport<H> {
    fn drop(&mut self) {
        self.end_session();
    }
}
