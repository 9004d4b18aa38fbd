//! A connector that starts a server as a child process.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use mcp_core::{BoxFuture, Connect, ConnectOptions, Transport, TransportError, TransportErrorKind};
use tokio::process::Command;

use crate::stderr::StderrLog;
use crate::{child, environment};

/// A connector for a server that runs as a child process.
///
/// The child inherits only the environment variables that programs need to run (paths, user,
/// locale, display, proxies, certificates) and receives those set here, so this process's API keys
/// are not exposed. When the client closes or is dropped, or this process is killed, the child's
/// stdin is closed; then its process tree is terminated, and finally killed.
///
/// ```
/// use mcp_stdio::Stdio;
///
/// let server = Stdio::new("uvx").arg("mcp-server-git").current_dir("repo").on_stderr(|line| eprintln!("git: {line}"));
/// ```
#[derive(Clone)]
pub struct Stdio {
    program: OsString,
    args: Vec<OsString>,
    env: BTreeMap<OsString, OsString>,
    inherit_env: bool,
    current_dir: Option<PathBuf>,
    grace_period: Duration,
    stderr: StderrLog,
}

impl Stdio {
    /// Runs `program`, which is looked up in the child's `PATH` (and `PATHEXT` on Windows). No shell is involved.
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        Self {
            program: program.as_ref().to_owned(),
            args: Vec::new(),
            env: BTreeMap::new(),
            inherit_env: false,
            current_dir: None,
            // The official SDKs use the same value, so servers are written to exit within it.
            grace_period: Duration::from_secs(2),
            stderr: StderrLog::default(),
        }
    }

    /// Adds an argument.
    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    /// Adds arguments.
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.args.extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    /// Sets an environment variable.
    pub fn env(self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.envs([(name, value)])
    }

    /// Sets environment variables.
    pub fn envs(
        mut self,
        variables: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
    ) -> Self {
        self.env.extend(
            variables
                .into_iter()
                .map(|(name, value)| (name.as_ref().to_owned(), value.as_ref().to_owned())),
        );
        self
    }

    /// Sets whether the child inherits all environment variables, including secrets. The default is
    /// false.
    pub fn inherit_env(self, inherit_env: bool) -> Self {
        Self { inherit_env, ..self }
    }

    /// Sets the child's working directory. A relative `program` is also resolved against it.
    pub fn current_dir(self, directory: impl Into<PathBuf>) -> Self {
        Self { current_dir: Some(directory.into()), ..self }
    }

    /// Sets the graceful shutdown period: the time the child has to exit after its stdin closes,
    /// and again after SIGTERM. The default is 2 s.
    pub fn shutdown_grace(self, grace_period: Duration) -> Self {
        Self { grace_period, ..self }
    }

    /// Sets the callback for each line of the child's stderr. By default, lines are logged with
    /// `tracing` at the debug level.
    ///
    /// The callback runs on a dedicated thread and may block. While it is more than 8 MiB behind,
    /// lines are dropped, and it then receives one line with their number.
    pub fn on_stderr(mut self, on_line: impl Fn(&str) + Send + Sync + 'static) -> Self {
        self.stderr.on_line = Some(Arc::new(on_line));
        self
    }

    /// Returns the last stderr lines of the child most recently started by this value or a clone.
    pub fn stderr_tail(&self) -> String {
        self.stderr.tail()
    }

    fn spawn_child(&self, options: &ConnectOptions) -> Result<Box<dyn Transport>, String> {
        let mut command = Command::new(self.resolve_program()?);
        if !self.inherit_env {
            command.env_clear().envs(environment::inherited_variables());
        }
        command.args(&self.args).envs(&self.env);
        if let Some(directory) = &self.current_dir {
            command.current_dir(directory);
        }
        let stderr = self
            .stderr
            .for_new_child(self.label(), environment::collect_secrets(&self.args, &self.env));
        child::spawn_transport(command, stderr, self.grace_period, options.max_message_size)
            .map_err(|cause| format!("`{}` could not be started: {cause}", self.program.display()))
    }

    fn resolve_program(&self) -> Result<PathBuf, String> {
        let directory = self.current_dir.as_deref().unwrap_or(Path::new("."));
        let directory =
            std::path::absolute(directory).ok().filter(|directory| directory.is_dir()).ok_or_else(
                || format!("the working directory `{}` does not exist", directory.display()),
            )?;
        let configured = self.env.iter().find(|(name, _)| name.eq_ignore_ascii_case("PATH"));
        let path = configured
            .map(|(_, value)| value.clone())
            .or_else(|| std::env::var_os("PATH"))
            .unwrap_or_default();
        which::which_in(&self.program, Some(&path), &directory).map_err(|_| {
            let label = self.label();
            if directory.join(&self.program).is_file() && Path::new(&self.program).components().count() > 1 {
                format!("`{}` is not executable; set its execute permission, or start it through its interpreter", self.program.display())
            } else if self.program_words().nth(1).is_some() {
                format!("the command `{label} …` was not found; pass only the program as the command, and its arguments separately")
            } else if Path::new(&self.program).components().count() > 1 {
                format!("the command `{}` was not found", self.program.display())
            } else {
                format!("the command `{label}` was not found; install it or give its full path (searched PATH: {})", path.display())
            }
        })
    }

    /// Splits `program` on whitespace unless it is an existing path. Several words indicate a
    /// command line passed by mistake, whose arguments may be secret.
    fn program_words(&self) -> impl Iterator<Item = &OsStr> {
        let line = self.program.to_str().filter(|_| !Path::new(&self.program).exists());
        let words = line.into_iter().flat_map(str::split_whitespace).map(OsStr::new);
        words.chain(line.is_none().then_some(&*self.program))
    }
}

impl Connect for Stdio {
    fn connect(
        &self,
        options: ConnectOptions,
    ) -> BoxFuture<'_, Result<Box<dyn Transport>, TransportError>> {
        Box::pin(async move {
            self.spawn_child(&options)
                .map_err(|cause| TransportError::not_run(TransportErrorKind::Config, cause))
        })
    }

    fn label(&self) -> String {
        let program = self.program_words().next().unwrap_or_default();
        Path::new(program).file_name().unwrap_or(program).display().to_string()
    }
}

/// Omits arguments and environment values, which may be secret.
impl fmt::Debug for Stdio {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stdio")
            .field("program", &self.label())
            .field("env", &self.env.keys())
            .finish_non_exhaustive()
    }
}
