use std::io::Write;

use anyhow::Result;
use bytes::Bytes;
use harness::{Job, serving};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper::{Request, Response};
use serde::Deserialize;

#[derive(Deserialize)]
struct RpcRequest {
    id: u64,
    params: Params,
}

#[derive(Deserialize)]
struct Params {
    #[serde(default)]
    arguments: Arguments,
}

#[derive(Default, Deserialize)]
struct Arguments {
    message: String,
}

fn write_echo_response(request: &[u8], out: &mut Vec<u8>) -> Result<bool> {
    let RpcRequest { id, params } = serde_json::from_slice(request)?;
    write!(
        out,
        r#"{{"jsonrpc":"2.0","id":{id},"result":{{"resultType":"complete","content":[{{"type":"text","text":"#
    )?;
    serde_json::to_writer(&mut *out, &params.arguments.message)?;
    out.extend_from_slice(b"}]}}");
    Ok(true)
}

pub async fn serve(job: Job) -> Result<()> {
    if !job.http {
        return serving::serve_stdio(write_echo_response);
    }
    serving::serve_http(service_fn(|request: Request<Incoming>| async {
        let mut body = Vec::with_capacity(256);
        write_echo_response(&request.collect().await?.to_bytes(), &mut body)?;
        anyhow::Ok(Response::builder().header("content-type", "application/json").body(Full::<
            Bytes,
        >::from(
            body
        ))?)
    }))
    .await
}
