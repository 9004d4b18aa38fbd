//! The request data and reporting functions that are available to a running tool.

use std::fmt;
use std::future::poll_fn;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Poll;

use mcp_core::__private::{Secret, lock};
use mcp_core::names::{extension, meta};
use mcp_core::types::{ClientCapabilities, Implementation, LogLevel, LogMessage, Progress};
use mcp_core::{Caller, Identity, Json, Notification, Payload, Version};

use super::input::Round;
use super::run_link::RunLink;
use super::serving::{self, DeferredTaskState, Event, EventQueue, RequestInfo};

/// The context of a tool call, from an MCP client or from the local tool loop.
///
/// It has no cancellation signal, since a cancelled call's future is dropped. The default context
/// discards progress and logs.
///
/// ```
/// use mcp_tools::{Context, Tool};
///
/// let import = Tool::new("import", "Imports the rows.", async |cx: Context| {
///     for row in 1..=100 {
///         cx.progress(row, 100);
///     }
///     Ok(format!("Imported for {}", cx.identity().map_or("anyone", |user| &user.subject)))
/// });
/// ```
#[derive(Clone, Default)]
pub struct Context(pub(super) Arc<Inner>);

#[derive(Default)]
pub(super) struct Inner {
    pub call: RequestInfo,
    pub on_progress: Option<Box<dyn Fn(Progress) + Send + Sync>>,
    pub on_log: Option<Box<dyn Fn(LogMessage) + Send + Sync>>,
    pub run_link: Option<Box<RunLink>>,
    pub state: Mutex<MutableState>,
}

#[derive(Default)]
pub(super) struct MutableState {
    pub progress: Option<Progress>,
    pub event_queue: EventQueue,
    pub round: Round,
    pub task: DeferredTaskState,
    /// The injected secrets, which are redacted from progress messages.
    secrets: Vec<Arc<Secret>>,
    pub on_input_abandoned: Option<Box<dyn FnOnce() + Send>>,
}

impl Context {
    /// Returns a builder of a context for calling a tool without a server.
    pub fn builder() -> ContextBuilder {
        ContextBuilder::default()
    }

    /// Reports that `done` of `total` is finished.
    pub fn progress(&self, done: impl Into<f64>, total: impl Into<f64>) {
        self.report(Progress {
            progress: done.into(),
            total: Some(total.into()),
            ..Progress::default()
        });
    }

    /// Reports progress with a message, or with no total. The progress token is set automatically.
    /// Progress must increase, so a value that does not exceed the previous one is skipped.
    #[doc(alias = "report_progress")]
    pub fn report(&self, mut progress: Progress) {
        let mut state = self.lock_state();
        let last = state.progress.as_ref().map(|last| last.progress);
        if !progress.progress.is_finite() || last >= Some(progress.progress) {
            return;
        }
        progress.total = progress.total.filter(|total| total.is_finite());
        if let Some(message) = &mut progress.message {
            for secret in &state.secrets {
                *message = secret.redact(message).unwrap_or_else(|| std::mem::take(message));
            }
        }
        state.progress = Some(progress.clone());
        if let Some(on_progress) = &self.0.on_progress {
            drop(state);
            on_progress(progress);
        } else if let Some(token) = self.0.call.progress_token.clone() {
            state.event_queue.push(Event::Progress(Progress { token, ..progress }));
        }
    }

    /// Whether the caller requested progress notifications.
    pub fn is_progress_requested(&self) -> bool {
        self.0.call.progress_token.is_some() || self.0.on_progress.is_some()
    }

    /// Sends a log message to the caller, if `level` is at or above the level that it requested.
    pub fn log(&self, level: LogLevel, data: impl Into<Json>) {
        if let Some(on_log) = &self.0.on_log {
            on_log(LogMessage { level, data: data.into(), ..LogMessage::default() });
        } else if self.log_level().is_some_and(|min_level| level >= min_level) {
            serving::send_event(
                self,
                Event::Log(LogMessage { level, data: data.into(), ..LogMessage::default() }),
            );
        }
    }

    /// Sends any notification to the client, on this call's own stream.
    pub fn notify(&self, notification: Notification) {
        serving::send_event(self, Event::Notification(notification));
    }

    /// Closes the call's HTTP connection while the call continues; the client reconnects to resume
    /// the stream. Only protocol version 2025-11-25 supports this, so for others it does nothing.
    pub fn close_stream(&self) {
        serving::send_event(self, Event::CloseStream);
    }

    /// Whether [`start_task`](Self::start_task) would start a task: the tool has
    /// [`defer_task`](super::Tool::defer_task), the caller supports tasks, and the call is not yet
    /// a task.
    pub fn can_start_task(&self) -> bool {
        let is_allowed = self.lock_state().task == DeferredTaskState::Allowed;
        is_allowed && self.client_capabilities().extension(extension::TASKS).is_some()
    }

