//! The default responses of a conforming server.

use serde_json::{Value, json};

use super::{ResponseBuilder, TransportKind};

pub fn build_text_result(text: &str) -> Value {
    json!({"content": [{"type": "text", "text": text}]})
}

pub fn build_tool(name: &str) -> Value {
    json!({"name": name, "inputSchema": {"type": "object"}})
}

fn build_default_tools() -> Value {
    let build_annotated_tool = |name, hint: &str| {
        let mut tool = build_tool(name);
        tool["annotations"] = json!({hint: true});
        tool
    };
    json!([
        build_annotated_tool("echo", "readOnlyHint"),
        build_annotated_tool("put_row", "idempotentHint"),
        build_tool("add_row")
    ])
}

fn build_default_capabilities() -> Value {
    json!({"tools": {"listChanged": true}, "resources": {}, "prompts": {}, "logging": {}})
}

impl ResponseBuilder {
    pub fn default_response(self) -> Self {
        let config = self.server.config();
        let name = self.request.name.clone();
        if config.is_streamable() && config.is_legacy() && name != "initialize" {
            let Some(session) = self.request.header("mcp-session-id") else {
                let error = json!({"code": -32000, "message": "Bad Request: no session"});
                return self.status(400).error_with_id(Value::Null, error);
            };
            let number: usize = session[1..].parse().unwrap();
            if self.server.0.sessions.lock().unwrap().get(number - 1) != Some(&true) {
                return self.http_response(404, "text/plain", "no such session");
            }
        }
        self.stateless_response()
    }

    /// The default response, without validating the session id.
    pub fn stateless_response(self) -> Self {
        let config = self.server.config();
        let params = self.request.params().clone();
        match self.request.name.as_str() {
            "server/discover" if config.modern => {
                self.discover_result(build_default_capabilities())
            }
            "initialize" if config.is_legacy() => {
                let version = if config.transport == TransportKind::LegacySse {
                    "2024-11-05"
                } else {
                    "2025-11-25"
                };
                self.create_session().initialize_result(version, build_default_capabilities())
            }
            "GET" if config.transport == TransportKind::LegacySse => {
                let endpoint = format!("event: endpoint\ndata: msg?s={}\n\n", self.nth);
                self.start_event_stream().raw(endpoint).keep_open()
            }
            "GET" if config.is_legacy() => self.start_event_stream().keep_open(),
            "DELETE" if config.is_legacy() => self.status(200),
            "GET" | "DELETE" => self.status(405),
            "eof" => self.exit(0),
            "subscriptions/listen" if config.modern => {
                let meta = json!({"io.modelcontextprotocol/subscriptionId": self.request.id()});
                let acknowledgement =
                    json!({"_meta": meta, "notifications": params["notifications"]});
                self.notify("notifications/subscriptions/acknowledged", acknowledgement).keep_open()
            }
            "tools/list" => self.result(json!({"tools": build_default_tools()})),
            "tools/call" => self.text(params["arguments"]["message"].as_str().unwrap_or("done")),
            "prompts/list" => self.result(json!({"prompts": []})),
            "resources/list" => self.result(json!({"resources": []})),
            "resources/read" => {
                self.result(json!({"contents": [{"uri": params["uri"], "text": "contents"}]}))
            }
            "ping" | "logging/setLevel" => self.result(json!({})),
            "response" => self,
            _ if self.request.id().is_null() => self,
            _ if config.modern && config.is_streamable() => {
                self.status(404).error(-32601, "Method not found")
            }
            _ => self.error(-32601, "Method not found"),
        }
    }

    /// Responds to `server/discover` (modern) or `initialize` (legacy) with `capabilities`.
    pub fn declare_capabilities(self, capabilities: Value) -> Self {
        match (self.request.name.as_str(), self.server.config().modern) {
            ("server/discover", true) => self.discover_result(capabilities),
            ("initialize", false) => {
                self.create_session().initialize_result("2025-11-25", capabilities)
            }
            _ => self.default_response(),
        }
    }

    pub fn create_session(self) -> Self {
        if !self.server.config().is_streamable() {
            return self;
        }
        let number = {
            let mut sessions = self.server.0.sessions.lock().unwrap();
            sessions.push(true);
            sessions.len()
        };
        self.header("mcp-session-id", format!("s{number}"))
    }

    pub fn initialize_result(self, version: &str, capabilities: Value) -> Self {
        let info = json!({"name": "scripted", "version": "1"});
        self.result(
            json!({"protocolVersion": version, "capabilities": capabilities, "serverInfo": info}),
        )
    }

    fn discover_result(self, capabilities: Value) -> Self {
        self.result(json!({
            "supportedVersions": ["2026-07-28"],
            "capabilities": capabilities,
            "_meta": {"io.modelcontextprotocol/serverInfo": {"name": "scripted", "version": "1"}},
            "ttlMs": 0,
            "cacheScope": "private",
        }))
    }
}
