//! Establishes a connection: DNS resolution, the address check, proxies and TLS.

use std::future::poll_fn;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{BoxFuture, Either, select};
use futures_util::stream::{FuturesUnordered, StreamExt};
use http::header::{HOST, PROXY_AUTHORIZATION, USER_AGENT};
use http::uri::Scheme;
use http::{Request, Uri};
use http_body_util::Empty;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use mcp_core::TransportError;
use mcp_core::http_client::AllowAddress;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::format_error_chain;
use super::socket::{IdleCheck, Io, Socket};
use super::tls::Tls;
use crate::client::error;

/// Half of the default request timeout, so that the caller gets an error that says the request was
/// not sent.
const DIAL_TIMEOUT: Duration = Duration::from_secs(30);

/// The delay before the next address is tried concurrently, as RFC 8305 recommends.
const HAPPY_EYEBALLS_DELAY: Duration = Duration::from_millis(250);

/// Resolves host names. It is implemented for closures from a host name to its addresses.
///
/// ```
/// use std::net::{IpAddr, Ipv4Addr};
///
/// let pinned = mcp_http::HyperClient::builder()
///     .resolver(|_host: &str| Ok(vec![IpAddr::from(Ipv4Addr::LOCALHOST)]));
/// ```
pub trait Resolve: Send + Sync + 'static {
    /// Returns the addresses of `host`, in order of preference.
    fn resolve<'a>(&'a self, host: &'a str) -> BoxFuture<'a, io::Result<Vec<IpAddr>>>;
}

impl<F: Fn(&str) -> io::Result<Vec<IpAddr>> + Send + Sync + 'static> Resolve for F {
    fn resolve<'a>(&'a self, host: &'a str) -> BoxFuture<'a, io::Result<Vec<IpAddr>>> {
        Box::pin(std::future::ready(self(host)))
    }
}

pub(super) struct SystemResolver;

impl Resolve for SystemResolver {
    fn resolve<'a>(&'a self, host: &'a str) -> BoxFuture<'a, io::Result<Vec<IpAddr>>> {
        Box::pin(async move {
            Ok(tokio::net::lookup_host((host, 0)).await?.map(|address| address.ip()).collect())
        })
    }
}

pub(super) enum Proxies {
    Environment,
    Explicit(Box<Matcher>),
}

pub(super) struct Dialer {
    pub(super) resolver: Arc<dyn Resolve>,
    pub(super) proxies: Proxies,
    pub(super) tls: Tls,
    pub(super) idle_timeout: Duration,
}

pub(super) struct ConnectedStream {
    pub(super) io: Box<dyn Io>,
    pub(super) idle_check: IdleCheck,
    pub(super) http2: bool,
    /// `None` if the connection uses a proxy.
    pub(super) peer: Option<IpAddr>,
}

impl Dialer {
    pub(super) fn select_proxy(&self, origin: &Uri) -> Option<Intercept> {
        match &self.proxies {
            Proxies::Explicit(proxy) => proxy.intercept(origin),
            Proxies::Environment if mcp_core::__private::bypasses_proxy(host(origin)) => None,
            Proxies::Environment => read_proxy_variables()?.intercept(origin),
        }
    }

    pub(super) async fn dial(
        &self,
        origin: &Uri,
        proxy: Option<&Intercept>,
        allow: Option<&AllowAddress>,
    ) -> Result<ConnectedStream, TransportError> {
        let dial = async {
            let idle_check = IdleCheck::default();
            let (io, peer) = match proxy {
                Some(proxy) => {
                    (self.connect_via_proxy(proxy, origin, allow, &idle_check).await?, None)
                }
                None => {
                    let addresses = self.resolve_host(origin).await?;
                    check_addresses(origin, &addresses, allow)?;
                    let (io, peer) = connect_tcp(origin, &addresses, &idle_check).await?;
                    (io, Some(peer))
                }
            };
            if !is_secure(origin) {
                return Ok(ConnectedStream { io, idle_check, http2: false, peer });
            }
            let io = self.tls.handshake(io, host(origin), &[b"h2", b"http/1.1"]).await?;
            let http2 = io.get_ref().1.alpn_protocol() == Some(b"h2");
            Ok(ConnectedStream { io: Box::new(io), idle_check, http2, peer })
        };
        timeout(DIAL_TIMEOUT, dial).await.unwrap_or_else(|_| {
            let target = format_host_and_port(origin);
            Err(error::connect_failed(format!("cannot connect to {target} in {DIAL_TIMEOUT:?}")))
        })
    }

