//! Data that is computed once per snapshot, and shared by every step and run that uses it.

use std::sync::OnceLock;
#[cfg(feature = "generate")]
use std::sync::{Arc, Mutex};

use crate::Snapshot;
use crate::budget::keywords::KeywordIndex;
#[cfg(feature = "generate")]
use crate::provider::{Provider, ProviderTools};

#[derive(Default)]
pub(crate) struct SnapshotCache {
    #[cfg(feature = "generate")]
    provider_tools: Mutex<Vec<(Provider, Arc<ProviderTools>)>>,
    keyword_index: OnceLock<KeywordIndex>,
}

/// A snapshot's contents are cloned only to be modified, so the clone starts with an empty cache.
impl Clone for SnapshotCache {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl Snapshot {
    #[cfg(feature = "generate")]
    pub(crate) fn convert_for_provider(&self, provider: Provider) -> Arc<ProviderTools> {
        let mut provider_tools = mcp_core::__private::lock(&self.cache().provider_tools);
        if let Some((_, tools)) =
            provider_tools.iter().find(|(cached_provider, _)| *cached_provider == provider)
        {
            return tools.clone();
        }
        let tools =
            Arc::new(ProviderTools::new(provider, self.iter().map(crate::Tool::definition)));
        provider_tools.push((provider, tools.clone()));
        tools
    }

    pub(crate) fn keyword_index(&self) -> &KeywordIndex {
        self.cache().keyword_index.get_or_init(|| KeywordIndex::new(self))
    }
}
