//! End-to-end tests of the `mcpctl` binary. The MCP server runs in this process on loopback;
//! `mcpctl serve` exposes it over stdio.

mod calling;
mod config;
mod credentials;
mod failures;
mod fixture;
mod model;
mod serve;
mod telemetry;
#[cfg(unix)]
mod terminal;
