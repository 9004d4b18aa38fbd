//! Encodes results, adding the fields that the client's protocol version requires in every result.

use std::io::Write;

use mcp_core::__private::{check_result_value_count, sanitize_for_display};
use mcp_core::names::{meta, method};
use mcp_core::types::{CacheScope, CallToolResult, Content, Implementation};
use mcp_core::{Json, JsonError, Payload, RpcError};
use mcp_tools::ToolOutput;
use serde::Serialize;
use serde_json::value::RawValue;

use crate::request::{ParsedRequest, RpcResult};
use crate::version_compat;

/// The TTL and scope with which a client can cache a result.
#[derive(Clone, Copy, Default)]
pub(crate) struct CacheHints {
    pub ttl_ms: u64,
    pub scope: CacheScope,
}

/// The pre-encoded server name and version for `_meta`.
#[derive(Clone)]
pub(crate) struct EncodedServerInfo {
    info: Json,
    meta: Json,
}

impl EncodedServerInfo {
    pub fn new(info: &Implementation) -> Self {
        // Omit icons: they can be large, and this is sent in every result.
        let info = Json::from(Implementation::new(&info.name, &info.version));
        Self { meta: Json::default().with(meta::SERVER_INFO, info.clone()), info }
    }
}

/// The fields that are appended to a result's method-specific fields.
#[derive(Default)]
pub(crate) struct ResultSuffix {
    /// The JSON-encoded `resultType`, or `None` for `"complete"`.
    pub result_type: Option<String>,
    pub meta: Option<Json>,
    pub cache: Option<CacheHints>,
}

impl ResultSuffix {
    pub fn from_meta(meta: Option<Json>) -> Self {
        Self { meta, ..Self::default() }
    }

    pub fn from_result_type(result_type: &str) -> Self {
        Self { result_type: Some(format!("\"{result_type}\"")), ..Self::default() }
    }
}

const COMPLETE: &str = r#""complete""#;

/// Extra capacity for the suffix and the JSON syntax of a small result, to avoid reallocation.
pub(crate) const RESULT_OVERHEAD_BYTES: usize = 256;

/// Encodes results for the method and protocol version of `request`.
#[derive(Clone, Copy)]
pub(crate) struct ResultEncoder<'a> {
    pub request: &'a ParsedRequest,
    pub server_info: &'a EncodedServerInfo,
}

