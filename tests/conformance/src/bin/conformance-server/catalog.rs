//! Resources, prompts, a skill, and the tools that change the lists.

use std::future::ready;
use std::io;

use mcp_core::types::{
    CompleteParams, Content, PromptMessage, Reference, Resource, ResourceTemplate,
};
use mcp_server::Server;
use mcp_tools::{Context, Tool};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::content::{PNG, embed_resource};

#[derive(Deserialize, JsonSchema)]
struct Item {
    id: String,
}

#[derive(Deserialize, JsonSchema)]
struct ArgumentPair {
    /// First test argument
    arg1: String,
    /// Second test argument
    arg2: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct EmbedArguments {
    /// URI of the resource to embed
    resource_uri: String,
}

#[derive(Deserialize, JsonSchema)]
struct Topic {
    context: String,
}

pub fn add_catalog(server: Server) -> io::Result<Server> {
    let manifest =
        "---\nname: refunds\ndescription: How to refund an order.\n---\nSee templates/.\n";
    add_change_triggers(add_prompts(add_resources(server)))
        .skill([("SKILL.md", manifest), ("templates/apology.md", "We are sorry.\n")])
}

fn add_resources(server: Server) -> Server {
    let resource = |name: &str, mime_type: &str| Resource {
        description: Some(format!("A resource of type {mime_type}")),
        mime_type: Some(mime_type.to_owned()),
        ..Resource::new(format!("test://{name}"), name)
    };
    let template = ResourceTemplate {
        mime_type: Some("application/json".to_owned()),
        ..ResourceTemplate::new("test://template/{id}/data", "data")
    };
    server
        .resource(resource("static-text", "text/plain"), async || {
            Ok("This is the content of the static text resource.")
        })
        .resource(resource("static-binary", "image/png"), async || Ok(PNG))
        .resource(resource("watched-resource", "text/plain"), async || Ok("Watched"))
        .template(template, async |Item { id }| {
            Ok(json!({ "id": id, "templateTest": true, "data": format!("Data for ID: {id}") })
                .to_string())
        })
}

fn add_prompts(server: Server) -> Server {
    server
        .prompt("test_simple_prompt", "Has no arguments.", async || {
            Ok("This is a simple prompt for testing.")
        })
        .prompt(
            "test_prompt_with_arguments",
            "Has two arguments.",
            async |ArgumentPair { arg1, arg2 }| {
                Ok(format!("Prompt with arguments: arg1='{arg1}', arg2='{arg2}'"))
            },
        )
        .completion(
            Reference::prompt("test_prompt_with_arguments"),
            "arg1",
            async |params: CompleteParams| {
                let words = ["paris", "park", "party"].map(String::from).into_iter();
                Ok(words.filter(|word| word.starts_with(&params.argument.value)).collect())
            },
        )
        .prompt(
            "test_prompt_with_embedded_resource",
            "Has a resource.",
            async |EmbedArguments { resource_uri }| {
                let resource = embed_resource(
                    &resource_uri,
                    "text/plain",
                    "Embedded resource content for testing.",
                );
                let request = "Please process the embedded resource above.";
                Ok(vec![PromptMessage::user(resource), PromptMessage::user(request)])
            },
        )
        .prompt("test_prompt_with_image", "Has an image.", async || {
            let image = PromptMessage::user(Content::image(PNG, "image/png"));
            Ok(vec![image, PromptMessage::user("Please analyze the image above.")])
        })
        .prompt("test_input_required_result_prompt", "Elicits its context.", async |cx: Context| {
            let topic = cx.elicit("user_context", "What context should the prompt use?")?;
            let Topic { context } = topic.ok_or("Declined")?;
            Ok(format!("Use this context: {context}"))
        })
}

fn add_change_triggers(server: Server) -> Server {
    let (tools, prompts) = (server.clone(), server.clone());
    server
        .tool(Tool::new("test_trigger_tool_change", "Adds a tool, or removes it.", move || {
            if !tools.remove_tool("temporary") {
                tools.add_tool(Tool::new(
                    "temporary",
                    "Added and removed at runtime.",
                    async || Ok("Here"),
                ));
            }
            ready(Ok("Changed"))
        }))
        .tool(Tool::new("test_trigger_prompt_change", "Adds a prompt, or removes it.", move || {
            if !prompts.remove_prompt("temporary") {
                prompts.update(|server| {
                    server.prompt("temporary", "Added and removed at runtime.", async || Ok("Here"))
                });
            }
            ready(Ok("Changed"))
        }))
}
