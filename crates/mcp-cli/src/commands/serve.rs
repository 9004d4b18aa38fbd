//! `mcpctl serve`

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use clap::Args;
use clap::builder::RangedU64ValueParser;
use mcp_core::{FixedToken, TokenVerifier};
use mcp_host::{ApiKeys, Config, Gateway, Host, ServerConfig, ServerState, ServerStatus};
use mcp_http::HttpService;
use mcp_oauth::JwtVerifier;
use mcp_redis::Redis;
use mcp_tools::ToolSearch;
use tokio::sync::watch;

use super::{read_secret_env, wait_for_signal};
use crate::audit_log::AuditLog;
use crate::logging::{self, LogFormat};
use crate::servers::Connections;
use crate::target::Target;
use crate::verifier::GatewayVerifier;

const WATCH_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Args)]
pub struct Options {
    /// Serve HTTP at /mcp on this address, or on this port of 127.0.0.1, instead of stdio.
    #[arg(long, value_name = "ADDR")]
    pub http: Option<String>,
    /// Require the bearer token in this environment variable.
    #[arg(long, value_name = "NAME", requires = "http", conflicts_with = "issuer")]
    token_env: Option<String>,
    /// Require a JWT from this authorization server.
    #[arg(long, value_name = "URL", requires = "http")]
    issuer: Option<String>,
    /// The URL that clients use, and the required token audience [default: http://ADDR/mcp].
    #[arg(long, value_name = "URL", requires = "issuer")]
    resource: Option<String>,
    /// Also accept this token audience: the provider's own ID for the gateway; repeatable.
    #[arg(long, value_name = "ID", requires = "issuer")]
    audience: Vec<String>,
    /// Require this scope in every token; repeatable.
    #[arg(long, value_name = "SCOPE", requires = "issuer")]
    scope: Vec<String>,
    /// The URL of the issuer's signing keys [default: from the issuer's metadata].
    #[arg(long, value_name = "URL", requires = "issuer")]
    jwks_url: Option<String>,
    /// Append one JSON line for each request to this file.
    #[arg(long, value_name = "FILE")]
    audit_log: Option<PathBuf>,
    /// The format of the log on stderr.
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
    /// Allow serving on a public address without authentication.
    #[arg(long, requires = "http")]
    allow_unauthenticated: bool,
    /// Also accept requests for this host name; repeatable.
    #[arg(long, value_name = "HOST", requires = "http")]
    allow_host: Vec<String>,
    /// Allow browser requests from this origin; repeatable.
    #[arg(long, value_name = "ORIGIN", requires = "http")]
    allow_origin: Vec<String>,
    /// Also serve the HTTP+SSE transport of 2024-11-05, at /sse.
    #[arg(long, requires = "http")]
    legacy_sse: bool,
    /// Share sessions, tasks and notifications with the other replicas that use this Redis.
    #[arg(long, value_name = "URL", env = "MCPCTL_REDIS_URL", hide_env_values = true)]
    redis: Option<String>,
    /// The Redis namespace, which separates this gateway's replicas from other gateways.
    #[arg(long, value_name = "NAME", default_value = "mcp-gateway")]
    redis_namespace: String,
    /// List `search_tools` and `call_tool` instead of every tool.
    #[arg(long)]
    tool_search: bool,
    /// Replace a result with more text than this by a preview, and list `read_result` for the rest.
    #[arg(long, value_name = "BYTES", value_parser = RangedU64ValueParser::<usize>::new().range(256..))]
    max_result_size: Option<usize>,
    /// Reload the config file when it, or a file that it reads, changes.
    #[arg(long, requires = "config")]
    watch: bool,
    #[command(flatten)]
    pub target: Target,
}

pub async fn run_serve(options: &Options, connections: &Connections) -> Result<()> {
    logging::start_background_writer(options.log_format);
    if options.redis.is_some() && options.http.is_none() {
        tracing::warn!("Redis is used only with --http");
    }
    let config = options.target.load_config()?;
    if let Some(error) = config.api_keys().errors().first().filter(|_| options.http.is_some()) {
        return Err(error.clone().into());
    }
    let api_keys = watch::Sender::new(Arc::new(config.api_keys().clone()));
    let watched_file = options.target.config_file().filter(|_| options.watch);
    let fingerprint = watched_file.map(|path| compute_fingerprint(path, Some(&config)));
    let builder = options.target.create_host_builder()?;
    let builder = if options.http.is_some() { builder } else { builder.single_caller() };
    let gateway = crate::telemetry::add_request_metrics(builder.gateway(config));
    let gateway =
        options.max_result_size.into_iter().fold(gateway, Gateway::max_inline_result_size);
    let gateway =
        if options.tool_search { gateway.tool_search(ToolSearch::above(0)) } else { gateway };
    let host = connections.register_host(gateway.host().clone());
    let open_audit_log = |path: &PathBuf| {
        AuditLog::open(path, host.clone())
            .map_err(|cause| anyhow!("cannot open the audit log {}: {cause}", path.display()))
    };
    let audit_log = options.audit_log.as_ref().map(open_audit_log).transpose()?;
    let gateway = match audit_log.clone() {
        Some(audit_log) => gateway.server(|server| server.layer(audit_log)),
        None => gateway,
    };
    let serving = async {
        match &options.http {
            Some(address) => {
                serve_http(options, gateway, address, api_keys.subscribe(), audit_log).await
            }
            None => tokio::select! {
                biased;
                _ = wait_for_signal() => Ok(()),
                result = mcp_stdio::serve(gateway) => Ok(result?),
            },
        }
    };
    let supervising = async {
        let watching = async {
            match watched_file.zip(fingerprint) {
                Some((path, loaded)) => watch_config(path, loaded, options, &host, &api_keys).await,
                None => std::future::pending().await,
            }
        };
        tokio::try_join!(async { Ok(host.ready().await?) }, watching).map(drop)
    };
    tokio::select! { biased; result = supervising => result, result = serving => result }
}

