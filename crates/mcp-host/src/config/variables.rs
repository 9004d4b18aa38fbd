//! Placeholder expansion: `${VAR}`, `${VAR:-default}`, `${env:VAR}`, `${input:id}`, `${file:path}`
//! and the editors' predefined variables.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{MAIN_SEPARATOR_STR, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::approval::{FileInput, FileUsage};
use super::dialect::Dialect;
use super::document::{self, Node};
use super::fields::Field;
use super::file::ConfigFile;
use super::{ConfigError, env_file, plugin};

/// Maximum size of one expanded value. No platform accepts a longer argument or header, and a short
/// file could otherwise expand to gigabytes.
const MAX_EXPANDED_BYTES: usize = 1 << 20;
/// Maximum total size that expansion adds to one file, which can contain millions of values.
const MAX_ADDED_BYTES: usize = 64 << 20;

/// The variable scope of one entry.
pub(super) struct Variables<'a> {
    pub file: &'a Arc<ConfigFile>,
    /// One user's values, which take precedence over all others.
    pub overrides: &'a BTreeMap<String, String>,
    /// Total bytes added to the file so far by variable expansion and env files.
    added_bytes: &'a AtomicUsize,
    /// Variables from the entry's `envFile`. They override the process environment, as they do in
    /// the child process.
    pub env_file_values: BTreeMap<String, String>,
    /// Variables that the entry itself defines for its placeholders.
    pub entry_values: BTreeMap<String, String>,
    /// The values that expansion has read from files.
    pub file_inputs: RefCell<Vec<FileInput>>,
}

impl<'a> Variables<'a> {
    pub fn new(
        file: &'a Arc<ConfigFile>,
        overrides: &'a BTreeMap<String, String>,
        added_bytes: &'a AtomicUsize,
    ) -> Self {
        Self {
            file,
            overrides,
            added_bytes,
            env_file_values: BTreeMap::new(),
            entry_values: BTreeMap::new(),
            file_inputs: RefCell::default(),
        }
    }

    pub fn get(&self, name: &str) -> Option<String> {
        let value = [self.overrides, &self.entry_values, &self.env_file_values]
            .into_iter()
            .find_map(|values| values.get(name));
        value.cloned().or_else(|| self.file.loader.get_variable(name))
    }

    pub fn require(&self, name: &str) -> Result<String, ConfigError> {
        self.get(name).ok_or_else(|| unset_variable_error(name))
    }

    /// Returns the value of the variable whose name is the text of `field`.
    pub fn require_named_by(&self, field: Field<'_>) -> Result<String, ConfigError> {
        field.convert(|name| {
            // The unset-variable error would print a token that was pasted here by mistake.
            if name.contains(|c: char| c.is_ascii_lowercase()) && self.get(name).is_none() {
                return Err(
                    field.error("must be the name of a variable that is set, not the token itself")
                );
            }
            self.require(name)
        })
    }

    /// Runs `expand`, and records `usage` for the files that it reads.
    pub fn with_usage<T>(&self, usage: FileUsage, expand: impl FnOnce() -> T) -> T {
        let start_index = self.file_inputs.borrow().len();
        let result = expand();
        self.file_inputs.borrow_mut()[start_index..]
            .iter_mut()
            .for_each(|input| input.usage = usage);
        result
    }

    pub fn expand(&self, text: &str) -> Result<String, ConfigError> {
        self.expand_except(text, &|_| false)
    }

    /// Expands `text`, but leaves `${NAME}` unexpanded if the variable is unset and `keep(NAME)` is
    /// true. Expansion is not recursive, so a secret may contain any characters.
    pub fn expand_except(
        &self,
        text: &str,
        keep: &dyn Fn(&str) -> bool,
    ) -> Result<String, ConfigError> {
        let dialect = self.file.dialect;
        match (dialect, text.strip_prefix("$env:")) {
            (Dialect::Codex, _) => return Ok(text.to_owned()),
            (Dialect::Mcporter, Some(name)) => return self.expand(&format!("${{env:{name}}}")),
            _ => {}
        }
        let mut out = String::new();
        let mut rest = text;
        while let Some(start) = rest.find(['$', '%', '{']) {
            out.push_str(&rest[..start]);
            rest = &rest[start..];
            let (length, value) = if let Some(body) = rest.strip_prefix("${") {
                let Some(end) = find_closing_brace(body) else { break };
                (end + 3, self.resolve_braced(&body[..end], keep)?)
            } else if dialect == Dialect::OpenCode
                && (rest.starts_with("{env:") || rest.starts_with("{file:"))
            {
                let Some(end) = rest.find('}') else { break };
                (end + 1, self.resolve_braced(&rest[1..end], keep)?)
            } else if rest.starts_with('{') {
                (1, None)
            } else {
                self.resolve_bare(rest, keep)?
            };
            out.push_str(value.as_deref().unwrap_or(&rest[..length]));
            rest = &rest[length..];
            if out.len() > MAX_EXPANDED_BYTES {
                return Err(ConfigError::new(
                    "a value is longer than 1 MiB once its variables are expanded",
                ));
            }
            self.count_added_bytes(value.as_deref().unwrap_or_default())?;
        }
        Ok(out + rest)
    }

