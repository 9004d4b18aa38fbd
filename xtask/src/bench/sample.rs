//! One run of one implementation.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::rows::{Row, Topology};
use crate::{cargo, process};

/// Runs `implementation` on `row`, and returns the metrics that it printed.
pub fn measure_sample(row: &Row, implementation: &str, millis: u64) -> Result<Value> {
    let mut run = Run { job: json!({"in_flight": 1, "millis": millis}), servers: Vec::new() };
    run.job = run.merge_job(&row.job);
    let certificate = NamedTempFile::new()?;
    let tls = run.job.as_object_mut().and_then(|job| job.remove("tls")).is_some();
    if tls {
        run.job["certificate"] = json!(certificate.path());
    }
    if run.job["feature"] == "mcpctl" {
        run.job["mcpctl"] = json!(cargo::build_executable("--release -p mcp-cli", "mcpctl")?);
    }

    let server = json!({"role": "server"});
    let (client, target) = match row.topology {
        Topology::Client => (implementation, run.prepare_server("stub", &server)?),
        Topology::Server => ("baseline", run.prepare_server(implementation, &server)?),
        Topology::Gateway => {
            let upstream = run.prepare_server("stub", &server)?;
            (
                "baseline",
                run.prepare_server(
                    implementation,
                    &json!({"role": "gateway", "target": upstream}),
                )?,
            )
        }
    };
    let server_pid = run.servers.last().map(Child::id);
    let job = json!({"target": target, "measure_server": row.topology != Topology::Client, "server_pid": server_pid});
    let mut command = run.build_pinned_command(client, &job)?;
    if tls {
        command.env("SSL_CERT_FILE", certificate.path()).env_remove("SSL_CERT_DIR");
    }
    Ok(serde_json::from_str(&process::capture_output(&mut command)?)?)
}

struct Run {
    job: Value,
    servers: Vec<Child>,
}

impl Run {
    fn merge_job(&self, overrides: &Value) -> Value {
        [&self.job, overrides]
            .into_iter()
            .filter_map(Value::as_object)
            .flatten()
            .map(|(key, value)| (key, value.clone()))
            .collect()
    }

    fn build_argv(&self, program: &str, job: &Value) -> Result<[String; 2]> {
        let path = cargo::build_executable(
            &format!("--release --manifest-path tests/bench/Cargo.toml -p bench-{program}"),
            &format!("bench-{program}"),
        )?;
        Ok([path.display().to_string(), self.merge_job(job).to_string()])
    }

    /// Builds a command with CPU affinity set. Children inherit it, so a stdio server shares its
    /// client's core.
    fn build_pinned_command(&self, program: &str, job: &Value) -> Result<Command> {
        let mut command = Command::new("taskset");
        command
            .args(["-c", if self.job["threaded"] == true { "0,1" } else { "0" }])
            .args(self.build_argv(program, job)?);
        Ok(command)
    }

    /// Returns the `Target` for `program`: its command line on stdio, or on HTTP its URL after
    /// starting it.
    fn prepare_server(&mut self, program: &str, job: &Value) -> Result<Value> {
        if self.job["http"] != true {
            return Ok(json!({"command": self.build_argv(program, job)?}));
        }
        let mut server = self
            .build_pinned_command(program, job)?
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot run `taskset`")?;
        let stdout = server.stdout.take().context("the server's stdout is not piped")?;
        self.servers.push(server);
        let mut url = String::new();
        ensure!(
            BufReader::new(stdout).read_line(&mut url)? > 0,
            "`{program}` exited before it printed its URL"
        );
        Ok(json!({"url": url.trim()}))
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        for server in &mut self.servers {
            let _ = server.kill();
            let _ = server.wait();
        }
    }
}
