//! A test server with one tool for each behavior that a host or gateway must handle.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::StreamExt;
use mcp_core::names::method;
use mcp_core::types::LogLevel;
use mcp_core::{Caller, Exchange, Handler, OneWayMessage, Request, Response, RpcError, Session};
use mcp_server::Server;
use mcp_tools::{Context, Tool, ToolError};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
struct TextArguments {
    text: String,
}

/// Decrements the count of active calls on drop.
struct ActiveCallGuard(Arc<AtomicU32>);

impl Drop for ActiveCallGuard {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::SeqCst);
    }
}

/// Creates the test server. `label` identifies the instance.
pub fn create_server(label: &str) -> Server {
    let active_calls = Arc::new(AtomicU32::new(0));
    let count = active_calls.clone();
    let wait = Tool::new("wait", "Reports progress, and never returns.", move |cx: Context| {
        count.fetch_add(1, Ordering::SeqCst);
        let guard = ActiveCallGuard(count.clone());
        async move {
            let _guard = guard;
            cx.progress(1, 2);
            std::future::pending::<Result<(), ToolError>>().await
        }
    });
    let ask = Tool::new(
        "ask",
        "Sends two elicitation requests.",
        async |TextArguments { text }, cx: Context| {
            let first: Option<TextArguments> = cx.elicit("first", &text)?;
            let second: Option<TextArguments> = cx.elicit("second", format!("{text}?"))?;
            Ok([first, second]
                .map(|response| {
                    response.map_or_else(|| "declined".to_owned(), |response| response.text)
                })
                .join(" "))
        },
    );
    let work = Tool::new(
        "work",
        "Reports and logs `text`.",
        async |TextArguments { text }, cx: Context| {
            for step in 1..=3 {
                cx.progress(step, 3);
                cx.log(LogLevel::Info, text.as_str());
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            Ok(text)
        },
    );
    let items = Arc::new(Mutex::new(Vec::new()));
    let add_item = Tool::new(
        "add_item",
        "Stores `text`, and returns all items.",
        move |TextArguments { text }| {
            let mut items = mcp_core::__private::lock(&items);
            items.extend(Some(text).filter(|text| !text.is_empty()));
            std::future::ready(Ok(items.join(",")))
        },
    );
    let label = label.to_owned();
    Server::new("fixture", "1.0")
        .instructions(format!("Use {label} with care."))
        .tool(
            Tool::new("echo", "Returns `text`.", async |TextArguments { text }| Ok(text))
                .read_only(),
        )
        .tool(
            Tool::new("label", "Returns the label.", move || std::future::ready(Ok(label.clone())))
                .read_only(),
        )
        .tool(Tool::new("pid", "Returns the process id.", async || {
            Ok(std::process::id().to_string())
        }))
        .tool(Tool::new("crash", "Exits.", async || -> Result<(), ToolError> {
            std::process::exit(3)
        }))
        .tool(Tool::new("waiting", "Counts `wait` calls.", move || {
            std::future::ready(Ok(active_calls.load(Ordering::SeqCst).to_string()))
        }))
        .tool(ask.clone().rename("ask_in_task").task_required())
        .tool(wait.clone().rename("wait_in_task").task_required())
        .tool(ask)
        .tool(wait)
        .tool(work)
        .tool(add_item)
}

/// Wraps a handler to emulate a legacy server (before 2026-07-28).
#[derive(Clone, Debug)]
pub struct Legacy<H>(pub H);

impl<H: Handler> Handler for Legacy<H> {
    fn call(&self, request: Request, caller: Caller) -> Exchange {
        if request.method == method::DISCOVER {
            return Exchange::ready(Response::new(
                request.id,
                Err(RpcError::invalid_request("not initialized")),
            ));
        }
        let session = caller.session.clone();
        // Like many legacy servers, send list-changed notifications regardless of the declared
        // capabilities.
        Exchange::new(self.0.call(request, caller).inspect(move |_| {
            session.iter().for_each(|session| session.update(|state| state.declared_lists = None));
        }))
    }

    fn receive(&self, message: OneWayMessage, caller: Caller) {
        self.0.receive(message, caller);
    }

    fn unsolicited(&self, caller: Caller) -> Exchange {
        self.0.unsolicited(caller)
    }

    fn on_session_end(&self, session: &Session) {
        self.0.on_session_end(session);
    }
}
