//! The description of a request, and the encoding and sending of one attempt.

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};

use http::HeaderMap;
use mcp_core::__private::{is_hop_by_hop_key, redact_url, routing, sanitize_for_display, trace};
use mcp_core::names::{meta, method};
use mcp_core::types::TaskSupport;
use mcp_core::{Exchange, Json, Object, Payload, Request};
use serde_json::value::RawValue;

use super::Output;
use crate::client_state::ClientState;
use crate::connection::{Connection, RequestRegistration};
use crate::deadline::Timeouts;
use crate::options::Options;
use crate::params::{Params, close_object, write_field};
use crate::tool_cache::ToolCacheLookup;
use crate::{Client, ClientError, InputHandler, Outcome, Result};

pub(crate) struct RequestSpec {
    pub client: Client,
    pub method: Cow<'static, str>,
    pub method_kind: MethodKind,
    pub params: Params,
    pub tool: ToolCacheLookup,
    pub options: Option<Arc<Options>>,
    pub needs_capability: bool,
}

/// The category of a method, which determines whether it can be retried and which server messages
/// it can cause.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum MethodKind {
    Tool,
    /// Runs a server handler that may send input requests or notifications, but has no side
    /// effects.
    ReadOnly,
    /// An idempotent protocol operation, such as a list or a ping.
    Control,
    Unknown,
}

impl MethodKind {
    #[inline]
    fn from_method(method: &str) -> Self {
        match method {
            method::CALL_TOOL => Self::Tool,
            method::READ_RESOURCE | method::GET_PROMPT | method::COMPLETE => Self::ReadOnly,
            method::PING | method::DISCOVER | method::LISTEN | method::SET_LOG_LEVEL => {
                Self::Control
            }
            method::LIST_TOOLS | method::LIST_PROMPTS | method::LIST_RESOURCES => Self::Control,
            method::LIST_RESOURCE_TEMPLATES | method::SUBSCRIBE | method::UNSUBSCRIBE => {
                Self::Control
            }
            method::GET_TASK | method::UPDATE_TASK | method::CANCEL_TASK => Self::Control,
            method::TASK_RESULT | method::LIST_TASKS => Self::Control,
            method::LIST_SKILLS | method::GET_SKILL | method::READ_DIRECTORY => Self::Control,
            _ => Self::Unknown,
        }
    }
}

/// One in-flight attempt. Dropping it cancels the request.
pub(crate) struct InFlightRequest {
    pub exchange: Exchange,
    pub registration: RequestRegistration,
}

impl RequestSpec {
    #[inline]
    pub fn new(client: &Client, method: impl Into<Cow<'static, str>>, params: Params) -> Self {
        let method = method.into();
        Self {
            client: client.clone(),
            method_kind: MethodKind::from_method(&method),
            method,
            params,
            tool: ToolCacheLookup::Miss,
            options: client.1.clone(),
            needs_capability: true,
        }
    }

    /// Creates a request from encoded `params`. Fields that vary between attempts are moved to the
    /// options.
    pub fn from_payload(client: &Client, method: Cow<'static, str>, params: &Payload) -> Self {
        let mut spec = Self { needs_capability: false, ..Self::new(client, method, Params::new()) };
        spec.load_params(params);
        spec
    }

    /// Returns the params without the fields that the client adds to each attempt.
    pub fn encode_params(&self) -> Payload {
        let options = self.options();
        let mut encoded = [self.params.prefix(), &options.input_responses].concat();
        if !options.meta.is_empty() {
            let meta = serde_json::to_string(&options.meta).unwrap_or_default();
            write_field(&mut encoded, "_meta", &meta);
        }
        close_object(&mut encoded);
        Payload::from_encoded(encoded)
    }

    /// Replaces everything that [`encode_params`](Self::encode_params) returns.
    pub fn replace_params(&mut self, params: &Payload) {
        self.params = Params::new();
        let options = self.options_mut();
        (options.meta, options.input_responses) = Default::default();
        self.load_params(params);
    }

    fn load_params(&mut self, params: &Payload) {
        if let Err(cause) = self.extract_fields(params) {
            self.params.error =
                Some(ClientError::invalid_request(format!("invalid params: {cause}")));
        }
        if self.method_kind == MethodKind::Tool
            && let Some(name) = self.params.name()
        {
            self.tool = self.client_state().tool_cache.get(&name);
        }
    }

