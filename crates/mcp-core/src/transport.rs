//! The client-side transport traits.

use std::sync::Arc;
use std::time::Duration;

use http::HeaderValue;

use crate::{
    BoxFuture, Exchange, OneWayMessage, Request, SessionId, TransportError, Version, limits,
};

/// One connection to a server, which carries concurrent requests.
///
/// To build one from a byte stream or a message socket, see
/// [`pipe::Multiplexer`](crate::pipe::Multiplexer). Dropping a transport releases its resources as
/// far as possible without blocking.
pub trait Transport: Send + Sync + 'static {
    /// Starts a request. Dropping the exchange before its response cancels the request.
    fn call(&self, request: Request) -> Exchange;

    /// Sends a notification, or the response to a legacy server-to-client request.
    fn send(&self, message: OneWayMessage) -> BoxFuture<'_, Result<(), TransportError>>;

    /// Returns the messages that are not associated with a request. Call it once per transport. An
    /// error item reports one malformed or lost message, and the stream continues. It ends when no
    /// more messages can arrive.
    ///
    /// A multiplexed transport reports a late response to a cancelled request here, as an empty
    /// result with that request's id.
    fn unsolicited(&self) -> Exchange {
        Exchange::empty()
    }

    /// Sets the negotiated protocol version, which determines subsequent headers and the
    /// cancellation mechanism. For a legacy version, it is called before
    /// `notifications/initialized` is sent.
    fn set_protocol_version(&self, _version: Version) {}

    /// Returns the id of the legacy session, if the server issued a resumable one.
    fn session(&self) -> Option<SessionId> {
        None
    }

    /// Returns the cookies that route the session to its replica, in `Set-Cookie` syntax.
    fn session_cookies(&self) -> Vec<HeaderValue> {
        Vec::new()
    }

    /// Whether all requests are multiplexed over one channel, which has no headers and on which a
    /// server may ignore a request instead of rejecting it.
    fn is_multiplexed(&self) -> bool {
        false
    }

    /// Whether this transport is closed, so that reaching the server requires a new one.
    fn is_closed(&self) -> bool {
        false
    }

    /// Returns a generation number that changes whenever the credentials change. Cached results are
    /// valid for one generation only. `None` means that the credentials may differ on every
    /// request.
    fn credentials_generation(&self) -> Option<u64> {
        Some(0)
    }

    /// Closes the connection in bounded time. Pending requests fail.
    fn close(&self, mode: CloseMode) -> BoxFuture<'_, Result<(), TransportError>>;
}

/// Whether closing a transport terminates its legacy HTTP session.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CloseMode {
    /// Terminate the session on the server.
    #[default]
    EndSession,
    /// Keep the session, so that it can be resumed.
    KeepSession,
}

/// A factory of [`Transport`]s. A client reconnects when a probe crashes a legacy server, a session
/// expires, or a child process exits.
///
/// Every [`Handler`](crate::Handler) that is `Clone` implements this trait with an in-process
/// transport.
pub trait Connect: Send + Sync + 'static {
    /// Creates a transport.
    fn connect(
        &self,
        options: ConnectOptions,
    ) -> BoxFuture<'_, Result<Box<dyn Transport>, TransportError>>;

    /// The server's name in error messages: a command, or a URL without its query. It must not
    /// contain secrets.
    fn label(&self) -> String;

    /// Returns the time since the last user interaction, such as a login: zero during one, and
    /// `None` if there has been none. Timeouts exclude the time spent waiting for the user.
    fn time_since_user_interaction(&self) -> Option<Duration> {
        None
    }

    /// Falls back to `other` if this connector fails, for example because its command is not
    /// installed.
    fn or_connect<C: Connect>(self, other: C) -> Fallback<Self, C>
    where
        Self: Sized,
    {
        Fallback(self, other)
    }
}

/// The options for a new transport.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ConnectOptions {
    /// A saved legacy session to resume. A transport without sessions ignores it, and its
    /// [`Transport::session`] returns `None`.
    pub resume: Option<SessionId>,
    /// The [`Transport::session_cookies`] of the session to resume.
    pub resume_cookies: Vec<HeaderValue>,
    /// The largest message to accept, in bytes, counted while reading and after decompression.
    pub max_message_size: usize,
}

impl Default for ConnectOptions {
    fn default() -> Self {
        Self {
            resume: None,
            resume_cookies: Vec::new(),
            max_message_size: limits::MAX_CLIENT_MESSAGE_SIZE,
        }
    }
}

impl Connect for Arc<dyn Connect> {
    fn connect(
        &self,
        options: ConnectOptions,
    ) -> BoxFuture<'_, Result<Box<dyn Transport>, TransportError>> {
        (**self).connect(options)
    }

    fn label(&self) -> String {
        (**self).label()
    }

    fn time_since_user_interaction(&self) -> Option<Duration> {
        (**self).time_since_user_interaction()
    }
}

/// A [`Connect`] with a fallback; see [`Connect::or_connect`].
#[derive(Clone, Debug)]
pub struct Fallback<A, B>(A, B);

impl<A: Connect, B: Connect> Connect for Fallback<A, B> {
    fn connect(
        &self,
        options: ConnectOptions,
    ) -> BoxFuture<'_, Result<Box<dyn Transport>, TransportError>> {
        Box::pin(async move {
            let primary_error = match self.0.connect(options.clone()).await {
                Ok(transport) => return Ok(transport),
                Err(error) => error,
            };
            self.1.connect(options).await.map_err(|fallback_error| {
                let message =
                    format!("{primary_error}; then `{}`: {fallback_error}", self.1.label());
                primary_error.with_message(message)
            })
        })
    }

    fn label(&self) -> String {
        self.0.label()
    }

    fn time_since_user_interaction(&self) -> Option<Duration> {
        self.0
            .time_since_user_interaction()
            .into_iter()
            .chain(self.1.time_since_user_interaction())
            .min()
    }
}
