//! A loopback server that sends scripted responses and records the requests.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::extract::DefaultBodyLimit;
use futures_util::TryStreamExt;
use http::{HeaderMap, StatusCode, Uri};
use mcp_core::Json;
use mcp_models::Model;
use mcp_tools::model::{
    ChatMessage, LanguageModel, ModelDelta, ModelError, ModelRequest, ModelResponse, ToolSpec,
};
use serde_json::Value;

pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl<T: Into<Vec<u8>>> From<T> for Reply {
    fn from(body: T) -> Self {
        Self { status: StatusCode::OK, headers: HeaderMap::new(), body: body.into() }
    }
}

#[derive(Clone)]
pub struct Request {
    pub uri: String,
    pub headers: HeaderMap,
    pub text: String,
    pub body: Value,
}

pub struct Mock {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Mock {
    /// Starts a server that sends `replies` in order, and then status 410.
    pub async fn start(replies: impl IntoIterator<Item: Into<Reply>>) -> Self {
        let replies =
            Arc::new(Mutex::new(replies.into_iter().map(Into::into).collect::<VecDeque<Reply>>()));
        let requests = Arc::new(Mutex::new(Vec::new()));
        let recorded = requests.clone();
        let handle_request = async move |uri: Uri, headers: HeaderMap, body: Bytes| {
            let text = String::from_utf8(body.to_vec()).unwrap();
            let body = serde_json::from_str(&text).unwrap();
            recorded.lock().unwrap().push(Request { uri: uri.to_string(), headers, text, body });
            let reply = replies.lock().unwrap().pop_front();
            reply.map_or((StatusCode::GONE, HeaderMap::new(), Vec::new()), |reply| {
                (reply.status, reply.headers, reply.body)
            })
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let router =
            axum::Router::new().fallback(handle_request).layer(DefaultBodyLimit::disable());
        tokio::spawn(async { axum::serve(listener, router).await });
        Self { url, requests }
    }

    pub fn create_model(&self, name: &str) -> Model {
        Model::with_base_url(name, &self.url).unwrap()
    }

    pub fn get_requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}

/// A request with one user message and the tool `probe`.
pub fn build_request() -> ModelRequest {
    let mut request = ModelRequest::new(vec![ChatMessage::user("Go.")]);
    let schema: Json =
        r#"{"type":"object","properties":{"n":{"type":"integer"}}}"#.parse().unwrap();
    request.tools = vec![ToolSpec::new("probe", schema)];
    request
}

/// Returns the HTTP request that the model `name` sends for `request`, after `configure`.
pub async fn capture_request_with(
    name: &str,
    request: &ModelRequest,
    configure: impl FnOnce(Model) -> Model,
) -> Request {
    let mock = Mock::start(Vec::<Reply>::new()).await;
    let error = configure(mock.create_model(name)).generate(request).await.unwrap_err();
    mock.get_requests().pop().unwrap_or_else(|| panic!("{name} sent no request: {error}"))
}

pub async fn capture_body(name: &str, request: &ModelRequest) -> Value {
    capture_request_with(name, request, |model| model).await.body
}

/// Calls `generate` or `stream`. For a stream, also checks that the deltas add up to the response.
pub async fn call_model(
    model: &Model,
    request: &ModelRequest,
    is_streaming: bool,
) -> Result<ModelResponse, ModelError> {
    if !is_streaming {
        return model.generate(request).await;
    }
    let mut deltas: Vec<_> = model.stream(request).try_collect().await?;
    let Some(ModelDelta::Finish(response)) = deltas.pop() else {
        panic!("the last delta is not `Finish`")
    };
    let (mut text, mut calls) = (String::new(), Vec::new());
    for delta in deltas {
        match delta {
            ModelDelta::Text(delta) => text += &delta,
            ModelDelta::ToolInputStart { id, name } => calls.push((id, name, String::new())),
            ModelDelta::ToolInput { id, delta } => {
                calls.iter_mut().rfind(|call| call.0 == id).unwrap().2 += &delta
            }
            _ => {}
        }
    }
    let expected_calls: Vec<_> = response
        .tool_calls()
        .map(|call| (call.id.clone(), call.name.clone(), call.arguments.clone()))
        .collect();
    assert_eq!((text, calls), (response.text(), expected_calls));
    Ok(response)
}

/// Returns what the model `name` decodes from `reply`.
pub async fn decode_reply(
    name: &str,
    reply: impl Into<Reply>,
    is_streaming: bool,
) -> Result<ModelResponse, ModelError> {
    call_model(&Mock::start([reply]).await.create_model(name), &build_request(), is_streaming).await
}

/// Asserts that `request` fails before any I/O, with an error that contains `expected`.
pub async fn assert_local_error(
    name: &str,
    request: &ModelRequest,
    extra_body: Value,
    expected: &str,
) {
    let mock = Mock::start(Vec::<Reply>::new()).await;
    let error = mock.create_model(name).extra_body(extra_body).generate(request).await.unwrap_err();
    assert!(error.to_string().contains(expected) && mock.get_requests().is_empty(), "{error}");
}
