//! Converts a function's parameters into the fields of an arguments struct and the arguments of the
//! generated call.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::{Error, FnArg, GenericParam, Pat, PatType, Signature, Type};

use crate::docs::Docs;

#[derive(Default)]
pub struct Parameters {
    /// The fields of the struct that the tool's arguments are decoded into.
    pub fields: Vec<TokenStream>,
    /// The argument expressions of the call, in parameter order, excluding `self`.
    pub call_arguments: Vec<TokenStream>,
}

/// Creates a hygienic identifier, which user-defined names cannot shadow.
pub fn hygienic_ident(name: &str) -> Ident {
    Ident::new(name, Span::mixed_site())
}

impl Parameters {
    /// Collects the parameters of `signature`, and moves field attributes from them to the
    /// generated fields, because Rust does not allow those attributes on parameters.
    pub fn extract(signature: &mut Signature, docs: &Docs) -> syn::Result<Self> {
        check_signature(signature)?;
        let mut parameters = Self::default();
        let mut unmatched_docs: Vec<_> = docs.arguments.iter().collect();
        for input in &mut signature.inputs {
            let FnArg::Typed(parameter) = input else { continue };
            let (ty, borrow) = resolve_parameter_type(&parameter.ty)?;
            if has_type_name(&ty, "Context") {
                let context = hygienic_ident("context");
                parameters.call_arguments.push(quote!(#borrow #context));
                continue;
            }
            let name = get_parameter_name(parameter)?;
            let descriptions =
                unmatched_docs.extract_if(.., |(key, _)| name.unraw() == key).map(|(_, text)| text);
            let attributes =
                parameter.attrs.extract_if(.., |attribute| is_field_attribute(attribute));
            parameters.fields.push(quote!(#(#[doc = #descriptions])* #(#attributes)* #name: #ty));
            let arguments = hygienic_ident("arguments");
            parameters.call_arguments.push(quote!(#borrow #arguments.#name));
        }
        match unmatched_docs.first() {
            None => Ok(parameters),
            Some((key, _)) => Err(Error::new(
                signature.ident.span(),
                format!(
                    "the doc comment describes `{key}`, which is not an argument; rename or remove that entry"
                ),
            )),
        }
    }
}

fn is_field_attribute(attribute: &syn::Attribute) -> bool {
    ["doc", "serde", "schemars"].iter().any(|name| attribute.path().is_ident(name))
}

fn check_signature(signature: &Signature) -> syn::Result<()> {
    if let Some(generic) =
        signature.generics.params.iter().find(|p| !matches!(p, GenericParam::Lifetime(_)))
    {
        return Err(Error::new_spanned(
            generic,
            "a tool has one schema, so it cannot be generic; write concrete types",
        ));
    }
    if let syn::Safety::Unsafe(keyword) = signature.safety {
        let message = "a tool cannot be `unsafe`, since a model chooses its arguments; check them in a safe function";
        return Err(Error::new_spanned(keyword, message));
    }
    Ok(())
}

fn get_parameter_name(parameter: &PatType) -> syn::Result<Ident> {
    match &*parameter.pat {
        Pat::Ident(pattern) => Ok(pattern.ident.clone()),
        pattern => Err(Error::new_spanned(
            pattern,
            "the model passes each argument by name; write `name: Type`, and destructure it in the body",
        )),
    }
}

/// Returns the owned type to deserialize for `ty`, and the `&` token if the function takes it by
/// reference.
fn resolve_parameter_type(ty: &Type) -> syn::Result<(Type, TokenStream)> {
    let (owned, borrow) = match ty {
        Type::Group(group) => return resolve_parameter_type(&group.elem),
        Type::Reference(reference) if reference.mutability.is_some() => {
            return Err(Error::new_spanned(
                ty,
                "a tool owns its arguments; write `mut name: Type` instead of `&mut`",
            ));
        }
        Type::Reference(reference) => (to_owned_type(&reference.elem), quote!(&)),
        _ => (ty.clone(), quote!()),
    };
    if contains_token(owned.to_token_stream(), &["&", "impl", "dyn"]) {
        let message = "this type cannot be decoded from JSON; write an owned, concrete one, such as `Option<String>`";
        return Err(Error::new_spanned(ty, message));
    }
    Ok((owned, borrow))
}

fn to_owned_type(borrowed: &Type) -> Type {
    match borrowed {
        Type::Slice(syn::TypeSlice { elem, .. }) => syn::parse_quote!(::std::vec::Vec<#elem>),
        _ if has_type_name(borrowed, "str") => syn::parse_quote!(::std::string::String),
        _ if has_type_name(borrowed, "Path") => syn::parse_quote!(::std::path::PathBuf),
        _ => borrowed.clone(),
    }
}

fn contains_token(tokens: TokenStream, token_texts: &[&str]) -> bool {
    tokens.into_iter().any(|token| match token {
        proc_macro2::TokenTree::Group(group) => contains_token(group.stream(), token_texts),
        token => token_texts.contains(&token.to_string().as_str()),
    })
}

fn has_type_name(ty: &Type, name: &str) -> bool {
    matches!(ty, Type::Path(ty) if ty.path.segments.last().is_some_and(|last| last.ident == name))
}
