//! Arguments that the application supplies.

use std::sync::Arc;

use mcp_core::__private::Secret;
use mcp_core::types::ToolDefinition;
use mcp_core::{Json, Object, Payload};

use super::{get_input_properties, map_error_message};
use crate::{Tool, ToolError, ToolOutput, ToolSet};

impl Tool {
    /// Supplies the argument `name` on every call. The model does not see it in the schema and
    /// cannot override it, and it appears in no part, step or log.
    ///
    /// The value is treated as a secret: it is replaced by `[redacted]` in results, errors,
    /// progress and traced server output. For a value that results may contain, such as a project's
    /// name, use [`preset`](Self::preset).
    pub fn inject(self, name: &str, secret: impl Into<String>) -> Self {
        let secret = secret.into();
        let tool = self.preset(name, secret.as_str());
        let Some(secret) = Secret::new(&secret).map(Arc::new) else { return tool };
        tool.wrap(move |tool, arguments, cx| {
            let secret = secret.clone();
            cx.register_secret(&secret);
            async move {
                let output = tool.call(arguments, cx).await;
                redact_output(
                    output.map_err(|error| map_error_message(error, |text| secret.redact(text)))?,
                    &secret,
                )
            }
        })
    }

    /// Supplies the argument `name` on every call, as [`inject`](Self::inject) does, but without
    /// redaction.
    pub fn preset(self, name: &str, value: impl Into<Json>) -> Self {
        let preset = Arc::new((name.to_owned(), value.into()));
        let wrapped = self.wrap(move |tool, arguments, cx| {
            let arguments = arguments.decode::<Object>().map(|arguments| {
                // Some servers match keys case-insensitively, and some use the first of two
                // duplicates.
                let other_arguments =
                    arguments.into_iter().filter(|(key, _)| !key.eq_ignore_ascii_case(&preset.0));
                other_arguments.chain([(*preset).clone()]).collect::<Object>().into()
            });
            async move {
                let arguments = arguments
                    .map_err(|_| ToolError::invalid_arguments("The arguments must be an object."));
                tool.call(arguments?, cx).await
            }
        });
        wrapped.edit(|definition| remove_from_schema(definition, name))
    }
}

impl ToolSet {
    /// Applies [`Tool::inject`] to the tools whose schemas declare `name`. Any server can declare
    /// any name, so first filter the set to the server that the secret is for.
    pub fn inject(self, name: impl Into<String>, secret: impl Into<String>) -> Self {
        let (name, secret) = (name.into(), secret.into());
        self.map(
            move |tool| {
                if declares_argument(&tool, &name) { tool.inject(&name, &secret) } else { tool }
            },
        )
    }

    /// Applies [`Tool::preset`] to the tools whose schemas declare `name`.
    pub fn preset(self, name: impl Into<String>, value: impl Into<Json>) -> Self {
        let (name, value) = (name.into(), value.into());
        self.map(move |tool| {
            if declares_argument(&tool, &name) { tool.preset(&name, value.clone()) } else { tool }
        })
    }
}

fn declares_argument(tool: &Tool, name: &str) -> bool {
    get_input_properties(tool).get(name).is_some()
}

fn remove_from_schema(definition: &mut ToolDefinition, name: &str) {
    let schema = &mut definition.input_schema;
    if let Some(mut input_properties) = schema.get::<Object>("properties") {
        input_properties.remove(name);
        *schema = schema.with("properties", input_properties);
    }
    if let Some(mut required) = schema.get::<Vec<String>>("required") {
        required.retain(|key| key != name);
        *schema = schema.with("required", serde_json::Value::from(required));
    }
}

fn redact_output(output: ToolOutput, secret: &Secret) -> Result<ToolOutput, ToolError> {
    let result = output.into_result()?;
    let Some(redacted) = secret.redact(Json::encode(&result)?.as_str()) else {
        return Ok(result.into());
    };
    let redaction_error =
        |_| ToolError::failed("The result was withheld, because it contains a secret argument.");
    Ok(ToolOutput::raw(Payload::from(redacted.parse::<Json>().map_err(redaction_error)?)))
}
