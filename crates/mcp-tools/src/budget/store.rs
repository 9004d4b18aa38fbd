//! An in-memory store of large results, for callers that have no access to the conversation.

use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use mcp_core::__private::lock;
use mcp_core::Json;
use mcp_core::types::{CallToolResult, Content};
use tokio::time::Instant;

use super::preview::format_preview;
use super::read::ReadRequest;
use super::{BuiltinNames, MAX_STORED_BYTES};
use crate::ToolError;
use crate::media::{Blob, identify_blob};
use crate::render::{MAX_TOTAL_MEDIA_BYTES, RenderedResult, is_for_model};

const DEFAULT_CAPACITY_BYTES: usize = 64 << 20;
/// Counted for each result in addition to its text.
const ENTRY_OVERHEAD_BYTES: usize = 256;
const DETACHED_IDLE_TIMEOUT: Duration = Duration::from_secs(3600);

/// The results of dropped implicit stores. Only the conversation that
/// received a preview knows its unpredictable id.
static DETACHED_RESULTS: LazyLock<ResultStore> =
    LazyLock::new(|| ResultStore::default().idle_timeout(DETACHED_IDLE_TIMEOUT));

/// The full text of the results that a model received as previews, for `read_result`.
///
/// A `Dispatcher` and the gateway use one; the tool loop reads its messages instead. When the store
/// is full, the least recently used result of the conversation that holds the most is evicted.
///
/// ```
/// use mcp_tools::ResultStore;
///
/// let store = ResultStore::new(256 << 20);
/// // These share the capacity, and cannot read each other's results.
/// let (first, second) = (store.for_owner("chat-1"), store.for_owner("chat-2"));
/// ```
#[derive(Clone)]
pub struct ResultStore {
    state: Arc<Mutex<StoreState>>,
    owner: Arc<str>,
}

#[derive(Default)]
struct StoreState {
    owners: HashMap<Arc<str>, OwnerResults>,
    total_bytes: usize,
    capacity_bytes: usize,
    idle_timeout: Option<Duration>,
    /// A keyed hash of `insert_count` makes ids unpredictable.
    id_hasher: RandomState,
    insert_count: u64,
    is_implicit: bool,
}

#[derive(Default)]
struct OwnerResults {
    /// The least recently used result is first.
    entries: VecDeque<StoredResult>,
    total_bytes: usize,
}

struct StoredResult {
    id: String,
    text: Arc<str>,
    last_used: Instant,
}

impl ResultStore {
    /// Creates a store of `capacity_bytes`; the default has 64 MiB. The newest result is retained
    /// even if it alone exceeds the capacity.
    pub fn new(capacity_bytes: usize) -> Self {
        let mut state = StoreState::default();
        state.capacity_bytes = capacity_bytes;
        Self { state: Arc::new(Mutex::new(state)), owner: Arc::default() }
    }

    /// Creates the store of a dispatcher that was given none. Its results outlive it, because an
    /// application may create a dispatcher for each step of a conversation.
    #[cfg(feature = "generate")]
    pub(crate) fn new_implicit() -> Self {
        let store = Self::default();
        lock(&store.state).is_implicit = true;
        store
    }

    /// Makes a result expire when it has not been read for `timeout`. Expired results are freed on
    /// the next use of the store.
    #[must_use]
    pub fn idle_timeout(self, timeout: Duration) -> Self {
        lock(&self.state).idle_timeout = Some(timeout);
        self
    }

    /// Returns the part of this store that belongs to `owner`: a conversation or a principal.
    #[must_use]
    pub fn for_owner(&self, owner: impl Into<Arc<str>>) -> Self {
        Self { state: self.state.clone(), owner: owner.into() }
    }

    /// Stores `text`, and returns its preview of at most `max_bytes`.
    pub(crate) fn store_text(&self, text: &str, names: &BuiltinNames, max_bytes: usize) -> String {
        let stored_text = Arc::from(text);
        let id = {
            let mut state = lock(&self.state);
            let id = state.generate_id();
            state.insert_result(&self.owner, id.clone(), stored_text);
            id
        };
        format_preview(text, &id, &names.read, max_bytes)
    }

