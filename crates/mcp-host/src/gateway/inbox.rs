//! Passes a legacy server's input requests for one call to that call's current round.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, Weak};

use mcp_client::InputHandler;
use mcp_core::__private::lock;
use mcp_core::types::{InputRequest, ListRootsResult};
use mcp_core::{Json, RpcError};
use mcp_tools::Context;
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, oneshot};

pub(super) struct Inbox {
    /// The context of the call's current round.
    context: Mutex<Context>,
    requests: Mutex<VecDeque<PendingInput>>,
    received: Notify,
}

pub(super) struct PendingInput {
    pub request: InputRequest,
    pub reply: oneshot::Sender<Json>,
}

impl Inbox {
    pub fn new(context: Context) -> Self {
        Self { context: Mutex::new(context), requests: Mutex::default(), received: Notify::new() }
    }

    pub fn context(&self) -> Context {
        lock(&self.context).clone()
    }

    pub fn set_context(&self, context: Context) {
        *lock(&self.context) = context;
    }

    /// Creates the handler that queues the call's input requests.
    pub fn create_handler(self: &Arc<Self>, accepts_roots: bool) -> InputHandler {
        let [form, url, sampling, roots] = [(); 4].map(|()| Arc::downgrade(self));
        let handler = InputHandler::new()
            .form(move |request| forward_request(form.clone(), request.into()))
            .url(move |request| forward_request(url.clone(), request.into()))
            .sampling(move |request| forward_request(sampling.clone(), request.into()))
            .sampling_tools();
        let list_roots = move || {
            let response = forward_request::<ListRootsResult>(roots.clone(), InputRequest::Roots);
            async move { Ok(response.await?.roots) }
        };
        if accepts_roots { handler.roots(list_roots) } else { handler }
    }

    /// Waits for the next input request.
    pub async fn receive_request(&self) -> PendingInput {
        loop {
            if let Some(pending) = lock(&self.requests).pop_front() {
                return pending;
            }
            self.received.notified().await;
        }
    }
}

/// Queues `request` and waits for the response. The wait does not keep the inbox alive, so it ends
/// with the call.
async fn forward_request<T: DeserializeOwned>(
    inbox: Weak<Inbox>,
    request: InputRequest,
) -> Result<T, RpcError> {
    let (reply, response) = oneshot::channel();
    if let Some(inbox) = inbox.upgrade() {
        lock(&inbox.requests).push_back(PendingInput { request, reply });
        inbox.received.notify_one();
    } else {
        drop(reply);
    }
    let response = (response.await)
        .map_err(|_| RpcError::internal("the call ended before its caller responded"))?;
    (response.decode())
        .map_err(|error| RpcError::internal(format!("the caller's response is malformed: {error}")))
}
