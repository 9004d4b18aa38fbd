//! The protocol's own fields of a request's `_meta`.

use std::borrow::Cow;
use std::fmt;

use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::json::CowStr;
use crate::names::meta;
use crate::types::LogLevel;
use crate::{Json, RequestId};

/// Whether the `_meta` field `key` describes one connection. A client sets these fields itself, and
/// a gateway does not forward them.
pub fn is_hop_by_hop_key(key: &str) -> bool {
    matches!(
        key,
        meta::PROGRESS_TOKEN
            | meta::PROTOCOL_VERSION
            | meta::CLIENT_INFO
            | meta::CLIENT_CAPABILITIES
            | meta::LOG_LEVEL
            | meta::SERVER_INFO
            | meta::SUBSCRIPTION_ID
    )
}

/// The fields of `_meta` that a server reads from every request, parsed in one pass.
#[derive(Debug, Default)]
pub struct RequestMeta<'a> {
    /// The protocol version, which may be one that this toolkit does not know.
    pub version: Option<Cow<'a, str>>,
    /// The client's capabilities.
    pub capabilities: Option<Json>,
    /// The minimum level of log messages to send.
    pub log_level: Option<LogLevel>,
    /// The token for progress notifications.
    pub progress_token: Option<RequestId>,
    /// Whether `_meta` has a field that is not [hop-by-hop](is_hop_by_hop_key).
    pub has_end_to_end_fields: bool,
}

impl RequestMeta<'_> {
    /// Whether the capabilities are present and are an object, as a modern request requires.
    pub fn has_capabilities(&self) -> bool {
        self.capabilities.as_ref().is_some_and(Json::is_object)
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for RequestMeta<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de: 'a, 'a> Visitor<'de> for RequestMeta<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(CowStr(key)) = map.next_key()? {
            match &*key {
                meta::PROTOCOL_VERSION => {
                    self.version = map.next_value::<Option<CowStr<'de>>>()?.map(|text| text.0);
                }
                meta::CLIENT_CAPABILITIES => self.capabilities = map.next_value()?,
                meta::LOG_LEVEL => self.log_level = map.next_value()?,
                meta::PROGRESS_TOKEN => self.progress_token = map.next_value()?,
                key => {
                    self.has_end_to_end_fields |= !is_hop_by_hop_key(key);
                    map.next_value::<IgnoredAny>()?;
                }
            }
        }
        Ok(self)
    }
}
