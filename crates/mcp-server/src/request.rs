//! Parses a request in one pass and resolves its protocol version.

use std::borrow::Cow;

use mcp_core::__private::{RequestMeta, routing, sanitize_for_display};
use mcp_core::names::{meta, method};
use mcp_core::types::LogLevel;
use mcp_core::{Caller, Json, Object, Payload, Request, RequestId, RpcError, Session, Version};
use mcp_tools::__private::serving::RequestInfo;
use mcp_tools::Context;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

pub(crate) type RpcResult = Result<Payload, RpcError>;

/// A request and its handler context. It has no access to the server's state.
pub(crate) struct ParsedRequest {
    pub cx: Context,
    pub version: Version,
    pub id: RequestId,
    pub method: Cow<'static, str>,
    pub params: Payload,
    /// The name of the target tool or prompt, the resource URI, or the task ID.
    name: Option<String>,
    arguments: Option<Json>,
    /// Whether the params contain `inputResponses` or `requestState`.
    pub is_retry: bool,
    /// Whether the params contain `task`, with which a 2025-11-25 client requests task execution.
    pub has_task_param: bool,
    /// The value of [`Server::mask_errors`](crate::Server::mask_errors).
    pub masks_errors: bool,
}

/// The fields that `tools/call` needs. Other fields are parsed on demand.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
struct Params<'a> {
    name: Option<String>,
    arguments: Option<Json>,
    input_responses: Option<IgnoredAny>,
    request_state: Option<IgnoredAny>,
    task: Option<IgnoredAny>,
    #[serde(borrow, rename = "_meta")]
    meta: Option<RequestMeta<'a>>,
}

/// The params of any other method, whose fields other than `_meta` can have any type.
#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct AnyParams<'a> {
    #[serde(borrow, rename = "_meta")]
    meta: Option<RequestMeta<'a>>,
}

impl ParsedRequest {
    pub fn parse(request: Request, caller: Caller) -> Result<Self, RpcError> {
        let Request { id, method, params: payload, route } = request;
        let mut params = match &*method {
            method::CALL_TOOL | method::GET_PROMPT | method::READ_RESOURCE => {
                payload.decode_protocol_type()?
            }
            _ => Params { meta: payload.decode::<AnyParams>()?.meta, ..Params::default() },
        };
        let name = match routing::name_key(&method) {
            Some("name") => params.name,
            key => key.and_then(|key| payload.get(key)),
        };
        let meta = params.meta.take().unwrap_or_default();
        // An in-process client supplies `route` directly, so only HTTP headers need validation.
        if caller.http.is_some() {
            route.check(meta.version.as_deref(), name.as_deref())?;
        }
        let (version, log_level) = resolve_version_and_log_level(&meta, &method, &caller)?;
        let cx = Context::from(RequestInfo {
            capabilities: meta.capabilities,
            has_plain_meta: !meta.has_end_to_end_fields,
            caller,
            version: Some(version),
            log_level,
            progress_token: meta.progress_token,
            params: payload.clone(),
        });
        Ok(Self {
            cx,
            version,
            id,
            method,
            name,
            arguments: params.arguments,
            is_retry: params.input_responses.is_some() || params.request_state.is_some(),
            has_task_param: params.task.is_some(),
            masks_errors: false,
            params: payload,
        })
    }

    /// The name of the target tool or prompt, the resource URI, or the task ID.
    pub fn name(&self) -> Result<&str, RpcError> {
        self.name
            .as_deref()
            .ok_or_else(|| missing_param_error(routing::name_key(&self.method).unwrap_or("name")))
    }

    /// Takes the `arguments` that were parsed with the request.
    pub fn take_arguments(&mut self) -> Option<Json> {
        self.arguments.take()
    }

    /// Parses `arguments` again, for a round after the first.
    pub fn parse_arguments(&self) -> Json {
        self.params.get::<Option<Json>>("arguments").flatten().unwrap_or_default()
    }

