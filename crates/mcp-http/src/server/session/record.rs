//! Loads a session from the store for the handler, and saves the handler's changes.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use mcp_core::__private::QuotaOwner;
use mcp_core::__private::routing::SESSION_ID;
use mcp_core::{Caller, Session, SessionState, StoreError, Version};
use serde::{Deserialize, Serialize};

use super::pubsub::{self, Topic};
use super::{generate_id, is_valid_id};
use crate::server::Endpoint;
use crate::server::endpoint::RequestContext;
use crate::server::error_response::Rejection;

const FORMAT_VERSION: u32 = 1;

/// The maximum size of a session record: enough for a client's icons and a few thousand
/// subscriptions.
const MAX_RECORD_BYTES: usize = 256 << 10;

/// One writer succeeds in each round of compare-and-swap conflicts, so only a burst of writes to
/// one session reaches this limit.
const MAX_SAVE_ATTEMPTS: u64 = 64;

/// A session, and its last known record in the store.
#[derive(Clone)]
pub(super) struct SessionHandle {
    pub endpoint: Arc<Endpoint>,
    pub session: Session,
    /// The session id and its principal, so that other principals cannot access the session, its
    /// events or its topics.
    pub key: String,
    pub owner: QuotaOwner,
    record: Bytes,
}

#[derive(Serialize, Deserialize)]
struct Record<S> {
    format: u32,
    state: S,
}

impl SessionHandle {
    /// Returns a new session, which is not in the store until it is [created](Self::create).
    pub fn new(endpoint: &Arc<Endpoint>, context: &RequestContext) -> Result<Self, Rejection> {
        let id = generate_id()?;
        let key = build_key(&id, context);
        let owner = QuotaOwner::new(context.identity.as_deref(), Some(&id));
        let session = Session::new(id.into(), SessionState::default());
        Ok(Self { endpoint: endpoint.clone(), session, key, owner, record: Bytes::new() })
    }

    pub async fn create(&mut self) -> Result<(), Rejection> {
        self.record = encode_record(&self.session.take_changed().unwrap_or_default())
            .map_err(|error| Rejection::new(StatusCode::PAYLOAD_TOO_LARGE, error.to_string()))?;
        let Endpoint { store, session_limits, .. } = &*self.endpoint;
        if !store.create(&self.key, self.record.clone(), *session_limits).await? {
            return Err(Rejection::overloaded(format_args!(
                "the `max_sessions` limit of {}, or this caller's share of it, is reached",
                session_limits.max_sessions
            )));
        }
        self.endpoint.record_session_use(&self.key, &self.session);
        Ok(())
    }

    /// Loads the session that `Mcp-Session-Id` identifies.
    pub async fn from_header(
        endpoint: &Arc<Endpoint>,
        context: &RequestContext,
    ) -> Result<Self, Rejection> {
        let Some(id) = context.head.headers.get(SESSION_ID) else {
            let message = "Mcp-Session-Id is missing: send `initialize` first, or specify a protocol \
                           version in `_meta`";
            return Err(Rejection::new(StatusCode::BAD_REQUEST, message));
        };
        context.check_version()?;
        Self::load(endpoint, context, id.to_str().unwrap_or_default()).await
    }

    pub async fn load(
        endpoint: &Arc<Endpoint>,
        context: &RequestContext,
        id: &str,
    ) -> Result<Self, Rejection> {
        let not_found = || {
            Rejection::new(
                StatusCode::NOT_FOUND,
                "The session has ended: send `initialize` again, without its id",
            )
        };
        if !is_valid_id(id) {
            return Err(not_found());
        }
        let key = build_key(id, context);
        let record =
            endpoint.store.load(&key, endpoint.session_limits).await?.ok_or_else(not_found)?;
        let session = Session::new(id.into(), decode_record(&record).ok_or_else(not_found)?);
        endpoint.record_session_use(&key, &session);
        Ok(Self { endpoint: endpoint.clone(), session, key, owner: context.owner, record })
    }

    pub fn caller(&self, context: &RequestContext) -> Caller {
        context.caller().with_session(self.session.clone())
    }

    pub fn version(&self) -> Option<Version> {
        self.session.read(|state| state.version)
    }

