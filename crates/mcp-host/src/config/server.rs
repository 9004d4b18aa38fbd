use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use mcp_core::Connect;

use super::resolve::{EndpointEdit, EntrySource};
use super::{ConfigError, OAuthSettings, ToolLists};

/// One server of a [`Config`](super::Config): its endpoint, timeouts and tool filters.
///
/// ```
/// use mcp_host::ServerConfig;
/// use std::time::Duration;
///
/// let docs = ServerConfig::command("docs", "npx", ["-y", "docs-server"])
///     .requires_env("DOCS_API_KEY")
///     .deny_tools(["delete_*"])
///     .call_timeout(Duration::from_secs(10));
/// ```
#[derive(Clone, Debug)]
pub struct ServerConfig {
    pub(crate) name: String,
    pub(crate) endpoint: Endpoint,
    pub(crate) enabled: bool,
    pub(crate) required: bool,
    pub(crate) lazy: bool,
    pub(crate) trusted: bool,
    pub(crate) start_timeout: Option<Duration>,
    pub(crate) call_timeout: Option<Duration>,
    pub(crate) isolation: Isolation,
    pub(crate) max_instances: Option<usize>,
    pub(crate) idle_timeout: Option<Duration>,
    pub(crate) tools: ToolLists,
    pub(crate) rate_limit: Option<super::RateLimit>,
    /// Whether a malformed access rule or a misspelled restriction causes the error of the entry.
    pub(crate) has_invalid_access: bool,
    pub(crate) file: Option<PathBuf>,
    /// The digest that an approval must match. `Some` only for a discovered entry.
    pub(crate) approval_digest: Option<Digest>,
    /// The lines of the approval prompt that describe the files that a discovered entry reads.
    pub(super) file_notes: super::approval::FileNotes,
    /// Whether another entry of the config has the same URL, and so may be another account.
    pub(super) shares_url: bool,
    /// The inputs from which `endpoint` is resolved again for a user.
    pub(super) source: EntrySource,
    pub(super) edits: Vec<EndpointEdit>,
}

/// Which callers share an instance of a server: one child process or one legacy HTTP session.
///
/// ```
/// use mcp_host::{Isolation, ServerConfig};
///
/// let browser = ServerConfig::command("browser", "npx", ["@playwright/mcp"])
///     .isolation(Isolation::Session)
///     .max_instances(4);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Isolation {
    /// One instance per principal (verified token subject).
    #[default]
    User,
    /// One instance per client session. Stateless callers are isolated as with `User`.
    Session,
    /// One instance for all callers, for a server that stores no per-caller state.
    Shared,
}

/// A hash of text that may contain a weak password, so `Debug` redacts it.
#[derive(Clone, PartialEq)]
pub(crate) struct Digest(pub String);

/// How to connect to a server. `Debug` omits every value that could be a secret.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[allow(clippy::large_enum_variant, reason = "callers match on the variants' fields")]
pub enum Endpoint {
    /// A child process.
    Command(CommandEndpoint),
    /// A remote server.
    Url(UrlEndpoint),
    /// The connector passed to [`ServerConfig::connect`].
    Custom(CustomEndpoint),
    /// An invalid entry, with its error.
    Invalid(ConfigError),
}

/// A child process, with placeholders expanded.
#[derive(Clone, PartialEq)]
#[non_exhaustive]
pub struct CommandEndpoint {
    /// A path, or a name to look up in `PATH`.
    pub program: String,
    /// The command-line arguments.
    pub args: Vec<String>,
    /// Environment variables, in addition to the defaults that every child process inherits.
    pub env: BTreeMap<String, String>,
    /// The working directory. `None` inherits the host's.
    pub cwd: Option<PathBuf>,
}

/// A remote server, with placeholders expanded.
#[derive(Clone, PartialEq)]
#[non_exhaustive]
pub struct UrlEndpoint {
    /// The server's URL.
    pub url: String,
    /// The HTTP transport to use.
    pub kind: HttpKind,
    /// Headers for every request, keyed by lowercase name.
    pub headers: BTreeMap<String, String>,
    /// OAuth settings, used if the server requires authorization. `None` if the entry disables
    /// OAuth.
    pub oauth: Option<OAuthSettings>,
    /// A command that supplies additional headers.
    pub headers_helper: Option<Box<HeadersHelper>>,
}

