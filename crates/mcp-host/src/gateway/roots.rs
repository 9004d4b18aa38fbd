//! Handles the `roots/list` requests that a legacy server sends outside any call.
//!
//! The server gets the roots of all of its owner's legacy sessions. A modern caller can be queried
//! only during a call, so its next call begins with a round that requests them.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::stream;
use mcp_client::InputHandler;
use mcp_core::__private::lock;
use mcp_core::names::method;
use mcp_core::types::{ListRootsResult, Root};
use mcp_core::{
    Caller, Exchange, Json, Payload, Request, RequestId, Response, RpcError, Session, SessionId,
    Version,
};
use mcp_tools::Context;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;

use crate::host::{Instance, Lease, Owner, OwnerKey};

/// The time to wait for a caller that can be queried.
const CALLER_TIMEOUT: Duration = Duration::from_secs(30);
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_QUEUED_REQUESTS: usize = 256;

/// The roots of an instance's modern callers.
#[derive(Clone, Default)]
pub(crate) enum RootsState {
    #[default]
    NotRequested,
    Requested,
    Known(Vec<Root>),
}

#[derive(Default)]
pub(super) struct RootsRelay {
    sessions: Mutex<HashMap<SessionId, SessionEntry>>,
    sessions_changed: watch::Sender<()>,
}

struct SessionEntry {
    owner: OwnerKey,
    session: Session,
    /// Feeds the session's latest stream of unsolicited messages.
    sender: mpsc::Sender<Request>,
    pending: HashMap<RequestId, oneshot::Sender<Response>>,
}

impl RootsRelay {
    /// Returns the stream of `roots/list` requests for the session of `caller`.
    pub fn open_stream(&self, caller: &Caller) -> Exchange {
        let Some(session) = caller.session.clone() else { return Exchange::empty() };
        let (sender, mut receiver) = mpsc::channel(MAX_QUEUED_REQUESTS);
        let owner = Owner::from_caller(caller).key;
        let entry = SessionEntry { owner, session, sender, pending: HashMap::new() };
        lock(&self.sessions).insert(entry.session.id().clone(), entry);
        self.notify_sessions_changed();
        Exchange::new(stream::poll_fn(move |task| {
            receiver.poll_recv(task).map(|request| request.map(|request| Ok(request.into())))
        }))
    }

    pub fn notify_sessions_changed(&self) {
        self.sessions_changed.send_replace(());
    }

    /// Removes `session`, and returns its owner if it had roots.
    pub fn remove_session(&self, session: &SessionId) -> Option<OwnerKey> {
        lock(&self.sessions)
            .remove(session)
            .filter(SessionEntry::has_roots)
            .map(|entry| entry.owner)
    }

    /// Delivers `response` if it is for one of this relay's requests, and otherwise returns it.
    pub fn deliver_response(&self, session: &SessionId, response: Response) -> Option<Response> {
        let reply = (lock(&self.sessions).get_mut(session))
            .and_then(|entry| entry.pending.remove(response.id.as_ref()?));
        let Some(reply) = reply else { return Some(response) };
        drop(reply.send(response));
        None
    }

    pub fn create_input_handler(self: &Arc<Self>, instance: Weak<Instance>) -> InputHandler {
        let relay = self.clone();
        InputHandler::new().roots(move || {
            let (relay, instance) = (relay.clone(), instance.upgrade());
            async move {
                let instance = (instance.filter(|instance| instance.has_roots()))
                    .ok_or_else(|| RpcError::method_not_found(method::LIST_ROOTS))?;
                let roots = timeout(CALLER_TIMEOUT, relay.list_roots(&instance)).await;
                roots.map_err(|_| RpcError::internal("no caller that has roots is connected"))
            }
        })
    }

    async fn list_roots(&self, instance: &Instance) -> Vec<Root> {
        let (mut sessions_changed, mut state) =
            (self.sessions_changed.subscribe(), instance.roots.subscribe());
        instance.roots.send_if_modified(|state| {
            let is_first = matches!(state, RootsState::NotRequested);
            if is_first {
                *state = RootsState::Requested;
            }
            is_first
        });
        loop {
            let known = match &*state.borrow_and_update() {
                RootsState::Known(roots) => Some(roots.clone()),
                _ => None,
            };
            let responses = self.send_requests(&instance.id().key);
            if known.is_none() && responses.is_empty() {
                tokio::select! { _ = sessions_changed.changed() => {}, _ = state.changed() => {} }
                continue;
            }
            let responses =
                responses.into_iter().map(|response| timeout(RESPONSE_TIMEOUT, response));
            let results = join_all(responses).await.into_iter().filter_map(|response| {
                response.ok()?.ok()?.outcome.ok()?.decode::<ListRootsResult>().ok()
            });
            let mut roots: Vec<_> =
                known.into_iter().chain(results.map(|all| all.roots)).flatten().collect();
            let mut seen_uris = std::collections::HashSet::new();
            roots.retain(|root| seen_uris.insert(root.uri.clone()));
            return roots;
        }
    }

    /// Sends `roots/list` to each connected session of `owner` that declared roots.
    fn send_requests(&self, owner: &OwnerKey) -> Vec<oneshot::Receiver<Response>> {
        let send_request = |entry: &mut SessionEntry| {
            let id = RequestId::from(format!("roots-{:x}", fastrand::u64(..)));
            let request = Request::new(id.clone(), method::LIST_ROOTS, Payload::default());
            entry.sender.try_send(request).ok()?;
            let (reply, response) = oneshot::channel();
            entry.pending.retain(|_, reply| !reply.is_closed());
            entry.pending.insert(id, reply);
            Some(response)
        };
        (lock(&self.sessions).values_mut())
            .filter(|entry| owner.includes(&entry.owner) && entry.has_roots())
            .filter_map(send_request)
            .collect()
    }
}

impl SessionEntry {
    fn has_roots(&self) -> bool {
        has_roots(&self.session)
    }
}

/// Whether `session` has completed a legacy handshake that declared roots.
pub(super) fn has_roots(session: &Session) -> bool {
    session.read(|state| state.version.is_some() && state.capabilities.roots.is_some())
}

/// Whether the server has requested roots that only a round with this modern caller can supply.
pub(super) fn needs_round(lease: &Lease, cx: &Context) -> bool {
    cx.version().is_some_and(Version::is_modern)
        && matches!(*lease.instance.roots.borrow(), RootsState::Requested)
}

/// Gives the server the roots in a modern caller's `response`.
pub(super) async fn supply_roots(lease: &Lease, response: Option<Json>) {
    let result = response.and_then(|response| response.decode::<ListRootsResult>().ok());
    let is_awaited = lease.instance.roots.receiver_count() > 0;
    let roots = result.map(|result| result.roots).unwrap_or_default();
    lease.instance.roots.send_replace(RootsState::Known(roots));
    if !is_awaited {
        let _ = lease.client.roots_changed().await;
    }
    // A round trip lets the server apply the roots before the call arrives.
    let _ = timeout(RESPONSE_TIMEOUT, lease.client.ping()).await;
}
