//! Parses JSON with comments, TOML and YAML into one tree with line numbers.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use jsonc_parser::common::Ranged;
use jsonc_parser::errors::ParseErrorKind;
use jsonc_parser::{CollectOptions, ParseOptions, ast};
use toml::de::{DeTable, DeValue};

use super::ConfigError;

/// `~/.claude.json` also stores history, and grows to tens of megabytes.
const MAX_FILE_BYTES: u64 = 64 << 20;

pub(super) static NULL: Node = Node { line: 1, value: Value::Null };

#[derive(Clone)]
pub(super) struct Node {
    pub line: usize,
    pub value: Value,
}

#[derive(Clone)]
pub(super) enum Value {
    Null,
    /// A string, or the source text of a number or boolean: `1.10` in `env` must not become `1.1`.
    Text(String),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

impl Node {
    /// Returns the field `key`. As in the clients that define these files, the last duplicate takes
    /// precedence and null counts as absent.
    pub fn get(&self, key: &str) -> Option<&Node> {
        let (_, node) = self.fields().iter().rfind(|(name, _)| name == key)?;
        (!node.is_null()).then_some(node)
    }

    pub fn fields(&self) -> &[(String, Node)] {
        match &self.value {
            Value::Map(fields) => fields,
            _ => &[],
        }
    }

    pub fn items(&self) -> &[Node] {
        match &self.value {
            Value::List(items) => items,
            _ => &[],
        }
    }

    pub fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.value, Value::Null)
    }

    pub fn is_list(&self) -> bool {
        matches!(self.value, Value::List(_))
    }

    pub fn is_map(&self) -> bool {
        matches!(self.value, Value::Map(_))
    }

    pub fn error(&self, message: impl Into<String>) -> ConfigError {
        ConfigError::new(message).at_line(self.line)
    }

    /// Writes a canonical form that is independent of whitespace, comments and key order.
    pub fn write_canonical(&self, out: &mut String) {
        match &self.value {
            Value::Null => out.push('~'),
            Value::Text(text) => out.push_str(&format!("{}:{text}", text.len())),
            Value::List(items) => {
                out.push('[');
                items.iter().for_each(|item| item.write_canonical(out));
                out.push(']');
            }
            Value::Map(fields) => {
                let mut fields: Vec<_> = fields.iter().collect();
                // The sort is stable: the order of a key's variants determines which one is used.
                fields.sort_by_cached_key(|(key, _)| normalize_key(key));
                out.push('{');
                for (key, node) in fields {
                    out.push_str(&format!("{}:{key}", key.len()));
                    node.write_canonical(out);
                }
                out.push('}');
            }
        }
    }
}

/// Normalizes `key`, so that `envFile`, `env_file` and `env-file` compare equal.
pub(super) fn normalize_key(key: &str) -> String {
    key.chars().filter(|c| !matches!(c, '_' | '-')).map(|c| c.to_ascii_lowercase()).collect()
}

pub(super) fn read_text(path: &Path) -> Result<String, ConfigError> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| ConfigError::new(format!("cannot read the file: {error}")))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(ConfigError::new(format!(
            "the file is larger than {} MiB",
            MAX_FILE_BYTES >> 20
        )));
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) if !text.contains('\0') => {
            Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
        }
        _ => Err(ConfigError::new("the file is not UTF-8 text; save it as UTF-8")),
    }
}

