//! The `Call` future, which sends one request and decodes its result.

mod layers;
mod output;
mod raw_stream;
mod request;
mod retry_loop;
mod rounds;
mod span;
#[cfg(test)]
mod tests;

use std::fmt;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::StreamExt;
use mcp_core::__private::lock;
use mcp_core::types::{InputRequired, LogLevel, LogMessage, Progress, Reply, Task};
use mcp_core::{BoxFuture, BoxStream, Message, Object, Payload, Response};
use tokio::time::{Instant, Sleep, sleep_until};
use tracing::{Instrument, Span};

pub(crate) use layers::{OpenCalls, open_subscription};
pub(crate) use output::{Output, unexpected_result_type};
pub(crate) use request::{InFlightRequest, MethodKind, RequestSpec};
use retry_loop::{RetryLoop, StartedAttempt};
pub(crate) use rounds::handle_input_requests;
pub use span::get_error_type;

use crate::deadline::{Timeouts, saturating_add};
use crate::input::new_callback_permits;
use crate::options::{EncodedCapabilities, Options, request_setters};
use crate::{ClientError, InputHandler, Result, TaskHandle};

pin_project_lite::pin_project! {
    /// A request future. The request is sent on the first poll. Dropping the future cancels the
    /// request, and its task if it has one.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// use mcp_client::{Client, ClientError};
    ///
    /// async fn build(client: &Client) -> Result<String, ClientError> {
    ///     let call = client
    ///         .call_tool("build", ())
    ///         .timeout(Duration::from_secs(5))
    ///         .on_progress(|update| eprintln!("{} of {:?}", update.progress, update.total));
    ///     Ok(call.await?.text())
    /// }
    /// ```
    #[must_use = "a call is sent only when it is awaited"]
    pub struct Call<T> {
        // The fast path sends, awaits and decodes a request in these fields, without allocating a
        // future. Any other case is boxed into `slow_path`.
        spec: Option<RequestSpec>,
        in_flight: Option<InFlightRequest>,
        started_at: Option<Instant>,
        #[pin]
        timer: Option<Sleep>,
        slow_path: Option<BoxFuture<'static, Result<T>>>,
        span: Span,
    }
}

/// The result of one round of a request; see [`Call::step`].
#[doc(alias = "RoundResult")]
#[derive(Debug)]
pub enum Step<T> {
    /// The request completed with this result.
    Complete(T),
    /// The server requires input. Send the same call again with [`Call::answers`].
    InputRequired(InputRequired),
    /// The request continues as a task.
    Task(TaskHandle),
}

impl<T: Output> Call<T> {
    #[inline]
    pub(crate) fn new(spec: RequestSpec) -> Self {
        let span = span::create_request_span(&spec);
        Self::in_span(Some(spec), span)
    }

    #[inline]
    fn in_span(spec: Option<RequestSpec>, span: Span) -> Self {
        Self { spec, in_flight: None, started_at: None, timer: None, slow_path: None, span }
    }

    fn update_options(mut self, update: impl FnOnce(&mut Options)) -> Self {
        if let Some(spec) = &mut self.spec {
            update(spec.options_mut());
        }
        self
    }

    request_setters!();

    /// Sets the callback for progress notifications. A notification whose `progress` is not greater
    /// than the previous one is dropped.
    pub fn on_progress(self, callback: impl FnMut(Progress) + Send + 'static) -> Self {
        let state = Mutex::new((f64::NEG_INFINITY, callback));
        let monotonic = move |update: Progress| {
            let (highest, callback) = &mut *lock(&state);
            if update.progress > *highest {
                *highest = update.progress;
                callback(update);
            }
        };
        self.update_options(|options| options.on_progress = Some(Arc::new(monotonic)))
    }

    /// Sets the callback for the request's log messages. The minimum level is `info` unless a level
    /// is set.
    ///
    /// On a multiplexed transport such as stdio, a log message does not identify its call; see
    /// [`owner`](Self::owner).
    pub fn on_log(self, callback: impl Fn(LogMessage) + Send + Sync + 'static) -> Self {
        let level = self.spec.as_ref().and_then(|spec| spec.client_state().settings.log_level);
        self.update_options(|options| {
            options.log_level.get_or_insert(level.unwrap_or_default());
            options.on_log = Some(Arc::new(callback));
        })
    }

    /// Requests log messages of `level` and above for this request.
    pub fn log_level(self, level: LogLevel) -> Self {
        self.update_options(|options| options.log_level = Some(level))
    }

