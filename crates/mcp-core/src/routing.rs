//! The HTTP headers that mirror a request's body, so that proxies can route it without parsing the
//! body.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;

use crate::__private::{parse_value, sanitize_for_display};
use crate::names::{meta, method};
use crate::{Json, RpcError};

/// `MCP-Protocol-Version`
pub const PROTOCOL_VERSION: HeaderName = HeaderName::from_static("mcp-protocol-version");
/// `Mcp-Method`
pub const METHOD: HeaderName = HeaderName::from_static("mcp-method");
/// `Mcp-Name`
pub const NAME: HeaderName = HeaderName::from_static("mcp-name");
/// `Mcp-Session-Id`
pub const SESSION_ID: HeaderName = HeaderName::from_static("mcp-session-id");
/// `Last-Event-ID`
pub const LAST_EVENT_ID: HeaderName = HeaderName::from_static("last-event-id");

const ANNOTATION: &str = "x-mcp-header";

/// Returns the key of the param that `Mcp-Name` mirrors for `method`.
pub fn name_key(method: &str) -> Option<&'static str> {
    match method {
        method::CALL_TOOL | method::GET_PROMPT => Some("name"),
        method::READ_RESOURCE => Some("uri"),
        method::GET_TASK | method::UPDATE_TASK | method::CANCEL_TASK => Some("taskId"),
        _ => None,
    }
}

/// Checks that the version and name in `headers` match the `version` and `name` from the params.
#[inline]
pub fn validate_headers(
    headers: (&str, Option<&str>),
    version: Option<&str>,
    name: Option<&str>,
) -> Result<(), RpcError> {
    match version {
        None => {
            Err(RpcError::invalid_params(format!("_meta is missing {}", meta::PROTOCOL_VERSION)))
        }
        Some(version) if version != headers.0 => Err(RpcError::header_mismatch(
            "The header MCP-Protocol-Version must match the version in _meta",
        )),
        Some(_) if name != headers.1 => Err(RpcError::header_mismatch(
            "The header Mcp-Name must match the name, URI or task id in the params",
        )),
        Some(_) => Ok(()),
    }
}

/// Encodes `text` as a header value: verbatim if that is safe, otherwise wrapped in Base64.
///
/// ```
/// use mcp_core::__private::routing::{decode_value, encode_value};
///
/// assert_eq!(encode_value("größe"), "=?base64?Z3LDtsOfZQ==?=");
/// assert_eq!(decode_value(&encode_value("a\r\nb")).as_deref(), Some("a\r\nb"));
/// ```
pub fn encode_value(text: &str) -> HeaderValue {
    let is_plain =
        text.bytes().all(|byte| matches!(byte, b' '..=b'~')) && text.trim_ascii() == text;
    let value = if is_plain && unwrap_base64(text).is_none() {
        HeaderValue::from_str(text)
    } else {
        HeaderValue::try_from(format!("=?base64?{}?=", BASE64_STANDARD.encode(text)))
    };
    // Both forms are visible ASCII, which is always a valid header value.
    value.unwrap_or(HeaderValue::from_static(""))
}

/// The inverse of [`encode_value`]. Returns `None` if `value` is not ASCII or its Base64 is
/// invalid.
pub fn decode_value(value: &HeaderValue) -> Option<Cow<'_, str>> {
    let text = value.to_str().ok()?.trim_ascii();
    match unwrap_base64(text) {
        Some(encoded) => {
            String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok().map(Cow::Owned)
        }
        None => Some(Cow::Borrowed(text)),
    }
}

fn unwrap_base64(text: &str) -> Option<&str> {
    text.strip_prefix("=?base64?")?.strip_suffix("?=")
}

/// The arguments of one tool that `x-mcp-header` mirrors into `Mcp-Param-*` headers.
///
/// ```
/// use mcp_core::__private::routing::HeaderParams;
///
/// let schema = r#"{"properties":{"region":{"type":"string","x-mcp-header":"Region"}}}"#.parse()?;
/// let params = HeaderParams::from_schema(&schema)?;
/// assert_eq!(params.headers(&r#"{"region":"eu"}"#.parse()?)?["mcp-param-region"], "eu");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HeaderParams(Vec<HeaderParam>);

#[derive(Clone, Debug, PartialEq)]
struct HeaderParam {
    header: HeaderName,
    path: Vec<String>,
}

/// Maximum number of mirrored arguments. More would exceed the header limits of HTTP servers.
const MAX_HEADER_PARAMS: usize = 64;

impl HeaderParams {
    /// Collects the annotations in a tool's input `schema`. The error names the rule that an
    /// annotation violates, which makes the tool invalid over HTTP.
    pub fn from_schema(schema: &Json) -> Result<Self, String> {
        static FINDER: std::sync::LazyLock<memchr::memmem::Finder<'static>> =
            std::sync::LazyLock::new(|| memchr::memmem::Finder::new(ANNOTATION));
        let mut params = Self::default();
        if FINDER.find(schema.as_str().as_bytes()).is_some() {
            let root = parse_value(schema.as_str()).map_err(|cause| cause.to_string())?;
            params.collect_annotations(&root, Some(&[]))?;
        }
        Ok(params)
    }