    /// Counts `text`, which comes from outside the entry, against `MAX_ADDED_BYTES`.
    pub fn count_added_bytes(&self, text: &str) -> Result<(), ConfigError> {
        let added_bytes = self.added_bytes.load(Ordering::Relaxed) + text.len();
        if added_bytes > MAX_ADDED_BYTES {
            return Err(ConfigError::new(
                "variables and env files add more than 64 MiB to the config",
            ));
        }
        self.added_bytes.store(added_bytes, Ordering::Relaxed);
        Ok(())
    }

    /// Expands a leading `~`, because the command does not run in a shell.
    pub fn expand_home(&self, text: String) -> String {
        match (text.strip_prefix('~'), self.file.loader.home_dir()) {
            (Some(rest), Some(home)) if rest.is_empty() || rest.starts_with(['/', '\\']) => {
                format!("{}{rest}", home.display())
            }
            _ => text,
        }
    }

    /// Like [`expand_home`](Self::expand_home), for an argument or an `env` value.
    pub fn expand_home_in_value(&self, text: String) -> String {
        if self.file.dialect == Dialect::Codex { text } else { self.expand_home(text) }
    }

    /// Expands `text` and resolves it relative to the workspace.
    pub fn resolve_path(&self, text: &str) -> Result<PathBuf, ConfigError> {
        Ok(self.file.workspace.join(self.expand_home(self.expand(text)?)))
    }

    /// Returns the length of the `$NAME` or `%NAME%` at the start of `text`, and its value if it is
    /// a placeholder.
    fn resolve_bare(
        &self,
        text: &str,
        keep: &dyn Fn(&str) -> bool,
    ) -> Result<(usize, Option<String>), ConfigError> {
        let name = text[1..].split(|c| !is_name_char(c)).next().unwrap_or_default();
        if !self.file.dialect.has_bare_variables() || !is_name(name) {
            Ok((1, None))
        } else if text.starts_with('$') {
            // An unset lowercase name is usually a script variable or part of a password.
            let keep = |name: &str| keep(name) || name.contains(|c: char| c.is_ascii_lowercase());
            Ok((name.len() + 1, self.resolve_variable(name, &keep)?))
        } else if cfg!(windows) && text[1 + name.len()..].starts_with('%') {
            Ok((name.len() + 2, self.get(name)))
        } else {
            Ok((1, None))
        }
    }

    /// Returns the value of `${body}`, or `None` if it is not a placeholder, such as a script's
    /// `${1%.txt}`.
    fn resolve_braced(
        &self,
        body: &str,
        keep: &dyn Fn(&str) -> bool,
    ) -> Result<Option<String>, ConfigError> {
        if self.file.dialect == Dialect::Continue
            && let Some(reference) = body.strip_prefix('{').and_then(|body| body.strip_suffix('}'))
        {
            return match reference.trim().split_once('.') {
                Some(("secrets", name)) => self.resolve_continue_secret(name).map(Some),
                Some(("inputs", id)) => self.resolve_input(id).map(Some),
                _ => Ok(None),
            };
        }
        if let Some((name, default)) = body.strip_prefix("env:").unwrap_or(body).split_once(":-")
            && is_name(name)
        {
            let value = self
                .resolve_predefined(name)
                .or_else(|| self.get(name))
                .filter(|value| !value.is_empty());
            return value.map_or_else(|| self.expand_except(default, keep), Ok).map(Some);
        }
        match body.split_once(':') {
            Some(("env", name)) => self.require(name).map(Some),
            Some(("input", id)) => self.resolve_input(id).map(Some),
            Some(("file", path)) => {
                let path = self.expand_home(self.expand(path)?);
                let path = match (&self.file.directory, self.file.dialect) {
                    (Some(directory), Dialect::OpenCode) => directory.join(path),
                    _ => self.file.workspace.join(path),
                };
                let text = document::read_regular_file(&path)
                    .map_err(|error| ConfigError::new(format!("`{}`: {error}", path.display())))?;
                Ok(Some(self.record_file_input(path, text.trim())))
            }
            Some((kind @ ("config" | "command" | "workspaceFolder"), _)) => {
                Err(ConfigError::new(format!(
                    "only the editor can expand `${{{kind}:...}}`; write the value, or use `${{env:NAME}}`"
                )))
            }
            _ => match self.resolve_predefined(body) {
                None if is_name(body) => self.resolve_variable(body, keep),
                value => Ok(value),
            },
        }
    }

