//! Opens the system browser and receives its redirect on a loopback listener.

use std::io::{self, IsTerminal, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use url::{Host, Url};

use super::code::AuthorizationResponse;
use crate::client::error::{BoxError, OAuthError, OAuthErrorKind, Result, fail};
use crate::client::secret::Secret;
use crate::client::validate::validate_redirect_uri;

/// Browsers open idle speculative connections, so connections are served concurrently.
const MAX_CONNECTIONS: usize = 32;
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);
/// Large enough for the cookies that other programs on `localhost` have set.
const MAX_REQUEST_BYTES: u64 = 256 * 1024;

pub(super) struct LoopbackListener {
    listeners: Vec<TcpListener>,
    redirect_uri: String,
}

impl LoopbackListener {
    /// Listens on `preferred_port` if it is free, otherwise on an ephemeral port.
    pub(super) async fn bind_any_port(preferred_port: Option<u16>) -> Result<Self> {
        let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
        let listener = match bind(preferred_port.unwrap_or(0)).await {
            Ok(listener) => listener,
            Err(_) => bind(0).await.map_err(map_bind_error("127.0.0.1"))?,
        };
        let address = listener.local_addr().map_err(map_bind_error("127.0.0.1"))?;
        Ok(Self { listeners: vec![listener], redirect_uri: format!("http://{address}/callback") })
    }

    /// Listens on the host and port of `redirect_uri`.
    pub(super) async fn bind_redirect_uri(redirect_uri: &str) -> Result<Self> {
        let url = validate_redirect_uri(redirect_uri)?;
        let (Some(host), Some(port @ 1..), "http") =
            (url.host(), url.port_or_known_default(), url.scheme())
        else {
            fail!(
                Settings,
                "a browser login requires an HTTP loopback redirect URI with a nonzero port, such as `http://localhost:7001/callback`"
            );
        };
        let address: IpAddr = match host {
            Host::Ipv4(address) => address.into(),
            Host::Ipv6(address) => address.into(),
            Host::Domain(_) => Ipv4Addr::LOCALHOST.into(),
        };
        let mut listeners =
            vec![TcpListener::bind((address, port)).await.map_err(map_bind_error(redirect_uri))?];
        if let Host::Domain(_) = host {
            // A browser may resolve `localhost` to either address. Ignore errors: IPv6 may be
            // unavailable.
            listeners.extend(TcpListener::bind((Ipv6Addr::LOCALHOST, port)).await);
        }
        Ok(Self { listeners, redirect_uri: redirect_uri.to_owned() })
    }

    pub(super) fn redirect_uri(&self) -> &str {
        &self.redirect_uri
    }

    /// Waits for the request that contains `state`. Other requests get status 400 and do not end
    /// the wait.
    pub(super) async fn wait_for_response(&self, state: &Secret) -> AuthorizationResponse {
        let connections = stream::poll_fn(|cx| {
            let ready =
                self.listeners.iter().map(|listener| listener.poll_accept(cx)).find(Poll::is_ready);
            ready.unwrap_or(Poll::Pending).map(Some)
        });
        let responses = connections.map(|connection| async move {
            let Ok((socket, _)) = connection else {
                // Probably out of file descriptors. An immediate retry would busy-loop.
                tokio::time::sleep(Duration::from_secs(1)).await;
                return None;
            };
            tokio::time::timeout(CONNECTION_TIMEOUT, handle_connection(socket, state)).await.ok()?
        });
        let mut responses = pin!(responses.buffer_unordered(MAX_CONNECTIONS));
        loop {
            if let Some(Some(authorization_response)) = responses.next().await {
                return authorization_response;
            }
        }
    }
}

async fn handle_connection(mut socket: TcpStream, state: &Secret) -> Option<AuthorizationResponse> {
    let mut lines = BufReader::new((&mut socket).take(MAX_REQUEST_BYTES)).split(b'\n');
    let request_line = String::from_utf8(lines.next_segment().await.ok()??).ok()?;
    // Closing with unread headers would reset the connection and discard the response.
    while !lines.next_segment().await.ok()??.trim_ascii().is_empty() {}

    let authorization_response =
        Some(AuthorizationResponse::parse(request_line.split(' ').nth(1)?))
            .filter(|authorization_response| authorization_response.has_state(state));
    // Use static text, so that no request data is reflected in the page.
    let (status, text) = match &authorization_response {
        Some(authorization_response) if authorization_response.has_code() => {
            ("200 OK", "You can close this tab and return to the application.")
        }
        Some(_) => ("200 OK", "The login did not succeed. The application has the details."),
        None => ("400 Bad Request", "This is not the login that the application is waiting for."),
    };
    let response = format!(
        "HTTP/1.1 {status}\r\ncontent-type: text/plain; charset=utf-8\r\ncontent-length: {}\r\n\
         cache-control: no-store\r\nconnection: close\r\n\r\n{text}",
        text.len()
    );
    // The authorization response is valid even if the browser has disconnected.
    let _ = socket.write_all(response.as_bytes()).await;
    authorization_response
}

fn map_bind_error(address: &str) -> impl FnOnce(io::Error) -> OAuthError {
    move |error| {
        OAuthError::from_cause(
            OAuthErrorKind::Settings,
            format!("cannot listen for the login redirect at {address}"),
            error,
        )
    }
}

/// Opens `url` in the system browser, and prints it to the terminal in case no browser starts.
pub(crate) async fn open_system_browser(url: Url) -> Result<(), BoxError> {
    let is_printed = io::stderr().is_terminal()
        && writeln!(io::stderr(), "Log in with your browser:\n\n  {url}\n").is_ok();
    // Use a dedicated thread: a text-mode browser blocks it, and must not delay runtime shutdown.
    let (sender, receiver) = tokio::sync::oneshot::channel();
    std::thread::Builder::new().spawn(move || sender.send(webbrowser::open(url.as_str())))?;
    match receiver.await? {
        Err(error) if !is_printed => {
            Err(format!("{error}; use the device code or paste flow instead").into())
        }
        _ => Ok(()),
    }
}