    /// Saves the handler's changes, merged with concurrent changes by other requests.
    pub async fn save(&mut self) -> Result<(), StoreError> {
        let Some(local) = self.session.take_changed() else { return Ok(()) };
        let Endpoint { store, session_limits, .. } = &*self.endpoint;
        let base = decode_record(&self.record).unwrap_or_default();
        let mut current = self.record.clone();
        for attempt in 0..MAX_SAVE_ATTEMPTS {
            let merged = merge_states(&base, &local, decode_record(&current).unwrap_or_default());
            let record = encode_record(&merged)?;
            if store.replace(&self.key, current, record.clone()).await? {
                self.set_state(record, merged);
                return self.publish(Topic::Session, pubsub::CHANGED).await;
            }
            if attempt > 0 {
                tokio::time::sleep(Duration::from_millis(fastrand::u64(..=attempt * 4))).await;
            }
            match store.load(&self.key, *session_limits).await? {
                Some(record) => current = record,
                None => return Ok(()),
            }
        }
        Err(StoreError::new(format_args!(
            "cannot save the session: concurrent changes conflicted in all {MAX_SAVE_ATTEMPTS} attempts"
        )))
    }

    /// Loads changes made by other requests, and resets the idle timeout. Returns `false` if the
    /// session no longer exists.
    pub async fn refresh(&mut self) -> Result<bool, StoreError> {
        self.save().await?;
        let Endpoint { store, session_limits, .. } = &*self.endpoint;
        let Some(record) = store.load(&self.key, *session_limits).await? else { return Ok(false) };
        self.endpoint.record_session_use(&self.key, &self.session);
        if let Some(state) = (record != self.record).then(|| decode_record(&record)).flatten() {
            self.set_state(record, state);
        }
        Ok(true)
    }

    /// Ends the session, and its calls and streams on every replica.
    pub async fn end(&self) -> Result<(), StoreError> {
        self.endpoint.record_session_end(&self.session);
        self.endpoint.store.remove(&self.key).await?;
        self.publish(Topic::Session, pubsub::ENDED).await
    }

    fn set_state(&mut self, record: Bytes, state: SessionState) {
        self.record = record;
        self.session.update(|old| *old = state);
        self.session.take_changed();
    }
}

fn build_key(id: &str, context: &RequestContext) -> String {
    id.to_owned()
        + &context.identity.as_ref().map(|identity| identity.principal_key()).unwrap_or_default()
}

fn encode_record(state: &SessionState) -> Result<Bytes, StoreError> {
    let record =
        serde_json::to_vec(&Record { format: FORMAT_VERSION, state }).map_err(StoreError::new)?;
    if record.len() > MAX_RECORD_BYTES {
        return Err(StoreError::new(format_args!(
            "The session record (client info, capabilities and subscriptions) is {} bytes; \
             the limit is {MAX_RECORD_BYTES}",
            record.len()
        )));
    }
    Ok(record.into())
}

/// A record in an unknown format is treated as a missing session, so the client starts a new one.
fn decode_record(record: &[u8]) -> Option<SessionState> {
    let record: Record<SessionState> = serde_json::from_slice(record).ok()?;
    (record.format == FORMAT_VERSION).then_some(record.state)
}

/// Three-way merge: applies the changes between `base` and `local` to `remote`.
fn merge_states(
    base: &SessionState,
    local: &SessionState,
    mut remote: SessionState,
) -> SessionState {
    fn merge_field<T: PartialEq + Clone>(base: &T, local: &T, remote: &mut T) {
        if local != base {
            remote.clone_from(local);
        }
    }
    merge_field(&base.version, &local.version, &mut remote.version);
    merge_field(&base.client_info, &local.client_info, &mut remote.client_info);
    merge_field(&base.capabilities, &local.capabilities, &mut remote.capabilities);
    merge_field(&base.log_level, &local.log_level, &mut remote.log_level);
    merge_field(&base.declared_lists, &local.declared_lists, &mut remote.declared_lists);
    merge_field(&base.extra, &local.extra, &mut remote.extra);

    let base_uris: HashSet<_> = base.subscriptions.iter().collect();
    let local_uris: HashSet<_> = local.subscriptions.iter().collect();
    remote.subscriptions.retain(|uri| base_uris.contains(uri) == local_uris.contains(uri));
    remote
        .subscriptions
        .extend(local.subscriptions.iter().filter(|uri| !base_uris.contains(uri)).cloned());
    remote
}
