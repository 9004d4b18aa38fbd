//! A mock provider on loopback that returns scripted responses and records the requests.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::http::{HeaderMap, Uri};
use axum::response::{IntoResponse, Response};
use futures_util::TryStreamExt;
use mcp_genai::GenaiModel;
use mcp_tools::model::{ChatMessage, LanguageModel, ModelDelta, ModelError, ModelRequest};
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Api {
    Chat,
    Responses,
    Anthropic,
    Gemini,
    Ollama,
}

impl Api {
    /// Every API that has call IDs or signatures, with `streamed` false and true.
    pub fn all() -> impl Iterator<Item = (Self, bool)> {
        [Self::Chat, Self::Responses, Self::Anthropic, Self::Gemini]
            .into_iter()
            .flat_map(|api| [(api, false), (api, true)])
    }

    pub fn model_name(self) -> &'static str {
        match self {
            Self::Chat => "openai::gpt-4.1",
            Self::Responses => "openai_resp::gpt-5",
            Self::Anthropic => "anthropic::claude-sonnet-4-5",
            Self::Gemini => "gemini::gemini-2.5-flash",
            Self::Ollama => "ollama::qwen3",
        }
    }
}

#[derive(Clone)]
pub struct RecordedRequest {
    pub uri: Uri,
    pub headers: HeaderMap,
    pub body: Value,
}

pub struct Mock {
    pub url: String,
    requests: Arc<Mutex<Vec<RecordedRequest>>>,
}

impl Mock {
    pub async fn start(replies: impl IntoIterator<Item = Response>) -> Self {
        let replies = Arc::new(Mutex::new(VecDeque::from_iter(replies)));
        let requests = Arc::<Mutex<Vec<RecordedRequest>>>::default();
        let recorded = requests.clone();
        let app =
            Router::new().fallback(move |uri: Uri, headers: HeaderMap, body: String| async move {
                recorded.lock().unwrap().push(RecordedRequest {
                    uri,
                    headers,
                    body: body.parse().unwrap(),
                });
                replies.lock().unwrap().pop_front().expect("a reply for every request")
            });
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        tokio::spawn(async { axum::serve(listener, app).await });
        Self { url, requests }
    }

    pub fn model(&self, api: Api) -> GenaiModel {
        GenaiModel::with_base_url(api.model_name(), &self.url).unwrap()
    }

    pub fn get_request(&self, index: usize) -> RecordedRequest {
        self.requests.lock().unwrap()[index].clone()
    }
}

pub fn hello_request() -> ModelRequest {
    ModelRequest::new(vec![ChatMessage::user("Hello")])
}

/// Sends `request` and collects the deltas. Without streaming, the result is a single `Finish`.
pub async fn run_turn(
    model: &GenaiModel,
    request: &ModelRequest,
    streamed: bool,
) -> Result<Vec<ModelDelta>, ModelError> {
    if streamed {
        model.stream(request).try_collect().await
    } else {
        Ok(vec![ModelDelta::Finish(model.generate(request).await?)])
    }
}

pub fn json_response(body: Value) -> Response {
    ([("content-type", "application/json")], body.to_string()).into_response()
}

pub fn sse_response(events: impl IntoIterator<Item = Value>) -> Response {
    let format_event = |data: Value| match (&data, data["type"].as_str()) {
        (Value::String(text), _) => format!("data: {text}\n\n"),
        (_, Some(name)) => format!("event: {name}\ndata: {data}\n\n"),
        (_, None) => format!("data: {data}\n\n"),
    };
    (
        [("content-type", "text/event-stream")],
        events.into_iter().map(format_event).collect::<String>(),
    )
        .into_response()
}

pub fn chat_chunk(delta: Value, finish: Value) -> Value {
    json!({"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})
}
