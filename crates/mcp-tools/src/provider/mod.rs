//! Converts tool names and schemas for each model provider, and restores the arguments of a model's
//! call.
//!
//! Servers may use any name and all of JSON Schema; providers reject much of that with HTTP 400.
//! The tool loop converts automatically. Use this module directly to pass tools to another
//! framework.

mod dispatch;
mod ir;
mod keywords;
mod model_tools;
mod read;
mod restore;
mod schema;
mod tools;
mod write;

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::names;

pub use self::dispatch::Dispatcher;
pub(crate) use self::model_tools::{CallTarget, ModelTools, ResolvedCall};
pub use self::restore::ArgumentsError;
pub use self::schema::{ProviderSchema, SchemaChange, SchemaError};
pub use self::tools::{ProviderTool, ProviderTools};
pub use crate::names::{tool_name, unique_tool_names};

/// A set of rules for tool names and schemas.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Provider {
    /// What `OpenAi`, `Anthropic`, `Gemini` and `Bedrock` all accept: for routers, local models and unknown providers.
    #[default]
    Portable,
    /// OpenAI, with `strict: false`.
    #[serde(rename = "openai")]
    OpenAi,
    /// OpenAI, with `strict: true` on every tool whose schema that mode can express.
    #[serde(rename = "openai-strict")]
    OpenAiStrict,
    /// Anthropic's Messages API.
    Anthropic,
    /// Gemini, through `parametersJsonSchema`.
    Gemini,
    /// Gemini, through `parameters`, which accepts a subset of OpenAPI 3.0.
    #[serde(rename = "gemini-openapi")]
    GeminiOpenApi,
    /// Amazon Bedrock's Converse API.
    Bedrock,
}

impl Provider {
    /// Every provider.
    pub const ALL: &[Self] = &[
        Self::Portable,
        Self::OpenAi,
        Self::OpenAiStrict,
        Self::Anthropic,
        Self::Gemini,
        Self::GeminiOpenApi,
        Self::Bedrock,
    ];

    /// The reported maximum number of tools per request, if there is a known limit. This crate does
    /// not enforce it.
    pub fn max_tools(self) -> Option<usize> {
        match self {
            Self::OpenAi | Self::OpenAiStrict => Some(128),
            Self::Gemini | Self::GeminiOpenApi => Some(512),
            Self::Portable | Self::Anthropic | Self::Bedrock => None,
        }
    }

    fn supports_references(self) -> bool {
        matches!(self, Self::OpenAi | Self::OpenAiStrict | Self::Anthropic)
    }

    fn name_rule(self) -> names::NameRule {
        match self {
            Self::Portable | Self::Gemini | Self::GeminiOpenApi => names::NameRule::GEMINI_TOOL,
            Self::OpenAi | Self::OpenAiStrict | Self::Anthropic | Self::Bedrock => {
                names::NameRule::TOOL
            }
        }
    }

    fn key_rule(self) -> Option<names::NameRule> {
        match self {
            // Bedrock forwards the schema to the model's vendor, often Anthropic.
            Self::Portable | Self::Anthropic | Self::Bedrock => {
                Some(names::NameRule::ANTHROPIC_KEY)
            }
            Self::GeminiOpenApi => Some(names::NameRule::GEMINI_KEY),
            Self::OpenAi | Self::OpenAiStrict | Self::Gemini => None,
        }
    }
}

impl fmt::Display for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Portable => "any provider",
            Self::OpenAi => "OpenAI",
            Self::OpenAiStrict => "OpenAI (strict)",
            Self::Anthropic => "Anthropic",
            Self::Gemini => "Gemini",
            Self::GeminiOpenApi => "Gemini (OpenAPI)",
            Self::Bedrock => "Bedrock",
        })
    }
}
