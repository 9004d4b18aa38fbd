//! A multiplexed transport that receives on an event stream and sends each message as a POST.

use std::future::ready;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::{Either, join, select};
use futures_util::{StreamExt, sink, stream};
use mcp_core::names::method;
use mcp_core::pipe::{Driver, Multiplexer};
use mcp_core::{
    BoxFuture, CloseMode, ConnectOptions, Exchange, Message, OneWayMessage, Request, Response,
    RpcError, Transport, TransportError, TransportErrorKind, Version,
};
use mcp_http::__private::{Endpoint, Events};
use mcp_http::Http;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;

/// Timeout for sending the remaining messages, such as cancellations, after the transport closes.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// Maximum time that the POST of `notifications/initialized` blocks later messages.
const INITIALIZED_TIMEOUT: Duration = Duration::from_secs(4);

/// Some servers respond to a POST only after processing it, so each POST can occupy a connection.
const MAX_CONCURRENT_POSTS: usize = 512;

/// Frees the slot of a POST that gets no response. Equal to the default total timeout of a call.
const POST_TIMEOUT: Duration = Duration::from_secs(600);

pub(crate) struct SseTransport {
    /// Shared with in-flight calls: after a session expires they must outlive the transport to
    /// receive their `NotRun` error.
    multiplexer: Arc<Multiplexer>,
    post_endpoint: Arc<PostEndpoint>,
    /// Closed when the driver task exits.
    driver_alive: watch::Sender<()>,
}

/// The endpoint that receives the POST requests.
struct PostEndpoint {
    endpoint: Endpoint,
    version: OnceLock<Version>,
    is_expired: AtomicBool,
}

pub(crate) async fn open(
    settings: &Http,
    options: &ConnectOptions,
) -> Result<SseTransport, TransportError> {
    let (mut events, base) = Endpoint::new(settings, options)?.open_event_stream().await?;
    let endpoint = loop {
        match events.next().await? {
            Some(event) if event.kind.as_deref() == Some("endpoint") => {
                break base.join(&String::from_utf8_lossy(&event.data))?;
            }
            Some(_) => {}
            None => {
                let message = "the event stream ended before an `endpoint` event";
                return Err(TransportError::not_run(TransportErrorKind::Closed, message));
            }
        }
    };
    let post_endpoint = Arc::new(PostEndpoint {
        endpoint,
        version: OnceLock::new(),
        is_expired: AtomicBool::new(false),
    });
    let (multiplexer, driver) = Multiplexer::new();
    let (driver_alive, driver_guard) = watch::channel(());
    let driver_future = run_driver(driver, events, Arc::clone(&post_endpoint));
    tokio::spawn(async move {
        driver_future.await;
        drop(driver_guard);
    });
    Ok(SseTransport { multiplexer: Arc::new(multiplexer), post_endpoint, driver_alive })
}

async fn run_driver(driver: Driver, events: Events, post_endpoint: Arc<PostEndpoint>) {
    let incoming = stream::try_unfold(events, |mut events| async move {
        while let Some(event) = events.next().await? {
            if event.is_message() {
                return Ok(Some((event.data, events)));
            }
        }
        Ok(None)
    });
    let (queue, queued) = mpsc::channel(1);
    let outgoing = sink::unfold(queue, |queue, message: Message| async move {
        let _ = queue.send(message).await;
        Ok(queue)
    });
    let driver = Arc::new(driver);
    let write =
        pin!(join(driver.write(outgoing), post_all(queued, post_endpoint, Arc::clone(&driver))));
    if let Either::Left((Err(cause), _)) = select(pin!(driver.read(incoming)), write).await {
        driver.finish(cause);
    }
}