    /// Returns whether middleware runs. A request that cannot be encoded has no params to show it.
    #[inline]
    pub fn has_layers(&self) -> bool {
        !self.client_state().settings.layers.is_empty() && self.build_error().is_none()
    }

    fn extract_fields(&mut self, params: &Payload) -> Result<(), mcp_core::JsonError> {
        let name_key = routing::name_key(&self.method);
        for (key, value) in params.decode::<Object<&RawValue>>()? {
            match &*key {
                "_meta" => {
                    let fields: Option<Object<&RawValue>> = serde_json::from_str(value.get())?;
                    let forwarded =
                        fields.into_iter().flatten().filter(|(key, _)| !is_hop_by_hop_key(key));
                    let forwarded = forwarded.map(|(key, value)| Ok((key, value.get().parse()?)));
                    let forwarded = forwarded.collect::<Result<Object, mcp_core::JsonError>>()?;
                    if !forwarded.is_empty() {
                        self.options_mut().meta = forwarded;
                    }
                }
                "inputResponses" | "requestState" if self.method_kind != MethodKind::Control => {
                    let value: Json = value.get().parse()?;
                    write_field(&mut self.options_mut().input_responses, &key, value.as_str());
                }
                "task" if self.method_kind == MethodKind::Tool => {
                    self.options_mut().task = Some(value.get().parse()?);
                }
                _ => self.params.push(&key, value.get(), name_key == Some(&key)),
            }
        }
        Ok(())
    }

    #[inline]
    pub fn client_state(&self) -> &ClientState {
        &self.client.0.client_state
    }

    #[inline]
    pub fn options(&self) -> &Options {
        static DEFAULT: LazyLock<Options> = LazyLock::new(Options::default);
        self.options.as_deref().unwrap_or_else(|| &DEFAULT)
    }

    pub fn options_mut(&mut self) -> &mut Options {
        Arc::make_mut(self.options.get_or_insert_default())
    }

    pub fn input(&self) -> &InputHandler {
        self.options().input.as_ref().unwrap_or(&self.client_state().settings.input)
    }

    #[inline]
    pub fn timeouts(&self) -> Timeouts {
        let (overrides, settings) = (self.options(), &self.client_state().settings);
        Timeouts {
            idle: overrides.timeout.unwrap_or(settings.timeout),
            total: overrides
                .max_timeout
                .unwrap_or(settings.max_timeout().max(overrides.timeout.unwrap_or_default())),
            user_input: settings.input_timeout,
        }
    }

    /// Returns whether `tools/list` must be fetched before the call can be encoded correctly.
    #[inline]
    pub fn needs_definition(&self, connection: &Connection) -> bool {
        match self.tool {
            ToolCacheLookup::Hit(_) => false,
            ToolCacheLookup::Stale => true,
            ToolCacheLookup::Miss => {
                self.method_kind == MethodKind::Tool && connection.has_legacy_tasks
            }
        }
    }

    /// Returns whether the request is sent as a 2025-11-25 task.
    #[inline]
    pub fn requests_legacy_task(&self, connection: &Connection) -> bool {
        let options = self.options();
        connection.has_legacy_tasks
            && match self.tool.metadata().map(|metadata| metadata.task) {
                Some(TaskSupport::Required) => true,
                Some(TaskSupport::Optional) => options.prefers_task || options.task.is_some(),
                Some(TaskSupport::Forbidden) | None => false,
            }
    }

    /// Returns the params or options error that prevents the request from being sent.
    #[inline]
    pub fn build_error(&self) -> Option<&ClientError> {
        self.params.error.as_ref().or(self.options().error.as_ref())
    }

