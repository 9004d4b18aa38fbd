//! Anthropic's Messages API.

mod request;
mod response;

pub(crate) use self::request::{THINKING_BINDING_BETA, build_thinking_config, encode_request};
pub(crate) use self::response::AnthropicDecoder;
