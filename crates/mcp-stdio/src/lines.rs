//! Adapts `AsyncRead` and `AsyncWrite` to a `Stream` and a `Sink` of lines.

use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use futures_util::{Sink, Stream};
use mcp_core::__private::framing::LineDecoder;
use mcp_core::{Bytes, Frame, Outcome, TransportError, TransportErrorKind};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};

pub(crate) struct LineReader<R> {
    reader: R,
    lines: LineDecoder,
    is_eof: bool,
}

impl<R> LineReader<R> {
    pub(crate) fn new(reader: R, max_line_length: usize) -> Self {
        Self { reader, lines: LineDecoder::new(max_line_length), is_eof: false }
    }
}

impl<R: AsyncRead + Unpin> Stream for LineReader<R> {
    type Item = Result<Bytes, TransportError>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Self { reader, lines, is_eof } = self.get_mut();
        while !*is_eof {
            if let Some(line) = lines.next_line()? {
                return Poll::Ready(Some(Ok(line)));
            }
            *is_eof = ready!(pin!(reader.read_buf(lines.buffer())).poll(cx))
                .map_err(|cause| map_io_error("reading", cause))?
                == 0;
        }
        Poll::Ready(lines.take_last_line().transpose())
    }
}

/// Buffers lines, so that many small messages need one write.
pub(crate) struct LineWriter<W> {
    writer: W,
    buffer: Vec<u8>,
    written: usize,
    /// Whether any byte has been written since the last flush.
    has_written: bool,
}

/// The pipe capacity on Linux. A larger buffer would not save a write.
const WRITE_BUFFER_BYTES: usize = 64 << 10;

/// A buffer that has grown beyond this capacity is freed once it is drained.
const MAX_RETAINED_CAPACITY: usize = 8 << 20;

impl<W: AsyncWrite + Unpin> LineWriter<W> {
    pub(crate) fn new(writer: W) -> Self {
        Self { writer, buffer: Vec::new(), written: 0, has_written: false }
    }

    fn poll_drain(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), TransportError>> {
        while self.written < self.buffer.len() {
            let written =
                ready!(Pin::new(&mut self.writer).poll_write(cx, &self.buffer[self.written..]));
            let written = written
                .and_then(|n| if n == 0 { Err(io::ErrorKind::WriteZero.into()) } else { Ok(n) });
            let outcome = if self.has_written { Outcome::Unknown } else { Outcome::NotRun };
            self.written +=
                written.map_err(|cause| map_io_error("writing", cause).with_outcome(outcome))?;
            self.has_written = true;
        }
        self.written = 0;
        self.buffer.clear();
        if self.buffer.capacity() > MAX_RETAINED_CAPACITY {
            self.buffer = Vec::new();
        }
        Poll::Ready(Ok(()))
    }
}

impl<W: AsyncWrite + Unpin, T: Into<Frame>> Sink<T> for LineWriter<W> {
    type Error = TransportError;

    fn poll_ready(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), TransportError>> {
        if self.buffer.len() < WRITE_BUFFER_BYTES {
            Poll::Ready(Ok(()))
        } else {
            self.poll_drain(cx)
        }
    }

    fn start_send(mut self: Pin<&mut Self>, frame: T) -> Result<(), TransportError> {
        frame.into().write_to(&mut self.buffer);
        self.buffer.push(b'\n');
        Ok(())
    }

    fn poll_flush(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), TransportError>> {
        ready!(self.poll_drain(cx))?;
        ready!(Pin::new(&mut self.writer).poll_flush(cx))
            .map_err(|cause| map_io_error("writing", cause))?;
        self.has_written = false;
        Poll::Ready(Ok(()))
    }

    fn poll_close(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), TransportError>> {
        ready!(self.poll_drain(cx))?;
        Pin::new(&mut self.writer).poll_shutdown(cx).map_err(|cause| map_io_error("closing", cause))
    }
}

fn map_io_error(action: &str, cause: io::Error) -> TransportError {
    TransportError::outcome_unknown(
        TransportErrorKind::Closed,
        format!("{action} the pipe failed: {cause}"),
    )
    .with_source(cause)
}
