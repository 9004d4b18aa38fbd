//! Storage for the user's approvals of discovered servers and of tool definitions.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use mcp_core::__private::lock;
use mcp_core::types::ToolDefinition;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{ConfigLoader, HostError, HostErrorKind, ServerConfig};

const FORMAT_VERSION: u32 = 2;

/// Stores the user's approvals of discovered servers, and the fingerprints of pinned tools.
///
/// The default store is in memory. A file store contains only names and hashes, and can be shared
/// between processes.
#[doc(alias = "ApprovalStore")]
#[derive(Clone, Debug, Default)]
pub struct Approvals(Arc<Store>);

#[derive(Debug)]
enum Store {
    Memory(Mutex<Records>),
    File(PathBuf),
}

impl Default for Store {
    fn default() -> Self {
        Self::Memory(Mutex::default())
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct Records {
    version: u32,
    #[serde(default)]
    servers: Vec<Record>,
}

/// The approvals of one server, keyed by `name` and `file`: two projects may each have a `db`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Record {
    name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    file: Option<String>,
    /// The digest of the approved config entry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    entry: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    tools: Option<Pins>,
    /// The hash of the pinned instructions. Added in format version 2.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    instructions: Option<String>,
}

/// Tool fingerprints, keyed by unprefixed tool name.
pub(crate) type Pins = BTreeMap<String, String>;

impl Approvals {
    /// Opens the store at `path`. The file is created on the first write.
    pub fn open(path: impl Into<PathBuf>) -> Result<Self, HostError> {
        let path = path.into();
        read_records(&path).map_err(|error| store_error(&path, &error))?;
        Ok(Self(Arc::new(Store::File(path))))
    }

    /// Opens `mcp-stack/approvals.json` in the user's application settings directory.
    pub fn per_user() -> Result<Self, HostError> {
        let directory = ConfigLoader::new().settings_dir().ok_or_else(|| {
            HostError::new(
                HostErrorKind::Store,
                "cannot locate the approvals file: the home directory is unknown; set HOME",
            )
        })?;
        Self::open(directory.join("mcp-stack").join("approvals.json"))
    }

    /// Approves a discovered server. The approval is valid until its entry, its env file or
    /// a file that supplies its command or URL changes.
    pub fn approve_server(&self, server: &ServerConfig) -> Result<(), HostError> {
        self.update_record(server, |record| {
            record.entry = server.approval_digest.clone().map(|digest| digest.0)
        })
    }

    /// Whether `server` may start: it was configured explicitly, or its current entry is approved.
    pub fn is_approved(&self, server: &ServerConfig) -> Result<bool, HostError> {
        let Some(digest) = &server.approval_digest else { return Ok(true) };
        Ok(self.get_record(server)?.entry.as_ref() == Some(&digest.0))
    }

    /// Removes the approval and the pins of `server`.
    pub fn remove(&self, server: &ServerConfig) -> Result<(), HostError> {
        self.update_record(server, |record| {
            (record.entry, record.tools, record.instructions) = (None, None, None)
        })
    }

    /// Whether `instructions` match the pin of `server`, first pinning them if it has none (trust
    /// on first use). Absent instructions are pinned too, so that adding some requires approval.
    pub fn allows_instructions(
        &self,
        server: &ServerConfig,
        instructions: Option<&str>,
    ) -> Result<bool, HostError> {
        let instructions = instructions.unwrap_or_default().trim();
        let hash = hex::encode(Sha256::digest(instructions));
        let pin = match self.get_record(server)?.instructions {
            Some(pin) => pin,
            None => self.update_record(server, |record| {
                record.instructions.get_or_insert_with(|| hash.clone()).clone()
            })?,
        };
        Ok(pin == hash || instructions.is_empty())
    }

    /// Pins `instructions` as the approved instructions of `server`.
    pub fn approve_instructions(
        &self,
        server: &ServerConfig,
        instructions: &str,
    ) -> Result<(), HostError> {
        let hash = hex::encode(Sha256::digest(instructions.trim()));
        self.update_record(server, |record| record.instructions = Some(hash))
    }

