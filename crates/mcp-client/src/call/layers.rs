//! Runs a request through the client's [`Middleware`](mcp_core::Middleware).

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Mutex;
use std::time::SystemTime;

use mcp_core::__private::lock;
use mcp_core::types::{CallToolResult, Reply};
use mcp_core::{BoxFuture, Caller, Invocation, Json, JsonError, Next, Payload};
use tokio::sync::oneshot;

use super::{InFlightRequest, Output, RequestSpec, RetryLoop, Step, rounds};
use crate::{Client, ClientError, Result};

/// The number of calls awaiting input whose `call_id` is retained. The oldest is evicted.
const MAX_OPEN_CALLS: usize = 1024;

/// The `call_id`, `round` and `started_at` of the next round of a logical call.
type CallHeader = (u64, u32, SystemTime);

/// The calls whose last round returned `input_required` to the caller, by [`compute_round_key`].
#[derive(Default)]
pub(crate) struct OpenCalls(Mutex<VecDeque<(u64, CallHeader)>>);

impl OpenCalls {
    fn insert_header(&self, key: u64, header: CallHeader) {
        let mut calls = lock(&self.0);
        if calls.len() == MAX_OPEN_CALLS {
            calls.pop_front();
        }
        calls.push_back((key, header));
    }

    fn take_header(&self, key: u64) -> Option<CallHeader> {
        let mut calls = lock(&self.0);
        let index = calls.iter().position(|(open_key, _)| *open_key == key)?;
        calls.remove(index).map(|(_, header)| header)
    }
}

/// Identifies the round that continues `call`, by the `requestState` in `payload`.
fn compute_round_key(call: &Invocation, owner: Option<&str>, payload: &Payload) -> u64 {
    let mut hasher = DefaultHasher::new();
    (call.method(), call.name(), owner, payload.get::<String>("requestState")).hash(&mut hasher);
    hasher.finish()
}

fn has_result_type(result: &Payload, expected: &str) -> bool {
    result.get::<String>("resultType").is_some_and(|result_type| result_type == expected)
}

/// Passes `spec` through the layers, if there are any, and then to `send`.
pub(super) async fn run_layers<F>(
    mut spec: RequestSpec,
    send: impl FnOnce(RequestSpec) -> F + Send + 'static,
) -> Result<Payload>
where
    F: Future<Output = Result<Payload>> + Send + 'static,
{
    if !spec.has_layers() {
        return send(spec).await;
    }
    let (client, owner) = (spec.client.clone(), spec.options().owner.clone());
    let open_calls = &client.0.client_state.open_calls;
    let mut call = Invocation::new(spec.method.clone(), spec.encode_params(), Caller::new());
    call.call_id = fastrand::u64(..);
    if !spec.options().input_responses.is_empty()
        && let Some(header) =
            open_calls.take_header(compute_round_key(&call, owner.as_deref(), &call.params))
    {
        (call.call_id, call.round, call.started_at) = header;
    }
    let original_params = call.params.clone();
    let endpoint = Next::new(move |call: Invocation| {
        if call.params.as_bytes() != original_params.as_bytes() {
            spec.replace_params(&call.params);
        }
        send(spec)
    });
    let result =
        run_layer(client.clone(), 0, call.clone(), endpoint).await.map_err(|error| match error
            .server()
        {
            "" => error.with_server(client.name()),
            _ => error,
        })?;
    if has_result_type(&result, "input_required") {
        let header = (call.call_id, call.round.saturating_add(1), call.started_at);
        open_calls.insert_header(compute_round_key(&call, owner.as_deref(), &result), header);
    }
    Ok(result)
}

fn run_layer(
    client: Client,
    index: usize,
    call: Invocation,
    endpoint: Next<ClientError>,
) -> BoxFuture<'static, Result<Payload>> {
    Box::pin(async move {
        let Some(layer) = client.0.client_state.settings.layers.get(index).cloned() else {
            return endpoint.run(call).await;
        };
        let next = Next::new(move |call| run_layer(client, index + 1, call, endpoint));
        layer.handle(call, next).await
    })
}

pub(super) async fn run_to_completion<T: Output>(spec: RequestSpec) -> Result<T> {
    let result = run_layers(spec, |spec| async {
        Ok(rounds::run_to_completion::<WithPayload<T>>(spec, None).await?.payload)
    });
    match T::decode(&result.await?).map_err(ClientError::malformed)? {
        Reply::Complete(output) => Ok(output),
        _ => Err(ClientError::malformed("middleware returned an incomplete `resultType`")),
    }
}

pub(super) async fn run_round<T: Output>(spec: RequestSpec) -> Result<Step<T>> {
    let (task_sender, mut task_receiver) = oneshot::channel();
    let result = run_layers(spec, |mut spec| async move {
        let step = rounds::run_round::<WithPayload<T>>(&mut spec, None).await;
        let (fields, result_type) = match step.map_err(|error| spec.add_error_context(error))? {
            Step::Complete(output) => return Ok(output.payload),
            Step::InputRequired(required) => {
                let encoded = Payload::encode(&required).and_then(|encoded| encoded.decode());
                (encoded.map_err(ClientError::malformed)?, "input_required")
            }
            Step::Task(task) => {
                let fields = Json::default().with("taskId", task.state().task_id.as_str());
                drop(task_sender.send(task));
                (fields, "task")
            }
        };
        Ok(Json::with(&fields, "resultType", result_type).into())
    });
    let result = result.await?;
    if let Ok(task) = task_receiver.try_recv()
        && has_result_type(&result, "task")
    {
        return Ok(Step::Task(task));
    }
    match T::decode(&result).map_err(ClientError::malformed)? {
        Reply::Complete(output) => Ok(Step::Complete(output)),
        Reply::InputRequired(required) => Ok(Step::InputRequired(*required)),
        _ => Err(ClientError::malformed("middleware returned a task that no server created")),
    }
}

/// Runs [`RetryLoop::subscribe`] in the layers, whose outcome is the acknowledgement's params.
pub(crate) async fn open_subscription(
    spec: RequestSpec,
) -> Result<Option<(InFlightRequest, Payload)>> {
    let (sender, mut receiver) = oneshot::channel();
    let acknowledgement = run_layers(spec, |mut spec| async move {
        let opened = RetryLoop::subscribe(&mut spec).await;
        let Some((in_flight, params)) = opened.map_err(|error| spec.add_error_context(error))?
        else {
            return Ok(Json::default().into());
        };
        drop(sender.send(in_flight));
        Ok(params)
    });
    let acknowledgement = acknowledgement.await?;
    Ok(receiver.try_recv().ok().map(|in_flight| (in_flight, acknowledgement)))
}

/// Keeps a result's JSON for the layers, while `T` determines its caching and validation.
struct WithPayload<T> {
    output: T,
    payload: Payload,
}

impl<T: Output> Output for WithPayload<T> {
    const IS_CACHEABLE: bool = T::IS_CACHEABLE;

    fn decode(result: &Payload) -> Result<Reply<Self>, JsonError> {
        Ok(match T::decode(result)? {
            Reply::Complete(output) => Reply::Complete(Self { output, payload: result.clone() }),
            Reply::InputRequired(required) => Reply::InputRequired(required),
            Reply::Task(task) => Reply::Task(task),
        })
    }

    fn ttl_ms(&self) -> Option<u64> {
        self.output.ttl_ms()
    }

    fn as_tool_result(&self) -> Option<&CallToolResult> {
        self.output.as_tool_result()
    }
}
