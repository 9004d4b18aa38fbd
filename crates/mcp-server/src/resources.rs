//! Registration, listing and reading of resources and resource templates.

use std::collections::BTreeMap;
use std::sync::Arc;

use mcp_core::__private::sanitize_for_display;
use mcp_core::types::{ReadResourceResult, Resource, ResourceContents, ResourceTemplate};
use mcp_core::{Json, Object, RpcError};
use mcp_tools::{ToolError, ToolFunction};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use crate::Server;
use crate::encoder::{CacheHints, ResultEncoder, ResultSuffix};
use crate::pagination::Paginator;
use crate::publisher::Change;
use crate::request::{ParsedRequest, RpcResult};
use crate::rounds::RoundRunner;
use crate::source::DynSource;
use crate::text_arguments::{self, TextHandler};
use mcp_core::__private::uri_template::UriTemplate;

/// Length limit of a URI that is matched against templates or subscribed to. It is a common HTTP
/// limit.
pub(crate) const MAX_URI_LENGTH: usize = 8192;

pub(crate) type Reader = TextHandler<Option<ReadResourceResult>>;

#[derive(Clone, Default)]
pub(crate) struct Resources {
    pub entries: BTreeMap<String, Arc<(Resource, Reader)>>,
    pub templates: Vec<Arc<(ResourceTemplate, UriTemplate, Reader)>>,
    /// Stays true after the last resource is removed, because the capability was already declared.
    pub is_declared: bool,
    pub has_apps: bool,
    /// Keyed by the URI of each skill's `SKILL.md`. The skills' files are in `entries`.
    #[cfg(feature = "skills")]
    pub skills: BTreeMap<String, Arc<mcp_core::types::Skill>>,
}

/// A return type of a resource handler. `None` means that the resource does not exist.
///
/// Contents without a URI or MIME type inherit those of the resource.
pub trait IntoContents {
    /// Converts the value to a `resources/read` result.
    fn into_contents(self) -> Option<ReadResourceResult>;
}

macro_rules! contents {
    ($($type:ty => |$value:ident| $result:expr,)*) => {$(
        impl IntoContents for $type {
            fn into_contents(self) -> Option<ReadResourceResult> {
                let $value = self;
                $result
            }
        }
    )*};
}

contents! {
    ReadResourceResult => |result| Some(result),
    Vec<ResourceContents> => |contents| Some(ReadResourceResult { contents, ..Default::default() }),
    ResourceContents => |contents| vec![contents].into_contents(),
    String => |text| ResourceContents::text("", text).into_contents(),
    &str => |text| ResourceContents::text("", text).into_contents(),
    Vec<u8> => |bytes| ResourceContents::blob("", bytes).into_contents(),
    &[u8] => |bytes| ResourceContents::blob("", bytes).into_contents(),
}

impl<T: IntoContents> IntoContents for Option<T> {
    fn into_contents(self) -> Option<ReadResourceResult> {
        self?.into_contents()
    }
}

impl Server {
    /// Adds a resource, replacing any with the same URI. `read` takes a `Context` or no parameters.
    pub fn resource<F, Signature>(self, resource: Resource, read: F) -> Self
    where
        F: ToolFunction<Signature, Arguments: DeserializeOwned + JsonSchema + 'static>,
        F::Output: IntoContents,
    {
        let (_, read) = text_arguments::build_handler(read, IntoContents::into_contents);
        let entry = Arc::new((resource, read));
        self.edit_resources(move |resources| {
            resources.entries.insert(entry.0.uri.clone(), entry.clone());
        })
    }

    /// Adds a resource template. Its variables are the fields of the argument struct of `read`.
    ///
    /// `{name}` matches one path segment, `{+name}` several, and `{?a,b}` a query. A URI does not
    /// match if a variable outside the query contains a path traversal, such as `..%2F`.
    ///
    /// ```
    /// use mcp_core::types::ResourceTemplate;
    ///
    /// #[derive(serde::Deserialize, schemars::JsonSchema)]
    /// struct Order {
    ///     id: u32,
    /// }
    ///
    /// let orders = ResourceTemplate::new("shop://orders/{id}", "order");
    /// let server = mcp_server::Server::new("shop", "1.0")
    ///     .template(orders, async |Order { id }| Ok((id < 100).then(|| format!("Order {id}"))));
    /// ```
    pub fn template<F, Signature>(self, template: ResourceTemplate, read: F) -> Self
    where
        F: ToolFunction<Signature, Arguments: DeserializeOwned + JsonSchema + 'static>,
        F::Output: IntoContents,
    {
        let (_, read) = text_arguments::build_handler(read, IntoContents::into_contents);
        let pattern = UriTemplate::new(&template.uri_template);
        let entry = Arc::new((template, pattern, read));
        self.edit_resources(move |resources| {
            resources.templates.retain(|other| other.0.uri_template != entry.0.uri_template);
            resources.templates.push(entry.clone());
        })
    }

