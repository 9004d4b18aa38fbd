//! Protocol versions.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// A protocol version. Newer versions compare greater.
///
/// ```
/// use mcp_core::{Era, Version};
///
/// let version: Version = "2025-06-18".parse()?;
/// assert_eq!(version.era(), Era::Legacy);
/// assert!(version < Version::LATEST);
/// # Ok::<(), mcp_core::UnknownVersion>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Version {
    /// The first version, with the HTTP+SSE transport.
    V2024_11_05,
    /// Streamable HTTP, OAuth, audio; the only version with batches.
    V2025_03_26,
    /// Elicitation, structured output, resource links.
    V2025_06_18,
    /// Tasks, URL elicitation, sampling with tools.
    V2025_11_25,
    /// No handshake and no sessions; multi round-trip requests replace server-to-client requests.
    #[default]
    V2026_07_28,
}

/// The protocol generation: session-based or stateless.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Era {
    /// 2025-11-25 and earlier: an `initialize` handshake opens a session.
    Legacy,
    /// 2026-07-28 and later: every request is stateless.
    Modern,
}

impl Version {
    /// The newest version.
    pub const LATEST: Self = Self::V2026_07_28;
    /// The newest version with a handshake.
    pub const LATEST_LEGACY: Self = Self::V2025_11_25;
    /// All versions, newest first.
    pub const ALL: [Self; 5] = [
        Self::V2026_07_28,
        Self::V2025_11_25,
        Self::V2025_06_18,
        Self::V2025_03_26,
        Self::V2024_11_05,
    ];

    /// Returns the `protocolVersion` string.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::V2024_11_05 => "2024-11-05",
            Self::V2025_03_26 => "2025-03-26",
            Self::V2025_06_18 => "2025-06-18",
            Self::V2025_11_25 => "2025-11-25",
            Self::V2026_07_28 => "2026-07-28",
        }
    }

    /// Returns the protocol generation of this version.
    pub fn era(self) -> Era {
        if self.is_modern() { Era::Modern } else { Era::Legacy }
    }

    /// Whether this version is stateless and has no handshake.
    pub fn is_modern(self) -> bool {
        self > Self::LATEST_LEGACY
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl FromStr for Version {
    type Err = UnknownVersion;

    fn from_str(text: &str) -> Result<Self, UnknownVersion> {
        let known = Self::ALL.into_iter().find(|version| version.as_str() == text);
        known.ok_or_else(|| UnknownVersion(crate::__private::sanitize_for_display(text.as_bytes())))
    }
}

impl Serialize for Version {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl<'de> Deserialize<'de> for Version {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        crate::json::CowStr::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

/// The error for a string that is not a known [`Version`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnknownVersion(String);

impl fmt::Display for UnknownVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let known = Version::ALL.map(Version::as_str).join(", ");
        write!(f, "unknown protocol version `{}`; expected one of {known}", self.0)
    }
}

impl std::error::Error for UnknownVersion {}
