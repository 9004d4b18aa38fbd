//! Sends a request, and reads its response as deltas.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use mcp_core::__private::{Secret, sanitize_for_display};
use mcp_core::http_client::{HttpBody, HttpRequest, NoRedirect, read_body};
use mcp_core::{TransportError, TransportErrorKind};
use mcp_tools::model::{ModelDelta, ModelError, ModelErrorKind, ModelRequest, Usage};
use tokio::time::timeout;

use crate::Model;
use crate::api::{Api, DecodeError, Decoder, anthropic};
use crate::endpoint::build_config_error;
use crate::frames::{Frame, FrameDecoder};
use crate::output::Output;
use crate::request::RequestContext;

/// The maximum size of a response body, in bytes. A stream has about 300 bytes for each token.
const MAX_RESPONSE_SIZE: usize = 256 << 20;
const MAX_ERROR_BODY_SIZE: usize = 1 << 20;
/// The maximum wait for the end of the body after its last event, so that the connection is reused.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(100);
/// The maximum number of further requests for one response. After them, it ends with `Length`.
const MAX_CONTINUATION_COUNT: usize = 32;
/// A shorter value is not treated as a secret, because it would match unrelated text.
const MIN_SECRET_LENGTH: usize = 8;

pub(crate) struct ResponseReader<'a> {
    errors: ErrorFactory<'a>,
    request: &'a ModelRequest,
    body: HttpBody,
    is_streaming: bool,
    /// `None` until the first chunk that is not whitespace.
    frames: Option<FrameDecoder>,
    decoder: Box<dyn Decoder>,
    output: Output,
    byte_count: usize,
    is_body_complete: bool,
    continuation_count: usize,
    /// The usage of the earlier requests of a continued response.
    earlier_usage: Usage,
}

impl<'a> ResponseReader<'a> {
    /// Sends `request`. Fails unless the response has a success status.
    pub async fn open(
        model: &'a Model,
        request: &'a ModelRequest,
        is_streaming: bool,
    ) -> Result<Self, ModelError> {
        let endpoint = &*model.endpoint;
        let api_key = match &model.api_key {
            Some(key) => Some(key.clone()),
            None => endpoint.read_api_key()?,
        };
        let api_key = api_key.map(|key| key.trim().to_owned()).filter(|key| !key.is_empty());
        let errors = ErrorFactory { model, api_key };
        let body = send_request(&errors, request, is_streaming, None).await?;
        Ok(Self {
            errors,
            request,
            body,
            is_streaming,
            frames: None,
            decoder: endpoint.api.create_decoder(),
            output: Output { emits_deltas: is_streaming, ..Output::default() },
            byte_count: 0,
            is_body_complete: false,
            continuation_count: 0,
            earlier_usage: Usage::default(),
        })
    }

    /// Returns the next delta. It must not be called after [`ModelDelta::Finish`] or an error.
    pub async fn read_delta(&mut self) -> Result<ModelDelta, ModelError> {
        loop {
            if let Some(delta) = self.output.deltas.pop_front() {
                return Ok(delta);
            }
            if self.output.is_terminated || self.is_body_complete {
                match self.output.continuation_token.take() {
                    Some(token) if self.continuation_count < MAX_CONTINUATION_COUNT => {
                        self.continue_response(&token).await?
                    }
                    _ => return self.finish_response().await,
                }
            }
            let result = match self.frames.as_mut().map_or(Ok(None), FrameDecoder::decode_frame) {
                Ok(Some(frame)) => self.decode_frame(&frame),
                Ok(None) => match self.errors.await_transport(self.body.try_next()).await {
                    Ok(Some(chunk)) => self.push_chunk(&chunk),
                    Ok(None) => self.decode_last_frame(),
                    // Only the usage or the sentinel is lost after the finish reason.
                    Err(_) if self.output.finish.is_some() => self.decode_last_frame(),
                    Err(error) => return Err(error),
                },
                Err(error) => Err(error),
            };
            result.map_err(|error| self.errors.map_decode_error(error))?;
        }
    }

    /// Sends the request again with `token`. The new body contains only the further content.
    async fn continue_response(&mut self, token: &str) -> Result<(), ModelError> {
        self.body =
            send_request(&self.errors, self.request, self.is_streaming, Some(token)).await?;
        self.continuation_count += 1;
        self.earlier_usage += std::mem::take(&mut self.output.usage);
        (self.frames, self.output.finish) = (None, None);
        (self.is_body_complete, self.output.is_terminated) = (false, false);
        Ok(())
    }

