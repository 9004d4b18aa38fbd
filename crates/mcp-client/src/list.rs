//! List requests and pagination.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use mcp_core::__private::sanitize_for_display;
use mcp_core::limits::MAX_LIST_ENTRIES;
use mcp_core::names::method;
use mcp_core::types::{ListItem, Page, Reply, ResultType, ToolDefinition};
use mcp_core::{BoxFuture, JsonError, Payload, RpcError};
use tokio::time::Instant;

use crate::call::{Output, RequestSpec, unexpected_result_type};
use crate::options::{Options, request_setters};
use crate::params::Params;
use crate::tool_cache::ToolMetadata;
use crate::{Call, Client, ClientError, ClientErrorKind, Outcome, Result};

// A list that exceeds one of these limits is an error.
const MAX_PAGES: usize = 5_000;
const MAX_BYTES: usize = 128 << 20;
/// Maximum number of consecutive pages with no new entries. A server that filters after paginating
/// can return such pages.
const MAX_EMPTY_PAGES: usize = 100;

/// A repeated cursor does not end a list, because it can identify state on the server. The server
/// is in a loop if this many consecutive pages also contain only duplicates.
const LOOP_PAGE_COUNT: usize = 3;

/// A list request. Await it to fetch all pages, or fetch one [`page`](Self::page).
///
/// Invalid entries and duplicates are omitted and reported to
/// [`ClientBuilder::on_error`](crate::ClientBuilder::on_error). A list that exceeds a pagination
/// limit fails with [`ClientErrorKind::LimitExceeded`].
///
/// ```
/// use mcp_client::{Client, ClientError};
///
/// async fn count(client: &Client) -> Result<(), ClientError> {
///     let all = client.list_resources().await?;
///     let first = client.list_resources().page(None).await?;
///     println!("{} of {}, more at {:?}", first.items.len(), all.len(), first.next_cursor);
///     Ok(())
/// }
/// ```
#[must_use = "a list is fetched only when it is awaited"]
pub struct List<T> {
    client: Client,
    method: &'static str,
    /// The `uri` param, for methods that list the contents of a resource.
    uri: Option<String>,
    options: Option<Arc<Options>>,
    /// Called with the entries of one page, or of the complete list if the `bool` is true. It may
    /// remove entries.
    post_process: fn(&Client, &mut Vec<T>, bool),
}

impl<T: ListItem + Send + 'static> List<T> {
    pub(crate) fn new(client: &Client) -> Self {
        Self {
            client: client.clone(),
            method: T::METHOD,
            uri: None,
            options: None,
            post_process: |_, _, _| {},
        }
    }

    #[cfg(feature = "skills")]
    pub(crate) fn for_uri(client: &Client, method: &'static str, uri: &str) -> Self {
        Self { method, uri: Some(uri.to_owned()), ..Self::new(client) }
    }

    pub(crate) fn with_options(self, options: Options) -> Self {
        Self { options: Some(Arc::new(options)), ..self }
    }

    fn update_options(mut self, update: impl FnOnce(&mut Options)) -> Self {
        update(Arc::make_mut(self.options.get_or_insert_default()));
        self
    }

    request_setters!();

    /// Fetches one page. `cursor` is `None` for the first page, or the previous page's
    /// `next_cursor`.
    pub async fn page(self, cursor: Option<&str>) -> Result<Page<T>> {
        let mut page = self.fetch_page(cursor).await?.page;
        (self.post_process)(&self.client, &mut page.items, false);
        Ok(page)
    }

    async fn fetch_all(self) -> Result<Vec<T>> {
        let mut is_cached = false;
        let mut entries = match self.fetch_pages(&mut is_cached).await {
            // A cursor from a cached page may have expired.
            Err(error) if is_cached && error.kind() == ClientErrorKind::Rpc => {
                self.client.0.client_state.cache.remove(self.method);
                self.fetch_pages(&mut is_cached).await
            }
            // Many servers declare the `resources` capability but do not implement templates.
            Err(error)
                if self.method == method::LIST_RESOURCE_TEMPLATES
                    && error
                        .rpc_error()
                        .is_some_and(|error| error.code == RpcError::METHOD_NOT_FOUND) =>
            {
                Ok(Vec::new())
            }
            outcome => outcome,
        }?;
        (self.post_process)(&self.client, &mut entries, true);
        Ok(entries)
    }

    async fn fetch_pages(&self, is_cached: &mut bool) -> Result<Vec<T>> {
        let DecodedPage { mut page, mut byte_count, .. } = self.fetch_page(None).await?;
        *is_cached = page.ttl_ms > Some(0);
        let mut entries = std::mem::take(&mut page.items);
        let mut duplicate_count = dedup(&mut entries);
        let mut next = page.next_cursor;

        let started_at = Instant::now();
        let (mut page_count, mut empty_page_count, mut looped_page_count) = (1, 0, 0);
        let (mut cursors, mut seen) = (HashSet::new(), HashSet::new());
        let client_state = &self.client.0.client_state;
        let options = self.options.as_deref();
        let max_timeout = options.and_then(|options| options.max_timeout);
        let max_timeout = max_timeout.unwrap_or(client_state.settings.max_timeout());
        while let Some(cursor) = next {
            if seen.is_empty() {
                seen.extend(entries.iter().map(|entry| entry.identifier().to_owned()));
            }
            let is_repeated = !cursors.insert(cursor.clone());
            let is_stalled = empty_page_count >= MAX_EMPTY_PAGES;
            if is_repeated && (looped_page_count >= LOOP_PAGE_COUNT || is_stalled) {
                self.report_error("the server repeats its cursors and returns no new entries");
                break;
            }
            if page_count >= MAX_PAGES {
                return Err(self.build_limit_error(format_args!("{MAX_PAGES} pages")));
            } else if byte_count > MAX_BYTES {
                return Err(self.build_limit_error(format_args!("{} MiB", MAX_BYTES >> 20)));
            } else if is_stalled {
                let limit = format!("{MAX_EMPTY_PAGES} consecutive pages with no new entry");
                return Err(self.build_limit_error(limit));
            } else if started_at.elapsed() > max_timeout {
                return Err(self.build_limit_error(format_args!("{max_timeout:?} (`max_timeout`)")));
            }
            // A repeated cursor does not identify a page, so it is not a valid cache key.
            let evict_pages = || is_repeated.then(|| client_state.cache.remove(self.method));
            evict_pages();
            let decoded = self.fetch_page(Some(&cursor)).await?;
            evict_pages();
            let (previous_count, page_length) = (entries.len(), decoded.page.items.len());
            let is_new = |entry: &T| seen.insert(entry.identifier().to_owned());
            entries.extend(decoded.page.items.into_iter().filter(is_new));
            if entries.len() > MAX_LIST_ENTRIES {
                return Err(self.build_limit_error(format_args!("{MAX_LIST_ENTRIES} entries")));
            }
            duplicate_count += page_length - (entries.len() - previous_count);
            (empty_page_count, looped_page_count) = match entries.len() == previous_count {
                true => (empty_page_count + 1, looped_page_count + usize::from(page_length > 0)),
                false => (0, 0),
            };
            page_count += 1;
            byte_count += decoded.byte_count;
            next = decoded.page.next_cursor;
        }
        if duplicate_count > 0 {
            self.report_error(format_args!("omitted {duplicate_count} duplicate entries"));
        }
        Ok(entries)
    }

    async fn fetch_page(&self, cursor: Option<&str>) -> Result<DecodedPage<T>> {
        let mut params = Params::new();
        for (key, value) in [("uri", self.uri.as_deref()), ("cursor", cursor)] {
            if let Some(value) = value {
                params = params.with(key, &value);
            }
        }
        let spec = RequestSpec {
            options: self.options.clone(),
            ..RequestSpec::new(&self.client, self.method, params)
        };
        let decoded: DecodedPage<T> = Call::new(spec).await?;
        for error in &decoded.entry_errors {
            self.report_error(format_args!("omitted an invalid entry: {error}"));
        }
        Ok(decoded)
    }

    fn build_limit_error(&self, limit: impl fmt::Display) -> ClientError {
        let cause = format!("the list exceeds the limit of {limit}");
        ClientError::new(ClientErrorKind::LimitExceeded, Outcome::Answered, cause)
            .with_operation(self.method)
            .with_server(self.client.name())
    }

    fn report_error(&self, error: impl fmt::Display) {
        report_error(&self.client, self.method, error);
    }
}

