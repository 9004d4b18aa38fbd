//! Code generation for `#[tool]`.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{
    Attribute, Error, FnArg, ImplItem, ImplItemFn, Item, ItemFn, ItemImpl, LitStr, Meta, Path,
    Signature,
};

use crate::docs::Docs;
use crate::options::{Options, validate_name};
use crate::parameters::{Parameters, hygienic_ident};

/// Expands `#[tool]` on `item`. `root` is the path of `mcp_tools` in the user's crate.
pub fn expand(root: Path, options: TokenStream, item: TokenStream) -> TokenStream {
    try_expand(root, options, item).unwrap_or_else(Error::into_compile_error)
}

pub fn try_expand(root: Path, options: TokenStream, item: TokenStream) -> syn::Result<TokenStream> {
    let mut options = Options::parse(options)?;
    let root = options.root.take().unwrap_or(root);
    match syn::parse2(item)? {
        Item::Fn(function) => expand_function(&root, &options, function),
        Item::Impl(block) if options.has_tool_options() => Err(Error::new(
            block.impl_token.span,
            "options describe one tool; write a bare `#[tool]` here, and `#[tool(..)]` on each method",
        )),
        Item::Impl(block) => expand_impl(&root, block),
        _ => Err(Error::new(
            Span::call_site(),
            "write `#[tool]` on a function, or on an `impl` block and on each method that is a tool",
        )),
    }
}

/// Replaces a function by one of the same name that returns the tool.
fn expand_function(
    root: &Path,
    options: &Options,
    mut function: ItemFn,
) -> syn::Result<TokenStream> {
    if let Some(receiver) = function.sig.receiver() {
        let message = "a method is a tool only inside a `#[tool]` block; write `#[tool]` above the `impl` as well";
        return Err(Error::new_spanned(receiver, message));
    }
    let name = function.sig.ident.clone();
    let tool = build_tool(root, options, &function.attrs, &mut function.sig, quote!(#name), None)?;
    let docs: Vec<_> =
        function.attrs.extract_if(.., |attribute| attribute.path().is_ident("doc")).collect();
    let visibility = std::mem::replace(&mut function.vis, syn::Visibility::Inherited);
    Ok(quote! {
        #(#docs)*
        #visibility fn #name() -> #root::Tool {
            #function
            #tool
        }
    })
}

/// Keeps the methods unchanged, and adds a conversion from the type into a tool set.
fn expand_impl(root: &Path, mut block: ItemImpl) -> syn::Result<TokenStream> {
    if let Some((name, _)) = &block.trait_ {
        return Err(Error::new_spanned(
            name,
            "tools are inherent methods; move them to an `impl YourType` block",
        ));
    }
    let mut registrations = Vec::new();
    let mut names = Vec::new();
    for item in &mut block.items {
        let ImplItem::Fn(method) = item else { continue };
        let Some(options) = take_tool_attribute(&mut method.attrs)? else { continue };
        let cfg_attributes: Vec<_> =
            method.attrs.iter().filter(|a| a.path().is_ident("cfg")).cloned().collect();
        let name = resolve_tool_name(&options, &method.sig)?;
        if cfg_attributes.is_empty() && names.contains(&name.value()) {
            let message =
                format!("two tools are named `{}`; write another `name = \"..\"`", name.value());
            return Err(Error::new(name.span(), message));
        }
        names.push(name.value());
        let (tool, tools) = (expand_method(root, &options, method)?, hygienic_ident("tools"));
        registrations.push(quote!(#(#cfg_attributes)* let #tools = #tools.with(#tool);));
    }
    if registrations.is_empty() {
        let message = "this block has no tools; write `#[tool]` on each method that is one";
        return Err(Error::new(block.impl_token.span, message));
    }
    let (ty, tools) = (&block.self_ty, hygienic_ident("tools"));
    let (generics, _, bounds) = block.generics.split_for_impl();
    Ok(quote! {
        #block

        impl #generics #ty #bounds {
            /// Returns the `#[tool]` methods as tools that share this value.
            pub fn tool_set(self: &::std::sync::Arc<Self>) -> #root::ToolSet {
                let #tools = #root::ToolSet::new();
                #(#registrations)*
                #tools
            }
        }

        impl #generics ::std::convert::From<#ty> for #root::ToolSet #bounds {
            fn from(state: #ty) -> Self {
                <#ty>::tool_set(&::std::sync::Arc::new(state))
            }
        }
    })
}

