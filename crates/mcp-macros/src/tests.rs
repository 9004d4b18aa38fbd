//! Checks that each invalid use fails with a suggested fix. Valid uses are tested in `mcp-tools`.

use quote::quote;

use crate::expand::try_expand;

#[test]
fn invalid_usage_reports_a_suggested_fix() {
    let cases = [
        (
            quote!(readonly),
            quote!(
                fn f() {}
            ),
            "`read_only`",
        ),
        (
            quote!(name),
            quote!(
                fn f() {}
            ),
            "write `name = \"get_weather\"`",
        ),
        (
            quote!(name = "get weather"),
            quote!(
                fn f() {}
            ),
            "put free text in `title",
        ),
        (
            quote!(),
            quote!(
                fn größe() {}
            ),
            "write `#[tool(name =",
        ),
        (
            quote!(read_only, destructive),
            quote!(
                fn f() {}
            ),
            "keep one of them",
        ),
        (
            quote!(),
            quote!(
                struct S;
            ),
            "on a function, or on an `impl` block",
        ),
        (
            quote!(),
            quote!(
                fn f(&self) {}
            ),
            "write `#[tool]` above the `impl`",
        ),
        (
            quote!(),
            quote!(
                fn f<T>(t: T) {}
            ),
            "write concrete types",
        ),
        (
            quote!(),
            quote!(
                unsafe fn f() {}
            ),
            "in a safe function",
        ),
        (
            quote!(),
            quote!(
                fn f((a, b): (u8, u8)) {}
            ),
            "write `name: Type`",
        ),
        (
            quote!(),
            quote!(
                fn f(a: &mut String) {}
            ),
            "write `mut name: Type`",
        ),
        (
            quote!(),
            quote!(
                fn f(a: Option<&str>) {}
            ),
            "`Option<String>`",
        ),
        (
            quote!(),
            quote!(
                fn f(a: impl Display) {}
            ),
            "owned, concrete",
        ),
        (
            quote!(),
            quote!(
                #[doc = include_str!("f.md")]
                fn f() {}
            ),
            "write `#[tool(description",
        ),
        (
            quote!(),
            quote!(
                #[doc = "# Arguments\n* `town` - Where."]
                fn f(city: u8) {}
            ),
            "describes `town`",
        ),
        (quote!(read_only), quote!(impl S { #[tool] fn f() {} }), "write a bare `#[tool]`"),
        (quote!(), quote!(impl S { fn f() {} }), "write `#[tool]` on each method"),
        (quote!(), quote!(impl T for S { #[tool] fn f() {} }), "`impl YourType`"),
        (quote!(), quote!(impl S { #[tool] fn f(&mut self) {} }), "write `&self`"),
        (quote!(), quote!(impl S { #[tool] fn f(self) {} }), "write `&self`"),
        (
            quote!(),
            quote!(impl S { #[tool] fn f() {} #[tool(name = "f")] fn g() {} }),
            "two tools are named `f`",
        ),
    ];
    for (options, item, expected_message) in cases {
        let error = try_expand(syn::parse_quote!(::mcp_tools), options, item.clone())
            .unwrap_err()
            .to_string();
        assert!(error.contains(expected_message), "`{item}` failed with: {error}");
    }
}

#[test]
fn generated_code_references_only_the_root_crate() {
    let item = quote!(
        fn f(a: u8) {}
    );
    let code = try_expand(syn::parse_quote!(::mcp_stack::tools), quote!(), item.clone())
        .unwrap()
        .to_string();
    assert!(
        code.contains(":: mcp_stack :: tools :: Tool") && !code.contains("mcp_tools"),
        "{code}"
    );
    let code = try_expand(syn::parse_quote!(::mcp_tools), quote!(crate = renamed), item)
        .unwrap()
        .to_string();
    assert!(code.contains("renamed :: Tool") && !code.contains("mcp_tools"), "{code}");
}
