//! This toolkit, with its default features and settings, through its public API.

mod features;
mod soak;

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use harness::{BenchClient, Decoded, Job, Role, Target, Workload, bench_client};
use mcp_stack::prelude::*;
use mcp_stack::protocol::Handler;

struct StackClient(Client);

#[derive(serde::Serialize)]
struct Arguments<'a> {
    message: &'a str,
}

fn build_connector(job: &Job) -> Arc<dyn Connect> {
    match &job.target {
        Target::Command(argv) => Arc::new(Stdio::new(&argv[0]).args(&argv[1..])),
        Target::Url(url) => Arc::new(Http::new(url)),
    }
}

impl BenchClient for StackClient {
    async fn connect(job: &Job) -> Result<Self> {
        Ok(Self(Client::connect(build_connector(job)).await?))
    }

    async fn call(&self, workload: Workload) -> Result<()> {
        if workload == Workload::List {
            let tools = self.0.list_tools().await?;
            return workload.check_result(Decoded::Tools {
                count: tools.len(),
                last: &tools.last().context("the tool list is empty")?.name,
            });
        }
        let result = self
            .0
            .call_tool(workload.tool_name(), Arguments { message: workload.message() })
            .await?;
        match (&result.structured_content, result.content.first()) {
            (Some(rows), _) if workload == Workload::TypedRows => {
                workload.check_result(Decoded::TypedRows(&rows.decode()?))
            }
            (Some(rows), _) => workload.check_result(Decoded::RawRows(rows.as_str())),
            (_, Some(Content::Text(block))) => workload.check_result(Decoded::Text(&block.text)),
            (_, Some(Content::Image(block))) => workload.check_result(Decoded::Image(&block.data)),
            _ => bail!("the result has no text, image or structured content"),
        }
    }
}

/// Returns the message.
#[tool(read_only)]
async fn echo(message: String) -> String {
    message
}

async fn serve(job: &Job, handler: impl Handler) -> Result<()> {
    if !job.http {
        return Ok(stdio::serve(handler).await?);
    }
    let listener = HttpService::new(handler).bind("127.0.0.1:0").await?;
    println!("{}", listener.url());
    Ok(listener.run().await?)
}

fn main() -> Result<()> {
    Job::run(|job| async move {
        match job.role {
            Role::Client | Role::Idle => bench_client::<StackClient>(job).await,
            Role::Soak => soak::measure_memory_growth(&job).await?.print(),
            Role::Feature => features::measure_feature(&job).await?.print(),
            Role::Server => serve(&job, Server::new("echo", "1").tool(echo)).await,
            Role::Gateway => {
                serve(
                    &job,
                    Host::builder()
                        .unprefixed()
                        .gateway(ServerConfig::connect("stub", build_connector(&job))),
                )
                .await
            }
        }
    })
}
