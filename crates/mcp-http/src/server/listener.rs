//! Runs an [`HttpService`] on its own TCP listener.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use mcp_core::Handler;
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream, ToSocketAddrs};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::HttpService;
use super::signal::ShutdownSignal;
use super::transfer_timeout::WriteTimeout;

/// Longer than the 60 to 90 s idle timeout of common proxies and clients, so that they close the
/// connection first.
const CONNECTION_IDLE_TIMEOUT: Duration = Duration::from_secs(120);

/// How long an idle connection stays open at shutdown. A request may already be in transit, and
/// proxies do not retry a POST.
const SHUTDOWN_GRACE_PERIOD: Duration = Duration::from_millis(500);

/// The maximum time spent discarding the rest of a rejected request body.
const LINGER_TIMEOUT: Duration = Duration::from_secs(5);

/// Serves `handler` at `http://ADDRESS/mcp` until Ctrl-C or SIGTERM, then shuts down gracefully.
///
/// This is [`HttpService::serve`] with default settings, so `address` must be a loopback address.
///
/// ```no_run
/// async fn run(server: impl mcp_core::Handler) -> std::io::Result<()> {
///     mcp_http::serve(server, "127.0.0.1:8000").await
/// }
/// ```
pub async fn serve(handler: impl Handler, address: impl ToSocketAddrs) -> io::Result<()> {
    HttpService::new(handler).serve(address).await
}

/// An [`HttpService`] with a bound socket, from [`HttpService::bind`].
#[derive(Debug)]
pub struct HttpListener {
    service: HttpService,
    socket: TcpListener,
    address: SocketAddr,
}

impl HttpService {
    /// Serves at `http://ADDRESS/mcp` until Ctrl-C or SIGTERM, then shuts down gracefully.
    pub async fn serve(self, address: impl ToSocketAddrs) -> io::Result<()> {
        self.bind(address).await?.run().await
    }

    /// Binds a socket without serving yet, so that the caller can read the assigned port.
    ///
    /// A non-loopback `address` is rejected unless [`protect`](Self::protect) or
    /// [`allow_unauthenticated`](Self::allow_unauthenticated) was called.
    pub async fn bind(mut self, address: impl ToSocketAddrs) -> io::Result<HttpListener> {
        let addresses: Vec<SocketAddr> = tokio::net::lookup_host(address).await?.collect();
        let settings = Arc::make_mut(&mut self.0);
        if let Some(public_address) =
            addresses.iter().find(|address| !address.ip().to_canonical().is_loopback())
        {
            if settings.auth.verifier.is_none() && !settings.allow_unauthenticated {
                let message = format!(
                    "{public_address} is reachable from other hosts, and the server has no token verifier: listen on \
                     127.0.0.1, require tokens with `protect`, or opt out with `allow_unauthenticated`"
                );
                return Err(io::Error::new(io::ErrorKind::PermissionDenied, message));
            }
            settings.origin_policy.allows_any_ip_address = true;
        }
        settings.standalone = true;
        let socket = TcpListener::bind(addresses.as_slice()).await.map_err(|error| {
            io::Error::new(error.kind(), format!("cannot listen on {addresses:?}: {error}"))
        })?;
        Ok(HttpListener { service: self, address: socket.local_addr()?, socket })
    }
}

impl HttpListener {
    /// The bound address.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// The URL of the MCP endpoint.
    pub fn url(&self) -> String {
        format!("http://{}/mcp", self.address)
    }

    /// Serves until Ctrl-C or SIGTERM, then shuts down as [`run_until`](Self::run_until) does. A
    /// second signal aborts the graceful shutdown.
    pub async fn run(self) -> io::Result<()> {
        let (mut first_signal, mut second_signal) =
            (ShutdownSignal::new()?, ShutdownSignal::new()?);
        tokio::select! {
            () = self.run_until(first_signal.recv()) => {}
            () = async { second_signal.recv().await; second_signal.recv().await } => {}
        }
        Ok(())
    }

    /// Serves until `stop` completes, then stops accepting and [shuts the service down](HttpService::shutdown).
    ///
    /// Dropping the future closes the socket and every connection immediately.
    pub async fn run_until(self, stop: impl Future<Output = ()>) {
        let Self { service, socket, address } = self;
        tracing::info!("serving at http://{address}/mcp");
        // Allow one idle connection for each request that can be admitted.
        let limit = service.0.max_calls.saturating_add(service.0.max_streams).saturating_mul(2);
        let mut connections = JoinSet::new();
        let mut stop = pin!(stop);
        loop {
            tokio::select! {
                biased;
                () = &mut stop => break,
                Some(_) = connections.join_next() => {}
                accepted = socket.accept() => match accepted {
                    Ok((stream, _)) if connections.len() < limit => {
                        connections.spawn(serve_connection(service.clone(), stream));
                    }
                    Ok(_) => tracing::debug!("closed a connection over the limit of {limit}"),
                    Err(error) => {
                        // Most likely file descriptors are exhausted. Retry after a delay.
                        tracing::warn!("cannot accept a connection: {error}");
                        sleep(Duration::from_millis(50)).await;
                    }
                },
            }
        }
        for stream in close_listener(socket) {
            connections.spawn(serve_connection(service.clone(), stream));
        }
        service.0.shut_down(async { while connections.join_next().await.is_some() {} }).await;
    }
}

/// Closes `socket`, and returns the connections in its accept backlog, which closing would
/// otherwise reset.
fn close_listener(socket: TcpListener) -> Vec<TcpStream> {
    let Ok(socket) = socket.into_std() else { return Vec::new() };
    let backlog: Vec<_> = socket.incoming().map_while(Result::ok).collect();
    drop(socket);
    let into_async = |stream: std::net::TcpStream| {
        stream.set_nonblocking(true).and_then(|()| TcpStream::from_std(stream))
    };
    backlog.into_iter().flat_map(into_async).collect()
}

async fn serve_connection(service: HttpService, mut stream: TcpStream) {
    let _ = stream.set_nodelay(true);
    serve_requests(&service, &mut stream).await;
    // Closing a socket with unread data resets the connection, so a client that is still sending a
    // rejected body would lose the error response.
    let mut discarded = vec![0; 16 << 10];
    let drain = async {
        while let Ok(Ok(1..)) = timeout(SHUTDOWN_GRACE_PERIOD, stream.read(&mut discarded)).await {}
    };
    let _ = timeout(LINGER_TIMEOUT, drain).await;
}

async fn serve_requests(service: &HttpService, stream: &mut TcpStream) {
    let respond = service_fn(|request| service.0.respond(request).map(Ok::<_, Infallible>));
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(CONNECTION_IDLE_TIMEOUT);
    let stream = WriteTimeout::new(stream, service.0.transfer_timeout);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), respond));
    let grace_period = async {
        service.0.lifecycle.wait_for_draining().await;
        sleep(SHUTDOWN_GRACE_PERIOD).await;
    };
    let result = tokio::select! {
        biased;
        result = &mut connection => result,
        () = grace_period => {
            connection.as_mut().graceful_shutdown();
            connection.await
        }
    };
    if let Err(error) = result {
        tracing::debug!("a connection failed: {error}");
    }
}
