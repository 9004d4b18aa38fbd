//! The public `Client` handle.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use mcp_core::__private::negotiation::NegotiatedServer;
use mcp_core::names::method;
use mcp_core::types::{
    CallToolResult, CompleteParams, CompleteResult, CompletionContext, GetPromptResult,
    PartialArgument, Prompt, ReadResourceResult, Reference, Resource, ResourceTemplate,
    ToolDefinition,
};
use mcp_core::{CloseMode, Connect, Json, Notification, Object, Payload, Response, Version};
use serde::Serialize;

use crate::call::RequestSpec;
use crate::cleanup::CleanupTasks;
use crate::client_state::ClientState;
use crate::connection::ConnectionManager;
use crate::options::Options;
use crate::params::Params;
use crate::tool_cache::{ToolCacheLookup, ToolMetadata};
use crate::{Call, ClientBuilder, ClientError, List, Result, SavedSession};

/// A client for one server. Clones share the connection, and their calls run concurrently.
///
/// The client reconnects automatically after a server crash or an expired session. Dropping the
/// last clone, call and stream closes the connection; [`close`](Self::close) also waits for the
/// shutdown.
#[derive(Clone)]
pub struct Client(
    pub(crate) Arc<ClientInner>,
    /// The options that each call of this handle starts with.
    pub(crate) Option<Arc<Options>>,
);

pub(crate) struct ClientInner {
    pub client_state: Arc<ClientState>,
    pub connections: Arc<ConnectionManager>,
    pub cleanup_tasks: CleanupTasks,
}

impl Client {
    /// Connects with the default settings and negotiates the newest version that the server
    /// supports.
    pub async fn connect(server: impl Connect) -> Result<Self> {
        Self::builder().connect(server).await
    }

    /// Returns a builder with the default settings.
    pub fn builder() -> ClientBuilder {
        ClientBuilder::default()
    }

    pub(crate) async fn open(client_state: Arc<ClientState>) -> Result<Self> {
        let connections = Box::pin(ConnectionManager::open(client_state.clone()))
            .await
            .map_err(|error| error.with_server(&client_state.name))?;
        let inner =
            ClientInner { client_state, connections, cleanup_tasks: CleanupTasks::default() };
        Ok(Self(Arc::new(inner), None))
    }

    /// Returns a clone that sets [`Call::owner`] to `key` on each of its calls.
    ///
    /// ```
    /// async fn search(shared: &mcp_client::Client, user: &str) -> Result<(), mcp_client::ClientError> {
    ///     shared.with_owner(user).call_tool("search", ()).await.map(drop)
    /// }
    /// ```
    #[must_use]
    pub fn with_owner(&self, key: impl Into<Arc<str>>) -> Self {
        Self(
            self.0.clone(),
            Some(Arc::new(Options { owner: Some(key.into()), ..Options::default() })),
        )
    }

    /// Returns the number of calls in flight on the latest connection, excluding protocol
    /// operations such as lists, subscriptions and pings.
    #[doc(hidden)]
    pub fn open_call_count(&self) -> usize {
        self.0.connections.latest().channel.router.open_call_count()
    }

    /// Returns the server name used in errors.
    pub fn name(&self) -> &str {
        &self.0.client_state.name
    }

    /// Returns the server's info, instructions and capabilities, and the negotiated version, from
    /// the latest connection.
    #[doc(alias = "server_details")]
    pub fn server(&self) -> Arc<NegotiatedServer> {
        self.0.connections.latest().negotiated.clone()
    }

    /// Returns the negotiated protocol version.
    pub fn version(&self) -> Version {
        self.0.connections.latest().negotiated.version
    }

    /// Returns the legacy HTTP session, if the server created one.
    pub fn session(&self) -> Option<SavedSession> {
        self.0.connections.latest().session.clone()
    }

    /// Returns false if the connection is known to be closed. The next call then reconnects.
    pub fn is_connected(&self) -> bool {
        self.0.connections.open_connection().is_some()
    }

    /// Lists the server's tools.
    pub fn list_tools(&self) -> List<ToolDefinition> {
        List::tools(self)
    }

    /// Calls a tool. `arguments` is any value that serializes as an object, or `()` for none.
    ///
    /// The call handles the server's input requests, and waits for the task if the server creates
    /// one.
    pub fn call_tool(&self, name: &str, arguments: impl Serialize) -> Call<CallToolResult> {
        self.build_tool_call(name, &arguments, self.0.client_state.tool_cache.get(name))
    }

    /// Calls a tool by its definition, such as a stored one. The hints, header annotations and
    /// output schema of `tool` apply without a `tools/list` request.
    pub fn call(&self, tool: &ToolDefinition, arguments: impl Serialize) -> Call<CallToolResult> {
        self.build_tool_call(
            &tool.name,
            &arguments,
            ToolCacheLookup::Hit(ToolMetadata::from_definition(tool)),
        )
    }

    #[inline]
    fn build_tool_call(
        &self,
        name: &str,
        arguments: &impl Serialize,
        tool: ToolCacheLookup,
    ) -> Call<CallToolResult> {
        let params = Params::named("name", name).with_arguments(arguments);
        Call::new(RequestSpec { tool, ..RequestSpec::new(self, method::CALL_TOOL, params) })
    }

    /// Lists the server's resources.
    pub fn list_resources(&self) -> List<Resource> {
        List::new(self)
    }

