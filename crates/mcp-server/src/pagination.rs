//! Cursor-based pagination of list results.

use std::collections::HashSet;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use mcp_core::types::{CacheScope, ListItem};
use mcp_core::{Json, RpcError};
use serde::Serialize;

use crate::encoder::{
    CacheHints, RESULT_OVERHEAD_BYTES, ResultEncoder, ResultSuffix, malformed_result_error,
};
use crate::request::{ParsedRequest, RpcResult};

/// The part of a list that a [`Source`](crate::Source) must return for one page.
///
/// Return the entries from `start` on, or from the beginning if `start` is `None` or is not an entry
/// of this source. Return more than `size` entries, or all that remain.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PageRequest {
    /// The name, URI or URI template of the page's first entry.
    pub start: Option<String>,
    /// The number of entries that the page can use.
    pub size: usize,
}

/// Encodes one page of a list result.
pub(crate) struct Paginator<'a> {
    pub request: &'a ParsedRequest,
    pub encoder: ResultEncoder<'a>,
    pub page_size: usize,
    pub cache: CacheHints,
    /// Whether the server has a `Source`, whose lists can differ by caller.
    pub has_sources: bool,
}

impl Paginator<'_> {
    /// Describes the requested page to a source. Each of the `preceding_count` entries that precede
    /// the source's can shadow one of them.
    pub fn build_page_request(&self, preceding_count: usize) -> Result<PageRequest, RpcError> {
        let start = self.parse_cursor()?.map(|(_, start)| start);
        Ok(PageRequest { start, size: self.page_size.saturating_add(preceding_count) })
    }

    /// Returns the request's cursor, and the name that it encodes.
    fn parse_cursor(&self) -> Result<Option<(String, String)>, RpcError> {
        let cursor = self.request.parse_field::<String>("cursor")?.filter(|text| !text.is_empty());
        Ok(cursor.map(|cursor| {
            let start = BASE64_URL_SAFE_NO_PAD.decode(&cursor).unwrap_or_default();
            (cursor, String::from_utf8(start).unwrap_or_default())
        }))
    }

    /// Encodes the requested page of `entries`.
    pub fn encode_list<'a, T: ListItem + 'a>(
        &self,
        entries: impl Iterator<Item = &'a T>,
    ) -> RpcResult {
        self.encode_page(T::KEY, entries.map(|entry| (entry.identifier(), entry)), false)
    }

    /// Encodes the requested page as the field `key`. Of entries with the same name, the first is
    /// used.
    ///
    /// A cursor encodes the name of the first entry of its page. It therefore needs no server
    /// state, and stays valid when earlier entries are added or removed.
    pub fn encode_page<'a>(
        &self,
        key: &str,
        entries: impl Iterator<Item = (&'a str, impl Serialize)>,
        differs_by_caller: bool,
    ) -> RpcResult {
        let mut seen_names = HashSet::with_capacity(entries.size_hint().0);
        let mut entries = entries.filter(|(name, _)| seen_names.insert(*name)).peekable();
        if let Some((cursor, start)) = self.parse_cursor()? {
            while entries.next_if(|(name, _)| *name != start).is_some() {}
            entries.peek().ok_or_else(|| {
                let cursor = mcp_core::__private::sanitize_for_display(cursor.as_bytes());
                RpcError::invalid_params(format!(
                    "Invalid or stale `cursor`: {cursor}; list again without it"
                ))
            })?;
        }

        let mut out = Vec::with_capacity(RESULT_OVERHEAD_BYTES);
        out.extend_from_slice(format!(r#"{{"{key}":"#).as_bytes());
        let page: Vec<_> = entries.by_ref().take(self.page_size).map(|(_, e)| e).collect();
        serde_json::to_writer(&mut out, &page).map_err(malformed_result_error)?;
        if let Some((next, _)) = entries.next() {
            let cursor = Json::from(BASE64_URL_SAFE_NO_PAD.encode(next));
            out.extend_from_slice(format!(r#","nextCursor":{cursor}"#).as_bytes());
        }

        let mut cache = self.cache;
        if differs_by_caller || self.has_sources {
            cache.scope = CacheScope::Private;
        }
        Ok(self
            .encoder
            .finish_object(out, ResultSuffix { cache: Some(cache), ..ResultSuffix::default() }))
    }
}
