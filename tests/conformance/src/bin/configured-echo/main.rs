//! An `echo` tool served with the HTTP options that are disabled by default:
//! `configured-echo --port N (--sse | --issuer URL)`.

use anyhow::{Result, bail};
use mcp_http::HttpService;
use mcp_oauth::JwtVerifier;
use mcp_server::Server;
use mcp_tools::tool;

/// Returns the message.
#[tool(read_only)]
async fn echo(message: String) -> String {
    message
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let service = HttpService::new(Server::new("configured-echo", "1.0").tool(echo));
    let (port, service) = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["--port", port, "--sse"] => (port, service.legacy_sse()),
        ["--port", port, "--issuer", issuer] => {
            let verifier = JwtVerifier::new(issuer, format!("http://127.0.0.1:{port}/mcp"));
            (port, service.protect(verifier).require_scopes(["echo"]))
        }
        _ => bail!("usage: configured-echo --port N (--sse | --issuer URL)"),
    };
    Ok(service.serve(("127.0.0.1", port.parse()?)).await?)
}
