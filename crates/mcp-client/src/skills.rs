//! The skills extension: listing, and loading with verification.

use mcp_core::__private::sanitize_for_display;
use mcp_core::Payload;
use mcp_core::names::method;
use mcp_core::types::{Resource, Skill, SkillFile, SkillFiles};

use crate::call::RequestSpec;
use crate::params::Params;
use crate::{Call, Client, ClientError, ClientErrorKind, List, Outcome, Result};

/// A skill whose `SKILL.md` has been read and verified against its entry.
///
/// Verification shows that the server is consistent, not that it is trustworthy. Tell the model
/// which server the text comes from, and do not grant the permissions that the front matter
/// requests.
///
/// ```
/// use mcp_client::{Client, ClientError};
///
/// async fn show(client: &Client) -> Result<(), ClientError> {
///     for entry in client.list_skills().await? {
///         if entry.name() == "refunds" {
///             let skill = client.load_skill(&entry).await?;
///             println!("From {}: {}", client.name(), skill.instructions());
///             let policy = skill.read("references/policy.md").await?;
///         }
///     }
///     Ok(())
/// }
/// ```
#[derive(Clone, Debug)]
pub struct LoadedSkill {
    client: Client,
    entry: Skill,
    instructions: String,
}

impl Client {
    /// Lists the server's skills without reading any file. The list may be incomplete.
    pub fn list_skills(&self) -> List<Skill> {
        List::new(self)
    }

    /// Gets the current entry of the skill whose `SKILL.md` is at `uri`.
    pub async fn get_skill(&self, uri: &str) -> Result<Skill> {
        let spec = RequestSpec::new(self, method::GET_SKILL, Params::new().with("uri", &uri));
        let skill = Call::<Payload>::new(spec).await?.get::<Skill>("skill");
        skill.filter(|skill| skill.uri == uri).ok_or_else(|| {
            let error =
                ClientError::malformed("`skill` is not a valid entry for the requested `uri`");
            error.with_operation(method::GET_SKILL).with_server(self.name())
        })
    }

    /// Reads a skill's `SKILL.md`, and checks its size, digest and front matter against `entry`.
    pub async fn load_skill(&self, entry: &Skill) -> Result<LoadedSkill> {
        let mut skill =
            LoadedSkill { client: self.clone(), entry: entry.clone(), instructions: String::new() };
        if skill.root_uri().and_then(|root_uri| root_uri.rsplit('/').nth(1)) != Some(&entry.name())
        {
            return Err(skill.verification_error(
                &entry.uri,
                "the URI is not the SKILL.md of a directory with the skill's name",
            ));
        }
        let text = String::from_utf8(skill.read_uri(&entry.uri).await?);
        let text =
            text.map_err(|cause| skill.verification_error(&entry.uri, &cause.to_string()))?;
        let (frontmatter, body) = Skill::split(&text)
            .map_err(|cause| skill.verification_error(&entry.uri, &cause.to_string()))?;
        if frontmatter != entry.frontmatter {
            return Err(
                skill.verification_error(&entry.uri, "the front matter does not match the entry")
            );
        }
        skill.instructions = body.to_owned();
        Ok(skill)
    }

    /// Lists the contents of a directory resource, such as a directory of a dynamic skill.
    pub fn list_directory(&self, uri: &str) -> List<Resource> {
        List::for_uri(self, method::READ_DIRECTORY, uri)
    }
}

impl LoadedSkill {
    /// The entry that every read is checked against.
    pub fn entry(&self) -> &Skill {
        &self.entry
    }

    /// The body of `SKILL.md`.
    pub fn instructions(&self) -> &str {
        &self.instructions
    }

    /// Reads and verifies the file at `path`, relative to the skill's directory. A file that the
    /// entry does not list is rejected without a request.
    pub async fn read(&self, path: &str) -> Result<Vec<u8>> {
        let uri =
            format!("{}{}", self.root_uri().unwrap_or_default(), path.trim_start_matches("./"));
        let is_parent_segment =
            |segment: &str| segment.to_ascii_lowercase().replace("%2e", ".") == "..";
        if path.split(['/', '\\']).any(is_parent_segment) {
            return Err(self.verification_error(&uri, "the path is outside the skill's directory"));
        }
        self.read_uri(&uri).await
    }

    /// Returns the URI of the skill's directory, with a trailing slash.
    fn root_uri(&self) -> Option<&str> {
        self.entry.uri.strip_suffix("SKILL.md").filter(|root_uri| root_uri.ends_with('/'))
    }

    async fn read_uri(&self, uri: &str) -> Result<Vec<u8>> {
        let SkillFiles::Listed(files) = &self.entry.files else {
            return self.fetch_contents(uri, false).await;
        };
        let expected = files.iter().find(|file| file.uri == uri);
        let expected = expected
            .ok_or_else(|| self.verification_error(uri, "the entry does not list the file"))?;
        let contents = self.fetch_contents(uri, true).await?;
        let actual = SkillFile::new(uri, &contents);
        if actual.size != expected.size {
            return Err(self.verification_error(
                uri,
                &format!("the file has {} bytes, expected {}", actual.size, expected.size),
            ));
        }
        if actual.digest != expected.digest {
            return Err(self.verification_error(uri, "the digest does not match the entry"));
        }
        Ok(contents)
    }

    /// Bypasses the cache if `is_verified`: a cached copy may be older than the entry and fail
    /// verification.
    async fn fetch_contents(&self, uri: &str, is_verified: bool) -> Result<Vec<u8>> {
        let read = self.client.read_resource(uri);
        let parts = if is_verified { read.fresh() } else { read }.await?.contents;
        let contents = parts.iter().find(|part| part.uri == uri).and_then(|part| part.bytes());
        contents
            .ok_or_else(|| self.verification_error(uri, "the server sent no contents for the URI"))
    }

    fn verification_error(&self, uri: &str, reason: &str) -> ClientError {
        let reason = sanitize_for_display(reason.as_bytes());
        let cause =
            format!("{reason}; the skill may have changed, so get its entry and approval again");
        ClientError::new(ClientErrorKind::Unverified, Outcome::Answered, cause)
            .with_operation(format!("verifying `{}`", sanitize_for_display(uri.as_bytes())))
            .with_server(self.client.name())
    }
}
