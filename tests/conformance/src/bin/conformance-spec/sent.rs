//! Validates the messages between the client and the server against the protocol version's schema.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use jsonschema::Validator;
use mcp_client::{Client, InputHandler, Step};
use mcp_core::__private::lock;
use mcp_core::Version;
use mcp_core::types::{ElicitResult, LogLevel, Reference, Root, SamplingResult};
use mcp_http::Http;
use serde_json::{Value, json};

use crate::recorder::{Log, Recorder, Sender};

pub async fn check_messages(spec_directory: &Path, url: &str) -> Result<String> {
    let version: Version = spec_directory
        .file_name()
        .context("the directory name must be a protocol version")?
        .to_string_lossy()
        .parse()?;
    let path = spec_directory.join("schema.json");
    let schema = fs::read(&path).with_context(|| path.display().to_string())?;
    let mut schema = Schema::new(serde_json::from_slice(&schema)?);

    let log = Log::default();
    exercise_features(version, Recorder { inner: Http::new(url), log: log.clone() }).await?;

    let log = std::mem::take(&mut *lock(&log));
    let (mut request_types, mut methods) = (HashMap::new(), BTreeSet::new());
    for (sender, message) in &log {
        let message: Value = serde_json::from_slice(&message.to_bytes())?;
        let describe_message = || format!("the {sender:?} sent {message}");
        schema.validate("JSONRPCMessage", &message).with_context(describe_message)?;
        if let Some(method) = message["method"].as_str() {
            let is_extension = version.is_modern()
                && ["tasks/", "skills/"].iter().any(|prefix| method.starts_with(prefix));
            let name = if is_extension {
                Some("JSONRPCRequest".to_owned())
            } else {
                schema.find_definition_name(method)
            };
            let name = name
                .context("the schema does not define this method")
                .with_context(describe_message)?;
            schema.validate(&name, &message).with_context(describe_message)?;
            request_types.insert((*sender, message["id"].to_string()), name);
            methods.insert(method.to_owned());
        } else if let Some(result) = message.get("result") {
            let requester = if *sender == Sender::Client { Sender::Server } else { Sender::Client };
            let request = request_types
                .get(&(requester, message["id"].to_string()))
                .context("no request")
                .with_context(describe_message)?;
            schema
                .validate(&schema.get_result_definition_name(request, result), result)
                .with_context(describe_message)?;
        }
    }
    Ok(format!("{} messages of {} methods are valid, in both directions", log.len(), methods.len()))
}

/// Exercises every feature of `version`.
async fn exercise_features(version: Version, server: Recorder<Http>) -> Result<()> {
    let input = InputHandler::new()
        .form(|_| async {
            Ok(ElicitResult::accept(json!({"name": "Example", "ok": true, "confirm": true})))
        })
        .url(|_| async { Ok(ElicitResult::decline()) })
        .sampling(|_| async { Ok(SamplingResult::new("scripted", "Paris")) })
        .sampling_tools()
        .roots(|| async { Ok(vec![Root { uri: "file:///project".into(), ..Root::default() }]) })
        .as_tasks();
    let builder = Client::builder().version(version).input(input).apps().log_level(LogLevel::Debug);
    let client = builder.meta("com.example/tenant", "acme").connect(server).await?;
    client.ping().await?;
    client.roots_changed().await?;
    let subscriptions =
        (client.changes().await?, client.watch_resource("test://watched-resource").await?);

    client.list_tools().await?;
    let mut tools = vec![
        "test_trigger_tool_change",
        "test_simple_text",
        "test_image_content",
        "test_audio_content",
        "test_multiple_content_types",
        "test_tool_with_logging",
        "test_tool_with_progress",
        "test_input_required_result_sampling",
        "test_input_required_result_list_roots",
    ];
    if version >= Version::V2025_06_18 {
        // These forms have no fractional numbers: the generated schemas declare `integer` for
        // numbers in an elicitation result, although their TypeScript source declares `number`.
        tools.push("test_input_required_result_request_state");
    }
    if version >= Version::V2025_11_25 {
        tools.push("confirm_delete");
        let slow = client.call_tool("slow_compute", json!({"seconds": 60})).as_task();
        let Step::Task(task) = slow.step().await? else { anyhow::bail!("no task was created") };
        task.cancel().await?;
    }
    for tool in tools {
        let result = client.call_tool(tool, ()).as_task().await?;
        ensure!(!result.is_error(), "`{tool}` failed: {}", result.text());
    }
    ensure!(client.call_tool("test_error_handling", ()).await?.is_error());

    for resource in client.list_resources().await? {
        client.read_resource(&resource.uri).await?;
    }
    client.list_resource_templates().await?;
    client.list_prompts().await?;
    client.get_prompt("test_prompt_with_image", ()).await?;
    let prompt = "test_prompt_with_arguments";
    client.get_prompt(prompt, json!({"arg1": "a", "arg2": "b"})).await?;
    client.complete(Reference::prompt(prompt), "arg1", "par", &[("arg2", "b")]).await?;
    if version.is_modern() {
        for skill in client.list_skills().await? {
            client.load_skill(&client.get_skill(&skill.uri).await?).await?;
        }
    }
    drop(subscriptions);
    Ok(client.close().await?)
}

struct Schema {
    root: Value,
    /// `definitions` or `$defs`, depending on the schema's dialect.
    section: &'static str,
    validators: HashMap<String, Validator>,
}

impl Schema {
    fn new(root: Value) -> Self {
        let section = if root.get("$defs").is_some() { "$defs" } else { "definitions" };
        Self { root, section, validators: HashMap::new() }
    }

    fn find_definition_name(&self, method: &str) -> Option<String> {
        let mut definitions = self.root[self.section].as_object()?.iter();
        let (name, _) =
            definitions.find(|(_, schema)| schema["properties"]["method"]["const"] == method)?;
        Some(name.clone())
    }

    fn get_result_definition_name(&self, request: &str, result: &Value) -> String {
        let name = match result["resultType"].as_str() {
            Some("input_required") => "InputRequiredResult".to_owned(),
            Some("task") => "Result".to_owned(),
            _ if result.get("task").is_some() => "CreateTaskResult".to_owned(),
            _ => request.replace("Request", "Result"),
        };
        if self.root[self.section].get(&name).is_some() { name } else { "Result".to_owned() }
    }

    fn validate(&mut self, name: &str, json: &Value) -> Result<()> {
        if !self.validators.contains_key(name) {
            let mut schema = self.root.clone();
            schema["$ref"] = format!("#/{}/{name}", self.section).into();
            self.validators.insert(name.to_owned(), jsonschema::validator_for(&schema)?);
        }
        let error = self.validators[name].validate(json).err();
        error.map_or(Ok(()), |error| {
            Err(anyhow::anyhow!("not a {name}: {error} at {}", error.instance_path()))
        })
    }
}
