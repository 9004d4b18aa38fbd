//! Converts an error to one message and an exit code.

use std::process::ExitCode;
use std::{fmt, io};

use console::style;
use mcp_oauth::OAuthError;

use crate::logging;
use crate::output::{self, escape_control_chars};
use crate::target::Target;

/// A command-line error detected after parsing, for example by checking against a tool's schema.
#[derive(Debug)]
pub struct UsageError(pub String);

/// A failure that the command has already reported in its output.
#[derive(Debug)]
pub struct ReportedError;

impl fmt::Display for UsageError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Display for ReportedError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the command failed")
    }
}

impl std::error::Error for UsageError {}
impl std::error::Error for ReportedError {}

pub fn report_error(error: &anyhow::Error, target: Option<&Target>) -> ExitCode {
    // The reader of stdout, such as `head`, has closed the pipe, which is not a failure.
    if error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
    {
        return ExitCode::SUCCESS;
    }
    if !error.is::<ReportedError>() {
        let message = format_error(error.as_ref(), target);
        if logging::has_record_format() {
            logging::log_message(tracing::Level::ERROR, message);
        } else {
            let prefix = style("error:").for_stderr().red().bold();
            output::print_status(format_args!("{prefix} {message}"));
        }
    }
    ExitCode::from(if error.is::<UsageError>() { 2 } else { 1 })
}

/// Returns the message of `error`, which includes its causes, and the `mcpctl login` command if a
/// login is required.
pub fn format_error(error: &(dyn std::error::Error + 'static), target: Option<&Target>) -> String {
    let text = escape_control_chars(&error.to_string()).into_owned();
    match target.filter(|_| OAuthError::find(error).is_some_and(OAuthError::is_login_required)) {
        Some(target) => format!(
            "{text}; run `mcpctl login {}`",
            escape_control_chars(&target.format_arguments())
        ),
        None => text,
    }
}
