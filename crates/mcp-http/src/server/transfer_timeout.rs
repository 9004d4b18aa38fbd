//! Times out a peer that sends or reads too slowly.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Sleep, sleep, timeout};

/// The minimum sustained transfer rate: 32 kbit/s, which is below that of any mobile network.
pub(super) const MIN_BYTES_PER_SECOND: u32 = 4096;

/// The time for which a peer can still keep the server waiting: a token bucket that waiting drains
/// and transferred bytes refill. Unlike an idle timeout, a slow transfer does not reset it.
pub(super) struct TransferTimer {
    remaining: Duration,
    max_timeout: Duration,
}

impl TransferTimer {
    pub fn new(max_timeout: Duration) -> Self {
        Self { remaining: max_timeout, max_timeout }
    }

    pub fn record_bytes(&mut self, count: usize) {
        let credit = Duration::from_secs(count as u64) / MIN_BYTES_PER_SECOND;
        self.remaining = self.remaining.saturating_add(credit).min(self.max_timeout);
    }

    /// Awaits `transfer`. Returns `None` on a timeout.
    pub async fn run_transfer<T>(&mut self, transfer: impl Future<Output = T>) -> Option<T> {
        let started_at = Instant::now();
        let output = timeout(self.remaining, transfer).await.ok();
        self.remaining = self.remaining.saturating_sub(started_at.elapsed());
        output
    }
}

/// A stream whose writes fail when the peer reads too slowly.
pub(super) struct WriteTimeout<S> {
    stream: S,
    timer: TransferTimer,
    /// Set while a write is blocked.
    deadline: Option<Pin<Box<Sleep>>>,
}

impl<S: AsyncWrite + Unpin> WriteTimeout<S> {
    pub fn new(stream: S, max_timeout: Duration) -> Self {
        Self { stream, timer: TransferTimer::new(max_timeout), deadline: None }
    }

    fn poll_timeout(
        &mut self,
        write: Poll<io::Result<usize>>,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<usize>> {
        let Poll::Ready(result) = write else {
            let deadline =
                self.deadline.get_or_insert_with(|| Box::pin(sleep(self.timer.remaining)));
            ready!(deadline.as_mut().poll(cx));
            let message = "the client did not read the response within `transfer_timeout`";
            return Poll::Ready(Err(io::Error::new(io::ErrorKind::TimedOut, message)));
        };
        if let Some(deadline) = self.deadline.take() {
            self.timer.remaining = deadline.deadline().duration_since(Instant::now());
        }
        Poll::Ready(result.inspect(|count| self.timer.record_bytes(*count)))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for WriteTimeout<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        let write = Pin::new(&mut self.stream).poll_write(cx, data);
        self.poll_timeout(write, cx)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let write = Pin::new(&mut self.stream).poll_write_vectored(cx, slices);
        self.poll_timeout(write, cx)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for WriteTimeout<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn write_fails_only_below_the_minimum_rate() {
        for (bytes_per_second, is_complete) in [(0, false), (100, false), (5000, true)] {
            let (mut reader, writer) = duplex(8192);
            tokio::spawn(async move {
                while reader.read_exact(&mut vec![0; bytes_per_second]).await.is_ok() {
                    sleep(Duration::from_secs(1)).await;
                }
            });
            let mut writer = WriteTimeout::new(writer, Duration::from_secs(30));
            let result = writer.write_all(&vec![0; 1 << 20]).await;
            assert_eq!(result.is_ok(), is_complete, "{bytes_per_second} bytes per second");
        }
    }
}
