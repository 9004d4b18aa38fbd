//! Selects an entry's transport, and parses its command.

use std::collections::BTreeMap;
use std::path::Path;

use super::approval::FileUsage;
use super::document::{self, Value, normalize_key};
use super::fields::{Field, Fields};
use super::remote::read_url;
use super::variables::Variables;
use super::{CommandEndpoint, ConfigError, Endpoint, HttpKind, env_file};

pub(super) const COMMAND_KEYS: &[&str] = &["command", "cmd", "executable"];
pub(super) const URL_KEYS: &[&str] = &["httpUrl", "serverUrl", "url", "baseUrl", "uri"];

pub(super) fn read_endpoint(
    server_name: &str,
    fields: &Fields<'_>,
    variables: &mut Variables<'_>,
    warnings: &mut Vec<ConfigError>,
) -> Result<Endpoint, ConfigError> {
    if let Some(field) = fields.get(&["envFile"]) {
        for field in field.to_items()? {
            let path = field.convert(|text| variables.resolve_path(text))?;
            let text = document::read_regular_file(&path)
                .map_err(|error| field.error(&format!("`{}`: {error}", path.display())))?;
            variables.count_added_bytes(&text)?;
            variables
                .env_file_values
                .extend(env_file::parse(&text).map_err(|error| error.in_file(Some(&path)))?);
        }
    }

    // Editors' settings forms write an empty string for whichever of `command` and `url` is unused.
    let get_non_empty = |keys| {
        fields
            .get_all(keys)
            .into_iter()
            .find(|field| field.node.text().is_none_or(|t| !t.trim().is_empty()))
    };
    let (command, url) = (get_non_empty(COMMAND_KEYS), get_non_empty(URL_KEYS));
    let type_field = fields.get(&["type", "transport", "transportType"]);
    let kind =
        type_field.map(|field| Ok((field, normalize_key(field.text()?.trim())))).transpose()?;
    let missing_field = |field: Field<'_>, location: &str, key: &str| {
        field.error(&format!("specifies a {location} server, so the entry needs a `{key}`"))
    };
    let remote = match (kind, command, url) {
        (Some((field, kind)), ..) => {
            let kind = match kind.as_str() {
                "stdio" | "local" => {
                    let command =
                        command.ok_or_else(|| missing_field(field, "local", "command"))?;
                    return read_command(fields, variables, command);
                }
                // In VS Code, `http` also covers the HTTP+SSE transport.
                "http" | "remote" => HttpKind::Detect,
                "streamablehttp" => HttpKind::Streamable,
                "sse" => HttpKind::Sse,
                _ => return Err(field.error("must be `stdio`, `http` or `sse`")),
            };
            (url.ok_or_else(|| missing_field(field, "remote", "url"))?, kind)
        }
        (None, Some(command), None) => return read_command(fields, variables, command),
        (None, None, Some(url)) if url.key == "httpUrl" => (url, HttpKind::Streamable),
        (None, None, Some(url)) => (url, HttpKind::Detect),
        (None, Some(_), Some(url)) => {
            return Err(url.error("and `command` are both set; remove one, or set `type`"));
        }
        (None, None, None) => {
            return Err(ConfigError::new(if fields.get(&["settings"]).is_some() {
                "only Zed can start the server of a Zed extension; give it a `command`"
            } else if fields.get(&["uses"]).is_some() {
                "only Continue can resolve `uses`; give the entry a `command` or a `url`"
            } else {
                "the entry needs a `command` or a `url`"
            }));
        }
    };
    read_url(server_name, fields, variables, remote, warnings)
}

/// Returns the environment of an entry's child process. `values` is its `env` field.
pub(super) fn read_env(
    fields: &Fields<'_>,
    values: Option<Field<'_>>,
    variables: &Variables<'_>,
) -> Result<BTreeMap<String, String>, ConfigError> {
    let mut env = variables.env_file_values.clone();
    for (name, value) in &mut env {
        variables.overrides.get(name).inspect(|user_value| value.clone_from(user_value));
    }
    env.extend(variables.file.plugin.iter().flat_map(|plugin| plugin.build_env()));
    for item in fields.get(&["env_vars"]).map(Field::items).transpose()?.into_iter().flatten() {
        let name = Field { node: item.node.get("name").unwrap_or(item.node), ..item }.text()?;
        env.extend(variables.get(name).map(|value| (name.to_owned(), value)));
    }
    for field in values.map(Field::fields).transpose()?.into_iter().flatten() {
        if field.key.is_empty() || field.key.contains(['=', '\0']) {
            return Err(field.node.error(
                "a name in `env` is empty or contains `=` or NUL; write {\"NAME\": \"value\"}",
            ));
        }
        let expand = || field.convert(|text| variables.expand(text));
        let value = variables.with_usage(FileUsage::from_label(field.key), expand)?;
        env.insert(field.key.to_owned(), variables.expand_home_in_value(value));
    }
    // goose reads these from its keyring if they are not in the environment.
    for item in fields.get(&["env_keys"]).map(Field::items).transpose()?.into_iter().flatten() {
        if !env.contains_key(item.text()?) {
            env.insert(item.text()?.to_owned(), item.convert(|name| variables.require(name))?);
        }
    }
    Ok(env)
}