fn take_tool_attribute(attributes: &mut Vec<Attribute>) -> syn::Result<Option<Options>> {
    let is_tool_attribute = |attribute: &Attribute| {
        attribute.path().segments.last().is_some_and(|last| last.ident == "tool")
    };
    let Some(index) = attributes.iter().position(is_tool_attribute) else { return Ok(None) };
    match attributes.remove(index).meta {
        Meta::Path(_) => Ok(Some(Options::default())),
        meta => Options::parse(meta.require_list()?.tokens.clone()).map(Some),
    }
}

fn expand_method(
    root: &Path,
    options: &Options,
    method: &mut ImplItemFn,
) -> syn::Result<TokenStream> {
    let has_state = match method.sig.inputs.first() {
        Some(FnArg::Receiver(syn::Receiver {
            kind: syn::ReceiverKind::Reference(_, _, None),
            ..
        })) => true,
        Some(FnArg::Receiver(receiver)) => {
            let message = "tool calls run concurrently on a shared value; write `&self`, and put mutable state in a `Mutex`";
            return Err(Error::new_spanned(receiver, message));
        }
        _ => false,
    };
    let name = method.sig.ident.clone();
    let state = has_state.then(|| hygienic_ident("state"));
    build_tool(root, options, &method.attrs, &mut method.sig, quote!(Self::#name), state)
}

fn resolve_tool_name(options: &Options, signature: &Signature) -> syn::Result<LitStr> {
    let default_name =
        || validate_name(LitStr::new(&signature.ident.unraw().to_string(), signature.ident.span()));
    options.name.clone().map_or_else(default_name, Ok)
}

/// Generates an expression that builds a tool that calls `callee`, with `state` as the receiver if
/// it is a method.
fn build_tool(
    root: &Path,
    options: &Options,
    attributes: &[Attribute],
    signature: &mut Signature,
    callee: TokenStream,
    state: Option<syn::Ident>,
) -> syn::Result<TokenStream> {
    let docs = match Docs::parse(attributes) {
        Err(_) if options.description.is_some() => Docs::default(),
        docs => docs?,
    };
    let Parameters { fields, call_arguments } = Parameters::extract(signature, &docs)?;
    let name = resolve_tool_name(options, signature)?;
    let description = options
        .description
        .as_ref()
        .map_or_else(|| docs.description.to_token_stream(), ToTokens::to_token_stream);

    let private = quote!(#root::__private);
    let (serde, schemars) =
        (quote!(#private::serde).to_string(), quote!(#private::schemars).to_string());
    let (arguments, context) = (hygienic_ident("arguments"), hygienic_ident("context"));
    let state = state.as_slice();
    let await_suffix = signature.asyncness.map(|_| quote!(.await));
    let returned =
        quote!(#private::ReturnValue(#callee(#(&#state,)* #(#call_arguments),*) #await_suffix));
    // Use the return type's span, so that a type error, such as a missing `Display` impl, is
    // reported there.
    let into_result = quote_spanned!(signature.output.span()=> into_result);
    let result = quote!(use #private::InfallibleResult as _; #returned.#into_result());

    let title = options.title.iter();
    let hints = options.hints.iter().map(|(hint, enabled)| {
        let field = quote::format_ident!("{hint}_hint");
        quote!(.edit(|tool| tool.annotations.get_or_insert_default().#field = ::std::option::Option::Some(#enabled)))
    });
    let approval = options.needs_approval.then(|| quote!(.needs_approval()));
    Ok(quote! {{
        #[derive(#private::serde::Deserialize, #private::schemars::JsonSchema)]
        #[serde(crate = #serde, expecting = "an object of arguments")]
        #[schemars(crate = #schemars)]
        struct __Arguments { #(#fields),* }

        #(let #state = ::std::sync::Arc::clone(self);)*
        #root::Tool::new(#name, #description, move |#arguments: __Arguments, #context: #root::Context| {
            #(let #state = ::std::sync::Arc::clone(&#state);)*
            async move { #result }
        })
        #(.title(#title))* #(#hints)* #approval
    }})
}
