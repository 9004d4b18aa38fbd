//! Resolves an entry's endpoint again with one user's variables, and hashes the result.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use sha2::{Digest, Sha256};

use super::document::Node;
use super::file::ConfigFile;
use super::remote::is_empty_authorization;
use super::variables::{Variables, unset_variable_error};
use super::{CommandEndpoint, Endpoint, ServerConfig, UrlEndpoint, entry};

/// An entry before placeholder expansion and before any [`EndpointEdit`].
#[derive(Clone)]
pub(super) enum EntrySource {
    Code(Arc<Endpoint>),
    File(Arc<ConfigFile>, Arc<Node>),
}

/// A change that a builder method made to the endpoint.
#[derive(Clone)]
pub(super) enum EndpointEdit {
    Env(String, String),
    RequiredEnv(String),
    Header(String, String),
}

impl ServerConfig {
    /// Returns this entry with its placeholders expanded again, with `variables` taking precedence
    /// over every other source. The entry's `envFile` and `${file:}` files are read again.
    ///
    /// An entry that is invalid only because a variable is unset becomes valid if `variables`
    /// contains it.
    ///
    /// ```
    /// let config = mcp_host::Config::parse(r#"{ "crm": { "command": "crm", "env": { "KEY": "${CRM_USER_KEY}" } } }"#)?;
    /// let server = config.servers()[0].with_variables(&[("CRM_USER_KEY".into(), "k3y".into())].into());
    /// assert!(server.error().is_none());
    /// # Ok::<(), mcp_host::ConfigError>(())
    /// ```
    #[must_use]
    pub fn with_variables(&self, variables: &BTreeMap<String, String>) -> Self {
        let mut server = self.clone();
        match &self.source {
            EntrySource::Code(endpoint) => server.endpoint = Endpoint::clone(endpoint),
            EntrySource::File(file, node) => {
                let added_bytes = AtomicUsize::new(0);
                let scope = Variables::new(file, variables, &added_bytes);
                let resolved = entry::read_entry(scope, &self.name, node.clone(), &mut Vec::new());
                server.endpoint = resolved.endpoint;
                server.approval_digest = resolved.approval_digest;
                server.file_notes = resolved.file_notes;
                server.start_timeout = self.start_timeout.or(resolved.start_timeout);
                server.call_timeout = self.call_timeout.or(resolved.call_timeout);
                server.idle_timeout = self.idle_timeout.or(resolved.idle_timeout);
                server.max_instances = self.max_instances.or(resolved.max_instances);
            }
        }
        self.edits.iter().for_each(|edit| server.apply_edit(edit, variables));
        server
    }

    /// Returns the hexadecimal SHA-256 hash of the name and the resolved endpoint. It is stable
    /// across runs, and changes with the value of any variable or file that the endpoint uses.
    pub fn digest(&self) -> String {
        let endpoint = match &self.endpoint {
            Endpoint::Command(CommandEndpoint { program, args, env, cwd }) => {
                serde_json::json!([
                    "command",
                    program,
                    args,
                    env,
                    cwd.as_ref().map(|cwd| cwd.to_string_lossy())
                ])
            }
            Endpoint::Url(UrlEndpoint { url, kind, headers, oauth, headers_helper }) => {
                let helper = headers_helper.as_ref().map(|helper| (&helper.command, &helper.env));
                serde_json::json!(["url", url, format!("{kind:?}"), headers, oauth, helper])
            }
            Endpoint::Custom(custom) => serde_json::json!(["custom", custom.0.label()]),
            Endpoint::Invalid(error) => serde_json::json!(["invalid", error.to_string()]),
        };
        hex::encode(Sha256::digest(serde_json::json!([self.name, endpoint]).to_string()))
    }

    pub(super) fn edit_endpoint(mut self, edit: EndpointEdit) -> Self {
        self.apply_edit(&edit, &BTreeMap::new());
        self.edits.push(edit);
        self
    }

    fn apply_edit(&mut self, edit: &EndpointEdit, variables: &BTreeMap<String, String>) {
        match (edit, &mut self.endpoint) {
            (EndpointEdit::Env(name, value), Endpoint::Command(command)) => {
                command.env.insert(name.clone(), value.clone());
            }
            (EndpointEdit::Header(name, value), Endpoint::Url(remote))
                if !is_empty_authorization(name, value) =>
            {
                remote.headers.insert(name.clone(), value.clone());
            }
            (EndpointEdit::RequiredEnv(name), _) => {
                let value = variables.get(name).cloned().or_else(|| std::env::var(name).ok());
                match value.filter(|value| !value.is_empty()) {
                    Some(value) => {
                        self.apply_edit(&EndpointEdit::Env(name.clone(), value), variables)
                    }
                    None => {
                        self.endpoint =
                            Endpoint::Invalid(unset_variable_error(name).for_server(&self.name));
                    }
                }
            }
            _ => {}
        }
    }
}

// Both types contain secrets.

impl fmt::Debug for EntrySource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

impl fmt::Debug for EndpointEdit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}
