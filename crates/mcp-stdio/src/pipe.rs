//! A connector for any byte stream.

use std::sync::{Arc, Mutex};
use std::{fmt, io};

use futures_util::{FutureExt, TryFutureExt, future};
use mcp_core::__private::lock;
use mcp_core::pipe::Multiplexer;
use mcp_core::{BoxFuture, Connect, ConnectOptions, Transport, TransportError, TransportErrorKind};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::lines::{LineReader, LineWriter};

type SplitStream = (Box<dyn AsyncRead + Send + Unpin>, Box<dyn AsyncWrite + Send + Unpin>);

/// A connector for a server that uses newline-delimited JSON over a byte stream, such as a socket.
///
/// ```
/// use mcp_stdio::Pipe;
/// use tokio::net::TcpStream;
///
/// let server = Pipe::dial("search", || TcpStream::connect("127.0.0.1:7000"));
/// ```
#[derive(Clone)]
pub struct Pipe {
    label: String,
    open: Arc<dyn Fn() -> BoxFuture<'static, Result<SplitStream, TransportError>> + Send + Sync>,
}

impl Pipe {
    /// Uses an open stream. It supports one connection, so the client cannot reconnect.
    pub fn new(
        reader: impl AsyncRead + Send + 'static,
        writer: impl AsyncWrite + Send + 'static,
    ) -> Self {
        let stream = Mutex::new(Some(box_stream(reader, writer)));
        let closed_error = || {
            TransportError::not_run(
                TransportErrorKind::Config,
                "the pipe is closed and cannot be reopened",
            )
        };
        Self {
            label: "pipe".to_owned(),
            open: Arc::new(move || {
                future::ready(lock(&stream).take().ok_or_else(closed_error)).boxed()
            }),
        }
    }

    /// Calls `open` to create a stream for each connection. `label` is the server name used in
    /// errors.
    pub fn dial<F, S>(
        label: impl Into<String>,
        open: impl Fn() -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = io::Result<S>> + Send + 'static,
        S: AsyncRead + AsyncWrite + Send + 'static,
    {
        let connect_error = |cause: io::Error| {
            TransportError::not_run(
                TransportErrorKind::Connect,
                format!("could not connect: {cause}"),
            )
            .with_source(cause)
        };
        let split = |stream| {
            let (reader, writer) = tokio::io::split(stream);
            box_stream(reader, writer)
        };
        Self {
            label: label.into(),
            open: Arc::new(move || open().map_ok(split).map_err(connect_error).boxed()),
        }
    }
}

fn box_stream(
    reader: impl AsyncRead + Send + 'static,
    writer: impl AsyncWrite + Send + 'static,
) -> SplitStream {
    (Box::new(Box::pin(reader)), Box::new(Box::pin(writer)))
}

impl Connect for Pipe {
    fn connect(
        &self,
        options: ConnectOptions,
    ) -> BoxFuture<'_, Result<Box<dyn Transport>, TransportError>> {
        Box::pin(async move {
            let (reader, writer) = (self.open)().await?;
            let (transport, driver) = Multiplexer::new();
            tokio::spawn(
                driver.run(
                    LineReader::new(reader, options.max_message_size),
                    LineWriter::new(writer),
                ),
            );
            Ok(Box::new(transport) as _)
        })
    }

    fn label(&self) -> String {
        self.label.clone()
    }
}

impl fmt::Debug for Pipe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pipe").field("label", &self.label).finish_non_exhaustive()
    }
}
