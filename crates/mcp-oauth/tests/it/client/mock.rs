//! A protected MCP server and its authorization server on one loopback port. Every secret that it
//! issues starts with `SECRET`.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use axum::body::Body;
use axum::response::Response;
use base64::prelude::*;
use bytes::Bytes;
use http::{HeaderMap, Uri};
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};
use url::{Url, form_urlencoded};

pub const RESOURCE_METADATA: &str = "/.well-known/oauth-protected-resource/mcp";
pub const SERVER_METADATA: &str = "/.well-known/oauth-authorization-server";

#[derive(Clone)]
pub struct Mock {
    pub origin: String,
    state: Arc<Mutex<State>>,
}

type Route = Box<dyn FnMut(&RecordedRequest) -> Option<MockResponse> + Send>;

#[derive(Default)]
pub struct State {
    pub resource_metadata: Value,
    pub metadata: Value,
    /// Fields merged into each token response. A null value unsets the field.
    pub token_fields: Value,
    /// The scope required to call the tool.
    pub tool_scope: Option<&'static str>,
    /// Valid tokens, mapped to their scopes. Refresh tokens are single-use.
    pub access_tokens: HashMap<String, String>,
    pub refresh_tokens: HashMap<String, String>,
    /// While a test holds this lock, token requests are processed but their responses are delayed.
    pub token_gate: Arc<tokio::sync::Mutex<()>>,
    codes: HashMap<String, RecordedRequest>,
    routes: HashMap<String, Route>,
    requests: Vec<RecordedRequest>,
}

/// A recorded request, with its query or form parameters.
#[derive(Clone, Debug)]
pub struct RecordedRequest {
    pub path: String,
    pub headers: HeaderMap,
    pub params: HashMap<String, String>,
    pub json: Value,
}

impl RecordedRequest {
    pub fn param(&self, name: &str) -> &str {
        self.params.get(name).map_or("", String::as_str)
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }
}

pub struct MockResponse(Response);

impl MockResponse {
    pub fn text(status: u16, body: impl Into<String>) -> Self {
        Self(Response::builder().status(status).body(Body::from(body.into())).unwrap())
    }

    pub fn json(status: u16, body: Value) -> Self {
        Self::text(status, body.to_string()).header("content-type", "application/json")
    }

    pub fn error(code: &str) -> Self {
        Self::json(400, json!({ "error": code }))
    }

    pub fn challenge(status: u16, challenge: &str) -> Self {
        Self::text(status, "").header("www-authenticate", challenge)
    }

    pub fn header(mut self, name: &'static str, value: &str) -> Self {
        self.0.headers_mut().insert(name, value.parse().unwrap());
        self
    }
}

impl Mock {
    pub async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let origin = format!("http://{}", listener.local_addr().unwrap());
        let state = State {
            resource_metadata: json!({ "resource": format!("{origin}/mcp"), "authorization_servers": [origin] }),
            metadata: json!({
                "issuer": origin,
                "authorization_endpoint": format!("{origin}/authorize"),
                "token_endpoint": format!("{origin}/token"),
                "registration_endpoint": format!("{origin}/register"),
                "revocation_endpoint": format!("{origin}/revoke"),
                "device_authorization_endpoint": format!("{origin}/device"),
                "code_challenge_methods_supported": ["S256"],
            }),
            ..State::default()
        };
        let mock = Self { origin, state: Arc::new(Mutex::new(state)) };
        let server = mock.clone();
        let app =
            axum::Router::new().fallback(async move |uri: Uri, headers: HeaderMap, body: Bytes| {
                let form = uri.query().map_or(&body[..], str::as_bytes);
                let params = form_urlencoded::parse(form).into_owned().collect();
                let json = serde_json::from_slice(&body).unwrap_or_default();
                let response = server.state().handle_request(RecordedRequest {
                    path: uri.path().to_owned(),
                    headers,
                    params,
                    json,
                });
                if uri.path() == "/token" {
                    let gate = server.state().token_gate.clone();
                    drop(gate.lock().await);
                }
                response.0
            });
        tokio::spawn(axum::serve(listener, app).into_future());
        mock
    }

    pub fn url(&self) -> String {
        self.build_url("/mcp")
    }

    pub fn build_url(&self, path: &str) -> String {
        format!("{}{path}", self.origin)
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Overrides the handler of `path`. If `route` returns `None`, the default handler runs.
    pub fn set_route(
        &self,
        path: &str,
        route: impl FnMut(&RecordedRequest) -> Option<MockResponse> + Send + 'static,
    ) {
        self.state().routes.insert(path.to_owned(), Box::new(route));
    }

    pub fn set_response(&self, path: &str, status: u16, body: impl ToString) {
        let body = body.to_string();
        self.set_route(path, move |_| Some(MockResponse::text(status, body.clone())));
    }

    pub fn remove_route(&self, path: &str) {
        self.state().routes.remove(path);
    }

    pub fn expire_access_tokens(&self) {
        self.state().access_tokens.clear();
    }

    /// Returns the recorded requests whose path contains `path_substring`.
    pub fn find_requests(&self, path_substring: &str) -> Vec<RecordedRequest> {
        self.state()
            .requests
            .iter()
            .filter(|request| request.path.contains(path_substring))
            .cloned()
            .collect()
    }

    /// Returns the parameter `name` of each request to `path`.
    pub fn collect_param_values(&self, path: &str, name: &str) -> Vec<String> {
        self.find_requests(path).iter().map(|request| request.param(name).to_owned()).collect()
    }

    pub fn count_logins(&self) -> usize {
        self.find_requests("/authorize").len()
    }

    pub fn count_refreshes(&self) -> usize {
        self.collect_param_values("/token", "grant_type")
            .iter()
            .filter(|grant| *grant == "refresh_token")
            .count()
    }
}

