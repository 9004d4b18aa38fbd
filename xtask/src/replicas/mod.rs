//! `cargo xtask replicas`: three replicas on one Redis, behind nginx's round robin, on loopback.

mod client;
mod cluster;
mod handover;
mod outages;
mod round_trips;

use std::sync::OnceLock;

use anyhow::{Result, anyhow, ensure};

use crate::cargo;
use crate::conformance::Table;
use crate::conformance::official::{Scenario, run_in_parallel};
use cluster::Cluster;

#[derive(clap::Args)]
pub struct Options {
    /// Runs only the rows whose name contains this text. May be repeated.
    #[arg(long, value_name = "PATTERN")]
    only: Vec<String>,
}

type Check = fn(&mut Cluster) -> Result<String>;

/// Each check runs on a new cluster.
const CHECKS: &[(&str, Check)] = &[
    ("stores/suite", run_store_suite),
    ("stores/round-trips", round_trips::count_round_trips),
    ("handover/task", handover::check_task),
    ("handover/task-cancellation", handover::check_task_cancellation),
    ("handover/input-round", handover::check_input_round),
    ("handover/subscription", handover::check_subscription),
    ("handover/legacy-elicitation", handover::check_legacy_elicitation),
    ("outage/rolling-restart", outages::check_rolling_restart),
    ("outage/kill", outages::check_replica_kill),
    ("outage/kill-with-tasks", outages::check_kill_with_tasks),
    ("outage/redis", outages::check_redis_outage),
];

pub fn run(options: Options) -> Result<()> {
    let table = Table::new(options.only);
    for (name, check) in CHECKS {
        table.check(name, || check(&mut Cluster::start()?));
    }
    run_official_suite(&table)?;
    table.finish()
}

fn run_store_suite(cluster: &mut Cluster) -> Result<String> {
    let mut test = cargo::new_command();
    test.args(["test", "--quiet", "--workspace", "--exclude=xtask", "--test=redis"]);
    let output = test.env("REDIS_URL", cluster.redis_url()).output()?;
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    ensure!(output.status.success(), "the store suite failed\n{stdout}{stderr}");
    let key_count = cluster.check_all_keys_expire()?;
    let summary =
        stdout.split_once("test result: ok. ").and_then(|(_, rest)| rest.split(';').next());
    Ok(format!("{} on Redis; {key_count} keys left, all expiring", summary.unwrap_or_default()))
}

fn run_official_suite(table: &Table) -> Result<()> {
    let cluster = OnceLock::new();
    run_in_parallel(Scenario::list("server")?, |scenario| {
        table.check(&format!("official/{}", scenario.label()), || {
            let cluster = cluster.get_or_init(Cluster::start).as_ref();
            scenario.run(["--url", &cluster.map_err(|error| anyhow!("{error:#}"))?.url()])
        });
    });
    if let Some(Ok(cluster)) = cluster.get() {
        table.check("official/keys-expire", || {
            Ok(format!("{} keys left, all expiring", cluster.check_all_keys_expire()?))
        });
    }
    Ok(())
}
