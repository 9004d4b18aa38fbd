//! Descriptions from doc comments.

use syn::{Attribute, Expr, ExprLit, Lit, Meta};

/// A function's doc comment, split into the tool description and the argument descriptions.
#[derive(Default)]
pub struct Docs {
    pub description: String,
    /// The entries of an `# Arguments` list, by name.
    pub arguments: Vec<(String, String)>,
}

/// Rustdoc sections that are excluded from the tool description.
const EXCLUDED_SECTIONS: [&str; 4] = ["Example", "Examples", "Panics", "Safety"];

impl Docs {
    pub fn parse(attributes: &[Attribute]) -> syn::Result<Self> {
        let text = collect_doc_text(attributes)?;
        let mut docs = Self::default();
        let (mut section, mut in_code_block) = ("", false);
        for line in text.lines() {
            in_code_block ^= line.trim_start().starts_with("```");
            if let Some(heading) = line.strip_prefix("# ").filter(|_| !in_code_block) {
                section = heading.trim();
            }
            if matches!(section, "Arguments" | "Parameters") {
                docs.parse_argument(line.trim());
            } else if !EXCLUDED_SECTIONS.contains(&section) {
                docs.description.extend([line, "\n"]);
            }
        }
        docs.description = docs.description.trim().to_owned();
        Ok(docs)
    }

    /// Parses ``* `city` - Its name.``, or a continuation line of such an entry.
    fn parse_argument(&mut self, line: &str) {
        if let Some(entry) =
            line.strip_prefix(['*', '-']).map(|entry| entry.trim_start_matches([' ', '`']))
        {
            let end = entry.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(entry.len());
            let text = entry[end..].trim_start_matches(['`', ' ', ':', '-', '–', '—']);
            self.arguments.push((entry[..end].to_owned(), text.to_owned()));
        } else if let Some((_, text)) = self.arguments.last_mut().filter(|_| !line.is_empty()) {
            text.extend([" ", line]);
        }
    }
}

fn collect_doc_text(attributes: &[Attribute]) -> syn::Result<String> {
    let mut text = String::new();
    for attribute in attributes.iter().filter(|attribute| attribute.path().is_ident("doc")) {
        let Meta::NameValue(doc) = &attribute.meta else { continue };
        let Expr::Lit(ExprLit { lit: Lit::Str(line), .. }) = &doc.value else {
            let message = "a computed doc comment cannot be read here; write `#[tool(description = ..)]` with it";
            return Err(syn::Error::new_spanned(&doc.value, message));
        };
        let line = line.value();
        text.extend([line.strip_prefix(' ').unwrap_or(&line), "\n"]);
    }
    Ok(text)
}
