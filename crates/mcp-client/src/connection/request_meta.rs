//! The `_meta` fields that all requests on a connection share.

use mcp_core::names::meta;
use mcp_core::{Json, Object, Version};

use crate::builder::Settings;
use crate::params::write_field;

/// The constant `_meta` fields, encoded once per connection.
pub(crate) struct EncodedRequestMeta {
    /// The encoded fields, each followed by a comma.
    encoded: Vec<u8>,
    /// Each field's key and its end offset in `encoded`.
    end_offsets: Vec<(String, usize)>,
    /// The encoded capabilities key with its colon, and the default value. `None` for legacy
    /// versions.
    capabilities: Option<(String, Json)>,
}

impl EncodedRequestMeta {
    pub fn new(settings: &Settings, version: Version) -> Self {
        let mut fields = settings.meta.clone();
        fields.remove(meta::PROGRESS_TOKEN);
        let mut capabilities = None;
        if version.is_modern() {
            let default = settings.capabilities(version, &settings.input).into();
            capabilities = Some((format!("\"{}\":", meta::CLIENT_CAPABILITIES), default));
            fields.insert(meta::PROTOCOL_VERSION, version.as_str().into());
            fields.insert(meta::CLIENT_INFO, settings.info.clone().into());
            fields.remove(meta::CLIENT_CAPABILITIES);
            if let Some(level) = settings.log_level {
                fields.insert(meta::LOG_LEVEL, level.as_str().into());
            }
        }
        let (mut encoded, mut end_offsets) = (Vec::new(), Vec::new());
        for (key, value) in fields {
            write_field(&mut encoded, &key, value.as_str());
            end_offsets.push((key, encoded.len()));
        }
        Self { encoded, end_offsets, capabilities }
    }

    /// Appends the fields to `out`, each followed by a comma. Fields in `overrides` take precedence
    /// over both the defaults and the `declared` capabilities, which replace the default
    /// capabilities.
    #[inline]
    pub fn write(&self, out: &mut Vec<u8>, overrides: &Object<Json>, declared: Option<&Json>) {
        if let Some((key, default)) = &self.capabilities
            && overrides.get(meta::CLIENT_CAPABILITIES).is_none()
        {
            out.extend_from_slice(key.as_bytes());
            out.extend_from_slice(declared.unwrap_or(default).as_str().as_bytes());
            out.push(b',');
        }
        if overrides.is_empty() {
            return out.extend_from_slice(&self.encoded);
        }
        let mut start = 0;
        for (key, end) in &self.end_offsets {
            if overrides.get(key).is_none() {
                out.extend_from_slice(&self.encoded[start..*end]);
            }
            start = *end;
        }
        overrides.iter().for_each(|(key, value)| write_field(out, key, value.as_str()));
    }
}
