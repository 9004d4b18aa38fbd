//! Serves a handler over a byte pipe.

use std::io;
use std::pin::pin;
use std::time::Duration;

use mcp_core::limits::SERVER_MESSAGE_SIZE;
use mcp_core::{Caller, Handler, TransportErrorKind};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::lines::{LineReader, LineWriter};
use crate::std_streams;

/// Time allowed for in-flight requests after EOF on the input. Clients terminate a server after 2
/// s.
const SHUTDOWN_GRACE_PERIOD: Duration = Duration::from_secs(1);

/// Serves `handler` on this process's standard input and output, until EOF on the input.
///
/// The client is [local and trusted](Caller::is_local). See [`serve_pipe`] for the behaviour at EOF.
///
/// On Unix, if standard output is a pipe or a socket, it is reserved for the protocol: all other
/// output, including `println!` and child processes, is redirected to stderr.
///
/// ```no_run
/// async fn run(server: impl mcp_core::Handler) -> std::io::Result<()> {
///     mcp_stdio::serve(server).await
/// }
/// ```
pub async fn serve(handler: impl Handler) -> io::Result<()> {
    serve_pipe_as(handler, Caller::local(), std_streams::open_input()?, std_streams::open_output()?)
        .await
}

/// Serves `handler` to one untrusted client over a byte stream, until the client disconnects.
///
/// Requests run concurrently in this task, so a handler should move long computations to
/// `spawn_blocking`.
///
/// After EOF on `reader`, all responses are written, however slowly the client reads. Requests that
/// are still running 1 s later receive an error response, and this function fails.
pub async fn serve_pipe(
    handler: impl Handler,
    reader: impl AsyncRead,
    writer: impl AsyncWrite,
) -> io::Result<()> {
    serve_pipe_as(handler, Caller::new(), reader, writer).await
}

/// Like [`serve_pipe`], but attributes the requests to `caller`.
///
/// ```
/// use mcp_core::{Caller, Handler, Identity};
///
/// async fn run(server: impl Handler, user: Identity, socket: tokio::io::DuplexStream) -> std::io::Result<()> {
///     let (reader, writer) = tokio::io::split(socket);
///     mcp_stdio::serve_pipe_as(server, Caller::new().with_identity(user), reader, writer).await
/// }
/// ```
pub async fn serve_pipe_as(
    handler: impl Handler,
    caller: Caller,
    reader: impl AsyncRead,
    writer: impl AsyncWrite,
) -> io::Result<()> {
    let (reader, writer) = (pin!(reader), pin!(writer));
    let (incoming, outgoing) =
        (LineReader::new(reader, SERVER_MESSAGE_SIZE), LineWriter::new(writer));
    let grace_period = async { tokio::time::sleep(SHUTDOWN_GRACE_PERIOD).await };
    match mcp_core::pipe::serve(handler, caller, incoming, outgoing, grace_period).await {
        // A client disconnect is a normal shutdown.
        Err(error) if error.kind() != TransportErrorKind::Closed => Err(io::Error::other(error)),
        _ => Ok(()),
    }
}