    fn push_chunk(&mut self, chunk: &[u8]) -> Result<(), DecodeError> {
        self.byte_count += chunk.len();
        if self.byte_count > MAX_RESPONSE_SIZE {
            return Err(DecodeError::Invalid(format!(
                "it exceeds the limit of {MAX_RESPONSE_SIZE} bytes"
            )));
        }
        // Routers send whitespace as a keep-alive before the body.
        if self.frames.is_some() || !chunk.trim_ascii().is_empty() {
            let api = self.errors.model.endpoint.api;
            self.frames
                .get_or_insert_with(|| FrameDecoder::new(api, self.is_streaming, chunk))
                .push(chunk);
        }
        Ok(())
    }

    fn decode_last_frame(&mut self) -> Result<(), DecodeError> {
        self.is_body_complete = true;
        let frame = self.frames.as_mut().and_then(FrameDecoder::take_last_frame);
        match frame.map_or(Ok(()), |frame| self.decode_frame(&frame)) {
            // `finish_response` reports the truncation, unless the finish reason has arrived.
            Err(DecodeError::Truncated) => Ok(()),
            result => result,
        }
    }

    fn decode_frame(&mut self, frame: &Frame) -> Result<(), DecodeError> {
        let (Frame::Event { data, .. } | Frame::Body(data)) = frame;
        let text = String::from_utf8_lossy(data);
        let text = text.trim();
        let result = match frame {
            Frame::Body(_) => self.decoder.decode_body(text, &mut self.output),
            Frame::Event { name, .. } => match (name.as_deref(), text) {
                (Some("error"), _) => Err(DecodeError::Provider(text.to_owned())),
                (Some("ping" | "keepalive"), _) | (_, "") => Ok(()),
                (_, "[DONE]") => {
                    self.output.is_terminated = true;
                    Ok(())
                }
                (name, _) => {
                    self.decoder.decode_event(name.unwrap_or_default(), text, &mut self.output)
                }
            },
        };
        result.map_err(|error| match error {
            DecodeError::Json(error) if error.is_eof() && self.is_body_complete => {
                DecodeError::Truncated
            }
            DecodeError::Json(error) => {
                let excerpt = sanitize_for_display(self.errors.redact(text).as_bytes());
                DecodeError::Invalid(format!(
                    "expected the {} format ({error}): {excerpt}",
                    self.errors.model.endpoint.api.name()
                ))
            }
            error => error,
        })
    }

    async fn finish_response(&mut self) -> Result<ModelDelta, ModelError> {
        if !self.is_body_complete {
            let _ =
                timeout(DRAIN_TIMEOUT, self.body.by_ref().take(8).try_for_each(async |_| Ok(())))
                    .await;
        }
        let mut output = std::mem::take(&mut self.output);
        self.decoder.finish_output(&mut output);
        output.usage += self.earlier_usage;
        let response = output.into_response(&self.errors.model.endpoint.origin);
        response.map(ModelDelta::Finish).map_err(|error| self.errors.map_decode_error(error))
    }
}

/// Returns the body of the response to `request`. Fails unless it has a success status.
async fn send_request(
    errors: &ErrorFactory<'_>,
    request: &ModelRequest,
    is_streaming: bool,
    continuation_token: Option<&str>,
) -> Result<HttpBody, ModelError> {
    let (model, endpoint) = (errors.model, &*errors.model.endpoint);
    let headers = build_headers(model, errors.api_key.as_deref())?;
    let mut writer =
        endpoint.api.encode_request(&RequestContext::new(model, request, is_streaming)?);
    writer.optional_field("continuationToken", continuation_token).close(b'}');
    let mut http_request = HttpRequest::new(writer.into_bytes().into());
    *http_request.method_mut() = http::Method::POST;
    *http_request.uri_mut() =
        if is_streaming { &endpoint.streaming_uri } else { &endpoint.uri }.clone();
    *http_request.headers_mut() = headers;
    // A redirect could forward the key to another server.
    http_request.extensions_mut().insert(NoRedirect);

    let (head, body) = errors.await_transport(model.client.send(http_request)).await?.into_parts();
    if head.status.is_success() {
        return Ok(body);
    }
    let body =
        errors.await_transport(read_body(body, MAX_ERROR_BODY_SIZE)).await.unwrap_or_default();
    let body = errors.redact(&String::from_utf8_lossy(&body));
    Err(ModelError::from_http_response(&endpoint.label, head.status, &head.headers, &body))
}

