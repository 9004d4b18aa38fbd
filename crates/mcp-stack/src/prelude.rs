//! What most programs need, in one import.

pub use mcp_core::http_client::{BearerToken, HostTokens};
pub use mcp_core::types::{
    CallToolResult, Content, ElicitAction, ElicitRequest, ElicitResult, LogLevel, Progress,
    PromptMessage, Resource, ResourceContents, ResourceTemplate, ToolDefinition,
};
pub use mcp_core::{
    CallStatus, Connect, Era, FixedToken, Invocation, Json, Next, RpcError, Version,
};
pub use serde_json::json;

#[cfg(feature = "chat")]
pub use crate::chat::{Chat, ChatRequest};
#[cfg(feature = "client")]
pub use crate::client::{Change, Client, ClientError, InputHandler, Step};
#[cfg(feature = "genai")]
pub use crate::genai::GenaiModel;
#[cfg(feature = "gateway")]
pub use crate::host::Gateway;
#[cfg(feature = "host")]
pub use crate::host::{Config, Host, ServerConfig};
#[cfg(feature = "http-server")]
pub use crate::http::HttpService;
#[cfg(feature = "http")]
pub use crate::http::{Http, Redirects};
#[cfg(feature = "models")]
pub use crate::models::Model;
#[cfg(feature = "jwt")]
pub use crate::oauth::JwtVerifier;
#[cfg(feature = "oauth")]
pub use crate::oauth::{OAuth, OAuthError};
#[cfg(feature = "redis")]
pub use crate::redis::Redis;
#[cfg(feature = "server")]
pub use crate::server::Server;
#[cfg(feature = "sse")]
pub use crate::sse::{Sse, detect};
#[cfg(feature = "stdio")]
pub use crate::stdio::{self, Pipe, Stdio};
#[cfg(all(feature = "tools", feature = "client"))]
pub use crate::tools::ClientTools;
#[cfg(feature = "macros")]
pub use crate::tools::tool;
#[cfg(feature = "generate")]
pub use crate::tools::{
    Answer, Approval, Decision, Part, PausedRun, StopReason, generate_text,
    model::{ChatMessage, LanguageModel, ScriptedModel, ToolChoice},
    provider::Provider,
    stream_text,
};
#[cfg(feature = "tools")]
pub use crate::tools::{Context, Tool, ToolError, ToolSet};
