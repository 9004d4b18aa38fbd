use mcp_client::{App, Client, ClientErrorKind};
use mcp_core::types::{Resource, ToolDefinition};
use mcp_server::Server;
use mcp_tools::Tool;
use serde_json::json;

use crate::scripted::ScriptedServer;

async fn serve_and_read_app(html: &str, ui: &str) -> App {
    let meta = format!(r#"{{"ui":{ui}}}"#).parse().ok();
    let server = Server::new("s", "1")
        .tool(Tool::new("chart", "", async || Ok(())).app("ui://chart"))
        .app(Resource { meta, ..Resource::new("ui://chart", "chart") }, html);
    let client = Client::builder().apps().connect(server).await.unwrap();
    client.read_app(&client.list_tools().await.unwrap()[0].app_uri().unwrap()).await.unwrap()
}

#[tokio::test]
async fn fingerprint_depends_only_on_html_csp_and_permissions() {
    let first = serve_and_read_app(
        "<p>",
        r#"{"csp":{"connectDomains":["a"],"frameDomains":[]},"prefersBorder":true}"#,
    )
    .await;
    assert_eq!((first.html.as_str(), first.prefers_border), ("<p>", Some(true)));
    // Applications store the fingerprint, so it must be stable. `@ai-sdk/mcp` computes the same
    // value.
    let approved = "mAMdsHrSij6Er4n9Y0EVblXDXHQ1xHgJ0fNVOeEark0";
    assert_eq!(first.fingerprint(), approved);
    let csp = r#""csp":{"frameDomains":[], "connectDomains":["a"]}"#;
    assert!(!serve_and_read_app("<p>", &format!("{{{csp}}}")).await.has_drifted(approved));
    assert!(serve_and_read_app("<q>", &format!("{{{csp}}}")).await.has_drifted(approved));
    assert!(
        serve_and_read_app("<p>", &format!(r#"{{{csp},"permissions":{{"camera":{{}}}}}}"#))
            .await
            .has_drifted(approved)
    );
    assert!(
        serve_and_read_app("<p>", r#"{"csp":{"connectDomains":[1e999]}}"#)
            .await
            .has_drifted(approved)
    );
}

#[tokio::test]
async fn read_app_requires_ui_scheme_and_app_media_type() {
    let server = ScriptedServer::new(|_, params| {
        Ok(json!({"contents": [{"uri": params["uri"], "mimeType": "text/html", "text": "<p>"}]}))
    });
    let client = server.connect_with(Client::builder().apps()).await;
    assert_eq!(
        client.read_app("file:///a").await.unwrap_err().kind(),
        ClientErrorKind::InvalidRequest
    );
    assert_eq!(client.read_app("ui://a").await.unwrap_err().kind(), ClientErrorKind::Malformed);
    let [read] = &server.params("resources/read")[..] else { panic!() };
    let extensions = &read["_meta"]["io.modelcontextprotocol/clientCapabilities"]["extensions"];
    assert_eq!(
        extensions["io.modelcontextprotocol/ui"]["mimeTypes"][0],
        "text/html;profile=mcp-app"
    );
}

#[test]
fn tool_meta_defines_visibility_and_app_uri() {
    for (meta, expected) in [
        (json!({}), (true, true, None)),
        (
            json!({"ui": {"visibility": ["app"], "resourceUri": "ui://a"}}),
            (false, true, Some("ui://a")),
        ),
        (
            json!({"ui": {"visibility": ["model"]}, "ui/resourceUri": "ui://b"}),
            (true, false, Some("ui://b")),
        ),
        (json!({"ui": {"resourceUri": "https://example.com"}}), (true, true, None)),
    ] {
        let tool = ToolDefinition { meta: Some(meta.into()), ..ToolDefinition::new("t") };
        assert_eq!((tool.is_for_model(), tool.is_for_app(), tool.app_uri().as_deref()), expected);
    }
}