    /// Lists the server's resource templates.
    pub fn list_resource_templates(&self) -> List<ResourceTemplate> {
        List::new(self)
    }

    /// Reads a resource.
    pub fn read_resource(&self, uri: &str) -> Call<ReadResourceResult> {
        Call::new(RequestSpec::new(self, method::READ_RESOURCE, Params::named("uri", uri)))
    }

    /// Lists the server's prompts.
    pub fn list_prompts(&self) -> List<Prompt> {
        List::new(self)
    }

    /// Gets a prompt. `arguments` serializes as an object of strings, or is `()` for none.
    pub fn get_prompt(&self, name: &str, arguments: impl Serialize) -> Call<GetPromptResult> {
        let params = Params::named("name", name).with_arguments(&arguments);
        Call::new(RequestSpec::new(self, method::GET_PROMPT, params))
    }

    /// Requests completions for `argument` of a prompt or resource template. `partial_value` is the
    /// current input, and `resolved_arguments` are the arguments that already have values.
    pub fn complete(
        &self,
        reference: Reference,
        argument: &str,
        partial_value: &str,
        resolved_arguments: &[(&str, &str)],
    ) -> Call<CompleteResult> {
        let arguments =
            resolved_arguments.iter().map(|&(key, value)| (key, value.to_owned())).collect();
        let context = CompletionContext { arguments: Some(arguments), extra: Object::new() };
        let params = Json::from(CompleteParams {
            reference,
            argument: PartialArgument {
                name: argument.to_owned(),
                value: partial_value.to_owned(),
                extra: Object::new(),
            },
            context: (!resolved_arguments.is_empty()).then_some(context),
            ..CompleteParams::default()
        });
        let spec = RequestSpec::from_payload(self, method::COMPLETE.into(), &params.into());
        Call::new(RequestSpec { needs_capability: true, ..spec })
    }

    /// Checks that the server responds, with `ping` (legacy) or `server/discover` (modern).
    pub async fn ping(&self) -> Result<()> {
        let method = if self.version().is_modern() { method::DISCOVER } else { method::PING };
        Call::<Payload>::new(RequestSpec::new(self, method, Params::new())).await.map(drop)
    }

    /// Sends a request without checking the server's capabilities, and returns the result
    /// undecoded. `params` serializes as an object, or is `()` for none.
    pub fn request(
        &self,
        method: impl Into<Cow<'static, str>>,
        params: impl Serialize,
    ) -> Call<Payload> {
        match encode_params(&params) {
            Ok(params) => self.forward(method, &params),
            Err(error) => Call::new(RequestSpec::new(self, method, Params::from_error(error))),
        }
    }

    /// Like [`request`](Self::request), for `params` received from another client. The `_meta`
    /// fields that describe that client, and its progress token, are replaced by this client's.
    pub fn forward(&self, method: impl Into<Cow<'static, str>>, params: &Payload) -> Call<Payload> {
        Call::new(RequestSpec::from_payload(self, method.into(), params))
    }

    /// Sends a notification with any method.
    pub async fn notify(
        &self,
        method: impl Into<Cow<'static, str>>,
        params: impl Serialize,
    ) -> Result<()> {
        let (method, params) = (method.into(), encode_params(&params));
        let sent = async {
            let notification = Notification::new(method.clone(), params?);
            self.0.connections.connection().await?.channel.send(notification.into()).await
        };
        sent.await.map_err(|error| error.with_operation(method).with_server(self.name()))
    }

    /// Notifies a legacy server that the roots have changed. Does nothing for a modern server,
    /// which requests the roots each time it needs them.
    pub async fn roots_changed(&self) -> Result<()> {
        if self.version().is_modern() {
            Ok(())
        } else {
            self.notify(method::ROOTS_CHANGED, ()).await
        }
    }

    /// Responds to a legacy server request received from [`Call::exchange`]. A response to a
    /// cancelled request is dropped.
    pub async fn reply(&self, response: Response) -> Result<()> {
        let connection = self.0.connections.latest();
        connection.channel.reply(response).await.map_err(|error| error.with_server(self.name()))
    }

    /// Closes the connection, ends its session and terminates any child process, within a timeout.
    /// In-flight and later calls on every clone fail, and streams end.
    pub async fn close(&self) -> Result<()> {
        self.shut_down(CloseMode::EndSession).await
    }

    /// Like [`close`](Self::close), but keeps a legacy HTTP session on the server and returns it
    /// for [`ClientBuilder::resume`].
    pub async fn detach(&self) -> Result<Option<SavedSession>> {
        self.shut_down(CloseMode::KeepSession).await.map(|()| self.session())
    }

    async fn shut_down(&self, mode: CloseMode) -> Result<()> {
        self.0.cleanup_tasks.join_all().await;
        let closed = self.0.connections.close(mode).await;
        self.0.client_state.subscribers.close();
        closed.map_err(|error| error.with_operation("close").with_server(self.name()))
    }
}

/// Encodes `params`. `()` and `None` are encoded as no params.
fn encode_params(params: &impl Serialize) -> Result<Payload> {
    let params = Payload::encode(params).map_err(ClientError::invalid_request)?;
    Ok(if params.as_bytes() == b"null" { Payload::default() } else { params })
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("name", &self.name())
            .field("version", &self.version())
            .finish_non_exhaustive()
    }
}