impl List<ToolDefinition> {
    pub(crate) fn tools(client: &Client) -> Self {
        Self { post_process: process_tools, ..Self::new(client) }
    }
}

/// Updates the tool cache. On connections with routing headers, also removes the tools whose
/// `x-mcp-header` annotations are invalid, as the specification requires.
fn process_tools(client: &Client, tools: &mut Vec<ToolDefinition>, is_complete: bool) {
    let metadata: Vec<_> = tools.iter().map(ToolMetadata::from_definition).collect();
    let names = tools.iter().map(|tool| tool.name.as_str());
    client.0.client_state.tool_cache.update(names.zip(metadata.iter().cloned()), is_complete);
    if client.0.connections.latest().has_routing_headers {
        let mut metadata = metadata.iter();
        tools.retain(|tool| {
            let header_params =
                metadata.next().and_then(|metadata| metadata.header_params.as_deref());
            let Some(Err(error)) = header_params else { return true };
            let name = sanitize_for_display(tool.name.as_bytes());
            report_error(
                client,
                method::LIST_TOOLS,
                format_args!("omitted tool `{name}`: {error}"),
            );
            false
        });
    }
}

/// Keeps the first entry for each identifier, and returns the number of duplicates removed.
fn dedup<T: ListItem>(entries: &mut Vec<T>) -> usize {
    let mut seen = HashSet::with_capacity(entries.len());
    let is_first: Vec<_> = entries.iter().map(|entry| seen.insert(entry.identifier())).collect();
    let duplicate_count = entries.len() - seen.len();
    if duplicate_count > 0 {
        let mut is_first = is_first.into_iter();
        entries.retain(|_| is_first.next() == Some(true));
    }
    duplicate_count
}

fn report_error(client: &Client, method: &str, error: impl fmt::Display) {
    let error = ClientError::new(ClientErrorKind::Malformed, Outcome::Answered, error);
    client.0.client_state.report_error(error.with_operation(method));
}

impl<T: ListItem + Send + 'static> IntoFuture for List<T> {
    type Output = Result<Vec<T>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.fetch_all())
    }
}

impl<T> fmt::Debug for List<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("List").field("method", &self.method).finish_non_exhaustive()
    }
}

struct DecodedPage<T> {
    page: Page<T>,
    entry_errors: Vec<String>,
    byte_count: usize,
}

impl<T: ListItem + Send + 'static> Output for DecodedPage<T> {
    const IS_CACHEABLE: bool = true;

    fn decode(result: &Payload) -> Result<Reply<Self>, JsonError> {
        let (page, entry_errors) = Page::decode(result)?;
        match &page.result_type {
            None | Some(ResultType::Complete) => Ok(Reply::Complete(Self {
                page,
                entry_errors,
                byte_count: result.as_bytes().len(),
            })),
            Some(other) => Err(unexpected_result_type(other.as_str())),
        }
    }

    fn ttl_ms(&self) -> Option<u64> {
        self.page.ttl_ms
    }
}