async fn serve_http(
    options: &Options,
    gateway: Gateway,
    address: &str,
    api_keys: watch::Receiver<Arc<ApiKeys>>,
    audit_log: Option<AuditLog>,
) -> Result<()> {
    let host = gateway.host().clone();
    let address = address
        .trim_start_matches(':')
        .parse::<u16>()
        .map_or(address.to_owned(), |port| format!("127.0.0.1:{port}"));
    let mut service = match &options.redis {
        Some(url) => {
            Redis::connect(url)
                .await?
                .namespace(&options.redis_namespace)
                .replicate(gateway)
                .await?
        }
        None => HttpService::new(gateway),
    };
    service = options.allow_host.iter().fold(service, HttpService::allow_host);
    service = options.allow_origin.iter().fold(service, HttpService::allow_origin);
    service = service.health_endpoints(move || is_ready(&host.statuses()));
    let fallback = create_verifier(options, &address)?;
    if fallback.is_some() || !api_keys.borrow().is_empty() {
        let scopes = options.scope.iter().flat_map(|scopes| scopes.split_whitespace());
        service = service.protect(GatewayVerifier { api_keys, fallback }).require_scopes(scopes);
    } else {
        // `watch_config` detects from the closed channel that no verifier reads the keys.
        drop(api_keys);
    }
    if let Some(audit_log) = audit_log {
        service = service.on_auth_failure(move |failure| audit_log.record_auth_failure(failure));
    }
    if options.allow_unauthenticated {
        service = service.allow_unauthenticated();
    }
    if options.legacy_sse {
        service = service.legacy_sse();
    }
    let listener = service
        .bind(&address)
        .await
        .map_err(|cause| anyhow!("cannot serve at {address}: {cause}"))?;
    logging::log_message(tracing::Level::INFO, format!("Serving at {}", listener.url()));
    Ok(listener.run().await?)
}

/// Creates the verifier for `--token-env` or `--issuer`.
fn create_verifier(options: &Options, address: &str) -> Result<Option<Box<dyn TokenVerifier>>> {
    if let Some(name) = &options.token_env {
        return Ok(Some(Box::new(FixedToken::new(read_secret_env("--token-env", name)?))));
    }
    let Some(issuer) = &options.issuer else { return Ok(None) };
    let resource = options.resource.clone().unwrap_or_else(|| format!("http://{address}/mcp"));
    let mut verifier = JwtVerifier::new(issuer, resource);
    verifier = options.audience.iter().fold(verifier, JwtVerifier::audience);
    verifier = options.jwks_url.iter().fold(verifier, JwtVerifier::jwks_url);
    // A client requests `api://APP/NAME` from Entra ID, whose token then has only `NAME`.
    for scope in options.scope.iter().flat_map(|scopes| scopes.split_whitespace()) {
        if let Some((_, name)) = scope.strip_prefix("api://").and_then(|rest| rest.rsplit_once('/'))
        {
            verifier = verifier.scope_implies(name, [scope]);
        }
    }
    Ok(Some(Box::new(verifier)))
}

/// Whether at least one server, and every required one, is running or starts on its next use.
fn is_ready(statuses: &[ServerStatus]) -> bool {
    let is_up =
        |status: &ServerStatus| matches!(status.state, ServerState::Ready | ServerState::Idle);
    let is_required =
        |status: &&ServerStatus| status.config.is_required() && status.config.is_enabled();
    statuses.iter().any(is_up) && statuses.iter().filter(is_required).all(is_up)
}

/// The content of a config file, and the digest of each entry and the API keys, which cover the
/// files that it reads.
type Fingerprint = (Option<Vec<u8>>, Vec<String>, Option<ApiKeys>);

fn compute_fingerprint(path: &Path, config: Option<&Config>) -> Fingerprint {
    let digests = config.into_iter().flat_map(Config::servers).map(ServerConfig::digest);
    (std::fs::read(path).ok(), digests.collect(), config.map(Config::api_keys).cloned())
}

/// Reloads the config whenever its fingerprint differs from `applied`. An invalid file is logged
/// and ignored.
async fn watch_config(
    path: &Path,
    mut applied: Fingerprint,
    options: &Options,
    host: &Host,
    api_keys: &watch::Sender<Arc<ApiKeys>>,
) -> Result<()> {
    let mut previous = applied.clone();
    loop {
        tokio::time::sleep(WATCH_INTERVAL).await;
        let config = options.target.load_config();
        let current = compute_fingerprint(path, config.as_ref().ok());
        // A change must last for two polls, so that a partly written file restarts no server.
        if std::mem::replace(&mut previous, current) == previous && previous != applied {
            applied.clone_from(&previous);
            match config {
                Ok(config) => {
                    if options.http.is_some() {
                        reload_api_keys(api_keys, config.api_keys());
                    }
                    host.reload(config);
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot reload the config; the servers are unchanged")
                }
            }
        }
    }
}

fn reload_api_keys(sender: &watch::Sender<Arc<ApiKeys>>, api_keys: &ApiKeys) {
    for error in api_keys.errors() {
        tracing::warn!(%error, "an API key is invalid, and is not accepted");
    }
    if sender.send(Arc::new(api_keys.clone())).is_err() && !api_keys.is_empty() {
        tracing::warn!(
            "the gateway started without authentication; restart it to require `api_keys`"
        );
    }
}
