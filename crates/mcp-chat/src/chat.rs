//! The [`Chat`] handler, its settings and its operations.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use mcp_core::__private::{Quota, QuotaPermit};
use mcp_core::{BoxFuture, Bus, Identity, Json, MemoryBus, TokenVerifier};
use mcp_tools::__private::chat::{Encoder, KeepAlive, take_messages};
use mcp_tools::model::ChatMessage;
use mcp_tools::{StreamText, ToolUse};
use tokio::sync::mpsc;

use crate::conversation::Conversation;
use crate::lease::Lease;
use crate::plan::{Plan, build_plan};
use crate::relay::Relay;
use crate::request::Action;
use crate::turn::TurnDriver;
use crate::{ChatError, ChatKey, ChatRequest, ChatStore};

/// The number of event batches that can wait for a slow browser before the run waits too.
const EVENT_QUEUE_CAPACITY: usize = 16;

type BuildRun =
    dyn Fn(ChatRequest) -> BoxFuture<'static, Result<StreamText<'static>, ChatError>> + Send + Sync;
type DescribeError = dyn Fn(&str) -> String + Send + Sync;
type DescribeToolError = dyn Fn(&ToolUse, &str) -> String + Send + Sync;

/// The backend of an AI SDK front end, as a tower `Service`. Mount it with axum's `nest_service`.
///
/// | Request | Response |
/// |---|---|
/// | `POST /` | The UI message stream for a message, an approval, an elicitation or a tool's output |
/// | `GET /` | The user's chat ids, the most recent first |
/// | `GET /ID` | The conversation's UI messages |
/// | `DELETE /ID` | 204 |
///
/// The user is the [`Identity`] that [`auth`](Self::auth) verifies, or without that setting the one
/// that middleware put in the request's extensions. A request with none gets 401.
#[derive(Clone)]
#[must_use]
pub struct Chat {
    store: Arc<dyn ChatStore>,
    bus: Arc<dyn Bus>,
    build_run: Arc<BuildRun>,
    describe_error: Option<Arc<DescribeError>>,
    describe_tool_error: Option<Arc<DescribeToolError>>,
    open_calls: Quota,
    pub(crate) verifier: Option<Arc<dyn TokenVerifier>>,
    pub(crate) keep_alive: Duration,
    pub(crate) max_body_size: usize,
    pub(crate) max_requests: usize,
    pub(crate) requests: Quota,
}

impl Chat {
    /// Creates a handler that calls a clone of `build_run` for each `POST`, so an `async move` closure
    /// can use what it captures.
    ///
    /// `build_run` sets the model, tools and settings; the handler adds the identity and the
    /// conversation. Messages that it adds are stored before each new user message.
    pub fn new<F, Fut>(store: impl ChatStore, build_run: F) -> Self
    where
        F: FnOnce(ChatRequest) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<StreamText<'static>, ChatError>> + Send + 'static,
    {
        Self {
            bus: store.bus().unwrap_or_else(|| Arc::new(MemoryBus::new())),
            store: Arc::new(store),
            build_run: Arc::new(move |request| build_run.clone()(request).boxed()),
            describe_error: None,
            describe_tool_error: None,
            open_calls: Quota::default(),
            verifier: None,
            keep_alive: KeepAlive::DEFAULT_INTERVAL,
            max_body_size: 32 << 20,
            max_requests: 1024,
            requests: Quota::default(),
        }
    }

    /// Authenticates each request by its bearer token.
    pub fn auth(self, verifier: impl TokenVerifier) -> Self {
        Self { verifier: Some(Arc::new(verifier)), ..self }
    }

    /// Sets the message that the browser receives when a run fails. The default is generic.
    pub fn describe_error(self, describe: impl Fn(&str) -> String + Send + Sync + 'static) -> Self {
        Self { describe_error: Some(Arc::new(describe)), ..self }
    }

    /// Sets the message that the browser receives for a failed call, from the text that the model
    /// receives. The default states only whether the call ran.
    pub fn describe_tool_error(
        self,
        describe: impl Fn(&ToolUse, &str) -> String + Send + Sync + 'static,
    ) -> Self {
        Self { describe_tool_error: Some(Arc::new(describe)), ..self }
    }

    /// Sets the idle time after which a stream gets a comment; 15 s by default.
    pub fn keep_alive(self, interval: Duration) -> Self {
        Self { keep_alive: interval, ..self }
    }

