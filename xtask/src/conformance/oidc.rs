//! Logins against a real authorization server, `oidc-provider`. Each step is a new
//! `conformance-login` process, so state persists only through the token store.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::Table;
use crate::process::{Process, capture_output, find_free_port};
use crate::{cargo, fixtures};

pub fn run(table: &Table) {
    table.check("oidc-provider/browser", || Provider::start("mcp")?.check_login_lifecycle());
    table.check("oidc-provider/dpop", || Provider::start("dpop")?.check_login_lifecycle());
    table.check("oidc-provider/device-code", || {
        let provider = Provider::start("mcp")?;
        provider.run_step("device")?;
        provider.run_step("expire")?;
        provider.run_step("call")?;
        provider.expect_counts(json!({ "logins": 1, "refreshes": 1 }))?;
        Ok("login, restart, refresh".to_owned())
    });
    table.check("oidc-provider/client-credentials", || {
        let provider = Provider::start("mcp")?;
        provider.run_step("machines")?;
        provider.expect_counts(json!({ "logins": 0, "refusals": 0 }))?;
        Ok("a secret; ES256, ES384, EdDSA and RS256 keys".to_owned())
    });
}

struct Provider {
    url: String,
    directory: TempDir,
    _process: Process,
}

impl Provider {
    fn start(path: &str) -> Result<Self> {
        let (port, directory) = (find_free_port()?, TempDir::new()?);
        let mut node = fixtures::new_node_script_command("oidc_login.mjs")?;
        let process =
            Process::start_server(node.arg(port.to_string()).arg(directory.path()), port)?;
        Ok(Self { url: format!("http://127.0.0.1:{port}/{path}"), directory, _process: process })
    }

    fn check_login_lifecycle(&self) -> Result<String> {
        self.run_step("browser")?;
        self.expect_counts(json!({ "logins": 1, "refreshes": 1, "refusals": 0 }))
            .context("expiry")?;

        self.run_step("call")?;
        self.expect_counts(json!({ "logins": 1, "refreshes": 1 })).context("restart")?;

        self.run_step("expire")?;
        let processes = [
            Process::start(&mut self.build_command("call")?)?,
            Process::start(&mut self.build_command("call")?)?,
        ];
        for mut process in processes {
            ensure!(process.wait()?.success(), "a concurrent call failed\n{}", process.stderr());
        }
        self.expect_counts(json!({ "logins": 1, "refreshes": 2, "revocations": 0 }))
            .context("rotation")?;

        self.run_step("logout")?;
        self.expect_counts(json!({ "registrations": 1, "revocations": 1 })).context("logout")?;
        Ok("login, expiry, restart, rotation with 2 x 8 callers, logout".to_owned())
    }

    fn build_command(&self, step: &str) -> Result<Command> {
        let mut command = Command::new(cargo::program("conformance-login")?);
        command.args([step, &self.url]).current_dir(&self.directory);
        command.env("MCP_TOKEN_DIR", self.directory.path().join("tokens"));
        Ok(command)
    }

    fn run_step(&self, step: &str) -> Result<String> {
        capture_output(&mut self.build_command(step)?).with_context(|| format!("step `{step}`"))
    }

    fn expect_counts(&self, expected: Value) -> Result<()> {
        let counts: Value = serde_json::from_str(&self.run_step("counts")?)?;
        let counts_match =
            expected.as_object().into_iter().flatten().all(|(name, count)| counts[name] == *count);
        ensure!(counts_match, "expected {expected}, but the provider counted {counts}");
        Ok(())
    }
}