fn read_command(
    fields: &Fields<'_>,
    variables: &Variables<'_>,
    command: Field<'_>,
) -> Result<Endpoint, ConfigError> {
    // Older Zed versions nest `path` (the program), `args` and `env` under `command`.
    let nested = Fields::new(command.node);
    let command = nested.get(&["path"]).unwrap_or(command);
    let get = |keys| nested.get(keys).or(fields.get(keys));

    let env = read_env(fields, get(&["env", "environment", "envs"]), variables)?;
    let args = get(&["args"]);
    let mut words: Vec<(usize, String)> = Vec::new();
    let with_line_numbers = |field: Field<'_>| -> Result<Vec<_>, ConfigError> {
        Ok(field.node.items().iter().map(|item| item.line).zip(field.to_strings()?).collect())
    };
    match &command.node.value {
        Value::List(_) => words.extend(with_line_numbers(command)?),
        _ => {
            let text = command.text()?;
            if text.trim_end_matches(['\r', '\n']).contains(char::is_control) {
                return Err(command.error("contains a control character; escape each backslash"));
            }
            let has_args = args.is_some_and(|args| !args.node.items().is_empty());
            words.extend(
                split_command(text.trim(), has_args)
                    .into_iter()
                    .map(|word| (command.node.line, word)),
            );
        }
    }
    words.extend(args.map(with_line_numbers).transpose()?.into_iter().flatten());

    // Bridges such as mcp-remote expand `${NAME}` from their own environment, to hide secrets from
    // `ps`.
    let is_expanded_by_child =
        |name: &str| env.contains_key(name) || variables.file.dialect.keeps_unset_arguments();
    let mut words = words.iter().enumerate().map(|(index, (line, word))| {
        let expand =
            || variables.expand_except(word, &|name| index > 0 && is_expanded_by_child(name));
        let Some(previous_index) = index.checked_sub(1) else {
            return Ok(variables.expand_home(expand().map_err(|error| error.at_line(*line))?));
        };
        let usage = FileUsage::from_label(&format!("{} {word}", words[previous_index].1));
        let word = variables.with_usage(usage, expand).map_err(|error| error.at_line(*line))?;
        Ok(variables.expand_home_in_value(word))
    });
    let mut program: String = words.next().unwrap_or_else(|| Err(command.error("is empty")))?;
    let args = words.collect::<Result<_, ConfigError>>()?;

    let cwd = fields
        .get(&["cwd"])
        .map(|field| field.convert(|text| variables.resolve_path(text)))
        .transpose()?;
    let cwd = cwd.or_else(|| variables.file.default_cwd.clone());
    // Platforms differ on whether a relative program path is resolved against the parent's working
    // directory or the child's.
    if let Some(cwd) = cwd.as_ref().filter(|_| Path::new(&program).components().count() > 1) {
        program = cwd.join(program).display().to_string();
    }
    Ok(Endpoint::Command(CommandEndpoint { program, args, env, cwd }))
}

/// Splits a command line such as `npx -y server`, which Cursor accepts. A path that contains spaces
/// is not split.
fn split_command(text: &str, has_args: bool) -> Vec<String> {
    let starts_with_path = text.split(' ').next().is_some_and(|first| first.contains(['/', '$']));
    let unquoted = text
        .strip_prefix('"')
        .and_then(|text| text.strip_suffix('"'))
        .filter(|text| !text.contains('"'));
    let is_one_word = has_args || starts_with_path || text.contains('\\') || unquoted.is_some();
    (!is_one_word)
        .then(|| shlex::split(text))
        .flatten()
        .unwrap_or_else(|| vec![unquoted.unwrap_or(text).to_owned()])
}
