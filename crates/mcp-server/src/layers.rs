//! Runs a request through the server's [`Middleware`].

use std::panic::AssertUnwindSafe;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};
use std::time::{Duration, SystemTime};

use futures_util::future::{Either, select};
use futures_util::{FutureExt, Stream, StreamExt};
use mcp_core::{
    BoxFuture, CallStatus, Caller, Exchange, Invocation, Json, Message, Middleware, Next, Payload,
    Request, Response, RpcError, TransportError,
};
use tokio::sync::{mpsc, watch};

use crate::Server;
use crate::encoder::{ResultEncoder, malformed_result_error};
use crate::handler::handler_panic_error;
use crate::request::{ParsedRequest, RpcResult};
use crate::server::Settings;
use crate::system::random_bytes;

/// How long a middleware can continue after its request is cancelled, such as to write a log.
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(5);

/// In `requestState`, separates the encrypted [`CallHeader`] from the handler's state.
const HEADER_SEPARATOR: char = '~';

/// The `call_id`, `round` and `started_at` of the next request of a logical call.
type CallHeader = (u64, u32, SystemTime);

impl Server {
    /// Adds middleware around every request of every method, including requests that the server
    /// rejects or the client cancels. The first layer added is the outermost.
    ///
    /// ```
    /// use mcp_core::{CallStatus, Invocation, Next};
    ///
    /// let server = mcp_server::Server::new("shop", "1.0").layer(async |call: Invocation, next: Next| {
    ///     let outcome = next.run(call.clone()).await;
    ///     eprintln!("{:?}: {:?}", call.method(), CallStatus::from_outcome(&outcome));
    ///     outcome
    /// });
    /// ```
    #[doc(alias = "middleware")]
    pub fn layer(self, middleware: impl Middleware) -> Self {
        let middleware = Arc::new(middleware);
        self.with_setting(move |settings| settings.layers.push(middleware.clone()))
    }

    pub(crate) fn call_with_layers(
        &self,
        settings: Arc<Settings>,
        request: Request,
        caller: Caller,
    ) -> Exchange {
        let (message_sender, messages) = mpsc::channel(1);
        let (cancel_guard, cancellation) = watch::channel(());
        let call = Invocation::new(request.method.clone(), request.params.clone(), caller);
        let chain = Arc::new(Chain {
            server: self.clone(),
            settings,
            original_name: call.name(),
            request,
            message_sender,
            cancellation,
            has_reached_handler: AtomicBool::new(false),
        });
        Exchange::new(LayeredResponseStream {
            future: Some(chain.run_request(call).boxed()),
            messages,
            response: None,
            cancel_guard: Some(cancel_guard),
        })
    }
}

/// The state that all layers of one request share.
struct Chain {
    server: Server,
    settings: Arc<Settings>,
    /// The request as it was received.
    request: Request,
    original_name: Option<String>,
    /// Carries the handler's notifications and requests past the layers.
    message_sender: mpsc::Sender<Message>,
    /// Closed when the request is cancelled.
    cancellation: watch::Receiver<()>,
    has_reached_handler: AtomicBool,
}

impl Chain {
    async fn run_request(self: Arc<Self>, call: Invocation) -> Response {
        let outcome = async {
            let call = self.restore_call_header(call)?;
            let next_header = (call.call_id, call.round.saturating_add(1), call.started_at);
            let caller = call.caller.clone();
            let mut result = self.clone().run_layer(0, call).await?;
            if !self.has_reached_handler.load(Ordering::Relaxed) {
                // Add the fields that the client's protocol version requires in a result.
                let request = &ParsedRequest::parse(self.request.clone(), caller)?;
                let server_info = &self.settings.encoded_info;
                result = ResultEncoder { request, server_info }.encode_raw(result)?;
            }
            self.attach_call_header(result, next_header)
        };
        Response::new(self.request.id.clone(), outcome.await)
    }

