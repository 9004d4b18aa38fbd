//! A transport of your own: messages with a length prefix, over TCP.
//!
//! Any channel of whole messages, such as a WebSocket, is handled the same way. For lines of JSON on a
//! byte stream, `Pipe::dial` and `stdio::serve_pipe` are provided.
//!
//! ```text
//! pong
//! ```

use std::net::SocketAddr;
use std::{future, io};

use futures_util::{Sink, SinkExt, Stream, StreamExt};
use mcp_stack::prelude::*;
use mcp_stack::protocol::pipe::{self, Multiplexer};
use mcp_stack::protocol::{
    BoxFuture, Bytes, Caller, ConnectOptions, Frame, Transport, TransportError, TransportErrorKind,
    limits,
};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::codec::LengthDelimitedCodec;

struct FramedConnector(SocketAddr);

impl Connect for FramedConnector {
    fn connect(
        &self,
        options: ConnectOptions,
    ) -> BoxFuture<'_, Result<Box<dyn Transport>, TransportError>> {
        Box::pin(async move {
            let socket = TcpStream::connect(self.0).await.map_err(|cause| {
                TransportError::not_run(TransportErrorKind::Connect, cause.to_string())
            })?;
            let (incoming, outgoing) = split_frames(socket, options.max_message_size);

            // The multiplexer matches responses to requests, and sends cancellations.
            let (transport, driver) = Multiplexer::new();
            let outgoing = outgoing.with(|message| future::ready(Ok(Frame::One(message))));
            tokio::spawn(driver.run(incoming, outgoing));
            Ok(Box::new(transport) as _)
        })
    }

    fn label(&self) -> String {
        self.0.to_string()
    }
}

fn split_frames(
    socket: TcpStream,
    max_size: usize,
) -> (impl Stream<Item = Result<Bytes, TransportError>>, impl Sink<Frame, Error = TransportError>) {
    let map_io_error = |cause: io::Error| {
        TransportError::outcome_unknown(TransportErrorKind::Closed, cause.to_string())
    };
    let framed = LengthDelimitedCodec::builder().max_frame_length(max_size).new_framed(socket);
    let (outgoing, incoming) = framed.split();
    let incoming = incoming.map(move |bytes| bytes.map(Bytes::from).map_err(map_io_error));
    let outgoing = outgoing.sink_map_err(map_io_error).with(|frame: Frame| {
        let mut bytes = Vec::new();
        frame.write_to(&mut bytes);
        future::ready(Ok(Bytes::from(bytes)))
    });
    (incoming, outgoing)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let server = Server::new("table", "1.0");
    server.add_tool(Tool::new("ping", "Returns `pong`.", || async { Ok("pong") }));
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let (incoming, outgoing) = split_frames(socket, limits::SERVER_MESSAGE_SIZE);
            let (caller, grace_period) = (Caller::default(), async {});
            tokio::spawn(pipe::serve(server.clone(), caller, incoming, outgoing, grace_period));
        }
    });

    let client = Client::connect(FramedConnector(address)).await?;
    println!("{}", client.call_tool("ping", ()).await?.text());
    Ok(client.close().await?)
}
