//! Writes actions as lines on a pipe, or as commands to the child process.

use futures_util::future::ready;
use futures_util::{FutureExt, StreamExt};
use mcp_stdio::{Pipe, Stdio};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::mpsc;

use super::response_builder::Action;
use super::{MockServer, RecordedRequest, TransportKind};

pub const CHILD_PROGRAM: &str = env!("CARGO_BIN_EXE_scripted-child");

impl MockServer {
    pub fn command(&self) -> Stdio {
        Stdio::new(CHILD_PROGRAM).arg(self.address().to_string())
    }

    pub fn pipe(&self) -> Pipe {
        let server = self.clone();
        Pipe::dial("scripted", move || {
            let (server_io, client_io) = tokio::io::duplex(64 << 10);
            tokio::spawn(server.clone().serve_pipe(server_io));
            ready(Ok(client_io))
        })
    }

    pub async fn serve_pipe(self, io: impl AsyncRead + AsyncWrite) {
        let connection = self.allocate_connection_id();
        let (reader, mut writer) = tokio::io::split(io);
        let (sender, mut receiver) = mpsc::unbounded_channel();
        self.0.stream.send_replace(Some(sender.clone()));

        let handle_line = |line: &[u8]| {
            let mut actions =
                self.dispatch_request(RecordedRequest::new("eof", line, connection)).into_actions();
            // Send the actions that are ready now, so that responses keep the order of the
            // requests.
            while let Some(action) = actions.next().now_or_never() {
                let Some(action) = action else { return };
                let _ = sender.send(action);
            }
            let sender = sender.clone();
            let sent = actions.map(move |action| sender.send(action).is_ok());
            tokio::spawn(sent.all(ready));
        };
        let read = async {
            let mut lines = BufReader::new(reader).split(b'\n');
            while let Ok(Some(line)) = lines.next_segment().await {
                handle_line(&line);
            }
            handle_line(b"");
            std::future::pending().await
        };
        let write = async {
            let is_child = self.config().transport == TransportKind::Child;
            while let Some(action) = receiver.recv().await {
                let (opcode, length, bytes) = match action {
                    Action::Message(text) => (b'o', text.len() + 1, (text + "\n").into()),
                    Action::Raw(bytes) => (b'o', bytes.len(), bytes),
                    Action::Stderr(bytes) if is_child => (b'e', bytes.len(), bytes),
                    Action::Exit(code) => (b'x', code as usize, Default::default()),
                    Action::Disconnect | Action::Reset => (b'x', 1, Default::default()),
                    _ => continue,
                };
                if is_child {
                    writer
                        .write_all(&[&[opcode][..], &(length as u32).to_be_bytes()].concat())
                        .await?;
                } else if opcode == b'x' {
                    break;
                }
                writer.write_all(&bytes).await?;
                if opcode == b'x' {
                    // Closing now could reset the socket before the child has read its commands.
                    tokio::time::sleep(super::TEST_TIMEOUT).await;
                    break;
                }
            }
            std::io::Result::Ok(())
        };
        tokio::select! { () = read => {}, _ = write => {} }
    }
}
