//! Selects the call for a server request or a log message that does not identify its call.
//!
//! A message is routed to a call only if all open and recently cancelled calls have one owner.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use mcp_core::__private::lock;
use mcp_core::names::meta;
use mcp_core::types::{ClientCapabilities, InputRequest};
use mcp_core::{Json, Request, Version};
use tokio::time::Instant;

use crate::InputHandler;
use crate::deadline::saturating_add;
use crate::input::HandlerKey;
use crate::options::Options;

/// Maximum number of cancelled calls that are recorded individually. Older records are merged.
const MAX_CANCELLED_CALLS: usize = 4096;

/// The party that may see the server messages that a call causes.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Owner {
    /// All calls that have neither an owner key nor callbacks of their own.
    Client,
    /// All calls that have no owner key and deliver only to clones of this handler.
    Handler(HandlerKey),
    /// One call that has other callbacks of its own and no owner key.
    Call(i64),
    /// All calls with this [`Call::owner`](crate::Call::owner) key.
    Key(Arc<str>),
    /// Merged records of different owners.
    Multiple,
}

pub(crate) enum Route {
    Call(i64, Arc<Options>),
    /// The client's own callbacks.
    Client,
    /// The message may belong to several owners, at least one of which has a key.
    Ambiguous,
}

#[derive(Default)]
pub(crate) struct CallRouter {
    /// The number of open calls of [`Owner::Client`], which are counted without taking the lock.
    plain_call_count: AtomicUsize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The open calls of all other owners, by request id and therefore oldest first.
    open: BTreeMap<i64, OpenCall>,
    /// The calls that ended without a response, which the server may still be running.
    cancelled: BTreeMap<i64, CancelledCall>,
    /// The number of entries in `open` and `cancelled` for each owner.
    call_counts: HashMap<Owner, usize>,
    /// The only owner key that has used this connection, or [`Owner::Multiple`].
    past_owner: Option<Owner>,
}

struct OpenCall {
    owner: Owner,
    options: Arc<Options>,
    /// The 2025-11-25 task that the call waits for.
    task_id: Option<String>,
}

struct CancelledCall {
    owner: Owner,
    expires_at: Instant,
}

impl CallRouter {
    pub fn open_call_count(&self) -> usize {
        self.plain_call_count.load(Ordering::Acquire) + lock(&self.state).open.len()
    }

    #[inline]
    pub fn insert_plain_call(&self) {
        self.plain_call_count.fetch_add(1, Ordering::AcqRel);
    }

    /// Removes a plain call. `retention` is how long to record it as cancelled, if it was.
    #[inline]
    pub fn remove_plain_call(&self, id: i64, retention: Option<Duration>) {
        if let Some(retention) = retention {
            let mut state = lock(&self.state);
            state.add_owner(Owner::Client);
            state.insert_cancelled(id, Owner::Client, retention);
        }
        self.plain_call_count.fetch_sub(1, Ordering::AcqRel);
    }

    pub fn insert_call(&self, id: i64, options: Arc<Options>, task_id: Option<String>) {
        let owner = match (&options.owner, &options.input) {
            (Some(key), _) => Owner::Key(key.clone()),
            (None, Some(input)) if !options.receives_logs() => Owner::Handler(input.to_key()),
            _ => Owner::Call(id),
        };
        let state = &mut *lock(&self.state);
        if options.owner.is_some() {
            let past_owner = state.past_owner.get_or_insert_with(|| owner.clone());
            if *past_owner != owner {
                *past_owner = Owner::Multiple;
            }
        }
        state.add_owner(owner.clone());
        if let Some(previous) = state.open.insert(id, OpenCall { owner, options, task_id }) {
            state.remove_owner(&previous.owner);
        }
    }

    /// Removes a call. `retention` is how long to record it as cancelled, if it was.
    pub fn remove_call(&self, id: i64, retention: Option<Duration>) {
        let mut state = lock(&self.state);
        let Some(call) = state.open.remove(&id) else { return };
        match retention {
            Some(retention) => state.insert_cancelled(id, call.owner, retention),
            None => state.remove_owner(&call.owner),
        }
    }

    /// Records the late response to the cancelled call `id`, which can cause no further request.
    pub fn record_late_response(&self, id: i64) {
        let mut state = lock(&self.state);
        if let Some(call) = state.cancelled.remove(&id) {
            state.remove_owner(&call.owner);
        }
    }

    pub fn route_progress(&self, id: i64) -> Route {
        let state = lock(&self.state);
        state.open.get(&id).map_or(Route::Client, |call| Route::Call(id, call.options.clone()))
    }

