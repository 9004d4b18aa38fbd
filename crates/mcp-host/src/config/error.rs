use std::fmt;
use std::path::{Path, PathBuf};

/// An error in a config file or one of its entries. It names keys and variables, never their
/// values.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigError {
    file: Option<PathBuf>,
    line: Option<usize>,
    server: Option<String>,
    variable: Option<String>,
    message: String,
}

impl ConfigError {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { file: None, line: None, server: None, variable: None, message: message.into() }
    }

    pub(crate) fn unset_variable(variable: &str, message: String) -> Self {
        Self { variable: Some(variable.to_owned()), ..Self::new(message) }
    }

    /// Sets the line unless one is set. Here and in `in_file` the innermost location takes
    /// precedence, so that an error in an env file refers to that file.
    pub(crate) fn at_line(mut self, line: usize) -> Self {
        self.line.get_or_insert(line);
        self
    }

    pub(crate) fn in_file(mut self, file: Option<&Path>) -> Self {
        self.file = self.file.or_else(|| file.map(Path::to_owned));
        self
    }

    pub(crate) fn for_server(mut self, server: &str) -> Self {
        self.server = Some(server.to_owned());
        self
    }

    /// The file that contains the error.
    pub fn file(&self) -> Option<&Path> {
        self.file.as_deref()
    }

    /// The 1-based line number.
    pub fn line(&self) -> Option<usize> {
        self.line
    }

    /// The name of the server entry that contains the error.
    pub fn server(&self) -> Option<&str> {
        self.server.as_deref()
    }

    /// The name of the unset variable, if that is the cause.
    pub fn missing_variable(&self) -> Option<&str> {
        self.variable.as_deref()
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(server) = &self.server {
            write!(f, "`{}`: ", server.escape_debug())?;
        }
        match (&self.file, self.line) {
            (Some(file), Some(line)) => write!(f, "{}, line {line}: ", file.display())?,
            (Some(file), None) => write!(f, "{}: ", file.display())?,
            (None, Some(line)) => write!(f, "line {line}: ")?,
            (None, None) => {}
        }
        f.write_str(&self.message)
    }
}

impl std::error::Error for ConfigError {}
