//! The measured calls, their payloads, and result validation.

use std::sync::LazyLock;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum Workload {
    /// `echo` with a short message.
    #[default]
    Small,
    /// `echo` with 1 MiB of text.
    LargeEcho,
    /// 1 MiB of text with escapes.
    Text,
    /// The same text ten times.
    HugeText,
    /// An image of 1 MiB as Base64.
    Image,
    /// Structured rows, kept as JSON.
    Rows,
    /// The same rows, decoded into a struct.
    TypedRows,
    /// `tools/list`.
    List,
}

/// The value that an implementation decoded from a result.
#[derive(Debug)]
pub enum Decoded<'a> {
    Text(&'a str),
    Image(&'a str),
    /// The row count, for a library that has already parsed the rows into a `Value`.
    Rows(usize),
    /// The rows as JSON text.
    RawRows(&'a str),
    TypedRows(&'a Table),
    Tools {
        count: usize,
        last: &'a str,
    },
}

#[derive(Debug, Deserialize, Serialize, PartialEq)]
pub struct Table {
    pub rows: Vec<Row>,
}

#[derive(Debug, Deserialize, Serialize, PartialEq)]
pub struct Row {
    pub id: u64,
    pub name: String,
    pub email: String,
    pub score: f64,
    pub active: bool,
    pub tags: Vec<String>,
}

pub const MESSAGE: &str = "hello, world";
const MIB: usize = 1 << 20;
const ROW_COUNT: usize = 2500;
pub const TOOL_COUNT: usize = 200;

/// Source code, as a file-reading tool returns it: a newline about every 60 bytes, quotes, tabs and
/// some non-ASCII characters.
pub static TEXT: LazyLock<String> = LazyLock::new(|| {
    let mut text = String::with_capacity(MIB + 128);
    for line in 0.. {
        text += &match line % 4 {
            0 => format!(
                "fn handler_{line}(request: &Request, context: &mut Context) -> Result<Response> {{\n"
            ),
            1 => format!("\tlet label = format!(\"item {{}} of {line}\", request.index());\n"),
            2 => "\t// Sizes are in bytes — never in characters, which vary in width.\n".to_owned(),
            _ => "\tcontext.reply(label.trim().to_owned()).map_err(Into::into) }\n".to_owned(),
        };
        if text.len() >= MIB {
            break;
        }
    }
    text
});

pub static IMAGE: LazyLock<String> = LazyLock::new(|| {
    let alphabet = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    (0..MIB)
        .map(|index| char::from(alphabet[index.wrapping_mul(2_654_435_761) >> 13 & 63]))
        .collect()
});

pub static TABLE: LazyLock<Table> = LazyLock::new(|| Table {
    rows: (0..ROW_COUNT as u64)
        .map(|id| Row {
            id,
            name: format!("Customer {id}"),
            email: format!("customer{id}@example.com"),
            score: id as f64 * 0.25,
            active: id % 3 != 0,
            tags: vec!["retail".to_owned(), format!("region-{}", id % 7)],
        })
        .collect(),
});

pub static TABLE_JSON: LazyLock<String> =
    LazyLock::new(|| serde_json::to_string(&*TABLE).unwrap_or_default());

/// Builds a tool definition of typical size.
pub fn build_tool(number: usize) -> Value {
    const VERBS: [&str; 5] = ["search", "create", "update", "list", "export"];
    const NOUNS: [&str; 7] =
        ["invoices", "tickets", "contacts", "orders", "reports", "events", "files"];
    let (verb, noun) = (VERBS[number % 5], NOUNS[number % 7]);
    json!({
        "name": format!("{verb}_{noun}_{number}"),
        "description": format!("Use this to {verb} the {noun} of workspace {number}. Results come newest first, a page at a time."),
        "inputSchema": {
            "type": "object",
            "properties": {
                "query": {"type": "string", "description": "Words that each result must contain"},
                "limit": {"type": "integer", "minimum": 1, "maximum": 100, "default": 20},
                "order": {"type": "string", "enum": ["asc", "desc"]},
                "labels": {"type": "array", "items": {"type": "string"}},
            },
            "required": ["query"],
        },
        "annotations": {"readOnlyHint": number.is_multiple_of(2)},
    })
}

impl Workload {
    /// The tool to call.
    pub fn tool_name(self) -> &'static str {
        match self {
            Self::Small | Self::LargeEcho | Self::List => "echo",
            Self::Text => "text",
            Self::HugeText => "huge",
            Self::Image => "image",
            Self::Rows | Self::TypedRows => "rows",
        }
    }

    /// The value of the argument `message`.
    pub fn message(self) -> &'static str {
        if self == Self::LargeEcho { &TEXT } else { MESSAGE }
    }

    /// Validates a result. Large results are compared by length and suffix only, so that validation
    /// does not dominate the measurement.
    pub fn check_result(self, decoded: Decoded<'_>) -> Result<()> {
        let matches_expected = |actual: &str, expected: &str| {
            actual.len() == expected.len()
                && actual
                    .as_bytes()
                    .ends_with(&expected.as_bytes()[expected.len().saturating_sub(64)..])
        };
        let is_valid = match (self, decoded) {
            (Self::Small, Decoded::Text(text)) => text == MESSAGE,
            (Self::Text | Self::LargeEcho, Decoded::Text(text)) => matches_expected(text, &TEXT),
            (Self::HugeText, Decoded::Text(text)) => {
                text.get(9 * TEXT.len()..).is_some_and(|last| matches_expected(last, &TEXT))
            }
            (Self::Image, Decoded::Image(data)) => matches_expected(data, &IMAGE),
            (Self::Rows, Decoded::Rows(count)) => count == ROW_COUNT,
            (Self::Rows, Decoded::RawRows(json)) => matches_expected(json, &TABLE_JSON),
            (Self::TypedRows, Decoded::TypedRows(table)) => {
                table.rows.len() == ROW_COUNT && table.rows.last() == TABLE.rows.last()
            }
            (Self::List, Decoded::Tools { count, last }) => {
                count == TOOL_COUNT && last.ends_with("_199")
            }
            _ => false,
        };
        ensure!(is_valid, "wrong result for {self:?}");
        Ok(())
    }

    /// Validates structured content that a library returns as a `Value`.
    pub fn check_value(self, value: Value) -> Result<()> {
        match self {
            Self::TypedRows => {
                self.check_result(Decoded::TypedRows(&serde_json::from_value(value)?))
            }
            _ => self.check_result(Decoded::Rows(value["rows"].as_array().map_or(0, Vec::len))),
        }
    }

    /// The arguments, for a library that takes them as a map.
    pub fn arguments(self) -> serde_json::Map<String, Value> {
        std::iter::once(("message".to_owned(), self.message().into())).collect()
    }
}