    /// Returns the pins of `server`, first pinning `tools` if it has none (trust on first use).
    pub(crate) fn get_or_insert_pins(
        &self,
        server: &ServerConfig,
        tools: &[Arc<ToolDefinition>],
    ) -> Result<Pins, HostError> {
        if let Some(pins) = self.get_record(server)?.tools {
            return Ok(pins);
        }
        let current_pins =
            || tools.iter().map(|tool| (tool.name.clone(), fingerprint(tool))).collect();
        self.update_record(server, |record| record.tools.get_or_insert_with(current_pins).clone())
    }

    pub(crate) fn pin_tool(
        &self,
        server: &ServerConfig,
        tool: &ToolDefinition,
    ) -> Result<(), HostError> {
        self.update_record(server, |record| {
            record.tools.get_or_insert_default().insert(tool.name.clone(), fingerprint(tool));
        })
    }

    fn get_record(&self, server: &ServerConfig) -> Result<Record, HostError> {
        match &*self.0 {
            Store::Memory(records) => Ok(lock(records).get_or_insert(server).clone()),
            Store::File(path) => Ok(read_records(path)
                .map_err(|error| store_error(path, &error))?
                .get_or_insert(server)
                .clone()),
        }
    }

    fn update_record<T>(
        &self,
        server: &ServerConfig,
        change: impl FnOnce(&mut Record) -> T,
    ) -> Result<T, HostError> {
        match &*self.0 {
            Store::Memory(records) => Ok(change(lock(records).get_or_insert(server))),
            Store::File(path) => update_file(path, |records| change(records.get_or_insert(server)))
                .map_err(|error| store_error(path, &error)),
        }
    }
}

impl Records {
    fn get_or_insert(&mut self, server: &ServerConfig) -> &mut Record {
        let file = server.file().map(|file| file.display().to_string());
        let existing_index = self
            .servers
            .iter()
            .position(|record| record.name == server.name && record.file == file);
        let index = existing_index.unwrap_or_else(|| {
            self.servers.push(Record { name: server.name.clone(), file, ..Record::default() });
            self.servers.len() - 1
        });
        &mut self.servers[index]
    }
}

/// Hashes every field of `tool` that a model or an approval rule reads. Stored pins depend on this
/// exact encoding.
pub(crate) fn fingerprint(tool: &ToolDefinition) -> String {
    let parts = (
        &tool.name,
        &tool.title,
        &tool.description,
        &tool.input_schema,
        &tool.output_schema,
        &tool.annotations,
    );
    let text = serde_json::to_string(&parts).unwrap_or_default();
    // Sort the keys: servers written in Go serialize a schema's keys in random order.
    let sorted = mcp_core::__private::parse_value(&text).map(|mut tree| {
        tree.sort_all_objects();
        tree.to_string()
    });
    hex::encode(Sha256::digest(sorted.unwrap_or(text)))
}

fn read_records(path: &Path) -> io::Result<Records> {
    #[derive(Deserialize)]
    struct Header {
        version: u32,
    }

    let bytes = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Records::default()),
        bytes => bytes?,
    };
    match serde_json::from_slice::<Header>(&bytes)?.version {
        1..=FORMAT_VERSION => Ok(serde_json::from_slice(&bytes)?),
        other => Err(io::Error::other(format!(
            "unsupported format version {other} (expected at most {FORMAT_VERSION})"
        ))),
    }
}

/// Applies `change` under a file lock and replaces the file atomically, which prevents lost updates
/// and partial reads across processes.
fn update_file<T>(path: &Path, change: impl FnOnce(&mut Records) -> T) -> io::Result<T> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let guard = File::create(path.with_added_extension("lock"))?;
    guard.lock()?;
    let mut records = read_records(path)?;
    let output = change(&mut records);
    records.version = FORMAT_VERSION;
    let temporary_path = path.with_added_extension("new");
    let mut file = File::create(&temporary_path)?;
    file.write_all(&serde_json::to_vec_pretty(&records)?)?;
    file.sync_all()?;
    drop(file);
    fs::rename(temporary_path, path)?;
    Ok(output)
}

fn store_error(path: &Path, error: &io::Error) -> HostError {
    let message = format!(
        "cannot use the approvals in {}: {error}; repair the file, or remove it and approve again",
        path.display()
    );
    HostError::new(HostErrorKind::Store, message)
}
