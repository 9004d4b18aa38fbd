//! Checks the client against a third-party server: `conformance-reference CHECKS (URL | COMMAND
//! ARG...)`. The last output line is a summary.

mod everything;
mod filesystem;
mod sdk;

use std::env;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use mcp_client::{Change, ChangeStream, Client};
use mcp_core::__private::lock;
use mcp_core::types::CallToolResult;
use mcp_core::{Connect, Era};
use mcp_stdio::Stdio;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let [checks, target, rest @ ..] = &arguments[..] else {
        bail!("usage: conformance-reference CHECKS (URL | COMMAND ARG...)");
    };
    let server: Arc<dyn Connect> = match target.starts_with("http://") {
        true => Arc::new(mcp_sse::detect(target)),
        false => Arc::new(Stdio::new(target).args(rest)),
    };
    let errors = CallbackLog::default();
    let builder = Client::builder().on_error(errors.recorder());
    let summary = match &**checks {
        "everything" => everything::check_server(builder, server).await?,
        "filesystem" => {
            filesystem::check_server(
                builder,
                server,
                rest.last().context("missing directory argument")?,
            )
            .await?
        }
        "sdk-modern" => sdk::check_server(builder, server, Era::Modern).await?,
        "sdk-legacy" => sdk::check_server(builder.era(Era::Legacy), server, Era::Legacy).await?,
        other => bail!("unknown checks `{other}`"),
    };
    let errors = errors.take();
    ensure!(errors.is_empty(), "the client reported {errors:?}");
    println!("{summary}");
    Ok(())
}

/// Records the arguments of a callback.
struct CallbackLog<T>(Arc<Mutex<Vec<T>>>);

impl<T> Default for CallbackLog<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T: Send + 'static> CallbackLog<T> {
    fn recorder(&self) -> impl Fn(T) + Send + Sync + use<T> {
        let items = self.0.clone();
        move |item| lock(&items).push(item)
    }

    fn take(&self) -> Vec<T> {
        std::mem::take(&mut lock(&self.0))
    }
}

/// Fails unless the tool succeeded and the JSON of `result` contains `expected`.
fn ensure_result_contains(tool: &str, result: &CallToolResult, expected: &str) -> Result<()> {
    let json = serde_json::to_string(result)?;
    ensure!(
        !result.is_error() && json.contains(expected),
        "expected {expected} in a successful result of `{tool}`, got {json}"
    );
    Ok(())
}

async fn wait_for_change(
    changes: &mut ChangeStream,
    is_expected: impl Fn(&Change) -> bool,
) -> Result<()> {
    let receive_expected = async {
        while !is_expected(&changes.recv().await.context("the stream ended")?) {}
        Ok(())
    };
    tokio::time::timeout(Duration::from_secs(30), receive_expected)
        .await
        .context("timed out waiting for a change notification")?
}
