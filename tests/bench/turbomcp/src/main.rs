//! The turbomcp client, with its 1 MiB response size limit raised.

use anyhow::{Context, Result, bail};
use harness::{BenchClient, Decoded, Job, Target, Workload, bench_client};
use tokio::process::Child;
use turbomcp_client::{
    Client, ClientBuilder, ConnectMode, HttpClientLimits, HttpClientTransport, connect_child,
};
use turbomcp_protocol::neutral::Content;

struct Turbomcp {
    client: Client,
    _child: Option<Child>,
}

impl BenchClient for Turbomcp {
    async fn connect(job: &Job) -> Result<Self> {
        let mode = if job.legacy { ConnectMode::Legacy } else { ConnectMode::Modern };
        let builder = ClientBuilder::new("bench", "1").with_connect_mode(mode);
        match &job.target {
            Target::Command(argv) => {
                let (client, child) = connect_child(builder, Job::build_command(argv)).await?;
                Ok(Self { client, _child: Some(child) })
            }
            Target::Url(url) => {
                let mut limits = HttpClientLimits::default();
                limits.max_response_bytes = 64 << 20;
                Ok(Self {
                    client: builder
                        .connect(HttpClientTransport::new(url)?.with_limits(limits))
                        .await?,
                    _child: None,
                })
            }
        }
    }

    async fn call(&self, workload: Workload) -> Result<()> {
        if workload == Workload::List {
            let tools = self.client.list_all_tools().await?;
            return workload.check_result(Decoded::Tools {
                count: tools.len(),
                last: &tools.last().context("the tool list is empty")?.name,
            });
        }
        let result = self.client.call_tool(workload.tool_name(), workload.arguments()).await?;
        match (result.structured_content, result.content.first()) {
            (Some(value), _) => workload.check_value(value),
            (_, Some(Content::Text { text, .. })) => workload.check_result(Decoded::Text(text)),
            (_, Some(Content::Image { data, .. })) => workload.check_result(Decoded::Image(data)),
            _ => bail!("the result has no text, image or structured content"),
        }
    }
}

fn main() -> Result<()> {
    Job::run(bench_client::<Turbomcp>)
}
