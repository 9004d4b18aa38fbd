//! Runs an implementation's calls and reports their cost.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use nix::time::ClockId;
use nix::unistd::Pid;
use serde::Serialize;

use crate::{Job, Role, Workload};

/// A client under test.
pub trait BenchClient: Sized + Send + Sync + 'static {
    fn connect(job: &Job) -> impl Future<Output = Result<Self>> + Send;

    /// Makes one call and checks its result.
    fn call(&self, workload: Workload) -> impl Future<Output = Result<()>> + Send;

    /// The id of the process whose CPU time is measured, if it is not this one.
    fn measured_process(&self) -> Option<i32> {
        None
    }

    /// The number of requests per [`call`](Self::call), for a client that pipelines them.
    fn pipeline_depth(&self) -> usize {
        1
    }
}

/// The metrics of one run, printed as a line of JSON.
#[derive(Debug, Default, Serialize)]
pub struct Sample {
    /// The metric that the row compares: microseconds of CPU per call, or KiB.
    pub value: f64,
    pub calls_per_second: f64,
    pub p50_us: f64,
    pub p99_us: f64,
}

impl Sample {
    pub fn print(&self) -> Result<()> {
        println!("{}", serde_json::to_string(self)?);
        Ok(())
    }
}

/// Measures one process's user and system CPU time, over all threads, and wall-clock time.
pub struct Meter {
    clock: ClockId,
    cpu: Duration,
    wall: Instant,
}

impl Meter {
    pub fn start(process: Option<i32>) -> Result<Self> {
        let clock = ClockId::pid_cpu_clock_id(process.map_or_else(Pid::this, Pid::from_raw))?;
        Ok(Self { clock, cpu: clock.now()?.into(), wall: Instant::now() })
    }

    pub fn stop(self, call_count: usize, mut latencies: Vec<Duration>) -> Result<Sample> {
        let (cpu, wall) = (Duration::from(self.clock.now()?) - self.cpu, self.wall.elapsed());
        latencies.sort_unstable();
        let percentile = |p: usize| {
            latencies.get(latencies.len() * p / 100).map_or(0.0, |time| time.as_secs_f64() * 1e6)
        };
        Ok(Sample {
            value: cpu.as_secs_f64() * 1e6 / call_count as f64,
            calls_per_second: call_count as f64 / wall.as_secs_f64(),
            p50_us: percentile(50),
            p99_us: percentile(99),
        })
    }
}

/// Runs a job with the role `Client` or `Idle`, and prints its sample.
pub async fn bench_client<C: BenchClient>(job: Job) -> Result<()> {
    let client = Arc::new(C::connect(&job).await?);
    let sample = match job.role {
        Role::Client => {
            let duration = Duration::from_millis(job.millis);
            generate_load(&client, &job, duration / 3).await?;
            let meter = Meter::start(client.measured_process())?;
            let (call_count, latencies) = generate_load(&client, &job, duration).await?;
            meter.stop(call_count, latencies)?
        }
        Role::Idle => {
            client.call(Workload::Small).await?;
            let (before, mut clients) = (read_resident_bytes()?, Vec::with_capacity(job.size));
            for _ in 0..job.size {
                let client = C::connect(&job).await?;
                client.call(Workload::Small).await?;
                clients.push(client);
            }
            Sample {
                value: (read_resident_bytes()? - before) / 1024.0 / job.size as f64,
                ..Sample::default()
            }
        }
        role => bail!("this implementation does not support the role {role:?}"),
    };
    sample.print()
}

/// Keeps `job.in_flight` calls in flight for `duration`, each in its own task.
async fn generate_load<C: BenchClient>(
    client: &Arc<C>,
    job: &Job,
    duration: Duration,
) -> Result<(usize, Vec<Duration>)> {
    /// Reading the clock costs 5% of the cheapest call, so only one call in this many is timed.
    const SAMPLING_INTERVAL: usize = 8;
    let (deadline, workload, pipeline_depth) =
        (Instant::now() + duration, job.workload, client.pipeline_depth());
    let mut tasks = tokio::task::JoinSet::new();
    for _ in 0..job.in_flight / pipeline_depth {
        let client = client.clone();
        tasks.spawn(async move {
            let mut latencies = Vec::new();
            while let Some(start) = Some(Instant::now()).filter(|now| *now < deadline) {
                client.call(workload).await?;
                latencies.push(start.elapsed());
                for _ in 1..SAMPLING_INTERVAL {
                    client.call(workload).await?;
                }
            }
            anyhow::Ok(latencies)
        });
    }
    let latencies = tasks.join_all().await.into_iter().collect::<Result<Vec<_>>>()?.concat();
    Ok((latencies.len() * SAMPLING_INTERVAL * pipeline_depth, latencies))
}

/// Returns this process's resident anonymous memory (heap and stacks) in bytes.
pub fn read_resident_bytes() -> Result<f64> {
    let rollup = std::fs::read_to_string("/proc/self/smaps_rollup")?;
    let line = rollup
        .lines()
        .find_map(|line| line.strip_prefix("Anonymous:"))
        .context("/proc/self/smaps_rollup has no `Anonymous` line")?;
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? * 1024.0)
}