/// Posts queued messages concurrently. When the queue closes, aborts pending requests and waits
/// only for one-way messages.
async fn post_all(
    mut queued: mpsc::Receiver<Message>,
    post_endpoint: Arc<PostEndpoint>,
    driver: Arc<Driver>,
) {
    let (mut requests, mut one_way_messages) = (JoinSet::new(), JoinSet::new());
    while let Some(message) = queued.recv().await {
        let posts = match &message {
            Message::Request(_) => &mut requests,
            // The server would reject a request that arrived before this notification.
            Message::Notification(sent) if sent.method == method::INITIALIZED => {
                let _ = timeout(INITIALIZED_TIMEOUT, post_endpoint.post(message, &driver)).await;
                continue;
            }
            _ => &mut one_way_messages,
        };
        while posts.try_join_next().is_some() {}
        if posts.len() == MAX_CONCURRENT_POSTS {
            posts.join_next().await;
        }
        let (post_endpoint, driver) = (Arc::clone(&post_endpoint), Arc::clone(&driver));
        posts.spawn(timeout(
            POST_TIMEOUT,
            async move { post_endpoint.post(message, &driver).await },
        ));
    }
    drop(requests);
    let _ = timeout(CLOSE_TIMEOUT, one_way_messages.join_all()).await;
}

impl PostEndpoint {
    /// Posts `message`. An error fails only the call that sent it.
    async fn post(&self, message: Message, driver: &Driver) {
        let id = match &message {
            Message::Request(request) => Some(request.id.clone()),
            _ => None,
        };
        match (self.endpoint.post(message, self.version.get().copied()).await, id) {
            (Ok(body), _) => drop(driver.read(stream::iter(body.map(Ok))).await),
            (Err(error), Some(id)) => {
                if error.kind() == TransportErrorKind::SessionExpired {
                    self.is_expired.store(true, Ordering::Release);
                }
                driver.fail(&id, error);
            }
            (Err(error), None) => tracing::debug!(%error, "failed to POST a one-way message"),
        }
    }
}

impl Transport for SseTransport {
    fn call(&self, request: Request) -> Exchange {
        // Modern versions do not support this transport, and the probe may crash a legacy server.
        if request.method == method::DISCOVER {
            let error = RpcError::new(
                RpcError::METHOD_NOT_FOUND,
                "HTTP+SSE supports only legacy protocol versions",
            );
            return Exchange::ready(Response::new(request.id, Err(error)));
        }
        let multiplexer = Arc::clone(&self.multiplexer);
        Exchange::new(multiplexer.call(request).inspect(move |_| {
            let _keep_alive = &multiplexer;
        }))
    }

    fn send(&self, message: OneWayMessage) -> BoxFuture<'_, Result<(), TransportError>> {
        let ends_handshake = matches!(&message, OneWayMessage::Notification(sent) if sent.method == method::INITIALIZED);
        Box::pin(async move {
            // `initialize` succeeded, so treat a disconnect here like any later one: the next call
            // starts a new session.
            self.multiplexer
                .send(message)
                .await
                .or_else(|error| if ends_handshake { Ok(()) } else { Err(error) })
        })
    }

    fn unsolicited(&self) -> Exchange {
        self.multiplexer.unsolicited()
    }

    fn set_protocol_version(&self, version: Version) {
        let _ = self.post_endpoint.version.set(version);
    }

    fn is_multiplexed(&self) -> bool {
        true
    }

    fn is_closed(&self) -> bool {
        self.post_endpoint.is_expired.load(Ordering::Acquire) || self.multiplexer.is_closed()
    }

    fn credentials_generation(&self) -> Option<u64> {
        self.post_endpoint.endpoint.credentials_generation()
    }

    fn close(&self, mode: CloseMode) -> BoxFuture<'_, Result<(), TransportError>> {
        if self.post_endpoint.is_expired.load(Ordering::Acquire) {
            return Box::pin(ready(Ok(())));
        }
        Box::pin(async move {
            self.multiplexer.close(mode).await?;
            let _ = timeout(CLOSE_TIMEOUT, self.driver_alive.closed()).await;
            Ok(())
        })
    }
}
