//! The skills extension: directories of instructions for a model, served as resources.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use sha2::{Digest, Sha256};

use super::{ListItem, wire_object};
use crate::names::method;
use crate::{Json, JsonError, Object};

wire_object! {
    /// An entry of `skills/list`. A skill is identified by its server and URI, not by its name.
    pub struct Skill {
        /// The URI of its `SKILL.md`.
        required "uri" uri: String,
        /// The complete front matter of that file: `name`, `description` and any other fields.
        required "frontmatter" frontmatter: Json,
        /// Its files.
        required "resources" files: SkillFiles,
    }

    /// One file of a skill.
    pub struct SkillFile {
        /// The URI to pass to `resources/read`.
        required "uri" uri: String,
        /// `sha256:` and the hash of its bytes in hexadecimal.
        required "digest" digest: String,
        /// Its length in bytes.
        required "size" size: u64,
    }
}

/// The files of a [`Skill`].
#[derive(Clone, Debug, Default, PartialEq)]
pub enum SkillFiles {
    /// All files, including `SKILL.md`.
    Listed(Vec<SkillFile>),
    /// The files are generated dynamically, so they cannot be verified.
    #[default]
    Dynamic,
}

impl Skill {
    /// The name in its front matter.
    pub fn name(&self) -> String {
        self.frontmatter.get("name").unwrap_or_default()
    }

    /// The description in its front matter.
    pub fn description(&self) -> String {
        self.frontmatter.get("description").unwrap_or_default()
    }

    /// Splits the text of a `SKILL.md` into its YAML front matter, as JSON, and its body.
    ///
    /// ```
    /// use mcp_core::types::Skill;
    ///
    /// let (frontmatter, body) = Skill::split("---\r\nname: refunds\r\n---\r\nBe kind.")?;
    /// assert_eq!((frontmatter.as_str(), body), (r#"{"name":"refunds"}"#, "Be kind."));
    /// # Ok::<(), mcp_core::JsonError>(())
    /// ```
    pub fn split(text: &str) -> Result<(Json, &str), JsonError> {
        let text = text.trim_start_matches('\u{feff}');
        let mut delimiters = text.split_inclusive('\n').scan(0, |end, line| {
            let start = std::mem::replace(end, *end + line.len());
            Some((line.trim_end() == "---").then_some(start..*end))
        });
        let (Some(Some(opening)), Some(closing)) = (delimiters.next(), delimiters.flatten().next())
        else {
            return Err(de::Error::custom(
                "SKILL.md must begin with front matter between `---` lines",
            ));
        };
        let options = serde_saphyr::options! {
            // As in YAML 1.2, `yes` and `no` are strings.
            strict_booleans: true,
            with_snippet: false,
            // Limit alias expansion: front matter has a few dozen values, but one line of aliases
            // can expand to millions.
            alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: 4096 },
        };
        let fields: serde_json::Map<String, serde_json::Value> =
            serde_saphyr::from_str_with_options(&text[opening.end..closing.start], options)
                .map_err(|cause| {
                    de::Error::custom(format_args!("invalid front matter: {cause}"))
                })?;
        Ok((Json::of(&fields), &text[closing.end..]))
    }
}

impl SkillFile {
    /// Creates the entry for a file, computing the digest and size of `contents`.
    pub fn new(uri: impl Into<String>, contents: &[u8]) -> Self {
        let digest = format!("sha256:{}", hex::encode(Sha256::digest(contents)));
        Self { uri: uri.into(), digest, size: contents.len() as u64, extra: Object::new() }
    }
}

impl super::wire::Sealed for Skill {}

impl ListItem for Skill {
    const METHOD: &'static str = method::LIST_SKILLS;
    const KEY: &'static str = "skills";

    fn identifier(&self) -> &str {
        &self.uri
    }
}

impl Serialize for SkillFiles {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Listed(files) => files.serialize(serializer),
            Self::Dynamic => serializer.serialize_str("dynamic"),
        }
    }
}

impl<'de> Deserialize<'de> for SkillFiles {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = Json::deserialize(deserializer)?;
        if json.as_str() == r#""dynamic""# {
            return Ok(Self::Dynamic);
        }
        json.decode().map(Self::Listed).map_err(de::Error::custom)
    }
}