/// Reads a file that the user did not specify. Rejects FIFOs and devices, which could block the
/// host.
pub(super) fn read_regular_file(path: &Path) -> Result<String, ConfigError> {
    match path.metadata() {
        Ok(metadata) if !metadata.is_file() => {
            Err(ConfigError::new("the path is not a regular file"))
        }
        _ => read_text(path),
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Format {
    Json,
    Toml,
    Yaml,
}

const YAML_ROOT_KEYS: [&str; 5] =
    ["mcpServers:", "mcp_servers:", "servers:", "extensions:", "mcp:"];

impl Format {
    pub fn detect(path: Option<&Path>, text: &str) -> Self {
        match path.and_then(Path::extension).map(|extension| extension.to_ascii_lowercase()) {
            Some(extension) if extension == "toml" => Self::Toml,
            Some(extension) if extension == "json" || extension == "jsonc" => Self::Json,
            Some(extension) if extension == "yaml" || extension == "yml" => Self::Yaml,
            _ if text.trim_start().starts_with(['{', '/']) => Self::Json,
            _ if text
                .lines()
                .any(|line| YAML_ROOT_KEYS.iter().any(|key| line.starts_with(key))) =>
            {
                Self::Yaml
            }
            _ if text.contains("mcp_servers") => Self::Toml,
            _ => Self::Json,
        }
    }
}

/// Parses `text`. An empty document yields a null node.
pub(super) fn parse(text: &str, format: Format) -> Result<Node, ConfigError> {
    let parser =
        Parser { text, line_ends: text.match_indices('\n').map(|(offset, _)| offset).collect() };
    match format {
        Format::Json => parser.parse_json(),
        Format::Toml => parser.parse_toml(),
        Format::Yaml => super::yaml::parse(text),
    }
}

struct Parser<'a> {
    text: &'a str,
    line_ends: Vec<usize>,
}

impl Parser<'_> {
    fn line_at(&self, offset: usize) -> usize {
        self.line_ends.partition_point(|&end| end < offset) + 1
    }

    fn parse_json(&self) -> Result<Node, ConfigError> {
        // Allow only comments and trailing commas. Other extensions would hide typos.
        let options = ParseOptions {
            allow_comments: true,
            allow_trailing_commas: true,
            allow_loose_object_property_names: false,
            allow_missing_commas: false,
            allow_single_quoted_strings: false,
            allow_hexadecimal_numbers: false,
            allow_unary_plus_numbers: false,
            allow_bare_decimal_point_numbers: false,
            allow_non_finite_numbers: false,
            allow_extended_string_escapes: false,
        };
        match jsonc_parser::parse_to_ast(self.text, &CollectOptions::default(), &options) {
            Ok(parsed) => Ok(parsed.value.map_or(NULL.clone(), |value| self.convert_json(value))),
            Err(error) => {
                let hint = match error.kind() {
                    ParseErrorKind::String(_) => "; escape each backslash, as in \"C:\\\\tools\"",
                    _ => "",
                };
                Err(self.syntax_error(
                    error.range().start,
                    format!("invalid JSON: {}{hint}", error.kind()),
                ))
            }
        }
    }

    fn convert_json(&self, value: ast::Value<'_>) -> Node {
        let line = self.line_at(value.start());
        let value = match value {
            ast::Value::NullKeyword(_) => Value::Null,
            ast::Value::StringLit(text) => Value::Text(text.value.into_owned()),
            ast::Value::NumberLit(number) => Value::Text(number.value.to_owned()),
            ast::Value::BooleanLit(flag) => Value::Text(flag.value.to_string()),
            ast::Value::Array(list) => {
                Value::List(list.elements.into_iter().map(|v| self.convert_json(v)).collect())
            }
            ast::Value::Object(map) => Value::Map(
                map.properties
                    .into_iter()
                    .map(|p| (p.name.into_string(), self.convert_json(p.value)))
                    .collect(),
            ),
        };
        Node { line, value }
    }

    fn parse_toml(&self) -> Result<Node, ConfigError> {
        match DeTable::parse(self.text) {
            Ok(table) => Ok(self.convert_toml(&DeValue::Table(table.into_inner()), 0..0)),
            // The error's `Display` quotes the source line, which may contain a secret.
            Err(error) => {
                let offset = error.span().map_or(0, |span| span.start);
                Err(self.syntax_error(offset, format!("invalid TOML: {}", error.message())))
            }
        }
    }

    fn convert_toml(&self, value: &DeValue<'_>, span: std::ops::Range<usize>) -> Node {
        let line = self.line_at(span.start);
        let value = match value {
            DeValue::String(text) => Value::Text(text.to_string()),
            DeValue::Integer(number) if number.radix() == 10 => {
                Value::Text(number.as_str().to_owned())
            }
            DeValue::Array(list) => {
                Value::List(list.iter().map(|v| self.convert_toml(v.get_ref(), v.span())).collect())
            }
            DeValue::Table(map) => Value::Map(
                map.iter()
                    .map(|(key, v)| {
                        (key.get_ref().to_string(), self.convert_toml(v.get_ref(), v.span()))
                    })
                    .collect(),
            ),
            _ => Value::Text(self.text.get(span).unwrap_or_default().to_owned()),
        };
        Node { line, value }
    }

    /// Builds a syntax error, with a hint for hard-to-see characters that come from pasting a
    /// config from a web page or a chat.
    fn syntax_error(&self, offset: usize, message: String) -> ConfigError {
        let line = self.line_at(offset);
        let text = self.text.lines().nth(line - 1).unwrap_or_default();
        let hint = if text.trim_start().starts_with("```") {
            "; remove the Markdown code fence"
        } else if text.contains(['“', '”']) {
            "; replace the curly quotes with straight ones"
        } else if text.contains('\u{a0}') {
            "; replace the no-break space with a plain one"
        } else {
            ""
        };
        ConfigError::new(message + hint).at_line(line)
    }
}
