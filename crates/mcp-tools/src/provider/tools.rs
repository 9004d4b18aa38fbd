use std::collections::HashMap;
use std::sync::Arc;

use mcp_core::Json;
use mcp_core::types::ToolDefinition;
use serde_json::{Map, Value, json};

use super::{ArgumentsError, Provider, ProviderSchema, SchemaError};
use crate::model::ToolSpec;

/// Tool definitions converted for one provider, indexed by the names that are sent to its model.
#[derive(Debug, Default)]
pub struct ProviderTools {
    provider: Provider,
    tools: Vec<ProviderTool>,
    by_name: HashMap<Arc<str>, usize>,
    by_original_name: HashMap<Arc<str>, usize>,
    rejected: Vec<(String, SchemaError)>,
}

impl ProviderTools {
    /// Converts each definition. One that cannot be converted is omitted with a warning, and listed
    /// by [`refused`](Self::refused).
    pub fn new<'a>(
        provider: Provider,
        definitions: impl IntoIterator<Item = &'a ToolDefinition>,
    ) -> Self {
        let definitions: Vec<_> = definitions.into_iter().collect();
        let names: Vec<_> = definitions.iter().map(|definition| ("", &*definition.name)).collect();
        let names = provider.name_rule().sanitize_unique(&names);

        let mut tools = Self { provider, ..Self::default() };
        for (index, (definition, name)) in definitions.into_iter().zip(names).enumerate() {
            match provider.convert(&definition.input_schema) {
                Ok(schema) => tools.push(ProviderTool::new(index, definition, name, schema)),
                Err(error) => {
                    tracing::warn!(tool = ?definition.name, %error, "omitted a tool whose schema cannot be converted");
                    tools.rejected.push((definition.name.to_string(), error));
                }
            }
        }
        tools
    }

    /// Returns `tools` in place of this set's, with the same rejected tools.
    pub(super) fn select_tools<'a>(&self, tools: impl Iterator<Item = &'a ProviderTool>) -> Self {
        let mut selection =
            Self { provider: self.provider, rejected: self.rejected.clone(), ..Self::default() };
        tools.for_each(|tool| selection.push(tool.clone()));
        selection
    }

    fn push(&mut self, tool: ProviderTool) {
        self.by_name.insert(tool.spec.name.clone(), self.tools.len());
        self.by_original_name.entry(tool.original_name.clone()).or_insert(self.tools.len());
        self.tools.push(tool);
    }

    /// The tools, in the order given.
    pub fn iter(&self) -> std::slice::Iter<'_, ProviderTool> {
        self.tools.iter()
    }

    /// The tool whose provider name is `name`.
    pub fn get(&self, name: &str) -> Option<&ProviderTool> {
        self.by_name.get(name).map(|&index| &self.tools[index])
    }

    /// The tool whose original name is `name`.
    pub fn get_by_original_name(&self, name: &str) -> Option<&ProviderTool> {
        self.by_original_name.get(name).map(|&index| &self.tools[index])
    }

    /// The name and error of each tool that could not be converted.
    #[doc(alias = "rejected_tools")]
    pub fn refused(&self) -> &[(String, SchemaError)] {
        &self.rejected
    }

    /// The `tools` array of a request in the provider's own format. For OpenAI and [`Provider::Portable`] that is
    /// Chat Completions.
    pub fn to_json(&self) -> Value {
        let build_declarations = |schema_key| {
            self.tools
                .iter()
                .map(move |tool| (tool.spec.strict, tool.spec.to_declaration(schema_key)))
        };
        let build_gemini_tools = |schema_key| {
            let declarations: Vec<_> =
                build_declarations(schema_key).map(|(_, declaration)| declaration).collect();
            if declarations.is_empty() {
                json!([])
            } else {
                json!([{"functionDeclarations": declarations}])
            }
        };
        match self.provider {
            Provider::Portable | Provider::OpenAi | Provider::OpenAiStrict => {
                build_declarations("parameters")
                    .map(|(strict, mut function)| {
                        function.insert("strict".into(), strict.into());
                        json!({"type": "function", "function": function})
                    })
                    .collect()
            }
            Provider::Anthropic => {
                build_declarations("input_schema").map(|(_, tool)| tool).collect()
            }
            Provider::Gemini => build_gemini_tools("parametersJsonSchema"),
            Provider::GeminiOpenApi => {
                let mut tools = build_gemini_tools("parameters");
                let declarations =
                    tools.pointer_mut("/0/functionDeclarations").and_then(Value::as_array_mut);
                // Gemini rejects an object without properties, so a tool with no arguments omits
                // `parameters`.
                for declaration in
                    declarations.into_iter().flatten().filter_map(Value::as_object_mut)
                {
                    declaration.retain(|_, value| value.get("properties") != Some(&json!({})));
                }
                tools
            }
            Provider::Bedrock => build_declarations("inputSchema")
                .map(|(_, mut spec)| {
                    spec["inputSchema"] = json!({"json": spec["inputSchema"].take()});
                    json!({"toolSpec": spec})
                })
                .collect(),
        }
    }

    /// The `tools` array for OpenAI's Responses API. It always sets `strict`, which that API
    /// enables by default.
    pub fn to_responses_json(&self) -> Value {
        let function = |tool: &ProviderTool| {
            let mut function = tool.spec.to_declaration("parameters");
            function.extend([
                ("type".into(), "function".into()),
                ("strict".into(), tool.spec.strict.into()),
            ]);
            function
        };
        self.tools.iter().map(function).collect()
    }
}

