//! Creates the [`Connect`] for a config entry. Each transport is behind a Cargo feature.

use std::sync::Arc;

use mcp_core::Connect;

use super::HostBuilder;
use super::owner::Owner;
use crate::{CommandEndpoint, Endpoint, HostError, HostErrorKind, ServerConfig, UrlEndpoint};

/// A connector, or the name of the missing Cargo feature.
type ConnectorResult = Result<Arc<dyn Connect>, &'static str>;

pub(super) fn create_connector(
    server: &ServerConfig,
    options: &HostBuilder,
    owner: &Owner,
    headers: Vec<(String, String)>,
) -> Result<Arc<dyn Connect>, HostError> {
    let result = match server.endpoint() {
        Endpoint::Command(command) => create_stdio_connector(server, command, options, owner),
        Endpoint::Url(remote) => create_http_connector(server, remote, options, owner, headers),
        Endpoint::Custom(custom) => Ok(custom.0.clone()),
        Endpoint::Invalid(error) => return Err(error.clone().into()),
    };
    result.map_err(|feature| {
        let message = format!(
            "this program was built without the server's transport; enable the `{feature}` feature"
        );
        HostError::for_server(server.name(), HostErrorKind::Config, message)
    })
}

#[cfg(feature = "stdio")]
fn create_stdio_connector(
    server: &ServerConfig,
    command: &CommandEndpoint,
    options: &HostBuilder,
    owner: &Owner,
) -> ConnectorResult {
    let child = mcp_stdio::Stdio::new(&command.program).args(&command.args).envs(&command.env);
    let child = child.envs(super::loop_detection::create_child_variable(server, options));
    let is_gateway = options.gateway.is_some();
    let child =
        child.envs(super::browser_profile::create_profile_variable(server, owner, is_gateway));
    Ok(Arc::new(command.cwd.iter().fold(child, |child, cwd| child.current_dir(cwd))))
}

#[cfg(not(feature = "stdio"))]
fn create_stdio_connector(
    _: &ServerConfig,
    _: &CommandEndpoint,
    _: &HostBuilder,
    _: &Owner,
) -> ConnectorResult {
    Err("stdio")
}

#[cfg(feature = "http")]
fn create_http_connector(
    server: &ServerConfig,
    remote: &UrlEndpoint,
    options: &HostBuilder,
    #[cfg_attr(not(feature = "oauth"), allow(unused_variables))] owner: &Owner,
    extra_headers: Vec<(String, String)>,
) -> ConnectorResult {
    use crate::HttpKind;

    let mut headers = remote.headers.clone();
    headers.extend(extra_headers);
    if let Some(gateway) = &options.gateway {
        headers.entry("via".to_owned()).or_insert_with(|| gateway.via.clone());
    }
    let http = mcp_http::Http::new(&remote.url).headers(&headers);
    // An `Authorization` header in the entry takes precedence over stored OAuth credentials.
    #[cfg(feature = "oauth")]
    let oauth = server
        .create_oauth(options.select_oauth(owner))
        .filter(|_| !headers.contains_key("authorization"));
    #[cfg(not(feature = "oauth"))]
    let oauth = None::<mcp_core::http_client::BearerToken>;
    let http = server.authorize_http(http, oauth);
    match remote.kind {
        #[cfg(feature = "sse")]
        HttpKind::Detect => Ok(Arc::new(mcp_sse::detect(http))),
        #[cfg(feature = "sse")]
        HttpKind::Sse => Ok(Arc::new(mcp_sse::Sse::new(http))),
        #[cfg(not(feature = "sse"))]
        HttpKind::Sse => Err("sse"),
        _ => Ok(Arc::new(http)),
    }
}

#[cfg(not(feature = "http"))]
fn create_http_connector(
    _: &ServerConfig,
    _: &UrlEndpoint,
    _: &HostBuilder,
    _: &Owner,
    _: Vec<(String, String)>,
) -> ConnectorResult {
    Err("http")
}