    /// If the text of `result` exceeds `max_bytes`, stores it and returns a result that has a preview
    /// in its place. Binary content and content for the user are retained.
    #[doc(hidden)]
    pub fn preview_result(
        &self,
        result: &CallToolResult,
        names: &BuiltinNames,
        max_bytes: usize,
    ) -> Option<CallToolResult> {
        let mut rendered = RenderedResult::new(result, MAX_STORED_BYTES, MAX_TOTAL_MEDIA_BYTES);
        rendered.truncate_with_notice(MAX_STORED_BYTES);
        if rendered.text.len() <= max_bytes {
            return None;
        }
        let preview = Content::text(self.store_text(&rendered.text, names, max_bytes));
        let retained_blocks = result.content.iter().filter(|block| match block {
            Content::Image(_) | Content::Audio(_) => true,
            _ if !is_for_model(block) => true,
            Content::Resource(embedded) => embedded.resource.blob.as_ref().is_some_and(|blob| {
                let mime_type = embedded.resource.mime_type.as_deref().unwrap_or_default();
                !matches!(identify_blob(mime_type, blob), Ok(Blob::Text(_)))
            }),
            _ => false,
        });
        let content = CallToolResult::new([preview].into_iter().chain(retained_blocks.cloned()));
        Some(CallToolResult { is_error: result.is_error, meta: result.meta.clone(), ..content })
    }

    /// Runs a `read_result` call, and returns at most about `max_bytes` of text.
    #[doc(hidden)]
    pub fn read_result(&self, arguments: &Json, max_bytes: usize) -> Result<String, ToolError> {
        let request = ReadRequest::parse(arguments)?;
        let mut state = lock(&self.state);
        let mut text = state.get_result(&self.owner, &request.result_id);
        if text.is_none() && state.is_implicit {
            text = lock(&DETACHED_RESULTS.state).get_result(&self.owner, &request.result_id);
        }
        drop(state);
        request.read_text(&text.ok_or_else(|| request.build_not_found_error())?, max_bytes)
    }
}

impl StoreState {
    fn generate_id(&mut self) -> String {
        self.insert_count += 1;
        format!("r{:016x}", self.id_hasher.hash_one(self.insert_count))
    }

    fn insert_result(&mut self, owner: &Arc<str>, id: String, text: Arc<str>) {
        self.remove_expired();
        let size = text.len() + ENTRY_OVERHEAD_BYTES;
        while self.total_bytes + size > self.capacity_bytes {
            // The new result counts towards its owner's share.
            let largest_owner = self.owners.iter_mut().max_by_key(|(key, results)| {
                results.total_bytes + if *key == owner { size } else { 0 }
            });
            let Some((key, results)) = largest_owner else { break };
            self.total_bytes -= results.remove_oldest();
            if results.entries.is_empty() {
                let key = key.clone();
                self.owners.remove(&key);
            }
        }
        let results = self.owners.entry(owner.clone()).or_default();
        results.entries.push_back(StoredResult { id, text, last_used: Instant::now() });
        results.total_bytes += size;
        self.total_bytes += size;
    }

    fn get_result(&mut self, owner: &str, id: &str) -> Option<Arc<str>> {
        self.remove_expired();
        let entries = &mut self.owners.get_mut(owner)?.entries;
        let entry = entries.remove(entries.iter().rposition(|entry| entry.id == id)?)?;
        let text = entry.text.clone();
        entries.push_back(StoredResult { last_used: Instant::now(), ..entry });
        Some(text)
    }

    fn remove_expired(&mut self) {
        let Some(timeout) = self.idle_timeout else { return };
        let now = Instant::now();
        self.owners.retain(|_, results| {
            while results.entries.front().is_some_and(|entry| now - entry.last_used >= timeout) {
                self.total_bytes -= results.remove_oldest();
            }
            !results.entries.is_empty()
        });
    }
}

impl Drop for StoreState {
    fn drop(&mut self) {
        if !self.is_implicit {
            return;
        }
        for (owner, results) in self.owners.drain() {
            for result in results.entries {
                lock(&DETACHED_RESULTS.state).insert_result(&owner, result.id, result.text);
            }
        }
    }
}

impl OwnerResults {
    /// Returns the number of bytes freed.
    fn remove_oldest(&mut self) -> usize {
        let entry = self.entries.pop_front();
        let size = entry.map_or(0, |entry| entry.text.len() + ENTRY_OVERHEAD_BYTES);
        self.total_bytes -= size;
        size
    }
}

impl Default for ResultStore {
    fn default() -> Self {
        Self::new(DEFAULT_CAPACITY_BYTES)
    }
}

impl fmt::Debug for ResultStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let total_bytes = lock(&self.state).total_bytes;
        f.debug_struct("ResultStore").field("total_bytes", &total_bytes).finish_non_exhaustive()
    }
}
