//! The options that select a command's servers.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use clap::{ArgGroup, Args};
use console::style;
use mcp_client::ClientBuilder;
use mcp_core::types::{Implementation, LogLevel, LogMessage};
use mcp_core::{Connect, Era, Version};
use mcp_host::{Approvals, Config, Endpoint, Host, HostBuilder, ServerConfig};
use mcp_http::Http;
use mcp_oauth::OAuth;
use mcp_stdio::Stdio;

use crate::error::UsageError;
use crate::output::escape_control_chars;

#[derive(Args)]
#[command(next_help_heading = "Target", group(ArgGroup::new("target").required(true)))]
pub struct Target {
    /// Use every server in this config file: .mcp.json, or another client's config.
    #[arg(long, value_name = "FILE", group = "target")]
    config: Option<PathBuf>,
    /// Use every server in the current directory's and the user's config files. Each requires
    /// `mcpctl approve`.
    #[arg(long, group = "target")]
    find: bool,
    /// Use the server at this URL, over Streamable HTTP or HTTP+SSE.
    #[arg(long, group = "target")]
    pub url: Option<String>,
    /// Start this command as a stdio server.
    #[arg(last = true, value_name = "COMMAND", group = "target")]
    command: Vec<String>,

    /// Send this header to the remote server; repeatable. A config must have only one, unless
    /// --header-server is given.
    #[arg(short = 'H', long, value_name = "NAME: VALUE", conflicts_with = "command")]
    header: Vec<String>,
    /// Send the --header values to this server of the config; repeatable.
    #[arg(long, value_name = "SERVER", requires = "header", conflicts_with_all = ["url", "command"])]
    header_server: Vec<String>,
    /// Pass this environment variable to COMMAND; without VALUE, its current value is used.
    /// Repeatable.
    #[arg(short, long, value_name = "NAME[=VALUE]", conflicts_with_all = ["config", "find", "url"])]
    env: Vec<String>,
    /// Timeout for server startup, and for a response or progress notification [default: 60].
    #[arg(long, value_name = "SECS", value_parser = parse_seconds)]
    timeout: Option<Duration>,
    /// Timeout for server startup; overrides --timeout.
    #[arg(long, value_name = "SECS", value_parser = parse_seconds)]
    start_timeout: Option<Duration>,
    /// Total timeout for a call, regardless of progress [default: 600, or 3600 for a task].
    #[arg(long, value_name = "SECS", value_parser = parse_seconds)]
    max_timeout: Option<Duration>,
    /// Use only this protocol: `legacy`, `modern`, or a version such as 2025-06-18.
    #[arg(long, value_name = "VERSION", value_parser = parse_protocol)]
    protocol: Option<Protocol>,
    /// Show servers' log messages of this level and above, such as `info`.
    #[arg(long, value_name = "LEVEL")]
    log_level: Option<LogLevel>,
    /// Pin each server's tool definitions and instructions, and hide changed ones until `mcpctl approve`.
    #[arg(long, conflicts_with_all = ["url", "command"])]
    pin: bool,
}

#[derive(Clone, Copy)]
enum Protocol {
    Era(Era),
    Version(Version),
}

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration
        .filter(|duration| !duration.is_zero())
        .ok_or("expected a number of seconds greater than 0")
}

fn parse_protocol(text: &str) -> Result<Protocol, mcp_core::UnknownVersion> {
    match text {
        "legacy" => Ok(Protocol::Era(Era::Legacy)),
        "modern" => Ok(Protocol::Era(Era::Modern)),
        version => version.parse().map(Protocol::Version),
    }
}

impl Target {
    pub fn config_file(&self) -> Option<&PathBuf> {
        self.config.as_ref()
    }

