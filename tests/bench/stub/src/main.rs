//! The stub server that every client is measured against. Its responses are precomputed, and it
//! uses no MCP library.

use std::io::Write;
use std::sync::{Arc, LazyLock};

use anyhow::Result;
use bytes::Bytes;
use harness::workload::{IMAGE, MESSAGE, TABLE_JSON, TEXT, TOOL_COUNT, build_tool};
use harness::{Job, Workload, serving};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;

/// Returns the result fields for the method or tool `key`. They are built lazily, to keep startup
/// fast.
fn get_result_fields(job: &Job, key: &str) -> Option<&'static str> {
    macro_rules! once {
        ($($format:tt)*) => {{
            static FIELDS: LazyLock<String> = LazyLock::new(|| format!($($format)*));
            FIELDS.as_str()
        }};
    }
    const INFO: &str = r#""capabilities":{"tools":{}},"serverInfo":{"name":"stub","version":"1"}"#;
    const META: &str = r#""capabilities":{"tools":{}},"_meta":{"io.modelcontextprotocol/serverInfo":{"name":"stub","version":"1"}}"#;
    const UNCACHED: &str = r#""ttlMs":0,"cacheScope":"private""#;
    fn format_text_content(text: &str) -> String {
        format!(r#""content":[{{"type":"text","text":{}}}]"#, Value::from(text))
    }
    fn build_minimal_tool(name: &str) -> Value {
        json!({"name": name, "inputSchema": {"type": "object"}})
    }

    Some(match key {
        "echo" => once!("{}", format_text_content(MESSAGE)),
        "text" => once!("{}", format_text_content(&TEXT)),
        "huge" => once!("{}", format_text_content(&TEXT.repeat(10))),
        "image" => {
            once!(r#""content":[{{"type":"image","data":"{}","mimeType":"image/png"}}]"#, *IMAGE)
        }
        "rows" => {
            once!(r#"{},"structuredContent":{}"#, format_text_content("2500 rows"), *TABLE_JSON)
        }
        "tools/list" if job.workload == Workload::List => {
            once!(r#""tools":{},{UNCACHED}"#, Value::from_iter((0..TOOL_COUNT).map(build_tool)))
        }
        "tools/list" => once!(
            r#""tools":{},{UNCACHED}"#,
            json!(["echo", "text", "huge", "image", "rows"].map(build_minimal_tool))
        ),
        "initialize" if job.legacy => once!(r#""protocolVersion":"2025-11-25",{INFO}"#),
        "server/discover" if !job.legacy => {
            once!(r#""supportedVersions":["2026-07-28"],{UNCACHED},{META}"#)
        }
        _ => return None,
    })
}

#[derive(Deserialize)]
struct RpcRequest<'a> {
    id: Option<&'a RawValue>,
    method: &'a str,
    params: Option<Params<'a>>,
}

#[derive(Deserialize)]
struct Params<'a> {
    name: Option<&'a str>,
}

/// Writes the response to `request`. Returns `false` for a notification, which has none.
fn write_response(job: &Job, request: &[u8], out: &mut impl Write) -> Result<bool> {
    let message: RpcRequest<'_> = serde_json::from_slice(request)?;
    let Some(id) = message.id else { return Ok(false) };
    let key = message.params.and_then(|params| params.name).unwrap_or(message.method);
    let result_type = if job.legacy { "" } else { r#""resultType":"complete","# };
    match get_result_fields(job, key) {
        Some(fields) => {
            write!(out, r#"{{"jsonrpc":"2.0","id":{id},"result":{{{result_type}{fields}}}}}"#)?
        }
        None => write!(
            out,
            r#"{{"jsonrpc":"2.0","id":{id},"error":{{"code":-32601,"message":"Method not found"}}}}"#
        )?,
    }
    Ok(true)
}

async fn handle_http_request(
    job: Arc<Job>,
    request: Request<Incoming>,
) -> Result<Response<Full<Bytes>>> {
    let response = Response::builder();
    if request.method() != Method::POST {
        return Ok(response.status(StatusCode::METHOD_NOT_ALLOWED).body(Full::default())?);
    }
    let mut body = Vec::from(if job.sse { "event: message\ndata: " } else { "" });
    if !write_response(&job, &request.collect().await?.to_bytes(), &mut body)? {
        return Ok(response.status(StatusCode::ACCEPTED).body(Full::default())?);
    }
    let response = if job.legacy { response.header("mcp-session-id", "1") } else { response };
    let response = if job.sse {
        body.extend_from_slice(b"\n\n");
        response.header("content-type", "text/event-stream").header("transfer-encoding", "chunked")
    } else {
        response.header("content-type", "application/json")
    };
    Ok(response.body(body.into())?)
}

async fn serve_http(job: Job) -> Result<()> {
    let job = Arc::new(job);
    let certificate = job.certificate.clone();
    let service = service_fn(move |request| handle_http_request(job.clone(), request));
    let Some(path) = certificate else { return serving::serve_http(service).await };

    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
    std::fs::write(path, identity.cert.pem())?;
    let config = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth();
    let tls = TlsAcceptor::from(Arc::new(
        config.with_single_cert(vec![identity.cert.into()], identity.signing_key.into())?,
    ));
    let listener = serving::listen("https").await?;
    loop {
        let (handshake, service) = (tls.accept(serving::accept(&listener).await?), service.clone());
        tokio::spawn(async move {
            anyhow::Ok(
                http1::Builder::new()
                    .serve_connection(TokioIo::new(handshake.await?), service)
                    .await?,
            )
        });
    }
}

fn main() -> Result<()> {
    Job::run(|job| async move {
        if job.http {
            serve_http(job).await
        } else {
            serving::serve_stdio(|request, out| write_response(&job, request, out))
        }
    })
}
