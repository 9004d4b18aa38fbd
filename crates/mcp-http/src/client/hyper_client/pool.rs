//! The connection pool for one origin.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::Stream;
use http::header::{HOST, HeaderValue, PROXY_AUTHORIZATION};
use http::{Request, Response, Uri};
use http_body::Body;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_util::client::proxy::matcher::Intercept;
use mcp_core::__private::lock;
use mcp_core::TransportError;
use mcp_core::http_client::{AllowAddress, HttpBody, NoRedirect, PeerAddress};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::dial::{Dialer, is_secure};
use super::http1::{Connection, OutgoingRequest};
use super::http2::{Http2Connection, StreamPermit};
use super::{format_error_chain, map_hyper_error};
use crate::client::error;

/// The maximum number of idle connections. They expire within seconds, so this only keeps a burst
/// from exhausting file descriptors.
const MAX_IDLE_CONNECTIONS: usize = 256;

/// A connection that was idle this long is checked with a system call before reuse; one in
/// continuous use is not.
const IDLE_CHECK_THRESHOLD: Duration = Duration::from_micros(100);

/// A server that closes an idle connection this soon, without `Connection: close`, is assumed not
/// to support keep-alive.
const EARLY_CLOSE_THRESHOLD: Duration = Duration::from_millis(100);

/// The number of requests that use a new connection after a reused connection failed. It is a count
/// rather than a duration, so that a busy client cannot exhaust its ephemeral ports.
const NO_REUSE_REQUEST_COUNT: u32 = 16;

pub(super) struct OriginPool {
    origin: Uri,
    host: HeaderValue,
    proxy: Option<Intercept>,
    dialer: Arc<Dialer>,
    state: Mutex<PoolState>,
    /// Held while connecting to a server that may support HTTP/2, so that concurrent requests share
    /// one connection.
    dial_lock: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct PoolState {
    /// Idle HTTP/1 connections, with the most recently used last.
    idle: VecDeque<(Box<Connection>, Instant)>,
    /// A further HTTP/2 connection is opened when all are at the server's stream limit.
    http2: Vec<Http2Connection>,
    /// The stream limit of the last HTTP/2 connection that was full.
    stream_limit: Option<usize>,
    is_http1_only: bool,
    no_reuse_count: u32,
    peer: Option<IpAddr>,
    reaper: Option<AbortOnDropHandle<()>>,
}

enum PooledConnection {
    /// Includes how long the connection was idle; `None` for a new connection.
    Http1(Box<Connection>, Option<Duration>),
    Http2(StreamPermit),
}

struct Lease {
    pooled_connection: PooledConnection,
    is_reused: bool,
    peer: Option<IpAddr>,
}

impl OriginPool {
    pub(super) fn new(uri: &Uri, dialer: Arc<Dialer>) -> Result<Self, TransportError> {
        let invalid = || error::config("the URL must begin with `http://` or `https://`");
        let (Some(scheme @ ("http" | "https")), Some(authority)) =
            (uri.scheme_str(), uri.authority())
        else {
            return Err(invalid());
        };
        let host = authority.as_str().rsplit('@').next().unwrap_or_default();
        let origin: Uri = format!("{scheme}://{authority}/").parse().map_err(|_| invalid())?;
        Ok(Self {
            host: host.parse().map_err(|_| invalid())?,
            proxy: dialer.select_proxy(&origin),
            origin,
            dialer,
            state: Mutex::default(),
            dial_lock: tokio::sync::Mutex::default(),
        })
    }

    pub(super) fn matches_origin(&self, uri: &Uri) -> bool {
        uri.authority() == self.origin.authority() && uri.scheme() == self.origin.scheme()
    }

    pub(super) async fn send(
        self: Arc<Self>,
        request: &Request<Bytes>,
    ) -> Result<Response<HttpBody>, TransportError> {
        // Pooled connections have not passed this request's address check, so bypass the pool.
        let allow = request.extensions().get::<AllowAddress>();
        loop {
            let pooled = if allow.is_none() { self.check_out() } else { None };
            let Lease { pooled_connection, is_reused, peer } = match pooled {
                Some(lease) => lease,
                None => Box::pin(self.dial(allow)).await?,
            };
            let (error, is_unsent) = match pooled_connection {
                PooledConnection::Http1(mut connection, idle_duration) => {
                    match connection.send(self.build_http1_request(request)).await {
                        Ok(response) => {
                            let pool = allow.is_none().then_some(self);
                            let response =
                                response.map(|body| Http1Body::boxed(body, connection, pool));
                            return Ok(add_peer_address(response, request, peer));
                        }
                        Err(mut error) => {
                            let is_unsent = error.take_message().is_some();
                            if idle_duration.is_some_and(|idle_duration| {
                                !is_unsent || idle_duration < EARLY_CLOSE_THRESHOLD
                            }) {
                                self.disable_keep_alive();
                            }
                            (error.into_error(), is_unsent)
                        }
                    }
                }
                PooledConnection::Http2(permit) => {
                    match permit.send(clone_request(request, request.uri().clone())).await {
                        Ok(response) => return Ok(add_peer_address(response, request, peer)),
                        Err(failure) => failure,
                    }
                }
            };
            match (is_unsent, is_reused) {
                (true, true) => {}
                (true, false) => return Err(handshake_error(&error)),
                (false, _) => return Err(map_hyper_error(&error)),
            }
        }
    }

