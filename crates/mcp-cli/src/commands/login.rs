//! `mcpctl login` and `mcpctl logout`

use anyhow::{Result, anyhow, bail};
use clap::Args;
use mcp_core::Connect;
use mcp_host::{Approvals, Endpoint, ServerConfig};
use mcp_http::Http;
use mcp_oauth::{ClientAuth, LogoutOutcome, OAuth, OAuthError};

use super::read_secret_env;
use crate::error::UsageError;
use crate::output::{self, escape_control_chars};
use crate::prompt::PromptLock;
use crate::target::Target;

#[derive(Args)]
pub struct RemoteArgs {
    /// The server's name, if the config has several remote servers.
    server: Option<String>,
    #[command(flatten)]
    target: Target,
}

#[derive(Args)]
pub struct Options {
    /// Use the device code flow instead of opening a browser.
    #[arg(long, conflicts_with = "paste")]
    device: bool,
    /// Print the authorization URL, and read the redirect URL from stdin.
    #[arg(long)]
    paste: bool,
    /// A scope to request; repeatable.
    #[arg(long)]
    scope: Vec<String>,
    /// The ID of a pre-registered client.
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
    /// The environment variable that contains the client secret.
    #[arg(long, value_name = "NAME", requires = "client_id")]
    client_secret_env: Option<String>,
    /// The loopback port of the client's redirect URI.
    #[arg(long, value_name = "PORT")]
    callback_port: Option<u16>,
    /// Use this issuer instead of the one that the server lists.
    #[arg(long, value_name = "URL")]
    issuer: Option<String>,
    /// Read the provider's metadata from this URL.
    #[arg(long, value_name = "URL")]
    metadata_url: Option<String>,
    /// Use this authorization endpoint; requires --token-endpoint or --issuer.
    #[arg(long, value_name = "URL")]
    authorization_endpoint: Option<String>,
    /// Use this token endpoint.
    #[arg(long, value_name = "URL")]
    token_endpoint: Option<String>,
    /// The client's registered redirect URI.
    #[arg(long, value_name = "URL", conflicts_with = "callback_port")]
    redirect_uri: Option<String>,
    /// The client authentication method: none, client_secret_basic or client_secret_post.
    #[arg(long, value_name = "METHOD", value_parser = parse_client_auth)]
    client_auth: Option<ClientAuth>,
    /// Send this `resource` parameter instead of the one that the server publishes.
    #[arg(long, value_name = "URI", conflicts_with = "omit_resource")]
    resource: Option<String>,
    /// Add this parameter to the authorization request, such as audience=api; repeatable.
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_param)]
    param: Vec<(String, String)>,
    /// Allow a public server to list a provider on a private network.
    #[arg(long)]
    allow_private_addresses: bool,
    /// Allow a provider that does not advertise PKCE, such as Cognito.
    #[arg(long)]
    assume_pkce: bool,
    /// Omit the `resource` parameter, for a provider that rejects it.
    #[arg(long)]
    omit_resource: bool,
    /// Request DPoP-bound tokens.
    #[arg(long)]
    dpop: bool,
    #[command(flatten)]
    remote: RemoteArgs,
}