    /// Returns the connector for `--url` or a command, or `None` for a config. If `may_log_in` is
    /// true and stdin and stderr are terminals, a 401 starts a browser login.
    pub fn create_connector(&self, may_log_in: bool) -> Result<Option<Arc<dyn Connect>>> {
        if let Some(url) = &self.url {
            let headers = self.parse_headers()?;
            let http = Http::new(url).headers(headers.iter().copied());
            let is_interactive =
                may_log_in && io::stdin().is_terminal() && io::stderr().is_terminal();
            let flow = if is_interactive { OAuth::browser() } else { OAuth::stored() };
            let has_credential =
                headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("authorization"));
            let http = if has_credential { http } else { http.auth(flow.client_name("mcpctl")) };
            return Ok(Some(Arc::new(mcp_sse::detect(http))));
        }
        let Some((program, args)) = self.command.split_first() else { return Ok(None) };
        let mut child = Stdio::new(program).args(args);
        for variable in &self.env {
            child = match (variable.split_once('='), std::env::var_os(variable)) {
                (Some((name, value)), _) => child.env(name, value),
                (None, Some(value)) => child.env(variable, value),
                (None, None) => Err(UsageError(format!(
                    "--env {variable}: the environment variable is not set"
                )))?,
            };
        }
        Ok(Some(Arc::new(child)))
    }

    /// Returns the target's servers as a `Config`, for any kind of target.
    pub fn load_config(&self) -> Result<Config> {
        let config = match (self.create_connector(false)?, &self.config) {
            (Some(server), _) => {
                ServerConfig::connect(server.label(), server).required(true).into()
            }
            (None, Some(path)) => Config::from_file(path)?,
            (None, None) => Config::find(),
        };
        // Command-line timeouts override those of a config entry.
        let servers = config.servers().iter().cloned().map(|mut server| {
            server = self.timeout.into_iter().fold(server, ServerConfig::call_timeout);
            self.start_timeout
                .or(self.timeout)
                .into_iter()
                .fold(server, ServerConfig::start_timeout)
        });
        let servers = servers.collect();
        Ok(self.add_headers(config.merge(servers))?)
    }

    /// Adds `--header` to the entries that `--header-server` names, or to the only remote entry. A
    /// header may be a credential, so it is never sent to a server that the user did not select.
    fn add_headers(&self, config: Config) -> Result<Config, UsageError> {
        if self.header.is_empty() || self.url.is_some() {
            return Ok(config);
        }
        let is_remote = |server: &&ServerConfig| {
            server.is_enabled() && matches!(server.endpoint(), Endpoint::Url(_))
        };
        let remote_names = Vec::from_iter(
            config.servers().iter().filter(is_remote).map(|server| server.name().to_owned()),
        );
        let selected_names = match (&self.header_server[..], &remote_names[..]) {
            (_, []) => return Err(UsageError("--header requires a remote server, but the config has none that is valid and enabled".to_owned())),
            ([], [_]) => &remote_names,
            (names @ [_, ..], _) if names.iter().all(|name| remote_names.contains(name)) => names,
            _ => {
                return Err(UsageError(format!(
                    "--header requires --header-server with one of the config's remote servers: {}",
                    remote_names.join(", ")
                )));
            }
        };
        let headers = self.parse_headers()?;
        let mut servers = Vec::new();
        for server in config
            .servers()
            .iter()
            .filter(|server| selected_names.iter().any(|name| name == server.name()))
        {
            if let Endpoint::Url(remote) = server.endpoint()
                && let Some((name, _)) = headers
                    .iter()
                    .find(|(name, _)| remote.headers.contains_key(&name.to_ascii_lowercase()))
            {
                return Err(UsageError(format!(
                    "--header would replace the `{name}` header of the entry `{}`; remove one of them",
                    server.name()
                )));
            }
            servers.push(
                headers
                    .iter()
                    .fold(server.clone(), |server, (name, value)| server.header(name, *value)),
            );
        }
        Ok(config.merge(Config::from_iter(servers)))
    }

    /// Returns a host builder with these options. Tools are prefixed (`server__tool`) only for a
    /// config.
    pub fn create_host_builder(&self) -> Result<HostBuilder> {
        let mut host = Host::builder().client(|client| self.configure_client(client));
        if self.find || self.pin {
            host = host.approvals(Approvals::per_user()?);
        }
        if self.pin {
            host = host.pin_tools();
        }
        Ok(if self.config.is_some() || self.find { host } else { host.unprefixed() })
    }

    /// Applies these options to `client`.
    pub fn configure_client(&self, mut client: ClientBuilder) -> ClientBuilder {
        client = client.info(Implementation::new("mcpctl", env!("CARGO_PKG_VERSION")));
        client = crate::telemetry::build_request_metrics()
            .into_iter()
            .fold(client, ClientBuilder::layer);
        client = self.timeout.into_iter().fold(client, ClientBuilder::timeout);
        client = self
            .start_timeout
            .or(self.timeout)
            .into_iter()
            .fold(client, ClientBuilder::connect_timeout);
        if let Some(max_timeout) = self.max_timeout {
            let idle_timeout = self.timeout.unwrap_or(Duration::from_secs(60)).min(max_timeout);
            client =
                client.timeout(idle_timeout).max_timeout(max_timeout).task_timeout(max_timeout);
        }
        client = self
            .log_level
            .into_iter()
            .fold(client, |client, level| client.log_level(level).on_log(show_log));
        match self.protocol {
            Some(Protocol::Era(era)) => client.era(era),
            Some(Protocol::Version(version)) => client.version(version),
            None => client,
        }
    }

    /// Formats the target as command-line arguments. A URL's query is omitted, because it may
    /// contain a secret.
    pub fn format_arguments(&self) -> String {
        match (&self.url, &self.config) {
            (Some(url), _) => format!("--url {}", Http::new(url).label()),
            (_, Some(path)) => format!("--config {}", path.display()),
            _ => "--find".to_owned(),
        }
    }

    /// Parses `--header`. This is not a clap value parser, because clap's errors include the value,
    /// which may be secret.
    fn parse_headers(&self) -> Result<Vec<(&str, &str)>, UsageError> {
        let is_valid = |(name, value): &(&str, &str)| {
            name.parse::<http::HeaderName>().is_ok() && value.parse::<http::HeaderValue>().is_ok()
        };
        let headers = self.header.iter().map(|text| {
            let header =
                text.split_once([':', '=']).map(|(name, value)| (name.trim(), value.trim()));
            header.filter(is_valid).ok_or_else(|| {
                UsageError(
                    "--header must be a valid HTTP header of the form `NAME: VALUE`".to_owned(),
                )
            })
        });
        let mut headers = headers.collect::<Result<Vec<_>, _>>()?;
        // `Authorization: Bearer $KEY` with an unset variable must not disable the stored login.
        headers.retain(|(name, value)| !mcp_host::__private::is_empty_authorization(name, value));
        Ok(headers)
    }
}

fn show_log(LogMessage { level, data, .. }: LogMessage) {
    let text = data.decode().unwrap_or_else(|_| data.to_string());
    if crate::logging::has_record_format() {
        return crate::logging::log_message(tracing::Level::INFO, format!("log {level}: {text}"));
    }
    crate::logging::print_log_line(format_args!(
        "{} {}",
        style(format_args!("log {level}:")).for_stderr().dim(),
        escape_control_chars(&text)
    ));
}
