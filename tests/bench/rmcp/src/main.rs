//! rmcp, the official SDK, with connection pooling enabled and its concurrent request limit raised.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use harness::{BenchClient, Decoded, Job, Role, Target, Workload, bench_client, serving};
use hyper_util::service::TowerToHyperService;
use rmcp::handler::server::router::tool::ToolRouter;
use rmcp::handler::server::wrapper::Parameters;
use rmcp::model::{CallToolRequestParams, ContentBlock, ProtocolVersion};
use rmcp::service::{ClientLifecycleMode, ClientServiceExt, RunningService};
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::{
    StreamableHttpClientTransport, StreamableHttpServerConfig, StreamableHttpService,
    TokioChildProcess,
};
use rmcp::{RoleClient, ServerHandler, ServiceExt, schemars, tool, tool_handler, tool_router};

struct Rmcp(RunningService<RoleClient, ()>);

impl BenchClient for Rmcp {
    async fn connect(job: &Job) -> Result<Self> {
        let lifecycle = match job.legacy {
            true => ClientLifecycleMode::Initialize,
            false => ClientLifecycleMode::Discover {
                preferred_versions: vec![ProtocolVersion::V_2026_07_28],
            },
        };
        Ok(Self(match &job.target {
            Target::Command(argv) => {
                ().serve_with_lifecycle(
                    TokioChildProcess::new(Job::build_command(argv))?,
                    lifecycle,
                )
                .await?
            }
            Target::Url(url) => {
                let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str());
                config.max_concurrent_requests = config.max_concurrent_requests.max(job.in_flight);
                ().serve_with_lifecycle(
                    StreamableHttpClientTransport::with_client(reqwest::Client::new(), config),
                    lifecycle,
                )
                .await?
            }
        }))
    }

    async fn call(&self, workload: Workload) -> Result<()> {
        if workload == Workload::List {
            let tools = self.0.list_all_tools().await?;
            return workload.check_result(Decoded::Tools {
                count: tools.len(),
                last: &tools.last().context("the tool list is empty")?.name,
            });
        }
        let result = self
            .0
            .call_tool(
                CallToolRequestParams::new(workload.tool_name())
                    .with_arguments(workload.arguments()),
            )
            .await?;
        match (result.structured_content, result.content.first()) {
            (Some(value), _) => workload.check_value(value),
            (_, Some(ContentBlock::Text(block))) => {
                workload.check_result(Decoded::Text(&block.text))
            }
            (_, Some(ContentBlock::Image(block))) => {
                workload.check_result(Decoded::Image(&block.data))
            }
            _ => bail!("the result has no text, image or structured content"),
        }
    }
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Arguments {
    message: String,
}

/// The router is built once and shared, which is rmcp's fastest configuration.
#[derive(Clone)]
struct Echo(Arc<ToolRouter<Self>>);

#[tool_router]
impl Echo {
    #[tool(description = "Returns the message.")]
    async fn echo(&self, Parameters(arguments): Parameters<Arguments>) -> String {
        arguments.message
    }
}

#[tool_handler(router = self.0)]
impl ServerHandler for Echo {}

async fn serve(job: Job) -> Result<()> {
    let echo = Echo(Arc::new(Echo::tool_router()));
    if !job.http {
        echo.serve(rmcp::transport::stdio()).await?.waiting().await?;
        return Ok(());
    }
    let mut config = StreamableHttpServerConfig::default();
    config.json_response = true;
    let service = StreamableHttpService::new(
        move || Ok(echo.clone()),
        Arc::new(LocalSessionManager::default()),
        config,
    );
    serving::serve_http(TowerToHyperService::new(service)).await
}

fn main() -> Result<()> {
    Job::run(|job| async move {
        if job.role == Role::Server { serve(job).await } else { bench_client::<Rmcp>(job).await }
    })
}
