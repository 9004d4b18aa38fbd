//! Resolves a model name and an optional base URL to an API, request URLs and a key variable.

use std::env;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::Uri;
use mcp_core::__private::sanitize_for_display;
use mcp_tools::model::{ModelError, ModelErrorKind};
use mcp_tools::provider::Provider;
use percent_encoding::percent_decode_str;
use url::Url;

use crate::api::Api;
use crate::family::Family;
use crate::history::Origin;
use crate::services::{COMPATIBLE, SERVICES, Service, find_service, infer_prefix};

pub(crate) struct Endpoint {
    pub api: Api,
    /// The provider's prefix; empty for an OpenAI-compatible API of an unknown provider.
    pub prefix: &'static str,
    /// The name that is sent to the API.
    pub model_name: String,
    pub family: Family,
    pub origin: Origin,
    /// Identifies the model and its server in errors. It contains no secret.
    pub label: String,
    pub uri: Uri,
    pub streaming_uri: Uri,
    /// The user info of the base URL, encoded for basic authentication.
    pub basic_credentials: Option<String>,
    /// The password and the query values of the base URL.
    pub url_secrets: Vec<String>,
    key_variables: Vec<String>,
    is_key_required: bool,
}

impl Endpoint {
    pub fn resolve(name: &str, base_url: Option<&str>) -> Result<Self, ModelError> {
        let (service, model_name, custom_variable) = select_service(name, base_url.is_some())?;
        let mut model_name = model_name.to_owned();
        if service.prefix == "fireworks" && !model_name.contains('/') {
            model_name.insert_str(0, "accounts/fireworks/models/");
        }
        let family = Family::from_name(&model_name);
        let api = match service.prefix {
            "vertex" if matches!(family, Family::Claude(..)) => Api::Anthropic,
            "opencode_go" if model_name.to_lowercase().starts_with("minimax-") => Api::Anthropic,
            _ => service.api,
        };
        let (url, key_variables) = match (base_url, custom_variable) {
            (Some(url), _) => (url.to_owned(), Vec::new()),
            (None, Some(stem)) => (
                read_required_variable(&format!("{stem}_ENDPOINT"))?,
                vec![format!("{stem}_API_KEY")],
            ),
            (None, None) => {
                let variables = service.key_variables.iter().map(|&name| name.to_owned());
                (build_default_url(service)?, variables.collect())
            }
        };
        let mut url = parse_base_url(&url)?;
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let password = url.password().map(decode);
        let basic_credentials = (!url.username().is_empty() || password.is_some()).then(|| {
            STANDARD.encode(format!(
                "{}:{}",
                decode(url.username()),
                password.as_deref().unwrap_or_default()
            ))
        });
        let query_values = url.query_pairs().map(|(_, value)| value.into_owned());
        let url_secrets = query_values.chain(password).chain(basic_credentials.clone()).collect();
        // These fail only for a URL with no host, which `parse_base_url` rejects.
        let _ = (url.set_username(""), url.set_password(None));
        url.set_fragment(None);

        let build_uri = |is_streaming| {
            let url =
                build_request_url(url.clone(), api, service.prefix, &model_name, is_streaming);
            Uri::try_from(url.as_str()).map_err(|error| {
                build_config_error(format!("the model's base URL is invalid: {error}"))
            })
        };
        Ok(Self {
            api,
            prefix: service.prefix,
            family,
            origin: Origin::new(api, service.prefix, family),
            label: format!(
                "model `{}` at {}",
                sanitize_for_display(model_name.as_bytes()),
                url.origin().ascii_serialization()
            ),
            uri: build_uri(false)?,
            streaming_uri: build_uri(true)?,
            basic_credentials,
            url_secrets,
            is_key_required: !key_variables.is_empty() && !matches!(service.prefix, "" | "omlx"),
            key_variables,
            model_name,
        })
    }

    pub fn default_provider(&self) -> Provider {
        match self.api {
            Api::Chat if self.prefix == "openai" => Provider::OpenAi,
            Api::Responses => Provider::OpenAi,
            Api::Anthropic if matches!(self.prefix, "anthropic" | "vertex") => Provider::Anthropic,
            Api::Gemini => Provider::Gemini,
            Api::Bedrock => Provider::Bedrock,
            Api::Chat | Api::Anthropic | Api::Ollama => Provider::Portable,
        }
    }

    /// Whether this is the provider with `prefix`, selected by that prefix or by its host name.
    pub fn is_provider(&self, prefix: &str) -> bool {
        let has_same_host = |service: Service| {
            service.base_url.split('/').nth(2).is_some_and(|host| self.uri.host() == Some(host))
        };
        self.prefix == prefix || find_service(prefix).is_some_and(has_same_host)
    }

