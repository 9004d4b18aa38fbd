//! Tools that request client input. Each one serves both legacy and modern clients.

use mcp_core::Json;
use mcp_core::types::{ElicitRequest, ElicitResult, SamplingRequest};
use mcp_tools::{Context, NeedsInput, Tool, ToolError};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Deserialize, JsonSchema)]
struct SamplingArguments {
    prompt: String,
}

#[derive(Deserialize, JsonSchema)]
struct ElicitationArguments {
    message: String,
}

#[derive(Deserialize, JsonSchema)]
struct Name {
    name: String,
}

#[derive(Deserialize, JsonSchema)]
struct Color {
    color: String,
}

#[derive(Deserialize, JsonSchema)]
struct Confirm {
    ok: bool,
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct Account {
    /// User's response
    username: String,
    /// User's email address
    email: String,
}

pub fn create_tools() -> Vec<Tool> {
    vec![
        Tool::new(
            "test_sampling",
            "Requests sampling.",
            async |SamplingArguments { prompt }, cx: Context| {
                Ok(format!("LLM response: {}", sample_text(&cx, "reply", &prompt)?))
            },
        ),
        Tool::new(
            "test_elicitation",
            "Requests elicitation.",
            async |ElicitationArguments { message }, cx: Context| {
                Ok(format!("User response: {}", json!(cx.elicit::<Account>("account", message)?)))
            },
        ),
        Tool::new(
            "test_elicitation_sep1034_defaults",
            "Shows a form with defaults.",
            async |cx: Context| elicit_form(&cx, build_default_fields()),
        ),
        Tool::new(
            "test_elicitation_sep1330_enums",
            "Shows a form with choices.",
            async |cx: Context| elicit_form(&cx, build_enum_fields()),
        ),
        Tool::new("test_missing_capability", "Needs sampling.", sample_capital),
        Tool::new("test_streaming_elicitation", "Elicits a name.", greet_user),
        Tool::new("test_input_required_result_elicitation", "Elicits a name.", greet_user),
        Tool::new("test_input_required_result_sampling", "Requests sampling.", sample_capital),
        Tool::new(
            "test_input_required_result_list_roots",
            "Requests roots.",
            async |cx: Context| Ok(format!("Roots: {}", json!(cx.roots("client_roots")?))),
        ),
        Tool::new("test_input_required_result_request_state", "Keeps state.", confirm_with_state),
        Tool::new("test_input_required_result_tampered_state", "Keeps state.", confirm_with_state),
        Tool::new(
            "test_input_required_result_multiple_inputs",
            "Sends three input requests.",
            async |cx: Context| {
                let name = elicit_name(&cx, "user_name");
                let greeting = sample_text(&cx, "greeting", "Generate a greeting");
                let roots = cx.roots("client_roots");
                Ok(format!("{} {}, in {} roots", greeting?, name?, roots?.len()))
            },
        ),
        Tool::new(
            "test_input_required_result_multi_round",
            "Elicits in two rounds.",
            async |cx: Context| {
                let name = elicit_name(&cx, "step1")?;
                let Color { color } =
                    cx.elicit("step2", "What is your favorite color?")?.ok_or("Declined")?;
                Ok(format!("{name} likes {color}"))
            },
        ),
        Tool::new(
            "test_input_required_result_capabilities",
            "Uses elicitation or sampling, by capability.",
            async |cx: Context| {
                if cx.client_capabilities().elicitation.is_some() {
                    greet_user(cx).await
                } else {
                    sample_capital(cx).await
                }
            },
        ),
    ]
}

pub fn elicit_name(cx: &Context, key: &str) -> Result<String, NeedsInput> {
    let response = cx.elicit(key, "What is your name?")?;
    Ok(response.map_or_else(|| "stranger".to_owned(), |Name { name }| name))
}

fn sample_text(cx: &Context, key: &str, prompt: &str) -> Result<String, NeedsInput> {
    Ok(cx.sample(key, SamplingRequest::new(prompt, 100))?.content.text())
}

async fn greet_user(cx: Context) -> Result<String, ToolError> {
    Ok(format!("Hello, {}!", elicit_name(&cx, "user_name")?))
}

async fn sample_capital(cx: Context) -> Result<String, ToolError> {
    Ok(sample_text(&cx, "capital_question", "What is the capital of France?")?)
}

async fn confirm_with_state(cx: Context) -> Result<String, ToolError> {
    let restored_state = cx.state::<String>();
    cx.set_state(&"state-ok")?;
    let Confirm { ok } = cx.elicit("confirm", "Please confirm")?.ok_or("Declined")?;
    Ok(format!("{}: {ok}", restored_state.ok_or("The request state is missing")?))
}

fn elicit_form(cx: &Context, properties: Value) -> Result<String, ToolError> {
    let schema = json!({ "type": "object", "properties": properties });
    let ElicitResult { action, content, .. } =
        cx.ask("form", ElicitRequest::form("Fill this in", schema))?;
    Ok(format!(
        "Elicitation completed: action={action}, content={}",
        content.unwrap_or_else(Json::null)
    ))
}

fn build_default_fields() -> Value {
    json!({
        "name": { "type": "string", "default": "John Doe" },
        "age": { "type": "integer", "default": 30 },
        "score": { "type": "number", "default": 95.5 },
        "status": { "type": "string", "enum": ["active", "inactive", "pending"], "default": "active" },
        "verified": { "type": "boolean", "default": true },
    })
}

fn build_enum_fields() -> Value {
    let untitled = json!({ "type": "string", "enum": ["option1", "option2", "option3"] });
    let titled =
        [1, 2, 3].map(|n| json!({ "const": format!("value{n}"), "title": format!("Option {n}") }));
    json!({
        "untitledSingle": untitled,
        "titledSingle": { "type": "string", "oneOf": titled },
        "legacyEnum": { "type": "string", "enum": ["opt1", "opt2", "opt3"], "enumNames": ["One", "Two", "Three"] },
        "untitledMulti": { "type": "array", "items": untitled },
        "titledMulti": { "type": "array", "items": { "anyOf": titled } },
    })
}
