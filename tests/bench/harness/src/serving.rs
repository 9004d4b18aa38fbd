//! Minimal server loops, for implementations that provide none.

use std::error::Error;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsFd;

use anyhow::Result;
use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
use hyper::service::HttpService;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};

/// Binds a free loopback port, and prints the URL for the parent process.
pub async fn listen(scheme: &str) -> Result<TcpListener> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("{scheme}://{}/mcp", listener.local_addr()?);
    Ok(listener)
}

pub async fn accept(listener: &TcpListener) -> Result<TcpStream> {
    let (stream, _) = listener.accept().await?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

/// Serves plaintext HTTP/1.1 until the process is killed.
pub async fn serve_http<S>(service: S) -> Result<()>
where
    S: HttpService<Incoming, Future: Send, ResBody: Send + 'static> + Clone + Send + 'static,
    S::ResBody: Body<Data: Send, Error: Into<Box<dyn Error + Send + Sync>>>,
{
    let listener = listen("http").await?;
    loop {
        tokio::spawn(
            http1::Builder::new()
                .serve_connection(TokioIo::new(accept(&listener).await?), service.clone()),
        );
    }
}

/// Calls `handle_request` for each line of stdin, and writes the responses when the input buffer is
/// empty. `handle_request` returns whether it appended a response.
pub fn serve_stdio(handle_request: impl Fn(&[u8], &mut Vec<u8>) -> Result<bool>) -> Result<()> {
    let mut input = BufReader::with_capacity(1 << 16, io::stdin().lock());
    // `Stdout` is line-buffered, so it would scan the output for newlines.
    let mut output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let (mut line, mut responses) = (Vec::new(), Vec::new());
    while input.read_until(b'\n', &mut line)? > 0 {
        if handle_request(&line, &mut responses)? {
            responses.push(b'\n');
        }
        if input.buffer().is_empty() {
            output.write_all(&responses)?;
            responses.clear();
        }
        line.clear();
    }
    Ok(())
}
