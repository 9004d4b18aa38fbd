//! Lists and reads resources, reads through a URI template, and subscribes to a resource.
//!
//! ```text
//! resource shop://hours
//! template shop://orders/{id}
//! shop://hours: 9 to 17
//! shop://orders/7: Order 7 has shipped
//! changed: shop://hours
//! ```

use mcp_stack::prelude::*;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Order {
    id: u32,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let orders = ResourceTemplate::new("shop://orders/{id}", "order");
    let server = Server::new("shop", "1.0")
        .resource(Resource::new("shop://hours", "hours"), async || Ok("9 to 17"))
        .template(orders, async |Order { id }| Ok(format!("Order {id} has shipped")));
    let client = Client::connect(server.clone()).await?;

    for resource in client.list_resources().await? {
        println!("resource {}", resource.uri);
    }
    for template in client.list_resource_templates().await? {
        println!("template {}", template.uri_template);
    }
    for uri in ["shop://hours", "shop://orders/7"] {
        for contents in client.read_resource(uri).await?.contents {
            println!("{uri}: {}", contents.text.unwrap_or_default());
        }
    }

    let mut changes = client.watch_resource("shop://hours").await?;
    server.publisher().resource_updated("shop://hours");
    if let Some(Change::Resource(uri)) = changes.recv().await {
        println!("changed: {uri}");
    }
    Ok(())
}
