//! Message parsing.

use std::borrow::Cow;
use std::fmt;

use bytes::Bytes;
use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::fast_parse::Envelope;
use super::{Frame, Message, Notification, Payload, Request, RequestId, Response, RpcError};
use crate::Object;
use crate::json::{CowStr, replace_lone_surrogates};
use crate::limits::MAX_BATCH_LENGTH;
use crate::names::method;

impl Frame {
    /// Parses the envelope of a message, or of each batch entry, without decoding payloads.
    ///
    /// A byte-order mark is skipped. Invalid UTF-8 and lone surrogates become U+FFFD. Unknown
    /// fields and a missing or invalid `jsonrpc` field are ignored.
    pub fn parse(bytes: Bytes) -> Result<Self, ParseError> {
        let Ok(text) = simdutf8::basic::from_utf8(&bytes) else {
            return Self::parse(String::from_utf8_lossy(&bytes).into_owned().into());
        };
        if let Some(replaced) = replace_lone_surrogates(text) {
            return Self::parse(replaced.into());
        }
        let text = text.trim_start_matches('\u{feff}').trim_ascii();
        if !text.starts_with('[') {
            return parse_message(text, &bytes).map(Self::One);
        }
        match serde_json::from_str(text) {
            Ok(BatchEntries(entries)) if entries.is_empty() => {
                Err(ParseError::invalid_request(None, "the batch is empty"))
            }
            Ok(BatchEntries(entries)) => Ok(Self::Batch(
                entries.iter().map(|raw| parse_message(raw.get(), &bytes)).collect(),
            )),
            Err(error) => Err(ParseError::from_json_error(text, &error)),
        }
    }
}

fn parse_message(text: &str, source: &Bytes) -> Result<Message, ParseError> {
    let envelope = match Envelope::scan(text) {
        Some(envelope) => envelope,
        None => {
            let fields: Object<&RawValue> = serde_json::from_str(text)
                .map_err(|error| ParseError::from_json_error(text, &error))?;
            let mut envelope = Envelope::default();
            fields.into_iter().for_each(|(key, value)| envelope.set_field(&key, value.get()));
            envelope
        }
    };
    let payload = |json: Option<&str>| match json {
        None | Some("null") => Payload::default(),
        Some(json) => Payload::from_received(source, json),
    };
    let id = envelope.id.and_then(RequestId::from_json);
    // Structured logs and web framework responses also have `error` and `result` fields.
    if !envelope.has_jsonrpc && envelope.id.is_none() && envelope.method.is_none() {
        return Err(ParseError::invalid_request(
            None,
            "the message has no `jsonrpc`, `id` or `method`",
        ));
    }
    // Some servers echo `method` in responses, so `error` and `result` take precedence over it.
    if let Some(error) = envelope.error {
        return Ok(Response { id, outcome: Err(RpcError::from_json(error)) }.into());
    }
    if envelope.result.is_some() {
        return Ok(Response { id, outcome: Ok(payload(envelope.result)) }.into());
    }
    let Some(method) = envelope.method else {
        let error =
            ParseError::invalid_request(id, "the message has no `method`, `result` or `error`");
        return Err(ParseError { may_be_response: envelope.has_jsonrpc, ..error });
    };
    let Some(method) = parse_method_name(method) else {
        return Err(ParseError::invalid_request(id, "`method` must be a string"));
    };
    let params = payload(envelope.params);
    match (id, envelope.id) {
        (Some(id), _) => Ok(Request::new(id, method, params).into()),
        (None, None) => Ok(Notification::new(method, params).into()),
        (None, Some("null")) if method.starts_with("notifications/") => {
            Ok(Notification::new(method, params).into())
        }
        (None, Some(_)) => {
            Err(ParseError::invalid_request(None, "`id` must be a string or a number"))
        }
    }
}

fn parse_method_name(json: &str) -> Option<Cow<'static, str>> {
    // Avoid an allocation for the most frequent method.
    if json == "\"tools/call\"" {
        return Some(Cow::Borrowed(method::CALL_TOOL));
    }
    serde_json::from_str::<CowStr<'_>>(json).ok().map(|name| Cow::Owned(name.0.into_owned()))
}

/// The raw entries of a batch, limited to `MAX_BATCH_LENGTH`.
struct BatchEntries<'a>(Vec<&'a RawValue>);

impl<'de> Deserialize<'de> for BatchEntries<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(BatchEntries(Vec::new()))
    }
}

impl<'de> Visitor<'de> for BatchEntries<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a batch")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some(entry) = entries.next_element()? {
            if self.0.len() == MAX_BATCH_LENGTH {
                return Err(Error::custom(format_args!(
                    "the batch has more than {MAX_BATCH_LENGTH} messages"
                )));
            }
            self.0.push(entry);
        }
        Ok(self)
    }
}

/// The input is not a valid JSON-RPC message.
#[derive(Clone, Debug)]
pub struct ParseError {
    id: Option<RequestId>,
    may_be_response: bool,
    error: RpcError,
}

impl ParseError {
    fn invalid_request(id: Option<RequestId>, reason: &str) -> Self {
        Self { id, may_be_response: false, error: RpcError::invalid_request(reason) }
    }

    #[cold]
    fn from_json_error(text: &str, cause: &crate::JsonError) -> Self {
        let mut envelope = Envelope::default();
        let may_be_response =
            matches!(envelope.scan_leading_fields(text), Some(("result" | "error", _)));
        let is_json = serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok();
        let error = if is_json {
            RpcError::invalid_request(format!("not a JSON-RPC message: {cause}"))
        } else {
            RpcError::new(RpcError::PARSE_ERROR, format!("invalid JSON: {cause}"))
        };
        Self { id: envelope.id.and_then(RequestId::from_json), may_be_response, error }
    }

    /// Returns the request id if the malformed message appears to be a response and its id could be
    /// parsed.
    pub fn response_id(&self) -> Option<&RequestId> {
        self.id.as_ref().filter(|_| self.may_be_response)
    }

    /// Returns the error response that a server sends for this input.
    pub fn to_response(&self) -> Response {
        let id = self.id.clone().filter(|_| self.error.code != RpcError::PARSE_ERROR);
        Response { id, outcome: Err(self.error.clone()) }
    }
}

impl fmt::Display for ParseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.error.message)
    }
}

impl std::error::Error for ParseError {}
