//! Every tool, resource and prompt of `@modelcontextprotocol/server-everything`.

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::try_join_all;
use mcp_client::{Change, Client, ClientBuilder, ClientErrorKind, InputHandler, Step};
use mcp_core::types::{ElicitAction, ElicitResult, LogLevel, Reference, Root, SamplingResult};
use mcp_core::{Connect, Version};
use serde_json::{Value, json};

use crate::{CallbackLog, ensure_result_contains, wait_for_change};

/// Returns the arguments for `tool` and a substring that its result must contain.
fn get_test_case(tool: &str) -> Result<(Value, &'static str)> {
    Ok(match tool {
        "echo" => (json!({"message": "größe 上海"}), "Echo: größe 上海"),
        "get-annotated-message" => {
            (json!({"messageType": "error", "includeImage": true}), "priority")
        }
        "get-env" => (json!({}), "PATH"),
        "get-resource-links" => (json!({"count": 2}), "resource_link"),
        "get-resource-reference" => (json!({}), "demo://resource/dynamic/text/1"),
        "get-roots-list" => (json!({}), "file:///projects/atlas"),
        "get-structured-content" => (json!({"location": "New York"}), r#""temperature":33"#),
        "get-sum" => (json!({"a": 2, "b": 40}), "42"),
        "get-tiny-image" => (json!({}), "image/png"),
        // With its default arguments, this tool fetches a public URL.
        "gzip-file-as-resource" => {
            (json!({"data": "data:text/plain,hello", "outputType": "resource"}), "application/gzip")
        }
        "simulate-research-query" => {
            (json!({"topic": "tides", "ambiguous": true}), "tides (historical)")
        }
        "toggle-simulated-logging" | "toggle-subscriber-updates" => (json!({}), "Started"),
        "trigger-elicitation-request" | "trigger-elicitation-request-async" => {
            (json!({}), "Name: Example")
        }
        "trigger-long-running-operation" => (json!({"duration": 0.3, "steps": 3}), "completed"),
        "trigger-sampling-request" | "trigger-sampling-request-async" => {
            (json!({"prompt": "Tides?"}), "The moon.")
        }
        "trigger-url-elicitation" => {
            (json!({"url": "https://example.com/consent", "errorPath": true}), "User completed")
        }
        other => bail!("no case for the tool `{other}`"),
    })
}

pub async fn check_server(builder: ClientBuilder, server: impl Connect) -> Result<String> {
    let logs = CallbackLog::default();
    let builder =
        builder.input(build_input_handler()).log_level(LogLevel::Debug).on_log(logs.recorder());
    let client = builder.connect(server).await?;
    ensure!(client.version() == Version::LATEST_LEGACY && client.server().instructions.is_some());

    // Call before `tools/list`, so that the client must discover that the tool requires a task.
    let Step::Task(task) =
        client.call_tool("simulate-research-query", json!({"topic": "a"})).step().await?
    else {
        bail!("the task-only tool did not create a task");
    };
    let mut resumed = client.resume_task(serde_json::from_value(json!(task.save()))?);
    task.cancel().await?;
    let result = resumed.wait().await;
    ensure!(
        result.as_ref().is_err_and(|error| error.kind() == ClientErrorKind::Cancelled),
        "{result:?}"
    );

    let resources = client.list_resources().await?;
    let watched_uri = &resources.first().context("no resources")?.uri;
    let mut updates = client.watch_resource(watched_uri).await?;
    let tools = call_tools(&client).await?;
    wait_for_change(
        &mut updates,
        |change| matches!(change, Change::Resource(uri) if uri == watched_uri),
    )
    .await?;
    ensure!(!logs.take().is_empty(), "no log message was received");
    for toggle in ["toggle-simulated-logging", "toggle-subscriber-updates"] {
        ensure_result_contains(toggle, &client.call_tool(toggle, ()).await?, "Stopped")?;
    }

    let (resources, prompts) = (read_resources(&client).await?, get_prompts(&client).await?);
    client.close().await?;
    Ok(format!("{tools} tools called, {resources} resources and {prompts} prompts read"))
}

/// Builds the input handler. It accepts URL elicitations without opening the URL.
fn build_input_handler() -> InputHandler {
    let root = || Root { uri: "file:///projects/atlas".into(), ..Root::default() };
    InputHandler::new()
        .form(|request| async move {
            Ok(ElicitResult::accept(match request.fields().get("interpretation") {
                Some(_) => json!({"interpretation": "historical"}),
                None => json!({"name": "Example"}),
            }))
        })
        .url(|_| async { Ok(ElicitAction::Accept.into()) })
        .sampling(|_| async { Ok(SamplingResult::new("scripted", "The moon.")) })
        .roots(move || async move { Ok(vec![root()]) })
        .as_tasks()
}

async fn call_tools(client: &Client) -> Result<usize> {
    let tools = client.list_tools().await?;
    // Seven of the tools are listed only if the client declares the corresponding capability.
    ensure!(tools.len() == 19, "{} tools are listed", tools.len());
    let progress = CallbackLog::default();
    try_join_all(tools.iter().map(|tool| async {
        let (arguments, expected) = get_test_case(&tool.name)?;
        let result =
            client.call_tool(&tool.name, arguments).on_progress(progress.recorder()).await?;
        ensure_result_contains(&tool.name, &result, expected)
    }))
    .await?;
    let progress: Vec<_> = progress.take().iter().map(|step| step.progress).collect();
    ensure!(progress == [1.0, 2.0, 3.0], "the progress was {progress:?}");
    Ok(tools.len())
}

async fn read_resources(client: &Client) -> Result<usize> {
    let listed = client.list_resources().await?.into_iter().map(|resource| resource.uri);
    let templates = client.list_resource_templates().await?.into_iter();
    let expanded = templates.map(|template| template.uri_template.replace("{resourceId}", "7"));
    let uris: Vec<_> = listed.chain(expanded).collect();
    for uri in &uris {
        let contents = client.read_resource(uri).await?.contents;
        let bytes = contents.first().and_then(|contents| contents.bytes());
        ensure!(bytes.is_some_and(|bytes| !bytes.is_empty()), "{uri} is empty");
    }
    Ok(uris.len())
}

async fn get_prompts(client: &Client) -> Result<usize> {
    let prompts = client.list_prompts().await?;
    for prompt in &prompts {
        let (arguments, expected) = match &*prompt.name {
            "simple-prompt" => (json!({}), "simple prompt"),
            "args-prompt" => (json!({"city": "Lima"}), "Lima"),
            "completable-prompt" => (json!({"department": "Sales", "name": "Eve"}), "Eve"),
            "resource-prompt" => {
                (json!({"resourceType": "Text", "resourceId": "3"}), "dynamic/text/3")
            }
            other => bail!("no case for the prompt `{other}`"),
        };
        let expanded = serde_json::to_string(&client.get_prompt(&prompt.name, arguments).await?)?;
        ensure!(expanded.contains(expected), "`{}` returned {expanded}", prompt.name);
    }
    let reference = Reference::prompt("completable-prompt");
    let names = client
        .complete(reference, "name", "E", &[("department", "Sales")])
        .await?
        .completion
        .values;
    ensure!(names == ["Eve"], "the completions were {names:?}");
    Ok(prompts.len())
}
