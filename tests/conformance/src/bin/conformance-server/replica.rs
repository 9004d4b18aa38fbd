//! The server as one of several replicas, with the additional tools that `cargo xtask replicas`
//! calls.

use std::fs::File;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use mcp_http::HttpService;
use mcp_redis::Redis;
use mcp_server::Server;
use mcp_tools::{Context, Tool};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
struct WorkArguments {
    id: String,
    millis: u64,
}

#[derive(Deserialize, JsonSchema)]
struct User {
    name: String,
}

pub async fn replicate(server: Server, redis: &str, run_log: &str) -> Result<HttpService> {
    let work = create_work_tool(File::options().create(true).append(true).open(run_log)?);
    let confirm = Tool::new("confirm", "Elicits a name.", async |cx: Context| {
        let user: Option<User> = cx.elicit("name", "Who are you?")?;
        Ok(format!("Hello, {}", user.map(|user| user.name).unwrap_or_default()))
    });

    let publisher = server.publisher();
    let announce = Tool::new("announce", "Sends a tool list change notification.", move || {
        publisher.tools_changed();
        async { Ok("Announced") }
    });
    let as_task = |tool: &Tool| tool.clone().rename(format!("{}_in_task", tool.name())).task();
    // The standard trigger changes the tool list, which would make this replica differ from the
    // others.
    let trigger = announce.clone().rename("test_trigger_tool_change");
    server.remove_tool(trigger.name());
    let server =
        server.tools([as_task(&work), as_task(&confirm), work, confirm, announce, trigger]);
    Ok(Redis::connect(redis).await?.replicate(server).await?)
}

/// A non-idempotent tool: each run appends a line to a file that all replicas share.
fn create_work_tool(run_log: File) -> Tool {
    let run_log = Arc::new(run_log);
    Tool::new("work", "Logs the run, then sleeps.", move |WorkArguments { id, millis }| {
        let run_log = run_log.clone();
        async move {
            (&*run_log).write_all(format!("{id}\n").as_bytes())?;
            let mut drop_guard = LogOnDrop(Some((run_log, format!("{id} dropped\n"))));
            if millis > 0 {
                tokio::time::sleep(Duration::from_millis(millis)).await;
            }
            drop_guard.0.take();
            Ok(id)
        }
    })
}

struct LogOnDrop(Option<(Arc<File>, String)>);

impl Drop for LogOnDrop {
    fn drop(&mut self) {
        if let Some((run_log, line)) = &self.0 {
            let _ = (&**run_log).write_all(line.as_bytes());
        }
    }
}
