//! Prints the libraries' log events to stderr.

use std::fmt::{self, Write};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use console::style;
use mcp_core::__private::lock;
use serde_json::{Value, json};
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, SubscriberExt};

use crate::output::{self, escape_control_chars};

const MAX_QUEUED_LINES: usize = 4096;
const MAX_QUEUED_BYTES: usize = 4 << 20;
/// The time that the exit waits for a slow reader of stderr.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);
/// The interval at which the background writer reports the count of a repeated warning.
const REPEAT_REPORT_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum LogFormat {
    /// A timestamp, the level and the message.
    Text,
    /// One JSON object for each line.
    Json,
}

/// Unset for a short-lived command, whose lines have no timestamp.
static FORMAT: OnceLock<LogFormat> = OnceLock::new();
/// The latest warning, and the number of its repetitions that are not yet reported. A server can
/// trigger the same warning indefinitely.
static LAST_WARNING: Mutex<Option<(Record, usize)>> = Mutex::new(None);
static QUEUE: OnceLock<SyncSender<String>> = OnceLock::new();
/// The size of the lines that are queued or being written.
static QUEUED_BYTES: AtomicUsize = AtomicUsize::new(0);
static DROPPED_COUNT: AtomicUsize = AtomicUsize::new(0);

/// Moves log output to its own thread, so that a full stderr pipe blocks no request. Lines that do
/// not fit in the queue are dropped and counted.
pub fn start_background_writer(format: LogFormat) {
    let _ = FORMAT.set(format);
    let (sender, lines) = mpsc::sync_channel::<String>(MAX_QUEUED_LINES);
    let write_lines = move || {
        let mut reported_at = Instant::now();
        loop {
            match lines.recv_timeout(REPEAT_REPORT_INTERVAL) {
                Ok(line) => {
                    output::print_status(&line);
                    if let count @ 1.. = DROPPED_COUNT.swap(0, Ordering::Relaxed) {
                        let message = format!(
                            "dropped {count} log lines, because stderr is not read fast enough"
                        );
                        output::print_status(Record::new(Level::WARN, message).format_line(0));
                    }
                    QUEUED_BYTES.fetch_sub(line.len(), Ordering::Relaxed);
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            if reported_at.elapsed() >= REPEAT_REPORT_INTERVAL {
                reported_at = Instant::now();
                report_repetitions(&mut lock(&LAST_WARNING));
            }
        }
    };
    if std::thread::Builder::new().name("log".to_owned()).spawn(write_lines).is_ok() {
        let _ = QUEUE.set(sender);
    }
}

/// Waits for the queued lines to be written, for at most [`FLUSH_TIMEOUT`].
pub fn flush_queue() {
    report_repetitions(&mut lock(&LAST_WARNING));
    let started_at = Instant::now();
    while QUEUED_BYTES.load(Ordering::Relaxed) > 0 && started_at.elapsed() < FLUSH_TIMEOUT {
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Whether every line on stderr must be a record in a [`LogFormat`].
pub fn has_record_format() -> bool {
    FORMAT.get().is_some()
}

/// Logs `message` regardless of the verbosity.
pub fn log_message(level: Level, message: String) {
    print_log_line(Record::new(level, message).format_line(0));
}

/// Returns the current time in RFC 3339 format, in UTC.
pub fn format_timestamp() -> String {
    humantime::format_rfc3339_millis(SystemTime::now()).to_string()
}

/// Prints `line` to stderr, or queues it if the background writer runs.
pub fn print_log_line(line: impl fmt::Display) {
    let Some(queue) = QUEUE.get() else { return output::print_status(line) };
    let line = line.to_string();
    let size = line.len();
    let is_full = QUEUED_BYTES.fetch_add(size, Ordering::Relaxed) > MAX_QUEUED_BYTES;
    if is_full || queue.try_send(line).is_err() {
        QUEUED_BYTES.fetch_sub(size, Ordering::Relaxed);
        DROPPED_COUNT.fetch_add(1, Ordering::Relaxed);
    }
}

/// Installs the global subscriber. It shows only the `mcp*` crates' events, because other libraries
/// may log headers and URLs. `suppress_host_warnings` is for commands that report failed servers
/// themselves.
pub fn init_subscriber(verbosity: u8, suppress_host_warnings: bool) {
    let targets = match verbosity {
        0 if suppress_host_warnings => Targets::new()
            .with_target("mcp", Level::WARN)
            .with_target("mcp_host::host::lifecycle", Level::ERROR),
        0 => Targets::new()
            .with_target("mcp", Level::WARN)
            .with_target("mcp_host::host::reload", Level::INFO),
        1 => Targets::new().with_target("mcp", Level::INFO).with_target("mcp_stdio", Level::DEBUG),
        _ => Targets::new().with_target("mcp", Level::TRACE),
    };
    let _ = tracing::subscriber::set_global_default(
        tracing_subscriber::registry()
            .with(crate::telemetry::build_layer())
            .with(StderrLayer.with_filter(targets)),
    );
}

struct StderrLayer;

impl<S: Subscriber> Layer<S> for StderrLayer {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut record = Record { level: *event.metadata().level(), fields: Vec::new() };
        event.record(&mut record);
        if record.level > Level::WARN {
            return print_log_line(record.format_line(0));
        }
        match &mut *lock(&LAST_WARNING) {
            Some((previous, repeat_count)) if *previous == record => *repeat_count += 1,
            last_warning => {
                report_repetitions(last_warning);
                print_log_line(record.format_line(0));
                *last_warning = Some((record, 0));
            }
        }
    }
}

fn report_repetitions(last_warning: &mut Option<(Record, usize)>) {
    if let Some((record, repeat_count @ 1..)) = last_warning {
        print_log_line(record.format_line(std::mem::take(repeat_count)));
    }
}

#[derive(PartialEq)]
struct Record {
    level: Level,
    /// Each field's name, its value, and whether the text format quotes the value.
    fields: Vec<(&'static str, String, bool)>,
}

impl tracing::field::Visit for Record {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.fields.push((field.name(), format!("{value:?}"), false));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.fields.push((field.name(), value.to_owned(), true));
    }
}

impl Record {
    fn new(level: Level, message: String) -> Self {
        Self { level, fields: vec![("message", message, false)] }
    }

    /// `repeat_count` is the number of suppressed repetitions that the line stands for, or 0.
    fn format_line(&self, repeat_count: usize) -> String {
        match FORMAT.get() {
            None => self.format_text(repeat_count),
            Some(LogFormat::Text) => {
                // Indentation keeps a server's text from being read as a separate record.
                let text = self.format_text(repeat_count).replace('\n', "\n  ");
                format!("{} {text}", format_timestamp())
            }
            Some(LogFormat::Json) => {
                let mut line: Value =
                    self.fields.iter().map(|(name, value, _)| (*name, value.as_str())).collect();
                line["time"] = format_timestamp().into();
                line["level"] = self.level.as_str().to_ascii_lowercase().into();
                if repeat_count > 0 {
                    line["repeat_count"] = json!(repeat_count);
                }
                line.to_string()
            }
        }
    }

    fn format_text(&self, repeat_count: usize) -> String {
        let mut line = String::new();
        for (name, value, is_quoted) in &self.fields {
            let value = if *is_quoted { &format!("{value:?}") } else { value };
            let _ = match *name {
                "message" => write!(line, " {value}"),
                "error" => write!(line, ": {value}"),
                name => write!(line, " ({name} {value})"),
            };
        }
        if repeat_count > 0 {
            let _ = write!(line, " (repeat count: {repeat_count})");
        }
        let prefix = match self.level {
            Level::ERROR => style("error:").red().bold(),
            Level::WARN => style("warning:").yellow().bold(),
            Level::INFO => style("info:").dim(),
            _ => style("debug:").dim(),
        };
        format!("{}{}", prefix.for_stderr(), escape_control_chars(&line))
    }
}
