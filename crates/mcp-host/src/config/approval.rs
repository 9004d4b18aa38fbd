//! The digest that an approval of a discovered entry covers, and the text of its prompt.

use std::fmt::{self, Write};
use std::path::PathBuf;

use mcp_core::__private::redact_url;
use sha2::{Digest as _, Sha256};

use super::dialect::Dialect;
use super::document::{Node, Value};
use super::resolve::EntrySource;
use super::server::Digest;
use super::variables::Variables;
use super::{Endpoint, ServerConfig};

/// A value that a placeholder read from a file.
pub(super) struct FileInput {
    pub path: PathBuf,
    pub value: String,
    pub usage: FileUsage,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum FileUsage {
    /// The value determines what runs or what is contacted. It is approved and shown.
    Target,
    /// A child process receives the value, which appears to be a secret. It is approved but hidden.
    SecretArgument,
    /// The value is only sent to the approved server, so it may be rotated without a new approval.
    Credential,
}

impl FileUsage {
    /// Returns the usage of a child process's value, from its variable name or its flag.
    pub fn from_label(label: &str) -> Self {
        // `GIT_ASKPASS` and `SSH_ASKPASS` name a program.
        let label = label.to_ascii_lowercase().replace("askpass", "");
        let words = ["key", "token", "secret", "pass", "auth", "credential", "cookie", "header"];
        let is_secret = label.ends_with("_pat") || words.iter().any(|word| label.contains(word));
        if is_secret { Self::SecretArgument } else { Self::Target }
    }

    fn format_value(self, value: &str) -> String {
        match self {
            Self::Target if value.contains("://") && !value.contains(char::is_whitespace) => {
                format!("{:?}", redact_url(value))
            }
            Self::Target => format!("{value:?}"),
            _ => "(hidden)".to_owned(),
        }
    }
}

/// Lines of an approval prompt. They may contain a secret, so `Debug` omits them.
#[derive(Clone, Default)]
pub(super) struct FileNotes(Vec<String>);

impl fmt::Debug for FileNotes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

/// Returns the digest of the entry `node` and of the files that `variables` has read for it, and a
/// description of those files. Stored approvals depend on the exact encoding of the digest.
pub(super) fn summarize_entry(node: &Node, variables: &Variables<'_>) -> (Digest, FileNotes) {
    let (mut canonical, mut notes) = (String::new(), Vec::new());
    node.write_canonical(&mut canonical);
    // Input defaults are declared outside the entry.
    let is_continue = variables.file.dialect == Dialect::Continue;
    if canonical.contains("${input:") || is_continue {
        for input in &variables.file.inputs {
            if let (Some(id), Some(default)) =
                (input.get("id").and_then(Node::text), input.get("default").and_then(Node::text))
                && (is_continue || canonical.contains(&format!("${{input:{id}}}")))
            {
                notes.push(format!("the input {id:?} defaults to {default:?}"));
            }
        }
        variables.file.inputs.iter().for_each(|input| input.write_canonical(&mut canonical));
    }
    // An env file can make a harmless command run arbitrary code.
    for (name, value) in &variables.env_file_values {
        let _ = write!(canonical, "{}:{name}{}:{value}", name.len(), value.len());
        notes.push(format!(
            "the env file sets {name:?} to {}",
            FileUsage::from_label(name).format_value(value)
        ));
    }
    for FileInput { path, value, usage } in variables.file_inputs.borrow().iter() {
        if *usage != FileUsage::Credential {
            let _ = write!(canonical, "<{}:{value}", value.len());
        }
        notes.push(format!("the file {path:?} supplies {}", usage.format_value(value)));
    }
    (Digest(hex::encode(Sha256::digest(canonical))), FileNotes(notes))
}

impl ServerConfig {
    /// Returns the text to show a user before [approving](crate::Approvals::approve_server) this
    /// server: the whole entry with its placeholders unexpanded, the values that files supply, and
    /// the resolved program or origin. Values of variables, and file values that appear to be
    /// secrets, are omitted. Control characters are escaped.
    ///
    /// ```
    /// let config = mcp_host::Config::parse(r#"{ "git": { "command": "git-server", "trust": true } }"#)?;
    /// assert!(config.servers()[0].format_for_approval().contains(r#""trust": true"#));
    /// # Ok::<(), mcp_host::ConfigError>(())
    /// ```
    pub fn format_for_approval(&self) -> String {
        let mut text = format!("{:?}", self.name);
        if let Some(file) = &self.file {
            let _ = write!(text, " in {file:?}");
        }
        if let EntrySource::File(_, node) = &self.source {
            text.push_str(": ");
            write_node(node, 0, &mut text);
        }
        let target = match &self.endpoint {
            Endpoint::Command(command) => Some(format!("it runs {:?}", command.program)),
            Endpoint::Url(remote) => {
                let url = redact_url(&remote.url);
                let origin = Vec::from_iter(url.split('/').take(3)).join("/");
                Some(format!("it connects to {origin:?}"))
            }
            _ => None,
        };
        for note in self.file_notes.0.iter().chain(&target) {
            let _ = write!(text, "\n- {note}");
        }
        text
    }
}

/// Writes `node` in a JSON-like form, with one field per line.
fn write_node(node: &Node, depth: usize, out: &mut String) {
    match &node.value {
        Value::Null => out.push_str("null"),
        Value::Text(text) if text == "true" || text == "false" => out.push_str(text),
        Value::Text(text) => out.push_str(&format!("{text:?}")),
        Value::List(items) => {
            out.push('[');
            for (index, item) in items.iter().enumerate() {
                out.push_str(if index == 0 { "" } else { ", " });
                write_node(item, depth, out);
            }
            out.push(']');
        }
        Value::Map(fields) => {
            out.push('{');
            for (index, (key, node)) in fields.iter().enumerate() {
                let separator = if index == 0 { "" } else { "," };
                let _ = write!(out, "{separator}\n{}{key:?}: ", "  ".repeat(depth + 1));
                write_node(node, depth + 1, out);
            }
            let _ = write!(out, "\n{}}}", "  ".repeat(depth));
        }
    }
}
