//! The skills extension: directories of instructions, served as resources with a manifest.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;
use std::{fs, future};

use futures_util::FutureExt;
use mcp_core::names::method;
use mcp_core::types::{Resource, ResourceContents, Skill, SkillFile, SkillFiles};
use mcp_core::{Json, RpcError};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::encoder::{CacheHints, ResultEncoder, ResultSuffix};
use crate::pagination::Paginator;
use crate::request::{ParsedRequest, RpcResult, unknown_item_error};
use crate::resources::{Reader, Resources};
use crate::{IntoContents, Server};

const MANIFEST: &str = "SKILL.md";

/// The per-skill limits that the extension requires a host to support.
const MAX_FILES: usize = 512;
const MAX_SKILL_BYTES: u64 = 16 << 20;

const PATH_ENCODE_SET: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

type Files = BTreeMap<String, Vec<u8>>;

impl Server {
    /// Adds the skill in `directory` or, if it has no `SKILL.md`, the skill in each subdirectory.
    ///
    /// The files are read immediately, so that they always match their digests. Hidden files and
    /// symbolic links inside a skill are skipped.
    pub fn skills(mut self, directory: impl AsRef<Path>) -> io::Result<Self> {
        let directory = directory.as_ref();
        let mut roots = vec![directory.to_owned()];
        if !directory.join(MANIFEST).is_file() {
            let children = fs::read_dir(directory).map_err(with_path_context(directory))?;
            roots = children.map(|child| Ok(child?.path())).collect::<io::Result<_>>()?;
            roots.retain(|root| root.join(MANIFEST).is_file());
        }
        if roots.is_empty() {
            return Err(with_path_context(directory)(invalid_data_error(
                "no SKILL.md in the directory or its direct subdirectories",
            )));
        }
        for root in roots {
            let mut files = Files::new();
            self = (read_files(&root, "", &mut files).and_then(|()| self.skill(files)))
                .map_err(with_path_context(&root))?;
        }
        Ok(self)
    }

    /// Adds a skill from the paths and contents of its `files`, replacing any with the same name.
    /// The files become resources under `skill://NAME/`.
    ///
    /// ```
    /// let manifest = "---\nname: refunds\ndescription: How to refund an order.\n---\nAsk first.";
    /// let server = mcp_server::Server::new("shop", "1.0").skill([("SKILL.md", manifest)])?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn skill(
        self,
        files: impl IntoIterator<Item = (impl Into<String>, impl Into<Vec<u8>>)>,
    ) -> io::Result<Self> {
        let files: Files =
            files.into_iter().map(|(path, file)| (path.into(), file.into())).collect();
        check_size(&files)?;
        let is_normalized =
            |path: &&String| path.split('/').all(|part| !matches!(part, "" | "." | ".."));
        if let Some(path) = files.keys().find(|path| !is_normalized(path)) {
            return Err(invalid_data_error(format!(
                "the path `{path}` must be relative to the skill's root, with no empty, `.` or `..` segments"
            )));
        }
        let mut skill = read_manifest(&files)?;

        let root = format!("skill://{}/", skill.name());
        let (mut skill_files, mut entries) = (Vec::new(), Vec::new());
        for (path, bytes) in files {
            let uri = format!("{root}{}", utf8_percent_encode(&path, PATH_ENCODE_SET));
            skill_files.push(SkillFile::new(&uri, &bytes));
            let (mut resource, read) = build_file_resource(uri, &path, bytes);
            if path == MANIFEST {
                (resource.name, resource.description) = (skill.name(), Some(skill.description()));
            }
            entries.push((resource.uri.clone(), Arc::new((resource, read))));
        }
        (skill.uri, skill.files) = (format!("{root}{MANIFEST}"), SkillFiles::Listed(skill_files));
        let skill = Arc::new(skill);
        Ok(self.edit_resources(move |resources| {
            resources.entries.retain(|uri, _| !uri.starts_with(&root));
            resources.entries.extend(entries.iter().cloned());
            resources.skills.insert(skill.uri.clone(), skill.clone());
        }))
    }
}