fn parse_param(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) =
        text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("expected NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

fn parse_client_auth(text: &str) -> serde_json::Result<ClientAuth> {
    serde_json::from_value(text.into())
}

/// Appends the options that correspond to the settings that the message of `error` names.
fn add_option_hint(error: &OAuthError) -> anyhow::Error {
    let message = error.to_string();
    let command = Options::augment_args(clap::Command::new("login"));
    let options = command.get_arguments().filter_map(|argument| {
        let setting = match argument.get_id().as_str() {
            "scope" => "scopes",
            "client_secret_env" => "client_secret",
            id => id,
        };
        Some(format!(
            "--{}",
            argument.get_long().filter(|_| message.contains(&format!("`{setting}`")))?
        ))
    });
    match Vec::from_iter(options).join(", ") {
        options if options.is_empty() => anyhow!(message),
        options => anyhow!("{message} (use {options}, or the entry's `oauth` settings)"),
    }
}

impl RemoteArgs {
    /// Returns the server's URL and its config entry, if any.
    fn resolve_server(&self) -> Result<(String, Option<ServerConfig>)> {
        if let Some(url) = &self.target.url {
            return Ok((url.clone(), None));
        }
        let config = self.target.load_config()?;
        let mut candidates = Vec::new();
        for server in config
            .servers()
            .iter()
            .filter(|server| self.server.as_ref().is_none_or(|name| name == server.name()))
        {
            match server.endpoint() {
                Endpoint::Url(remote) => candidates.push((server, remote)),
                Endpoint::Invalid(error) if self.server.is_some() => {
                    return Err(error.clone().into());
                }
                _ => {}
            }
        }
        match candidates[..] {
            [(server, _)] if !Approvals::per_user()?.is_approved(server)? => {
                bail!("`{}` is not approved; run `mcpctl approve --find`", server.name())
            }
            [(server, remote)] => Ok((remote.url.clone(), Some(server.clone()))),
            [] => Err(UsageError(
                "login requires a server with a URL, but the target has none".to_owned(),
            ))?,
            _ => {
                let names: Vec<_> = candidates.iter().map(|(server, _)| server.name()).collect();
                Err(UsageError(format!(
                    "SERVER must be one of the remote servers: {}",
                    names.join(", ")
                )))?
            }
        }
    }
}

pub async fn run_login(options: &Options) -> Result<()> {
    let (url, entry) = options.remote.resolve_server()?;
    let flow = if options.device {
        OAuth::device_code(|code| output::print_status(escape_control_chars(&code.to_string())))
    } else if options.paste {
        OAuth::paste(|authorization_url| async move {
            output::print_status(format_args!("Open this URL and log in:\n  {authorization_url}"));
            Ok(PromptLock::acquire()
                .await
                .read_line("Paste the URL that the browser is redirected to:")
                .await
                .ok_or("stdin is closed")?)
        })
    } else {
        OAuth::browser()
    };
    let mut oauth = flow.client_name("mcpctl");
    if let Some(entry) = &entry {
        oauth = entry.create_oauth(oauth).ok_or_else(|| {
            anyhow!("`{}` would not use a login, because it disables OAuth or has an `Authorization` header", entry.name())
        })?;
    }
    oauth = oauth.scopes(&options.scope);
    oauth = options.param.iter().fold(oauth, |oauth, (name, value)| oauth.param(name, value));
    oauth = options.metadata_url.iter().fold(oauth, OAuth::metadata_url);
    oauth = options.authorization_endpoint.iter().fold(oauth, OAuth::authorization_endpoint);
    oauth = options.token_endpoint.iter().fold(oauth, OAuth::token_endpoint);
    oauth = options.redirect_uri.iter().fold(oauth, OAuth::redirect_uri);
    oauth = options.resource.iter().fold(oauth, OAuth::resource);
    oauth = options.client_auth.into_iter().fold(oauth, OAuth::client_auth);
    oauth = options.client_id.iter().fold(oauth, OAuth::client_id);
    oauth = options.issuer.iter().fold(oauth, OAuth::issuer);
    oauth = options.callback_port.into_iter().fold(oauth, OAuth::callback_port);
    if let Some(name) = &options.client_secret_env {
        oauth = oauth.client_secret(read_secret_env("--client-secret-env", name)?);
    }
    type OAuthFlagSetter = fn(OAuth) -> OAuth;
    let flags: [(bool, OAuthFlagSetter); 4] = [
        (options.allow_private_addresses, OAuth::allow_private_addresses),
        (options.assume_pkce, OAuth::assume_pkce),
        (options.omit_resource, OAuth::omit_resource),
        (options.dpop, OAuth::dpop),
    ];
    oauth = flags
        .into_iter()
        .filter(|(is_enabled, _)| *is_enabled)
        .fold(oauth, |oauth, (_, set_flag)| set_flag(oauth));

    let label = Http::new(&url).label();
    oauth.login(&url).await.map_err(|error| add_option_hint(&error))?;
    output::print_status(format_args!("Logged in to {}.", escape_control_chars(&label)));
    Ok(())
}

pub async fn run_logout(remote: &RemoteArgs) -> Result<()> {
    let (url, entry) = remote.resolve_server()?;
    let label = Http::new(&url).label();
    let oauth = match entry {
        Some(entry) => entry
            .create_oauth(OAuth::stored())
            .unwrap_or_else(|| OAuth::stored().account(entry.name())),
        None => OAuth::stored(),
    };
    let message = match oauth.logout(&url).await? {
        LogoutOutcome::NotLoggedIn => format!("Not logged in to {label}."),
        LogoutOutcome::Revoked => format!("Logged out of {label}; its tokens are revoked."),
        LogoutOutcome::RevocationFailed(error) => {
            format!("Logged out, but the tokens could not be revoked: {error}")
        }
        _ => format!(
            "Logged out of {label}. The provider does not support revocation, so the tokens remain valid until they expire."
        ),
    };
    output::print_status(escape_control_chars(&message));
    Ok(())
}
