//! Parses the URL and headers of a remote entry.

use std::collections::BTreeMap;

use super::approval::FileUsage;
use super::dialect::Dialect;
use super::endpoint::read_env;
use super::fields::{Field, Fields};
use super::oauth::read_oauth;
use super::unknown_keys::warn_of_unknown_keys;
use super::variables::{Variables, is_name_char};
use super::{ConfigError, Endpoint, HeadersHelper, HttpKind, UrlEndpoint};

pub(super) fn read_url(
    server_name: &str,
    fields: &Fields<'_>,
    variables: &mut Variables<'_>,
    (url, kind): (Field<'_>, HttpKind),
    warnings: &mut Vec<ConfigError>,
) -> Result<Endpoint, ConfigError> {
    if variables.file.dialect == Dialect::Goose {
        // goose expands a remote entry's headers from its `envs` and `env_keys`.
        variables.entry_values = read_env(fields, fields.get(&["envs"]), variables)?;
    }
    let address = url.convert(|text| variables.expand(text))?.trim().to_owned();
    let scheme = address.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
    if !matches!(scheme.as_deref(), Some("http" | "https")) {
        return Err(url.error("must start with http:// or https://"));
    }
    let headers = variables
        .with_usage(FileUsage::Credential, || read_headers(fields, variables, warnings))?;
    let mut headers_helper = read_headers_helper(fields, variables)?;
    if let Some(helper) = &mut headers_helper {
        helper.env.insert("CLAUDE_CODE_MCP_SERVER_NAME".to_owned(), server_name.to_owned());
        helper.env.insert("CLAUDE_CODE_MCP_SERVER_URL".to_owned(), address.clone());
    }
    let oauth = read_oauth(fields, variables, warnings)?;
    Ok(Endpoint::Url(UrlEndpoint { url: address, kind, headers, oauth, headers_helper }))
}

fn read_headers(
    fields: &Fields<'_>,
    variables: &Variables<'_>,
    warnings: &mut Vec<ConfigError>,
) -> Result<BTreeMap<String, String>, ConfigError> {
    let mut headers = BTreeMap::new();
    let mut add_header = |field: Field<'_>, name: &str, value: &str| {
        let name = http::HeaderName::try_from(name.trim()).map_err(|_| {
            field.node.error("a header's name is not valid; write {\"Name\": \"value\"}")
        })?;
        let value = value.trim();
        http::HeaderValue::try_from(value).map_err(|_| {
            field.error(
                "contains a line break or another character that is invalid in a header value",
            )
        })?;
        // `Custom ${KEY:-}` expands to its scheme alone.
        let written_scheme =
            field.node.text().and_then(|text| Some(text.trim().split_once(' ')?.0));
        let is_scheme_only = name == "authorization" && written_scheme == Some(value);
        if !is_scheme_only && !is_empty_authorization(name.as_str(), value) {
            headers.insert(name.to_string(), value.to_owned());
        }
        Ok::<_, ConfigError>(())
    };
    let expand = |field: Field<'_>| field.convert(|text| variables.expand(text));

    let mut maps = fields.get_all(&["headers", "http_headers"]);
    if let Some(options) = fields.get(&["requestOptions"]) {
        let options = Fields::new(options.node);
        maps.extend(options.get(&["headers"]));
        warn_of_unknown_keys(
            &options,
            "is not a supported request option, and is ignored",
            warnings,
        );
    }
    for map in maps {
        for field in map.fields()? {
            add_header(field, field.key, &expand(field)?)?;
        }
    }
    // Codex omits the header when its variable is unset.
    for field in
        fields.get(&["env_http_headers"]).map(Field::fields).transpose()?.into_iter().flatten()
    {
        if let Some(value) = variables.get(field.text()?).filter(|value| !value.trim().is_empty()) {
            variables.count_added_bytes(&value)?;
            add_header(field, field.key, &value)?;
        }
    }
    let token_keys: &[_] = match variables.file.dialect {
        Dialect::Continue => &["bearerToken", "apiKey"],
        _ => &["bearerToken"],
    };
    let token =
        match (fields.get(&["bearer_token_env_var", "bearerTokenEnv"]), fields.get(token_keys)) {
            (Some(field), _) => Some((field, variables.require_named_by(field)?)),
            (None, Some(field)) => Some((field, expand(field)?)),
            (None, None) => None,
        };
    if let Some((field, token)) = token {
        let token = match token.trim().split_once(' ') {
            Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => token,
            _ => &token,
        };
        add_header(field, "authorization", &format!("Bearer {}", token.trim()))?;
    }
    Ok(headers)
}

/// Whether this is an `Authorization` header without a credential, as `Bearer ${KEY:-}` expands to.
/// Sending it would disable the stored login.
pub fn is_empty_authorization(name: &str, value: &str) -> bool {
    name.eq_ignore_ascii_case("authorization")
        && ["", "bearer", "basic", "token", "apikey"]
            .iter()
            .any(|scheme| value.trim().eq_ignore_ascii_case(scheme))
}

/// Parses `headersHelper`. The variables that the command references are passed in its environment:
/// substituting them into the command would make the shell parse their values as code.
fn read_headers_helper(
    fields: &Fields<'_>,
    variables: &Variables<'_>,
) -> Result<Option<Box<HeadersHelper>>, ConfigError> {
    let Some(field) = fields.get(&["headersHelper"]) else { return Ok(None) };
    let command = field.text()?.trim();
    if command.is_empty() {
        return Ok(None);
    }
    if cfg!(not(feature = "stdio")) {
        return Err(
            field.error("requires the `stdio` feature, which this program was built without")
        );
    }
    let mut env = read_env(fields, fields.get(&["env"]), variables)?;
    for reference in command.split('$').skip(1) {
        let name = reference.trim_start_matches('{').split(|c| !is_name_char(c)).next();
        if let Some(name) = name.filter(|name| !name.is_empty() && !env.contains_key(*name))
            && let Some(value) = variables.resolve_predefined(name).or_else(|| variables.get(name))
        {
            variables.count_added_bytes(&value)?;
            env.insert(name.to_owned(), value);
        }
    }
    let cwd = variables.file.default_cwd.clone();
    Ok(Some(Box::new(HeadersHelper { command: command.to_owned(), env, cwd })))
}
