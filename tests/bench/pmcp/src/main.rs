//! The pmcp client. It has no child process transport, so this adapts its codec to a pipe.

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use harness::{BenchClient, Decoded, Job, Target, Workload, bench_client};
use pmcp::shared::streamable_http::{
    StreamableHttpTransport, StreamableHttpTransportConfigBuilder,
};
use pmcp::shared::transport::{parse_message, serialize_message};
use pmcp::shared::{Transport, TransportMessage};
use pmcp::types::Content;
use pmcp::types::protocol::{PROTOCOL_VERSION_2026_07_28, ProtocolVersion};
use pmcp::{Client, ClientBuilder, ClientCapabilities};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout};

#[derive(Debug)]
struct Pipe {
    _child: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    line: Vec<u8>,
}

#[async_trait]
impl Transport for Pipe {
    async fn send(&mut self, message: TransportMessage) -> pmcp::Result<()> {
        self.send_raw(serialize_message(&message)?).await
    }

    async fn send_raw(&mut self, mut line: Vec<u8>) -> pmcp::Result<()> {
        line.push(b'\n');
        Ok(self.input.write_all(&line).await?)
    }

    async fn receive(&mut self) -> pmcp::Result<TransportMessage> {
        self.output.read_until(b'\n', &mut self.line).await?;
        let message = parse_message(&self.line);
        self.line.clear();
        message
    }

    async fn close(&mut self) -> pmcp::Result<()> {
        Ok(())
    }

    fn supports_negotiated_protocol_version(&self) -> bool {
        true
    }
}

enum Pmcp {
    Pipe(Client<Pipe>),
    Http(Client<StreamableHttpTransport>),
}

async fn connect<T: Transport>(job: &Job, transport: T) -> Result<Client<T>> {
    let mut builder = ClientBuilder::new(transport);
    if !job.legacy {
        builder = builder
            .with_protocol_version(ProtocolVersion(PROTOCOL_VERSION_2026_07_28.to_owned()))?;
    }
    let mut client = builder.build();
    client.initialize(ClientCapabilities::default()).await?;
    Ok(client)
}

async fn call<T: Transport>(client: &Client<T>, workload: Workload) -> Result<()> {
    if workload == Workload::List {
        let tools = client.list_tools(None).await?.tools;
        return workload.check_result(Decoded::Tools {
            count: tools.len(),
            last: &tools.last().context("the tool list is empty")?.name,
        });
    }
    let result =
        client.call_tool(workload.tool_name().to_owned(), workload.arguments().into()).await?;
    match (result.structured_content, result.content.first()) {
        (Some(value), _) => workload.check_value(value),
        (_, Some(Content::Text { text, .. })) => workload.check_result(Decoded::Text(text)),
        (_, Some(Content::Image { data, .. })) => workload.check_result(Decoded::Image(data)),
        _ => bail!("the result has no text, image or structured content"),
    }
}

impl BenchClient for Pmcp {
    async fn connect(job: &Job) -> Result<Self> {
        match &job.target {
            Target::Command(argv) => {
                let mut child = Job::build_command(argv).spawn()?;
                let (input, output) = child
                    .stdin
                    .take()
                    .zip(child.stdout.take())
                    .context("the child's stdin or stdout is not piped")?;
                let pipe = Pipe {
                    _child: child,
                    input,
                    output: BufReader::with_capacity(1 << 16, output),
                    line: Vec::new(),
                };
                connect(job, pipe).await.map(Self::Pipe)
            }
            Target::Url(url) => {
                let config = StreamableHttpTransportConfigBuilder::new(url.parse()?).build();
                connect(job, StreamableHttpTransport::new(config)).await.map(Self::Http)
            }
        }
    }

    async fn call(&self, workload: Workload) -> Result<()> {
        match self {
            Self::Pipe(client) => call(client, workload).await,
            Self::Http(client) => call(client, workload).await,
        }
    }
}

fn main() -> Result<()> {
    Job::run(bench_client::<Pmcp>)
}
