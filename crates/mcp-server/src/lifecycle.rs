//! Capabilities, `server/discover`, `initialize` and `logging/setLevel`.

use mcp_core::names::{extension, meta};
use mcp_core::types::{
    CacheScope, DiscoverResult, InitializeParams, InitializeResult, LogLevel, ServerCapabilities,
};
use mcp_core::{Json, RpcError, Version};
use serde_json::json;

use crate::encoder::{ResultEncoder, ResultSuffix};
use crate::request::{ParsedRequest, RpcResult};
use crate::server::Settings;
use crate::subscriptions;

/// Size limit of the `initialize` params, which the session stores. Icons can account for most of
/// it.
const MAX_CLIENT_INFO_BYTES: usize = 256 << 10;

impl Settings {
    pub fn capabilities(&self, version: Version) -> ServerCapabilities {
        let has_sources = !self.sources.is_empty();
        let list_changed = || Json::default().with("listChanged", true);
        let mut capabilities = ServerCapabilities {
            tools: Some(list_changed()),
            prompts: (has_sources || self.prompts.is_declared).then(list_changed),
            resources: (has_sources || self.resources.is_declared)
                .then(|| list_changed().with("subscribe", true)),
            completions: (has_sources || !self.completers.is_empty()).then(Json::default),
            logging: Some(Json::default()),
            // `tasks/list` is omitted: it would expose unauthenticated callers' tasks to each
            // other.
            tasks: (version == Version::V2025_11_25)
                .then(|| json!({ "cancel": {}, "requests": { "tools": { "call": {} } } }).into()),
            ..ServerCapabilities::default()
        };
        if version.is_modern() {
            capabilities.set_extension(extension::TASKS, Json::default());
        }
        if self.resources.has_apps {
            capabilities.set_extension(extension::APPS, Json::default());
        }
        #[cfg(feature = "skills")]
        if !self.resources.skills.is_empty() {
            capabilities.set_extension(extension::SKILLS, json!({ "directoryRead": true }).into());
        }
        self.capabilities_hooks.iter().for_each(|hook| hook(&mut capabilities));
        capabilities
    }
}

pub(crate) fn handle_discover(
    request: &ParsedRequest,
    settings: &Settings,
    encoder: ResultEncoder<'_>,
) -> RpcResult {
    let result = DiscoverResult {
        supported_versions: Version::ALL.map(|version| version.to_string()).into(),
        capabilities: settings.capabilities(request.version),
        instructions: (settings.instructions)(&request.cx),
        ..DiscoverResult::default()
    };
    let meta = Json::default().with(meta::SERVER_INFO, settings.info.clone());
    let mut cache = settings.cache;
    if settings.instructions_differ_by_caller {
        cache.scope = CacheScope::Private;
    }
    encoder.encode_result(
        &result,
        ResultSuffix { cache: Some(cache), ..ResultSuffix::from_meta(Some(meta)) },
    )
}

pub(crate) fn handle_initialize(
    request: &ParsedRequest,
    settings: &Settings,
    encoder: ResultEncoder<'_>,
) -> RpcResult {
    let size = request.params.as_bytes().len();
    if size > MAX_CLIENT_INFO_BYTES {
        let message = format!(
            "The `initialize` params are {size} bytes; the limit is {MAX_CLIENT_INFO_BYTES} bytes"
        );
        return Err(RpcError::invalid_params(message));
    }
    let params: InitializeParams = request.params.decode()?;
    let requested = params.protocol_version.parse().ok();
    let version = requested.filter(|version: &Version| !version.is_modern());
    let version = version.unwrap_or(Version::LATEST_LEGACY);
    let capabilities = settings.capabilities(version);
    if let Some(session) = &request.cx.caller().session {
        session.update(|state| {
            state.version = Some(version);
            state.capabilities = params.capabilities;
            state.client_info = Some(params.client_info);
            state.declared_lists =
                Some(subscriptions::build_list_filter(|path| capabilities.declares(path)));
        });
    }
    let result = InitializeResult {
        protocol_version: Some(version.to_string()),
        capabilities,
        server_info: Some(settings.info.clone()),
        instructions: (settings.instructions)(&request.cx),
        ..InitializeResult::default()
    };
    encoder.encode_result(&result, ResultSuffix::default())
}

pub(crate) fn set_log_level(request: &ParsedRequest, encoder: ResultEncoder<'_>) -> RpcResult {
    let level: LogLevel = request.require_field("level")?;
    request.require_session()?.update(|state| state.log_level = Some(level));
    encoder.encode_empty()
}