    /// Sets the maximum size of a request's body in bytes; 32 MiB by default.
    pub fn max_body_size(self, bytes: usize) -> Self {
        Self { max_body_size: bytes, ..self }
    }

    /// Sets the maximum number of concurrent requests; 1,024 by default. One user can take three
    /// quarters of what the others leave free.
    pub fn max_requests(self, count: usize) -> Self {
        Self { max_requests: count, ..self }
    }

    /// Returns the user's chat ids, the most recently changed first.
    pub async fn list_chats(&self, identity: &Identity) -> Result<Vec<String>, ChatError> {
        Ok(self.store.list_chats(&identity.principal_key()).await?)
    }

    /// Returns the conversation as a JSON array of UI messages, for `useChat`'s `messages`.
    pub async fn load_messages(
        &self,
        identity: &Identity,
        chat_id: &str,
    ) -> Result<Json, ChatError> {
        Ok(Json::encode(&self.load_conversation(identity, chat_id).await?.into_messages())?)
    }

    /// Returns the conversation as the model has it, with reasoning, provider state and error texts.
    pub async fn load_history(
        &self,
        identity: &Identity,
        chat_id: &str,
    ) -> Result<Vec<ChatMessage>, ChatError> {
        Ok(self.load_conversation(identity, chat_id).await?.history().to_vec())
    }

    /// Deletes the conversation, after any request that is responding in it.
    pub async fn delete_chat(&self, identity: &Identity, chat_id: &str) -> Result<(), ChatError> {
        let key = ChatKey::new(identity, chat_id);
        let lease = Lease::acquire(&self.store, &key).await?;
        lease.write_records(0, Vec::new()).await?;
        self.create_relay(&key).cancel_open_calls().await;
        lease.release().await;
        Ok(())
    }

    async fn load_conversation(
        &self,
        identity: &Identity,
        chat_id: &str,
    ) -> Result<Conversation, ChatError> {
        Conversation::from_records(
            &self.store.load_records(&ChatKey::new(identity, chat_id)).await?,
        )
    }

    fn create_relay(&self, key: &ChatKey) -> Relay {
        Relay::new(self.bus.clone(), self.open_calls.clone(), key)
    }

    /// Stores the request's effect, starts its run in a task, and returns the run's events.
    pub(crate) async fn start_turn(
        &self,
        request: ChatRequest,
        action: Action,
        permit: QuotaPermit,
    ) -> Result<mpsc::Receiver<String>, ChatError> {
        let (identity, key) =
            (request.identity.clone(), ChatKey::new(&request.identity, &request.chat_id));
        // The application can reject the request here, before an approval is consumed.
        let mut run = (self.build_run)(request).await?;
        let context = take_messages(&mut run);
        let lease = Lease::acquire(&self.store, &key).await?;
        let records = self.store.load_records(&key).await?;
        let Plan { mut conversation, resumed, abandons_pause } =
            build_plan(&records, action, context).await?;
        // This write removes the pause, so no other request can resume it.
        let (retained_count, records) = conversation.take_write()?;
        lease.write_records(retained_count, records).await?;

        let relay = self.create_relay(&key);
        if abandons_pause {
            relay.cancel_open_calls().await;
        }
        let run = match resumed {
            Some(paused) => run.resume(paused),
            None => run.messages(conversation.history().to_vec()),
        };
        let (events, receiver) = mpsc::channel(EVENT_QUEUE_CAPACITY);
        let conversation = Arc::new(Mutex::new(conversation));
        let driver = TurnDriver { conversation, lease, encoder: self.create_encoder(), events };
        tokio::spawn(driver.run(run.identity(identity), relay).map(move |()| drop(permit)));
        Ok(receiver)
    }

    fn create_encoder(&self) -> Encoder<'static> {
        let mut encoder = Encoder::default();
        if let Some(describe) = self.describe_error.clone() {
            encoder.describe_error = Some(Box::new(move |error| describe(error)));
        }
        if let Some(describe) = self.describe_tool_error.clone() {
            encoder.describe_tool_error = Some(Box::new(move |call, text| describe(call, text)));
        }
        encoder
    }
}

impl fmt::Debug for Chat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Chat").finish_non_exhaustive()
    }
}