/// A shell command that prints request headers as a JSON object (Claude Code's `headersHelper`).
#[derive(Clone, PartialEq)]
#[non_exhaustive]
pub struct HeadersHelper {
    /// The command line. The shell expands its variables.
    pub command: String,
    /// Environment variables, in addition to the defaults that every child process inherits.
    pub env: BTreeMap<String, String>,
    /// The working directory. `None` inherits the host's.
    pub cwd: Option<PathBuf>,
}

/// A [`Connect`] supplied in code. Equality compares pointers, so it equals only its clones.
#[derive(Clone)]
pub struct CustomEndpoint(pub(crate) Arc<dyn Connect>);

/// The HTTP transport of a remote server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HttpKind {
    /// Streamable HTTP, with fallback to HTTP+SSE.
    Detect,
    /// Streamable HTTP.
    Streamable,
    /// The HTTP+SSE transport of 2024-11-05.
    Sse,
}

impl ServerConfig {
    /// A server that runs as a child process. Placeholders in `args` are not expanded.
    pub fn command(
        name: impl Into<String>,
        program: impl Into<String>,
        args: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        let args = args.into_iter().map(Into::into).collect();
        Self::new(
            name,
            Endpoint::Command(CommandEndpoint {
                program: program.into(),
                args,
                env: BTreeMap::new(),
                cwd: None,
            }),
        )
    }

    /// A remote server whose HTTP transport is detected automatically.
    pub fn url(name: impl Into<String>, url: impl Into<String>) -> Self {
        let oauth = Some(OAuthSettings::default());
        Self::new(
            name,
            Endpoint::Url(UrlEndpoint {
                url: url.into(),
                kind: HttpKind::Detect,
                headers: BTreeMap::new(),
                oauth,
                headers_helper: None,
            }),
        )
    }

    /// A server on any transport, or an in-process server.
    pub fn connect(name: impl Into<String>, connect: impl Connect) -> Self {
        Self::new(name, Endpoint::Custom(CustomEndpoint(Arc::new(connect))))
    }

    pub(super) fn new(name: impl Into<String>, endpoint: Endpoint) -> Self {
        Self {
            name: name.into(),
            source: EntrySource::Code(Arc::new(endpoint.clone())),
            edits: Vec::new(),
            file_notes: Default::default(),
            shares_url: false,
            endpoint,
            isolation: Isolation::default(),
            max_instances: None,
            idle_timeout: None,
            enabled: true,
            required: false,
            lazy: false,
            trusted: false,
            start_timeout: None,
            call_timeout: None,
            tools: ToolLists::default(),
            rate_limit: None,
            has_invalid_access: false,
            file: None,
            approval_digest: None,
        }
    }

    /// Sets an environment variable, if the server is a child process.
    #[must_use]
    pub fn env(self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.edit_endpoint(EndpointEdit::Env(name.into(), value.into()))
    }

    /// Passes the host's environment variable `name` to a child process. If it is unset or empty,
    /// the entry becomes invalid and the server does not start.
    #[must_use]
    pub fn requires_env(self, name: &str) -> Self {
        self.edit_endpoint(EndpointEdit::RequiredEnv(name.to_owned()))
    }

    /// Sets a header, if the server is remote. An `Authorization` header with no credential is
    /// ignored.
    #[must_use]
    pub fn header(self, name: &str, value: impl Into<String>) -> Self {
        self.edit_endpoint(EndpointEdit::Header(name.to_ascii_lowercase(), value.into()))
    }

    /// Sets which callers share an instance. The default is [`Isolation::User`].
    #[must_use]
    pub fn isolation(mut self, isolation: Isolation) -> Self {
        self.isolation = isolation;
        self
    }

    /// Sets the maximum number of concurrent instances. A `max_instances` of 0 is treated as 1.
    #[must_use]
    pub fn max_instances(mut self, max_instances: usize) -> Self {
        self.max_instances = Some(max_instances.max(1));
        self
    }

