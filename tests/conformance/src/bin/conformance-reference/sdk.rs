//! Checks the TypeScript and Python SDK servers in `tests/fixtures`, which expose the same
//! features.

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use mcp_client::{Change, Client, ClientBuilder, ClientErrorKind, InputHandler};
use mcp_core::types::{ElicitResult, Reference};
use mcp_core::{Connect, Era};
use serde_json::json;

use crate::{CallbackLog, ensure_result_contains, wait_for_change};

pub async fn check_server(
    builder: ClientBuilder,
    server: impl Connect,
    era: Era,
) -> Result<String> {
    let input = InputHandler::new()
        .form(|_| async { Ok(ElicitResult::accept(json!({"name": "Example"}))) });
    let client = builder.input(input).connect(server).await?;
    let negotiated = client.server();
    ensure!(
        negotiated.version.era() == era,
        "unexpected negotiated version {}",
        negotiated.version
    );
    ensure!(
        negotiated.server_info.is_some()
            && negotiated.instructions.as_deref() == Some("Ask for sums.")
    );
    client.ping().await?;

    // Call before `tools/list`, so that on modern HTTP the client must discover the required header
    // from an error response.
    ensure_result_contains(
        "locate",
        &client.call_tool("locate", json!({"region": "Île de Ré"})).await?,
        "Île de Ré",
    )?;
    ensure!(client.list_tools().await?.len() == 6);
    try_join_all((0..32).map(async |a| {
        let sum = client.call_tool("add", json!({"a": a, "b": 1})).await?;
        ensure_result_contains("add", &sum, &format!(r#""structuredContent":{{"sum":{}}}"#, a + 1))
    }))
    .await?;
    let failed = client.call_tool("fail", ()).await?;
    ensure!(failed.is_error() && failed.text().contains("out of paper"), "{failed:?}");
    check_progress_and_logs(&client).await?;
    check_resources_and_prompts(&client).await?;

    let mut summary = "tools, progress, logs, resources, prompts".to_owned();
    // The TypeScript SDK serves legacy HTTP without a session, so it cannot send elicitation
    // requests.
    let is_stateless =
        era == Era::Legacy && client.name().starts_with("http") && client.session().is_none();
    if !is_stateless {
        ensure_result_contains("greet", &client.call_tool("greet", ()).await?, "Hello, Example")?;
        summary += ", elicitation";
    }
    if era == Era::Modern {
        check_subscriptions(&client).await?;
        summary += ", subscriptions";
    }
    client.close().await?;
    Ok(format!("{}: {summary}", negotiated.version))
}

async fn check_progress_and_logs(client: &Client) -> Result<()> {
    let (progress, logs) = (CallbackLog::default(), CallbackLog::default());
    let call = client.call_tool("count", json!({"to": 3}));
    call.on_progress(progress.recorder()).on_log(logs.recorder()).await?;
    let progress: Vec<_> = progress.take().iter().map(|step| step.progress).collect();
    ensure!(progress == [1.0, 2.0, 3.0], "the progress was {progress:?}");
    let logs = logs.take();
    ensure!(logs.len() == 1 && logs[0].data == "counted".into(), "the logs were {logs:?}");
    Ok(())
}

async fn check_resources_and_prompts(client: &Client) -> Result<()> {
    ensure!(client.list_resources().await?.len() == 1);
    ensure!(client.list_resource_templates().await?.len() == 1);
    for (uri, text) in [("note://fixed", "a fixed note"), ("note://pages/7", "page 7")] {
        let contents = client.read_resource(uri).await?.contents;
        ensure!(contents.len() == 1 && contents[0].text.as_deref() == Some(text), "{contents:?}");
    }
    let missing = client.read_resource("note://missing").await;
    ensure!(
        missing.as_ref().is_err_and(|error| error.kind() == ClientErrorKind::Rpc),
        "{missing:?}"
    );

    ensure!(client.list_prompts().await?.len() == 1);
    let prompt = client.get_prompt("visit", json!({"city": "Lima"})).await?;
    ensure!(prompt.messages.iter().any(|message| message.content.as_text() == Some("Visit Lima")));
    let cities =
        client.complete(Reference::prompt("visit"), "city", "Li", &[]).await?.completion.values;
    ensure!(cities == ["Lima", "Lisbon"], "the completions were {cities:?}");
    Ok(())
}

async fn check_subscriptions(client: &Client) -> Result<()> {
    let (mut lists, mut note) =
        (client.changes().await?, client.watch_resource("note://fixed").await?);
    client.call_tool("announce", ()).await?;
    wait_for_change(&mut lists, |change| matches!(change, Change::Tools)).await?;
    wait_for_change(
        &mut note,
        |change| matches!(change, Change::Resource(uri) if uri == "note://fixed"),
    )
    .await
}