    /// Parses the field `key` of the params. Fails if it has the wrong type.
    pub fn parse_field<T: serde::de::DeserializeOwned>(
        &self,
        key: &str,
    ) -> Result<Option<T>, RpcError> {
        let fields: Object<&RawValue> = self.params.decode()?;
        let Some(field) = fields.get(key) else { return Ok(None) };
        serde_json::from_str(field.get()).map_err(|cause| {
            let cause = sanitize_for_display(cause.to_string().as_bytes());
            RpcError::invalid_params(format!("Invalid `{key}`: {cause}"))
        })
    }

    /// Parses the field `key` of the params. Fails if it is missing or has the wrong type.
    pub fn require_field<T: serde::de::DeserializeOwned>(&self, key: &str) -> Result<T, RpcError> {
        self.parse_field(key)?.ok_or_else(|| missing_param_error(key))
    }

    /// The principal that can use the request state or task that this request creates. `None` for
    /// an unauthenticated caller, in which case possession of the unguessable value grants access.
    pub fn principal_key(&self) -> Option<String> {
        self.cx.identity().map(mcp_core::Identity::principal_key)
    }

    pub fn require_session(&self) -> Result<&Session, RpcError> {
        self.cx.caller().session.as_ref().ok_or_else(|| {
            let method = sanitize_for_display(self.method.as_bytes());
            RpcError::invalid_request(format!(
                "`{method}` requires a session; send `initialize` first"
            ))
        })
    }

    /// Fails unless the caller has all `required` scopes. A local caller with no identity is exempt.
    pub fn check_scopes(&self, required: &[String]) -> Result<(), RpcError> {
        let is_allowed = match self.cx.identity() {
            Some(identity) => required.iter().all(|scope| identity.scopes.contains(scope)),
            None => required.is_empty() || self.cx.caller().is_local,
        };
        if is_allowed { Ok(()) } else { Err(RpcError::insufficient_scope(required)) }
    }
}

/// Returns the protocol version of the response and the minimum log level.
fn resolve_version_and_log_level(
    meta: &RequestMeta<'_>,
    method: &str,
    caller: &Caller,
) -> Result<(Version, Option<LogLevel>), RpcError> {
    let requested = meta.version.as_ref().map(|text| {
        text.parse::<Version>().map_err(|_| RpcError::unsupported_version(text, &Version::ALL))
    });
    let missing_key_error =
        |key| RpcError::invalid_params(format!("Missing required `_meta` key `{key}`"));
    match requested.transpose()? {
        Some(version) if version.is_modern() => {
            if meta.has_capabilities() {
                Ok((version, meta.log_level))
            } else {
                Err(missing_key_error(meta::CLIENT_CAPABILITIES))
            }
        }
        None if matches!(method, method::DISCOVER | method::LISTEN) => {
            Err(missing_key_error(meta::PROTOCOL_VERSION))
        }
        requested => {
            let session = caller.session.as_ref();
            let (negotiated, level) =
                session.map_or((None, None), |s| s.read(|state| (state.version, state.log_level)));
            if negotiated.or(requested).is_none() && meta.capabilities.is_some() {
                return Err(missing_key_error(meta::PROTOCOL_VERSION));
            }
            // Also serve a client that skips the handshake, such as a user at a terminal.
            let version = negotiated.or(requested).unwrap_or(Version::LATEST_LEGACY);
            Ok((version, Some(level.unwrap_or(LogLevel::Info))))
        }
    }
}

fn missing_param_error(key: &str) -> RpcError {
    RpcError::invalid_params(format!("Missing required parameter `{key}`"))
}

/// Builds the error for an unknown `name`. `kind` is the item type, such as "tool".
pub(crate) fn unknown_item_error(kind: &str, name: &str) -> RpcError {
    RpcError::invalid_params(format!("Unknown {kind}: {}", sanitize_for_display(name.as_bytes())))
}