    async fn connect_via_proxy(
        &self,
        proxy: &Intercept,
        origin: &Uri,
        allow: Option<&AllowAddress>,
        idle_check: &IdleCheck,
    ) -> Result<Box<dyn Io>, TransportError> {
        let proxy_uri = proxy.uri();
        if !matches!(proxy_uri.scheme_str(), Some("http" | "https")) {
            return Err(error::config(format!(
                "the proxy {proxy_uri} is not an HTTP proxy; set HTTPS_PROXY to an HTTP proxy, \
                 or add the server to NO_PROXY"
            )));
        }
        // The proxy resolves the host itself, so checking the locally resolved addresses is best
        // effort. Local resolution commonly fails behind a proxy.
        if allow.is_some()
            && let Ok(addresses) = self.resolve_host(origin).await
        {
            check_addresses(origin, &addresses, allow)?;
        }
        let connect_to_proxy = async {
            connect_tcp(proxy_uri, &self.resolve_host(proxy_uri).await?, idle_check).await
        };
        let (mut io, _) = connect_to_proxy
            .await
            .map_err(|error| error::connect_failed(format!("the proxy is unreachable: {error}")))?;
        if is_secure(proxy_uri) {
            io = Box::new(self.tls.handshake(io, host(proxy_uri), &[b"http/1.1"]).await?);
        }
        if is_secure(origin) { open_tunnel(io, proxy, origin).await } else { Ok(io) }
    }

    async fn resolve_host(&self, uri: &Uri) -> Result<Vec<IpAddr>, TransportError> {
        let host = host(uri);
        match host.parse() {
            Ok(address) => Ok(vec![address]),
            Err(_) => self.resolver.resolve(host).await.map_err(|error| {
                error::connect_failed(format!("cannot resolve the host {host}: {error}"))
            }),
        }
    }
}

/// Unlike `Matcher::from_env`, treats an empty variable as unset, so that it does not hide its
/// lower-case form.
fn read_proxy_variables() -> Option<Matcher> {
    // In a CGI program, a request's `Proxy` header sets `HTTP_PROXY`.
    if std::env::var_os("REQUEST_METHOD").is_some() {
        return None;
    }
    let read_variable = |name: &str| {
        let values = [name, &name.to_ascii_lowercase()].map(std::env::var);
        values.into_iter().flatten().find(|value| !value.trim().is_empty()).unwrap_or_default()
    };
    let builder = Matcher::builder()
        .all(read_variable("ALL_PROXY"))
        .http(read_variable("HTTP_PROXY"))
        .https(read_variable("HTTPS_PROXY"))
        .no(read_variable("NO_PROXY"));
    Some(builder.build_lossy())
}

fn check_addresses(
    origin: &Uri,
    addresses: &[IpAddr],
    allow: Option<&AllowAddress>,
) -> Result<(), TransportError> {
    let is_denied = |address: &&IpAddr| allow.is_some_and(|allow| !allow.0(address.to_canonical()));
    match addresses.iter().find(is_denied) {
        None => Ok(()),
        Some(address) => Err(error::config(format!(
            "{} resolves to {address}, an address that is not allowed for this request",
            host(origin)
        ))),
    }
}