impl<'a> IntoIterator for &'a ProviderTools {
    type Item = &'a ProviderTool;
    type IntoIter = std::slice::Iter<'a, ProviderTool>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

/// One tool of [`ProviderTools`].
#[derive(Clone, Debug)]
pub struct ProviderTool {
    spec: ToolSpec,
    original_name: Arc<str>,
    index: usize,
    schema: Arc<ProviderSchema>,
}

impl ProviderTool {
    fn new(
        index: usize,
        definition: &ToolDefinition,
        name: String,
        schema: ProviderSchema,
    ) -> Self {
        // Bedrock rejects a blank description.
        let description = [definition.description.as_deref(), definition.title.as_deref()];
        let description =
            description.into_iter().flatten().find(|text| !text.trim().is_empty()).map(Arc::from);
        let spec = ToolSpec {
            name: name.into(),
            description,
            schema: schema.schema().clone(),
            strict: schema.is_strict(),
        };
        Self { spec, original_name: Arc::from(&*definition.name), index, schema: Arc::new(schema) }
    }

    /// The definition that is sent to the model.
    pub fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    /// The name in the original definition.
    pub fn original_name(&self) -> &str {
        &self.original_name
    }

    /// The index of the original definition in the input.
    pub fn index(&self) -> usize {
        self.index
    }

    /// The converted schema, with its list of changes.
    pub fn schema(&self) -> &ProviderSchema {
        &self.schema
    }

    /// Converts the model's `text` into the tool's arguments. See [`ProviderSchema::restore`].
    pub fn arguments(&self, text: &str) -> Result<Json, ArgumentsError> {
        self.schema.restore(text)
    }
}

impl ToolSpec {
    /// The bytes of the name, the description and the schema.
    pub(crate) fn size(&self) -> usize {
        self.name.len()
            + self.description.as_deref().map_or(0, str::len)
            + self.schema.as_str().len()
    }

    fn to_declaration(&self, schema_key: &str) -> Map<String, Value> {
        let mut declaration = Map::from_iter([("name".to_owned(), Value::from(&*self.name))]);
        declaration.extend(
            self.description.as_deref().map(|text| ("description".to_owned(), text.into())),
        );
        declaration.insert(schema_key.to_owned(), self.schema.decode().unwrap_or_default());
        declaration
    }
}
