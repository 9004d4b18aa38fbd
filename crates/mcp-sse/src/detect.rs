//! Transport detection for a URL. It adds no requests for a Streamable HTTP server.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use mcp_core::names::method;
use mcp_core::{
    BoxFuture, CloseMode, Connect, ConnectOptions, Exchange, OneWayMessage, Request, RpcError,
    SessionId, Transport, TransportError, Version,
};
use mcp_http::Http;
use tokio::time::timeout;

use crate::Sse;

/// An HTTP+SSE server sends its `endpoint` event immediately. Waiting for the client's connect
/// timeout would hide the Streamable HTTP error, which is the more useful one.
const ENDPOINT_TIMEOUT: Duration = Duration::from_secs(10);

/// Connects with Streamable HTTP, and falls back to the deprecated HTTP+SSE transport. To set
/// headers, credentials or a proxy, pass an [`Http`].
///
/// The fallback is tried when `initialize` fails with status 400, 404 or 405 and no modern JSON-RPC
/// error. If it also fails, the error includes both causes.
///
/// ```
/// let server = mcp_sse::detect(mcp_http::Http::new("https://example.com/mcp").bearer("token"));
/// ```
pub fn detect(server: impl Into<Http>) -> Detect {
    Detect { http: server.into(), used_sse: Arc::default() }
}

/// A connector that detects the server's transport; see [`detect`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Detect {
    http: Http,
    used_sse: Arc<AtomicBool>,
}

impl Connect for Detect {
    fn connect(
        &self,
        options: ConnectOptions,
    ) -> BoxFuture<'_, Result<Box<dyn Transport>, TransportError>> {
        Box::pin(async move {
            // If HTTP+SSE now fails, the server may have been upgraded, so detect again.
            if self.used_sse.load(Ordering::Relaxed)
                && let Ok(transport) = self.connect_sse(options.clone()).await
            {
                return Ok(transport);
            }
            let streamable = self.http.connect(options.clone()).await?;
            let server = self.clone();
            Ok(Box::new(DetectingTransport(Arc::new(DetectionState {
                streamable,
                sse: OnceLock::new(),
                server,
                options,
            }))) as _)
        })
    }

    fn label(&self) -> String {
        self.http.label()
    }

    fn time_since_user_interaction(&self) -> Option<Duration> {
        self.http.time_since_user_interaction()
    }
}

impl Detect {
    async fn connect_sse(&self, options: ConnectOptions) -> Result<Box<dyn Transport>, String> {
        let connector = Sse::new(self.http.clone());
        let mut connecting = connector.connect(options);
        let connected = loop {
            match timeout(ENDPOINT_TIMEOUT, &mut connecting).await {
                Ok(connected) => break connected.map_err(|error| error.to_string()),
                Err(_)
                    if self
                        .time_since_user_interaction()
                        .is_some_and(|elapsed| elapsed < ENDPOINT_TIMEOUT) => {}
                Err(_) => {
                    break Err(format!(
                        "no `endpoint` event was received within {ENDPOINT_TIMEOUT:?}"
                    ));
                }
            }
        };
        self.used_sse.store(connected.is_ok(), Ordering::Relaxed);
        connected
    }
}

/// Uses Streamable HTTP, unless `initialize` fails with an error that indicates HTTP+SSE.
struct DetectingTransport(Arc<DetectionState>);

struct DetectionState {
    streamable: Box<dyn Transport>,
    sse: OnceLock<Box<dyn Transport>>,
    server: Detect,
    options: ConnectOptions,
}

impl DetectionState {
    fn current(&self) -> &dyn Transport {
        &**self.sse.get().unwrap_or(&self.streamable)
    }

    async fn send_initialize(self: Arc<Self>, request: Request) -> Exchange {
        let mut exchange = self.streamable.call(request.clone());
        let error = match exchange.next().await {
            Some(Err(error)) if indicates_legacy_sse(&error) => error,
            first => return Exchange::new(stream::iter(first).chain(exchange)),
        };
        match self.server.connect_sse(self.options.clone()).await {
            Ok(sse) => {
                let sse = self.sse.get_or_init(|| sse);
                let _ = self.streamable.close(CloseMode::KeepSession).await;
                sse.call(request)
            }
            Err(sse_error) => {
                let message = format!("{error} (the HTTP+SSE fallback also failed: {sse_error})");
                Exchange::failed(error.with_message(message))
            }
        }
    }
}

fn indicates_legacy_sse(error: &TransportError) -> bool {
    error.status().is_some_and(|status| matches!(status.as_u16(), 400 | 404 | 405))
        && !error.rpc_error().is_some_and(is_version_error)
}

/// A version error shows that the server parsed the handshake, so it supports Streamable HTTP.
fn is_version_error(error: &RpcError) -> bool {
    error.is_modern() || !error.supported_versions().is_empty()
}

impl Transport for DetectingTransport {
    fn call(&self, request: Request) -> Exchange {
        if request.method != method::INITIALIZE || self.0.sse.get().is_some() {
            return self.0.current().call(request);
        }
        Exchange::new(stream::once(Arc::clone(&self.0).send_initialize(request)).flatten())
    }

    fn send(&self, message: OneWayMessage) -> BoxFuture<'_, Result<(), TransportError>> {
        self.0.current().send(message)
    }

    fn unsolicited(&self) -> Exchange {
        // A strong reference would keep the transport open, and this stream would never end.
        let state = Arc::downgrade(&self.0);
        let sse = stream::once(async move { Some(state.upgrade()?.sse.get()?.unsolicited()) });
        Exchange::new(
            self.0
                .streamable
                .unsolicited()
                .chain(sse.flat_map(|sse| sse.unwrap_or_else(Exchange::empty))),
        )
    }

    fn set_protocol_version(&self, version: Version) {
        self.0.current().set_protocol_version(version);
    }

    fn session_cookies(&self) -> Vec<http::HeaderValue> {
        self.0.current().session_cookies()
    }

    fn session(&self) -> Option<SessionId> {
        self.0.current().session()
    }

    fn is_multiplexed(&self) -> bool {
        self.0.current().is_multiplexed()
    }

    fn is_closed(&self) -> bool {
        self.0.current().is_closed()
    }

    fn credentials_generation(&self) -> Option<u64> {
        self.0.current().credentials_generation()
    }

    fn close(&self, mode: CloseMode) -> BoxFuture<'_, Result<(), TransportError>> {
        self.0.current().close(mode)
    }
}
