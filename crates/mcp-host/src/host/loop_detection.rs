//! Detects a config entry that starts a gateway on that same config.
//!
//! A gateway passes a hash of each config file that it serves to its child processes.

use sha2::{Digest, Sha256};

use super::HostBuilder;
use crate::{HostError, HostErrorKind, ServerConfig};

/// The comma-separated hashes of the config files that the ancestors of this process serve.
const ANCESTORS_VARIABLE: &str = "MCP_GATEWAY_ANCESTORS";

/// Returns the hash of the file that defines `server`, if this host is a gateway.
fn hash_config_file(server: &ServerConfig, options: &HostBuilder) -> Option<String> {
    let file = server.file().filter(|_| options.gateway.is_some())?;
    let path = file.canonicalize().unwrap_or_else(|_| file.to_owned());
    Some(hex::encode(&Sha256::digest(path.as_os_str().as_encoded_bytes())[..8]))
}

/// Returns the environment variable for the child process of `server`.
#[cfg(feature = "stdio")]
pub(super) fn create_child_variable(
    server: &ServerConfig,
    options: &HostBuilder,
) -> Option<(&'static str, String)> {
    let inherited = std::env::var(ANCESTORS_VARIABLE).into_iter();
    let hashes: Vec<_> = inherited.chain(hash_config_file(server, options)).collect();
    (!hashes.is_empty()).then(|| (ANCESTORS_VARIABLE, hashes.join(",")))
}

/// Fails if an ancestor of this gateway serves the file that defines `server`.
pub(super) fn check_config(server: &ServerConfig, options: &HostBuilder) -> Result<(), HostError> {
    let Ok(ancestors) = std::env::var(ANCESTORS_VARIABLE) else { return Ok(()) };
    match hash_config_file(server, options).zip(server.file()) {
        Some((hash, file)) if ancestors.split(',').any(|ancestor| ancestor == hash) => {
            let message = format!(
                "{} starts a gateway on itself; remove that entry, or give the gateway its own config file",
                file.display()
            );
            Err(HostError::new(HostErrorKind::Loop, message))
        }
        _ => Ok(()),
    }
}
