//! Sends a handler's input requests to a legacy client as server-to-client requests.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use mcp_core::__private::lock;
use mcp_core::types::InputRequest;
use mcp_core::{Json, Notification, Object, Request, RequestId, Response, SessionId};
use mcp_tools::__private::serving::{self, Event};
use mcp_tools::ToolError;
use tokio::sync::oneshot;

use crate::request::{ParsedRequest, RpcResult};
use crate::rounds::InputRequests;
use crate::system::random_bytes;
use crate::version_compat;

/// Requests that await a client's response. Only the session that received a request can respond to
/// it.
#[derive(Default)]
pub(crate) struct PendingClientRequests(
    Mutex<HashMap<(SessionId, RequestId), oneshot::Sender<RpcResult>>>,
);

impl PendingClientRequests {
    pub fn deliver_response(&self, session: &SessionId, response: Response) {
        let Some(id) = response.id else { return };
        if let Some(sender) = lock(&self.0).remove(&(session.clone(), id)) {
            let _ = sender.send(response.outcome);
        }
    }

    pub fn cancel_for_session(&self, session: &SessionId) {
        lock(&self.0).retain(|(session_id, _), _| session_id != session);
    }
}

/// Unregisters and cancels a request if dropped before the response arrives.
struct PendingClientRequest<'a> {
    requester: ClientRequester<'a>,
    key: (SessionId, RequestId),
    receiver: oneshot::Receiver<RpcResult>,
}

impl Drop for PendingClientRequest<'_> {
    fn drop(&mut self) {
        if lock(&self.requester.pending.0).remove(&self.key).is_some() {
            self.requester.request.cx.notify(Notification::cancelled(self.key.1.clone()));
        }
    }
}

/// Sends server-to-client requests on the response stream of `request`.
#[derive(Clone, Copy)]
pub(crate) struct ClientRequester<'a> {
    pub request: &'a ParsedRequest,
    pub pending: &'a PendingClientRequests,
    pub input_timeout: Duration,
}

impl ClientRequester<'_> {
    /// Sends all `input_requests`, each with the entry `meta` added to its `_meta`, and waits for
    /// all responses.
    pub async fn send_input_requests(
        &self,
        input_requests: InputRequests,
        meta: Option<(&str, Json)>,
    ) -> Result<Object, ToolError> {
        let mut pending = Vec::new();
        for (key, input_request) in input_requests {
            pending.push((
                key,
                input_request.method(),
                self.send_request(input_request, meta.clone())?,
            ));
        }
        let collect_responses = async {
            let mut responses = Vec::new();
            for (key, method, pending) in &mut pending {
                let response =
                    (&mut pending.receiver).await.map_err(|_| "The session has ended")?;
                let response =
                    response.map_err(|error| format!("The client rejected `{method}`: {error}"))?;
                responses.push((key.clone(), response.decode::<Json>()?));
            }
            Ok(responses.into_iter().collect())
        };
        let timeout = self.input_timeout;
        tokio::time::timeout(timeout, collect_responses).await.map_err(|_| {
            format!(
                "The client did not respond within {} (`input_timeout`)",
                humantime::format_duration(timeout)
            )
        })?
    }

    fn send_request(
        &self,
        mut input_request: InputRequest,
        meta: Option<(&str, Json)>,
    ) -> Result<PendingClientRequest<'_>, ToolError> {
        // The ID is random because other replicas send requests in the same session. It has 48 bits
        // so that a JavaScript number represents it exactly.
        let request_id =
            i64::from_le_bytes(random_bytes().map_err(ToolError::protocol)?) & ((1 << 48) - 1);
        version_compat::convert_input_request(&mut input_request, self.request.version);
        if let InputRequest::Elicit(request) = &mut input_request
            && request.is_url()
        {
            request.elicitation_id.get_or_insert_with(|| request_id.to_string());
        }
        let mut params = input_request.params();
        if let Some((key, value)) = meta {
            let existing_meta = params.get::<Json>("_meta").unwrap_or_default();
            params = params.with("_meta", existing_meta.with(key, value));
        }
        let key = (
            self.request.require_session().map_err(ToolError::protocol)?.id().clone(),
            request_id.into(),
        );
        let (sender, receiver) = oneshot::channel();
        lock(&self.pending.0).insert(key.clone(), sender);
        serving::send_event(
            &self.request.cx,
            Event::Request(Request::new(request_id, input_request.method(), params.into())),
        );
        Ok(PendingClientRequest { requester: *self, key, receiver })
    }
}
