//! A soak test for memory growth.

use std::pin::pin;
use std::task::Poll;

use anyhow::Result;
use harness::{BenchClient, Job, Sample, Workload, read_resident_bytes};

use crate::{Arguments, StackClient};

/// Measures the growth of resident memory in KiB over 1,000,000 calls, after 100,000 warm-up calls.
pub async fn measure_memory_growth(job: &Job) -> Result<Sample> {
    let StackClient(client) = StackClient::connect(job).await?;
    let mut resident = Vec::new();
    for call_count in [100_000, 1_000_000] {
        let mut tasks = tokio::task::JoinSet::new();
        for _ in 0..job.in_flight {
            let (client, call_count) = (StackClient(client.clone()), call_count / job.in_flight);
            tasks.spawn(async move {
                for call in 0..call_count {
                    if call % 10 == 0 {
                        cancel_call(&client).await
                    } else {
                        client.call(Workload::Small).await?
                    }
                }
                anyhow::Ok(())
            });
        }
        tasks.join_all().await.into_iter().collect::<Result<()>>()?;
        resident.push(read_resident_bytes()?);
    }
    Ok(Sample { value: (resident[1] - resident[0]) / 1024.0, ..Sample::default() })
}

/// Starts a call, lets the transport send it, and drops it before the response.
async fn cancel_call(client: &StackClient) {
    let mut call = pin!(client.0.call_tool("echo", Arguments { message: "cancelled" }));
    std::future::poll_fn(|cx| Poll::Ready(drop(call.as_mut().poll(cx)))).await;
    tokio::task::yield_now().await;
}