    fn build_http1_request(&self, request: &Request<Bytes>) -> OutgoingRequest {
        let uri = request.uri();
        let forwarded = self.proxy.as_ref().filter(|_| !is_secure(&self.origin));
        let target = match forwarded {
            Some(_) => uri.clone(),
            None => uri.path_and_query().cloned().map(Uri::from).unwrap_or_default(),
        };
        let mut outgoing = clone_request(request, target);
        outgoing.headers_mut().entry(HOST).or_insert_with(|| self.host.clone());
        if let Some(credentials) = forwarded.and_then(Intercept::basic_auth) {
            outgoing.headers_mut().insert(PROXY_AUTHORIZATION, credentials.clone());
        }
        outgoing
    }

    fn check_out(&self) -> Option<Lease> {
        let now = Instant::now();
        let state = &mut *lock(&self.state);
        let peer = state.peer;
        state.http2.retain(|connection| connection.is_usable(now));
        if let Some(connection) =
            state.http2.iter_mut().find(|connection| connection.has_capacity())
        {
            let pooled_connection = PooledConnection::Http2(connection.reserve_stream(now));
            return Some(Lease { pooled_connection, is_reused: true, peer });
        }
        if let Some(limit) = state.http2.first().and_then(Http2Connection::stream_limit) {
            state.stream_limit = Some(limit);
        }
        let (connection, idle_since) = state.idle.pop_back()?;
        let idle_duration = now - idle_since;
        if idle_duration >= self.dialer.idle_timeout {
            state.idle.clear();
            return None;
        }
        if idle_duration >= IDLE_CHECK_THRESHOLD {
            connection.idle_check.schedule();
        }
        Some(Lease {
            pooled_connection: PooledConnection::Http1(connection, Some(idle_duration)),
            is_reused: true,
            peer,
        })
    }

    fn check_in(self: &Arc<Self>, connection: Box<Connection>) {
        let mut state = lock(&self.state);
        if state.no_reuse_count > 0 {
            state.no_reuse_count -= 1;
        } else if connection.is_reusable() && state.idle.len() < MAX_IDLE_CONNECTIONS {
            state.idle.push_back((connection, Instant::now()));
            self.ensure_idle_reaper(&mut state);
        }
    }

    /// Closes all idle connections and suspends reuse. Whatever closed one connection has probably
    /// closed the others, and may close the next one during a write.
    fn disable_keep_alive(&self) {
        let mut state = lock(&self.state);
        state.idle.clear();
        state.no_reuse_count = NO_REUSE_REQUEST_COUNT;
    }

    async fn dial(self: &Arc<Self>, allow: Option<&AllowAddress>) -> Result<Lease, TransportError> {
        let mut dial_guard = None;
        if allow.is_none() && is_secure(&self.origin) && !lock(&self.state).is_http1_only {
            dial_guard = Some(self.dial_lock.lock().await);
            if let Some(lease) = self.check_out() {
                return Ok(lease);
            }
            dial_guard.take_if(|_| lock(&self.state).is_http1_only);
        }
        let stream = self.dialer.dial(&self.origin, self.proxy.as_ref(), allow).await?;
        let (pooled_connection, http2) = if stream.http2 {
            let stream_limit = lock(&self.state).stream_limit;
            let connection = Http2Connection::new(stream.io, stream_limit).await;
            let mut connection = connection.map_err(|error| handshake_error(&error))?;
            (PooledConnection::Http2(connection.reserve_stream(Instant::now())), Some(connection))
        } else {
            let connection = Connection::new(stream.io, stream.idle_check).await;
            let connection = connection.map_err(|error| handshake_error(&error))?;
            (PooledConnection::Http1(connection, None), None)
        };
        if allow.is_none() {
            let mut state = lock(&self.state);
            state.peer = stream.peer;
            state.is_http1_only = !stream.http2;
            if let Some(connection) = http2 {
                state.http2.push(connection);
                self.ensure_idle_reaper(&mut state);
            }
        }
        drop(dial_guard);
        Ok(Lease { pooled_connection, is_reused: false, peer: stream.peer })
    }