    /// Returns a task to the caller, and continues the call inside it. Does nothing if no task can
    /// be started.
    pub async fn start_task(&self) {
        if self.can_start_task() {
            self.lock_state().task = DeferredTaskState::Requested;
            // The server moves the call's future into the task while it is suspended here.
            let mut was_polled = false;
            poll_fn(|task| {
                if std::mem::replace(&mut was_polled, true) {
                    return Poll::Ready(());
                }
                task.waker().wake_by_ref();
                Poll::Pending
            })
            .await;
        }
    }

    /// The caller's session, identity and HTTP request, where available.
    pub fn caller(&self) -> &Caller {
        &self.0.call.caller
    }

    /// The identity in the caller's access token, or that of the run that called the tool.
    pub fn identity(&self) -> Option<&Identity> {
        self.caller().identity.as_deref()
    }

    /// A header of the HTTP request.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.caller().http.as_ref()?.headers.get(name)?.to_str().ok()
    }

    /// A value that middleware, such as axum's `Extension`, put on the HTTP request.
    pub fn extension<T: Send + Sync + 'static>(&self) -> Option<&T> {
        self.caller().http.as_ref()?.extensions.get()
    }

    /// The request's `_meta`, decoded on each call; `{}` if it had none.
    pub fn meta(&self) -> Json {
        self.0.call.params.get("_meta").unwrap_or_default()
    }

    /// The client's protocol version; `None` for a local call.
    pub fn version(&self) -> Option<Version> {
        self.0.call.version
    }

    /// The minimum log level that the client requested; `None` if it requested no logs.
    pub fn log_level(&self) -> Option<LogLevel> {
        self.0.call.log_level
    }

    /// The client's self-reported name and version, which are not verified.
    pub fn client_info(&self) -> Option<Implementation> {
        match self.legacy_session() {
            Some(session) => session.read(|state| state.client_info.clone()),
            None => self.meta().get(meta::CLIENT_INFO),
        }
    }

    /// The capabilities that the client declared, or those of the run's input handler.
    pub fn client_capabilities(&self) -> ClientCapabilities {
        #[cfg(feature = "client")]
        if let Some(handler) = self.input_handler() {
            return mcp_client::__private::get_capabilities(&handler);
        }
        match self.legacy_session() {
            Some(session) => session.read(|state| state.capabilities.clone()),
            None => match serving::declared_capabilities(self) {
                Some(declared) => serde_json::from_str(declared).unwrap_or_default(),
                None => self.meta().get(meta::CLIENT_CAPABILITIES).unwrap_or_default(),
            },
        }
    }

    pub(crate) fn register_secret(&self, secret: &Arc<Secret>) {
        let secrets = &mut self.lock_state().secrets;
        if !secrets.iter().any(|registered| Arc::ptr_eq(registered, secret)) {
            secrets.push(secret.clone());
        }
    }

    fn legacy_session(&self) -> Option<&mcp_core::Session> {
        self.caller().session.as_ref().filter(|_| !self.version().is_some_and(Version::is_modern))
    }

    pub(super) fn lock_state(&self) -> MutexGuard<'_, MutableState> {
        lock(&self.0.state)
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("caller", self.caller()).finish_non_exhaustive()
    }
}

/// Builds a [`Context`] for calling a tool without a server.
#[derive(Default)]
pub struct ContextBuilder(Inner);

impl ContextBuilder {
    /// Sets the callback for the tool's progress.
    pub fn on_progress(mut self, callback: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        self.0.on_progress = Some(Box::new(callback));
        self
    }

    /// Sets the callback for the tool's log messages, of every level.
    pub fn on_log(mut self, callback: impl Fn(LogMessage) + Send + Sync + 'static) -> Self {
        self.0.on_log = Some(Box::new(callback));
        self
    }

    /// Sets [`Context::meta`].
    pub fn meta(mut self, meta: impl Into<Json>) -> Self {
        self.0.call.params = Payload::from(Json::default().with("_meta", meta));
        self
    }

    /// Sets [`Context::caller`].
    pub fn caller(mut self, caller: Caller) -> Self {
        self.0.call.caller = caller;
        self
    }

    /// Presets the response to the input request `key`, for testing a tool.
    pub fn input_response(self, key: &str, response: impl Into<Json>) -> Self {
        lock(&self.0.state).round.responses.insert(key, response.into());
        self
    }

    #[cfg(feature = "generate")]
    pub(crate) fn run_link(mut self, link: RunLink) -> Self {
        self.0.run_link = Some(Box::new(link));
        self
    }

    /// Builds the context, for one call.
    pub fn build(self) -> Context {
        Context(Arc::new(self.0))
    }
}

impl fmt::Debug for ContextBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ContextBuilder").finish_non_exhaustive()
    }
}
