//! Terminal prompts and elicitation forms.

use std::io::{self, IsTerminal, Write};
use std::sync::{Arc, LazyLock};

use console::style;
use mcp_client::InputHandler;
use mcp_core::types::{ElicitAction, ElicitRequest, ElicitResult};
use mcp_core::{Json, Object};
use serde_json::Value;
use tokio::sync::{Mutex, MutexGuard, mpsc};

use crate::arguments::ResolvedSchema;
use crate::output::{self, PROGRESS_BARS, escape_control_chars};

/// Lines of stdin, read by a detached thread so that it does not block process exit.
static STDIN_LINES: LazyLock<Mutex<mpsc::Receiver<String>>> = LazyLock::new(|| {
    let (sender, receiver) = mpsc::channel(1);
    std::thread::spawn(move || {
        io::stdin().lines().map_while(Result::ok).try_for_each(|line| sender.blocking_send(line))
    });
    Mutex::new(receiver)
});

/// Exclusive access to stdin, which serializes concurrent prompts.
pub struct PromptLock(MutexGuard<'static, mpsc::Receiver<String>>);

impl PromptLock {
    pub async fn acquire() -> Self {
        Self(STDIN_LINES.lock().await)
    }

    /// Prints `prompt` and reads one line. Returns `None` at end of input.
    pub async fn read_line(&mut self, prompt: &str) -> Option<String> {
        let _ = PROGRESS_BARS.clear();
        let _ =
            write!(io::stderr(), "{} ", style(escape_control_chars(prompt)).for_stderr().bold());
        let input = self.0.recv().await;
        if input.is_none() || !io::stdin().is_terminal() {
            output::print_status("");
        }
        input
    }

    /// Prompts for confirmation. Any input other than `y` or `yes` is `false`.
    pub async fn confirm(&mut self, prompt: &str) -> Option<bool> {
        let input = self.read_line(&format!("{prompt} [y/N]")).await?;
        Some(matches!(input.trim().to_ascii_lowercase().as_str(), "y" | "yes"))
    }
}

/// Creates the elicitation handler for `server`. Elicitation is enabled only if stdin is a
/// terminal, so that a script never blocks on a prompt.
pub fn create_input_handler(server: &str) -> InputHandler {
    let server: Arc<str> = server.into();
    let handle_request = move |request| {
        let server = server.clone();
        async move {
            Ok(handle_elicitation(&server, &request)
                .await
                .unwrap_or_else(|| ElicitAction::Cancel.into()))
        }
    };
    let handler = InputHandler::new();
    if io::stdin().is_terminal() {
        handler.form(handle_request.clone()).url(handle_request)
    } else {
        handler
    }
}

async fn handle_elicitation(server: &str, request: &ElicitRequest) -> Option<ElicitResult> {
    let mut prompt_lock = PromptLock::acquire().await;
    output::print_status(format_args!(
        "{} {}",
        style(format_args!("`{}` requests input:", escape_control_chars(server)))
            .for_stderr()
            .yellow()
            .bold(),
        escape_control_chars(&request.message)
    ));
    if request.is_url() {
        output::print_status(format_args!("  {}", escape_control_chars(request.url.as_deref()?)));
        let is_completed = prompt_lock.confirm("If you trust this URL, open it. Done?").await?;
        return Some(if is_completed {
            ElicitAction::Accept.into()
        } else {
            ElicitResult::decline()
        });
    }
    let required: Vec<String> = request
        .requested_schema
        .as_ref()
        .and_then(|schema| schema.get("required"))
        .unwrap_or_default();
    if !prompt_lock.confirm("Respond?").await? {
        return Some(ElicitResult::decline());
    }
    let mut content = Object::new();
    for (name, schema) in request.fields() {
        if let Some(value) = prompt_for_field(
            &mut prompt_lock,
            &name,
            &schema.decode().ok()?,
            required.contains(&name),
        )
        .await?
        {
            content.insert(name, value);
        }
    }
    Some(ElicitResult::accept(content))
}

/// Prompts until the input is valid for `schema`. Returns `None` at end of input, and `Some(None)`
/// if the input is empty for an optional field without a default.
async fn prompt_for_field(
    prompt_lock: &mut PromptLock,
    name: &str,
    schema: &Value,
    is_required: bool,
) -> Option<Option<Json>> {
    let resolved_schema = ResolvedSchema::new(schema, schema);
    let is_list = resolved_schema.types().contains("array");
    let choices = if is_list {
        resolved_schema.resolve_subschema(|schema| &schema["items"]).choices()
    } else {
        resolved_schema.choices()
    };
    let choices: Vec<_> = choices.into_iter().filter_map(Value::as_str).collect();
    let hints = [
        schema["description"].as_str().map(str::to_owned),
        (!choices.is_empty()).then(|| choices.join(" | ")),
        is_list.then(|| "separate with commas".to_owned()),
        schema
            .get("default")
            .map(|default| format!("default {default}"))
            .or_else(|| (!is_required).then(|| "optional".to_owned())),
    ];
    let hints: String = hints.into_iter().flatten().map(|hint| format!(" ({hint})")).collect();
    loop {
        let input = prompt_lock
            .read_line(&format!("{}{hints}:", schema["title"].as_str().unwrap_or(name)))
            .await?;
        let texts: Vec<_> =
            if is_list { input.split(',').map(str::trim).collect() } else { vec![input.trim()] };
        let value = match schema.get("default") {
            default if input.trim().is_empty() && (default.is_some() || !is_required) => {
                return Some(default.map(Json::from));
            }
            _ if input.trim().is_empty() => Err("a value".to_owned()),
            _ if !choices.is_empty() && !texts.iter().all(|text| choices.contains(text)) => {
                Err("one of the choices".to_owned())
            }
            _ => resolved_schema.parse_values(&texts),
        };
        match value {
            Ok(value) => return Some(Some(value)),
            Err(expected) => {
                output::print_status(format_args!("Expected {}.", escape_control_chars(&expected)))
            }
        }
    }
}