    /// Adds the HTML page of an MCP App, at a `ui://` URI that a tool references with
    /// [`Tool::app`](mcp_tools::Tool::app). Put its content security policy in the `meta` of
    /// `resource`.
    pub fn app(self, mut resource: Resource, html: impl Into<String>) -> Self {
        resource.mime_type = Some("text/html;profile=mcp-app".to_owned());
        // Hosts read the policy from the `_meta` of the contents.
        let page =
            ResourceContents { meta: resource.meta.clone(), ..ResourceContents::text("", html) };
        self.with_setting(|settings| settings.resources.has_apps = true)
            .resource(resource, move || std::future::ready(Ok(page.clone())))
    }

    /// Removes the resource or template `uri` from a running server. Returns whether it existed.
    pub fn remove_resource(&self, uri: &str) -> bool {
        let uri = uri.to_owned();
        self.edit_list(Change::Resources, move |settings| {
            let Resources { entries, templates, .. } = &mut settings.resources;
            let removed_count =
                templates.extract_if(.., |entry| entry.0.uri_template == uri).count();
            entries.remove(&uri).is_some() || removed_count > 0
        })
    }

    pub(crate) fn edit_resources(
        self,
        edit: impl Fn(&mut Resources) + Send + Sync + 'static,
    ) -> Self {
        self.with_list_edit(Change::Resources, move |settings| {
            settings.resources.is_declared = true;
            edit(&mut settings.resources);
        })
    }
}

/// Handles `resources/list`, `resources/templates/list` and `resources/read`.
pub(crate) struct ResourceService<'a> {
    pub request: &'a ParsedRequest,
    pub encoder: ResultEncoder<'a>,
    pub paginator: Paginator<'a>,
    pub rounds: RoundRunner<'a>,
    pub resources: &'a Resources,
    pub sources: &'a [Arc<dyn DynSource>],
}

impl ResourceService<'_> {
    pub async fn list_resources(&self) -> RpcResult {
        let mut source_entries = Vec::new();
        for source in self.sources {
            let page = self
                .paginator
                .build_page_request(self.resources.entries.len() + source_entries.len())?;
            source_entries.extend(
                source
                    .resources_from(&page, &self.request.cx)
                    .await
                    .map_err(|error| self.request.to_rpc_error(error))?,
            );
        }
        self.paginator.encode_list(
            self.resources.entries.values().map(|entry| &entry.0).chain(&source_entries),
        )
    }

    pub async fn list_templates(&self) -> RpcResult {
        let mut source_entries = Vec::new();
        for source in self.sources {
            let page = self
                .paginator
                .build_page_request(self.resources.templates.len() + source_entries.len())?;
            source_entries.extend(
                source
                    .templates_from(&page, &self.request.cx)
                    .await
                    .map_err(|error| self.request.to_rpc_error(error))?,
            );
        }
        self.paginator.encode_list(
            self.resources.templates.iter().map(|entry| &entry.0).chain(&source_entries),
        )
    }

    pub async fn read_resource(&self) -> RpcResult {
        let uri = self.request.name()?;
        let mut result = match self.rounds.run_handler(|| self.read_contents(uri)).await {
            Ok(result) => result,
            Err(exit) => return self.rounds.exit_to_response(exit),
        };
        let cache = CacheHints {
            // A result that depends on user input must not be cached.
            ttl_ms: result.ttl_ms.take().filter(|_| !self.request.is_retry).unwrap_or(0),
            scope: result.cache_scope.take().unwrap_or_default(),
        };
        result.result_type = None;
        let suffix =
            ResultSuffix { cache: Some(cache), ..ResultSuffix::from_meta(result.meta.take()) };
        self.encoder.encode_result(&result, suffix)
    }

    async fn read_contents(&self, uri: &str) -> Result<ReadResourceResult, ToolError> {
        let resources = self.resources;
        let direct =
            resources.entries.get(uri).map(|entry| (&entry.1, Object::new(), &entry.0.mime_type));
        let templates = resources.templates.iter().filter(|_| uri.len() <= MAX_URI_LENGTH);
        let matched = direct.or_else(|| {
            templates
                .into_iter()
                .find_map(|t| Some((&t.2, t.1.extract_variables(uri)?, &t.0.mime_type)))
        });
        if let Some((read, variables, mime_type)) = matched
            && let Some(mut result) = read(&variables, &self.request.cx).await?
        {
            for contents in result.contents.iter_mut().filter(|contents| contents.uri.is_empty()) {
                contents.uri = uri.to_owned();
                contents.mime_type = contents.mime_type.take().or_else(|| mime_type.clone());
            }
            return Ok(result);
        }
        for source in self.sources {
            if let Some(result) = source.read(uri, &self.request.cx).await? {
                return Ok(result);
            }
        }
        let message = format!("Resource not found: {}", sanitize_for_display(uri.as_bytes()));
        let error = RpcError::new(RpcError::RESOURCE_NOT_FOUND, message);
        Err(ToolError::protocol(error.with_data(Json::default().with("uri", uri))))
    }
}
