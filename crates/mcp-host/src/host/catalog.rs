//! Saves a lazy server's lists, so that a later run can list it without starting it.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use mcp_core::__private::Secret;
use mcp_core::types::{Prompt, Resource, ResourceTemplate, ServerCapabilities, ToolDefinition};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::listing::Listing;
use super::owner::OwnerKey;
use crate::{Endpoint, ServerConfig};

const FORMAT_VERSION: u32 = 1;
/// Shorter values are not secrets, and would match unrelated text.
const MIN_SECRET_LENGTH: usize = 6;
/// Encloses the index of a value of the entry. JSON text cannot contain it.
const PLACEHOLDER_DELIMITER: char = '\u{1}';

/// The catalog file of one entry and one principal.
pub(super) struct Catalog {
    path: PathBuf,
    /// The JSON-escaped values of the entry that may be secrets, longest first.
    entry_values: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct CatalogFile {
    version: u32,
    /// The JSON text of a [`StoredListing`], with a placeholder for each value of the entry that
    /// the server echoes. The file name determines those values, so loading restores them.
    listing: String,
}

#[derive(Serialize, Deserialize)]
struct StoredListing {
    capabilities: ServerCapabilities,
    instructions: Option<String>,
    tools: Vec<ToolDefinition>,
    prompts: Option<Vec<Prompt>>,
    resources: Option<Vec<Resource>>,
    templates: Option<Vec<ResourceTemplate>>,
}

impl Catalog {
    /// Returns `None` for a server that has no identity across runs.
    pub fn new(
        directory: &Path,
        config: &ServerConfig,
        owner: &OwnerKey,
        headers: &[(String, String)],
    ) -> Option<Self> {
        let mut values: Vec<&str> = Vec::new();
        let mut working_directory = None;
        match config.endpoint() {
            Endpoint::Command(command) => {
                values.extend(command.args.iter().chain(command.env.values()).map(String::as_str));
                // The meaning of a relative argument depends on it.
                working_directory = command.cwd.clone().or_else(|| std::env::current_dir().ok());
            }
            Endpoint::Url(remote) => {
                values.extend(remote.headers.values().chain([&remote.url]).map(String::as_str));
                values.extend(headers.iter().map(|(_, value)| value.as_str()));
                values
                    .extend(remote.oauth.iter().filter_map(|oauth| oauth.client_secret.as_deref()));
            }
            Endpoint::Invalid(_) => {}
            Endpoint::Custom(_) => return None,
        }
        let format_path = |path: &Path| path.to_string_lossy().into_owned();
        let key = serde_json::json!([
            config.digest(),
            config.file().map(format_path),
            working_directory.as_deref().map(format_path),
            owner.principal.as_deref(),
            headers
        ]);
        let name = hex::encode(Sha256::digest(key.to_string()));
        let path = directory.join(name).with_extension("json");
        Some(Self { path, entry_values: list_secret_candidates(values) })
    }

    /// Returns the saved listing, or `None` if there is no usable one.
    pub fn load(&self) -> Option<Listing> {
        let file: CatalogFile = serde_json::from_slice(&fs::read(&self.path).ok()?).ok()?;
        if file.version != FORMAT_VERSION {
            return None;
        }
        let restore = |(index, part): (usize, &str)| match index % 2 {
            0 => Some(part.to_owned()),
            _ => self.entry_values.get(part.parse::<usize>().ok()?).cloned(),
        };
        let parts = file.listing.split(PLACEHOLDER_DELIMITER).enumerate();
        let text: String = parts.map(restore).collect::<Option<_>>()?;
        let stored: StoredListing = serde_json::from_str(&text).ok()?;
        Some(Listing {
            capabilities: stored.capabilities,
            instructions: stored.instructions,
            tools: stored.tools.into_iter().map(Arc::new).collect(),
            prompts: stored.prompts.into(),
            resources: stored.resources.into(),
            templates: stored.templates.into(),
        })
    }

    /// Saves `listing`, unless it contains a secret that the entry does not determine, such as one
    /// of `user_variables`.
    pub async fn save(self, listing: Listing, user_variables: BTreeMap<String, String>) {
        let save = move || {
            let text = self.encode(&listing)?;
            let user_values = list_secret_candidates(user_variables.values().map(String::as_str));
            let result = match Secret::redact_all_with(&text, &user_values) == text {
                true => self.write_file(&CatalogFile { version: FORMAT_VERSION, listing: text }),
                false => fs::remove_file(&self.path).or(Ok(())),
            };
            result.map_err(|error| io::Error::other(format!("{}: {error}", self.path.display())))
        };
        if let Ok(Err(error)) = tokio::task::spawn_blocking(save).await {
            tracing::warn!(%error, "cannot save the catalog of a lazy server");
        }
    }

    fn encode(&self, listing: &Listing) -> io::Result<String> {
        let stored = StoredListing {
            capabilities: listing.capabilities.clone(),
            instructions: listing.instructions.clone(),
            tools: listing.tools.iter().map(|tool| ToolDefinition::clone(tool)).collect(),
            prompts: listing.prompts.items.as_deref().map(<[_]>::to_vec),
            resources: listing.resources.items.as_deref().map(<[_]>::to_vec),
            templates: listing.templates.items.as_deref().map(<[_]>::to_vec),
        };
        let replace = |text: String, (index, value): (usize, &String)| {
            text.replace(value, &format!("{PLACEHOLDER_DELIMITER}{index}{PLACEHOLDER_DELIMITER}"))
        };
        Ok(self.entry_values.iter().enumerate().fold(serde_json::to_string(&stored)?, replace))
    }

    /// Replaces the file atomically. Only the current user can read it.
    fn write_file(&self, content: &CatalogFile) -> io::Result<()> {
        let (mut directory, mut options) = (DirBuilder::new(), File::options());
        #[cfg(unix)]
        {
            use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
            directory.mode(0o700);
            options.mode(0o600);
        }
        self.path.parent().map_or(Ok(()), |parent| directory.recursive(true).create(parent))?;
        let temporary_path = self.path.with_added_extension(format!("{:x}", fastrand::u64(..)));
        (options.write(true).create_new(true).open(&temporary_path))
            .and_then(|mut file| file.write_all(&serde_json::to_vec(content)?))
            .and_then(|()| fs::rename(&temporary_path, &self.path))
            .inspect_err(|_| _ = fs::remove_file(&temporary_path))
    }
}

/// Returns `values` and their parts, such as the token in `Bearer TOKEN` or the password in a URL,
/// JSON-escaped and longest first.
fn list_secret_candidates<'a>(values: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let mut candidates: Vec<String> = (values.into_iter())
        .flat_map(|value| value.split([' ', '=', ':', '@', '/', '?', '&', ';', ',']).chain([value]))
        .filter(|value| value.len() >= MIN_SECRET_LENGTH)
        .map(|value| {
            let quoted = serde_json::Value::from(value).to_string();
            quoted[1..quoted.len() - 1].to_owned()
        })
        .collect();
    candidates.sort_by(|left, right| (right.len(), left).cmp(&(left.len(), right)));
    candidates.dedup();
    candidates
}
