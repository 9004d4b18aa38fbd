use std::io::Write;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use harness::{BenchClient, Decoded, Job, Target, Workload};
use http_body_util::{BodyExt, Full};
use hyper::{Request, Uri};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout};
use tokio::sync::Mutex;

const META: &str = r#""_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientInfo":{"name":"baseline","version":"1"},"io.modelcontextprotocol/clientCapabilities":{}}"#;

pub struct BaselineClient {
    connection: Connection,
    next_id: AtomicU64,
    pipeline_depth: usize,
    measured_process: Option<i32>,
}

enum Connection {
    Pipe(Mutex<Pipe>),
    Http(Client<HttpConnector, Full<Bytes>>, Uri),
}

struct Pipe {
    _child: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    buffer: Vec<u8>,
}

#[derive(Deserialize)]
struct Response<'a> {
    #[serde(borrow)]
    result: ResponseResult<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ResponseResult<'a> {
    #[serde(default)]
    content: Vec<ContentBlock>,
    #[serde(borrow)]
    structured_content: Option<&'a RawValue>,
    #[serde(default)]
    tools: Vec<Tool>,
}

#[derive(Deserialize)]
struct ContentBlock {
    text: Option<String>,
    data: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
#[expect(dead_code, reason = "decoding these fields is part of the measured workload")]
struct Tool {
    name: String,
    description: String,
    input_schema: Box<RawValue>,
}

fn check_response(workload: Workload, response: &[u8]) -> Result<()> {
    // A measured server may respond with a single SSE event, so skip to the JSON.
    let json =
        response.iter().position(|&byte| byte == b'{').map_or(response, |start| &response[start..]);
    let ResponseResult { content, structured_content, tools } = serde_json::from_slice::<
        Response<'_>,
    >(json)
    .with_context(|| String::from_utf8_lossy(&response[..response.len().min(300)]).into_owned())?
    .result;
    match (workload, structured_content, content.first()) {
        (Workload::List, ..) => workload.check_result(Decoded::Tools {
            count: tools.len(),
            last: &tools.last().context("the tool list is empty")?.name,
        }),
        (Workload::Rows, Some(rows), _) => workload.check_result(Decoded::RawRows(rows.get())),
        (Workload::TypedRows, Some(rows), _) => {
            workload.check_result(Decoded::TypedRows(&serde_json::from_str(rows.get())?))
        }
        (_, _, Some(ContentBlock { text: Some(text), .. })) => {
            workload.check_result(Decoded::Text(text))
        }
        (_, _, Some(ContentBlock { data: Some(data), .. })) => {
            workload.check_result(Decoded::Image(data))
        }
        _ => bail!("the result has no text, image or structured content"),
    }
}

pub fn build_http_client() -> Client<HttpConnector, Full<Bytes>> {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    Client::builder(TokioExecutor::new()).build(connector)
}

impl BaselineClient {
    fn write_request(&self, workload: Workload, out: &mut Vec<u8>) -> Result<&'static str> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let method = if workload == Workload::List { "tools/list" } else { "tools/call" };
        write!(out, r#"{{"jsonrpc":"2.0","id":{id},"method":"{method}","params":{{{META}"#)?;
        if workload != Workload::List {
            write!(out, r#","name":"{}","arguments":{{"message":"#, workload.tool_name())?;
            serde_json::to_writer(&mut *out, workload.message())?;
            out.push(b'}');
        }
        out.extend_from_slice(b"}}\n");
        Ok(method)
    }
}

impl BenchClient for BaselineClient {
    async fn connect(job: &Job) -> Result<Self> {
        let (connection, pipeline_depth, server) = match &job.target {
            Target::Command(argv) => {
                let mut child = Job::build_command(argv).spawn()?;
                let (input, output) = child
                    .stdin
                    .take()
                    .zip(child.stdout.take())
                    .context("the child's stdin or stdout is not piped")?;
                let pid = child.id().map(u32::cast_signed);
                let pipe = Pipe {
                    _child: child,
                    input,
                    output: BufReader::with_capacity(1 << 16, output),
                    buffer: Vec::new(),
                };
                (Connection::Pipe(Mutex::new(pipe)), job.in_flight, pid)
            }
            Target::Url(url) => {
                (Connection::Http(build_http_client(), url.parse()?), 1, job.server_pid)
            }
        };
        Ok(Self {
            connection,
            next_id: AtomicU64::new(1),
            pipeline_depth,
            measured_process: server.filter(|_| job.measure_server),
        })
    }

    async fn call(&self, workload: Workload) -> Result<()> {
        match &self.connection {
            Connection::Pipe(pipe) => {
                let Pipe { input, output, buffer, .. } = &mut *pipe.lock().await;
                buffer.clear();
                for _ in 0..self.pipeline_depth {
                    self.write_request(workload, buffer)?;
                }
                input.write_all(buffer).await?;
                for _ in 0..self.pipeline_depth {
                    buffer.clear();
                    output.read_until(b'\n', buffer).await?;
                    check_response(workload, buffer)?;
                }
                Ok(())
            }
            Connection::Http(client, uri) => {
                let mut body = Vec::with_capacity(512);
                let method = self.write_request(workload, &mut body)?;
                let request = Request::post(uri)
                    .header("content-type", "application/json")
                    .header("accept", "application/json, text/event-stream")
                    .header("mcp-protocol-version", "2026-07-28")
                    .header("mcp-method", method)
                    .header("mcp-name", workload.tool_name());
                check_response(
                    workload,
                    &client.request(request.body(body.into())?).await?.collect().await?.to_bytes(),
                )
            }
        }
    }

    fn measured_process(&self) -> Option<i32> {
        self.measured_process
    }

    fn pipeline_depth(&self) -> usize {
        self.pipeline_depth
    }
}
