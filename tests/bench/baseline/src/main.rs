//! The baseline: a minimal request and response on a pipe or on hyper-util, with serde_json and no
//! MCP features. Its client is also the load generator for the server and gateway rows.

mod client;
mod proxy;
mod server;

use harness::{Job, Role, bench_client};

fn main() -> anyhow::Result<()> {
    Job::run(|job| async move {
        match job.role {
            Role::Server => server::serve(job).await,
            Role::Gateway => proxy::serve(job).await,
            _ => bench_client::<client::BaselineClient>(job).await,
        }
    })
}
