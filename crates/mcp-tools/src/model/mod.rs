//! The language model interface of the tool loop, and its request and response types.

mod call_ids;
mod error;
mod error_response;
#[doc(hidden)]
pub(crate) mod family;
mod generation;
mod message;
mod request;
mod request_media;
mod response;
mod sampler;
mod scripted;
mod span;

use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryFutureExt};

pub(crate) use self::call_ids::CallIds;
pub use self::error::{ModelError, ModelErrorKind};
pub(crate) use self::generation::{DEFAULT_MODEL_RETRIES, Generation, has_content};
pub use self::message::{
    Attachment, ChatMessage, ChatPart, ChatRole, Image, ProviderState, Reasoning, ToolCall,
    ToolReply,
};
pub use self::request::{ModelRequest, ModelSettings, ResponseFormat, ToolChoice, ToolSpec};
pub(crate) use self::request_media::RejectedMedia;
pub use self::response::{FinishReason, ModelDelta, ModelResponse, Usage};
pub use self::sampler::Sampler;
pub use self::scripted::ScriptedModel;
use crate::provider::Provider;

/// A model that continues a conversation, and may request tool calls.
///
/// `mcp-genai` and `mcp-rig` implement it for real providers, and [`ScriptedModel`] is a mock for
/// tests. An implementation needs one method:
///
/// ```
/// use futures_util::future::BoxFuture;
/// use mcp_tools::model::{LanguageModel, ModelError, ModelRequest, ModelResponse};
///
/// struct EchoModel;
///
/// impl LanguageModel for EchoModel {
///     fn generate<'a>(&'a self, request: &'a ModelRequest) -> BoxFuture<'a, Result<ModelResponse, ModelError>> {
///         let last = request.messages.last().map(|message| message.text());
///         Box::pin(async move { Ok(ModelResponse::from_text(last.unwrap_or_default())) })
///     }
/// }
/// ```
pub trait LanguageModel: Send + Sync {
    /// The provider whose name and schema rules a request must satisfy.
    fn provider(&self) -> Provider {
        Provider::Portable
    }

    /// The model's name at its provider, for spans and metrics.
    fn model_name(&self) -> Option<&str> {
        None
    }

    /// Whether the model accepts an [`Attachment`] of `mime_type` in a tool reply. The loop replaces
    /// any other attachment with a notice.
    fn supports_attachment(&self, mime_type: &str) -> bool {
        let _ = mime_type;
        false
    }

    /// The size of the model's context window in tokens, if it is known.
    fn context_window(&self) -> Option<u64> {
        None
    }

    /// Generates the model's next response. Dropping the future cancels the request.
    ///
    /// A tool call with malformed arguments is not an error: it is returned unchanged, so that the
    /// parse error can be sent to the model.
    fn generate<'a>(
        &'a self,
        request: &'a ModelRequest,
    ) -> BoxFuture<'a, Result<ModelResponse, ModelError>>;

    /// Streams the same response, ending with [`ModelDelta::Finish`] or an error.
    ///
    /// The default implementation awaits [`generate`](Self::generate), and then yields each part as
    /// one delta.
    fn stream<'a>(
        &'a self,
        request: &'a ModelRequest,
    ) -> BoxStream<'a, Result<ModelDelta, ModelError>> {
        self.generate(request)
            .map_ok(|response| stream::iter(response.into_deltas()).map(Ok))
            .try_flatten_stream()
            .boxed()
    }
}

macro_rules! impl_for_pointers {
    ($($pointer:ty),*) => {$(
        impl<M: LanguageModel + ?Sized> LanguageModel for $pointer {
            fn provider(&self) -> Provider {
                (**self).provider()
            }

            fn model_name(&self) -> Option<&str> {
                (**self).model_name()
            }

            fn supports_attachment(&self, mime_type: &str) -> bool {
                (**self).supports_attachment(mime_type)
            }

            fn context_window(&self) -> Option<u64> {
                (**self).context_window()
            }

            fn generate<'a>(&'a self, request: &'a ModelRequest) -> BoxFuture<'a, Result<ModelResponse, ModelError>> {
                (**self).generate(request)
            }

            fn stream<'a>(&'a self, request: &'a ModelRequest) -> BoxStream<'a, Result<ModelDelta, ModelError>> {
                (**self).stream(request)
            }
        }
    )*};
}

impl_for_pointers!(&M, Box<M>, Arc<M>);