    fn record_file_input(&self, path: PathBuf, value: &str) -> String {
        let input = FileInput { path, value: value.to_owned(), usage: FileUsage::Target };
        self.file_inputs.borrow_mut().push(input);
        value.to_owned()
    }

    /// Resolves Continue's `${{ secrets.NAME }}` from a variable, or from its `.env` files.
    fn resolve_continue_secret(&self, name: &str) -> Result<String, ConfigError> {
        if let Some(value) = self.get(name) {
            return Ok(value);
        }
        let workspace = &self.file.workspace;
        let home_file = self.file.loader.home_dir().map(|home| home.join(".continue/.env"));
        let paths =
            [workspace.join(".env"), workspace.join(".continue/.env")].into_iter().chain(home_file);
        for path in paths.filter(|path| path.is_file()) {
            let values = document::read_text(&path).and_then(|text| {
                self.count_added_bytes(&text)?;
                env_file::parse(&text)
            });
            if let Some(value) = values.map_err(|error| error.in_file(Some(&path)))?.get(name) {
                return Ok(self.record_file_input(path, value));
            }
        }
        Err(unset_variable_error(name))
    }

    fn resolve_variable(
        &self,
        name: &str,
        keep: &dyn Fn(&str) -> bool,
    ) -> Result<Option<String>, ConfigError> {
        match self.get(name) {
            None if !keep(name) => Err(unset_variable_error(name)),
            value => Ok(value),
        }
    }

    pub fn resolve_predefined(&self, name: &str) -> Option<String> {
        let workspace = &self.file.workspace;
        let path = match name {
            "workspaceFolder" | "workspaceRoot" | "cwd" => workspace.clone(),
            "CLAUDE_PROJECT_DIR" if self.get(name).is_none() => workspace.clone(),
            "workspaceFolderBasename" => workspace.file_name()?.into(),
            "userHome" => self.file.loader.home_dir()?,
            "pathSeparator" | "/" => MAIN_SEPARATOR_STR.into(),
            _ => plugin::resolve_variable(name, self)?,
        };
        Some(path.display().to_string())
    }

    /// Resolves `${input:id}`. VS Code prompts the user; here the value comes from the application
    /// or the environment.
    fn resolve_input(&self, id: &str) -> Result<String, ConfigError> {
        let suffix: String = id
            .chars()
            .map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_uppercase() } else { '_' })
            .collect();
        let name = format!("MCP_INPUT_{suffix}");
        let declared =
            self.file.inputs.iter().find(|input| input.get("id").and_then(Node::text) == Some(id));
        self.get(&name).or_else(|| Some(declared?.get("default")?.text()?.to_owned())).ok_or_else(
            || {
                ConfigError::unset_variable(
                    &name,
                    format!("the input `{}` has no value; set `{name}`", id.escape_debug()),
                )
            },
        )
    }
}

pub(super) fn unset_variable_error(name: &str) -> ConfigError {
    ConfigError::unset_variable(
        name,
        format!("the variable `{}` is not set; set it to use this server", name.escape_debug()),
    )
}

/// Finds the end of a placeholder whose default may contain other placeholders. Nesting deeper than
/// 8 levels is treated as text, which bounds recursion.
fn find_closing_brace(body: &str) -> Option<usize> {
    let mut depth = 0;
    for (offset, byte) in body.bytes().enumerate() {
        match byte {
            b'{' if depth == 8 => return None,
            b'{' => depth += 1,
            b'}' if depth == 0 => return Some(offset),
            b'}' => depth -= 1,
            _ => {}
        }
    }
    None
}

pub(super) fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| !c.is_ascii_digit()) && text.chars().all(is_name_char)
}
