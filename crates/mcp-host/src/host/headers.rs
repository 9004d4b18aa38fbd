//! Selects the builder's headers for a remote server. A credential goes to at most one URL.

use super::HostBuilder;
use crate::{Config, Endpoint, HostError, HostErrorKind, ServerConfig};

/// Parts of the names of headers that carry credentials.
const CREDENTIAL_NAME_PARTS: [&str; 11] = [
    "auth",
    "cookie",
    "credential",
    "jwt",
    "key",
    "pass",
    "secret",
    "session",
    "signature",
    "token",
    "access",
];

/// Returns the URL of the remote servers of `config`, if they all have the same one.
pub(super) fn find_only_url(config: &Config) -> Option<String> {
    let mut urls = config.servers().iter().filter_map(|server| match server.endpoint() {
        Endpoint::Url(remote) if server.enabled => Some(&remote.url),
        _ => None,
    });
    urls.next().filter(|first| urls.all(|url| url == *first)).cloned()
}

/// Returns the builder's headers that `server` receives. `credential_url` is the only URL that may
/// receive credentials.
pub(super) fn select_headers(
    options: &HostBuilder,
    server: &ServerConfig,
    credential_url: Option<&str>,
) -> Result<Vec<(String, String)>, HostError> {
    let Endpoint::Url(remote) = server.endpoint() else { return Ok(Vec::new()) };
    let mut selected = Vec::new();
    for (name, value) in &options.headers {
        let is_allowed = !is_credential(name, value) || credential_url == Some(&remote.url);
        if remote.headers.contains_key(name) {
            continue;
        } else if is_allowed {
            selected.push((name.clone(), value.clone()));
        } else if credential_url.is_none() {
            let message = format!(
                "`HostBuilder::header` sets the credential `{}`, but the config has several remote servers; set it on one with `ServerConfig::header`",
                name.escape_debug()
            );
            return Err(HostError::for_server(server.name(), HostErrorKind::Config, message));
        }
    }
    Ok(selected)
}

fn is_credential(name: &str, value: &str) -> bool {
    let scheme = value.split_once(' ').map(|(scheme, _)| scheme.to_ascii_lowercase());
    CREDENTIAL_NAME_PARTS.iter().any(|part| name.contains(part))
        || matches!(scheme.as_deref(), Some("bearer" | "basic" | "token"))
}
