//! The providers that a model name can select.

use crate::api::Api;
use crate::family::Family;

/// A provider's default endpoint.
#[derive(Clone, Copy)]
pub(crate) struct Service {
    /// The part of a model name before `::`.
    pub prefix: &'static str,
    pub api: Api,
    /// Empty if the URL depends on environment variables.
    pub base_url: &'static str,
    /// The environment variables that may hold the API key, in order of precedence.
    pub key_variables: &'static [&'static str],
}

macro_rules! services {
    ($($prefix:literal $api:ident $base_url:literal [$($variable:literal),*];)*) => {
        &[$(Service { prefix: $prefix, api: Api::$api, base_url: $base_url, key_variables: &[$($variable),*] }),*]
    };
}

pub(crate) const SERVICES: &[Service] = services! {
    "aihubmix" Chat "https://aihubmix.com/v1" ["AIHUBMIX_API_KEY"];
    "aliyun" Chat "https://dashscope.aliyuncs.com/compatible-mode/v1" ["ALIYUN_API_KEY"];
    "anthropic" Anthropic "https://api.anthropic.com/v1" ["ANTHROPIC_API_KEY"];
    "api_route" Chat "https://global.api-route.com/v1" ["API_ROUTE_API_KEY"];
    "atlascloud" Chat "https://api.atlascloud.ai/v1" ["ATLASCLOUD_API_KEY"];
    "baidu" Chat "https://qianfan.baidubce.com/v2" ["BAIDU_API_KEY"];
    "baidu-coding-anthropic" Anthropic "https://qianfan.baidubce.com/anthropic/coding" ["BAIDU_API_KEY"];
    "baidu-coding-openai" Chat "https://qianfan.baidubce.com/v2/coding" ["BAIDU_API_KEY"];
    "bedrock_api" Bedrock "" ["BEDROCK_API_KEY", "AWS_BEARER_TOKEN_BEDROCK"];
    "bigmodel" Chat "https://open.bigmodel.cn/api/paas/v4" ["BIGMODEL_API_KEY"];
    "cloudgpu" Chat "https://cloudgpu.app/v1" ["CLOUDGPU_API_KEY"];
    "cohere" Chat "https://api.cohere.ai/compatibility/v1" ["COHERE_API_KEY"];
    "deepseek" Chat "https://api.deepseek.com/v1" ["DEEPSEEK_API_KEY"];
    "fireworks" Chat "https://api.fireworks.ai/inference/v1" ["FIREWORKS_API_KEY"];
    "gemini" Gemini "https://generativelanguage.googleapis.com/v1beta" ["GEMINI_API_KEY"];
    "gemini_ix" Gemini "https://generativelanguage.googleapis.com/v1beta" ["GEMINI_API_KEY"];
    "github_copilot" Chat "https://models.github.ai/inference" ["GITHUB_TOKEN"];
    "groq" Chat "https://api.groq.com/openai/v1" ["GROQ_API_KEY"];
    "heabsy" Chat "https://api.heabsy.com/v1" ["HEABSY_API_KEY"];
    "kimi" Chat "https://api.moonshot.ai/v1" ["KIMI_API_KEY"];
    "mimo" Chat "https://api.mimo.com/openai/v1" ["MIMO_API_KEY"];
    "minimax" Anthropic "https://api.minimax.io/anthropic/v1" ["MINIMAX_API_KEY"];
    "mistral" Chat "https://api.mistral.ai/v1" ["MISTRAL_API_KEY"];
    "moonshot" Chat "https://api.moonshot.cn/v1" ["MOONSHOT_API_KEY"];
    "nebius" Chat "https://api.studio.nebius.ai/v1" ["NEBIUS_API_KEY"];
    "ollama" Ollama "http://localhost:11434" [];
    "ollama_cloud" Ollama "https://ollama.com" ["OLLAMA_API_KEY"];
    "omlx" Chat "" ["OMLX_API_KEY"];
    "open_router" Chat "https://openrouter.ai/api/v1" ["OPEN_ROUTER_API_KEY", "OPENROUTER_API_KEY"];
    "openai" Chat "https://api.openai.com/v1" ["OPENAI_API_KEY"];
    "openai_resp" Responses "https://api.openai.com/v1" ["OPENAI_API_KEY"];
    "opencode_go" Chat "https://opencode.ai/zen/go/v1" ["OPENCODE_GO_API_KEY"];
    "qwen_cloud" Chat "https://dashscope-intl.aliyuncs.com/compatible-mode/v1" ["QWEN_CLOUD_API_KEY"];
    "requesty" Chat "https://router.requesty.ai/v1" ["REQUESTY_API_KEY"];
    "runcrate" Chat "https://api.runcrate.ai/v1" ["RUNCRATE_API_KEY"];
    "together" Chat "https://api.together.xyz/v1" ["TOGETHER_API_KEY"];
    "vertex" Gemini "" ["VERTEX_API_KEY"];
    "xai" Chat "https://api.x.ai/v1" ["XAI_API_KEY"];
    "zai" Chat "https://api.z.ai/api/paas/v4" ["ZAI_API_KEY"];
    "zai_coding" Chat "https://api.z.ai/api/coding/paas/v4" ["ZAI_API_KEY"];
};

/// An OpenAI-compatible API of an unknown provider.
pub(crate) const COMPATIBLE: Service =
    Service { prefix: "", api: Api::Chat, base_url: "", key_variables: &[] };

/// The provider of a model whose name starts with the first element.
const NAME_PREFIXES: &[(&str, &str)] = &[
    ("gpt-oss", "ollama"),
    ("gpt", "openai"),
    ("chatgpt", "openai"),
    ("codex", "openai"),
    ("ft:", "openai"),
    ("o1", "openai"),
    ("o3", "openai"),
    ("o4", "openai"),
    ("gemini", "gemini"),
    ("claude", "anthropic"),
    ("kimi-", "kimi"),
    ("mimo-", "mimo"),
    ("command", "cohere"),
    ("grok", "xai"),
    ("glm", "zai"),
    ("deepseek-", "deepseek"),
    ("moonshot-", "moonshot"),
    ("MiniMax-", "minimax"),
    ("minimax-", "minimax"),
    ("omlx-", "omlx"),
];

pub(crate) fn find_service(prefix: &str) -> Option<Service> {
    SERVICES.iter().copied().find(|service| service.prefix == prefix)
}

/// Returns the prefix of the provider that serves `model_name` by default.
pub(crate) fn infer_prefix(model_name: &str) -> &'static str {
    let requires_responses = || {
        matches!(Family::from_name(model_name), Family::Gpt(version) if version >= (5, 0))
            || model_name.contains("codex")
            || model_name.contains("-pro")
    };
    match NAME_PREFIXES.iter().find(|(start, _)| model_name.starts_with(start)) {
        Some((_, "openai")) if requires_responses() => "openai_resp",
        Some((_, prefix)) => prefix,
        None if model_name.contains("fireworks") => "fireworks",
        None => "ollama",
    }
}