/// Parses `SKILL.md` into a skill in which only the front matter is set.
fn read_manifest(files: &Files) -> io::Result<Skill> {
    let manifest =
        files.get(MANIFEST).ok_or_else(|| invalid_data_error("a skill must have a SKILL.md"))?;
    let text =
        str::from_utf8(manifest).map_err(|_| invalid_data_error("SKILL.md must be UTF-8"))?;
    let (frontmatter, _) =
        Skill::split(text).map_err(|reason| invalid_data_error(reason.to_string()))?;
    let skill = Skill { frontmatter, ..Skill::default() };
    let is_word = |word: &str| {
        !word.is_empty() && word.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9'))
    };
    if skill.name().len() > 64 || !skill.name().split('-').all(is_word) {
        return Err(invalid_data_error(format!(
            "`name` in SKILL.md is {:?}; expected 1 to 64 lowercase letters, digits and single hyphens",
            skill.name()
        )));
    }
    if skill.description().is_empty() {
        return Err(invalid_data_error("SKILL.md requires a non-empty `description`"));
    }
    Ok(skill)
}

fn build_file_resource(uri: String, path: &str, bytes: Vec<u8>) -> (Resource, Reader) {
    let size = Some(bytes.len() as u64);
    let contents = match String::from_utf8(bytes) {
        Ok(text) => ResourceContents::text("", text),
        Err(binary) => ResourceContents::blob("", binary.as_bytes()),
    };
    let default_mime_type =
        if contents.text.is_some() { "text/plain" } else { "application/octet-stream" };
    let mime_type =
        Some(mime_guess::from_path(path).first_raw().unwrap_or(default_mime_type).to_owned());
    let name = path.rsplit('/').next().unwrap_or(path);
    let read: Reader =
        Arc::new(move |_, _| future::ready(Ok(contents.clone().into_contents())).boxed());
    (Resource { mime_type, size, ..Resource::new(uri, name) }, read)
}

fn read_files(directory: &Path, prefix: &str, files: &mut Files) -> io::Result<()> {
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.starts_with('.') {
            continue;
        }
        let kind = entry.file_type()?;
        if kind.is_dir() {
            read_files(&entry.path(), &format!("{prefix}{name}/"), files)?;
        } else if kind.is_file() {
            let mut bytes = Vec::new();
            fs::File::open(entry.path())?.take(MAX_SKILL_BYTES + 1).read_to_end(&mut bytes)?;
            files.insert(format!("{prefix}{name}"), bytes);
            check_size(files)?;
        }
    }
    Ok(())
}

fn check_size(files: &Files) -> io::Result<()> {
    let size: usize = files.values().map(Vec::len).sum();
    if files.len() > MAX_FILES || size as u64 > MAX_SKILL_BYTES {
        let mebibytes = MAX_SKILL_BYTES >> 20;
        return Err(invalid_data_error(format!(
            "the skill has {} files and {size} bytes; the limits are {MAX_FILES} files and {mebibytes} MiB",
            files.len()
        )));
    }
    Ok(())
}

fn invalid_data_error(reason: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason.into())
}

fn with_path_context(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

/// Handles the methods of the skills extension.
pub(crate) struct SkillService<'a> {
    pub request: &'a ParsedRequest,
    pub encoder: ResultEncoder<'a>,
    pub paginator: Paginator<'a>,
    pub resources: &'a Resources,
    pub cache: CacheHints,
}

impl SkillService<'_> {
    pub fn dispatch_request(&self) -> RpcResult {
        let skills = &self.resources.skills;
        match &*self.request.method {
            method::LIST_SKILLS => {
                self.paginator.encode_list(skills.values().map(|skill| &**skill))
            }
            method::GET_SKILL => {
                let uri: String = self.request.require_field("uri")?;
                let skill = skills.get(&uri).ok_or_else(|| unknown_item_error("skill", &uri))?;
                let suffix = ResultSuffix { cache: Some(self.cache), ..ResultSuffix::default() };
                self.encoder
                    .encode_result(&Json::default().with("skill", Skill::clone(skill)), suffix)
            }
            method::READ_DIRECTORY => {
                self.read_directory(&self.request.require_field::<String>("uri")?)
            }
            method => Err(RpcError::method_not_found(method)),
        }
    }

    fn read_directory(&self, uri: &str) -> RpcResult {
        let prefix = format!("{uri}/");
        let descendants = self.resources.entries.range(prefix.clone()..);
        let child = |(uri, entry): (&String, &Arc<(Resource, Reader)>)| {
            Some(match uri.strip_prefix(&prefix)?.split_once('/') {
                None => entry.0.clone(),
                Some((name, _)) => Resource {
                    mime_type: Some("inode/directory".to_owned()),
                    ..Resource::new(
                        format!("{prefix}{name}"),
                        percent_decode_str(name).decode_utf8_lossy(),
                    )
                },
            })
        };
        let children: Vec<_> = descendants.map_while(child).collect();
        if children.is_empty() || !uri.contains("://") {
            return Err(unknown_item_error("directory", uri));
        }
        self.paginator.encode_list(children.iter())
    }
}