impl ResultEncoder<'_> {
    /// Encodes the empty result.
    pub fn encode_empty(&self) -> RpcResult {
        self.encode_result(&Json::default(), ResultSuffix::default())
    }

    /// Encodes `body`, which must serialize to an object that has none of the fields of `suffix`.
    pub fn encode_result(&self, body: &impl Serialize, suffix: ResultSuffix) -> RpcResult {
        self.encode_with_capacity(body, suffix, 0)
    }

    fn encode_with_capacity(
        &self,
        body: &impl Serialize,
        suffix: ResultSuffix,
        size: usize,
    ) -> RpcResult {
        let mut out = Vec::with_capacity(size + RESULT_OVERHEAD_BYTES);
        serde_json::to_writer(&mut out, body).map_err(malformed_result_error)?;
        out.pop();
        Ok(self.finish_object(out, suffix))
    }

    /// Appends `suffix` and the closing brace to the unterminated JSON object in `out`.
    pub fn finish_object(&self, mut out: Vec<u8>, suffix: ResultSuffix) -> Payload {
        let mut field = |key: &str, value: &str| append_field(&mut out, key, value);
        if self.request.version.is_modern() {
            let server_info = self.server_info;
            let handler_meta = suffix.meta.map(|handler_meta| {
                match handler_meta.get::<&RawValue>(meta::SERVER_INFO) {
                    Some(_) if self.request.method == method::DISCOVER => handler_meta,
                    _ => handler_meta.with(meta::SERVER_INFO, server_info.info.clone()),
                }
            });
            field(r#""resultType":"#, suffix.result_type.as_deref().unwrap_or(COMPLETE));
            field(r#""_meta":"#, handler_meta.as_ref().unwrap_or(&server_info.meta).as_str());
            if let Some(CacheHints { ttl_ms, scope }) = suffix.cache {
                // Writing to a `Vec` cannot fail.
                let _ = write!(out, r#","ttlMs":{ttl_ms},"cacheScope":"{scope}""#);
            }
        } else if let Some(meta) = suffix.meta {
            field(r#""_meta":"#, meta.as_str());
        }
        out.push(b'}');
        Payload::from_encoded(out)
    }

    pub fn encode_tool_output(&self, output: ToolOutput) -> RpcResult {
        match output {
            ToolOutput::Typed(result) => self.encode_tool_result(result),
            ToolOutput::Raw(result) => self.encode_raw(result),
        }
    }

    pub fn encode_tool_result(&self, mut result: CallToolResult) -> RpcResult {
        version_compat::convert_tool_result(&mut result, self.request.version);
        result.result_type = None;
        let suffix = ResultSuffix::from_meta(result.meta.take());
        let blocks = result.content.iter().map(|block| match block {
            // Reserve 12.5% extra for escape sequences.
            Content::Text(block) => block.text.len() + block.text.len() / 8,
            Content::Image(block) | Content::Audio(block) => block.data.len(),
            _ => 0,
        });
        let structured = result.structured_content.as_ref().map_or(0, |json| json.as_str().len());
        self.encode_with_capacity(&result, suffix, blocks.sum::<usize>() + structured)
    }

    /// Forwards an already encoded result, parsing only its top-level fields.
    pub fn encode_raw(&self, mut result: Payload) -> RpcResult {
        if memchr::memchr2(b'\n', b'\r', result.as_bytes()).is_some() {
            result = result.validate().map_err(malformed_result_error)?;
        }
        let mut out = Vec::with_capacity(result.as_bytes().len() + RESULT_OVERHEAD_BYTES);
        out.push(b'{');
        let (mut result_type, mut result_meta, mut content, mut structured) =
            (None, None, None, None);
        let (mut ttl, mut scope) = (None, None);
        let is_cacheable = is_cacheable(&self.request.method);
        let scan_result = result.for_each_field(|field| {
            let value = Some(field.value).filter(|json| *json != "null");
            match &*field.key {
                "resultType" => return result_type = value.filter(|json| *json != COMPLETE),
                "_meta" => return result_meta = value.filter(|json| !has_only_server_info(json)),
                "ttlMs" if is_cacheable => return ttl = Some(field),
                "cacheScope" if is_cacheable => return scope = Some(field),
                "content" => content = Some(field.value),
                "structuredContent" => structured = Some(field.value),
                _ => {}
            }
            append_field(&mut out, field.text, "");
        });
        scan_result.map_err(malformed_result_error)?;
        if self.request.method == method::CALL_TOOL
            && !version_compat::needs_no_conversion(content, structured, self.request.version)
        {
            check_result_value_count(&result).map_err(malformed_result_error)?;
            return self.encode_tool_result(result.decode().map_err(malformed_result_error)?);
        }
        let cache = (is_cacheable && result_type.is_none()).then(|| CacheHints {
            ttl_ms: ttl.take().and_then(|ttl| ttl.value.parse().ok()).unwrap_or(0),
            scope: (scope.take().and_then(|scope| serde_json::from_str(scope.value).ok()))
                .unwrap_or_default(),
        });
        // With any other `resultType` these fields are not cache hints, so forward them unchanged.
        ttl.iter().chain(&scope).for_each(|field| append_field(&mut out, field.text, ""));
        let meta = result_meta.and_then(|json| json.parse().ok());
        Ok(self.finish_object(
            out,
            ResultSuffix { result_type: result_type.map(str::to_owned), meta, cache },
        ))
    }
}

/// Appends a field, whose text is `start` followed by `end`, to an unterminated JSON object.
fn append_field(out: &mut Vec<u8>, start: &str, end: &str) {
    if out.len() > 1 {
        out.push(b',');
    }
    out.extend_from_slice(start.as_bytes());
    out.extend_from_slice(end.as_bytes());
}

/// Whether the `_meta` object `json` contains only the server info, as in most modern results.
fn has_only_server_info(json: &str) -> bool {
    let value = json.strip_prefix("{\"").and_then(|rest| rest.strip_prefix(meta::SERVER_INFO));
    let value = value.and_then(|rest| rest.strip_prefix("\":{")?.strip_suffix("}}"));
    // A second field could only start after a closing brace.
    value.is_some_and(|inside| memchr::memchr(b'}', inside.as_bytes()).is_none())
}

fn is_cacheable(name: &str) -> bool {
    use method::*;
    matches!(
        name,
        DISCOVER
            | LIST_TOOLS
            | LIST_PROMPTS
            | LIST_RESOURCES
            | LIST_RESOURCE_TEMPLATES
            | READ_RESOURCE
    )
}

pub(crate) fn malformed_result_error(cause: JsonError) -> RpcError {
    let cause = sanitize_for_display(cause.to_string().as_bytes());
    RpcError::internal(format!("The handler's result is malformed: {cause}"))
}
