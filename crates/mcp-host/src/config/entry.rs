//! Parses an entry's flags and timeouts.

use std::sync::Arc;
use std::time::Duration;

use super::dialect::TimeUnit;
use super::document::Node;
use super::fields::{Field, Fields};
use super::loader::to_absolute;
use super::resolve::EntrySource;
use super::unknown_keys::check_entry_keys;
use super::variables::Variables;
use super::{
    ConfigError, Endpoint, Isolation, ServerConfig, access, approval, endpoint, tool_lists,
};

/// Longer timeouts are clamped to this, because adding one to an `Instant` could overflow.
pub(super) const MAX_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);

/// Parses an entry. An invalid entry keeps its name and flags, because `enabled` and `required`
/// determine whether its error is reported.
pub(super) fn read_entry(
    variables: Variables<'_>,
    name: &str,
    node: Arc<Node>,
    warnings: &mut Vec<ConfigError>,
) -> ServerConfig {
    let file = variables.file;
    let add_location = |error: ConfigError| {
        error.at_line(node.line).for_server(name).in_file(file.path.as_deref())
    };
    let mut entry = EntryParser { fields: Fields::new(&node), variables, warnings: Vec::new() };
    let invalid_endpoint = |error| Endpoint::Invalid(add_location(error));
    let mut server = ServerConfig::new(
        name,
        invalid_endpoint(node.error("the entry must be an object with a `command` or a `url`")),
    );
    server.file = file.path.as_deref().map(to_absolute);
    server.source = EntrySource::File(file.clone(), node.clone());
    if node.is_map() {
        server.endpoint = entry.read(&mut server).unwrap_or_else(invalid_endpoint);
    }
    warnings.extend(entry.warnings.into_iter().map(add_location));
    if file.is_discovered {
        let (digest, file_notes) = approval::summarize_entry(&node, &entry.variables);
        (server.approval_digest, server.file_notes) = (Some(digest), file_notes);
    }
    server
}

struct EntryParser<'a> {
    fields: Fields<'a>,
    variables: Variables<'a>,
    warnings: Vec<ConfigError>,
}

impl EntryParser<'_> {
    fn read(&mut self, server: &mut ServerConfig) -> Result<Endpoint, ConfigError> {
        let fields = &self.fields;
        let (disabled, enabled) = (fields.get_bool(&["disabled"])?, fields.get_bool(&["enabled"])?);
        server.enabled = disabled != Some(true) && enabled != Some(false);
        server.required = fields.get_bool(&["required"])?.unwrap_or(false);
        server.lazy = fields.get_bool(&["lazy"])?.unwrap_or(false);
        server.trusted = fields.get_bool(&["trustAnnotations"])?.unwrap_or(false);
        if server.name.trim().is_empty() {
            return Err(ConfigError::new("the server needs a name"));
        }
        server.tools = tool_lists::read_tool_lists(fields)?;
        access::read_access(fields, server).inspect_err(|_| server.has_invalid_access = true)?;
        self.read_instance_settings(server)?;
        self.read_timeouts(server)?;
        let Self { fields, variables, warnings } = self;
        let endpoint = endpoint::read_endpoint(&server.name, fields, variables, warnings)?;
        check_entry_keys(fields, warnings).inspect_err(|_| server.has_invalid_access = true)?;
        Ok(endpoint)
    }

    fn read_instance_settings(&self, server: &mut ServerConfig) -> Result<(), ConfigError> {
        if let Some(field) = self.fields.get(&["isolation"]) {
            server.isolation = match field.text()?.trim().to_ascii_lowercase().as_str() {
                "user" => Isolation::User,
                "session" => Isolation::Session,
                "shared" => Isolation::Shared,
                _ => return Err(field.error("must be `user`, `session` or `shared`")),
            };
        }
        if let Some(field) = self.fields.get(&["max_instances"]) {
            let count = self.parse_number(field)?;
            if count < 1.0 || count.fract() != 0.0 {
                return Err(field.error("must be an integer greater than or equal to 1"));
            }
            server.max_instances = Some(count as usize);
        }
        if let Some(field) = self.fields.get(&["idle_timeout_sec"]) {
            server.idle_timeout = to_duration(self.parse_number(field)?, TimeUnit::Seconds);
        }
        Ok(())
    }

    fn read_timeouts(&mut self, server: &mut ServerConfig) -> Result<(), ConfigError> {
        let file = self.variables.file;
        let read_duration = |key: &str, unit| {
            self.fields.get(&[key]).map(|field| Ok(to_duration(self.parse_number(field)?, unit)))
        };
        let start = read_duration("startup_timeout_sec", TimeUnit::Seconds)
            .or(read_duration("startup_timeout_ms", TimeUnit::Milliseconds))
            .or(read_duration("connectionTimeout", TimeUnit::Milliseconds));
        server.start_timeout = start.transpose()?.flatten();
        let call = read_duration("tool_timeout_sec", TimeUnit::Seconds).transpose()?;

        // OpenCode 2 has an object of timeouts in milliseconds.
        if let Some(field) = self.fields.get(&["timeout"]).filter(|field| field.node.is_map()) {
            let timeouts = Fields::new(field.node);
            let read_timeout = |keys| {
                let number =
                    timeouts.get(keys).map(|field| self.parse_number(field)).transpose()?;
                Ok::<_, ConfigError>(
                    number.and_then(|number| to_duration(number, TimeUnit::Milliseconds)),
                )
            };
            server.start_timeout = server.start_timeout.or(read_timeout(&["startup"])?);
            server.call_timeout = call.unwrap_or(read_timeout(&["execution", "request"])?);
            return Ok(());
        }
        let default =
            file.default_timeout.as_ref().map(|node| Field { key: "context_server_timeout", node });
        server.call_timeout = match (call, self.fields.get(&["timeout"]).or(default)) {
            (Some(timeout), _) => timeout,
            (None, None) => None,
            (None, Some(field)) => {
                let value = self.parse_number(field)?;
                let unit = file.dialect.timeout_unit(value).unwrap_or_else(|| {
                    // Heuristic: 2000 is a round number of milliseconds, and 1800 of seconds.
                    let (unit, unit_name) =
                        if value % 500.0 == 0.0 { (TimeUnit::Milliseconds, "milliseconds") } else { (TimeUnit::Seconds, "seconds") };
                    self.warnings.push(field.error(&format!(
                        "has an ambiguous unit and is read as {value} {unit_name}; use `tool_timeout_sec` instead"
                    )));
                    unit
                });
                to_duration(value, unit)
            }
        };
        Ok(())
    }

    fn parse_number(&self, field: Field<'_>) -> Result<f64, ConfigError> {
        let number = field.convert(|text| self.variables.expand(text))?.trim().parse::<f64>().ok();
        number
            .filter(|n| n.is_finite() && *n >= 0.0)
            .ok_or_else(|| field.error("must be a number greater than or equal to 0"))
    }
}

/// Returns `None` (use the default) for zero, as in the clients that accept zero.
fn to_duration(value: f64, unit: TimeUnit) -> Option<Duration> {
    let seconds = match unit {
        TimeUnit::Seconds => value,
        TimeUnit::Milliseconds => value / 1000.0,
    };
    (seconds > 0.0).then(|| Duration::from_secs_f64(seconds.min(MAX_TIMEOUT.as_secs_f64())))
}
