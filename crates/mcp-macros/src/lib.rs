//! The `#[tool]` attribute. Use it through `mcp-tools` or `mcp-stack`, which document it.

mod docs;
mod expand;
mod options;
mod parameters;
#[cfg(test)]
mod tests;

use proc_macro::TokenStream;
use syn::parse_quote;

/// Converts a function into a tool, or an `impl` block into a tool set.
#[proc_macro_attribute]
pub fn tool(options: TokenStream, item: TokenStream) -> TokenStream {
    expand::expand(parse_quote!(::mcp_tools), options.into(), item.into()).into()
}

/// Converts a function into a tool, or an `impl` block into a tool set.
// A procedural macro has no `$crate`, so the facade re-exports this variant as `tool`.
#[proc_macro_attribute]
pub fn stack_tool(options: TokenStream, item: TokenStream) -> TokenStream {
    expand::expand(parse_quote!(::mcp_stack::tools), options.into(), item.into()).into()
}
