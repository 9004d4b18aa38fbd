//! An HTTP proxy that does not parse the JSON.

use anyhow::{Result, bail};
use bytes::Bytes;
use harness::{Job, Target, serving};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper::{Request, Response, Uri};

pub async fn serve(job: Job) -> Result<()> {
    let Target::Url(url) = &job.target else {
        bail!("the baseline proxy needs a URL as its `target`")
    };
    let (client, upstream) = (crate::client::build_http_client(), url.parse::<Uri>()?);
    serving::serve_http(service_fn(move |request: Request<Incoming>| {
        let (client, upstream) = (client.clone(), upstream.clone());
        async move {
            let (mut head, body) = request.into_parts();
            head.uri = upstream;
            let request = Request::from_parts(head, body.collect().await?.to_bytes().into());
            let (head, body) = client.request(request).await?.into_parts();
            let body = Full::<Bytes>::from(body.collect().await?.to_bytes());
            anyhow::Ok(Response::from_parts(head, body))
        }
    }))
    .await
}