/// Connects to the first of `addresses` that accepts (Happy Eyeballs).
async fn connect_tcp(
    uri: &Uri,
    addresses: &[IpAddr],
    idle_check: &IdleCheck,
) -> Result<(Box<dyn Io>, IpAddr), TransportError> {
    let attempt = |address: IpAddr| async move {
        let stream = TcpStream::connect(SocketAddr::new(address, port(uri))).await?;
        io::Result::Ok((Socket::new(stream, idle_check.clone())?, address.to_canonical()))
    };
    let mut remaining = addresses.iter().copied();
    let mut attempts = FuturesUnordered::new();
    let mut last_error = io::Error::other("the host name resolved to no addresses");
    loop {
        attempts.extend(remaining.next().map(attempt));
        let result = match remaining.len() {
            0 => Ok(attempts.next().await),
            _ => timeout(HAPPY_EYEBALLS_DELAY, attempts.next()).await,
        };
        match result {
            Ok(Some(Ok((socket, address)))) => return Ok((Box::new(socket), address)),
            // Prefer `ConnectionRefused`: it is more informative than "network unreachable" on a
            // host without IPv6.
            Ok(Some(Err(error))) if last_error.kind() != io::ErrorKind::ConnectionRefused => {
                last_error = error;
            }
            Ok(Some(Err(_))) | Err(_) => {}
            Ok(None) => break,
        }
    }
    let hint = match last_error.kind() {
        io::ErrorKind::ConnectionRefused => "; is it running, and on this port?",
        _ => "",
    };
    let target = format_host_and_port(uri);
    Err(error::connect_failed(format!("cannot connect to {target}: {last_error}{hint}")))
}

/// Sends `CONNECT` to the proxy on `io`, to open a tunnel to `origin`.
async fn open_tunnel(
    io: Box<dyn Io>,
    proxy: &Intercept,
    origin: &Uri,
) -> Result<Box<dyn Io>, TransportError> {
    let (proxy_address, target) = (format_host_and_port(proxy.uri()), format_host_and_port(origin));
    let proxy_error = |error: &(dyn std::error::Error + 'static)| {
        error::connect_failed(format!(
            "the proxy {proxy_address} failed: {}",
            format_error_chain(error)
        ))
    };
    let mut request =
        Request::connect(&target).header(HOST, &target).header(USER_AGENT, super::USER_AGENT);
    if let Some(credentials) = proxy.basic_auth() {
        request = request.header(PROXY_AUTHORIZATION, credentials);
    }
    let request = request.body(Empty::<Bytes>::new()).map_err(|error| proxy_error(&error))?;
    let (mut sender, mut connection) = hyper::client::conn::http1::handshake(TokioIo::new(io))
        .await
        .map_err(|error| proxy_error(&error))?;
    let response = pin!(sender.send_request(request));
    let response = match select(response, poll_fn(|cx| connection.poll_without_shutdown(cx))).await
    {
        Either::Left((response, _)) => response,
        Either::Right((Ok(()), response)) => response.await,
        Either::Right((Err(error), _)) => Err(error),
    };
    let status = response.map_err(|error| proxy_error(&error))?.status();
    if status.is_success() {
        return Ok(connection.into_parts().io.into_inner());
    }
    let message = format!("the proxy {proxy_address} responded with {status} to CONNECT {target}");
    Err(if status.is_server_error() {
        error::connect_failed(message)
    } else {
        error::config(message)
    })
}

pub(super) fn is_secure(uri: &Uri) -> bool {
    uri.scheme() == Some(&Scheme::HTTPS)
}

/// Returns the host of `uri`, without the brackets of an IPv6 address.
fn host(uri: &Uri) -> &str {
    uri.host().unwrap_or_default().trim_matches(['[', ']'])
}

fn port(uri: &Uri) -> u16 {
    uri.port_u16().unwrap_or(if is_secure(uri) { 443 } else { 80 })
}

fn format_host_and_port(uri: &Uri) -> String {
    format!("{}:{}", uri.host().unwrap_or_default(), port(uri))
}
