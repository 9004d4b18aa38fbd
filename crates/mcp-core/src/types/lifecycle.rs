//! Initialization, discovery and capabilities.

use super::{CacheScope, ResultType, wire_object};
use crate::names::meta;
use crate::{Json, Object};

wire_object! {
    /// The name and version of a client or a server. It is self-reported, so use it only for
    /// display.
    pub struct Implementation {
        /// The program's name.
        defaulted "name" name: String,
        /// A human-readable display name.
        hint "title" title: Option<String>,
        /// The program's version.
        defaulted "version" version: String,
        /// A description of the program.
        hint "description" description: Option<String>,
        /// The URL of its website.
        hint "websiteUrl" website_url: Option<String>,
        /// Icons for display in a user interface.
        hint "icons" icons: Option<Vec<Icon>>,
    }

    /// An icon.
    pub struct Icon {
        /// An `https:` or `data:` URL.
        required "src" src: String,
        /// Its media type.
        optional "mimeType" mime_type: Option<String>,
        /// The supported sizes, such as `48x48` or `any`.
        hint "sizes" sizes: Option<Vec<String>>,
        /// The intended background theme: `light` or `dark`.
        hint "theme" theme: Option<String>,
    }

    /// The capabilities of a client. The presence of a field declares the feature.
    pub struct ClientCapabilities {
        /// Elicitation: `form` and `url`. An empty object means form mode.
        optional "elicitation" elicitation: Option<Json>,
        /// Sampling: `tools` and `context`.
        optional "sampling" sampling: Option<Json>,
        /// Listing of roots.
        optional "roots" roots: Option<Json>,
        /// Tasks in their 2025-11-25 form.
        optional "tasks" tasks: Option<Json>,
        /// Extensions, each with its settings.
        hint "extensions" extensions: Option<Object>,
        /// Non-standard, experimental features.
        optional "experimental" experimental: Option<Json>,
    }

    /// The capabilities of a server. The presence of a field declares the feature.
    pub struct ServerCapabilities {
        /// Tools: `listChanged`.
        optional "tools" tools: Option<Json>,
        /// Resources: `listChanged` and `subscribe`.
        optional "resources" resources: Option<Json>,
        /// Prompts: `listChanged`.
        optional "prompts" prompts: Option<Json>,
        /// Completion of arguments. Servers of 2024-11-05 have no way to declare it.
        optional "completions" completions: Option<Json>,
        /// Log messages.
        optional "logging" logging: Option<Json>,
        /// Tasks in their 2025-11-25 form.
        optional "tasks" tasks: Option<Json>,
        /// Extensions, each with its settings.
        hint "extensions" extensions: Option<Object>,
        /// Non-standard, experimental features.
        optional "experimental" experimental: Option<Json>,
    }

    /// The params of `initialize`.
    pub struct InitializeParams {
        /// The protocol version that the client requests.
        required "protocolVersion" protocol_version: String,
        /// The client's capabilities.
        defaulted "capabilities" capabilities: ClientCapabilities,
        /// The client's name and version.
        defaulted "clientInfo" client_info: Implementation,
    }

    /// The result of `initialize`.
    pub struct InitializeResult {
        /// The protocol version that the server selected.
        optional "protocolVersion" protocol_version: Option<String>,
        /// The server's capabilities.
        defaulted "capabilities" capabilities: ServerCapabilities,
        /// The server's name and version.
        hint "serverInfo" server_info: Option<Implementation>,
        /// Instructions for the model on using the server.
        hint "instructions" instructions: Option<String>,
        /// Metadata.
        optional "_meta" meta: Option<Json>,
    }

    /// The result of `server/discover`.
    pub struct DiscoverResult {
        /// The result type.
        optional "resultType" result_type: Option<ResultType>,
        /// The protocol versions that the server supports.
        defaulted "supportedVersions" supported_versions: Vec<String>,
        /// The server's capabilities.
        defaulted "capabilities" capabilities: ServerCapabilities,
        /// Instructions for the model on using the server.
        hint "instructions" instructions: Option<String>,
        /// The cache TTL, in milliseconds.
        hint "ttlMs" ttl_ms: Option<u64>,
        /// The callers that may share a cached copy.
        hint "cacheScope" cache_scope: Option<CacheScope>,
        /// Metadata, with the server's name and version.
        optional "_meta" meta: Option<Json>,
    }
}

impl Implementation {
    /// Creates an implementation with only `name` and `version`.
    pub fn new(name: impl Into<String>, version: impl Into<String>) -> Self {
        Self { name: name.into(), version: version.into(), ..Self::default() }
    }
}

impl DiscoverResult {
    /// Returns the server's name and version. Servers built against a draft of 2026-07-28 send it
    /// as a top-level field instead of in `_meta`.
    pub fn server_info(&self) -> Option<Implementation> {
        let from_meta = self.meta.as_ref().and_then(|json| json.get(meta::SERVER_INFO));
        from_meta.or_else(|| self.extra.get("serverInfo")?.decode().ok())
    }
}

macro_rules! impl_capabilities {
    ($($type:ty),*) => {$(
        impl $type {
            /// The settings of the extension `name`, if it is declared.
            pub fn extension(&self, name: &str) -> Option<&Json> {
                self.extensions.as_ref()?.get(name)
            }

            /// Declares the extension `name`.
            pub fn set_extension(&mut self, name: &str, settings: Json) {
                self.extensions.get_or_insert_default().insert(name, settings);
            }

            /// Whether the feature at the dotted `path`, such as `resources.subscribe` or
            /// `elicitation.url`, is present and not `false`. It serializes the capabilities, so
            /// avoid calling it per request.
            pub fn declares(&self, path: &str) -> bool {
                let value = path.split('.').try_fold(Json::of(self), |json, key| json.get(key));
                value.is_some_and(|json| json.as_str() != "false")
            }
        }
    )*};
}

impl_capabilities!(ClientCapabilities, ServerCapabilities);
