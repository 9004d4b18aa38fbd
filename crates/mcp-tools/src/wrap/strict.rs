//! Restrictions on what a tool accepts from its callers, and on what it tells them.

use futures_util::TryFutureExt;
use mcp_core::__private::sanitize_for_display;
use mcp_core::{Json, Object};

use crate::{Tool, ToolError, ToolSet};

/// Keywords with which a schema can allow fields that its `properties` does not list.
const OPEN_KEYWORDS: [&str; 6] = ["patternProperties", "allOf", "anyOf", "oneOf", "$ref", "if"];

impl Tool {
    /// Logs each error that `?` or `#[tool]` converted, and gives the caller a generic message
    /// instead. An error from a [`ToolError`] constructor, such as [`ToolError::failed`], is
    /// unchanged.
    ///
    /// ```
    /// use mcp_tools::Tool;
    ///
    /// let read = Tool::new("read", "Reads the notes.", async || Ok(std::fs::read_to_string("notes.txt")?));
    /// let read = read.mask_errors();
    /// ```
    pub fn mask_errors(self) -> Self {
        self.wrap(|tool, arguments, cx| {
            tool.call(arguments, cx).map_err(ToolError::mask_if_internal)
        })
    }

    /// Rejects a call with an argument that the input schema's `properties` does not list, and
    /// declares that with `additionalProperties: false`. By default such an argument is ignored.
    ///
    /// It does not apply to nested objects, nor to a schema that allows other fields explicitly or
    /// is composed of alternatives.
    ///
    /// ```
    /// # let search = mcp_tools::Tool::new("search", "", async || Ok(""));
    /// let search = search.reject_unknown_arguments();
    /// ```
    pub fn reject_unknown_arguments(self) -> Self {
        let schema: Object = self.definition().input_schema.decode().unwrap_or_default();
        let allows_others =
            |keyword| schema.get(keyword).is_some_and(|json| json.as_str() != "false");
        if ["additionalProperties", "unevaluatedProperties"]
            .into_iter()
            .chain(OPEN_KEYWORDS)
            .any(allows_others)
        {
            return self;
        }
        let names: Vec<_> =
            super::get_input_properties(&self).into_iter().map(|(name, _)| name).collect();
        let wrapped = self.wrap(move |tool, arguments, cx| {
            let check = check_argument_names(&arguments, &names);
            async move { check.map(|()| tool.call(arguments, cx))?.await }
        });
        wrapped
            .edit(|tool| tool.input_schema = tool.input_schema.with("additionalProperties", false))
    }
}

impl ToolSet {
    /// Applies [`Tool::mask_errors`] to every tool.
    pub fn mask_errors(self) -> Self {
        self.map(Tool::mask_errors)
    }

    /// Applies [`Tool::reject_unknown_arguments`] to every tool.
    pub fn reject_unknown_arguments(self) -> Self {
        self.map(Tool::reject_unknown_arguments)
    }
}

fn check_argument_names(arguments: &Json, names: &[String]) -> Result<(), ToolError> {
    let arguments: Object<serde::de::IgnoredAny> = arguments.decode().unwrap_or_default();
    let Some((unknown, _)) =
        arguments.iter().find(|(key, _)| !names.iter().any(|name| name == key))
    else {
        return Ok(());
    };
    let unknown = sanitize_for_display(unknown.as_bytes());
    Err(ToolError::invalid_arguments(match names {
        [] => format!("Unknown argument `{unknown}`: the tool has no arguments"),
        _ => format!("Unknown argument `{unknown}`: expected only `{}`", names.join("`, `")),
    }))
}