    fn run_layer(self: Arc<Self>, index: usize, call: Invocation) -> BoxFuture<'static, RpcResult> {
        let Some(layer) = self.settings.layers.get(index).cloned() else {
            return self.run_handler(call).boxed();
        };
        let chain = self.clone();
        let next = Next::new(move |call| chain.run_layer(index + 1, call));
        let future = AssertUnwindSafe(async move { layer.handle(call, next).await })
            .catch_unwind()
            .map(|outcome| outcome.unwrap_or_else(|_| Err(handler_panic_error())))
            .boxed();
        Box::pin(async move {
            // The layer is polled first, so it receives the cancellation from `next`.
            match select(future, pin!(self.wait_for_cancellation())).await {
                Either::Left((outcome, _)) => outcome,
                Either::Right((error, future)) => {
                    finish_in_background(future);
                    Err(error)
                }
            }
        })
    }

    async fn run_handler(self: Arc<Self>, call: Invocation) -> RpcResult {
        self.has_reached_handler.store(true, Ordering::Relaxed);
        let handle = async {
            // The handler would read a name from an array by position, where middleware sees none.
            if call.params.as_bytes().trim_ascii_start().starts_with(b"[") {
                return Err(RpcError::invalid_params("`params` must be an object"));
            }
            let mut request = self.request.clone();
            // The routing header mirrors the name that the client sent, not one that a layer set.
            if request.route.name.is_some() && request.route.name == self.original_name {
                request.route.name = call.name();
            }
            request.params = call.params;
            let mut messages = (self.server)
                .call_handler(self.settings.clone(), request, call.caller)
                .into_response_stream(self.request.id.clone());
            while let Some(message) = messages.next().await {
                match message {
                    Message::Response(response) => return response.outcome,
                    message => drop(self.message_sender.send(message).await),
                }
            }
            Err(RpcError::internal("The handler sent no response"))
        };
        if self.cancellation.has_changed().is_err() {
            return Err(cancelled_error());
        }
        // The cancellation is polled first, so a cancelled handler makes no further progress.
        match select(pin!(self.wait_for_cancellation()), pin!(handle)).await {
            Either::Left((error, _)) => Err(error),
            Either::Right((outcome, _)) => outcome,
        }
    }

    async fn wait_for_cancellation(&self) -> RpcError {
        let _ = self.cancellation.clone().changed().await;
        cancelled_error()
    }

    /// Makes `call` the next round of a logical call if its `requestState` has a valid header, and
    /// otherwise the start of a new one.
    fn restore_call_header(&self, mut call: Invocation) -> Result<Invocation, RpcError> {
        let verify = |state: String| {
            let (header, state) = state.split_once(HEADER_SEPARATOR)?;
            let header: CallHeader =
                self.settings.request_state_keys().decrypt_state(header, state).ok()?;
            Some((header, call.params.decode::<Json>().ok()?.with("requestState", state)))
        };
        match call.params.get("requestState").and_then(verify) {
            Some((header, params)) => {
                (call.call_id, call.round, call.started_at) = header;
                call.params = params.into();
            }
            None => call.call_id = u64::from_le_bytes(random_bytes()?),
        }
        Ok(call)
    }

    /// Adds `header` to the `requestState` of an `input_required` result. Any replica can then
    /// attribute the client's next request to the same logical call.
    fn attach_call_header(&self, result: Payload, header: CallHeader) -> RpcResult {
        if CallStatus::from_outcome(&Ok(result.clone())) != CallStatus::InputRequired {
            return Ok(result);
        }
        let Some(state) = result.get::<String>("requestState") else { return Ok(result) };
        // The handler's state has its own expiry.
        let header =
            self.settings.request_state_keys().encrypt_state(&header, &state, Duration::MAX)?;
        let result: Json = result.decode().map_err(malformed_result_error)?;
        Ok(result.with("requestState", format!("{header}{HEADER_SEPARATOR}{state}")).into())
    }
}

fn cancelled_error() -> RpcError {
    RpcError::new(RpcError::CANCELLED, "The client cancelled the request")
}

fn finish_in_background<T: Send + 'static>(future: BoxFuture<'static, T>) {
    if let Ok(runtime) = tokio::runtime::Handle::try_current() {
        runtime.spawn(async { tokio::time::timeout(CLEANUP_TIMEOUT, future).await });
    }
}

/// Yields the handler's messages, then the response that the layers return.
struct LayeredResponseStream {
    /// `None` once it has completed.
    future: Option<BoxFuture<'static, Response>>,
    messages: mpsc::Receiver<Message>,
    response: Option<Response>,
    cancel_guard: Option<watch::Sender<()>>,
}

impl Stream for LayeredResponseStream {
    type Item = Result<Message, TransportError>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if let Some(Poll::Ready(response)) =
            self.future.as_mut().map(|future| future.poll_unpin(cx))
        {
            (self.future, self.response) = (None, Some(response));
        }
        if self.future.is_none() {
            let message = self.messages.try_recv().ok();
            return Poll::Ready(message.or_else(|| self.response.take().map(Into::into)).map(Ok));
        }
        match self.messages.poll_recv(cx) {
            Poll::Ready(Some(message)) => Poll::Ready(Some(Ok(message))),
            _ => Poll::Pending,
        }
    }
}

impl Drop for LayeredResponseStream {
    /// Cancels the handler, and lets the layers observe that.
    fn drop(&mut self) {
        self.cancel_guard = None;
        if let Some(mut future) = self.future.take()
            && tokio::task::unconstrained(&mut future).now_or_never().is_none()
        {
            finish_in_background(future);
        }
    }
}
