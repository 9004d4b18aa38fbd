//! HTTP on a socket. HTTP/1 is serialized directly, so that a test can send malformed responses.

use std::io;
use std::pin::pin;

use bytes::{Buf, Bytes, BytesMut};
use futures_util::future::{Either, select};
use futures_util::{FutureExt, StreamExt};
use http::Request;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpListener;

use super::http_response::is_event_stream;
use super::response_builder::Action;
use super::{MockServer, TransportKind};

pub(super) async fn accept_connections(server: MockServer, listener: TcpListener) {
    while let Ok((mut socket, _)) = listener.accept().await {
        socket.set_nodelay(true).unwrap();
        let server = server.clone();
        tokio::spawn(async move {
            if server.config().transport == TransportKind::Child {
                server.serve_pipe(socket).await;
            } else if let Ok(ConnectionAction::Reset) = serve_connection(&server, &mut socket).await
            {
                socket.set_zero_linger().unwrap();
            }
        });
    }
}

pub async fn serve_http1(server: MockServer, io: impl AsyncRead + AsyncWrite + Unpin) {
    // The client may disconnect at any time. The test asserts on the client's result instead.
    let _ = serve_connection(&server, io).await;
}

enum ConnectionAction {
    KeepAlive,
    Close,
    Reset,
}

async fn serve_connection(
    server: &MockServer,
    io: impl AsyncRead + AsyncWrite + Unpin,
) -> io::Result<ConnectionAction> {
    let connection = server.allocate_connection_id();
    let (mut reader, mut writer) = tokio::io::split(io);
    let mut input = BytesMut::new();
    while let Some(request) = read_request(&mut reader, &mut input).await? {
        let body = request.body().clone();
        let mut response = pin!(write_response(server, request, connection, &mut writer));
        let next_read = pin!(reader.read_buf(&mut input));
        let next_action = match select(response.as_mut(), next_read).await {
            Either::Left((next_action, _)) => next_action,
            Either::Right((Ok(1..), response)) => response.await,
            Either::Right(_) => Err(io::ErrorKind::ConnectionAborted.into()),
        };
        match next_action.inspect_err(|_| server.record_disconnect(&body, connection))? {
            ConnectionAction::KeepAlive => {}
            next_action => return Ok(next_action),
        }
    }
    Ok(ConnectionAction::Close)
}

async fn read_request(
    reader: &mut (impl AsyncRead + Unpin),
    input: &mut BytesMut,
) -> io::Result<Option<Request<Bytes>>> {
    loop {
        let mut headers = [httparse::EMPTY_HEADER; 32];
        let mut head = httparse::Request::new(&mut headers);
        if let httparse::Status::Complete(size) = head.parse(input).map_err(io::Error::other)? {
            let request = Request::builder().method(head.method.unwrap()).uri(head.path.unwrap());
            let request = head.headers.iter().fold(request, |r, h| r.header(h.name, h.value));
            let length = request.headers_ref().unwrap().get("content-length");
            let length = length.map_or(0, |length| length.to_str().unwrap().parse().unwrap());
            if input.len() >= size + length {
                input.advance(size);
                return Ok(Some(request.body(input.split_to(length).freeze()).unwrap()));
            }
        }
        input.reserve(16 * 1024);
        if reader.read_buf(input).await? == 0 {
            return Ok(None);
        }
    }
}

async fn write_response(
    server: &MockServer,
    request: Request<Bytes>,
    connection: usize,
    writer: &mut (impl AsyncWrite + Unpin),
) -> io::Result<ConnectionAction> {
    let mut output = Vec::new();
    let (mut actions, chunked) = match server.build_response(request, connection).await {
        Err(actions) => (actions, false),
        Ok(response) => {
            output.extend(format!("HTTP/1.1 {}\r\n", response.status()).bytes());
            for (name, value) in response.headers() {
                output
                    .extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
            }
            let is_sse = is_event_stream(&response);
            let mut actions = response.into_body();
            let mut body = Vec::new();
            let mut next = actions.next().now_or_never();
            while let Some(Some(Action::Raw(bytes))) = next {
                body.extend(bytes);
                next = actions.next().now_or_never();
            }
            if matches!(next, Some(None)) && !is_sse {
                output.extend(format!("content-length: {}\r\n\r\n", body.len()).bytes());
                output.extend(body);
                (actions, false)
            } else {
                output.extend(b"transfer-encoding: chunked\r\n\r\n");
                let buffered = [Action::Raw(body.into())].into_iter().chain(next.flatten());
                (futures_util::stream::iter(buffered).chain(actions).boxed(), true)
            }
        }
    };
    let next_action = loop {
        let action = match actions.next().now_or_never() {
            Some(action) => action,
            None => {
                writer.write_all(&std::mem::take(&mut output)).await?;
                writer.flush().await?;
                actions.next().await
            }
        };
        match action {
            Some(Action::Raw(bytes)) if !bytes.is_empty() => {
                output.extend(format!("{:x}\r\n", bytes.len()).bytes());
                output.extend_from_slice(&bytes);
                output.extend(b"\r\n");
            }
            Some(Action::Socket(bytes)) => output.extend_from_slice(&bytes),
            Some(Action::Disconnect | Action::Exit(_)) => break ConnectionAction::Close,
            Some(Action::Reset) => break ConnectionAction::Reset,
            Some(_) => {}
            None => {
                output.extend(chunked.then_some(b"0\r\n\r\n").into_iter().flatten());
                break ConnectionAction::KeepAlive;
            }
        }
    };
    writer.write_all(&output).await?;
    writer.flush().await?;
    Ok(next_action)
}

/// The number of concurrent streams that [`serve_http2`] allows on one connection.
pub const MAX_HTTP2_STREAMS: u32 = 32;

/// The number of requests after which [`serve_http2`] closes a connection gracefully.
pub const MAX_HTTP2_REQUESTS: usize = 100;

pub async fn serve_http2(server: MockServer, io: impl AsyncRead + AsyncWrite + Unpin) {
    let connection = server.allocate_connection_id();
    let (request_counter, mut request_count) = tokio::sync::watch::channel(0);
    let service = hyper::service::service_fn(move |request: Request<Incoming>| {
        let server = server.clone();
        request_counter.send_modify(|count| *count += 1);
        async move {
            let (head, body) = request.into_parts();
            let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
            let response = server.build_response(Request::from_parts(head, body), connection).await;
            let response = response.map_err(|_| io::Error::other("scripted failure"))?;
            io::Result::Ok(response.map(|actions| {
                StreamBody::new(actions.map(|action| match action {
                    Action::Raw(bytes) => Ok(Frame::data(bytes)),
                    _ => Err(io::Error::other("scripted failure")),
                }))
            }))
        }
    });
    let mut builder = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
    builder.max_concurrent_streams(MAX_HTTP2_STREAMS);
    let mut serving = std::pin::pin!(builder.serve_connection(TokioIo::new(io), service));
    tokio::select! {
        _ = &mut serving => return,
        _ = request_count.wait_for(|count| *count >= MAX_HTTP2_REQUESTS) => {}
    }
    serving.as_mut().graceful_shutdown();
    let _ = serving.await;
}