    /// Selects the oldest open call that receives log messages. A server can log about a call at
    /// any later time, so no call is selected once two owner keys have used the connection.
    pub fn route_log(&self) -> Route {
        let mut state = lock(&self.state);
        if self.check_single_owner(&mut state).is_err() || state.past_owner == Some(Owner::Multiple)
        {
            return Route::Client;
        }
        let mut calls = state.open.iter();
        to_route(
            calls.clone().find(|(_, call)| call.options.receives_logs()).or_else(|| calls.next()),
        )
    }

    /// Selects the oldest open call that declared the capability for `request`, preferring one
    /// that is not in `busy_calls`, the calls with a pending server request.
    pub fn route_request(
        &self,
        request: &Request,
        client_input: &InputHandler,
        busy_calls: &HashSet<i64>,
    ) -> Route {
        let task_id = get_related_task_id(request);
        let input_request = InputRequest::decode(&request.method, &request.params).ok();
        let mut state = lock(&self.state);
        if task_id.is_some() {
            return to_route(state.open.iter().find(|(_, call)| call.task_id == task_id));
        }
        if let Err(route) = self.check_single_owner(&mut state) {
            return route;
        }
        let mut candidates = state.open.iter().filter(|(_, call)| match &input_request {
            Some(input_request) => declares_capability(&call.options, client_input, input_request),
            None => call.options.raw_queue.is_some(),
        });
        let idle_call = candidates.clone().find(|(id, _)| !busy_calls.contains(id));
        to_route(idle_call.or_else(|| candidates.next()))
    }

    /// Fails with the route to use if the open and cancelled calls have more than one owner.
    fn check_single_owner(&self, state: &mut State) -> Result<(), Route> {
        state.remove_expired();
        let has_unlisted_owner = self.plain_call_count.load(Ordering::Acquire) > 0
            && !state.call_counts.contains_key(&Owner::Client);
        let owner_count = state.call_counts.len() + usize::from(has_unlisted_owner);
        if owner_count <= 1 && !state.call_counts.contains_key(&Owner::Multiple) {
            return Ok(());
        }
        Err(if state.past_owner.is_some() { Route::Ambiguous } else { Route::Client })
    }
}

impl State {
    fn add_owner(&mut self, owner: Owner) {
        *self.call_counts.entry(owner).or_default() += 1;
    }

    fn remove_owner(&mut self, owner: &Owner) {
        match self.call_counts.get_mut(owner) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(self.call_counts.remove(owner)),
        }
    }

    /// Records a cancelled call, whose `owner` is already counted in `call_counts`.
    #[cold]
    fn insert_cancelled(&mut self, id: i64, owner: Owner, retention: Duration) {
        self.remove_expired();
        let expires_at = saturating_add(Instant::now(), retention);
        if let Some(previous) = self.cancelled.insert(id, CancelledCall { owner, expires_at }) {
            self.remove_owner(&previous.owner);
        }
        if self.cancelled.len() > MAX_CANCELLED_CALLS
            && let Some((_, first)) = self.cancelled.pop_first()
            && let Some((_, second)) = self.cancelled.pop_first()
        {
            self.remove_owner(&first.owner);
            self.remove_owner(&second.owner);
            let owner = if first.owner == second.owner { first.owner } else { Owner::Multiple };
            self.add_owner(owner.clone());
            let expires_at = first.expires_at.max(second.expires_at);
            // No request has this id, so no response removes the merged record.
            self.cancelled.insert(i64::MIN, CancelledCall { owner, expires_at });
        }
    }

    fn remove_expired(&mut self) {
        while let Some(entry) = self.cancelled.first_entry()
            && entry.get().expires_at <= Instant::now()
        {
            let owner = entry.remove().owner;
            self.remove_owner(&owner);
        }
    }
}

fn to_route(call: Option<(&i64, &OpenCall)>) -> Route {
    call.map_or(Route::Client, |(id, call)| Route::Call(*id, call.options.clone()))
}

fn get_related_task_id(request: &Request) -> Option<String> {
    request.params.get::<Json>("_meta")?.get::<Json>(meta::RELATED_TASK)?.get("taskId")
}

fn declares_capability(
    options: &Options,
    client_input: &InputHandler,
    request: &InputRequest,
) -> bool {
    let capabilities: ClientCapabilities = match &options.capabilities {
        Some(declared) => declared.decode().unwrap_or_default(),
        None if options.raw_queue.is_some() => return true,
        None => options.input.as_ref().unwrap_or(client_input).capabilities(Version::LATEST_LEGACY),
    };
    request.missing_capability(&capabilities).is_none()
}
