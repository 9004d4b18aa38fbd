//! This process's standard streams, for serving.
//!
//! `tokio::io::stdin` reads on a blocking thread that runtime shutdown waits for, so a server that
//! uses it can hang at exit. A pipe or socket is polled by the runtime instead, which also saves
//! two context switches per message. Any other file type is read by a detached thread.

use std::io::{self, Read};

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::runtime::Handle;

type Input = Box<dyn AsyncRead + Send + Unpin>;
type Output = Box<dyn AsyncWrite + Send + Unpin>;

pub(crate) fn open_input() -> io::Result<Input> {
    #[cfg(unix)]
    if let Some(input) = unix::take_input()? {
        return Ok(input);
    }
    const CHUNK_BYTES: usize = 64 << 10;
    let (reader, mut writer) = tokio::io::duplex(CHUNK_BYTES);
    let runtime = Handle::current();
    std::thread::Builder::new().name("stdin".to_owned()).spawn(move || {
        let mut chunk = vec![0; CHUNK_BYTES];
        while let Ok(length @ 1..) = io::stdin().read(&mut chunk) {
            if runtime.block_on(writer.write_all(&chunk[..length])).is_err() {
                break;
            }
        }
    })?;
    Ok(Box::new(reader))
}

pub(crate) fn open_output() -> io::Result<Output> {
    #[cfg(unix)]
    if let Some(output) = unix::take_output()? {
        return Ok(output);
    }
    Ok(Box::new(tokio::io::stdout()))
}

/// The protocol's descriptors are set to non-blocking mode, which other code does not expect of
/// standard streams. They are therefore duplicated; stdin is redirected to `/dev/null` and stdout
/// to stderr.
#[cfg(unix)]
mod unix {
    use std::fs::File;
    use std::io;
    use std::os::fd::{AsFd, OwnedFd};
    use std::os::unix::fs::FileTypeExt;

    use tokio::net::UnixStream;
    use tokio::net::unix::pipe;

    use super::{Input, Output};

    enum Pollable {
        Pipe(File),
        /// Node.js uses sockets for the standard streams of its child processes.
        Socket(UnixStream),
    }

    pub(super) fn take_input() -> io::Result<Option<Input>> {
        let input: Input = match to_pollable(io::stdin())? {
            Some(Pollable::Pipe(file)) => Box::new(pipe::Receiver::from_file(file)?),
            Some(Pollable::Socket(socket)) => Box::new(socket),
            None => return Ok(None),
        };
        nix::unistd::dup2_stdin(File::open("/dev/null")?)?;
        Ok(Some(input))
    }

    pub(super) fn take_output() -> io::Result<Option<Output>> {
        let output: Output = match to_pollable(io::stdout())? {
            Some(Pollable::Pipe(file)) => Box::new(pipe::Sender::from_file(file)?),
            Some(Pollable::Socket(socket)) => Box::new(socket),
            None => return Ok(None),
        };
        nix::unistd::dup2_stdout(io::stderr())?;
        Ok(Some(output))
    }

    fn to_pollable(stream: impl AsFd) -> io::Result<Option<Pollable>> {
        let file = File::from(stream.as_fd().try_clone_to_owned()?);
        let kind = file.metadata()?.file_type();
        if !kind.is_socket() {
            return Ok(kind.is_fifo().then_some(Pollable::Pipe(file)));
        }
        let socket = std::os::unix::net::UnixStream::from(OwnedFd::from(file));
        socket.set_nonblocking(true)?;
        UnixStream::from_std(socket).map(Pollable::Socket).map(Some)
    }
}