    #[inline]
    pub fn send(&mut self, connection: Arc<Connection>) -> Result<InFlightRequest> {
        if self.needs_capability {
            connection.check_capability(&self.method)?;
        }
        let id = self.client_state().next_id();
        let is_control =
            self.method_kind == MethodKind::Control && self.options().raw_queue.is_none();
        let progress_token = (!is_control).then_some(id);

        let (extra_fields, mut meta) =
            (self.extra_fields(&connection), self.build_meta_fields(&connection));
        let mut headers = self.headers(&connection)?;
        if let Some(propagator) = trace::PROPAGATOR.get()
            && self.client_state().settings.trace_context.is_none()
        {
            super::span::inject_context(*propagator, &mut meta, &mut headers);
        }
        let declared = self.options.as_ref().and_then(|options| options.capabilities.as_ref());
        let write_meta = |out: &mut Vec<u8>| connection.request_meta.write(out, &meta, declared);
        let params = self.params.finish(&extra_fields, write_meta, progress_token);
        let mut request = Request::new(id, self.method.clone(), params);
        request.route.headers = headers;
        if connection.has_routing_headers {
            request.route.name = self.params.name();
        }

        let registration = match is_control {
            true => RequestRegistration::untracked(connection, id),
            false => {
                let task_id = (self.method == method::TASK_RESULT).then(|| self.params.name());
                let task_id = task_id.flatten().map(|task_id| task_id.to_string());
                RequestRegistration::register(connection, id, self.options.as_ref(), task_id)
            }
        };
        Ok(InFlightRequest {
            exchange: registration.connection.channel.transport.call(request),
            registration,
        })
    }

    #[inline]
    fn extra_fields(&self, connection: &Connection) -> Vec<u8> {
        let mut fields = self.options().input_responses.clone();
        if self.requests_legacy_task(connection) {
            write_field(
                &mut fields,
                "task",
                self.options().task.as_ref().map_or("{}", Json::as_str),
            );
        }
        fields
    }

    /// Returns the `_meta` fields that are specific to this request.
    #[inline]
    fn build_meta_fields(&self, connection: &Connection) -> Object {
        let settings = &self.client_state().settings;
        let mut fields = Object::new();
        if let Some(options) = &self.options {
            let overrides = options.meta.iter().filter(|(key, _)| *key != meta::PROGRESS_TOKEN);
            fields = overrides.map(|(key, value)| (key, value.clone())).collect();
            let version = connection.negotiated.version;
            if version.is_modern() {
                if options.capabilities.is_some() {
                    fields.remove(meta::CLIENT_CAPABILITIES);
                } else if let Some(input) = &options.input {
                    let capabilities = settings.capabilities(version, input);
                    fields.insert(meta::CLIENT_CAPABILITIES, capabilities.into());
                }
                if let Some(level) = options.log_level {
                    fields.insert(meta::LOG_LEVEL, level.as_str().into());
                }
            }
        }
        if let Some(inject) = &settings.trace_context {
            inject(&mut fields);
        }
        fields
    }

    #[inline]
    fn headers(&self, connection: &Connection) -> Result<Option<Box<HeaderMap>>> {
        let overrides = &self.options().headers;
        let header_params =
            self.tool.metadata().and_then(|metadata| metadata.header_params.as_deref());
        let Some(header_params) = header_params.filter(|_| connection.has_routing_headers) else {
            return Ok((!overrides.is_empty()).then(|| Box::new(overrides.clone())));
        };
        let header_params = header_params.as_ref().map_err(ClientError::invalid_request)?;
        let mut headers = overrides.clone();
        headers.extend(
            header_params
                .headers(&self.params.arguments())
                .map_err(ClientError::invalid_request)?,
        );
        Ok(Some(Box::new(headers)))
    }

    /// Validates a tool result against the tool's output schema.
    #[inline]
    pub fn validate_output<T: Output>(&self, output: T) -> Result<T> {
        #[cfg(feature = "validate")]
        if let Some(schema) =
            self.tool.metadata().and_then(|metadata| metadata.output_schema.as_ref())
            && let Some(result) = output.as_tool_result()
        {
            crate::validate::validate_result(self.client_state(), schema, result, || {
                self.operation()
            })?;
        }
        Ok(output)
    }

    /// Adds the server name and the operation to `error`.
    #[cold]
    pub fn add_error_context(&self, error: ClientError) -> ClientError {
        let has_side_effects = matches!(self.method_kind, MethodKind::Tool | MethodKind::Unknown);
        let error = error.with_operation(self.operation()).with_server(&self.client_state().name);
        match error.outcome() {
            Outcome::Unknown if has_side_effects => {
                error.with_note("outcome unknown: it may have run")
            }
            _ => error,
        }
    }

    fn operation(&self) -> String {
        // Omit task ids and URI queries, which may be secrets.
        let name = self.params.name().filter(|_| self.method_kind != MethodKind::Control);
        match name.as_deref().map(redact_url) {
            Some(name) => format!("{} `{}`", self.method, sanitize_for_display(name.as_bytes())),
            None => sanitize_for_display(self.method.as_bytes()),
        }
    }
}
