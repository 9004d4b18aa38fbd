//! MCP Apps: HTML resources that a host renders for a tool's results.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use mcp_core::__private::sanitize_for_display;
use mcp_core::Json;
use mcp_core::names::{extension, method};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{Client, ClientBuilder, ClientError, Result};

const MEDIA_TYPE: &str = "text/html;profile=mcp-app";

/// The HTML resource of an MCP App. It is untrusted server code: render it only in a sandbox that
/// enforces `csp`.
///
/// ```
/// use mcp_client::{Client, ClientError};
/// use mcp_core::types::ToolDefinition;
///
/// async fn is_approved(client: &Client, tool: &ToolDefinition, approved: &str) -> Result<bool, ClientError> {
///     let Some(uri) = tool.app_uri() else { return Ok(false) };
///     Ok(!client.read_app(&uri).await?.has_drifted(approved))
/// }
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct App {
    /// The HTML document.
    pub html: String,
    /// The requested content security policy: `connectDomains`, `resourceDomains` and so on.
    pub csp: Option<Json>,
    /// The requested browser permissions, such as `camera`.
    pub permissions: Option<Json>,
    /// Whether the app requests a visible border.
    pub prefers_border: Option<bool>,
}

impl App {
    /// Returns a SHA-256 hash of the fields that a user approves: `html`, `csp` and `permissions`.
    /// The hash is independent of JSON key order.
    pub fn fingerprint(&self) -> String {
        // JSON that cannot be parsed as a `Value`, such as an out-of-range number, is hashed as
        // text.
        let to_value = |json: &Json| {
            mcp_core::__private::parse_value(json.as_str())
                .unwrap_or_else(|_| Value::from(json.as_str()))
        };
        let (csp, permissions) =
            (self.csp.as_ref().map(to_value), self.permissions.as_ref().map(to_value));
        let mut approved = json!({"csp": csp, "html": self.html, "permissions": permissions});
        approved.sort_all_objects();
        BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(approved.to_string()))
    }

    /// Returns whether the app's [`fingerprint`](Self::fingerprint) differs from `fingerprint`.
    #[doc(alias = "fingerprint_differs")]
    pub fn has_drifted(&self, fingerprint: &str) -> bool {
        self.fingerprint() != fingerprint
    }
}

impl ClientBuilder {
    /// Declares the MCP Apps extension in the client's capabilities.
    pub fn apps(self) -> Self {
        self.capabilities(|capabilities| {
            capabilities.set_extension(extension::APPS, json!({"mimeTypes": [MEDIA_TYPE]}).into());
        })
    }
}

impl Client {
    /// Reads the app at a `ui://` URI, such as a tool's `app_uri()`.
    pub async fn read_app(&self, uri: &str) -> Result<App> {
        let add_context = |error: ClientError| {
            let operation =
                format!("{} `{}`", method::READ_RESOURCE, sanitize_for_display(uri.as_bytes()));
            error.with_operation(operation).with_server(self.name())
        };
        if !uri.starts_with("ui://") {
            return Err(add_context(ClientError::invalid_request("`uri` must start with `ui://`")));
        }
        let is_app = |media_type: &String| {
            media_type.replace([' ', '"'], "").eq_ignore_ascii_case(MEDIA_TYPE)
        };
        let mut contents = self.read_resource(uri).await?.contents.into_iter();
        let resource = contents
            .find(|content| content.uri == uri && content.mime_type.as_ref().is_some_and(is_app));
        let html = resource.as_ref().and_then(|resource| String::from_utf8(resource.bytes()?).ok());
        let html = html.ok_or_else(|| {
            add_context(ClientError::malformed(format!("the resource has no {MEDIA_TYPE} content")))
        })?;
        let ui: Json = resource.and_then(|resource| resource.meta?.get("ui")).unwrap_or_default();
        let (csp, permissions) = (ui.get("csp"), ui.get("permissions"));
        Ok(App { html, csp, permissions, prefers_border: ui.get("prefersBorder") })
    }
}