fn build_headers(model: &Model, api_key: Option<&str>) -> Result<HeaderMap, ModelError> {
    let endpoint = &*model.endpoint;
    // The error omits the value, which may be a secret.
    let parse_value = |name: &str, value: &str| {
        let mut value = HeaderValue::try_from(value).map_err(|_| {
            build_config_error(format!(
                "{}: {name} contains a character that is invalid in a header",
                endpoint.label
            ))
        })?;
        value.set_sensitive(true);
        Ok::<_, ModelError>(value)
    };
    let mut headers = HeaderMap::new();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    if let Some(credentials) = &endpoint.basic_credentials {
        headers.insert(
            header::AUTHORIZATION,
            parse_value("the base URL", &format!("Basic {credentials}"))?,
        );
    }
    let is_vertex = endpoint.prefix == "vertex";
    if let Some(key) = api_key {
        let (name, scheme) = match endpoint.api {
            Api::Anthropic if !is_vertex => ("x-api-key", ""),
            Api::Gemini if !is_vertex => ("x-goog-api-key", ""),
            _ => ("authorization", "Bearer "),
        };
        headers.insert(name, parse_value("the API key", &format!("{scheme}{key}"))?);
    }
    if endpoint.api == Api::Anthropic && !is_vertex {
        headers.insert("anthropic-version", HeaderValue::from_static("2023-06-01"));
    }
    if endpoint.prefix == "github_copilot" {
        headers.insert(header::ACCEPT, HeaderValue::from_static("application/vnd.github+json"));
    }
    for (name, value) in &model.headers {
        let name = HeaderName::try_from(name).map_err(|_| {
            build_config_error(format!("{}: the header name {name:?} is invalid", endpoint.label))
        })?;
        let value = parse_value(&format!("the value of `{name}`"), value)?;
        headers.insert(name, value);
    }
    if endpoint.api == Api::Anthropic && endpoint.family.binds_thinking() {
        let others = headers.get("anthropic-beta").and_then(|value| value.to_str().ok());
        let betas: Vec<_> = others.into_iter().chain([anthropic::THINKING_BINDING_BETA]).collect();
        headers.insert("anthropic-beta", parse_value("`anthropic-beta`", &betas.join(","))?);
    }
    Ok(headers)
}

/// Builds errors that name the model and contain none of its secrets, which a server may echo.
struct ErrorFactory<'a> {
    model: &'a Model,
    api_key: Option<String>,
}

impl ErrorFactory<'_> {
    fn redact(&self, text: &str) -> String {
        let header_words = self.model.headers.iter().flat_map(|(_, value)| value.split(' '));
        let secrets =
            self.api_key.iter().chain(&self.model.endpoint.url_secrets).map(String::as_str);
        Secret::redact_values(
            text,
            secrets.chain(header_words).filter(|secret| secret.len() >= MIN_SECRET_LENGTH),
        )
    }

    fn format_message(&self, cause: &str) -> String {
        format!("{}: {}", self.model.endpoint.label, self.redact(cause))
    }

    /// Awaits `operation` for at most the idle timeout.
    async fn await_transport<T>(
        &self,
        operation: impl Future<Output = Result<T, TransportError>>,
    ) -> Result<T, ModelError> {
        let idle_timeout = self.model.idle_timeout;
        let error = match timeout(idle_timeout, operation).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => error,
            Err(_) => {
                let cause = format!("no data within the `idle_timeout` of {idle_timeout:?}");
                return Err(ModelError::retryable(self.format_message(&cause)));
            }
        };
        let message = self.format_message(&error.to_string());
        Err(match error.kind() {
            TransportErrorKind::Config => build_config_error(message),
            TransportErrorKind::TooLarge | TransportErrorKind::Malformed => {
                ModelError::new(message).with_kind(ModelErrorKind::InvalidResponse)
            }
            _ => ModelError::retryable(message),
        })
    }

    fn map_decode_error(&self, error: DecodeError) -> ModelError {
        let build_invalid = |cause: &dyn std::fmt::Display| {
            let message = self.format_message(&format!("the response is invalid: {cause}"));
            ModelError::new(message).with_kind(ModelErrorKind::InvalidResponse)
        };
        match error {
            DecodeError::Provider(json) => {
                ModelError::from_stream_error(&self.model.endpoint.label, &self.redact(&json))
            }
            DecodeError::Truncated => ModelError::retryable(
                self.format_message("the response ended without a finish reason"),
            ),
            DecodeError::Transient(cause) => {
                ModelError::retryable(self.format_message(&sanitize_for_display(cause.as_bytes())))
            }
            DecodeError::Invalid(cause) => build_invalid(&cause),
            DecodeError::Json(cause) => build_invalid(&cause),
        }
    }
}
