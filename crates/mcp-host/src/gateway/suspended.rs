//! Holds what a call needs between a caller's input rounds.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use mcp_client::ClientError;
use mcp_core::__private::lock;
use mcp_core::{BoxFuture, Json, Payload};
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

use super::inbox::Inbox;
use crate::host::Lease;

/// The time that a caller has to respond to an input request.
pub(super) const INPUT_TIMEOUT: Duration = Duration::from_secs(600);
/// The limit for one principal and one server. It is a quarter of a client's limit on pending
/// server requests, so that one principal cannot exhaust that on a shared instance.
const MAX_PER_ACCOUNT: usize = 256;
const MAX_TOTAL: usize = 4096;

/// Dropping it cancels the request.
pub(super) type OpenCall = BoxFuture<'static, Result<Payload, ClientError>>;

pub(super) enum Suspended {
    /// A call to a legacy server, which waits for the response to an input request.
    Call { call: OpenCall, inbox: Arc<Inbox>, reply: oneshot::Sender<Json> },
    /// The modern server's process that can verify the state of the next round.
    Lease(Lease),
}

/// A server's name and a principal key.
pub(super) type Account = (String, Option<String>);

/// At a limit, the oldest entry of the largest holder is evicted, so abandoned input requests never
/// cause a new one to be rejected.
#[derive(Clone, Default)]
pub(super) struct SuspendedCalls(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    entries: HashMap<u128, Entry>,
    /// The resume tokens of each account, by sequence number.
    tokens: HashMap<Account, BTreeMap<u64, u128>>,
    next_sequence: u64,
}

struct Entry {
    suspended: Suspended,
    account: Account,
    sequence: u64,
    _expiry: AbortOnDropHandle<()>,
}

impl SuspendedCalls {
    /// Stores `suspended`, and returns its resume token. The token travels in sealed state, and is
    /// random only so that another replica's has no meaning here.
    pub fn insert(&self, account: Account, suspended: Suspended) -> u128 {
        let (token, calls) = (fastrand::u128(..), self.clone());
        let _expiry = AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::time::sleep(INPUT_TIMEOUT).await;
            calls.take(token);
        }));
        let mut state = lock(&self.0);
        let evicted = state.select_eviction(&account).and_then(|oldest| state.remove(oldest));
        let sequence = state.next_sequence;
        state.next_sequence += 1;
        state.tokens.entry(account.clone()).or_default().insert(sequence, token);
        state.entries.insert(token, Entry { suspended, account, sequence, _expiry });
        drop((state, evicted));
        token
    }

    pub fn take(&self, token: u128) -> Option<Suspended> {
        lock(&self.0).remove(token)
    }
}

impl State {
    fn select_eviction(&self, account: &Account) -> Option<u128> {
        let tokens = match self.tokens.get(account) {
            Some(tokens) if tokens.len() >= MAX_PER_ACCOUNT => tokens,
            _ if self.entries.len() < MAX_TOTAL => return None,
            _ => self.tokens.values().max_by_key(|tokens| tokens.len())?,
        };
        tokens.values().next().copied()
    }

    fn remove(&mut self, token: u128) -> Option<Suspended> {
        let entry = self.entries.remove(&token)?;
        let tokens = self.tokens.get_mut(&entry.account)?;
        tokens.remove(&entry.sequence);
        if tokens.is_empty() {
            self.tokens.remove(&entry.account);
        }
        Some(entry.suspended)
    }
}

/// Moves `call` to its own task, so that it receives the server's response while no round polls it.
pub(super) fn spawn_call(call: OpenCall) -> OpenCall {
    let task = AbortOnDropHandle::new(tokio::spawn(call));
    Box::pin(async move {
        match task.await {
            Ok(outcome) => outcome,
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            // The runtime is shutting down.
            Err(_) => std::future::pending().await,
        }
    })
}
