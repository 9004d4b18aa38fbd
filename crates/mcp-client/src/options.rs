//! Per-request options.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use mcp_core::__private::sanitize_for_display;
use mcp_core::types::{ClientCapabilities, LogLevel, LogMessage, Progress, Task};
use mcp_core::{Json, Object};

use crate::builder::Callback;
use crate::params::write_field;
use crate::queue::RawMessageQueue;
use crate::{ClientError, InputHandler};

#[derive(Clone, Default)]
pub(crate) struct Options {
    pub timeout: Option<Duration>,
    pub max_timeout: Option<Duration>,
    pub task_timeout: Option<Duration>,
    pub retries: Option<u32>,
    pub headers: HeaderMap,
    pub meta: Object,
    pub bypass_cache: bool,
    pub capabilities: Option<Json>,
    pub log_level: Option<LogLevel>,
    pub on_progress: Callback<Progress>,
    pub on_log: Callback<LogMessage>,
    pub on_task: Callback<Task>,
    pub input: Option<InputHandler>,
    /// Limits the concurrent callbacks of `input`, independently of other calls.
    pub input_permits: Option<Arc<tokio::sync::Semaphore>>,
    pub owner: Option<Arc<str>>,
    pub raw_queue: Option<Arc<RawMessageQueue>>,
    /// The encoded `inputResponses` and `requestState` fields, each followed by a comma.
    pub input_responses: Vec<u8>,
    /// Whether to request task execution from a 2025-11-25 server, if the tool supports it.
    pub prefers_task: bool,
    /// The `task` field of a forwarded request.
    pub task: Option<Json>,
    /// The error from an invalid option, returned when the request is awaited.
    pub error: Option<ClientError>,
}

/// Pre-encoded capabilities, for reuse across calls to
/// [`Call::capabilities`](crate::Call::capabilities).
///
/// ```
/// use mcp_client::{Client, ClientError, EncodedCapabilities};
/// use mcp_core::types::ClientCapabilities;
///
/// async fn call_without_input(client: &Client) -> Result<(), ClientError> {
///     let empty = EncodedCapabilities::from(ClientCapabilities::default());
///     for tool in ["fetch", "build"] {
///         client.call_tool(tool, ()).capabilities(empty.clone()).await?;
///     }
///     Ok(())
/// }
/// ```
#[derive(Clone)]
pub struct EncodedCapabilities(Arc<Options>);

impl EncodedCapabilities {
    /// Sets the capabilities in `options`. If `options` is `None`, shares the `Arc` to avoid an
    /// allocation.
    #[inline]
    pub(crate) fn apply(self, options: &mut Option<Arc<Options>>) {
        match options {
            None => *options = Some(self.0),
            Some(existing) => Arc::make_mut(existing).capabilities.clone_from(&self.0.capabilities),
        }
    }
}

impl From<ClientCapabilities> for EncodedCapabilities {
    fn from(capabilities: ClientCapabilities) -> Self {
        Self(Arc::new(Options { capabilities: Some(capabilities.into()), ..Options::default() }))
    }
}

impl fmt::Debug for EncodedCapabilities {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("EncodedCapabilities").field(&self.0.capabilities).finish()
    }
}

impl Options {
    /// Returns whether the call handles messages that may arrive outside its own exchange.
    /// `has_side_stream` is whether progress notifications can arrive that way.
    #[inline]
    pub fn needs_unsolicited_messages(&self, has_side_stream: bool) -> bool {
        (self.on_progress.is_some() && has_side_stream)
            || self.on_log.is_some()
            || self.input.is_some()
            || self.raw_queue.is_some()
    }

    pub fn receives_logs(&self) -> bool {
        self.on_log.is_some() || self.raw_queue.is_some()
    }

    /// Returns whether the result may depend on more than the method, the params and the client's
    /// credentials.
    pub fn is_uncacheable(&self) -> bool {
        !(self.headers.is_empty() && self.meta.is_empty() && self.input_responses.is_empty())
            || self.capabilities.is_some()
            || self.input.is_some()
            || self.owner.is_some()
    }

    /// Returns the options for a subrequest, which is sent with the same headers, `_meta` and
    /// capabilities.
    pub fn for_subrequest(&self) -> Self {
        Self {
            timeout: self.timeout,
            retries: self.retries,
            headers: self.headers.clone(),
            meta: self.meta.clone(),
            capabilities: self.capabilities.clone(),
            input: self.input.clone(),
            owner: self.owner.clone(),
            ..Self::default()
        }
    }

    pub fn add_header(&mut self, name: &str, value: &str) {
        match (HeaderName::try_from(name), HeaderValue::try_from(value)) {
            (Ok(name), Ok(mut value)) => {
                value.set_sensitive(true);
                self.headers.insert(name, value);
            }
            _ => {
                let name = sanitize_for_display(name.as_bytes());
                let cause =
                    format!("the header `{name}` has an invalid character in its name or value");
                self.error = Some(ClientError::invalid_request(cause));
            }
        }
    }

    pub fn set_input_responses(&mut self, responses: Object, state: Option<String>) {
        self.input_responses.clear();
        if !responses.is_empty() {
            write_field(
                &mut self.input_responses,
                "inputResponses",
                Json::from(responses).as_str(),
            );
        }
        if let Some(state) = state {
            write_field(&mut self.input_responses, "requestState", Json::from(state).as_str());
        }
    }
}

/// Defines the setters shared by [`Call`](crate::Call) and [`List`](crate::List). The type must
/// provide `fn update_options(self, impl FnOnce(&mut Options)) -> Self`.
macro_rules! request_setters {
    () => {
        /// Sets the idle timeout: the maximum time without a response or a progress notification,
        /// including retries.
        pub fn timeout(self, timeout: std::time::Duration) -> Self {
            self.update_options(|options| options.timeout = Some(timeout))
        }

        /// Sets the total timeout of the request, regardless of progress.
        pub fn max_timeout(self, timeout: std::time::Duration) -> Self {
            self.update_options(|options| options.max_timeout = Some(timeout))
        }

        /// Sets the maximum number of retries after a transient failure, where retrying is safe.
        pub fn retries(self, count: u32) -> Self {
            self.update_options(|options| options.retries = Some(count))
        }

        /// Sets an HTTP header for this request only. The result is then not cached.
        pub fn header(self, name: impl AsRef<str>, value: impl AsRef<str>) -> Self {
            self.update_options(|options| options.add_header(name.as_ref(), value.as_ref()))
        }

        /// Sets a `_meta` field for this request only. The result is then not cached.
        pub fn meta(self, key: impl Into<String>, value: impl Into<mcp_core::Json>) -> Self {
            self.update_options(|options| options.meta.insert(key, value.into()))
        }

        /// Sends the request even if an unexpired result is cached.
        #[doc(alias = "bypass_cache")]
        pub fn fresh(self) -> Self {
            self.update_options(|options| options.bypass_cache = true)
        }
    };
}

pub(crate) use request_setters;
