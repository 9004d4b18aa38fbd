//! Checks a tool's structured content against its output schema.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use mcp_core::__private::{check_value_count, lock, sanitize_for_display};
use mcp_core::types::CallToolResult;
use serde_json::Value;

use crate::client_state::ClientState;
use crate::output_schema::OutputSchema;
use crate::{ClientError, ClientErrorKind, Outcome, Result};

const MAX_VALIDATORS: usize = 128;
/// Limit on the total size of the schemas' text. Compiled schemas are many times larger.
const MAX_BYTES: usize = 4 << 20;

/// Compiled schemas, keyed by their text. `None` marks a schema that failed to compile.
#[derive(Default)]
pub(crate) struct Validators(Mutex<HashMap<Arc<str>, Option<Arc<OutputSchema>>>>);

/// Validates `result` against `schema`. A schema that fails to compile is reported once and then
/// skipped, so the tool stays usable.
pub(crate) fn validate_result(
    client_state: &ClientState,
    schema: &Arc<str>,
    result: &CallToolResult,
    operation: impl Fn() -> String,
) -> Result<()> {
    if result.is_error() || !client_state.settings.validate_output {
        return Ok(());
    }
    let report_unusable = |cause: String| {
        client_state.report_error(
            invalid_output_error("the tool's output schema cannot be used", &cause)
                .with_operation(operation()),
        );
    };
    let cached = lock(&client_state.validators.0).get(schema).cloned();
    let validator = cached.unwrap_or_else(|| {
        let compiled = OutputSchema::compile(schema).map(Arc::new).map_err(report_unusable);
        client_state.validators.insert(schema, compiled.ok())
    });
    let Some(validator) = validator else { return Ok(()) };

    // Absent content and `null` decode identically, and a schema may allow `null`.
    let content = result.structured_content.as_ref();
    if let Some(Err(cause)) = content.map(|json| check_value_count(json.as_str().as_bytes())) {
        client_state.report_error(
            invalid_output_error("the result was not validated", &cause.to_string())
                .with_operation(operation()),
        );
        return Ok(());
    }
    let mismatch = match content.map_or(Ok(Value::Null), |content| content.decode()) {
        Ok(value) => match validator.find_error(&value).map_err(report_unusable).ok().flatten() {
            None => return Ok(()),
            Some(_) if content.is_none() => "it has no structured content".to_owned(),
            Some(mismatch) => mismatch,
        },
        Err(cause) => cause.to_string(),
    };
    Err(invalid_output_error("the result does not match the tool's output schema", &mismatch)
        .with_result(result.clone()))
}

impl Validators {
    fn insert(
        &self,
        schema: &Arc<str>,
        validator: Option<Arc<OutputSchema>>,
    ) -> Option<Arc<OutputSchema>> {
        let mut validators = lock(&self.0);
        let bytes = schema.len() + validators.keys().map(|cached| cached.len()).sum::<usize>();
        if validators.len() >= MAX_VALIDATORS || bytes > MAX_BYTES {
            validators.clear();
        }
        validators.insert(schema.clone(), validator.clone());
        validator
    }
}

fn invalid_output_error(summary: &str, cause: &str) -> ClientError {
    let cause = format!("{summary}: {}", sanitize_for_display(cause.as_bytes()));
    ClientError::new(ClientErrorKind::InvalidOutput, Outcome::Answered, cause)
}
