//! The cost of the higher-level features, each at several sizes.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use harness::{Job, Meter, Sample, Target, Workload, workload};
use mcp_stack::prelude::*;
use mcp_stack::protocol::BoxFuture;
use mcp_stack::tools::ToolSearch;
use mcp_stack::tools::model::{ChatPart, ModelError, ModelRequest, ModelResponse, ToolCall};
use mcp_stack::tools::provider::ProviderTools;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

use crate::build_connector;

pub async fn measure_feature(job: &Job) -> Result<Sample> {
    let definitions = || {
        (0..job.size)
            .map(|n| Ok(serde_json::from_value(workload::build_tool(n))?))
            .collect::<Result<Vec<ToolDefinition>>>()
    };
    match job.feature.as_str() {
        "step" => {
            let model =
                FixedCallModel { name: "search_invoices_0", arguments: r#"{"query":"overdue"}"# };
            run_steps(job, &model, build_tool_set(definitions()?), ToolSearch::never(), "done")
                .await
        }
        "search" => {
            let model = FixedCallModel {
                name: "search_tools",
                arguments: r#"{"query":"export the invoices of workspace 14"}"#,
            };
            run_steps(
                job,
                &model,
                build_tool_set(definitions()?),
                ToolSearch::default(),
                "export_invoices_14",
            )
            .await
        }
        "convert" => {
            let definitions = definitions()?;
            measure_repeatedly(job, 1, || async {
                Ok(ensure!(
                    ProviderTools::new(Provider::OpenAiStrict, &definitions).iter().len()
                        == job.size
                ))
            })
            .await
        }
        "host" => {
            let config: Config = (0..job.size)
                .map(|n| ServerConfig::connect(format!("s{n}"), build_connector(job)))
                .collect();
            measure_repeatedly(job, 1, || async {
                let host = Host::builder().connect(config.clone()).await?;
                ensure!(
                    host.statuses().iter().all(|status| status.tools > 0),
                    "a server did not start"
                );
                host.shutdown().await;
                Ok(())
            })
            .await
        }
        "mcpctl" => measure_mcpctl(job).await,
        other => bail!("unknown `feature` `{other}`"),
    }
}

/// Runs `operation` once to warm caches, then repeatedly for `job.millis`. One run counts as
/// `units` operations.
async fn measure_repeatedly<F: Future<Output = Result<()>>>(
    job: &Job,
    units: u32,
    operation: impl Fn() -> F,
) -> Result<Sample> {
    operation().await?;
    let (meter, deadline, mut latencies) =
        (Meter::start(None)?, Instant::now() + Duration::from_millis(job.millis), Vec::new());
    while let Some(start) = Some(Instant::now()).filter(|now| *now < deadline) {
        operation().await?;
        latencies.push(start.elapsed() / units);
    }
    meter.stop(latencies.len() * units as usize, latencies)
}

fn build_tool_set(definitions: Vec<ToolDefinition>) -> ToolSet {
    let tool = |definition| {
        Tool::raw(definition, |_, _| async {
            Ok(CallToolResult::new([Content::text("done")]).into())
        })
    };
    definitions.into_iter().map(tool).collect()
}

async fn run_steps(
    job: &Job,
    model: &FixedCallModel,
    tools: ToolSet,
    search: ToolSearch,
    expected: &str,
) -> Result<Sample> {
    const STEPS: u32 = 10;
    measure_repeatedly(job, STEPS, || async {
        let run = generate_text(model).tools(tools.clone()).tool_search(search.clone());
        let result = run.max_steps(STEPS as usize).prompt("Go on.").await?;
        let results =
            result.tool_outcomes().filter(|outcome| outcome.result.text().contains(expected));
        Ok(ensure!(results.count() == STEPS as usize, "not every step returned {expected:?}"))
    })
    .await
}

/// A model that always returns the same tool call, at negligible cost.
struct FixedCallModel {
    name: &'static str,
    arguments: &'static str,
}

impl LanguageModel for FixedCallModel {
    fn generate<'a>(
        &'a self,
        request: &'a ModelRequest,
    ) -> BoxFuture<'a, Result<ModelResponse, ModelError>> {
        let parts = vec![ChatPart::ToolCall(ToolCall::new(
            request.messages.len().to_string(),
            self.name,
            self.arguments,
        ))];
        Box::pin(async { Ok(ModelResponse::new(parts)) })
    }
}

/// Measures the combined CPU time of `mcpctl` and the server that it spawns.
async fn measure_mcpctl(job: &Job) -> Result<Sample> {
    let (Some(mcpctl), Target::Command(server)) = (&job.mcpctl, &job.target) else {
        bail!("the job needs `mcpctl` and a command as its `target`")
    };
    let children_cpu = || {
        getrusage(UsageWho::RUSAGE_CHILDREN)
            .map(|usage| (usage.user_time() + usage.system_time()).num_microseconds())
    };
    let tool = match job.size {
        0 => Workload::Small,
        1 => Workload::Text,
        10 => Workload::HugeText,
        size => bail!("`size` must be 0, 1 or 10 MiB, but is {size}"),
    }
    .tool_name();
    let call = || async {
        let mut command = Command::new(mcpctl);
        let output = command
            .args(["call", tool, "--json", "--"])
            .args(server)
            .stdin(Stdio::null())
            .output()
            .context("mcpctl")?;
        Ok(ensure!(
            output.status.success() && output.stdout.len() > job.size << 20,
            "`mcpctl call {tool}` failed or printed too little output"
        ))
    };
    let sample = measure_repeatedly(job, 1, call).await?;
    const RUNS: usize = 10;
    let before = children_cpu()?;
    for _ in 0..RUNS {
        call().await?;
    }
    Ok(Sample { value: (children_cpu()? - before) as f64 / RUNS as f64, ..sample })
}