impl State {
    fn handle_request(&mut self, request: RecordedRequest) -> MockResponse {
        self.requests.push(request.clone());
        if let Some(response) = self.routes.get_mut(&request.path).and_then(|route| route(&request))
        {
            return response;
        }
        let sequence_number = self.requests.len();
        match request.path.as_str() {
            RESOURCE_METADATA => MockResponse::json(200, self.resource_metadata.clone()),
            SERVER_METADATA => MockResponse::json(200, self.metadata.clone()),
            "/mcp" | "/v2/mcp" => self.handle_mcp_request(&request),
            "/register" => {
                MockResponse::json(201, json!({ "client_id": format!("client-{sequence_number}") }))
            }
            "/revoke" => MockResponse::text(200, ""),
            "/token" => self.handle_token_request(&request),
            "/authorize" => {
                let code = format!("SECRET-code-{sequence_number}");
                let params = [("code", code.as_str()), ("state", request.param("state"))];
                let redirect_url =
                    Url::parse_with_params(request.param("redirect_uri"), params).unwrap();
                self.codes.insert(code, request);
                MockResponse::text(302, "").header("location", redirect_url.as_str())
            }
            _ => MockResponse::text(404, "not found"),
        }
    }

    fn handle_mcp_request(&self, request: &RecordedRequest) -> MockResponse {
        let token = request.header("authorization").split_once(' ').unwrap_or_default().1;
        let Some(scopes) = self.access_tokens.get(token) else {
            return MockResponse::text(401, "");
        };
        let mut result = match (request.json["method"].as_str(), self.tool_scope) {
            (Some("server/discover"), _) => {
                json!({ "supportedVersions": ["2026-07-28"], "capabilities": { "tools": {} } })
            }
            (Some("tools/list"), _) => {
                json!({ "tools": [{ "name": "read", "inputSchema": { "type": "object" } }] })
            }
            (_, Some(required_scope))
                if !scopes.split(' ').any(|scope| scope == required_scope) =>
            {
                return MockResponse::challenge(
                    403,
                    &format!(r#"Bearer error="insufficient_scope", scope="{required_scope}""#),
                );
            }
            _ => json!({ "content": [] }),
        };
        result["resultType"] = "complete".into();
        MockResponse::json(
            200,
            json!({ "jsonrpc": "2.0", "id": request.json["id"], "result": result }),
        )
    }

    fn handle_token_request(&mut self, request: &RecordedRequest) -> MockResponse {
        let scope = match request.param("grant_type") {
            "authorization_code" => {
                self.codes.remove(request.param("code")).and_then(|authorization| {
                    let challenge = BASE64_URL_SAFE_NO_PAD
                        .encode(digest(&SHA256, request.param("code_verifier").as_bytes()));
                    let is_valid = authorization.param("code_challenge") == challenge
                        && authorization.param("redirect_uri") == request.param("redirect_uri");
                    is_valid.then(|| authorization.param("scope").to_owned())
                })
            }
            "refresh_token" => self.refresh_tokens.remove(request.param("refresh_token")),
            _ => Some(request.param("scope").to_owned()),
        };
        let Some(scope) = scope else { return MockResponse::error("invalid_grant") };
        let [access, refresh] =
            ["access", "refresh"].map(|kind| format!("SECRET-{kind}-{}", self.requests.len()));
        let mut body = json!({ "access_token": access, "refresh_token": refresh, "token_type": "Bearer", "expires_in": 3600 });
        for (name, value) in self.token_fields.as_object().into_iter().flatten() {
            body[name] = value.clone();
        }
        // If the response has no new refresh token, the old one remains valid.
        let refresh = body["refresh_token"].as_str().unwrap_or(request.param("refresh_token"));
        self.refresh_tokens.insert(refresh.to_owned(), scope.clone());
        self.access_tokens.insert(access, scope);
        MockResponse::json(200, body)
    }
}
