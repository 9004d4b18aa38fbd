//! The JSON-RPC error object.

use std::fmt;

use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::types::ClientCapabilities;
use crate::{Json, JsonError, Object, Version};

/// A JSON-RPC error, sent or received.
///
/// ```
/// use mcp_core::RpcError;
///
/// let error = RpcError::method_not_found("prompts/list");
/// assert_eq!(error.code, RpcError::METHOD_NOT_FOUND);
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RpcError {
    /// The error code.
    pub code: i64,
    /// A one-sentence, human-readable description.
    pub message: String,
    /// Additional data, whose schema depends on the code.
    pub data: Option<Json>,
}

impl RpcError {
    /// The text is not JSON.
    pub const PARSE_ERROR: i64 = -32700;
    /// The JSON is not a request.
    pub const INVALID_REQUEST: i64 = -32600;
    /// The method is unknown, or its capability was not declared.
    pub const METHOD_NOT_FOUND: i64 = -32601;
    /// The params are invalid, or refer to something that does not exist.
    pub const INVALID_PARAMS: i64 = -32602;
    /// The receiver failed.
    pub const INTERNAL_ERROR: i64 = -32603;
    /// No such resource. Legacy only: modern servers send [`INVALID_PARAMS`](Self::INVALID_PARAMS).
    pub const RESOURCE_NOT_FOUND: i64 = -32002;
    /// A routing header is missing or does not match the body.
    pub const HEADER_MISMATCH: i64 = -32020;
    /// The request needs a capability that the client did not declare.
    pub const MISSING_CLIENT_CAPABILITY: i64 = -32021;
    /// The server does not support the request's protocol version.
    pub const UNSUPPORTED_VERSION: i64 = -32022;
    /// The user must complete a URL elicitation first. 2025-11-25 only.
    pub const URL_ELICITATION_REQUIRED: i64 = -32042;
    /// The caller's token lacks a required scope. Specific to this toolkit; maps to HTTP 403 with a
    /// challenge.
    pub const INSUFFICIENT_SCOPE: i64 = -31403;
    /// The server is overloaded and did not execute the request. Specific to this toolkit; maps to
    /// HTTP 503.
    pub const OVERLOADED: i64 = -31503;
    /// The client cancelled the request. Specific to this toolkit; only [middleware](crate::Middleware)
    /// receives it.
    pub const CANCELLED: i64 = -31499;

    /// Creates an error without `data`.
    pub fn new(code: i64, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), data: None }
    }

    /// Sets `data`.
    pub fn with_data(self, data: impl Into<Json>) -> Self {
        Self { data: Some(data.into()), ..self }
    }

    /// [`INVALID_REQUEST`](Self::INVALID_REQUEST)
    pub fn invalid_request(message: impl Into<String>) -> Self {
        Self::new(Self::INVALID_REQUEST, message)
    }

    /// [`METHOD_NOT_FOUND`](Self::METHOD_NOT_FOUND)
    pub fn method_not_found(method: &str) -> Self {
        Self::new(
            Self::METHOD_NOT_FOUND,
            format!(
                "Method not found: {}",
                crate::__private::sanitize_for_display(method.as_bytes())
            ),
        )
    }

    /// [`INVALID_PARAMS`](Self::INVALID_PARAMS)
    pub fn invalid_params(message: impl Into<String>) -> Self {
        Self::new(Self::INVALID_PARAMS, message)
    }

    /// [`INTERNAL_ERROR`](Self::INTERNAL_ERROR)
    pub fn internal(message: impl Into<String>) -> Self {
        Self::new(Self::INTERNAL_ERROR, message)
    }

    /// [`HEADER_MISMATCH`](Self::HEADER_MISMATCH)
    pub fn header_mismatch(message: impl Into<String>) -> Self {
        Self::new(Self::HEADER_MISMATCH, message)
    }

    /// [`MISSING_CLIENT_CAPABILITY`](Self::MISSING_CLIENT_CAPABILITY)
    pub fn missing_client_capability(required: &ClientCapabilities) -> Self {
        let required = Json::of(required);
        Self::new(
            Self::MISSING_CLIENT_CAPABILITY,
            format!("The client must declare the capabilities {required}"),
        )
        .with_data(Json::default().with("requiredCapabilities", required))
    }

    /// [`UNSUPPORTED_VERSION`](Self::UNSUPPORTED_VERSION)
    pub fn unsupported_version(requested: &str, supported: &[Version]) -> Self {
        Self::new(Self::UNSUPPORTED_VERSION, "Unsupported protocol version").with_data(
            Json::default().with("supported", Json::of(supported)).with("requested", requested),
        )
    }

    /// [`INSUFFICIENT_SCOPE`](Self::INSUFFICIENT_SCOPE), with every scope that the request needs.
    pub fn insufficient_scope(required: &[String]) -> Self {
        let message = format!("The token must have the scopes: {}", required.join(" "));
        Self::new(Self::INSUFFICIENT_SCOPE, message)
            .with_data(Json::default().with("requiredScopes", Json::of(required)))
    }

    /// Returns the scopes listed in an [`insufficient_scope`](Self::insufficient_scope) error.
    pub fn required_scopes(&self) -> Vec<String> {
        self.data.as_ref().and_then(|data| data.get("requiredScopes")).unwrap_or_default()
    }

    /// [`OVERLOADED`](Self::OVERLOADED)
    pub fn overloaded(message: impl Into<String>) -> Self {
        Self::new(Self::OVERLOADED, message)
    }

    /// Whether only a modern server sends this error.
    pub fn is_modern(&self) -> bool {
        matches!(
            self.code,
            Self::HEADER_MISMATCH | Self::MISSING_CLIENT_CAPABILITY | Self::UNSUPPORTED_VERSION
        )
    }

    /// The versions that the error lists as supported.
    pub fn supported_versions(&self) -> Vec<String> {
        self.data.as_ref().and_then(|data| data.get("supported")).unwrap_or_default()
    }

    /// Parses the `error` field leniently, so that an error of any structure reaches the caller.
    pub(super) fn from_json(json: &str) -> Self {
        let Ok(mut fields) = serde_json::from_str::<Object>(json) else {
            return Self::internal(
                serde_json::from_str(json)
                    .unwrap_or_else(|_| crate::__private::sanitize_for_display(json.as_bytes())),
            );
        };
        let code = fields.get("code").and_then(|code| code.as_str().trim_matches('"').parse().ok());
        let message = fields.get("message").and_then(|message| message.decode().ok());
        Self {
            code: code.unwrap_or(Self::INTERNAL_ERROR),
            message: message
                .unwrap_or_else(|| crate::__private::sanitize_for_display(json.as_bytes())),
            data: fields.remove("data").filter(|data| !data.is_null()),
        }
    }
}

/// Converts a params decoding error. Params are first validated when they are decoded, so it may be
/// a syntax error.
impl From<JsonError> for RpcError {
    fn from(cause: JsonError) -> Self {
        if cause.is_data() {
            Self::invalid_params(format!("Invalid params: {cause}"))
        } else {
            Self::new(Self::PARSE_ERROR, format!("invalid JSON: {cause}"))
        }
    }
}

impl fmt::Display for RpcError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (error {})", self.message, self.code)
    }
}

impl std::error::Error for RpcError {}

impl Serialize for RpcError {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("code", &self.code)?;
        map.serialize_entry("message", &self.message)?;
        if let Some(data) = &self.data {
            map.serialize_entry("data", data)?;
        }
        map.end()
    }
}

impl<'de> Deserialize<'de> for RpcError {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Json::deserialize(deserializer).map(|json| Self::from_json(json.as_str()))
    }
}
