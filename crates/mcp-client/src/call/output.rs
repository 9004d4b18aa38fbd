//! Result types of a call, and their decoding.

use std::sync::LazyLock;

use mcp_core::__private::check_result_value_count;
use mcp_core::types::{
    CallToolResult, CompleteResult, GetPromptResult, ReadResourceResult, Reply, ResultType,
};
use mcp_core::{JsonError, Payload};
use memchr::memmem::Finder;

/// The result type of a method. The trait is not exported, so only this crate implements it.
pub trait Output: Sized + Send + 'static {
    /// Whether results of this type can be cached when the server sets `ttlMs`.
    const IS_CACHEABLE: bool = false;

    /// Decodes a result by its `resultType`.
    fn decode(result: &Payload) -> Result<Reply<Self>, JsonError>;

    /// Returns the cache TTL in milliseconds.
    fn ttl_ms(&self) -> Option<u64> {
        None
    }

    /// Returns `self` if it is a decoded tool result.
    fn as_tool_result(&self) -> Option<&CallToolResult> {
        None
    }

    /// Returns whether `self` is a tool result with `isError`.
    fn is_tool_error(&self) -> bool {
        self.as_tool_result().is_some_and(CallToolResult::is_error)
    }
}

impl Output for CallToolResult {
    #[inline]
    fn decode(result: &Payload) -> Result<Reply<Self>, JsonError> {
        let mut reply = Reply::<Self>::decode(result)?;
        // `toolResult` is the format from before 2024-11-05, which a few servers still send.
        if let Reply::Complete(result) = &mut reply
            && result.content.is_empty()
            && result.structured_content.is_none()
        {
            result.structured_content = result.extra.remove("toolResult");
        }
        Ok(reply)
    }

    fn as_tool_result(&self) -> Option<&CallToolResult> {
        Some(self)
    }
}

impl Output for ReadResourceResult {
    const IS_CACHEABLE: bool = true;

    fn decode(result: &Payload) -> Result<Reply<Self>, JsonError> {
        Reply::decode(result)
    }

    fn ttl_ms(&self) -> Option<u64> {
        self.ttl_ms
    }
}

impl Output for GetPromptResult {
    fn decode(result: &Payload) -> Result<Reply<Self>, JsonError> {
        Reply::decode(result)
    }
}

impl Output for CompleteResult {
    fn decode(result: &Payload) -> Result<Reply<Self>, JsonError> {
        Reply::decode(result)
    }
}

impl Output for Payload {
    fn decode(result: &Payload) -> Result<Reply<Self>, JsonError> {
        const KEY: &str = r#""resultType""#;
        static FINDER: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(KEY));

        // A substring search avoids parsing a large result to read one field.
        let text = result.as_bytes();
        let is_complete_at =
            |offset: usize| text[offset + KEY.len()..].starts_with(br#":"complete""#);
        let is_complete = FINDER.find_iter(text).all(is_complete_at);
        let result_type = if is_complete { None } else { result.get("resultType") };
        if matches!(result_type, Some(ResultType::InputRequired | ResultType::Task)) {
            check_result_value_count(result)?;
        }
        match result_type {
            None | Some(ResultType::Complete) => Ok(Reply::Complete(result.clone())),
            Some(ResultType::InputRequired) => result.decode().map(Reply::InputRequired),
            Some(ResultType::Task) => result.decode().map(Reply::Task),
            Some(ResultType::Other(result_type)) => Err(unexpected_result_type(&result_type)),
        }
    }

    fn is_tool_error(&self) -> bool {
        self.get("isError") == Some(true)
    }
}

pub(crate) fn unexpected_result_type(result_type: &str) -> JsonError {
    serde::de::Error::custom(format_args!("unexpected resultType `{result_type}`"))
}