    /// Sets the time without a request after which an instance is stopped.
    #[must_use]
    pub fn idle_timeout(mut self, timeout: Duration) -> Self {
        self.idle_timeout = Some(timeout);
        self
    }

    /// Sets whether the server is enabled.
    #[must_use]
    pub fn enabled(mut self, enabled: bool) -> Self {
        self.enabled = enabled;
        self
    }

    /// Sets whether the host fails to start without this server.
    #[must_use]
    pub fn required(mut self, required: bool) -> Self {
        self.required = required;
        self
    }

    /// Sets whether the server starts only on first use.
    #[must_use]
    pub fn lazy(mut self, lazy: bool) -> Self {
        self.lazy = lazy;
        self
    }

    /// Sets whether the server's tool annotations are trusted, so that a tool it annotates as safe
    /// needs no approval.
    #[must_use]
    pub fn trusted(mut self, trusted: bool) -> Self {
        self.trusted = trusted;
        self
    }

    /// Sets the timeout for connecting and listing tools.
    #[must_use]
    pub fn start_timeout(mut self, timeout: Duration) -> Self {
        self.start_timeout = Some(timeout);
        self
    }

    /// Sets the idle timeout of a request: the maximum time without a response or progress.
    #[must_use]
    pub fn call_timeout(mut self, timeout: Duration) -> Self {
        self.call_timeout = Some(timeout);
        self
    }

    /// Exposes only tools that match one of these glob patterns (`*`, `?`).
    #[must_use]
    pub fn allow_tools(mut self, patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.tools.allow.get_or_insert_default().extend(patterns.into_iter().map(Into::into));
        self
    }

    /// Hides tools that match one of these patterns. This takes precedence over the allow list.
    #[must_use]
    pub fn deny_tools(mut self, patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.tools.deny.extend(patterns.into_iter().map(Into::into));
        self
    }

    /// Lets tools that match one of these patterns run without approval.
    #[must_use]
    pub fn auto_approve(mut self, patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.tools.auto_approve.extend(patterns.into_iter().map(Into::into));
        self
    }

    /// The server's name, which prefixes its tool names.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// How to connect to the server.
    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// The entry's error, if it is invalid.
    pub fn error(&self) -> Option<&ConfigError> {
        match &self.endpoint {
            Endpoint::Invalid(error) => Some(error),
            _ => None,
        }
    }

    /// The file that the entry came from.
    pub fn file(&self) -> Option<&Path> {
        self.file.as_deref()
    }

    /// False if the entry or a file-level list disables the server.
    pub fn is_enabled(&self) -> bool {
        self.enabled
    }

    /// Whether the host fails to start without this server.
    pub fn is_required(&self) -> bool {
        self.required
    }

    /// The entry's start timeout and call timeout, if set.
    #[doc(hidden)]
    pub fn timeouts(&self) -> (Option<Duration>, Option<Duration>) {
        (self.start_timeout, self.call_timeout)
    }

    /// The entry's `isolation`, `max_instances` and `idle_timeout`.
    #[doc(hidden)]
    pub fn instance_settings(&self) -> (Isolation, Option<usize>, Option<Duration>) {
        (self.isolation, self.max_instances, self.idle_timeout)
    }
}

impl PartialEq for CustomEndpoint {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for CustomEndpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CustomEndpoint").field(&self.0.label()).finish()
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

impl fmt::Debug for CommandEndpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CommandEndpoint")
            .field("program", &self.program)
            .field("env", &self.env.keys())
            .field("cwd", &self.cwd)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for UrlEndpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Show only the host: some services put the API key in the path.
        let uri = self.url.parse::<http::Uri>().unwrap_or_default();
        f.debug_struct("UrlEndpoint")
            .field("host", &uri.host())
            .field("kind", &self.kind)
            .field("headers", &self.headers.keys())
            .field("oauth", &self.oauth)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for HeadersHelper {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HeadersHelper").field("env", &self.env.keys()).finish_non_exhaustive()
    }
}
