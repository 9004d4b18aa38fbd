//! A minimal client that never retries, and reports which replica responded.

use std::io::{BufRead, BufReader};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use ureq::http::{Method, Request};
use ureq::{Agent, BodyReader};

/// A modern client, or a legacy one if `session` is set.
#[derive(Clone)]
pub struct RawClient {
    agent: Agent,
    url: String,
    session: Option<String>,
}

pub struct RawResponse {
    pub status: u16,
    /// The address of the last replica that nginx tried.
    pub replica: String,
    /// The id of the last SSE event read.
    pub event_id: String,
    session: Option<String>,
    body: BufReader<BodyReader<'static>>,
}

impl RawClient {
    pub fn new(url: String) -> Self {
        let config = Agent::config_builder().proxy(None).http_status_as_error(false);
        let agent = config.timeout_global(Some(Duration::from_secs(60))).build().into();
        Self { agent, url, session: None }
    }

    /// Opens a legacy session.
    pub fn open_legacy_session(&self) -> Result<Self> {
        let response = self.initialize()?;
        ensure!(
            response.session.is_some(),
            "`initialize` returned status {} and no session id",
            response.status
        );
        Ok(Self { session: response.session, ..self.clone() })
    }

    pub fn initialize(&self) -> Result<RawResponse> {
        let params = json!({
            "protocolVersion": "2025-11-25",
            "capabilities": {"elicitation": {}},
            "clientInfo": {"name": "xtask", "version": "1"},
        });
        self.post(json!({"id": 0, "method": "initialize", "params": params}))
    }

    pub fn call(&self, tool: &str, arguments: Value) -> Result<RawResponse> {
        self.request("tools/call", json!({"name": tool, "arguments": arguments}))
    }

    pub fn request(&self, method: &str, mut params: Value) -> Result<RawResponse> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        if self.session.is_some() {
            return self.post(json!({"id": id, "method": method, "params": params}));
        }
        params["_meta"] = json!({
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities":
                {"elicitation": {}, "extensions": {"io.modelcontextprotocol/tasks": {}}},
        });
        let mut headers = vec![("mcp-protocol-version", "2026-07-28"), ("mcp-method", method)];
        headers.extend(
            params["name"].as_str().or(params["taskId"].as_str()).map(|name| ("mcp-name", name)),
        );
        let message = json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params});
        self.send(Method::POST, &headers, message.to_string())
    }

    pub fn post(&self, mut message: Value) -> Result<RawResponse> {
        message["jsonrpc"] = "2.0".into();
        self.send(Method::POST, &[], message.to_string())
    }

    pub fn send(
        &self,
        method: Method,
        headers: &[(&str, &str)],
        body: String,
    ) -> Result<RawResponse> {
        let common_headers = [
            ("content-type", "application/json"),
            ("accept", "application/json, text/event-stream"),
        ];
        let session = self.session.as_deref().map(|id| ("mcp-session-id", id));
        let mut request = Request::builder().method(method).uri(&self.url);
        for (name, value) in common_headers.iter().chain(headers).chain(&session) {
            request = request.header(*name, *value);
        }
        let response = match body.is_empty() {
            true => self.agent.run(request.body(())?)?,
            false => self.agent.run(request.body(body)?)?,
        };
        let header = |name| Some(response.headers().get(name)?.to_str().ok()?.to_owned());
        Ok(RawResponse {
            status: response.status().as_u16(),
            replica: header("x-replica")
                .unwrap_or_default()
                .rsplit(' ')
                .next()
                .unwrap_or_default()
                .to_owned(),
            event_id: String::new(),
            session: header("mcp-session-id"),
            body: BufReader::new(response.into_body().into_reader()),
        })
    }
}

impl RawResponse {
    /// Reads the next message of an SSE stream, or the single message of a JSON response.
    pub fn read_message(&mut self) -> Result<Option<Value>> {
        for line in (&mut self.body).lines() {
            let line = line?;
            if let Some(id) = line.strip_prefix("id: ") {
                self.event_id = id.to_owned();
            } else if line.starts_with(['{']) || line.starts_with("data: {") {
                return Ok(Some(serde_json::from_str(line.trim_start_matches("data: "))?));
            }
        }
        Ok(None)
    }

    pub fn expect_message(&mut self) -> Result<Value> {
        self.read_message()?.with_context(|| {
            format!("a response with status {} ended before the next message", self.status)
        })
    }

    /// Reads to the end of the body, and returns the result of the last message, which must be a
    /// successful response.
    pub fn read_result(&mut self) -> Result<Value> {
        let mut last = self.expect_message()?;
        while let Some(message) = self.read_message()? {
            last = message;
        }
        ensure!(
            last["result"].is_object() && last["result"]["isError"] != true,
            "expected a successful result, got {last}"
        );
        Ok(last["result"].take())
    }

    /// Returns the text of a successful tool result.
    pub fn read_text(&mut self) -> Result<String> {
        let result = self.read_result()?;
        Ok(result["content"][0]["text"]
            .as_str()
            .with_context(|| format!("no text in {result}"))?
            .to_owned())
    }
}
