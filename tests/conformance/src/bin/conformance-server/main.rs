//! The server that the official suite's scenarios expect: `conformance-server --port N`, at `/mcp`.

mod catalog;
mod content;
mod input;
mod replica;
mod tasks;

use anyhow::{Result, bail};
use mcp_http::HttpService;
use mcp_server::Server;

fn create_server() -> Result<Server> {
    let server = Server::new("conformance-server", env!("CARGO_PKG_VERSION"))
        .tools(content::create_tools())
        .tools(input::create_tools())
        .tools(tasks::create_tools());
    Ok(catalog::add_catalog(server)?)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let (port, service) = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["--port", port] => (port, HttpService::new(create_server()?)),
        ["--port", port, "--redis", url, "--runs", file] => {
            (port, replica::replicate(create_server()?, url, file).await?)
        }
        _ => bail!("usage: conformance-server --port N [--redis URL --runs FILE]"),
    };
    Ok(service.serve(("127.0.0.1", port.parse()?)).await?)
}
