//! Serializable session and task handles, for resuming in another process.

use http::HeaderValue;
use mcp_core::__private::negotiation::NegotiatedServer;
use mcp_core::{Json, Object, SessionId, Version};
use serde::de::{DeserializeOwned, Error};
use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The format of a task, and of a session without cookies.
const BASE_FORMAT: u32 = 1;

/// The format of a session that has the field `cookies`, which an older reader would ignore.
const COOKIES_FORMAT: u32 = 2;

/// A legacy HTTP session, for [`ClientBuilder::resume`](crate::ClientBuilder::resume). It grants
/// access to the session, so store it as a secret.
#[derive(Clone, Debug, PartialEq)]
pub struct SavedSession {
    pub(crate) server: String,
    pub(crate) id: SessionId,
    pub(crate) negotiated: NegotiatedServer,
    /// Marked as sensitive, so that `Debug` omits them.
    pub(crate) cookies: Vec<HeaderValue>,
}

impl SavedSession {
    /// The session's `Mcp-Session-Id`.
    pub fn id(&self) -> &SessionId {
        &self.id
    }
}

/// A task, for [`Client::resume_task`](crate::Client::resume_task). It may grant access to the
/// task's result. A 2025-11-25 task usually also requires its session.
#[derive(Clone, PartialEq, Eq)]
pub struct SavedTask {
    pub(crate) id: String,
    pub(crate) version: Version,
}

impl SavedTask {
    /// Creates the handle of task `id`, which was created with protocol version `version`.
    #[doc(hidden)]
    pub fn new(id: impl Into<String>, version: Version) -> Self {
        Self { id: id.into(), version }
    }
}

impl std::fmt::Debug for SavedTask {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("SavedTask").field("version", &self.version).finish_non_exhaustive()
    }
}

// serde's derive would add three crates to the minimal client build.
impl Serialize for SavedSession {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let cookies: Vec<_> =
            self.cookies.iter().filter_map(|cookie| cookie.to_str().ok()).collect();
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry(
            "format",
            &if cookies.is_empty() { BASE_FORMAT } else { COOKIES_FORMAT },
        )?;
        map.serialize_entry("server", &self.server)?;
        map.serialize_entry("id", &self.id)?;
        map.serialize_entry("agreement", &self.negotiated)?;
        if !cookies.is_empty() {
            map.serialize_entry("cookies", &cookies)?;
        }
        map.end()
    }
}

impl<'de> Deserialize<'de> for SavedSession {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let fields = Object::deserialize(deserializer)?;
        let cookies: Vec<String> = match decode_format::<D::Error>(&fields, COOKIES_FORMAT)? {
            COOKIES_FORMAT => decode_field::<_, D::Error>(&fields, "cookies")?,
            _ => Vec::new(),
        };
        let to_header = |cookie: String| {
            let mut header = HeaderValue::try_from(cookie).map_err(D::Error::custom)?;
            header.set_sensitive(true);
            Ok(header)
        };
        Ok(Self {
            server: decode_field::<_, D::Error>(&fields, "server")?,
            id: decode_field::<_, D::Error>(&fields, "id")?,
            negotiated: decode_field::<_, D::Error>(&fields, "agreement")?,
            cookies: cookies.into_iter().map(to_header).collect::<Result<_, D::Error>>()?,
        })
    }
}

impl Serialize for SavedTask {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("format", &BASE_FORMAT)?;
        map.serialize_entry("id", &self.id)?;
        map.serialize_entry("version", &self.version)?;
        map.end()
    }
}

impl<'de> Deserialize<'de> for SavedTask {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let fields = Object::deserialize(deserializer)?;
        decode_format::<D::Error>(&fields, BASE_FORMAT)?;
        Ok(Self {
            id: decode_field::<_, D::Error>(&fields, "id")?,
            version: decode_field::<_, D::Error>(&fields, "version")?,
        })
    }
}

fn decode_format<E: Error>(fields: &Object<Json>, max_format: u32) -> Result<u32, E> {
    match decode_field::<u32, E>(fields, "format")? {
        format if (BASE_FORMAT..=max_format).contains(&format) => Ok(format),
        other => Err(E::custom(format_args!(
            "unsupported format {other}: this version of mcp-client reads formats up to {max_format}"
        ))),
    }
}

fn decode_field<T: DeserializeOwned, E: Error>(
    fields: &Object<Json>,
    key: &'static str,
) -> Result<T, E> {
    fields.get(key).ok_or_else(|| E::missing_field(key))?.decode().map_err(E::custom)
}
