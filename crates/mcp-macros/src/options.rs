//! Parsing of the options in `#[tool(..)]`.

use proc_macro2::TokenStream;
use syn::meta::ParseNestedMeta;
use syn::parse::Parser;
use syn::{Expr, Ident, LitBool, LitStr, Path, Token};

const HINTS: [&str; 4] = ["read_only", "destructive", "idempotent", "open_world"];

#[derive(Default)]
pub struct Options {
    pub name: Option<LitStr>,
    pub title: Option<Expr>,
    pub description: Option<Expr>,
    pub hints: Vec<(Ident, bool)>,
    pub needs_approval: bool,
    /// The path of `mcp_tools`, for a renamed dependency.
    pub root: Option<Path>,
}

impl Options {
    pub fn parse(tokens: TokenStream) -> syn::Result<Self> {
        let mut options = Self::default();
        syn::meta::parser(|option| options.parse_option(&option)).parse2(tokens)?;
        if let (Some(_), Some(destructive)) =
            (options.find_enabled_hint("read_only"), options.find_enabled_hint("destructive"))
        {
            let message = "a tool cannot be both `read_only` and `destructive`; keep one of them";
            return Err(syn::Error::new(destructive.span(), message));
        }
        Ok(options)
    }

    /// Whether any per-tool option is set. Such options are invalid on an `impl` block.
    pub fn has_tool_options(&self) -> bool {
        self.name.is_some()
            || self.title.is_some()
            || self.description.is_some()
            || self.needs_approval
            || !self.hints.is_empty()
    }

    fn find_enabled_hint(&self, hint: &str) -> Option<&Ident> {
        self.hints.iter().find(|(name, enabled)| name == hint && *enabled).map(|(name, _)| name)
    }

    fn parse_option(&mut self, option: &ParseNestedMeta) -> syn::Result<()> {
        let key = option.path.require_ident()?;
        let value = |example: &str| {
            option.value().map_err(|_| {
                option.error(format!("`{key}` needs a value; write `{key} = {example}`"))
            })
        };
        match key.to_string().as_str() {
            "name" => self.name = Some(validate_name(value("\"get_weather\"")?.parse()?)?),
            "title" => self.title = Some(value("\"Weather\"")?.parse()?),
            "description" => self.description = Some(value("\"What the tool does.\"")?.parse()?),
            "crate" => self.root = Some(value("my_mcp_tools")?.parse()?),
            "needs_approval" => self.needs_approval = parse_flag(option)?,
            hint if HINTS.contains(&hint) => self.hints.push((key.clone(), parse_flag(option)?)),
            _ => {
                return Err(option.error(format!(
                    "unknown option `{key}`; write one of `name = \"..\"`, `title = \"..\"`, \
                     `description = \"..\"`, `{}` or `needs_approval`",
                    HINTS.join("`, `")
                )));
            }
        }
        Ok(())
    }
}

fn parse_flag(option: &ParseNestedMeta) -> syn::Result<bool> {
    if option.input.peek(Token![=]) {
        Ok(option.value()?.parse::<LitBool>()?.value)
    } else {
        Ok(true)
    }
}

/// Validates `name` against the protocol's rules for tool names.
pub fn validate_name(name: LitStr) -> syn::Result<LitStr> {
    let text = name.value();
    if (1..=128).contains(&text.len())
        && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"_-.".contains(&b))
    {
        return Ok(name);
    }
    let message = format!(
        "tool name `{text}` must be 1 to 128 ASCII letters, digits, `_`, `-` or `.`; \
         write `#[tool(name = \"get_weather\")]`, and put free text in `title = \"..\"`"
    );
    Err(syn::Error::new(name.span(), message))
}
