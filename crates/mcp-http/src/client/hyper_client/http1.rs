//! An HTTP/1 connection that is polled by the requesting task, so that a request causes one wakeup
//! of one task.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use bytes::Bytes;
use futures_util::task::AtomicWaker;
use http::{Request, Response};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1};
use hyper_util::rt::TokioIo;

use super::socket::{IdleCheck, Io};

/// The maximum number of consecutive polls after self-wakeups, before yielding to other tasks.
const MAX_POLLS: usize = 4;

pub(super) type OutgoingRequest = Request<Full<Bytes>>;

type Driver = http1::Connection<TokioIo<Box<dyn Io>>, Full<Bytes>>;

pub(super) struct Connection {
    sender: http1::SendRequest<Full<Bytes>>,
    /// Dropped when it completes, which fails any pending request.
    driver: Option<Driver>,
    waker_filter: Arc<WakerFilter>,
    waker: Waker,
    pub(super) idle_check: IdleCheck,
}

impl Connection {
    pub(super) async fn new(io: Box<dyn Io>, idle_check: IdleCheck) -> hyper::Result<Box<Self>> {
        let (sender, driver) = http1::Builder::new()
            // Copying a small body after the headers is cheaper than a vectored write.
            .writev(false)
            .allow_spaces_after_header_name_in_responses(true)
            .allow_obsolete_multiline_headers_in_responses(true)
            .handshake(TokioIo::new(io))
            .await?;
        let waker_filter = Arc::new(WakerFilter::default());
        let waker = Waker::from(Arc::clone(&waker_filter));
        Ok(Box::new(Self { sender, driver: Some(driver), waker_filter, waker, idle_check }))
    }

    /// Sends `request`. The error contains the request if none of it was written.
    #[expect(clippy::result_large_err, reason = "hyper's error type contains the request")]
    pub(super) async fn send(
        &mut self,
        request: OutgoingRequest,
    ) -> Result<Response<Incoming>, TrySendError<OutgoingRequest>> {
        let mut response = pin!(self.sender.try_send_request(request));
        std::future::poll_fn(|cx| self.drive(cx, |cx| response.as_mut().poll(cx))).await
    }

    /// Polls the connection until `output`, which depends on it, is ready.
    pub(super) fn drive<T>(
        &mut self,
        task: &mut Context<'_>,
        mut output: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        let state = &self.waker_filter.state;
        let cx = &mut Context::from_waker(&self.waker);
        for _ in 0..MAX_POLLS {
            state.swap(SUPPRESSED, Ordering::AcqRel);
            if self.driver.as_mut().is_some_and(|driver| Pin::new(driver).poll(cx).is_ready()) {
                self.driver = None;
            }
            if let Poll::Ready(value) = output(cx) {
                // Leave wakeups suppressed: no task is waiting, and the next call polls before it
                // suspends.
                return Poll::Ready(value);
            }
            self.waker_filter.task.register(task.waker());
            if state.compare_exchange(SUPPRESSED, 0, Ordering::AcqRel, Ordering::Acquire).is_ok() {
                return Poll::Pending;
            }
        }
        task.waker().wake_by_ref();
        Poll::Pending
    }

    /// Polls `output` for data that is already buffered, without polling the connection.
    pub(super) fn poll_buffered<T>(
        &self,
        output: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        output(&mut Context::from_waker(&self.waker))
    }

    /// Whether the previous request is complete and the connection can send another.
    pub(super) fn is_reusable(&self) -> bool {
        self.driver.is_some() && self.sender.is_ready()
    }
}

/// Forwards only the wakeups that occur while the requesting task is suspended.
///
/// hyper connects a connection to its caller with channels. With both ends in one task, each
/// channel send would wake that task again, which costs a system call under `block_on`.
#[derive(Default)]
struct WakerFilter {
    state: AtomicU8,
    task: AtomicWaker,
}

const SUPPRESSED: u8 = 1;
const WOKEN: u8 = 2;

impl Wake for WakerFilter {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.state.fetch_or(WOKEN, Ordering::AcqRel) & SUPPRESSED == 0 {
            self.task.wake();
        }
    }
}