    /// Sets the handler for this call's input requests. Request types that `handler` does not
    /// handle fall back to the client's handler.
    ///
    /// A legacy server sees only the capabilities that the client declared in the handshake. On a
    /// multiplexed transport such as stdio, its requests do not identify their call; see
    /// [`owner`](Self::owner).
    pub fn input(self, handler: InputHandler) -> Self {
        let input = self
            .spec
            .as_ref()
            .map(|spec| handler.with_fallback(&spec.client_state().settings.input));
        self.update_options(|options| {
            (options.input, options.input_permits) = (input, Some(new_callback_permits()));
        })
    }

    /// Sets the key of the user on whose behalf the call is made. The result is then not cached.
    ///
    /// On a multiplexed transport such as stdio, a log message or a legacy server's request does
    /// not identify its call. It is routed to a call only if all open calls have one owner. A call
    /// that was cancelled counts as open until the server responds to it or the client's
    /// `max_timeout` has passed. A call with callbacks and no key is its own owner, except that
    /// calls with clones of one [`input`](Self::input) handler and no `on_log` share one.
    ///
    /// Within one owner, a request goes to the oldest open call that declared the capability and
    /// has no request pending. With several owners, it is rejected if any call on the connection
    /// has had a key, and otherwise goes to the client's handler.
    ///
    /// ```
    /// use mcp_client::{Client, ClientError, InputHandler};
    ///
    /// async fn deploy(client: &Client, user: &str, input: InputHandler) -> Result<(), ClientError> {
    ///     client.call_tool("deploy", ()).owner(user).input(input).await.map(drop)
    /// }
    /// ```
    pub fn owner(self, key: impl Into<Arc<str>>) -> Self {
        self.update_options(|options| options.owner = Some(key.into()))
    }

    /// Overrides the capabilities declared to a modern server, for this request only. With a legacy
    /// server, they determine which requests may be routed to this call; see
    /// [`owner`](Self::owner).
    pub fn capabilities(mut self, capabilities: impl Into<EncodedCapabilities>) -> Self {
        if let Some(spec) = &mut self.spec {
            capabilities.into().apply(&mut spec.options);
        }
        self
    }

    /// Sets the callback that receives the task's state after each poll.
    pub fn on_task(self, callback: impl Fn(Task) + Send + Sync + 'static) -> Self {
        self.update_options(|options| options.on_task = Some(Arc::new(callback)))
    }

    /// Sets the timeout for the request's task to complete.
    pub fn task_timeout(self, timeout: Duration) -> Self {
        self.update_options(|options| options.task_timeout = Some(timeout))
    }

    /// Requests task execution from a 2025-11-25 server, if the tool supports it. A tool that
    /// requires a task always runs as one, and a modern server decides by itself.
    pub fn as_task(self) -> Self {
        self.update_options(|options| options.prefers_task = true)
    }

    /// Responds to a [`Step::InputRequired`]. `responses` holds one response under each input
    /// request's key, and `request_state` must be passed back unchanged.
    #[doc(alias = "input_responses")]
    pub fn answers(self, responses: Object, request_state: Option<String>) -> Self {
        self.update_options(|options| options.set_input_responses(responses, request_state))
    }

    /// Returns the result undecoded, and therefore without validation or caching. Input rounds and
    /// tasks are still handled.
    pub fn raw(self) -> Call<Payload> {
        Call::in_span(self.spec, self.span)
    }

    /// Sends one round and returns any input requests or task to the caller. A server sends only
    /// the input requests that the client declares, so without a handler, declare them with
    /// [`capabilities`](Self::capabilities).
    #[doc(alias = "send_round")]
    pub async fn step(self) -> Result<Step<T>> {
        let mut call = pin!(self);
        let polled = poll_fn(|cx| call.as_mut().poll_fast_path(cx)).await;
        let call = call.project();
        let step = match polled {
            FastPathResult::Complete(output) => output.map(Step::Complete),
            FastPathResult::Fallback(attempt) => {
                let spec = call.spec.take().ok_or_else(ClientError::closed)?;
                start_round(spec, attempt).instrument(call.span.clone()).await
            }
        };
        match &step {
            Ok(Step::Complete(output)) => span::record_outcome(call.span, Ok(output)),
            Ok(_) => {}
            Err(error) => span::record_outcome::<T>(call.span, Err(error)),
        }
        step
    }

    /// Sends one round and streams its messages undecoded: notifications, a legacy server's
    /// requests (respond with [`Client::reply`](crate::Client::reply)), and finally the response,
    /// which has no id. Timeouts, retries and cancellation apply as for any call.
    ///
    /// On a multiplexed transport such as stdio, requests and log messages do not identify their
    /// call; see [`owner`](Self::owner).
    #[doc(alias = "raw_stream")]
    pub fn exchange(self) -> BoxStream<'static, Result<Message>> {
        match self.spec {
            Some(spec) => raw_stream::stream_messages(spec, self.span),
            None => Box::pin(futures_util::stream::empty()),
        }
    }
}

