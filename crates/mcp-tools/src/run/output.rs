//! Structured output: a final response of a given type.

use mcp_core::Json;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::RunErrorKind;
use crate::model::ResponseFormat;
use crate::provider::{Provider, ProviderSchema};
use crate::schema_for;

pub(super) struct Output {
    schema: Json,
    is_wrapped: bool,
    validate: fn(&Json) -> Result<(), String>,
    converted: Option<(Provider, ProviderSchema)>,
    remaining_retries: u8,
}

/// Wraps a non-object type, because providers accept only a plain object at the root.
#[derive(Deserialize, JsonSchema)]
#[schemars(description = "")]
struct RootWrapper<T> {
    value: T,
}

impl Output {
    pub fn for_type<T: DeserializeOwned + JsonSchema>() -> Self {
        let root_schema = schemars::schema_for!(T);
        let is_wrapped = root_schema.get("properties").is_none()
            || root_schema.get("type").is_none_or(|kind| kind != "object");
        let validate =
            |json: &Json| json.decode::<T>().map(drop).map_err(|error| error.to_string());
        let schema = if is_wrapped { schema_for::<RootWrapper<T>>() } else { schema_for::<T>() };
        Self { schema, is_wrapped, validate, converted: None, remaining_retries: 2 }
    }

    pub fn response_format(&mut self, provider: Provider) -> Result<ResponseFormat, RunErrorKind> {
        let converted = match self.converted.take() {
            Some((cached_provider, converted)) if cached_provider == provider => converted,
            _ => provider
                .convert(&self.schema)
                .map_err(|error| RunErrorKind::Output(error.to_string()))?,
        };
        let (_, converted) = self.converted.insert((provider, converted));
        Ok(ResponseFormat::Json {
            name: "answer".into(),
            schema: converted.schema().clone(),
            strict: converted.is_strict(),
        })
    }

    /// Parses `text` into JSON that is valid for the output type.
    pub fn parse_response(&self, text: &str) -> Result<Json, String> {
        // Models with no JSON mode wrap the output in a Markdown code block.
        let text = text.trim();
        let fenced = text.strip_prefix("```").and_then(|text| text.strip_suffix("```"));
        let text = fenced.map_or(text, |text| text.trim_start_matches("json"));
        let (_, converted) =
            self.converted.as_ref().filter(|_| !text.is_empty()).ok_or("the response was empty")?;
        let mut json = converted.restore(text).map_err(|error| error.to_string())?;
        if self.is_wrapped {
            let wrapped: RootWrapper<Option<Json>> =
                json.decode().map_err(|error| error.to_string())?;
            json = wrapped.value.unwrap_or_else(Json::null);
        }
        (self.validate)(&json).map(|()| json)
    }

    pub fn consume_retry(&mut self) -> bool {
        self.remaining_retries
            .checked_sub(1)
            .inspect(|remaining| self.remaining_retries = *remaining)
            .is_some()
    }
}
