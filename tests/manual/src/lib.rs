//! Compiles every Rust block of the manual as a doctest: `cargo test -p mcp-manual`.

macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {
        $(
            #[cfg(doctest)]
            #[doc = include_str!(concat!("../../../", $path))]
            mod $name {}
        )*

        #[cfg(test)]
        const PAGES: &[&str] = &[$($path),*];
    };
}

pages! {
    readme: "README.md",
    mcp_client: "crates/mcp-client/README.md",
    mcp_host: "crates/mcp-host/README.md",
    mcp_http: "crates/mcp-http/README.md",
    mcp_oauth: "crates/mcp-oauth/README.md",
    mcp_redis: "crates/mcp-redis/README.md",
    mcp_tools: "crates/mcp-tools/README.md",
    architecture: "docs/architecture.md",
    cli: "docs/cli.md",
    client: "docs/client.md",
    config: "docs/config.md",
    conformance: "docs/conformance.md",
    context_budget: "docs/context-budget.md",
    deployment: "docs/deployment.md",
    examples: "docs/examples.md",
    from_ai_sdk: "docs/from-ai-sdk.md",
    from_rmcp: "docs/from-rmcp.md",
    gateway: "docs/gateway.md",
    operations: "docs/operations.md",
    host: "docs/host.md",
    limits: "docs/limits.md",
    models: "docs/models.md",
    multi_user: "docs/multi-user.md",
    oauth: "docs/oauth.md",
    packaging: "docs/packaging.md",
    performance: "docs/performance.md",
    server: "docs/server.md",
    serving_http: "docs/serving-http.md",
    skill: "docs/SKILL.md",
    telemetry: "docs/telemetry.md",
    tool_loop: "docs/tool-loop.md",
    tools: "docs/tools.md",
    transports: "docs/transports.md",
    troubleshooting: "docs/troubleshooting.md",
}

#[cfg(test)]
mod tests;