/// The result of polling the fast path.
enum FastPathResult<T> {
    Complete(Result<T>),
    /// The slow path must continue the call, with the started attempt if the request was sent.
    Fallback(Option<StartedAttempt>),
}

impl<T: Output> Call<T> {
    /// Sends the request and completes it if the first message is a successful, complete result.
    /// Returns `Fallback` in every other case, including a timeout.
    #[inline]
    fn poll_fast_path(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<FastPathResult<T>> {
        let mut this = self.project();
        let _entered = this.span.enter();
        let Some(spec) = this.spec else { return Poll::Ready(FastPathResult::Fallback(None)) };
        if this.in_flight.is_none() {
            *this.in_flight = try_send_fast_path::<T>(spec);
        }
        let Some(in_flight) = this.in_flight else {
            return Poll::Ready(FastPathResult::Fallback(None));
        };
        let first_item = in_flight.exchange.poll_next_unpin(cx);
        if first_item.is_pending() {
            if this.timer.is_none() {
                let started_at = *this.started_at.insert(Instant::now());
                let Timeouts { idle, total, .. } = spec.timeouts();
                this.timer.set(Some(sleep_until(saturating_add(started_at, idle.min(total)))));
            }
            if let Some(timer) = this.timer.as_mut().as_pin_mut() {
                ready!(timer.poll(cx));
            }
        }
        this.timer.set(None);
        if let Poll::Ready(Some(Ok(Message::Response(Response { outcome: Ok(result), .. })))) =
            &first_item
            && let Ok(Reply::Complete(output)) = T::decode(result)
        {
            in_flight.registration.mark_finished();
            in_flight.registration.connection.record_response();
            let output =
                spec.validate_output(output).map_err(|error| spec.add_error_context(error));
            (*this.in_flight, *this.spec) = (None, None);
            return Poll::Ready(FastPathResult::Complete(output));
        }
        let started_at = this.started_at.unwrap_or_else(Instant::now);
        let attempt =
            this.in_flight.take().map(|in_flight| StartedAttempt { in_flight, started_at });
        Poll::Ready(FastPathResult::Fallback(match first_item {
            Poll::Ready(item) => attempt.map(|attempt| attempt.push_front(item)),
            Poll::Pending => attempt,
        }))
    }
}

impl<T: Output> Future for Call<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        let attempt = match ready!(self.as_mut().poll_fast_path(cx)) {
            FastPathResult::Complete(output) => {
                span::record_outcome(&self.span, output.as_ref());
                return Poll::Ready(output);
            }
            FastPathResult::Fallback(attempt) => attempt,
        };
        let this = self.project();
        let _entered = this.span.enter();
        if let Some(spec) = this.spec.take() {
            *this.slow_path = Some(start_slow_path(spec, attempt));
        }
        let Some(slow_path) = this.slow_path else { return Poll::Pending };
        let output = ready!(slow_path.as_mut().poll(cx));
        *this.slow_path = None;
        span::record_outcome(this.span, output.as_ref());
        Poll::Ready(output)
    }
}

/// Sends the request if it needs no preparation. Returns `None` otherwise, or on an error, which
/// the slow path then reports.
#[inline]
fn try_send_fast_path<T: Output>(spec: &mut RequestSpec) -> Option<InFlightRequest> {
    let options = spec.options();
    if T::IS_CACHEABLE
        || options.log_level.is_some()
        || spec.build_error().is_some()
        || spec.has_layers()
    {
        return None;
    }
    let connection = spec.client.0.connections.open_connection()?;
    if options.needs_unsolicited_messages(connection.has_side_stream)
        || spec.needs_definition(&connection)
        || spec.requests_legacy_task(&connection)
    {
        return None;
    }
    spec.send(connection).ok()
}

#[inline(never)]
fn start_slow_path<T: Output>(
    spec: RequestSpec,
    attempt: Option<StartedAttempt>,
) -> BoxFuture<'static, Result<T>> {
    if spec.has_layers() {
        return Box::pin(layers::run_to_completion(spec));
    }
    Box::pin(rounds::run_to_completion(spec, attempt))
}

#[inline(never)]
fn start_round<T: Output>(
    mut spec: RequestSpec,
    attempt: Option<StartedAttempt>,
) -> BoxFuture<'static, Result<Step<T>>> {
    if spec.has_layers() {
        return Box::pin(layers::run_round(spec));
    }
    Box::pin(async move {
        rounds::run_round(&mut spec, attempt).await.map_err(|error| spec.add_error_context(error))
    })
}

impl<T> fmt::Debug for Call<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let method = self.spec.as_ref().map(|spec| &spec.method);
        f.debug_struct("Call").field("method", &method).finish_non_exhaustive()
    }
}
