//! Multi round-trip requests: non-final results and their input requests.

use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::wire::Sealed;
use super::{
    CallToolResult, ClientCapabilities, CompleteResult, ElicitRequest, GetPromptResult,
    ReadResourceResult, SamplingRequest, Task, wire_enum, wire_object,
};
use crate::__private::{check_result_value_count, check_value_count};
use crate::names::method;
use crate::{Json, JsonError, Object, Payload, RpcError};

/// A result, discriminated only by its `resultType`.
///
/// ```
/// use mcp_core::types::{CallToolResult, Reply};
/// use mcp_core::{Json, Payload};
///
/// let result: Json = r#"{"resultType":"input_required","requestState":"q"}"#.parse()?;
/// assert!(matches!(Reply::<CallToolResult>::decode(&Payload::from(result))?, Reply::InputRequired(_)));
/// # Ok::<(), mcp_core::JsonError>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub enum Reply<T> {
    /// The request is complete.
    Complete(T),
    /// The client must retry the request with input responses.
    InputRequired(Box<InputRequired>),
    /// The request continues as a task.
    Task(Box<Task>),
}

/// The final result type of a method.
pub trait MethodResult: DeserializeOwned + Sealed {
    /// The decoded `resultType` field.
    fn result_type(&self) -> Option<ResultType>;
}

macro_rules! impl_method_result {
    ($($type:ty),*) => {$(
        impl Sealed for $type {}

        impl MethodResult for $type {
            fn result_type(&self) -> Option<ResultType> {
                self.result_type.clone()
            }
        }
    )*};
}

impl_method_result!(CallToolResult, ReadResourceResult, GetPromptResult, CompleteResult, Task);

impl Sealed for Json {}

impl MethodResult for Json {
    fn result_type(&self) -> Option<ResultType> {
        self.get("resultType")
    }
}

impl<T: MethodResult> Reply<T> {
    /// Decodes `result`. A complete result is parsed only once; an unknown `resultType` is an
    /// error.
    pub fn decode(result: &Payload) -> Result<Self, JsonError> {
        check_result_value_count(result)?;
        let complete = result.decode_protocol_type::<T>();
        let kind = match &complete {
            Ok(complete) => complete.result_type(),
            Err(_) => result.get("resultType"),
        };
        match kind.unwrap_or_default() {
            ResultType::Complete => complete.map(Self::Complete),
            ResultType::InputRequired => result.decode().map(Self::InputRequired),
            ResultType::Task => result.decode().map(Self::Task),
            ResultType::Other(kind) => Err(JsonError::custom(format_args!(
                "unknown resultType `{}`",
                crate::__private::sanitize_for_display(kind.as_bytes())
            ))),
        }
    }
}

wire_enum! {
    /// The type of a result. Defaults to complete.
    pub enum ResultType {
        /// The request is complete.
        #[default]
        Complete = "complete",
        /// The server needs input first.
        InputRequired = "input_required",
        /// The request continues as a task.
        Task = "task",
    } else Other
}

wire_object! {
    /// A result that requires the client to retry the request with input responses.
    pub struct InputRequired {
        /// Always [`ResultType::InputRequired`] on the wire.
        optional "resultType" result_type: Option<ResultType>,
        /// The input requests. Each response must use the key of its request.
        optional "inputRequests" input_requests: Option<Object<InputRequest>>,
        /// Opaque state that the client must send back unchanged.
        optional "requestState" request_state: Option<String>,
        /// Metadata.
        optional "_meta" meta: Option<Json>,
    }

    /// The result of `roots/list`.
    pub struct ListRootsResult {
        /// The client's roots.
        defaulted "roots" roots: Vec<Root>,
    }

    /// A directory or file that the server may operate on.
    pub struct Root {
        /// A `file:` URI.
        required "uri" uri: String,
        /// A human-readable display name.
        optional "name" name: Option<String>,
        /// Metadata.
        optional "_meta" meta: Option<Json>,
    }
}

/// A server's request to a client: embedded in an `input_required` result, or sent as a JSON-RPC
/// request in legacy versions.
#[derive(Clone, Debug, PartialEq)]
pub enum InputRequest {
    /// An elicitation request. Its response is an [`ElicitResult`](super::ElicitResult).
    Elicit(ElicitRequest),
    /// A sampling request. Its response is a [`SamplingResult`](super::SamplingResult).
    Sample(Box<SamplingRequest>),
    /// A roots request. Its response is a [`ListRootsResult`].
    Roots,
}

impl InputRequest {
    /// Decodes a legacy server-to-client request. The error is suitable as its error response.
    pub fn decode(method: &str, params: &Payload) -> Result<Self, RpcError> {
        check_value_count(params.as_bytes())?;
        match method {
            method::ELICIT => Ok(Self::Elicit(params.decode()?)),
            method::SAMPLE => Ok(Self::Sample(params.decode()?)),
            method::LIST_ROOTS => Ok(Self::Roots),
            _ => Err(RpcError::method_not_found(method)),
        }
    }

    /// The request's method.
    pub fn method(&self) -> &'static str {
        match self {
            Self::Elicit(_) => method::ELICIT,
            Self::Sample(_) => method::SAMPLE,
            Self::Roots => method::LIST_ROOTS,
        }
    }

    /// The request's params.
    pub fn params(&self) -> Json {
        match self {
            Self::Elicit(request) => Json::of(request),
            Self::Sample(request) => Json::of(request),
            Self::Roots => Json::default(),
        }
    }

    /// The capability that this request needs, if `client` does not declare it.
    pub fn missing_capability(&self, client: &ClientCapabilities) -> Option<ClientCapabilities> {
        let path = match self {
            Self::Elicit(request) if request.is_url() => "elicitation.url",
            // A client that declares no mode supports form mode.
            Self::Elicit(_) if client.declares("elicitation.url") => "elicitation.form",
            Self::Elicit(_) => "elicitation",
            Self::Sample(request) if request.tools.is_some() || request.tool_choice.is_some() => {
                "sampling.tools"
            }
            Self::Sample(_) => "sampling",
            Self::Roots => "roots",
        };
        if client.declares(path) {
            return None;
        }
        path.rsplit('.')
            .fold(Json::default(), |inner, key| Json::default().with(key, inner))
            .decode()
            .ok()
    }
}

impl From<ElicitRequest> for InputRequest {
    fn from(request: ElicitRequest) -> Self {
        Self::Elicit(request)
    }
}

impl From<SamplingRequest> for InputRequest {
    fn from(request: SamplingRequest) -> Self {
        Self::Sample(Box::new(request))
    }
}

impl Serialize for InputRequest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map([("method", Json::from(self.method())), ("params", self.params())])
    }
}

impl<'de> Deserialize<'de> for InputRequest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = Json::deserialize(deserializer)?;
        let method: String = json.get("method").ok_or_else(|| Error::missing_field("method"))?;
        let params = json.get::<Json>("params").map(Payload::from).unwrap_or_default();
        Self::decode(&method, &params).map_err(|error| Error::custom(error.message))
    }
}
