//! The spans of a run, by OpenTelemetry's semantic conventions for GenAI.

use mcp_core::__private::trace;
use tracing::Span;
use tracing::field::Empty;

use super::{RunErrorKind, ToolUse};

pub(super) fn create_run_span() -> Span {
    tracing::info_span!(
        "gen_ai.invoke_agent",
        otel.name = "invoke_agent",
        otel.status_code = Empty,
        gen_ai.operation.name = "invoke_agent",
        "error.type" = Empty,
    )
}

/// The conventions define no span for a step.
pub(super) fn create_step_span(step_index: usize) -> Span {
    tracing::info_span!("step", step.index = step_index as i64)
}

pub(super) fn create_tool_span(call: &ToolUse) -> Span {
    tracing::info_span!(
        "gen_ai.execute_tool",
        otel.name = format!("execute_tool {}", trace::truncate_name(&call.name)),
        otel.status_code = Empty,
        gen_ai.operation.name = "execute_tool",
        gen_ai.tool.name = trace::truncate_name(&call.name),
        gen_ai.tool.call.id = trace::truncate_name(&call.id),
        "error.type" = Empty,
    )
}

pub(super) fn record_run_error(span: &Span, error: &RunErrorKind) {
    let error_type = match error {
        RunErrorKind::Model(error) => &format!("{:?}", error.kind()),
        RunErrorKind::StepTimeout(_) => "StepTimeout",
        RunErrorKind::Timeout(_) => "Timeout",
        RunErrorKind::ToolChoice(_) => "ToolChoice",
        RunErrorKind::Output(_) => "Output",
        RunErrorKind::NoPrompt => "NoPrompt",
        RunErrorKind::ForeignPausedRun => "ForeignPausedRun",
    };
    trace::record_error(span, error_type);
}
