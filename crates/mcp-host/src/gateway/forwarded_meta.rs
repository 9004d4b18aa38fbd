//! The caller's `_meta` and capabilities, as forwarded in the upstream request.

use std::sync::Mutex;

use mcp_client::EncodedCapabilities;
use mcp_core::__private::lock;
use mcp_core::names::{extension, meta};
use mcp_core::types::ClientCapabilities;
use mcp_core::{Json, Object, RpcError, Version};
use mcp_tools::__private::serving;
use mcp_tools::{Context, ToolError};

/// Maximum number of `_meta` fields. It exceeds any practical use; the client's storage for them is
/// designed for a small number.
const MAX_META_FIELDS: usize = 256;

pub(super) struct ForwardedMeta {
    /// The `_meta` fields to forward.
    pub meta: Vec<(String, Json)>,
    pub capabilities: ForwardedCapabilities,
}

#[derive(Clone)]
pub(super) struct ForwardedCapabilities {
    /// The capabilities declared to a modern server: the caller's, plus the tasks extension,
    /// because the gateway polls tasks itself.
    pub upstream: EncodedCapabilities,
    pub has_roots: bool,
}

/// Caches the last declared capabilities and their forwarded form. They are sent with every call
/// and rarely change.
#[derive(Default)]
pub(super) struct CapabilityCache(Mutex<Option<(String, ForwardedCapabilities)>>);

impl ForwardedMeta {
    pub fn from_context(cx: &Context, cache: &CapabilityCache) -> Result<Self, ToolError> {
        let declared = serving::declared_capabilities(cx);
        let capabilities = match declared.filter(|_| cx.version().is_some_and(Version::is_modern)) {
            Some(declared) => cache.get_or_compute(declared),
            None => cache.get_or_compute(Json::from(cx.client_capabilities()).as_str()),
        };
        if serving::has_plain_meta(cx) {
            return Ok(Self { meta: Vec::new(), capabilities });
        }
        let fields: Object = cx.meta().decode().unwrap_or_default();
        if fields.len() > MAX_META_FIELDS {
            let message =
                format!("`_meta` has {} fields; the limit is {MAX_META_FIELDS}", fields.len());
            return Err(ToolError::protocol(RpcError::invalid_params(message)));
        }
        // Keys that the protocol defines are hop-by-hop; the client sets its own.
        let is_hop_by_hop =
            |key: &str| mcp_core::__private::is_hop_by_hop_key(key) || key == meta::RELATED_TASK;
        Ok(Self {
            meta: fields.into_iter().filter(|(key, _)| !is_hop_by_hop(key)).collect(),
            capabilities,
        })
    }
}

impl CapabilityCache {
    fn get_or_compute(&self, declared: &str) -> ForwardedCapabilities {
        let mut cached = lock(&self.0);
        if let Some((_, capabilities)) = cached.as_ref().filter(|(key, _)| key == declared) {
            return capabilities.clone();
        }
        let mut upstream: ClientCapabilities = serde_json::from_str(declared).unwrap_or_default();
        let has_roots = upstream.roots.is_some();
        upstream.tasks = None;
        upstream.set_extension(extension::TASKS, Json::default());
        let capabilities = ForwardedCapabilities { upstream: upstream.into(), has_roots };
        *cached = Some((declared.to_owned(), capabilities.clone()));
        capabilities
    }
}