    /// Reads the API key from the environment. An endpoint with an explicit base URL has none.
    pub fn read_api_key(&self) -> Result<Option<String>, ModelError> {
        let key = self.key_variables.iter().find_map(|name| read_variable(name));
        if key.is_none() && self.is_key_required {
            let variables = self.key_variables.join(" or ");
            let message =
                format!("{}: no API key; set the environment variable {variables}", self.label);
            return Err(ModelError::new(message).with_kind(ModelErrorKind::Authentication));
        }
        Ok(key)
    }
}

/// Returns the service, the name without its prefix, and for `genai_N::NAME` the stem `GENAI_N` of
/// its environment variables.
fn select_service(
    name: &str,
    has_base_url: bool,
) -> Result<(Service, &str, Option<String>), ModelError> {
    // The name of a fine-tuned OpenAI model contains `::` too, after other colons.
    let is_prefix =
        |text: &str| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    let (prefix, model_name) = match name.split_once("::") {
        Some((prefix, model_name)) if is_prefix(prefix) => (Some(prefix), model_name),
        _ => (None, name),
    };
    if model_name.trim().is_empty() {
        return Err(build_config_error(
            "the model name is empty; expected a name such as `gpt-5.5` or `claude-sonnet-5-5`",
        ));
    }
    if let Some(prefix) = prefix
        && prefix.strip_prefix("genai_").is_some_and(|number| number.parse::<u8>().is_ok())
    {
        return Ok((COMPATIBLE, model_name, Some(prefix.to_ascii_uppercase())));
    }
    let prefix = prefix.or_else(|| (!has_base_url).then(|| infer_prefix(name)));
    match prefix.and_then(find_service) {
        Some(service) => Ok((service, model_name, None)),
        None if has_base_url => Ok((COMPATIBLE, name, None)),
        None => {
            let prefixes: Vec<_> = SERVICES.iter().map(|service| service.prefix).collect();
            Err(build_config_error(format!(
                "unknown provider prefix `{}` in the model name; expected one of: {}",
                prefix.unwrap_or_default(),
                prefixes.join(", ")
            )))
        }
    }
}

fn build_default_url(service: Service) -> Result<String, ModelError> {
    Ok(match service.prefix {
        "bedrock_api" => {
            let region =
                read_variable("AWS_REGION").or_else(|| read_variable("AWS_DEFAULT_REGION"));
            format!(
                "https://bedrock-runtime.{}.amazonaws.com",
                region.as_deref().unwrap_or("us-east-1")
            )
        }
        "vertex" => {
            let project = read_required_variable("VERTEX_PROJECT_ID")?;
            let location = read_variable("VERTEX_LOCATION").unwrap_or_else(|| "global".into());
            let region = if location == "global" { String::new() } else { format!("{location}-") };
            format!(
                "https://{region}aiplatform.googleapis.com/v1/projects/{project}/locations/{location}"
            )
        }
        "omlx" => {
            read_variable("OMLX_ENDPOINT").unwrap_or_else(|| "http://127.0.0.1:8000/v1".into())
        }
        _ => service.base_url.to_owned(),
    })
}

fn build_request_url(
    mut url: Url,
    api: Api,
    prefix: &str,
    model_name: &str,
    is_streaming: bool,
) -> Url {
    let select = |streaming, buffered| if is_streaming { streaming } else { buffered };
    let resource_name = model_name.trim_start_matches("models/");
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty();
        if prefix == "vertex" {
            path.extend(["publishers", if api == Api::Anthropic { "anthropic" } else { "google" }]);
        }
        match api {
            Api::Chat => path.extend(["chat", "completions"]),
            Api::Responses => path.push("responses"),
            Api::Anthropic if prefix == "vertex" => path.extend([
                "models",
                &format!("{resource_name}:{}", select("streamRawPredict", "rawPredict")),
            ]),
            Api::Anthropic => path.push("messages"),
            Api::Gemini => path.extend([
                "models",
                &format!("{resource_name}:{}", select("streamGenerateContent", "generateContent")),
            ]),
            Api::Ollama => path.extend(["api", "chat"]),
            Api::Bedrock => {
                path.extend(["model", model_name, select("converse-stream", "converse")])
            }
        };
    }
    if api == Api::Gemini && is_streaming {
        url.query_pairs_mut().append_pair("alt", "sse");
    }
    url
}

fn parse_base_url(text: &str) -> Result<Url, ModelError> {
    // The error omits the URL, which may contain a secret.
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https")).ok_or_else(|| {
        build_config_error("the model's base URL is not an http or https URL; expected one such as `http://127.0.0.1:8080/v1`")
    })
}

fn read_variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.trim().is_empty())
}

fn read_required_variable(name: &str) -> Result<String, ModelError> {
    read_variable(name).ok_or_else(|| {
        build_config_error(format!("the model's provider requires the environment variable {name}"))
    })
}

pub(crate) fn build_config_error(message: impl Into<String>) -> ModelError {
    ModelError::new(message).with_kind(ModelErrorKind::InvalidRequest)
}
