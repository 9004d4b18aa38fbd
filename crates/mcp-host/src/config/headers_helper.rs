//! Runs an entry's `headersHelper`, and adds its headers to each request.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use http::header::AUTHORIZATION;
use http::response::Parts;
use http::{HeaderMap, HeaderName, HeaderValue};
use mcp_core::http_client::{AuthChallenge, Authorizer, HttpClient, HttpRequest};
use mcp_core::{BoxFuture, TransportError, TransportErrorKind};
use tokio::io::AsyncReadExt;
use tokio::process::Command;
use tokio::sync::Mutex;

use super::HeadersHelper;
use super::remote::is_empty_authorization;

/// The timeout that Claude Code applies.
const HELPER_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_OUTPUT_BYTES: u64 = 64 << 10;

/// Runs the helper before the first request, and again after a 401 or 403 response. `oauth` is used
/// if the helper supplies no `Authorization` header.
pub(super) struct HelperAuthorizer<A> {
    helper: HeadersHelper,
    oauth: Option<A>,
    /// Locked while the helper runs, so that concurrent requests share one run.
    headers: Mutex<Option<HeaderMap>>,
    generation: AtomicU64,
}

impl<A: Authorizer> HelperAuthorizer<A> {
    pub(super) fn new(helper: &HeadersHelper, oauth: Option<A>) -> Self {
        Self {
            helper: helper.clone(),
            oauth,
            headers: Mutex::default(),
            generation: AtomicU64::new(0),
        }
    }

    async fn run_helper(&self) -> Result<HeaderMap, TransportError> {
        let result = tokio::time::timeout(HELPER_TIMEOUT, read_headers(&self.helper)).await;
        result.unwrap_or_else(|_| Err(format!("did not exit within {HELPER_TIMEOUT:?}"))).map_err(
            |message| {
                TransportError::not_run(
                    TransportErrorKind::Unauthorized,
                    format!("`headersHelper` {message}"),
                )
            },
        )
    }
}

/// Runs `helper`. No error contains its output, which may include secrets.
async fn read_headers(helper: &HeadersHelper) -> Result<HeaderMap, String> {
    let mut command = create_shell_command(helper);
    command.env_clear().envs(mcp_stdio::__private::inherited_variables()).envs(&helper.env);
    if let Some(cwd) = &helper.cwd {
        command.current_dir(cwd);
    }
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true);
    let mut child = command.spawn().map_err(|error| format!("could not be started: {error}"))?;
    let mut output = Vec::new();
    if let Some(stdout) = child.stdout.take() {
        let result = stdout.take(MAX_OUTPUT_BYTES + 1).read_to_end(&mut output).await;
        result.map_err(|error| format!("output could not be read: {error}"))?;
    }
    if output.len() as u64 > MAX_OUTPUT_BYTES {
        return Err(format!("printed more than {MAX_OUTPUT_BYTES} bytes"));
    }
    let status = child.wait().await.map_err(|error| format!("failed: {error}"))?;
    if !status.success() {
        return Err(format!(
            "failed ({status}); run the command in a shell to see its error output"
        ));
    }
    let values: BTreeMap<String, String> =
        serde_json::from_slice(&output).map_err(|_| "must print a JSON object of strings")?;
    let values = values.iter().filter(|(name, value)| !is_empty_authorization(name, value));
    values
        .map(|(name, value)| {
            let name = HeaderName::try_from(name).map_err(|_| "printed an invalid header name")?;
            let mut value = HeaderValue::try_from(value.trim())
                .map_err(|_| format!("printed an invalid value for the header `{name}`"))?;
            value.set_sensitive(true);
            Ok((name, value))
        })
        .collect()
}

#[cfg(not(windows))]
fn create_shell_command(helper: &HeadersHelper) -> Command {
    let mut command = Command::new("/bin/sh");
    command.arg("-c").arg(&helper.command);
    command
}

#[cfg(windows)]
fn create_shell_command(helper: &HeadersHelper) -> Command {
    // Delayed expansion substitutes a value after the line is parsed, so that it remains text.
    let line = helper.env.keys().fold(helper.command.clone(), |line, name| {
        line.replace(&format!("${{{name}}}"), &format!("!{name}!"))
    });
    let mut command = Command::new("cmd.exe");
    command.args(["/d", "/v:on", "/s", "/c"]).raw_arg(format!("\"{line}\""));
    command
}

impl<A: Authorizer> Authorizer for HelperAuthorizer<A> {
    fn authorize<'a>(
        &'a self,
        request: &'a mut HttpRequest,
        http: &'a Arc<dyn HttpClient>,
    ) -> BoxFuture<'a, Result<(), TransportError>> {
        Box::pin(async {
            let mut cached = self.headers.lock().await;
            let headers = match &*cached {
                Some(headers) => headers.clone(),
                None => cached.insert(self.run_helper().await?).clone(),
            };
            drop(cached);
            let oauth = self.oauth.as_ref().filter(|_| !headers.contains_key(AUTHORIZATION));
            request.headers_mut().extend(headers);
            match oauth {
                Some(oauth) => oauth.authorize(request, http).await,
                None => Ok(()),
            }
        })
    }

    fn on_auth_challenge<'a>(
        &'a self,
        challenge: AuthChallenge<'a>,
        http: &'a Arc<dyn HttpClient>,
    ) -> BoxFuture<'a, Result<bool, TransportError>> {
        Box::pin(async move {
            let was_sent = |headers: &HeaderMap| {
                headers
                    .iter()
                    .all(|(name, value)| challenge.request.headers().get(name) == Some(value))
            };
            let mut cached = self.headers.lock().await;
            let headers = cached.get_or_insert_default();
            if challenge.replay_count == 0 {
                // Otherwise a concurrent request has already run the helper again.
                if was_sent(headers) {
                    *headers = self.run_helper().await?;
                }
                if !was_sent(headers) {
                    self.generation.fetch_add(1, Ordering::Relaxed);
                    return Ok(true);
                }
            }
            let oauth = self.oauth.as_ref().filter(|_| !headers.contains_key(AUTHORIZATION));
            drop(cached);
            match oauth {
                Some(oauth) => oauth.on_auth_challenge(challenge, http).await,
                None => Ok(false),
            }
        })
    }

    fn on_auth_success(&self, request: &HttpRequest, response: &Parts) {
        self.oauth.iter().for_each(|oauth| oauth.on_auth_success(request, response));
    }

    fn credentials_generation(&self) -> Option<u64> {
        let oauth_generation = self.oauth.as_ref().and_then(A::credentials_generation);
        Some(self.generation.load(Ordering::Relaxed) + oauth_generation.unwrap_or(0))
    }

    fn time_since_user_interaction(&self) -> Option<Duration> {
        self.oauth.as_ref()?.time_since_user_interaction()
    }
}
