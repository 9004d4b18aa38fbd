//! Runs one tool call, through as many rounds of input as the run can provide.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use mcp_core::__private::{lock, trace};
use mcp_core::types::CallToolResult;
use mcp_core::{Caller, Identity, Json};
use tracing::Instrument;

use super::stream::PartSender;
use super::{Part, ToolUse};
use crate::reply::call_for_model;
use crate::tool::run_link::{InputRound, RunLink, Suspension};
use crate::{Context, Tool, ToolError, ToolErrorKind, ToolOutput, serving};

/// Wraps a tool at the time of its call.
pub type ToolWrapper = Arc<dyn Fn(Tool) -> Tool + Send + Sync>;

/// The settings of a run that apply to each call.
#[derive(Default)]
pub(super) struct CallSettings {
    pub identity: Option<Arc<Identity>>,
    pub masks_connection_errors: bool,
    #[cfg(feature = "client")]
    pub input: Option<mcp_client::InputHandler>,
    /// Converts an elicitation of an open call to a round. If it is set, elicitations pause the run.
    pub input_relay: Option<ToolWrapper>,
}

impl CallSettings {
    pub fn start_call(
        &self,
        tool: Tool,
        call: &ToolUse,
        round: InputRound,
        part_sender: &PartSender,
    ) -> BoxFuture<'static, Result<CallToolResult, Suspension>> {
        let cx = self.build_context(call, part_sender);
        serving::begin_round(&cx, round.memory, round.responses);
        let tool = match self.masks_connection_errors {
            true => tool.wrap(mask_connection_errors),
            false => tool,
        };
        let tool = self.input_relay.iter().fold(tool, |tool, wrap| wrap(tool));
        #[cfg(feature = "client")]
        let tool = tool.wrap(super::rounds::call_with_input);
        let span = super::span::create_tool_span(call);
        let result = span.in_scope(|| call_for_model(tool, call.arguments.clone(), cx.clone()));
        let take_suspension = move || lock(&cx.run_link()?.suspension).take();
        let result = result.instrument(span.clone()).map(move |result| {
            let outcome = take_suspension().map_or(Ok(result), Err);
            if outcome.as_ref().is_ok_and(CallToolResult::is_error) {
                trace::record_error(&span, trace::TOOL_ERROR);
            }
            outcome
        });
        result.boxed()
    }

    fn build_context(&self, call: &ToolUse, part_sender: &PartSender) -> Context {
        let mut link = RunLink {
            #[cfg(feature = "client")]
            pauses_for_input: self.input_relay.is_some(),
            #[cfg(feature = "client")]
            input: self.input.clone().into(),
            ..RunLink::default()
        };
        let mut caller = Caller::new();
        caller.identity.clone_from(&self.identity);
        let mut builder = Context::builder().caller(caller);
        if let Some(sender) = part_sender.downgrade() {
            let (id, data_sender) = (call.id.clone(), sender.clone());
            link.on_data = Some(Box::new(move |part| data_sender.send(part)));
            builder = builder
                .on_progress(move |progress| sender.push(Part::progress(id.clone(), progress)));
        }
        builder.run_link(link).build()
    }
}

async fn mask_connection_errors(
    tool: Tool,
    arguments: Json,
    cx: Context,
) -> Result<ToolOutput, ToolError> {
    tool.call(arguments, cx).await.map_err(|error| match error.kind() {
        ToolErrorKind::NotRun | ToolErrorKind::OutcomeUnknown => error.mask_if_internal(),
        _ => error,
    })
}