    fn ensure_idle_reaper(self: &Arc<Self>, state: &mut PoolState) {
        if state.reaper.as_ref().is_none_or(AbortOnDropHandle::is_finished) {
            state.reaper = Some(AbortOnDropHandle::new(tokio::spawn(reap_idle_connections(
                Arc::downgrade(self),
            ))));
        }
    }

    /// Closes connections that have exceeded their idle timeout. Returns the delay until the next
    /// check.
    fn close_expired(&self) -> Option<Duration> {
        let limit = self.dialer.idle_timeout;
        let mut state = lock(&self.state);
        state.idle.retain(|(_, idle_since)| idle_since.elapsed() < limit);
        state.http2.retain(|connection| connection.time_until_expiry().is_some());
        let http1 =
            state.idle.front().map(|(_, idle_since)| limit.saturating_sub(idle_since.elapsed()));
        let http2 = (!state.http2.is_empty()).then(|| {
            let expiries = state.http2.iter().filter_map(Http2Connection::time_until_expiry);
            expiries.min().unwrap_or_default()
        });
        http1.or(http2).or_else(|| {
            state.reaper = None;
            None
        })
    }
}

async fn reap_idle_connections(pool: Weak<OriginPool>) {
    // Sleep first, so that the task is not respawned under load, when the pool is often briefly
    // empty.
    let mut next_delay = pool.upgrade().map(|pool| pool.dialer.idle_timeout);
    while let Some(duration) = next_delay {
        tokio::time::sleep(duration).await;
        next_delay = pool.upgrade().and_then(|pool| pool.close_expired());
    }
}

/// Clones `request` with the URI `target`. hyper consumes a request, but a redirect or a retry
/// needs it again.
fn clone_request(request: &Request<Bytes>, target: Uri) -> OutgoingRequest {
    let mut cloned = Request::new(Full::new(request.body().clone()));
    *cloned.method_mut() = request.method().clone();
    *cloned.uri_mut() = target;
    *cloned.headers_mut() = request.headers().clone();
    cloned
}

/// Adds the [`PeerAddress`] extension. It costs allocations, so only responses that the OAuth
/// client reads get it.
fn add_peer_address(
    mut response: Response<HttpBody>,
    request: &Request<Bytes>,
    peer: Option<IpAddr>,
) -> Response<HttpBody> {
    let is_needed =
        response.status().is_client_error() || request.extensions().get::<NoRedirect>().is_some();
    if let Some(peer) = peer.filter(|_| is_needed) {
        response.extensions_mut().insert(PeerAddress(peer));
    }
    response
}

fn handshake_error(error: &hyper::Error) -> TransportError {
    error::connect_failed(format!(
        "the server closed the connection: {}",
        format_error_chain(error)
    ))
}

/// A body that polls its connection, and returns it to the pool at the end of the stream. Dropping
/// the body earlier closes the connection, which cancels the request.
struct Http1Body {
    body: Incoming,
    connection: Option<Box<Connection>>,
    pool: Option<Arc<OriginPool>>,
}

impl Http1Body {
    fn boxed(
        body: Incoming,
        connection: Box<Connection>,
        pool: Option<Arc<OriginPool>>,
    ) -> HttpBody {
        let mut this = Self { body, connection: Some(connection), pool };
        if this.body.is_end_stream() {
            this.finish();
        }
        Box::pin(this)
    }

    fn finish(&mut self) {
        if let (Some(connection), Some(pool)) = (self.connection.take(), &self.pool) {
            pool.check_in(connection);
        }
    }
}

impl Stream for Http1Body {
    type Item = Result<Bytes, TransportError>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Self { body, connection: Some(connection), .. } = &mut *self else {
            return Poll::Ready(None);
        };
        let mut next = |cx: &mut Context<'_>| Pin::new(&mut *body).poll_frame(cx);
        let frame = match connection.poll_buffered(&mut next) {
            Poll::Ready(frame) => frame,
            Poll::Pending => ready!(connection.drive(cx, next)),
        };
        // Trailers also end the body.
        let chunk = frame.and_then(|frame| frame.map(|frame| frame.into_data().ok()).transpose());
        match &chunk {
            Some(Ok(_)) if !self.body.is_end_stream() => {}
            Some(Err(_)) => self.connection = None,
            _ => self.finish(),
        }
        Poll::Ready(chunk.map(|chunk| chunk.map_err(|error| map_hyper_error(&error))))
    }
}
