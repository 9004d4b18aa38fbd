//! The slow path: completes a request from the cache, through input rounds, or as a task.

use std::time::Duration;

use mcp_core::__private::sanitize_for_display;
use mcp_core::types::{
    ElicitAction, ElicitRequest, InputRequest, InputRequired, LegacyTask, Reply, Task,
};
use mcp_core::{Json, Object};

use super::retry_loop::{AttemptResponse, RetryLoop, StartedAttempt};
use super::{MethodKind, Output, RequestSpec, Step};
use crate::cache::Key;
use crate::error::get_required_elicitations;
use crate::{ClientError, ClientErrorKind, Outcome, Result, TaskHandle};

/// Delay before the next round when the server returns `input_required` with no input requests.
const EMPTY_ROUND_DELAY: Duration = Duration::from_millis(250);

pub(super) async fn run_to_completion<T: Output>(
    mut spec: RequestSpec,
    attempt: Option<StartedAttempt>,
) -> Result<T> {
    run_rounds(&mut spec, attempt).await.map_err(|error| spec.add_error_context(error))
}

async fn run_rounds<T: Output>(
    spec: &mut RequestSpec,
    mut attempt: Option<StartedAttempt>,
) -> Result<T> {
    let max_rounds = spec.client_state().settings.max_rounds;
    for round in 0..=max_rounds {
        match run_round(spec, attempt.take()).await {
            Ok(Step::Complete(output)) => return Ok(output),
            Ok(Step::Task(task)) => return Box::pin(task.wait_or_cancel()).await,
            Ok(Step::InputRequired(_)) if round == max_rounds => break,
            Ok(Step::InputRequired(required)) => {
                Box::pin(collect_round_input(spec, required)).await?
            }
            Err(error)
                if round < max_rounds && Box::pin(run_url_elicitations(spec, &error)).await => {}
            Err(error) => return Err(error),
        }
    }
    let cause = format!("the server still requires input after {max_rounds} rounds (`max_rounds`)");
    Err(ClientError::new(ClientErrorKind::Input, Outcome::Answered, cause))
}

pub(super) async fn run_round<T: Output>(
    spec: &mut RequestSpec,
    attempt: Option<StartedAttempt>,
) -> Result<Step<T>> {
    let cached = build_cache_key::<T>(spec).map(|key| (key, spec.client_state().cache.epoch()));
    if let Some((key, _)) = cached.as_ref().filter(|_| !spec.options().bypass_cache)
        && let Some(result) = spec.client_state().cache.get(key)
        && let Ok(Reply::Complete(output)) = T::decode(&result)
    {
        return Ok(Step::Complete(output));
    }

    let AttemptResponse { result, registration } = RetryLoop::run(spec, attempt).await?;
    let version = registration.connection.negotiated.version;
    let task = |task: Task| Step::Task(TaskHandle::new(spec, task, version, Some(registration.id)));
    if spec.requests_legacy_task(&registration.connection)
        && let Some(created) = result.get::<LegacyTask>("task")
    {
        return Ok(task(created.into()));
    }
    match T::decode(&result).map_err(ClientError::malformed)? {
        Reply::Complete(output) => {
            // Do not cache if the credentials changed during the request, for example after a
            // login.
            if let Some((key, epoch)) = cached
                && registration.connection.channel.transport.credentials_generation()
                    == Some(key.credentials)
            {
                spec.client_state().cache.put(key, epoch, &result, output.ttl_ms().unwrap_or(0));
            }
            spec.validate_output(output).map(Step::Complete)
        }
        Reply::InputRequired(required) if spec.method_kind != MethodKind::Control => {
            Ok(Step::InputRequired(*required))
        }
        Reply::Task(created)
            if matches!(spec.method_kind, MethodKind::Tool | MethodKind::Unknown) =>
        {
            Ok(task(*created))
        }
        _ => Err(ClientError::malformed("its `resultType` is not valid for this method")),
    }
}

fn build_cache_key<T: Output>(spec: &RequestSpec) -> Option<Key> {
    if !T::IS_CACHEABLE
        || !spec.client_state().settings.cache
        || spec.options().is_uncacheable()
        || spec.build_error().is_some()
    {
        return None;
    }
    let credentials =
        spec.client.0.connections.open_connection()?.channel.transport.credentials_generation()?;
    Some(Key {
        method: spec.method.to_string(),
        params: spec.params.prefix().to_vec(),
        credentials,
    })
}

async fn collect_round_input(spec: &mut RequestSpec, required: InputRequired) -> Result<()> {
    let input_requests = required.input_requests.unwrap_or_default();
    if input_requests.is_empty() {
        if required.request_state.is_none() {
            return Err(ClientError::malformed(
                "`input_required` has neither `inputRequests` nor `requestState`",
            ));
        }
        tokio::time::sleep(EMPTY_ROUND_DELAY).await;
    }
    let responses = handle_input_requests(spec, input_requests).await?;
    spec.options_mut().set_input_responses(responses, required.request_state);
    Ok(())
}

/// Handles `input_requests` sequentially, because a user can respond to only one at a time.
pub(crate) async fn handle_input_requests(
    spec: &RequestSpec,
    input_requests: impl IntoIterator<Item = (String, InputRequest), IntoIter: Send>,
) -> Result<Object> {
    let mut responses = Vec::new();
    for (key, request) in input_requests {
        let method = request.method();
        let response =
            spec.input().handle_request(request, spec.client_state().settings.input_timeout).await;
        responses.push((
            key,
            response.map_err(|error| {
                let cause = format!(
                    "the server needs `{method}`, but {}",
                    sanitize_for_display(error.message.as_bytes())
                );
                ClientError::new(ClientErrorKind::Input, Outcome::Answered, cause)
            })?,
        ));
    }
    Ok(responses.into_iter().collect())
}

/// Runs the URL elicitations in a 2025-11-25 `URL_ELICITATION_REQUIRED` error. Returns whether the
/// user accepted all of them.
async fn run_url_elicitations(spec: &RequestSpec, error: &ClientError) -> bool {
    let elicitations = error.rpc_error().map(get_required_elicitations).unwrap_or_default();
    if elicitations.is_empty()
        || !elicitations.iter().all(ElicitRequest::is_url)
        || !spec.input().supports_url_elicitation()
    {
        return false;
    }
    for elicitation in elicitations {
        let response = spec
            .input()
            .handle_request(elicitation.into(), spec.client_state().settings.input_timeout)
            .await;
        if response.ok().and_then(|response: Json| response.get("action"))
            != Some(ElicitAction::Accept)
        {
            return false;
        }
    }
    true
}