    /// Whether the tool mirrors no argument.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Builds the headers for `arguments`. The error names an argument that cannot be encoded as a
    /// header.
    pub fn headers(&self, arguments: &Json) -> Result<HeaderMap, String> {
        let mut headers = HeaderMap::new();
        for param in &self.0 {
            if let Some(value) = param.find_value(arguments) {
                let text = format_header_value(&value).ok_or_else(|| {
                    format!(
                        "`{}` must be a string, a boolean or an integer below 2^53",
                        param.path.join(".")
                    )
                })?;
                headers.insert(&param.header, encode_value(&text));
            }
        }
        Ok(headers)
    }

    /// Validates `headers` against `arguments`, as the specification requires of servers.
    pub fn check(&self, arguments: &Json, headers: &HeaderMap) -> Result<(), RpcError> {
        for param in &self.0 {
            let mut header_values = headers.get_all(&param.header).iter();
            let is_match =
                match (param.find_value(arguments), header_values.next(), header_values.next()) {
                    (None, None, _) => true,
                    (Some(value), Some(header), None) => decode_value(header).is_some_and(|text| {
                        let number = value.decode::<f64>().ok();
                        format_header_value(&value).is_some_and(|expected| {
                            expected == text || (number.is_some() && number == text.parse().ok())
                        })
                    }),
                    _ => false,
                };
            if !is_match {
                let (header, path) = (&param.header, param.path.join("."));
                return Err(RpcError::header_mismatch(format!(
                    "The header {header} must mirror the argument `{path}`"
                )));
            }
        }
        Ok(())
    }

    /// Traverses `schema`. `path` is `None` below any keyword other than `properties`.
    fn collect_annotations(&mut self, schema: &Value, path: Option<&[&str]>) -> Result<(), String> {
        let fields = match schema {
            Value::Array(schemas) => {
                return schemas
                    .iter()
                    .try_for_each(|schema| self.collect_annotations(schema, None));
            }
            Value::Object(fields) => fields,
            _ => return Ok(()),
        };
        for (keyword, value) in fields {
            match (keyword.as_str(), value) {
                (ANNOTATION, _) => self.add_param(value, &schema["type"], path)?,
                // These keywords contain data, not schemas.
                ("const" | "default" | "enum" | "examples", _) => {}
                (
                    "properties" | "patternProperties" | "dependentSchemas" | "$defs"
                    | "definitions",
                    Value::Object(subschemas),
                ) => {
                    for (name, schema) in subschemas {
                        let path = path.filter(|_| keyword == "properties");
                        let path = path.map(|path| [path, &[name.as_str()]].concat());
                        self.collect_annotations(schema, path.as_deref())?;
                    }
                }
                _ => self.collect_annotations(value, None)?,
            }
        }
        Ok(())
    }

    fn add_param(
        &mut self,
        name: &Value,
        kind: &Value,
        path: Option<&[&str]>,
    ) -> Result<(), String> {
        let build_error = |rule: &str| {
            format!("the {ANNOTATION} {} {rule}", sanitize_for_display(name.to_string().as_bytes()))
        };
        let path = path
            .filter(|path| !path.is_empty())
            .ok_or_else(|| build_error("is not reached through `properties` alone"))?;
        let header = name.as_str().filter(|name| !name.is_empty());
        let header = header.and_then(|name| HeaderName::try_from(format!("mcp-param-{name}")).ok());
        let header = header.ok_or_else(|| build_error("is not a valid header name"))?;
        let kinds = kind.as_array().map_or(std::slice::from_ref(kind), Vec::as_slice);
        let is_primitive =
            |kind: &Value| matches!(kind.as_str(), Some("string" | "integer" | "boolean"));
        if !kinds.iter().any(is_primitive)
            || !kinds.iter().all(|kind| is_primitive(kind) || kind == "null")
        {
            return Err(build_error("is not on a string, an integer or a boolean"));
        }
        if self.0.iter().any(|param| param.header == header) {
            return Err(build_error("is used twice"));
        }
        if self.0.len() == MAX_HEADER_PARAMS {
            return Err(build_error(&format!("exceeds the limit of {MAX_HEADER_PARAMS} headers")));
        }
        self.0.push(HeaderParam { header, path: path.iter().map(|&name| name.into()).collect() });
        Ok(())
    }
}

impl HeaderParam {
    fn find_value(&self, arguments: &Json) -> Option<Json> {
        let (first, rest) = self.path.split_first()?;
        rest.iter().try_fold(arguments.get::<Json>(first)?, |json, key| json.get(key))
    }
}

fn format_header_value(value: &Json) -> Option<String> {
    const MAX_SAFE_INTEGER: f64 = ((1u64 << 53) - 1) as f64;
    match value.as_str() {
        literal @ ("true" | "false") => Some(literal.to_owned()),
        text if text.starts_with('"') => value.decode().ok(),
        _ => value
            .decode::<f64>()
            .ok()
            .filter(|n| n.fract() == 0.0 && n.abs() <= MAX_SAFE_INTEGER)
            .map(|n| (n as i64).to_string()),
    }
}
