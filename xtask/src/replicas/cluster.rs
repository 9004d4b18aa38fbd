//! Redis, the replicas and nginx, each on a loopback port, with their files in one temporary directory.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

use super::client::RawClient;
use crate::cargo;
use crate::process::{Process, capture_output, find_free_port};

pub const REPLICA_COUNT: usize = 3;

const WAIT_TIMEOUT: Duration = Duration::from_secs(90);
const INSTALL_HINT: &str =
    "install the program, for example with `apt-get install redis-server nginx`";

pub struct Cluster {
    _nginx: Process,
    replicas: Vec<Process>,
    redis: Process,
    port: u16,
    replica_ports: Vec<u16>,
    pub redis_port: u16,
    directory: TempDir,
}

impl Cluster {
    pub fn start() -> Result<Self> {
        let directory = tempfile::tempdir()?;
        let redis_port = find_free_port()?;
        let redis = start_redis(directory.path(), redis_port)?;
        let (mut replicas, mut replica_ports) = (Vec::new(), Vec::new());
        for _ in 0..REPLICA_COUNT {
            let port = find_free_port()?;
            replicas.push(start_replica(directory.path(), port, redis_port)?);
            replica_ports.push(port);
        }
        let port = find_free_port()?;
        let _nginx = start_nginx(directory.path(), port, &replica_ports)?;
        Ok(Self { _nginx, replicas, redis, port, replica_ports, redis_port, directory })
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}/mcp", self.port)
    }

    pub fn redis_url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.redis_port)
    }

    /// Creates a client that connects through nginx.
    pub fn new_client(&self) -> RawClient {
        RawClient::new(self.url())
    }

    /// Returns the index of the replica at `address`.
    pub fn find_replica_index(&self, address: &str) -> Result<usize> {
        let matches_address = |port: &u16| address == format!("127.0.0.1:{port}");
        self.replica_ports
            .iter()
            .position(matches_address)
            .with_context(|| format!("no replica is at {address:?}"))
    }

    /// Sends `signal` (`TERM` or `KILL`) to a replica, and waits for it to exit.
    pub fn stop_replica(&mut self, index: usize, signal: &str) -> Result<()> {
        let replica = &mut self.replicas[index];
        replica.send_signal(signal)?;
        let status = replica.wait()?;
        ensure!(
            status.success() || signal == "KILL",
            "replica {index} exited with {status}\n{}",
            replica.stderr()
        );
        Ok(())
    }

    pub fn start_replica(&mut self, index: usize) -> Result<()> {
        self.replicas[index] =
            start_replica(self.directory.path(), self.replica_ports[index], self.redis_port)?;
        Ok(())
    }

    pub fn signal_redis(&self, signal: &str) -> Result<()> {
        self.redis.send_signal(signal)
    }

    /// Replaces a killed Redis with an empty one.
    pub fn restart_redis(&mut self) -> Result<()> {
        self.redis.wait()?;
        self.redis = start_redis(self.directory.path(), self.redis_port)?;
        Ok(())
    }

    /// Counts, for each id, the invocations that the tools have logged on all replicas.
    pub fn count_runs(&self) -> Result<HashMap<String, usize>> {
        let mut runs = HashMap::new();
        for id in fs::read_to_string(self.directory.path().join("runs"))?.lines() {
            *runs.entry(id.to_owned()).or_default() += 1;
        }
        Ok(runs)
    }

    /// Checks that every Redis key has a TTL, and returns the number of keys.
    pub fn check_all_keys_expire(&self) -> Result<u64> {
        let mut cli = Command::new("redis-cli");
        let info = capture_output(cli.args([
            "-h",
            "127.0.0.1",
            "-p",
            &self.redis_port.to_string(),
            "INFO",
            "keyspace",
        ]))?;
        let count = |name| {
            info.split([':', ',']).find_map(|field| field.strip_prefix(name)?.parse::<u64>().ok())
        };
        ensure!(count("keys=") == count("expires="), "some keys never expire: {info}");
        count("keys=").context("Redis has no keys")
    }
}

/// Polls `condition` until it returns a value, for up to [`WAIT_TIMEOUT`]. Returns the value and
/// the elapsed time.
pub fn wait_until<T>(
    description: &str,
    mut condition: impl FnMut() -> Result<Option<T>>,
) -> Result<(T, Duration)> {
    let start = Instant::now();
    while start.elapsed() < WAIT_TIMEOUT {
        match condition()? {
            Some(value) => return Ok((value, start.elapsed())),
            None => sleep(Duration::from_millis(50)),
        }
    }
    bail!("timed out after {WAIT_TIMEOUT:?} waiting for {description}")
}

fn start_redis(directory: &Path, port: u16) -> Result<Process> {
    let mut redis = Command::new("redis-server");
    redis.args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", ""]);
    Process::start_server(redis.current_dir(directory), port).context(INSTALL_HINT)
}

fn start_replica(directory: &Path, port: u16, redis_port: u16) -> Result<Process> {
    let mut replica = Command::new(cargo::program("conformance-server")?);
    replica.args([
        "--port",
        &port.to_string(),
        "--redis",
        &format!("redis://127.0.0.1:{redis_port}"),
    ]);
    Process::start_server(replica.arg("--runs").arg(directory.join("runs")), port)
}

/// Starts nginx with the configuration from `docs/deployment.md`, with loopback addresses
/// substituted.
fn start_nginx(directory: &Path, port: u16, replica_ports: &[u16]) -> Result<Process> {
    let manual = fs::read_to_string(cargo::get_workspace_root().join("docs/deployment.md"))?;
    let block = manual.split_once("```nginx").and_then(|(_, rest)| rest.split_once("```"));
    let mut site = block.context("docs/deployment.md has no nginx block")?.0.to_owned();
    let listen = format!("listen 127.0.0.1:{port}; add_header X-Replica $upstream_addr always;");
    let replicas = (1..)
        .zip(replica_ports)
        .map(|(n, port)| (format!("10.0.0.{n}:8000"), format!("127.0.0.1:{port}")));
    for (placeholder, replacement) in replicas.chain([("listen 80;".to_owned(), listen)]) {
        ensure!(
            site.matches(&placeholder).count() == 1,
            "the nginx block of docs/deployment.md must contain exactly one `{placeholder}`"
        );
        site = site.replace(&placeholder, &replacement);
    }
    let paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path {kind};"));
    // In single-process mode nginx leaves no orphaned worker, and its round robin is deterministic.
    let configuration = format!(
        "daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
         http {{ access_log off; {} {site} }}",
        paths.join(" ")
    );
    fs::write(directory.join("nginx.conf"), configuration)?;
    // Debian installs nginx outside a non-root user's PATH.
    let program = if Path::new("/usr/sbin/nginx").exists() { "/usr/sbin/nginx" } else { "nginx" };
    let mut nginx = Command::new(program);
    nginx.arg("-p").arg(directory).args(["-e", "stderr", "-c", "nginx.conf"]);
    Process::start_server(&mut nginx, port).context(INSTALL_HINT)
}
