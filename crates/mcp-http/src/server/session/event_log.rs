//! The log of the events that a stream has sent, from which a client can resume it on any replica.

use bytes::Bytes;
use mcp_core::__private::framing::write_event;
use mcp_core::{RequestId, StoreError, Version};
use serde::{Deserialize, Serialize};

use super::is_valid_id;
use super::record::SessionHandle;
use crate::server::reply::SSE_COMMENT;

const FORMAT_VERSION: u32 = 1;

/// The prefix of the id of a stream that responds to a POST.
pub(super) const CALL_PREFIX: char = 'c';
/// The prefix of the id of a stream that a GET opened.
pub(super) const LISTENER_PREFIX: char = 'g';

/// One entry in a stream's event log. It is stored as a line of JSON, followed by the event.
#[derive(Serialize, Deserialize)]
pub(super) struct Entry {
    format: u32,
    pub number: u64,
    /// The requests that have no response yet. A call's stream is complete when this is empty.
    #[serde(rename = "waiting")]
    pub pending_requests: Vec<RequestId>,
    /// The encoded SSE event. It is empty in a heartbeat entry and in an end-of-stream entry.
    #[serde(skip)]
    pub event: Bytes,
}

impl Entry {
    pub fn new(number: u64, pending_requests: Vec<RequestId>, event: Bytes) -> Self {
        Self { format: FORMAT_VERSION, number, pending_requests, event }
    }

    fn decode(bytes: Bytes) -> Option<Self> {
        let line = memchr::memchr(b'\n', &bytes)?;
        let entry: Self = serde_json::from_slice(&bytes[..line]).ok()?;
        (entry.format == FORMAT_VERSION).then(|| Self { event: bytes.slice(line + 1..), ..entry })
    }
}

impl SessionHandle {
    pub async fn append(&self, stream: &str, entry: &Entry) -> Result<(), StoreError> {
        let line = serde_json::to_vec(entry).map_err(StoreError::new)?;
        let bytes = [line.as_slice(), b"\n", &entry.event].concat();
        self.endpoint.store.append(&self.log_key(stream), entry.number, bytes.into()).await
    }

    pub async fn load_entries(&self, stream: &str, from: u64) -> Result<Vec<Entry>, StoreError> {
        let records = self.endpoint.store.events(&self.log_key(stream), from).await?;
        Ok(records.into_iter().filter_map(Entry::decode).collect())
    }

    /// Builds the priming event that starts a connection at entry `number` and gives the client an
    /// event id.
    pub fn build_priming_event(&self, stream: &str, number: u64) -> Bytes {
        if !self.supports_priming() {
            return SSE_COMMENT;
        }
        let mut event = b"retry: 1000\n".to_vec();
        write_event(&mut event, Some(&qualify_id(stream, number)), None);
        event.into()
    }

    /// Whether the client supports priming events. Before 2025-11-25, clients treat an event
    /// without data as a malformed message, and a closed stream as a failure.
    pub fn supports_priming(&self) -> bool {
        self.version() >= Some(Version::V2025_11_25)
    }

    fn log_key(&self, stream: &str) -> String {
        format!("{}:{stream}", self.key)
    }
}

/// Prefixes `name`, an event number or the id of a server-to-client request, with the id of
/// `stream`.
pub(super) fn qualify_id(stream: &str, name: impl std::fmt::Display) -> String {
    format!("{stream}-{name}")
}

/// Splits an id from [`qualify_id`] into the stream id and the name.
pub(super) fn split_id(id: &str) -> Option<(&str, &str)> {
    id.split_once('-').filter(|(stream, _)| {
        stream.strip_prefix([CALL_PREFIX, LISTENER_PREFIX]).is_some_and(is_valid_id)
    })
}
