//! Legacy clients (before 2026-07-28), whose requests belong to a session.
//!
//! Any replica can serve any request. State is in the [`SessionStore`], and messages for a running
//! call are sent over the bus, even within one process, so that there is a single code path.

mod driver;
mod event_log;
mod lru_map;
mod memory;
mod post;
mod pubsub;
mod record;
mod resume;
mod store;
mod streams;
mod tracker;

use std::sync::Arc;

use http::StatusCode;

pub use memory::MemorySessionStore;
pub(super) use post::handle_post;
pub use store::{EventLog, SessionLimits, SessionStore};
pub(super) use streams::{handle_get, open_sse};
pub(super) use tracker::SessionTracker;

use super::Endpoint;
use super::endpoint::RequestContext;
use super::error_response::Rejection;
use super::reply::{self, Reply};
use record::SessionHandle;

/// The length of a session id and of a stream id.
const ID_LENGTH: usize = 32;

pub(super) async fn handle_delete(
    endpoint: &Arc<Endpoint>,
    context: RequestContext,
) -> Result<Reply, Rejection> {
    SessionHandle::from_header(endpoint, &context).await?.end().await?;
    Ok(reply::from_status(StatusCode::NO_CONTENT))
}

/// Returns 128 random bits in hexadecimal.
fn generate_id() -> Result<String, Rejection> {
    let mut bits = [0; 16];
    getrandom::fill(&mut bits).map_err(Rejection::overloaded)?;
    Ok(format!("{:032x}", u128::from_le_bytes(bits)))
}

/// Whether `text` has the format of a generated id. Ids are embedded in keys and topics, so any
/// other text must be rejected.
fn is_valid_id(text: &str) -> bool {
    text.len() == ID_LENGTH && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
