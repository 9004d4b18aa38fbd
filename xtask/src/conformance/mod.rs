//! `cargo xtask conformance`: the toolkit against the official suite and real peers.
//!
//! A section is a module with a function that adds rows to the [`Table`]. It builds and starts
//! programs inside its checks, or after [`Table::is_selected`], so that `--only` skips that work
//! too.

mod clients;
mod gateway;
mod mcpctl;
pub mod official;
mod oidc;
mod providers;
mod reference;
mod spec;
mod table;
mod ui;

use std::path::PathBuf;

use anyhow::Result;

pub use table::{CheckStatus, Table};

#[derive(clap::Args)]
pub struct Options {
    /// A directory with VERSION/schema.json and VERSION/examples, like `schema/` in the
    /// specification's repository. Without it the schema checks are skipped.
    #[arg(long, value_name = "DIR")]
    spec_dir: Option<PathBuf>,
    /// A directory with one JSON file per server, each with the `tools` array of its `tools/list`
    /// result. Without it the conversion check is skipped.
    #[arg(long, value_name = "DIR")]
    tools_dir: Option<PathBuf>,
    /// Runs only the rows whose name contains this text. May be repeated.
    #[arg(long, value_name = "PATTERN")]
    only: Vec<String>,
}

pub fn run(options: Options) -> Result<()> {
    let table = Table::new(options.only);
    official::run_client_scenarios(&table)?;
    official::run_server_scenarios(&table)?;
    clients::run(&table);
    reference::run(&table);
    spec::run(&table, options.spec_dir.as_deref());
    providers::run(&table, options.tools_dir.as_deref());
    mcpctl::run(&table);
    gateway::run(&table);
    ui::run(&table);
    oidc::run(&table);
    table.finish()
}
