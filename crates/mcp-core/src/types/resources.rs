//! Resources: data that a server exposes by URI.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::{Annotations, CacheScope, Icon, ResultType, wire_object};
use crate::Json;

wire_object! {
    /// An entry of `resources/list`.
    pub struct Resource {
        /// The URI to pass to `resources/read`.
        required "uri" uri: String,
        /// A short name.
        defaulted "name" name: String,
        /// A human-readable display name.
        optional "title" title: Option<String>,
        /// A description of the resource.
        optional "description" description: Option<String>,
        /// Its media type.
        optional "mimeType" mime_type: Option<String>,
        /// Its size in bytes.
        hint "size" size: Option<u64>,
        /// Audience and priority hints.
        hint "annotations" annotations: Option<Box<Annotations>>,
        /// Icons for display in a user interface.
        hint "icons" icons: Option<Vec<Icon>>,
        /// Metadata.
        optional "_meta" meta: Option<Json>,
    }

    /// An entry of `resources/templates/list`.
    pub struct ResourceTemplate {
        /// An RFC 6570 URI template.
        required "uriTemplate" uri_template: String,
        /// A short name.
        defaulted "name" name: String,
        /// A human-readable display name.
        optional "title" title: Option<String>,
        /// A description of the matching resources.
        optional "description" description: Option<String>,
        /// The media type, if all matching resources have the same one.
        optional "mimeType" mime_type: Option<String>,
        /// Audience and priority hints.
        hint "annotations" annotations: Option<Box<Annotations>>,
        /// Icons for display in a user interface.
        hint "icons" icons: Option<Vec<Icon>>,
        /// Metadata.
        optional "_meta" meta: Option<Json>,
    }

    /// The text or binary contents of a resource.
    pub struct ResourceContents {
        /// The resource's URI.
        defaulted "uri" uri: String,
        /// Its media type.
        optional "mimeType" mime_type: Option<String>,
        /// The text.
        optional "text" text: Option<String>,
        /// The bytes, as Base64.
        optional "blob" blob: Option<String>,
        /// Metadata.
        optional "_meta" meta: Option<Json>,
    }

    /// The result of `resources/read`.
    pub struct ReadResourceResult {
        /// The result type; sent only by modern servers.
        optional "resultType" result_type: Option<ResultType>,
        /// The resource, or its parts.
        required "contents" contents: Vec<ResourceContents>,
        /// The cache TTL, in milliseconds.
        hint "ttlMs" ttl_ms: Option<u64>,
        /// The callers that may share a cached copy.
        hint "cacheScope" cache_scope: Option<CacheScope>,
        /// Metadata.
        optional "_meta" meta: Option<Json>,
    }
}

impl Resource {
    /// Creates a resource with only the required fields.
    pub fn new(uri: impl Into<String>, name: impl Into<String>) -> Self {
        Self { uri: uri.into(), name: name.into(), ..Self::default() }
    }
}

impl ResourceTemplate {
    /// Creates a template with only the required fields.
    pub fn new(uri_template: impl Into<String>, name: impl Into<String>) -> Self {
        Self { uri_template: uri_template.into(), name: name.into(), ..Self::default() }
    }
}

impl ResourceContents {
    /// Creates text contents.
    pub fn text(uri: impl Into<String>, text: impl Into<String>) -> Self {
        Self { uri: uri.into(), text: Some(text.into()), ..Self::default() }
    }

    /// Creates binary contents.
    pub fn blob(uri: impl Into<String>, bytes: impl AsRef<[u8]>) -> Self {
        Self { uri: uri.into(), blob: Some(BASE64_STANDARD.encode(bytes)), ..Self::default() }
    }

    /// Sets the media type.
    pub fn with_mime_type(self, mime_type: impl Into<String>) -> Self {
        Self { mime_type: Some(mime_type.into()), ..self }
    }

    /// The text's bytes or the decoded blob; `None` if there is neither, or the blob is not Base64.
    pub fn bytes(&self) -> Option<Vec<u8>> {
        match &self.text {
            Some(text) => Some(text.clone().into_bytes()),
            None => BASE64_STANDARD.decode(self.blob.as_ref()?).ok(),
        }
    }
}
