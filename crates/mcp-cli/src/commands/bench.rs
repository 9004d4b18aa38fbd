//! `mcpctl bench`

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use clap::{Args, value_parser};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use indicatif::ProgressBar;
use serde_json::json;

use super::NamedItemArgs;
use crate::output::{self, PROGRESS_BARS};
use crate::servers::Connections;

#[derive(Args)]
pub struct Options {
    /// The total number of calls.
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = value_parser!(u32).range(1..=100_000_000))]
    calls: u32,
    /// The number of concurrent calls.
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=100_000))]
    concurrency: u32,
    #[command(flatten)]
    pub tool: NamedItemArgs,
}

/// The measurements of one worker.
#[derive(Default)]
struct WorkerStats {
    latencies: Vec<Duration>,
    error_count: u32,
    first_error: Option<String>,
}

pub async fn run_bench(
    Options { calls, concurrency, tool: item }: &Options,
    connections: &Connections,
) -> Result<()> {
    let tool = connections.open(&item.output_args.target).await?.find_tool(&item.name).await?;
    let arguments = item.arguments.to_tool_arguments(&tool.definition.input_schema)?;
    let (started_count, bar) = (Cell::new(0), PROGRESS_BARS.add(ProgressBar::new((*calls).into())));
    let run_worker = || async {
        let (mut stats, mut call_start) = (WorkerStats::default(), Instant::now());
        while started_count.replace(started_count.get() + 1) < *calls {
            // Disable retries, which would hide the errors being counted.
            let error = match tool.client.call(&tool.definition, &arguments).retries(0).await {
                Ok(result) => result
                    .is_error()
                    .then(|| format!("`{}`: {}", tool.client.name(), result.text())),
                Err(error) => Some(error.to_string()),
            };
            let end = Instant::now();
            stats.latencies.push(end - std::mem::replace(&mut call_start, end));
            stats.error_count += u32::from(error.is_some());
            stats.first_error = stats.first_error.or(error);
        }
        stats
    };
    let show_progress = async {
        loop {
            tokio::time::sleep(Duration::from_millis(200)).await;
            bar.set_position(started_count.get().into());
        }
    };
    let bench_start = Instant::now();
    let workers: FuturesUnordered<_> = (0..*concurrency.min(calls)).map(|_| run_worker()).collect();
    let worker_stats: Vec<WorkerStats> = tokio::select! { worker_stats = workers.collect() => worker_stats, never = show_progress => never };
    let seconds = bench_start.elapsed().as_secs_f64();
    bar.finish_and_clear();

    let error_count: u32 = worker_stats.iter().map(|stats| stats.error_count).sum();
    let mut latencies: Vec<_> =
        worker_stats.iter().flat_map(|stats| &stats.latencies).copied().collect();
    latencies.sort_unstable();
    let [p50, p90, p99, max] =
        [50, 90, 99, 100].map(|percent| latencies[(latencies.len() * percent).div_ceil(100) - 1]);
    let rate = f64::from(*calls) / seconds;
    if item.output_args.json {
        let [p50, p90, p99, max] =
            [p50, p90, p99, max].map(|latency| latency.as_nanos() as f64 / 1e6);
        output::print_json(&json!({
            "calls": calls, "concurrency": concurrency, "errors": error_count, "seconds": seconds, "calls_per_second": rate,
            "latency_ms": {"p50": p50, "p90": p90, "p99": p99, "max": max},
        }))?;
    } else {
        let lines = [
            ("calls", format!("{calls} in {seconds:.3} s, concurrency {concurrency}")),
            ("rate", format!("{rate:.0} calls/s")),
            ("latency", format!("p50 {p50:.1?}, p90 {p90:.1?}, p99 {p99:.1?}, max {max:.1?}")),
            ("errors", error_count.to_string()),
        ];
        output::print_listing(lines.map(|(name, text)| (name.to_owned(), Some(text))))?;
    }
    match worker_stats.into_iter().find_map(|stats| stats.first_error) {
        Some(error) => bail!("{error_count} of {calls} calls failed, for example: {error}"),
        None => Ok(()),
    }
}
